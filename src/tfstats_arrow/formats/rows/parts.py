"""Works on long columns a part at a time, so that NumPy's temporary copies stay small, and in the cache."""

from collections.abc import Iterator, Sized

import numpy as np
from numpy.typing import DTypeLike

from tfstats_arrow.decode.columns import Indices, Mask, Vector

PART_ROWS = 1 << 16


def parts(count: int, at_least: int = 0) -> Iterator[slice]:
    size = max(PART_ROWS, at_least)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def rows_by_part(mask: Mask, against: Sized = ()) -> Iterator[Indices]:
    """Yield `np.flatnonzero(mask)` in pieces that are not empty.

    If the work on each piece goes through all of `against`, the pieces grow with that, or the time would be quadratic.
    """
    pieces = parts(len(mask), at_least=4 * len(against))
    return (rows + part.start for part in pieces if len(rows := np.flatnonzero(mask[part])))


def gather(values: Vector, rows: Indices) -> Vector:
    """Return `values[rows]` for indices of a narrow type, without first widening them all as NumPy would."""
    gathered = np.empty(len(rows), values.dtype)
    for part in parts(len(rows)):
        values.take(rows[part], out=gathered[part], mode="wrap")
    return gathered


def narrow(numbers: Vector) -> Vector:
    """Return numbers, none of them below -1, in the smallest signed type that holds them."""
    return numbers.astype(type_for(int(numbers.max(initial=0))))


def type_for(largest: int) -> np.dtype[np.signedinteger]:
    return np.min_scalar_type(-largest - 1)


def constant(count: int, value: int, dtype: DTypeLike) -> Vector:
    """Return a column of one value, which takes no memory and cannot be written to."""
    return np.broadcast_to(np.array(value, dtype), count)
