"""This module shares out each device's time among the ops and calls that lay claim to it. In SQL that is far slower."""

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Indices, Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.rows.parts import PART_ROWS
from tfstats_arrow.views.axis import Axis, firsts_of_equals, held, running_sum

_UNITS = 840  # in a nanosecond. Most small numbers divide it, so a shared instant seldom leaves a remainder.
_LONGEST_NS = 2**62 // _UNITS
_STRETCHES = "SELECT lane, step_id, start_ns, end_ns FROM shared_cuts"
_CLAIMS = "SELECT lane, start_ns, end_ns, is_first, node_id, reason FROM _claims WHERE start_ns < end_ns"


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

    # The order decides which claims are rounded up, so it must not be left to DuckDB's threads.
    rows = np.flatnonzero(~is_first)
    rows = rows[np.lexsort((claims["node_id"].fill_null(-1).to_numpy()[rows], begin[rows]))]
    # A claim that reaches into several cells is cut at their bounds.
    first_cell = np.searchsorted(cells, begin[rows], "right") - 1
    counts = np.searchsorted(cells, finish[rows]) - first_cell
    cell = np.repeat(first_cell - running_sum(counts)[:-1], counts) + np.arange(counts.sum())
    rows = np.repeat(rows, counts)
    got = earned[np.minimum(finish[rows], cells[cell + 1])] - earned[np.maximum(begin[rows], cells[cell])]

    cell = np.concatenate([cell, *[np.arange(len(firsts))] * 2])
    ns = _in_whole_ns(np.concatenate([got, led, unclaimed]), cell, np.diff(cell_bounds))
    others = pa.table({"reason": pa.concat_arrays([pa.repeat("idle", len(led)), pa.nulls(len(led), pa.string())])})
    found = pa.concat_tables([claims.select(["node_id", "reason"]).take(rows), others], promote_options="default")
    for name, column in {"lane": lane[firsts[cell]], "step_id": step[firsts[cell]], "ns": ns}.items():
        found = found.append_column(name, pa.array(column))
    return found


def _on_axis(claims: pa.Table, axis: Axis) -> pa.Table:
    """Return the claims that have any time on the axis, with where they `begin` and `finish`. Most have none."""
    kept = []
    for part in claims.to_batches(PART_ROWS) or [pa.RecordBatch.from_pylist([], claims.schema)]:
        begin, finish = (axis.place(part["lane"].to_numpy(), part[edge].to_numpy()) for edge in ("start_ns", "end_ns"))
        columns = {name: part[name] for name in ("is_first", "node_id", "reason")}
        kept.append(pa.table({**columns, "begin": begin, "finish": finish}).filter(begin < finish))
    return pa.concat_tables(kept)


def _in_whole_ns(units: Vector, cell: Indices, cell_ns: Vector) -> Vector:
    """Return each row's part of its cell's time. The running sum is rounded, and not each row, so that none is lost."""
    order = np.argsort(cell, kind="stable")
    cell, sums = cell[order], running_sum(units[order])
    before = sums[np.append(firsts_of_equals(cell), len(cell))]
    all_units, ns = np.diff(before)[cell], np.empty(len(cell), np.int64)
    until, since = (np.rint(cell_ns[cell] * ((so_far - before[cell]) / all_units)) for so_far in (sums[1:], sums[:-1]))
    ns[order] = until - since
    return ns
