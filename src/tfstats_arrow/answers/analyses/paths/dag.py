"""This module finds longest paths in one pass over the edges. A recursive query would take a pass for each level."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.errors import Error
from tfstats_arrow.formats.rows.groups import ranks

Turns = tuple[list[int], list[int]] | tuple[list[Vector], list[Vector]]  # the starts and the ends of edges
_FEWEST_IN_TURN = 20  # following an array of edges takes NumPy as long as this many single ones take Python


class Dag:
    """A directed acyclic graph whose vertices are numbers from 0.

    `when` roughly orders the vertices. A cycle loses the edge back to where it began. No edge leaves its `group`.
    """

    def __init__(self, when: Vector, src: Vector, dst: Vector, group: Vector) -> None:
        self._group = group
        order = np.argsort(when, kind="stable")
        # Ties go by `when`. The depth-first order would make one step's path depend on the steps beside it.
        self._order, self._rank = order, (place := _inverse(order))
        if (place[src] >= place[dst]).any():
            place = _inverse(_depth_first(order, src, dst))
        self._keep(place, src, dst)

    def with_edges(self, src: Vector, dst: Vector, finish: Vector) -> "Dag":
        """Return this graph with further edges. No edge of either may lead to a vertex with an earlier `finish`.

        A further edge is left out if it could close a cycle, and so displace one of this graph's.
        """
        if not len(src):
            return self
        more = copy(self)
        place = _inverse(np.lexsort((self._place, finish)))
        more._keep(place, np.append(self.src, src), np.append(self.dst, dst))
        return more

    def _keep(self, place: Vector, src: Vector, dst: Vector) -> None:
        """Set the edges to those that lead forward by `place`, in the order of their ends."""
        kept = np.flatnonzero(place[src] < place[dst])
        kept = kept[np.argsort(place[dst[kept]], kind="stable")]
        self._place, self.src, self.dst = place, src[kept], dst[kept]
        vars(self).pop("_turns", None)

    @cached_property
    def _turns(self) -> Turns:
        """Return the edges in turns. Where there are many groups, a turn has the next edge of each, as arrays."""
        group = self._group[self.dst]
        sizes = np.bincount(group)
        if len(group) < _FEWEST_IN_TURN * sizes.max(initial=1):
            return self.src.tolist(), self.dst.tolist()
        turn = ranks(group)
        order, bounds = np.argsort(turn, kind="stable"), np.cumsum(np.bincount(turn))[:-1]
        return np.split(self.src[order], bounds), np.split(self.dst[order], bounds)

    def forward(self, weight: Vector, least: Vector | None = None) -> Vector:
        """Return when each vertex ends, if it takes `weight` after its inputs and ends no sooner than `least`."""
        if least is not None and (least[self.src] + weight[self.dst] <= least[self.dst]).all():
            return least
        src, dst = self._turns
        return _relax(weight if least is None else least, src, dst, weight)

    def backward(self, weight: Vector) -> Vector:
        """Return the length of the longest path onward from each vertex, without its own weight."""
        src, dst = self._turns
        return _relax(weight, dst[::-1], src[::-1], weight) - weight

    def ready(self, finish: Vector) -> Vector:
        """Return when each vertex has all its inputs."""
        return greatest(self.dst, finish[self.src], len(finish))

    def paths(self, finish: Vector) -> Vector:
        """Return each group's critical path in turn: the chain of last inputs that leads to its last vertex."""
        group = self._group
        decides = finish[self.src] == self.ready(finish)[self.dst]
        last_input = np.full(len(finish), -1)
        np.maximum.at(last_input, self.dst[decides], self._rank[self.src[decides]])
        before = np.append(self._order, -1)[last_input].tolist()
        ends = np.flatnonzero(finish == greatest(group, finish, group.max(initial=0) + 1)[group])
        feeds = np.bincount(self.src, minlength=len(finish)) > 0
        ends = ends[np.lexsort((-self._rank[ends], feeds[ends], -group[ends]))]
        chain = []
        for vertex in ends[np.diff(group[ends], prepend=-1) != 0].tolist():
            while vertex >= 0:
                chain.append(vertex)
                vertex = before[vertex]
        return np.array(chain[::-1], np.int64)


def greatest(group: Vector, values: Vector, count: int) -> Vector:
    """Return the greatest value in each of `count` groups, and at least 0."""
    found = np.zeros(count, np.int64)
    np.maximum.at(found, group, values)
    return found


def _inverse(order: Vector) -> Vector:
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.arange(len(order))
    return inverse


def _relax(least: Vector, src: list[Any], dst: list[Any], weight: Vector) -> Vector:
    """Return each vertex's `least`, raised along the edges, in their order, to its input's time plus its `weight`.

    It uses floats: Python adds them faster than large integers, and they hold 100 days to the nanosecond.
    """
    times, takes = least.astype(float), weight.astype(float)
    if src and isinstance(src[0], np.ndarray):
        for earlier, later in zip(src, dst, strict=True):
            times[later] = np.maximum(times[later], times[earlier] + takes[later])
    else:
        reached, more = times.tolist(), takes.tolist()
        for earlier, later in zip(src, dst, strict=True):
            if (time := reached[earlier] + more[later]) > reached[later]:
                reached[later] = time
        times = np.fromiter(reached, float, len(reached))
    if times.max(initial=0) >= 2**63:
        raise Error("the times along a path add up to centuries, so they cannot be right")
    return times.astype(np.int64)


def _depth_first(roots: Vector, src: Vector, dst: Vector) -> Vector:
    """Return an order of the vertices in which only edges that close a cycle point backward."""
    bounds = np.cumsum(np.bincount(src, minlength=len(roots)))
    successors = dst[np.lexsort((dst, src))].tolist()
    unseen, limit = [0, *bounds.tolist()], bounds.tolist()
    visited, finished = bytearray(len(roots)), []
    for root in roots.tolist():
        if visited[root]:
            continue
        visited[root], stack = True, [root]
        while stack:
            vertex = stack[-1]
            if (edge := unseen[vertex]) == limit[vertex]:
                finished.append(stack.pop())
            else:
                unseen[vertex] = edge + 1
                if not visited[successor := successors[edge]]:
                    visited[successor] = True
                    stack.append(successor)
    return np.array(finished[::-1], np.int64)
