"""The options of an export, and the decisions that it can make about a file."""

from dataclasses import dataclass, field, replace
from typing import Literal

from tfstats_arrow.errors import Error
from tfstats_arrow.formats.reading.cursor import Cursor
from tfstats_arrow.formats.reading.sources import Source
from tfstats_arrow.store.fingerprint import HashedFile
from tfstats_arrow.store.ledger import Entry

# skip: the file has not been touched, and was not opened
# same: the source `entry` has its content
# copy: another file of its run has its content, or more
# read_on: it has further records of `entry`, from `offset` or else from the cursor
# replace: it gives all the rows of `entry`, and better ones
# keep: it is `entry`, but cut, damaged or unreadable
# new: it is a new source
# dropped: it belongs to a dropped run
Action = Literal["skip", "same", "copy", "read_on", "replace", "keep", "new", "dropped"]


@dataclass(frozen=True)
class Request:
    """The options of an export that bear on what a file is."""

    kind: str | None = None
    run: str | None = None
    due: frozenset[Entry] = frozenset()  # the sources to read again although their files have not changed
    unnamed: frozenset[str] = frozenset()  # the URIs of files that are no inputs, but whose sources are `due`


@dataclass
class Verdict:
    """The decision on one file."""

    action: Action
    file: HashedFile
    entry: Entry | None = None
    offset: int | None = None
    cause: str | None = None  # of damage, for `keep`; None if the file was only cut
    clash: Error | None = None  # why a new file has to be refused, if it turns out to be a source
    has_moved: bool = False  # True if the entry's file has moved here
    is_named_like_run: bool = False  # True if its folder has the name of the entry's run
    is_pooled: bool = False  # True if it would have started a run, had the user not named one that exists
    supersedes: list[Entry] = field(default_factory=list)  # earlier states of the file, which gave no rows

    @property
    def source(self) -> Source:
        return self.file.source

    @property
    def needs_reading(self) -> bool:
        return self.action in ("new", "read_on", "replace")

    @property
    def is_new_recording(self) -> bool:
        return self.action == "new" and self.file.is_recording

    @property
    def start(self) -> Cursor | None:
        """Return the place to read on from, or None if the file is to be read whole."""
        if self.action != "read_on" or not (entry := self.entry):
            return None
        cursor = entry.cursor or Cursor(str(entry.format), entry.source_id, entry.hashed_size)
        return cursor if self.offset is None else replace(cursor, offset=self.offset)
