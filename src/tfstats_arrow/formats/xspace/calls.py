"""Finds the host's calls of programs: of compiled functions, of sessions, and of single ops."""

from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Indices, Vector
from tfstats_arrow.formats.rows.parts import gather
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.known_names import EAGER_CALL, JIT_CALL, SESSION_CALL, TF_FUNCTION_STAT
from tfstats_arrow.formats.xspace.lines import Shows


class Calls(NamedTuple):
    rows: Indices  # in order of time
    function: Vector  # each one's place in `names`
    names: list[str]


def jitted_function(raw_name: str) -> str | None:
    """Return the function that an event of this name calls, or None if it is no call of JAX's."""
    match = JIT_CALL.fullmatch(raw_name)
    return match["compiled"] or match["function"] if match else None


def find_calls(events: Events) -> Calls:
    """Return the calls that are not inside another call."""
    raw_names = events.raw_names.words()
    called = [_called_function(name) for name in raw_names]
    is_call = gather(np.array([name is not None for name in called]), events.raw_name)
    is_call = (is_call | events.stats.has(TF_FUNCTION_STAT)) & events.timed & (events.shows == Shows.THREAD)
    rows = outermost(events, np.flatnonzero(is_call))
    codes, place = np.unique(events.raw_name[rows], return_inverse=True)
    names, function = np.unique([called[code] or raw_names[code] for code in codes.tolist()], return_inverse=True)
    return Calls(rows, function[place], names.tolist())


def _called_function(raw_name: str) -> str | None:
    if match := EAGER_CALL.fullmatch(raw_name):
        return match["function"]
    return raw_name if raw_name == SESSION_CALL else jitted_function(raw_name)


def outermost(events: Events, rows: Indices) -> Indices:
    """Return, in order of time, those of `rows` that begin inside no other of them on their line."""
    rows = rows[np.lexsort((-events.end[rows], events.start.values[rows], events.line[rows]))]
    kept = []
    for part in np.split(rows, np.flatnonzero(np.diff(events.line[rows])) + 1):
        start, reached = events.start.values[part], np.maximum.accumulate(events.end[part])
        kept.append(part[start >= np.append(start[:1], reached[:-1])])
    return by_time(events, np.concatenate(kept))


def by_time(events: Events, rows: Indices) -> Indices:
    """Return the rows in order of their start. Of two that begin together, the longer comes first."""
    ordered: Indices = rows[np.lexsort((-events.end[rows], events.start.values[rows]))]
    return ordered
