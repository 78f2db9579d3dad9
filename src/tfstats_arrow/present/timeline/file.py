"""Writes a Chrome trace: all of it or nothing, and over nothing but an earlier one."""

import gzip
import os
import uuid
import zlib
from itertools import islice
from pathlib import Path

from tfstats_arrow.errors import Error
from tfstats_arrow.present.timeline.choice import Choice
from tfstats_arrow.present.timeline.events import events

_START = b'{"otherData":{"generator":"tfstats timeline"'
_LINES_AT_ONCE = 10_000


def write_timeline(choice: Choice, destination: str | os.PathLike[str], *, flows: bool = True) -> None:
    """A name that ends in .gz is compressed."""
    path = Path(os.path.realpath(Path(destination).expanduser()))
    staged = path.parent / f".{uuid.uuid4().hex}.tmp"
    lines = events(choice, flows=flows)
    try:
        if path.exists() and not _is_replaceable(path):
            cause = "there is already something here that tfstats timeline did not write, and it is left as it is"
            raise Error(cause, os.fspath(destination))
        with staged.open("xb") as plain, gzip.open(plain, "wb", 3) if path.suffix == ".gz" else plain as file:
            file.write(_START + b',"origin_ns":"%d"},"displayTimeUnit":"ns","traceEvents":[' % choice.clock.origin_ns)
            comma = ""
            while batch := ",\n".join(islice(lines, _LINES_AT_ONCE)):
                file.write(f"{comma}\n{batch}".encode())
                comma = ","
            file.write(b"\n]}\n")
        staged.replace(path)
    except OSError as error:
        raise Error(f"cannot write the file: {error.strerror or error}", os.fspath(destination)) from None
    finally:
        if staged.exists():
            staged.unlink()


def _is_replaceable(path: Path) -> bool:
    """No input is, as what we write is of no kind that we read."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(4096)
    try:
        return not head or zlib.decompressobj(wbits=31).decompress(head, len(_START)) == _START
    except zlib.error:
        return head.startswith(_START)
