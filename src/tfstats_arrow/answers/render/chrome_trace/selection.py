"""This module selects what goes on a timeline, and the clock that it is drawn by."""

import math
import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.paths.executions import IN_STEPS, numbers, words
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.formats.rows.groups import ranks
from tfstats_arrow.views import advice

Range = tuple[float, float]  # both ends count, and either can be infinite
DEFAULT_NODES = 200_000  # unless steps or a window are chosen

_STEPS = """
    SELECT step_id, s.run, step, tag, start_ns, dur_ns, is_outside, rows, timed,
           step_id IN (SELECT step_id FROM shared_profile_steps) AS is_profile, first_ns, last_ns
    FROM steps s JOIN (
        SELECT step_id, count(*) AS rows, count(start_ns + dur_ns) AS timed,
               min(start_ns) FILTER (dur_ns IS NOT NULL) AS first_ns, max(start_ns + dur_ns) AS last_ns
        FROM nodes WHERE NOT is_duplicate GROUP BY step_id) USING (step_id)
    WHERE timed > 0 AND ($step IS NULL OR step BETWEEN $step[1] AND $step[2])
                    AND ($step_id IS NULL OR step_id BETWEEN $step_id[1] AND $step_id[2])
    ORDER BY step_id"""
_NUMBERS = "SELECT min(step), max(step), min(step_id), max(step_id) FROM steps SEMI JOIN nodes USING (step_id)"
_BARS = f"""
    SELECT node_id, n.step_id, CASE WHEN thread_id IS NOT NULL THEN parent_id END AS parent_id, launch_id,
           run, coalesce(d.device, track) AS device, track, thread_id, t.name AS thread,
           (start_ns - $origin) // $tick AS start, (start_ns + dur_ns - $origin) // $tick AS finish,
           kind, n.name, op, kernel, label, transfer_bytes
    FROM (FROM nodes WHERE {IN_STEPS} AND NOT is_duplicate AND start_ns <= $to AND start_ns + dur_ns >= $from) n
    JOIN devices d USING (device_id)
    LEFT JOIN (SELECT device_id, thread_id, min(name) AS name FROM threads GROUP BY ALL) t USING (device_id, thread_id)
    ORDER BY run, coalesce(d.device, track), track, thread_id, start, finish DESC, node_id"""
# Steps can overlap, so their curves add up. A trace never sees its results freed, so each curve ends at 0.
_MEMORY = f"""
    WITH curve AS (FROM memory_curve WHERE {IN_STEPS} AND live_bytes IS NOT NULL AND time_ns IS NOT NULL),
    changes AS (
        SELECT run, device, allocator, time_ns, step_id, position, delta_bytes FROM curve
        UNION ALL
        SELECT c.run, device, allocator, greatest(max(time_ns), max(start_ns + dur_ns)), step_id, max(position) + 1,
               -sum(delta_bytes)
        FROM curve c JOIN steps USING (step_id) GROUP BY c.run, device, allocator, step_id HAVING sum(delta_bytes) <> 0)
    SELECT run, device, allocator, (greatest(time_ns, $from) - $origin) // $tick,
           try_cast(sum(delta_bytes) OVER in_order AS BIGINT) AS held
    FROM changes WHERE time_ns <= $to
    WINDOW in_order AS (
        PARTITION BY run, device, allocator ORDER BY time_ns, step_id, position ROWS UNBOUNDED PRECEDING)
    QUALIFY held IS NOT NULL AND coalesce(lead(time_ns) OVER in_order >= $from, true)
    ORDER BY run, device, allocator, time_ns, step_id, position"""


class Clock(NamedTuple):
    """The origin and resolution of a trace's times.

    Its microseconds are doubles, too coarse for nanoseconds since 1970.
    """

    origin_ns: int
    tick_ns: int

    def ticks(self, time_ns: int) -> int:
        return (time_ns - self.origin_ns) // self.tick_ns

    def micros(self, ticks: int) -> float:
        return ticks if self.tick_ns == 1000 else ticks / 1000


class Selection:
    """The steps and rows that go on a timeline. Raises Error if there are none.

    `window_ms` counts from the start of the first chosen step.
    """

    def __init__(self, db: Engine, *, step: Any, step_id: Any, window_ms: Any) -> None:
        self.db = db
        step, step_id = _range("step", step), _range("step_id", step_id)
        window_ms = _range("window_ms", window_ms)
        asked = {"step": step, "step_id": step_id}
        steps = db.arrow(_STEPS, {key: ends and [_int64(end) for end in ends] for key, ends in asked.items()})
        self.steps = steps
        if not len(steps):
            raise Error(self._why_none() if step or step_id else advice.TIMINGS.explained(db))
        if not (step or step_id or window_ms) and len(first_steps := _first_steps(steps)) < len(steps):
            cause = f"the timeline has only the first {len(first_steps):,} of {counted(len(steps), 'step')}"
            how = "`--step-id 0:` or step_id=(0, None) writes them all, at about 700 bytes a node"
            warnings.warn(f"{cause}, so that it opens quickly; {how}", InputWarning, stacklevel=2)
            steps = first_steps
        if untimed := int((numbers(steps["rows"]) - numbers(steps["timed"])).sum()):
            cause = f"the timeline leaves out {counted(untimed, 'row')} without a time; `problems` says why"
            warnings.warn(cause, InputWarning, stacklevel=2)
        first, last = numbers(steps["first_ns"]), numbers(steps["last_ns"])
        began, (since, until) = int(first.min()), window_ms or (float("-inf"), float("inf"))
        since, until = (_int64(began + _int64(ms * 1e6)) for ms in (since, until))
        self.steps = steps.filter((first <= until) & (last >= since))
        # Traces are drawn as timeline.py draws them. The events of a profile are too short for whole microseconds.
        self.clock = Clock(began, 1) if any(steps["is_profile"].to_pylist()) else Clock(0, 1000)
        ids = steps["step_id"].to_pylist()
        self._params = {"first": ids[0], "last": ids[-1], "ids": ids, "from": since, "to": until}
        self._params |= {"origin": self.clock.origin_ns, "tick": self.clock.tick_ns}
        self.bars: pa.Table = db.arrow(_BARS, self._params)
        if not len(self.bars):
            raise Error(f"nothing ran in that window; the chosen steps span {(int(last.max()) - began) / 1e6:,.3f} ms")

    def counts(self) -> pa.Table:
        query = """
            SELECT step_id, run, step, count(*) AS num_nodes FROM bars JOIN chosen USING (step_id, run)
            GROUP BY ALL ORDER BY step_id"""
        return self.db.arrow(query, bars=self.bars.select(["step_id", "run"]), chosen=self.steps)

    def memory(self) -> pa.Table:
        """Return the run, device, allocator, time and bytes held, after each allocation and free."""
        return self.db.arrow(_MEMORY, self._params)

    def _why_none(self) -> str:
        ((first, last, first_id, last_id),) = self.db.rows(_NUMBERS)
        if first_id is None:
            return advice.TIMINGS.explained(self.db)
        numbered = "the steps have no numbers" if first is None else f"step goes from {first} to {last}"
        return f"no step with timings is in that range: {numbered}, and step_id goes from {first_id} to {last_id}"


def _first_steps(steps: pa.Table) -> pa.Table:
    """Return as many of each run's first steps as DEFAULT_NODES allows, and at least one.

    What a profile has outside its steps is always kept.
    """
    run, is_outside = words(steps["run"]).codes, steps["is_outside"].to_numpy()
    position = np.where(is_outside, 0, ranks(np.where(is_outside, -1, run), by=numbers(steps["first_ns"])))
    so_far = np.cumsum(np.bincount(position, numbers(steps["timed"])))
    return steps.filter((position == 0) | (so_far[position] <= DEFAULT_NODES))


def _range(name: str, given: Any) -> Range | None:
    """Return the range that an argument means: a number, or a pair with None for an open end."""
    if given is None:
        return None
    ends = given if isinstance(given, tuple | list) else (given, given)
    if len(ends) == 2 and all(end is None or isinstance(end, Real) for end in ends):
        first, last = -math.inf if ends[0] is None else ends[0], math.inf if ends[1] is None else ends[1]
        if first <= last:
            return first, last
    raise Error(f"{name} must be a number or a pair (first, last), such as (3, 7) or (3, None), not {given!r}")


def _int64(number: float) -> int:
    return round(min(max(number, 1 - 2**63), 2**63 - 1))
