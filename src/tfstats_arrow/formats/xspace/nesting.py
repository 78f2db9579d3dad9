"""Finds which event ran inside which, on one line. It works in picoseconds, since rounding would push a child out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfstats_arrow import decode
from tfstats_arrow.decode.columns import Indices, Mask, Vector
from tfstats_arrow.formats.rows.parts import parts, rows_by_part
from tfstats_arrow.formats.xspace.events import Events


@dataclass
class _Holder:
    row: int
    end: int
    covered_until: int


class Nesting:
    """Nests the intervals of one thread. They must come in order of their start, the longer first, in any parts."""

    def __init__(self) -> None:
        self._under_way: list[_Holder] = []  # each holds the next

    def add(self, rows: Indices, start_ps: Vector, end_ps: Vector, parent: Indices, covered_ns: Vector) -> None:
        """Write the innermost holder of each of `rows` to `parent`, and add to that holder's `covered_ns`."""
        under_way = self._under_way
        for row, start, end in np.column_stack([rows, start_ps, end_ps]).tolist():
            while under_way and under_way[-1].end < end:
                under_way.pop()
            if under_way:
                holder = under_way[-1]
                parent[row] = holder.row
                if end > start:  # siblings can overlap, so each adds what lies beyond the one before
                    covered_ns[holder.row] += (end - max(start, holder.covered_until)) // 1000
                    holder.covered_until = end
            if end > start:  # an instant holds nothing
                under_way.append(_Holder(row, end, start))


def best_nesting() -> Nesting:
    nesting: Nesting = core.Nesting() if (core := decode.compiled_core()) else Nesting()
    return nesting


def nest(events: Events, among: Mask) -> tuple[Indices, Vector]:
    """Return, for each event, the innermost one that holds it, or -1; and the nanoseconds that its children cover.

    Only the events of the mask `among` are looked at.
    """
    parent, covered = np.full(len(events), -1, np.int32), np.zeros(len(events), np.int64)
    among = among & events.timed
    for line in np.flatnonzero(np.diff(events.line_bounds) > 1).tolist():
        nesting = best_nesting()
        for rows in _in_order(events, line, among):
            nesting.add(rows, *events.picoseconds(rows), parent, covered)
    return parent, covered


def _in_order(events: Events, line: int, among: Mask) -> Iterator[Indices]:
    """Yield one line's rows of `among`, a part at a time, in order of their start and the longer first."""
    first, last = events.line_bounds[line : line + 2]
    if line not in events.unsorted_lines:
        return (rows + first for rows in rows_by_part(among[first:last]))
    rows = np.flatnonzero(among[first:last]) + first
    start, end = events.picoseconds(rows)
    rows = rows[np.lexsort((-end, start))]
    return (rows[part] for part in parts(len(rows)))
