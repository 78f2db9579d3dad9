"""Reads a V2 checkpoint, or bundle: an index of BundleEntryProto, which point into data files of plain bytes."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import google_crc32c
import numpy as np

from tfstats_arrow import messages
from tfstats_arrow.decode.files.foreign import lfs_pointer
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.framing import masked
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.decode.wire import read_varint
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.checkpoints.table_file import TableFile
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Fault, Slice, Tensor, add_slice, extents_of, slice_key
from tfstats_arrow.formats.tensors.dtypes import dtype_name
from tfstats_arrow.formats.tensors.values import Array, item_bytes, layout, leading_varints, split_strings

_STRING_BYTES = 1 << 20  # read at a time, unless one string is longer
_MAX_POINTER_BYTES = 1024  # Git LFS's own limit


def list_bundle(checkpoint: Checkpoint, index: TableFile, header: bytes, prefix: str, reader: RangeReader) -> None:
    """Add the tensors that a V2 index lists to `checkpoint`."""
    bundle = parse("BundleHeaderProto", header)
    checkpoint.format, checkpoint.num_shards, checkpoint.versions = "v2", bundle.num_shards, bundle.version
    entries = dict(_entries(checkpoint, index, reader))

    @cache
    def shard(number: int) -> tuple[File, int | Fault]:
        file = index.file
        try:
            file = file.beside(f"{prefix}.data-{number:05}-of-{bundle.num_shards:05}")
            checkpoint.size += (size := file.size())
            if size < _MAX_POINTER_BYTES and (what := lfs_pointer(reader.read(file, 0, size))):
                raise MalformedError(f"the file is {what}")
        except MalformedError as error:
            return file, Fault("missing", error.cause, file.path)
        return file, size

    for key, entry in entries.items():
        if key.startswith(b"\0"):  # a slice, reached through its tensor
            continue
        tensor = checkpoint.add(key.decode(errors="backslashreplace"), entry.dtype, entry.shape, index.file.path)
        if bundle.endianness != bundle.LITTLE:
            tensor.fail(Fault("unsupported", "the checkpoint is big-endian", index.file.path))
        for extents in map(extents_of, entry.slices) if entry.slices else [[(0, -1)] * len(tensor.shape)]:
            stored = entries.get(slice_key(tensor.name, extents)) if entry.slices else entry
            if stored is not None:  # `check_coverage` reports a slice that is missing
                file, size = shard(stored.shard_id)
                if part := add_slice(tensor, extents, file):
                    _locate(tensor, part, stored, size)


def _entries(checkpoint: Checkpoint, index: TableFile, reader: RangeReader) -> Iterator[tuple[bytes, Any]]:
    after = b""
    for block in index.blocks:
        try:
            yield from [(key, parse("BundleEntryProto", v)) for key, v in index.read(block, reader).items() if key]
        except MalformedError as error:
            first, last = (key.decode(errors="backslashreplace") for key in (after, block.limit))
            which = f"those whose names sort from {first!r} to {last!r}" if len(index.blocks) > 1 else "all"
            cause = f"{error.cause}; the tensors that it lists are lost: {which}"
            checkpoint.faults.append(Fault("corrupt", cause, index.file.path, block.offset))
        after = block.limit


def _locate(tensor: Tensor, part: Slice, entry: Any, file_size: int | Fault) -> None:
    """Tell a slice where its values are and how to read them, or else give its tensor a fault."""
    part.offset, part.size, part.checksum = entry.offset, entry.size, entry.crc32c
    item, path = item_bytes(tensor.dtype), part.file.path
    fits = entry.size == part.count * item if item else entry.size >= part.count
    same = (entry.dtype, tuple(dim.size for dim in entry.shape.dim)) == (tensor.dtype, part.shape)
    stream = (
        _read_numbers
        if item
        else {messages.DT_STRING: _read_strings, messages.DT_VARIANT: _read_variants}.get(tensor.dtype)
    )
    if isinstance(file_size, Fault):
        tensor.fail(file_size)
    elif not stream:
        cause = f"values of type {dtype_name(tensor.dtype)} are not read"
        tensor.fail(Fault("unsupported", cause, path, is_damage=False))
    elif not fits or not same or entry.offset < 0:
        tensor.fail(Fault("malformed", "its entry in the index contradicts its dtype or shape", path))
    elif entry.offset + entry.size > file_size:
        cause = f"the file is cut off: it has {file_size:,} bytes, and needs {entry.offset + entry.size:,}"
        tensor.fail(Fault("truncated", cause, path, entry.offset))
    else:
        part.stream = partial(stream, part.file, entry, part.count)


def _read_numbers(file: File, entry: Any, count: int, reader: RangeReader, per_block: int) -> Iterator[Array]:
    buffer = np.empty(min(per_block, count), layout(entry.dtype)[0])
    crc, offset = 0, entry.offset
    for at in range(0, count, per_block):
        block = buffer[: count - at]
        crc = google_crc32c.extend(crc, reader.fill(block.view(np.uint8).data, file, offset + at * block.itemsize))
        yield block
    _verify(crc, entry.crc32c)


def _read_strings(file: File, entry: Any, count: int, reader: RangeReader, per_block: int) -> Iterator[Array]:
    """Yield blocks of strings. They are stored as all the lengths, their checksum, and then all the bytes."""
    at, end = entry.offset, entry.offset + entry.size
    lengths = np.empty(count, np.uint64)
    for first in range(0, count, per_block):
        some = lengths[first : first + per_block]
        some[:], used = leading_varints(reader.read(file, at, min(10 * len(some), end - at)), len(some))
        at += used
    crc = 0
    # The checksum takes each length as 4 bytes, or as 8 if it needs them. Each run but the first opens with such a one.
    for index, run in enumerate(np.split(lengths, np.flatnonzero(lengths >> 32))):
        num_huge = 1 if index else 0
        crc = google_crc32c.extend(crc, run[:num_huge].astype("<u8").tobytes() + run[num_huge:].astype("<u4").tobytes())
    crc, at = _inner_checksum(crc, reader.read(file, at, 4)), at + 4
    ends = np.cumsum(lengths)
    if lengths.max(initial=0) > entry.size or at + int(lengths.sum()) != end:
        raise MalformedError("the lengths of its strings do not add up to its size")
    first = done = 0
    while first < count:
        last = min(max(int(ends.searchsorted(np.uint64(done + _STRING_BYTES))), first + 1), first + per_block, count)
        data = reader.read(file, at + done, int(ends[last - 1]) - done)
        crc = google_crc32c.extend(crc, data)
        yield split_strings(data, lengths[first:last])
        first, done = last, done + len(data)
    _verify(crc, entry.crc32c)


def _read_variants(file: File, entry: Any, count: int, reader: RangeReader, _: int) -> Iterator[Array]:
    """Yield each variant. It is stored as a length, a VariantTensorDataProto, and the checksum so far."""
    crc, at = 0, entry.offset
    for _ in range(count):
        length, used = read_varint(reader.read(file, at, 10), 0)
        if at + used + length + 4 > entry.offset + entry.size:
            raise MalformedError("an element is longer than the tensor")
        data = reader.read(file, at + used, length)
        crc = google_crc32c.extend(google_crc32c.extend(crc, length.to_bytes(8, "little")), data)
        crc, at = _inner_checksum(crc, reader.read(file, at + used + length, 4)), at + used + length + 4
        yield np.array([data], object)
    _verify(crc, entry.crc32c)


def _inner_checksum(crc: int, stored: bytes) -> int:
    """Verify a checksum that is stored amid the values, and return `crc` extended by its bytes."""
    _verify(crc, int.from_bytes(stored, "little"))
    return int(google_crc32c.extend(crc, stored))


def _verify(crc: int, stored: int) -> None:
    if masked(crc) != stored:
        raise MalformedError("its values fail their checksum")
