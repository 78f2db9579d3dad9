"""Where a database's rows are: in memory, or in datasets. Each store has a range of ids to itself."""

import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.dataset.manifest import read_manifest
from tfstats_arrow.errors import Error
from tfstats_arrow.load.loader import Loader
from tfstats_arrow.schema.table import Table


class Store(Protocol):
    @property
    def id_limit(self) -> int:
        """Above every id in the store."""

    def batches(self, table: Table) -> Iterator[pa.Table]: ...


class MemoryStore:
    """Holds what its loader reads. The options are the loader's."""

    def __init__(self, **options: Any) -> None:
        self._rows: dict[str, list[pa.Table]] = defaultdict(list)
        self._lock = threading.RLock()
        self.loader = Loader(lambda name, rows: self._rows[name].append(rows), lazy=True, **options)

    @property
    def id_limit(self) -> int:
        return self.loader.out.id_limit

    def batches(self, table: Table) -> Iterator[pa.Table]:
        self.catch_up(table)
        return iter(self._rows[table.name].copy())

    def catch_up(self, table: Table | None = None) -> None:
        with self._lock:
            self.loader.catch_up(table)
            self.loader.problems.warn(stacklevel=1)


class DatasetStore:
    """Reads nothing but its manifest until asked. Its ids are raised by `first_id`."""

    def __init__(self, folder: Path, first_id: int) -> None:
        self.folder, self._first_id = folder, first_id
        self._manifest = read_manifest(folder)
        self.id_limit = first_id + self._manifest.id_limit
        for name, files in self._manifest.files.items():
            for file in files:
                if not (folder / name / file).is_file():
                    raise Error("this file of the dataset is missing", str(folder / name / file))

    def _files(self, table: Table) -> list[Path]:
        return [self.folder / table.name / file for file in self._manifest.files.get(table.name, [])]

    def batches(self, table: Table) -> Iterator[pa.Table]:
        import pyarrow.parquet as pq

        for path in self._files(table):
            try:
                with pq.ParquetFile(path) as file:
                    for group in range(file.num_row_groups):
                        yield self._conformed(file.read_row_group(group), table)
            except (OSError, pa.ArrowException) as error:
                raise Error(f"this file of the dataset is damaged ({error})", str(path)) from None

    def _conformed(self, rows: pa.Table, table: Table) -> pa.Table:
        """A column that was added since the file was written is NULL."""
        columns = [
            rows[field.name].cast(field.type) if field.name in rows.column_names else pa.nulls(len(rows), field.type)
            for field in table.schema
        ]
        for index, name in enumerate(table.columns):
            if name in table.keys and self._first_id:
                columns[index] = pc.add(columns[index], self._first_id)
        return pa.Table.from_arrays(columns, schema=table.schema)

    def select(self, table: Table, empty: str) -> str:
        """SQL for the same rows. `empty` selects no rows, with today's columns."""
        # DuckDB takes any path for a glob.
        patterns = [re.sub(r"[\[*?]", r"[\g<0>]", str(path)) for path in self._files(table)]
        if not patterns:
            return empty
        listed = ", ".join(str(duckdb.ConstantExpression(pattern)) for pattern in patterns)
        scan = f"FROM read_parquet([{listed}], hive_partitioning = false)"
        columns = (
            f'"{name}" + {self._first_id} AS "{name}"' if name in table.keys and self._first_id else f'"{name}"'
            for name in table.columns
        )
        return f"SELECT {', '.join(columns)} FROM ({empty} UNION ALL BY NAME {scan})"
