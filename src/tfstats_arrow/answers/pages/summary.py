"""This module makes the summary: a verdict, the findings, and what else is in a database."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tfstats_arrow.answers.analyses import ANALYSES
from tfstats_arrow.answers.analyses.analysis import Analysis
from tfstats_arrow.answers.blocks.model import Block, Findings, Notes, Row, Verdict, is_empty
from tfstats_arrow.answers.pages import problems
from tfstats_arrow.answers.pages.focus import Focus
from tfstats_arrow.answers.pages.verdict import verdict
from tfstats_arrow.answers.render import terminal
from tfstats_arrow.engine.engine import Engine

_SCREEN_LINES, _LINES_FOR_NOTES = 40, 8
_MORE = "There is more in the full summary: use --full, or summary(full=True)."


class Summary:
    """A summary that shows itself in a notebook. `str` gives what `tfstats summary` prints."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks

    def __repr__(self) -> str:
        return terminal.screen(self.blocks)

    def _repr_html_(self) -> str:
        from tfstats_arrow.answers.render.html import rendered

        return rendered("summary.html", blocks=self.blocks)

    def columns_and_rows(self) -> tuple[list[str], list[Row]]:
        """Return the columns and rows that the command prints as CSV or JSON."""
        return terminal.as_rows(self.blocks)


def summarise(db: Engine, *, full: bool) -> Summary:
    focus = Focus(db.scoped(for_page=True))

    def blocks_of(analysis: Analysis) -> Iterable[Block]:
        return analysis.blocks(focus.engine_for(analysis), False)

    # Whatever is sure to be needed is worked out beside the findings.
    needed = [analysis for analysis in ANALYSES if full or analysis.opens_summary]
    jobs: list[Callable[[], list[Any]]] = [focus.findings, *(partial(list, blocks_of(each)) for each in needed)]
    findings, *made = focus.detail.side_by_side(jobs)
    ready = dict(zip(needed, made, strict=True))
    opening: list[Block] = [
        *map(Verdict, filter(None, [verdict(focus, findings)])),
        Findings("Findings, by what is at stake", findings, limit=len(findings) if full else 3),
        Notes("What is shown", focus.notes),
    ]
    room = None if full else _SCREEN_LINES - _LINES_FOR_NOTES - _lines(opening)
    # These come before the problems, since a look at a checkpoint's values can add to those.
    blocks, left_out = _blocks_that_fit(lambda each: ready[each] if each in ready else blocks_of(each), room)
    shown = [analysis for analysis in ANALYSES if analysis not in left_out or analysis.spans_runs]
    found: dict[str, list[str]] = {"damage": [], "note": focus.caveats(shown)}
    needs = (need for analysis in ANALYSES for need in analysis.needs if need.in_summary)
    found["note"] += filter(None, (need.lack(focus.detail) for need in needs))
    for severity, sentence in problems.as_sentences(focus.whole):
        found[severity].append(sentence)
    damage = Notes("Damage (see the table `problems`)", found["damage"], limit=4)
    notes = Notes("What these files cannot tell, and other notes", found["note"], len(found["note"]) if full else 2)
    return Summary([*opening, damage, *blocks, notes, *([_MORE] if left_out else [])])


def _blocks_that_fit(
    blocks_of: Callable[[Analysis], Iterable[Block]], room: int | None
) -> tuple[list[Block], Sequence[Analysis]]:
    """Return the first blocks, up to this many lines, and the analyses that are not all among them."""
    blocks: list[Block] = []
    for place, analysis in enumerate(ANALYSES):
        for block in blocks_of(analysis):
            if room is not None and blocks and _lines([*blocks, block]) > room:
                return blocks, ANALYSES[place:]
            if not is_empty(block):
                blocks.append(block)
    return blocks, ()


def _lines(blocks: Sequence[Block]) -> int:
    return len(terminal.screen(blocks).splitlines())
