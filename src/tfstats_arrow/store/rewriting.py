"""Finds sources that repeat others, and rewrites a dataset's files to remove sources or to add new columns."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.formats import FORMAT_OF_KIND
from tfstats_arrow.schema.executions import NODES
from tfstats_arrow.schema.table import Table
from tfstats_arrow.store.ledger import Entry, Ledger
from tfstats_arrow.store.manifest import Part
from tfstats_arrow.store.ownership import OwnedRows, ReadRows, filtered, parents_first
from tfstats_arrow.store.parquet import write_part
from tfstats_arrow.store.stores import parts_of
from tfstats_arrow.store.verified import PartFiles

_COMPARED_EVENTS = 20
WIDENED_BYTES = 1 << 30  # a commit rewrites at most this much of a table to add columns; more needs a compaction


def repeated_sources(ledger: Ledger, first_new_slot: int, read: ReadRows) -> Iterator[tuple[Entry, Entry]]:
    """Yield (repeat, original) for each source that repeats another in its folder, if either of them is new."""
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
    """Return True if both are the same recording. Names cannot tell, but the durations of the longest events can."""
    longest, durations = _durations(repeat, read)[-_COMPARED_EVENTS:], _durations(original, read)
    found = np.searchsorted(durations, longest + 1, side="right") > np.searchsorted(durations, longest - 1)
    return bool(2 * found.sum() > len(longest))


def _durations(entry: Entry, read: ReadRows) -> Vector:
    owned = OwnedRows([entry])
    batches = (owned.of(NODES, rows)["dur_ns"] for rows in read(NODES, [entry], [str(NODES.owner), "dur_ns"]))
    return np.sort(np.concatenate([np.empty(0, np.int64), *(each.drop_null().to_numpy() for each in batches)]))


def with_even_columns(parts: dict[str, list[Part]], files: PartFiles, staging: Place) -> dict[str, list[Part]]:
    """Rewrite into `staging` the files that lack columns which others of their table have.

    Return the new list of parts for each table that has changed.
    """
    widened = {}
    for table in parents_first():
        own = parts[table.name]
        if len({part.columns for part in own}) < 2:
            continue
        older = {part for part in own if part.columns < len(table.columns)}
        if sum(part.size for part in older) > WIDENED_BYTES:
            cause = f"older files of {table.name} lack its new columns, which trips other tools; run `tfstats compact`"
            warnings.warn(f"{path_text(files.folder)}: {cause}", RuntimeWarning, stacklevel=1)
            continue
        rewritten = {
            part: write_part(table, staging, part.first_slot, part.last_slot, files.rows(table, part)) for part in older
        }
        widened[table.name] = [rewritten.get(part, part) for part in own]
    return widened


def remove_sources(
    removed: Sequence[Entry], kept: Sequence[Entry], parts: dict[str, list[Part]], files: PartFiles, staging: Place
) -> dict[str, list[Part]]:
    """Return the parts that remain without `removed`. A part with other rows too is rewritten into `staging`."""
    owned, left = OwnedRows(removed), {}
    every_part = [part for table in parents_first() for part in parts[table.name]]
    touched, shared = set(parts_of(removed, every_part)), set(parts_of(kept, every_part))

    def rest(table: Table, part: Part) -> Iterator[Part]:
        if part not in touched:
            yield part
        elif part in shared:
            count = sum(owned.mask(table, rows).sum() for rows in files.rows(table, part, [str(table.owner)]))
            if not count:
                yield part
            elif count < part.rows:
                others = (filtered(rows, ~owned.mask(table, rows)) for rows in files.rows(table, part))
                yield write_part(table, staging, part.first_slot, part.last_slot, others)

    for table in parents_first():
        left[table.name] = [each for part in parts[table.name] for each in rest(table, part)]
    return left
