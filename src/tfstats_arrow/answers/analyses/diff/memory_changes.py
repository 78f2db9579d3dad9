"""This module compares the peak memory of two runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from tfstats_arrow.answers.analyses.diff.changes import SIGNS, Change, Thresholds, measured
from tfstats_arrow.answers.analyses.diff.judging import usual_change
from tfstats_arrow.answers.analyses.diff.sides import Side
from tfstats_arrow.answers.blocks.units import size
from tfstats_arrow.views import advice

_PROGRAMS_IN_A_STEP = """
    SELECT median(programs) FROM (
        SELECT count(DISTINCT program) AS programs
        FROM compiled_ops JOIN (SELECT node_id, step_id FROM nodes SEMI JOIN kept USING (step_id)) USING (node_id)
        GROUP BY step_id)"""
_PARTIAL_CHANGE = 0.25  # a peak of only the large buffers moves by a tenth with the order in which ops happen to run
_LEAST_MORE_PROGRAMS = 5  # a step that is compiled whole still runs a few beside it, as for random keys and metrics


def memory_changes(old: Side, new: Side, thresholds: Thresholds) -> Iterator[Change]:
    """Yield the change in each allocator's peak in a step, and in all that it held where both sides record that.

    A TPU's reservation for its program shows only in the second figure.
    """
    held = [name for name in old.held if name in new.held]
    compared = len(old.peaks.keys() & new.peaks.keys()) + len(held)
    thresholds = replace(thresholds, alpha=thresholds.alpha / max(compared, 1))
    total = sum(median(each) for each in old.peaks.values())
    for name in old.peaks | new.peaks:
        own = replace(thresholds, min_change=max(thresholds.min_change, _PARTIAL_CHANGE * (name in old.partial)))
        change = _judged(name, "peak_bytes", old.peaks.get(name, []), new.peaks.get(name, []), total, own)
        if not old.peaks or not new.peaks:
            how = advice.MEMORY.how((new if old.peaks else old).runs.page)
            change = replace(change, verdict="unknown", detail=f"a side records no allocations. {how}")
        elif change.is_worse_or_better and _is_planned(name):
            lower, higher = (old, new) if change.verdict == "worse" else (new, old)
            if doubt := _why_understated(lower, higher):
                change = replace(change, verdict="unknown", detail=doubt, p_value=None)
        yield change
    total = sum(median(each) for each in old.held.values())
    for name in held:
        change = _judged(f"{name}, in all", "total_held_bytes", old.held[name], new.held[name], total, thresholds)
        if name in new.capacities:
            details = [f"its capacity is {size(new.capacities[name])}", change.detail]
            change = replace(change, detail="; ".join(filter(None, details)))
        yield change


def _judged(name: str, metric: str, old: list[int], new: list[int], total: float, thresholds: Thresholds) -> Change:
    change = measured("memory", name, metric, median(old) if old else None, median(new) if new else None, total)
    if not old or not new:
        return replace(change, verdict="removed" if old else "added")
    if not change.delta or abs(change.delta) < max(thresholds.min_effect * total, thresholds.min_change * median(old)):
        return change
    sign, p, doubt, _ = usual_change(np.array(old), np.array(new), 0, thresholds.alpha, trusts_few=False, noun="steps")
    change = replace(change, verdict="unknown" if doubt else SIGNS[sign], p_value=p, detail=doubt, doubt=doubt)
    # The compiler's figure has no noise, so one step of each side tells.
    is_certain = _is_planned(name) and (min(new) > max(old) or min(old) > max(new))
    if change.verdict == "unknown" and (is_certain or _far_above(new, old) or _far_above(old, new)):
        return replace(change, verdict="worse" if new[0] > old[0] else "better", detail=None, doubt=None)
    return change


def _is_planned(name: str) -> bool:
    return name.endswith(" XLA program")


def _why_understated(lower: Side, higher: Side) -> str | None:
    """Return why the `lower` side's planned peak cannot be compared, or None if it can.

    A planned peak is that of the largest program, which is only a piece of a step that runs op by op.
    """
    many, few = (side.rows(_PROGRAMS_IN_A_STEP)[0][0] or 0 for side in (lower, higher))
    if many < max(2 * few, few + _LEAST_MORE_PROGRAMS):
        return None
    return f"one side splits a step into {many:,.0f} programs, and only the largest counts"


def _far_above(peaks: Sequence[int], others: Sequence[int]) -> bool:
    """Return True if the peaks are so far above the others that no more steps are needed to tell.

    A peak moves only a little with the order in which ops happen to run.
    """
    return min(peaks) - max(others) >= max(max(others) / 4, 2**20)
