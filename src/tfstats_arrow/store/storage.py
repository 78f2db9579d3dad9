"""The file operations that a commit needs, on a disk or in an object store."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import REQUESTS_AT_ONCE, Place, Remote, remote_of
from tfstats_arrow.errors import Error

SET_ASIDE = "_set-aside"


class DiskFullError(Error):
    """A dataset could not be written for lack of space."""


def place_of(destination: str | os.PathLike[str]) -> Place:
    name = os.fspath(destination)
    place = remote_of(name) or Path(name).expanduser().absolute()
    if path_text(place) != str(place):
        raise Error("a dataset's path has to be valid UTF-8", path_text(place))
    return place


def token() -> str:
    return secrets.token_hex(6)


@contextmanager
def writing(folder: Place) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = DiskFullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else Error
        raise kind(f"cannot write the dataset: {error.strerror or error}", path_text(folder)) from None


def make_folder(folder: Place) -> None:
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)


def remove_folder(folder: Place) -> None:
    """Remove a folder and ignore failures, since a worker that outlived its export may be writing there."""
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        return
    with suppress(OSError):
        if folder.is_dir():
            folder.filesystem.delete_dir(str(folder.key))


def remove_if_empty(folder: Place) -> None:
    if isinstance(folder, Path):
        with suppress(OSError):
            folder.rmdir()


def remove_file(path: Place) -> None:
    with suppress(FileNotFoundError):
        path.unlink()


def copy_aside(folder: Place, path: Sequence[str]) -> bool:
    """Copy a file of a dataset to `_set-aside`, where no glob for Parquet finds it. Return False if it is missing."""
    file, aside = folder / "/".join(path), folder / SET_ASIDE / f"{'-'.join(path)}.{token()}"
    if not file.is_file():
        return False
    if isinstance(file, Remote):
        publish([(file, aside)])
        return True
    if Path(str(aside.parent)).is_symlink():
        raise Error("this is a link, and nothing is written outside a dataset's folder", path_text(aside.parent))
    make_folder(aside.parent)
    shutil.copyfile(file, str(aside))
    return True


def write_file(path: Place, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)


def publish(moves: Sequence[tuple[Place, Place]]) -> None:
    """Move files into place, each atomically, and so that they survive a power cut. In a bucket, copy them."""
    if moves and isinstance(moves[0][0], Remote):
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            list(threads.map(_move_object, *zip(*moves, strict=True)))
        return
    for staged, final in moves:
        sync(staged)
        make_folder(final.parent)
        Path(str(staged)).replace(str(final))
    for folder in {final.parent for _, final in moves}:
        with suppress(OSError):  # not every system can sync a folder
            sync(folder, os.O_RDONLY)


def _move_object(staged: Remote, final: Remote) -> None:
    staged.filesystem.copy_file(str(staged.key), str(final.key))  # the caller removes the original


def sync(path: Place, flags: int = os.O_RDWR) -> None:
    descriptor = os.open(str(path), flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
