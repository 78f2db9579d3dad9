"""This module finds what the devices of a run wait for in its steady steps, and groups those that wait alike."""

from collections.abc import Iterator
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from tfstats_arrow.engine.engine import Engine

# The rows that can show a wait. In a CPU's trace without any, all idle time lies between ops, and has no known cause.
_CAN_WAIT = """
    FROM (SELECT DISTINCT kind, coalesce(op, name) AS op_or_name FROM nodes)
    WHERE kind IN ('kernel', 'copy', 'transfer') OR shared_activity(op_or_name) <> 'compute'"""
_SEVERAL_ACCELERATORS = "SELECT 1 FROM devices WHERE role = 'stream' HAVING count(DISTINCT device) > 1"
_WAITS = """
    SELECT run, cause, device, sum(dur_ns) AS ns, ns / sum(ns) OVER (PARTITION BY run, device) AS share,
           CASE WHEN bool_or(is_outside) THEN 'the profile''s time'
                WHEN run IN (SELECT run FROM step_breakdown WHERE NOT is_steady) THEN 'the steady steps'' time'
                ELSE 'the steps'' time' END
    FROM step_breakdown JOIN (SELECT step_id, is_outside FROM steps) USING (step_id)
    WHERE is_main AND is_steady AND NOT list_contains(?::BIGINT[], step_id)
    GROUP BY run, cause, device ORDER BY run, cause, ns DESC, device"""
CAUSE_WORDS = {
    "compute": "computing",
    "input": "waiting for input",
    "compile": "compiling",
    "collective": "waiting for collectives",
    "transfer": "waiting for transfers",
    "launch": "launching ops",
    "host": "time on the host (Python, callbacks, scheduling)",
    "unknown": "time whose events were lost",
}
_ALIKE = 0.75  # of the longest wait
_MOST_NAMED = 3


class Wait(NamedTuple):
    """The time that some devices of a run spend on one cause."""

    run: str
    cause: str
    devices: list[str]  # the one that waits longest comes first
    ns: float  # the mean over those devices, like the share
    share: float
    whole: str  # what it is a share of

    def in_words(self, what: str) -> str:
        """Return a clause such as `GPU:0 and GPU:1 wait for input for 40% of the steps' time`."""
        *others, last = sorted(self.devices)
        if len(self.devices) > _MOST_NAMED:
            who = f"{others[0]} and {len(others):,} more devices wait"
        else:
            who = f"{', '.join(others)} and {last} wait" if others else f"{last} waits"
        return f"{who} for {what} for {self.share:.0%} of {self.whole}"


def can_wait(db: Engine) -> bool:
    """Return True if the files can show what a device waits for."""
    return db.has("FROM shared_profile_steps") or db.has(_CAN_WAIT)


def has_several_accelerators(db: Engine) -> bool:
    return db.has(_SEVERAL_ACCELERATORS)


def waits(db: Engine) -> Iterator[Wait]:
    """Yield a Wait for each run and cause.

    Steps whose devices work far apart are left out, and get a caveat instead.
    """
    apart = db.rows("SELECT DISTINCT step_id FROM shared_devices_apart") if has_several_accelerators(db) else []
    for (run, cause), group in groupby(db.rows(_WAITS, [[step_id for (step_id,) in apart]]), lambda row: row[:2]):
        rows = list(group)
        _, _, devices, times, shares, wholes = zip(*(r for r in rows if r[3] >= _ALIKE * rows[0][3]), strict=True)
        yield Wait(run, cause, list(devices), fmean(times), fmean(shares), wholes[0])
