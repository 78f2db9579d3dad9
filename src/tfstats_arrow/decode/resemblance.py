"""Measures how well some bytes fit a message type.

Bare messages have no magic number, and most parse as several types. So this samples the fields, and weighs those that
look right against those that are impossible.
"""

import math
import re
from dataclasses import dataclass
from itertools import islice

from google.protobuf.descriptor import FieldDescriptor as Field

from tfstats_arrow.decode import wire
from tfstats_arrow.decode.pool import Descriptor, is_repeated
from tfstats_arrow.errors import MalformedError

_FIELDS_PER_MESSAGE, _ENTRIES_PER_FIELD, _MAX_DEPTH = 24, 3, 5
_DEVICE = re.compile(r"/?(job|device|host|cpu|gpu):\S", re.IGNORECASE)
# Several messages share a layout. Text of the expected form in one of these fields is a sign of its own message.
_SIGNS = {
    "DeviceStepStats.device": _DEVICE,
    "Node.device": _DEVICE,
    "Node.name": re.compile(r"_SOURCE$|_SINK$"),
    "NodeExecStats.timeline_label": re.compile(r".* = \w+\("),
    "NodeDef.op": re.compile(r"_*[A-Z]\w*$|__inference_\w+$"),
    "ArgDef.name": re.compile(r"\w+$"),
    "XPlane.name": re.compile(r"/(host|device):|Task Environment$"),
}
_REQUIRED = {"NodeDef": 2}  # a node has an op
_FIXED = {
    Field.TYPE_DOUBLE: wire.EIGHT_BYTES,
    Field.TYPE_FIXED64: wire.EIGHT_BYTES,
    Field.TYPE_FLOAT: wire.FOUR_BYTES,
    Field.TYPE_FIXED32: wire.FOUR_BYTES,
}
_DELIMITED = (Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE)
_LOOKS_NESTED = re.compile(r"[\x08\x0a\x10\x12\x1a]")


@dataclass
class Fit:
    """Counts the sampled fields that suit a type, that are a sign of that very type, and that cannot belong to it."""

    fits: int = 0
    signs: int = 0
    misfits: int = 0
    enough_signs: float = math.inf
    enough_misfits: int = 9

    @property
    def score(self) -> int:
        return self.fits + 2 * self.signs - 4 * self.misfits

    @property
    def plausible(self) -> bool:
        """Return True if the bytes could be of this type.

        Some misfits are forgiven where there are signs, so that a damaged file is reported as damaged.
        """
        return self.score > 0 if self.signs else self.fits >= 2 and not self.misfits


def fit(message: Descriptor, head: memoryview) -> Fit:
    """Sample the first bytes of a file as a `message`, and return how well they fit."""
    found = Fit()
    _sample(message, head, found, partial=True, depth=0)
    return found


def clearly_fits(message: Descriptor, head: memoryview) -> bool:
    """Return True if sampling the bytes as a `message` finds two signs of it before the first misfit."""
    found = Fit(enough_signs=2, enough_misfits=1)
    _sample(message, head, found, partial=True, depth=0)
    return found.signs >= found.enough_signs


def _sample(message: Descriptor, data: memoryview, found: Fit, *, partial: bool, depth: int) -> None:
    seen: dict[int, int] = {}
    try:
        for number, wire_type, start, end in islice(wire.fields(data, partial=partial), _FIELDS_PER_MESSAGE):
            if found.signs >= found.enough_signs or found.misfits >= found.enough_misfits:
                return
            seen[number] = seen.get(number, 0) + 1
            if seen[number] > _ENTRIES_PER_FIELD:
                continue
            field = message.fields_by_number.get(number)
            if field is None or not _can_carry(wire_type, field):
                found.misfits += 1
            elif field.type == Field.TYPE_STRING:
                _weigh_text(f"{message.name}.{field.name}", data[start:end], found, cut=end > len(data))
            elif field.type != Field.TYPE_BYTES:
                found.fits += 1
                if field.message_type and field.message_type.fields and depth < _MAX_DEPTH:
                    _sample(field.message_type, data[start:end], found, partial=end > len(data), depth=depth + 1)
    except MalformedError as error:
        if not (partial and "ends inside" in error.cause):
            found.misfits += 1
    if not partial and message.name in _REQUIRED and _REQUIRED[message.name] not in seen:
        found.misfits += 1


def _can_carry(wire_type: int, field: Descriptor) -> bool:
    if wire_type == wire.DELIMITED:
        return field.type in _DELIMITED or is_repeated(field)
    return field.type not in _DELIMITED and wire_type == _FIXED.get(field.type, wire.VARINT)


def _weigh_text(field: str, value: memoryview, found: Fit, *, cut: bool) -> None:
    try:
        text = str(value, "utf-8", "ignore" if cut else "strict")
    except UnicodeDecodeError:
        found.misfits += 1
        return
    if _LOOKS_NESTED.match(text):
        found.misfits += 1
    elif text.isprintable():
        found.fits += 1
        if field in _SIGNS and _SIGNS[field].match(text):
            found.signs += 1
