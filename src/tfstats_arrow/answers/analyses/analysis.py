"""This module defines what an analysis declares, and how its findings are weighed."""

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
    """Some facts that an analysis needs. `check` counts them, or else says how to record them."""

    answer: str  # the question that the facts answer
    noun: str  # the unit in which they are counted, such as `step`
    query: str  # a cheap query with a row for each such unit
    advice: Advice
    # A query that has a row if such files are expected to hold the facts. None if a caveat already reports their lack.
    applies: str | None = "SELECT 1"
    question: str | None = None  # its name in `missing_facts`, if that view reports the lack for each run
    in_summary: bool = False  # whether a summary mentions its lack too

    def lack(self, db: Engine) -> str | None:
        """Return a sentence on how to record the facts, if they are expected and missing. Otherwise return None."""
        if self.applies and db.has(self.applies) and not db.has(self.query):
            return sentence(self.advice.explained(db))
        return None


class Example(NamedTuple):
    """A line of code that a notebook's overview suggests, if `table` has rows."""

    table: str
    code: str
    answer: str


class Searchable(NamedTuple):
    """A list whose rows a report's search box finds by their text. A column `full_name` shows only as a tooltip."""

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
    """The wall clock of each run, against which the time that a finding would save is weighed."""

    def __init__(self, db: Engine) -> None:
        self._db = db

    @cached_property
    def _walls(self) -> dict[str, tuple[int, int]]:
        return {run: (wall or 0, steady or 0) for run, wall, steady in self._db.rows("FROM shared_run_walls")}

    def matters(self, run: str, ns: float) -> bool:
        """Return True if this much time is worth a finding.

        It is compared with the steady steps alone, so that a long warm-up or compilation hides nothing else.
        """
        wall, steady = self._walls.get(run, (0, 0))
        return wall > 0 and ns >= _LEAST_SHARE * steady

    def finding(self, run: str, kind: str, ns: float, text: str, query: str) -> Iterator[Finding]:
        """Yield a finding that would save `ns` of the run's time, unless that is too little to matter."""
        if self.matters(run, ns):
            yield Finding(run, kind, text, query, min(ns / self._walls[run][0], 1), round(ns))


def _nothing(*_: object) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Analysis:
    """One subject's SQL, and what it adds to the summary, the report and `check`."""

    name: str
    section: str  # the title of the part of a report that its blocks go in
    sql: str = ""  # the views and macros that only it uses, each with its documentation above it
    listed: tuple[str, ...] = ()  # views, mostly from `views/`, that the reference lists first in this section
    reused: tuple[str, ...] = ()  # those views that a page needs again and again, so that it keeps their rows
    spans_runs: bool = False  # whether it sees all runs of a long history, and not only the key runs
    needs: tuple[Need, ...] = ()
    examples: tuple[Example, ...] = ()
    searchable: tuple[Searchable, ...] = ()
    # Yields its tables and notes. The flag is True for a report, which has charts too, and False for a summary.
    blocks: Callable[[Engine, bool], Iterable[Block]] = _nothing
    run_blocks: Callable[[Engine, str], Iterable[Block]] = _nothing  # for each run that a report shows in detail
    caveats: Callable[[Engine], Iterable[str]] = _nothing  # warnings against misreading its figures
    findings: Callable[[Engine, Stakes], Iterable[Finding]] = _nothing
    flaws: Callable[[Engine], Iterable[Flaw]] = _nothing  # what `check` finds by going through every value
