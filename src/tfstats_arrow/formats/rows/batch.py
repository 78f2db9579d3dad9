"""Collects messages of one type, across files, and flattens them many at a time."""

from collections.abc import Callable, Sequence

from tfstats_arrow import decode
from tfstats_arrow.decode.columns import Rows
from tfstats_arrow.decode.plan import Plan
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.rows.output import Origin, Output

# Large enough to spread the fixed cost of flattening, small enough to stay in the processor's cache.
BATCH_BYTES = 48 << 20
UNKNOWN_FIELDS = Problem(
    "unknown_fields", "fields that this version does not know were skipped: newer ones, or damage", severity="note"
)


class Batch:
    def __init__(self, plan: Plan, flatten: Callable[[Rows, Sequence[Origin], Output], None], out: Output) -> None:
        self._decoder = decode.best_decoder()(plan)
        self._flatten, self._out = flatten, out
        self._origins: list[Origin] = []
        self._bytes = 0

    def append(self, message: bytes | memoryview, origin: Origin) -> None:
        """Decode a message into the batch, and flush it if full. A message that raises MalformedError adds nothing."""
        if self._decoder.append(message):
            self._out.report(origin, UNKNOWN_FIELDS)
        self._origins.append(origin)
        self._bytes += len(message)
        if self._bytes >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        origins, self._origins, self._bytes = self._origins, [], 0
        if origins:
            self._flatten(self._decoder.drain(), origins, self._out)
