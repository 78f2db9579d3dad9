"""This module finds the rows, charts and boxes of a report that show a finding."""

import re
from collections.abc import Iterator, Sequence

from tfstats_arrow.answers.blocks.explorable import Curves, Timeline
from tfstats_arrow.answers.blocks.figure import Figure, short
from tfstats_arrow.answers.blocks.model import Alarm, Finding, Row, ShownTable
from tfstats_arrow.answers.blocks.units import Amount
from tfstats_arrow.answers.render.html.parts import Link, Part

_OF_CURVES = ("nan", "divergence", "spike", "restart")
_OF_WHOLE_STEPS = ("slow_steps", "drift", "slow_run", "trend", "straggler")
_SHORTEST_CLUE = 3


def of_finding(finding: Finding, parts: Sequence[Part]) -> Iterator[Link]:
    """Yield a link to each part of the page that is evidence for a finding."""
    names = {finding.kind, (finding.kind, finding.run)}
    for part in (part for part in parts if part.run in (None, finding.run)):
        match part.block:
            case ShownTable() as table if not names.isdisjoint(table.backs):
                if (row := _row_of(finding, table)) is not None:
                    yield Link(table.title, part, {"row": row})
            case Figure() as figure if not names.isdisjoint(figure.backs):
                yield Link(figure.title, part, {})
            case Curves(charts=charts) if finding.kind in _OF_CURVES:
                named = [tag for tag in charts if finding.text.startswith(f"{short(tag, 120)} ")]
                if named or finding.kind == "restart":
                    tag = max(named, key=len, default=next(iter(charts)))
                    yield Link(f"The curve of {tag}", part, {"curve": list(charts).index(tag)})
            case Timeline() as timeline:
                if place := _in_timeline(finding, timeline):
                    yield Link("Timeline", part, place)


def of_alarm(alarm: Alarm, parts: Sequence[Part]) -> list[Link]:
    """Return a link to the row that has the most of an alarm's words, or else to its section's first table."""
    rows = [
        (_said(row, alarm.text), Link(part.block.title, part, {"row": number}))
        for part in parts
        if isinstance(part.block, ShownTable)
        for number, row in enumerate(part.block.rows)
    ]
    if not rows:
        return []
    said, link = max(rows, key=lambda each: each[0])
    return [link if said else link._replace(place={})]


def _said(row: Row, text: str) -> int:
    """Return the length of those names in a row that a text has."""
    names = [cell for cell in row if isinstance(cell, str) and not isinstance(cell, Amount)]
    return sum(len(name) for name in names if len(name) >= _SHORTEST_CLUE and name in text)


def _row_of(finding: Finding, table: ShownTable) -> int | None:
    """Return the row that has a finding's cost, or else the most of its words. Return None if none has any."""
    if table.key_row is not None:
        return table.key_row
    run = table.columns.index("run") if "run" in table.columns else None
    stakes = [stake for stake in (finding.stake_ns, finding.stake_bytes) if stake]
    fits = [
        (any(stake in row for stake in stakes), _said(row, finding.text), run is not None)
        if run is None or row[run] == finding.run
        else ()
        for row in table.rows
    ]
    return fits.index(best) if any(best := max(fits, default=())) else None


def _in_timeline(finding: Finding, timeline: Timeline) -> dict[str, int] | None:
    """Return the step that shows a finding, and its box if it has one. Return None if it is not about a step."""
    spots = [spot for spot in timeline.spots if spot.dur_ns == finding.stake_ns]
    if finding.kind in ("collectives", "straggler"):
        spots += [spot for spot in timeline.spots if spot.reason == "collective"]
    if spots:
        return {"step": spots[0].step} | ({} if spots[0].box is None else {"box": spots[0].box})
    if finding.kind in ("slow_steps", "drift") and "Slowest step" in timeline.steps:
        return {"step": list(timeline.steps).index("Slowest step")}
    if finding.kind not in _OF_WHOLE_STEPS and not (finding.kind == "memory" and timeline.has_memory):
        return None
    named = [
        box for name, box in timeline.longest.items() if re.search(rf" {re.escape(name)}[,.]? ", f"{finding.text} ")
    ]
    return {"step": 0} | ({"box": named[0]} if named else {})
