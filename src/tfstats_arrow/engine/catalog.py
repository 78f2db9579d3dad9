"""Creates each view and macro when it is first needed, as creating all of them takes longer than most queries."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping

import duckdb

from tfstats_arrow.engine.connect import PRIVATE, LazyScan, Tables, register
from tfstats_arrow.engine.definitions import Definition, names_used
from tfstats_arrow.formats import TABLES


class Catalog:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        schema: str,
        definitions: Mapping[str, Definition],
        tables: Tables,
        stored: Callable[[str], LazyScan | None],
        kept: Collection[str],
    ) -> None:
        """Begin an empty catalog. `stored` gives a view's precomputed rows, if any. Views in `kept` become tables."""
        self.schema = schema
        self._connection, self._definitions, self._tables = connection, definitions, tables
        self._stored, self._kept = stored, kept
        self._created: set[str] = set()
        self._is_documented = False
        self._as_handed_out: set[tuple[str, int]] | None = None

    def own_cursor(self, query: str) -> duckdb.DuckDBPyConnection:
        """Return a cursor for an internal query, which may use private names.

        Only the views that `names_used` finds in the query are created.
        """
        self.create(names_used(query) | _tables_in(query))
        cursor = self._connection.cursor()
        cursor.execute(f"SET search_path = 'main,{PRIVATE}'")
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
        words = set(names)
        for name in sorted(self._definitions.keys() & words):
            if name not in self._created:
                self._execute(self._statement(self._definitions[name]))
                self._created.add(name)
        for name in sorted(TABLES.keys() & words):
            self._tables.create(TABLES[name])

    def _statement(self, definition: Definition) -> str:
        """Create all that a definition uses, and return the statement that creates the definition itself."""
        name = self._qualified(definition.name)
        # A view is bound by each query that uses it, so binding it here too would only cost time.
        view = f"CREATE VIEW {name} WITH (defer_binding)"
        if scan := self._stored(definition.name):
            return f"{view} AS FROM {register(self._connection, scan)}"
        self.create(definition.uses | _tables_in(definition.sql))
        if definition.kind != "VIEW":
            head = f"CREATE MACRO {name}"
        else:
            head = f"CREATE TABLE {name}" if definition.name in self._kept else view
        sql = re.sub(r"\b(?:shared)?_\w+", lambda word: self._qualified(word[0]), definition.sql)
        return re.sub(r"^CREATE \w+ [\w.]+", head, sql)

    def _execute(self, statement: str) -> None:
        if self.schema == "main":
            self._connection.execute(statement)
        else:  # DuckDB checks a table macro against the tables of the current schema
            with self._connection.cursor() as cursor:
                cursor.execute(f"USE {self.schema}; {statement}")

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
