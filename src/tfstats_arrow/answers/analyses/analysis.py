"""What an analysis declares."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tfstats_arrow.answers.blocks.model import Block, Finding
from tfstats_arrow.answers.blocks.units import sentence
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.advice import Advice

_LEAST_SHARE = 0.05  # of a run's time


class Need(NamedTuple):
    """Facts that an analysis rests on. `check` says how many there are, or else how to record them."""

    answer: str  # what they tell
    noun: str  # what they are counted in
    query: str  # cheap, with a row for each of those
    advice: Advice
    # A query with a row if anyone would look for the answer in these files. None if a caveat already tells its lack.
    applies: str | None = "SELECT 1"
    question: str | None = None  # its name in `missing_facts`, if that view tells its lack run by run
    in_summary: bool = False  # whether a summary mentions its lack too

    def lack(self, db: Engine) -> str | None:
        if self.applies and db.has(self.applies) and not db.has(self.query):
            return sentence(self.advice.explained(db))
        return None


class Example(NamedTuple):
    """What a notebook's overview suggests, if `table` has rows."""

    table: str
    code: str
    answer: str


class Searchable(NamedTuple):
    """Rows that a report's search box finds by their text. A column `full_name` shows only as a row's tooltip."""

    title: str
    query: str  # the largest first, with a column `run`; `{runs}` stands for the condition that picks the runs
    applies: str  # a cheap query that has a row if this one may have any


class Flaw(NamedTuple):
    """A row of `check`."""

    severity: str  # `damage` fails the check, and a `note` does not
    kind: str
    path: str | None
    offset_bytes: int | None
    message: str


class Stakes:
    """Weighs what a finding would save against the wall clock of its run."""

    def __init__(self, db: Engine) -> None:
        self._db = db

    @cached_property
    def _walls(self) -> dict[str, tuple[int, int]]:
        return {run: (wall or 0, steady or 0) for run, wall, steady in self._db.rows("FROM shared_run_walls")}

    def matters(self, run: str, ns: float) -> bool:
        """Beside the steady steps, so that a long warm-up or compilation hides nothing else."""
        wall, steady = self._walls.get(run, (0, 0))
        return wall > 0 and ns >= _LEAST_SHARE * steady

    def finding(self, run: str, kind: str, ns: float, text: str, query: str) -> Iterator[Finding]:
        """Nothing, if too little time is at stake."""
        if self.matters(run, ns):
            yield Finding(run, kind, text, query, min(ns / self._walls[run][0], 1), round(ns))


def _nothing(*_: object) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Analysis:
    name: str
    section: str  # the title of the part of a report that its blocks go in
    sql: str = ""  # the views and macros that only it uses, each with its documentation above it
    listed: tuple[str, ...] = ()  # views, mostly from `views/`, that the reference lists first in this section
    reused: tuple[str, ...] = ()  # those views that a page needs again and again, so that it keeps their rows
    spans_runs: bool = False  # whether a page has it look at all runs of a long history, and not just at a few
    needs: tuple[Need, ...] = ()
    examples: tuple[Example, ...] = ()
    searchable: tuple[Searchable, ...] = ()
    # Its tables and notes, for the summary. If the flag asks for them in full, for the report, its charts too.
    blocks: Callable[[Engine, bool], Iterable[Block]] = _nothing
    run_blocks: Callable[[Engine, str], Iterable[Block]] = _nothing  # for each run that a report shows in detail
    caveats: Callable[[Engine], Iterable[str]] = _nothing  # what a reader might take its figures for, and they are not
    findings: Callable[[Engine, Stakes], Iterable[Finding]] = _nothing
    flaws: Callable[[Engine], Iterable[Flaw]] = _nothing  # what `check` finds by going through every value
