"""This module tells the story of a NaN: the first scalar that shows it, and the first checkpoint that holds it."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.queries import equals, literal, one_of
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.decode.files.listing import natural_order
from tfstats_arrow.engine.engine import Engine, Record

_MOST_NAMED, _MAX_NAME_CHARS = 3, 120
_BEST_SO_FAR = re.compile(r"(?i)best|lowest|(^|[^a-z])min([^a-z]|$)")

# Each scalar that is not finite somewhere. `begin` is its first such value, and `before` the one that precedes that.
_SCALARS = """
    WITH ordered AS (
        SELECT run, tag, source_id, wall_time_ns, value,
               {{'step': step, 'value': value, 'time': wall_time_ns}} AS point,
               row_number() OVER in_order AS place, lag(point) OVER in_order AS previous
        FROM scalars WHERE {runs} AND {tags} AND NOT is_superseded
        WINDOW in_order AS (PARTITION BY run, tag ORDER BY step, wall_time_ns, scalar_id)),
    told AS (
        SELECT run, tag, shared_is_loss(tag) AS is_loss, count(*) AS num_values, arg_max(point, place) AS last,
               count(*) FILTER (NOT isfinite(value)) AS num_bad, min(point.step) FILTER (isnan(value)) AS nan_step,
               arg_min({{'place': place, 'begin': point, 'before': previous, 'source_id': source_id,
                         'wall_time_ns': wall_time_ns}}, place) FILTER (NOT isfinite(value)) AS first
        FROM ordered GROUP BY run, tag HAVING num_bad > 0)
    SELECT run, tag, is_loss, num_values, num_bad, nan_step, last, first.begin, first.before, path,
           first.place + num_bad > num_values AS lasts, shared_is_gradient(tag) AND run IN (
               SELECT run FROM scalar_series JOIN shared_ranked_tags USING (run, tag)
               WHERE {runs} AND class = 1 AND place = 1 AND final_value = 0
           ) AS stops_learning
    FROM told JOIN (SELECT source_id, path FROM sources) s ON s.source_id = first.source_id
    ORDER BY run, first.wall_time_ns, first.begin.step, tag"""

_CHECKPOINTS = """
    SELECT c.run, path, checkpoint_name(path) AS name, c.step, checkpoint_id,
           is_complete AND count(content_hash) = count(tensor_id) AS is_whole,
           coalesce(sum(inf_count) FILTER (role = 'weight'), 0) AS infinities, coalesce(sum(nan_count), 0) AS nans,
           count(*) FILTER (role = 'weight') AS weights
    FROM checkpoints c LEFT JOIN tensor_stats USING (checkpoint_id)
    WHERE c.run IN (SELECT run FROM tensor_stats WHERE nan_count > 0)
    GROUP BY c.run, path, c.step, checkpoint_id, is_complete"""
_TENSORS = """
    SELECT s.label, s.role, scope, nan_count, s.num_elements, s.shape, nan_start, nan_end
    FROM tensor_stats s JOIN tensors USING (tensor_id)
    WHERE s.checkpoint_id = ? AND nan_count > 0 ORDER BY nan_count / s.num_elements DESC, s.label"""


class Story(NamedTuple):
    run: str
    path: str
    text: str
    query: str
    is_harm: bool = True


def of_scalars(db: Engine) -> Iterator[Story]:
    """Yield a story for each run with scalars that are not finite. It is of the harmful ones, if there are any."""
    suspects = db.rows("SELECT DISTINCT run, tag FROM scalars WHERE NOT isfinite(value)")
    if not suspects:
        return
    runs, tags = zip(*suspects, strict=True)
    found = db.records(_SCALARS.format(runs=one_of("run", runs), tags=one_of("tag", tags)))
    harmed_runs = {row["run"] for row in found if _shows_harm(row)}
    for run, rows in groupby(found, lambda row: row["run"]):
        scalars = list(rows)
        # Keras logs one training as two runs.
        follows_training = (
            run.rpartition("/")[2] == "validation" and run.removesuffix("validation") + "train" in harmed_runs
        )
        if run not in harmed_runs:
            yield _scalar_story(scalars)._replace(is_harm=False)
        elif not follows_training:
            yield _scalar_story([row for row in scalars if _shows_harm(row)])


def _shows_harm(scalar: Record) -> bool:
    """Return True if a loss is NaN or stays infinite, or another scalar has a NaN and never recovers.

    Other scalars are often not finite for a while: a precision before the first hit, or a scaled gradient's norm.
    That norm is harmful from the start if the loss is 0, which is how Hugging Face's Trainer logs a NaN.
    """
    broke_for_good = scalar["lasts"] and scalar["before"] is not None
    if scalar["is_loss"]:
        # The best loss so far begins as infinite, and stays so until there is one.
        was_never_finite = scalar["lasts"] and scalar["num_values"] > 1 and not _BEST_SO_FAR.search(scalar["tag"])
        return bool(scalar["nan_step"] is not None or broke_for_good or was_never_finite)
    return bool((broke_for_good or (scalar["lasts"] and scalar["stops_learning"])) and scalar["nan_step"] is not None)


def _scalar_story(scalars: Sequence[Record]) -> Story:
    """Return a message about the scalar that first became NaN or infinite, with a query for its values.

    If several did so in the same step, a loss is preferred. `scalars` must be in order of time, since each tag has its
    own steps.
    """
    together = [row for row in scalars if row["begin"]["step"] == scalars[0]["begin"]["step"]]
    first = next((row for row in together if row["is_loss"]), scalars[0])
    begin, before, last = first["begin"], first["before"], first["last"]
    text = f"{short(first['tag'], _MAX_NAME_CHARS)} is {_spelt(begin['value'])}"
    text += (
        f" from step {begin['step']} on"
        if first["lasts"] and first["nan_step"] in (None, begin["step"])
        else f" at step {begin['step']}"
    )
    if first["nan_step"] not in (None, begin["step"]):
        text += f", and NaN at step {first['nan_step']}"
    if before and (before["time"] or 0) > (begin["time"] or math.inf) and first["lasts"]:
        text += f". That was an earlier job, and a later one has come only as far as step {before['step']}."
    else:
        text += (
            f"; at step {before['step']} it was {_spelt(before['value'])}." if before else "; it has no earlier value."
        )
    if first["stops_learning"]:
        text += " The loss is 0, so nothing is learned."
    if not first["lasts"]:
        text += f" Of its {first['num_values']:,} values, {first['num_values'] - first['num_bad']:,} are finite"
        text += f", and the last is {_spelt(last['value'])}."
    if others := [row["tag"] for row in scalars if row is not first]:
        text += f" Also not finite: {_named(others)}."
    query = (
        f"SELECT step, value FROM scalars WHERE run = {literal(first['run'])} AND {equals('tag', first['tag'])}"
        f" AND step >= {(before or begin)['step']} AND NOT is_superseded ORDER BY step"
    )
    return Story(first["run"], first["path"], text, query)


def _spelt(value: float) -> str:
    if math.isfinite(value):
        return f"{value:.4g}"
    return "NaN" if math.isnan(value) else "infinite"


def of_checkpoints(db: Engine) -> Iterator[Story]:
    """Yield a story for each series of checkpoints that holds a NaN. This reads every value."""
    if not db.has("FROM tensor_stats WHERE nan_count > 0"):
        return
    series: dict[tuple[str, str], list[Record]] = {}
    for checkpoint in db.records(_CHECKPOINTS):
        series.setdefault((checkpoint["run"], _series_name(checkpoint)), []).append(checkpoint)
    for _, checkpoints in sorted(series.items()):
        checkpoints.sort(key=lambda each: (each["step"], natural_order(each["path"]), each["checkpoint_id"]))
        _number_versions(checkpoints)
        if any(checkpoint["nans"] for checkpoint in checkpoints):
            yield _checkpoint_story(db, checkpoints)


def _number_versions(checkpoints: Sequence[Record]) -> None:
    """Add a number to the name of each checkpoint that a dataset has several versions of. They come in order."""
    for _, same_path in groupby(checkpoints, lambda checkpoint: checkpoint["path"]):
        versions = list(same_path)
        for number, checkpoint in enumerate(versions if len(versions) > 1 else [], 1):
            checkpoint["name"] += f" (version {number})"


def _series_name(checkpoint: Record) -> str:
    """Return a checkpoint's name without its numbers, among which Keras can put a loss.

    A checkpoint without a step is a series of its own, so it gets its path.
    """
    if checkpoint["step"] is None:
        return str(checkpoint["path"])
    return re.sub(r"\.?orbax-checkpoint-tmp|-?(\d[\d.]*|nan|inf)\.?", "", checkpoint["name"])


def _checkpoint_story(db: Engine, checkpoints: Sequence[Record]) -> Story:
    place = next(place for place, checkpoint in enumerate(checkpoints) if checkpoint["nans"])
    earlier, first, later = checkpoints[:place], checkpoints[place], checkpoints[place + 1 :]
    tensors = db.records(_TENSORS, [first["checkpoint_id"]])
    name = f"Step {first['name']}" if first["name"].isdigit() else first["name"]
    text = f"{name} {'is the first checkpoint with' if len(checkpoints) > 1 else 'has'} NaNs,"
    text += f" {_where_in(tensors, first['weights'])}.{_slice_of(tensors)}"
    # A mask is infinite from the start, but a weight that has become so is no place to go on from.
    sound = [each for each in earlier if each["is_whole"] and each["infinities"] <= checkpoints[0]["infinities"]]
    if sound:
        text += f" The last sound one before it is {sound[-1]['name']}."
    elif len(checkpoints) > 1:
        text += " There is no sound one before it."
    if recovered := [each for each in later if each["is_whole"] and not each["nans"]]:
        text += f" The later {recovered[-1]['name']} has none."
    query = (
        "SELECT step, label, role, nan_count, num_elements, nan_start, nan_end FROM tensor_stats"
        f" WHERE run = {literal(first['run'])} AND nan_count > 0 ORDER BY step, label"
    )
    return Story(first["run"], first["path"], text, query)


def _where_in(tensors: Sequence[Record], all_weights: int) -> str:
    """Return a phrase that names the tensors with NaNs.

    An optimiser's slots only echo the weights, so they are named only if the weights are still sound.
    """
    weights = [tensor for tensor in tensors if tensor["role"] == "weight"]
    if len(shown := weights or tensors) == 1:
        (only,) = shown
        where = f"in {_named([only['label']])} ({only['nan_count']:,} of {counted(only['num_elements'], 'value')})"
    elif len(shown) <= _MOST_NAMED or not weights:
        where = f"in {_named([tensor['label'] for tensor in shown])}"
    else:
        layers = list(dict.fromkeys(tensor["scope"] or tensor["label"] for tensor in weights))
        where = f"in {len(weights):,} of its {all_weights:,} weights, those of {_named(layers)}"
        if len(layers) > 1:
            where += ", so it cannot tell in which they began"
    return where if weights or not all_weights else f"{where} but in no weight"


def _slice_of(tensors: Sequence[Record]) -> str:
    """Return a sentence on the slice that holds a tensor's NaNs, which tells the layer where layers are stacked."""
    weights = [tensor for tensor in tensors if tensor["role"] == "weight"] or tensors
    for tensor in sorted(weights, key=lambda tensor: -len(tensor["shape"])):
        sides = list(zip(tensor["nan_start"] or [], tensor["nan_end"] or [], tensor["shape"], strict=False))
        if len(sides) > 1 and any(end - start < length for start, end, length in sides):
            ranges = (
                ":" if end - start == n else f"{start}:{end}" if end - start > 1 else str(start)
                for start, end, n in sides
            )
            whose = f"In {_named([tensor['label']])} they" if len(weights) > 1 else "They"
            return f" {whose} lie within [{', '.join(ranges)}], of the shape {tensor['shape']}."
    return ""


def _named(names: Sequence[str]) -> str:
    shown = [short(name, _MAX_NAME_CHARS) for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        shown.append(f"{len(names) - _MOST_NAMED:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
