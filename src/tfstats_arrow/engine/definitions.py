"""Reads views and macros from SQL text.

The comment above a definition is its documentation. In it, a line `-- @name: text` documents a column, or an argument
of a scalar macro. A name that starts with `_` is private to its file, and one that starts with `shared_` is for our
other files too. Users see neither. A definition ends at the first `;` that ends a line. It uses another by naming it
after FROM or JOIN, by calling it, or by naming a private one anywhere.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path

import pyarrow as pa

from tfstats_arrow.schema.table import BOOL, FLOAT, INT, TEXT, TEXTS

_TYPES = {
    r"step|depth|calls|parallelism|num_.*|.*_(id|ns|bytes|line|size|steps?|bits)": INT,
    "is_.*": BOOL,
    ".*_(share|per_second|flops|factor)": FLOAT,
    ".*_axes": TEXTS,
}
_DEFINITION = re.compile(
    r"((?:^--[^\n]*\n)*)^(CREATE (VIEW|MACRO) (\w+)(\(.*?\))?\s+AS\b(\s+TABLE\b)?.*?;)$", re.M | re.S
)
_USE = re.compile(r"\b(?:FROM|JOIN)\s+(\w+)|\b((?:shared)?_\w+|\w+(?=\())")


@dataclass(frozen=True)
class Definition:
    name: str
    kind: str  # as DuckDB's COMMENT ON spells it: VIEW, MACRO or MACRO TABLE
    arguments: str
    doc: str
    columns: dict[str, str]
    sql: str

    @property
    def is_private(self) -> bool:
        return self.name.startswith(("_", "shared_"))

    @property
    def lacks_sql(self) -> bool:
        return "rows_that_python_computes" in self.sql

    @property
    def schema(self) -> pa.Schema:
        """Return the types that the names of a view's columns imply."""
        return pa.schema(
            (name, next((kind for pattern, kind in _TYPES.items() if re.fullmatch(pattern, name)), TEXT))
            for name in self.columns
        )

    @cached_property
    def uses(self) -> set[str]:
        """Return the words in the SQL that may name other definitions."""
        return names_used(re.sub(r"-- .*", "", self.sql)) - {self.name}


def names_used(sql: str) -> set[str]:
    """Return the words that may name a view or a macro. A column such as `flops` is not taken for that view."""
    return {a or b for a, b in _USE.findall(sql)}


def parse(text: str) -> list[Definition]:
    found = []
    for comment, sql, kind, name, arguments, table in _DEFINITION.findall(text):
        lines = [line.removeprefix("--").strip() for line in comment.splitlines()]
        columns = dict(line[1:].split(": ", 1) for line in lines if line.startswith("@"))
        doc = " ".join(line for line in lines if not line.startswith("@"))
        found.append(Definition(name, f"{kind} TABLE" if table else kind, arguments, doc, columns, sql))
    return found


def sql_beside(module_file: str) -> str:
    """Return the text of the .sql files in a module's folder."""
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(Path(module_file).parent.glob("*.sql")))


def in_order(definitions: Mapping[str, Definition], names: Iterable[str]) -> list[Definition]:
    """Return the named definitions and all that they use, dependencies first. Unknown names are ignored."""
    uses: dict[str, list[str]] = {}
    waiting = sorted(definitions.keys() & names)
    while waiting:
        if (name := waiting.pop()) not in uses:
            uses[name] = sorted(definitions.keys() & definitions[name].uses)
            waiting += uses[name]
    return [definitions[name] for name in TopologicalSorter(uses).static_order()]
