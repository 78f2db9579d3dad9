"""Reads ranges of files, keeping a few of them open."""

import io
from dataclasses import dataclass
from typing import Any, Self

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import MalformedError

_MAX_OPEN = 16


@dataclass(frozen=True, eq=False)
class File:
    """A file that is read in ranges, or its bytes in memory."""

    path: str  # for messages
    content: Place | bytes

    def size(self) -> int:
        try:
            return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size
        except OSError as error:
            raise _unreadable(error) from None

    def beside(self, name: str) -> "File":
        """Return another file of the same folder. Raise MalformedError for bytes in memory, which have no folder."""
        if isinstance(self.content, bytes):
            raise MalformedError("an index holds no values; give its path, so that its data is found")
        path = self.content.with_name(name)
        return File(path_text(path), path)


class RangeReader:
    """Reads ranges of files, for one thread. Every failure is a MalformedError."""

    def __init__(self) -> None:
        self._open: dict[File, Any] = {}
        self.last_block: tuple[object, dict[bytes, memoryview]] | None = None  # a cache for TableFile.read

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def read(self, file: File, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or all that are left."""
        try:
            return bytes(self._at(file, offset).read(size))
        except OSError as error:
            raise _unreadable(error) from None

    def fill(self, buffer: memoryview, file: File, offset: int) -> memoryview:
        """Fill `buffer` from `offset`, and return it. Raise MalformedError if the file ends first."""
        try:
            count = self._at(file, offset).readinto(buffer)
        except OSError as error:
            raise _unreadable(error) from None
        if count < len(buffer):
            raise MalformedError("the file is cut off", offset + count)
        return buffer

    def _at(self, file: File, offset: int) -> Any:
        if file not in self._open:
            if len(self._open) == _MAX_OPEN:
                self._open.popitem()[1].close()
            self._open[file] = io.BytesIO(file.content) if isinstance(file.content, bytes) else file.content.open("rb")
        self._open[file].seek(offset)
        return self._open[file]


def _unreadable(error: OSError) -> MalformedError:
    if isinstance(error, FileNotFoundError):
        return MalformedError("the file is missing")
    return MalformedError(f"the file cannot be read: {error.strerror or error}")
