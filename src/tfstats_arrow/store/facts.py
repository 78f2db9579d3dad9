"""What a source's rows say, for the cases in which hashes cannot tell whether one reading has all of another.

A fact is a row's identity without its ids: when a value was logged, or the hash of a tensor.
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
    """What a file gives now."""

    is_readable: bool
    damage: list[str]
    facts: Facts


def stored_facts(entry: Entry, read: ReadRows) -> Facts:
    """Return the facts of a source's rows. For an event file they are the moments of its records."""
    facts: Facts = set()
    owned = OwnedRows([entry])
    for name, columns in (_OF_LOGS if entry.grows else _OF_OTHER_FILES).items():
        table = TABLES[name]
        for rows in read(table, [entry], [str(table.owner), *columns]):
            facts.update(_facts_in(owned.of(table, rows).select(columns)))
    return facts


def try_reading(source: Source, kind: str | None) -> Trial:
    """Read a file that is no event file, and keep only its facts."""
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
    if "content_hash" in rows.column_names:  # a tensor that could not be read tells nothing
        rows = rows.drop_null()
    return zip(*([value or 0 for value in column.to_pylist()] for column in rows.columns), strict=True)
