"""This module finds where each line of a program went in a later version of it, from what the lines run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product
from pathlib import PureWindowsPath
from typing import NamedTuple

DEFINITION = "def"  # stands for a function on the host, beside what it calls, as the tracer tells only its first line
_EDITED = 0.05  # what it is worth to pair two lines that have no op in common


class Line(NamedTuple):
    """A place in the user's code."""

    function: str | None
    source_file: str
    source_line: int

    @property
    def file_name(self) -> str:
        """Return the file without its folders, which differ from one checkout to the next."""
        return PureWindowsPath(self.source_file).name  # it splits at either slash

    def __str__(self) -> str:
        line = f"{self.file_name}:{self.source_line}"
        return f"{self.function} ({line})" if self.function else line


Contents = Mapping[Line, frozenset[str]]  # the kinds of op that each line runs


def moved(old: Contents, new: Contents) -> dict[Line, Line]:
    """Return the new place of each old line that is still there, as it was or edited.

    Functions are paired by their file and name. Those that are left may have moved to another file, or been renamed.
    """
    before, after = _by_function(old), _by_function(new)
    found: dict[Line, Line] = {}
    for identity in (
        lambda lines, _: (lines[0].file_name, lines[0].function),
        lambda lines, _: lines[0].function,
        lambda lines, runs: tuple(runs[line] if runs[line] != {DEFINITION} else line[1:] for line in lines),
    ):
        unpaired = defaultdict(list)
        for lines in after:
            unpaired[identity(lines, new)].append(lines)
        for lines in list(before):
            if others := unpaired[identity(lines, old)]:
                found.update(_aligned(lines, others[0], old, new))
                before.remove(lines)
                after.remove(others.pop(0))
    return found


def _by_function(contents: Contents) -> list[list[Line]]:
    functions = defaultdict(list)
    for line in sorted(contents, key=lambda line: (line.source_file, line.source_line, line.function or "")):
        functions[line.file_name, line.function].append(line)
    return list(functions.values())


def _aligned(
    before: Sequence[Line], after: Sequence[Line], old: Contents, new: Contents
) -> Iterator[tuple[Line, Line]]:
    """Pair the lines of one function in their order, so that the pairs have as many kinds of op in common as can be."""
    if [old[line] for line in before] == [new[line] for line in after]:
        yield from zip(before, after, strict=True)
        return
    gains = [[_EDITED + len(old[one] & new[other]) / len(old[one] | new[other]) for other in after] for one in before]
    best = [[0.0] * (len(after) + 1) for _ in range(len(before) + 1)]  # for the lines from each two places on
    for row, column in product(reversed(range(len(before))), reversed(range(len(after)))):
        paired = gains[row][column] + best[row + 1][column + 1]
        best[row][column] = max(paired, best[row + 1][column], best[row][column + 1])
    row = column = 0
    while row < len(before) and column < len(after):
        if best[row][column] == gains[row][column] + best[row + 1][column + 1]:
            yield before[row], after[column]
            row, column = row + 1, column + 1
        elif best[row][column] == best[row + 1][column]:
            row += 1
        else:
            column += 1


def alike(line: Line, contents: Contents) -> list[int]:
    """Return the numbers of a line and of those next to it that run the same ops. Any of them may be the new one."""
    own = sorted(other for other in contents if other[:2] == line[:2])
    stretches = (list(stretch) for _, stretch in groupby(own, contents.get))
    return next(([each.source_line for each in stretch] for stretch in stretches if line in stretch), [])
