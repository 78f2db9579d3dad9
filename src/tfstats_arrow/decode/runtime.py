"""The Python decoder, on the protobuf runtime. It is the oracle in tests, and the fallback without a compiler."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.message import DecodeError, Message

from tfstats_arrow.decode.columns import Decoded, Rows
from tfstats_arrow.decode.framing import message_spans
from tfstats_arrow.decode.plan import CODED, Plan, Type, fields_of
from tfstats_arrow.errors import MalformedError


@cache
def _class_for(plan: Plan) -> type[Message]:
    """Build a message class with just the plan's fields, so that opaque parts are left unparsed."""
    file = descriptor_pb2.FileDescriptorProto(name="plan.proto", syntax="proto3")
    for index, owner in enumerate(plan):
        if owner.type is not Type.MESSAGE:
            continue
        message = file.message_type.add(name=f"M{index}")
        oneofs = sorted({slot.oneof for _, slot in fields_of(plan, index)} - {-1})
        for oneof in oneofs:
            message.oneof_decl.add(name=f"oneof{oneof}")
        for inner, slot in fields_of(plan, index):
            # The pieces of a split message have to be joined, so an unparsed one is always a list.
            unparsed = slot.type in (Type.OPAQUE, Type.SKIPPED)
            message.field.add(
                name=f"f{inner}",
                number=slot.number,
                type="TYPE_BYTES" if unparsed or slot.type is Type.FRESH else f"TYPE_{slot.type.name}",
                type_name=f".M{inner}" if slot.type is Type.MESSAGE else None,
                label=Field.LABEL_REPEATED if slot.repeated or unparsed else Field.LABEL_OPTIONAL,
                oneof_index=oneofs.index(slot.oneof) if slot.oneof >= 0 else None,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("M0"))


class RuntimeDecoder:
    name = "python"

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._messages: list[Message] = []

    def append(self, message: bytes | memoryview) -> bool:
        try:
            parsed = _class_for(self._plan).FromString(bytes(message))
        except (DecodeError, UnicodeDecodeError):
            raise MalformedError("the protobuf runtime cannot parse it") from None
        size = parsed.ByteSize()
        parsed.DiscardUnknownFields()
        self._messages.append(parsed)
        return parsed.ByteSize() != size

    def append_records(self, records: memoryview) -> list[int]:
        refused, message_class = [], _class_for(self._plan)
        for index, (start, end) in enumerate(message_spans(records)):
            try:
                self._messages.append(message_class.FromString(bytes(records[start:end])))
            except (DecodeError, UnicodeDecodeError):
                refused.append(index)
        return refused

    def drain(self) -> Rows:
        count = len(self._messages)
        slots = [Decoded(np.zeros(count, bool), np.zeros(count, np.int32), None)]
        messages: dict[int, list[Any]] = {0: self._messages}
        self._messages = []
        for index, slot in enumerate(self._plan[1:], 1):
            owners, name = messages[slot.parent], f"f{index}"
            values = [getattr(owner, name) for owner in owners]
            counts = [0] * len(owners)
            if slot.repeated:
                counts = [len(entries) for entries in values]
                values = [entry for entries in values for entry in entries]
            elif slot.oneof >= 0:
                counts = [owner.HasField(name) for owner in owners]
            elif slot.type is Type.OPAQUE:
                values = [b"".join(pieces) for pieces in values]

            dictionary = None
            if slot.type is Type.SKIPPED:
                values = [0] * len(values)
            elif slot.type is Type.MESSAGE:
                messages[index] = values
                values = [False] * len(values) if slot.repeated else [owner.HasField(name) for owner in owners]
            elif slot.type in CODED:
                codes: dict[str | bytes, int] = {"" if slot.type is Type.STRING else b"": 0}
                values = [codes.setdefault(value, len(codes)) for value in values]
                dictionary = pa.array(list(codes))
            slots.append(Decoded(np.array(values, slot.dtype), np.array(counts, np.int32), dictionary))
        return Rows({slot.path: decoded for slot, decoded in zip(self._plan, slots, strict=True)})
