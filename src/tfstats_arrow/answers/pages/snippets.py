"""This module turns a block's query or Python into something that a reader of the report can run as it stands."""

import os
import re
import shlex
from pathlib import Path

from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.reading.sources import ReadCall

_MOST_PARTS = 3  # of a path that is far from both the report and the current folder


class Snippets:
    """The code that opens a report's files again. A report is passed on, so its paths are relative."""

    def __init__(self, db: Engine, baseline: Engine | None, destination: Path | None) -> None:
        readings = {"db": db.read_call} | ({"baseline": baseline.read_call} if baseline else {})
        local = [path for each in readings.values() if each for path in map(Path, each.paths) if path.is_absolute()]
        relative, self.how_to_run = _relative(local, destination)
        self._readings = {
            name: each and each._replace(paths=[relative.get(Path(path), path) for path in each.paths])
            for name, each in readings.items()
        }
        if not all(readings.values()):
            self.how_to_run = "Some of its input was in memory, so run the code where that is open."

    def complete(self, code: str, language: str) -> str:
        """Return a shell command for a query, and a whole program for Python. Neither shortens what it prints."""
        reading = self._readings["db"]
        if language == "SQL" and reading:
            quoted = shlex.quote(code) if re.search(r'["$`\\!]', code) else f'"{code}"'
            return f"tfstats sql {quoted} {shlex.join([*reading.paths, *_flags(reading)])} --format csv"
        code = f"db.sql({code!r}).df()" if language == "SQL" else code
        lines = [_opening(name, each) for name, each in self._readings.items()]
        if code.startswith("tfs.diff(tfs.read(*paths"):
            lines = [f"paths = {reading.paths!r}" if reading else "# paths are the files of the runs"]
        return "\n".join(["import tfstats_arrow as tfs", "", *lines, f"print({code}.to_string(index=False))"])


def _relative(paths: list[Path], destination: Path | None) -> tuple[dict[Path, str], str]:
    """Return each path from a folder near them all, and a sentence that says which folder that is."""
    folders = {Path.cwd(): "the folder that the report was made in"}
    if destination:
        folders.setdefault(destination.parent, "this file's folder")
    holders = [folder for folder in folders if all(path.is_relative_to(folder) for path in paths)]
    # From a folder that shares only the root with a path, the way there would spell all of it.
    neighbours = [folder for folder in folders if all(path.parts[:2] == folder.parts[:2] for path in paths)]
    for folder in (each for each in [*holders, *neighbours] if each != each.parent):
        return {path: os.path.relpath(path, folder) for path in paths}, f"Run the code in {folders[folder]}."
    for count in range(1, _MOST_PARTS + 1):
        ends = {path: str(Path(*path.parts[1:][-count:])) for path in paths}
        if len(set(ends.values())) == len(ends):
            break
    return ends, "Run the code in a folder that holds the files which it names."


def _opening(name: str, reading: ReadCall | None) -> str:
    if not reading:
        return f"# {name} is the open Database"
    options = [f"{option}={value!r}" for option, value in reading.options.items()]
    return f"{name} = tfs.read({', '.join([*map(repr, reading.paths), *options])})"


def _flags(reading: ReadCall) -> list[str]:
    options = reading.options.items()
    return [f"--{name}={one}" for name, value in options for one in ([value] if isinstance(value, str) else value)]
