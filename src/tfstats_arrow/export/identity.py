"""Decides what each file is to a dataset. A source is its content, and no decision takes a row away."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from tfstats_arrow.decode.files.remote import Locator, Place
from tfstats_arrow.errors import Error
from tfstats_arrow.export.comparing import Comparer, Match
from tfstats_arrow.formats.reading.cursor import Cursor
from tfstats_arrow.formats.reading.sources import Source, find_shards, stored_source
from tfstats_arrow.store.fingerprint import TELLING_BYTES, HashedFile, file_name, hash_file, step_in_name
from tfstats_arrow.store.ledger import Entry, Ledger, are_outdated
from tfstats_arrow.store.ownership import ReadRows
from tfstats_arrow.store.runs import RunNames, unnumbered

HashFiles = Callable[[Sequence[tuple[Source, list[int]]]], Sequence[HashedFile]]  # as `hash_file`, with its `lengths`
# skip: the file has not been touched, and was not opened
# same: the source `entry` has its content
# copy: another file of its run has its content, or more
# read_on: it has further records of `entry`, from `offset` or else from the cursor
# replace: it gives all the rows of `entry`, and better ones
# keep: it is `entry`, but cut, damaged or unreadable
# new: it is a new source
# dropped: it belongs to a dropped run
Action = Literal["skip", "same", "copy", "read_on", "replace", "keep", "new", "dropped"]


@dataclass
class Verdict:
    action: Action
    file: HashedFile
    entry: Entry | None = None
    offset: int | None = None
    cause: str | None = None  # of damage, for `keep`; None if the file was only cut
    clash: Error | None = None  # why a new file has to be refused, if it turns out to be a source
    has_moved: bool = False  # whether this file takes the place of the entry's
    is_in_namesake: bool = False  # whether its folder is named like the entry's run
    supersedes: list[Entry] = field(default_factory=list)  # earlier states of the file, which gave no rows

    @property
    def needs_reading(self) -> bool:
        return self.action in ("new", "read_on", "replace")

    @property
    def start(self) -> Cursor | None:
        """Return the place to read on from, or None if the file is to be read whole."""
        if self.action != "read_on" or not (entry := self.entry):
            return None
        cursor = entry.cursor or Cursor(
            str(entry.format), entry.source_id, entry.fingerprints[0].size if entry.fingerprint else 0
        )
        return cursor if self.offset is None else replace(cursor, offset=self.offset)

    @property
    def source(self) -> Source:
        return self.file.source


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

    kind: str | None = None
    run: str | None = None
    due: frozenset[Entry] = frozenset()  # the sources to read again although their files have not changed
    unnamed: frozenset[str] = frozenset()  # the URIs of the files that are looked at only for the sake of those


def identify(
    sources: Sequence[Source],
    ledger: Ledger,
    read: ReadRows,
    request: Request,
    hash_files: HashFiles | None = None,
    reached: Sequence[Place] = (),
) -> list[Verdict]:
    """Return a verdict on each file, in order, and give each the run that it belongs to. The ledger is not changed."""
    find_shards(sources)
    skipped = {source.uri for source in sources if _is_up_to_date(source, ledger, request)}
    wanted = [(source, _known_sizes(source, ledger)) for source in sources if source.uri not in skipped]
    files = hash_files(wanted) if hash_files else [hash_file(each, request.kind, sizes) for each, sizes in wanted]
    locator = Locator([*reached, *(source.content for source in sources)])
    verdicts = {
        source.uri: Verdict("skip", HashedFile(source), ledger.entry_at(source.uri))
        for source in sources
        if source.uri in skipped
    }
    if files:
        _Identifier(ledger, read, request, files, verdicts, locator).decide_all()
    for verdict in verdicts.values():
        if verdict.entry and verdict.entry.is_dropped:
            verdict.action = "dropped"
        elif verdict.entry:
            verdict.source.run = verdict.entry.run
    return [verdicts[source.uri] for source in sources]


def _is_up_to_date(source: Source, ledger: Ledger, request: Request) -> bool:
    seen, entry = ledger.seen.get(source.uri), ledger.entry_at(source.uri)
    if not (seen and seen.is_settled and seen.stamp == source.stamp) or (seen.source_id is not None and not entry):
        return False
    if entry and (entry.readable or entry.is_dropped):
        is_unfinished = entry.has_problem("unfinished")
        return entry.is_dropped or (
            request.kind in (None, entry.format) and not (is_unfinished or entry in request.due)
        )
    # It gave nothing. Another kind, a newer reader or an extra may do better, and one that is named has to be refused.
    if entry and entry.has_problem("missing_extra"):
        return False
    is_outdated = are_outdated(entry.revisions if entry else seen.revisions, None)
    return request.kind == seen.kind and not is_outdated and bool(not source.named or (entry and entry.format))


def _known_sizes(source: Source, ledger: Ledger) -> list[int]:
    entry = ledger.entry_at(source.uri)
    return [entry.fingerprint.size] if entry and entry.fingerprint else []


class _Identifier:
    def __init__(
        self,
        ledger: Ledger,
        read: ReadRows,
        request: Request,
        files: Sequence[HashedFile],
        verdicts: dict[str, Verdict],
        locator: Locator,
    ) -> None:
        """`verdicts` has those on the files that are skipped, and gets the others."""
        self._ledger, self._request, self._verdicts, self._locator = ledger, request, verdicts, locator
        self._files = {file.source.uri: file for file in files}
        self._compare, self._names = Comparer(read, request.kind), RunNames(ledger)
        self._alike: dict[object, list[Entry]] = defaultdict(list)
        for entry in ledger.entries.values():
            for key in _entry_keys(entry):
                self._alike[key].append(entry)
        self._recorded_runs = {entry.run for entry in ledger.sources() if entry.is_recording}
        self._taken: dict[object, list[HashedFile]] = defaultdict(list)  # those that are to be read, by run and key
        self._found_at: dict[Entry, Source] = {}  # the file that each source has been recognised in
        self._is_gone: dict[Entry, bool] = {}
        self._folder_runs: dict[str | None, tuple[str, Error | None]] = {}

    def decide_all(self) -> None:
        """Recordings come first, since only they tell one run from another: a graph can be the same in every run."""
        runs = self._ledger.runs()
        in_order = sorted(self._files.values(), key=lambda file: (-file.size, *self._priority(file, runs)))
        for file in (each for each in in_order if each.is_recording):
            self._decide(file, self._request.run or self._names.run_in(file.source.folder))
        by_folder = self._by_folder()
        for file in (each for each in in_order if not each.is_recording):
            verdicts = by_folder[file.source.folder]
            if _has_only_new_recordings(verdicts):
                self._decide(file, self._run_for(file.source, verdicts)[0], may_have_moved=False)
            else:
                self._decide(file, self._request.run or self._names.run_in(file.source.folder))
        for verdicts in self._by_folder().values():
            self._name_new_files(verdicts)

    def _decide(self, file: HashedFile, run: str | None, *, may_have_moved: bool = True) -> None:
        verdict = self._verdicts[file.source.uri] = self._verdict_on(file, run, may_have_moved)
        source, entry = file.source, verdict.entry
        if entry and (verdict.needs_reading or self._gone(entry)):
            self._found_at[entry] = source
            verdict.has_moved = entry.uri != source.uri or self._ledger.entry_at(source.uri) is not entry
            verdict.is_in_namesake = unnumbered(entry.run) == unnumbered(source.run)
        if verdict.needs_reading and file.kind and source.uri not in self._request.unnamed:
            self._taken[self._copy_key(file)].append(file)
        verdict.supersedes = list(self._earlier_states(file))

    def _earlier_states(self, file: HashedFile) -> Iterator[Entry]:
        """Yield the sources without rows that were this file when it was still empty, incomplete or unread."""
        last_here = self._ledger.entry_at(file.source.uri)
        alike = (each for key in _file_keys(file) for each in self._alike.get(key, []))
        for entry in dict.fromkeys([*filter(None, [last_here]), *alike]):
            known = entry.fingerprint
            if not entry.readable and (
                entry.uri == file.source.uri or (known and file.begins_with(known) and self._gone(entry))
            ):
                yield entry

    def _verdict_on(self, file: HashedFile, run: str | None, may_have_moved: bool) -> Verdict:
        """Decide what a file is. `run` is the one that it would join."""
        if any(_is_copy(file, other) for other in self._taken.get(self._copy_key(file), [])):
            return Verdict("copy", file)
        own = self._entry_at_path(file, run, may_have_moved)
        elsewhere = self._entries_elsewhere(file, run, may_have_moved, own) if file.kind else []
        candidates = [*filter(None, [own]), *elsewhere]
        for entry in candidates:
            if (entry is own or self._may_be(entry, file, run)) and (match := self._compare.by_hashes(file, entry)):
                return self._act_on(match, file)
        for entry in candidates:
            if entry is own or self._may_be(entry, file, run):
                is_at_its_path = entry not in self._found_at and self._is_at_path_of(entry, file, own)
                if match := self._compare.by_rows(file, entry, is_at_its_path=is_at_its_path):
                    return self._act_on(match, file)
        return Verdict("new", file)

    def _is_at_path_of(self, entry: Entry, file: HashedFile, own: Entry | None) -> bool:
        """Return True if the file lies where the source did, or has taken its place by being zipped or unzipped."""
        if entry.uri == file.source.uri:
            return entry is own
        return entry.uri.removesuffix(".gz") == file.source.uri.removesuffix(".gz") and self._gone(entry)

    def _act_on(self, match: Match, file: HashedFile) -> Verdict:
        entry, is_its_file = match.entry, match.entry.uri == file.source.uri or self._gone(match.entry)
        if match.relation == "impaired":
            return Verdict("keep" if is_its_file else "same", file, entry, cause=match.cause)
        if match.relation == "written_on":
            return Verdict("read_on", file, entry, match.offset)
        if match.relation == "mended":
            return Verdict("replace", file, entry)
        has_more = match.relation == "grown" or entry.has_problem("unfinished")
        if not (has_more or is_its_file):
            return Verdict("same", file, entry)
        seen = self._ledger.seen.get(file.source.uri)
        needs_reading_again = (
            entry in self._request.due
            or self._request.kind not in (None, entry.format)
            or (has_more and (entry.is_outdated or not entry.cursor))  # so that its rows are of one piece
            or (not has_more and entry.damage and seen and seen.stamp != file.source.stamp)  # a gzip may have its end
        )
        if needs_reading_again and not entry.is_irreplaceable:
            return Verdict("replace", file, entry)
        return Verdict("read_on" if has_more else "same", file, entry)

    def _entry_at_path(self, file: HashedFile, run: str | None, may_have_moved: bool) -> Entry | None:
        """Return the source that the file was last time, unless it has been written again for another run."""
        source, entry = file.source, self._ledger.entry_at(file.source.uri)
        if not (entry and entry.readable):
            return None
        is_for_another_run = (self._request.run or not may_have_moved) and (run != entry.run or entry.is_dropped)
        return entry if self._is_untouched(source) or entry.grows or not file.kind or not is_for_another_run else None

    def _entries_elsewhere(
        self, file: HashedFile, run: str | None, may_have_moved: bool, own: Entry | None
    ) -> list[Entry]:
        """List the sources whose content may be related, the likeliest first."""
        source, last_here = file.source, self._ledger.entry_at(file.source.uri)
        found = {
            entry: (entry.run != run, entry.run != source.run, file_name(entry.uri) != file_name(source.uri))
            for key in _file_keys(file)
            for entry in self._alike.get(key, [])
            if entry.readable and entry not in (own, last_here)
            if (may_have_moved or not self._is_of_another_recording(entry, run))
        }
        return sorted(found, key=found.__getitem__)

    def _is_of_another_recording(self, entry: Entry, run: str | None) -> bool:
        return entry.is_dropped or (entry.run != run and entry.run in self._recorded_runs)

    def _may_be(self, entry: Entry, file: HashedFile, run: str | None) -> bool:
        """Return True if the file could be this source from another path: a copy in its run, or the file itself."""
        path, other = file.source.path, entry.source["path"]
        if step_in_name(entry.format, path) != step_in_name(entry.format, other):
            return False
        if entry.grows and file_name(entry.uri) != file_name(file.source.uri) and _is_header_only(entry, file):
            return False
        found_at = self._found_at.get(entry)
        is_beside_it = entry.uri.rpartition("/")[0] == file.source.uri.rpartition("/")[0]
        if is_beside_it or (entry.run == run and not entry.is_dropped):
            return True
        return found_at.folder == file.source.folder if found_at else self._gone(entry)

    def _gone(self, entry: Entry) -> bool:
        """Return True if the source's file is certainly no longer where it was."""
        if entry not in self._is_gone:
            is_succeeded = entry.readable and self._ledger.entry_at(entry.uri) is not entry
            self._is_gone[entry] = is_succeeded or not self._is_still_there(entry)
        return self._is_gone[entry] and entry not in self._found_at

    def _is_still_there(self, entry: Entry) -> bool:
        if entry.uri in self._verdicts and self._verdicts[entry.uri].action == "skip":
            return True
        if not (file := self._files.get(entry.uri)):
            place = self._locator.place_of(entry.uri)
            try:
                if not (place and place.is_file()):
                    return place is None
            except OSError:
                return True
            source = stored_source(place, named=False)
            if isinstance(place, Path) and source.uri != entry.uri:  # a link has been left in its place
                return False
            if self._is_untouched(source):
                return True
            find_shards([source])
            file = hash_file(source, entry.format)
        known = entry.fingerprint
        return not (known and file.fingerprint) or file.equals(known) or (entry.grows and file.begins_with(known))

    def _is_untouched(self, source: Source) -> bool:
        """Return True if the file itself has the size and the time that it had at the last export."""
        seen = self._ledger.seen.get(source.uri)
        return bool(seen and seen.stamp[:2] == source.stamp[:2])

    def _by_folder(self) -> dict[str | None, list[Verdict]]:
        by_folder = defaultdict(list)
        for uri, verdict in self._verdicts.items():
            if uri not in self._request.unnamed:
                by_folder[verdict.source.folder].append(verdict)
        return by_folder

    def _name_new_files(self, verdicts: Sequence[Verdict]) -> None:
        """Give a run to the new files among those of one folder, or pass them over if that run was dropped."""
        if not (new := [each for each in verdicts if each.action in ("new", "copy")]):
            return
        known = [(each.entry, each.source) for each in verdicts if each.entry and each.entry.readable]
        has_new_recordings = any(each.file.is_recording for each in new)
        # A graph or a checkpoint that has been written again may well be another run's.
        is_dropped = all(entry.is_dropped for entry, _ in known) and any(
            self._request.run in (None, entry.run)
            and (entry.is_recording or (self._is_untouched(source) and not has_new_recordings))
            for entry, source in known
        )
        for verdict in new:
            if is_dropped:
                verdict.action = "dropped"
            elif verdict.source.folder:
                verdict.source.run, verdict.clash = self._run_for(verdict.source, verdicts)

    def _run_for(self, source: Source, verdicts: Sequence[Verdict]) -> tuple[str, Error | None]:
        """Return the run of a folder's new files, and an error if another folder has that name."""
        if self._request.run or not source.folder:
            return source.run, None
        if source.folder not in self._folder_runs:
            arrived = (each.entry for each in verdicts if each.entry and not each.entry.is_dropped)
            run = self._names.run_in(source.folder) or self._names.namesake_among(arrived, source.run)
            if not run:
                self._folder_runs[source.folder] = self._names.name_for(source.run, source.path)
            elif self._starts_anew(run, source.folder, verdicts):
                self._folder_runs[source.folder] = self._names.numbered(source.run), None
            else:
                self._folder_runs[source.folder] = run, None
        return self._folder_runs[source.folder]

    def _starts_anew(self, run: str, folder: str, verdicts: Sequence[Verdict]) -> bool:
        """Return True if a new recording has taken the place of one of the run's, or finds none of them there."""
        new = {each.source.uri for each in verdicts if each.action == "new" and each.file.is_recording}
        earlier = [entry for entry in self._names.entries_in(folder) if entry.run == run and entry.is_recording]
        if not (new and earlier):
            return False
        if any(entry.uri in new and self._ledger.entry_at(entry.uri) is entry for entry in earlier):
            return True
        if any(each.entry in earlier for each in verdicts):
            return False
        return all(entry.has_left_folder or entry in self._found_at or self._gone(entry) for entry in earlier)

    def _copy_key(self, file: HashedFile) -> object:
        known = file.fingerprint
        content = known and (known.opening or file_name(file.source.uri) if file.grows else known.digest)
        run = self._request.run if self._request.run and file.source.folder else file.source.folder or file.source.uri
        return run, content, step_in_name(file.kind, file.source.path)

    def _priority(self, file: HashedFile, runs: set[str]) -> tuple[object, ...]:
        """Rank files of one size, so that a source goes to the one at its path, or else to one named like it."""
        source = file.source
        return not self._ledger.entry_at(source.uri), source.run not in runs, source.path.endswith(".gz")


def _entry_keys(entry: Entry) -> Iterator[object]:
    """Yield the keys under which a source is looked up. A related file has one of them too."""
    known = entry.fingerprint
    if entry.grows or not (entry.readable and known) or known.is_sampled:
        yield file_name(entry.uri)
    if entry.grows:
        yield "beside", entry.uri.rpartition("/")[0]
    if known:
        yield entry.folder if not known.size else known.size if known.is_sampled else known.digest
    yield from {known.opening for known in entry.fingerprints} - {None}


def _file_keys(file: HashedFile) -> Iterator[object]:
    if known := file.fingerprint:
        source = file.source
        yield from (known.digest, known.opening, file_name(source.uri), known.size, source.size, source.folder)
        if file.has_damaged_start:
            yield "beside", source.uri.rpartition("/")[0]


def _is_copy(file: HashedFile, longer: HashedFile) -> bool:
    return bool(file.kind and file.fingerprint and longer.begins_with(file.fingerprint))


def _is_header_only(entry: Entry, file: HashedFile) -> bool:
    return min(entry.fingerprint.size if entry.fingerprint else 0, file.size) < TELLING_BYTES


def _has_only_new_recordings(verdicts: Sequence[Verdict]) -> bool:
    is_new = any(each.action == "new" and each.file.is_recording for each in verdicts)
    return is_new and not any(each.entry and each.entry.is_recording and each.action != "skip" for each in verdicts)
