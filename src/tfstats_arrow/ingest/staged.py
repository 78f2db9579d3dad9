"""A task's Parquet files, one for each table that gets rows."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa

from tfstats_arrow.containers.remote import Place
from tfstats_arrow.dataset.manifest import Part
from tfstats_arrow.dataset.parquet import PartWriter
from tfstats_arrow.schema import TABLES

_MAX_QUEUED = 32


class Staged(ExitStack):
    """Parquet takes as long as decoding, so a task that has cores to spare is `threaded`: a thread for each table."""

    def __init__(self, folder: Place, slot: int, *, threaded: bool) -> None:
        super().__init__()
        self._folder, self._slot, self._threaded = folder, slot, threaded
        self._writers: dict[str, PartWriter] = {}
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._queued: deque[Future[None]] = deque()

    def append(self, name: str, rows: pa.Table) -> None:
        if name not in self._writers:
            self._writers[name] = PartWriter(TABLES[name], self._folder, self._slot, self._slot, self)
            self._threads[name] = self.enter_context(ThreadPoolExecutor(1))
        if not self._threaded:
            return self._writers[name].append(rows)
        self._queued.append(self._threads[name].submit(self._writers[name].append, rows))
        return self._queued.popleft().result() if len(self._queued) > _MAX_QUEUED else None

    def finish(self) -> dict[str, Part]:
        for write in self._queued:
            write.result()
        if not self._threaded:
            return {name: writer.finish() for name, writer in self._writers.items()}
        parts = {name: self._threads[name].submit(writer.finish) for name, writer in self._writers.items()}
        return {name: part.result() for name, part in parts.items()}
