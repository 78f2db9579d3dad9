"""Builds a DuckDB database in which every table and view has its name."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import duckdb
import pyarrow as pa

from tfstats_arrow.dataset.stores import DatasetStore
from tfstats_arrow.schema import TABLES
from tfstats_arrow.schema.table import BOOL, BYTES, FLOAT, INT, NAME, TEXT, Table
from tfstats_arrow.sql.views import VIEWS

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_SQL_TYPES = {INT: "BIGINT", FLOAT: "DOUBLE", BOOL: "BOOLEAN", TEXT: "VARCHAR", NAME: "VARCHAR", BYTES: "BLOB"}


def sql_type(kind: pa.DataType) -> str:
    if pa.types.is_map(kind):
        return f"MAP({sql_type(kind.key_type)}, {sql_type(kind.item_type)})"
    return f"{sql_type(kind.value_type)}[]" if pa.types.is_list(kind) else _SQL_TYPES[kind]


class _Scan:
    """Hands DuckDB a table's rows only when a query reads them."""

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterator[pa.Table]]) -> None:
        self._schema, self._batches = schema, batches

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.concat_tables([pa.Table.from_batches([], self._schema), *self._batches()]).__arrow_c_stream__()


def connect(
    in_memory: Callable[[Table], Iterator[pa.Table]] | None, datasets: Sequence[DatasetStore]
) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_SETTINGS)
    for name, table in TABLES.items():
        nulls = ", ".join(f'NULL::{sql_type(kind)} AS "{column}"' for column, (kind, _) in table.columns.items())
        empty = f"SELECT {nulls} WHERE false"
        selects = [dataset.select(table, empty) for dataset in datasets]
        if in_memory:
            # Unlike a registered table, a view is seen by every cursor.
            scan = connection.from_arrow(_Scan(table.schema, partial(in_memory, table)))
            scan.create_view(f"_{name}" if datasets else name)
            selects.append(f"FROM _{name}")
        if datasets or not in_memory:
            connection.execute(f"CREATE VIEW {name} AS {' UNION ALL '.join(selects or [empty])}")
    connection.execute("".join(view.sql for view in VIEWS.values()))
    return connection


def add_comments(connection: duckdb.DuckDBPyConnection) -> None:
    """Document the tables and columns in DuckDB's catalog. This takes longer than most queries."""
    documented = [(t.name, t.doc, {name: doc for name, (_, doc) in t.columns.items()}) for t in TABLES.values()]
    documented += [(view.name, view.doc, view.columns) for view in VIEWS.values()]
    statements = []
    for name, doc, columns in documented:
        statements.append(f"COMMENT ON VIEW {name} IS {duckdb.ConstantExpression(doc)};")
        for column, text in columns.items():
            statements.append(f'COMMENT ON COLUMN {name}."{column}" IS {duckdb.ConstantExpression(text)};')
    connection.execute("".join(statements))
