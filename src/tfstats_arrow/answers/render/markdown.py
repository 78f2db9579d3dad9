"""This module renders blocks as a short comment for a pull request, in GitHub's and GitLab's Markdown.

No text from a file can become a link, an image, a mention or any other markup.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from tfstats_arrow.answers.blocks.model import Block, Findings, Heading, Notes, ShownTable, Verdict, is_empty
from tfstats_arrow.answers.render.columns import columns_of, rest_of, shortened
from tfstats_arrow.errors import printable

_MOST_ITEMS = 12
_MAX_CELL_CHARS, _MAX_TEXT_CHARS = 160, 2000
_MAX_CHARS = 60_000  # GitHub refuses a comment of over 65,536
# An underscore within a word is no emphasis, and is common in names.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&${]|(?<![^\W_])_|_(?![^\W_])|^[-+=#/]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])")
# The forge finds these in the rendered text, where a backslash is gone. An empty comment splits them and shows nothing.
_REFERENCE = re.compile(r"@(?=\w)|[#!%](?=\d)|:(?=//|[\w+-]+:)|(?<=www)(?=\.)|(?<=GH)(?=-\d)", re.IGNORECASE)


def comment(blocks: Iterable[Block]) -> str:
    """Return the blocks as Markdown. Long lists are cut short, and charts are left out."""
    text = ""
    for block in blocks:
        if not is_empty(block) and (lines := list(_lines(block))):
            if len(text) + sum(map(len, lines)) + len(lines) > _MAX_CHARS:
                return f"{text}The rest does not fit a comment."
            text += "\n".join(lines) + "\n\n"
    return text.rstrip()


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text=text):
            yield f"### {_escaped(text)}"
        case Verdict(text=text) | str(text):
            yield _escaped(text)
        case Notes(sentences=sentences):
            yield from _list(block.title, sentences, block.limit)
        case Findings(findings=findings):
            yield from _list(block.title, [f"{f.run} ({f.stake}): {f.in_full}" for f in findings], block.limit)
        case ShownTable():
            yield from _table(block)


def _list(title: str, sentences: Sequence[str], limit: int) -> Iterator[str]:
    shown = sentences[: min(limit, _MOST_ITEMS)]
    yield from (f"**{_escaped(title)}**", "", *(f"- {_escaped(sentence)}" for sentence in shown))
    if len(sentences) > len(shown):
        yield f"- ... and {len(sentences) - len(shown):,} more"


def _table(table: ShownTable) -> Iterator[str]:
    count = min(table.limit, _MOST_ITEMS)
    columns = columns_of(table, count)
    rows: list[Sequence[str]] = [*zip(*(column.cells for column in columns), strict=True)]
    if rest := rest_of(table, columns, count):
        rows.append(rest)
    elif len(table.rows) > count:
        rows.append([f"({len(table.rows) - count:,} more)", *[""] * (len(columns) - 1)])
    yield from (f"**{_escaped(table.title)}**", "", _row(column.heading for column in columns))
    yield f"|{'|'.join('--:' if column.is_number else '---' for column in columns)}|"
    yield from map(_row, rows)


def _row(cells: Iterable[str]) -> str:
    # A cell holds no list or heading, so the sign that begins a number needs no backslash.
    return f"|{'|'.join(_escaped(f' {shortened(cell, _MAX_CELL_CHARS)} ', strip=False) for cell in cells)}|"


def _escaped(text: str, *, strip: bool = True) -> str:
    plain = shortened(printable(text.strip() if strip else text), _MAX_TEXT_CHARS)
    return _REFERENCE.sub(r"\g<0><!---->", _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", plain)))
