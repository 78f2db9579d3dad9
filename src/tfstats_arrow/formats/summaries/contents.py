"""Extracts the contents of logged values: scalars a column at a time, and the rarer kinds one by one."""

import json
import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from tfstats_arrow import messages
from tfstats_arrow.decode.columns import Rows, Vector
from tfstats_arrow.decode.pool import POOL
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.tensors.values import element_count, item_bytes, layout, listed_values, widened

Row = dict[str, Any]
_MAX_EXACT_INTEGER = 2**53


class LoggedTensors:
    """The contents of a batch of `Summary.Value`."""

    def __init__(self, values: Rows) -> None:
        self.values = values
        self.entries = cache(values.entries)  # so that each works out its offsets once
        self._texts = cache(values.text)

    def listed(self, field: str, row: int, inner: str = "") -> Vector:
        entries = self.entries(field)
        return entries[inner][entries.offsets[row] : entries.offsets[row + 1]]

    def bytes_at(self, field: str, index: int) -> bytes:
        found: bytes = self._texts(field)[index].as_py()
        return found

    def shape(self, row: int) -> list[int]:
        shape: list[int] = self.listed("tensor.tensor_shape.dim", row, "size").tolist()
        return shape

    def numbers(self, row: int) -> Vector:
        """Return a value's tensor as a flat array of floats. Raise MalformedError unless it holds real numbers."""
        dtype, count = int(self.values["tensor.dtype"][row]), element_count(self.shape(row))
        if not _is_real(dtype):
            raise MalformedError("its tensor holds no real numbers")
        stored, field = layout(dtype)
        content = self.bytes_at("tensor.tensor_content", row)
        if content:
            found = np.frombuffer(content, stored, len(content) // stored.itemsize)
        else:
            found = listed_values(self.listed(f"tensor.{field}", row), dtype)
        if len(found) != count:
            raise MalformedError(f"its shape needs {count:,} numbers, and it holds {len(found):,}")
        return widened(found, dtype).astype(np.float64)

    @np.errstate(invalid="ignore")  # a signalling NaN is a NaN like any other
    def scalars(self, rows: Vector) -> tuple[Vector, Vector]:
        """Return the number in each of these values, and whether the value has exactly one."""
        numbers = self.values["simple_value"][rows].astype(np.float64)
        is_valid = self.values.chose("simple_value")[rows]
        if is_valid.all():
            return numbers, is_valid
        dims = self.entries("tensor.tensor_shape.dim")
        is_single = np.ones(len(self.values), bool)
        is_single[dims.parent[dims["size"] != 1]] = False
        dtypes, is_left = self.values["tensor.dtype"][rows], ~is_valid & is_single[rows]
        while is_left.any():
            dtype = int(dtypes[is_left.argmax()])
            alike = np.flatnonzero(is_left & (dtypes == dtype))
            is_left[alike] = False
            if _is_real(dtype):
                numbers[alike], is_valid[alike] = self._single_numbers(rows[alike], dtype)
        return numbers, is_valid

    def _single_numbers(self, rows: Vector, dtype: int) -> tuple[Vector, Vector]:
        """Return the number in each of these one-element tensors of a type, and whether it is valid.

        As in TensorFlow, a tensor that lists no value holds zero.
        """
        stored, field = layout(dtype)
        found = np.zeros(len(rows), stored)
        listed = self.entries(f"tensor.{field}")
        counts = listed.counts[rows]
        found[counts == 1] = listed_values(listed[""][listed.offsets[rows[counts == 1]]], dtype)

        _, offset_bytes, content = self._texts("tensor.tensor_content").dictionary.buffers()
        offsets, codes = np.frombuffer(offset_bytes, np.int32), self.values["tensor.tensor_content"][rows]
        starts = offsets[codes]
        sizes = offsets[codes + 1] - starts
        if (fits := sizes == stored.itemsize).any():
            # A view with a number at every byte, since the contents have any lengths.
            at_any_byte: Vector = np.ndarray(len(content) - stored.itemsize + 1, stored, content, strides=1)
            found[fits] = at_any_byte[starts[fits]]
        return widened(found, dtype), fits | ((sizes == 0) & (counts <= 1))


def plugin_by_shape(tensors: LoggedTensors, row: int, tag: str) -> str | None:
    """Return the plugin of a value whose file never names one, or None. After `reopen()`, TensorFlow 1 does not."""
    dtype, shape = int(tensors.values["tensor.dtype"][row]), tensors.shape(row)
    if dtype == messages.DT_STRING:
        first, end = tensors.entries("tensor.string_val").offsets[row : row + 2]
        return "text" if not shape and first < end and _is_text(tensors.bytes_at("tensor.string_val", first)) else None
    if not _is_real(dtype):
        return None
    return "scalars" if not shape else "histograms" if shape[1:] == [3] and "histogram" in tag else None


def _is_text(data: bytes) -> bool:
    return "".join(data.decode(errors="surrogateescape").split()).isprintable()


def histogram(tensors: LoggedTensors, row: int) -> Iterator[Row]:
    values = tensors.values
    if values["histo"][row]:
        limits, counts = tensors.listed("histo.bucket_limit", row), tensors.listed("histo.bucket", row)
        if len(limits) != len(counts):
            raise MalformedError(f"it has {len(limits):,} limits for {len(counts):,} buckets")
        # The limits are right edges, up to the largest double. Like TensorBoard, drop the empty buckets at the ends.
        edges, filled = np.empty(0), np.flatnonzero(counts > 0)
        if len(filled):
            inner = limits[filled[0] : filled[-1]]
            edges = np.concatenate([[values["histo.min"][row]], inner, [values["histo.max"][row]]])
        counts = counts[filled[0] : filled[-1] + 1] if len(filled) else edges
        sums = {name: float(values[f"histo.{name}"][row]) for name in ("sum", "sum_squares")}
        yield {"edges": edges, "counts": counts, **sums}
        return
    if tensors.shape(row)[1:] != [3]:
        raise MalformedError(f"a histogram has three columns, and its shape is {tensors.shape(row)}")
    left, right, counts = tensors.numbers(row).reshape(-1, 3).T
    yield {"edges": np.append(left, right[-1:]), "counts": counts.copy()}


def text(tensors: LoggedTensors, row: int) -> Iterator[Row]:
    shape, strings = tensors.shape(row), tensors.entries("tensor.string_val")
    indices = range(strings.offsets[row], strings.offsets[row + 1])
    cells = [tensors.bytes_at("tensor.string_val", index).decode(errors="backslashreplace") for index in indices]
    count = element_count(shape)
    # A writer may leave out the value of a lone empty string.
    is_empty = count == 1 and not cells and not tensors.values["tensor.tensor_content"][row]
    if tensors.values["tensor.dtype"][row] != messages.DT_STRING or not (len(cells) == count or is_empty):
        raise MalformedError(f"its tensor does not list the {count:,} strings of its shape")
    width = math.prod(shape[1:]) or 1
    yield {"text": "\n".join("\t".join(cells[at : at + width]) for at in range(0, len(cells), width)), "shape": shape}


def hparams(tensors: LoggedTensors, row: int) -> Iterator[Row]:
    message = message_factory.GetMessageClass(POOL.FindMessageTypeByName("tfstats.HParamsPluginData"))
    try:
        content: Any = message.FromString(tensors.bytes_at("metadata.plugin_data.content", row))
    except (DecodeError, UnicodeDecodeError):
        raise MalformedError("its hyperparameters are damaged") from None
    for name, logged in sorted(content.session_start_info.hparams.items()):
        value = _python_value(logged)
        yield {
            "name": name,
            "text_value": value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False),
            "float_value": logged.number_value if logged.HasField("number_value") else None,
        }


def _python_value(value: Any) -> object:
    """Convert a `google.protobuf.Value` to Python. It holds an integer as a double, so whole numbers become int."""
    match value.WhichOneof("kind"):
        case "number_value":
            number = value.number_value
            return int(number) if number.is_integer() and abs(number) <= _MAX_EXACT_INTEGER else number
        case "list_value":
            return [_python_value(each) for each in value.list_value.values]
        case "struct_value":
            return {name: _python_value(each) for name, each in sorted(value.struct_value.fields.items())}
        case "string_value" | "bool_value" as field:
            return getattr(value, field)
    return None


def _is_real(dtype: int) -> bool:
    """Return True for a type of real numbers, other than 8-bit floats: those are listed as bytes, and never logged."""
    return bool(item_bytes(dtype)) and layout(dtype)[0].kind != "c" and layout(dtype)[1] != "float8_val"
