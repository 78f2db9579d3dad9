"""Takes a large dataset a part at a time, for queries whose memory grows with their input."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from tfstats_arrow.sql.engine import Engine

BATCH_NODES = 250_000
_STEP_SIZES = """
    SELECT step_id, coalesce(nodes, 0) FROM steps
    LEFT JOIN (SELECT step_id, count(*) AS nodes FROM nodes GROUP BY step_id) USING (step_id) ORDER BY step_id"""
Item = TypeVar("Item")


def by_runs(db: Engine, runs: Collection[str]) -> Iterator[tuple[set[str], Engine]]:
    """A run that is larger than a batch is one by itself."""
    sizes = dict(db.of_runs(runs).rows("SELECT run, count(*) FROM nodes GROUP BY run")) if runs else {}
    for batch in _packed([(run, sizes.get(run, 0)) for run in sorted(runs)]):
        yield set(batch), db.of_runs(batch)


def by_steps(db: Engine) -> Iterator[tuple[str, Engine]]:
    """Only a run that is larger than a batch is divided.

    Each engine lacks the nodes of the steps that do not meet its condition, so a query has to ask for it too.
    """
    if db.memory or db.num_nodes <= BATCH_NODES:
        yield "true", db
        return
    for runs, whole in by_runs(db, db.run_names):
        parts: list[list[int]] = list(_packed(whole.rows(_STEP_SIZES))) if len(runs) == 1 else []
        if len(parts) < 2:
            yield "true", whole
            continue
        for first, last in ((step_ids[0], step_ids[-1]) for step_ids in parts):
            datasets = [dataset.only(dataset.entries, (first, last)) for dataset in whole.datasets]
            yield f"step_id BETWEEN {first} AND {last}", db.over(datasets, db.library._replace(rollups=()))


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
