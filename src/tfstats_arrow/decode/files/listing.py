"""Lists the files that a name, a pattern or a folder stands for."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tfstats_arrow.decode.files.remote import Place, Remote, remote_of
from tfstats_arrow.errors import Error

DATASET_MARKER = "_tfstats.json"
DATASET_RECORD = re.compile(r"_(?:ledger|spare)-[0-9a-f]{12}\.json")  # identifies a dataset that has lost its marker


def path_text(path: str | Place) -> str:
    """Return a path as valid Unicode, with any undecodable bytes escaped."""
    return os.fsencode(str(path)).decode(errors="backslashreplace")


def expand(name: str, file_named: Callable[[Place], Place | None]) -> Iterator[tuple[Place, bool]]:
    """Yield absolute paths, and whether each was named outright. A real name wins over a glob.

    `file_named` gives the file that is meant by a path that does not exist, such as a checkpoint's prefix.
    """

    def existing(place: Place) -> Place | None:
        return place if (os.path.lexists(place) if isinstance(place, Path) else place.exists()) else file_named(place)

    remote = remote_of(name)
    written = str(remote or name)
    matches: Sequence[Place]
    if place := existing(remote or Path(name)) or (not remote and existing(Path(os.path.expanduser(name)))):  # noqa: PTH111
        matches = [place]
    elif "\n" in name or "\0" in name:
        raise Error("no such file or folder; to read content, pass it as bytes", f"{path_text(written[:40])}...")
    elif remote:
        matches = list(_glob(remote_of(remote.access) or remote, remote.key.parts[1:]))
    else:
        matches = [*map(Path, glob.glob(os.path.expanduser(name), recursive=True))]  # noqa: PTH111, PTH207
    if not matches or not name:
        cause = "nothing matches this pattern" if glob.escape(written) != written else "no such file or folder"
        raise Error(cause, path_text(written))
    # Links come last, so that `latest` does not give its name to the run that it points to.
    for match in sorted(
        matches, key=lambda each: (isinstance(each, Path) and each.is_symlink(), natural_order(str(each)))
    ):
        if isinstance(match, Path):
            # Links keep the names that the user gave them, unless `..` has to step out of one.
            match = match.resolve() if ".." in match.parts else match.absolute()
        yield match, bool(place)


def walk(root: Place) -> Iterator[Place]:
    """Yield the files under `root`. Hidden folders and datasets tend to repeat them, so those are left out."""
    return _walk_local(root) if isinstance(root, Path) else _walk_remote(root)


def natural_order(name: str) -> list[str | int]:
    """Return a sort key that puts step_2 before step_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


def _glob(place: Remote, pattern: Sequence[str]) -> Iterator[Remote]:
    if not pattern:
        yield from filter(Remote.exists, [place])
    elif glob.escape(pattern[0]) == pattern[0]:
        yield from _glob(place / pattern[0], pattern[1:])
    elif place.is_dir():
        children = [child for child in place.iterdir() if child.name[0] != "." or pattern[0][0] == "."]
        if place in children:  # through a key with `//`, which no pattern reaches; opening it reports the cause
            yield from (file for file in place.iterdir(recursive=True) if file.odd_key)
            children = [child for child in children if child != place]
        if pattern[0] == "**":
            yield from _glob(place, pattern[1:])
        for child in children:
            if fnmatchcase(child.name, pattern[0]):
                yield from _glob(child, pattern if pattern[0] == "**" else pattern[1:])


def _walk_remote(root: Remote) -> Iterator[Remote]:
    files = [file for file in root.iterdir(recursive=True) if file.is_file()]
    datasets = {file.key.parent for file in files if file.name == DATASET_MARKER}
    for file in sorted(files, key=lambda file: ([*map(natural_order, file.parts[:-1])], natural_order(file.name))):
        hidden = any(part.startswith(".") and part != ".." for part in file.parts[len(root.parts) : -1])
        if not hidden and datasets.isdisjoint(file.key.parents):
            yield file


def _walk_local(root: Path) -> Iterator[Path]:
    """Yield the files under a local folder.

    Links to folders come last, so that `latest` does not give its name to the run that it points to.
    """
    seen, pending, links = set(), [root], list[Path]()
    while pending or links:
        folder = pending.pop() if pending else links.pop(0)
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: natural_order(entry.name))
        except OSError:
            yield folder  # opening it reports the cause
            continue
        if any(entry.name == DATASET_MARKER for entry in entries):
            continue
        folders: list[Path] = []
        for entry in entries:
            path = folder / entry.name
            if os.path.isfile(entry):  # noqa: PTH113
                yield path
            elif entry.name.startswith("."):
                continue
            elif not os.path.exists(entry):  # noqa: PTH110
                yield path  # a broken link: opening it reports the cause
            elif os.path.isdir(entry):  # noqa: PTH112
                (links if entry.is_symlink() else folders).append(path)
        pending += reversed(folders)
