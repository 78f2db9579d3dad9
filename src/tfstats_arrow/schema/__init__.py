"""Every table, declared once."""

from tfstats_arrow.schema import checkpoints, costs, graphs, inputs, profiles, steps
from tfstats_arrow.schema.table import Table

TABLES = {
    value.name: value
    for family in (inputs, steps, profiles, costs, graphs, checkpoints)
    for value in vars(family).values()
    if isinstance(value, Table)
}
