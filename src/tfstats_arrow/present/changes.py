"""A diff on a screen."""

from collections.abc import Sequence
from typing import Any

from tfstats_arrow.present.rows import aligned
from tfstats_arrow.present.units import readable

_NUMBERS = ("base", "new", "delta", "relative_delta", "max_delta", "p_value")
_COLUMNS = ("verdict", "run", "series", "subject", "name", "metric", *_NUMBERS, "detail")


def on_screen(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Leaves out the rows that are the same, and the columns that are then empty."""
    shown = [row for row in rows if row["verdict"] != "same"]
    columns = [column for column in _COLUMNS if any(row[column] is not None for row in shown)]
    cells = [[_cell(column, row[column], row["metric"]) for column in columns] for row in shown]
    headings = [column.replace("_", " ") for column in columns]
    return aligned(headings, cells, [column in _NUMBERS for column in columns]) if shown else []


def _cell(column: str, value: Any, metric: str) -> str:
    if value is None:
        return "-"
    if column == "relative_delta":
        return f"{100 * value:.3g}%" if abs(value) < 9 else f"{value:,.0%}"
    if column == "p_value":
        return f"{value:.1g}"
    if column in _NUMBERS and metric.endswith(("_ns", "_bytes")):
        return readable(metric, value)[1]
    return f"{value:.6g}" if column in _NUMBERS else str(value)
