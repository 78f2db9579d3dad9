"""This module finds where each line of a program went in a later version of it, from what the lines run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import PureWindowsPath
from typing import NamedTuple

DEFINITION = "def"  # what a function on the host runs, as Python's tracer tells only the line that defines it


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
        lambda lines, runs: tuple(runs[line] if DEFINITION not in runs[line] else line for line in lines),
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
    """Pair the lines of one function, as a diff of its text would."""
    matcher = SequenceMatcher(None, [old[line] for line in before], [new[line] for line in after], autojunk=False)
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        olds, news = before[start:end], list(after[new_start:new_end])
        if len(olds) == len(news):
            yield from zip(olds, news, strict=True)
            continue
        for line in olds:  # lines were put in or taken out here, so a pair has to have an op in common
            shared = [len(old[line] & new[other]) for other in news]
            if any(shared):
                yield line, news.pop(shared.index(max(shared)))
