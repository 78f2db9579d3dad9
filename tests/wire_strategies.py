"""Hypothesis strategies that write a message's bytes in every way that the wire format allows."""

import struct
from functools import cache

from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import strategies as st

from tfstats_arrow.decode.pool import is_repeated


def varint(value, padding=0):
    value, out = value % 2**64, bytearray()
    while value > 127 or (padding and len(out) < 4):
        padding -= value < 128
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def tagged(number, wire_type, payload):
    return varint(number << 3 | wire_type) + (varint(len(payload)) if wire_type == 2 else b"") + payload


_INTEGERS = st.sampled_from([0, 1, 2, -1, 127, 128, 2**31, 2**32 + 5, 2**63]) | st.integers(0, 2**64 - 1)
_VARINTS = st.builds(varint, _INTEGERS, st.sampled_from([0, 0, 0, 1]))
_TEXT = (st.sampled_from(["", "a", "cpu", "_SOURCE", "x" * 40]) | st.text(max_size=6)).map(str.encode)
_GROUP = tagged(99, 3, tagged(1, 2, b"x") + tagged(98, 3, tagged(98, 4, b"")) + tagged(99, 4, b""))
_UNKNOWN = st.sampled_from(
    [tagged(99, 0, b"\x05"), tagged(99, 2, b"\xff"), tagged(99, 1, bytes(8)), tagged(1, 5, bytes(4)), _GROUP]
)


def _field(field, depth):
    if field.message_type:
        wire_type, values = 2, encodings(field.message_type, depth - 1)
    elif field.type in (Field.TYPE_STRING, Field.TYPE_BYTES):
        wire_type, values = 2, _TEXT if field.type == Field.TYPE_STRING else st.binary(max_size=4)
    elif field.type in (Field.TYPE_FLOAT, Field.TYPE_DOUBLE):
        wire_type, code = (5, "<f") if field.type == Field.TYPE_FLOAT else (1, "<d")
        values = st.floats(width=32, allow_nan=False).map(lambda number: struct.pack(code, number))
    elif field.type == Field.TYPE_FIXED64:
        wire_type, values = 1, st.binary(min_size=8, max_size=8)
    else:
        wire_type, values = 0, _VARINTS
    single = values.map(lambda payload: tagged(field.number, wire_type, payload))
    if wire_type == 2 or not is_repeated(field):
        return single
    return single | st.lists(values, max_size=3).map(lambda packed: tagged(field.number, 2, b"".join(packed)))


@cache
def encodings(message, depth=7):
    """Fields in any order and any number of times: split messages, packed and not, unknown ones between."""
    if not depth or not message.fields:
        return st.just(b"")
    known = [_field(field, depth) for field in message.fields]
    # The runtime sets a whole map entry aside if it has an unknown field.
    unknown = [] if message.GetOptions().map_entry else [_UNKNOWN]
    nested = [strategy for strategy, field in zip(known, message.fields, strict=True) if field.message_type]
    first = st.lists(st.one_of(nested), min_size=1, max_size=2) if nested else st.just([])
    return st.tuples(first, st.lists(st.one_of(known + unknown), max_size=4)).map(lambda p: b"".join(p[0] + p[1]))


@st.composite
def damaged(draw, sound):
    data = bytearray(draw(sound))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        removed = draw(st.sampled_from([0, 1, 1, 1, 3, len(data)]))
        data[at : at + removed] = draw(st.binary(max_size=2))
    return bytes(data)
