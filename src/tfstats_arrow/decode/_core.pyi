from collections.abc import Sequence

import pyarrow as pa

class Decoder:
    def __init__(self, plan: Sequence[tuple[int, int, int, bool, int]]) -> None: ...
    def append(self, data: bytes | memoryview) -> bool:
        """Raises ValueError(cause, offset) for a malformed message."""

    def drain(self) -> list[tuple[int, pa.Buffer | None, pa.Buffer | None, pa.Buffer | None, pa.Buffer | None]]:
        """For each slot: rows, values, counts, dictionary offsets, dictionary bytes. None is all zeros."""
