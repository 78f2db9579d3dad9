"""This module shares out each device's time among the ops and calls that lay claim to it. In SQL that is far slower."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.decode.columns import Indices, Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.rows.parts import PART_ROWS
from tfstats_arrow.views.axis import Axis, firsts_of_equals, held, running_sum

_UNITS = 840  # in a nanosecond. Most small numbers divide it, so a shared instant seldom leaves a remainder.
_LONGEST_NS = 2**62 // _UNITS
_STRETCHES = "SELECT lane, step_id, start_ns, end_ns FROM shared_cuts"
_CLAIMS = "SELECT lane, start_ns, end_ns, is_first, place_id, reason FROM _claims WHERE start_ns < end_ns"


def shares(db: Engine) -> pa.Table:
    """Return the rows of `_shares`.

    The stretches of all lanes are laid end to end on one axis, which leaves out all time that a claim cannot get.
    """
    stretches, claims = db.side_by_side([lambda: db.arrow(_STRETCHES), lambda: db.arrow(_CLAIMS)])
    lane, step, start, end = (column.to_numpy() for column in stretches.columns)
    axis = Axis(lane, start, end)
    claims = _on_axis(claims, axis)
    # A cell is the part of the axis that one step has of one lane.
    firsts = firsts_of_equals(lane, step)
    cell_bounds = np.append(axis.bounds[firsts], axis.bounds[-1])

    edges = np.concatenate([cell_bounds, claims["begin"].to_numpy(), claims["finish"].to_numpy()])
    points, places = np.unique(edges, return_inverse=True)
    cells, (begin, finish) = places[: len(cell_bounds)], places[len(cell_bounds) :].reshape(2, -1)
    is_first = claims["is_first"].to_numpy()
    holding, leading = (held(begin[among], finish[among], len(points)) for among in (~is_first, is_first))
    units = np.minimum(np.diff(points), _LONGEST_NS) * _UNITS
    # This is what a claim would have got by each point, had it held from the start. So any claim gets a difference.
    earned = running_sum(np.where(leading == 0, units // np.maximum(holding, 1), 0))
    led, unclaimed = (np.diff(running_sum(units * among)[cells]) for among in (leading > 0, holding + leading == 0))

    # A claim that reaches into several cells is cut at their bounds.
    rows = np.flatnonzero(~is_first)
    first_cell = np.searchsorted(cells, begin[rows], "right") - 1
    counts = np.searchsorted(cells, finish[rows]) - first_cell
    cell = np.repeat(first_cell - running_sum(counts)[:-1], counts) + np.arange(counts.sum())
    rows = np.repeat(rows, counts)
    got = earned[np.minimum(finish[rows], cells[cell + 1])] - earned[np.maximum(begin[rows], cells[cell])]

    # The order of the keys decides which rows are rounded up, so it must not depend on the order of the claims.
    reasons = pa.array([None, *sorted({"idle", *pc.unique(claims["reason"]).drop_null().to_pylist()})], pa.string())
    place, reason = claims["place_id"].to_numpy(), pc.index_in(claims["reason"], reasons).to_numpy()
    sizes = (len(firsts), place.max(initial=0) + 1, len(reasons))
    each_cell, idle = np.arange(len(firsts)), reasons.to_pylist().index("idle")
    parts = ((cell, place[rows], reason[rows]), (each_cell, 0, idle), (each_cell, 0, 0))
    keys = np.concatenate([(cell * sizes[1] + place) * sizes[2] + reason for cell, place, reason in parts])
    order = np.argsort(keys)
    distinct = firsts_of_equals(keys[order])
    cell, place, reason = np.unravel_index(keys[order[distinct]], sizes)
    sums = running_sum(np.concatenate([got, led, unclaimed])[order])[np.append(distinct, len(keys))]
    ns = _in_whole_ns(sums, cell, np.diff(cell_bounds))
    reason = pa.DictionaryArray.from_arrays(pa.array(reason - 1, pa.int8(), mask=reason == 0), reasons[1:])
    found = {"lane": lane[firsts[cell]], "step_id": step[firsts[cell]], "place_id": place, "reason": reason, "ns": ns}
    return pa.table(found).filter(ns > 0)


def _on_axis(claims: pa.Table, axis: Axis) -> pa.Table:
    """Return the claims that have any time on the axis, with where they `begin` and `finish`. Most have none."""
    kept = []
    for part in claims.to_batches(PART_ROWS) or [pa.RecordBatch.from_pylist([], claims.schema)]:
        begin, finish = (axis.place(part["lane"].to_numpy(), part[edge].to_numpy()) for edge in ("start_ns", "end_ns"))
        columns = {name: part[name] for name in ("is_first", "place_id", "reason")}
        kept.append(pa.table({**columns, "begin": begin, "finish": finish}).filter(begin < finish))
    return pa.concat_tables(kept)


def _in_whole_ns(sums: Vector, cell: Indices, cell_ns: Vector) -> Vector:
    """Return each row's part of its cell's time, from the running sum of their units.

    That sum is rounded, and not each row, so that no nanosecond is lost.
    """
    before = sums[np.append(firsts_of_equals(cell), len(cell))]
    all_units = np.diff(before)[cell]
    until, since = (np.rint(cell_ns[cell] * ((so_far - before[cell]) / all_units)) for so_far in (sums[1:], sums[:-1]))
    ns: Vector = (until - since).astype(np.int64)
    return ns
