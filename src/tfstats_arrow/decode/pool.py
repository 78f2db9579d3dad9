"""Loads the shipped descriptors into a private pool. The default pool may hold TensorFlow's, of the same names."""

from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor, descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import DecodeError

from tfstats_arrow.decode.wire import DAMAGED_OR_DEEP
from tfstats_arrow.errors import MalformedError

# Each protobuf backend has descriptor classes of its own, with no common type.
Descriptor: TypeAlias = Any

POOL = descriptor_pool.DescriptorPool()
_SHIPPED = descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("descriptors.binpb").read_bytes())
_FILES = [POOL.AddSerializedFile(file.SerializeToString()) for file in _SHIPPED.file]


@cache
def public_names() -> dict[str, Any]:
    """Return the message classes, enums and enum values of TensorFlow and XLA, by their short names."""
    names: dict[str, Any] = {}
    for file in _FILES:
        if file.package.startswith(("tensorflow", "xla")):
            for name, message in file.message_types_by_name.items():
                names[name] = message_factory.GetMessageClass(message)
            for name, enum in file.enum_types_by_name.items():
                names[name] = EnumTypeWrapper(enum)
                names |= {value.name: value.number for value in enum.values}
    return names


def descriptor_of(name: str) -> Descriptor:
    return public_names()[name].DESCRIPTOR


def parse(name: str, data: bytes | memoryview) -> Any:
    """Parse the message with this short name. Raise MalformedError if the bytes are damaged."""
    try:
        return public_names()[name].FromString(bytes(data))
    except DecodeError:
        raise MalformedError(f"the {name} {DAMAGED_OR_DEEP}") from None


def is_repeated(field: Descriptor) -> bool:
    # Protobuf 4 and 5 have only `label`, and 7 only `is_repeated`.
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == descriptor.FieldDescriptor.LABEL_REPEATED)


class _AnyPool:
    """Resolves the type in an `Any`. A type that is not declared here becomes a message without fields."""

    def FindMessageTypeByName(self, name: str) -> Descriptor:
        try:
            return POOL.FindMessageTypeByName(name)
        except KeyError:
            return descriptor_of(UNDECLARED)


UNDECLARED = "SavedObjectGraph"
ANY_POOL: Any = _AnyPool()
