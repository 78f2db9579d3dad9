"""From what the user named to a list of sources, each with its run."""

import glob
import io
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeAlias

from tfstats_arrow.containers.checkpoint_files import leader_of, sources_of
from tfstats_arrow.containers.kinds import kind_named
from tfstats_arrow.errors import Error

DATASET_MARKER = "_tfstats.json"


class LiveMessage(Protocol):
    def SerializeToString(self) -> bytes: ...


Input: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | LiveMessage
Inputs: TypeAlias = Input | Iterable["Inputs"]


@dataclass(frozen=True)
class Source:
    """A file, or a message in memory."""

    path: str  # for people: always valid Unicode
    uri: str
    run: str
    size: int
    content: Path | bytes
    named: bool = True  # as opposed to found in a folder or by a glob
    kind: str | None = None  # known without a look at the content


@dataclass(frozen=True)
class Found:
    sources: list[Source]
    datasets: list[Path]
    described: str  # the inputs, for a message


def find(inputs: Inputs, *, run: str | None = None) -> Found:
    """List each file once, however many inputs reach it."""
    items = list(_flattened(inputs))
    if not items:
        raise Error("no input was given")
    sources: dict[str, Source] = {}
    datasets: dict[Path, None] = {}
    runs: dict[Path, int] = {}  # for each run folder, how many trailing parts make its name
    described = []
    for number, item in enumerate(items, 1):
        if not isinstance(item, str | os.PathLike):
            source = _in_memory(item, number)
            sources[source.uri] = source
            described.append(source.path)
            continue
        described.append(_shown(item))
        for path, named in _expand(os.fspath(item)):
            if (path / DATASET_MARKER).is_file():
                datasets[path.resolve()] = None
                continue
            root, files = (path, _walk(path)) if path.is_dir() else (path.parent, iter([path]))
            named &= not path.is_dir()
            for file in (leader for one in files for leader in sources_of(one, named=named)):
                source = _on_disk(file, named)
                if source.named or source.uri not in sources:
                    sources[source.uri] = source
                    folder = _run_folder(file)
                    runs.setdefault(folder, max(1, len(folder.parts) - len(root.parts)))

    names = _run_names(runs)
    for uri, source in sources.items():
        own = names[_run_folder(Path(source.content))] if isinstance(source.content, Path) else source.run
        sources[uri] = replace(source, run=own if run is None else run)
    return Found(list(sources.values()), list(datasets), ", ".join(described[:3] + ["..."] * (len(items) > 3)))


def _flattened(inputs: object) -> Iterator[object]:
    if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | bytearray | memoryview | io.IOBase):
        for item in inputs:
            yield from _flattened(item)
    else:
        yield inputs


def _shown(path: str | os.PathLike[str]) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _in_memory(item: object, number: int) -> Source:
    kind = None
    if isinstance(item, bytes | bytearray | memoryview):
        label, data = "bytes", bytes(item)
    elif hasattr(item, "SerializeToString") and hasattr(item, "DESCRIPTOR"):
        label, data = item.DESCRIPTOR.name, item.SerializeToString()
        kind = kind_named(label).name
    else:
        raise Error(f"cannot read a {type(item).__name__}: pass a path, bytes or a protobuf message")
    return Source(f"<{label} {number}>", f"urn:uuid:{uuid.uuid4()}", "memory", len(data), data, kind=kind)


def _on_disk(file: Path, named: bool) -> Source:
    try:
        if file.exists() and not file.is_file():  # a pipe can be read only once
            data = file.read_bytes()
            return Source(_shown(file), f"urn:uuid:{uuid.uuid4()}", "memory", len(data), data)
        size = file.stat().st_size
    except OSError:
        size = 0  # opening it reports the cause
    return Source(_shown(file), Path(os.path.realpath(file)).as_uri(), "", size, file, named)


def _expand(name: str) -> Iterator[tuple[Path, bool]]:
    """Yield absolute paths, and whether each was named outright. A real name wins over a glob."""
    if re.match(r"\w\w+://", name):
        raise Error("URLs are not supported; copy the files to a local folder", name)
    expanded = name if os.path.lexists(name) else os.path.expanduser(name)  # noqa: PTH111
    if not os.path.lexists(expanded) and (leader := leader_of(Path(expanded))):
        expanded = str(leader)
    literal = os.path.lexists(expanded)
    is_pattern = glob.escape(expanded) != expanded
    matches = [expanded] if literal else sorted(glob.glob(expanded, recursive=True), key=_natural)  # noqa: PTH207
    if not matches:
        raise Error("nothing matches this pattern" if is_pattern else "no such file or folder", _shown(name))
    for match in matches:
        path = Path(match).absolute()
        # Links keep the names that the user gave them, unless `..` has to step out of one.
        yield path.resolve() if ".." in path.parts else path, literal


def _natural(name: str) -> list[str | int]:
    """Sorts step_2 before step_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def _walk(root: Path) -> Iterator[Path]:
    """The files under `root`. Hidden folders and datasets tend to repeat them, so those are left out."""
    seen, pending = set(), [root]
    while pending:
        folder = pending.pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: _natural(entry.name))
        except OSError:
            yield folder  # opening it reports the cause
            continue
        if any(entry.name == DATASET_MARKER for entry in entries):
            continue
        folders = []
        for entry in entries:
            if os.path.isfile(entry):  # noqa: PTH113
                yield Path(entry)
            elif os.path.isdir(entry) and not entry.name.startswith("."):  # noqa: PTH112
                folders.append(Path(entry))
        pending += reversed(folders)


def _run_folder(file: Path) -> Path:
    folder = file.parent
    if folder.parts[-3:-1] == ("plugins", "profile"):
        return folder.parents[2]
    return folder.parent if folder.name == "variables" else folder


def _run_names(lengths: dict[Path, int]) -> dict[Path, str]:
    """Name each folder by its trailing parts, lengthening names until no two folders share one."""
    while True:
        sharing = defaultdict(list)
        for folder, length in lengths.items():
            sharing[Path(*folder.parts[-length:]).as_posix()].append(folder)
        clashing = [folder for folders in sharing.values() if len(folders) > 1 for folder in folders]
        if not clashing:
            return {folders[0]: _shown(name) for name, folders in sharing.items()}
        for folder in clashing:
            lengths[folder] += 1
