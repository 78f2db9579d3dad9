"""Writes a report: all of it or nothing, and over nothing but an earlier one."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tfstats_arrow.database import Database
from tfstats_arrow.errors import Error
from tfstats_arrow.present.charts.figure import NEEDS_EXTRA
from tfstats_arrow.present.report.contents import contents
from tfstats_arrow.present.report.markup import START, page


class ReportFile:
    """Raises Error at once if the report could not be written, so that nobody waits for that."""

    def __init__(self, destination: str | os.PathLike[str]) -> None:
        try:
            import vl_convert
        except ImportError as error:
            raise Error(f"a report needs vl-convert ({error}). {NEEDS_EXTRA}") from None
        self._bundle: Callable[..., str] = vl_convert.javascript_bundle
        self._name = os.fspath(destination)
        self._path = Path(os.path.realpath(Path(destination).expanduser()))
        with self._staged():
            pass

    def write(self, db: Database, baseline: Database | None = None) -> int:
        """Returns the file's size."""
        data = page(contents(db, baseline), self._bundle()).encode()
        with self._staged() as staged:
            staged.write_bytes(data)
            staged.replace(self._path)
        return len(data)

    @contextmanager
    def _staged(self) -> Iterator[Path]:
        staged = self._path.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            if self._path.exists() and not self._is_replaceable():
                cause = "there is already something here that tfstats report did not write, and it is left as it is"
                raise Error(cause, self._name)
            staged.touch(exist_ok=False)
            try:
                yield staged
            finally:
                staged.unlink(missing_ok=True)
        except OSError as error:
            raise Error(f"cannot write the file: {error.strerror or error}", self._name) from None

    def _is_replaceable(self) -> bool:
        """No input is, as a report is of no kind that we read. An empty file is what mktemp leaves."""
        if not self._path.is_file():
            return False
        with self._path.open("rb") as file:
            return file.read(len(START)) in (b"", START.encode())
