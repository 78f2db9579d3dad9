"""Divides the files to read into pieces and batches. The plan does not depend on the number of workers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfstats_arrow.exporting.task import Piece
from tfstats_arrow.formats.reading.cursor import Cursor
from tfstats_arrow.formats.reading.sources import Source
from tfstats_arrow.store.fingerprint import HashedFile

Wanted = tuple[Source, list[int]]  # a file, and the lengths of the prefixes that are to be hashed too
TASK_BYTES = 256 << 20
_MAX_PIECES = 2048
_HASHING_BATCH_BYTES = 8 << 20
_SCOUT_SHARE = 32  # a long event file's first piece is this much smaller than a task


def first_piece(file: HashedFile, start: Cursor | None) -> Piece:
    """Return a file's first piece. A long event file's is short, as the other pieces need its graphs and tags."""
    offset = start.offset if start else 0
    is_long = file.can_be_divided and file.size - offset > TASK_BYTES
    return Piece(file, offset + TASK_BYTES // _SCOUT_SHARE if is_long else file.size, start)


def further_pieces(file: HashedFile, cursor: Cursor) -> Iterator[Piece]:
    """Divide the rest of an event file. Each piece after the first guesses its start and the readers' state."""
    left = file.size - cursor.offset
    count = _shares(left)
    edges = [cursor.offset + left * index // count for index in range(count + 1)]
    for index in range(count):
        yield Piece(file, edges[index + 1], replace(cursor, offset=edges[index]), is_guess=index > 0)


def batches(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Group pieces into batches of about equal weight, of which none has two pieces of one file."""
    total = sum(map(weight, pieces))
    target, load = total / _shares(total), 0
    batch: list[Piece] = []
    for piece in pieces:
        if batch and (load >= target or load + weight(piece) > TASK_BYTES or piece.file is batch[-1].file):
            yield batch
            batch, load = [], 0
        batch.append(piece)
        load += weight(piece)
    if batch:
        yield batch


def hashing_batches(wanted: Sequence[Wanted], *, is_remote: bool) -> Iterator[list[Wanted]]:
    """Group the files that are to be hashed. In a bucket each file is a batch, so that the waits overlap."""
    batch: list[Wanted] = []
    load = 0
    for source, lengths in wanted:
        batch.append((source, lengths))
        load += sum(each.size for each in (source, *source.shards))
        if is_remote or load >= _HASHING_BATCH_BYTES:
            yield batch
            batch, load = [], 0
    if batch:
        yield batch


def weight(piece: Piece) -> int:
    """Estimate the work of reading a piece, in bytes of traces."""
    return max(piece.stop - piece.offset, TASK_BYTES // _MAX_PIECES)


def _shares(size: int) -> int:
    """Return the number of tasks for this many bytes: one, or an even number, since cores come in pairs."""
    count = math.ceil(size / TASK_BYTES)
    return count + count % 2 if count > 1 else 1
