"""This module tells from a run's log how fast it went, and what time it lost to restarts, stalls and slowdowns."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Record
from tfstats_arrow.views.curves import Job, Logged, block_medians, median
from tfstats_arrow.views.trend_levels import fit

_BURST_NS = 5_000_000  # values that come this close together were written at once, whenever their steps ran
_SHORTEST_RUN_NS = 1e9
_SLOWER = 1.2  # times, for a slowdown
_MOST_BLOCKS, _FEWEST_BLOCKS, _SMALLEST_BLOCK = 40, 7, 3
_QUICK_START, _QUICK_START_WITH_REWARD = 0.04, 0.1  # of a run's values
_STALL, _STALL_DEVIATIONS = 1.5, 8  # a stall is this many times the usual, and this many median deviations above it
_PAUSE = 5  # times the usual time between values, for a new file that goes straight on to be a restart


class Intervals(NamedTuple):
    """The stretches from each value of a tag to the next."""

    tag: str
    step: Vector  # at which each ends
    steps: Vector
    step_ns: Vector

    @property
    def total_ns(self) -> float:
        return float(self.steps @ self.step_ns)


def intervals_of(logged: Logged) -> Intervals | None:
    """Return a run's intervals by its wall times, or else by a step time that it logged with a unit, or None."""
    if not (parts := [_by_wall_time(job) for job in logged.jobs("clock")]):
        return None
    found = _joined(logged.tags["clock"], parts)
    has_unit = bool(logged.tags["unit_ns"] or logged.tags["rate"])
    role = "rate" if logged.tags["rate"] and not logged.tags["unit_ns"] else "time"
    stated = logged.jobs(role) and _joined(logged.tags[role], [_stated(job, role, logged) for job in logged.jobs(role)])
    if found.total_ns >= _SHORTEST_RUN_NS:
        # Wall times tell nothing if the values were written afterwards, faster than their steps can have run. But if
        # they came at a training's pace, a step time that is a thousand times too long is only in a smaller unit.
        ratio = stated.total_ns / found.total_ns if stated else 1
        is_paced = found.total_ns >= _BURST_NS * sum(len(job.step) for job in logged.jobs("clock"))
        if ratio <= 3 or (ratio >= 300 and is_paced):
            return found
    return stated if stated and len(stated.step) and has_unit else None


def _joined(tag: str, parts: list[tuple[Vector, Vector, Vector]]) -> Intervals:
    return Intervals(tag, *(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))))


def _by_wall_time(job: Job) -> tuple[Vector, Vector, Vector]:
    step, time = job.step, job.time_ns
    steps, gaps = step[1:] - step[:-1], time[1:] - time[:-1]
    if len(gaps) and (steps.min() == 0 or gaps.min() < _BURST_NS or not time.all()):
        # Of a step or a burst, the last value counts. A loop that never pauses is sampled.
        ticks = time // (20 * _BURST_NS)
        is_last = np.append((steps > 0) & ((gaps >= _BURST_NS) | (ticks[1:] > ticks[:-1])), True) & (time > 0)
        step, steps, gaps = step[is_last], np.diff(step[is_last]), np.diff(time[is_last])
    is_timed = gaps > 0
    return step[1:][is_timed], steps[is_timed].astype(float), gaps[is_timed] / steps[is_timed]


def _stated(job: Job, role: str, logged: Logged) -> tuple[Vector, Vector, Vector]:
    steps, value = np.diff(job.step).astype(float), job.value[1:]
    is_timed = (steps > 0) & (value > 1e-9) & (value < 1e9)
    unit = logged.tags["unit_ns"] or 1e9  # a guess serves only to hold the values against the wall times
    return job.step[1:][is_timed], steps[is_timed], unit * value[is_timed] if role == "time" else 1e9 / value[is_timed]


def restarts_of(logged: Logged) -> Iterator[Record]:
    """Yield the rows of `restarts`."""
    # A clock such as the throughput does not begin anew, so its own values do not show that its job was abandoned.
    abandoned = {job.source[0] for job in logged.jobs("loss") if job.is_superseded[0]}
    for old, new in pairwise(logged.jobs("clock")):
        usual = median(np.diff(old.time_ns)) if len(old.step) > 1 else math.inf
        pause = int(new.time_ns[0] - old.time_ns[-1])
        is_abandoned = old.source[0] in abandoned - {new.source[0]}
        is_void = old.is_superseded | (is_abandoned & (old.step <= new.step[-1]))
        undone = np.flatnonzero(is_void & (old.step >= new.step[0]))
        if len(undone) or (new.step[0] > old.step[-1] and pause > max(_PAUSE * usual, _SHORTEST_RUN_NS)):
            one = 0 if usual == math.inf else round(usual)
            redone = int(old.time_ns[undone[-1]] - old.time_ns[undone[0]]) + one if len(undone) else 0
            paused = max(pause - one, 0)
            times = {"wall_time_ns": int(new.time_ns[0]), "redone_ns": redone, "paused_ns": paused}
            steps = {"run": logged.tags["run"], "from_step": int(old.step[-1]), "to_step": int(new.step[0])}
            yield steps | (times | {"lost_ns": redone + paused} if new.time_ns[0] and old.time_ns[0] else {})


def speed_of(logged: Logged, restarts: list[Record]) -> Record | None:
    """Return the row of `log_speeds`, or None."""
    if not (intervals := intervals_of(logged)):
        return None
    _, step, steps, step_ns = intervals
    slowdown, levels = _slowdown(intervals, _QUICK_START_WITH_REWARD if logged.tags["reward"] else _QUICK_START)
    ratios = step_ns / levels
    deviation = median(np.abs(ratios - 1))
    stalls = np.flatnonzero(ratios > max(_STALL, 1 + _STALL_DEVIATIONS * deviation)) if len(step) >= 10 else step[:0]
    waits = (steps * (step_ns - levels))[stalls]
    stall_ns, longest = float(waits.sum()), stalls[waits.argmax()] if len(stalls) else 0
    timed, usual = intervals.total_ns, median(step_ns)
    paused, lost = (sum(restart.get(key, 0) for restart in restarts) for key in ("paused_ns", "lost_ns"))
    total, slowdown_ns = timed + paused, slowdown.get("slowdown_ns", 0)
    figures = {
        "start_ns": int(logged.jobs("clock")[0].time_ns[0]) or None,
        "num_steps": steps.sum(),
        "median_step_ns": usual,
        "mean_step_ns": timed / steps.sum(),
        "error_ns": 1.48 * deviation * usual / math.sqrt(len(step)),
        "total_ns": total,
        "restart_ns": lost,
        "stall_ns": stall_ns,
        "slowdown_ns": slowdown_ns,
        "num_stalls": len(stalls),
        "stall_step": step[longest] if longest > 1 else None,
        "period_steps": _period(step[stalls]),
    } | slowdown
    return {
        "run": logged.tags["run"],
        "tag": intervals.tag,
        **{name: round(figure) for name, figure in figures.items() if figure is not None and abs(figure) < 2**62},
        "useful_share": max(1 - (lost + stall_ns + slowdown_ns) / total, 0),
        "slowdown_share": slowdown_ns / total,
        "stall_share": stall_ns / total,
    }


def _period(steps: Vector) -> float | None:
    """Return the usual distance between some steps, if there are three or more and most keep to it."""
    if len(steps) < 3:
        return None
    gaps = np.diff(steps)
    usual = median(gaps)
    return usual if np.mean(np.abs(gaps - usual) <= 0.2 * usual) >= 0.75 else None


def _slowdown(intervals: Intervals, quick_start: float) -> tuple[Record, Vector]:
    """Return the columns on a run's first slowdown, and the usual step time around each interval."""
    _, step, steps, step_ns = intervals
    size = max(len(step) // _MOST_BLOCKS, _SMALLEST_BLOCK)
    blocks, levels = block_medians(step_ns, size), np.full(len(step), median(step_ns))
    if len(blocks) < _FEWEST_BLOCKS or blocks.max() < _SLOWER * blocks.min():
        return {}, levels
    fitted = np.exp(fit(np.log(blocks), np.zeros(len(blocks)), np.zeros(len(blocks), bool)).levels)
    levels = fitted[np.minimum(np.arange(len(step)) // size, len(blocks) - 1)]
    for edge in (np.flatnonzero(fitted[1:] != fitted[:-1]) + 1).tolist():
        # The change lies within a block of the edge, where the intervals before it fit the old level best.
        near, old, new = slice((edge - 1) * size, (edge + 1) * size), fitted[edge - 1], fitted[edge]
        misfit = np.abs(np.log(step_ns[near] / old)) - np.abs(np.log(step_ns[near] / new))
        levels[near] = np.where(np.arange(2 * size) < np.append(0, np.cumsum(misfit)).argmin(), old, new)
    # A quick start that soon ends, as while a buffer fills and nothing trains, is no speed that the run could keep.
    # A slow start is only warming up.
    settled = int(quick_start * len(step))
    fastest = np.append(levels[:settled], np.minimum.accumulate(levels[settled:]))
    is_slow = levels >= _SLOWER * fastest
    first = int(is_slow.argmax())
    if not is_slow.any():
        return {}, levels
    recovered = first + np.flatnonzero(~is_slow[first:])
    end = recovered[0] if len(recovered) else len(step)
    return {
        "slow_step": step[first],
        "recovered_step": step[end] if len(recovered) else None,
        "before_ns": fastest[first],
        "after_ns": median(step_ns[first:end]),
        "slowdown_ns": float(steps[first:] @ (levels - fastest)[first:]),
    }, levels
