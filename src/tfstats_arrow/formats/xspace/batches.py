"""Decodes a profile's events a few megabytes at a time, since the decoder's columns are several times their bytes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from tfstats_arrow import decode
from tfstats_arrow.decode import wire
from tfstats_arrow.decode.columns import Rows
from tfstats_arrow.decode.framing import whole_fields
from tfstats_arrow.decode.plan import plan_for
from tfstats_arrow.decode.pool import descriptor_of
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.rows.batch import UNKNOWN_FIELDS

OUTLINE_PLAN = plan_for(descriptor_of("XSpace"), skipped=["XEvent"])
LINE_PLAN = plan_for(descriptor_of("XLine"))
BATCH_BYTES = 2 << 20
PLANES, _LINES = 1, 3  # fields of XSpace and of XPlane


def decode_outline(data: memoryview, complain: Callable[[Problem], None]) -> Rows:
    """Decode all of an XSpace but its events, which are only counted."""
    decoder = decode.best_decoder()(OUTLINE_PLAN)
    if decoder.append(data):
        complain(UNKNOWN_FIELDS)
    return decoder.drain()


def event_batches(data: memoryview, outline: Rows, complain: Callable[[Problem], None]) -> Iterator[Rows]:
    """Yield the events in batches, in the order written. A thread decodes each batch while the one before is used."""
    problems: list[Problem] = []  # kept apart, so that their order does not depend on the threads
    batches = _decoded(data, outline, problems.append)
    yield from _one_ahead(batches) if len(data) > BATCH_BYTES else batches
    for problem in problems:
        complain(problem)


def _one_ahead(batches: Iterator[Rows]) -> Iterator[Rows]:
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, batches, None)
        while (batch := upcoming.result()) is not None:
            upcoming = thread.submit(next, batches, None)
            yield batch


def _decoded(data: memoryview, outline: Rows, complain: Callable[[Problem], None]) -> Iterator[Rows]:
    """Yield the events in batches of about BATCH_BYTES.

    Any run of whole fields of a line is a valid line too, so a long line is decoded in pieces.
    """
    decoder, held = decode.best_decoder()(LINE_PLAN), 0
    for start, end in _lines(data, outline):
        while start < end:
            size = whole_fields(data[start:end], BATCH_BYTES - held)
            try:
                if decoder.append(data[start : start + size]):
                    complain(UNKNOWN_FIELDS)
            except MalformedError as error:
                raise MalformedError(error.cause, None if error.offset is None else start + error.offset) from None
            start, held = start + size, held + size
            if held >= BATCH_BYTES:
                held = 0
                yield decoder.drain().entries("events")
    yield decoder.drain().entries("events")


def _lines(data: memoryview, outline: Rows) -> Iterator[tuple[int, int]]:
    counts = outline.entries("planes.lines").counts.tolist()
    for plane, count in zip(spans(data, PLANES, 0, len(data)), counts, strict=True):
        yield from islice(spans(data, _LINES, *plane), count)  # a great many names can follow the last line


def spans(data: memoryview, field: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield where each value of a field begins and ends, in the message from `start` to `end`."""
    for number, wire_type, first, last in wire.fields(data[start:end]):
        if (number, wire_type) == (field, wire.DELIMITED):
            yield start + first, start + last
