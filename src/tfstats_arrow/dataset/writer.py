"""Changes a dataset, a commit at a time.

New files are written in a staging folder. A commit moves them into place, replaces the manifest, and
only then deletes what that no longer lists. So at every moment the manifest's files are all there.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

import pyarrow as pa

from tfstats_arrow.containers.listing import DATASET_MARKER, shown
from tfstats_arrow.containers.remote import Place, children
from tfstats_arrow.dataset import storage
from tfstats_arrow.dataset.ledger import LEDGER_TABLES, Entry, encode_ledger, ledger_rows, read_ledger
from tfstats_arrow.dataset.lock import LOCK, StillHeld, exclusive
from tfstats_arrow.dataset.manifest import OUR_FILES, Manifest, Part, read_manifest
from tfstats_arrow.dataset.parquet import check_parts, write_part
from tfstats_arrow.dataset.removal import without
from tfstats_arrow.errors import Error
from tfstats_arrow.schema import TABLES

_STAGING = "_tfstats-staging-"


class Writer:
    def __init__(self, folder: Place, still_held: StillHeld) -> None:
        self.folder, self._still_held = folder, still_held
        if not (folder / DATASET_MARKER).is_file():
            self._replace_manifest(Manifest())  # from here on, the folder is known as ours
        self._committed = read_manifest(folder)
        for name, parts in self._committed.parts.items():
            if name not in TABLES or any(part.columns > len(TABLES[name].columns) for part in parts):
                cause = f"a newer release has added to the table {name}; upgrade tfstats-arrow to change this dataset"
                raise Error(cause, shown(folder))
        check_parts(folder, self._committed)
        self.ledger = read_ledger(folder / self._committed.ledger) if self._committed.ledger else {}
        self.parts = {name: [part for part in self._committed.parts.get(name, []) if part.rows] for name in TABLES}
        self._slots = self._committed.slots
        self._replaced: list[Entry] = []

    @cached_property
    def staging(self) -> Place:
        folder = self.folder / f"{_STAGING}{storage.token()}"
        storage.make_folder(folder)
        return folder

    def take_slots(self, count: int) -> int:
        """The first of `count` unused slots."""
        self._slots += count
        return self._slots - count

    def add(self, staged: Mapping[str, Part]) -> None:
        for name, part in staged.items():
            self.parts[name].append(part)

    def put(self, uri: str, entry: Entry) -> None:
        """The rows that this source had go in the next commit."""
        if old := self.ledger.pop(uri, None):
            self.drop(old)
        self.ledger[uri] = entry

    def drop(self, entry: Entry) -> None:
        if entry.source:
            self._replaced.append(entry)

    def commit(self) -> None:
        committed = self._committed.files()
        placed = committed | Manifest(parts=self.parts).files()
        self._move(placed - committed)
        if self._replaced:
            data = {name: parts for name, parts in self.parts.items() if name not in LEDGER_TABLES}
            self.parts, self._replaced = without(self._replaced, data, self.folder, self.staging), []
        for name, rows in ledger_rows(self.ledger).items():
            self.parts[name] = [self._whole_table(name, rows)] if rows else []
        # A plain read of a table needs a file, even if it has no rows.
        listed = {name: list(parts) or [self._empty_table(name)] for name, parts in self.parts.items()}
        manifest = Manifest(self._slots, f"_ledger-{storage.token()}.json", listed)
        storage.write_file(self.staging / str(manifest.ledger), encode_ledger(self.ledger))
        self._move(manifest.files() - placed)
        if not self._still_held():
            raise Error("this export stalled, and another has taken over the dataset", shown(self.folder))
        self._replace_manifest(manifest)
        self._committed = manifest
        for path in placed - manifest.files():
            with suppress(FileNotFoundError):
                (self.folder / "/".join(path)).unlink()

    def _move(self, paths: set[tuple[str, ...]]) -> None:
        storage.publish([(self.staging / path[-1], self.folder / "/".join(path)) for path in sorted(paths)])

    def _whole_table(self, name: str, rows: list[dict[str, object]]) -> Part:
        return write_part(TABLES[name], self.staging, 0, 0, [pa.Table.from_pylist(rows, TABLES[name].schema)])

    def _empty_table(self, name: str) -> Part:
        reusable = (part for part in self._committed.parts.get(name, []) if not part.rows)
        return next(reusable, None) or self._whole_table(name, [])

    def _replace_manifest(self, manifest: Manifest) -> None:
        storage.write_file(self.staging / DATASET_MARKER, manifest.encoded())
        self._move({(DATASET_MARKER,)})

    def sweep(self, *, last: bool = False) -> None:
        """Delete our files that the stored manifest does not list; at the last, that too if it lists none."""
        if not self._still_held():
            return
        manifest = read_manifest(self.folder)
        listed = manifest.files()
        vars(self).pop("staging", None)
        for child in children(self.folder):
            if child.name.startswith(_STAGING):
                storage.remove_folder(child)
            in_table = child.name in TABLES and child.is_dir()
            for file in children(child) if in_table else [child]:
                if OUR_FILES.fullmatch(file.name) and file.parts[-1 - in_table :] not in listed:
                    file.unlink()
            if last and in_table and not listed:
                storage.remove_if_empty(child)
        if last and not listed:
            (self.folder / DATASET_MARKER).unlink()


@contextmanager
def open_writer(folder: Place) -> Iterator[Writer]:
    """Leaves only what was committed. If that is nothing, it leaves no dataset."""
    with storage.writing(folder), ExitStack() as stack:
        if not folder.exists():
            storage.make_folder(folder)
            stack.callback(storage.remove_if_empty, folder)
        elif not _is_ours(folder):
            cause = "there is already something here, and it is left as it is; name a dataset, or a new or empty folder"
            raise Error(cause, shown(folder))
        writer = Writer(folder, stack.enter_context(exclusive(folder)))
        writer.sweep()
        try:
            yield writer
        except BaseException:
            with suppress(OSError, Error):  # the first cause is the one to tell
                writer.sweep(last=True)
            raise
        writer.sweep(last=True)


def _is_ours(folder: Place) -> bool:
    if not folder.is_dir():
        return False
    empty = all(child.name.startswith((LOCK, _STAGING)) for child in folder.iterdir())
    return empty or (folder / DATASET_MARKER).is_file()
