"""Reads sources one after another, and streams their rows to a sink."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa

from tfstats_arrow.errors import Error, Problem
from tfstats_arrow.files.window import UnreadableError, Window, open_window
from tfstats_arrow.formats import KINDS, kind_named
from tfstats_arrow.formats.format import OpenFile
from tfstats_arrow.reading.cursor import Cursor
from tfstats_arrow.reading.detect import Detected, detect_source
from tfstats_arrow.reading.passing_over import PassingOver
from tfstats_arrow.reading.problems import Problems
from tfstats_arrow.reading.readers import Readers
from tfstats_arrow.reading.sources import Source
from tfstats_arrow.rows.deferred import DeferredBytes
from tfstats_arrow.rows.output import Origin, Output
from tfstats_arrow.schema.inputs import SOURCES
from tfstats_arrow.schema.table import Table

Progress = Callable[[int, int], None]  # bytes done, bytes in all
NOTHING_READ = "found no file of a kind that tfstats reads"


class Loader:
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
        """A `lazy` loader puts work off and holds on to values, so its memory grows with the input."""
        self.problems = Problems(strict=strict)
        self.out = Output(sink, self.problems.add, first_id)
        self.readable: set[int] = set()  # the sources that gave anything
        self._kind = kind and kind_named(kind).name
        self._progress = progress or (lambda done, total: None)
        self._done = self._total = 0
        self._sources: list[tuple[Source, Origin, Detected | None]] = []
        self._deferred, self._passing_over = DeferredBytes(), PassingOver()
        self.readers = Readers(self.out, self._deferred.keep if lazy else None, strict=strict)

    def sources(self) -> dict[int, Source]:
        """Return the sources that have a row, by their `source_id`."""
        return {origin.source_id: source for source, origin, _ in self._sources}

    def load(self, sources: Sequence[Source], *, must_read: str | None) -> None:
        """`must_read` names the inputs for the error if nothing is readable; None allows that."""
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
        """Read a source. One that grows is read up to `stop`, unless it is gzipped, and returns a cursor."""
        self._deferred.reading = source.content, window
        head, detected = detect_source(window, source, self._kind)
        if not detected:
            if problem := self._passing_over.problem_with(head, window.failure, named=source.named):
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
        """Go on with a file that grows."""
        origin, kind = Origin(start.source_id, source.path, source.run), KINDS[start.kind]
        detected = Detected(kind, kind.encoding or "binary")
        self._sources.append((source, origin, detected))
        window.skip_to(start.offset)
        file = OpenFile(*detected, source.content, window, math.inf if window.gzipped else stop)
        return self._read_on(file, origin, start)

    def refuse(self, source: Source, problem: Problem) -> None:
        """A file that was named outright has to be of a kind that we read."""
        if source.named:
            raise Error(problem.message, source.path)
        known = self._sources and self._sources[-1][0] is source
        self.out.report(self._sources[-1][1] if known else self._register(source, None), problem)

    def finish(self) -> None:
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
