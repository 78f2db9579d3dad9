"""Creates each view and macro when it is first needed, as creating all of them takes longer than most queries."""

import re
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

import duckdb
import pyarrow as pa

from tfstats_arrow.engine.connect import PRIVATE, LazyScan, Tables, register
from tfstats_arrow.engine.definitions import Definition, in_order, names_used
from tfstats_arrow.engine.threads import side_by_side
from tfstats_arrow.formats import TABLES


class Catalog:
    """The tables, views and macros of one schema. Several threads can create them, and query them, at once."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        lock: threading.RLock,
        schema: str,
        definitions: Mapping[str, Definition],
        tables: Tables,
        stored: Callable[[str], pa.Table | LazyScan | None],
        kept: Collection[str],
    ) -> None:
        """Begin an empty catalog. `stored` gives a view's precomputed rows, if any. Views in `kept` become tables.

        `lock` is held while the connection itself is used.
        """
        self.schema = schema
        self._connection, self._lock, self._definitions, self._tables = connection, lock, definitions, tables
        self._stored, self._kept = stored, kept
        self._created: set[str] = set()
        self._locks: dict[str, threading.RLock] = {}  # by name
        self._cursors: weakref.WeakSet[duckdb.DuckDBPyConnection] = weakref.WeakSet()
        self._is_documented = False
        self._as_handed_out: set[tuple[str, int]] | None = None

    def own_cursor(self, query: str) -> duckdb.DuckDBPyConnection:
        """Return a cursor for an internal query, which may use private names.

        Only the views that `names_used` finds in the query are created.
        """
        self.create(names_used(query) | _tables_in(query))
        return self._cursor().execute(f"SET search_path = 'main,{PRIVATE}'")

    def interrupt(self) -> None:
        """End the internal queries that are running."""
        with self._lock:
            for cursor in self._cursors:
                cursor.interrupt()

    def _cursor(self) -> duckdb.DuckDBPyConnection:
        with self._lock:
            self._cursors.add(cursor := self._connection.cursor())
            return cursor

    def quick_cursor(self, query: str) -> duckdb.DuckDBPyConnection:
        """Return a cursor for a user's query, after creating only the names that appear in it."""
        self.create(re.findall(r"\w+", re.sub(rf"\b{PRIVATE}_\d+\.\w+", "", query.lower())))
        return self._connection.cursor()

    def users_cursor(self, *, documented: bool) -> duckdb.DuckDBPyConnection:
        """Return a cursor with every public name. `documented` adds their comments to the catalog, which is slow."""
        self.create([*TABLES, *self._definitions])
        if self._as_handed_out is None:
            self._as_handed_out = self._public_views()
        if documented and not self._is_documented:
            self._add_comments()
            self._is_documented = True
        return self._connection.cursor()

    def is_as_made(self) -> bool:
        """Return True unless a user has replaced or dropped one of our views."""
        return self._as_handed_out is None or self._as_handed_out <= self._public_views()

    def _public_views(self) -> set[tuple[str, int]]:
        query = "SELECT view_name, view_oid FROM duckdb_views() WHERE schema_name = 'main' AND NOT internal"
        return set(self._connection.sql(query).fetchall())

    def create(self, names: Iterable[str]) -> None:
        """Create the tables, views and macros with these names, and all that they use. Other words are ignored."""
        words = set(names) - self._created
        wanted = sorted(self._definitions.keys() & words)
        slow = [name for name in wanted if self._needs_rows(name)]
        side_by_side([partial(self._create, name) for name in slow], self.interrupt)
        for name in wanted:
            self._create(name)
        for name in sorted(TABLES.keys() & words):
            with self._lock:
                self._tables.create(TABLES[name])

    def _needs_rows(self, name: str) -> bool:
        """Return True if a view has to be worked out before this name can be used."""
        below = (each.name for each in in_order(self._definitions, [name])) if self._kept else ()
        return any(each in self._kept and each not in self._created for each in below)

    def _create(self, name: str) -> None:
        # Definitions use each other one way, so threads take these locks in one order, and cannot block each other.
        with self._locks.setdefault(name, threading.RLock()) if self._kept else self._lock:
            if name not in self._created:
                statement = self._statement(self._definitions[name])
                if self._execute(statement) == (0,):
                    self._mark_empty(self._qualified(name))
                self._created.add(name)

    def _statement(self, definition: Definition) -> str:
        """Create all that a definition uses, and return the statement that creates the definition itself."""
        name = self._qualified(definition.name)
        # A view is bound by each query that uses it, so binding it here too would only cost time.
        view = f"CREATE VIEW {name} WITH (defer_binding)"
        if (rows := self._stored(definition.name)) is not None:
            with self._lock:
                return f"{view} AS FROM {register(self._connection, rows)}"
        self.create(definition.uses | _tables_in(definition.sql))
        if definition.kind != "VIEW":
            head = f"CREATE MACRO {name}"
        else:
            head = f"CREATE TABLE {name}" if definition.name in self._kept else view
        sql = re.sub(r"\b(?:shared)?_\w+", lambda word: self._qualified(word[0]), definition.sql)
        return re.sub(r"^CREATE \w+ [\w.]+", head, sql)

    def _mark_empty(self, table: str) -> None:
        """Replace an empty table with a view that says so. DuckDB then drops all parts of a query that join it."""
        rows = f"{table}_without_rows"
        renaming = f"ALTER TABLE {table} RENAME TO {rows.partition('.')[2]}"
        self._execute(f"{renaming}; CREATE VIEW {table} AS FROM {rows} WHERE false")

    def _execute(self, statement: str) -> tuple[int] | None:
        """Run a statement. If it creates a table, return the number of its rows."""
        # DuckDB checks a table macro against the tables of the current schema.
        in_schema = statement if self.schema == "main" else f"USE {self.schema}; {statement}"
        return self._cursor().execute(in_schema).fetchone()

    def _qualified(self, word: str) -> str:
        if word not in self._definitions:
            return word
        is_hidden = self.schema == "main" and self._definitions[word].is_private
        return f"{PRIVATE if is_hidden else self.schema}.{word}"

    def _add_comments(self) -> None:
        statements = []
        for table in TABLES.values():
            columns = {name: doc for name, (_, doc) in table.queried_columns.items()}
            statements += _comments("VIEW", table.name, table.doc, columns)
        for each in self._definitions.values():
            if not each.is_private:
                statements += _comments(each.kind, each.name, each.doc, each.columns if each.kind == "VIEW" else {})
        self._connection.execute(";".join(statements))


def _tables_in(sql: str) -> set[str]:
    return TABLES.keys() & re.findall(r"\w+", sql)


def _comments(kind: str, name: str, doc: str, columns: Mapping[str, str]) -> list[str]:
    subjects = {f"{kind} {name}": doc} | {f'COLUMN {name}."{column}"': text for column, text in columns.items()}
    return [f"COMMENT ON {subject} IS {duckdb.ConstantExpression(text)}" for subject, text in subjects.items()]
