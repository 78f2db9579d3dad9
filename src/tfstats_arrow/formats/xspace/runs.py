"""Pairs the runs of JAX's programs on a CPU with the calls that launched them, where no id links the two."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Indices, Mask, Vector
from tfstats_arrow.formats.rows.parts import gather
from tfstats_arrow.formats.xspace.calls import jitted_function, outermost
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.known_names import EXECUTES_PROGRAM

BEFORE_PROFILE = -2  # in place of a cause: the work was launched before the profile began
_BUSY_SHARE = 0.5  # of the time for which runs are taken to have been queued, other runs must fill this much


class _Busy(NamedTuple):
    """How long some program had been running by each of some times."""

    times: Vector
    total_ns: Vector

    def between(self, start: Vector, end: Vector) -> float:
        origin = self.times[0]  # a float cannot hold the time of day in nanoseconds
        before, after = (np.interp(each - origin, self.times - origin, self.total_ns) for each in (start, end))
        return float((after - before).sum())


def link_in_order(events: Events, ran: Mask, run_id: Vector, cause: Indices) -> None:
    """Give each instruction of `ran` that has no cause the call of its function, by pairing runs and calls in order.

    With one device, JAX does not write the `run_id` on the call.
    """
    instructions, start = np.flatnonzero(ran), events.start.values
    if not (is_open := cause[instructions] < 0).any():
        return
    module, words = events.stats.texts("hlo_module", instructions), events.stats.words.words()
    calls_of, busy = _calls_by_function(events), None
    for code in np.unique(module[is_open]).tolist():
        if (calls := calls_of.get(_alphanumerics(words[code].removeprefix("jit")))) is None:
            continue
        rows, linked = instructions[(module == code) & is_open], instructions[(module == code) & ~is_open]
        rows = rows[np.argsort(start[rows], kind="stable")]
        _, first, run = np.unique(run_id[rows], return_index=True, return_inverse=True)
        run_start, run = start[rows[np.sort(first)]], np.searchsorted(np.sort(first), first)[run]
        if len(linked):  # this function's calls do have the id
            cause[rows[run_start[run] < start[linked].min()]] = BEFORE_PROFILE
            continue
        earlier = _earlier_runs(start[calls], run_start)
        if earlier or len(calls) != len(first):
            # The numbers also differ if programs share a name, and then the pairs are right only by chance.
            busy = busy or _busy_times(events, run_id)
            if not _were_queued(start[calls], run_start[earlier:], busy):
                continue
        cause[rows] = np.append(np.full(earlier, BEFORE_PROFILE), calls)[run]


def _calls_by_function(events: Events) -> dict[str, Indices]:
    """Return the calls that launched a program, in order of time, by the letters and digits of the function's name."""
    raw_names, start = events.raw_names.words(), events.start.values
    codes = defaultdict(list)
    for code, name in enumerate(raw_names):
        if function := jitted_function(name):
            codes[_alphanumerics(function)].append(code)
    place = np.zeros(len(raw_names), np.int32)
    for number, chosen in enumerate(codes.values(), 1):
        place[chosen] = number
    rows = np.flatnonzero(gather(place > 0, events.raw_name) & events.timed)
    executes = np.flatnonzero(gather(np.array([EXECUTES_PROGRAM in name for name in raw_names]), events.raw_name))
    if len(executes):  # a call that is only traced, or that the profile cut off, holds none
        launched = np.zeros(len(rows), bool)
        for line in np.unique(events.line[rows]):
            here, times = events.line[rows] == line, np.sort(start[executes[events.line[executes] == line]])
            launched[here] = np.searchsorted(times, start[rows[here]]) < np.searchsorted(times, events.end[rows[here]])
        rows = rows[launched]
    called = place[events.raw_name[rows]]
    # Each call has two events, one inside the other.
    found = {function: outermost(events, rows[called == number]) for number, function in enumerate(codes, 1)}
    return {function: calls for function, calls in found.items() if len(calls)}


def _alphanumerics(name: str) -> str:
    """Return only the letters and digits, since a program is named after its function with the rest replaced."""
    return "".join(filter(str.isalnum, name))


def _earlier_runs(call_start: Vector, run_start: Vector) -> int:
    """Return the fewest runs that must have been launched before the profile, if no other may precede its call."""
    calls_before = np.searchsorted(call_start, run_start, "right")
    return max(int((np.arange(1, len(run_start) + 1) - calls_before).max()), 0)


def _were_queued(call_start: Vector, run_start: Vector, busy: _Busy) -> bool:
    """Return True if the runs that began only after the next call had other runs to wait for."""
    count = min(len(run_start), len(call_start) - 1)
    lags = np.flatnonzero(run_start[:count] > call_start[1 : count + 1])
    start, end = call_start[lags], run_start[lags]
    return busy.between(start, end) >= _BUSY_SHARE * float((end - start).sum(dtype=float))


def _busy_times(events: Events, run_id: Vector) -> _Busy:
    """Return when programs ran.

    A run lasts from its first event to its last, since an instruction's event can be only its launch.
    """
    rows = np.flatnonzero(events.stats.integers("run_id").known & events.timed)
    rows = rows[np.argsort(events.start.values[rows], kind="stable")]
    _, first, run = np.unique(run_id[rows], return_index=True, return_inverse=True)
    end = events.end[rows[first]]
    np.maximum.at(end, run, events.end[rows])
    order = np.argsort(first)
    start, reached = events.start.values[rows[first[order]]], np.maximum.accumulate(end[order])
    start = np.maximum(start, np.append(start[0], reached[:-1]))
    total_ns = np.cumsum(reached - start)
    totals = np.column_stack([np.append(0, total_ns[:-1]), total_ns])
    return _Busy(np.column_stack([start, reached]).ravel(), totals.ravel())
