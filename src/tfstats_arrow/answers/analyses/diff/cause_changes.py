"""This module compares what a step's wall clock went to, and how many steps were left out because they compile."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds
from tfstats_arrow.answers.analyses.diff.judging import judged_total, measured
from tfstats_arrow.answers.analyses.diff.samples import Samples
from tfstats_arrow.answers.blocks.units import duration

CAUSE_WORDS = {
    "compute": "computing",
    "input": "waiting for input",
    "compile": "compiling",
    "collective": "waiting for collectives",
    "transfer": "waiting for transfers",
    "launch": "launching ops",
    "host": "time on the host (Python, callbacks, scheduling)",
    "unknown": "time whose events were lost",
}

_WALL_CLOCK = "SELECT to_ns - from_ns FROM shared_profile_windows SEMI JOIN kept USING (step_id)"
# The mean over the steps, and over the devices that run the model.
_CAUSES = """
    WITH own AS MATERIALIZED (FROM shared_stretches SEMI JOIN kept USING (step_id) WHERE is_main)
    SELECT cause, sum(end_ns - start_ns) / (SELECT count(DISTINCT (step_id, device)) FROM own)
    FROM own GROUP BY cause"""
_LEAST_SHARE = 0.1  # for a cause to be named


def wall_clock_change(old: Samples, new: Samples, step: Change, thresholds: Thresholds) -> Change | None:
    """Return the change in a step's time including the gap before it, which only a profile records.

    Return None unless it is worse or better, and differs from the change of the `step` itself.
    """
    if not all(side.db.has("FROM shared_profile_steps") for side in (old, new)):
        return None
    before, after = ([ns for (ns,) in side.rows(_WALL_CLOCK)] for side in (old, new))
    change = judged_total("wall clock", before, after, step.base or 0, thresholds)
    if not change.is_worse_or_better or math.isclose(change.delta or 0, step.delta or 0, rel_tol=0.2):
        return None
    return replace(change, detail="a step and the time since the one before")


def with_causes(old: Samples, new: Samples, whole: Change) -> list[Change]:
    """Return the change of a whole step with its explanation, and then a row for each cause.

    The causes get no rows if only computing changed, as the nodes' rows explain that.
    """
    causes = _cause_changes(old, new, whole) if whole.is_worse_or_better else []
    named = [cause for cause in causes if cause.verdict == "changed"]
    if len(causes) < 2 or not named:
        return [whole]
    named.sort(key=lambda cause: -(cause.explained_share or 0))
    parts = ", ".join(f"{cause.explained_share:.0%} {CAUSE_WORDS[cause.name]}" for cause in named)
    whole = replace(whole, explanation=f"By cause, the change in the wall clock is {parts}.")
    return [whole] if [cause.name for cause in named] == ["compute"] else [whole, *causes]


def _cause_changes(old: Samples, new: Samples, whole: Change) -> list[Change]:
    """Return the change in each cause's mean time.

    The list is empty if the causes do not account for the change of the `whole`, as when only a step's marker moved.
    """
    before, after = dict(old.rows(_CAUSES)), dict(new.rows(_CAUSES))
    moved = sum(after.values()) - sum(before.values())
    if not before or not after or not whole.delta or moved / whole.delta < 0.5:
        return []
    changes = []
    for cause in before | after:
        change = measured("cause", cause, "dur_ns", before.get(cause, 0), after.get(cause, 0), abs(moved))
        share = (change.delta or 0) / moved
        changes.append(
            replace(change, explained_share=share, verdict="changed" if abs(share) >= _LEAST_SHARE else "same")
        )
    return changes


def compile_changes(old: Samples, new: Samples) -> Iterator[Change]:
    """Yield a row that counts the steps that compile, if either side has any.

    Such steps are not compared, so only this row shows that a run has begun to recompile.
    """
    (before, _), (after, after_ns) = old.compiling, new.compiling
    if not before and not after:
        return
    time = f" ({duration(after_ns)} in all)" if after else ""
    text = f"Steps that compile are left out: {after:,} of the new run{time}, and {before:,} of the baseline."
    change = measured("step", "steps that compile", "num_steps", before, after, 1)
    yield replace(change, verdict="same" if before == after else "changed", explanation=text)
