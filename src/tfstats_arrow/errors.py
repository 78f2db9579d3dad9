"""The errors, warnings and problems that tfstats reports."""

import re
from dataclasses import dataclass
from typing import Literal


def printable(text: str) -> str:
    """Escape every character that could steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_traceback(message: str) -> str:
    """Return our own error out of a message of DuckDB's, which quotes the whole traceback if reading a file fails."""
    names = "|".join(each.__name__ for each in Error.__subclasses__())
    line = rf"(?m)^(?:tfstats_arrow[\w.]*\.)?(?:Error|{names}): (.*)"  # Python 3.13 puts the module before the name
    ours = re.search(line, message) if "Traceback (" in message else None
    return ours[1] if ours else message


class Error(Exception):
    """An operation failed. `path` and `offset` (in bytes) say where, if they are known."""

    def __init__(self, cause: str, path: str | None = None, offset: int | None = None) -> None:
        super().__init__(cause, path, offset)
        self.cause, self.path, self.offset = cause, path, offset

    def __str__(self) -> str:
        place = [self.path, None if self.offset is None else f"at byte {self.offset}"]
        return printable(": ".join(filter(None, [*place, self.cause])))


class InputWarning(UserWarning):
    """Part of the input was skipped or is in doubt. The `problems` table has the details."""


class MalformedError(Exception):
    """Some bytes break their format. The caller that knows the file turns this into a Problem."""

    def __init__(self, cause: str, offset: int | None = None) -> None:
        super().__init__(cause, offset)
        self.cause, self.offset = cause, offset


@dataclass(frozen=True)
class Problem:
    """A row of `problems`. Damage warns, and stops a strict read; a note does neither."""

    kind: str
    message: str
    offset: int | None = None
    length: int | None = None
    severity: Literal["damage", "note"] = "damage"
