"""This module decides if a page has the time to read every value of the checkpoints. `check` always reads them."""

from tfstats_arrow.engine.engine import Engine

_SUMMARY_BYTES, _REPORT_BYTES = 1 << 28, 1 << 32
# The files' size counts too, because strings in a V1 checkpoint have no known size.
_DECODED_BYTES = """
    SELECT sum(greatest(size_bytes, tensor_bytes))
    FROM checkpoints
    LEFT JOIN (SELECT checkpoint_id, sum(size_bytes) AS tensor_bytes FROM tensors GROUP BY ALL) USING (checkpoint_id)
"""


def checkpoint_bytes(db: Engine) -> int:
    """Return how many bytes a pass over all values decodes. Compressed tensors are larger than their files."""
    return db.value(_DECODED_BYTES) or 0


def may_read_values(db: Engine, *, full: bool) -> bool:
    """Return True if the checkpoints are small enough for a summary to read, or with `full` for a report."""
    return checkpoint_bytes(db) <= (_REPORT_BYTES if full else _SUMMARY_BYTES)
