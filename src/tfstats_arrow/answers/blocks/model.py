"""This module defines the blocks that the terminal, a notebook and the report all show. Every string is plain text."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.answers.blocks.explorable import Curves, Timeline
from tfstats_arrow.answers.blocks.figure import Backs, Figure, NoDataError
from tfstats_arrow.answers.blocks.queries import fill
from tfstats_arrow.answers.blocks.units import duration, size
from tfstats_arrow.engine.engine import Engine, Record

Row = Sequence[Any]
MOST_HELD_ROWS, MOST_INDEX_ROWS = 1000, 20_000  # that a report holds of a table, and of a list for its search


class Verbatim(str):
    """A column's name that a user chose, and that is its heading as it stands."""


@dataclass(frozen=True)
class ShownTable:
    """A table for people to read. The unit that ends a column's name decides how its values are shown."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Row]
    code: str = ""  # that gives the rows: a query, or Python for a DataFrame, over `db`, `baseline` and `paths`
    language: str = "SQL"
    note: str = ""
    limit: int = 8  # how many rows are shown
    unshown: Collection[str] = ()  # columns that only CSV and JSON have room for
    # For a list of the top rows, the sums of some columns over all rows, with their number under `rows`.
    totals: Record | None = None
    wholes: Mapping[str, str] = field(default_factory=dict)  # for a column of short names, the one with the whole names
    backs: Backs = ()
    key_row: int | None = None  # the row that a finding is about, where its text does not tell


@dataclass(frozen=True)
class Index:
    """The lists that only a report's search shows. The tree of scopes is made from the one of nodes."""

    lists: Sequence[ShownTable]
    devices: Sequence[Record]  # the roots of the tree, each with its `label`, its `ns` and the `rows` of its nodes
    notes: Sequence[str]


@dataclass(frozen=True)
class Notes:
    title: str
    sentences: Sequence[str]
    limit: int = 8


@dataclass(frozen=True)
class Finding:
    """Something that stands out in a run, with its evidence and its cost."""

    run: str
    kind: str
    text: str
    query: str  # gives the rows that show it
    stake_share: float  # of the run's time, or of the peak
    stake_ns: int | None = None  # over all the run's steps
    stake_bytes: int | None = None
    reason: str = ""  # finer than the kind, which it is by default
    function: str | None = None
    source_file: str | None = None
    source_line: int | None = None
    remedy: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", self.reason or self.kind)

    @property
    def brief(self) -> str:
        """Return the first sentence of its text, without the time in each step."""
        first = self.text.partition(". ")[0].removesuffix(".")
        return re.sub(r"(?<=% of the time), [\d.,]+ \w?s( in each of [\d,]+ steps)?", "", first) + "."

    @property
    def in_full(self) -> str:
        return f"{self.text} {self.remedy}" if self.remedy else self.text

    @property
    def rank(self) -> tuple[Any, ...]:
        """Return the key to sort by: NaNs and divergence first, as given; slowdowns between runs; time; memory."""
        if self.kind in ("nan", "divergence"):
            return ()
        stake = self.stake_bytes or self.stake_share
        if self.reason == "sync":  # work seldom overlaps fully, so the work itself leads if it costs about as much
            stake *= 0.8
        return self.kind != "trend", self.stake_bytes is not None, -stake, self.run, self.text

    @property
    def stake(self) -> str:
        """Return the time or memory that it costs, as a terminal shows that, or its kind if it has no such figure."""
        if self.stake_ns is not None:
            return f"{duration(self.stake_ns)}, {self.stake_share:.0%}"
        return self.kind if self.stake_bytes is None else size(self.stake_bytes)

    @property
    def headline(self) -> str:
        """Return the few bold words that stand beside it on a page."""
        of_cost = self.stake if self.stake_ns is None else f"{self.stake_share:.0%} of time"
        return {"nan": not_finite_headline(self.text), "trend": "slowdown", "slow_run": "slow run"}.get(
            self.kind, of_cost
        )


def not_finite_headline(text: str) -> str:
    """Return the bold word for a story of values that are not finite."""
    return "NaN" if re.search(r"(is|and) NaN (at|from) step|(with|has) NaNs,", text) else "infinite"


@dataclass(frozen=True)
class Answer:
    """A figure for the header of a report."""

    label: str
    value: str
    section: str = ""  # that it links to, if not its analysis's own


@dataclass(frozen=True)
class Verdict:
    text: str


@dataclass(frozen=True)
class Findings:
    title: str
    findings: Sequence[Finding]
    limit: int = 3


@dataclass(frozen=True)
class Alarm:
    """A verdict that matters whatever it costs, such as damage. A report puts these before its findings."""

    headline: str
    text: str
    code: str
    language: str = "SQL"
    is_bad: bool = True


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Lack:
    """A note on what the files cannot tell, and how to record it. A report lists these at its end."""

    cause: str


# A string is a line of prose.
Block = ShownTable | Notes | Verdict | Findings | Figure | Curves | Timeline | Answer | Alarm | Lack | Heading | str


def table(db: Engine, title: str, template: str, *, limit: int = 8, **parts: Any) -> ShownTable:
    """Return the rows of a query that a reader can run too. `parts` fill the template's braces."""
    query = fill(template, **parts)
    columns, rows = db.columns_and_rows(query)
    return ShownTable(title, columns, rows, query, limit=limit)


def top(db: Engine, title: str, template: str, *, adds_up: str, limit: int, full: bool, **parts: Any) -> ShownTable:
    """Return the first rows of a query, with totals of the columns `adds_up` for a last row that sums up the rest."""
    query = fill(template, **parts)
    rows = db.arrow(query)
    totals = {"rows": len(rows)} | {column: pc.sum(rows[column]).as_py() for column in adds_up.split()}
    kept = rows.take(held_places(rows.columns, len(rows), MOST_HELD_ROWS)) if full else rows.slice(0, limit)
    return ShownTable(title, rows.column_names, rows_of(kept), query, limit=limit, totals=totals)


def rows_of(rows: pa.Table) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in rows.columns), strict=True))


def held_places(columns: Iterable[pa.Array | pa.ChunkedArray], count: int, most: int) -> pa.Array:
    """Return the numbers of the rows that a report holds of a table.

    Those are all of them, up to `most`. Of more, they are the first tenth of `most` in each order that a reader can
    sort by, so that the top of a sorted table is that of all its rows.
    """
    first = most // 10
    places = set(range(count if count <= most else first))
    for column in columns if count > most else []:
        known = count - pc.sum(pc.is_null(column, nan_is_null=True)).as_py()
        order = pc.sort_indices(column)[:known]
        places.update(order[:first].to_pylist(), order[-first:].to_pylist())
    return pa.array(sorted(places), pa.int64())


def with_rest(listed: ShownTable, adds_up: str) -> ShownTable:
    """Return a complete table with totals of the columns `adds_up`, so that it is shown as those of `top` are."""
    sums = {name: [row[listed.columns.index(name)] for row in listed.rows] for name in adds_up.split()}
    totals = {name: sum(filter(None, values)) for name, values in sums.items()}
    return replace(listed, totals={"rows": len(listed.rows), **totals})


def table_of(title: str, records: Sequence[Record], code: str, **more: Any) -> ShownTable:
    """Return a table of these records. `code` is the Python that gives them to a reader."""
    columns = list(records[0]) if records else []
    return ShownTable(title, columns, [list(record.values()) for record in records], code, "Python", **more)


def drawn(draw: Callable[..., Figure], *arguments: Any) -> Block:
    """Return the chart that `draw` makes, or a Lack if the files cannot give it."""
    try:
        return draw(*arguments)
    except NoDataError as error:
        return Lack(error.cause)


def is_empty(block: Block) -> bool:
    match block:
        case ShownTable(rows=items) | Notes(sentences=items) | Findings(findings=items):
            return not items
    return False
