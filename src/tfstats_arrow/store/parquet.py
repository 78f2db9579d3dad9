"""Writes a table's rows to Parquet files, with an encoding for each column and a checksum for each block."""

import io
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, BinaryIO

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq

from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.schema.frames import pandas_metadata
from tfstats_arrow.schema.table import INT, INTS, NAME, Table
from tfstats_arrow.store.manifest import BLOCK_BYTES, Part, block_checksums
from tfstats_arrow.store.storage import token

ROW_GROUP_ROWS = 1 << 17
SETTINGS = {
    "compression": "zstd",
    "compression_level": 1,
    "write_page_checksum": True,
    "data_page_version": "1.0",  # 2.0 leaves the levels of NULLs and lists uncompressed, which costs a byte a node
    "write_batch_size": ROW_GROUP_ROWS,
    "max_rows_per_page": ROW_GROUP_ROWS,
}
# Byte-stream split would save another tenth, but Spark's usual reader refuses it.
# Deltas suit numbers that are near the one before. For durations they are a little larger than plain numbers, but
# leave zstd a third of the bytes to work through.
_DELTA_ENDINGS = ("_id", "_ns", "step", "slot")
_DICTIONARY_ENDINGS = ("_bytes", "op_start_rel_ns", "shape")  # the same few values come again and again
_FILTERED = ("run", "step", "step_id", "source_id", "node_id", "launch_id", "graph_id", "checkpoint_id")


def _encodings(table: Table) -> dict[str, object]:
    dictionaries, deltas = [], []
    for name, (kind, _) in table.columns.items():
        if kind == NAME or (kind == INT and name.endswith(_DICTIONARY_ENDINGS)):
            dictionaries.append(name)
        elif kind == INTS and name.endswith(_DICTIONARY_ENDINGS):
            dictionaries.append(f"{name}.list.element")
        elif kind == INT and name.endswith(_DELTA_ENDINGS):
            deltas.append(name)
    return {"use_dictionary": dictionaries, "column_encoding": dict.fromkeys(deltas, "DELTA_BINARY_PACKED")}


class _HashingFile(io.RawIOBase):
    """Hashes each block of what is written through it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, 0
        self._checksums: list[int] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        left = memoryview(data)
        while left:
            if self._size % BLOCK_BYTES == 0:
                self._checksums.append(0)
            piece = left[: BLOCK_BYTES - self._size % BLOCK_BYTES]
            self._checksums[-1] = google_crc32c.extend(self._checksums[-1], piece)
            left, self._size = left[len(piece) :], self._size + len(piece)
        return self._file.write(data)

    def checksum(self) -> str:
        return block_checksums(self._checksums)


class PartWriter:
    """Appends rows to a new file, in row groups of a good size. The name is random, so that retries never collide."""

    def __init__(self, table: Table, folder: Place, first_slot: int, last_slot: int, stack: ExitStack) -> None:
        """Create the file. `stack` closes it if `finish` is never reached."""
        self._table, self._slots = table, (first_slot, last_slot)
        self._name = f"part-{first_slot:07}-{token()}.parquet"
        self._file = stack.enter_context((folder / self._name).open("wb"))
        self._hashing = _HashingFile(self._file)
        self._writer = pq.ParquetWriter(
            self._hashing,
            table.schema.with_metadata(pandas_metadata(table.schema)),
            **_encodings(table),
            write_statistics=[name for name in table.columns if name in _FILTERED],
            **SETTINGS,
        )
        stack.enter_context(self._writer)
        self._pending: list[pa.Table] = []
        self._rows = self._written = 0

    def append(self, rows: pa.Table) -> None:
        self._pending.append(rows)
        self._rows += len(rows)
        if self._rows - self._written >= ROW_GROUP_ROWS:
            self._flush()

    def finish(self) -> Part:
        self._flush()
        self._writer.close()
        size = self._file.tell()
        self._file.close()
        return Part(self._name, self._rows, size, len(self._table.columns), *self._slots, self._hashing.checksum())

    def _flush(self) -> None:
        if self._rows > self._written:
            # A second dictionary in one row group would turn dictionary encoding off.
            rows = pa.concat_tables(self._pending).unify_dictionaries()
            self._writer.write_table(rows, row_group_size=2 * ROW_GROUP_ROWS)
        self._pending, self._written = [], self._rows


def write_part(table: Table, folder: Place, first_slot: int, last_slot: int, batches: Iterable[pa.Table]) -> Part:
    with ExitStack() as stack:
        writer = PartWriter(table, folder, first_slot, last_slot, stack)
        for rows in batches:
            writer.append(rows)
        return writer.finish()
