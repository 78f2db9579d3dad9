"""This module compares two databases, subject by subject."""

from collections.abc import Iterator, Sequence
from typing import get_args

import pyarrow as pa

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds, Verdict
from tfstats_arrow.answers.analyses.diff.log_changes import log_changes
from tfstats_arrow.answers.analyses.diff.program_changes import program_changes
from tfstats_arrow.answers.analyses.diff.sides import traced_runs
from tfstats_arrow.answers.analyses.diff.tensor_changes import LATEST_VERSIONS, tensor_changes
from tfstats_arrow.answers.analyses.diff.trace_changes import trace_changes
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.units import at_most
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error
from tfstats_arrow.schema.table import BOOL, FLOAT, INT, TEXT
from tfstats_arrow.views.accounts import By
from tfstats_arrow.views.hparams import Hparams, hparams_by_run

_LOSSES = """
    SELECT run, tag, if(shared_is_loss(tag) OR isnan(final_value), nan_step, NULL) AS nan_step FROM scalar_series
    WHERE shared_is_loss(tag) OR shared_is_gradient(tag) ORDER BY nan_step, run, tag"""
_MAX_SIDE_CHARS, _MOST_TOLD = 60, 5
SCHEMA = pa.schema(
    [(name, TEXT) for name in ("subject", "name", "metric")]
    + [(name, FLOAT) for name in ("base", "new", "delta", "relative_delta", "max_delta")]
    + [("moved", BOOL), ("reshaped", BOOL), ("verdict", TEXT), ("detail", TEXT), ("p_value", FLOAT)]
    + [("run", TEXT), ("series", TEXT), ("doubt", TEXT), ("explained_share", FLOAT), ("explanation", TEXT)]
    + [("label", TEXT), ("reason", TEXT), ("function", TEXT), ("source_file", TEXT), ("source_line", INT)]
)


def compare(base: Engine, new: Engine, thresholds: Thresholds, by: By = "line") -> pa.Table:
    """Return the table of `tfs.diff`. A subject has no rows if either side lacks what it compares."""
    changes = list(trace_changes(base, new, thresholds, by))
    if not (base.has("FROM nodes") and new.has("FROM nodes")):
        changes += program_changes(base, new, thresholds)
    of_logs = list(
        log_changes(base, new, thresholds, with_speed=not (base.has("FROM nodes") and new.has("FROM nodes")))
    )
    if any(change.subject == "step" and change.delta is not None for change in of_logs):  # it stands in for a profile
        changes = [change for change in changes if change.subject != "step"]
    elif changes:
        of_logs = [change for change in of_logs if change.subject != "step"]
    nans = list(_loss_changes(base, new))
    changes += [change for change in of_logs if not any(change.name == nan.name for nan in nans)]
    counts = [side.value(f"SELECT count(*) FROM {LATEST_VERSIONS}") for side in (base, new)]
    if changes and min(counts) and max(counts) > 1:  # a log folder, whose traces are what was asked about
        detail = "a side has several checkpoints; name one on each side to compare them"
        changes.append(Change("tensor", "all tensors", "l2_norm", "unknown", detail=detail))
    else:
        changes += tensor_changes(base, new)
    if not nans and all((change.doubt or "").endswith("has no timings") for change in changes):
        raise Error("there is nothing to compare: both sides need timings, logged curves, programs or a checkpoint")
    changes += [*nans, *_hparam_changes(base, new)]
    verdicts = get_args(Verdict)
    changes.sort(key=lambda change: (verdicts.index(change.verdict), -change.weight, change.subject, change.name))
    return pa.Table.from_pylist([vars(change) for change in changes], SCHEMA)


def _loss_changes(base: Engine, new: Engine) -> Iterator[Change]:
    """Yield a row for each loss that is NaN in the new files and not in the baseline.

    A loss is compared with that of the baseline's run of the same name, or else with those of all its runs.
    """
    if not new.has("FROM scalars WHERE isnan(value)"):
        return
    before = base.records(_LOSSES)
    told = set()
    for loss in new.records(_LOSSES):
        of_tag = [old for old in before if old["tag"] == loss["tag"]]
        olds = [old for old in of_tag if old["run"] == loss["run"]] or of_tag
        was_sound = bool(olds) and all(old["nan_step"] is None for old in olds)
        if was_sound and loss["nan_step"] is not None and loss["tag"] not in told:
            told.add(loss["tag"])
            detail = f"NaN at step {loss['nan_step']} of {loss['run']}"
            yield Change("scalar", loss["tag"], "value", "worse", detail=detail, weight=float("inf"))


def _hparam_changes(base: Engine, new: Engine) -> Iterator[Change]:
    """Yield a row for each hyperparameter that differs. Runs are paired as in `trace_changes`."""
    before, after = hparams_by_run(base), hparams_by_run(new)
    if not before or not after:
        return
    old_runs, new_runs = traced_runs(base) or list(before), traced_runs(new) or list(after)
    shared = [run for run in old_runs if run in new_runs]
    is_one_experiment = not shared or len(old_runs) == len(new_runs) == 1
    pairs = {None: (old_runs, new_runs)} if is_one_experiment else {run: ([run], [run]) for run in shared}
    for name, (olds, news) in pairs.items():
        yield from _changes(
            [before[run] for run in olds if run in before], [after[run] for run in news if run in after], name
        )


def _changes(before: Sequence[Hparams], after: Sequence[Hparams], run: str | None) -> Iterator[Change]:
    if not before or not after:
        return
    details = {}
    for name in sorted({name for hparams in (*before, *after) for name in hparams}):
        old, new = ({hparams.get(name, "(not logged)") for hparams in side} for side in (before, after))
        if old != new:
            details[name] = " to ".join(short(" or ".join(sorted(values)), _MAX_SIDE_CHARS) for values in (old, new))
    told = at_most(_MOST_TOLD, [f"{name} from {detail}" for name, detail in details.items()])
    for number, (name, detail) in enumerate(details.items()):
        explanation = None if number else f"Hyperparameters changed: {', '.join(told)}."
        yield Change("hparam", name, "value", "changed", detail=detail, run=run, explanation=explanation)
