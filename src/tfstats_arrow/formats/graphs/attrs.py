"""Builds the value columns of `graph_attrs`, working each distinct value out once."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.decode.columns import Codes
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.errors import MalformedError, printable
from tfstats_arrow.formats.graphs.tables import GRAPH_ATTRS
from tfstats_arrow.formats.rows.arrays import lists, nulls, spread
from tfstats_arrow.formats.tensors.dtypes import dtype_name, is_ref, shape_of
from tfstats_arrow.formats.tensors.values import item_bytes, to_numpy
from tfstats_arrow.schema.table import NAME, TEXT

Cells = dict[str, Any]
_TEXT_CHARS = 200
_INLINE_ELEMENTS, _INLINE_BYTES = 64, 4096
_TYPE_NAMES = {"i": "int", "f": "float", "b": "bool", "s": "string"}
_LIST_COLUMNS = {"i": "int_list", "u": "int_list", "f": "float_list", "c": "float_list", "b": "bool_list"}
_TYPES = {name: type_ for name, (type_, _) in GRAPH_ATTRS.columns.items() if name not in ("graph_node_id", "key")}
_STRING_TAG, _LIST_TAG = 0x12, 0x0A
_NEEDS_NO_ESCAPE = r"^[ !#-\[\]-~]*$"


def _attr_cells(attr: Any) -> Cells:
    """Return the cells of `graph_attrs` for an AttrValue, by column."""
    member = attr.WhichOneof("value")
    if not member:
        return {}
    value = getattr(attr, member)
    cells = _list_cells(value) if member == "list" else _value_cells(member, value)
    text = cells["text"]
    cells["text"] = text if len(text) <= _TEXT_CHARS else text[: _TEXT_CHARS - 3] + "..."
    return cells


def attr_text(attr: Any) -> str | None:
    """Return an AttrValue as readable text, or None if it has no value."""
    return _attr_cells(attr).get("text")


def _value_cells(member: str, value: Any) -> Cells:
    cells: Cells = {"type": _TYPE_NAMES.get(member, member)}
    match member:
        case "i" | "b":
            return cells | {f"{cells['type']}_value": value, "text": str(value).lower()}
        case "f":
            return cells | {"float_value": value, "text": str(np.float32(value))}
        case "s":
            return cells | {"bytes_value": value, "string_value": _utf8(value), "text": _quoted(value)}
        case "placeholder":
            return cells | {"string_value": value, "text": f"${value}"}
        case "type":
            name = dtype_name(value)
            text = f"{name}_ref" if is_ref(value) else str(name)
            return cells | {"dtype": name, "is_ref": bool(is_ref(value)), "text": text}
        case "shape":
            return cells | _shape_cells(value)
        case "func":
            attrs = [(key, attr_text(value.attr[key])) for key in sorted(value.attr)]
            listed = ", ".join(f"{key}={text}" for key, text in attrs)
            text = f"{value.name}[{listed}]" if attrs else value.name
            return cells | {"func": value.name, "func_attrs": attrs, "text": text}
    return cells | _tensor_cells(value)


def _list_cells(list_value: Any) -> Cells:
    cells: Cells = {}
    types, texts = [], []
    for field, values in list_value.ListFields():
        # Numbers are made into cells only for their text, which is cut short, so the first few will do.
        numbers = field.name in ("i", "f", "b")
        items = [_value_cells(field.name, value) for value in (values[:_TEXT_CHARS] if numbers else values)]
        types.append(items[0]["type"])
        texts += [item["text"] for item in items]
        if numbers:
            cells[f"{types[-1]}_list"] = list(values)
        for column in ("bytes_value", "string_value", "dtype", "shape", "func"):
            if column in items[0]:
                cells[column.removesuffix("_value") + "_list"] = [item[column] for item in items]
    if not types:  # an empty list does not say of what
        cells = {f"{name}_list": [] for name in ("int", "float", "bool", "bytes", "string", "dtype", "shape", "func")}
    return cells | {"type": f"list({', '.join(types)})", "text": f"[{', '.join(texts)}]"}


def _shape_cells(proto: Any) -> Cells:
    shape = shape_of(proto)
    if shape is None:
        return {"shape": None, "num_elements": None, "text": "<unknown>"}
    count = math.prod(shape[:256]) if len(shape) <= 256 and min(shape, default=0) >= 0 else None
    text = ", ".join("?" if size < 0 else str(size) for size in shape)
    return {"shape": shape, "num_elements": _if_it_fits(count), "text": f"[{text}]"}


def _tensor_cells(tensor: Any) -> Cells:
    cells: Cells = _shape_cells(tensor.tensor_shape) | {"dtype": dtype_name(tensor.dtype), "is_ref": False}
    cells["text"] = f"{cells['dtype']}{cells['text']}"
    if (count := cells["num_elements"]) is None:
        return cells
    if width := item_bytes(tensor.dtype):
        cells["size_bytes"] = _if_it_fits(count * width)
    elif cells["dtype"] == "string" and not tensor.tensor_content:
        sizes = [len(value) for value in tensor.string_val[:count]] or [0]
        cells["size_bytes"] = _if_it_fits(sum(sizes) + sizes[-1] * max(count - len(sizes), 0))
    if count <= _INLINE_ELEMENTS and tensor.ByteSize() <= _INLINE_BYTES:
        with suppress(MalformedError):  # `db.tensor` gives the cause
            values = to_numpy(tensor, max_bytes=_INLINE_BYTES).ravel()
            texts = map(_quoted if values.dtype.hasobject else lambda value: str(value).lower(), values)
            cells |= _inline_cells(values) | {"text": f"{cells['text']} {{{', '.join(texts)}}}"}
    return cells


def _inline_cells(values: Any) -> Cells:
    if values.dtype.hasobject:
        strings = values.tolist()
        return {"bytes_list": strings, "string_list": list(map(_utf8, strings)), "size_bytes": sum(map(len, strings))}
    if values.dtype.kind == "u" and values.max(initial=0) >= 2**63:
        return {}
    flat = values.view(values.real.dtype) if values.dtype.kind == "c" else values
    return {_LIST_COLUMNS[values.dtype.kind]: flat.tolist()}


def _if_it_fits(number: int | None) -> int | None:
    return number if number is not None and number < 2**63 else None


def _utf8(value: bytes) -> str | None:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return None


def _quoted(value: bytes) -> str:
    escaped = value[: 4 * _TEXT_CHARS].replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return f'"{printable(escaped.decode(errors="backslashreplace"))}"'


class AttrColumns:
    """The value columns for a graph's distinct attrs. Making it raises MalformedError if one cannot be parsed."""

    def __init__(self, distinct: pa.Array) -> None:
        # Most distinct values are a node's name, alone or in a list. Those skip the protobuf runtime.
        names, in_lists = _plain_strings(distinct, [_STRING_TAG]), _plain_strings(distinct, [_LIST_TAG, _STRING_TAG])
        others = np.setdiff1d(np.arange(len(distinct)), np.concatenate([names[0], in_lists[0]]), assume_unique=True)
        cells = [_attr_cells(parse("AttrValue", raw)) for raw in distinct.take(others).to_pylist()]
        self.tensor_codes = others[[row.get("type") == "tensor" for row in cells]]
        parts = [
            (len(others), {name: _column(cells, name) for name in set().union(*cells)}),
            (len(names[0]), _string_columns(names[1])),
            (len(in_lists[0]), _list_columns(in_lists[1])),
        ]
        self._row_of = np.empty(len(distinct), np.int32)
        self._row_of[np.concatenate([others, names[0], in_lists[0]])] = np.arange(len(distinct))
        self._columns = {
            name: pa.concat_arrays([part.get(name, nulls(count, _plain_type(name))) for count, part in parts])
            for name in _TYPES
        }

    def take(self, codes: Codes) -> dict[str, pa.Array]:
        """Return the columns for the values with these codes, less those that no value of the graph uses."""
        rows = pa.array(self._row_of[codes])
        return {
            name: (column.dictionary_encode() if _TYPES[name] == NAME else column).take(rows)
            for name, column in self._columns.items()
            if column.null_count < len(column)
        }


def _plain_type(name: str) -> pa.DataType:
    return TEXT if _TYPES[name] == NAME else _TYPES[name]


def _column(cells: list[dict[str, object]], name: str) -> pa.Array:
    return pa.array([row.get(name) for row in cells], _plain_type(name))


def _plain_strings(distinct: pa.Array, tags: list[int]) -> tuple[Codes, pa.Array]:
    """Return the codes and the strings of the values that are one short printable string inside these tags."""
    _, offsets, data = distinct.buffers()
    offsets, data = np.frombuffer(offsets, np.int32, len(distinct) + 1), np.frombuffer(data, np.uint8)
    sizes = np.diff(offsets)
    codes = np.flatnonzero((sizes >= 2 * len(tags)) & (sizes < 130))
    for depth, tag in enumerate(tags):
        at = offsets[codes] + 2 * depth
        codes = codes[(data[at] == tag) & (data[at + 1] == sizes[codes] - 2 * depth - 2)]
    strings = pc.binary_slice(distinct.take(codes), 2 * len(tags), 130)
    plain = pc.match_substring_regex(strings, _NEEDS_NO_ESCAPE)
    return codes[plain.to_numpy(zero_copy_only=False)], strings.filter(plain)


def _string_columns(
    strings: pa.Array, attr_type: str = "string", around: tuple[str, str] = ('"', '"')
) -> dict[str, pa.Array]:
    text = strings.view(TEXT)
    return {
        "type": spread([attr_type], np.zeros(len(strings), int), TEXT),
        "text": pc.binary_join_element_wise(around[0], text, around[1], ""),
        "bytes_value": strings,
        "string_value": text,
    }


def _list_columns(strings: pa.Array) -> dict[str, pa.Array]:
    columns = _string_columns(strings, "list(string)", ('["', '"]'))
    offsets, known = np.arange(len(strings) + 1), np.ones(len(strings), bool)
    for prefix in ("bytes", "string"):
        columns[f"{prefix}_list"] = lists(offsets, columns.pop(f"{prefix}_value"), known)
    return columns
