"""This module shows our Arrow tables in a notebook as readable HTML.

A `pyarrow.Table` takes no methods of ours, so IPython gets a formatter for that type, which knows ours by their mark.
"""

import sys
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.answers.analyses.diff import wording
from tfstats_arrow.answers.analyses.diff.compare import SCHEMA as DIFF_SCHEMA
from tfstats_arrow.answers.blocks.units import counted, readable, sentence
from tfstats_arrow.schema.frames import is_result
from tfstats_arrow.views.moved_lines import Line

_MOST_ROWS, _MOST_SENTENCES = 20, 5
_LEAST_DATE_NS = 10**17  # three years is no duration
_UNITS = ("_ns", "_bytes", "_share")
_SAID_OTHERWISE = (
    "moved",
    "reshaped",
    "doubt",
    "explanation",
    "label",
    "reason",
    *Line._fields,
)  # in a diff's name, detail or sentences


class _Column(NamedTuple):
    name: str
    is_number: bool
    cells: list[str | None]


def show_tables_in_notebooks() -> None:
    """Give a running IPython the formatter, unless the user has set one for Arrow tables. It never imports IPython."""
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        formatter = shell.display_formatter.formatters["text/html"]
        if pa.Table not in formatter:
            formatter.for_type(pa.Table, table_html)


def table_html(table: pa.Table) -> str | None:
    """Return the first rows of one of our tables as HTML, or None for anyone else's."""
    if not is_result(table):
        return None
    from tfstats_arrow.answers.render.html import rendered

    is_diff = table.column_names == DIFF_SCHEMA.names
    columns, sentences = _of_diff(table) if is_diff else (_columns(table.slice(0, _MOST_ROWS)), [])
    filled = [column for column in columns if any(cell is not None for cell in column.cells)]
    shown = {column.name for column in filled}
    count = counted(len(table), "row")
    return rendered(
        "table.html",
        columns=filled,
        sentences=sentences,
        count=f"The first {_MOST_ROWS} of {count}" if len(table) > _MOST_ROWS else count,
        others=[name for name in table.column_names if name not in shown],
    )


def _columns(rows: pa.Table) -> list[_Column]:
    return [
        _Column(field.name, _is_number(field), [_cell(field.name, value) for value in column.to_pylist()])
        for field, column in zip(rows.schema, rows.columns, strict=True)
    ]


def _of_diff(table: pa.Table) -> tuple[list[_Column], list[str]]:
    """Return a diff's columns, in which each row has the unit of its metric, and the sentences that explain it."""
    overall = table.filter(
        pc.or_kleene(pc.equal(table["subject"], "step"), table["explanation"].is_valid())
    ).to_pylist()
    first = table.slice(0, _MOST_ROWS).to_pylist()
    fields = sorted(table.schema, key=lambda field: field.name != "verdict")
    columns = [
        _Column(field.name, _is_number(field), [wording.cell(row, field.name) for row in first])
        for field in fields
        if field.name not in _SAID_OTHERWISE
    ]
    doubts = [sentence(f"not judged: {doubt}") for doubt in wording.doubts(first + overall)]
    return columns, [*wording.verdicts(overall)[:_MOST_SENTENCES], *doubts[:_MOST_SENTENCES]]


def _is_number(field: pa.Field) -> bool:
    return bool(pa.types.is_integer(field.type) or pa.types.is_floating(field.type))


def _cell(column: str, value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or column.endswith("_id"):
        return str(value)
    if column.endswith("_ns") and _LEAST_DATE_NS <= value < 2**63:
        seconds, ns = divmod(int(value), 10**9)
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}.{ns // 1000:06}"
    if column.endswith(_UNITS):
        return readable(column, value)[1]
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}".replace("nan", "NaN")
