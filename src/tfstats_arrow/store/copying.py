"""Copies rows from other datasets, or from memory, into a dataset.

The rows get new ids, so that a merge takes only the slots that they need, however many the other dataset has used.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.formats.reading.memory import MemoryStore
from tfstats_arrow.formats.reading.sources import find_shards
from tfstats_arrow.schema.inputs import PROBLEMS, SOURCES
from tfstats_arrow.schema.table import NAME, Table
from tfstats_arrow.store.fingerprint import hash_file
from tfstats_arrow.store.labels import merge_labels
from tfstats_arrow.store.ledger import Entry, Row, SeenFile, todays_revisions
from tfstats_arrow.store.manifest import SLOT_IDS
from tfstats_arrow.store.merging import Merge, plan_merge
from tfstats_arrow.store.ownership import OwnedRows, ReadRows, joined, parents_first, trace_keys
from tfstats_arrow.store.parquet import write_part
from tfstats_arrow.store.runs import unnumbered
from tfstats_arrow.store.stores import DatasetStore, entries_from_rows
from tfstats_arrow.store.writer import Writer

PART_ROWS = 1 << 22  # S3 cannot move an object of over 5 GB into place
_CHANGES = {"new": "new", "better": "rewritten", "held": "unchanged", "dropped": "dropped"}


class Renumbering:
    """Packs ids into consecutive slots. Call `note` with every id, then `start`, and then `apply`."""

    def __init__(self) -> None:
        self._extents: dict[int, tuple[int, int]] = {}  # by slot, its least id and its greatest
        self._shifts: dict[int, int] = {}

    def note(self, ids: pa.ChunkedArray) -> None:
        for slot, least, greatest in _extents(ids):
            known = self._extents.get(slot, (least, greatest))
            self._extents[slot] = min(known[0], least), max(known[1], greatest)

    def slots_needed(self) -> int:
        count = sum(greatest - least + 1 for least, greatest in self._extents.values())
        return (count + SLOT_IDS - 1) // SLOT_IDS

    def start(self, first_id: int) -> None:
        for slot, (least, greatest) in sorted(self._extents.items()):
            self._shifts[slot] = first_id - least
            first_id += greatest - least + 1

    def new_id(self, old: int) -> int:
        return old + self._shifts[old // SLOT_IDS]

    def apply(self, table: Table, rows: pa.Table) -> pa.Table:
        columns = [self._new_ids(rows[name]) if name in table.keys else rows[name] for name in table.columns]
        return pa.Table.from_arrays(columns, schema=table.schema)

    def _new_ids(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        slots = [slot for slot, _, _ in _extents(ids)]
        shifts = [self._shifts[slot] for slot in slots]
        if len(slots) < 2:
            return pc.add(ids, shifts[0]) if any(shifts) else ids
        return pc.add(ids, pc.take(shifts, pc.index_in(pc.divide(ids, SLOT_IDS), pa.array(slots))))


def _extents(ids: pa.ChunkedArray) -> Iterator[tuple[int, int, int]]:
    """Yield each slot that these ids lie in, with its least and greatest id among them."""
    least, greatest = pc.min_max(ids).as_py().values()
    if least is None:
        return
    if least // SLOT_IDS == greatest // SLOT_IDS:
        yield least // SLOT_IDS, least, greatest
        return
    ordered = np.sort(ids.drop_null().to_numpy())
    for within_slot in np.split(ordered, np.flatnonzero(np.diff(ordered // SLOT_IDS)) + 1):
        yield int(within_slot[0]) // SLOT_IDS, int(within_slot[0]), int(within_slot[-1])


@dataclass
class Copied:
    """What a copy has changed. `changes` and `rows` mean the same as in an export's `Tally`."""

    changes: dict[str, str] = field(default_factory=dict)
    rows: Counter[str] = field(default_factory=Counter)
    relabelled: bool = False


def copy_stores(stores: Sequence[DatasetStore | MemoryStore], writer: Writer, *, share_runs: bool = False) -> Copied:
    """Add the stores' sources to a dataset. Where both have one, keep the fuller reading and the later labels."""
    copied = Copied()
    read: ReadRows
    for store in stores:
        if isinstance(store, DatasetStore):
            entries, seen, read, labels = store.traced_entries(), store.ledger.seen, store.rows_of, store.labels()
        else:
            (entries, seen, read), labels = _as_dataset(store), {}
        merges = plan_merge(entries, read, writer.ledger, writer.rows_of, share_runs=share_runs)
        if clash := next((each.clash for each in merges if each.clash and each.theirs.readable), None):
            raise clash
        if chosen := [each for each in merges if each.action in ("new", "better")]:
            copied.rows += _copy(chosen, read, seen, writer)
        for merge in merges:
            copied.changes[f"{merge.theirs.uri} {store.first_id + merge.theirs.source_id}"] = _CHANGES[merge.action]
        for theirs, ours in {(each.theirs.run, each.run) for each in merges if each.action != "dropped"}:
            # Labels pass only between runs of one name, since two different runs can have a file in common.
            if unnumbered(theirs) == unnumbered(ours):
                copied.relabelled |= merge_labels(writer.labels, ours, labels.get(theirs, {}))
    return copied


def count_marked(steps: pa.Table) -> int:
    """Count the rows of `steps` that are steps of the program, and not the rest of a profile."""
    return len(steps) - int(pc.sum(steps["is_outside"], min_count=0).as_py())


def _as_dataset(store: MemoryStore) -> tuple[list[Entry], dict[str, SeenFile], ReadRows]:
    """Return the entries and seen files that an export of these files would record, and a reader of their rows."""

    def read(table: Table, entries: Sequence[Entry], columns: Sequence[str] | None) -> Iterator[pa.Table]:
        return (rows.select(columns or rows.column_names) for rows in store.batches(table))

    def listed(table: Table) -> list[Row]:
        return [row for rows in store.batches(table) for row in rows.to_pylist()]

    entries, sources, seen = entries_from_rows(listed(SOURCES), listed(PROBLEMS), 0), store.loader.sources(), {}
    find_shards(source for source in sources.values() if not source.shards)
    for entry in entries:
        source = sources[entry.source_id]
        entry.folder, entry.readable = source.folder, entry.source_id in store.loader.readable
        entry.revisions = todays_revisions(entry.format if entry.readable else None)
        known = hash_file(source, entry.format).fingerprint
        # The hash describes the rows only if the file was read whole and has not changed since.
        if source.stamp == source.restated().stamp and not source.first_byte:
            entry.fingerprint = known
        seen[source.uri] = SeenFile(source.stamp, False, entry.source_id)
    trace_keys(entries, read)
    return entries, seen, read


def _copy(merges: Sequence[Merge], read: ReadRows, seen: Mapping[str, SeenFile], writer: Writer) -> Counter[str]:
    """Copy the sources' rows, and count them by table. A first pass finds their ids, and a second writes new ones."""
    entries = [merge.theirs for merge in merges]
    owned, renumbering = OwnedRows(entries), Renumbering()
    known_ids = [key for entry in entries for ranges in (entry.keys or {}).values() for span in ranges for key in span]
    renumbering.note(pa.chunked_array([[*known_ids, *(entry.source_id for entry in entries)]]))
    for table in parents_first():
        for rows in read(table, entries, sorted(table.keys)):
            for ids in owned.of(table, rows).columns:
                renumbering.note(ids)

    first_slot = writer.take_slots(renumbering.slots_needed())
    last_slot = first_slot + renumbering.slots_needed() - 1
    renumbering.start(first_slot * SLOT_IDS)
    for merge in merges:
        entry = _renumbered(merge, renumbering)
        entry.first_slot, entry.last_slot = first_slot, last_slot
        _enter(entry, merge, seen, writer)

    renamed = {run: OwnedRows([each.theirs for each in merges if each.run == run]) for run in _new_names(merges)}
    copied: Counter[str] = Counter()

    def own_rows(table: Table) -> Iterator[pa.Table]:
        for rows in (owned.of(table, rows) for rows in read(table, entries, None)):
            copied[table.name] += count_marked(rows) if table.name == "steps" else len(rows)
            yield renumbering.apply(table, _with_runs(table, rows, renamed))

    for table in parents_first():
        for of_part in _by_part(own_rows(table)):
            writer.add(table.name, write_part(table, writer.staging, first_slot, last_slot, of_part))
    return copied


def _new_names(merges: Sequence[Merge]) -> set[str]:
    return {merge.run for merge in merges if merge.run != merge.theirs.run}


def _with_runs(table: Table, rows: pa.Table, renamed: Mapping[str, OwnedRows]) -> pa.Table:
    for run, owned in renamed.items() if "run" in table.columns else ():
        runs = pc.if_else(owned.mask(table, rows), run, rows["run"].cast(pa.string())).cast(NAME)
        rows = rows.set_column(rows.column_names.index("run"), "run", runs)
    return rows


def _renumbered(merge: Merge, renumbering: Renumbering) -> Entry:
    entry, new_id = deepcopy(merge.theirs), renumbering.new_id
    for row in (entry.source, *entry.problems):
        row["source_id"] = new_id(row["source_id"])
    entry.source["run"] = merge.run
    entry.keys = {name: joined([*map(new_id, span)] for span in ranges) for name, ranges in (entry.keys or {}).items()}
    if cursor := entry.cursor:
        state = {
            name: {key: new_id(old) for key, old in known.items()} if isinstance(known, dict) else known
            for name, known in cursor.state.items()
            if isinstance(known, list) or not entry.has_problem("lost")
        }
        entry.cursor = replace(cursor, source_id=entry.source_id, state=state)
    return entry


def _enter(entry: Entry, merge: Merge, seen: Mapping[str, SeenFile], writer: Writer) -> None:
    ledger, ours = writer.ledger, merge.ours
    is_at_its_path = ledger.entry_at(entry.uri) in (None, ours)
    entry.first_source_id = ours.rank if ours else None
    if ours:
        entry.earlier_uris = list(dict.fromkeys([*ours.uris, *entry.earlier_uris]))
        writer.remove(ours)
    ledger.entries[entry.source_id] = entry
    theirs, own = seen.get(entry.uri), ledger.seen.get(entry.uri)
    if not theirs or theirs.source_id != merge.theirs.source_id:
        return
    if is_at_its_path or not own or theirs.modified_ns > own.modified_ns:
        ledger.seen[entry.uri] = replace(theirs, source_id=entry.source_id)


def _by_part(batches: Iterable[pa.Table]) -> Iterator[Iterator[pa.Table]]:
    seen = 0

    def part_of(rows: pa.Table) -> int:
        nonlocal seen
        seen += len(rows)
        return (seen - len(rows)) // PART_ROWS

    return (group for _, group in groupby(filter(len, batches), part_of))
