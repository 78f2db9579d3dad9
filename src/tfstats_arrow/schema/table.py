"""One declaration of a table gives its Arrow schema, its SQL comments and its reference page."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

INT = pa.int64()
FLOAT = pa.float64()
BOOL = pa.bool_()
TEXT = pa.string()
NAME = pa.dictionary(pa.int32(), pa.string())  # text that repeats
BYTES = pa.binary()
INTS = pa.list_(INT)
TEXTS = pa.list_(TEXT)
TEXT_MAP = pa.map_(TEXT, TEXT)

_TENSORFLOWS_IDS = {"thread_id", "allocation_id", "local_id", "src_local_id"}

Column = tuple[pa.DataType, str]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    doc: str
    columns: dict[str, Column]

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, kind) for name, (kind, _) in self.columns.items()])

    @cached_property
    def keys(self) -> set[str]:
        """The columns that hold our own ids."""
        return {name for name in self.columns if name.endswith("_id") and name not in _TENSORFLOWS_IDS}


def table(name: str, doc: str, /, **columns: Column) -> Table:
    return Table(name, doc, columns)
