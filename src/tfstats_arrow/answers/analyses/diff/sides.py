"""This module chooses the steps that a diff compares, and collects each side's account of them and its peaks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import pyarrow as pa

from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.schema.table import INT
from tfstats_arrow.views.accounts import ENTRIES, NAMES, Account, By

_SERIES = "SELECT DISTINCT family FROM shared_compared_steps WHERE steps > 1 AND list_contains($runs, run) ORDER BY ALL"
_STEPS = """
    SELECT series, step_id, coalesce(compiles, false), NOT is_counted
    FROM shared_compared_steps JOIN (SELECT step_id, compiles FROM steps) USING (step_id)
    SEMI JOIN (SELECT DISTINCT step_id FROM wall_clock) USING (step_id)
    WHERE list_contains($runs, run) AND ($series IS NULL OR family = $series) ORDER BY series, position"""
_BY_STEP = "shared_accounts JOIN kept USING (step_id)"
_BESIDE = "shared_background JOIN kept USING (step_id)"
_WITHOUT_STEPS = "SELECT step_id FROM shared_counted_steps WHERE list_contains($runs, run)"
# Without steps, each node's executions are dealt out in order to the rounds of the program. A node in a loop runs more
# often than there are rounds, so their number is that of the nodes which ran least, leaving out a tenth, which may have
# run only once.
_BY_ROUND = """(
    WITH ran AS MATERIALIZED (
        SELECT run, start_ns, dur_ns, p.* FROM (FROM ops SEMI JOIN kept USING (step_id))
        JOIN shared_op_places p USING (node_id) WHERE dur_ns IS NOT NULL),
    counted AS (SELECT quantile_disc(calls, 0.1) AS rounds FROM (SELECT count(*) AS calls FROM ran GROUP BY name, op))
    SELECT * REPLACE (coalesce(reason, 'op') AS reason), 'compute' AS cause, true AS is_op, dur_ns AS ns,
           (row_number() OVER (own ORDER BY start_ns, node_id) - 1) * rounds // count(*) OVER own
               - least($warmup, rounds - 1) AS sample
    FROM ran, counted WINDOW own AS (PARTITION BY name, op) QUALIFY sample >= 0)"""
_PEAKS = """
    SELECT concat_ws(' ', place, allocator) AS name, list(peak_bytes) FILTER (peak_bytes IS NOT NULL),
           list(total_held_bytes) FILTER (total_held_bytes IS NOT NULL AND NOT is_partial), max(capacity_bytes),
           bool_or(is_partial)
    FROM memory_peaks SEMI JOIN kept USING (step_id) JOIN shared_device_places USING (step_id, device) GROUP BY ALL"""


class Runs(NamedTuple):
    """The runs of one side that are compared as one."""

    db: Engine
    page: Engine  # the same rows, on an engine that works `wall_clock` out only once
    names: list[str]

    @property
    def has_steps(self) -> bool:
        return self.db.has("FROM steps WHERE list_contains(?, run) AND NOT is_outside", [self.names])

    @property
    def series(self) -> list[str]:
        """Return the tag, without its digits, of each series that has several steps."""
        return [series for (series,) in self.page.rows(_SERIES, {"runs": self.names})]


@dataclass(frozen=True)
class Side:
    """The measurements of one side of a diff."""

    runs: Runs
    kept: pa.Table  # the `step_id` of each step that is compared
    account: Account
    compiling: int  # how many of those steps compile
    peaks: dict[str, list[int]]  # by device and allocator
    held: dict[str, list[int]]  # all that each allocator held, weights included
    capacities: dict[str, int]
    partial: set[str]  # the allocators that record only their large buffers

    def background(self, by: By) -> Account:
        """Return an account of the work beside the ops, which is no part of the wall clock."""
        entries = self.runs.page.arrow(ENTRIES.format(name=NAMES[by], rows=_BESIDE), kept=self.kept)
        return Account(entries, self.account.size)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """Return the rows of a query, which may name `kept`."""
        return self.runs.page.rows(query, kept=self.kept)


class _Step(NamedTuple):
    step_id: int
    compiles: bool
    is_unusual: bool  # whether it compiles though most others do not


def traced_runs(side: Engine) -> list[str]:
    return [run for (run,) in side.rows("SELECT DISTINCT run FROM nodes ORDER BY run")]


def by_step(base: Runs, new: Runs, series: Sequence[str | None], warmup: int, by: By) -> list[Side]:
    """Return both sides, with a sample for each step after the warm-up. A series keeps at least its last step."""
    listed = [_steps(runs, own) for runs, own in zip((base, new), series, strict=True)]
    if warmup:  # a program often compiles once more in its next steps, and if both sides do, that is still warming up
        every = (steps[warmup:] for side in listed for steps in side)
        warmup += min((len(list(takewhile(lambda step: step.is_unusual, steps))) for steps in every), default=0)
    sides = []
    for runs, side in zip((base, new), listed, strict=True):
        steps = [step for steps in side for step in steps[min(warmup, len(steps) - 1) :]]
        kept = pa.table(
            {"step_id": pa.array([step.step_id for step in steps], INT), "sample": pa.array(range(len(steps)), INT)}
        )
        entries = runs.page.arrow(ENTRIES.format(name=NAMES[by], rows=_BY_STEP), kept=kept)
        sides.append(_side(runs, kept, entries, sum(step.compiles for step in steps)))
    return sides


def by_round(runs: Runs, warmup: int, by: By) -> Side:
    """Return a side that has a sample for each round of its ops, for a profile without steps."""
    kept = runs.page.arrow(_WITHOUT_STEPS, {"runs": runs.names})
    entries = runs.page.arrow(ENTRIES.format(name=NAMES[by], rows=_BY_ROUND), {"warmup": min(warmup, 2**62)}, kept=kept)
    return _side(runs, kept, entries, 0)


def _steps(runs: Runs, series: str | None) -> list[list[_Step]]:
    """Return the steps of each run and host, in order."""
    found = defaultdict(list)
    for series_id, *step in runs.page.rows(_STEPS, {"runs": runs.names, "series": series}):
        found[series_id].append(_Step(*step))
    return list(found.values())


def _side(runs: Runs, kept: pa.Table, entries: pa.Table, compiling: int) -> Side:
    peaks = runs.page.rows(_PEAKS, kept=kept)
    return Side(
        runs,
        kept,
        Account(entries),
        compiling,
        peaks={name: own for name, own, *_ in peaks if own},
        held={name: held for name, _, held, *_ in peaks if held},
        capacities={name: capacity for name, _, _, capacity, _ in peaks if capacity},
        partial={name for name, *_, is_partial in peaks if is_partial},
    )
