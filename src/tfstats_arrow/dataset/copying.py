"""Adds rows that are already in tables to a dataset."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.dataset.fingerprint import hash_file
from tfstats_arrow.dataset.labels import merge_labels
from tfstats_arrow.dataset.ledger import Entry, Row, SeenFile
from tfstats_arrow.dataset.manifest import SLOT_IDS
from tfstats_arrow.dataset.merging import Merge, plan_merge
from tfstats_arrow.dataset.ownership import OwnedRows, ReadRows, joined, parents_first, trace_keys
from tfstats_arrow.dataset.parquet import write_part
from tfstats_arrow.dataset.renumbering import Renumbering
from tfstats_arrow.dataset.revisions import todays_revisions
from tfstats_arrow.dataset.runs import unnumbered
from tfstats_arrow.dataset.stores import DatasetStore, entries_from_rows
from tfstats_arrow.dataset.writer import Writer
from tfstats_arrow.reading.memory import MemoryStore
from tfstats_arrow.reading.sources import find_shards
from tfstats_arrow.schema.inputs import PROBLEMS, SOURCES
from tfstats_arrow.schema.table import NAME, Table

PART_ROWS = 1 << 22  # S3 cannot move an object of over 5 GB into place
_CHANGES = {"new": "new", "better": "rewritten", "held": "unchanged", "dropped": "dropped"}


@dataclass
class Copied:
    changes: dict[str, str] = field(default_factory=dict)  # as in an export's tally, like the rows
    rows: Counter[str] = field(default_factory=Counter)
    relabelled: bool = False


def copy_stores(stores: Sequence[DatasetStore | MemoryStore], writer: Writer, *, share_runs: bool = False) -> Copied:
    """Add the stores' sources. Where both sides have one, keep the fuller reading, and a label's later value."""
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
            # A run that has only a file in common with one of ours keeps its labels to itself.
            if unnumbered(theirs) == unnumbered(ours):
                copied.relabelled |= merge_labels(writer.labels, ours, labels.get(theirs, {}))
    return copied


def count_marked(steps: pa.Table) -> int:
    """Count the rows of `steps` that are steps of the program, and not the rest of a profile."""
    return len(steps) - int(pc.sum(steps["is_outside"], min_count=0).as_py())


def _as_dataset(store: MemoryStore) -> tuple[list[Entry], dict[str, SeenFile], ReadRows]:
    """Return the entries that an export of the same files would have made, what it would have seen, and their rows."""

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
        # Of a file that has changed since it was read, only the rows tell what it was.
        if source.stamp == source.restated().stamp and not source.first_byte:
            entry.fingerprint = known
        seen[source.uri] = SeenFile(source.stamp, False, entry.source_id)
    trace_keys(entries, read)
    return entries, seen, read


def _copy(merges: Sequence[Merge], read: ReadRows, seen: Mapping[str, SeenFile], writer: Writer) -> Counter[str]:
    """Go over the rows twice: to find the ids that they use, and to write them with new ones."""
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
