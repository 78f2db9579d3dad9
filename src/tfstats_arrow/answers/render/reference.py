"""This module lists the tables, views, macros and columns, with their descriptions."""

import difflib
import textwrap
from collections.abc import Iterator

from tfstats_arrow.answers.analyses import LIBRARY, PUBLIC, VIEWS
from tfstats_arrow.answers.render.rows import LINE_CHARS, Row
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error
from tfstats_arrow.formats import TABLES
from tfstats_arrow.schema.table import sql_type


def list_tables() -> tuple[list[str], list[Row]]:
    rows: list[Row] = [(table.name, "table", table.doc) for table in TABLES.values()]
    for name, found in PUBLIC.items():
        rows.append(
            (name, "view", found.doc) if name in VIEWS else (name, "macro", f"`{name}{found.arguments}`. {found.doc}")
        )
    return ["name", "type", "description"], rows


def list_columns(name: str) -> tuple[list[str], list[Row]]:
    rows: list[Row]
    name = name.lower()  # as in SQL
    if name in TABLES:
        rows = [(column, sql_type(type_), doc) for column, (type_, doc) in TABLES[name].queried_columns.items()]
    elif name in VIEWS:
        described = Engine(None, [], LIBRARY).rows(f"DESCRIBE FROM {name}")
        rows = [(column, type_, VIEWS[name].columns[column]) for column, type_, *_ in described]
    elif name in PUBLIC:  # a macro's types follow from its arguments
        rows = [(column, "", doc) for column, doc in PUBLIC[name].columns.items()]
    else:
        like = " or ".join(difflib.get_close_matches(name, [*TABLES, *PUBLIC]))
        advice = f"did you mean {like}?" if like else "`tfstats tables` lists them"
        raise Error(f"there is no table or view named {name!r}; {advice}")
    return ["name", "type", "description"], rows


def wrapped(rows: list[Row]) -> Iterator[Row]:
    """Yield the rows with each long description continued over further rows."""
    room = LINE_CHARS - max(len(row[0]) for row in rows) - max(len(row[1]) for row in rows)
    for name, type_, doc in rows:
        first, *rest = textwrap.wrap(doc, room, break_long_words=False, break_on_hyphens=False)
        yield from [(name, type_, first), *(("", "", line) for line in rest)]
