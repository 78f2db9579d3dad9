"""Finds where a query asks a table or view for a few runs by name.

DuckDB cannot push `WHERE run = 'a'` down through windows, recursion and joins on ids, so it would compute a view for
every run and then keep one. A view's rows for a run depend on that run alone, so it can be computed from just that run.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

Params = Sequence[Any] | Mapping[str, Any] | None
_Node = dict[str, Any]  # of DuckDB's syntax tree


class Mention(NamedTuple):
    offset: int  # in the query's UTF-8
    name: str
    runs: frozenset[str]


def mentions(cursor: duckdb.DuckDBPyConnection, query: str, params: Params, names: Collection[str]) -> list[Mention]:
    """Return each use of one of `names` as the sole table of a SELECT that keeps only some runs, last use first."""
    if "run" not in query.lower():
        return []
    ((text,),) = cursor.sql("SELECT json_serialize_sql(?, skip_empty := true)", params=[query]).fetchall()
    statements = json.loads(text).get("statements", [])  # there are none unless all are SELECTs
    nodes = list(_nodes(statements)) if len(statements) == 1 else []
    shadowed = {cte["key"].lower() for node in nodes for cte in (node.get("cte_map") or {}).get("map", [])}
    found = []
    for node in nodes:
        if node.get("type") == "SELECT_NODE" and (source := node.get("from_table")) and node.get("where_clause"):
            name, offset = source.get("table_name", "").lower(), source.get("query_location")
            is_plain = not any(map(source.get, ("column_name_alias", "sample"))) and not node.get("sample")
            if name in names and name not in shadowed and is_plain:
                is_unqualified = query.encode()[offset:].lower().startswith(name.encode())
                if is_unqualified and (runs := _runs_kept(node["where_clause"], source.get("alias") or name, params)):
                    found.append(Mention(offset, name, runs))
    return sorted(found, key=lambda mention: -mention.offset)


def _nodes(tree: object) -> Iterator[_Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _nodes(child)


def _runs_kept(condition: _Node, table: str, params: Params) -> frozenset[str] | None:
    match condition["type"]:
        case "CONJUNCTION_AND":
            return next(filter(None, (_runs_kept(part, table, params) for part in condition["children"])), None)
        case "COMPARE_EQUAL":
            sides = [condition["left"], condition["right"]]
            column, *values = sorted(sides, key=lambda side: side["type"] != "COLUMN_REF")
        case "COMPARE_IN":
            column, *values = condition["children"]
        case _:
            return None
    if [part.lower() for part in column.get("column_names", [])] not in (["run"], [table.lower(), "run"]):
        return None
    runs = [_text(value, params) for value in values]
    return frozenset(filter(None, runs)) if all(runs) else None


def _text(value: _Node, params: Params) -> str | None:
    found = None
    if value["type"] == "VALUE_CONSTANT" and value.get("literal", {}).get("kind") == "STRING":
        found = value["literal"].get("text")
    elif value["type"] == "VALUE_PARAMETER" and params:
        by_name = params if isinstance(params, Mapping) else {str(place): each for place, each in enumerate(params, 1)}
        found = by_name.get(value["identifier"])
    return found if isinstance(found, str) else None
