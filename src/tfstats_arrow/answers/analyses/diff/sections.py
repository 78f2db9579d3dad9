"""This module makes the section of a report that shows what changed since a baseline."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from tfstats_arrow.answers.analyses.diff import chart
from tfstats_arrow.answers.analyses.diff.wording import (
    cell,
    doubts,
    explanations,
    is_step,
    place_of,
    tally,
    without_noise_shares,
)
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.model import Alarm, Block, ShownTable, drawn
from tfstats_arrow.answers.blocks.units import counted, sentence
from tfstats_arrow.engine.engine import Engine, Record

_CODE = "tfs.diff(baseline, db).to_pandas()"
_MAX_ROWS, _MAX_ALARMS = 20, 4
_HEADINGS = ("verdict", "run", "series", "subject", "name", "base", "new", "change", "explains", "detail")
_FIGURES = ("base", "new", "change", "explains")
_TIMES = {
    "step": "A step takes",
    "wall clock": "A step and the time before it take",
    "all ops": "A step's ops add up to",
}


def blocks(baseline: Engine, db: Engine, changes: pa.Table) -> Iterator[Block]:
    rows = without_noise_shares(changes.to_pylist())
    yield from _alarms(rows)
    for doubt in doubts(rows)[:_MAX_ALARMS]:
        yield Alarm("not judged", f"A regression could be missed. {sentence(doubt)}", _CODE, "Python")
    yield _verdicts(rows)
    if causes := [row for row in rows if row["subject"] == "cause"]:
        causes.sort(key=lambda row: (place_of(row), -row["explained_share"]))
        note = "The means of a step's wall clock, since medians do not add up."
        cells = [_cells(row | {"verdict": None, "subject": None}) for row in causes]
        yield ShownTable("The change by cause", _HEADINGS, cells, _CODE, "Python", note, _MAX_ROWS, _FIGURES)
    yield from filter(None, [chart.steps_beside(baseline, db)])
    differing = [row for row in rows if row["verdict"] != "same"]
    measured = {row["subject"] for row in differing if row["base"] is not None or row["new"] is not None}
    yield from (drawn(chart.diff, changes, subject, 10) for subject in ("node", "tensor") if subject in measured)


def _verdicts(rows: list[Record]) -> Block:
    listed = [row for row in rows if row["subject"] != "cause"]
    steady = [row for row in listed if row["verdict"] == "same" and row["subject"] in ("step", "memory")]
    shown = [*(row for row in listed if row["verdict"] != "same"), *_other_nodes(rows), *steady]
    measured = {row["subject"] for row in shown if row["base"] is not None or row["new"] is not None}
    note = f"In all, {tally(listed)}."
    if "step" in measured:
        note += (
            " Times and peaks are medians, after the warm-up. Ops overlap and wait, so their sum is not a step's time."
        )
    if any(row["explained_share"] is not None for row in shown):
        note += " A node explains its part of the change in the mean of that sum."
    if "tensor" in measured:
        note += " For a tensor, the norms, and the norm of the difference over that of the base."
    if not shown:
        return note
    return ShownTable("Verdicts", _HEADINGS, list(map(_cells, shown)), _CODE, "Python", note, _MAX_ROWS, _FIGURES)


def _other_nodes(rows: list[Record]) -> Iterator[Record]:
    """Yield one row for all the nodes that are the same, so that the shares in the table add up."""
    shares = defaultdict(list)
    for row in rows:
        if row["subject"] == "node" and row["verdict"] == "same" and row["explained_share"] is not None:
            shares[row["run"], row["series"]].append(row["explained_share"])
    for (run, series), own in shares.items():
        known = {"run": run, "series": series, "subject": "node", "metric": "dur_ns", "verdict": "same"}
        name = f"({counted(len(own), 'other node')})"
        yield dict.fromkeys(rows[0]) | known | {"name": name, "explained_share": sum(own)}


def _cells(row: Record) -> list[str | None]:
    """Return a row's cells. A change is shown as an amount, because shares of different bases cannot be compared."""
    columns = {"change": "relative_delta" if row["subject"] == "tensor" else "delta", "explains": "explained_share"}
    return [cell(row, columns.get(heading, heading)) for heading in _HEADINGS]


def step_row(changes: pa.Table) -> Record | None:
    """Return the row for the change of a step's time, or None unless there is exactly one."""
    found = [row for row in changes.to_pylist() if is_step(row) and row["new"] is not None]
    return found[0] if len(found) == 1 else None


def _is_time(row: Record) -> bool:
    return row["subject"] == "step" and row["name"] in _TIMES


def _alarms(rows: list[Record]) -> Iterator[Alarm]:
    """Yield the main verdicts. The sum of the ops is mentioned only where the step's time does not show the change."""
    judged = {(place_of(row), row["verdict"]) for row in rows if is_step(row)}
    news = [row for row in rows if row["name"] != "all ops" or (place_of(row), row["verdict"]) not in judged]
    later_losses = [row for row in news if row["subject"] == "scalar"][1:]  # one NaN shows in every loss
    news = sorted((row for row in news if row not in later_losses), key=lambda row: not _is_time(row))
    worse = [row for row in news if row["verdict"] == "worse"][:_MAX_ALARMS]
    better = [row for row in news if row["verdict"] == "better" and (_is_time(row) or not worse)][: _MAX_ALARMS // 2]
    unexplained = {place_of(row) for row in rows}
    for row in [*worse, *better]:
        text = place_of(row) + _described(row)
        if _is_time(row) and place_of(row) in unexplained:
            unexplained.remove(place_of(row))
            text = " ".join([text, *_explanations_at(row, rows)])
        yield Alarm(_headline(row), text, _CODE, "Python", is_bad=row["verdict"] == "worse")
    if not worse and not better and not doubts(rows):
        steps = [f" {place_of(row)}{_described(row)}" for row in rows if is_step(row) and row["delta"] is not None]
        text = "Nothing is worse than in the baseline beyond the noise." + "".join(steps[:_MAX_ALARMS])
        yield Alarm("no regression", text, _CODE, "Python", is_bad=False)
    changed = [row for row in rows if row["subject"] == "step" and row["verdict"] == "changed"]
    for row in changed[:_MAX_ALARMS]:
        yield Alarm("changed", place_of(row) + _described(row), _CODE, "Python", is_bad=row["delta"] > 0)


def _explanations_at(time: Record, rows: list[Record]) -> list[str]:
    own = [row for row in rows if _is_time(row) and place_of(row) == place_of(time)]
    hparams = [row["explanation"] for row in rows if row["subject"] == "hparam" and row["run"] == time["run"]]
    return [text.removeprefix(place_of(time)) for text in explanations(own)] + hparams[:1]


def _headline(row: Record) -> str:
    """Return the few bold words of a row's alarm. A node gets an amount, as a share of its small base would mislead."""
    if row["subject"] == "tensor" or not row["relative_delta"]:
        return str(row["verdict"])
    if _is_time(row) and row["relative_delta"] >= 4:
        return f"{row['new'] / row['base']:,.0f} times as slow"
    if _is_time(row):
        return f"{abs(row['relative_delta']):,.0%} {'slower' if row['delta'] > 0 else 'faster'}"
    return f"{'+' if row['delta'] > 0 else ''}{cell(row, 'delta')}"


def _described(row: Record) -> str:
    name, sides = short(cell(row, "name"), 200), f"{cell(row, 'new')}, against {cell(row, 'base')} in the baseline"
    if _is_time(row):
        return f"{_TIMES[row['name']]} {sides}."
    if row["subject"] == "step":
        return str(row["explanation"] or f"A step's {name}: {sides}.")
    if row["subject"] == "memory":
        return f"The peak of {name}: {sides}."
    if row["subject"] in ("tensor", "scalar"):
        return f"The {row['subject']} {name} is {row['verdict']} than in the baseline: {row['detail']}."
    return f"{name} takes {sides}."
