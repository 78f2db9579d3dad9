"""Adds rows that are already in tables to a dataset."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from tfstats_arrow.dataset.ledger import LEDGER_TABLES, Entry, Row
from tfstats_arrow.dataset.manifest import SLOT_IDS
from tfstats_arrow.dataset.parquet import write_part
from tfstats_arrow.dataset.runs import Runs
from tfstats_arrow.dataset.stores import DatasetStore, Store, shifted
from tfstats_arrow.dataset.writer import Writer
from tfstats_arrow.schema import TABLES

_AFTER_RUN_FOLDER = re.compile(r"(/plugins/profile/[^/]+|/variables)?/[^/]+$")


def copy_stores(stores: Sequence[Store], writer: Writer) -> Counter[str]:
    """Returns the rows copied to each table. Of a source that two datasets have, the later state is kept."""
    count = -(-stores[-1].id_limit // SLOT_IDS) or 1
    first = writer.take_slots(count)
    slots = first, first + count - 1
    copied: Counter[str] = Counter()
    for store in stores:
        entries = _entries(store, *slots)
        from_dataset = isinstance(store, DatasetStore)
        outdated = {uri for uri, entry in entries.items() if from_dataset and _outdated(entry, writer.ledger.get(uri))}
        if outdated == entries.keys():
            continue
        runs = Runs(writer.ledger)
        for uri, entry in entries.items():
            if uri in outdated:
                writer.drop(entry)
            elif entry.source:
                runs.refuse_clash(entry.source["run"], entry.folder, entry.source["path"])
                writer.put(uri, entry)
        for name, table in TABLES.items():
            batches = (shifted(rows, table, first * SLOT_IDS) for rows in store.batches(table))
            if name not in LEDGER_TABLES and (head := next(batches, None)) is not None:
                part = write_part(table, writer.staging, *slots, chain([head], batches))
                writer.add({name: part})
                copied[name] += part.rows
    return copied


def _entries(store: Store, first_slot: int, last_slot: int) -> dict[str, Entry]:
    def listed(name: str) -> list[Row]:
        table = TABLES[name]
        return [row for rows in store.batches(table) for row in shifted(rows, table, first_slot * SLOT_IDS).to_pylist()]

    theirs = store.ledger() if isinstance(store, DatasetStore) else {}
    entries, by_id = {}, {}
    for row in listed("sources"):
        folder = None if row["uri"].startswith("urn:") else _AFTER_RUN_FOLDER.sub("", row["uri"])
        known = theirs.get(row["uri"]) or Entry(row, 0, 0, folder, readable=bool(row["format"]), size=row["size_bytes"])
        # A cursor holds the other dataset's ids, so a file that grows is read again from its start.
        entry = replace(known, source=row, first_slot=first_slot, last_slot=last_slot, cursor=None, problems=[])
        entry.state = "done" if known.state == "done" else "stale"
        entries[row["uri"]] = by_id[row["source_id"]] = entry
    for row in listed("problems"):
        by_id[row["source_id"]].problems.append(row)
    return entries


def _outdated(entry: Entry, ours: Entry | None) -> bool:
    if not (ours and ours.readable) or ours.state == "partial":
        return False
    if entry.mtime_ns is None or ours.mtime_ns is None:
        return entry.size <= ours.size
    return (entry.mtime_ns, entry.size) <= (ours.mtime_ns, ours.size)
