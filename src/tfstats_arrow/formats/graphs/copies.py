"""Keeps a graph's rows apart from any source, and copies them for each source that has the graph."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.graphs import tables
from tfstats_arrow.formats.rows.output import Origin, Output, origin_columns
from tfstats_arrow.schema.table import tables_in

_TABLES = {table.name: table for table in tables_in(tables)}
NO_ORIGIN = Origin(0, "", "")
_KEYS = ("graph_id", "graph_node_id", "function_id")
_KEY_OF = {"src_id": "graph_node_id", "dst_id": "graph_node_id"}  # other columns are named as their key


class Copy(NamedTuple):
    """One use of a template: its source, its role, and where its ids begin."""

    origin: Origin
    role: str
    first_ids: dict[str, int]  # by key


class Template:
    """Holds the rows and the problems that are given to `out`, with ids from 0."""

    def __init__(self) -> None:
        rows: list[tuple[str, pa.Table]] = []
        problems: list[Problem] = []
        self._rows, self._problems = rows, problems
        self.out = Output(lambda name, added: rows.append((name, added)), lambda _, problem: problems.append(problem))

    @property
    def num_rows(self) -> int:
        return sum(len(rows) for _, rows in self._rows)

    def take_ids(self, out: Output) -> dict[str, int]:
        """Reserve the ids for one more copy, and return the first of each key."""
        return {key: out.new_id(key, count=self.out.new_id(key, count=0)) for key in _KEYS}

    def add(self, copies: Sequence[Copy], out: Output) -> None:
        """Add the rows and the problems to `out` once for each copy, with that copy's ids and source."""
        for copy, problem in product(copies, self._problems):
            out.report(copy.origin, problem)
        for name, rows in self._rows:
            table, copy_of_row = _TABLES[name], np.repeat(np.arange(len(copies)), len(rows))
            if len(copies) > 1:
                rows = rows.take(np.tile(np.arange(len(rows)), len(copies)))
            columns = {column: rows[column].chunk(0) for column in table.columns}
            for column in table.keys - {"source_id"}:
                first_ids = np.array([copy.first_ids[_KEY_OF.get(column, column)] for copy in copies])
                columns[column] = pc.add(columns[column], first_ids[copy_of_row])
            columns |= origin_columns(table, [copy.origin for copy in copies], copy_of_row)
            if table is tables.GRAPHS:
                columns["role"] = [copy.role for copy in copies]
            out.add(table, **columns)
