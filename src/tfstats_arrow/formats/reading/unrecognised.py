"""Decides what to report about a file of no known kind. A folder holds all sorts, so most go unmentioned.

The decision depends on the file's folder, and not on the order of reading, so that an export reports the same.
"""

import re
from collections import defaultdict
from contextlib import suppress
from functools import cache

from tfstats_arrow.decode.files import foreign
from tfstats_arrow.decode.files.remote import Place, children
from tfstats_arrow.decode.files.window import UnreadableError, open_window
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats import FORMATS, KINDS
from tfstats_arrow.formats.format import Head
from tfstats_arrow.formats.reading.detect import HEAD_BYTES, detect

_USUAL_NAMES = re.compile("|".join(each.usual_names for each in FORMATS if each.usual_names))
_PLACEHOLDER = ".profile-empty"  # ends the name of an event file that only makes TensorBoard list a profile's run


class UnrecognisedFiles:
    """Reports the unrecognised files of one read. It lists each folder once."""

    def __init__(self) -> None:
        self._series_in, self._is_foreign = cache(_series_in), cache(_is_foreign)

    def problem_with(self, head: Head, failure: str | None, *, named: bool) -> Problem | None:
        """Return the problem to report for a file, or None. `failure` says why its head was cut short, if it was."""
        has_usual_name = bool(_USUAL_NAMES.search(head.name)) and not head.name.endswith(_PLACEHOLDER)
        is_foreign = foreign.is_model_or_trace(head.data, head.name)
        if not (named or has_usual_name or is_foreign):
            return None
        message = failure or foreign.describe(head.data, head.name)
        is_reserved = any(kind.reserved_name and kind.reserved_name in head.name for kind in KINDS.values())
        if named or (has_usual_name and (is_reserved or failure or not head.data)):
            return Problem("unrecognised", message)
        if is_foreign and not isinstance(head.content, bytes | None):
            with suppress(OSError):
                series = self._series_of(head.content)
                if next(filter(self._is_foreign, series), head.content) != head.content:
                    return None  # the note on the first file covers the series
                message += f" (one of {len(series):,} named alike)" if len(series) > 1 else ""
        return Problem("unrecognised", message, severity="note")

    def _series_of(self, file: Place) -> list[Place]:
        """Return the files that are numbered like this one."""
        return self._series_in(file.parent).get(_series_name(file.name), [])


def _is_foreign(file: Place) -> bool:
    """Return True if the file is a model or a trace that tfstats does not read."""
    with suppress(OSError, UnreadableError):
        if file.is_file():
            with open_window(file) as window:
                head = Head(window.peek(HEAD_BYTES), file.name, file)
                return foreign.is_model_or_trace(head.data, head.name) and not detect(head)
    return False


def _series_in(folder: Place) -> dict[str, list[Place]]:
    """Group a folder's entries by their series name, with the lowest number first."""
    series = defaultdict(list)
    for entry in sorted(children(folder), key=lambda entry: (len(entry.name), entry.name)):
        series[_series_name(entry.name)].append(entry)
    return series


def _series_name(name: str) -> str:
    """Return the name that `epoch_01.pt` shares with `epoch_02.pt`. All the debugger's files share one too."""
    return foreign.DEBUGGER_NAME if re.search(foreign.DEBUGGER_NAME, name) else re.sub(r"\d+", "0", name)
