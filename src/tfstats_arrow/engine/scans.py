"""The SQL that reads a table from a dataset's Parquet files, and the file system through which DuckDB gets them."""

from datetime import UTC, datetime
from typing import Any

import duckdb
from fsspec import AbstractFileSystem

from tfstats_arrow.errors import Error
from tfstats_arrow.schema.inputs import SOURCES
from tfstats_arrow.schema.table import Table, sql_type
from tfstats_arrow.store.manifest import Part
from tfstats_arrow.store.ownership import ranges_of
from tfstats_arrow.store.stores import DatasetStore
from tfstats_arrow.store.verified import BlockFile, PartFiles

_MOST_RANGES = 32  # up to this many key ranges become separate conditions, which let DuckDB skip row groups


class VerifiedFiles(AbstractFileSystem):  # type: ignore[misc]
    """Serves a dataset's verified files to DuckDB, under made-up names so that no path is taken for a glob."""

    protocol, cachable = "tfstats", False

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, tuple[PartFiles, Table, Part]] = {}

    def select(self, dataset: DatasetStore, table: Table) -> str | None:
        """Return SQL for the dataset's rows of a table, or None if it has no file with any."""
        if not (parts := dataset.parts(table)):
            return None
        urls = [self._add(dataset.files, table, part) for part in parts]
        # Told the columns and the number of rows, DuckDB opens no file before a query runs.
        fields = (
            f"'{name}': {{name: '{name}', type: '{sql_type(kind)}', default_value: NULL}}"
            for name, (kind, _) in table.columns.items()
        )
        options = f"schema = MAP {{{', '.join(fields)}}}, explicit_cardinality = {sum(part.rows for part in parts)}"
        shift = dataset.first_id
        columns = (
            f'"{name}" + {shift} AS "{name}"' if shift and name in table.keys else f'"{name}"' for name in table.columns
        )
        condition = _is_chosen(dataset, table) if dataset.shares_files(table) else "true"
        scan = f"FROM read_parquet({urls}, hive_partitioning = false, {options}) WHERE {condition}"
        return f"SELECT {', '.join(columns)} FROM ({scan})"

    def _add(self, files: PartFiles, table: Table, part: Part) -> str:
        url = f"{self.protocol}://{id(files)}/{table.name}/{part.name}"
        self._files[url] = files, table, part
        return url

    def open(self, path: str, *_: Any, **__: Any) -> BlockFile:
        files, table, part = self._files[path]
        return files.open(table, part)

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": self._files[path][2].size, "type": "file"}

    def glob(self, path: str, **_: Any) -> list[str]:
        return [path]

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # a part never changes


def _is_chosen(dataset: DatasetStore, table: Table) -> str:
    """Return the condition that keeps the rows of the dataset's sources, in files shared with other sources."""
    if "run" in table.columns and dataset.has_whole_runs:
        return f"run IN ({', '.join(map(_literal, sorted(dataset.runs)))})" if dataset.runs else "false"
    parent, owner = table.parent or SOURCES, table.owner or "source_id"
    try:
        ranges = ranges_of(dataset.entries if parent is SOURCES else dataset.traced_entries(), parent)
    except Error as damage:  # only the queries that read this table have to fail
        return f"error({_literal(str(damage))})"
    if len(ranges) > _MOST_RANGES:
        return f"EXISTS (FROM unnest({ranges}) AS ranges(span) WHERE {owner} BETWEEN span[1] AND span[2])"
    return " OR ".join(f"{owner} BETWEEN {first} AND {last}" for first, last in ranges) or "false"


def _literal(text: str) -> str:
    return str(duckdb.ConstantExpression(text))
