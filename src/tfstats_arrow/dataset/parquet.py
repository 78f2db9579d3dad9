"""How a table's rows are laid out in a Parquet file."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tfstats_arrow.schema.table import INT, NAME, Table

ROW_GROUP_ROWS = 1 << 17
_RISING = ("start_ns", "scheduled_ns", "time_ns", "wall_time_ns")
_FILTERED = ("run", "step", "step_id", "source_id", "node_id")


class TableFile:
    """Appends rows to one file, in row groups of a good size."""

    def __init__(self, table: Table, path: Path) -> None:
        columns = [(name, kind) for name, (kind, _) in table.columns.items()]
        rising = [name for name, kind in columns if kind == INT and (name.endswith("_id") or name in _RISING)]
        self._file = path.open("xb")
        self._writer = pq.ParquetWriter(
            self._file,
            table.schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=[name for name, kind in columns if kind == NAME],
            column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
            write_statistics=[name for name in table.columns if name in _FILTERED],
        )
        self._pending: list[pa.Table] = []

    def append(self, rows: pa.Table) -> None:
        self._pending.append(rows)
        if sum(map(len, self._pending)) >= ROW_GROUP_ROWS:
            self._flush()

    def close(self) -> None:
        with self._file, self._writer:
            self._flush()

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        if pending:
            # A second dictionary in one row group would turn dictionary encoding off.
            rows = pa.concat_tables(pending).unify_dictionaries()
            self._writer.write_table(rows, row_group_size=2 * ROW_GROUP_ROWS)
