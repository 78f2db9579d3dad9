"""Traces rows to their sources. Each table names the table that owns its rows, and each source records its keys."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats import TABLES
from tfstats_arrow.schema.inputs import SOURCES
from tfstats_arrow.schema.table import Table
from tfstats_arrow.store.ledger import LEDGER_TABLES, Entry, Ranges

# A function that yields some columns of a table, from the files that may have rows of these sources.
ReadRows = Callable[[Table, Sequence[Entry], Sequence[str] | None], Iterable[pa.Table]]


def parents_first() -> list[Table]:
    """List the tables that are not written from the ledger, each after its owner."""
    return sorted((table for table in TABLES.values() if table.name not in LEDGER_TABLES), key=lambda each: each.depth)


def owning_tables() -> list[Table]:
    """List the tables besides `sources` that own the rows of others, each after its own owner."""
    parents = {table.parent for table in TABLES.values()}
    return [table for table in parents_first() if table in parents]


def ranges_of(entries: Iterable[Entry], table: Table) -> Ranges:
    """Return the keys of the sources' rows in an owning table."""
    if table is SOURCES:
        return joined([entry.source_id, entry.source_id] for entry in entries)
    return joined(span for entry in entries for span in (entry.keys or {}).get(table.name, []))


def joined(ranges: Iterable[Sequence[int]]) -> Ranges:
    """Sort ranges, and join those that touch."""
    result: Ranges = []
    for first, last in sorted(map(tuple, ranges)):
        if result and first <= result[-1][1] + 1:
            result[-1][1] = max(result[-1][1], last)
        else:
            result.append([first, last])
    return result


class OwnedRows:
    """Picks out the rows of some sources, even those whose parent row has been lost."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._ranges: dict[Table, Vector] = {}

    def mask(self, table: Table, rows: pa.Table) -> Vector:
        parent = table.parent or SOURCES
        if parent not in self._ranges:
            self._ranges[parent] = np.array([[-1, -1], *ranges_of(self._entries, parent)])
        return _range_of(rows[table.owner or "source_id"].to_numpy(), self._ranges[parent]) >= 0

    def of(self, table: Table, rows: pa.Table) -> pa.Table:
        return filtered(rows, self.mask(table, rows))


class KeyTracer:
    """Works out the keys of each source's rows, from rows that it is shown in any order."""

    def __init__(self) -> None:
        self._stretches: dict[Table, list[Vector]] = defaultdict(list)  # each row: an owner, a first key, a last key
        self._tables = owning_tables()

    def note(self, table: Table, rows: pa.Table) -> None:
        if table in self._tables and len(rows):
            keys, owners = rows[table.key].to_numpy(), rows[table.owner].to_numpy()
            starts = np.flatnonzero(np.r_[True, (np.diff(keys) != 1) | (np.diff(owners) != 0)])
            self._stretches[table].append(np.c_[owners[starts], keys[starts], keys[np.r_[starts[1:], len(keys)] - 1]])

    def add_to(self, keys: dict[int, dict[str, Ranges]]) -> None:
        """Add the keys that were found to `keys`, which is indexed by `source_id` and then by table."""
        for table in self._tables:
            if not (table.parent and self._stretches[table]):
                continue
            owners = sorted(
                (first, last, source_id)
                for source_id, own in keys.items()
                for first, last in ([[source_id] * 2] if table.parent is SOURCES else own.get(table.parent.name, []))
            )
            spans, stretches = np.array([(-1, -1, -1), *owners]), np.concatenate(self._stretches[table])
            found = defaultdict(list)
            for span, (_, first, last) in zip(_range_of(stretches[:, 0], spans), stretches.tolist(), strict=True):
                if span >= 0:
                    found[owners[span - 1][2]].append((first, last))
            for source_id, ranges in found.items():
                keys[source_id][table.name] = joined([*keys[source_id].get(table.name, []), *ranges])


def trace_keys(entries: Sequence[Entry], read: ReadRows) -> None:
    """Work out the keys of these sources from their stored rows."""
    tracer, keys = KeyTracer(), {entry.source_id: entry.keys or {} for entry in entries}
    for table in owning_tables() if entries else []:
        for rows in read(table, entries, [str(table.owner), str(table.key)]):
            tracer.note(table, rows)
    tracer.add_to(keys)
    for entry in entries:
        entry.keys = keys[entry.source_id]


def filtered(rows: pa.Table, is_kept: Vector) -> pa.Table:
    """Return the kept rows, with new dictionaries so that Parquet stores no names that are now unused."""
    if is_kept.all():
        return rows
    columns = [
        column.cast(pa.string()).dictionary_encode() if pa.types.is_dictionary(column.type) else column
        for column in rows.filter(pa.array(is_kept)).columns
    ]
    return pa.Table.from_arrays(columns, schema=rows.schema)


def _range_of(keys: Vector, ranges: Vector) -> Vector:
    """Return the index of the range that has each key, or -1. The ranges are sorted, and the first is below any key."""
    index = np.searchsorted(ranges[:, 0], keys, side="right") - 1
    return np.where(keys <= ranges[index, 1], index, -1)
