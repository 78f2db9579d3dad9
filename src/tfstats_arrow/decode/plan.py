"""Works out from a message's descriptor which column each of its fields goes to."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum

from google.protobuf.descriptor import FieldDescriptor as Field

from tfstats_arrow.decode.pool import Descriptor, is_repeated


class Type(IntEnum):
    """The ways in which a field is stored, in the same order as in core/slot.hpp."""

    INT64 = 0
    INT32 = 1
    UINT32 = 2
    BOOL = 3
    DOUBLE = 4
    FLOAT = 5
    STRING = 6
    BYTES = 7
    FRESH = 8  # bytes that seldom repeat, and so are not deduplicated: equal values can have different codes
    OPAQUE = 9  # a message that stays bytes
    MESSAGE = 10
    SKIPPED = 11  # a message that is not wanted


CODED = (Type.STRING, Type.BYTES, Type.FRESH, Type.OPAQUE)
_TYPES = {
    Field.TYPE_INT64: Type.INT64,
    Field.TYPE_UINT64: Type.INT64,
    Field.TYPE_INT32: Type.INT32,
    Field.TYPE_ENUM: Type.INT32,
    Field.TYPE_UINT32: Type.UINT32,
    Field.TYPE_BOOL: Type.BOOL,
    Field.TYPE_DOUBLE: Type.DOUBLE,
    Field.TYPE_FLOAT: Type.FLOAT,
    Field.TYPE_STRING: Type.STRING,
    Field.TYPE_BYTES: Type.BYTES,
    Field.TYPE_MESSAGE: Type.MESSAGE,
}
_DTYPES = {Type.INT64: "i8", Type.UINT32: "u4", Type.DOUBLE: "f8", Type.FLOAT: "f4"}


@dataclass(frozen=True)
class Slot:
    """One field at one place in the message tree. Each repeated slot starts a table of its own."""

    path: str
    parent: int
    number: int
    type: Type
    repeated: bool
    oneof: int = -1

    @property
    def dtype(self) -> str:
        return "?" if self.type in (Type.BOOL, Type.MESSAGE) else _DTYPES.get(self.type, "i4")


Plan = tuple[Slot, ...]


def plan_for(
    message: Descriptor, *, opaque: Collection[str] = (), skipped: Collection[str] = (), only: Collection[str] = ()
) -> Plan:
    """Return a slot for each field of `message`. Slot 0 is the message itself, and a parent comes before its fields.

    `opaque` and `skipped` name message types. A type that contains itself or has a message in a oneof must be in
    either. If `only` lists the paths of some fields, all others are treated as unknown.
    """
    slots = [Slot("", 0, 0, Type.MESSAGE, repeated=True)]

    def add_fields(owner: Descriptor, parent: int, prefix: str) -> None:
        for field in owner.fields:
            path = prefix + field.name
            if only and not any(f"{wanted}.".startswith(f"{path}.") for wanted in only):
                continue
            inner, oneof = field.message_type, field.containing_oneof
            stored = _TYPES[field.type]
            if inner and inner.name in (*opaque, *skipped):
                stored = Type.OPAQUE if inner.name in opaque else Type.SKIPPED
            if inner and oneof:
                raise TypeError(f"{owner.name} has a message in a oneof, so it must stay opaque")
            group = owner.oneofs.index(oneof) if oneof else -1
            slots.append(Slot(path, parent, field.number, stored, is_repeated(field), group))
            if inner and stored is Type.MESSAGE:
                add_fields(inner, len(slots) - 1, path + ".")

    add_fields(message, 0, "")
    return tuple(slots)


def fields_of(plan: Plan, parent: int) -> Iterator[tuple[int, Slot]]:
    """Yield the index and the slot of each field of the message in slot `parent`."""
    return ((index, slot) for index, slot in enumerate(plan) if index and slot.parent == parent)
