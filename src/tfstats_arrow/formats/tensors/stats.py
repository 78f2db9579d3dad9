"""Computes the statistics of a tensor, in one pass over its blocks."""

import math
from dataclasses import dataclass

import numpy as np
import xxhash

from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.formats.tensors.blocks import as_numpy, blocks
from tfstats_arrow.formats.tensors.checkpoint import Tensor
from tfstats_arrow.formats.tensors.values import Array, item_bytes

_SAFE_TO_SQUARE = 1e-140, 1e140
_CANCELLATION = 1e-4


def statistics(tensor: Tensor, reader: RangeReader) -> dict[str, object]:
    """Return the columns of `tensor_stats` that this tensor has. Raise FaultError if it cannot be read."""
    digest, moments = xxhash.xxh3_64(), Moments()
    box, at = _Box(tensor.shape), 0
    for block in blocks(tensor, reader):
        if block.dtype.hasobject:
            digest.update(b"".join(len(item).to_bytes(8, "little") + item for item in block))
        else:
            digest.update(block.view(np.uint8).data)
            values, nans = as_numpy(block, tensor), moments.nans
            moments.add(values)
            if moments.nans > nans:
                box.add(at + np.flatnonzero(np.isnan(values)))
            at += len(block)
    found: dict[str, object] = {"content_hash": digest.hexdigest()}
    if item_bytes(tensor.dtype):
        found |= {"nan_count": moments.nans, "inf_count": moments.infinities, "zero_count": moments.zeros}
    if moments.nans:
        found |= {"nan_start": box.start, "nan_end": box.end}
    if moments.count:
        found |= {"min": moments.low, "max": moments.high, "mean": moments.mean, "std": moments.std}
        found["l2_norm"] = moments.norm
    return found


class _Box:
    """The smallest box in a tensor that holds some of its elements."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self.start, self.end = shape, list(shape), [0] * len(shape)

    def add(self, positions: Array) -> None:
        """Widen it to hold these positions, which count in row-major order and rise."""
        for axis, length in enumerate(self._shape):
            if self.end[axis] - self.start[axis] < length:
                stride = math.prod(self._shape[axis + 1 :])
                is_one_index = positions[0] // stride == positions[-1] // stride
                indices = (positions[:1] if is_one_index else positions) // stride % length
                self.start[axis] = min(self.start[axis], int(indices.min()))
                self.end[axis] = max(self.end[axis], int(indices.max()) + 1)


@dataclass
class Moments:
    """Running statistics of values: counts of those that are not finite, and the moments of the rest in float64.

    A complex number counts as its magnitude.
    """

    nans: int = 0
    infinities: int = 0
    zeros: int = 0
    count: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    std: float = 0.0
    norm: float = 0.0

    def add(self, block: Array) -> None:
        with np.errstate(all="ignore"):
            if block.dtype.kind == "c":
                block = np.where(np.isnan(block), np.nan, np.abs(block.astype(np.complex128)))
            wide = block.astype(np.float64, copy=False)
            if block.dtype == np.float16:  # which NumPy compares slowly
                block = wide
            # A NaN or an infinity shows in the extremes, so a clean block needs no pass to look for them.
            low, high = _extremes(block)
            if not (math.isfinite(low) and math.isfinite(high)):
                nans = int(np.count_nonzero(np.isnan(block)))
                finite = wide[np.isfinite(block)]
                self.nans, self.infinities = self.nans + nans, self.infinities + len(block) - len(finite) - nans
                block = wide = finite
                low, high = _extremes(block)
            if len(block):
                self.zeros += int(np.count_nonzero(block == 0)) if low <= 0 <= high else 0
                self.low, self.high = min(self.low, low), max(self.high, high)
                self._merge(len(block), *_describe(wide, low, high))

    def _merge(self, count: int, mean: float, std: float, norm: float) -> None:
        """Merge in a block's moments by Chan's formula, written with roots and shares so that nothing overflows."""
        self.count, self.norm = self.count + count, math.hypot(self.norm, norm)
        new, old = count / self.count, (self.count - count) / self.count
        half_gap = mean / 2 - self.mean / 2
        self.std = math.hypot(math.sqrt(old) * self.std, math.sqrt(new) * std, 2 * math.sqrt(old * new) * half_gap)
        self.mean = self.mean + new * half_gap + new * half_gap if old else mean


def _extremes(block: Array) -> tuple[float, float]:
    return (float(block.min()), float(block.max())) if len(block) else (0.0, 0.0)


def _describe(values: Array, low: float, high: float) -> tuple[float, float, float]:
    """Return the mean, the standard deviation and the L2 norm of finite values, given their extremes."""
    if low == high:
        return low, 0.0, abs(low) * math.sqrt(len(values))
    peak, scale = max(-low, high), 1.0
    if not _SAFE_TO_SQUARE[0] < peak < _SAFE_TO_SQUARE[1]:
        values, scale = values / peak, peak
    # einsum, because `dot` would start BLAS threads for every block.
    mean = float(np.einsum("i->", values)) / len(values)
    squares = float(np.einsum("i,i", values, values))
    variance = squares / len(values) - mean**2
    if variance < _CANCELLATION * mean**2:
        variance = float(values.var())
    return mean * scale, math.sqrt(variance) * scale, math.sqrt(squares) * scale
