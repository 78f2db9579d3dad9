"""What an analysis is given: the rows of some stores, and SQL over them."""

import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb
import pyarrow as pa

from tfstats_arrow.dataset.stores import DatasetStore, Store
from tfstats_arrow.errors import without_traceback
from tfstats_arrow.files.listing import path_text
from tfstats_arrow.reading.memory import MemoryStore
from tfstats_arrow.reading.sources import ReadCall
from tfstats_arrow.schema.executions import NODES
from tfstats_arrow.sql.catalog import Catalog
from tfstats_arrow.sql.connect import PRIVATE, LazyScan, Tables, connect, limits_of
from tfstats_arrow.sql.definitions import Definition
from tfstats_arrow.sql.narrowing import Params
from tfstats_arrow.sql.rollups import StoredViews
from tfstats_arrow.tensors.held import HeldValues

if TYPE_CHECKING:
    from tfstats_arrow.sql.scans import VerifiedFiles

LONG_HISTORY_RUNS, LONG_HISTORY_NODES = 20, 1_000_000
Record = dict[str, Any]
Compute = Callable[["Engine"], pa.Table]


class Library(NamedTuple):
    """What the analyses add to the tables."""

    definitions: Mapping[str, Definition]
    computed: Mapping[str, Compute]
    rollups: Collection[str]
    reused: Collection[str]
    given: Mapping[str, LazyScan] = MappingProxyType({})  # the rows of views that are worked out elsewhere


class Engine:
    """Safe to use from several threads, as each query has a cursor to itself."""

    def __init__(self, memory: MemoryStore | None, datasets: Sequence[DatasetStore], library: Library) -> None:
        self.memory, self.datasets, self.library = memory, datasets, library
        self.stores: list[Store] = [*datasets, *filter(None, [memory])]
        self.values = memory.loader.readers.values if memory else HeldValues()
        self._results: dict[str, pa.Table] = {}
        self._has_rows: dict[tuple[str, str], bool] = {}
        self.read_call = None if memory else ReadCall([path_text(dataset.folder) for dataset in datasets], {})
        self.lock = threading.RLock()  # held by whoever uses a catalog
        self._catalogs: dict[frozenset[str] | None, Catalog] = {}  # by their runs
        self._limits: dict[str, str] = {}  # DuckDB's settings
        self._kept: Collection[str] = ()  # the views that become tables

    @cached_property
    def run_names(self) -> set[str]:
        """Those of the datasets."""
        return {run for dataset in self.datasets for run in dataset.runs}

    @cached_property
    def num_nodes(self) -> int:
        """In the files of the datasets. With a choice of runs, a file that has any of them counts whole."""
        return sum(part.rows for dataset in self.datasets for part in dataset.parts(NODES))

    @property
    def is_long_history(self) -> bool:
        return not self.memory and len(self.run_names) > LONG_HISTORY_RUNS and self.num_nodes >= LONG_HISTORY_NODES

    @property
    def lacks_rollups(self) -> bool:
        stored = StoredViews(self.datasets, self.library.definitions, self.library.rollups)
        return len(self.datasets) == 1 and not all(map(stored.scan, self.library.rollups))

    def over(self, datasets: Sequence[DatasetStore], library: Library | None = None) -> "Engine":
        """Another, with its own connection. That has the limits on memory and threads that a user set on this one."""
        engine = Engine(self.memory, datasets, library or self.library)
        with self.lock:
            engine._limits = limits_of(self._connection) if self._catalogs else self._limits
        return engine

    def of_runs(self, runs: Collection[str]) -> "Engine":
        """One that answers sooner for these runs. Unless all its rows are in datasets, it has the other runs too."""
        return self if self.memory else self.over(self._narrowed(runs))

    def for_page(self) -> "Engine":
        """One for many queries in a row. It works out each reused view once, and holds the rows while it lives."""
        engine = self.over(self.datasets)
        engine.read_call, engine._kept = self.read_call, self.library.reused
        return engine

    def for_run(self, run: str | None) -> "Engine":
        """For a function that takes `run=`. One that is unknown is left to it, which can say what there is."""
        if run is None or run not in self.run_names:
            return self
        return self.of_runs([run])

    def computed(self, name: str) -> pa.Table:
        if name not in self._results:
            self._results[name] = self.library.computed[name](self)
        return self._results[name]

    def arrow(self, query: str, params: Params = None, **tables: object) -> pa.Table:
        """Runs a query of ours. It may name the Arrow `tables`, such as the results of other analyses."""
        with _plain_errors():
            return self._cursor(query, tables).sql(query, params=params).to_arrow_table()

    def columns_and_rows(
        self, query: str, params: Params = None, **tables: object
    ) -> tuple[list[str], list[tuple[Any, ...]]]:
        with _plain_errors():
            result = self._cursor(query, tables).execute(query, params)  # `sql` would bind the query twice
            return [name for name, *_ in result.description], result.fetchall()

    def rows(self, query: str, params: Params = None, **tables: object) -> list[tuple[Any, ...]]:
        return self.columns_and_rows(query, params, **tables)[1]

    def records(self, query: str, params: Params = None, **tables: object) -> list[Record]:
        columns, rows = self.columns_and_rows(query, params, **tables)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def value(self, query: str, params: Params = None) -> Any:
        """The one value that the query gives, or None if it has no row."""
        return next((value for (value,) in self.rows(query, params)), None)

    def has(self, query: str, params: Params = None) -> bool:
        """The answer is remembered, unless it rests on `problems`: that is the one table which can still grow."""
        key = query, repr(params)
        if key not in self._has_rows or "problems" in query:
            self._has_rows[key] = bool(self.rows(f"SELECT 1 FROM ({query}) LIMIT 1", params))
        return self._has_rows[key]

    def catalog(self, runs: frozenset[str] | None = None) -> Catalog:
        """With `runs`, that of a further schema, whose tables have only those."""
        if runs not in self._catalogs:
            schema, datasets = "main", self.datasets
            if runs is not None:
                schema, datasets = f"{PRIVATE}_{len(self._catalogs)}", self._narrowed(runs)
                self._connection.execute(f"CREATE SCHEMA {schema}")
            definitions = self.library.definitions
            in_memory = self.memory.batches if self.memory else None
            tables = Tables(self._connection, schema, in_memory, datasets, self._verified_files if datasets else None)
            stored = StoredViews(datasets, definitions, () if self.memory else self.library.rollups)
            given = self.library.given
            self._catalogs[runs] = Catalog(
                self._connection,
                schema,
                definitions,
                tables,
                lambda view: given.get(view) or stored.scan(view),
                self._kept,
            )
        return self._catalogs[runs]

    def _cursor(self, query: str, tables: dict[str, object]) -> duckdb.DuckDBPyConnection:
        with self.lock:
            cursor = self.catalog().own_cursor(query)
        computed = self.library.computed.keys() & re.findall(r"FROM (\w+)", query)
        for name, table in (tables | {name: self.computed(name) for name in computed}).items():
            cursor.register(name, table)
        return cursor

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        return connect(self._limits)

    @cached_property
    def _verified_files(self) -> "VerifiedFiles":
        from tfstats_arrow.sql.scans import VerifiedFiles

        self._connection.register_filesystem(files := VerifiedFiles())
        return files

    def _narrowed(self, runs: Collection[str]) -> list[DatasetStore]:
        return [dataset.only_runs(runs) for dataset in self.datasets]


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        error.args = (without_traceback(str(error)),)
        raise
