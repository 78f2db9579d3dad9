"""This module makes the section of a report that shows what changed since a baseline."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from tfstats_arrow.answers.analyses.diff import chart, program_wording, wording
from tfstats_arrow.answers.analyses.diff.changes import PARTS
from tfstats_arrow.answers.analyses.diff.snippets import code_for, over_diff
from tfstats_arrow.answers.analyses.diff.wording import cell, is_step, place_of
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.model import Alarm, Answer, Block, drawn
from tfstats_arrow.answers.blocks.units import sentence, without_folders
from tfstats_arrow.engine.engine import Engine, Record

_MAX_ROWS, _MAX_ALARMS = 20, 4
_DOUBTS = over_diff("SELECT subject, name, base, new, doubt FROM changes WHERE doubt IS NOT NULL")


def blocks(baseline: Engine, db: Engine, changes: pa.Table) -> Iterator[Block]:
    rows = list(map(_without_folders, changes.to_pylist()))
    yield from _alarms(rows)
    for doubt in wording.doubts(rows)[:_MAX_ALARMS]:
        yield Alarm("not judged", f"A regression could be missed. {sentence(doubt)}", _DOUBTS, "Python")
    if len(steps := [row for row in rows if is_step(row) and row["new"] is not None]) == 1:
        yield Answer("mean step, after the warm-up", str(cell(steps[0], "new")))
        yield from (Answer("in the baseline", base) for base in filter(None, [cell(steps[0], "base")]))
    yield from (replace(table, limit=_MAX_ROWS) for table in wording.tables(rows))
    yield f"In all, {wording.tally([row for row in rows if row['subject'] != 'cause'])}."
    yield from filter(None, [chart.steps_beside(baseline, db)])
    differing = {
        row["subject"] for row in rows if row["verdict"] != "same" and (row["base"], row["new"]) != (None, None)
    }
    if differing & {*PARTS} and wording.wholes(rows):
        yield drawn(chart.diff, changes, None, 10)
    if "tensor" in differing:
        yield drawn(chart.diff, changes, "tensor", 10)


def _without_folders(row: Record) -> Record:
    texts = ("detail", "explanation", "doubt") if row["subject"] == "hparam" else ("doubt",)
    return row | {key: without_folders(row[key]) for key in texts if row[key]}


def _alarms(rows: list[Record]) -> Iterator[Alarm]:
    """Yield the main verdicts: those on the steps, which name their parts, and then those on anything else."""
    steps = wording.wholes(rows)
    failed = {place_of(row) for row in rows if row["verdict"] == "worse" and row["subject"] in PARTS}
    told = [step for step in steps if step["verdict"] in ("worse", "better", "changed") or place_of(step) in failed]
    for step in told[:_MAX_ALARMS]:
        hparams = [row["explanation"] for row in rows if row["subject"] == "hparam" and row["run"] == step["run"]]
        text = " ".join(filter(None, [f"{wording.described(step)}.", step["explanation"], *hparams[:1]]))
        is_bad = step["verdict"] == "worse" or place_of(step) in failed
        headline = "a part is slower" if is_bad and step["verdict"] != "worse" else wording.headline(step)
        blamed = [row for row in rows if row["verdict"] in ("worse", "better") and place_of(row) == place_of(step)]
        yield _alarm(headline, text, [step, *(row for row in blamed if row["subject"] in PARTS)], is_bad=is_bad)
    others = [row for row in rows if row["metric"] != "dur_ns" and row["subject"] not in ("hparam", "program", "line")]
    later_losses = [row for row in others if row["subject"] == "scalar"][1:]  # one NaN shows in every loss
    worse = [row for row in others if row["verdict"] == "worse" and row not in later_losses][:_MAX_ALARMS]
    better = [row for row in others if row["verdict"] == "better" and not worse and not failed][: _MAX_ALARMS // 2]
    for row in [*worse, *better]:
        amount = row["verdict"] if row["subject"] == "tensor" or not row["delta"] else cell(row, "delta")
        yield _alarm(str(amount), _described(row), [row], is_bad=row["verdict"] == "worse")
    is_larger = any(row["subject"] == "program" and row["verdict"] == "worse" for row in rows)
    of_programs = list(program_wording.verdicts(rows))
    programs = [row for row in rows if row["subject"] == "program"]
    yield from (_alarm("worse" if is_larger else "programs", text, programs, is_bad=is_larger) for text in of_programs)
    if not (told or worse or better or of_programs or wording.doubts(rows)):
        times = "".join(f" {wording.described(step)}." for step in steps[:_MAX_ALARMS])
        text = f"Nothing is worse than in the baseline beyond the noise.{times}"
        yield _alarm("no regression", text, steps, is_bad=False)
    for row in [row for row in others if row["subject"] == "step" and row["verdict"] == "changed"][:_MAX_ALARMS]:
        yield _alarm("changed", _described(row), [row], is_bad=row["delta"] > 0)


def _alarm(headline: str, text: str, rows: list[Record], *, is_bad: bool) -> Alarm:
    return Alarm(headline, text, code_for(rows), "Python", is_bad)


def _described(row: Record) -> str:
    name, sides = short(cell(row, "name"), 200), f"{cell(row, 'new')}, against {cell(row, 'base')} in the baseline"
    if row["subject"] in ("tensor", "scalar"):
        return f"The {row['subject']} {name} is {row['verdict']} than in the baseline: {row['detail']}."
    subject = "The peak of" if row["subject"] == "memory" else "The" if row["metric"] == "num_steps" else "A step's"
    return f"{place_of(row)}{subject} {name}: {sides}."
