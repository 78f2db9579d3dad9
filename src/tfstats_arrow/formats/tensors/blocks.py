"""Reads a tensor's values in row-major order, a block at a time, however it is cut into slices."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from tfstats_arrow import messages
from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.errors import Error, MalformedError
from tfstats_arrow.formats.tensors.checkpoint import Fault, FaultError, Slice, Tensor
from tfstats_arrow.formats.tensors.values import Array, layout, widened

BLOCK_ELEMENTS = 1 << 16  # small enough to stay in the cache through several passes
_MIN_ELEMENTS = 1 << 10
_MOST_BLOCKS_IN_A_BAND = 32


def blocks(tensor: Tensor, reader: RangeReader) -> Iterator[Array]:
    """Yield a tensor's elements as stored. A block is valid until the next.

    FaultError can be raised as late as after the last block, since a checksum covers a whole slice.
    """
    if tensor.fault:
        raise FaultError(with_tensor_name(tensor, tensor.fault))
    parts = [part for part in tensor.slices if part.count] or tensor.slices
    if tensor.count and any(part.shape[1:] != tensor.shape[1:] for part in parts):
        yield from _interleaved(tensor, parts, reader)
    else:
        for part in parts:
            yield from _stream(tensor, part, reader, BLOCK_ELEMENTS)


def read_array(tensor: Tensor, reader: RangeReader) -> Array:
    """Read a whole tensor into a new array."""
    stream = ElementStream(blocks(tensor, reader))
    try:
        values = stream.take(tensor.count) if tensor.count else np.empty(0, _stored_dtype(tensor))
    except MemoryError:
        raise Error(f"the tensor {tensor.name!r}, of {tensor.count:,} elements, does not fit in memory") from None
    stream.finish()
    return as_numpy(values, tensor).reshape(tensor.shape)


def as_numpy(block: Array, tensor: Tensor) -> Array:
    """Convert a block of a tensor's stored elements to the NumPy type that users get."""
    return block if block.dtype.hasobject else widened(block, tensor.dtype)


def with_tensor_name(tensor: Tensor, fault: Fault) -> Fault:
    """Return the fault with the tensor's name in its cause."""
    return replace(fault, cause=f"the tensor {tensor.name!r} cannot be read: {fault.cause}")


class ElementStream:
    """Recuts a stream of blocks into pieces of any length."""

    def __init__(self, stream: Iterator[Array]) -> None:
        self._stream = stream
        self._left: Array = np.empty(0)

    def take(self, count: int) -> Array:
        """Return a copy of the next `count` elements. `count` must be at least 1."""
        taken, at = None, 0
        while taken is None or at < count:
            while not len(self._left):
                self._left = next(self._stream)
            taken = np.empty(count, self._left.dtype) if taken is None else taken
            piece, self._left = self._left[: count - at], self._left[count - at :]
            taken[at : at + len(piece)] = piece
            at += len(piece)
        return taken

    def finish(self) -> None:
        """Read to the end, so that the stream verifies its checksum, and lets go of its buffers."""
        self._left = np.empty(0)
        for _ in self._stream:
            pass


def _stored_dtype(tensor: Tensor) -> np.dtype[Any]:
    try:
        return layout(messages.DT_STRING if tensor.dtype == messages.DT_VARIANT else tensor.dtype)[0]
    except MalformedError as error:
        raise Error(f"the tensor {tensor.name!r} cannot be read: {error.cause}") from None


def _stream(tensor: Tensor, part: Slice, reader: RangeReader, per_block: int) -> Iterator[Array]:
    assert part.stream, "only a tensor with a fault has a slice without values"
    try:
        yield from part.stream(reader, per_block)
    except MalformedError as error:
        raise FaultError(with_tensor_name(tensor, Fault("corrupt", error.cause, part.file.path, part.offset))) from None


def _interleaved(tensor: Tensor, parts: Sequence[Slice], reader: RangeReader) -> Iterator[Array]:
    """Yield, band by band, a tensor whose slices lie side by side.

    A slice's share of one band follows its share of the last, so each slice is read once.
    """
    abreast = sum(part.start[0] == 0 for part in parts)
    elements = BLOCK_ELEMENTS * min(abreast, _MOST_BLOCKS_IN_A_BAND)
    per_block = max(elements // abreast, _MIN_ELEMENTS)
    streams = [ElementStream(_stream(tensor, part, reader, per_block)) for part in parts]
    starts = np.array([part.start for part in parts])
    ends = starts + np.array([part.shape for part in parts])
    for low, high in bands(tensor.shape, elements):
        lows, highs = np.maximum(starts, low) - low, np.minimum(ends, high) - low
        band = None
        for index in np.flatnonzero((lows < highs).all(axis=1)):
            shape = (highs[index] - lows[index]).tolist()
            piece = streams[index].take(math.prod(shape)).reshape(shape)
            band = np.empty(high - low, piece.dtype) if band is None else band
            band[tuple(map(slice, lows[index], highs[index]))] = piece
            if (high >= ends[index]).all():
                streams[index].finish()
        assert band is not None, "the slices cover the tensor"
        yield from (band.ravel()[at : at + BLOCK_ELEMENTS] for at in range(0, band.size, BLOCK_ELEMENTS))


def bands(shape: Sequence[int], elements: int = BLOCK_ELEMENTS) -> Iterator[tuple[Array, Array]]:
    """Yield the corners of boxes that follow each other in row-major order, none with more than `elements`."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= elements)
    inner = shape[axis + 1 :]
    stride = elements // math.prod(inner)
    for *outer, at in product(*map(range, shape[:axis]), range(0, shape[axis], stride)):
        high = [*(index + 1 for index in outer), min(at + stride, shape[axis]), *inner]
        yield np.array([*outer, at, *[0] * len(inner)]), np.array(high)
