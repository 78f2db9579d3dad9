"""This module turns the cells of a table into text, for a terminal and for a page alike."""

from typing import Any, NamedTuple

from tfstats_arrow.answers.blocks.model import ShownTable, Verbatim
from tfstats_arrow.answers.blocks.units import Amount, readable

_HEADINGS = {
    "dur_ns": "time",
    "mfu": "MFU",
    "nan_step": "not finite at",
    "gflops_per_second": "GFLOP/s",
    "gb_per_second": "GB/s",
    "bus_gb_per_second": "bus GB/s",
}


class ShownColumn(NamedTuple):
    name: str
    heading: str
    is_number: bool
    values: list[Any]
    cells: list[str]


def columns_of(table: ShownTable, count: int) -> list[ShownColumn]:
    """Return the columns of a table's first `count` rows, leaving out any that is all NULL in them."""
    columns = []
    for index, name in enumerate(table.columns):
        values = [row[index] for row in table.rows[:count]]
        if name not in table.unshown and any(value is not None for value in values):
            has_numbers = any(isinstance(value, int | float) for value in values)
            has_amounts = any(isinstance(value, Amount) for value in values)
            heading = _HEADINGS.get(name) or (readable(name, 0)[0] if has_numbers else name).replace("_", " ")
            heading = name if isinstance(name, Verbatim) else heading
            cells = [_cell(name, value) for value in values]
            columns.append(ShownColumn(name, heading, has_numbers or has_amounts, values, cells))
    return columns


def rest_of(table: ShownTable, columns: list[ShownColumn], count: int) -> list[str]:
    """Return the cells of a last row that sums up all rows after the first `count`, if the table has totals."""
    if not table.totals or (more := table.totals["rows"] - min(count, len(table.rows))) <= 0:
        return []
    cells = [f"({more:,} more)"]
    for column in columns[1:]:
        total = table.totals.get(column.name)
        shown = sum(value or 0 for value in column.values[:count]) if total is not None else 0
        cells.append("" if total is None else _cell(column.name, max(total - shown, 0)))
    return cells


def _cell(column: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, int | float) and not column.endswith("_id"):
        return "+" * (column.startswith("change_") and value > 0) + readable(column, value)[1]
    return value if isinstance(value, str) else str(value)


def shortened(text: str, most_chars: int) -> str:
    """Return the text, without its middle if it is longer than this."""
    if len(text) <= most_chars:
        return text
    half = most_chars // 2
    return f"{text[: half - 2]}...{text[1 - half :]}"
