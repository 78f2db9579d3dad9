"""This module compares the times and the work of two runs, and explains the change in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from tfstats_arrow.answers.analyses.diff.cause_changes import compile_changes, wall_clock_change, with_causes
from tfstats_arrow.answers.analyses.diff.changes import NOUNS, Change, Part, Thresholds
from tfstats_arrow.answers.analyses.diff.judging import judged_total, measured, p_value, unjudged
from tfstats_arrow.answers.analyses.diff.memory_changes import memory_changes
from tfstats_arrow.answers.analyses.diff.node_changes import node_changes, stepless_direction
from tfstats_arrow.answers.analyses.diff.samples import Samples, marks_steps, measure, series_of, traced_runs
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

# Counting costs more than all the rest of a diff, and most runs do the same work in every step.
_LAST_STEPS = "SELECT step_id FROM kept ORDER BY step_id DESC LIMIT 16"
_WORK = """
    SELECT sum(flops)::DOUBLE, sum(accessed_bytes)::DOUBLE, bool_or(basis IN ('compiler', 'program')),
           count(*) FILTER (is_uncounted)
    FROM shared_flops_with_gaps WHERE {chosen} GROUP BY step_id HAVING count(flops) + count(accessed_bytes) > 0"""
_MEASURES = (("FLOPs", "flops"), ("bytes accessed", "accessed_bytes"))  # the name and the metric of each column
_MOST_NAMED, _LEAST_NAMED_SHARE = 3, 0.05
_LEAST_VOTING_SHARE = 0.01  # of the time of all ops; smaller nodes are mostly noise
_ALIKE = 2.5  # a node changed like the rest if its change is within this factor of theirs


def trace_changes(base: Engine, new: Engine, thresholds: Thresholds, by: Part) -> Iterator[Change]:
    """Yield the changes in time, work and memory.

    Runs of the same name are paired. If there are none, each side's runs are repeats of one experiment.
    """
    old_runs, new_runs = traced_runs(base), traced_runs(new)
    if not old_runs or not new_runs:
        return
    shared = [run for run in old_runs if run in new_runs]
    if not shared or len(old_runs) == len(new_runs) == 1:
        yield from _by_series(base, old_runs, new, new_runs, thresholds, by)
        return
    for run in shared:
        changes = _by_series(base, [run], new, [run], replace(thresholds, alpha=thresholds.alpha / len(shared)), by)
        yield from (replace(change, run=run) for change in changes)
    for run in sorted({*old_runs, *new_runs} - {*shared}):
        yield Change("step", "step", "dur_ns", "added" if run in new_runs else "removed", run=run)


def _by_series(
    base: Engine, old_runs: list[str], new: Engine, new_runs: list[str], thresholds: Thresholds, by: Part
) -> Iterator[Change]:
    """Yield the changes of each series of steps separately.

    Pooled with the steps of evaluation, those of training can get much slower and not move the ranks enough.
    """
    stepless = [(side, runs) for side, runs in ((base, old_runs), (new, new_runs)) if not marks_steps(side, runs)]
    if stepless:
        side, runs = stepless[0]
        doubt = "a side marks no steps, so only its nodes are compared, execution by execution"
        yield unjudged("step", f"{doubt}. {advice.STEPS.how(side, runs[0])}")
    before, after = series_of(base, old_runs), series_of(new, new_runs)
    shared = [series for series in before if series in after] if max(len(before), len(after)) > 1 else []
    each = replace(thresholds, alpha=thresholds.alpha / max(len(shared), 1))
    for series in [*shared] if shared else [None]:
        old = measure(base, old_runs, series, each.warmup, by, by_execution=bool(stepless))
        changes = _changes(old, measure(new, new_runs, series, each.warmup, by, by_execution=bool(stepless)), each)
        yield from changes if series is None else (replace(change, series=series) for change in changes)
    for series in sorted({*before} ^ {*after}) if shared else []:
        yield Change("step", "step", "dur_ns", "added" if series in after else "removed", series=series)


def _changes(old: Samples, new: Samples, thresholds: Thresholds) -> Iterator[Change]:
    if not old.nodes or not new.nodes:
        yield unjudged("step", "a side has no step in which an op ran")
        return
    if old.sample == "steps":
        yield from _step_changes(old, new, thresholds)
    else:
        yield from node_changes(old, new, thresholds, stepless_direction(old, new))
    yield from memory_changes(old, new, thresholds)


def _step_changes(old: Samples, new: Samples, thresholds: Thresholds) -> Iterator[Change]:
    step, all_ops, nodes = judged_times(old, new, thresholds)
    work = list(_work_changes(old, new, thresholds))
    if all_ops.is_worse_or_better:
        all_ops = replace(all_ops, explanation=_explained_by_machine(old, new, work) or _explained_by_nodes(nodes))
    yield from (all_ops, *nodes, *compile_changes(old, new))
    # A row that says that the work is the same is worth showing only if a time changed.
    time_changed = step.is_worse_or_better or all_ops.is_worse_or_better
    yield from (change for change in work if change.verdict != "same" or time_changed)
    if wall_clock := wall_clock_change(old, new, step, replace(thresholds, alpha=thresholds.alpha / 2)):
        yield step
    yield from with_causes(old, new, wall_clock or step)


def judged_times(old: Samples, new: Samples, thresholds: Thresholds) -> tuple[Change, Change, list[Change]]:
    """Return the judged changes in the time of a step, of all its ops, and of each node."""
    of_totals, total = replace(thresholds, alpha=thresholds.alpha / 2), median(old.op_ns or [0])
    step = judged_total("step", old.step_ns, new.step_ns, total, of_totals)
    all_ops = judged_total("all ops", old.op_ns, new.op_ns, total, of_totals)
    direction = next((each.delta or 0 for each in (all_ops, step) if each.is_worse_or_better), 0)
    return step, all_ops, node_changes(old, new, thresholds, direction)


def _work_changes(old: Samples, new: Samples, thresholds: Thresholds) -> Iterator[Change]:
    """Yield the changes in a step's FLOPs and bytes. There is no row for a count that a side lacks."""
    if not (of_old := _work(old)):
        return
    sides = of_old, _work(new)
    doubt = _why_unlike(*sides)
    for column, (name, metric) in enumerate(_MEASURES):
        before, after = ([step[column] for step in steps if step[column]] for steps in sides)
        if not before or not after:
            continue
        change = measured("step", name, metric, median(before), median(after), median(before))
        if doubt:
            yield replace(change, verdict="unknown", detail=doubt)
        elif not change.delta or not _differ(before, after, thresholds.alpha):
            yield change
        elif thresholds.max_work_growth is not None and (change.relative_delta or 0) > thresholds.max_work_growth:
            yield replace(change, verdict="worse")
        else:
            yield replace(change, verdict="changed")


def _work(side: Samples) -> list[tuple[Any, ...]]:
    """Return the FLOPs and bytes of each of a side's last steps, and how they were counted.

    A filter on `flops` does not reach the tables under it, so a table of these steps' rows stands in for `nodes`.
    """
    chosen = f"step_id IN ({', '.join(str(step_id) for (step_id,) in side.rows(_LAST_STEPS))})"
    nodes = side.db.arrow(f"FROM nodes WHERE {chosen}")
    return side.db.rows(_WORK.format(chosen=chosen), nodes=nodes)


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


def _explained_by_nodes(nodes: Sequence[Change]) -> str | None:
    """Return sentences on the few nodes that explain most of the change, and on the rest. They add up to 100%."""
    shares = {node.name: node.explained_share for node in nodes if node.explained_share is not None}
    if not shares:
        return None
    noun = NOUNS[nodes[0].subject]
    if renamed := _renaming_hint(nodes):
        return renamed
    changed = [node.name for node in nodes if node.verdict != "same" and shares[node.name] >= _LEAST_NAMED_SHARE]
    named = {name: round(100 * shares[name]) for name in sorted(changed, key=shares.__getitem__)[::-1][:_MOST_NAMED]}
    others = [share for name, share in shares.items() if name not in named]
    spread = f"spread over {counted(len(others), noun)}, of which the largest has {max(others, default=0):.0%}"
    if not named:
        return (
            f"No large {noun} changed clearly enough to be judged. The change in the mean time of all ops is {spread}."
        )
    (first, percent), *more = ((short(name, 200), percent) for name, percent in named.items())
    text = f"Of the change in the mean time of all ops, {first} explains {percent}%"
    text += "".join(f", {name} {percent}%" for name, percent in more)
    rest = 100 - sum(named.values())
    if rest > 0 and others:
        return f"{text}. The other {rest}% is {spread}."
    if rest < 0 and others:
        return f"{text}. The other {noun}s went the opposite way, and take back {-rest}%."
    return f"{text}."


def _renaming_hint(nodes: Sequence[Change]) -> str | None:
    """Return advice to compare by layer or op type, if most of the time is in names that only one side has.

    A node's share of the change then only says how long it takes.
    """
    old_ns, new_ns = (sum(getattr(node, side) or 0 for node in nodes) for side in ("base", "new"))
    gone = sum(node.base or 0 for node in nodes if node.verdict == "removed")
    come = sum(node.new or 0 for node in nodes if node.verdict == "added")
    if gone <= old_ns / 2 or come <= new_ns / 2:
        return None
    by = nodes[0].subject
    others = " or ".join(f"--by {part}" for part in ("layer", "op") if part != by)
    return (
        f"Most of the time is in {NOUNS[by]}s that only one side has. If they were renamed or compiled, try {others}."
    )


def _explained_by_machine(old: Samples, new: Samples, work: Sequence[Change]) -> str | None:
    """Return a sentence on the likely cause if all ops changed alike, and otherwise None.

    The sentence speaks only of the ops, as the step may have changed for another cause.
    """
    if (growth := _common_growth(old, new)) is None:
        return None
    text = f"The ops all {'slowed' if growth > 0 else 'sped up'} alike"
    if changed := [row.name for row in work if row.verdict in ("changed", "worse")]:
        return f"{text}, and a step's {' and '.join(changed)} changed too."
    if same := [row.name for row in work if row.verdict == "same"]:
        return f"{text}, and a step's {' and '.join(same)} did not change, so the machine is the likely cause of that."
    return f"{text}. With no FLOPs to compare, that can be the machine, or a batch of another size."


def _common_growth(old: Samples, new: Samples) -> float | None:
    """Return the share by which most nodes grew, or None unless that accounts for nearly all of the change.

    Op types vote as well as nodes, since a library that slows all convolutions is no slower machine.
    """
    before, after = ({name: node.median or 0 for name, node in side.nodes.items()} for side in (old, new))
    whole = sum(before.values())
    growths = {name: after.get(name, 0) / ns - 1 for name, ns in before.items() if ns > _LEAST_VOTING_SHARE * whole}
    if len(growths) < 3 or not (usual := median(growths.values())):
        return None
    is_alike = {name: 1 / _ALIKE <= growth / usual <= _ALIKE for name, growth in growths.items()}
    by_op = defaultdict(list)
    for name, vote in is_alike.items():
        by_op[old.nodes[name].ops].append(vote)
    ops_agree = [2 * sum(votes) >= len(votes) for votes in by_op.values()]
    if any(3 * sum(votes) < 2 * len(votes) for votes in (list(is_alike.values()), ops_agree)):
        return None
    # What nodes gained beyond that, or moved the other way. The small and the new ones count too.
    gains = ((after.get(name, 0) - before.get(name, 0), before.get(name, 0)) for name in before | after)
    beyond = sum(max(gain / usual - _ALIKE * ns, -gain / usual, 0) for gain, ns in gains)
    return usual if beyond <= 0.1 * (sum(after.values()) - whole) / usual else None
