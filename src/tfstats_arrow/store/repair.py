"""Repairs a damaged dataset. It keeps every sound row, and sets damaged files aside instead of deleting them."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfstats_arrow.decode.files.listing import DATASET_MARKER, path_text
from tfstats_arrow.decode.files.remote import Place, children
from tfstats_arrow.errors import Error
from tfstats_arrow.formats import TABLES
from tfstats_arrow.schema.inputs import SOURCES
from tfstats_arrow.schema.table import Table
from tfstats_arrow.store import storage
from tfstats_arrow.store.copying import copy_stores
from tfstats_arrow.store.damage import LostFileError
from tfstats_arrow.store.labels import Label
from tfstats_arrow.store.ledger import LEDGER_TABLES, Entry, Ledger, SeenFile, read_ledger
from tfstats_arrow.store.manifest import OUR_FILES, SLOT_IDS, STAGING, Manifest, Part
from tfstats_arrow.store.ownership import OwnedRows, filtered, joined, parents_first, trace_keys
from tfstats_arrow.store.parquet import write_part
from tfstats_arrow.store.records import latest_manifest, newest, records_in, spare_ledger, spare_manifests
from tfstats_arrow.store.stores import DatasetStore
from tfstats_arrow.store.writer import Writer, open_writer, require_dataset


@dataclass
class Repaired:
    flaws: list[Error] = field(default_factory=list)  # one for each file
    saved_rows: Counter[str] = field(default_factory=Counter)  # from damaged files, by table
    lost_rows: Counter[str] = field(default_factory=Counter)
    sources: list[str] = field(default_factory=list)  # the paths of the sources that may still lack rows
    restored_sources: int = 0  # how many sources got their rows back from the files of an older commit
    set_aside: list[str] = field(default_factory=list)  # paths within the dataset
    lost_ledger: bool = False


def repair(folder: Place) -> Repaired:
    repaired = Repaired()
    if not (records_in(folder) or _parts_in(folder / "sources")):
        require_dataset(folder)
    with open_writer(folder, mend=partial(_mended_records, repaired=repaired)) as writer:
        damaged = {}
        for table, part in ((TABLES[name], part) for name, parts in writer.committed.parts.items() for part in parts):
            if flaw := writer.files.flaw_of(table, part):
                if not isinstance(flaw, LostFileError):
                    raise flaw
                repaired.flaws.append(flaw)
                damaged[part] = table
        losses = [(table, part) for part, table in damaged.items() if _save_sound_rows(table, part, writer, repaired)]
        untraced = [entry for entry in writer.ledger.sources() if entry.keys is None]
        trace_keys(untraced, writer.rows_of)
        if untraced and losses:
            _adopt_orphans(untraced, writer)
        _mark_as_lost(writer.ledger, losses)
        repaired.restored_sources = _restore_from_older_commits(writer) if losses else 0
        repaired.sources = [entry.source["path"] for entry in writer.ledger.sources() if entry.has_problem("lost")]
        for flaw in repaired.flaws:
            path = (flaw.path or "").removeprefix(f"{path_text(folder)}/").split("/")
            if path != [DATASET_MARKER] and storage.copy_aside(folder, path):
                repaired.set_aside.append("/".join(path))
        if _add_block_checksums(writer) or repaired.flaws or not writer.committed.ledger:
            writer.commit(damaged)
        repaired.set_aside += writer.sweep()
    return repaired


def _mended_records(folder: Place, repaired: Repaired) -> tuple[Manifest, Ledger]:
    """Return the newest manifest and its ledger. A lost one comes from the spare, or else from the Parquet files."""
    try:
        manifest, flaw = latest_manifest(folder)
    except LostFileError as error:
        manifest, flaw = newest(spare_manifests(folder)) or _manifest_from_files(folder), error
    repaired.flaws += filter(None, [flaw])
    if flaw and storage.copy_aside(folder, [DATASET_MARKER]):
        repaired.set_aside.append(DATASET_MARKER)
    ledger = None
    for read in (spare_ledger, read_ledger) if manifest.ledger else ():
        try:
            ledger = read(folder, manifest) or ledger
        except LostFileError as error:
            repaired.flaws.append(error)
    if ledger:
        return manifest, ledger
    store = DatasetStore(folder, 0, replace(manifest, ledger=None, spare=None))
    ledger, repaired.lost_ledger = store.ledger_from_tables(), bool(manifest.parts)
    ledger.seen = {entry.uri: SeenFile([], False, entry.source_id) for entry in ledger.sources()}
    if not manifest.ledger:
        stored = (row for rows in store.batches(SOURCES) for row in rows.to_pylist() if row["labels"])
        labels = {row["run"]: {key: Label(value, 0) for key, value in row["labels"]} for row in stored}
        manifest = replace(manifest, labels=labels)
    return manifest, ledger


def _manifest_from_files(folder: Place) -> Manifest:
    """Build a manifest from the Parquet files in a folder. Raise Error if they may be of several commits."""
    found = {name: _parts_in(folder / name) for name in TABLES}
    if len(found["sources"]) != 1 or any(child.name.startswith(STAGING) for child in children(folder)):
        cause = "this file cannot be made anew, as its spare is lost too and the folder has files of several commits"
        raise Error(f"{cause}; restore it from a backup", path_text(folder / DATASET_MARKER))
    footers, slots = {}, 1
    for name, file in ((name, file) for name, files in found.items() for file in files):
        try:
            with file.open("rb") as stream, pq.ParquetFile(stream, pre_buffer=False) as parquet:
                footers[file] = parquet.metadata.num_rows, file.stat().st_size, len(parquet.schema_arrow)
                if parquet.metadata.num_rows and (key := TABLES[name].key):
                    slots = max(slots, pc.max(parquet.read([key], use_threads=False)[key]).as_py() // SLOT_IDS + 1)
        except (OSError, pa.ArrowException):
            footers[file] = 1, file.stat().st_size, len(TABLES[name].columns)  # verifying it will report the damage
    parts = {name: [Part(file.name, *footers[file], 0, slots - 1) for file in files] for name, files in found.items()}
    return Manifest(slots, parts=parts)


def _parts_in(folder: Place) -> list[Place]:
    return [file for file in children(folder) if OUR_FILES.fullmatch(file.name)] if folder.is_dir() else []


def _save_sound_rows(table: Table, part: Part, writer: Writer, repaired: Repaired) -> bool:
    """Replace a damaged file with one of its sound rows. Return True if any row is lost."""
    if not part.rows or table.name in LEDGER_TABLES:  # the commit makes these anew
        writer.parts[table.name] = [each for each in writer.parts[table.name] if each != part]
        return False
    rest = write_part(
        table, writer.staging, part.first_slot, part.last_slot, writer.files.sound_row_groups(table, part)
    )
    place = writer.parts[table.name].index(part)
    writer.parts[table.name][place : place + 1] = [rest] if rest.rows else []
    repaired.saved_rows += Counter({table.name: rest.rows})
    repaired.lost_rows += Counter({table.name: part.rows - rest.rows})
    return rest.rows < part.rows


def _adopt_orphans(entries: list[Entry], writer: Writer) -> None:
    """Find a source for each row whose parent row is lost, in a dataset whose ledger did not record keys.

    The row's slot and run narrow down the candidates. If several sources of a run remain, all are marked irreplaceable,
    as none can be read again alone.
    """
    for table in sorted(parents_first(), key=lambda table: (table.depth, "run" not in table.columns)):
        if not table.parent or table.parent is SOURCES:
            continue
        columns = [name for name in table.columns if name in (table.owner, "run")]
        owned, orphans = OwnedRows(writer.ledger.sources()), defaultdict(set)
        for rows in writer.rows_of(table, entries, columns):
            for row in (
                filtered(rows, ~owned.mask(table, rows))
                .unify_dictionaries()
                .group_by(columns)
                .aggregate([])
                .to_pylist()
            ):
                orphans[row[table.owner] // SLOT_IDS, row.get("run")].add(row[table.owner])
        for (slot, run), keys in orphans.items():
            in_slot = (entry for entry in entries if entry.first_slot <= slot <= entry.last_slot)
            owners = [entry for entry in in_slot if run in (None, entry.run) and table in entry.tables]
            for entry in owners if run and len(owners) > 1 else ():
                entry.is_irreplaceable = True
            if owners and (own := owners[0].keys) is not None:
                own[table.parent.name] = joined([*own.get(table.parent.name, []), *([key, key] for key in keys)])
        if orphans:
            trace_keys(entries, writer.rows_of)


def _mark_as_lost(ledger: Ledger, losses: list[tuple[Table, Part]]) -> None:
    """Give a `lost` problem to each source that may have had rows in these files, so that it is read again."""
    for entry in ledger.sources():
        names = {table.name for table, part in losses if table in entry.tables and entry.may_have_rows_in(part)}
        if names:
            cause = f"rows of {', '.join(sorted(names))} were lost to damage, and some may have been this source's"
            advice = (
                "to read its file again, drop its run and undo that"
                if entry.is_irreplaceable
                else "the next export reads it again, if it still exists"
            )
            earlier = [row for row in entry.problems if row["kind"] == "lost"]
            row = entry.set_problem("lost", f"{cause}; {advice}")
            entry.problems += [old for old in earlier if old != row]


def _restore_from_older_commits(writer: Writer) -> int:
    """Take the sources that have lost rows from a backup that was copied into the dataset. Return how many."""
    restored = 0
    for manifest in spare_manifests(writer.folder, besides=writer.committed.spare):
        lost = {uri for entry in writer.ledger.sources() if entry.has_problem("lost") for uri in entry.uris}
        with suppress(LostFileError):
            older = DatasetStore(writer.folder, 0, manifest)
            older = older.only([entry for entry in older.entries if entry.uri in lost])
            if not any(older.files.flaw_of(table, part) for table in parents_first() for part in older.parts(table)):
                restored += Counter(copy_stores([older], writer, share_runs=True).changes.values())["rewritten"]
    return restored


def _add_block_checksums(writer: Writer) -> bool:
    """Give block checksums to the verified files of older formats. Return True if there were any."""
    added = False
    for table in parents_first():
        for index, part in enumerate(writer.parts[table.name]):
            if not part.has_block_checksums:
                writer.parts[table.name][index] = replace(part, checksum=writer.files.checksum_of(table, part))
                added = True
    return added
