"""Runs an export: identifies the files, plans rounds of tasks, records what they read, and commits as it goes."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor

from tfstats_arrow.decode.files.remote import Locator
from tfstats_arrow.errors import Error, Problem
from tfstats_arrow.exporting import plan
from tfstats_arrow.exporting.identity import identify
from tfstats_arrow.exporting.recording import Recorder
from tfstats_arrow.exporting.task import Outcome, Piece, Reading, Task
from tfstats_arrow.exporting.verdicts import Request, Verdict
from tfstats_arrow.exporting.workers import Workers
from tfstats_arrow.formats import FORMATS
from tfstats_arrow.formats.reading.cursor import Cursor
from tfstats_arrow.formats.reading.loader import NOTHING_READ, Progress
from tfstats_arrow.formats.reading.sources import Found, Source, stored_source
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.store.copying import copy_stores
from tfstats_arrow.store.fingerprint import file_name
from tfstats_arrow.store.labels import set_labels
from tfstats_arrow.store.ledger import Entry
from tfstats_arrow.store.stores import DatasetStore
from tfstats_arrow.store.writer import Writer

COMMIT_SECONDS = 5.0
COMMIT_RATIO = 10
_FURTHER_ATTEMPTS = 2  # retries of a file that is overwritten while it is read


class Job:
    def __init__(
        self,
        writer: Writer,
        *,
        kind: str | None,
        run: str | None,
        strict: bool,
        refresh: bool,
        labels: Mapping[str, str | None],
        progress: Progress | None,
    ) -> None:
        """Begin an export. Call this before listing the sources, so that it can tell which are still being written."""
        self._writer, self._ledger = writer, writer.ledger
        self._kind, self._run, self._refresh, self._labels = kind, run, refresh, labels
        self._progress = progress or (lambda done, total: None)
        self._recorder = Recorder(writer, kind, strict=strict)
        self.problems, self.tally = self._recorder.problems, self._recorder.tally
        self._old_runs = self._readable_runs()
        self._unfinished: dict[str, Verdict] = {}  # by URI, like the next two
        self._left: dict[str, int] = {}  # bytes to read
        self._cursors: dict[str, Cursor] = {}
        self._overwritten: list[Source] = []
        self._misjudged: set[str] = set()  # the files with a piece in this round whose guess was wrong
        self._done = self._total = 0
        self._has_read = False
        self._commit_at = time.monotonic() + COMMIT_SECONDS

    def copy(self, datasets: Sequence[DatasetStore]) -> None:
        copied = copy_stores(datasets, self._writer, share_runs=self._run is not None)
        self.tally.rows += copied.rows
        self.tally.changes |= copied.changes
        self._has_read = True
        has_changes = copied.relabelled or not {"unchanged", "dropped"}.issuperset(copied.changes.values())
        self._recorder.has_changes |= has_changes

    def note_search(self, found: Found) -> None:
        """Clear the problems of files that are gone from the searched folders. `found` must not be filtered yet."""
        self._recorder.end_problems_of_deleted_files(found.folders, {source.uri for source in found.sources})

    def run(
        self, sources: Sequence[Source], executor: Executor | None, count: int | None, must_read: str | None
    ) -> Executor | None:
        """Export the sources, and return the executor unless it has broken.

        `must_read` names the inputs for the error if nothing is readable; None allows that.
        """
        with Workers(self._writer.folder, executor, count, self._show_progress) as workers:
            self._export(sources, workers)
            for _ in range(_FURTHER_ATTEMPTS):
                if again := [source.restated() for source in self._overwritten]:
                    self._export(again, workers)
        for source in self._overwritten:
            cause = "it was overwritten each time that it was read; the next export will try again"
            self.problems.add(Origin(-1, source.path, source.run), Problem("unreadable", cause))
            self.tally.damaged.add(source.uri)
        if must_read and not self._has_read:
            raise self.problems.first() or Error(NOTHING_READ, must_read)
        if self._recorder.has_changes:
            self._commit()
        self.tally.outdated = sum(entry.readable and entry.is_outdated for entry in self._ledger.sources())
        return workers.executor

    def _export(self, sources: Sequence[Source], workers: Workers) -> None:
        verdicts = self._identify(sources, workers)
        self._has_read |= any(each.action == "dropped" or (each.entry and each.entry.readable) for each in verdicts)
        self._recorder.enter(verdicts)
        self.tally.pooled_into |= {each.source.run for each in verdicts if each.is_pooled}
        # A clash of run names is raised only once its file proves to be a source, so read those first to fail early.
        to_read = sorted((each for each in verdicts if each.needs_reading), key=lambda each: not each.clash)
        pieces = [plan.first_piece(each.file, each.start) for each in to_read]
        self._unfinished, self._cursors, self._overwritten = {each.source.uri: each for each in to_read}, {}, []
        self._left = {piece.source.uri: max(0, piece.file.size - piece.offset) for piece in pieces}
        self._total += sum(self._left.values())
        workers.expect(sum(max(plan.weight(piece), self._left[piece.source.uri]) for piece in pieces))
        while pieces:
            self._round(pieces, workers)
            begun = [(verdict.file, self._cursors[uri]) for uri, verdict in self._unfinished.items()]
            pieces = [piece for file, cursor in begun for piece in plan.further_pieces(file, cursor)]

    def _identify(self, sources: Sequence[Source], workers: Workers) -> list[Verdict]:
        """Return the verdicts on the files that were named, and on those of other sources that are to be read again."""
        due = {entry for entry in self._ledger.sources() if self._is_due(entry)}
        unnamed = {each.uri: each for each in self._files_of(due, besides=sources)}
        due |= set(self._profiles_with_new_peers(sources))
        for source in (*sources, *unnamed.values()):
            if self._ledger.entry_at(source.uri) in due and source.size and not self._kind:
                source.kind = self._ledger.seen[source.uri].kind
        verdicts = identify(
            [*sources, *unnamed.values()],
            self._ledger,
            self._writer.rows_of,
            Request(self._kind, self._run, frozenset(due), frozenset(unnamed)),
            lambda wanted: workers.hashes(wanted, self._kind),
            reached=[self._writer.folder],
        )
        return [each for each in verdicts if each.source.uri not in unnamed or each.action == "replace"]

    def _is_due(self, entry: Entry) -> bool:
        if not entry.readable or entry.is_irreplaceable:
            return False
        return entry.has_problem("lost") or (self._refresh and (entry.is_outdated or entry.has_problem("unfinished")))

    def _files_of(self, entries: set[Entry], besides: Sequence[Source]) -> Iterator[Source]:
        listed = {source.uri for source in besides}
        locator = Locator([self._writer.folder, *(source.content for source in besides)])
        for entry in sorted(entries, key=lambda entry: entry.source_id):
            is_wanted = entry.uri not in listed and self._ledger.entry_at(entry.uri) is entry
            if is_wanted and (place := locator.place_of(entry.uri)):
                source = stored_source(place, named=False)
                source.uri, source.path, source.folder = entry.uri, entry.source["path"], entry.folder
                if source.mtime_ns is not None:
                    yield source

    def _profiles_with_new_peers(self, sources: Sequence[Source]) -> Iterator[Entry]:
        """Yield the profiles to read again because their run has gained a host, so their devices must name theirs."""
        for pattern in (each.neighbour_names for each in FORMATS if each.neighbour_names):
            alike = [(source, file_name(source.uri)) for source in sources]
            alike = [(source, name) for source, name in alike if re.search(pattern, name)]
            known = {(source.folder, name) for source, name in alike if source.uri in self._ledger.seen}
            joined = {source.folder for source, name in alike if (source.folder, name) not in known}
            entries = (self._ledger.entry_at(source.uri) for source, _ in alike if source.folder in joined)
            yield from (entry for entry in entries if entry and entry.readable and not entry.is_dropped)

    def _show_progress(self) -> None:
        self._progress(max(self._done, 0), self._total)

    def _round(self, pieces: Sequence[Piece], workers: Workers) -> None:
        writer, self._misjudged = self._writer, set()
        tasks = [Task(batch, writer.take_slots(1), writer.staging, self._kind) for batch in plan.batches(pieces)]
        for task, outcome in workers.results(tasks, self._is_wanted):
            if all(map(self._follows_on, task.pieces, outcome.readings)):
                self._accept(task, outcome)
                self._commit_if_due()
            else:
                self._misjudged.update(piece.source.uri for piece in task.pieces)

    def _is_wanted(self, task: Task) -> bool:
        uris = {piece.source.uri for piece in task.pieces}
        if uris.isdisjoint(self._misjudged) and uris <= self._left.keys():
            return True
        self._misjudged |= uris
        return False

    def _follows_on(self, piece: Piece, reading: Reading) -> bool:
        """Return True if this piece began exactly where the previous one ended, and guessed its state correctly."""
        if not (piece.is_guess and piece.start and reading.cursor):
            return True
        cursor = self._cursors[piece.source.uri]
        return reading.began == cursor.offset and cursor.bears_out(piece.start, reading.cursor)

    def _accept(self, task: Task, outcome: Outcome) -> None:
        for name, part in outcome.parts:
            self._writer.add(name, part)
            self.tally.rows[name] += 0 if name == "steps" else part.rows
        self.tally.rows["steps"] += outcome.marked_steps
        for piece, reading in zip(task.pieces, outcome.readings, strict=True):
            uri = piece.source.uri
            self._done += self._left.pop(uri)
            if reading.was_overwritten:
                self._recorder.break_off(self._unfinished.pop(uri))
                self._overwritten.append(piece.source)
                continue
            entry = self._recorder.record(self._unfinished[uri], reading, task.slot)
            self._has_read |= reading.readable
            if entry and entry.cursor and not reading.finished:
                self._cursors[uri], self._left[uri] = entry.cursor, piece.file.size - entry.cursor.offset
                self._done -= self._left[uri]
            else:
                del self._unfinished[uri]
        self._show_progress()

    def _commit_if_due(self) -> None:
        """Commit now and then, but never while a source has both its old rows and some of its new ones."""
        began = time.monotonic()
        if began < self._commit_at or not (self._has_read and self._unfinished):
            return
        if not any(each.action == "replace" and uri in self._cursors for uri, each in self._unfinished.items()):
            with self._recorder.marking_unread(list(self._unfinished.values())):
                self._commit()
            # A commit writes the whole ledger, so a large dataset commits less often.
            ended = time.monotonic()
            self._commit_at = ended + max(COMMIT_SECONDS, COMMIT_RATIO * (ended - began))

    def _commit(self) -> None:
        """Commit, and label the new runs in the same commit, so that a crash cannot leave them unlabelled."""
        for run in self._readable_runs() - self._old_runs - self.tally.new_runs:
            self.tally.new_runs.add(run)
            if self._labels:
                set_labels(self._writer.labels, run, self._labels)
        self._writer.commit()
        self._recorder.has_changes = False

    def _readable_runs(self) -> set[str]:
        return {entry.run for entry in self._ledger.sources() if entry.readable}
