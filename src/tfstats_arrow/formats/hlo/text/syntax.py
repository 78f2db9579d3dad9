"""This module parses the small pieces of HLO text: lists, strings and shapes."""

import re
from functools import lru_cache
from typing import Any

from tfstats_arrow.decode.pool import public_names

_DEEPEST = 24  # brackets inside brackets
_UNBOUNDED = -(2**63)
STRING = r'"(?:[^"\\]++|\\.)*+"'


def _bracketed() -> str:
    """Return the pattern of a pair of brackets with all that is in them. It never backtracks."""
    pattern = "(?!)"
    for _ in range(_DEEPEST):
        pattern = rf'[(\[{{](?:[^"()\[\]{{}}]++|{STRING}|{pattern})*+[)\]}}]'
    return pattern


BRACKETED = _bracketed()
WORD = rf'(?:[^\s,"()\[\]{{}}]++|{BRACKETED})++'  # such as a shape
VALUE = rf'(?:[^\n,"()\[\]{{}}]++|{STRING}|{BRACKETED})*+'  # up to a comma, or the end of the line
_ITEM = re.compile(rf'(?:[^,"()\[\]{{}}]++|{STRING}|{BRACKETED})++')
_COMMENT = re.compile(r"/\*[^*]*\*/")
_ARRAY = re.compile(r"(\w+)\[([^\]]*)\](?:\{([\d,]*)(?::(.*))?\})?")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|.)", re.DOTALL)
_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_NUMBER = re.compile(r"-?\d+")


def items(listed: str) -> list[str]:
    """Return the items between the commas of a list, leaving those in brackets or quotes alone."""
    if "/*" in listed:
        listed = _COMMENT.sub("", listed)
    parts = _ITEM.findall(listed) if "[" in listed or "{" in listed or "(" in listed else listed.split(",")
    return [item for part in parts if (item := part.strip())]


def numbers(listed: str) -> list[int]:
    return list(map(int, _NUMBER.findall(listed)))


def unquoted(value: str) -> bytes:
    """Return the bytes of a string that is escaped as in C, or those of any other value as it stands."""
    if not value.startswith('"'):
        return value.encode()
    return _ESCAPE.sub(_unescaped, value[1:-1].encode()) if "\\" in value else value[1:-1].encode()


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    if code[:1] in b"01234567":
        return bytes([int(code, 8) & 255])
    return bytes([int(code[1:], 16)]) if len(code) > 1 else _CONTROLS.get(code, code)


def text_of(value: str) -> str:
    return unquoted(value).decode(errors="replace")


@lru_cache(maxsize=4096)
def shape(written: str) -> Any:
    """Return the ShapeProto of a shape such as `f32[8,128]{1,0}`. It is shared, so it must not be changed."""
    names = public_names()
    if written.endswith(")") and written.startswith(("(", "b(")):  # the second is a mutable buffer around an array
        members = [shape(member) for member in items(written.partition("(")[2][:-1])]
        return names["ShapeProto"](element_type="TUPLE" if written[0] == "(" else "BUFFER", tuple_shapes=members)
    if not (array := _ARRAY.fullmatch(written)):
        raise ValueError(f"{written[:60]!r} is no shape")
    dtype, lengths, order, details = array.groups()
    dims = [_UNBOUNDED if length == "?" else int(length.removeprefix("<=")) for length in items(lengths)]
    types = names["PrimitiveType"].DESCRIPTOR.values_by_name
    known = types.get("OPAQUE_TYPE" if dtype == "opaque" else dtype.upper())  # a newer type has no known size
    proto = names["ShapeProto"](element_type=known.number if known else 0, dimensions=dims)
    proto.layout.minor_to_major.extend(range(len(dims))[::-1] if order is None else numbers(order))
    if tile := re.search(r"(?<![A-Z])T\(([^)]*)\)", details or ""):  # later tiles only reorder within the first
        proto.layout.tiles.add(dimensions=numbers(tile[1]))
    for letter, field in (("E", "element_size_in_bits"), ("S", "memory_space")):
        if found := re.search(rf"(?<![A-Z]){letter}\((\d+)\)", details or ""):
            setattr(proto.layout, field, int(found[1]))
    return proto
