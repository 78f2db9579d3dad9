"""Reads a V1 checkpoint: a table of SavedTensorSlices. The first lists the tensors, and each other holds a slice."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from tfstats_arrow import messages
from tfstats_arrow.decode import wire
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.checkpoints.table_file import MAX_EXPANSION, TableBlock, TableFile
from tfstats_arrow.formats.tensors.checkpoint import (
    Checkpoint,
    Fault,
    Slice,
    Tensor,
    add_slice,
    check_coverage,
    extents_of,
    slice_key,
)
from tfstats_arrow.formats.tensors.values import Array, item_bytes, layout, listed_values, stored_values

_SLICE, _TENSOR = 2, 3  # SavedTensorSlices.data and SavedSlice.data
_FIXED_WIDTH = ("float_val", "double_val", "scomplex_val", "dcomplex_val")
_PIECE_BYTES, _INT64_VAL = 1 << 16, 10
# The fields that only one type uses.
_DTYPE_OF_FIELD = {
    "float_val": "DT_FLOAT", "double_val": "DT_DOUBLE", "int64_val": "DT_INT64", "bool_val": "DT_BOOL",
    "string_val": "DT_STRING", "scomplex_val": "DT_COMPLEX64", "dcomplex_val": "DT_COMPLEX128",
}  # fmt: skip


def list_shard(checkpoint: Checkpoint, table: TableFile, header: bytes) -> None:
    """Add a shard's slices to `checkpoint`. The table's index tells which block has each, so none is read."""
    record = parse("SavedTensorSlices", header)
    if not record.HasField("meta"):
        raise MalformedError("this table file is not a checkpoint")
    for tensor, part, key in _declared_slices(checkpoint, record.meta, table.file):
        block = table.block_of(key)
        if not block:
            tensor.fail(Fault("missing", "the file ends before its values", table.file.path, table.size))
        elif part.count > MAX_EXPANSION * block.size:
            tensor.fail(Fault("malformed", "its block is too small for its shape", table.file.path, block.offset))
        else:
            part.offset, part.stream = block.offset, partial(_from_block, table, block, key, tensor.dtype, part.count)


def list_message(file: File, data: bytes) -> Checkpoint:
    """List a bare SavedTensorSlices. It is one record of a checkpoint, so values that it lacks are not damage."""
    record = parse("SavedTensorSlices", data)
    checkpoint = Checkpoint(file.path, "v1", 1, size=len(data))
    own_key = slice_key(record.data.name, extents_of(record.data.slice)) if record.HasField("data") else None
    elsewhere = Fault("missing", "this message does not hold all its values", file.path, is_damage=False)
    for tensor, part, key in _declared_slices(checkpoint, record.meta, file):
        if key == own_key:
            part.stream = partial(_from_message, record.data.data, tensor.dtype, part.shape)
        else:
            tensor.fail(elsewhere)
    for tensor in checkpoint.tensors.values():
        if sum(part.count for part in tensor.slices) < tensor.count:
            tensor.fail(elsewhere)
        check_coverage(tensor, file.path)
    if own_key and record.data.name not in checkpoint.tensors:
        _list_undeclared(checkpoint, record.data, file)
    return checkpoint


def _declared_slices(checkpoint: Checkpoint, meta: Any, file: File) -> Iterator[tuple[Tensor, Slice, bytes]]:
    """Add the tensors that `meta` declares, and yield each slice with its tensor and its key."""
    checkpoint.versions = meta.versions
    for entry in meta.tensor:
        tensor = checkpoint.tensors.get(entry.name) or checkpoint.add(entry.name, entry.type, entry.shape, file.path)
        if (tensor.dtype, tensor.shape) != (entry.type, tuple(dim.size for dim in entry.shape.dim)):
            tensor.fail(Fault("malformed", "the shards disagree on its dtype or shape", file.path))
        for extents in map(extents_of, entry.slice):
            if part := add_slice(tensor, extents, file):
                part.size = part.count * item if (item := item_bytes(tensor.dtype)) else None
                yield tensor, part, slice_key(entry.name, extents)


def _list_undeclared(checkpoint: Checkpoint, saved: Any, file: File) -> None:
    """Add the tensor of a slice that comes without `meta`, which gives its values but not the full shape."""
    proto = saved.data
    told = next((name for field, name in _DTYPE_OF_FIELD.items() if getattr(proto, field)), "DT_INVALID")
    tensor = checkpoint.add(saved.name, proto.dtype or getattr(messages, told), proto.tensor_shape, file.path)
    if not tensor.dtype:
        tensor.has_shape = False
        tensor.fail(Fault("missing", "this message does not give its dtype", file.path, is_damage=False))
    if tensor.fault:
        return
    if not proto.HasField("tensor_shape"):
        tensor.shape = (len(listed_values(getattr(proto, layout(tensor.dtype)[1]), tensor.dtype)),)
    is_whole = all(length == -1 for _, length in extents_of(saved.slice))
    tensor.has_shape = is_whole and proto.HasField("tensor_shape")
    stream = partial(_from_message, proto, tensor.dtype, tensor.shape)
    tensor.slices.append(Slice((0,) * len(tensor.shape), tensor.shape, file, stream=stream))


def _from_block(
    table: TableFile, block: TableBlock, key: bytes, dtype: int, count: int, reader: RangeReader, per_block: int
) -> Iterator[Array]:
    record = table.read(block, reader).get(key)
    if record is None:
        raise MalformedError("a slice that the checkpoint lists is not in the file")
    stored, field = layout(dtype)
    number = messages.TensorProto.DESCRIPTOR.fields_by_name[field].number
    # TensorFlow writes one packed run, which is decoded where it lies. The protobuf runtime would copy it twice.
    packed = None if stored.hasobject else _sole_field(_sole_field(_sole_field(record, _SLICE), _TENSOR), number)
    if packed is None or field == "float8_val":
        yield from _from_message(parse("SavedTensorSlices", record).data.data, dtype, (count,), reader, per_block)
    elif field in _FIXED_WIDTH:
        _check_count(len(packed) / stored.itemsize, count)
        yield from _pieces(np.frombuffer(packed, stored), per_block)
    else:
        seen = 0
        for numbers in _packed_varints(packed):
            if (seen := seen + len(numbers)) > count:
                raise MalformedError(f"a slice holds more than its {count:,} values")
            values = listed_values(numbers, dtype)
            if field == "int_val" and (values != numbers.astype(np.int32)).any():
                raise MalformedError("its values do not fit its dtype")
            yield values
        _check_count(seen, count)


def _packed_varints(packed: memoryview) -> Iterator[Array]:
    """Yield packed varints in blocks. Each is parsed as a TensorProto's `int64_val`, which is fastest."""
    while packed:
        size = len(packed)
        if size > _PIECE_BYTES:
            size = next((end for end in range(_PIECE_BYTES - 9, _PIECE_BYTES) if packed[end - 1] < 128), _PIECE_BYTES)
        yield np.asarray(parse("TensorProto", wire.enclosed(_INT64_VAL, packed[:size])).int64_val, np.int64)
        packed = packed[size:]


def _from_message(proto: Any, dtype: int, shape: tuple[int, ...], _: RangeReader, per_block: int) -> Iterator[Array]:
    count = int(np.prod(shape, dtype=np.int64))
    values = stored_values(proto, dtype, count)
    _check_count(len(values), count)
    yield from _pieces(values, per_block)


def _sole_field(message: memoryview | None, wanted: int) -> memoryview | None:
    """Return the bytes of a field if it is written in one piece among a few others, and otherwise None."""
    if message is None:
        return None
    fields = list(islice(wire.fields(message), 8))
    found = [(wire_type, start, end) for number, wire_type, start, end in fields if number == wanted]
    if len(fields) == 8 or len(found) != 1 or found[0][0] != wire.DELIMITED:
        return None
    return message[found[0][1] : found[0][2]]


def _pieces(values: Array, per_block: int) -> Iterator[Array]:
    return (values[at : at + per_block] for at in range(0, len(values), per_block))


def _check_count(found: float, count: int) -> None:
    """Raise MalformedError unless a slice has all its values. Unlike a constant's, they are never filled in."""
    if found != count:
        raise MalformedError(f"a slice holds {found:,.15g} values where its shape needs {count:,}")
