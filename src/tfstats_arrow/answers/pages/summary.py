"""This module makes the summary: what is in a database, and what matters in it, on one screen."""

from collections.abc import Sequence

from tfstats_arrow.answers.analyses import ANALYSES
from tfstats_arrow.answers.blocks.model import Block, Findings, Notes, Row
from tfstats_arrow.answers.pages import problems
from tfstats_arrow.answers.pages.findings import findings
from tfstats_arrow.answers.pages.focus import Focus
from tfstats_arrow.answers.render import terminal
from tfstats_arrow.engine.engine import Engine


class Summary:
    """A summary that shows itself in a notebook. `str` gives what `tfstats summary` prints."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks

    def __repr__(self) -> str:
        return terminal.screen(self._blocks)

    def _repr_html_(self) -> str:
        from tfstats_arrow.answers.render.html import rendered

        return rendered("summary.html", blocks=self._blocks)

    def columns_and_rows(self) -> tuple[list[str], list[Row]]:
        """Return the columns and rows that the command prints as CSV or JSON."""
        return terminal.as_rows(self._blocks)


def summarise(db: Engine) -> Summary:
    focus = Focus(db.scoped(for_page=True))
    # These come first, since a look at a checkpoint's values can add to `problems`.
    blocks = [block for analysis in ANALYSES for block in analysis.blocks(focus.engine_for(analysis), False)]
    found = {"damage": [], "note": focus.caveats()}
    needs = (need for analysis in ANALYSES for need in analysis.needs if need.in_summary)
    found["note"] += filter(None, (need.lack(focus.detail) for need in needs))
    for severity, sentence in problems.as_sentences(focus.whole):
        found[severity].append(sentence)
    return Summary(
        [
            Notes("What is shown", focus.notes),
            *blocks,
            Notes("Damage (see the table `problems`)", found["damage"], limit=4),
            Notes("What these files cannot tell, and other notes", found["note"], limit=6),
            Findings("Findings, by what is at stake", findings(focus)),
        ]
    )
