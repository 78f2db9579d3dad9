"""Lists the chunks of an array in zarr 2 or 3, as Orbax writes them, and streams their values."""

import io
import math
import struct
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.decode.files.span import Span, SpanFile, read_json
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.tensors.blocks import bands
from tfstats_arrow.formats.tensors.checkpoint import Fault, Slice, Tensor
from tfstats_arrow.formats.tensors.dtypes import dtype_number
from tfstats_arrow.formats.tensors.values import Array, checked_shape, item_bytes, layout

Shape = tuple[int, ...]
_MAX_CHUNKS = 1 << 17  # of one array
_BUFFER_BYTES = 1 << 19
_INDEX_ENTRY, _CHECKSUM_BYTES, _ABSENT = struct.Struct("<QQ"), 4, 2**64 - 1


class _Layout(NamedTuple):
    dtype: str
    shape: Shape
    outer: Shape  # of what has a key of its own. In zarr 3 that is a shard of chunks, with an index at its end.
    chunk: Shape
    is_indexed: bool
    is_compressed: bool
    key_start: str
    separator: str
    has_fill: bool  # without a fill value, no chunk is ever left out
    is_usual: bool  # False for any order, filter or codec that Orbax does not write


def list_array(name: str, key: str, values: Mapping[str, Span], reader: RangeReader, *, omits_zeros: bool) -> Tensor:
    """Return the array at this key as a tensor. Raise MalformedError if its type and shape cannot be told."""
    described = values.get(f"{key}/zarr.json") or values.get(f"{key}/.zarray")
    if not described:
        raise MalformedError("its array is missing")
    array, path = _layout(read_json(described, reader)), described.file.path
    omits_zeros &= array.has_fill
    tensor = Tensor(name, dtype_number(array.dtype), array.shape)
    if not array.is_usual or not item_bytes(tensor.dtype):
        tensor.fail(Fault("unsupported", f"its way of storing {array.dtype} is not read", path))
    elif (count := math.prod(_grid(array.shape, array.chunk))) > _MAX_CHUNKS:
        tensor.fail(Fault("unsupported", f"it has {count:,} chunks, and the limit is {_MAX_CHUNKS:,}", path))
    elif count:
        tensor.padding_bytes = (count * math.prod(array.chunk) - tensor.count) * (item_bytes(tensor.dtype) or 0)
        for start in product(*map(range, [0] * len(array.shape), array.shape, array.chunk)):
            place = array.separator.join(str(at // side) for at, side in zip(start, array.outer, strict=True))
            chunk_key = array.separator.join(filter(None, [array.key_start, place])) or "0"
            if not (span := values.get(f"{key}/{chunk_key}")) and not omits_zeros:
                tensor.fail(Fault("missing", f"its chunk {chunk_key} is missing", path))
                break
            shape = tuple(min(side, end - at) for side, end, at in zip(array.chunk, array.shape, start, strict=True))
            part = Slice(
                start, shape, (span or described).file, size=math.prod(shape) * (item_bytes(tensor.dtype) or 0)
            )
            part.offset = span.start if span and not isinstance(span.file.content, bytes) else None
            part.stream = partial(_read_chunk, array, layout(tensor.dtype)[0], part, span, omits_zeros)
            tensor.slices.append(part)
    return tensor


def _grid(shape: Shape, chunk: Shape) -> list[int]:
    return [-(-length // side) for length, side in zip(shape, chunk, strict=True)]


def _layout(described: Any) -> _Layout:
    try:
        array = _of_zarr2(described) if described["zarr_format"] == 2 else _of_zarr3(described)
        sides = zip(array.shape, array.outer, array.chunk, strict=True)
        if not all(outer > 0 and chunk > 0 and outer % chunk == 0 for _, outer, chunk in sides):
            raise MalformedError("its chunks do not fit its shape")
    except (LookupError, TypeError, ValueError, AttributeError):
        raise MalformedError("the description of its array is damaged") from None
    return array


def _of_zarr2(described: Any) -> _Layout:
    written, chunk, compressor = described["dtype"], checked_shape(described["chunks"]), described["compressor"]
    is_usual = described["order"] == "C" and not described.get("filters") and not described.get("fill_value")
    return _Layout(
        np.dtype(written).name if written[0] in "<|" else written,
        *(checked_shape(described["shape"]), chunk, chunk),
        is_indexed=False,
        is_compressed=bool(compressor),
        key_start="",
        separator=str(described.get("dimension_separator", ".")),
        has_fill=described.get("fill_value") is not None,
        is_usual=is_usual and (not compressor or compressor["id"] == "zstd"),
    )


def _of_zarr3(described: Any) -> _Layout:
    outer = chunk = checked_shape(described["chunk_grid"]["configuration"]["chunk_shape"])
    codecs, keys, is_usual = described["codecs"], described["chunk_key_encoding"], True
    if is_indexed := [codec["name"] for codec in codecs] == ["sharding_indexed"]:
        shard = codecs[0]["configuration"]
        chunk, codecs = checked_shape(shard["chunk_shape"]), shard["codecs"]
        is_usual = shard.get("index_location", "end") == "end" and shard["index_codecs"][-1]["name"] == "crc32c"
    names, is_little = [codec["name"] for codec in codecs], codecs[0].get("configuration", {}).get("endian") != "big"
    return _Layout(
        str(described["data_type"]),
        *(checked_shape(described["shape"]), outer, chunk, is_indexed),
        is_compressed="zstd" in names,
        key_start="c",
        separator=str(keys.get("configuration", {}).get("separator", "/")),
        has_fill=True,
        is_usual=is_usual and is_little and keys["name"] == "default" and names in (["bytes"], ["bytes", "zstd"]),
    )


def _read_chunk(
    array: _Layout, dtype: np.dtype[Any], part: Slice, span: Span | None, omits_zeros: bool,
    reader: RangeReader, per_block: int,
) -> Iterator[Array]:  # fmt: skip
    span = _inside_shard(array, part.start, span, reader) if span and array.is_indexed else span
    if not span:
        if not omits_zeros:
            raise MalformedError("a chunk is missing")
        yield from (np.zeros(min(per_block, part.count - at), dtype) for at in range(0, part.count, per_block))
        return
    stored = io.BufferedReader(SpanFile(span, reader), min(span.size + 1, _BUFFER_BYTES))
    stream = pa.CompressedInputStream(stored, "zstd") if array.is_compressed else stored
    buffer = np.empty(min(per_block, math.prod(array.chunk)), dtype)
    try:
        for low, high in bands(array.chunk or (1,), per_block):
            block = buffer[: math.prod(high - low)]
            if stream.readinto(block.view(np.uint8).data) < block.nbytes:
                raise MalformedError("a chunk is shorter than its shape")
            if part.shape != array.chunk:  # a chunk at the edge reaches past the array
                block = block.reshape(high - low)[tuple(map(slice, np.maximum(part.shape - low, 0)))].ravel()
            yield block
        if stream.read(1):
            raise MalformedError("a chunk is longer than its shape")
    except OSError as error:
        raise MalformedError(f"a chunk cannot be unpacked: {error}") from None


def _inside_shard(array: _Layout, start: Shape, shard: Span, reader: RangeReader) -> Span | None:
    """Return where a chunk lies in its shard, or None if the shard's index says that it is absent."""
    grid, number = _grid(array.outer, array.chunk), 0
    for at, side, count in zip(start, array.chunk, grid, strict=True):
        number = number * count + at // side % count
    index = shard.size - _CHECKSUM_BYTES - _INDEX_ENTRY.size * math.prod(grid)
    entry = memoryview(bytearray(_INDEX_ENTRY.size))
    if index >= 0:
        offset, size = _INDEX_ENTRY.unpack(reader.fill(entry, shard.file, shard.start + index + number * len(entry)))
        if offset == size == _ABSENT:
            return None
        if offset + size <= index:
            return Span(shard.file, shard.start + offset, size)
    raise MalformedError("the index of its chunks is cut off or damaged")
