"""Adds rows that are already in tables to a dataset."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from tfstats_arrow.dataset.ledger import LEDGER_TABLES, Entry, Row
from tfstats_arrow.dataset.manifest import SLOT_IDS
from tfstats_arrow.dataset.parquet import write_part
from tfstats_arrow.dataset.runs import Runs
from tfstats_arrow.dataset.stores import Store, shifted
from tfstats_arrow.dataset.writer import Writer
from tfstats_arrow.schema import TABLES

_AFTER_RUN_FOLDER = re.compile(r"(/plugins/profile/[^/]+|/variables)?/[^/]+$")


def copy_stores(stores: Sequence[Store], writer: Writer) -> Counter[str]:
    """Returns the rows added to each table. A source that the dataset already has is replaced."""
    added: Counter[str] = Counter()
    count = -(-stores[-1].id_limit // SLOT_IDS) or 1
    first = writer.take_slots(count)
    slots, runs = (first, first + count - 1), Runs(writer.ledger)
    for store in stores:
        listed: dict[str, list[Row]] = {}
        for name, table in TABLES.items():
            batches = (shifted(rows, table, first * SLOT_IDS) for rows in store.batches(table))
            if name in LEDGER_TABLES:
                listed[name] = [row for rows in batches for row in rows.to_pylist()]
            elif (head := next(batches, None)) is not None:
                part = write_part(table, writer.staging, *slots, chain([head], batches))
                writer.add({name: part})
                added[name] += part.rows
        entries = {}
        for row in listed["sources"]:
            folder = None if row["uri"].startswith("urn:") else _AFTER_RUN_FOLDER.sub("", row["uri"])
            runs.refuse_clash(row["run"], folder, row["path"])
            entries[row["source_id"]] = Entry(row, *slots, folder, readable=row["format"] is not None)
            writer.put(row["uri"], entries[row["source_id"]])
        for row in listed["problems"]:
            entries[row["source_id"]].problems.append(row)
    return added
