"""Answers a view from its rollup, the result that a dataset stores for it."""

import inspect
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from tfstats_arrow.engine.connect import LazyScan
from tfstats_arrow.engine.definitions import in_order
from tfstats_arrow.formats import TABLES
from tfstats_arrow.store import rollups
from tfstats_arrow.store.stores import DatasetStore

if TYPE_CHECKING:
    from tfstats_arrow.engine.engine import Library

_COMPUTING = ("tfstats_arrow.views", "tfstats_arrow.formats.rows")


def key_of(library: "Library", view: str) -> str:
    """Return a key that changes with the SQL of a view and of all beneath it, and with the Python that prepares any."""
    beneath = in_order(library.definitions, [view])
    computed_columns = [table.computed.in_sql(name, "") for name, table in TABLES.items() if table.computed]
    python = [_source_of(library.prepared[each.name]) for each in beneath if each.name in library.prepared]
    return rollups.key_of(view, "".join([each.sql for each in beneath] + computed_columns + python))


@cache
def _source_of(function: object) -> str:
    """Return the text of a function's module, and of those that it imports to compute with, directly or not."""
    modules = list(filter(None, [inspect.getmodule(function)]))
    for module in modules:  # which grows meanwhile
        for used in map(inspect.getmodule, vars(module).values()):
            if used and used.__package__ in _COMPUTING and used not in modules:
                modules.append(used)
    return "".join(map(inspect.getsource, modules))


class StoredViews:
    def __init__(self, datasets: Sequence[DatasetStore], library: "Library", views: Collection[str]) -> None:
        self._datasets, self._library, self._views = datasets, library, views

    def scan(self, view: str) -> LazyScan | None:
        """Return a scan of a view's stored rows, or None unless they are up to date for every run."""
        if view not in self._views:
            return None
        key, found = key_of(self._library, view), []
        for number, dataset in enumerate(self._datasets):
            rollup = rollups.load(dataset.folder, key)
            if not (rollup and self._runs[number] <= rollup.fresh_runs(self._stamps[number])):
                return None
            found.append((rollup, self._runs[number]))
        if not found or sum(map(len, self._runs)) > len(set().union(*self._runs)):  # a run spans two datasets
            return None

        def batches() -> Iterator[pa.Table]:
            return (rollup.rows_of(runs) for rollup, runs in found)

        return LazyScan(found[0][0].schema, batches)

    @cached_property
    def _runs(self) -> list[set[str]]:
        return [dataset.runs for dataset in self._datasets]

    @cached_property
    def _stamps(self) -> list[rollups.Stamps]:
        return [rollups.stamps_of(dataset) for dataset in self._datasets]
