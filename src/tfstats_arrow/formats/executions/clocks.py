"""Converts recorded times to nanoseconds. A time that cannot be right becomes NULL and a problem."""

from dataclasses import dataclass

import numpy as np

from tfstats_arrow.decode.columns import Rows, Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.rows.arrays import Maybe
from tfstats_arrow.formats.rows.output import Report

DAY_NS = 86_400 * 10**9
LONGEST_NS = 365 * DAY_NS
LATEST_NS = 9 * 10**18  # in the year 2255, and a duration can be added without overflow


def out_of_range(field: str) -> Problem:
    return Problem("time_out_of_range", f"{field} is negative or too large to be a time, so it is NULL")


def from_micros(micros: Vector, limit_ns: int = LATEST_NS) -> Maybe:
    return Maybe(micros * 1000, micros.view(np.uint64) <= limit_ns // 1000)


@dataclass
class NodeTimes:
    start: Maybe
    dur: Maybe
    op_start: Maybe
    op_end: Maybe
    scheduled: Maybe


def read_times(nodes: Rows, report: Report) -> NodeTimes:
    # Executor rows have nanoseconds, and tracers' rows in the same step only microseconds.
    has_nanos = nodes["all_start_nanos"] != 0
    all_nanos = has_nanos.all()

    def read(field: str, limit: int) -> Maybe:
        values = nodes[f"{field}_nanos"]
        known = values.view(np.uint64) <= limit
        if not all_nanos:
            coarse = from_micros(nodes[f"{field}_micros"], limit)
            values, known = np.where(has_nanos, values, coarse.values), np.where(has_nanos, known, coarse.known)
        if not known.all():
            report(~known, out_of_range(field))
            values = np.where(known, values, 0)
        return Maybe(values, known)

    start = read("all_start", LATEST_NS)
    relative = (read(field, LONGEST_NS) for field in ("all_end_rel", "op_start_rel", "op_end_rel"))
    dur, op_start, op_end = relative
    return NodeTimes(start, dur, op_start, op_end, _scheduled(nodes, start, report))


def _scheduled(nodes: Rows, start: Maybe, report: Report) -> Maybe:
    values, micros = nodes["scheduled_nanos"], nodes["scheduled_micros"]
    has_nanos = values != 0
    fits = has_nanos
    if not has_nanos.all():
        coarse = from_micros(micros)
        values, fits = np.where(has_nanos, values, coarse.values), has_nanos | coarse.known
    written = has_nanos | (micros != 0)
    known = written & fits & start.known & _within_a_day(start.values - values)
    if (doubted := written & ~known).any():
        # Many releases multiplied the nanoseconds by 1000 once more, and wrapped. Wrapping the start
        # in the same way leaves 1000 times the wait.
        wait, remainder = np.divmod(start.values * 1000 - values, 1000)
        repaired = doubted & has_nanos & start.known & (remainder == 0) & _within_a_day(wait)
        values, known = np.where(repaired, start.values - wait, values), known | repaired
        message = "TensorFlow overflowed the scheduled times; they are repaired"
        report(repaired, Problem("scheduled_repaired", message, severity="note"))
        message = "some scheduled times are on another clock than their rows, so they are NULL"
        report(doubted & ~repaired, Problem("scheduled_dropped", message, severity="note"))
    return Maybe(values, known)


def _within_a_day(difference: Vector) -> Vector:
    return (difference > -DAY_NS) & (difference < DAY_NS)


def step_spans(times: NodeTimes, bounds: Vector, report: Report) -> tuple[Maybe, Maybe]:
    """Return the start and duration of each step, whose rows lie between two `bounds`."""
    start, known = times.start
    end = start + times.dur.values
    first, last = np.zeros((2, len(bounds) - 1), np.int64)
    if (filled := np.diff(bounds) > 0).any():
        first[filled] = np.minimum.reduceat(np.where(known, start, LATEST_NS + 1), bounds[:-1][filled])
        last[filled] = np.maximum.reduceat(np.where(known, end, 0), bounds[:-1][filled])
    spanned = filled & (first <= LATEST_NS)

    for step in np.flatnonzero(spanned & (last - first > DAY_NS)):
        rows = np.arange(bounds[step], bounds[step + 1])
        unset = rows[known[rows] & (start[rows] == 0)]
        rows = rows[known[rows] & (start[rows] != 0)]
        rows = rows[np.argsort(start[rows])]
        if len(rows) and start[rows[0]] > DAY_NS:
            # Zero is a time in a simulation, but beside a real clock it is a field left out.
            known[unset] = False
            first[step] = start[rows[0]]
            report(unset, Problem("time_missing", "a row has no start time, so it is NULL"))
        gap = (start[rows[1:]] - np.maximum.accumulate(end[rows[:-1]])).max(initial=0)
        if gap > DAY_NS or last[step] - first[step] > LONGEST_NS:
            spanned[step] = False
            days = (last[step] - first[step]) // DAY_NS
            message = f"rows lie {days} days apart, so their clocks differ; the step's start and length are NULL"
            report(bounds[step : step + 1], Problem("clock_mismatch", message))
    return Maybe(first, spanned), Maybe(last - first, spanned)
