"""What is in a database, and what matters in it, on one screen."""

from collections.abc import Sequence

from tfstats_arrow.answers.analyses import ANALYSES
from tfstats_arrow.answers.blocks.model import Block, Findings, Notes, Row
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.answers.pages import focus as notes
from tfstats_arrow.answers.pages.findings import findings
from tfstats_arrow.answers.pages.focus import Focus
from tfstats_arrow.answers.render import terminal
from tfstats_arrow.engine.engine import Engine

_PROBLEMS = f"""
    SELECT severity, min(path), arg_min(offset_bytes, path), message, count(DISTINCT source_id)
    FROM ({notes.WORTH_TELLING})
    GROUP BY severity, message ORDER BY severity, min(source_id), min(offset_bytes), message"""


class Summary:
    """Shows itself in a notebook. `str` gives what `tfstats summary` prints."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks

    def __repr__(self) -> str:
        return terminal.screen(self._blocks)

    def _repr_html_(self) -> str:
        from tfstats_arrow.answers.render.html import rendered

        return rendered("summary.html", blocks=self._blocks)

    def _rows(self) -> tuple[list[str], list[Row]]:
        """The columns and rows that the command prints as CSV or JSON."""
        return terminal.as_rows(self._blocks)


def summarise(db: Engine) -> Summary:
    focus = Focus(db.scoped(for_page=True))
    # These come first, since a look at a checkpoint's values can add to `problems`.
    blocks = [block for analysis in ANALYSES for block in analysis.blocks(focus.engine_for(analysis), False)]
    found = {"damage": [], "note": notes.caveats(focus) + notes.main_lacks(focus.detail)}
    for severity, path, offset, message, files in focus.whole.rows(_PROBLEMS):
        place = f" and {counted(files - 1, 'more file')}" if files > 1 else ""
        if files == 1 and severity == "damage" and offset is not None:
            place = f", at byte {offset}"
        found[severity].append(f"{path}{place}: {message}")
    return Summary(
        [
            Notes("What is shown", focus.notes),
            *blocks,
            Notes("Damage (see the table `problems`)", found["damage"], limit=4),
            Notes("What these files cannot tell, and other notes", found["note"], limit=6),
            Findings("Findings, by what is at stake", findings(focus)),
        ]
    )
