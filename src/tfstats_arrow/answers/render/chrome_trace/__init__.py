"""This package writes steps as a Chrome trace, for Perfetto."""

import gzip
import os
import zlib
from itertools import islice
from pathlib import Path

from tfstats_arrow.answers.render.chrome_trace.events import event_lines
from tfstats_arrow.answers.render.chrome_trace.selection import Selection
from tfstats_arrow.decode.files.replacing import replacing

_START = b'{"otherData":{"generator":"tfstats timeline"'
_LINES_AT_ONCE = 10_000


def write_chrome_trace(selection: Selection, destination: str | os.PathLike[str], *, flows: bool = True) -> None:
    """Write the selected steps to a file, which is compressed if its name ends in .gz."""
    lines = event_lines(selection, flows=flows)
    with (
        replacing(destination, "tfstats timeline did not write", _is_replaceable) as staged,
        staged.open("wb") as plain,
        gzip.open(plain, "wb", 3) if Path(destination).suffix == ".gz" else plain as file,
    ):
        file.write(_START + b',"origin_ns":"%d"},"displayTimeUnit":"ns","traceEvents":[' % selection.clock.origin_ns)
        comma = ""
        while batch := ",\n".join(islice(lines, _LINES_AT_ONCE)):
            file.write(f"{comma}\n{batch}".encode())
            comma = ","
        file.write(b"\n]}\n")


def _is_replaceable(path: Path) -> bool:
    """Return True if the file is a trace that we wrote. No input is one, so no input is ever replaced."""
    with path.open("rb") as file:
        head = file.read(4096)
    try:
        return zlib.decompressobj(wbits=31).decompress(head, len(_START)) == _START
    except zlib.error:
        return head.startswith(_START)
