"""Runs the queries that users write."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import duckdb

from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.engine.narrowing import Params, mentions
from tfstats_arrow.errors import Error
from tfstats_arrow.formats import TABLES

# Matches a query that can read DuckDB's catalog, and so needs the comments on our tables.
_ASKS_CATALOG = re.compile(r"\b(duckdb_|pg_|sqlite_|pragma|information_schema|show\b|comment\b)", re.IGNORECASE)
_ONLY_READS = re.compile(r"\s*(SELECT|FROM|WITH)\b[^;]*;?\s*", re.IGNORECASE)


def users_cursor(db: Engine, *, documented: bool) -> duckdb.DuckDBPyConnection:
    with db.lock:
        return db.catalog().users_cursor(documented=documented)


def relation(db: Engine, query: str, params: Params, tables: Mapping[str, Any]) -> duckdb.DuckDBPyRelation:
    """Run a user's query. Every view is created first, since the relation's own methods may name any of them later."""
    cursor = users_cursor(db, documented=bool(_ASKS_CATALOG.search(query)))
    ours = {*TABLES, *(name for name, each in db.library.definitions.items() if not each.is_private)}
    for name, frame in tables.items():
        if name.lower() in ours - {"findings"}:  # no view builds on that one
            raise Error(f"there is already a table or view named {name!r}; give yours another name")
        try:
            cursor.register(name, frame)
        except duckdb.InvalidInputException:
            cause = f"tables[{name!r}] must be a pandas, Polars or Arrow table, not a {type(frame).__name__}"
            raise Error(cause) from None
    return cursor.sql(narrowed_query(db, query, params), params=params)


def relation_to_print(db: Engine, query: str) -> duckdb.DuckDBPyRelation:
    """Run a query whose result is only printed, and save time by creating only the views that it names."""
    if _ONLY_READS.fullmatch(query) and not _ASKS_CATALOG.search(query):
        with suppress(duckdb.CatalogException):  # retry with every view, so that DuckDB can suggest the right one
            narrowed = narrowed_query(db, query, None)
            with db.lock:
                cursor = db.catalog().quick_cursor(narrowed)
            return cursor.sql(narrowed)
    return relation(db, query, None, {})


def narrowed_query(db: Engine, query: str, params: Params) -> str:
    """Rewrite a query so that a view which it filters by run is computed for only those runs."""
    if db.memory:
        return query
    views = [each for each in db.library.definitions.values() if each.kind == "VIEW" and not each.is_private]
    names = {each.name for each in views if "run" in each.columns}
    names |= {name for name, table in TABLES.items() if "run" in table.columns}
    names -= {"runs", "findings", "run_changes", "trials"}  # these look at other runs too
    text = query.encode()
    with db.lock:
        for offset, name, runs in mentions(db.catalog().quick_cursor(""), query, params, names):
            if 2 * len(runs) <= len(db.run_names) and runs <= db.run_names:
                if not db.catalog().is_as_made():
                    return query
                catalog = db.catalog(runs)
                catalog.create([name])
                text = text[:offset] + f"{catalog.schema}.".encode() + text[offset:]
    return text.decode()
