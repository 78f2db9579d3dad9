"""This module cuts each device's time wherever its cause changes. In SQL that is several times slower."""

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.rows.parts import narrow
from tfstats_arrow.views.axis import Axis, firsts_of_equals, held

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


def _unions(db: Engine, axis: Axis) -> dict[str, tuple[Vector, Vector]]:
    """Return where on the axis the time of each cause begins and ends, in order of precedence."""
    line, start, end, rank = (column.to_numpy() for column in db.arrow(_SPANS).columns)
    unions = {}
    for number, name in enumerate(_PRECEDENCE):
        if len(rows := np.flatnonzero(rank == number)):
            # Which start belongs to which end does not matter to a union, so they can be sorted apart.
            begin, finish = (np.sort(axis.place(line[rows], times[rows])) for times in (start, end))
            is_gap = begin[1:] > finish[:-1]
            unions[name] = begin[np.append(True, is_gap)], finish[np.append(is_gap, True)]
    return unions
