"""This module compares the FLOPs and bytes of two runs' steps."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from typing import Any

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds, measured, unjudged
from tfstats_arrow.answers.analyses.diff.judging import p_value
from tfstats_arrow.answers.analyses.diff.sides import Side

# Counting costs more than all the rest of a diff, and most runs do the same work in every step.
_LAST_STEPS = "SELECT step_id FROM kept ORDER BY step_id DESC LIMIT 16"
_WORK = """
    SELECT sum(flops)::DOUBLE, sum(accessed_bytes)::DOUBLE, bool_or(basis IN ('compiler', 'program')),
           count(*) FILTER (is_uncounted)
    FROM shared_flops_with_gaps WHERE {chosen} GROUP BY step_id HAVING count(flops) + count(accessed_bytes) > 0"""
_MEASURES = (("FLOPs", "flops"), ("bytes accessed", "accessed_bytes"))  # the name and the metric of each column


def work_changes(old: Side, new: Side, thresholds: Thresholds) -> Iterator[Change]:
    """Yield the changes in a step's FLOPs and bytes. There is no row for a count that a side lacks.

    Where the work is a gate, what keeps it from being compared is a `doubt`.
    """
    is_gate = thresholds.max_work_growth is not None
    sides = (of_old := _work(old)), _work(new) if of_old else []
    if is_gate and not all(sides):
        yield unjudged("a side has no FLOPs or bytes for --max-work-growth to compare", *_MEASURES[0])
    doubt = _why_unlike(*sides)
    for column, (name, metric) in enumerate(_MEASURES):
        before, after = ([step[column] for step in steps if step[column]] for steps in sides)
        if not before or not after:
            continue
        change = measured("step", name, metric, median(before), median(after), median(before))
        if doubt:
            yield replace(change, verdict="unknown", detail=doubt, doubt=doubt if is_gate else None)
        elif not change.delta or not _differ(before, after, thresholds.alpha):
            yield change
        elif thresholds.max_work_growth is not None and (change.relative_delta or 0) > thresholds.max_work_growth:
            yield replace(change, verdict="worse")
        else:
            yield replace(change, verdict="changed")


def _work(side: Side) -> list[tuple[Any, ...]]:
    """Return the FLOPs and bytes of each of a side's last steps, and how they were counted.

    A filter on `flops` does not reach the tables under it, so a table of these steps' rows stands in for `nodes`.
    """
    chosen = f"step_id IN ({', '.join(str(step_id) for (step_id,) in side.rows(_LAST_STEPS))})"
    nodes = side.runs.db.arrow(f"FROM nodes WHERE {chosen}")
    return side.runs.db.rows(_WORK.format(chosen=chosen), nodes=nodes)


def _why_unlike(*sides: list[tuple[Any, ...]]) -> str | None:
    """Return why the two sides' counts do not cover the same ops, or None if they do."""
    if len({any(is_compiled for *_, is_compiled, _ in steps) for steps in sides}) > 1:
        return "XLA counted one side, and counts more ops than shapes tell"
    if len({any(uncounted for *_, uncounted in steps) for steps in sides}) > 1:
        return "one side has products or convolutions without a count"
    return None


def _differ(old: list[float], new: list[float], alpha: float) -> bool:
    """Return True if the counts lie well apart, or else if the rank test says so, as batches can vary in shape."""
    gap = max(min(old) - max(new), min(new) - max(old))
    return gap > max(max(old) - min(old), max(new) - min(new)) or p_value(old, new) <= alpha
