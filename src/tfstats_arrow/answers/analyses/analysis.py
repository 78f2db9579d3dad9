"""This module defines what an analysis declares, and how its findings are weighed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tfstats_arrow.answers.analyses import bottleneck
from tfstats_arrow.answers.blocks.model import Block, Finding
from tfstats_arrow.answers.blocks.units import sentence
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.advice import Advice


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
    """A list whose rows a report's search box finds by their text. A column `full_name` shows only on hover."""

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
        self.db = db

    @cached_property
    def accounts(self) -> dict[str, list[bottleneck.Bottleneck]]:
        return bottleneck.of_each_run(self.db)

    @cached_property
    def _worth_a_finding(self) -> list[bottleneck.Bottleneck]:
        return [row for rows in self.accounts.values() for row in bottleneck.worth_a_finding(self.db, rows)]

    def bottlenecks(self, *reasons: str) -> list[bottleneck.Bottleneck]:
        """Return the rows of `bottlenecks` with these reasons that are worth a finding."""
        return [row for row in self._worth_a_finding if row.reason in reasons]

    def is_explained(self, run: str, ns: float) -> bool:
        """Return True if a finding that is read off the wall clock has the time to account for this much."""
        named = (row for row in self._worth_a_finding if row.run == run and row.reason != "dispatch")
        return any(2 * row.dur_ns >= ns for row in named)

    def share(self, run: str, ns: float) -> float:
        """Return the share of a run's wall clock that this much time is, or 0 if that is too little for a finding."""
        share = next((ns * row.run_share / row.dur_ns for row in self.accounts.get(run, []) if row.dur_ns), 0)
        return min(share, 1) if share >= bottleneck.LEAST_SHARE else 0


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
    streamed: tuple[str, ...] = ()  # those of its reused views that only a page's engine plans quickly
    spans_runs: bool = False  # whether it sees all runs of a long history, and not only the key runs
    opens_summary: bool = False  # whether its blocks come so early that even a short summary has room for them
    needs: tuple[Need, ...] = ()
    examples: tuple[Example, ...] = ()
    searchable: tuple[Searchable, ...] = ()
    # Yields its tables and notes. The flag is True for a report, which has charts too, and False for a summary.
    blocks: Callable[[Engine, bool], Iterable[Block]] = _nothing
    run_blocks: Callable[[Engine, str], Iterable[Block]] = _nothing  # for each run that a report shows in detail
    caveats: Callable[[Engine], Iterable[str]] = _nothing  # warnings against misreading its figures
    findings: Callable[[Engine, Stakes], Iterable[Finding]] = _nothing
    flaws: Callable[[Engine], Iterable[Flaw]] = _nothing  # what `check` finds by going through every value
