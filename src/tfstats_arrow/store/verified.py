"""Reads a dataset's Parquet files, and verifies their bytes against checksums before Arrow or DuckDB uses them."""

import io
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import google_crc32c
import pyarrow as pa
import xxhash

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import Error
from tfstats_arrow.schema.table import Table
from tfstats_arrow.store.damage import LostFileError, damaged_file, error_reading
from tfstats_arrow.store.manifest import BLOCK_BYTES, Part, block_checksums
from tfstats_arrow.store.records import latest_manifest

_READ_AHEAD_BYTES = 16 * BLOCK_BYTES  # used when a whole file is read
_CACHED_BLOCKS = 256
_CRC_POLYNOMIAL = 0x82F63B78


class ChangedError(Error):
    """A writer has replaced a file since the dataset was opened. Nothing is damaged."""

    def __init__(self, folder: Place) -> None:
        super().__init__("the dataset has changed since it was opened; read the dataset again", path_text(folder))


class PartFiles:
    """Reads the Parquet files of one dataset. Safe to use from several threads."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self._verified_whole: set[Part] = set()
        # Every query reads the footers again, and in a bucket each would be a request.
        self._one_block = self._blocks if isinstance(folder, Path) else lru_cache(_CACHED_BLOCKS)(self._blocks)

    def path(self, table: Table, part: Part) -> Place:
        return self.folder / table.name / part.name

    def open(self, table: Table, part: Part, read_ahead: int = 0) -> "BlockFile":
        def blocks(start: int, end: int) -> bytes:
            return (self._one_block if end - start <= BLOCK_BYTES else self._blocks)(table, part, start, end)

        return BlockFile(part.size, blocks, read_ahead)

    def rows(self, table: Table, part: Part, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield a row group at a time. A column that was added since the file was written is NULL."""
        return self._row_groups(table, part, self.open(table, part, _READ_AHEAD_BYTES), columns)

    def flaw_of(self, table: Table, part: Part) -> Error | None:
        """Verify every byte of a file, and return what is wrong with it, or None."""
        try:
            self._verify_whole(table, part)
        except ChangedError:
            raise
        except Error as error:
            return error
        return None

    def checksum_of(self, table: Table, part: Part) -> str:
        """Compute the block checksums of a file as it is now."""
        chunks = self._unverified_chunks(table, part)
        return block_checksums(google_crc32c.value(block) for chunk in chunks for _, block in _blocks_in(chunk))

    def sound_row_groups(self, table: Table, part: Part) -> Iterator[pa.Table]:
        """Yield the row groups of a damaged file whose pages pass their own checksums, and whose footer fits them."""
        schema = pa.schema(list(table.schema)[: part.columns])
        with suppress(LostFileError), self._decoding(table, part):
            data = bytearray(self._fetch(table, part, 0, None))
            if part.has_block_checksums and len(data) == part.size:
                _undo_flipped_bits(data, part)
            file = _parquet_file(io.BytesIO(data))
            for group in range(file.num_row_groups):
                with suppress(LostFileError), self._decoding(table, part):
                    rows = file.read_row_group(group, use_threads=False)
                    rows.validate(full=True)
                    # Columns are matched by position, since the damage can be in a column's name.
                    rows = rows.rename_columns(schema.names).cast(schema)
                    if _is_described_as_written(file, group, schema):
                        yield _with_columns(rows, table.schema)

    def _blocks(self, table: Table, part: Part, start: int, end: int) -> bytes:
        if not part.has_block_checksums and part not in self._verified_whole:
            self._verify_whole(table, part)
            self._verified_whole.add(part)
        data = self._fetch(table, part, start, end)
        for offset, block in _blocks_in(data) if part.has_block_checksums else ():
            if google_crc32c.value(block) != part.block_checksum(start + offset):
                raise damaged_file(self.path(table, part), "it fails its checksum")
        return data

    def _verify_whole(self, table: Table, part: Part) -> None:
        if not part.checksum:  # format 1 had none, so decode every page, which verifies the pages' own checksums
            unverified = BlockFile(part.size, partial(self._fetch, table, part), _READ_AHEAD_BYTES)
            deque(self._row_groups(table, part, unverified), maxlen=0)
            return
        if part.has_block_checksums:
            found = self.checksum_of(table, part)
        else:
            whole = xxhash.xxh3_64()
            for chunk in self._unverified_chunks(table, part):
                whole.update(chunk)
            found = whole.hexdigest()
        if found != part.checksum:
            raise damaged_file(self.path(table, part), "it fails its checksum")

    def _unverified_chunks(self, table: Table, part: Part) -> Iterator[bytes]:
        for start in range(0, part.size, _READ_AHEAD_BYTES):
            yield self._fetch(table, part, start, min(start + _READ_AHEAD_BYTES, part.size))

    def _fetch(self, table: Table, part: Part, start: int, end: int | None) -> bytes:
        """Read some bytes unverified. Without an `end`, the file may have any length."""
        path = self.path(table, part)
        try:
            with path.open("rb") if isinstance(path, Path) else path.filesystem.open_input_file(str(path.key)) as file:
                size = file.seek(0, os.SEEK_END)
                if end is not None and size != part.size:
                    raise damaged_file(path, f"it had {part.size:,} bytes")
                file.seek(start)
                return bytes(file.read((size if end is None else end) - start))
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._was_replaced(table, part):
                raise ChangedError(self.folder) from None
            raise error_reading(path, error) from None

    def _was_replaced(self, table: Table, part: Part) -> bool:
        with suppress(Error):
            return (table.name, part.name) not in latest_manifest(self.folder)[0].files()
        return False

    def _row_groups(
        self, table: Table, part: Part, raw: "BlockFile", columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        schema = pa.schema([table.schema.field(name) for name in columns or table.columns])
        with self._decoding(table, part), _parquet_file(raw) as file:
            stored = [name for name in schema.names if name in file.schema_arrow.names]
            for group in range(file.num_row_groups):
                yield _with_columns(file.read_row_group(group, stored, use_threads=False), schema)

    @contextmanager
    def _decoding(self, table: Table, part: Part) -> Iterator[None]:
        try:
            yield
        except pa.ArrowMemoryError:
            raise
        except (OSError, ValueError, pa.ArrowException) as error:
            raise damaged_file(self.path(table, part), str(error).strip()) from None


class BlockFile(io.RawIOBase):
    """A file that fetches whole blocks. Each thread has its own position, since DuckDB's threads share one file."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes], read_ahead: int) -> None:
        self._size, self._fetch, self._read_ahead = size, fetch, read_ahead
        self._positions: dict[int, int] = {}
        self._held = 0, b""  # where the last fetch began, and its bytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self.tell(), os.SEEK_END: self._size}[whence]
        self._positions[threading.get_ident()] = origin + offset
        return origin + offset

    def read(self, size: Any = -1) -> bytes:
        start = self.tell()
        end = self._size if size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        first, data = self._held
        if start < first or end > first + len(data):
            first, last = start - start % BLOCK_BYTES, max(end, start + self._read_ahead)
            data = self._fetch(first, min(last + -last % BLOCK_BYTES, self._size))
            self._held = first, data
        self.seek(end)
        return data[start - first : end - first]


def _blocks_in(data: bytes | bytearray) -> Iterator[tuple[int, memoryview]]:
    return ((offset, memoryview(data)[offset : offset + BLOCK_BYTES]) for offset in range(0, len(data), BLOCK_BYTES))


def _undo_flipped_bits(data: bytearray, part: Part) -> None:
    """Correct each block in which one bit has flipped, and stop at the first block with worse damage.

    A flip changes a CRC in a way that depends only on the bit's distance from the end, so the change locates the bit.
    """
    for offset, block in _blocks_in(data):
        if change := google_crc32c.value(bytes(block)) ^ part.block_checksum(offset):
            change_by_bit = _CRC_POLYNOMIAL
            for bit in reversed(range(8 * len(block))):
                if change_by_bit == change:
                    block[bit // 8] ^= 1 << bit % 8
                    break
                change_by_bit = change_by_bit >> 1 ^ _CRC_POLYNOMIAL * (change_by_bit & 1)
            else:
                return


def _parquet_file(raw: io.IOBase) -> Any:
    import pyarrow.parquet as pq  # only now, as it takes a twentieth of a short command that opens no dataset

    # A thread of Arrow's that still holds a Python buffer at exit aborts the process, so none may read ahead.
    return pq.ParquetFile(raw, pre_buffer=False, page_checksum_verification=True)


def _is_described_as_written(file: Any, group: int, schema: pa.Schema) -> bool:
    """Return True if the footer, which no page's checksum covers, has the types and the order that we would write."""
    import pyarrow.parquet as pq

    pq.write_table(schema.empty_table(), sink := io.BytesIO())
    found, expected = (
        [(column.physical_type, column.max_definition_level, column.max_repetition_level) for column in columns]
        for columns in (file.schema, pq.ParquetFile(sink).schema)
    )
    chunks = (file.metadata.row_group(group).column(index) for index in range(len(found)))
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    return found == expected and all(before < after for before, after in pairwise(starts))


def _with_columns(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    stored = rows.column_names
    arrays = [rows[field.name] if field.name in stored else pa.nulls(len(rows), field.type) for field in schema]
    return pa.Table.from_arrays(arrays, schema=schema)
