"""This module renders blocks as lines of a terminal, and as one table for CSV and JSON. Charts are left out."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, fields
from typing import Any

from tfstats_arrow.answers.blocks.model import Block, Finding, Findings, Notes, Row, ShownTable, Verdict, is_empty
from tfstats_arrow.answers.render.columns import columns_of, rest_of
from tfstats_arrow.answers.render.rows import LINE_CHARS, aligned
from tfstats_arrow.errors import printable

_FINDING_COLUMNS = ["finding" if field.name == "text" else field.name for field in fields(Finding)]
_MAX_CELL_CHARS = 76
_Listing = ShownTable | Notes | Findings | Verdict


def screen(blocks: Iterable[Block]) -> str:
    shown = (block for block in blocks if isinstance(block, _Listing | str) and not is_empty(block))
    return "\n\n".join("\n".join(_lines(block)) for block in shown)


def table_lines(table: ShownTable, most_chars: int | None = None) -> list[str]:
    """Return the lines of a table, without its title. A cell of more than `most_chars` loses its middle."""
    columns = columns_of(table, table.limit)
    rows = list(zip(*([_shortened(cell, most_chars) for cell in column.cells] for column in columns), strict=True))
    if rest := rest_of(table, columns, table.limit):
        rows.append(tuple(rest))
    return aligned([column.heading for column in columns], rows, [column.is_number for column in columns])


def paragraph(text: str) -> list[str]:
    """Return the text as printable lines that fit a screen."""
    return textwrap.wrap(printable(text), LINE_CHARS, break_long_words=False)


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


def _lines(block: _Listing | str) -> Iterator[str]:
    items: Sequence[Any]
    match block:
        case Verdict(text=text) | str(text):
            yield from paragraph(text)
            return
        case Notes(sentences=items):
            lines = [line for sentence in items[: block.limit] for line in _bullet(sentence)]
        case Findings(findings=items):
            lines = [line for finding in items[: block.limit] for line in _finding(finding)]
        case ShownTable(rows=items):
            lines = table_lines(block, _MAX_CELL_CHARS)
    yield printable(block.title)
    yield from (f"  {line}" for line in lines)
    if len(items) > block.limit and not (isinstance(block, ShownTable) and block.totals):
        yield f"  ... and {len(items) - block.limit:,} more"


def _bullet(sentence: str) -> list[str]:
    wrapper = textwrap.TextWrapper(LINE_CHARS, "- ", "  ", break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(sentence))


def _finding(finding: Finding) -> list[str]:
    """Return the lines of a finding. Its query is never wrapped, so that it can be copied."""
    return [*_bullet(f"{finding.run} ({finding.stake}): {finding.in_full}"), f"    {printable(finding.query)}"]


def _shortened(text: str, most_chars: int | None) -> str:
    if most_chars is None or len(text) <= most_chars:
        return text
    half = most_chars // 2
    return f"{text[: half - 2]}...{text[1 - half :]}"
