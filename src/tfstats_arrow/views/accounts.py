"""This module splits the difference between two accounts of the wall clock into parts that add up to it.

A sample is a step in a diff, and a whole run in a trend.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.xspace.known_names import JIT_CALL
from tfstats_arrow.views.moved_lines import DEFINITION, Contents, Line, alike, moved

By = Literal["line", "node", "op", "layer"]  # what the time of the ops is split by
Key = tuple[str, object]  # a part's subject, and what tells it from the others

# The entries of an account, from rows like those of `shared_accounts` that have a `sample`. A line's number means
# something only within its run.
ENTRIES = """
    SELECT if(source_line IS NULL, NULL, run) AS run, cause, reason, function, source_file, source_line, is_op,
           if(is_op, {name}, name) AS name, op, list(sample) AS samples, list(ns::DOUBLE) AS times
    FROM {rows} GROUP BY ALL ORDER BY 1, 2, 3, 4, 5, 6, 7, 8, 9"""
NAMES: dict[By, str] = {
    "line": "coalesce(shared_lasting_name(name, op), '')",
    "node": "coalesce(shared_lasting_name(name, op), '')",
    "op": "coalesce(op, '(unknown)')",
    "layer": "coalesce(layer_of(name), '(in no layer)')",
}
ACTIVITIES = {
    "op": "ops that cannot be named",
    "python": "the host",
    "callback": "a callback",
    "loader": "waiting for input",
    "checkpoint": "saving a checkpoint",
    "evaluation": "an evaluation",
    "gc": "garbage collection",
    "eager": "running op by op",
    "nnx": "nnx.jit's overhead",
    "device_put": "copying to the device",
    "dispatch": "the framework's overhead",
    "donation": "copying undonated arguments",
    "compile": "compiling",
    "idle": "waiting for another device",
    "launch": "launching ops",
    "transfer": "waiting for transfers",
    "collective": "waiting for collectives",
    "unknown": "time whose events were lost",
}
BY_FUNCTION = ("python", "callback", "loader")  # for any other reason, one fix removes the time at all its places
_WITH_THEIR_OPS = ("evaluation", "eager", "donation")


class Entry(NamedTuple):
    """What a stretch of the wall clock went to."""

    run: str | None
    cause: str
    reason: str
    function: str | None
    source_file: str | None
    source_line: int | None
    is_op: bool
    name: str | None
    op: str | None

    @property
    def line(self) -> Line | None:
        return (
            Line(self.function, self.source_file, self.source_line) if self.source_file and self.source_line else None
        )

    @property
    def kind(self) -> str:
        """Return what a line's op does. JAX's name of one ends in its primitive."""
        return (self.name or "").rpartition("/")[2]


class Account:
    """The time of each entry in each sample."""

    def __init__(self, rows: pa.Table, size: int = 0) -> None:
        """Take the rows of `ENTRIES`, whose samples are numbered from 0. There are at least `size` of them."""
        self.entries = [Entry(*row) for row in zip(*(rows[name].to_pylist() for name in Entry._fields), strict=True)]
        self._counts = pc.list_value_length(rows["samples"]).to_numpy()
        self._samples, self._times = (pc.list_flatten(rows[name]).to_numpy() for name in ("samples", "times"))
        self.size = max(size, int(self._samples.max(initial=-1)) + 1)
        owners = np.repeat(np.arange(len(rows)), self._counts)
        self.means: list[float] = (np.bincount(owners, self._times, len(rows)) / max(self.size, 1)).tolist()

    def times(self, rows: Iterable[int] | None = None) -> Vector:
        """Return the time in each sample of the entries with these numbers, or of all."""
        chosen = np.full(len(self.entries), rows is None)
        chosen[list(rows or [])] = True
        among = np.repeat(chosen, self._counts)
        return np.bincount(self._samples[among], self._times[among], self.size)

    def is_mostly(self, reason: str) -> bool:
        own = sum(ns for entry, ns in zip(self.entries, self.means, strict=True) if entry.reason == reason)
        return 2 * own > sum(self.means)


@dataclass
class Part:
    """A line, node, op type, layer or activity, with its mean time on each side."""

    subject: str
    name: str = ""
    reason: str = ""
    line: Line | None = None  # in the new code, unless only the old code has it
    op: str | None = None
    mostly: str | None = None  # the op of a line, or the call of a function, that has most of the change
    alike: Sequence[int] = ()  # for a new line, the numbers of it and of the lines next to it that run the same ops
    old_ns: float = 0
    new_ns: float = 0
    rows: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))  # its entries in each account

    @property
    def delta(self) -> float:
        return self.new_ns - self.old_ns


class Difference:
    """Two accounts, split into the same parts. Lines are matched across edits, and have the numbers of the last run."""

    def __init__(self, old: Account, new: Account, by: By, last_run: str | None = None) -> None:
        """Split the accounts. `last_run` picks the new run that numbers the lines, where there are several."""
        self.sides = old, new
        has_lines = all(any(entry.is_op and entry.line for entry in side.entries) for side in self.sides)
        self._by = "node" if by == "line" and not has_lines else by
        # Where both sides run op by op, that is the program, and the question is which of its ops changed.
        self._with_ops = {
            each for each in _WITH_THEIR_OPS if by == "line" and not (old.is_mostly(each) and new.is_mostly(each))
        }
        self._moved, self._last = _moved_lines(self.sides, last_run)
        self.parts: dict[Key, Part] = {}
        for number, side in enumerate(self.sides):
            for row, entry in enumerate(side.entries):
                key = self.key(number, entry)
                self.parts.setdefault(key, Part(key[0])).rows[number].append(row)
        for part in self.parts.values():
            self._describe(part)

    def times(self, part: Part) -> tuple[Vector, Vector]:
        """Return a part's time in each sample of the old side, and of the new one."""
        return self.sides[0].times(part.rows[0]), self.sides[1].times(part.rows[1])

    def key(self, side: int, entry: Entry) -> Key:
        """Return the key of the part that an entry of the old side (0) or the new one (1) belongs to."""
        if entry.is_op and entry.reason not in self._with_ops:
            if self._by == "line":
                return ("line", self._place(side, entry)) if entry.line else ("node", entry.name)
            return self._by, entry.name
        if entry.reason in BY_FUNCTION:
            return "activity", (entry.reason, self._place(side, entry) or entry.name)
        return "activity", entry.reason

    def _place(self, side: int, entry: Entry) -> tuple[Line, bool] | None:
        """Return an entry's line in the last run, and True. If that run lacks the line, return its own, and False."""
        if not (line := entry.line):
            return None
        found = self._moved.get((side, entry.run, entry.is_op), {}).get(line)
        return (found, True) if found else (line, False)

    def _describe(self, part: Part) -> None:
        """Set a part's times, and name it after the place that has most of its change."""
        moves: dict[tuple[Line | None, bool], list[tuple[Entry, float]]] = defaultdict(list)
        for number, side in enumerate(self.sides):
            for row in part.rows[number]:
                entry, place = side.entries[row], self._place(number, side.entries[row])
                moves[place[0] if place else None, entry.is_op].append((entry, (2 * number - 1) * side.means[row]))
        part.old_ns, part.new_ns = (
            sum(side.means[row] for row in rows) for side, rows in zip(self.sides, part.rows, strict=True)
        )
        sign = -1 if part.delta < 0 else 1

        def rank(place: tuple[Line | None, bool]) -> tuple[bool, float]:
            # The function that calls an evaluation says more than a line of the model that it runs.
            return bool(place[0]) and not place[1], sign * sum(ns for _, ns in moves[place])

        lead = max(moves, key=rank) if len(moves) > 1 else next(iter(moves))
        if moves[lead][0][0].reason == "compile":  # the model's functions run while it is traced, and are not to blame
            calls = [
                place
                for place, own in moves.items()
                if 4 * sign * sum(ns for each, ns in own if JIT_CALL.match(each.name or "")) >= abs(part.delta)
            ]
            lead = max(calls, key=rank, default=(None, False))
            moves.setdefault(lead, [(Entry(None, "compile", "compile", None, None, None, False, None, None), 0)])
        entry, ns = _largest(moves[lead], sign)
        part.reason, part.op = entry.reason, entry.op
        part.line = lead[0] if part.subject not in ("op", "layer") else None
        if part.subject == "activity":
            where = part.line or (entry.name if entry.reason in BY_FUNCTION else None)
            words = ACTIVITIES.get(entry.reason, entry.reason)
            part.name = words if not where else str(where) if entry.reason == "python" else f"{words} in {where}"
        else:
            part.alike = (
                alike(part.line, self._last) if part.subject == "line" and part.line and not part.old_ns else ()
            )
            part.name = str(part.line if part.subject == "line" else entry.name)
        if part.line and entry.name != part.name and 2 * abs(ns) >= abs(part.delta):
            part.mostly = entry.kind if entry.is_op else entry.name


def _largest(moves: Sequence[tuple[Entry, float]], sign: int) -> tuple[Entry, float]:
    """Return an entry with the name whose time moved most in this direction, and by how much."""
    if len(moves) <= 2 and moves[0][0].name == moves[-1][0].name:  # most parts are a single node
        return moves[-1][0], sum(ns for _, ns in moves)
    sums: dict[str | None, float] = defaultdict(float)
    for entry, ns in moves:
        sums[entry.name] += ns
    name = max(sums, key=lambda name: sign * sums[name])
    return next(entry for entry, _ in reversed(moves) if entry.name == name), sums[name]


def _moved_lines(
    sides: Sequence[Account], last_run: str | None
) -> tuple[dict[tuple[int, str | None, bool], dict[Line, Line]], Contents]:
    """Return where each run's lines are in the last run, for ops and for the host apart, and that run's own ops."""
    contents: dict[tuple[int, str | None, bool], dict[Line, set[str]]] = defaultdict(lambda: defaultdict(set))
    for number, side in enumerate(sides):
        for entry in side.entries:
            if line := entry.line:
                contents[number, entry.run, entry.is_op][line].update(
                    [entry.kind] if entry.is_op else [DEFINITION, entry.name or DEFINITION]
                )
    frozen = {key: {line: frozenset(kinds) for line, kinds in lines.items()} for key, lines in contents.items()}
    last = {
        key[2]: lines for key, lines in sorted(frozen.items(), key=lambda item: (item[0][0], item[0][1] == last_run))
    }
    return {key: moved(lines, last[key[2]]) for key, lines in frozen.items()}, last.get(True, {})
