"""A checkpoint of any format: its tensors, their slices, and what is wrong with them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfstats_arrow import messages
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.errors import Error, MalformedError
from tfstats_arrow.formats.tensors.values import Array, element_count, item_bytes

_READER_VERSION = 1  # of both formats

# Yields a slice's stored elements in order, in blocks of about the given length. Each is valid until the next.
Stream = Callable[[RangeReader, int], Iterator[Array]]


@dataclass(frozen=True)
class Fault:
    """Something that is wrong with a checkpoint or a tensor, and the file that it is in. `kind` is as in `problems`."""

    kind: str
    cause: str
    path: str
    offset: int | None = None
    is_damage: bool = True


class FaultError(Error):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.cause, fault.path, fault.offset)
        self.fault = fault

    def __reduce__(self) -> tuple[Any, ...]:
        return FaultError, (self.fault,)


@dataclass
class Slice:
    start: tuple[int, ...]
    shape: tuple[int, ...]
    file: File
    offset: int | None = None
    size: int | None = None
    stream: Stream | None = None  # None only in a tensor that has a fault
    checksum: int | None = None  # of its values, where the list of tensors has one

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass
class Tensor:
    name: str
    dtype: int
    shape: tuple[int, ...]
    has_shape: bool = True  # without one, `shape` is flat or meaningless
    slices: list[Slice] = field(default_factory=list)
    fault: Fault | None = None  # known without reading the values
    padding_bytes: int = 0  # decoded with the values, where chunks reach past the shape
    packed_bits: int | None = None  # of an element, where several share a byte
    sharding: str | None = None

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int | None:
        if self.packed_bits:
            return -(-self.count * self.packed_bits // 8)
        if item := item_bytes(self.dtype):
            return self.count * item
        sizes = [part.size for part in self.slices]
        return None if self.fault or None in sizes else sum(filter(None, sizes))

    def fail(self, fault: Fault) -> None:
        """Record a fault, unless there is one already: the first is the cause of any others."""
        self.fault = self.fault or fault


@dataclass
class Checkpoint:
    path: str  # its prefix
    format: str
    num_shards: int
    versions: Any = field(default_factory=messages.VersionDef)  # None in any format but TensorFlow's
    size: int = 0
    tensors: dict[str, Tensor] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)  # those that belong to no single tensor
    verify: Callable[[RangeReader], Fault | None] | None = None  # for a checksum that covers all tensors at once
    can_use_threads: bool = False  # whether several tensors can be read at once, each in little memory
    is_leftover: bool = False  # if its name says that it was never finished, its faults are no damage

    def add(self, name: str, dtype: int, shape: Any, path: str) -> Tensor:
        """Add a tensor, and return it. `shape` is a TensorShapeProto."""
        tensor = self.tensors[name] = Tensor(name, dtype, tuple(dim.size for dim in shape.dim))
        try:
            if shape.unknown_rank:
                raise MalformedError("its rank is unknown")
            element_count(tensor.shape)
        except MalformedError as error:
            tensor.shape, tensor.has_shape, tensor.fault = (), False, Fault("malformed", error.cause, path)
        if self.versions.min_consumer > _READER_VERSION or _READER_VERSION in self.versions.bad_consumers:
            tensor.fail(Fault("unsupported", "the checkpoint's format version is newer than this reader", path))
        return tensor


def extents_of(proto: Any) -> list[tuple[int, int]]:
    """Return the starts and lengths of a TensorSliceProto, with -1 for a whole dimension."""
    return [(extent.start, extent.length if extent.HasField("length") else -1) for extent in proto.extent]


def add_slice(tensor: Tensor, extents: Sequence[tuple[int, int]], file: File) -> Slice | None:
    """Add a slice to its tensor, and return it. If it lies outside, record a fault and return None."""
    start = tuple(begin for begin, _ in extents)
    shape = tuple(size if length == -1 else length for (_, length), size in zip(extents, tensor.shape, strict=False))
    if len(extents) != len(tensor.shape) or not all(
        0 <= begin <= begin + length <= size for begin, length, size in zip(start, shape, tensor.shape, strict=True)
    ):
        tensor.fail(Fault("malformed", f"a slice lies outside its shape {list(tensor.shape)}", file.path))
        return None
    tensor.slices.append(Slice(start, shape, file))
    return tensor.slices[-1]


def slice_key(name: str, extents: Sequence[tuple[int, int]]) -> bytes:
    """Return the key that a slice is stored under, in an encoding that keeps numbers in order."""
    escaped = b"\0\xff".join(name.encode().split(b"\0"))  # UTF-8 has no ff, the other byte that is escaped
    key = b"\0" + escaped + b"\0\x01" + (bytes([1, len(extents)]) if extents else b"\0")
    for number in (number for extent in extents for number in extent):
        size = max(number, ~number).bit_length() // 7 + 1
        key += ((number % 256**size) ^ ((2**size - 1) << 7 * size)).to_bytes(size)
    return key


def check_coverage(tensor: Tensor, path: str) -> None:
    """Sort a tensor's slices, and record a fault unless every element is in exactly one of them."""
    tensor.slices.sort(key=lambda part: part.start)
    parts = [part for part in tensor.slices if part.count]
    covered = sum(part.count for part in parts)
    if covered > tensor.count or (len(parts) > 1 and _overlap(parts)):
        tensor.fail(Fault("malformed", "its slices overlap", path))
    elif covered < tensor.count:
        cause = f"a slice is missing: the others hold {covered:,} of its {tensor.count:,} elements"
        tensor.fail(Fault("missing", cause, path))


def _overlap(parts: Sequence[Slice]) -> bool:
    starts = np.array([part.start for part in parts])
    ends = starts + np.array([part.shape for part in parts])
    # Sorted by the first axis that is cut, a slice can meet only those that start before it ends.
    axis = int(starts.any(axis=0).argmax())
    reach = np.searchsorted(starts[:, axis], ends[:, axis])
    return any(
        ((starts[one + 1 : last] < ends[one]) & (ends[one + 1 : last] > starts[one])).all(axis=1).any()
        for one, last in enumerate(reach.tolist())
        if last > one + 1
    )
