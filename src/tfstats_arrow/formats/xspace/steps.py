"""Finds the step of each event, and when each step ran."""

from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Mask, Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.executions.clocks import LATEST_NS, LONGEST_NS
from tfstats_arrow.formats.executions.node_kinds import DROPPED_EVENT
from tfstats_arrow.formats.rows.arrays import Maybe
from tfstats_arrow.formats.rows.groups import climb
from tfstats_arrow.formats.rows.parts import gather, rows_by_part, type_for
from tfstats_arrow.formats.xspace.causes import enclosing_span, latest_before
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.known_names import COMPILER_EVENTS
from tfstats_arrow.formats.xspace.lines import Shows
from tfstats_arrow.formats.xspace.markers import Markers, StepName
from tfstats_arrow.formats.xspace.runs import BEFORE_PROFILE

_EARLIEST_NS, _NEVER_NS = -2 * LONGEST_NS, LATEST_NS + LONGEST_NS


class Steps(NamedTuple):
    names: list[StepName]  # in order of time, then one for whatever is outside them
    of_event: Vector  # each event's place in that list
    is_caused: Vector  # whether its step is known to have asked for it, rather than only under way when it began
    is_backlog: Mask  # whether it was launched before the profile began


def find_steps(events: Events, markers: Markers, parent: Vector, cause: Vector, is_op: Vector) -> Steps:
    names, step = list(markers.names), np.full(len(events), -1, type_for(len(markers.names)))
    step[markers.rows] = markers.step
    is_caused, is_backlog = step >= 0, cause == BEFORE_PROFILE
    if names:
        up = np.where(cause >= 0, cause, parent)
        _place_by_group(events, markers.rows, up, cause, step)
        if not markers.on_host:  # the launch of a program is then in no step, so the program cannot follow it
            programs = np.flatnonzero((events.shows == Shows.MODULES) & (step < 0))
            _take_steps_of_markers(step, programs, enclosing_span(events, markers.rows, programs, events.plane))
        # Work belongs to the step that asked for it, even if it runs after that step's marker has ended.
        root = climb(up, step >= 0)
        step = gather(step, root)
        is_caused = step >= 0
        if markers.on_host:
            _place_by_time(events, markers, root, cause, is_op, step)
            step[is_backlog] = -1
            del names[_finished_steps(events, markers, Steps(names, step, is_caused, is_backlog), is_op) :]
            step[step >= len(names)] = -1
        step[events.named(DROPPED_EVENT)] = -1  # it can span many steps, and must not stretch the first
    if (step < 0).any():
        step[step < 0] = len(names)
        names.append(StepName(is_outside=True))
    return Steps(names, step, is_caused, is_backlog)


def _finished_steps(events: Events, markers: Markers, steps: Steps, is_op: Mask) -> int:
    """Return how many steps are left without the last ones, if those were still queued when the profile stopped.

    Such a step has no work, and its marker ended before the work of the steps before it did. It has no time to report.
    """
    is_program = (is_op | (events.shows == Shows.MODULES)) & events.stats.has("run_id")
    work_end = _latest(steps, events.end, is_program & steps.is_caused)
    count = len(steps.names) - int(np.argmax(work_end[::-1] > _EARLIEST_NS))
    is_later = markers.step >= count
    if not is_later.any() or markers.ends(events)[is_later].min() >= work_end.max():
        return len(steps.names)
    message = f"left out the steps that were still queued when the profile stopped: {len(steps.names) - count:,}"
    events.complain(Problem("unfinished_steps", message, severity="note"))
    return count


def _place_by_group(events: Events, markers: Vector, up: Vector, cause: Vector, step: Vector) -> None:
    """Put the events that share a marker's `group_id` in its step.

    XProf also gives that id to the eager ops that a thread runs after the step, however much later. Those stay out.
    """
    group = events.stats.integers("group_id")
    leaders = markers[group.known[markers]]
    if not len(leaders):
        return
    # Where several markers begin a step on one thread, it is over when the last of them is.
    step_end = np.full(len(markers), _EARLIEST_NS)
    np.maximum.at(step_end, step[markers], events.end[markers])
    origin = climb(np.where((up >= 0) & gather(group.known, up), up, -1), step >= 0)
    for members in rows_by_part(group.known & (step < 0), against=leaders):
        leader = latest_before(events, leaders, group.values[leaders], members, group.values[members])
        first = origin[members]
        follows = (events.line[first] == events.line[leader]) & (events.start.values[first] >= step_end[step[leader]])
        follows &= (events.shows[first] == Shows.THREAD) & (cause[first] < 0)
        _take_steps_of_markers(step, members, np.where(follows, -1, leader))


def _take_steps_of_markers(step: Vector, rows: Vector, markers: Vector) -> None:
    """Put each of `rows` in the step of its marker, where it has one."""
    step[rows] = np.where(markers >= 0, step[markers], -1)


def _place_by_time(events: Events, markers: Markers, root: Vector, cause: Vector, is_op: Vector, step: Vector) -> None:
    """Put each event that no marker is known to have caused in the step in which its first cause began."""
    on_host = events.shows == Shows.THREAD
    caller = None if on_host.all() else climb(cause, on_host)
    starts, ends = events.start.values[markers.rows], np.append(markers.ends(events), _NEVER_NS)

    def under_way(rows: Vector) -> Vector:
        """Return the place among the markers of the one during which each row begins, or -1."""
        start = events.start.values[rows]
        marker = np.searchsorted(starts, start, "right") - 1
        return np.where(events.start.known[rows] & (start < ends[marker]), marker, -1)

    for rows in rows_by_part(step < 0):
        first = root.take(rows).astype(np.int64)
        marker = under_way(first)
        # A first cause can outlast a step, as a loader's loop does. Then each part counts where it began on the host.
        limit, between = ends.take(marker), np.flatnonzero(marker < 0)
        limit[between] = ends[np.searchsorted(starts, events.start.values[first[between]])]
        outlasts = np.flatnonzero(events.end.take(first) > limit)
        marker[outlasts] = under_way(rows[outlasts] if caller is None else caller[rows[outlasts]])
        # A thread that waits in the background must not stretch the step.
        marker[on_host[rows] & ~is_op[rows] & (events.end[rows] > ends[marker])] = -1
        step[rows] = np.where(marker >= 0, markers.step[marker], -1)


def step_times(events: Events, markers: Markers, steps: Steps, is_op: Vector) -> dict[str, Maybe]:
    """Return the columns of `steps` that say when each step ran."""
    count, start = len(steps.names), events.start.values
    first = _earliest(steps, start, events.start.known)
    is_marked = np.array([not name.is_outside for name in steps.names])
    marker_start, marker_end = np.full(count, _NEVER_NS), np.full(count, _EARLIEST_NS)
    if markers.on_host:
        kept = markers.step < is_marked.sum()
        np.minimum.at(marker_start, markers.step[kept], start[markers.rows[kept]])
        np.maximum.at(marker_end, markers.step[kept], markers.ends(events)[kept])
    last = np.maximum(_latest(steps, events.end, events.start.known), marker_end)
    if (apart := last - first > LONGEST_NS).any():
        message = "events lie over a year apart, so their clocks differ; their step's start and length are NULL"
        events.complain(Problem("clock_mismatch", message))
    known = (first <= last) & ~apart
    columns = {"start_ns": Maybe(first, known), "dur_ns": Maybe(last - first, known)}
    if not markers.on_host:
        return columns

    # A step is over when its marker, its ops and its devices' work are. Other rows can go on in the background.
    work = ((is_op & steps.is_caused) | (events.shows != Shows.THREAD)) & events.timed
    work_end = _latest(steps, events.end, work)
    end = np.maximum(work_end, marker_end)
    # A step waits for the work of earlier steps, unless threads mark them side by side.
    begin = np.append(_EARLIEST_NS, np.maximum.accumulate(work_end[:-1]))
    if not (work & (events.shows != Shows.THREAD)).any():
        begin = np.minimum(begin, _dequeue_times(events, steps, work))
    begin = np.maximum(begin, events.end.max(where=steps.is_backlog, initial=_EARLIEST_NS))
    waits = (first < begin) & (begin < end) & (np.append(_EARLIEST_NS, marker_end[:-1]) <= marker_start)
    columns["queued_ns"] = Maybe(np.where(waits, begin - first, 0), known & is_marked)
    columns["trailing_ns"] = Maybe(last - end, known & is_marked)
    return columns


def _dequeue_times(events: Events, steps: Steps, ops: Mask) -> Vector:
    """Return, for each step, the start of its first op that began after all those of earlier steps had begun.

    The step is then no longer queued, even if a thread that lost its core closes an earlier op's event much later.
    """
    start, is_later = events.start.values, np.zeros(len(events), bool)
    earlier_began = np.append(_EARLIEST_NS, np.maximum.accumulate(_latest(steps, start, ops)[:-1]))
    for rows in rows_by_part(ops):
        is_later[rows] = start[rows] >= earlier_began.take(steps.of_event[rows])
    return _earliest(steps, start, is_later)


def compiling_steps(events: Events, steps: Steps) -> Vector:
    """Return True for each step in which a function was traced or compiled."""
    compiles = events.matching("|".join(COMPILER_EVENTS.values()))
    return np.bincount(steps.of_event[compiles], minlength=len(steps.names)) > 0


def _earliest(steps: Steps, times: Vector, among: Mask) -> Vector:
    return _for_each_step(np.minimum, _NEVER_NS, steps, times, among)


def _latest(steps: Steps, times: Vector, among: Mask) -> Vector:
    return _for_each_step(np.maximum, _EARLIEST_NS, steps, times, among)


def _for_each_step(choose: np.ufunc, default: int, steps: Steps, times: Vector, among: Mask) -> Vector:
    chosen = np.full(len(steps.names), default)
    for rows in rows_by_part(among):
        choose.at(chosen, steps.of_event.take(rows).astype(np.int64), times.take(rows))
    return chosen
