"""Turns the inputs that the user named into a list of sources, each with its run."""

import io
import os
import re
import stat
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias
from urllib.parse import quote

from tfstats_arrow.decode.files.listing import DATASET_MARKER, DATASET_RECORD, expand, path_text, walk
from tfstats_arrow.decode.files.remote import Place, children, remote_of
from tfstats_arrow.errors import Error
from tfstats_arrow.formats import FORMATS, KINDS, TABLES, kind_named
from tfstats_arrow.formats.hlo.live import program_of
from tfstats_arrow.formats.reading.side_files import side_files


class LiveMessage(Protocol):
    def SerializeToString(self) -> bytes: ...


class StagedFunction(Protocol):
    """A function that JAX has lowered or compiled."""

    def cost_analysis(self) -> object: ...


Input: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | LiveMessage | StagedFunction
Inputs: TypeAlias = Input | Iterable["Inputs"]


@dataclass
class Source:
    """A file, or a message in memory."""

    path: str  # for messages: always valid Unicode
    uri: str
    size: int
    content: Place | bytes
    run: str = "memory"
    folder: str | None = None  # the URI of the run's folder
    mtime_ns: int | None = None
    named: bool = True  # as opposed to found in a folder or by a glob
    kind: str | None = None  # known without a look at the content
    shards: list["Source"] = field(default_factory=list)  # the further files of its content; see `find_shards`
    # For a file that is read together with a dataset: where the dataset's copy ends, and the labels of its run.
    first_byte: int = 0
    labels: dict[str, str] | None = None

    @property
    def stamp(self) -> list[int | None]:
        """Return the size and the modification time of the file, and of each shard."""
        return [number for each in (self, *self.shards) for number in (each.size, each.mtime_ns)]

    def restated(self) -> "Source":
        """Return the source with the sizes and the times that its files have now."""
        if isinstance(self.content, bytes):
            return self
        now = stored_source(self.content.with_name(self.content.name), self.named)  # not as a listing had it
        return replace(self, size=now.size, mtime_ns=now.mtime_ns, shards=[each.restated() for each in self.shards])


@dataclass
class FoundDataset:
    """A dataset among the inputs."""

    folder: Place
    is_whole: bool = False  # whether the dataset itself was named
    paths: list[str] = field(default_factory=list)  # paths inside it, each naming a run or a folder of runs


@dataclass(frozen=True)
class Found:
    """The sources and the datasets that the inputs stand for."""

    sources: list[Source]
    datasets: list[FoundDataset]
    described: str  # the inputs, for a message
    paths: list[str] | None = None  # the inputs, absolute and without credentials; None if any is in memory
    folders: Sequence[str] = ()  # the URIs of those that were searched


class ReadCall(NamedTuple):
    """The arguments with which `read` would give the same database again."""

    paths: list[str]
    options: dict[str, str | list[str]]


def find(inputs: Inputs, *, may_be_empty: bool = False) -> Found:
    """Return the sources and datasets of the inputs. Each file is listed once, however many inputs reach it."""
    items = list(_flattened(inputs))
    if not (items or may_be_empty):
        raise Error("no input was given")
    search, described = _Search(), []
    for number, item in enumerate(items, 1):
        if isinstance(item, str | os.PathLike):
            name = os.fspath(item)
            described.append(path_text(remote_of(name) or name))
            try:
                search.add(name)
            except OSError as error:
                raise Error(f"cannot be listed: {error.strerror or error}", described[-1]) from None
        else:
            source = _in_memory(item, number)
            search.sources[source.uri] = source
            described.append(source.path)
    names = _run_names(search.runs)
    for source in search.sources.values():
        source.run = names.get(source.folder or "", source.run)
    text = ", ".join(described if len(items) <= 3 else [*described[:3], "..."])
    paths = None
    if not any(isinstance(source.content, bytes) for source in search.sources.values()):
        paths = [name if "://" in name else os.path.abspath(os.path.expanduser(name)) for name in described]  # noqa: PTH100, PTH111
    return Found(
        _without_side_files(search.sources.values()), list(search.datasets.values()), text, paths, search.folders
    )


def _without_side_files(sources: Collection[Source]) -> list[Source]:
    files = [(source.content, source.named) for source in sources if not isinstance(source.content, bytes)]
    left_out = side_files([file for file, _ in files], {file for file, named in files if named})
    left_out |= {shard for file, _ in files for shard in _files_led_by(file)}
    return [source for source in sources if isinstance(source.content, bytes) or source.content not in left_out]


def _files_led_by(file: Place) -> list[Place]:
    leading = (each.files_led_by for each in FORMATS if each.files_led_by and re.search(each.leading_names, file.name))
    return [shard for files_led_by in leading for shard in files_led_by(file)]


def find_shards(sources: Iterable[Source]) -> None:
    """Fill in `shards` for each source that leads several files, as a checkpoint's index does."""

    @cache
    def shards_in(folder: Place) -> dict[str, list[Place]]:
        by_leader = defaultdict(list)
        with suppress(OSError):  # the reader reports what it cannot find
            for file in children(folder):
                for each in FORMATS:
                    if each.leader_name and (leader := each.leader_name(file.name)):
                        by_leader[leader].append(file)
        return by_leader

    leading_names = re.compile("|".join(each.leading_names for each in FORMATS if each.leading_names))
    for source in sources:
        if not isinstance(file := source.content, bytes) and leading_names.search(file.name):
            shards = _files_led_by(file) or shards_in(file.parent)[file.name]
            source.shards = [stored_source(shard, named=False) for shard in shards]


def uri_of(place: Place) -> str:
    """Return the URI of a file or folder, with its links resolved."""
    return (Path(os.path.realpath(place)) if isinstance(place, Path) else place).as_uri()


class _Search:
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.datasets: dict[str, FoundDataset] = {}
        self.runs: dict[str, tuple[Place, int]] = {}  # by URI, a run's folder and how many trailing parts name it
        self.folders: list[str] = []
        self._uri_of_folder = cache(uri_of)

    def add(self, name: str) -> None:
        if inside := _path_into_dataset(name):
            self._dataset(inside[0]).paths.append(inside[1])
            return
        for place, named in expand(name, _file_named):
            is_folder = place.is_dir()
            if is_folder and (place / DATASET_MARKER).is_file():
                self._dataset(place).is_whole = True
                continue
            root, files = (place, list(walk(place))) if is_folder else (place.parent, [place])
            if is_folder and any(DATASET_RECORD.fullmatch(file.name) and file.parent == place for file in files):
                self._dataset(place).is_whole = True  # opening it says how to bring its marker back
                continue
            named &= not is_folder
            self.folders += [uri_of(place)] if is_folder else []
            for file in (leader for one in files for leader in _files_for(one, named)):
                source = stored_source(file, named, self._uri_of_folder)
                if source.named or source.uri not in self.sources:
                    self.sources[source.uri] = source
                    if not isinstance(source.content, bytes):
                        folder = run_folder(file)
                        source.folder = self._uri_of_folder(folder)
                        self.runs.setdefault(source.folder, (folder, max(1, len(folder.parts) - len(root.parts))))

    def _dataset(self, folder: Place) -> FoundDataset:
        return self.datasets.setdefault(uri_of(folder), FoundDataset(folder))


def _path_into_dataset(name: str) -> tuple[Place, str] | None:
    """Split a path that leads into a dataset into the dataset's folder and the rest, or return None.

    A path that really exists is not split, unless it is a table's folder, since a run can have a table's name.
    """
    place: Place = remote_of(name) or Path(os.path.expanduser(name)).absolute()  # noqa: PTH111
    with suppress(OSError, ValueError):  # `expand` tells what is wrong with it
        if place.exists() and place.name not in TABLES:
            return None
        folder = place
        while folder != folder.parent:
            folder = folder.parent
            if (folder / DATASET_MARKER).is_file():
                rest = place.parts[len(folder.parts) :]
                if ".." in rest or (len(rest) > 1 and place.exists()):
                    return None
                return folder, path_text("/".join(rest))
    return None


def _files_for(file: Place, named: bool) -> list[Place]:
    files = [file]
    for each in FORMATS:
        if each.files_for:
            files = [found for one in files for found in each.files_for(one, named)]
    return files


def _file_named(missing: Place) -> Place | None:
    return next(filter(None, (each.file_named(missing) for each in FORMATS if each.file_named)), None)


def _flattened(inputs: object) -> Iterator[object]:
    if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | bytearray | memoryview | io.IOBase):
        for item in inputs:
            yield from _flattened(item)
    else:
        yield inputs


def _in_memory(item: object, number: int) -> Source:
    kind = None
    if isinstance(item, bytes | bytearray | memoryview):
        type_name, data = "bytes", bytes(item)
    elif hasattr(item, "SerializeToString") and hasattr(item, "DESCRIPTOR"):
        type_name, data = item.DESCRIPTOR.name, item.SerializeToString()
        kind = kind_named(type_name).name
        if KINDS[kind].grows:
            raise Error(f"cannot read a lone {type_name}: pass the path of its {type_name.lower()} file")
    elif program := program_of(item):
        type_name, data, kind = type(item).__name__, program, "hlo"
    else:
        raise Error(
            f"cannot read a {type(item).__name__}: pass a path, bytes, a protobuf message or a compiled function"
        )
    return Source(f"<{type_name} {number}>", uuid.uuid4().urn, len(data), data, kind=kind)


def stored_source(file: Place, named: bool, uri_of_folder: Callable[[Place], str] = uri_of) -> Source:
    """Return the source for a file, with its size and time. A pipe is read into memory at once."""
    try:
        plain = file.lstat() if isinstance(file, Path) else None
        if plain and stat.S_ISREG(plain.st_mode):  # the usual case, without resolving every part of every path
            uri = f"{uri_of_folder(file.parent).removesuffix('/')}/{quote(os.fsencode(file.name))}"
            return Source(path_text(file), uri, plain.st_size, file, mtime_ns=plain.st_mtime_ns, named=named)
        if plain and file.exists() and not file.is_file():  # a pipe can be read only once
            data = file.read_bytes()
            return Source(path_text(file), uuid.uuid4().urn, len(data), data)
        status = file.stat()
        return Source(path_text(file), uri_of(file), status.st_size, file, mtime_ns=status.st_mtime_ns, named=named)
    except OSError:
        return Source(path_text(file), uri_of(file), 0, file, named=named)  # opening it reports the cause


def folder_uri(path: str, uri: str) -> str | None:
    """Return the URI of the run's folder for a row of `sources`, or None for a message that was in memory."""
    return None if uri.startswith("urn:") else uri_of(run_folder(remote_of(path) or Path(path)))


def run_folder(file: Place) -> Place:
    """Return the folder of a file's run, which lies above a profile's `plugins/profile` and a model's `variables`."""
    for each in FORMATS:
        if each.run_folder and (above := each.run_folder(file)):
            return above
    folder = file.parent
    if folder.parts[-3:-1] == ("plugins", "profile"):
        return folder.parent.parent.parent
    return folder.parent if folder.name == "variables" else folder


def _run_names(runs: dict[str, tuple[Place, int]]) -> dict[str, str]:
    """Name each folder by its trailing parts, lengthening names until no two folders share one."""
    lengths = {uri: length for uri, (_, length) in runs.items()}
    while True:
        sharing = defaultdict(list)
        for uri, (folder, _) in runs.items():
            sharing[Path(*folder.parts[-lengths[uri] :]).as_posix()].append(uri)
        clashing = [uri for uris in sharing.values() if len(uris) > 1 for uri in uris]
        if not any(lengths[uri] < len(runs[uri][0].parts) for uri in clashing):
            return {uri: path_text(name) for name, uris in sharing.items() for uri in uris}
        for uri in clashing:
            lengths[uri] += 1
