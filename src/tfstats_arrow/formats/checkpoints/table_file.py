"""Reads the sorted table of keys and values that is a V1 checkpoint, or the index of a V2 one."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from tfstats_arrow.decode.files import foreign
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.files.window import new_buffer
from tfstats_arrow.decode.framing import masked_crc
from tfstats_arrow.decode.wire import read_varint
from tfstats_arrow.errors import MalformedError

MAX_EXPANSION = 32  # snappy cannot do better than 22 times
_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES, _TRAILER_BYTES, _ENTRY_HEADER_BYTES = 48, 5, 30
_PLAIN, _SNAPPY = 0, 1
_RESTART_INTERVAL = 16
_MAX_EAGER_BYTES, _SAMPLE_BYTES = 1 << 22, 1 << 16
# The empty key, and the start of a list of tensors (V1) or of a header (V2).
_OPENING = re.compile(rb"\0\0%b(\x0a%b[\x0a\x12]|\x08%b[\x10\x1a])" % ((rb"[\x80-\xff]{0,4}[\x01-\x7f]",) * 3))


@dataclass(frozen=True)
class TableBlock:
    limit: bytes  # no key in it is greater, and every later key is
    offset: int
    size: int


def is_table_file(content: Place | bytes) -> bool:
    """Return True if the file starts or ends like a table file, so that damage at one end does not hide it."""
    file = File("", content)
    with suppress(MalformedError), RangeReader() as reader:
        opens_like_one = _OPENING.match(reader.read(file, 0, _ENTRY_HEADER_BYTES))
        return bool(opens_like_one) or reader.read(file, max(0, file.size() - len(_MAGIC)), len(_MAGIC)) == _MAGIC
    return False


class TableFile:
    """A table file, with the list of its blocks. `damage` has the errors that could be worked around."""

    def __init__(self, file: File, reader: RangeReader) -> None:
        self.file, self.size = file, file.size()
        self.damage: list[MalformedError] = []
        try:
            self.blocks = self._indexed_blocks(reader)
        except MalformedError as error:
            head = reader.read(file, 0, _SAMPLE_BYTES)
            if pointer := foreign.lfs_pointer(head):
                raise MalformedError(f"the file is {pointer}") from None
            if foreign.line_ends_changed(head) or foreign.is_recoded(head):
                raise MalformedError(f"the file is {foreign.SAVED_AS_TEXT}") from None
            self.blocks = list(self._walked_blocks(reader))
            self.damage.append(error)

    def block_of(self, key: bytes) -> TableBlock | None:
        """Return the block that would hold this key, or None if the key comes after them all."""
        index = bisect_left(self.blocks, key, key=lambda block: block.limit)
        return self.blocks[index] if index < len(self.blocks) else None

    def read(self, block: TableBlock, reader: RangeReader) -> dict[bytes, memoryview]:
        """Return a block's entries, after verifying its checksum. Neighbours are read in turn, so it is cached."""
        if not reader.last_block or reader.last_block[0] is not block:
            reader.last_block = None  # two large ones need not be held at once
            reader.last_block = block, self._read(block, reader)
        return reader.last_block[1]

    def _read(self, block: TableBlock, reader: RangeReader) -> dict[bytes, memoryview]:
        if block.offset + block.size + _TRAILER_BYTES > self.size:
            raise MalformedError("a block lies beyond the end of the file", block.offset)
        stored = reader.fill(new_buffer(block.size + _TRAILER_BYTES), self.file, block.offset)
        if masked_crc(stored[:-4]) != int.from_bytes(stored[-4:], "little"):
            raise MalformedError(f"a block of {block.size:,} bytes fails its checksum", block.offset)
        try:
            return dict(_entries(_decompressed(stored[: block.size], stored[block.size])))
        except MalformedError as error:
            raise MalformedError(f"a block is malformed: {error.cause}", block.offset) from None

    def header(self, reader: RangeReader) -> bytes:
        """Return the value of the empty key. It shares its block, and so its checksum, with the entries after it.

        If that block is huge, the value is used unchecked. If it is damaged, the value is used and that is reported.
        """
        unchecked = self._first_value(reader)
        if unchecked and (not self.blocks or self.blocks[0].size > _MAX_EAGER_BYTES):
            return unchecked
        try:
            if self.blocks and (value := self.read(self.blocks[0], reader).get(b"")) is not None:
                return bytes(value)
        except MalformedError as error:
            if not unchecked:
                raise
            self.damage.append(MalformedError(f"{error.cause}, so the header in it is in doubt", error.offset))
            return unchecked
        raise self.damage[0] if self.damage else MalformedError("this table file is not a checkpoint")

    def _first_value(self, reader: RangeReader) -> bytes | None:
        """Return the file's first value without a checksum, or None if its block is compressed or ruined."""
        head = reader.read(self.file, 0, _ENTRY_HEADER_BYTES)
        if not _OPENING.match(head):
            return None
        size, start = read_varint(head, 2)
        return reader.read(self.file, start, size) if start + size <= self.size else None

    def _indexed_blocks(self, reader: RangeReader) -> list[TableBlock]:
        """Return the blocks that the file's own index lists. Raise MalformedError if it is lost or damaged."""
        start = max(0, self.size - _FOOTER_BYTES)
        footer = reader.read(self.file, start, _FOOTER_BYTES)
        if not footer.endswith(_MAGIC):
            raise MalformedError("the file has no footer: it is cut off, or still being written", self.size)
        try:
            _, (_, _, offset, size) = _varints(footer, 0, 4)
            index = self.read(TableBlock(b"", offset, size), reader)
            blocks = [TableBlock(limit, *_varints(handle, 0, 2)[1]) for limit, handle in index.items()]
        except MalformedError as error:
            raise MalformedError(f"its list of blocks is damaged: {error.cause}", start) from None
        end = 0
        for block in blocks:
            if not end <= block.offset <= offset - block.size:
                raise MalformedError("its list of blocks is damaged: they overlap", start)
            end = block.offset + block.size
        return blocks

    def _walked_blocks(self, reader: RangeReader) -> Iterator[TableBlock]:
        """Yield the blocks of a file that has lost its index, by stepping from entry to entry.

        A plain block ends in its list of restarts, which opens with zeros, as no entry can.
        """
        start = at = count = 0
        key = b""
        with suppress(MalformedError):
            while head := reader.read(self.file, at, _ENTRY_HEADER_BYTES):
                if head.startswith(bytes(4)):
                    at += 4 * math.ceil(count / _RESTART_INTERVAL) + 4
                    if not count or at + _TRAILER_BYTES > self.size:
                        return
                    yield TableBlock(key, start, at - start)
                    start = at = at + _TRAILER_BYTES
                    count = 0
                    continue
                used, (shared, unshared, size) = _varints(head, 0, 3)
                if at + used + unshared + size > self.size or (shared and not count % _RESTART_INTERVAL):
                    return
                previous, key = key, key[:shared] + reader.read(self.file, at + used, unshared)
                if at and key <= previous:
                    return
                at, count = at + used + unshared + size, count + 1


def _varints(data: bytes | memoryview, at: int, count: int) -> tuple[int, list[int]]:
    """Return the position after `count` varints, and their values."""
    values = []
    for _ in range(count):
        value, at = read_varint(data, at)
        values.append(value)
    return at, values


def _decompressed(stored: memoryview, compression: int) -> memoryview:
    if compression == _PLAIN:
        return stored
    if compression != _SNAPPY:
        raise MalformedError(f"its compression, type {compression}, is unknown")
    size, _ = read_varint(stored, 0)
    if size <= MAX_EXPANSION * len(stored):
        with suppress(OSError, pa.ArrowException):
            return memoryview(pa.Codec("snappy").decompress(stored, size)).cast("B")
    raise MalformedError("it cannot be decompressed")


def _entries(block: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    if end < 0:
        raise MalformedError("it is shorter than its list of restarts")
    at, key = 0, b""
    budget = 16 * _RESTART_INTERVAL * len(block)  # keys that only ever grow would take quadratic memory
    while at < end:
        first = not at
        at, (shared, unshared, size) = _varints(block, at, 3)
        budget -= shared
        if shared > len(key) or at + unshared + size > end or budget < 0:
            raise MalformedError("an entry does not fit in it")
        previous, key = key, key[:shared] + block[at : at + unshared]
        if key <= previous and not first:
            raise MalformedError("its keys are out of order")
        at += unshared + size
        yield key, block[at - size : at]
