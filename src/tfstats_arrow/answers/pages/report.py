"""This module arranges a report: the answers, then the findings, and then the sections with their evidence."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfstats_arrow.answers.analyses import ANALYSES
from tfstats_arrow.answers.analyses.analysis import Analysis
from tfstats_arrow.answers.analyses.diff import sections as diff_sections
from tfstats_arrow.answers.analyses.diff.changes import Thresholds
from tfstats_arrow.answers.analyses.diff.compare import compare
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.model import Alarm, Answer, Block, Finding, Lack, ShownTable, is_empty
from tfstats_arrow.answers.blocks.queries import has_several_runs
from tfstats_arrow.answers.blocks.units import counted, sentence
from tfstats_arrow.answers.pages import evidence, problems, search
from tfstats_arrow.answers.pages.focus import Focus
from tfstats_arrow.answers.pages.snippets import Snippets
from tfstats_arrow.answers.pages.verdict import verdict
from tfstats_arrow.answers.render.hints import without_hints
from tfstats_arrow.answers.render.html import report_page
from tfstats_arrow.answers.render.html.parts import Callout, Part, Section
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.trend import is_history, key_runs

_BASELINE, _TIME, _PROBLEMS, _LACKS = "Against the baseline", "Time", "Problems", "What these files cannot tell"
_QUESTIONS = {
    _BASELINE: "What changed?",
    "Trend": "When did it get slower?",
    "Sweep": "Which trial is the best, and why?",
    "Training": "How did it learn?",
    "Wall clock": "What does a step wait for?",
    "Collectives": "What do the devices exchange?",
    "Timeline and critical path": "What ran when?",
    _TIME: "Which ops take the time?",
    "Lines and programs": "What does each line cost?",
    "Efficiency": "How near is it to the hardware's peak?",
    "Memory": "What fills it?",
    "Model": "What is it made of?",
}
# These come after the sections of all analyses, whether they have a question above or not.
_LAST_QUESTIONS = {_PROBLEMS: "What was skipped, repaired or doubted?", _LACKS: "What else could be recorded?"}
_FIRST_ANSWERS = (_BASELINE, _TIME, "Wall clock", "Efficiency", "Memory")
_MOST_FINDINGS, _MOST_RUNS, _KEY_RUNS = 10, 6, 3
_MOST_BYTES = 3_500_000  # of the parts' data. With the scripts and the markup, that keeps the file under 5 MB.
_BUSIEST_RUNS = "SELECT run FROM node_totals GROUP BY run ORDER BY sum(work_ns) DESC NULLS LAST, run"


def report(db: Engine, baseline: Engine | None, vega: str, destination: Path | None) -> str:
    changes = compare(baseline, db, Thresholds()) if baseline else None
    parts = _parts(_BASELINE, diff_sections.blocks(baseline, db, changes)) if baseline else []
    db = db.scoped(for_page=True)  # not for the diff, which looks at a few steps of its views
    focus = Focus(db)
    findings = [replace(each, remedy=without_hints(each.remedy or "")) for each in focus.findings()]
    timed = [run for (run,) in focus.detail.rows(_BUSIEST_RUNS)]
    wanted = _worth_showing(focus.detail, timed, findings)
    runs = wanted[:_MOST_RUNS]
    index = search.index(focus.detail, runs, changes)
    searched = [Part(index, _TIME)] if index else []
    runs = _add_analyses(focus, runs, parts, _MOST_BYTES - sum(part.num_bytes for part in searched))
    # This comes last, since a look at the graphs and the values can add to `problems`.
    parts += [*searched, *_parts(_PROBLEMS, problems.as_blocks(db, baseline))]
    for number, part in enumerate(parts):
        part.id = f"p{number}"

    callouts = [*_alarms(parts), *_findings(findings, parts, name_runs=has_several_runs(db))]
    notes = list(focus.notes)
    if len(findings) > _MOST_FINDINGS:
        notes.append(f"Another {counted(len(findings) - _MOST_FINDINGS, 'finding')} have less at stake.")
    if len(timed) > len(runs):
        notes.append(f"The selector has {len(runs)} of the {len(timed):,} runs with timings.")
    answers = [part for part in parts if isinstance(part.block, Answer)]
    order = [*_FIRST_ANSWERS, *(each.section for each in ANALYSES)]
    return report_page(
        vega,
        title=" against ".join(_names_apart(db, baseline)) if baseline else _name(db),
        verdict=_verdict(focus, findings, parts),
        answers=sorted(_one_step_time(answers), key=lambda part: order.index(part.section)),
        runs=runs,
        callouts=callouts,
        notes=notes,
        sections=list(_sections(parts, callouts)),
        index=next(iter(searched), None),
        snippets=Snippets(db, baseline, destination),
    )


def _parts(section: str, blocks: Iterable[Block], run: str | None = None) -> list[Part]:
    return [Part(_whole_if_nearly(block), section, run) for block in blocks if not is_empty(block)]


def _whole_if_nearly(block: Block) -> Block:
    """Return the block, showing all of a table that is one row too long. A note of that row would take more room."""
    if isinstance(block, ShownTable) and len(block.rows) == block.limit + 1:
        return replace(block, limit=block.limit + 1)
    return block


def _worth_showing(db: Engine, runs: list[str], findings: Sequence[Finding]) -> list[str]:
    """Return these runs, those with findings first. Of a history's others, only the last good and key ones are kept."""
    first, others = [each.run for each in findings], runs
    if len(runs) > _MOST_RUNS and is_history(db):
        before = db.rows("SELECT previous_run FROM run_changes WHERE run = ?", first[:1]) if first else []
        first, others = [*first[:1], *(run for (run,) in before), *first], key_runs(db, _KEY_RUNS)
    return [run for run in dict.fromkeys([*first, *others]) if run in runs] or runs[:1]


def _add_analyses(focus: Focus, runs: list[str], parts: list[Part], most_bytes: int) -> list[str]:
    """Add the parts of every analysis, and return those of these runs that there was room for."""

    def of_all(each: Analysis) -> list[Part]:
        db = focus.engine_for(each)
        return _parts(each.section, [*each.blocks(db, True), *each.caveats(db)])

    found = focus.detail.side_by_side([partial(of_all, each) for each in ANALYSES])
    room = most_bytes - sum(part.num_bytes for own in (parts, *found) for part in own)
    kept: list[str] = []
    for run in runs:
        # These go in turn, as the timeline catches warnings, and would catch those of other threads too.
        of_run = [_parts(each.section, each.run_blocks(focus.detail, run), run) for each in ANALYSES]
        room -= sum(part.num_bytes for own in of_run for part in own)
        if kept and room < 0:
            break
        kept.append(run)
        found = [own + more for own, more in zip(found, of_run, strict=True)]
    parts += [part for own in found for part in own]
    return kept


def _verdict(focus: Focus, findings: Sequence[Finding], parts: Sequence[Part]) -> str:
    """Return the verdict. A comparison's comes before any finding, and a run with an alarm is never called healthy."""
    alarms = [(part.section, part.block) for part in parts if isinstance(part.block, Alarm)]
    for section, alarm in alarms:
        if section == _BASELINE or not findings:
            return f"{sentence(alarm.headline)} {alarm.text.partition('. ')[0].removesuffix('.')}."
    return verdict(focus, findings) or "Nothing stands out."


def _one_step_time(answers: list[Part]) -> list[Part]:
    """Return the answers without a run's median step, if a comparison gives its mean."""
    is_compared = any(part.section == _BASELINE for part in answers)
    return [part for part in answers if not (is_compared and part.section == _TIME)]


def _alarms(parts: Sequence[Part]) -> Iterator[Callout]:
    """Yield each alarm, with a link to the table of its section that it is about, or else to the first."""
    for part in parts:
        if isinstance(alarm := part.block, Alarm):
            links = evidence.of_alarm(alarm, [each for each in parts if each.section == part.section])
            yield Callout(
                alarm.headline, alarm.text, "", "alarm" if alarm.is_bad else "good", alarm.code, alarm.language, links
            )


def _findings(findings: Sequence[Finding], parts: Sequence[Part], *, name_runs: bool) -> Iterator[Callout]:
    name_runs = name_runs or len({each.run for each in findings}) > 1
    for each in findings[:_MOST_FINDINGS]:
        is_harm = each.kind in ("nan", "divergence")  # it can be of a run without steps, which `name_runs` leaves out
        text = f"{each.run}: {each.text}" if is_harm or (name_runs and each.kind != "trend") else each.text
        links = list(evidence.of_finding(each, parts))
        yield Callout(each.headline, text, each.remedy or "", "alarm" * is_harm, each.query, "SQL", links)


def _sections(parts: Sequence[Part], callouts: Sequence[Callout]) -> Iterator[Section]:
    """Yield the sections that are not empty. Those with a finding's evidence are open, or else the main one."""
    lacks = dict.fromkeys(part.block.cause for part in parts if isinstance(part.block, Lack))
    shown = [part for part in parts if not isinstance(part.block, Alarm | Answer | Lack)]
    shown += [Part(sentence(cause), _LACKS) for cause in lacks]
    others = {each.section: "" for each in ANALYSES if each.section not in _QUESTIONS | _LAST_QUESTIONS}
    questions = _QUESTIONS | others | _LAST_QUESTIONS
    by_title = {title: [part for part in shown if part.section == title and part.is_shown] for title in questions}
    titles = [title for title, own in by_title.items() if own]
    opened = {link.part.section for callout in callouts for link in callout.links}
    opened = opened or {"Wall clock" if "Wall clock" in titles else titles[0]}
    for title in titles:
        yield Section(title, questions[title], by_title[title], title in opened or title == "Sweep")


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
