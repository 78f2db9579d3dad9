"""Every table, declared once."""

from tfstats_arrow.schema import costs, inputs, steps
from tfstats_arrow.schema.table import Table

TABLES = {
    value.name: value
    for family in (inputs, steps, costs)
    for value in vars(family).values()
    if isinstance(value, Table)
}
