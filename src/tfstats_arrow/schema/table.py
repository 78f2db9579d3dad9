"""One declaration of a table gives its Arrow schema, its SQL comments, its reference page and its ownership."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import pyarrow as pa

INT = pa.int64()
FLOAT = pa.float64()
BOOL = pa.bool_()
TEXT = pa.string()
NAME = pa.dictionary(pa.int32(), pa.string())  # text that repeats
BYTES = pa.binary()
INTS = pa.list_(INT)
FLOATS = pa.list_(FLOAT)
TEXTS = pa.list_(TEXT)
TEXT_MAP = pa.map_(TEXT, TEXT)
_SQL_TYPES = {INT: "BIGINT", FLOAT: "DOUBLE", BOOL: "BOOLEAN", TEXT: "VARCHAR", NAME: "VARCHAR", BYTES: "BLOB"}

Column = tuple[pa.DataType, str]  # its type and its doc


@dataclass(frozen=True)
class Id:
    """An integer column that identifies something. Made by `key`, `owner`, `our_id` and `their_id`."""

    doc: str
    is_ours: bool = True
    is_key: bool = False
    parent: "Table | None" = None


Columns = dict[str, Column | Id]  # for those that several tables share


def key(doc: str = "Key.") -> Id:
    """Declare the table's own id. A table needs one to own the rows of another."""
    return Id(doc, is_key=True)


def owner(parent: "Table", doc: str | None = None) -> Id:
    """Declare the key of the row that a row belongs to, and is removed with. It is never NULL."""
    return Id(doc or f"The row of `{parent.name}`.", parent=parent)


def our_id(doc: str) -> Id:
    """Declare any other id that we gave out. Like keys and owners, it is renumbered when datasets are merged."""
    return Id(doc)


def their_id(doc: str) -> Id:
    """Declare an id as the file's writer gave it, which is never renumbered."""
    return Id(doc, is_ours=False)


class Computed(NamedTuple):
    """A last column that is never stored, because rows that are read later, or removed, change it."""

    name: str
    column: Column
    needs: "Table"  # a small one, which both functions get as their second argument
    in_sql: Callable[[str, str], str]  # from a query for the stored rows, one that adds the column
    in_memory: Callable[[pa.Table, pa.Table], pa.Array]  # the same values, several times faster, from all the rows


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    doc: str
    columns: dict[str, Column]
    keys: frozenset[str]  # the columns that hold our ids
    key: str | None  # the one that holds its own
    owner: str | None  # the one that holds its parent's; only `sources` has no parent
    parent: "Table | None"
    computed: Computed | None = None

    @property
    def queried_columns(self) -> dict[str, Column]:
        """Return the columns that a query sees: the stored ones, and the computed one if there is one."""
        return self.columns | {self.computed.name: self.computed.column} if self.computed else self.columns

    def as_queried(self, batches: Callable[["Table"], Iterable[pa.Table]]) -> pa.Table:
        """Return all its rows, from a function that gives any table's, with the computed column if there is one."""
        rows = pa.concat_tables([pa.Table.from_batches([], self.schema), *batches(self)])
        if not self.computed:
            return rows
        column = self.computed.in_memory(rows, self.computed.needs.as_queried(batches))
        return rows.append_column(self.computed.name, column)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, data_type) for name, (data_type, _) in self.columns.items()])

    @property
    def depth(self) -> int:
        """Return how many owners lead from this table to `sources`. Sorted by this, a table comes after its parent."""
        return self.parent.depth + 1 if self.parent else 0


def table(name: str, doc: str, /, **columns: Column | Id) -> Table:
    """Declare a table. One whose rows could not be traced to a source, or renumbered, is refused."""
    ids = {column: id_ for column, id_ in columns.items() if isinstance(id_, Id)}
    keys = [column for column, id_ in ids.items() if id_.is_key]
    parents = {column: id_.parent for column, id_ in ids.items() if id_.parent}
    if undeclared := [column for column in columns if column.endswith("_id") and column not in ids]:
        raise TypeError(f"{name}.{undeclared[0]} has to be declared with key, owner, our_id or their_id")
    if len(keys) > 1:
        raise TypeError(f"{name} has more than one key: {', '.join(keys)}")
    if len(parents) != 1 and name != "sources":
        raise TypeError(f"{name} needs exactly one owner column, and has {len(parents)}")
    owner_column, parent = next(iter(parents.items()), (None, None))
    if parent and not parent.key:
        raise TypeError(f"{name} cannot belong to {parent.name}, which has no key")
    return Table(
        name,
        doc,
        columns={column: (INT, each.doc) if isinstance(each, Id) else each for column, each in columns.items()},
        keys=frozenset(column for column, id_ in ids.items() if id_.is_ours),
        key=keys[0] if keys else None,
        owner=owner_column,
        parent=parent,
    )


def sql_type(data_type: pa.DataType) -> str:
    if pa.types.is_map(data_type):
        return f"MAP({sql_type(data_type.key_type)}, {sql_type(data_type.item_type)})"
    return f"{sql_type(data_type.value_type)}[]" if pa.types.is_list(data_type) else _SQL_TYPES[data_type]


def tables_in(*modules: ModuleType) -> tuple[Table, ...]:
    return tuple(value for module in modules for value in vars(module).values() if isinstance(value, Table))
