"""Commits to a disk that is full, so that a drop can make room there.

The commit is staged on another disk. Old files are then deleted to make room for new ones, so for a moment the dataset
is incomplete. A symlink, which takes no space, points to the staged commit meanwhile, so that the next writer can
finish it after a crash.
"""

import errno
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tfstats_arrow.decode.files.listing import DATASET_MARKER
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.store import storage
from tfstats_arrow.store.manifest import STAGING, read_manifest

_LINK = "_tfstats-unfinished"
_ARRIVING = "_tfstats-arriving"


def other_disk(folder: Place) -> Path | None:
    """Return a folder for temporary files that is on another disk, if there is one."""
    places = (Path(name) for name in (os.environ.get("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm") if name)
    usable = (place for place in places if os.access(place, os.W_OK))
    return next(
        (each for each in usable if isinstance(folder, Path) and each.stat().st_dev != folder.stat().st_dev), None
    )


def commit_from(staging: Place, folder: Place) -> None:
    assert isinstance(staging, Path) and isinstance(folder, Path)
    for file in staging.iterdir():
        storage.sync(file)
    (folder / _LINK).symlink_to(staging)
    finish_commit(folder)


def finish_commit(folder: Place) -> None:
    """Move a commit that is staged on another disk into place, if there is one."""
    if not (isinstance(folder, Path) and (folder / _LINK).is_symlink()):
        return
    staging = (folder / _LINK).resolve()
    if staging.name.startswith(STAGING) and (staging / DATASET_MARKER).is_file():
        old, new = read_manifest(folder), read_manifest(staging)
        if old.age <= new.age:
            # Files are deleted from the end of this list, so those of rewritten tables go only if nothing else helps.
            rewritten = {path[0] for path in new.files() - old.files() if len(path) > 1}
            obsolete = sorted(old.files() - new.files(), key=lambda path: path[0] not in rewritten)
            place = partial(_place, staging, folder, lambda: storage.remove_file(folder.joinpath(*obsolete.pop())))
            spare = (str(new.spare),)  # placed last, or a crash would make the manifest look out of date
            for path in [*sorted(new.files() - {spare}), (DATASET_MARKER,), spare]:
                if path == (DATASET_MARKER,) or not folder.joinpath(*path).exists():
                    place(path)
            for path in obsolete:
                storage.remove_file(folder.joinpath(*path))
            storage.remove_folder(staging)
    (folder / _LINK).unlink()


def remove_staging(staging: Place, folder: Place) -> None:
    """Remove a writer's staging folder, unless it holds a commit that is still to be finished."""
    if not (isinstance(folder, Path) and (folder / _LINK).is_symlink()):
        storage.remove_folder(staging)


def _place(staging: Path, folder: Path, make_room: Callable[[], None], path: tuple[str, ...]) -> None:
    while True:
        try:
            storage.remove_file(folder / _ARRIVING)
            shutil.copyfile(staging / path[-1], folder / _ARRIVING)
            storage.publish([(folder / _ARRIVING, folder.joinpath(*path))])
            return
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            try:
                make_room()
            except IndexError:
                raise error from None
