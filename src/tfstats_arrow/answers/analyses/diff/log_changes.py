"""This module compares two runs by their logs: their speed, and their loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfstats_arrow.answers.analyses.diff.changes import SIGNS, USUAL_DRIFT, Change, Thresholds, measured, unjudged
from tfstats_arrow.answers.analyses.diff.judging import cycle_of, in_cycles, usual_change
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.units import duration
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.curves import Logged, kept_values, logged_runs, median, validations
from tfstats_arrow.views.log_speed import intervals_of, speed_of
from tfstats_arrow.views.loss_events import event_of

_STANDARD_ERRORS, _FEWEST_FOR_MEANS = 3.5, 8
_LEAST_LOSS_CHANGE = 0.05
_TAGS = "SELECT DISTINCT tag FROM scalars WHERE step > 0 AND tag IS NOT NULL"


def log_changes(base: Engine, new: Engine, thresholds: Thresholds, *, with_speed: bool) -> Iterator[Change]:
    """Yield the changes in speed and loss. Runs are paired as in `trace_changes`."""
    # Each tag counts its own steps, such as batches or epochs, so both sides must go by the same.
    old_tags, new_tags = ({tag for (tag,) in side.rows(_TAGS)} for side in (base, new))
    among = sorted(old_tags & new_tags) or None
    clock = (
        base.value("SELECT mode(clock ORDER BY clock) FROM shared_telling_tags(?, NULL)", [among]) if among else None
    )
    before, after = ({each.tags["run"]: each for each in logged_runs(side, among, clock)} for side in (base, new))
    repeated = validations(before) | validations(after)
    shared = [run for run in before if run in after]
    pairs: dict[str | None, tuple[list[Logged], list[Logged]]] = {run: ([before[run]], [after[run]]) for run in shared}
    if before and after and (not shared or len(before) == len(after) == 1):
        olds, news = ([each for run, each in side.items() if run not in repeated] for side in (before, after))
        pairs = {None: (olds, news)}
    timed = [run for run in pairs if run not in repeated] or [*pairs]
    for run, (olds, news) in pairs.items():
        changes = [*(_speed(olds, news, thresholds) if with_speed and run in timed else []), *_loss(olds, news)]
        yield from (replace(change, run=run) for change in changes)


def _speed(olds: Sequence[Logged], news: Sequence[Logged], thresholds: Thresholds) -> Iterator[Change]:
    sides = [[found for each in side if (found := intervals_of(each))] for side in (olds, news)]
    if not all(sides):
        yield unjudged("a side's log has no wall times to go by, and no step time whose tag names its unit")
        return
    skipped = [slice(min(thresholds.warmup, min(len(each.step) for each in side) - 1), None) for side in sides]
    (old, old_steps), (new, new_steps) = (
        [
            np.concatenate([column[rows] for column in columns])
            for columns in zip(*((each.step_ns, each.steps) for each in side), strict=True)
        ]
        for side, rows in zip(sides, skipped, strict=True)
    )
    old_ns, new_ns = float(np.average(old, weights=old_steps)), float(np.average(new, weights=new_steps))
    least = (thresholds.min_change + USUAL_DRIFT) * old_ns  # a log cannot show what the machine did
    cycle = cycle_of(old, new)
    samples = in_cycles(old, cycle), in_cycles(new, cycle)
    usual = usual_change(*samples, least, thresholds.alpha, trusts_few=True, noun="logged values")
    sign = int(np.sign(new_ns - old_ns)) if abs(new_ns - old_ns) >= least else 0
    speeds = [speed_of(side[0], []) or {} for side in (olds, news)]
    # Stalls widen the error of a mean, but those that come regularly are no chance.
    stalls_more = sign and speeds[sign > 0].get("period_steps")
    is_shown = sign and (usual.sign == sign or stalls_more or _means_differ(*samples))
    doubt = None if is_shown else usual.doubt
    explanation = "That is by the logs' wall times."
    if any(each.earlier_files for each in (*olds, *news)):
        explanation += " Of several trainings in one folder, only the latest counts."
    if is_shown and sign > 0 and (speed := speeds[1]).get("slow_step") is not None:
        explanation += f" From step {speed['slow_step']} on, a step takes {duration(speed['after_ns'])}."
    elif is_shown and sign > 0 and stalls_more:
        explanation += f" The run stalls every {speeds[1]['period_steps']:,} steps."
    yield replace(
        measured("step", "step", "dur_ns", old_ns, new_ns, old_ns),
        verdict="unknown" if doubt else SIGNS[sign if is_shown else 0],
        p_value=usual.p_value,
        doubt=doubt,
        detail=doubt,
        explanation=explanation,
    )


def _means_differ(old: Vector, new: Vector) -> bool:
    if min(len(old), len(new)) < _FEWEST_FOR_MEANS:
        return False
    error = math.sqrt(old.var(ddof=1) / len(old) + new.var(ddof=1) / len(new))
    return bool(abs(new.mean() - old.mean()) > _STANDARD_ERRORS * error)


def _loss(olds: Sequence[Logged], news: Sequence[Logged]) -> Iterator[Change]:
    """Yield a row on the main loss, over the last tenth of the steps that both sides reached.

    Another seed gives another loss, so only one that has blown up is worse.
    """
    tag = news[0].tags["loss"]
    sides = [[each for each in side if each.jobs("loss") and each.tags["loss"] == tag] for side in (olds, news)]
    curves = [[curve for each in side if len((curve := kept_values(each.jobs("loss")))[0])] for side in sides]
    if not all(curves):
        return
    last = min(int(steps.max()) for side in curves for steps, _ in side)
    first = last - (last - max(int(steps.min()) for side in curves for steps, _ in side)) // 10
    old, new = (
        np.concatenate([values[(steps >= first) & (steps <= last)] for steps, values in side]) for side in curves
    )
    events = ([event for each in side if (event := event_of(each))] for side in sides)
    was_blown, blown = ([event["tag"] for event in side if event["kind"] == "blow_up"] for side in events)
    if blown and not was_blown:
        yield Change("scalar", blown[0], "value", "worse", detail="it has blown up", weight=math.inf)
    elif len(old) and len(new):
        change = measured("scalar", tag, "value", median(old), median(new), abs(median(old)))
        is_apart = min(len(old), len(new)) < _FEWEST_FOR_MEANS or _means_differ(old, new)
        has_changed = is_apart and change.weight >= _LEAST_LOSS_CHANGE
        detail = f"at step {last}" if first == last else f"the median of steps {first} to {last}"
        change = replace(change, verdict="same", detail=detail, weight=0)
        told = f"{short(tag, 60)} is {median(new):.4g} by step {last}, against {median(old):.4g}."
        yield replace(change, verdict="changed", explanation=told) if has_changed else change
