"""The manifest, which makes a folder a dataset. It lists every file, and a commit replaces it atomically."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import xxhash

from tfstats_arrow.decode.files.listing import DATASET_MARKER, path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import Error
from tfstats_arrow.store.damage import damaged_file, read_whole
from tfstats_arrow.store.labels import Label, Labels

FORMAT_VERSION = 3
# Ids are given out in slots of this many, so that parallel tasks need not coordinate.
SLOT_IDS = 1 << 32
MAX_SLOTS = 1 << 30
BLOCK_BYTES = 1 << 18  # a Parquet file has a checksum for each block, so that a query verifies only what it reads
_BLOCKWISE, _CRC_DIGITS = "crc:", 8
STAGING = "_tfstats-staging-"  # the prefix of a writer's staging folder
OUR_FILES = re.compile(r"part-[0-9]+-[0-9a-f]{12}\.parquet|_(?:ledger|spare)-[0-9a-f]{12}\.json")


@dataclass(frozen=True)
class Part:
    """A Parquet file, in its table's folder."""

    name: str
    rows: int
    size: int
    columns: int  # columns are only ever added, so their number tells which ones it has
    first_slot: int
    last_slot: int
    # `crc:` and the CRC-32C of each block. Format 2 had an XXH3-64 of the whole file, and format 1 had nothing.
    checksum: str | None = None

    @property
    def has_block_checksums(self) -> bool:
        return (self.checksum or "").startswith(_BLOCKWISE)

    def block_checksum(self, offset: int) -> int:
        """Return the checksum of the block that begins at this offset."""
        start = len(_BLOCKWISE) + offset // BLOCK_BYTES * _CRC_DIGITS
        return int((self.checksum or "")[start : start + _CRC_DIGITS], 16)

    def overlaps(self, first_slot: int, last_slot: int) -> bool:
        return first_slot <= self.last_slot and self.first_slot <= last_slot


@dataclass(frozen=True)
class Manifest:
    slots: int = 0  # how many have been given out
    ledger: str | None = None
    parts: dict[str, list[Part]] = field(default_factory=dict)  # by table
    ledger_checksum: str | None = None
    labels: Labels = field(default_factory=dict)
    format_version: int = FORMAT_VERSION
    spare: str | None = None  # the file with a backup of this manifest and the ledger
    commits: int = 0  # how many there have been since the dataset has had format 3
    writer: str = ""  # the suffix of its writer's staging folder

    @property
    def age(self) -> tuple[int, ...]:
        """Return a key that is greater for a later commit. Before format 3, it grew only when rows were added."""
        return self.commits, self.format_version, self.slots

    def encoded(self) -> bytes:
        content = asdict(self)
        return json.dumps(content | {"checksum": _checksum(content)}).encode()

    def files(self) -> set[tuple[str, ...]]:
        """Return the path within the dataset of every file that the manifest lists."""
        listed: set[tuple[str, ...]] = {(table, part.name) for table, parts in self.parts.items() for part in parts}
        return listed | {(name,) for name in (self.ledger, self.spare) if name}


def block_checksums(checksums: Iterable[int]) -> str:
    """Return a part's `checksum`, given those of its blocks."""
    return _BLOCKWISE + "".join(f"{checksum:0{_CRC_DIGITS}x}" for checksum in checksums)


def read_manifest(folder: Place) -> Manifest:
    path = folder / DATASET_MARKER
    try:
        return decode_manifest(read_whole(path), path)
    except Error:  # in a bucket a read takes two requests, and a commit can come between them
        return decode_manifest(read_whole(path), path)


def decode_manifest(data: bytes, path: Place) -> Manifest:
    try:
        content = json.loads(data)
        if (version := content["format_version"]) not in range(1, FORMAT_VERSION + 1):
            cause = f"the dataset has format version {version}, and this release reads up to {FORMAT_VERSION}"
            raise Error(f"{cause}; upgrade tfstats-arrow", path_text(path.parent))
        if content.pop("checksum", None) not in (None, _checksum(content)):  # format 1 had none
            raise ValueError("it fails its checksum")
        parts = {table: [_part(part) for part in parts] for table, parts in content["parts"].items()}
        labels = {
            run: {key: Label(*label) for key, label in own.items()} for run, own in content.get("labels", {}).items()
        }
        manifest = Manifest(
            int(content["slots"]),
            content["ledger"],
            parts,
            content.get("ledger_checksum"),
            labels,
            version,
            content.get("spare"),
            int(content.get("commits", 0)),
            str(content.get("writer", "")),
        )
        names = [*parts, f"_{manifest.writer}"]
        if not (all(map(str.isidentifier, names)) and all(OUR_FILES.fullmatch(path[-1]) for path in manifest.files())):
            raise ValueError("it names a file outside the dataset")
        if not 0 <= manifest.slots <= MAX_SLOTS:
            raise ValueError("its ids are out of range")
    except (ValueError, OverflowError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged_file(path, str(error)) from None
    return manifest


def _checksum(content: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content).encode())


def _part(stored: dict[str, Any]) -> Part:
    """Build a Part from its stored fields, ignoring any that a later release has added."""
    numbers = {name: int(stored[name]) for name in ("rows", "size", "columns", "first_slot", "last_slot")}
    return Part(stored["name"], checksum=stored.get("checksum"), **numbers)
