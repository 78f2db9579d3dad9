"""Collects the problems of a read, and turns them into rows, warnings or an error."""

import warnings

from tfstats_arrow.errors import Error, InputWarning, Problem
from tfstats_arrow.formats.rows.output import Origin, Output
from tfstats_arrow.schema.inputs import PROBLEMS

_MAX_WARNINGS = 10


class Problems:
    """The problems of one read. If it is strict, the first damage raises an Error."""

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._rows: list[tuple[Origin, Problem]] = []
        self._noted: set[tuple[int, str]] = set()
        self._damage: list[Error] = []

    def add(self, origin: Origin, problem: Problem) -> None:
        if problem.severity == "damage":
            error = Error(problem.message, origin.path, problem.offset)
            if self._strict:
                raise error
            self._damage.append(error)
        elif (origin.source_id, problem.message) in self._noted:
            return  # a note tends to hold for every step of its source
        else:
            self._noted.add((origin.source_id, problem.message))
        self._rows.append((origin, problem))

    def first(self) -> Error | None:
        """Return the error that best explains why nothing could be read, or None if there was no problem."""
        if not self._damage:
            return next((Error(problem.message, origin.path) for origin, problem in self._rows), None)
        error, more = self._damage[0], len(self._damage) - 1
        return Error(f"{error.cause} (and {more} more problems)", error.path, error.offset) if more else error

    def flush(self, out: Output) -> None:
        """Add the problems that have been collected to the table `problems`."""
        rows = sorted(self._rows, key=lambda row: (row[0].source_id, row[1].offset or 0))
        out.add(
            PROBLEMS,
            source_id=[origin.source_id for origin, _ in rows],
            path=[origin.path for origin, _ in rows],
            offset_bytes=[problem.offset for _, problem in rows],
            length_bytes=[problem.length for _, problem in rows],
            severity=[problem.severity for _, problem in rows],
            kind=[problem.kind for _, problem in rows],
            message=[problem.message for _, problem in rows],
        )
        self._rows = []

    def forget_damage(self) -> None:
        """Keep the damage that has been found so far out of the warnings."""
        self._damage = []

    def warn(self, stacklevel: int) -> None:
        """Warn of the damage found since the last call. `stacklevel` counts from the caller."""
        damage, self._damage = self._damage, []
        messages = [str(error) for error in damage[:_MAX_WARNINGS]]
        if more := len(damage) - len(messages):
            messages.append(f"{more} more problems are in the table `problems`")
        for message in messages:
            warnings.warn(message, InputWarning, stacklevel=stacklevel + 1)
