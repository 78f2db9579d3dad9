"""This module finds where an op stood still in its own time, because another op held the threads that it shares.

TensorFlow's ops hand their work in tasks to one pool of helper threads, and last until those tasks are done. A profile
records when each task was handed over, began and ended.
"""

from typing import NamedTuple

import numpy as np

from tfstats_arrow.answers.analyses.paths.executions import Executions, numbers, rows_of
from tfstats_arrow.answers.analyses.paths.queues import LEAST_POOL_WAIT_NS
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.rows.groups import climb, group_ids, look_up

_MARKS = ("ThreadpoolListener::Record", "ThreadpoolListener::StartRegion", "ThreadpoolListener::StopRegion")
_TASK_IDS = """
    SELECT node_id, int_value FROM node_stats WHERE key IN ('_p', '_c') AND node_id BETWEEN $first AND $last"""


class Stalls(NamedTuple):
    """The stretches in which the row `op` did nothing, as its task queued behind one that `holder` ended at `freed`."""

    op: Vector
    start: Vector
    end: Vector
    holder: Vector
    freed: Vector


class Parts(NamedTuple):
    """A graph's vertices after some were cut. Each keeps its last part, and the earlier parts are further vertices."""

    whole: Vector  # the vertex that each is a part of
    start: Vector
    finish: Vector
    work: Vector
    src: Vector
    dst: Vector


def find_stalls(db: Engine, rows: Executions) -> Stalls | None:
    """Return the stalls, or None if no thread only helped ops."""
    hands_over, begins, ends = (rows.name.where(name.__eq__) for name in _MARKS)
    # A thread that runs ops as well is XLA's, and there an op does not wait for a helper that is busy.
    if not begins.any() or not (begins := begins & ~np.isin(rows.track, rows.track[rows.is_op])).any():
        return None
    marks = np.flatnonzero(hands_over | begins | ends)
    marks = marks[np.lexsort((rows.start[marks], rows.track[marks]))]
    latest = marks[np.maximum.accumulate(np.where(hands_over[marks], 0, np.arange(len(marks))))]
    up = np.full(len(begins), -1)
    up[marks] = np.where(begins[latest] & (rows.track[latest] == rows.track[marks]), latest, -1)
    up = np.where(rows.call >= 0, rows.call, up)  # a task is handed over by an op, or by another of that op's tasks

    edges = marks[~hands_over[marks]]
    is_whole = begins[edges[:-1]] & ends[edges[1:]] & (np.diff(rows.track[edges]) == 0)
    task, end = edges[:-1][is_whole], rows.start[edges[1:][is_whole]]
    up[task] = handed = _handed_over(db, rows, task, np.flatnonzero(hands_over))
    op, start = climb(up, rows.is_op)[task], rows.start[task]

    idle_from = np.maximum(rows.start[handed], _earlier_tasks_end(op, start, end))
    holder, freed = np.roll(op, 1), np.roll(end, 1)
    stalled = rows.is_op[op] & rows.is_op[holder] & (op != holder) & (np.diff(rows.track[task], prepend=-1) == 0)
    stalled &= (start - idle_from >= LEAST_POOL_WAIT_NS) & (2 * (start - freed) < start - idle_from)
    stalled &= (rows.start[op] <= idle_from) & (start <= rows.end[op])
    freed = np.clip(freed, rows.start[holder], rows.end[holder])
    return Stalls(*(column[stalled] for column in (op, idle_from, start, holder, freed)))


def _handed_over(db: Engine, rows: Executions, task: Vector, candidates: Vector) -> Vector:
    """Return, for each task, the one of the candidate rows that handed it to the pool, or -1."""
    stats = db.arrow(_TASK_IDS, {"first": int(rows.node_id[0]), "last": int(rows.node_id[-1])})
    both = np.append(candidates, task)
    ids = np.append(numbers(stats["int_value"]), -1)[rows_of(numbers(stats["node_id"]), rows.node_id[both])]
    key = group_ids(rows.step[both], rows.device.codes[both], ids)
    found: Vector = np.append(candidates, -1)[look_up(key[: len(candidates)], key[len(candidates) :])]
    return found


def _earlier_tasks_end(op: Vector, start: Vector, end: Vector) -> Vector:
    """Return, for each task, when all those of its op that began before it had ended, or 0."""
    order, rank = np.lexsort((start, op)), group_ids(op, end)
    end_of_rank, found = np.zeros((2, len(op)), np.int64)
    end_of_rank[rank] = end
    found[order[1:]] = np.where(np.diff(op[order]) == 0, end_of_rank[np.maximum.accumulate(rank[order])[:-1]], 0)
    earlier: Vector = found
    return earlier


def cut_at_stalls(uncut: Parts, row: Vector, stalls: Stalls) -> Parts:
    """Cut each stalled op around its stall, and its holder where that let go. The op's next part waits for that.

    `row` has the row of each vertex that is an execution. One that spent its time in other ops is left whole.
    """
    is_plain = np.append(uncut.work == uncut.finish - uncut.start, False)
    op, holder = rows_of(row, stalls.op), rows_of(row, stalls.holder)
    kept = is_plain[op] & is_plain[holder]
    if not kept.any():
        return uncut
    whole, pause, resume = (
        np.append(of_op[kept], of_holder[kept])
        for of_op, of_holder in ((op, holder), (stalls.start, stalls.freed), (stalls.end, stalls.freed))
    )
    order = np.lexsort((pause, whole))
    added = len(uncut.whole) + np.arange(len(whole))  # for each cut, the part that it ends
    is_first, is_last = np.diff(whole[order], prepend=-1) != 0, np.diff(whole[order], append=-1) != 0
    following, entry = np.empty_like(added), uncut.whole.copy()
    following[order] = np.where(is_last, whole[order], np.roll(added[order], -1))
    entry[whole[order][is_first]] = added[order][is_first]

    start, finish = np.append(uncut.start, uncut.start[whole]), np.append(uncut.finish, pause)
    start[following] = resume
    work = np.append(uncut.work, np.zeros_like(added))
    work[added], work[whole] = (np.maximum(finish[part] - start[part], 0) for part in (added, whole))
    src = np.concatenate([uncut.src, added, added[kept.sum() :]])
    dst = np.concatenate([entry[uncut.dst], following, following[: kept.sum()]])
    return Parts(np.append(uncut.whole, whole), start, finish, work, src, dst)
