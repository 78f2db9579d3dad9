"""This module lists what held one peak: by op and by layer, which cover it in a few rows, and then by node."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.blocks.model import ShownTable, top
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.engine.engine import Engine, Record

_GROUPED = """
    SELECT {key}, count(*) AS nodes, sum(held_bytes)::BIGINT AS held_bytes, sum(peak_share) AS peak_share
    FROM memory_holders WHERE {place} GROUP BY ALL ORDER BY held_bytes DESC, 1"""
_NODES = """
    SELECT name, op, held_bytes, peak_share FROM memory_holders
    WHERE {place} ORDER BY held_bytes DESC, name"""
_BACKWARD_SHARE = "SELECT sum(peak_share) FILTER (is_backward(name)) FROM memory_holders WHERE {place}"
_ROWS = 6
_LEAST_TOLD_SHARE = 0.01
_NO_LAYER = "(in no layer)"
_LAYER = f"coalesce(layer_of(name), '{_NO_LAYER}') AS layer"


def grouped(db: Engine, peak: Record) -> Iterator[ShownTable]:
    by_op = _top(db, peak, "by op", _GROUPED, "nodes held_bytes peak_share", key="op")
    if (backward := db.value(_BACKWARD_SHARE.format(place=place_of_peak(peak))) or 0) >= _LEAST_TOLD_SHARE:
        note = f"The backward pass made {backward:.0%} of it, and the forward pass and other work {1 - backward:.0%}."
        by_op = replace(by_op, note=note)
    if any(op for op, *_ in by_op.rows):
        yield by_op
    by_layer = _top(db, peak, "by layer", _GROUPED, "nodes held_bytes peak_share", key=_LAYER)
    if any(layer != _NO_LAYER for layer, *_ in by_layer.rows):
        yield by_layer


def nodes(db: Engine, peak: Record) -> ShownTable:
    return _top(db, peak, "by node", _NODES, "held_bytes peak_share")


def _top(db: Engine, peak: Record, grouping: str, query: str, adds_up: str, **parts: str) -> ShownTable:
    where = f" on {peak['device']}" if peak["device"] else ""
    title = f"What held the peak{where}, {grouping}"
    return top(db, title, query, adds_up=adds_up, limit=_ROWS, full=True, place=place_of_peak(peak), **parts)


def place_of_peak(peak: Record) -> str:
    """Return the condition that picks this peak's rows from the memory views."""
    return " AND ".join(equals(key, peak[key]) for key in ("step_id", "device", "allocator"))
