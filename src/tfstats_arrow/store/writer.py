"""Changes a dataset, a commit at a time.

New files are written in a staging folder. A commit moves them into place, replaces the manifest, and
only then deletes what that no longer lists. So at every moment the manifest's files are all there.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import xxhash

from tfstats_arrow.decode.files.listing import DATASET_MARKER, path_text
from tfstats_arrow.decode.files.remote import Place, children
from tfstats_arrow.errors import Error
from tfstats_arrow.formats import TABLES
from tfstats_arrow.schema.table import Table
from tfstats_arrow.store import full_disk, storage
from tfstats_arrow.store.damage import damaged_file, error_reading, missing_file
from tfstats_arrow.store.ledger import Entry, Ledger, read_ledger
from tfstats_arrow.store.lock import LOCK, StillHeld, exclusive
from tfstats_arrow.store.manifest import MAX_SLOTS, OUR_FILES, SLOT_IDS, STAGING, Manifest, Part, read_manifest
from tfstats_arrow.store.ownership import trace_keys
from tfstats_arrow.store.parquet import write_part
from tfstats_arrow.store.records import ManifestFile, encode_spare, latest_manifest, records_in, taken_over
from tfstats_arrow.store.rewriting import remove_sources, repeated_sources, with_even_columns
from tfstats_arrow.store.stores import parts_of
from tfstats_arrow.store.verified import PartFiles

Paths = set[tuple[str, ...]]  # within the dataset
Mend = Callable[[Place], tuple[Manifest, Ledger]]


class Writer:
    def __init__(self, folder: Place, staging: Place, still_held: StillHeld, mend: Mend | None) -> None:
        """Open a dataset, or begin one. A damaged one is refused, unless `mend` recovers its manifest and ledger."""
        self.folder, self.staging, self.files, self._still_held = folder, staging, PartFiles(folder), still_held
        self._name = staging.name.removeprefix(STAGING)
        self._manifest_file = ManifestFile(folder)
        is_new = _is_empty(folder)
        if is_new:
            self.committed, self.ledger = Manifest(writer=self._name), Ledger()
        else:
            self.committed, self.ledger = (mend or _sound_records)(folder)
        _check_changeable(folder, self.committed)
        self.labels = deepcopy(self.committed.labels)
        self.parts = {name: [part for part in self.committed.parts.get(name, []) if part.rows] for name in TABLES}
        self._slots = self.committed.slots
        self._removed: list[Entry] = []
        self._in_place = self.committed.files()  # grows as staged files are moved into place
        if not mend:  # a repair may need the files that the manifest does not list
            self.sweep()  # first, since what a crash left may fill the disk
            trace_keys([entry for entry in self.ledger.sources() if entry.keys is None], self.rows_of)
        storage.make_folder(staging)
        if is_new:
            self._stage_manifest(self.committed)
            self._manifest_file.replace(self.staging)  # from here on, the folder is known as ours

    def take_slots(self, count: int) -> int:
        """Return the first of `count` unused slots."""
        if self._slots + count > MAX_SLOTS:
            raise Error("this dataset has run out of ids; export it to a new one", path_text(self.folder))
        self._slots += count
        return self._slots - count

    def spare_id(self, number: int) -> int:
        """Return a `source_id` from the end of the last slot, which no task reaches."""
        return self._slots * SLOT_IDS - 1 - number

    def add(self, name: str, staged: Part) -> None:
        self.parts[name].append(staged)

    def remove(self, entry: Entry) -> None:
        """Remove a source from the ledger. The next commit deletes its rows."""
        del self.ledger.entries[entry.source_id]
        self.remove_rows(entry)

    def remove_rows(self, entry: Entry) -> None:
        self._removed.append(replace(entry))

    def rows_of(self, table: Table, entries: Sequence[Entry], columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """Yield some columns of the files that may have rows of these sources, whether committed or not."""
        for part in parts_of(entries, self.parts[table.name]):
            self._place({(table.name, part.name)})
            yield from self.files.rows(table, part, columns)

    def commit(self, damaged: Collection[Part] = (), *, widen: bool = True) -> None:
        """Make the changes durable, without reusing any `damaged` file. `widen` adds new columns to older files."""
        self._place(Manifest(parts=self.parts).files())
        for entry, original in list(repeated_sources(self.ledger, self.committed.slots, self.rows_of)):
            if self.ledger.entry_at(entry.uri) is entry:  # so that the file is not read again
                self.ledger.seen[entry.uri].source_id = original.source_id
            self.remove(entry)
        if self._removed:
            self.parts |= remove_sources(self._removed, self.ledger.sources(), self.parts, self.files, self.staging)
            self._removed = []
        if widen:
            self.parts |= with_even_columns(self.parts, self.files, self.staging)
        runs = self.ledger.runs()
        self.labels = {run: labels for run, labels in self.labels.items() if run in runs}
        for name, rows in self.ledger.rows(self.labels).items():
            self.parts[name] = [self._whole_table(name, rows)] if rows else []
        # Other tools need a file to read a table, even if it has no rows.
        listed = {name: list(parts) or [self._empty_table(name, damaged)] for name, parts in self.parts.items()}
        manifest = self._stage_records(listed)
        if self.staging.parent != self.folder:
            full_disk.commit_from(self.staging, self.folder)
        else:
            self._place(manifest.files())
            if not self._still_held():
                raise taken_over(self.folder)
            self._manifest_file.replace(self.staging)
        self.committed = manifest
        self._delete_all_but(manifest.files())

    def sweep(self) -> list[str]:
        """Remove our files that the manifest does not list, and return the names of those that were set aside.

        They are deleted outright only if a crashed writer's staging folder explains them.
        """
        crashed: list[Place] = []
        unlisted: Paths = set()
        for child in children(self.folder):
            if child.name.startswith(STAGING):
                crashed += [child] if child.name != self.staging.name else []
            elif child.name in TABLES and child.is_dir():
                unlisted |= {(child.name, file.name) for file in children(child)}
            else:
                unlisted.add((child.name,))
        unlisted = {path for path in unlisted - self._in_place if OUR_FILES.fullmatch(path[-1])}
        if crashed or unlisted:
            self._manifest_file.fence()  # their writer may only have stalled, and must not commit them now
        for path in sorted(unlisted):
            if not crashed:
                storage.copy_aside(self.folder, path)
            storage.remove_file(self.folder / "/".join(path))
        for folder in crashed:
            storage.remove_folder(folder)
        return [] if crashed else ["/".join(path) for path in sorted(unlisted)]

    def roll_back(self) -> None:
        """Delete what was not committed. If nothing ever was, remove the dataset too."""
        if self._in_place != self.committed.files():
            with suppress(Error):  # a put that has timed out must not land after its files are gone
                self._manifest_file.fence()
        manifest = read_manifest(self.folder)  # a commit that failed may still have replaced the manifest
        if manifest.age > self.committed.age or manifest.files() == self.committed.files():
            self._delete_all_but(manifest.files())
        if not manifest.files() and self._still_held():
            for name in TABLES:
                storage.remove_if_empty(self.folder / name)
            (self.folder / DATASET_MARKER).unlink()

    def _stage_records(self, parts: dict[str, list[Part]]) -> Manifest:
        """Stage the ledger, the spare and the manifest that lists them, and return the manifest."""
        ledger, token = self.ledger.encoded(), storage.token()
        ledger_name, spare_name = f"_ledger-{token}.json", f"_spare-{token}.json"
        checksum = xxhash.xxh3_64_hexdigest(ledger)
        manifest = Manifest(self._slots, ledger_name, parts, checksum, deepcopy(self.labels), spare=spare_name)
        manifest = replace(manifest, commits=self.committed.commits + 1, writer=self._name)
        storage.write_file(self.staging / ledger_name, ledger)
        storage.write_file(self.staging / spare_name, encode_spare(manifest, ledger))
        self._stage_manifest(manifest)  # while it is staged, readers know that the spare's commit is unfinished
        return manifest

    def _stage_manifest(self, manifest: Manifest) -> None:
        storage.write_file(self.staging / DATASET_MARKER, manifest.encoded())

    def _place(self, paths: Paths) -> None:
        """Move these files into place, if they are still staged."""
        staged = sorted(paths - self._in_place)
        self._in_place |= paths
        storage.publish([(self.staging / path[-1], self.folder / "/".join(path)) for path in staged])

    def _delete_all_but(self, listed: Paths) -> None:
        for path in sorted(self._in_place - listed):
            storage.remove_file(self.folder / "/".join(path))
        self._in_place = listed

    def _whole_table(self, name: str, rows: list[dict[str, object]]) -> Part:
        return write_part(TABLES[name], self.staging, 0, 0, [pa.Table.from_pylist(rows, TABLES[name].schema)])

    def _empty_table(self, name: str, damaged: Collection[Part]) -> Part:
        for part in self.committed.parts.get(name, []):
            if not part.rows and part.columns == len(TABLES[name].columns) and part not in damaged:
                return part
        return self._whole_table(name, [])


@contextmanager
def open_writer(folder: Place, mend: Mend | None = None, stage_in: Path | None = None) -> Iterator[Writer]:
    """Lock a dataset for changes. `stage_in` is a folder on another disk, for when the dataset's own is full."""
    with storage.writing(folder), ExitStack() as stack:
        if not folder.exists():
            storage.make_folder(folder)
            stack.callback(storage.remove_if_empty, folder)
        elif not (folder.is_dir() and (mend or _is_empty(folder) or (folder / DATASET_MARKER).is_file())):
            _refuse_lost_manifest(folder)
            cause = "there is already something here, and it is left as it is; name a dataset, or a new or empty folder"
            raise Error(cause, path_text(folder))
        still_held = stack.enter_context(exclusive(folder))
        full_disk.finish_commit(folder)
        staging = (stage_in or folder) / f"{STAGING}{storage.token()}"
        stack.callback(full_disk.remove_staging, staging, folder)
        writer = Writer(folder, staging, still_held, mend)
        try:
            yield writer
        except BaseException as error:
            with suppress(OSError, Error):  # report the original error, not one from rolling back
                writer.roll_back()
            if isinstance(error, OSError) and not still_held():  # another writer has deleted our staged files
                raise taken_over(folder) from None
            raise


def require_dataset(folder: Place) -> None:
    with storage.writing(folder):
        if not (folder / DATASET_MARKER).is_file():
            _refuse_lost_manifest(folder)
            raise Error("this is no dataset; name a folder that `tfstats export` wrote", path_text(folder))


def open_existing(folder: Place, stage_in: Path | None = None) -> AbstractContextManager[Writer]:
    require_dataset(folder)
    return open_writer(folder, stage_in=stage_in)


def _sound_records(folder: Place) -> tuple[Manifest, Ledger]:
    """Read the manifest and the ledger, and raise an error for any damage that shows without opening more files."""
    manifest, staleness = latest_manifest(folder)
    if staleness:
        raise staleness
    for name, parts in manifest.parts.items() if isinstance(folder, Path) else ():  # a bucket needs a request each
        for part in parts:
            try:
                if (path := folder / name / part.name).stat().st_size != part.size:
                    raise damaged_file(path, f"it had {part.size:,} bytes")
            except OSError as error:
                raise error_reading(path, error) from None
    return manifest, read_ledger(folder, manifest)


def _refuse_lost_manifest(folder: Place) -> None:
    if records_in(folder):
        raise missing_file(folder / DATASET_MARKER)


def _is_empty(folder: Place) -> bool:
    return not (folder / DATASET_MARKER).is_file() and all(
        child.name.startswith((LOCK, STAGING)) for child in folder.iterdir()
    )


def _check_changeable(folder: Place, manifest: Manifest) -> None:
    for name, parts in manifest.parts.items():
        if name not in TABLES or any(part.columns > len(TABLES[name].columns) for part in parts):
            cause = f"a newer release has added to the table {name}; upgrade tfstats-arrow to change this dataset"
            raise Error(cause, path_text(folder))
    for name in TABLES:
        if isinstance(path := folder / name, Path) and path.is_symlink():
            raise Error("this is a link, and nothing is written or deleted outside a dataset's folder", path_text(path))
