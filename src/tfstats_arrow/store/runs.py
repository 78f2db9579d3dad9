"""Names the runs of a dataset, and tracks which folder each came from."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

from tfstats_arrow.errors import Error
from tfstats_arrow.formats.reading.sources import run_folder
from tfstats_arrow.store.ledger import Entry, Ledger


class RunNames:
    """Names the runs that an export or a merge adds."""

    def __init__(self, ledger: Ledger) -> None:
        self._by_folder: dict[str | None, list[Entry]] = defaultdict(list)
        self._by_run: dict[str, list[Entry]] = defaultdict(list)
        for entry in sorted(ledger.sources(), key=lambda entry: entry.rank):
            if entry.readable:
                self._by_folder[entry.folder].append(entry)
                self._by_run[entry.run].append(entry)
        self._given: set[str] = set()

    def entries_in(self, folder: str) -> list[Entry]:
        return self._by_folder.get(folder, [])

    def entries_of(self, run: str) -> list[Entry]:
        return self._by_run.get(run, [])

    def run_in(self, folder: str | None) -> str | None:
        """Return the latest run that came from a folder."""
        runs = list(dict.fromkeys(entry.run for entry in self.entries_in(folder))) if folder else []
        return runs[-1] if runs else None

    def namesake_among(self, entries: Iterable[Entry], name: str) -> str | None:
        """Return the run of these sources that has this name, ignoring a suffix such as `~2`."""
        return next((entry.run for entry in entries if unnumbered(entry.run) == unnumbered(name)), None)

    def name_for(self, name: str, path: str) -> tuple[str, Error | None]:
        """Return the run's name for a file in a new folder, and an error if another folder already has that name.

        A folder that is reached by the same path as before, as through a link, does not count as another.
        """
        others = [entry for entry in self.entries_of(name) if entry.folder]
        if not others:
            return name, None
        if any(run_folder(Path(entry.source["path"])) == run_folder(Path(path)) for entry in others):
            return self.numbered(name), None
        cause = f"the dataset already has a run {name!r}, from {others[0].folder}"
        advice = "export with --run (run=), to give these files a name or to share that one"
        return name, Error(f"{cause}; {advice}", path)

    def numbered(self, name: str) -> str:
        """Return the first of `name`, `name~2`, `name~3` and so on that no run has."""
        names = chain([name], (f"{unnumbered(name)}~{number}" for number in count(2)))
        free = next(each for each in names if each not in self._by_run and each not in self._given)
        self._given.add(free)
        return free


def unnumbered(run: str) -> str:
    return re.sub(r"~[0-9]+$", "", run)
