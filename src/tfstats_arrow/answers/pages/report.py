"""This module arranges the sections of a report."""

import json
import os
import shlex
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from tfstats_arrow.answers.analyses import ANALYSES
from tfstats_arrow.answers.analyses.diff import sections as diff_sections
from tfstats_arrow.answers.analyses.diff.changes import Thresholds
from tfstats_arrow.answers.analyses.diff.compare import compare
from tfstats_arrow.answers.blocks.explorable import Timeline
from tfstats_arrow.answers.blocks.figure import Figure, short
from tfstats_arrow.answers.blocks.model import (
    Alarm,
    Block,
    Findings,
    Heading,
    Lack,
    Section,
    ShownTable,
    Verdict,
    is_empty,
)
from tfstats_arrow.answers.blocks.queries import has_several_runs
from tfstats_arrow.answers.blocks.units import counted, duration
from tfstats_arrow.answers.pages import problems, search
from tfstats_arrow.answers.pages.focus import Focus
from tfstats_arrow.answers.pages.verdict import verdict
from tfstats_arrow.answers.render.html import report_page
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.reading.sources import ReadCall
from tfstats_arrow.views.trend import is_history, key_runs

_MAX_FINDINGS, _MAX_RUNS = 10, 3
_CHART_BYTES = 1_200_000  # a further run is shown while those before it are below this, which keeps the file under 5 MB
_BUSIEST_RUNS = "SELECT run FROM node_totals GROUP BY run ORDER BY sum(work_ns) DESC NULLS LAST, run"
_COUNTS = """
    SELECT (SELECT sum(num_sources) FROM shared_run_times) AS file,
           (SELECT sum(num_steps) FROM shared_run_times) AS step,
           (SELECT count(DISTINCT device) FROM ops) AS device, (SELECT count(*) FROM ops) AS op,
           (SELECT count(*) FROM hlo_programs) AS program, (SELECT count(*) FROM graphs) AS graph,
           (SELECT count(*) FROM checkpoints) AS checkpoint, (SELECT count(*) FROM tensors) AS tensor"""
_HISTORY_COUNTS = "SELECT count(*) AS run, sum(num_sources) AS file, sum(num_steps) AS step FROM shared_run_times"
_MEDIAN = "SELECT min(typical_ns) FROM step_times HAVING count(DISTINCT series_id) = 1"

_Parts = dict[str, list[Block]]  # by the title of their section


class Snippets(NamedTuple):
    opening: str  # the Python that comes before each snippet
    command: str  # that runs a query
    how_to_run: str


def snippets(db: Engine, baseline: Engine | None, destination: Path | None) -> Snippets:
    """Return the code with which a reader of the report can open the same files and run its queries.

    A report is passed on, so paths are relative where they can be: to the current folder, or else to its own.
    """
    readings = {"db": db.read_call} | ({"baseline": baseline.read_call} if baseline else {})
    local = [Path(path) for each in readings.values() if each for path in each.paths if os.path.isabs(path)]  # noqa: PTH117
    folders = {Path.cwd(): " in the folder that it was made in"}
    if destination:
        folders.setdefault(destination.parent, " in this file's folder")
    holders = (each for each in folders if each != each.parent and all(path.is_relative_to(each) for path in local))
    base = next(holders, None) if local else None
    lines = ["import tfstats_arrow as tfs", ""]
    for name, reading in readings.items():
        lines.append(f"{name} = {_call(reading, base)}" if reading else f"# {name} was read from memory")
    opening = "\n".join([*lines, ""])
    if not db.read_call:
        return Snippets(opening, "", "Run its queries with db.sql, on the Database that it was made from.")
    where = folders[base] if base else ""
    return Snippets(opening, _command(db.read_call, base), f"Run its Python{where}, and a query with this command:")


def _paths(reading: ReadCall, base: Path | None) -> list[str]:
    return [os.path.relpath(path, base) if base and os.path.isabs(path) else path for path in reading.paths]  # noqa: PTH117


def _call(reading: ReadCall, base: Path | None) -> str:
    options = [f"{name}={value!r}" for name, value in reading.options.items()]
    return f"tfs.read({', '.join([*map(repr, _paths(reading, base)), *options])})"


def _command(reading: ReadCall, base: Path | None) -> str:
    flags = [
        f"--{name}={one}"
        for name, value in reading.options.items()
        for one in ([value] if isinstance(value, str) else value)
    ]
    return shlex.join(["tfstats", "sql", "QUERY", *_paths(reading, base), *flags])


def report(db: Engine, baseline: Engine | None, vega: str, destination: Path | None) -> str:
    parts: _Parts = {"Against the baseline": [], "Trend": [], "Wall clock": [], "Search": []}
    changes = None
    if baseline:
        changes = compare(baseline, db, Thresholds())
        parts["Against the baseline"] += diff_sections.blocks(baseline, db, changes)
    db = db.scoped(for_page=True)  # not for the diff, which looks at a few steps of its views
    focus = Focus(db)
    for analysis in ANALYSES:
        engine = focus.engine_for(analysis)
        parts.setdefault(analysis.section, []).extend([*analysis.blocks(engine, True), *analysis.caveats(engine)])
    runs = _add_runs_in_detail(focus.detail, parts)
    parts["Search"] += filter(None, [search.index(focus.detail, runs, changes)])
    # This comes last, since a look at the graphs and the values can add to `problems`.
    parts["Problems"] += problems.as_blocks(db, baseline)
    title = " against ".join(_names_apart(db, baseline)) if baseline else _name(db)
    contents = {"title": title, "facts": _facts(db, changes), "sections": _sections(focus, parts)}
    return report_page(
        vega, name_runs=has_several_runs(db), **contents, **snippets(db, baseline, destination)._asdict()
    )


def _sections(focus: Focus, parts: _Parts) -> list[Section]:
    """Return the sections that are not empty. Alarms go first, with the findings, and what the files lack goes last."""
    every = [block for blocks in parts.values() for block in blocks]
    alarms = [block for block in every if isinstance(block, Alarm)]
    found = Findings("Findings", focus.findings(), _MAX_FINDINGS)
    is_quiet = not found.findings and not any(alarm.is_bad for alarm in alarms)
    outcome = Verdict(verdict(focus, []) or "Nothing stands out.") if is_quiet else found
    sections = [Section("Findings", [*alarms, outcome, *focus.notes])]
    for title, blocks in parts.items():
        kept = [block for block in blocks if not isinstance(block, Alarm | Lack) and not is_empty(block)]
        if kept := [block for block, after in pairwise([*kept, Heading("")]) if not _are_headings(block, after)]:
            sections.append(Section(title, list(map(_whole_if_nearly, kept))))
    if lacks := list(dict.fromkeys(block for block in every if isinstance(block, Lack))):
        sections.append(Section("What these files cannot tell", lacks))
    return sections


def _whole_if_nearly(block: Block) -> Block:
    """Return the block, showing all of a table that is one row too long. A note of that row would take more room."""
    if isinstance(block, ShownTable) and len(block.rows) == block.limit + 1:
        return replace(block, limit=block.limit + 1)
    return block


def _are_headings(*blocks: Block) -> bool:
    return all(isinstance(block, Heading) for block in blocks)


def _add_runs_in_detail(db: Engine, parts: _Parts) -> list[str]:
    """Add to `parts` the blocks of the few runs that are shown in detail, and return those runs."""
    runs = [run for (run,) in db.rows(_BUSIEST_RUNS)]
    which = "with the most op time"
    if len(runs) > _MAX_RUNS and is_history(db):
        key = key_runs(db, _MAX_RUNS)
        runs.sort(key=lambda run: key.index(run) if run in key else _MAX_RUNS)
        which = "latest or most remarkable"
    shown: dict[str, _Parts] = {}
    chart_bytes = 0
    for run in runs[:_MAX_RUNS]:
        if chart_bytes < _CHART_BYTES:
            shown[run] = {title: [] for title in parts}
            for analysis in ANALYSES:
                blocks = list(analysis.run_blocks(db, run))
                shown[run][analysis.section] += blocks
                chart_bytes += sum(map(_size, blocks))
    if len(runs) > len(shown):
        first = next(title for title in parts if any(of_run[title] for of_run in shown.values()))
        parts[first].append(
            f"Of {len(runs):,} runs, the {len(shown)} {which} are shown in detail here and below."
            " For another, make a report with --only, or pass run= to tfs.plot."
        )
    for run, of_run in sorted(shown.items()):
        for title, blocks in of_run.items():
            if blocks and len(runs) > 1:
                parts[title].append(Heading(run))
            parts[title] += blocks
    return list(shown)


def _size(block: Block) -> int:
    """Estimate how many bytes a block adds to the page."""
    match block:
        case Figure():
            return len(json.dumps(block.spec(), ensure_ascii=False).encode())
        case Timeline():
            return sum(map(len, block.steps.values()))
        case ShownTable():
            return sum(len(str(value).encode()[:700]) + 60 for row in block.rows[:100] for value in row)
    return 0


def _name(db: Engine) -> str:
    """Return a database's name for the title: that of its runs, or of a lone file that the user named.

    An event file's name says nothing, so it is never used.
    """
    lone = "SELECT parse_filename(min(path)) FROM sources HAVING count(*) = 1 AND min(format) <> 'events'"
    if (name := db.value(lone)) and not any(map(os.path.isdir, db.read_call.paths if db.read_call else [])):
        return short(name.removesuffix(".index"), 60)
    return _run_names(db)


def _names_apart(*sides: Engine) -> list[str]:
    """Return a different name for each side, from its file, its runs or else its folders.

    A machine gives all its profiles one file name, and Keras calls every run `train`.
    """
    for name in (_name, _run_names, partial(_path_end, parts=1), partial(_path_end, parts=2)):
        names = [name(side) for side in sides]
        if all(names) and len(set(names)) == len(sides):
            return names
    return [_run_names(side) for side in sides]


def _path_end(db: Engine, parts: int) -> str:
    """Return the last parts of the path that was read, or an empty string unless there is exactly one path."""
    paths = db.read_call.paths if db.read_call else []
    return short("/".join(Path(paths[0]).parts[-parts:]), 60) if len(paths) == 1 else ""


def _run_names(db: Engine) -> str:
    runs = db.rows("SELECT run FROM shared_run_times ORDER BY run")
    return ", ".join(short(run, 60) for (run,) in runs) if 0 < len(runs) <= 3 else counted(len(runs), "run")


def _facts(db: Engine, changes: pa.Table | None) -> dict[str, str]:
    (counts,) = db.records(_HISTORY_COUNTS if db.is_long_history else _COUNTS)
    facts = {noun if count == 1 else f"{noun}s": f"{count:,}" for noun, count in counts.items() if count}
    if changes is not None and (step := diff_sections.step_row(changes)):
        facts = {"mean step, after the warm-up": duration(step["new"]), **facts}
    elif not db.is_long_history and (ns := db.value(_MEDIAN)) is not None:
        facts = {"median step" if counts["step"] > 1 else "step time": duration(ns), **facts}
    return facts
