"""The runs of a dataset, and the folders that they stand for."""

from collections import defaultdict

from tfstats_arrow.dataset.ledger import Entry, Ledger
from tfstats_arrow.errors import Error


class Runs:
    def __init__(self, ledger: Ledger) -> None:
        self.of_folder: dict[str | None, str] = {}
        self._folders: dict[str, set[str]] = defaultdict(set)
        for entry in ledger.values():
            if entry.source and entry.folder:
                self.of_folder[entry.folder] = entry.source["run"]
                self._folders[entry.source["run"]].add(entry.folder)

    def clashes(self, run: str, folder: str | None) -> bool:
        return bool(folder and self._folders.get(run)) and folder not in self._folders[run]

    def refuse_clash(self, entry: Entry) -> None:
        if entry.source and self.clashes(run := entry.source["run"], entry.folder):
            cause = f"the dataset already has a run {run!r}, from {min(self._folders[run])}"
            advice = "export with --run (run=), to give these files a name or to share that one"
            raise Error(f"{cause}; {advice}", entry.source["path"])
