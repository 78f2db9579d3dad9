"""Defines a store of rows, and the store that reads a dataset. Each store has a range of ids to itself."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Protocol, Self

import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import Error
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.reading.sources import folder_uri
from tfstats_arrow.schema.inputs import PROBLEMS, SOURCES
from tfstats_arrow.schema.table import Table
from tfstats_arrow.store.labels import Labels
from tfstats_arrow.store.ledger import LEDGER_TABLES, Entry, Ledger, Ranges, Row, read_ledger
from tfstats_arrow.store.manifest import SLOT_IDS, Manifest, Part
from tfstats_arrow.store.ownership import OwnedRows, filtered, joined, trace_keys
from tfstats_arrow.store.records import latest_manifest, spare_ledger
from tfstats_arrow.store.verified import PartFiles


class Store(Protocol):
    first_id: int  # a multiple of SLOT_IDS

    @property
    def id_limit(self) -> int:
        """Return a number that is greater than every id in the store."""

    def batches(self, table: Table) -> Iterator[pa.Table]: ...


class DatasetStore:
    """A dataset as it was when it was opened, or some of its sources.

    `batches` adds `first_id` to every id. `entries` and `rows_of` give ids as they are stored.
    """

    def __init__(self, folder: Place, first_id: int, manifest: Manifest | None = None) -> None:
        """Open the latest commit, or that of `manifest`."""
        self.folder, self.first_id, self.files = folder, first_id, PartFiles(folder)
        self._whole: DatasetStore | None = None  # the full dataset, if this store has only some of its sources
        self._chosen: list[Entry] | None = None
        while True:
            self.manifest = manifest or latest_manifest(folder)[0]
            self.held: dict[str, list[pa.Table]] = {}
            for name in LEDGER_TABLES:  # read at once, since the next commit deletes their files
                with suppress(Error):  # damage is reported by the first query that needs the table
                    self.held[name] = list(self._stored(TABLES[name], self.parts(TABLES[name])))
            if manifest or len(self.held) == len(LEDGER_TABLES) or latest_manifest(folder)[0] == self.manifest:
                break  # otherwise a commit has replaced the files meanwhile, so try again
        self.id_limit = first_id + self.manifest.slots * SLOT_IDS

    @property
    def whole(self) -> "DatasetStore":
        return self._whole or self

    @cached_property
    def ledger(self) -> Ledger:
        """Return the whole dataset's ledger. If it and its spare are unreadable, rebuild it from the tables."""
        if self._whole:
            return self._whole.ledger
        for read in (read_ledger, spare_ledger):
            with suppress(Error):
                if ledger := read(self.folder, self.manifest):
                    return ledger
        return self.ledger_from_tables()

    def ledger_from_tables(self) -> Ledger:
        return Ledger.of(entries_from_rows(self._listed(SOURCES), self._listed(PROBLEMS), self.manifest.slots))

    @property
    def entries(self) -> list[Entry]:
        return self.ledger.sources() if self._chosen is None else self._chosen

    @cached_property
    def runs(self) -> set[str]:
        if self._chosen is None:
            return {run for rows in self.batches(SOURCES) for run in rows["run"].to_pylist()}
        return {entry.run for entry in self._chosen}

    @cached_property
    def has_whole_runs(self) -> bool:
        """Return True if the store has all the sources of its runs."""
        return len(self.entries) == sum(entry.run in self.runs for entry in self.ledger.sources())

    def only(self, entries: Sequence[Entry]) -> Self:
        """Return the same commit with just these sources. Files with only other sources' rows are never opened."""
        chosen = copy(self)
        for name in ("runs", "has_whole_runs", "_slots", "_other_slots"):
            vars(chosen).pop(name, None)
        chosen._whole, chosen._chosen = self.whole, list(entries)
        return chosen

    def only_runs(self, runs: Collection[str]) -> Self:
        """Return the same commit with just these runs. Unknown names are ignored."""
        wanted = set(runs)
        return self if self.runs <= wanted else self.only([entry for entry in self.entries if entry.run in wanted])

    def labels(self) -> Labels:
        return self.manifest.labels

    def parts(self, table: Table) -> list[Part]:
        """List the files of a table that may have rows of the store's sources."""
        parts = [part for part in self.manifest.parts.get(table.name, []) if part.rows]
        if self._chosen is None or table.name in LEDGER_TABLES:
            return parts
        return [part for part in parts if _overlaps(self._slots, part)]

    def shares_files(self, table: Table) -> bool:
        """Return True if the store's files of a table may have rows of other sources too."""
        if self._chosen is None:
            return False
        return table.name in LEDGER_TABLES or any(_overlaps(self._other_slots, part) for part in self.parts(table))

    def traced_entries(self) -> list[Entry]:
        """Return the entries, each with the keys of its rows. An older format's rows are read to find them."""
        trace_keys([entry for entry in self.entries if entry.keys is None], self.rows_of)
        return self.entries

    def batches(self, table: Table) -> Iterator[pa.Table]:
        stored = self.held[table.name] if table.name in self.held else self._stored(table, self.parts(table))
        if self.shares_files(table):
            stored = filter(len, (filtered(rows, self._is_chosen(table, rows)) for rows in stored))
        return (_shifted(rows, table, self.first_id) for rows in stored)

    def rows_of(self, table: Table, entries: Sequence[Entry], columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """Yield some columns of the files that may have rows of these sources."""
        return self._stored(table, parts_of(entries, self.manifest.parts.get(table.name, [])), columns)

    def count(self, table: Table) -> int:
        if not self.shares_files(table):
            return sum(part.rows for part in self.parts(table))
        columns = [name for name in table.columns if name in ("run", table.owner or table.key)]
        stored = self.held.get(table.name) or self._stored(table, self.parts(table), columns)
        return sum(int(self._is_chosen(table, rows).sum()) for rows in stored)

    def files_of(self, entry: Entry) -> list[str]:
        """List the names of the files that may have a source's rows."""
        parts = [part for name, parts in self.manifest.parts.items() if name not in LEDGER_TABLES for part in parts]
        return sorted(part.name for part in parts_of([entry], parts))

    def outdated_sources(self) -> list[str]:
        """List the paths of the sources to which today's readers would give other rows."""
        known = (entry for entry in self.entries if entry.readable and entry.revisions)
        return [entry.source["path"] for entry in known if entry.is_outdated]

    def damage(self) -> Iterator[Error]:
        """Verify every file, and yield an error for each that is not as it was written."""
        latest, staleness = latest_manifest(self.folder)
        is_latest = latest == self.manifest
        if staleness:
            yield staleness
        if not self.manifest.ledger:
            yield Error("the first export to this dataset has not finished; run it again", path_text(self.folder))
        for name, table in TABLES.items():
            # A later commit may have deleted the empty files and those held in memory, which is no damage.
            empty = [part for part in self.manifest.parts.get(name, []) if not part.rows and is_latest]
            for part in empty + (self.parts(table) if is_latest or name not in self.held else []):
                if flaw := self.files.flaw_of(table, part):
                    yield flaw
        for read in (read_ledger, spare_ledger) if is_latest else ():
            try:
                read(self.folder, self.manifest)
            except Error as error:
                if latest_manifest(self.folder)[0] == self.manifest:
                    yield error

    def _is_chosen(self, table: Table, rows: pa.Table) -> Vector:
        if "run" in table.columns and self.has_whole_runs:
            is_chosen: Vector = pc.is_in(rows["run"], pa.array(self.runs, pa.string())).to_numpy(zero_copy_only=False)
            return is_chosen
        is_traced = table.parent not in (None, SOURCES)
        return OwnedRows(self.traced_entries() if is_traced else self.entries).mask(table, rows)

    @cached_property
    def _slots(self) -> Ranges:
        return _slots_of(self.entries)

    @cached_property
    def _other_slots(self) -> Ranges:
        return _slots_of(set(self.ledger.sources()).difference(self.entries))

    def _listed(self, table: Table) -> list[Row]:
        stored = self.held[table.name] if table.name in self.held else self._stored(table, self.parts(table))
        return [row for rows in stored for row in rows.to_pylist()]

    def _stored(self, table: Table, parts: Sequence[Part], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        for part in parts:
            yield from self.files.rows(table, part, columns)


def entries_from_rows(sources: Sequence[Row], problems: Sequence[Row], slots: int) -> list[Entry]:
    """Rebuild entries from the rows of `sources` and `problems`. They lack fingerprints and reader revisions."""
    entries = {
        row["source_id"]: Entry(
            row | {"labels": None}, 0, slots, folder_uri(row["path"], row["uri"]), bool(row["format"])
        )
        for row in sources
    }
    for row in problems:
        entries[row["source_id"]].problems.append(row)
    for entry in entries.values():
        entry.is_irreplaceable = entry.has_problem("restarted")
    return list(entries.values())


def parts_of(entries: Iterable[Entry], parts: Iterable[Part]) -> list[Part]:
    """List the parts that may have rows of these sources."""
    slots = _slots_of(entries)
    return [part for part in parts if part.rows and _overlaps(slots, part)]


def _slots_of(entries: Iterable[Entry]) -> Ranges:
    return joined({(entry.first_slot, entry.last_slot) for entry in entries})


def _overlaps(slots: Ranges, part: Part) -> bool:
    index = bisect_right(slots, part.last_slot, key=lambda span: span[0]) - 1
    return index >= 0 and slots[index][1] >= part.first_slot


def _shifted(rows: pa.Table, table: Table, by: int) -> pa.Table:
    if not by:
        return rows
    columns = [pc.add_checked(rows[name], by) if name in table.keys else rows[name] for name in rows.column_names]
    return pa.Table.from_arrays(columns, schema=rows.schema)
