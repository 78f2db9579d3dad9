"""What to say of a file of no known kind. A folder holds all sorts, so most are not worth a word.

Whether a file is mentioned depends on its folder, and not on the order of reading, so that an export says the same.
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
# The files that can speak for an Orbax checkpoint. Earlier releases lack the first, or the first two.
_ORBAX_FILES = (foreign.ORBAX_MARKER, "_METADATA", "manifest.ocdbt")
_ORBAX_DEPTH = 3  # as in STEP/ITEM/ocdbt.process_0


class PassingOver:
    def __init__(self) -> None:
        self._series_in, self._is_foreign = cache(_series_in), cache(_is_foreign)

    def problem_with(self, head: Head, failure: str | None, *, named: bool) -> Problem | None:
        """`failure` is why the file could not be read to the end of its head, if so."""
        has_usual_name = bool(_USUAL_NAMES.search(head.name))
        is_foreign = foreign.is_model_or_trace(head.data, head.name)
        if not (named or has_usual_name or is_foreign):
            return None
        message = failure or foreign.describe(head.data, head.name)
        is_reserved = any(kind.reserved_name and kind.reserved_name in head.name for kind in KINDS.values())
        if named or (has_usual_name and (is_reserved or failure or not head.data)):
            return Problem("unrecognised", message)
        count = 1
        if is_foreign and not isinstance(head.content, bytes | None):
            with suppress(OSError):
                count = self._stands_for(head.content)
        if count > 1:
            message += f" (one of {count:,} named alike)"
        return Problem("unrecognised", message, severity="note") if count else None

    def _stands_for(self, file: Place) -> int:
        """How many models or traces a note on this file stands for. 0 if the note on another covers it."""
        if file.name not in _ORBAX_FILES:
            series = self._series_in(file.parent).get(_series_name(file.name), [])
        elif _leads_orbax_checkpoint(file):
            steps = self._series_in(file.parent.parent).get(_series_name(file.parent.name), [])
            series = [folder / file.name for folder in steps]
        else:
            return 0
        first = next(filter(self._is_foreign, series), None)
        if first is None:
            return 1
        return len(series) if first == file else 0


def _is_foreign(file: Place) -> bool:
    with suppress(OSError, UnreadableError):
        if file.is_file():
            with open_window(file) as window:
                head = Head(window.peek(HEAD_BYTES), file.name, file)
                return foreign.is_model_or_trace(head.data, head.name) and not detect(head)
    return False


def _leads_orbax_checkpoint(file: Place) -> bool:
    better_names = _ORBAX_FILES[: _ORBAX_FILES.index(file.name)]
    if any(file.with_name(name).is_file() for name in better_names):
        return False
    folder = file.parent
    for _ in range(_ORBAX_DEPTH - 1):
        folder = folder.parent
        if folder != file.parent and any((folder / name).is_file() for name in _ORBAX_FILES):
            return False
    return True


def _series_in(folder: Place) -> dict[str, list[Place]]:
    """A folder's entries, by the name that they share. The lowest number comes first."""
    series = defaultdict(list)
    for entry in sorted(children(folder), key=lambda entry: (len(entry.name), entry.name)):
        series[_series_name(entry.name)].append(entry)
    return series


def _series_name(name: str) -> str:
    """The same for `epoch_01.h5` and `epoch_02.h5`, for a model's shards, and for the debugger's files."""
    return foreign.DEBUGGER_NAME if re.search(foreign.DEBUGGER_NAME, name) else re.sub(r"\d+", "0", name)
