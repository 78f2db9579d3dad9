"""Walks the top level of a message without copying it, to open envelopes and to sniff."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfstats_arrow.errors import MalformedError

VARINT, EIGHT_BYTES, DELIMITED, GROUP_START, GROUP_END, FOUR_BYTES = range(6)
MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit
DAMAGED_OR_DEEP = "is damaged, or nests more than 100 levels deep"


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Return the unsigned value at `at`, and the position after it."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value & (2**64 - 1), at + index + 1
    raise MalformedError("the data ends inside a number" if len(data) - at < 10 else "a number is too long", at)


def varint(value: int) -> bytes:
    value &= 2**64 - 1
    octets = []
    while value > 0x7F:
        octets.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*octets, value])


def signed(value: int) -> int:
    return value - 2**64 if value >> 63 else value


def fields(data: memoryview, *, partial: bool = False) -> Iterator[tuple[int, int, int, int]]:
    """Yield each field's number, wire type, and the start and end of its value. Groups are passed over.

    With `partial`, the data is the head of a message, and the last field may end beyond it.
    """
    at, size = 0, len(data)
    groups: list[int] = []
    while at < size:
        tag, start = read_varint(data, at)
        number, wire = tag >> 3, tag & 7
        if not number or tag >> 32 or wire > FOUR_BYTES or (wire == GROUP_END and groups[-1:] != [number]):
            raise MalformedError("a field has an impossible tag", at)
        end = start
        if wire == DELIMITED:
            length, start = read_varint(data, start)
            end = start + length
        elif wire == VARINT:
            end = read_varint(data, start)[1]
        elif wire == GROUP_START:
            groups.append(number)
        elif wire == GROUP_END:
            groups.pop()
        else:
            end += 8 if wire == EIGHT_BYTES else 4
        if end > size and not partial:
            raise MalformedError(f"cut off: a field needs {end - start} bytes and {size - start} are left", at)
        if not groups:
            yield number, wire, start, end
        at = end
    if groups and not partial:
        raise MalformedError("cut off inside a group", size)


def delimited(data: memoryview) -> dict[int, list[memoryview]]:
    """Return the strings and messages in a message, by field number. Any other field is listed under 0."""
    parts = defaultdict(list)
    for number, wire, start, end in fields(data):
        parts[number if wire == DELIMITED else 0].append(data[start:end])
    return parts


def merged(pieces: Sequence[memoryview]) -> memoryview:
    """Join the pieces in which a message was written, which is how protobuf merges them."""
    return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))


def enclosed(number: int, data: memoryview) -> memoryview:
    """Return a message that has `data` in the field with this number."""
    return memoryview(b"".join([varint(number << 3 | DELIMITED), varint(len(data)), data]))
