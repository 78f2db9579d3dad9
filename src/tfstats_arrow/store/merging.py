"""Decides how each source of another dataset ("theirs") is merged into this one ("ours"). No decision loses rows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote

from tfstats_arrow.decode.files.remote import Locator
from tfstats_arrow.errors import Error
from tfstats_arrow.store.facts import stored_facts
from tfstats_arrow.store.fingerprint import file_name
from tfstats_arrow.store.ledger import Entry, Ledger
from tfstats_arrow.store.ownership import ReadRows
from tfstats_arrow.store.runs import RunNames, unnumbered


class Merge(NamedTuple):
    """What to do with one of their sources."""

    # held: `ours` has all the rows of `theirs`
    # better: `theirs` has all the rows of `ours`, and more or better ones
    action: Literal["new", "held", "better", "dropped"]
    theirs: Entry
    ours: Entry | None
    run: str  # the run that the source has, or would have, in our dataset
    clash: Error | None = None


def plan_merge(
    theirs: Sequence[Entry], read_theirs: ReadRows, ledger: Ledger, read_ours: ReadRows, *, share_runs: bool
) -> list[Merge]:
    """Return a decision on each of their sources. With `share_runs`, two runs of one name become one."""
    pairing, names = _Pairing(ledger, read_theirs, read_ours), RunNames(ledger)
    by_run = defaultdict(list)
    for entry in theirs:
        by_run[entry.run].append(entry)
    merges: dict[Entry, Merge] = {}
    for name, entries in by_run.items():
        # Only recordings can match their run to one of ours, since a graph can be the same in every run.
        twins = {entry: pairing.twin_of(entry, name) for entry in entries if entry.is_recording}
        known = [twin for twin in twins.values() if twin]
        run, clash = names.namesake_among((twin for twin in known if not twin.is_dropped), name), None
        if not run:
            run, clash = (name, None) if share_runs else _run_for(name, entries, names)
        twins |= {entry: pairing.twin_of(entry, run) for entry in entries if not entry.is_recording}
        is_dropped = _was_dropped(entries[0], known or [twin for twin in twins.values() if twin])
        for entry in entries:
            if is_dropped or ((twin := twins[entry]) and twin.is_dropped):
                merges[entry] = Merge("dropped", entry, twins[entry], run)
            elif twin:
                merges[entry] = Merge("better" if pairing.is_better(entry, twin) else "held", entry, twin, twin.run)
            else:
                merges[entry] = Merge("new", entry, None, run, clash)
    return [merges[entry] for entry in theirs]


def _was_dropped(theirs: Entry, twins: Sequence[Entry]) -> bool:
    """Return True if their run is one that we dropped. A run that the user named differently counts as another."""
    name = unnumbered(theirs.run)
    is_named_after_folder = unquote(theirs.folder or "").endswith(f"/{name}")
    return bool(twins) and all(
        twin.is_dropped and (is_named_after_folder or unnumbered(twin.run) == name) for twin in twins
    )


def _run_for(name: str, entries: Sequence[Entry], names: RunNames) -> tuple[str, Error | None]:
    """Return the name that one of their runs gets, and an error if another folder already has that name."""
    ours, folder = names.entries_of(name), entries[0].folder
    if not ours:
        return names.numbered(name), None
    if folder and not any(entry.folder in (folder, None) for entry in ours):
        return names.name_for(name, entries[0].source["path"])
    # As in an export, a recording starts a new run if it has taken the place of another, or all others are gone.
    earlier, later = ({entry.uri for entry in each if entry.is_recording and folder} for each in (ours, entries))
    files = (Locator([]).place_of(uri) for uri in earlier)
    is_still_in_use = earlier.isdisjoint(later) and any(isinstance(file, Path) and file.is_file() for file in files)
    return names.numbered(name) if earlier and later and not is_still_in_use else name, None


class _Pairing:
    def __init__(self, ledger: Ledger, read_theirs: ReadRows, read_ours: ReadRows) -> None:
        self._their_facts = cache(partial(stored_facts, read=read_theirs))
        self._our_facts = cache(partial(stored_facts, read=read_ours))
        self._ours: dict[object, list[Entry]] = defaultdict(list)
        for entry in ledger.entries.values():
            for key in _keys(entry, entry.run):
                self._ours[key].append(entry)
        self._paired: set[Entry] = set()

    def twin_of(self, theirs: Entry, run: str) -> Entry | None:
        """Return our source, in that run or from the same path, that contains this one or is contained in it."""
        candidates = {entry: None for key in _keys(theirs, run) for entry in self._ours.get(key, [])}
        for ours in sorted(candidates, key=lambda entry: (entry.run != run, _name(entry) != _name(theirs))):
            is_in_reach = theirs.is_recording or not theirs.readable or ours.run == run
            if ours not in self._paired and is_in_reach and self._are_twins(theirs, ours):
                self._paired.add(ours)
                return ours
        return None

    def is_better(self, theirs: Entry, ours: Entry) -> bool:
        if not (theirs.readable and ours.readable):
            return theirs.readable
        if not (theirs.grows or theirs.has_tensors):  # a file of one message is either complete or damaged
            return bool(theirs.fingerprint and ours.fingerprint) and _soundness(theirs) > _soundness(ours)
        if not _has_all_rows_of_its_content(theirs, ours):
            mine, other = self._our_facts(ours), self._their_facts(theirs)
            if mine != other or ours.is_irreplaceable:
                return mine < other
        return _soundness(theirs) > _soundness(ours)

    def _are_twins(self, theirs: Entry, ours: Entry) -> bool:
        """Return True if one source certainly has all the rows of the other. If in doubt, return False to keep both."""
        one, other = theirs.fingerprint, ours.fingerprint
        shares_path = not set(theirs.uris).isdisjoint(ours.uris)
        if not (theirs.readable and ours.readable):  # one has no rows to lose
            return shares_path and (theirs.readable == ours.readable or not ours.is_dropped)
        is_telling = shares_path or _name(theirs) == _name(ours) or bool(one and one.opening)
        if theirs.format != ours.format or theirs.named_step != ours.named_step or not is_telling:
            return False
        if one and other and one.is_same_as(other):
            is_in_doubt = (one.is_sampled or other.is_sampled) and theirs.has_tensors and not ours.is_dropped
            return not is_in_doubt or self._their_facts(theirs) == self._our_facts(ours)
        pairs = [(a, b) for a in theirs.fingerprints for b in ours.fingerprints if a.marks and b.marks]
        parts_at = max((a.parts_from(b) for a, b in pairs), default=0)
        is_damaged = bool(theirs.damage or ours.damage)
        if ours.is_dropped:
            return parts_at == math.inf and (theirs.grows or is_damaged)
        mine, found = self._our_facts(ours), self._their_facts(theirs)
        are_nested = mine <= found or found <= mine
        is_contained = are_nested and bool(mine and found)
        if theirs.grows:
            gaps = (row["offset_bytes"] or 0 for row in (*theirs.damage, *ours.damage))
            may_be_alike = not pairs or any(offset < parts_at for offset in gaps)
            return are_nested if parts_at == math.inf else may_be_alike and is_contained
        if is_damaged:
            return is_contained if theirs.has_tensors and mine and found else parts_at == math.inf
        is_alike = shares_path and theirs.source["size_bytes"] == ours.source["size_bytes"] and mine == found
        return is_alike and not (one and other)


def _keys(entry: Entry, run: str) -> Iterator[object]:
    """Yield the keys under which twins find each other: a path, or a run together with a name or a content."""
    yield from entry.uris
    yield unnumbered(run), _name(entry)
    for known in entry.fingerprints:
        yield unnumbered(run), known.opening if entry.grows else known.digest


def _has_all_rows_of_its_content(theirs: Entry, ours: Entry) -> bool:
    """Return True if both are complete readings of the same bytes, so that their rows need not be compared."""
    are_whole = not any(entry.is_irreplaceable or entry.lacks_rows for entry in (theirs, ours))
    return are_whole and theirs.fingerprint is not None and theirs.fingerprint == ours.fingerprint


def _soundness(entry: Entry) -> tuple[int, ...]:
    """Return a key that is greater for the better of two readings that have the same facts."""
    size = entry.fingerprint.size if entry.fingerprint and entry.grows and not entry.fingerprint.is_sampled else 0
    return not entry.lacks_rows, not entry.is_outdated, -len(entry.damage), size


def _name(entry: Entry) -> str:
    return file_name(entry.uri)
