"""Reads files, and decodes protobuf bytes into columns by their descriptors, in C++ or else in Python."""

from functools import cache
from importlib import import_module
from typing import Any, Protocol

from tfstats_arrow.decode.columns import Rows
from tfstats_arrow.decode.plan import Plan


class Decoder(Protocol):
    """Collects messages of one type into columns. Use each decoder from one thread at a time."""

    name: str

    def __init__(self, plan: Plan) -> None: ...

    def append(self, message: bytes | memoryview) -> bool:
        """Add a message, and return True if it had unknown fields.

        No reference to `message` is kept. Raise MalformedError, having added nothing, if it cannot be decoded.
        """

    def append_records(self, records: memoryview) -> list[int]:
        """Add the message of each TFRecord, and return the indices of the malformed ones, which are left out.

        The records have to be whole. Their checksums are not verified.
        """

    def drain(self) -> Rows:
        """Return the columns, with a row for each message, and start afresh."""


@cache
def compiled_core() -> Any:
    """Return the C++ module, or None where the package was built without a compiler."""
    try:
        return import_module("tfstats_arrow.decode._core")
    except ImportError:
        return None


def best_decoder() -> type[Decoder]:
    """Return the C++ decoder if it was built, and otherwise the Python one."""
    try:
        from tfstats_arrow.decode.native import NativeDecoder
    except ImportError:
        from tfstats_arrow.decode.runtime import RuntimeDecoder

        return RuntimeDecoder
    return NativeDecoder
