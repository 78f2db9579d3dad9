"""Finds the sources that only repeat another, such as a profile's JSON once the profile itself has arrived."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tfstats_arrow.dataset.ledger import Entry, Ledger
from tfstats_arrow.dataset.ownership import OwnedRows, ReadRows
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats import FORMAT_OF_KIND
from tfstats_arrow.schema.executions import NODES

_COMPARED_EVENTS = 20


def repeated_sources(ledger: Ledger, first_new_slot: int, read: ReadRows) -> Iterator[tuple[Entry, Entry]]:
    """Yield each source that repeats one beside it, with that one, where either of the two is new."""
    by_folder: dict[str, list[tuple[str, Entry]]] = defaultdict(list)
    for entry in ledger.sources():
        if entry.readable:
            folder, _, name = entry.uri.rpartition("/")
            by_folder[folder].append((name, entry))
    for beside in by_folder.values():
        for name, entry in beside:
            read_as, is_new = FORMAT_OF_KIND.get(entry.format or ""), entry.first_slot >= first_new_slot
            if read_as and read_as.repeats:
                originals = (
                    other
                    for other_name, other in beside
                    if is_new or (other.first_slot >= first_new_slot and other.run == entry.run)
                    if read_as.repeats(name, other_name)
                )
                if original := next((other for other in originals if _has_events_of(other, entry, read)), None):
                    yield entry, original


def _has_events_of(original: Entry, repeat: Entry, read: ReadRows) -> bool:
    """Return True if both are one recording. Names cannot tell, but the nanoseconds of the longest events can."""
    longest, durations = _durations(repeat, read)[-_COMPARED_EVENTS:], _durations(original, read)
    found = np.searchsorted(durations, longest + 1, side="right") > np.searchsorted(durations, longest - 1)
    return bool(2 * found.sum() > len(longest))


def _durations(entry: Entry, read: ReadRows) -> Vector:
    owned = OwnedRows([entry])
    batches = (owned.of(NODES, rows)["dur_ns"] for rows in read(NODES, [entry], [str(NODES.owner), "dur_ns"]))
    return np.sort(np.concatenate([np.empty(0, np.int64), *(each.drop_null().to_numpy() for each in batches)]))
