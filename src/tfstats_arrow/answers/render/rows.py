"""This module writes rows as an aligned table, CSV or JSON. No text from a file can act as a formula or a command."""

import csv
import json
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TextIO

from tfstats_arrow.errors import printable

if TYPE_CHECKING:
    import pyarrow as pa

Row = Sequence[Any]
LINE_CHARS = 116
_FORMULA_STARTS = ("=", "+", "-", "@")


def tuples(table: "pa.Table") -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(1 << 16):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def write_rows(columns: Sequence[str], rows: Iterable[Row], form: str, out: TextIO) -> None:
    if form == "json":
        _write_json(columns, rows, out)
    elif form == "csv":
        _write_csv(columns, rows, out)
    elif list(columns) == ["explain_key", "explain_value"]:  # a plan, drawn in lines
        out.writelines(f"{printable(line)}\n" for _, plan in rows for line in str(plan).splitlines())
    else:
        listed = list(rows)
        numeric = [any(_is_number(row[index]) for row in listed) for index in range(len(columns))]
        cells = [["NULL" if value is None else _text(value) for value in row] for row in listed]
        out.writelines(f"{line}\n" for line in aligned(columns, cells, numeric))


def aligned(headings: Sequence[str], rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> list[str]:
    table = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(text_width, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])

    def padded(cell: str, width: int, right: bool) -> str:
        padding = " " * (width - text_width(cell))
        return padding + cell if right else cell + padding

    return ["  ".join(map(padded, row, widths, to_right)).rstrip() for row in table]


def text_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _plain(value: Any) -> Any:
    """Return the value in JSON's types. JSON has no NaN or infinity, so those are strings, as in protobuf's."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {_text(key): _plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return "".join(chr(byte) if 32 <= byte < 127 and byte != 92 else f"\\x{byte:02X}" for byte in value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _text(value: Any) -> str:
    plain = str(value) if isinstance(value, Decimal) else _plain(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _write_json(columns: Sequence[str], rows: Iterable[Row], out: TextIO) -> None:
    keys: list[str] = []
    for column in columns:  # a repeated key would hide a column
        while column in keys:
            column += "_"
        keys.append(column)
    separator = "["
    for row in rows:
        out.write(f"{separator}\n{json.dumps(dict(zip(keys, map(_plain, row), strict=True)))}")
        separator = ","
    out.write("[]\n" if separator == "[" else "\n]\n")


def _write_csv(columns: Sequence[str], rows: Iterable[Row], out: TextIO) -> None:
    def cell(value: Any) -> str:
        if value is None or _is_number(value):
            return "" if value is None else _text(value)
        # A line break is safe inside quotes. Other control characters could reach a terminal.
        text = "\n".join(map(printable, _text(value).split("\n")))
        return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text

    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(cell, columns))
    writer.writerows(map(cell, row) for row in rows)
