"""Tells the profiler's JSON from other Chrome traces, and finds the files beside it that hold the same recording."""

import re
from contextlib import suppress

from tfstats_arrow.decode.files.remote import Place, children
from tfstats_arrow.decode.files.window import UnreadableError, open_window
from tfstats_arrow.decode.text import as_text

USUAL_NAME = r"trace\.json(\.gz)?$"
# The names of one host's recording, the most complete first.
_SUFFIXES = (".xplane.pb", ".xplane.pb.gz", ".trace.json.gz", ".trace.json")
# JAX's copy for Perfetto, and a file that has lost its host's name. Either can be of any host in its folder.
_HOSTLESS_NAMES = ("trace.json.gz", "trace.json", "perfetto_trace.json.gz", "perfetto_trace.json")
_START = re.compile(r"\s*\{")
_MARKS = [
    re.compile(pattern)
    for pattern in (r'"name"\s*:\s*"/(host:CPU|device:[A-Z]+:\d+)[^"]*"', '"process_sort_index"', '"traceEvents"')
]
_HEAD_BYTES = 1 << 16


def is_trace_json(head: memoryview) -> bool:
    """Return True if the JSON begins by naming its processes after the planes of a profile."""
    text = as_text(head, "replace")
    return bool(_START.match(text)) and all(mark.search(text) for mark in _MARKS)


def host_in(name: str) -> str | None:
    """Return the host in the file name of a profile or of its JSON, or None."""
    return next((name.removesuffix(suffix) for suffix in _SUFFIXES if name.endswith(suffix)), None)


def hosts_beside(file: Place) -> set[str]:
    """Return the hosts that have a recording in this file's run.

    Hosts that begin in different seconds write to different folders, so those are searched too.
    """
    with suppress(OSError):
        in_logs = file.parent.parts[-3:-1] == ("plugins", "profile")
        folders = [each for each in children(file.parent.parent) if each.is_dir()] if in_logs else [file.parent]
        return {host for folder in folders for other in children(folder) if (host := host_in(other.name))}
    return set()


def repeats(name: str, other: str) -> bool:
    """Return True if the JSON of this name is a copy of the `other` file in its folder, or of a part of it."""
    if name in _HOSTLESS_NAMES:
        return host_in(other) is not None or other in _HOSTLESS_NAMES[: _HOSTLESS_NAMES.index(name)]
    return other in _better_names(name)


def best_copy(file: Place, named: bool) -> list[Place]:
    """Return the most complete file in the folder that holds this file's recording.

    It is read instead even if this file was named, so that a recording counts once however it is reached.
    """
    if not re.search(USUAL_NAME, file.name):
        return [file]
    with suppress(OSError, UnreadableError):
        if file.name in _HOSTLESS_NAMES:
            others = sorted((each for each in children(file.parent) if repeats(file.name, each.name)), key=str)
        else:
            others = [file.with_name(name) for name in _better_names(file.name)]
        better = next((other for other in others if other.is_file() and other.stat().st_size), None)
        if better and file.is_file():
            with open_window(file) as window:
                if is_trace_json(window.peek(_HEAD_BYTES)):
                    return best_copy(better, named)
    return [file]


def _better_names(name: str) -> list[str]:
    if (host := host_in(name)) is None:
        return []
    return [host + suffix for suffix in _SUFFIXES[: _SUFFIXES.index(name.removeprefix(host))]]
