"""Answers a view from its rollup, the result that a dataset stores for it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa

from tfstats_arrow.engine.connect import LazyScan
from tfstats_arrow.engine.definitions import Definition, in_order
from tfstats_arrow.formats import TABLES
from tfstats_arrow.store import rollups
from tfstats_arrow.store.stores import DatasetStore


def key_of(definitions: Mapping[str, Definition], view: str) -> str:
    computed_columns = [table.computed.in_sql(name, "") for name, table in TABLES.items() if table.computed]
    return rollups.key_of(view, "".join([each.sql for each in in_order(definitions, [view])] + computed_columns))


class StoredViews:
    def __init__(
        self, datasets: Sequence[DatasetStore], definitions: Mapping[str, Definition], views: Collection[str]
    ) -> None:
        self._datasets, self._definitions, self._views = datasets, definitions, views

    def scan(self, view: str) -> LazyScan | None:
        """Return a scan of a view's stored rows, or None unless they are up to date for every run."""
        if view not in self._views:
            return None
        key, found = key_of(self._definitions, view), []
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
