"""This module finds the tensors that differ between two checkpoints, and by how much."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfstats_arrow.answers.analyses.diff.changes import Change, Verdict
from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import Error
from tfstats_arrow.formats.tensors.blocks import BLOCK_ELEMENTS, ElementStream, as_numpy, blocks
from tfstats_arrow.formats.tensors.checkpoint import Tensor
from tfstats_arrow.formats.tensors.open_checkpoint import first_paths
from tfstats_arrow.formats.tensors.stats import Moments
from tfstats_arrow.formats.tensors.values import Array

# A dataset keeps each version of a checkpoint that was saved over. The latest stands for it.
LATEST_VERSIONS = (
    "(FROM checkpoints QUALIFY checkpoint_id = max(checkpoint_id) OVER (PARTITION BY run, path) ORDER BY ALL)"
)
_UNLISTED, _DAMAGED = "a damaged checkpoint does not list it", "a damaged checkpoint may lack some of its tensors"
_UNREAD = "the values of some tensors cannot be read"
_ROOT = re.compile(r"^((state|params|model|trainable_variables)/)+")  # which a conversion often drops
_POSITION = re.compile(r"(^|/)vars/[^/]+$")


def tensor_changes(base: Engine, new: Engine) -> Iterator[Change]:
    """Yield a row for each tensor. Only tensors whose hashes differ are read a second time."""
    found = [_rows(side, LATEST_VERSIONS) for side in (base, new)]
    if not all(found):
        return
    for which, checkpoints in zip(("base", "new"), found, strict=True):
        if len(checkpoints) > 1:
            raise Error(f"the {which} side has {len(checkpoints)} checkpoints; name one: {first_paths(checkpoints)}")
    sides = list(zip((base, new), found, strict=True))
    before, after = _paired(
        *(_rows(side, f"tensor_stats WHERE checkpoint_id = {rows[0]['checkpoint_id']}") for side, rows in sides)
    )
    old, fresh = (side.values.checkpoints.get(rows[0]["checkpoint_id"]) for side, rows in sides)
    # Where a part of the list is lost, a tensor that is not in it may be there all the same.
    gaps = {"added": not found[0][0]["is_complete"], "removed": not found[1][0]["is_complete"]}
    with RangeReader() as old_reader, RangeReader() as new_reader:
        for key in before | after:
            change = _judge(before.get(key), after.get(key))
            if gaps.get(change.verdict):
                change = replace(change, verdict="unknown", detail=_UNLISTED, doubt=_DAMAGED)
            elif (
                old
                and fresh
                and change.verdict in ("worse", "changed", "better")
                and _are_comparable(before, after, key)
            ):
                one, other = old.checkpoint.tensors[before[key]["name"]], fresh.checkpoint.tensors[after[key]["name"]]
                change = _measured(change, _differences(one, other, old_reader, new_reader))
            yield change


def _rows(side: Engine, table: str) -> list[Record]:
    return list(side.arrow(f"FROM {table}").to_pylist())


def _paired(old: list[Record], new: list[Record]) -> tuple[dict[str, Record], dict[str, Record]]:
    """Return each side's rows keyed by name, by label or by its parts alone, whichever pairs the most weights.

    A Keras file's names are positions, so they differ between formats, and shift when a layer is put in.
    """

    def pairs(sides: list[dict[str, Record]]) -> int:
        ones, others = ({key for key, row in side.items() if row["role"] == "weight"} for side in sides)
        return len(ones & others) if [*map(len, sides)] == [len(old), len(new)] else -1

    by_position = all(_POSITION.search(row["name"]) for row in old + new)
    is_shifted = by_position and {row["name"] for row in old} != {row["name"] for row in new}
    columns = ("label", "name") if is_shifted else ("name", "label")
    ways = [[{row[column]: row for row in side} for side in (old, new)] for column in columns]
    ways.append([{_ROOT.sub("", row["label"].replace(".", "/")): row for row in side} for side in (old, new)])
    before, after = max(ways, key=pairs)
    return before, after


def _are_comparable(before: dict[str, Record], after: dict[str, Record], key: str) -> bool:
    """Return True if both sides have this tensor, as numbers of the same shape."""
    pair = [side[key] for side in (before, after) if key in side]
    numeric = len(pair) == 2 and all(row["nan_count"] is not None and row["shape"] is not None for row in pair)
    return numeric and pair[0]["shape"] == pair[1]["shape"]


def _judge(old: Record | None, new: Record | None) -> Change:
    latest = new or old or {}
    norms = old["l2_norm"] if old else None, new["l2_norm"] if new else None
    change = Change("tensor", latest["name"], "l2_norm", "same", *norms, label=latest["label"])
    if not old or not new:
        verdict: Verdict = "removed" if old else "worse" if latest["nan_count"] else "added"
        detail = f"added with {latest['nan_count']:,} NaN" if verdict == "worse" else _type_and_shape(latest)
        return replace(change, verdict=verdict, detail=detail, weight=latest["num_elements"] or 0)
    details = (
        [] if _type_and_shape(old) == _type_and_shape(new) else [f"{_type_and_shape(old)} to {_type_and_shape(new)}"]
    )
    change = replace(change, reshaped=old["shape"] != new["shape"], detail="".join(details) or None)
    if None in (old["content_hash"], new["content_hash"]):
        return replace(
            change, verdict="unknown", detail="; ".join([*details, "its values cannot be read"]), doubt=_UNREAD
        )
    if old["content_hash"] == new["content_hash"] and not details:
        zero = None if old["nan_count"] is None else 0.0
        return replace(change, delta=zero, relative_delta=zero, max_delta=zero)
    (old_nans, old_infs), (nans, infs) = ((row["nan_count"] or 0, row["inf_count"] or 0) for row in (old, new))
    if old_nans != nans:
        details.append(f"{old_nans:,} to {nans:,} NaN")
    if old_infs != infs:
        details.append(f"{old_infs:,} to {infs:,} infinite")
    gained = max(nans - old_nans, nans + infs - old_nans - old_infs)
    change = replace(change, detail="; ".join(details) or None)
    if gained > 0:
        return replace(change, verdict="worse", weight=gained)
    return replace(change, verdict="better" if nans + infs < old_nans + old_infs else "changed")


def _type_and_shape(row: Record) -> str:
    return f"{row['dtype']}{'' if row['shape'] is None else row['shape']}"


def _differences(old: Tensor, new: Tensor, old_reader: RangeReader, new_reader: RangeReader) -> Iterator[Array]:
    cursors = ElementStream(blocks(old, old_reader)), ElementStream(blocks(new, new_reader))
    for at in range(0, old.count, BLOCK_ELEMENTS):
        count = min(BLOCK_ELEMENTS, old.count - at)
        one, other = as_numpy(cursors[0].take(count), old), as_numpy(cursors[1].take(count), new)
        if one.dtype == other.dtype and one.dtype.kind in "iu":  # float64 would round large neighbours together
            yield np.maximum(one, other).astype(np.uint64) - np.minimum(one, other).astype(np.uint64)
        else:
            with np.errstate(all="ignore"):
                difference = np.subtract(other, one, dtype=np.result_type(one, other, np.float64))
            yield difference
    for cursor in cursors:
        cursor.finish()


def _measured(change: Change, differences: Iterator[Array]) -> Change:
    """Return the change with the norm and the maximum of the differences, over the elements finite on both sides."""
    moments = Moments()
    for block in differences:
        moments.add(block)
    if not moments.count:
        return change
    relative = moments.norm / change.base if change.base else None
    weight = change.weight if change.verdict == "worse" else math.inf if relative is None else relative
    largest = max(abs(moments.low), abs(moments.high))
    return replace(change, delta=moments.norm, relative_delta=relative, max_delta=largest, weight=weight)
