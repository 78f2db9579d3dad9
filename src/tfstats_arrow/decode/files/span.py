"""Presents a range of a file as a file of its own, for libraries that need one, or as JSON."""

import io
import json
import os
from typing import Any, NamedTuple

from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.errors import MalformedError

_MAX_JSON_BYTES = 1 << 26


class Span(NamedTuple):
    """A range of bytes in a file."""

    file: File
    start: int
    size: int


class SpanFile(io.RawIOBase):
    """A file that reads a span. With `claimed_size` it seems longer, and a read past its real end is an error."""

    def __init__(self, span: Span, reader: RangeReader, claimed_size: int | None = None) -> None:
        self._span, self._reader, self._at = span, reader, 0
        self._size = span.size if claimed_size is None else claimed_size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: self._size}[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer).cast("B")[: max(self._size - self._at, 0)]
        if self._at < 0 or self._at + len(wanted) > self._span.size:
            raise OSError("it lies past the end of the file, which may be cut off")
        self._reader.fill(wanted, self._span.file, self._span.start + self._at)
        self._at += len(wanted)
        return len(wanted)


def read_json(span: Span, reader: RangeReader, limit: int = _MAX_JSON_BYTES) -> Any:
    if not 0 <= span.size <= limit:
        raise MalformedError(f"it has {span.size:,} bytes of JSON, and the limit is {limit:,}")
    try:
        return json.loads(reader.read(*span))
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"it is not JSON ({error})") from None
