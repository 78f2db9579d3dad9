"""This module knows the files that `--xla_dump_to` writes, and picks the one that stands for each program."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.files.window import UnreadableError, open_window
from tfstats_arrow.errors import MalformedError

BUFFER_FILES = ("-buffer-assignment.txt", "-live-range.txt")
_MODULE = re.compile(r"(?:[^.]*\.)*?module_\d+\.[^.]*")  # it can have a time stamp before it
_PROGRAM = re.compile(r".*(?:\.|pu_)(?:before|after)_.*\.(txt|hlo\.pb)(\.gz)?")
_REPORT = re.compile(r".*-(buffer-assignment|live-range|memory-usage-report)[\w-]*\.txt(\.gz)?")
_STALE_NS = 60 * 10**9
# A later stage matches more of these.
_STAGES = (r"(?<!\.before_optimizations)$", "after_(optimizations|codegen)[^.]*$", "after_optimizations$")


def left_out(files: Collection[Place]) -> set[Place]:
    """Return all files of a dump but the most finished form of each program, so that a program counts once."""
    modules = defaultdict(list)
    for file in files:
        holder = file.parent if _MODULE.fullmatch(file.parent.name) else file  # JAX adds a folder with its StableHLO
        if module := _MODULE.match(holder.name):
            modules[holder.parent, module[0]].append(file)
    others = set()
    for own in modules.values():
        if programs := [file for file in own if _PROGRAM.fullmatch(file.name) and not _REPORT.fullmatch(file.name)]:
            others |= {*own} - {_best(programs)}
    return others


def _best(programs: list[Place]) -> Place:
    """Return a program's most finished file. A proto that is much older than its text is left from an earlier dump."""
    *others, best = sorted(programs, key=_rank)
    if others and _rank(others[-1])[:2] == _rank(best)[:2]:
        with suppress(OSError, TypeError):  # reading it tells what is wrong; a bucket may give no times
            return others[-1] if others[-1].stat().st_mtime_ns - best.stat().st_mtime_ns > _STALE_NS else best
    return best


def _rank(file: Place) -> tuple[int, str, bool, bool]:
    """Return the key that puts the final stage last, after the passes by their numbers. A proto beats its text."""
    stem = re.sub(r"\.(txt|hlo\.pb)(\.gz)?$", "", file.name)
    stage = sum(bool(re.search(pattern, stem)) for pattern in _STAGES)
    return stage, stem, ".hlo.pb" in file.name, not file.name.endswith(".gz")


def leader_name(shard: str) -> str | None:
    """Return the name of the program's text that a file of buffers belongs to, or None for any other name."""
    return next((f"{shard.removesuffix(suffix)}.txt" for suffix in BUFFER_FILES if shard.endswith(suffix)), None)


def files_for(file: Place, named: bool) -> list[Place]:
    """Return the program's text for a file of its buffers, or else the file itself."""
    name = leader_name(file.name)
    return [file.with_name(name) if name and file.with_name(name).is_file() else file]


def beside(text: Place, suffix: str) -> Place:
    """Return the side file of a program's text. Either of them can be gzipped."""
    plain = text.with_name(text.name.removesuffix(".gz").removesuffix(".txt") + suffix)
    zipped = plain.with_name(f"{plain.name}.gz")
    return zipped if not plain.is_file() and zipped.is_file() else plain


def unoptimised(file: Place) -> Place:
    return file.with_name(re.sub(r"(sm_\d+\.)?[^.]*after_optimizations(?=\.)", "before_optimizations", file.name))


def content_of(file: Place) -> bytes | None:
    """Return the bytes of a side file, or None if it is not there. Raise MalformedError if it cannot be read."""
    if not file.is_file():
        return None
    try:
        with open_window(file) as window:
            return bytes(window.rest())
    except UnreadableError as error:
        raise MalformedError(str(error)) from None
