"""A diff on a screen."""

from collections.abc import Sequence
from typing import Any

from tfstats_arrow.present.rows import aligned

_COLUMNS = ("verdict", "subject", "name", "metric", "base", "new", "delta", "relative_delta", "max_delta", "detail")
_NUMBERS = _COLUMNS[4:9]


def on_screen(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Leaves out the rows that are the same, and the columns that are then empty."""
    shown = [row for row in rows if row["verdict"] != "same"]
    columns = [column for column in _COLUMNS if any(row[column] is not None for row in shown)]
    cells = [[_cell(column, row[column]) for column in columns] for row in shown]
    headings = [column.replace("_", " ") for column in columns]
    return aligned(headings, cells, [column in _NUMBERS for column in columns]) if shown else []


def _cell(column: str, value: Any) -> str:
    if value is None:
        return "-"
    if column == "relative_delta":
        return f"{100 * value:.3g}%"
    return f"{value:.6g}" if column in _NUMBERS else str(value)
