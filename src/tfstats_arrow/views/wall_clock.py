"""This module shares out each device's time among the ops and calls that lay claim to it. In SQL that is far slower.

The stretches of all lanes are laid end to end on one axis, which leaves out all time that a claim cannot get. A cell is
the part of that axis that one step has of one lane.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.decode.columns import Indices, Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.rows.groups import firsts_of_equals
from tfstats_arrow.formats.rows.parts import PART_ROWS, narrow
from tfstats_arrow.views.axis import Axis, held, running_sum

_UNITS = 840  # in a nanosecond. Most small numbers divide it, so a shared instant seldom leaves a remainder.
_LONGEST_NS = 2**62 // _UNITS
_STRETCHES = "SELECT lane, step_id, start_ns, end_ns FROM shared_cuts"
_CLAIMS = "SELECT lane, start_ns, end_ns, place_id::INT AS place_id, reason FROM _claims WHERE start_ns < end_ns"
_NO_REASON, _IDLE = 0, 1  # places in the list of reasons
_SCHEMA = pa.schema(dict.fromkeys(("lane", "step_id", "place_id", "ns"), pa.int64()) | {"reason": pa.string()})


class _Claims(NamedTuple):
    """Parallel columns of claims, of which each lies in one cell."""

    cell: Indices
    begin: Vector
    finish: Vector
    place: Vector
    reason: Vector


def shares(db: Engine) -> pa.Table:
    """Return the rows of `_shares`."""
    stretches, asked = db.side_by_side([lambda: db.arrow(_STRETCHES), lambda: db.arrow(_CLAIMS)])
    if not len(stretches):
        return _SCHEMA.empty_table()
    lane, step, start, end = (column.to_numpy() for column in stretches.columns)
    axis, firsts = Axis(lane, start, end), firsts_of_equals(lane, step)
    bounds, lane, step = np.append(axis.bounds[firsts], axis.bounds[-1]), lane[firsts], step[firsts]
    # Their order decides which rows are rounded up, so it must not depend on the order of the claims.
    reasons = pa.array([None, "idle", *sorted(set(pc.unique(asked["reason"]).to_pylist()) - {None, "idle"})])
    batches = asked.to_batches(PART_ROWS) or [pa.RecordBatch.from_pylist([], asked.schema)]
    claims = _Claims(
        *map(np.concatenate, zip(*(_in_cells(each, axis, bounds, reasons) for each in batches), strict=True))
    )
    del stretches, asked, batches, start, end, axis

    found = []
    for first, last, own in _by_cells(claims, len(lane)):
        cell, place, reason, ns = _shared_out(own, bounds[first : last + 1], len(reasons))
        columns = [lane[first + cell], step[first + cell], place, ns, reasons.take(reason)]
        found.append(pa.table(columns, schema=_SCHEMA))
    return pa.concat_tables(found)


def _in_cells(asked: pa.RecordBatch, axis: Axis, bounds: Vector, reasons: pa.Array) -> _Claims:
    """Return the claims that have any time on the axis, cut at the bounds of the cells."""
    begin, finish = (axis.position(asked["lane"].to_numpy(), asked[edge].to_numpy()) for edge in ("start_ns", "end_ns"))
    rows = np.flatnonzero(begin < finish)
    first_cell = np.searchsorted(bounds, begin[rows], "right") - 1
    counts = np.searchsorted(bounds, finish[rows]) - first_cell
    cell = np.repeat(first_cell - running_sum(counts)[:-1], counts) + np.arange(counts.sum())
    rows = np.repeat(rows, counts)
    return _Claims(
        narrow(cell),
        np.maximum(begin[rows], bounds[cell]),
        np.minimum(finish[rows], bounds[cell + 1]),
        asked["place_id"].to_numpy()[rows],
        narrow(pc.index_in(asked["reason"], reasons).to_numpy()[rows]),
    )


def _by_cells(claims: _Claims, num_cells: int) -> Iterator[tuple[int, int, _Claims]]:
    """Yield ranges of cells with their claims, whose `cell` counts from the first. That keeps the arrays small."""
    order = np.argsort(claims.cell, kind="stable")
    before = running_sum(np.bincount(claims.cell, minlength=num_cells))
    for first, last in pairwise([*firsts_of_equals(before[:-1] // PART_ROWS).tolist(), num_cells]):
        cell, *rest = (column[order[before[first] : before[last]]] for column in claims)
        yield first, last, _Claims(cell.astype(np.int64) - first, *rest)


def _shared_out(claims: _Claims, bounds: Vector, num_reasons: int) -> tuple[Indices, Vector, Vector, Vector]:
    """Return the cell, the place, the reason and the nanoseconds of each row, for the cells with these bounds."""
    points, found = np.unique(np.concatenate([bounds, claims.begin, claims.finish]), return_inverse=True)
    cells, (begin, finish) = found[: len(bounds)], found[len(bounds) :].reshape(2, -1)
    is_idle = claims.reason == _IDLE
    holding, idling = (held(begin[among], finish[among], len(points)) for among in (~is_idle, is_idle))
    units = np.minimum(np.diff(points), _LONGEST_NS) * _UNITS
    # This is what a claim would have got by each point, had it held from the start. So any claim gets a difference.
    earned = running_sum(np.where(idling == 0, units // np.maximum(holding, 1), 0))
    got = np.where(is_idle, 0, earned[finish] - earned[begin])
    idle, unclaimed = (np.diff(running_sum(units * among)[cells]) for among in (idling > 0, holding + idling == 0))

    sizes, each_cell = (len(idle), int(claims.place.max(initial=0)) + 1, num_reasons), np.arange(len(idle))
    parts = ((claims.cell, claims.place, claims.reason), (each_cell, 0, _IDLE), (each_cell, 0, _NO_REASON))
    keys: Vector = np.concatenate([(cell * sizes[1] + place) * sizes[2] + reason for cell, place, reason in parts])
    order = np.argsort(keys)
    distinct = firsts_of_equals(keys[order])
    cell, place, reason = np.unravel_index(keys[order[distinct]], sizes)
    sums = running_sum(np.concatenate([got, idle, unclaimed])[order])[np.append(distinct, len(keys))]
    ns = _in_whole_ns(sums, cell, np.diff(bounds))
    return cell[ns > 0], place[ns > 0], reason[ns > 0], ns[ns > 0]


def _in_whole_ns(sums: Vector, cell: Indices, cell_ns: Vector) -> Vector:
    """Return each row's part of its cell's time, from the running sum of their units.

    That sum is rounded, and not each row, so that no nanosecond is lost.
    """
    before = sums[np.append(firsts_of_equals(cell), len(cell))]
    all_units = np.diff(before)[cell]
    until, since = (np.rint(cell_ns[cell] * ((so_far - before[cell]) / all_units)) for so_far in (sums[1:], sums[:-1]))
    ns: Vector = (until - since).astype(np.int64)
    return ns
