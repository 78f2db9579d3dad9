from collections.abc import Sequence

import pyarrow as pa

from tfstats_arrow.decode.columns import Vector

class CoreDecoder:
    def __init__(self, plan: Sequence[tuple[int, int, int, bool, int]], may_expect: bool) -> None: ...
    def expects(self) -> bool:
        """Whether the plan has a loop of its own, in core/layouts.hpp."""

    def append(self, data: bytes | memoryview) -> bool:
        """Raises ValueError(cause, offset) for a malformed message."""

    def append_records(self, data: bytes | memoryview) -> list[int]:
        """Gives the indices of the malformed messages. Raises ValueError if the last record is cut off."""

    def drain(self) -> list[tuple[int, pa.Buffer | None, pa.Buffer | None, pa.Buffer | None, pa.Buffer | None]]:
        """For each slot: rows, values, counts, dictionary offsets, dictionary bytes. None is all zeros."""

class Nesting:
    """See ../formats/xspace/nesting.py."""

    def add(self, rows: Vector, start_ps: Vector, end_ps: Vector, parent: Vector, covered_ns: Vector, /) -> None: ...

def sound_records(data: bytes | memoryview, stop: int, max_length: int) -> bytes:
    """Two int64 for each record: where it ends, and its fields. See framing.py."""

def whole_fields(data: bytes | memoryview, size: int) -> int:
    """See framing.py."""
