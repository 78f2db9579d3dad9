"""The ledger: a dataset's record of its sources and of the files it has seen. It yields `sources` and `problems`."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import xxhash

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import Error
from tfstats_arrow.formats import FORMAT_OF_KIND, FORMATS, KINDS
from tfstats_arrow.formats.format import Format
from tfstats_arrow.formats.reading.cursor import Cursor
from tfstats_arrow.formats.reading.sources import Source
from tfstats_arrow.schema.checkpoints import TENSOR_STATS
from tfstats_arrow.schema.inputs import PROBLEMS
from tfstats_arrow.schema.table import Table
from tfstats_arrow.store.damage import damaged_file, read_whole
from tfstats_arrow.store.fingerprint import Fingerprint, is_recording, step_in_name
from tfstats_arrow.store.labels import Labels, labels_of
from tfstats_arrow.store.manifest import Manifest, Part
from tfstats_arrow.store.migration import migrated

Revisions = dict[str, int]  # by the format's name
Row = dict[str, Any]
Ranges = list[list[int]]  # each is a first and a last key
LEDGER_TABLES = ("sources", "problems")
PASSING_PROBLEMS = ("unreadable", "cut")  # these describe the file as it is now, and end when it is whole again


def formats_reading(kind: str | None) -> Iterator[Format]:
    """Yield a kind's format and all that it passes content to. None yields every format, as all refused the file."""
    if kind is None:
        yield from FORMATS
        return
    kinds, seen = [kind], set()
    while kinds:
        if (found := FORMAT_OF_KIND.get(kinds.pop())) and found.name not in seen:
            seen.add(found.name)
            kinds += found.hands_on
            yield found


def todays_revisions(kind: str | None) -> Revisions:
    return {each.name: each.revision for each in formats_reading(kind)}


def are_outdated(revisions: Revisions, kind: str | None) -> bool:
    return any(each.revision > revisions.get(each.name, 0) for each in formats_reading(kind))


@dataclass(eq=False)
class Entry:
    """The record of one source.

    Its fields, and those of the objects in them, are stored by name: give a new field a default, and rename none.
    """

    source: Row
    first_slot: int  # its rows are in the parts that overlap these slots
    last_slot: int
    folder: str | None  # the URI of its run's folder
    readable: bool = False  # if not, it has no rows but its problems
    fingerprint: Fingerprint | None = None  # of the content that was read
    cursor: Cursor | None = None
    problems: list[Row] = field(default_factory=list)
    revisions: Revisions = field(default_factory=dict)  # of each format, the oldest that gave it rows
    keys: dict[str, Ranges] | None = None  # its rows' keys in each owning table; formats 1 and 2 had none
    earlier_fingerprints: list[Fingerprint] = field(default_factory=list)  # from before it was cut and appended to
    earlier_uris: list[str] = field(default_factory=list)
    first_source_id: int | None = None  # its original id, if it has been read again under a new one
    has_left_folder: bool = False
    is_irreplaceable: bool = False  # True if reading its file again could lose or duplicate rows
    is_dropped: bool = False

    @property
    def source_id(self) -> int:
        return int(self.source["source_id"])

    @property
    def rank(self) -> int:
        """Return a number that is greater for a source that the dataset got later."""
        return self.source_id if self.first_source_id is None else self.first_source_id

    @property
    def uri(self) -> str:
        return str(self.source["uri"])

    @property
    def uris(self) -> list[str]:
        """List every URI that the source's file has had."""
        return list(dict.fromkeys([*self.earlier_uris, self.uri]))

    @property
    def fingerprints(self) -> list[Fingerprint]:
        """List the fingerprint of every content whose rows the source has, the latest first."""
        return [known for known in (self.fingerprint, *self.earlier_fingerprints) if known]

    @property
    def hashed_size(self) -> int:
        """Return how many bytes the source's latest fingerprint covers, or 0 if it has none."""
        return self.fingerprint.size if self.fingerprint else 0

    @property
    def named_step(self) -> int | None:
        """Return the step that a checkpoint takes from its file's name."""
        return step_in_name(self.format, self.source["path"])

    @property
    def run(self) -> str:
        return str(self.source["run"])

    @property
    def format(self) -> str | None:
        kind: str | None = self.source["format"]
        return kind

    @property
    def grows(self) -> bool:
        return self.format in KINDS and KINDS[self.format].grows

    @property
    def is_recording(self) -> bool:
        return self.readable and is_recording(self.format)

    @property
    def tables(self) -> set[Table]:
        """Return the tables in which the source may have rows."""
        return {table for each in formats_reading(self.format) for table in each.tables} if self.readable else set()

    @property
    def has_tensors(self) -> bool:
        return TENSOR_STATS in self.tables

    @property
    def is_outdated(self) -> bool:
        return are_outdated(self.revisions, self.format if self.readable else None)

    @property
    def damage(self) -> list[Row]:
        """List the damage that the file had when it was read."""
        since = (*PASSING_PROBLEMS, "lost", "unfinished")
        return [row for row in self.problems if row["severity"] == "damage" and row["kind"] not in since]

    @property
    def lacks_rows(self) -> bool:
        """Return True if some of the source's rows were lost, or have not been read yet."""
        return self.has_problem("lost") or self.has_problem("unfinished")

    @property
    def is_impaired(self) -> bool:
        """Return True if the source has rows, and its file was cut or unreadable at the last export."""
        return self.readable and any(map(self.has_problem, PASSING_PROBLEMS))

    def has_problem(self, kind: str) -> bool:
        return any(row["kind"] == kind for row in self.problems)

    def set_problem(self, kind: str, message: str, severity: str = "damage") -> Row:
        """Give the source a problem, in place of any other of that kind, and return its row."""
        row: Row = dict.fromkeys(PROBLEMS.columns) | {"source_id": self.source_id, "path": self.source["path"]}
        row |= {"severity": severity, "kind": kind, "message": message}
        self.end_problems(kind)
        self.problems.append(row)
        return row

    def end_problems(self, *kinds: str) -> None:
        self.problems = [row for row in self.problems if row["kind"] not in kinds]

    def may_have_rows_in(self, part: Part) -> bool:
        return part.overlaps(self.first_slot, self.last_slot)

    def move_to(self, uri: str, path: str) -> None:
        for problem in self.problems:
            if problem["path"] == self.source["path"]:
                problem["path"] = path
        self.earlier_uris = self.uris
        self.source.update(uri=uri, path=path)


@dataclass
class SeenFile:
    """What an export last found at a path."""

    stamp: list[int | None]  # the size and time of the file, and of each shard
    is_settled: bool  # False if a later write might not have changed the file's time, or if it is to be tried again
    source_id: int | None  # None for a file that no format would read
    kind: str | None = None  # the kind that the user asked for
    revisions: Revisions = field(default_factory=dict)  # of the formats that would not read it

    @property
    def modified_ns(self) -> int:
        return max((time_ns or 0 for time_ns in self.stamp[1::2]), default=0)


@dataclass
class Ledger:
    entries: dict[int, Entry] = field(default_factory=dict)  # by source_id
    seen: dict[str, SeenFile] = field(default_factory=dict)  # by URI

    @classmethod
    def of(cls, entries: Iterable[Entry], seen: dict[str, SeenFile] | None = None) -> "Ledger":
        return cls({entry.source_id: entry for entry in entries}, seen or {})

    def sources(self) -> list[Entry]:
        """List the entries that have not been dropped, oldest first."""
        return [entry for _, entry in sorted(self.entries.items()) if not entry.is_dropped]

    def runs(self) -> set[str]:
        return {entry.run for entry in self.sources()}

    def entry_at(self, uri: str) -> Entry | None:
        """Return the source whose content was last found at this URI."""
        seen = self.seen.get(uri)
        return self.entries.get(seen.source_id) if seen and seen.source_id is not None else None

    def is_untouched(self, source: Source) -> bool:
        """Return True if a file itself has the size and the time that it had at the last export."""
        seen = self.seen.get(source.uri)
        return bool(seen and seen.stamp[:2] == source.stamp[:2])

    def encoded(self) -> bytes:
        return json.dumps({"entries": list(self.entries.values()), "seen": self.seen}, default=vars).encode()

    def rows(self, labels: Labels) -> dict[str, list[Row]]:
        """Return the rows of `sources` and `problems`."""
        return {
            "sources": [entry.source | {"labels": labels_of(labels, entry.run) or None} for entry in self.sources()],
            "problems": [row for entry in self.sources() for row in entry.problems],
        }


def read_ledger(folder: Place, manifest: Manifest) -> Ledger:
    if not manifest.ledger:
        return Ledger()
    path = folder / manifest.ledger
    return decode_ledger(read_whole(path), path, manifest)


def decode_ledger(data: bytes, path: Place, manifest: Manifest) -> Ledger:
    if manifest.ledger_checksum not in (None, xxhash.xxh3_64_hexdigest(data)):
        raise damaged_file(path, "it fails its checksum")
    try:
        stored = migrated(json.loads(data), manifest.format_version)
        return Ledger.of(map(_entry, stored["entries"]), {uri: SeenFile(**at) for uri, at in stored["seen"].items()})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        if manifest.ledger_checksum:
            raise Error(
                f"this file is from a newer release ({error}); upgrade tfstats-arrow", path_text(path)
            ) from None
        raise damaged_file(path, str(error)) from None


def _entry(fields: dict[str, Any]) -> Entry:
    for name, build in (("cursor", Cursor), ("fingerprint", Fingerprint)):
        if fields.get(name):
            fields[name] = build(**fields[name])
    fields["earlier_fingerprints"] = [Fingerprint(**each) for each in fields.get("earlier_fingerprints", [])]
    return Entry(**fields)
