"""Receives the rows and problems that readers produce, and gives out their ids."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Ids, Indices, Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.rows.arrays import Maybe, nulls, spread, to_arrow
from tfstats_arrow.schema.table import Table

Values: TypeAlias = Vector | Maybe | pa.Array | list[Any]
# Takes the rows that a problem is about, as a mask or as indices.
Report = Callable[[Vector, Problem], None]


class Origin(NamedTuple):
    """The source and place that a message came from. Its fields are named as the columns that they fill."""

    source_id: int
    path: str
    run: str
    offset: int | None = None
    step: int | None = None
    tag: str | None = None
    wall_time_ns: int | None = None
    step_id: int | None = None
    session_name: str | None = None
    session_version: int | None = None
    is_outside: bool = False
    has_op_times: bool = True  # no column: a timeline does not say when an op's own computation ran


def origin_columns(table: Table, origins: Sequence[Origin], rows: Indices) -> dict[str, pa.Array]:
    """Return the columns of `table` that an origin fills, for rows that belong to `origins[rows]`."""
    return {
        name: spread([getattr(origin, name) for origin in origins], rows, data_type)
        for name, (data_type, _) in table.columns.items()
        if name in Origin._fields
    }


class Output:
    def __init__(
        self,
        on_rows: Callable[[str, pa.Table], None],
        on_problem: Callable[[Origin, Problem], None],
        first_id: int = 0,
    ) -> None:
        self._on_rows, self._on_problem, self._first_id = on_rows, on_problem, first_id
        self._taken: Counter[str] = Counter()
        self._deferred: list[tuple[Collection[Table], Callable[[], None]]] = []

    @property
    def id_limit(self) -> int:
        """Return a number above every id given out so far."""
        return self._first_id + max(self._taken.values(), default=0)

    def new_id(self, key: str, count: int = 1) -> int:
        """Reserve `count` consecutive values for the column `key`, and return the first."""
        self._taken[key] += count
        return self._first_id + self._taken[key] - count

    def new_ids(self, key: str, count: int) -> Ids:
        first = self.new_id(key, count)
        return np.arange(first, first + count)

    def report(self, origin: Origin, problem: Problem) -> None:
        self._on_problem(origin, replace(problem, offset=origin.offset) if problem.offset is None else problem)

    def defer(self, tables: Collection[Table], job: Callable[[], None]) -> None:
        """Put off work until one of the tables that it fills is used."""
        self._deferred.append((tables, job))

    def has_put_off(self, table: Table) -> bool:
        return any(table in tables for tables, _ in self._deferred.copy())  # another thread may be catching up

    def catch_up(self, table: Table | None = None) -> None:
        """Do the work that was put off for `table`, or all of it. A job can put off further work."""
        while due := [(tables, job) for tables, job in self._deferred if table is None or table in tables]:
            for tables, job in due:
                job()
                self._deferred.remove((tables, job))

    def add_records(self, table: Table, records: Sequence[dict[str, Any]], /, **columns: Values) -> None:
        """Add rows that are given one by one, with more `columns` beside them. Other keys are ignored."""
        if records:
            names = table.columns.keys() & set().union(*records)
            self.add(table, **{name: [row.get(name) for row in records] for name in names}, **columns)

    def add(self, table: Table, /, **columns: Values) -> None:
        """Add rows. A column that is left out is NULL."""
        arrays = {name: _array(values, table.columns[name][0]) for name, values in columns.items()}
        if count := len(next(iter(arrays.values()))):
            filled = [arrays[f.name] if f.name in arrays else nulls(count, f.type) for f in table.schema]
            self._on_rows(table.name, pa.Table.from_arrays(filled, schema=table.schema))


def reporter(out: Output, origins: Sequence[Origin], message_of_row: Indices) -> Report:
    """Return a function that reports a problem with some rows, once for each message that they came from."""

    def report(rows: Vector, problem: Problem) -> None:
        for message in np.unique(message_of_row[rows]):
            out.report(origins[message], problem)

    return report


def _array(values: Values, data_type: pa.DataType) -> pa.Array:
    if isinstance(values, list):
        return pa.array(values, data_type)
    return to_arrow(values, data_type) if isinstance(values, np.ndarray | Maybe) else values
