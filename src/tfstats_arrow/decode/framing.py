"""Finds the boundaries of many TFRecords at once, and of the fields of a long message.

A record is a length, its checksum, a message, and its checksum.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

import google_crc32c
import numpy as np

from tfstats_arrow import decode
from tfstats_arrow.decode import wire
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.errors import MalformedError

HEADER = struct.Struct("<QI")
FOOTER_BYTES = 4
FIELDS_UNKNOWN = 1  # no field has the number 0, so its bit is free
_LAST_FIELD = 62


def masked_crc(data: bytes | memoryview) -> int:
    """Return the checksum that TensorFlow stores for `data`."""
    return masked(google_crc32c.value(data))


def masked(crc: int) -> int:
    """Mask a CRC32C, as TensorFlow does before it stores one."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def sound_records(data: memoryview, stop: int, max_length: int) -> tuple[Vector, Vector]:
    """Return where each record ends, and for each a bit mask in which bit n marks a delimited field n.

    The search stops at the first record that is damaged or cut off, holds over `max_length` bytes, or begins at `stop`
    or later. A message that is malformed, or has a group, gets the mask FIELDS_UNKNOWN.
    """
    search = core.sound_records if (core := decode.compiled_core()) else search_in_python
    pairs = np.frombuffer(search(data, stop, max_length), np.int64)
    return pairs[0::2], pairs[1::2]


def message_spans(records: memoryview) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each message, in records that have been verified."""
    at = 0
    while at < len(records):
        end = at + HEADER.size + HEADER.unpack_from(records, at)[0]
        yield at + HEADER.size, end
        at = end + FOOTER_BYTES


def search_in_python(data: memoryview, stop: int, max_length: int) -> bytes:
    """Do what `sound_records` in core/framing.hpp does, without the C++ module."""
    at, found = 0, list[int]()
    while at < stop and at + HEADER.size <= len(data):
        length, checksum = HEADER.unpack_from(data, at)
        end = at + HEADER.size + length + FOOTER_BYTES
        if length > max_length or end > len(data) or masked_crc(data[at : at + 8]) != checksum:
            break
        message = data[at + HEADER.size : end - FOOTER_BYTES]
        if masked_crc(message) != int.from_bytes(data[end - FOOTER_BYTES : end], "little"):
            break
        found += end, _delimited_fields(message)
        at = end
    return np.array(found, np.int64).tobytes()


def _delimited_fields(message: memoryview) -> int:
    fields = 0
    try:
        for number, wire_type, _, _ in wire.fields(message):
            if wire_type == wire.GROUP_END:
                return FIELDS_UNKNOWN
            if wire_type == wire.DELIMITED and number <= _LAST_FIELD:
                fields |= 1 << number
    except MalformedError:
        return FIELDS_UNKNOWN
    return fields


def whole_fields(message: memoryview, size: int) -> int:
    """Return the total length of the fields that begin within the first `size` bytes.

    If one of those fields is malformed, return the length of the whole message.
    """
    return (core.whole_fields if (core := decode.compiled_core()) else whole_fields_in_python)(message, size)


def whole_fields_in_python(message: memoryview, size: int) -> int:
    with suppress(MalformedError):
        return next((end for *_, end in wire.fields(message) if end >= size), len(message))
    return len(message)
