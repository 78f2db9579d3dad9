"""Admits one writer at a time: by a file lock on a disk, and by a lease where there are no locks."""

import errno
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place, Remote
from tfstats_arrow.errors import Error
from tfstats_arrow.store.storage import token, write_file

LOCK = "_tfstats-lock"
RENEW_SECONDS = 5.0
LAPSE_SECONDS = 30.0
_held_here: dict[Path, object] = {}  # a POSIX lock does not keep out other threads of the same process

StillHeld = Callable[[], bool]


def exclusive(folder: Place) -> AbstractContextManager[StillHeld]:
    return _locked(folder) if isinstance(folder, Path) and sys.platform != "win32" else _leased(folder)


def _busy(folder: Place) -> Error:
    return Error(
        "another export or compaction is writing to this dataset; try again when it is done", path_text(folder)
    )


@contextmanager
def _locked(folder: Path) -> Iterator[StillHeld]:
    """Hold a file lock, which ends if the process dies. Unlike flock, lockf is not inherited by forked workers."""
    import fcntl

    path, claim = folder.resolve() / LOCK, object()
    if _held_here.setdefault(path, claim) is not claim:
        raise _busy(folder)
    try:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o666)) as file:

            def still_held() -> bool:
                with suppress(FileNotFoundError):
                    return os.path.samestat(os.fstat(file.fileno()), path.stat())
                return False

            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                raise _busy(folder) if error.errno in (errno.EACCES, errno.EAGAIN) else error from None
            if not still_held():  # its last holder removed it after we had opened it
                raise _busy(folder)
            try:
                yield still_held
            finally:
                if still_held():  # if someone deleted our file, the one there now is another writer's
                    path.unlink(missing_ok=True)
    finally:
        del _held_here[path]


@contextmanager
def _leased(folder: Place) -> Iterator[StillHeld]:
    """Hold a lease. Each writer writes its own and then lists them all, so of two writers at least one sees both."""
    _outwait_others(folder)
    own, ended = folder / f"{LOCK}-{token()}", threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(OSError):
                if not own.is_file():
                    return
                write_file(own, b"held")

    write_file(own, b"held")
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        if list(_leases(folder)) != [own.name]:
            raise _busy(folder)
        yield lambda: list(_leases(folder)) == [own.name]
    finally:
        ended.set()
        renewing.join()
        with suppress(OSError):
            own.unlink()


def _outwait_others(folder: Place) -> None:
    """Wait for other writers' leases to lapse and delete them, or raise Error if one is renewed.

    A lease that is not renewed while we watch was left by a crash. This test needs no two clocks to agree.
    """
    first = leases = _leases(folder)
    if leases:
        cause = (
            f"another export is writing here, or has crashed; waiting up to {LAPSE_SECONDS:.0f} seconds to tell which"
        )
        warnings.warn(f"{path_text(folder)}: {cause}", RuntimeWarning, stacklevel=1)
    deadline = time.monotonic() + LAPSE_SECONDS
    while leases and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 5)
        leases = _leases(folder)
        if not leases.items() <= first.items():
            raise _busy(folder)
    for name in leases:
        with suppress(FileNotFoundError):
            (folder / name).unlink()


def _leases(folder: Place) -> dict[str, int]:
    files = folder.files() if isinstance(folder, Remote) else folder.iterdir()
    return {file.name: file.stat().st_mtime_ns for file in files if file.name.startswith(f"{LOCK}-")}
