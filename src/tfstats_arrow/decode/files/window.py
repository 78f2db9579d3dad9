"""A sliding view over a file's bytes, gunzipped if need be, through one reused buffer."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.wire import MAX_MESSAGE_BYTES
from tfstats_arrow.errors import MalformedError

_READ_AHEAD = 1 << 16
_UNPACKED_ON_TRUST = 1 << 27
# Real logs, profiles and graphs expand up to 26 times, a short record that repeats 300 times, and zeros 1,000 times.
_MAX_EXPANSION = 200
_FREE_EXPANSION_BYTES = 1 << 30  # room for a model or a graph that is mostly zeros
_SEGMENT_BYTES = 1 << 24
EXPANSION_LIMIT = f"the limit of {_FREE_EXPANSION_BYTES >> 30} GiB and {_MAX_EXPANSION} times its stored size"
PAST_LIMIT = f"the gzip stream expands past {EXPANSION_LIMIT} (if you trust it, gunzip it first)"


def expands_too_far(stored: int, unpacked: int) -> bool:
    """Return True if compressed data of `stored` bytes may not be unpacked to `unpacked` bytes."""
    return unpacked > max(_FREE_EXPANSION_BYTES, _MAX_EXPANSION * stored)


class UnreadableError(Exception):
    """Wraps an OSError from reading a source, to tell it from one that comes from writing its rows."""

    def __str__(self) -> str:
        return f"cannot be read: {self.args[0].strerror or self.args[0]}"


class Window:
    """Reads a file forwards. What `peek` returns is valid until the next `peek`."""

    def __init__(self, content: Place | bytes, stored: io.BufferedReader) -> None:
        self._content, self._stored = content, stored
        self.gzipped = stored.peek(3)[:3] == b"\x1f\x8b\x08"
        self._stream: io.BufferedIOBase = gzip.GzipFile(fileobj=stored) if self.gzipped else stored
        self._buffer = memoryview(b"")
        self._start = self._end = 0
        self._exhausted = False
        self._segment_start, self._segment_left = 0, _SEGMENT_BYTES  # in stored bytes, and in unpacked ones
        self.offset = 0  # in the uncompressed bytes
        self.failure: str | None = None  # why the bytes ended before the file did

    @property
    def stored_offset(self) -> int:
        return self._stored.tell()

    def peek(self, size: int) -> memoryview:
        """Return the next `size` bytes, or all that are left, without moving past them."""
        while self._end - self._start < size and not self._exhausted:
            self._fill(size)
        return self._buffer[self._start : min(self._start + size, self._end)]

    def advance(self, size: int) -> None:
        """Move past bytes that were peeked at."""
        self._start += size
        self.offset += size

    def skip_to(self, offset: int) -> None:
        """Move forwards to an offset. A gzipped file is unpacked up to there, or to its end."""
        if self.gzipped:
            while passed := len(self.peek(min(offset - self.offset, _READ_AHEAD))):
                self.advance(passed)
            return
        self._stored.seek(offset)
        self._start, self._end, self._exhausted, self.offset = 0, 0, False, offset

    def stored_size(self) -> int:
        try:
            here, size = self._stored.tell(), self._stored.seek(0, io.SEEK_END)
            self._stored.seek(here)
        except OSError as error:
            raise UnreadableError(error) from None
        return size

    def stored_bytes(self, start: int, size: int) -> bytes:
        """Return bytes from anywhere in the file, without gunzipping them. The window stays where it is."""
        try:
            here = self._stored.tell()
            self._stored.seek(start)
            data = self._stored.read(size)
            self._stored.seek(here)
        except OSError as error:
            raise UnreadableError(error) from None
        return data

    def locate(self, view: memoryview) -> int | None:
        """Return the file offset of a part of the last `peek`, or None for other bytes or a gzipped file."""
        within: int = pa.py_buffer(view).address - pa.py_buffer(self._buffer).address
        return None if self.gzipped or not 0 <= within < self._end else self.offset + within - self._start

    def rest(self) -> memoryview:
        """Return all the bytes that are left. Raise MalformedError if they are damaged or too many for a message."""
        size = self._size_left()
        if len(self._buffer) - self._start < size <= MAX_MESSAGE_BYTES:  # one buffer of the right size
            # Not from Arrow's pool, which would keep that much memory for a second after `release`.
            self._move_to(np.empty(size + _READ_AHEAD, np.uint8).data)
        if size > MAX_MESSAGE_BYTES or len(data := self.peek(MAX_MESSAGE_BYTES + 1)) > MAX_MESSAGE_BYTES:
            raise MalformedError("it is over 2 GiB, the limit of a protobuf message")
        if self.failure:
            raise MalformedError(self.failure)
        return data

    def release(self) -> None:
        """Free the buffer, which can hold a whole large file. Nothing more can be peeked at."""
        self._buffer, self._start, self._end, self._exhausted = memoryview(b""), 0, 0, True

    def _size_left(self) -> int:
        """Return the number of bytes left, or any larger number than a message's limit if they exceed it.

        A large gzip is unpacked once for this alone, keeping nothing.
        """
        if not self.gzipped:
            return self.stored_size() - self.offset
        if (size := len(self.peek(_UNPACKED_ON_TRUST))) < _UNPACKED_ON_TRUST:
            return size
        size, block = -self.offset, new_buffer(_READ_AHEAD * 4)
        # Arrow's gzip is twice as fast as Python's. Damage ends the count, and is reported when it is reached again.
        with suppress(OSError), pa.CompressedInputStream(_open(self._content), "gzip") as stream:
            while size <= MAX_MESSAGE_BYTES and (count := stream.readinto(block)):
                size += count
        return size

    def _move_to(self, target: memoryview) -> None:
        held = self._end - self._start
        target[:held] = self._buffer[self._start : self._end]
        self._buffer, self._start, self._end = target, 0, held

    def _fill(self, size: int) -> None:
        held = self._end - self._start
        if self._end == len(self._buffer) or self._start > held:
            # Grow only as bytes arrive: a damaged length must not claim memory.
            is_full = 2 * held >= len(self._buffer)
            self._move_to(new_buffer(min(4 * held, 2 * size) + 2 * _READ_AHEAD) if is_full else self._buffer)
        try:
            room = self._buffer[self._end : self._start + size + _READ_AHEAD]
            count = self._unpack_into(room) if self.gzipped else self._stream.readinto1(room)
        except EOFError:
            count, self.failure = 0, "the gzip stream is cut off"
        except (gzip.BadGzipFile, zlib.error) as error:
            count, self.failure = 0, f"the gzip stream is damaged ({error})"
        except OSError as error:
            raise UnreadableError(error) from None
        self._end += count
        self._exhausted = not count

    def _unpack_into(self, room: memoryview) -> int:
        """Unpack some bytes and return their number. A gzip that is past the limit ends after its first dense segment.

        To go on up to the limit itself could take minutes and gigabytes, since those bytes would become rows.
        """
        if not self._segment_left:
            is_dense = _MAX_EXPANSION * (self.stored_offset - self._segment_start) < _SEGMENT_BYTES
            if is_dense and self._is_past_limit:
                self.failure = PAST_LIMIT
                return 0
            self._segment_start, self._segment_left = self.stored_offset, _SEGMENT_BYTES
        count = self._stream.readinto1(room[: self._segment_left])
        self._segment_left -= count
        return count

    @cached_property
    def _is_past_limit(self) -> bool:
        """Return True if the gzip passes the limit at any point. It is unpacked for this alone, keeping nothing."""
        size = 0
        # Damage ends the count, and is reported when it is reached again. Arrow's gzip would stop sooner, at padding.
        with suppress(EOFError, gzip.BadGzipFile, zlib.error), _open(self._content) as stored:
            stream = gzip.GzipFile(fileobj=stored)
            while block := stream.read1(_READ_AHEAD * 4):
                size += len(block)
                if expands_too_far(stored.tell(), size):
                    return True
        return False


def new_buffer(size: int) -> memoryview:
    """Allocate from Arrow's pool, which reuses its pages. Having the system map new ones takes longer than a read."""
    return memoryview(pa.allocate_buffer(size)).cast("B")


def _open(content: Place | bytes) -> io.BufferedReader:
    raw: Any = io.BytesIO(content) if isinstance(content, bytes) else content.open("rb", buffering=0)
    return io.BufferedReader(raw)


@contextmanager
def open_window(content: Place | bytes) -> Iterator[Window]:
    with ExitStack() as stack:
        try:
            window = Window(content, stack.enter_context(_open(content)))
        except OSError as error:
            raise UnreadableError(error) from None
        yield window
