"""This module lays the time of many lanes end to end, so that one sort or search in NumPy serves them all."""

import numpy as np

from tfstats_arrow.decode.columns import Indices, Vector
from tfstats_arrow.errors import Error
from tfstats_arrow.formats.rows.groups import firsts_of_equals

_LONGEST_NS = 2**62  # 146 years


class Axis:
    """Some stretches of time, laid end to end. `bounds` has where each begins, and last the whole length.

    They come in order of lane and time, and do not overlap within a lane. The lanes are numbered from 0, without gaps.
    """

    def __init__(self, lane: Indices, start: Vector, end: Vector) -> None:
        firsts = firsts_of_equals(lane)
        self._earliest, self._latest = start[firsts], np.maximum.reduceat(end, firsts)
        if (self._latest.astype(float) - self._earliest).sum() > _LONGEST_NS:
            raise Error("the steps of these devices span over a century in all, so their clocks cannot be the same")
        # Each lane is moved to begin after the one before it.
        self._shift = running_sum(self._latest - self._earliest + 1)[:-1] - self._earliest
        self._start, self._length = start + self._shift[lane], end - start
        self.bounds = running_sum(self._length)

    def position(self, lanes: Indices, times: Vector) -> Vector:
        """Return where each time of `lanes` lies on the axis. One between two stretches lies where those meet."""
        moved = np.clip(times, self._earliest[lanes], self._latest[lanes]) + self._shift[lanes]
        stretch = np.searchsorted(self._start, moved, "right") - 1
        positions: Vector = self.bounds[stretch] + np.minimum(moved - self._start[stretch], self._length[stretch])
        return positions


def held(begin: Indices, finish: Indices, points: int) -> Vector:
    """Return how many intervals hold between each point and the next. Each runs from one point to another."""
    return np.cumsum(np.bincount(begin, minlength=points) - np.bincount(finish, minlength=points))[:-1]


def running_sum(values: Vector) -> Vector:
    """Return the sum of the values before each one, and last the sum of all."""
    return np.append(0, np.cumsum(values))
