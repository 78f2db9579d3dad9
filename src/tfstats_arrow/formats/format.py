"""The interface of a format: its kinds of file, its tables and its reader."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tfstats_arrow.decode import text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.files.window import Window
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.rows.output import Origin, Output
from tfstats_arrow.formats.tensors.held import HeldValues
from tfstats_arrow.schema.table import Table

# What a reader must know to go on with a file that has grown, under names of its own choice. It is stored as JSON.
# A list says how to read later records. A dict has the ids of content that is stored once for its source.
State = dict[str, list[str] | dict[str, int]]


class Head(NamedTuple):
    """The start and the name of a file, from which its kind is detected."""

    data: memoryview  # its first bytes, gunzipped
    name: str
    content: Place | bytes | None = None  # the whole file, for a format that has to look further


class Embedded(NamedTuple):
    """A message from a record of a file. `data` is valid until the next one is asked for."""

    kind: str
    data: memoryview
    offset: int
    step: int
    tag: str | None
    wall_time_ns: int | None


@dataclass(frozen=True)
class Kind:
    """A kind of file. One that holds a bare protobuf message is recognised by how well its bytes fit."""

    name: str  # for `--kind` and `sources.format`
    message: str | None = None  # the protobuf message that it holds
    encoding: str | None = None  # None for a bare message, which can be binary, text or JSON
    is_surely: Callable[[Head], bool] | None = None  # asked before any fit is weighed
    is_probably: Callable[[Head], bool] | None = None  # asked if nothing fits, as when the file is damaged
    name_hint: str = ""  # a file name that matches this pattern breaks a tie between fits
    tie_rank: int = 0  # of kinds that still tie, the lowest rank wins, and then the first in FORMATS
    telling_keys: str = ""  # its text or JSON must have one of these keys, if its first key is too common to tell
    reserved_name: str = ""  # a file with this in its name that cannot be recognised is damaged
    grows: bool = False  # whether it is a series of TFRecords, which can be read on from any of them
    convert: Callable[[memoryview], tuple[bytes, Problem | None]] | None = None  # converts its own text to its message
    unpack: Callable[[Window], Iterator[Embedded | Problem]] | None = None  # its messages, if it holds several


@dataclass
class OpenFile:
    """A file whose kind is known, open for its format's reader."""

    kind: Kind
    encoding: str
    content: Place | bytes
    window: Window
    # These are for a kind that grows. Its reader takes the records that begin before `stop`.
    stop: float = float("inf")
    unfinished_from: int | None = None  # set by the reader, where the last record may still be being written
    show_progress: Callable[[], None] = lambda: None

    def message(self) -> tuple[memoryview, Problem | None]:
        """Return the whole file as one binary message, with a problem if anything was dropped from its text."""
        data = self.window.rest()
        if self.kind.convert:
            binary, dropped = self.kind.convert(data)
        elif self.kind.message and self.encoding != "binary":
            binary, dropped = text.to_binary(data, self.kind.message, self.encoding)
        else:
            return data, None
        return memoryview(binary), dropped


@dataclass(frozen=True)
class Context:
    """The output and the services that every reader is given."""

    out: Output
    # Passes nested content to the format that takes its kind, and tells whether it was read. Damage is reported.
    hand_on: Callable[[str, memoryview, Origin], bool]
    # Holds on to bytes for work that is put off. None where memory has to stay bounded, as in an export.
    keep: Callable[[memoryview], Callable[[], memoryview]] | None
    values: HeldValues
    strict: bool


class Reader:
    """Turns a format's content into rows. One reader takes many sources, one after another."""

    def __init__(self, context: Context) -> None:
        self.context, self.out = context, context.out

    def read(self, file: OpenFile, origin: Origin) -> bool:
        """Read a file, and return True if any of it was readable. By default, the whole file goes to `add`."""
        try:
            data, dropped = file.message()
            if dropped:
                self.out.report(origin, dropped)
            self.add(file.kind.name, data, origin)
        except MalformedError as error:
            what = file.kind.name if file.kind.encoding else file.kind.message
            message = f"not a whole {what} ({file.encoding}): {error.cause}"
            self.out.report(origin, Problem("malformed", message, error.offset))
            return False
        return True

    def add(self, kind: str, data: memoryview, origin: Origin) -> None:
        """Add rows for a file's content, or for what another format has handed on.

        Raise MalformedError if none of it can be used.
        """
        raise NotImplementedError

    def flush(self) -> None:
        """Add the rows that were held back to fill a batch."""

    def state(self, source_id: int) -> State:
        """Return what this reader must remember to go on with the source once it has grown."""
        return {}

    def resume(self, source_id: int, state: State) -> None:
        """Prepare to read a file that grows, given the `state` with which its last reading ended."""


@dataclass(frozen=True)
class Format:
    """The declaration of a format. `FORMATS` lists them all."""

    name: str
    revision: int  # raise it whenever the same file would give other rows, so that `--refresh` reads it again
    kinds: tuple[Kind, ...]
    tables: tuple[Table, ...]
    reader: type[Reader]
    payloads: tuple[str, ...] = ()  # the further kinds that it takes, which are only ever nested in others
    hands_on: tuple[str, ...] = ()  # the kinds that it passes to other formats
    usual_names: str = ""  # a file in a folder whose name matches this pattern is never passed over in silence
    records_times: bool = False  # if so, no two runs write the same bytes, so the bytes identify a moved file
    neighbour_names: str = ""  # files with such names give other rows once their run has one more of them
    leading_names: str = ""  # a file with such a name can have further data in shards beside it
    leader_name: Callable[[str], str | None] | None = None  # from a shard's name, that of the file which leads it
    files_led_by: Callable[[Place], list[Place]] | None = None  # a leader's shards, where their names do not tell
    step_in_path: Callable[[str], int | None] | None = None  # for a format that takes its step from the file's path
    run_folder: Callable[[Place], Place | None] | None = None  # for a file whose run is not the folder that it is in
    # For content in several files: returns the files to read for this one, given whether it was named outright.
    files_for: Callable[[Place, bool], list[Place]] | None = None
    # Given two names in one folder, tells whether the first file, of this format, only repeats the second. A dataset
    # that gets both keeps the second. `files_for` ensures that both are not read at once.
    repeats: Callable[[str, str], bool] | None = None
    file_named: Callable[[Place], Place | None] | None = None  # the file that is meant by a path that does not exist
