"""Writes a new dataset: all of it or nothing, and never over anything."""

import os
import shutil
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa

from tfstats_arrow.containers.sources import DATASET_MARKER
from tfstats_arrow.dataset.manifest import Manifest
from tfstats_arrow.dataset.parquet import TableFile
from tfstats_arrow.errors import Error
from tfstats_arrow.schema import TABLES

Sink = Callable[[str, pa.Table], None]
_STAGING = "_staging"
_FILE_NAME = "part-0.parquet"
_MAX_QUEUED = 32


def write_dataset(destination: str | os.PathLike[str], fill: Callable[[Sink], int]) -> None:
    """`fill` passes every row to the sink, and returns a number above every id."""
    folder = Path(destination).expanduser()
    try:
        with ExitStack() as undo:
            staging = _claim(folder, undo)
            id_limit = _write_tables(staging, fill)
            Manifest(id_limit, {name: [_FILE_NAME] for name in TABLES}).write(staging)
            for name in TABLES:
                undo.callback(shutil.rmtree, (staging / name).rename(folder / name), ignore_errors=True)
            (staging / DATASET_MARKER).rename(folder / DATASET_MARKER)
            undo.pop_all()
        staging.rmdir()
    except OSError as error:
        raise Error(f"cannot write the dataset: {error.strerror or error}", str(folder)) from None


def _claim(folder: Path, undo: ExitStack) -> Path:
    if not folder.exists():
        folder.mkdir(parents=True)
        undo.callback(_remove_if_empty, folder)
    staging = folder / _STAGING
    if staging.exists():
        raise Error("another export is writing here, or was killed; if it was, delete the folder", str(folder))
    if not folder.is_dir() or any(folder.iterdir()):
        what = "a dataset" if (folder / DATASET_MARKER).exists() else "something"
        raise Error(f"there is already {what} here, and it is left as it is; name a new or empty folder", str(folder))
    staging.mkdir()  # of two exports that race, this fails for one
    undo.callback(shutil.rmtree, staging, ignore_errors=True)
    return staging


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _write_tables(staging: Path, fill: Callable[[Sink], int]) -> int:
    """Parquet takes longer than decoding, so a thread writes beside it."""
    queued: deque[Future[None]] = deque()
    with ExitStack() as stack:
        files = {}
        for name, table in TABLES.items():
            (staging / name).mkdir()
            files[name] = TableFile(table, staging / name / _FILE_NAME)
            stack.callback(files[name].close)
        thread = stack.enter_context(ThreadPoolExecutor(1))

        def sink(name: str, rows: pa.Table) -> None:
            queued.append(thread.submit(files[name].append, rows))
            if len(queued) > _MAX_QUEUED:
                queued.popleft().result()

        id_limit = fill(sink)
        for write in queued:
            write.result()
    return id_limit
