"""Reads sources one after another, and streams their rows to a sink."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import google_crc32c
import pyarrow as pa

from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.files.window import UnreadableError, Window, open_window
from tfstats_arrow.errors import Error, MalformedError, Problem
from tfstats_arrow.formats import FORMAT_OF_KIND, FORMATS, KINDS, kind_named
from tfstats_arrow.formats.format import Context, OpenFile, State
from tfstats_arrow.formats.reading.cursor import Cursor
from tfstats_arrow.formats.reading.detect import Detected, detect_source
from tfstats_arrow.formats.reading.problems import Problems
from tfstats_arrow.formats.reading.sources import Source
from tfstats_arrow.formats.reading.unrecognised import UnrecognisedFiles
from tfstats_arrow.formats.rows.output import Origin, Output
from tfstats_arrow.formats.tensors.held import HeldValues
from tfstats_arrow.schema.inputs import SOURCES
from tfstats_arrow.schema.table import Table

HELD_BYTES = 32 << 20
Progress = Callable[[int, int], None]  # bytes done, bytes in all
NOTHING_READ = "found no file of a kind that tfstats reads"


class DeferredBytes:
    """Keeps the bytes for work that is put off.

    It copies up to HELD_BYTES. Beyond that it notes only their offset, if the file can be read again.
    """

    def __init__(self) -> None:
        self.reading: tuple[Place | bytes, Window] | None = None
        self._held = 0

    def keep(self, data: memoryview) -> Callable[[], memoryview]:
        """Return a function that gives `data` again later."""
        if self.reading and self._held + len(data) > HELD_BYTES:
            content, window = self.reading
            if not isinstance(content, bytes) and (offset := window.locate(data)) is not None:
                return partial(_read_again, content, offset, len(data), google_crc32c.value(data))
        self._held += len(data)
        copy = memoryview(bytes(data))
        return lambda: copy


def _read_again(path: Place, offset: int, size: int, checksum: int) -> memoryview:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(size)
    except OSError as error:
        raise MalformedError(f"the file can no longer be read ({error.strerror or error})") from None
    if google_crc32c.value(data) != checksum:
        raise MalformedError("the file has changed since it was read")
    return memoryview(data)


class Readers:
    """A reader for each format. It sends each file, and any content nested in it, to the right one."""

    def __init__(
        self, out: Output, keep: Callable[[memoryview], Callable[[], memoryview]] | None, *, strict: bool
    ) -> None:
        self._out, self.values = out, HeldValues()
        # A strong reference would make a cycle, and the readers' buffers would wait for the garbage collector.
        hand_on = partial(Readers._hand_on, weakref.proxy(self))
        context = Context(out, hand_on, keep, self.values, strict)
        self._by_format = {each.name: each.reader(context) for each in FORMATS}

    def read(self, file: OpenFile, origin: Origin) -> bool:
        return self._by_format[FORMAT_OF_KIND[file.kind.name].name].read(file, origin)

    def flush(self) -> None:
        for reader in self._by_format.values():
            reader.flush()

    def state(self, source_id: int) -> State:
        return {name: known for reader in self._by_format.values() for name, known in reader.state(source_id).items()}

    def resume(self, source_id: int, state: State) -> None:
        for reader in self._by_format.values():
            reader.resume(source_id, state)

    def _hand_on(self, kind: str, data: memoryview, origin: Origin) -> bool:
        try:
            self._by_format[FORMAT_OF_KIND[kind].name].add(kind, data, origin)
        except MalformedError as error:
            what = (kind in KINDS and KINDS[kind].message) or kind
            self._out.report(origin, Problem("malformed", f"a {what} was skipped: {error.cause}", length=len(data)))
            return False
        return True


class Loader:
    """Reads sources into rows for `sink`.

    A `lazy` loader puts work off and holds on to values, so its memory grows with the input.
    """

    def __init__(
        self,
        sink: Callable[[str, pa.Table], None],
        *,
        kind: str | None = None,
        strict: bool = False,
        progress: Progress | None = None,
        first_id: int = 0,
        lazy: bool = False,
    ) -> None:
        self.problems = Problems(strict=strict)
        self.out = Output(sink, self.problems.add, first_id)
        self.readable: set[int] = set()  # the ids of the sources that were read, at least in part
        self._kind = kind and kind_named(kind).name
        self._progress = progress or (lambda done, total: None)
        self._done = self._total = 0
        self._sources: list[tuple[Source, Origin, Detected | None]] = []
        self._deferred, self._unrecognised = DeferredBytes(), UnrecognisedFiles()
        self.readers = Readers(self.out, self._deferred.keep if lazy else None, strict=strict)

    def sources(self) -> dict[int, Source]:
        """Return the sources that have a row, by their `source_id`."""
        return {origin.source_id: source for source, origin, _ in self._sources}

    def load(self, sources: Sequence[Source], *, must_read: str | None) -> None:
        """Read all the sources, and finish.

        If none is readable, raise an Error that names the inputs as `must_read`, unless that is None.
        """
        self._total = sum(source.size for source in sources)
        for source in sources:
            try:
                with open_window(source.content) as window:
                    self.add(source, window)
            except UnreadableError as error:
                self.refuse(source, Problem("unreadable", str(error)))
            self._done += source.size
            self._progress(self._done, self._total)
        if must_read and not self.readable:
            raise self.problems.first() or Error(NOTHING_READ, must_read)
        self.finish()

    def add(self, source: Source, window: Window, stop: float = math.inf) -> Cursor | None:
        """Read a source. If it grows, read it up to `stop` unless it is gzipped, and return a cursor."""
        self._deferred.reading = source.content, window
        head, detected = detect_source(window, source, self._kind)
        if not detected:
            if problem := self._unrecognised.problem_with(head, window.failure, named=source.named):
                self.refuse(source, problem)
            return None
        origin = self._register(source, detected)
        file = OpenFile(*detected, source.content, window, math.inf if window.gzipped else stop)
        if not detected.kind.grows:
            self._read(file, origin)
            return None
        if source.first_byte:
            window.skip_to(source.first_byte)
        return self._read_on(file, origin, Cursor(detected.kind.name, origin.source_id))

    def resume(self, source: Source, window: Window, start: Cursor, stop: float) -> Cursor:
        """Read a growing file from `start` up to `stop`, and return the new cursor."""
        origin, kind = Origin(start.source_id, source.path, source.run), KINDS[start.kind]
        detected = Detected(kind, kind.encoding or "binary")
        self._sources.append((source, origin, detected))
        window.skip_to(start.offset)
        file = OpenFile(*detected, source.content, window, math.inf if window.gzipped else stop)
        return self._read_on(file, origin, start)

    def refuse(self, source: Source, problem: Problem) -> None:
        """Report a file that cannot be read, or raise an Error if the user named it outright."""
        if source.named:
            raise Error(problem.message, source.path)
        known = self._sources and self._sources[-1][0] is source
        self.out.report(self._sources[-1][1] if known else self._register(source, None), problem)

    def finish(self) -> None:
        """Add the rows that are still held back, with those of `sources` and `problems`."""
        self._deferred.reading = None
        self.readers.flush()
        self._flush_sources()
        self.problems.flush(self.out)

    def catch_up(self, table: Table | None = None) -> None:
        """Do the work that was put off for `table`, or all of it."""
        self.out.catch_up(table)
        self.problems.flush(self.out)

    def _read(self, file: OpenFile, origin: Origin) -> None:
        if self.readers.read(file, origin):
            self.readable.add(origin.source_id)

    def _read_on(self, file: OpenFile, origin: Origin, start: Cursor) -> Cursor:
        window = file.window
        file.show_progress = lambda: self._progress(self._done + window.stored_offset, self._total)
        self.readers.resume(start.source_id, start.state)
        self._read(file, origin)
        offset = window.offset if file.unfinished_from is None else file.unfinished_from
        return replace(start, offset=offset, state=self.readers.state(start.source_id))

    def _register(self, source: Source, detected: Detected | None) -> Origin:
        origin = Origin(self.out.new_id("source_id"), source.path, source.run)
        self._sources.append((source, origin, detected))
        return origin

    def _flush_sources(self) -> None:
        self.out.add(
            SOURCES,
            source_id=[origin.source_id for _, origin, _ in self._sources],
            path=[source.path for source, _, _ in self._sources],
            uri=[source.uri for source, _, _ in self._sources],
            format=[detected and detected.kind.name for _, _, detected in self._sources],
            encoding=[detected and detected.encoding for _, _, detected in self._sources],
            run=[source.run for source, _, _ in self._sources],
            size_bytes=[source.size for source, _, _ in self._sources],
            labels=[source.labels for source, _, _ in self._sources],
        )
