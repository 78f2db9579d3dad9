"""Splits a large dataset into batches, for queries whose memory grows with their input."""

from collections.abc import Collection, Iterable, Iterator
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
    num_nodes: int  # of its whole runs; 0 for rows in memory
    steps: str = "true"  # a condition that queries must apply, since `db` has other steps too


def in_batches(
    db: Engine, runs: Collection[str] | None = None, *, most_nodes: int | None = None, divide_runs: bool = False
) -> Iterator[Batch]:
    """Yield a few runs at a time. A larger run comes alone or, with `divide_runs`, a few steps at a time."""
    if db.memory:
        yield Batch(set(), db, 0)
        return
    wanted = sorted(db.run_names if runs is None else runs)
    sizes = dict(db.scoped(wanted).rows("SELECT run, count(*) FROM nodes GROUP BY run")) if wanted else {}
    for batch in packed([(run, sizes.get(run, 0)) for run in wanted], most_nodes):
        whole = Batch(set(batch), db.scoped(batch), sum(sizes.get(run, 0) for run in batch))
        if not (divide_runs and whole.num_nodes > (most_nodes or BATCH_NODES)):
            yield whole
            continue
        parts: Iterator[list[int]] = packed(whole.db.rows(_STEP_SIZES), most_nodes)
        for step_ids in parts:
            yield whole._replace(steps=f"step_id BETWEEN {step_ids[0]} AND {step_ids[-1]}")


def packed(sized: Iterable[tuple[Item, int]], most_nodes: int | None = None) -> Iterator[list[Item]]:
    """Yield the items in lists, as many at a time as their numbers of nodes allow."""
    batch: list[Item] = []
    total = 0
    for item, size in sized:
        if batch and total + size > (most_nodes or BATCH_NODES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
