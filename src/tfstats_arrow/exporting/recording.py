"""Enters verdicts and readings in the ledger, and tallies them for the user."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tfstats_arrow.errors import Error, Problem
from tfstats_arrow.exporting.task import Reading
from tfstats_arrow.exporting.verdicts import Verdict
from tfstats_arrow.formats.reading.problems import Problems
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.store.ledger import PASSING_PROBLEMS, Entry, Row, SeenFile, todays_revisions
from tfstats_arrow.store.ownership import joined
from tfstats_arrow.store.writer import Writer

_FRESH_NS = 2 * 10**9  # object stores, and some disks, keep times to the second
_UNFINISHED = "an export stopped before it had read all of this file; export it again"


@dataclass
class Tally:
    # Each file's outcome, by URI: new, grown, rewritten, refreshed, moved, unchanged, copy, or dropped (so skipped).
    changes: dict[str, str] = field(default_factory=dict)
    damaged: set[str] = field(default_factory=set)
    rows: Counter[str] = field(default_factory=Counter)  # added, by table; `steps` counts only the program's steps
    new_runs: set[str] = field(default_factory=set)
    pooled_into: set[str] = field(default_factory=set)  # the runs that a new recording joined only because of `--run`
    outdated: int = 0  # how many of the dataset's sources an older reader wrote, when all is done


class Recorder:
    """Updates the ledger. Create it before listing the sources, so that it can tell which are still being written."""

    def __init__(self, writer: Writer, kind: str | None, *, strict: bool) -> None:
        self._writer, self._ledger, self._kind = writer, writer.ledger, kind
        self._settled_ns = time.time_ns() - _FRESH_NS
        self._filling: dict[str, Entry] = {}  # by URI, the entries that this export has begun to give rows
        self.problems, self.tally = Problems(strict=strict), Tally()
        self.has_changes = False

    def enter(self, verdicts: Sequence[Verdict]) -> None:
        """Record the moves, and the verdicts on the files that need no reading."""
        moved = [(each.entry, each) for each in verdicts if each.entry and each.has_moved]
        for entry, _ in moved:
            if self._ledger.entry_at(entry.uri) is entry:
                del self._ledger.seen[entry.uri]
        for entry, verdict in moved:
            self._move(entry, verdict)
        for verdict in verdicts:
            if not verdict.needs_reading:
                self._enter_unread(verdict)

    def end_problems_of_deleted_files(self, searched: Sequence[str], listed: Collection[str]) -> None:
        """Stop saying that a file is cut or unreadable once it is gone from the folders that were searched."""
        folders = tuple(f"{uri}/" for uri in searched)
        for entry in self._ledger.sources():
            if entry.is_impaired and entry.uri.startswith(folders) and entry.uri not in listed:
                entry.end_problems(*PASSING_PROBLEMS)
                self.has_changes = True

    def record(self, verdict: Verdict, reading: Reading, slot: int) -> Entry | None:
        """Record a piece of a file, and return the entry that it went to."""
        uri = verdict.source.uri
        self.has_changes |= reading.source is not None
        entry = self._filling.get(uri) or (verdict.entry if verdict.action == "read_on" else None)
        if reading.has_failed and (entry or verdict.entry):
            self._keep(verdict, entry, reading.problems[0]["message"])
            return None
        if entry:
            self._report(verdict, reading.problems)
            if uri not in self._filling:
                _take_up(entry, verdict)
            _continue(entry, reading, slot)
        elif reading.source:
            entry = self._add(verdict, reading, slot)
        if entry:
            self._filling[uri] = entry
            entry.end_problems("unfinished")
            if not reading.finished:
                entry.set_problem("unfinished", _UNFINISHED)
        if verdict.action != "replace":
            self._see(verdict, entry, is_settled=not reading.has_failed)
            if entry and not reading.has_failed:
                self.tally.changes.setdefault(uri, "grown" if verdict.entry else "new")
        elif reading.finished:
            self._end_replacing(verdict, entry)
        return entry

    def break_off(self, verdict: Verdict) -> None:
        """Stop filling an entry from a file that has been overwritten. A replacement that was begun is given up."""
        if (entry := self._filling.pop(verdict.source.uri, None)) and verdict.action == "replace":
            self._writer.remove(entry)

    @contextmanager
    def marking_unread(self, verdicts: Sequence[Verdict]) -> Iterator[None]:
        """Mark the files that are still to be read as `unfinished`, for a commit in the middle of an export."""
        unread = [each for each in verdicts if each.source.uri not in self._filling and each.file.kind]
        stand_ins: list[Entry] = []
        for verdict in unread:
            if verdict.action == "read_on" and verdict.entry:
                verdict.entry.set_problem("unfinished", _UNFINISHED)
            elif verdict.action == "new" and not verdict.supersedes:
                source = verdict.source
                row = {"source_id": self._writer.spare_id(len(stand_ins)), "path": source.path, "uri": source.uri}
                row |= {"format": None, "encoding": None, "run": source.run, "size_bytes": source.size, "labels": None}
                entry = Entry(row, 0, 0, source.folder, fingerprint=verdict.file.fingerprint, keys={})
                entry.set_problem("unfinished", _UNFINISHED)
                self._ledger.entries[entry.source_id] = entry
                stand_ins.append(entry)
        yield
        for entry in stand_ins:
            del self._ledger.entries[entry.source_id]

    def _enter_unread(self, verdict: Verdict) -> None:
        entry, source = verdict.entry, verdict.source
        change = {"copy": "copy", "dropped": "dropped"}.get(
            verdict.action, "moved" if verdict.has_moved else "unchanged"
        )
        is_impaired = verdict.action == "keep" or (verdict.action == "skip" and entry and entry.is_impaired)
        if change != "unchanged" or (entry and not is_impaired):
            self.tally.changes.setdefault(source.uri, change)
        if verdict.action == "keep":
            if source.named and not verdict.file.kind:
                raise Error(verdict.cause or "the file is empty", source.path)
            self._keep(verdict, None, verdict.cause)
        elif verdict.action == "skip":
            if entry and entry.readable and entry.uri == source.uri:
                self._report(verdict, [row for row in entry.problems if row["kind"] in PASSING_PROBLEMS])
        elif entry:
            if verdict.action == "same" and entry.uri == source.uri:
                before = entry.fingerprint, len(entry.problems)
                entry.fingerprint = verdict.file.fingerprint
                if not (entry.is_irreplaceable and before[0] and before[0].is_sampled):
                    entry.end_problems(*PASSING_PROBLEMS)
                self.has_changes |= before != (entry.fingerprint, len(entry.problems))
            self._see(verdict, entry)
        else:
            self._forget(verdict.supersedes)

    def _move(self, entry: Entry, verdict: Verdict) -> None:
        source, self.has_changes = verdict.source, True
        entry.move_to(source.uri, source.path)
        if verdict.action == "same":
            entry.source["size_bytes"] = source.size  # it may have been zipped
        entry.folder = source.folder if verdict.is_named_like_run else entry.folder
        entry.has_left_folder = entry.folder != source.folder
        self._ledger.seen[source.uri] = SeenFile([], False, entry.source_id)

    def _keep(self, verdict: Verdict, filling: Entry | None, cause: str | None) -> None:
        """Keep a source's rows, and record what is wrong with its file. A replacement that was begun is given up."""
        entry, source = verdict.entry or filling, verdict.source
        assert entry
        if filling and filling is not entry:
            self._writer.remove(filling)
        before = list(entry.problems)
        entry.end_problems(*PASSING_PROBLEMS)
        cut = f"it was cut from {entry.source['size_bytes']:,} bytes to {source.size:,}"
        row = entry.set_problem("unreadable" if cause else "cut", f"{cause or cut}; its earlier rows are kept")
        self.has_changes |= before != entry.problems
        self._report(verdict, [row])
        self._see(verdict, entry, is_settled=verdict.action == "keep" and not verdict.file.failure)

    def _add(self, verdict: Verdict, reading: Reading, slot: int) -> Entry:
        assert reading.source
        if verdict.clash:
            raise verdict.clash
        entry = Entry(reading.source, slot, slot, verdict.source.folder, reading.readable, verdict.file.fingerprint)
        entry.cursor, entry.problems, entry.keys = reading.cursor, reading.problems, reading.keys
        entry.revisions = todays_revisions(entry.format if reading.readable else None)
        self._ledger.entries[entry.source_id] = entry
        if reading.readable and not verdict.entry and (overwritten := self._ledger.entry_at(entry.uri)):
            overwritten.end_problems(*PASSING_PROBLEMS)  # its file was not cut after all, but was being saved over
        if reading.readable or not verdict.entry:
            self._report(verdict, reading.problems)
        return entry

    def _end_replacing(self, verdict: Verdict, new: Entry | None) -> None:
        """Let a new reading take the place of the old one, unless it has turned out worse."""
        old = verdict.entry
        assert old
        size = old.hashed_size

        def gaps(entry: Entry) -> int:
            return sum(row["kind"] == "corrupt" and (row["offset_bytes"] or 0) < size for row in entry.problems)

        if not (new and new.readable) or gaps(new) > gaps(old):
            cause = new.problems[0]["message"] if new and new.problems else "it is of no kind that tfstats reads"
            old.is_irreplaceable |= bool(new and new.readable and old.grows)
            self._keep(verdict, new, cause)
            return
        new.folder, new.has_left_folder, new.earlier_uris = old.folder, old.has_left_folder, old.earlier_uris
        new.first_source_id = old.rank
        self._writer.remove(old)
        self._see(verdict, new)
        change = "refreshed" if new.fingerprint == old.fingerprint or old.is_outdated else "rewritten"
        self.tally.changes[verdict.source.uri] = change

    def _see(self, verdict: Verdict, entry: Entry | None, *, is_settled: bool = True) -> None:
        """Note what is at the file's path, so that the next export can skip it."""
        source, old = verdict.source, self._ledger.seen.get(verdict.source.uri)
        times = source.stamp[1::2]
        is_settled = is_settled and all(each is not None and each < self._settled_ns for each in times)
        seen = SeenFile(source.stamp, is_settled, entry.source_id if entry else None, source.kind or self._kind)
        seen.revisions = {} if entry else todays_revisions(None)
        self._ledger.seen[source.uri] = seen
        self.has_changes |= not old or replace(old, is_settled=is_settled) != seen
        self._forget(verdict.supersedes)

    def _forget(self, without_rows: Sequence[Entry]) -> None:
        for entry in without_rows:
            if self._ledger.entries.get(entry.source_id) is entry:
                self._writer.remove(entry)
                self.has_changes = True

    def _report(self, verdict: Verdict, problems: Sequence[Row]) -> None:
        for row in problems:
            problem = Problem(row["kind"], row["message"], row["offset_bytes"], severity=row["severity"])
            self.problems.add(Origin(row["source_id"], row["path"], verdict.source.run), problem)
            if problem.severity == "damage":
                self.tally.damaged.add(verdict.source.uri)


def _take_up(entry: Entry, verdict: Verdict) -> None:
    """Give an entry its file's current fingerprint, before the file's new records are added.

    If the file lost records and was then written again, keep the old fingerprint too, mark the entry as irreplaceable
    and note the restart.
    """
    if verdict.offset is not None:
        entry.earlier_fingerprints += filter(None, [entry.fingerprint])
        entry.is_irreplaceable = True
        cause = f"it lost some of its records, and was written on from byte {verdict.offset:,}"
        entry.set_problem("restarted", f"{cause}; the rows of those records are kept", "note")
    entry.fingerprint = verdict.file.fingerprint


def _continue(entry: Entry, reading: Reading, slot: int) -> None:
    """Add a further piece to an entry. Its problems replace those from the cursor on, and no note is repeated."""
    assert reading.cursor and reading.source
    cursor = entry.cursor or replace(reading.cursor, offset=reading.began, state={})
    entry.end_problems(*PASSING_PROBLEMS)
    kept = [row for row in entry.problems if (row["offset_bytes"] or -1) < cursor.offset]
    noted = {row["message"] for row in kept if row["severity"] == "note"}
    entry.problems = kept + [
        row for row in reading.problems if row["severity"] != "note" or row["message"] not in noted
    ]
    entry.cursor, entry.source, entry.last_slot = cursor.continued_by(reading.cursor), reading.source, slot
    entry.readable |= reading.readable
    own = entry.keys or {}
    entry.keys = own | {name: joined([*own.get(name, []), *ranges]) for name, ranges in reading.keys.items()}
    today = todays_revisions(entry.format)
    entry.revisions = {name: min(revision, today.get(name, 0)) for name, revision in entry.revisions.items()}
