"""This module pairs the runs and the series of steps of two sides, and compares each pair."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds, measured, unjudged
from tfstats_arrow.answers.analyses.diff.memory_changes import memory_changes
from tfstats_arrow.answers.analyses.diff.sides import Runs, Side, by_round, by_step, traced_runs
from tfstats_arrow.answers.analyses.diff.time_changes import time_changes
from tfstats_arrow.answers.analyses.diff.work_changes import work_changes
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice
from tfstats_arrow.views.accounts import By

_NEW_SERIES = "the baseline has no steps like those marked {!r}, so their time was not compared"
_LACKS_RUN = "the new side has no timings of the run {}; `--only` picks the runs to compare"
# The calls of the program that the steps were inferred from. There are several where gradients are accumulated.
_CALLS_IN_A_STEP = """
    SELECT mode(calls ORDER BY calls) FROM (
        SELECT count(*) AS calls FROM shared_launches l JOIN (FROM steps SEMI JOIN kept USING (step_id)) USING (step_id)
        WHERE is_inferred AND runs_model AND shared_jitted_function(l.name) = tag GROUP BY step_id)"""


def trace_changes(base: Engine, new: Engine, thresholds: Thresholds, by: By) -> Iterator[Change]:
    """Yield the changes in time, work and memory.

    Runs of the same name are paired. If there are none, each side's runs are repeats of one experiment.
    """
    old_runs, new_runs = traced_runs(base), traced_runs(new)
    if not old_runs or not new_runs:
        if old_runs or new_runs:
            yield unjudged(f"the {'new side' if old_runs else 'baseline'} has no timings")
        return
    sides = Runs(base, base.scoped(for_page=True), old_runs), Runs(new, new.scoped(for_page=True), new_runs)
    shared = [run for run in old_runs if run in new_runs]
    if not shared or len(old_runs) == len(new_runs) == 1:
        yield from _by_series(*sides, thresholds, by)
        return
    each = replace(thresholds, alpha=thresholds.alpha / len(shared))
    for run in shared:
        pair = [Runs(side.db.scoped(run), side.page.scoped(run, for_page=True), [run]) for side in sides]
        yield from (replace(change, run=run) for change in _by_series(pair[0], pair[1], each, by))
    for run in sorted({*old_runs, *new_runs} - {*shared}):
        doubt = None if run in new_runs else _LACKS_RUN.format(run)
        yield Change("step", "step", "dur_ns", "removed" if doubt else "added", run=run, doubt=doubt)


def _by_series(base: Runs, new: Runs, thresholds: Thresholds, by: By) -> Iterator[Change]:
    """Yield the changes of each series of steps separately.

    Pooled with the steps of evaluation, those of training can get much slower and not move the ranks enough.
    """
    if stepless := next((side for side in (base, new) if not side.has_steps), None):
        doubt = "a side has no steps, so only its ops are compared, round by round"
        yield unjudged(f"{doubt}. {advice.STEPS.how(stepless.page, stepless.names[0])}")
        old_side, new_side = (by_round(side, thresholds.warmup, by) for side in (base, new))
        if old_side.account.size and new_side.account.size:
            yield from time_changes(old_side, new_side, thresholds, by, noun="rounds")
            yield from memory_changes(old_side, new_side, thresholds)
        return
    before, after = base.series, new.series
    pairs: dict[str | None, str | None] = {series: series for series in before if series in after}
    gone, come = ([series for series in side if series not in pairs] for side in (before, after))
    if not pairs or max(len(before), len(after)) == 1:
        pairs, gone, come = {None: None}, [], []
    elif len(gone) == len(come) == 1:  # it was renamed
        pairs[gone.pop()] = come.pop()
    each = replace(thresholds, alpha=thresholds.alpha / len(pairs))
    for names in pairs.items():
        old_side, new_side = by_step(base, new, names, each.warmup, by)
        yield from (replace(change, series=names[1]) for change in _step_changes(old_side, new_side, each, by))
    yield from (Change("step", "step", "dur_ns", "removed", series=series) for series in gone)
    yield from (Change("step", "step", "dur_ns", "added", series=new, doubt=_NEW_SERIES.format(new)) for new in come)


def _step_changes(old: Side, new: Side, thresholds: Thresholds, by: By) -> Iterator[Change]:
    if not old.account.size or not new.account.size:
        yield unjudged("a side has no step in which an op ran")
        return
    (before,), (after,) = (side.rows(_CALLS_IN_A_STEP)[0] for side in (old, new))
    if before and after and before != after:
        doubt = "the steps were inferred, and do not hold the same number of calls on both sides"
        yield unjudged(f"{doubt}. {advice.STEPS.how(new.runs.page, new.runs.names[0])}")
        return
    step, *parts = time_changes(old, new, thresholds, by, noun="steps")
    yield from (step, *parts)
    # A row that says that the work is the same is worth showing only if a time changed.
    yield from (
        work for work in work_changes(old, new, thresholds) if work.verdict != "same" or step.is_worse_or_better
    )
    if old.compiling or new.compiling:
        change = measured("step", "steps that compile", "num_steps", old.compiling, new.compiling, old.account.size)
        yield replace(change, verdict="changed" if change.delta else "same")
    yield from memory_changes(old, new, thresholds)
