"""This module has the parts of a report: blocks with an address, and with the data that the page's scripts need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

import pyarrow as pa

from tfstats_arrow.answers.blocks.explorable import Curves, Timeline, packed, packed_within
from tfstats_arrow.answers.blocks.figure import Figure, cut, short
from tfstats_arrow.answers.blocks.model import MOST_HELD_ROWS, MOST_INDEX_ROWS, Block, Index, ShownTable, held_places
from tfstats_arrow.answers.render.columns import ShownColumn, columns_of, rest_of
from tfstats_arrow.engine.engine import Record

_MOST_TABLE_BYTES, _MOST_INDEX_BYTES = 100_000, 1_000_000
_MOST_NAME_CHARS, _MOST_PROSE_CHARS = 160, 1000
_PROSE = ("message", "detail")
_LONG_CHARS = 24
_FEWEST_ROWS = 250  # a tenth of this is more than any table shows at first


class Part:
    """A block in its place. One with a `run` is shown only while the selector is on that run."""

    def __init__(self, block: Block | Index, section: str, run: str | None = None) -> None:
        self.block, self.section, self.run = block, section, run
        self.id = ""  # the page numbers its parts once it has them all
        self.data: list[str] = []
        match block:
            case ShownTable():
                data, most = packed_within(_MOST_TABLE_BYTES, MOST_HELD_ROWS, partial(_held_data, block), _FEWEST_ROWS)
                self.block, self.data = _held(block, most), [data]
            case Figure():
                self.data = [_chart_data(block)]
            case Curves():
                self.data = list(map(_chart_data, block.charts.values()))
            case Timeline():
                self.data = list(block.steps.values())
            case Index():
                self.block, self.data = _packed_index(block)

    @property
    def is_shown(self) -> bool:
        """Return False for an index without a tree of scopes, of which its section shows nothing."""
        return not isinstance(self.block, Index) or bool(self.block.devices)

    @property
    def is_of_timings(self) -> bool:
        """Return True for a part that is about all runs, in a section whose other parts follow the selector."""
        return self.run is None and self.section in ("Wall clock", "Time", "Lines and programs")

    @property
    def num_bytes(self) -> int:
        return sum(map(len, self.data))


class Link(NamedTuple):
    label: str
    part: Part
    place: Mapping[str, int]  # within the part

    @property
    def address(self) -> str:
        return f"#{urlencode({'at': self.part.id, **self.place})}"


@dataclass(frozen=True)
class Callout:
    """A finding or an alarm, as the top of the page shows it."""

    headline: str
    text: str
    remedy: str
    mood: str  # `alarm`, `good` or empty
    code: str
    language: str
    links: Sequence[Link]


class Section(NamedTuple):
    title: str
    question: str
    parts: Sequence[Part]
    is_open: bool


def shown_columns(table: ShownTable, count: int) -> list[ShownColumn]:
    """Return the columns of a table's first rows, with their long texts cut."""
    columns = columns_of(table, count)
    for column in columns:
        wholes = column.cells
        if (name := table.wholes.get(column.name)) in table.columns:
            wholes = [row[table.columns.index(name)] or cell for row, cell in zip(table.rows, wholes, strict=False)]
        if not column.is_number:
            chars = _MOST_PROSE_CHARS if column.name in _PROSE else _MOST_NAME_CHARS
            column.cells[:] = [cut(short(cell, chars), whole) for cell, whole in zip(column.cells, wholes, strict=True)]
    return columns


def look_of(column: ShownColumn) -> str:
    """Return the class of a column's cells."""
    return "number" if column.is_number else "long" if max(map(len, column.cells)) > _LONG_CHARS else "words"


def _chart_data(figure: Figure) -> str:
    return packed({"spec": figure.spec(), "wholes": figure.whole_names()})


def _held(table: ShownTable, most: int) -> ShownTable:
    """Return a table with only the rows that a page has room for."""
    if len(table.rows) <= most:
        return table
    columns = (pa.array(list(map(_sort_key, column))) for column in zip(*table.rows, strict=True))
    places = held_places((each for each in columns if each.null_count < len(each)), len(table.rows), most)
    totals = table.totals or {"rows": len(table.rows)}
    return replace(table, rows=[table.rows[place] for place in places.to_pylist()], totals=totals)


def _sort_key(value: Any) -> float | str | None:
    number = getattr(value, "value", value)
    return float(number) if isinstance(number, int | float) else str(value) if value else None


def _held_data(table: ShownTable, most: int) -> Record:
    held = _held(table, most)
    count = held.totals["rows"] if held.totals else len(held.rows)
    # Unless all rows are there, only as many are shown as are sure to be the first in any order.
    reach = count if count == len(held.rows) else most // 10
    columns = shown_columns(held, len(held.rows))
    rests = {shown: rest_of(held, columns, shown) for shown in (held.limit, reach)}
    return _table_data(held, columns) | {"count": count, "limit": held.limit, "reach": reach, "rests": rests}


def _table_data(table: ShownTable, columns: list[ShownColumn]) -> Record:
    """Return a table as scripts/tables.js takes it."""
    cells = [list(map(_cell, column.cells, column.values)) for column in columns]
    described = [{"heading": short(column.heading, _MOST_NAME_CHARS), "look": look_of(column)} for column in columns]
    return {"title": table.title, "columns": described, "rows": list(zip(*cells, strict=True))}


def _cell(text: str, value: Any) -> str | Record:
    """Return a cell's text, with the number to sort it by or the whole name if it has either."""
    if isinstance(key := _sort_key(value), float):
        # JSON has no infinity, and a whole number is shorter.
        return {"text": text, "value": int(key) if key.is_integer() else f"{key:.9g}".replace("inf", "Infinity")}
    whole = getattr(text, "whole", None)
    return {"text": text, "whole": short(whole, _MOST_PROSE_CHARS)} if whole else text


def _packed_index(index: Index) -> tuple[Index, list[str]]:
    """Return the index with a note on each list that is too long for the page, and its data."""
    lists = [_table_data(table, shown_columns(table, MOST_INDEX_ROWS)) for table in index.lists]

    def data(most: int) -> Record:
        devices = [device | {"rows": [row for row in device["rows"] if row < most]} for device in index.devices]
        return {"lists": [each | {"rows": each["rows"][:most]} for each in lists], "devices": devices}

    text, most = packed_within(_MOST_INDEX_BYTES, MOST_INDEX_ROWS, data)
    counts = {table.title.lower(): (table.totals or {})["rows"] for table in index.lists}
    notes = [f"Of {n:,} {title}, this page has only the {most:,} largest." for title, n in counts.items() if n > most]
    return replace(index, notes=[*notes, *index.notes]), [text]
