"""Reads TFRecords, and skips damaged ones. A record is a length, its checksum, a payload, and its checksum."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.decode.files.window import PAST_LIMIT, Window
from tfstats_arrow.decode.framing import FIELDS_UNKNOWN, FOOTER_BYTES, HEADER, masked_crc, sound_records
from tfstats_arrow.decode.wire import MAX_MESSAGE_BYTES
from tfstats_arrow.errors import Problem

_SCAN_BYTES = 1 << 16
_SMALL_BYTES = 1 << 13  # longer records are taken one by one, and Python's share of their time is slight
_MAX_BATCH_BYTES = 1 << 20
# A length under 4 GiB ends in four zero bytes. Looking for those first keeps the search in C.
_POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


class Records(NamedTuple):
    """Sound records that follow each other. `data` is valid until more are asked for."""

    offset: int
    data: memoryview
    ends: Vector  # of each record, within `data`
    fields: Vector  # of each message, as `sound_records` gives them

    def start(self, index: int) -> int:
        return int(self.ends[index - 1]) if index else 0

    def message(self, index: int) -> memoryview:
        return self.data[self.start(index) + HEADER.size : self.ends[index] - FOOTER_BYTES]


def payload_length(header: memoryview) -> int | None:
    """Return the length in a record's header, or None if the header is cut off or fails its checksum."""
    if len(header) < HEADER.size:
        return None
    length, checksum = HEADER.unpack_from(header)
    return length if masked_crc(header[:8]) == checksum else None


def first_header(data: memoryview) -> int | None:
    """Return the offset of the first valid header in `data`, or None."""
    if not np.frombuffer(data, np.uint8).any():  # the pattern is slow on zeros, which damage leaves by the gigabyte
        return None
    starts = (match.start() for match in _POSSIBLE_HEADER.finditer(data))
    return next((start for start in starts if payload_length(data[start:]) is not None), None)


def records(window: Window, stop: float = math.inf) -> Iterator[Records | Problem]:
    """Yield the sound records that begin before `stop`, small ones many at a time, and a Problem for each gap."""
    reach = _SCAN_BYTES
    while window.offset < stop and (header := window.peek(HEADER.size)):
        offset, length = window.offset, payload_length(header)
        if length is not None and length <= _SMALL_BYTES:
            data = window.peek(reach)
            ends, fields = sound_records(data, int(min(stop - offset, reach)), _SMALL_BYTES)
            if len(ends):
                size = int(ends[-1])
                yield Records(offset, data[:size], ends, fields)
                window.advance(size)
                # Looking far ahead for the few small records between two traces would only move bytes about.
                reach = min(max(4 * size, _SCAN_BYTES), _MAX_BATCH_BYTES)
                continue
        if length is None:
            cut = len(header) < HEADER.size
            cause = "the file ends inside a record" if cut else "a record's length fails its checksum"
        elif length > MAX_MESSAGE_BYTES:
            cut, cause = False, f"a record of {length} bytes is over protobuf's limit of 2 GiB"
        else:
            size = HEADER.size + length + FOOTER_BYTES
            record = window.peek(size + HEADER.size)
            payload, following = record[HEADER.size : size - FOOTER_BYTES], record[size:]
            cut = len(record) < size
            if not cut and masked_crc(payload) == int.from_bytes(record[size - FOOTER_BYTES : size], "little"):
                yield Records(offset, record[:size], np.array([size]), np.array([FIELDS_UNKNOWN]))
                window.advance(size)
                continue
            cause = f"a record of {length} bytes is cut off" if cut else "a record fails its checksum"
            if payload_length(following) is not None:
                window.advance(_damaged_bytes(record[:size]))
        # A writer that crashed and came back leaves good records inside the length of its last one.
        if window.offset == offset:
            window.advance(1)
            seek_header(window)
        if window.failure == PAST_LIMIT and not window.peek(1):
            break  # an error shows only a file's first problem, and that has to be the limit
        message = f"{cause}; skipped bytes {offset} to {window.offset}"
        yield Problem("truncated" if cut else "corrupt", message, offset, window.offset - offset)
    if window.failure:
        yield Problem("corrupt", f"{window.failure}; nothing after this point could be read", window.offset)


def _damaged_bytes(record: memoryview) -> int:
    """Return how many bytes of a bad record to skip.

    Headers inside it may be data in its payload, or records that were written after it was cut short. Only the second
    sort can form a chain that reaches its last byte. Then reading goes on at the first of them.
    """
    if (found := first_header(record[1:])) is None:
        return len(record)
    start = end = 1 + found
    while (length := payload_length(record[end:])) is not None:
        end += HEADER.size + length + FOOTER_BYTES
    return start if end >= len(record) else len(record)


def seek_header(window: Window) -> None:
    """Move to the next valid header, or to the end."""
    while block := window.peek(_SCAN_BYTES):
        if (start := first_header(block)) is not None:
            window.advance(start)
            return
        is_last = len(block) < _SCAN_BYTES
        overlap = 0 if is_last else HEADER.size - 1  # a header can lie across two blocks
        window.advance(len(block) - overlap)
