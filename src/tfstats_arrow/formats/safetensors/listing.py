"""Lists the tensors in files of safetensors: the length of a header, that header in JSON, and then the values."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tfstats_arrow.decode.files.foreign import lfs_pointer
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.span import Span, read_json
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.safetensors.files import SHARD_NAME, weight_map
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Fault, Slice, Tensor
from tfstats_arrow.formats.tensors.dtypes import dtype_number
from tfstats_arrow.formats.tensors.values import Array, checked_shape, item_bytes, layout

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_DTYPES = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{"BOOL": "bool", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E8M0": "float8_e8m0fnu"},
    **{"F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz"},
    **{"F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"},
}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


def list_safetensors(file: File, *, is_index: bool) -> Checkpoint:
    """List the tensors of a file, or of an index's shards. Raise MalformedError if its own JSON cannot be read."""
    checkpoint = Checkpoint(re.sub(r"\.index\.json$", "", file.path), "safetensors", 1, None, can_use_threads=True)
    with RangeReader() as reader:
        if is_index:
            _list_shards(checkpoint, file, reader)
        else:
            _list_file(checkpoint, file, reader)
            if (shard := SHARD_NAME.fullmatch(file.path)) and int(shard["count"]) > 1:
                cause = "it is one shard of several, and no index beside it lists it"
                checkpoint.faults.append(Fault("missing", cause, file.path))
    return checkpoint


def _list_shards(checkpoint: Checkpoint, index: File, reader: RangeReader) -> None:
    shard_of = weight_map(index, reader)
    names, lost = sorted({*shard_of.values()}), set()
    checkpoint.num_shards, checkpoint.size = len(names), index.size()
    for name in names:
        shard = index.beside(name)
        try:
            _list_file(checkpoint, shard, reader)
        except MalformedError as error:
            lost.add(name)
            cause = f"{error.cause}; the tensors in this shard are not listed"
            checkpoint.faults.append(Fault("missing", cause, shard.path, error.offset))
    for tensor, name in shard_of.items():
        if tensor not in checkpoint.tensors and name not in lost:
            checkpoint.faults.append(Fault("missing", f"it lists {tensor!r} in {name}, which lacks it", index.path))


def _list_file(checkpoint: Checkpoint, file: File, reader: RangeReader) -> None:
    size = file.size()
    header, start = _header(file, size, reader)
    checkpoint.size += size
    located = []
    for name, entry in header.items():
        if name in checkpoint.tensors:
            checkpoint.faults.append(Fault("malformed", f"another shard has the tensor {name!r} too", file.path))
        elif name != "__metadata__":
            tensor = checkpoint.tensors[name] = _tensor(name, entry, file, start)
            located += [(part, tensor) for part in tensor.slices]
    end, is_tiled = start, len(located) == len(header.keys() - {"__metadata__"})
    for part, tensor in sorted(located, key=lambda each: (each[0].offset, each[0].size)):
        assert part.offset is not None and part.size is not None
        if part.offset + part.size > size:
            cause = f"the file is cut off: it has {size:,} bytes, and needs {part.offset + part.size:,}"
            tensor.fail(Fault("truncated", cause, file.path, min(part.offset, size)))
        elif part.offset < end:
            tensor.fail(Fault("malformed", "its values overlap those of another", file.path, part.offset))
        elif part.offset > end and is_tiled:
            checkpoint.faults.append(Fault("malformed", "no tensor has the bytes from here on", file.path, end))
        end = max(end, part.offset + part.size)
    if end < size and is_tiled:
        checkpoint.faults.append(Fault("malformed", f"{size - end:,} bytes follow the last tensor", file.path, end))


def _header(file: File, size: int, reader: RangeReader) -> tuple[dict[str, Any], int]:
    """Return the header, and the place at which the values begin."""
    opening = reader.read(file, 0, 64)
    if what := lfs_pointer(opening) if opening else "empty":
        raise MalformedError(f"the file is {what}")
    length = int.from_bytes(opening[:_LENGTH_BYTES], "little")
    if _LENGTH_BYTES + length > size:
        raise MalformedError(f"its header claims {length:,} bytes, and the file has {size:,}", 0)
    header = read_json(Span(file, _LENGTH_BYTES, length), reader, _MAX_HEADER_BYTES)
    if not isinstance(header, dict):
        raise MalformedError("its header lists no tensors", _LENGTH_BYTES)
    return {
        name.encode(errors="backslashreplace").decode(): entry for name, entry in header.items()
    }, _LENGTH_BYTES + length


def _tensor(name: str, entry: Any, file: File, start: int) -> Tensor:
    try:
        written, shape, (begin, end) = str(entry["dtype"]), checked_shape(entry["shape"]), entry["data_offsets"]
        if not (isinstance(begin, int) and isinstance(end, int) and 0 <= begin <= end < 2**62):
            raise MalformedError("its offsets are impossible")
    except (MalformedError, LookupError, TypeError, ValueError) as error:
        cause = error.cause if isinstance(error, MalformedError) else "it lacks a type, a shape or offsets"
        return Tensor(name, 0, (), has_shape=False, fault=Fault("malformed", cause, file.path))
    part = Slice((0,) * len(shape), shape, file, start + begin, end - begin)
    tensor = Tensor(name, dtype_number(_DTYPES.get(written, "")), shape, slices=[part])
    tensor.packed_bits = _PACKED_BITS.get(written)
    if tensor.dtype and tensor.size != part.size:
        tensor.fail(Fault("malformed", f"its shape needs {tensor.size:,} bytes, and it has {part.size:,}", file.path))
    elif item_bytes(tensor.dtype):
        part.stream = partial(_read_nibbles if tensor.packed_bits else _read_values, part, layout(tensor.dtype)[0])
    else:
        kind = "unsupported" if tensor.dtype else "unread"  # no float of six bits is a NaN
        tensor.fail(Fault(kind, f"values of type {written!r} are not read", file.path, is_damage=False))
    return tensor


def _read_values(part: Slice, dtype: np.dtype[Any], reader: RangeReader, per_block: int) -> Iterator[Array]:
    count = (part.size or 0) // dtype.itemsize
    buffer = np.empty(min(per_block, count), dtype)
    for at in range(0, count, per_block):
        block = buffer[: count - at]
        reader.fill(block.view(np.uint8).data, part.file, (part.offset or 0) + at * dtype.itemsize)
        yield block


def _read_nibbles(part: Slice, dtype: np.dtype[Any], reader: RangeReader, per_block: int) -> Iterator[Array]:
    """Yield elements of four bits, a byte for each. The low half of a stored byte comes first."""
    for block in _read_values(part, dtype, reader, per_block // 2):
        yield np.stack([block & 0xF, block >> 4], axis=1).ravel()[: part.count]
