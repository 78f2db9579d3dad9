"""A page works out its views on several threads."""

import importlib
import signal
import threading
import time

import duckdb
import pytest
from support import CPU, op, step

import tfstats_arrow as tfs
from tfstats_arrow.database import engine_of
from tfstats_arrow.engine import definitions
from tfstats_arrow.engine.engine import Engine

ENDLESS = "SELECT count(*) FROM range(1e15::BIGINT) WHERE hash(range) = 0"


def page_with(sql, **library):
    """A page on which each of these views is reused."""
    db = engine_of(tfs.read(step((CPU, [op("a", "Add", 0, 1)]))), "this test")
    found = {each.name: each for each in definitions.parse(sql)}
    own = db.library._replace(definitions={**db.library.definitions, **found}, reused=found.keys(), **library)
    return Engine(db.memory, [], own).scoped(for_page=True)


def test_a_view_that_many_threads_need_is_worked_out_once():
    page = page_with("CREATE VIEW drawn AS SELECT uuid() AS value;")
    values = page.side_by_side([lambda: page.value("SELECT value FROM drawn")] * 12)
    assert len(values) == 12 and len(set(values)) == 1


def test_views_that_do_not_need_each_other_are_worked_out_at_once():
    both = threading.Barrier(2, timeout=20)

    def meeting(db):
        both.wait()  # fails if the other view is not under way
        return db.arrow("SELECT 1 AS n")

    sql = "CREATE VIEW one AS FROM rows_that_python_computes;\nCREATE VIEW other AS FROM rows_that_python_computes;"
    page = page_with(sql, prepared={"one": meeting, "other": meeting})
    assert page.rows("SELECT count(*) FROM one JOIN other USING (n)") == [(1,)]


def test_a_failure_on_one_thread_is_raised():
    page = page_with("CREATE VIEW broken AS SELECT error('planted') AS value;")
    with pytest.raises(duckdb.Error, match="planted"):
        page.side_by_side([lambda: page.rows("FROM nodes"), lambda: page.rows("FROM broken")])


def test_a_reused_view_without_rows_keeps_its_columns():
    page = page_with("CREATE VIEW nothing AS SELECT name, dur_ns FROM nodes WHERE dur_ns < 0;")
    assert page.columns_and_rows("FROM nothing") == (["name", "dur_ns"], [])
    assert page.rows("SELECT name FROM nodes ANTI JOIN nothing USING (name)") == [("a",)]


@pytest.mark.slow
def test_ctrl_c_ends_the_queries_of_all_threads():
    importlib.import_module("polars")  # which changes how the signal is handled
    page = page_with(f"CREATE VIEW endless AS {ENDLESS};")
    before = threading.active_count()
    timer = threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    timer.start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        page.side_by_side([lambda: page.rows(ENDLESS), *[lambda: page.rows("FROM endless")] * 2])
    timer.join()
    assert threading.active_count() <= before and time.monotonic() - began < 60
    assert page.value("SELECT count(*) FROM nodes") == 1
