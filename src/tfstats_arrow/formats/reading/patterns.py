"""Finds the runs that a user means by a name, a glob or a folder."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

from tfstats_arrow.decode.files.listing import natural_order, path_text
from tfstats_arrow.errors import Error

Patterns: TypeAlias = str | Iterable[str]
# When a pattern without a final slash also takes the runs in the folder of that name:
# always: in every case, as a path does
# picked: unless it is the name of a run, as for `--only`
# unmatched: only if it matches no run itself
# never: for a drop in which the user is not shown the runs first
Folders: TypeAlias = Literal["always", "picked", "unmatched", "never"]
_MOST_LISTED = 8


def patterns_in(only: Patterns) -> list[str]:
    patterns = list(only) if isinstance(only, Iterable) and not isinstance(only, str) else [only]
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise Error(f"`only` takes a run's name, a glob, or a list of at least one of them, and not {only!r}")
    return [path_text(pattern) for pattern in patterns]


def runs_named(
    patterns: Iterable[str], runs: Collection[str], place: str, *, folders: Folders = "picked", noun: str = "run"
) -> set[str]:
    """Return the runs that the patterns name. Each is a run, or else a folder or a glob, and has to match.

    A pattern that ends in a slash takes all the runs in that folder. `folders` says when one without a slash does too.
    """
    chosen: set[str] = set()
    for pattern in patterns:
        folder = pattern.removesuffix("/")
        if folder in runs or any(run.startswith(f"{folder}/") for run in runs):
            named, inside = {folder} & set(runs), {run for run in runs if run.startswith(f"{folder}/")}
        else:
            named = {run for run in runs if fnmatchcase(run, folder)}
            inside = {run for run in runs if fnmatchcase(run, f"{folder}/*")}
        takes_folder = {"always": True, "picked": pattern not in runs, "unmatched": not named, "never": False}[folders]
        if not (folder and (named or inside)):
            raise Error(f"no {noun} matches {pattern!r}; {_listed(runs)}", place)
        if not (named or takes_folder or pattern != folder):
            raise Error(f"no {noun} is named {pattern!r}; write {f'{folder}/'!r} for all {len(inside):,} in it", place)
        chosen |= named | inside if takes_folder or pattern != folder else named
    return chosen


def _listed(runs: Collection[str]) -> str:
    names = [repr(run) for run in sorted(runs, key=natural_order)]
    if len(names) > _MOST_LISTED:
        ends = [*names[: _MOST_LISTED // 2], "...", *names[-_MOST_LISTED // 2 :]]
        return f"the {len(names):,} runs are {', '.join(ends)}"
    if len(names) > 1:
        return f"the runs are {', '.join(names)}"
    return f"the only run is {names[0]}" if names else "there is none at all"
