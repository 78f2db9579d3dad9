"""The work that a worker does: it hashes files, or reads pieces of them and stages their Parquet files."""

from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tfstats_arrow.decode.files.listing import DATASET_MARKER, path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.files.tfrecord import seek_header
from tfstats_arrow.decode.files.window import UnreadableError, Window, open_window
from tfstats_arrow.errors import Error, Problem
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.reading.cursor import Cursor
from tfstats_arrow.formats.reading.loader import Loader, Progress
from tfstats_arrow.formats.reading.sources import Source
from tfstats_arrow.store.copying import count_marked
from tfstats_arrow.store.fingerprint import HashedFile, has_changed, hash_file
from tfstats_arrow.store.ledger import LEDGER_TABLES, Ranges, Row
from tfstats_arrow.store.manifest import SLOT_IDS, Part
from tfstats_arrow.store.ownership import KeyTracer
from tfstats_arrow.store.parquet import PartWriter
from tfstats_arrow.store.storage import writing
from tfstats_arrow.version import __version__

THREAD_CELLS = 15_000_000
_MAX_QUEUED = 16


class Staged(ExitStack):
    """Writes a task's rows to the staging folder, one file for each table."""

    def __init__(self, folder: Place, slot: int) -> None:
        super().__init__()
        self._folder, self._slot = folder, slot
        self._writers: dict[str, PartWriter] = {}

    def append(self, name: str, rows: pa.Table) -> None:
        self._writer(name).append(rows)

    def finish(self) -> list[tuple[str, Part]]:
        return [(name, writer.finish()) for name, writer in self._writers.items()]

    def _writer(self, name: str) -> PartWriter:
        if name not in self._writers:
            self._writers[name] = PartWriter(TABLES[name], self._folder, self._slot, self._slot, self)
        return self._writers[name]


class StagedOnThreads(Staged):
    """Writes each file on its own thread, for a task with idle cores. A large table is split into several files."""

    def __init__(self, folder: Place, slot: int) -> None:
        super().__init__(folder, slot)
        self._threads: dict[str, tuple[ThreadPoolExecutor, int]] = {}  # each with its count of cells so far
        self._queued: deque[Future[None]] = deque()
        self._parts: list[tuple[str, Future[Part]]] = []

    def append(self, name: str, rows: pa.Table) -> None:
        writer = self._writer(name)  # entered before its thread, so that it is closed after
        thread, cells = self._threads.get(name) or (self.enter_context(ThreadPoolExecutor(1)), 0)
        cells += rows.num_rows * rows.num_columns
        self._threads[name] = thread, cells
        self._queued.append(thread.submit(writer.append, rows))
        if cells >= THREAD_CELLS:
            self._end_file(name)
        if len(self._queued) > _MAX_QUEUED:
            self._queued.popleft().result()

    def finish(self) -> list[tuple[str, Part]]:
        for name in list(self._threads):
            self._end_file(name)
        for write in self._queued:
            write.result()
        return [(name, part.result()) for name, part in self._parts]

    def _end_file(self, name: str) -> None:
        thread, _ = self._threads.pop(name)
        self._parts.append((name, thread.submit(self._writers.pop(name).finish)))
        thread.shutdown(wait=False)


@dataclass(frozen=True)
class Piece:
    """A whole file, or the records of an event file that begin at or after `start` and before `stop`."""

    file: HashedFile
    stop: int
    start: Cursor | None = None
    is_guess: bool = False  # True if `start` may lie inside a record
    failure: str | None = None  # why it is not to be tried again

    @property
    def source(self) -> Source:
        return self.file.source

    @property
    def offset(self) -> int:
        return self.start.offset if self.start else 0


@dataclass(frozen=True)
class Task:
    pieces: list[Piece]
    slot: int
    staging: Place
    kind: str | None


@dataclass
class Reading:
    """The result of reading a piece."""

    has_failed: bool = False
    was_overwritten: bool = False  # since it was hashed, so that it has to be identified again
    began: int = 0  # the offset of its first record
    cursor: Cursor | None = None
    finished: bool = True
    readable: bool = False
    source: Row | None = None
    problems: list[Row] = field(default_factory=list)
    keys: dict[str, Ranges] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    parts: list[tuple[str, Part]]  # with their tables
    readings: list[Reading]
    marked_steps: int


def probe(folder: Place, version: str, attempt: str) -> None:
    """Raise Error if this worker has another version of the package, or cannot see the dataset."""
    if version != __version__:
        raise Error(f"the workers have tfstats-arrow {__version__}, and this machine has {version}")
    if not (folder / DATASET_MARKER).is_file():
        raise Error("the workers do not see this folder; they need storage that they share with us", path_text(folder))


def hash_batch(batch: Sequence[tuple[Source, list[int]]], kind: str | None, attempt: str) -> list[HashedFile]:
    return [hash_file(source, kind, lengths) for source, lengths in batch]


def run_task(task: Task, attempt: str, spare_cores: bool = False, progress: Progress | None = None) -> Outcome:
    """Run a task, which is safe to repeat. `attempt` differs each time, so that no executor answers from a cache."""
    listed: dict[str, list[Row]] = defaultdict(list)
    tracer, marked_steps = KeyTracer(), []
    with writing(task.staging.parent), (StagedOnThreads if spare_cores else Staged)(task.staging, task.slot) as staged:

        def sink(name: str, rows: pa.Table) -> None:
            if name in LEDGER_TABLES:
                listed[name] += rows.to_pylist()
                return
            staged.append(name, rows)
            tracer.note(TABLES[name], rows)
            if name == "steps":
                marked_steps.append(count_marked(rows))

        loader = Loader(sink, kind=task.kind, progress=progress, first_id=task.slot * SLOT_IDS)
        readings = {piece.source.uri: _read(piece, loader) for piece in task.pieces}
        loader.finish()
        loader.catch_up()
        # A checkpoint's values are read last, so check only now. Failing the whole attempt discards their rows.
        if any(has_changed(piece.file) for piece in task.pieces if not readings[piece.source.uri].has_failed):
            raise RuntimeError("it was overwritten while it was being read")
        if loader.out.id_limit > (task.slot + 1) * SLOT_IDS:
            raise OverflowError(f"it has over {SLOT_IDS:,} rows, and cannot be read in parts")
        parts = staged.finish()

    by_id = {}
    for row in listed["sources"]:
        reading = by_id[row["source_id"]] = readings[row["uri"]]
        reading.source, reading.readable = row, row["source_id"] in loader.readable
    for row in listed["problems"]:
        by_id[row["source_id"]].problems.append(row)
    tracer.add_to({source_id: reading.keys for source_id, reading in by_id.items()})
    return Outcome(parts, list(readings.values()), sum(marked_steps))


def _read(piece: Piece, loader: Loader) -> Reading:
    if piece.failure and has_changed(piece.file):
        return Reading(has_failed=True, was_overwritten=True)
    with ExitStack() as stack:
        try:
            if not (failure := piece.failure or piece.file.failure):
                window = stack.enter_context(open_window(piece.source.content))
        except UnreadableError as error:
            failure = str(error)
        if failure:
            loader.refuse(piece.source, Problem("unreadable", failure))
            return Reading(has_failed=True)
        return _read_open(piece, window, loader)  # a failure here leaves rows behind, so it fails the whole attempt


def _read_open(piece: Piece, window: Window, loader: Loader) -> Reading:
    start = piece.start
    if start and piece.is_guess:
        window.skip_to(start.offset)
        seek_header(window)
        start = replace(start, offset=window.offset)
    cursor = (
        loader.resume(piece.source, window, start, piece.stop)
        if start
        else loader.add(piece.source, window, piece.stop)
    )
    is_finished = not cursor or window.offset >= piece.file.size or not window.peek(1)
    return Reading(began=start.offset if start else 0, cursor=cursor, finished=is_finished)
