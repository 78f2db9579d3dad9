"""Writes an output file whole or not at all. It replaces only a file of the same kind."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tfstats_arrow.errors import Error


@contextmanager
def replacing(destination: str | os.PathLike[str], what: str, is_alike: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield a temporary file, which then takes the destination's place.

    An existing destination has to pass `is_alike`, or be empty, as from mktemp. `what` says in the error how it fails.
    """
    path = Path(os.path.realpath(os.path.expanduser(destination)))  # noqa: PTH111 (Path's raises on "~name")
    staged = path.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        if path.exists() and not (path.is_file() and (not path.stat().st_size or is_alike(path))):
            raise Error(f"there is already something here that {what}, and it is left as it is", os.fspath(destination))
        staged.touch(exist_ok=False)
        try:
            yield staged
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write the file: {error.strerror or error}", os.fspath(destination)) from None
