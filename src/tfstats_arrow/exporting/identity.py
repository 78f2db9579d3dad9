"""Decides what an export does with each file. A source is identified by its content, and no decision loses rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tfstats_arrow.decode.files.remote import Locator, Place
from tfstats_arrow.exporting.comparing import Comparer, Match
from tfstats_arrow.exporting.naming import FolderRuns
from tfstats_arrow.exporting.verdicts import Request, Verdict
from tfstats_arrow.formats.reading.sources import Source, find_shards, stored_source
from tfstats_arrow.store.fingerprint import TELLING_BYTES, HashedFile, file_name, hash_file, step_in_name
from tfstats_arrow.store.ledger import Entry, Ledger, are_outdated
from tfstats_arrow.store.ownership import ReadRows
from tfstats_arrow.store.runs import unnumbered

HashFiles = Callable[[Sequence[tuple[Source, list[int]]]], Sequence[HashedFile]]  # `hash_file` for many files
IsEligible = Callable[[Entry], bool]  # tells whether a file may be that source, judging by their runs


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
    verdicts = {
        source.uri: Verdict("skip", HashedFile(source), ledger.entry_at(source.uri))
        for source in sources
        if _is_up_to_date(source, ledger, request)
    }
    wanted = [(source, _known_sizes(source, ledger)) for source in sources if source.uri not in verdicts]
    if wanted:
        files = hash_files(wanted) if hash_files else [hash_file(each, request.kind, sizes) for each, sizes in wanted]
        locator = Locator([*reached, *(source.content for source in sources)])
        _Identifier(ledger, Comparer(read, request.kind), request, files, verdicts, locator).decide_all()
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
        is_due = entry.has_problem("unfinished") or entry in request.due or request.kind not in (None, entry.format)
        return entry.is_dropped or not is_due
    # The file gave no rows. Try it again with another kind, a newer reader or an optional package that was missing.
    # A file of no known kind that the user named is also tried again, so that it is refused.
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
        comparer: Comparer,
        request: Request,
        files: Sequence[HashedFile],
        verdicts: dict[str, Verdict],
        locator: Locator,
    ) -> None:
        """Prepare to decide on `files`. `verdicts` has those of the skipped files, and `decide_all` adds the rest."""
        self._ledger, self._compare, self._request = ledger, comparer, request
        self._files, self._verdicts, self._locator = {file.source.uri: file for file in files}, verdicts, locator
        self._runs = FolderRuns(ledger, request.run, self._has_left)
        self._alike: dict[object, list[Entry]] = defaultdict(list)
        for entry in ledger.entries.values():
            for key in _entry_keys(entry):
                self._alike[entry.readable, key].append(entry)
        self._to_read: dict[object, list[HashedFile]] = defaultdict(list)  # by the key that copies share
        self._found_at: dict[Entry, Source] = {}  # the file that a source has moved to, or is read from
        self._was_gone: dict[Entry, bool] = {}

    def decide_all(self) -> None:
        """Decide on every file. Recordings go first, as only they tell runs apart: a graph can be the same in all."""
        runs, named = self._ledger.runs(), self._request.run

        def priority(file: HashedFile) -> tuple[int, ...]:
            """Rank the fullest of several copies first, and then the one that a source most likely became."""
            source = file.source
            return -file.size, not self._ledger.entry_at(source.uri), source.run not in runs, file.is_gzipped

        in_order = sorted(self._files.values(), key=priority)
        for file in (each for each in in_order if each.is_recording):
            self._decide(file, lambda entry: True, is_for_another_run=lambda entry: named not in (None, entry.run))
        recorded_runs = {entry.run for entry in self._ledger.sources() if entry.is_recording}
        runs_in = {folder: self._runs_recorded_in(beside) for folder, beside in self._by_folder().items()}
        for file in (each for each in in_order if not each.is_recording):
            here = runs_in.get(file.source.folder) or ({(named, False)} if named else set())

            def is_foreign(entry: Entry, here: set[tuple[str, bool]] = here) -> bool:
                return bool(here) and (entry.run, entry.is_dropped) not in here

            def is_eligible(entry: Entry, is_foreign: IsEligible = is_foreign) -> bool:
                return not is_foreign(entry) or not (named or entry.is_dropped or entry.run in recorded_runs)

            self._decide(file, is_eligible, is_for_another_run=is_foreign)
        for beside in self._by_folder().values():
            self._runs.name_new_files(beside)

    def _runs_recorded_in(self, beside: Sequence[Verdict]) -> set[tuple[str, bool]]:
        """Return the runs that a folder's other files may belong to, each with whether it was dropped."""
        new = next((each.source for each in beside if each.is_new_recording), None)
        # When a new recording arrives, an old untouched one is no evidence of which run the other files belong to.
        known = (each.entry for each in beside if not (new and each.action == "skip"))
        runs = {(entry.run, entry.is_dropped) for entry in known if entry and entry.is_recording}
        return runs | {(self._runs.run_for(new, beside)[0], False)} if new else runs

    def _decide(self, file: HashedFile, is_eligible: IsEligible, is_for_another_run: IsEligible) -> None:
        source, own = file.source, self._ledger.entry_at(file.source.uri)
        is_written_again = own and file.kind and not own.grows and not self._ledger.is_untouched(source)
        if own and (not own.readable or (is_written_again and is_for_another_run(own))):
            own = None
        verdict = self._verdicts[source.uri] = self._verdict_on(file, own, is_eligible)
        if (entry := verdict.entry) and (verdict.needs_reading or self._is_gone(entry)):
            self._found_at[entry] = source
            verdict.has_moved = entry.uri != source.uri or self._ledger.entry_at(source.uri) is not entry
            verdict.is_named_like_run = unnumbered(entry.run) == unnumbered(source.run)
        if verdict.needs_reading and file.kind and source.uri not in self._request.unnamed:
            self._to_read[self._copy_key(file)].append(file)
        verdict.supersedes = list(self._earlier_states(file))

    def _verdict_on(self, file: HashedFile, own: Entry | None, is_eligible: IsEligible) -> Verdict:
        """Decide what a file is. `own` is the source that it was at the last export."""
        longer = self._to_read.get(self._copy_key(file), [])
        if file.kind and file.fingerprint and any(other.begins_with(file.fingerprint) for other in longer):
            return Verdict("copy", file)
        if own and (match := self._compare.by_hashes(file, own)):
            return self._act_on(match, file)
        others = []
        for entry in self._entries_elsewhere(file):
            if is_eligible(entry) and self._may_be(entry, file):
                if match := self._compare.by_hashes(file, entry):
                    return self._act_on(match, file)
                others.append(entry)
        for entry in [own, *others] if own else others:
            if match := self._compare.by_rows(file, entry, is_at_its_path=self._is_at_path_of(entry, file, own)):
                return self._act_on(match, file)
        return Verdict("new", file)

    def _act_on(self, match: Match, file: HashedFile) -> Verdict:
        entry, is_its_file = match.entry, match.entry.uri == file.source.uri or self._is_gone(match.entry)
        if match.relation == "impaired":
            return Verdict("keep" if is_its_file else "same", file, entry, cause=match.cause)
        if match.relation == "written_on":
            return Verdict("read_on", file, entry, match.offset)
        if match.relation == "mended":
            return Verdict("replace", file, entry)
        has_more = match.relation == "grown" or entry.has_problem("unfinished")
        if not (has_more or is_its_file):
            return Verdict("same", file, entry)
        needs_reading_again = (
            entry in self._request.due
            or self._request.kind not in (None, entry.format)
            or (has_more and (entry.is_outdated or not entry.cursor))  # reading on would mix two readers' rows
            or (not has_more and entry.damage and not self._ledger.is_untouched(file.source))  # a gzip may be whole now
        )
        if needs_reading_again and not entry.is_irreplaceable:
            return Verdict("replace", file, entry)
        return Verdict("read_on" if has_more else "same", file, entry)

    def _entries_elsewhere(self, file: HashedFile) -> list[Entry]:
        """List the sources whose content may be related to a file's, the likeliest first."""
        source, run = file.source, self._runs.current_run(file.source)
        last_here = self._ledger.entry_at(source.uri)
        found = {
            entry: (entry.run != run, entry.run != source.run, file_name(entry.uri) != file_name(source.uri))
            for key in (_file_keys(file) if file.kind else ())
            for entry in self._alike.get((True, key), [])
            # A checkpoint that is overwritten with an earlier version's weights still counts as a new version.
            if entry is not last_here and (entry.is_recording or entry.uri != source.uri or not last_here)
        }
        return sorted(found, key=found.__getitem__)

    def _may_be(self, entry: Entry, file: HashedFile) -> bool:
        """Return True if a file could be this source from another path: a copy in its run, or the file itself."""
        source = file.source
        if step_in_name(entry.format, source.path) != entry.named_step:
            return False
        is_header_only = min(entry.hashed_size, file.size) < TELLING_BYTES
        if entry.grows and is_header_only and file_name(entry.uri) != file_name(source.uri):
            return False
        is_in_its_run = entry.run == self._runs.current_run(source) and not entry.is_dropped
        if is_in_its_run or _directory(entry.uri) == _directory(source.uri):
            return True
        return self._found_at[entry].folder == source.folder if entry in self._found_at else self._is_gone(entry)

    def _is_at_path_of(self, entry: Entry, file: HashedFile, own: Entry | None) -> bool:
        """Return True if a file lies where the source did, or has taken its place by being zipped or unzipped."""
        if entry.uri == file.source.uri:
            return entry is own and entry not in self._found_at
        return entry.uri.removesuffix(".gz") == file.source.uri.removesuffix(".gz") and self._is_gone(entry)

    def _earlier_states(self, file: HashedFile) -> Iterator[Entry]:
        """Yield the sources without rows that stand for this file when it was still empty, incomplete or unread."""
        keys = (file.source.uri, *_file_keys(file))
        for entry in dict.fromkeys(each for key in keys for each in self._alike.get((False, key), [])):
            known = entry.fingerprint
            if entry.uri == file.source.uri or (known and file.begins_with(known) and self._is_gone(entry)):
                yield entry

    def _has_left(self, entry: Entry) -> bool:
        return entry.has_left_folder or entry in self._found_at or self._is_gone(entry)

    def _is_gone(self, entry: Entry) -> bool:
        """Return True if a source's file is certainly no longer where it was, and has not been found elsewhere."""
        if entry not in self._was_gone:
            is_overwritten = entry.readable and self._ledger.entry_at(entry.uri) is not entry
            self._was_gone[entry] = is_overwritten or not self._is_still_there(entry)
        return self._was_gone[entry] and entry not in self._found_at

    def _is_still_there(self, entry: Entry) -> bool:
        """Return True if a source's path still holds the same content, or if that cannot be told.

        A file of a kind that grows also counts if it has only been appended to.
        """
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
            if self._ledger.is_untouched(source):
                return True
            find_shards([source])
            file = hash_file(source, entry.format)
        known = entry.fingerprint
        return not (known and file.fingerprint) or file.equals(known) or (entry.grows and file.begins_with(known))

    def _by_folder(self) -> dict[str | None, list[Verdict]]:
        by_folder = defaultdict(list)
        for uri, verdict in self._verdicts.items():
            if uri not in self._request.unnamed:
                by_folder[verdict.source.folder].append(verdict)
        return by_folder

    def _copy_key(self, file: HashedFile) -> object:
        """Return what a file has in common with its copies in the same run."""
        source, known = file.source, file.fingerprint
        content = known and ((known.opening or file_name(source.uri)) if file.grows else known.digest)
        run = (self._request.run or source.folder) if source.folder else source.uri
        return run, content, step_in_name(file.kind, source.path)


def _entry_keys(entry: Entry) -> Iterator[object]:
    """Yield the keys under which a source is looked up. A related file has one of them among its `_file_keys`."""
    known, name = entry.fingerprint, file_name(entry.uri)
    if known:
        yield known.size if known.is_sampled else known.digest
    if entry.grows or not known or known.is_sampled:
        yield name
    if entry.grows:
        yield "beside", _directory(entry.uri)
    if not entry.readable:
        yield from (entry.uri, name, entry.folder if known and not known.size else None)
    # Files of weights all begin alike, so an undamaged one is looked up by its first bytes and its name together.
    for opening in {each.opening for each in entry.fingerprints} - {None}:
        yield opening if entry.grows or entry.damage else (opening, name)


def _file_keys(file: HashedFile) -> Iterator[object]:
    if known := file.fingerprint:
        source, name = file.source, file_name(file.source.uri)
        keys = known.digest, known.size, source.size, name, source.folder, known.opening, (known.opening, name)
        yield from filter(None, keys)
        if file.has_damaged_start:
            yield "beside", _directory(source.uri)


def _directory(uri: str) -> str:
    return uri.rpartition("/")[0]
