"""Views and macros: how they are found, and that each is there when a query needs it."""

import re
from pathlib import Path

import duckdb
import pytest
from support import CPU, op, rows, step

import tfstats_arrow as tfs
from tfstats_arrow import views
from tfstats_arrow.answers.analyses import ANALYSES, DEFINITIONS, LIBRARY, PUBLIC, VIEWS
from tfstats_arrow.answers.render.reference import list_columns, list_tables
from tfstats_arrow.engine import definitions
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats import TABLES

EXAMPLE = """
-- The long ones.
-- @name: Its name.
CREATE MACRO longer(least_ns := (1)) AS TABLE
SELECT name FROM _doubled WHERE ns > least_ns;

CREATE VIEW _doubled AS SELECT name, twice(dur_ns) AS ns, 1 AS longer FROM ops;

-- Doubles.
-- @x: A number.
CREATE MACRO twice(x) AS 2 * x;
"""


@pytest.fixture
def db():
    return tfs.read(step((CPU, [op("a", "Add", 0, 1), op("b", "Add", 1, 5)])))


@pytest.mark.slow
def test_macros_and_private_views(db, monkeypatch):
    for found in definitions.parse(EXAMPLE):
        monkeypatch.setitem(DEFINITIONS, found.name, found)
        if found.name != "_doubled":
            monkeypatch.setitem(PUBLIC, found.name, found)
    assert rows(db, "FROM LONGER(least_ns := 9000)") == [("b",)]
    assert rows(db, "SELECT comment FROM duckdb_functions() WHERE function_name = 'twice'") == [("Doubles.",)]
    assert ("longer", "macro", "`longer(least_ns := (1))`. The long ones.") in list_tables()[1]
    assert list_columns("twice")[1] == [("x", "", "A number.")]
    assert not hasattr(db, "_doubled")


def test_every_statement_is_found_under_a_name_of_its_own():
    texts = [views.SQL, *(analysis.sql for analysis in ANALYSES)]
    assert sum(len(re.findall(r"^\s*CREATE ", text, re.I | re.M)) for text in texts) == len(DEFINITIONS)
    for path in Path(tfs.__file__).parent.rglob("*.sql"):
        assert any(path.read_text("utf-8") in text for text in texts), f"no analysis declares {path}"
    assert not DEFINITIONS.keys() & {prefix + name for name in TABLES for prefix in ("", "_")}
    assert [name for name, found in PUBLIC.items() if not found.doc] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", VIEWS)
def test_a_view_brings_what_it_uses(name):
    assert Engine(None, [], LIBRARY).rows(f"FROM {name}") == []


@pytest.mark.slow
@pytest.mark.parametrize("query", ["SHOW TABLES", "SELECT table_name FROM information_schema.tables"])
def test_the_catalog_lists_every_view(db, query):
    assert {name for (name,) in rows(db, query)} >= set(VIEWS)


def test_a_misspelt_view_gets_a_suggestion(db):
    with pytest.raises(duckdb.CatalogException, match='"tensor_scopes"'):
        db.sql("FROM tensor_scope")


def test_an_asof_join_is_never_a_loop(db):
    plan = str(rows(db, "EXPLAIN (FORMAT json) FROM nodes a ASOF JOIN nodes b ON a.start_ns >= b.start_ns"))
    assert "ASOF_JOIN" in plan


@pytest.mark.slow
@pytest.mark.parametrize("query", ["FROM lanes", "FROM _lane", "FROM scan_0", "FROM op_time(1)", "SELECT scop('a')"])
def test_no_suggestion_is_a_private_name(db, query):
    for door in (db, db.connection):
        with pytest.raises(duckdb.CatalogException) as raised:
            door.sql(query)
        assert not re.search(r'Did you mean "[^"]*\b_', str(raised.value))


@pytest.mark.slow
def test_a_relation_can_name_a_view_that_no_query_has_used(db):
    relation = db.sql("FROM steps").filter("step_id IN (SELECT step_id FROM device_activity)")
    assert relation.query("mine", "SELECT count(*) FROM mine, time_by_op").fetchall() == [(1,)]


def test_a_run_may_have_the_name_of_a_private_view():
    db = tfs.read(step((CPU, [op("a", "Add")])), run="shared_device_steps")
    assert tfs.plot.top_ops(db, run="shared_device_steps").data["values"][0]["op"] == "Add"


def test_no_name_is_defined_twice():
    texts = [views.SQL, *(analysis.sql for analysis in ANALYSES)]
    assert sorted(found.name for text in texts for found in definitions.parse(text)) == sorted(DEFINITIONS)
