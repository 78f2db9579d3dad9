"""Assigns the new files of a folder to a run."""

from collections.abc import Callable, Sequence

from tfstats_arrow.errors import Error
from tfstats_arrow.exporting.verdicts import Verdict
from tfstats_arrow.formats.reading.sources import Source
from tfstats_arrow.store.ledger import Entry, Ledger
from tfstats_arrow.store.runs import RunNames


class FolderRuns:
    """Decides once for each folder whether its new files join its run or start another."""

    def __init__(self, ledger: Ledger, named_run: str | None, has_left: Callable[[Entry], bool]) -> None:
        """Take the run that the user named, if any, and a test of whether a source's file is no longer in its place."""
        self._ledger, self._named_run, self._has_left = ledger, named_run, has_left
        self._names = RunNames(ledger)
        self._decided: dict[str, tuple[str, Error | None]] = {}

    def current_run(self, source: Source) -> str | None:
        """Return the run that a file would join unless its folder starts another."""
        return self._named_run or self._names.run_in(source.folder)

    def run_for(self, source: Source, beside: Sequence[Verdict]) -> tuple[str, Error | None]:
        """Return a new file's run, and an error if another folder has that name. `beside` has its folder's files."""
        if self._named_run or not source.folder:
            return source.run, None
        if source.folder not in self._decided:
            arrived = (each.entry for each in beside if each.entry and not each.entry.is_dropped)
            run = self._names.run_in(source.folder) or self._names.namesake_among(arrived, source.run)
            if not run:
                self._decided[source.folder] = self._names.name_for(source.run, source.path)
            elif self._starts_anew(run, source.folder, beside):
                self._decided[source.folder] = self._names.numbered(source.run), None
            else:
                self._decided[source.folder] = run, None
        return self._decided[source.folder]

    def name_new_files(self, beside: Sequence[Verdict]) -> None:
        """Give a run to the new files of one folder, or mark them as dropped if that run was dropped."""
        new = [each for each in beside if each.action in ("new", "copy")]
        is_dropped = bool(new) and self._is_of_dropped_run(beside)
        if self._named_run and new and (folder := new[0].source.folder):
            earlier = {entry for entry in self._names.entries_of(self._named_run) if entry.is_recording}
            is_known_here = not earlier.isdisjoint(each.entry for each in beside)
            is_apart = bool(earlier) and not (is_known_here or any(entry.folder == folder for entry in earlier))
            if not is_dropped and (is_apart or self._starts_anew(self._named_run, folder, beside)):
                for verdict in new:
                    verdict.is_pooled = verdict.is_new_recording
        for verdict in new:
            if is_dropped:
                verdict.action = "dropped"
            elif verdict.source.folder:
                verdict.source.run, verdict.clash = self.run_for(verdict.source, beside)

    def _is_of_dropped_run(self, beside: Sequence[Verdict]) -> bool:
        """Return True if the folder still holds a dropped run, and no other."""
        known = [(each.entry, each.source) for each in beside if each.entry and each.entry.readable]
        has_new_recordings = any(each.is_new_recording for each in beside)

        def shows_run(entry: Entry, source: Source) -> bool:
            # A graph or a checkpoint that is elsewhere, or has been written again, may well be another run's.
            is_where_it_was = entry.folder == source.folder and self._ledger.is_untouched(source)
            return entry.is_recording or (is_where_it_was and not has_new_recordings)

        return all(entry.is_dropped for entry, _ in known) and any(
            self._named_run in (None, entry.run) and shows_run(entry, source) for entry, source in known
        )

    def _starts_anew(self, run: str, folder: str, beside: Sequence[Verdict]) -> bool:
        """Return True if a new recording has overwritten one of the run's, or all of the run's have left the folder."""
        new = {each.source.uri for each in beside if each.is_new_recording}
        earlier = {entry for entry in self._names.entries_in(folder) if entry.run == run and entry.is_recording}
        if not (new and earlier):
            return False
        if any(entry.uri in new and self._ledger.entry_at(entry.uri) is entry for entry in earlier):
            return True
        return earlier.isdisjoint(each.entry for each in beside) and all(map(self._has_left, earlier))
