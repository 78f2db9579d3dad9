"""This module cuts each device's time wherever its cause changes. In SQL that is several times slower."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.rows.groups import firsts_of_equals
from tfstats_arrow.formats.rows.parts import PART_ROWS, narrow
from tfstats_arrow.views.axis import Axis, held

_CAUSES = ["host", "launch", "transfer", "compile", "input", "collective", "unknown", "compute"]
# Where several of these hold at once, the time goes to the last of them. `assisted` is a SparseCore's computing on its
# TPU's timeline. It ends up as `compute`, but only where nothing else holds. So does `finishing`, an op's `late_ns` on
# a CPU, unless a collective that followed the op is what held up its end.
_PRECEDENCE = ["assisted", "launch", "transfer", "compile", "input", "finishing", "collective", "unknown", "compute"]
_WINDOWS = "SELECT line, timeline, step_id, from_ns, to_ns FROM _windows ORDER BY line, from_ns"
_SPANS = f"SELECT line, start_ns, end_ns, (list_position({_PRECEDENCE}, cause) - 1)::TINYINT FROM _all_spans"


def cuts(db: Engine) -> pa.Table:
    """Return the rows of `shared_cuts`."""
    line, timeline, step_id, from_ns, to_ns = (column.to_numpy() for column in db.arrow(_WINDOWS).columns)
    axis = Axis(line, from_ns, to_ns)
    unions = _unions(db, axis)
    points = np.sort(np.concatenate([axis.bounds, *(edges for union in unions.values() for edges in union)]))
    points = points[firsts_of_equals(points)]
    cause = np.zeros(len(points) - 1, np.int8)
    for name, edges in unions.items():
        begin, finish = (np.searchsorted(points, each) for each in edges)
        cause[held(begin, finish, len(points)) > 0] = _CAUSES.index(name if name in _CAUSES else "compute")

    window = np.searchsorted(axis.bounds, points[:-1], "right") - 1
    firsts = firsts_of_equals(window, cause)
    lengths = np.diff(points[firsts], append=points[-1])
    lane_key = narrow(line[window[firsts]] * len(_CAUSES) + cause[firsts])
    order = np.argsort(lane_key, kind="stable")
    firsts = firsts[order]
    window, lane_sizes = window[firsts], np.diff(firsts_of_equals(lane_key[order]), append=len(order))
    start_ns = points[firsts] + (from_ns - axis.bounds[:-1])[window]
    return pa.table(
        {
            "lane": np.repeat(np.arange(len(lane_sizes)), lane_sizes),
            "timeline": timeline[window],
            "cause": pa.DictionaryArray.from_arrays(cause[firsts], _CAUSES),
            "step_id": step_id[window],
            "start_ns": start_ns,
            "end_ns": start_ns + lengths[order],
        }
    )


def _unions(db: Engine, axis: Axis) -> dict[str, Vector]:
    """Return where on the axis the time of each cause begins and ends, in order of precedence."""
    parts: dict[int, list[Vector]] = defaultdict(list)
    for spans in db.arrow(_SPANS).to_batches(PART_ROWS):
        line, start, end, rank = (column.to_numpy() for column in spans.columns)
        edges = np.stack([axis.position(line, start), axis.position(line, end)])
        for number in np.flatnonzero(np.bincount(rank)).tolist():
            parts[number].append(_union(edges[:, rank == number]))
    return {_PRECEDENCE[number]: _union(np.hstack(parts[number])) for number in sorted(parts)}


def _union(edges: Vector) -> Vector:
    """Merge the intervals that overlap. The first row has their starts, and the second their ends."""
    begin, finish = np.sort(edges)  # which start belongs to which end does not matter to a union
    is_gap = begin[1:] > finish[:-1]
    return np.stack([begin[np.append(True, is_gap)], finish[np.append(is_gap, True)]])
