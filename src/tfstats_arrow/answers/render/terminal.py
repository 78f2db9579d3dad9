"""This module renders blocks as lines of a terminal, and as one table for CSV and JSON. Charts are left out."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, fields
from itertools import zip_longest
from typing import Any

from tfstats_arrow.answers.blocks.model import Block, Finding, Findings, Notes, Row, ShownTable, Verdict, is_empty
from tfstats_arrow.answers.render.columns import columns_of, rest_of, shortened
from tfstats_arrow.answers.render.rows import LINE_CHARS, aligned, text_width
from tfstats_arrow.errors import printable

_FINDING_COLUMNS = ["finding" if field.name == "text" else field.name for field in fields(Finding)]
_MAX_CELL_CHARS, _MAX_WRAPPED_CHARS = 76, 240
_INDENT = 2
_Listing = ShownTable | Notes | Findings | Verdict


def screen(blocks: Iterable[Block], width: int | None = None) -> str:
    """Return the blocks as text. Given a `width`, tables fit it too, and their long cells wrap."""
    shown = (block for block in blocks if isinstance(block, _Listing | str) and not is_empty(block))
    return "\n\n".join("\n".join(_lines(block, width)) for block in shown)


def _table_lines(table: ShownTable, width: int | None) -> list[str]:
    """Return the lines of a table, without its title. A very long cell loses its middle."""
    columns = columns_of(table, table.limit)
    most = _MAX_WRAPPED_CHARS if width else _MAX_CELL_CHARS
    rows = list(zip(*([shortened(printable(cell), most) for cell in column.cells] for column in columns), strict=True))
    if rest := rest_of(table, columns, table.limit):
        rows.append(tuple(rest))
    headings, to_right = [column.heading for column in columns], [column.is_number for column in columns]
    return aligned(headings, _fitted(headings, rows, to_right, width - _INDENT) if width else rows, to_right)


def _fitted(headings: list[str], rows: Sequence[Row], is_number: list[bool], room: int) -> Sequence[Row]:
    """Return the rows with the widest columns of text wrapped onto further lines, so that they fit the room."""
    widths = [max(map(text_width, column)) for column in zip(headings, *rows, strict=True)]
    while sum(widths) + 2 * (len(widths) - 1) > room:
        narrowable = [n for n, width in enumerate(widths) if not is_number[n] and width > max(len(headings[n]), 8)]
        if not narrowable:
            break
        widths[max(narrowable, key=widths.__getitem__)] -= 1
    return [line for row in rows for line in zip_longest(*map(_wrapped, row, widths), fillvalue="")]


def _wrapped(cell: str, width: int) -> list[str]:
    if text_width(cell) <= width:
        return [cell]
    is_wide = text_width(cell) > len(cell)  # some scripts take two columns for a character
    wrapper = textwrap.TextWrapper(width // 2 if is_wide else width, break_on_hyphens=False)
    wrapper.wordsep_simple_re = re.compile("( +|(?<=/))")  # a node's name breaks after a scope
    return wrapper.wrap(cell)


def as_rows(blocks: Iterable[Block]) -> tuple[list[str], list[Row]]:
    """Return the columns and rows of all blocks as one table, with a column that says which block each row is from."""
    tables = [_as_table(block) for block in blocks if isinstance(block, _Listing) and not is_empty(block)]
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    records = [(table.title, dict(zip(table.columns, row, strict=True))) for table in tables for row in table.rows]
    return ["section", *columns], [[title, *map(record.get, columns)] for title, record in records]


def _as_table(block: _Listing) -> ShownTable:
    match block:
        case Verdict():
            return ShownTable("Verdict", ["note"], [[block.text]])
        case Notes():
            return ShownTable(block.title, ["note"], [[sentence] for sentence in block.sentences])
        case Findings():
            return ShownTable(block.title, _FINDING_COLUMNS, [astuple(finding) for finding in block.findings])
    return block


def _lines(block: _Listing | str, width: int | None) -> Iterator[str]:
    items: Sequence[Any]
    match block:
        case Verdict(text=text) | str(text):
            yield from textwrap.wrap(printable(text), width or LINE_CHARS, break_long_words=False)
            return
        case Notes(sentences=items):
            lines = [line for sentence in items[: block.limit] for line in _bullet(sentence, width)]
        case Findings(findings=items):
            lines = [line for finding in items[: block.limit] for line in _finding(finding)]
        case ShownTable(rows=items):
            lines = _table_lines(block, width)
    yield printable(block.title)
    yield from (" " * _INDENT + line for line in lines)
    if len(items) > block.limit and not (isinstance(block, ShownTable) and block.totals):
        yield f"  ... and {len(items) - block.limit:,} more"


def _bullet(sentence: str, width: int | None = None) -> list[str]:
    room = width - _INDENT if width else LINE_CHARS
    wrapper = textwrap.TextWrapper(room, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(sentence))


def _finding(finding: Finding) -> list[str]:
    """Return the lines of a finding. Its query is never wrapped, so that it can be copied."""
    return [*_bullet(f"{finding.run} ({finding.stake}): {finding.in_full}"), f"    {printable(finding.query)}"]
