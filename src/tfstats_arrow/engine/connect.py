"""Opens a DuckDB connection with a private folder to spill to, and creates a view for each table."""

import atexit
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa

from tfstats_arrow.formats.reading.memory import MemoryStore
from tfstats_arrow.schema.executions import NODES
from tfstats_arrow.schema.table import Table, sql_type
from tfstats_arrow.store.stores import DatasetStore

if TYPE_CHECKING:
    from tfstats_arrow.engine.scans import VerifiedFiles

PRIVATE = "private"  # the schema of the names that users are not to rely on
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    # DuckDB takes a lazy scan for a single row, and would then run an ASOF join in quadratic time.
    "asof_loop_join_threshold": 0,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "catalog_error_max_schemas": 0,  # so that a misspelt name gets no suggestion from the private schema
    "python_enable_replacements": False,
}
_SCAN_NUMBERS = count()
_FEWEST_IN_CHUNK = 2000


def spill_folder() -> str:
    """Return a new path for DuckDB to spill to, in a folder that only this user can read.

    DuckDB creates it when needed, and removes it on closing. If there is no temporary folder, the result is an empty
    string, which turns spilling off.
    """
    try:
        private = _private_folder(os.getpid())
        if not private.is_dir():  # the system may clean up temporary files while a process runs for days
            _private_folder.cache_clear()
            private = _private_folder(os.getpid())
    except OSError:
        return ""
    return str(private / secrets.token_hex(6))


@cache
def _private_folder(process_id: int) -> Path:
    """Return one temporary folder for the whole process, since a query's result can outlive its Database."""
    folder = Path(tempfile.mkdtemp(prefix="tfstats-"))
    atexit.register(_remove, folder, process_id)
    return folder


def _remove(folder: Path, process_id: int) -> None:
    if os.getpid() == process_id:  # a forked child inherits its parent's exit handlers
        shutil.rmtree(folder, ignore_errors=True)


class LazyScan:
    """Hands DuckDB a table's rows only when a query reads them."""

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterator[pa.Table]]) -> None:
        self._schema, self._batches = schema, batches

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.concat_tables([pa.Table.from_batches([], self._schema), *self._batches()]).__arrow_c_stream__()


class LazyStream(LazyScan):
    """Hands DuckDB each batch as it is made, so that they are never all in memory."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch for rows in self._batches() for batch in rows.cast(self._schema).to_batches())
        return pa.RecordBatchReader.from_batches(self._schema, batches).__arrow_c_stream__()


def _whole_scan(table: Table, memory: MemoryStore) -> pa.Table | LazyScan:
    """Return a scan of a table whose rows are all in memory, with its computed column already added.

    If no reading has been put off for the table, it is the rows themselves. Only then does DuckDB know their number.
    """
    if memory.is_complete(table) and not table.computed:
        return table.as_queried(memory.batches)

    def as_queried() -> pa.Table:
        rows = table.as_queried(memory.batches)
        # DuckDB takes as long over each chunk as over a thousand rows, and many small logs have one chunk each.
        is_scattered = table.computed and len(rows) < _FEWEST_IN_CHUNK * rows.column(0).num_chunks
        return rows.combine_chunks() if is_scattered else rows

    kept = cache(as_queried) if table.computed else as_queried
    schema = pa.schema([(name, kind) for name, (kind, _) in table.queried_columns.items()])
    return LazyScan(schema, lambda: iter([kept()]))


def connect(limits: dict[str, str], *, joins_as_written: bool) -> duckdb.DuckDBPyConnection:
    """Open a connection. With `joins_as_written`, a join holds its right side in memory, and streams its left.

    DuckDB guesses that any filter keeps a fifth of the rows, and so often chooses to hold a million nodes.
    """
    disabled = "join_order,build_side_probe_side" if joins_as_written else ""
    own = {"disabled_optimizers": disabled, "temp_directory": spill_folder()}
    connection = duckdb.connect(config={**_SETTINGS, **limits, **own})
    connection.execute(f"CREATE SCHEMA {PRIVATE}")
    return connection


def limits_of(connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """Return a connection's limits on memory and threads, so that further connections obey what the user set."""
    query = "SELECT name, value FROM duckdb_settings() WHERE name IN ('memory_limit', 'threads')"
    limits = dict(connection.execute(query).fetchall())
    # DuckDB shows the absence of a limit as a size that it refuses to be given.
    return {name: "-1" if value.endswith("PiB") else value for name, value in limits.items()}


def register(connection: duckdb.DuckDBPyConnection, data: object) -> str:
    """Create a private view of Arrow data, and return its name. Every cursor sees it, unlike a registered table."""
    name = f"_scan_{next(_SCAN_NUMBERS)}"
    connection.execute(f"USE {PRIVATE}")
    connection.from_arrow(data).create_view(name)
    connection.execute("USE main")
    return f"{PRIVATE}.{name}"


class Tables:
    """Creates each table's view in a schema, when it is first needed.

    With `step_ids`, `nodes` and the tables that it owns have only the rows of those steps, which are copied out once.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        schema: str,
        memory: MemoryStore | None,
        datasets: Sequence[DatasetStore],
        files: "VerifiedFiles | None",
        step_ids: Collection[int] | None,
    ) -> None:
        self._connection, self._schema, self._memory, self._datasets = connection, schema, memory, datasets
        self._files, self._step_ids = files, step_ids
        self._created: set[Table] = set()

    def create(self, table: Table) -> None:
        if table in self._created:
            return
        name = f"{self._schema}.{table.name}"
        if self._step_ids is not None and table is NODES:
            chosen = f"SEMI JOIN unnest({list(self._step_ids)}::BIGINT[]) chosen(step_id) USING (step_id)"
            self._connection.execute(f"CREATE TABLE {name} AS FROM ({self._rows(table)}) {chosen}")
        elif self._step_ids is not None and table.parent is NODES:
            self.create(NODES)
            chosen = f"SEMI JOIN {self._schema}.nodes USING (node_id)"
            self._connection.execute(f"CREATE TABLE {name} AS FROM ({self._rows(table)}) {chosen}")
        elif self._memory and not self._datasets and not self._is_empty(table, self._memory):
            self._connection.from_arrow(_whole_scan(table, self._memory)).create_view(table.name)
        else:
            self._connection.execute(f"CREATE VIEW {name} AS {self._rows(table)}")
        self._created.add(table)

    def _rows(self, table: Table) -> str:
        rows = " UNION ALL ".join(self._selects(table))
        if not (computed := table.computed):
            return rows
        self.create(computed.needs)
        return computed.in_sql(rows, f"{self._schema}.{computed.needs.name}")

    @staticmethod
    def _is_empty(table: Table, memory: MemoryStore) -> bool:
        """Return True if a table is known to stay empty. Told so, DuckDB drops all parts of a query that join it."""
        return memory.is_complete(table) and not any(memory.batches(table))

    def _selects(self, table: Table) -> list[str]:
        selects = [each for dataset in self._datasets if (each := self._select(dataset, table))]
        if self._memory and not self._is_empty(table, self._memory):
            selects.append(self._scan(table, self._memory.batches))
        nulls = ", ".join(f'NULL::{sql_type(kind)} AS "{column}"' for column, (kind, _) in table.columns.items())
        return selects or [f"SELECT {nulls} WHERE false"]

    def _select(self, dataset: DatasetStore, table: Table) -> str | None:
        if table.name in dataset.held:
            return self._scan(table, dataset.batches)
        return self._files.select(dataset, table) if self._files else None

    def _scan(self, table: Table, batches: Callable[[Table], Iterator[pa.Table]]) -> str:
        return f"FROM {register(self._connection, LazyScan(table.schema, partial(batches, table)))}"
