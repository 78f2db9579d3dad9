"""The engine that every analysis is given: the rows of some stores, and SQL over them."""

import re
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import duckdb
import pyarrow as pa

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.engine.catalog import Catalog
from tfstats_arrow.engine.connect import PRIVATE, LazyScan, LazyStream, Tables, connect, limits_of
from tfstats_arrow.engine.definitions import Definition
from tfstats_arrow.engine.narrowing import Params
from tfstats_arrow.engine.rollups import StoredViews
from tfstats_arrow.engine.threads import Result, side_by_side
from tfstats_arrow.errors import without_traceback
from tfstats_arrow.formats.reading.memory import MemoryStore
from tfstats_arrow.formats.reading.sources import ReadCall
from tfstats_arrow.formats.tensors.held import HeldValues
from tfstats_arrow.schema.executions import NODES
from tfstats_arrow.store.stores import DatasetStore, Store

if TYPE_CHECKING:
    from tfstats_arrow.engine.scans import VerifiedFiles

LONG_HISTORY_RUNS, LONG_HISTORY_NODES = 20, 1_000_000
Record = dict[str, Any]
Compute = Callable[["Engine"], pa.Table]


class Library(NamedTuple):
    """The views and macros over the tables."""

    definitions: Mapping[str, Definition]
    # Tables that Python computes, as SQL suits them badly. An internal query may name them, but a view cannot.
    computed: Mapping[str, Compute]
    rollups: Collection[str]  # views whose results a long history stores; each has `run`, and no id, path or label
    reused: Collection[str]  # views that a page queries repeatedly, so their rows are kept
    given: Mapping[str, pa.Table] = MappingProxyType({})  # the rows of views that are worked out elsewhere
    # Views that Python computes for a page, before the query that needs them. Only a reused view may build on one.
    prepared: Mapping[str, Compute] = MappingProxyType({})
    # Views whose rows these functions yield. A page runs a view's own SQL instead, if it has any.
    # See `Definition.schema` for their types.
    streamed: Mapping[str, Callable[["Engine"], Iterator[pa.Table]]] = MappingProxyType({})


class Engine:
    """Runs SQL over some stores. It is safe to use from several threads, as each query has its own cursor."""

    def __init__(
        self, memory: MemoryStore | None, datasets: Sequence[DatasetStore], library: Library, threads: int | None = None
    ) -> None:
        self.memory, self.datasets, self.library = memory, list(datasets), library
        self.stores: list[Store] = [*datasets, *filter(None, [memory])]
        self.values = memory.loader.readers.values if memory else HeldValues()
        self._results: dict[str, pa.Table] = {}
        self._computing: dict[str, threading.RLock] = {}  # by name, so that two threads do not compute one table
        self._has_rows: dict[tuple[str, str], bool] = {}
        self.read_call = None if memory else ReadCall([path_text(dataset.folder) for dataset in datasets], {})
        self.lock = threading.RLock()  # must be held while the connection itself is used
        self._catalogs: dict[frozenset[str] | None, Catalog] = {}  # by their runs
        self._limits = {"threads": str(threads)} if threads else {}  # DuckDB's settings
        self._kept: Collection[str] = ()  # the views that become tables
        self._step_ids: Collection[int] | None = None

    @cached_property
    def run_names(self) -> set[str]:
        """Return the names of the datasets' runs. Runs in memory are not included."""
        return {run for dataset in self.datasets for run in dataset.runs}

    @cached_property
    def num_nodes(self) -> int:
        """Count the nodes in the datasets' files. A file that also has other runs counts whole."""
        return sum(part.rows for dataset in self.datasets for part in dataset.parts(NODES))

    @property
    def is_long_history(self) -> bool:
        return not self.memory and len(self.run_names) > LONG_HISTORY_RUNS and self.num_nodes >= LONG_HISTORY_NODES

    @property
    def lacks_rollups(self) -> bool:
        stored = StoredViews(self.datasets, self.library, self.library.rollups)
        return len(self.datasets) == 1 and not all(map(stored.scan, self.library.rollups))

    def scoped(
        self,
        runs: str | Collection[str] | None = None,
        *,
        step_ids: Collection[int] | None = None,
        for_page: bool = False,
    ) -> "Engine":
        """Return an engine that reads only some runs, and only the nodes of the steps `step_ids`.

        Queries must still filter by those. Runs in memory are never left out, and no run is left out if one is unknown,
        so that the caller can list the runs that exist. With `for_page`, each reused view is computed once and kept.
        """
        wanted = {runs} if isinstance(runs, str) else runs
        datasets, library = self.datasets, self.library
        if wanted is not None and not self.memory and self.run_names.issuperset(wanted):
            datasets = [dataset.only_runs(wanted) for dataset in datasets]
        if step_ids is not None:
            library = library._replace(rollups=())
        elif datasets == self.datasets and (self._kept or not for_page):
            return self
        engine = Engine(self.memory, datasets, library)
        engine._step_ids = self._step_ids if step_ids is None else step_ids
        with self.lock:  # the limits on memory and threads that a user has set hold for the new connection too
            engine._limits = limits_of(self._connection) if self._catalogs else self._limits
        if for_page:
            engine._kept = library.reused
            engine.read_call = self.read_call if wanted is None else engine.read_call
        return engine

    def computed(self, name: str) -> pa.Table:
        with self._computing.setdefault(name, threading.RLock()):
            if name not in self._results:
                self._results[name] = self.library.computed[name](self)
            return self._results[name]

    def side_by_side(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """Run jobs that query this engine, all at once, and return their results in order."""
        return side_by_side(jobs, self.catalog().interrupt)

    def arrow(self, query: str, params: Params = None, **tables: object) -> pa.Table:
        """Run an internal query. It may name the Arrow `tables`, such as the results of other analyses."""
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
        """Return the single value that the query gives, or None if it has no row."""
        return next((value for (value,) in self.rows(query, params)), None)

    def has(self, query: str, params: Params = None) -> bool:
        """Return True if the query has a row. This is cached, except for `problems`, the one table that can grow."""
        key = query, repr(params)
        if key not in self._has_rows or "problems" in query:
            self._has_rows[key] = bool(self.rows(f"SELECT 1 FROM ({query}) LIMIT 1", params))
        return self._has_rows[key]

    def catalog(self, runs: frozenset[str] | None = None) -> Catalog:
        """Return the main catalog or, given `runs`, that of a separate schema whose tables have only those runs."""
        with self.lock:
            if runs not in self._catalogs:
                self._catalogs[runs] = self._new_catalog(runs)
            return self._catalogs[runs]

    def _new_catalog(self, runs: frozenset[str] | None) -> Catalog:
        schema, datasets = "main", self.datasets
        if runs is not None:
            schema, datasets = f"{PRIVATE}_{len(self._catalogs)}", [dataset.only_runs(runs) for dataset in datasets]
            self._connection.execute(f"CREATE SCHEMA {schema}")
        files = self._verified_files if datasets else None
        tables = Tables(self._connection, schema, self.memory, datasets, files, self._step_ids)
        stored = StoredViews(datasets, self.library, () if self.memory else self.library.rollups)
        rows_of = partial(_rows_of, {**self._streams(runs), **self.library.given}, stored, weakref.ref(self))
        return Catalog(self._connection, self.lock, schema, self.library.definitions, tables, rows_of, self._kept)

    def _streams(self, runs: frozenset[str] | None) -> dict[str, LazyScan]:
        # DuckDB keeps these functions where Python's collector cannot see them, so they must not hold this engine.
        alive, parts, library = weakref.ref(self), (self.memory, self.datasets), self.library

        def rows(name: str) -> Iterator[pa.Table]:
            return library.streamed[name]((alive() or Engine(*parts, library)).scoped(runs))

        names = (name for name in library.streamed if not self._kept or library.definitions[name].lacks_sql)
        return {name: LazyStream(library.definitions[name].schema, partial(rows, name)) for name in names}

    def _cursor(self, query: str, tables: dict[str, object]) -> duckdb.DuckDBPyConnection:
        cursor = self.catalog().own_cursor(query)
        computed = self.library.computed.keys() & re.findall(r"FROM (\w+)", query)
        for name, table in (tables | {name: self.computed(name) for name in computed}).items():
            cursor.register(name, table)
        return cursor

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        return connect(self._limits, joins_as_written=bool(self._kept))

    @cached_property
    def _verified_files(self) -> "VerifiedFiles":
        from tfstats_arrow.engine.scans import VerifiedFiles

        self._connection.register_filesystem(files := VerifiedFiles())
        return files


def _rows_of(
    given: Mapping[str, pa.Table | LazyScan], stored: StoredViews, engine: Callable[[], Engine | None], view: str
) -> pa.Table | LazyScan | None:
    """Return the rows of a view that its own SQL does not give, or None."""
    if (page := engine()) and page._kept and view in page.library.prepared:
        return page.library.prepared[view](page)
    return given[view] if view in given else stored.scan(view)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        error.args = (without_traceback(str(error)),)
        raise
