"""This module shares out each device's time among the ops and calls that lay claim to it. In SQL that is far slower."""

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine

_UNITS = 840  # in a nanosecond. Most small numbers divide it, so a shared instant seldom leaves a remainder.
_LONGEST_NS = 2**62 // _UNITS
_STRETCHES = "SELECT lane, step_id, start_ns, end_ns FROM _lane_stretches ORDER BY lane, start_ns"
_CLAIMS = "SELECT lane, start_ns, end_ns, is_first, node_id, reason FROM _claims WHERE start_ns < end_ns"


def shares(db: Engine) -> pa.Table:
    """Return the rows of `_shares`.

    The stretches of all lanes are laid end to end on one axis, which leaves out all time that a claim cannot get.
    """
    stretches, claims = db.arrow(_STRETCHES), db.arrow(_CLAIMS)
    lane, step, start, end = (column.to_numpy() for column in stretches.columns)
    bounds = np.append(0, np.cumsum(end - start))
    # A cell is the part of the axis that one step has of one lane.
    firsts = np.flatnonzero(np.diff(lane, prepend=-1) | np.diff(step, prepend=-1))
    cell_bounds = np.append(bounds[firsts], bounds[-1])
    claimed = [
        _on_axis(claims["lane"].to_numpy(), claims[edge].to_numpy(), lane, start, end)
        for edge in ("start_ns", "end_ns")
    ]

    points, places = np.unique(np.concatenate([cell_bounds, *claimed]), return_inverse=True)
    cells, (begin, finish) = places[: len(cell_bounds)], places[len(cell_bounds) :].reshape(2, -1)
    is_first = claims["is_first"].to_numpy()
    holding, leading = (_held(begin[among], finish[among], len(points)) for among in (~is_first, is_first))
    units = np.minimum(np.diff(points), _LONGEST_NS) * _UNITS
    # This is what a claim would have got by each point, had it held from the start. So any claim gets a difference.
    earned = _running_sum(np.where(leading == 0, units // np.maximum(holding, 1), 0))
    led, unclaimed = (np.diff(_running_sum(units * among)[cells]) for among in (leading > 0, holding + leading == 0))

    # A claim that reaches into several cells is cut at their bounds.
    rows = np.flatnonzero(~is_first & (begin < finish))
    first_cell = np.searchsorted(cells, begin[rows], "right") - 1
    counts = np.searchsorted(cells, finish[rows]) - first_cell
    cell = np.repeat(first_cell - _running_sum(counts)[:-1], counts) + np.arange(counts.sum())
    rows = np.repeat(rows, counts)
    got = earned[np.minimum(finish[rows], cells[cell + 1])] - earned[np.maximum(begin[rows], cells[cell])]

    def table(of_cells: Vector, amounts: Vector, **more: object) -> pa.Table:
        return pa.table({"lane": lane[of_cells], "step_id": step[of_cells], "units": amounts, **more})

    return pa.concat_tables(
        [
            table(firsts[cell], got, node_id=claims["node_id"].take(rows), reason=claims["reason"].take(rows)),
            table(firsts, led, reason=pa.repeat("idle", len(firsts))),
            table(firsts, unclaimed),
        ],
        promote_options="default",
    )


def _on_axis(lanes: Vector, times: Vector, lane: Vector, start: Vector, end: Vector) -> Vector:
    """Return where each time of `lanes` lies on the axis. One between two stretches lies where those meet."""
    firsts = np.flatnonzero(np.diff(lane, prepend=-1))
    earliest, latest = start[firsts], end[np.append(firsts[1:], len(lane))[: len(firsts)] - 1]
    # Each lane is moved to begin after the one before it, so that one search serves them all.
    shift = _running_sum(latest - earliest + 1)[:-1] - earliest
    moved = np.clip(times, earliest[lanes], latest[lanes]) + shift[lanes]
    stretch = np.searchsorted(start + shift[lane], moved, "right") - 1
    within = np.minimum(moved - shift[lanes], end[stretch]) - start[stretch]
    found: Vector = _running_sum(end - start)[stretch] + within
    return found


def _held(begin: Vector, finish: Vector, points: int) -> Vector:
    """Return how many of the claims hold between each point and the next."""
    return np.cumsum(np.bincount(begin, minlength=points) - np.bincount(finish, minlength=points))[:-1]


def _running_sum(values: Vector) -> Vector:
    """Return the sum of the values before each one, and last the sum of all."""
    return np.append(0, np.cumsum(values))
