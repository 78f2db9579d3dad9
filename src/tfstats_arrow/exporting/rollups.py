"""Brings a dataset's rollups, the stored results of views, up to date."""

import warnings

import duckdb
import pyarrow as pa

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.engine.batches import in_batches
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.engine.rollups import key_of
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.store import rollups
from tfstats_arrow.store.stores import DatasetStore
from tfstats_arrow.views import LIBRARY


def roll_up(db: Engine) -> None:
    """Update the rollups of an engine's one whole dataset, reading only changed runs. A small dataset stores none."""
    (dataset,) = db.datasets
    keys = {view: key_of(db.library.definitions, view) for view in db.library.rollups if db.is_long_history}
    stamps = rollups.stamps_of(dataset) if keys else {}
    parts: dict[str, list[pa.Table]] = {}
    stale: dict[str, set[str]] = {}
    for view, key in keys.items():
        old = rollups.load(dataset.folder, key)
        if stamps and not (old and old.stamps == stamps):
            fresh = old.fresh_runs(stamps) if old else set()
            parts[view] = [old.rows_of(fresh)] if old else []
            stale[view] = stamps.keys() - fresh
    for runs, batch, _ in in_batches(db, set().union(*stale.values())):
        page = batch.scoped(for_page=True)
        for view in parts:
            if wanted := stale[view] & runs:
                query = f"FROM {view} WHERE list_contains(?, run)"
                parts[view].append(page.arrow(query, [sorted(wanted)]))
    for view, tables in parts.items():
        rows = pa.concat_tables(table.cast(tables[0].schema) for table in tables)
        rollups.store(dataset.folder, keys[view], rows, stamps)
    rollups.remove_others(dataset.folder, keys.values())


def keep_rollups(folder: Place) -> None:
    """Update the stored results after a change to a dataset. A failure is only a warning, as the change stands."""
    try:
        roll_up(Engine(None, [DatasetStore(folder, 0)], LIBRARY))
    except (Error, OSError, duckdb.Error) as error:
        cause = f"queries over all runs will be slow, as their results could not be stored: {error}"
        warnings.warn(str(Error(cause.partition("\n")[0], path_text(folder))), InputWarning, stacklevel=3)
