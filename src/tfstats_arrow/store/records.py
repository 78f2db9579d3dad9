"""Finds and replaces a dataset's manifest, and reads and writes its backup, the spare.

A spare holds the two records that no source can bring back: the manifest on its first line, and then the ledger. Its
name is new in each commit, so it also survives when an old backup is copied over the dataset.
"""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tfstats_arrow.decode.files.listing import DATASET_MARKER, DATASET_RECORD, path_text
from tfstats_arrow.decode.files.remote import Place, Remote
from tfstats_arrow.errors import Error
from tfstats_arrow.store import storage
from tfstats_arrow.store.damage import REPAIR_ADVICE, LostFileError, damaged_file, read_whole
from tfstats_arrow.store.ledger import Ledger, decode_ledger
from tfstats_arrow.store.manifest import STAGING, Manifest, decode_manifest, read_manifest


class ManifestFile:
    """Replaces `_tfstats.json`. In a bucket, that fails if another writer has changed it since it was read."""

    def __init__(self, folder: Place) -> None:
        self._path = folder / DATASET_MARKER
        self._data = b""
        self._version: str | None = None
        if isinstance(self._path, Remote):
            from tfstats_arrow.decode.files.conditional import read_versioned

            with suppress(FileNotFoundError):
                self._data, self._version = read_versioned(self._path)

    def replace(self, staging: Place) -> None:
        """Move the staged manifest into place."""
        if isinstance(self._path, Path):
            storage.publish([(staging / DATASET_MARKER, self._path)])
        else:
            self._put(self._path, (staging / DATASET_MARKER).read_bytes())
            storage.remove_file(staging / DATASET_MARKER)

    def fence(self) -> None:
        """Make any commit fail that another writer has begun in a bucket. On a disk, the lock already prevents one."""
        if isinstance(self._path, Remote) and self._data:
            # Only white space changes, so that the object has a new version and is the same manifest in any format.
            self._put(self._path, self._data.rstrip() + bytes(secrets.choice(b" \t") for _ in range(64)))

    def _put(self, path: Remote, data: bytes) -> None:
        from tfstats_arrow.decode.files.conditional import ConflictError, put_if_unchanged

        try:
            self._data, self._version = data, put_if_unchanged(path, data, self._version)
        except ConflictError:
            raise taken_over(path.parent) from None


def taken_over(folder: Place) -> Error:
    return Error("this command stalled, and another has taken over the dataset", path_text(folder))


def encode_spare(manifest: Manifest, ledger: bytes) -> bytes:
    return manifest.encoded() + b"\n" + ledger


def spare_ledger(folder: Place, manifest: Manifest) -> Ledger | None:
    """Verify the manifest's spare, and return the ledger in it. A dataset of format 1 has none."""
    if not manifest.spare:
        return None
    path = folder / manifest.spare
    first_line, _, ledger = read_whole(path).partition(b"\n")
    if decode_manifest(first_line, path).files() != manifest.files():
        raise damaged_file(path, "it is of another commit")
    return decode_ledger(ledger, path, manifest)


def latest_manifest(folder: Place) -> tuple[Manifest, LostFileError | None]:
    """Return the newest manifest in the folder, with an error if that is not the one in `_tfstats.json`."""
    while True:
        manifest = read_manifest(folder)
        latest = newest([manifest, *spare_manifests(folder, besides=manifest.spare)])
        if not latest or latest is manifest:
            return manifest, None
        if read_manifest(folder) == manifest:  # otherwise a commit has just been made, so look again
            cause = f"this file is older than {latest.spare} beside it, as when a backup is copied over a dataset"
            return latest, LostFileError(f"{cause}; {REPAIR_ADVICE}", path_text(folder / DATASET_MARKER))


def newest(manifests: Iterable[Manifest]) -> Manifest | None:
    return max(manifests, key=lambda manifest: manifest.age, default=None)


def spare_manifests(folder: Place, besides: str | None = None) -> Iterator[Manifest]:
    """Yield the manifest of each undamaged spare, unless its commit was begun and never finished."""
    for file in records_in(folder):
        if file.name.startswith("_spare-") and file.name != besides:
            with suppress(LostFileError):
                first_line = read_whole(file).partition(b"\n")[0]
                manifest = decode_manifest(first_line, file)
                staged = folder / f"{STAGING}{manifest.writer}" / DATASET_MARKER
                if not (staged.is_file() and read_whole(staged) == first_line):
                    yield manifest


def records_in(folder: Place) -> list[Place]:
    """List the ledgers and the spares in a folder."""
    with suppress(OSError):
        files = folder.files() if isinstance(folder, Remote) else folder.iterdir()
        return [file for file in files if DATASET_RECORD.fullmatch(file.name)]
    return []
