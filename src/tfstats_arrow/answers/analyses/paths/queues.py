"""This module finds whom an op queued behind: the kernel ahead of it on its stream, or the op that held its thread.

A stream's order is fixed. A host's threads are a pool, so an op counts as queued only where its times show that it was.
"""

import numpy as np

from tfstats_arrow.answers.analyses.paths.executions import TICK_NS, Executions, numbers
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.rows.groups import group_ids

# Ops end all the time in a large pool. So one on another thread explains only a wait that is too long for the waking of
# a thread, and only if it ends in the last tenth of that wait.
LEAST_POOL_WAIT_NS, _POOL_GAP_SHARE = 200_000, 0.1


def find_queues(rows: Executions, row: Vector, ready: Vector, finish: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the edges from each op to the one that queued behind it, and which of them are of a stream.

    `row` has the row of each vertex, `ready` says when it had its inputs, and `finish` when its result was there.
    """
    vertex = np.full(len(rows.node_id), -1)
    vertex[row] = np.arange(len(row))
    start = rows.start[row]

    owner, stream = rows.on_streams
    queued, stream = vertex[owner][vertex[owner] >= 0], stream[vertex[owner] >= 0]
    ahead = _ahead(queued, stream, start, finish, TICK_NS)

    ops = np.flatnonzero(rows.kind.where("op".__eq__)[row])
    holder = _holders(rows, row, ops, ready, finish)
    src, dst = np.append(ahead, holder), np.append(queued, ops)
    kept = (src >= 0) & (src != dst)
    return src[kept], dst[kept], np.flatnonzero(kept) < len(queued)


def _holders(rows: Executions, row: Vector, ops: Vector, ready: Vector, finish: Vector) -> Vector:
    """Return, for each of a host's `ops`, the op whose end gave it a thread, or -1.

    That is the one before it on its thread, if the thread was busy for most of its wait. Otherwise it can be on another
    thread: that one hands on the work that piled up behind it, and a Session's trace names no threads at all.
    """
    start, end = rows.start[row], rows.end[row]
    wait = start[ops] - ready[ops]
    pool = rows.step[row[ops]] * len(rows.device.words) + rows.device.codes[row[ops]]
    thread = numbers(rows.table["thread_id"])[row[ops]]
    on_thread, in_pool = (_ahead(ops, lane, start, finish, 0) for lane in (group_ids(pool, thread), pool))
    holds_thread = (on_thread >= 0) & (thread != -1) & (2 * (start[ops] - end[on_thread]) < wait)
    holds_pool = (wait >= LEAST_POOL_WAIT_NS) & (start[ops] - end[in_pool] <= _POOL_GAP_SHARE * wait)
    return np.where(holds_thread, on_thread, np.where(holds_pool, in_pool, -1))


def _ahead(members: Vector, lane: Vector, start: Vector, finish: Vector, overlap_ns: int) -> Vector:
    """Return, for each member of a lane, the one that was the last to finish there before it began, or -1."""
    order = np.lexsort((start[members], finish[members], lane))
    ordered, lane = members[order], lane[order]
    rank = group_ids(np.tile(lane, 2), np.append(finish[ordered], start[ordered] + overlap_ns))
    # Of those that take no time, each must look only backward, or two would wait for each other.
    before = np.minimum(np.searchsorted(rank[: len(order)], rank[len(order) :], "right"), np.arange(len(order))) - 1
    found = np.empty(len(order), np.int64)
    found[order] = np.where((before >= 0) & (lane[before] == lane), ordered[before], -1)
    return found
