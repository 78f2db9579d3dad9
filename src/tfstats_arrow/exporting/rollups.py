"""Brings a dataset's rollups, the stored results of views, up to date."""

import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial

import duckdb
import pyarrow as pa

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.engine.batches import in_batches
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.engine.rollups import key_of
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.store import rollups
from tfstats_arrow.store.manifest import Manifest
from tfstats_arrow.store.stores import DatasetStore
from tfstats_arrow.views import LIBRARY

_NODES_AT_ONCE = 2_000_000  # the most nodes that this process's threads work on; a million take about a gigabyte


def roll_up(db: Engine, executor: Executor | None = None, workers: int | None = None) -> None:
    """Update the rollups of an engine's one whole dataset, reading only changed runs. A small dataset stores none."""
    from tfstats_arrow.exporting.workers import Workers

    (dataset,) = db.datasets
    keys = {view: key_of(db.library, view) for view in db.library.rollups if db.is_long_history}
    stamps = rollups.stamps_of(dataset) if keys else {}
    parts: dict[str, list[pa.Table]] = {}
    stale: dict[str, set[str]] = {}
    for view, key in keys.items():
        old = rollups.load(dataset.folder, key)
        if stamps and not (old and old.stamps == stamps):
            fresh = old.fresh_runs(stamps) if old else set()
            parts[view] = [old.rows_of(fresh)] if old else []
            stale[view] = stamps.keys() - fresh
    batches = [(batch.runs, batch.num_nodes) for batch in in_batches(db, set().union(*stale.values()))]
    with Workers(dataset.folder, executor, workers, lambda: None) as pool:
        at_once = max(min(len(batches), pool.cores, _NODES_AT_ONCE // max([1, *(nodes for _, nodes in batches)])), 1)
        threads = 1 if executor else pool.cores // at_once
        asked = [{view: sorted(runs & batch) for view, runs in stale.items() if runs & batch} for batch, _ in batches]
        jobs = [partial(results_of, dataset.folder, dataset.manifest, wanted, threads) for wanted in asked]
        for results in pool.each(jobs, at_once):
            for view, rows in results.items():
                parts[view].append(rows)
    for view, tables in parts.items():
        rows = pa.concat_tables(table.cast(tables[0].schema) for table in tables)
        rollups.store(dataset.folder, keys[view], rows, stamps)
    rollups.remove_others(dataset.folder, keys.values())


def results_of(
    folder: Place, commit: Manifest, wanted: Mapping[str, list[str]], threads: int, attempt: str
) -> dict[str, pa.Table]:
    """Return each view's rows for the runs that `wanted` lists for it. A worker runs this."""
    whole = Engine(None, [DatasetStore(folder, 0, commit)], LIBRARY._replace(rollups=()), threads)
    page = whole.scoped({run for runs in wanted.values() for run in runs}, for_page=True)
    return {view: page.arrow(f"FROM {view} WHERE list_contains(?, run)", [runs]) for view, runs in wanted.items()}


def keep_rollups(folder: Place, executor: Executor | None = None, workers: int | None = None) -> None:
    """Update the stored results after a change to a dataset. A failure is only a warning, as the change stands."""
    try:
        roll_up(Engine(None, [DatasetStore(folder, 0)], LIBRARY), executor, workers)
    except (Error, OSError, duckdb.Error) as error:
        cause = f"queries over all runs will be slow, as their results could not be stored: {error}"
        warnings.warn(str(Error(cause.partition("\n")[0], path_text(folder))), InputWarning, stacklevel=3)
