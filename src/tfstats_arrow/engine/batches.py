"""Splits a large dataset into batches, for queries whose memory grows with their input."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeVar

from tfstats_arrow.engine.engine import Engine

BATCH_NODES = 250_000
_STEP_SIZES = """
    SELECT step_id, coalesce(nodes, 0) FROM steps
    LEFT JOIN (SELECT step_id, count(*) AS nodes FROM nodes GROUP BY step_id) USING (step_id) ORDER BY step_id"""
Item = TypeVar("Item")


class Batch(NamedTuple):
    runs: set[str]
    db: Engine
    steps: str = "true"  # a condition that queries must apply, since `db` lacks the nodes of other steps


def in_batches(db: Engine, runs: Collection[str] | None = None, *, divide_runs: bool = False) -> Iterator[Batch]:
    """Yield a few runs at a time. A larger run comes alone or, with `divide_runs`, a few steps at a time."""
    if db.memory:
        yield Batch(set(), db)
        return
    wanted = sorted(db.run_names if runs is None else runs)
    sizes = dict(db.scoped(wanted).rows("SELECT run, count(*) FROM nodes GROUP BY run")) if wanted else {}
    for batch in _packed([(run, sizes.get(run, 0)) for run in wanted]):
        whole = db.scoped(batch)
        if not (divide_runs and sizes.get(batch[0], 0) > BATCH_NODES):
            yield Batch(set(batch), whole)
            continue
        parts: list[list[int]] = list(_packed(whole.rows(_STEP_SIZES)))
        for first, last in ((step_ids[0], step_ids[-1]) for step_ids in parts):
            yield Batch(set(batch), whole.scoped(step_ids=(first, last)), f"step_id BETWEEN {first} AND {last}")


def _packed(sized: list[tuple[Item, int]]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    total = 0
    for item, size in sized:
        if batch and total + size > BATCH_NODES:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
