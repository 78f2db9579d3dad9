"""Summarises a source's rows as facts, which show whether one reading contains another when hashes cannot.

A fact identifies a row without using its ids: the time at which a value was logged, say, or the hash of a tensor.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.reading.loader import Loader
from tfstats_arrow.formats.reading.sources import Source
from tfstats_arrow.store.ledger import Entry
from tfstats_arrow.store.ownership import OwnedRows, ReadRows

Facts = set[tuple[Any, ...]]
_OF_LOGS = {name: ["wall_time_ns", "step"] for name in ("steps", "scalars", "histograms", "texts")}
_OF_OTHER_FILES = {
    "steps": ["start_ns", "dur_ns"],
    "tensor_stats": ["content_hash"],
    "graphs": ["num_nodes"],
    "hlo_programs": ["num_instructions"],
}


class Trial(NamedTuple):
    """The result of reading a file without storing its rows."""

    is_readable: bool
    damage: list[str]
    facts: Facts


def stored_facts(entry: Entry, read: ReadRows) -> Facts:
    """Return the facts of a source's stored rows. An event file's facts are the times and steps of its records."""
    facts: Facts = set()
    owned = OwnedRows([entry])
    for name, columns in (_OF_LOGS if entry.grows else _OF_OTHER_FILES).items():
        table = TABLES[name]
        for rows in read(table, [entry], [str(table.owner), *columns]):
            facts.update(_facts_in(owned.of(table, rows).select(columns)))
    return facts


def try_reading(source: Source, kind: str | None) -> Trial:
    """Read a file other than an event file, and return its facts and damage without storing any rows."""
    facts: Facts = set()
    damage: list[str] = []

    def sink(name: str, rows: pa.Table) -> None:
        if name in _OF_OTHER_FILES:
            facts.update(_facts_in(rows.select(_OF_OTHER_FILES[name])))
        elif name == "problems":
            for row in (each for each in rows.to_pylist() if each["severity"] == "damage"):
                damage.append(row["message"] if row["path"] == source.path else f"{row['path']}: {row['message']}")

    loader = Loader(sink, kind=kind)
    loader.load([replace(source, named=False)], must_read=None)
    loader.catch_up()
    return Trial(bool(loader.readable), damage, facts)


def _facts_in(rows: pa.Table) -> Iterable[tuple[Any, ...]]:
    if "content_hash" in rows.column_names:  # a tensor that could not be read has no hash to compare
        rows = rows.drop_null()
    return zip(*([value or 0 for value in column.to_pylist()] for column in rows.columns), strict=True)
