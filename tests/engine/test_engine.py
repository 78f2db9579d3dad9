"""The engines that pages and batches work with: what they keep, what they take over, and when they let go."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import CPU, DATA, op, step, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import DEFINITIONS, LIBRARY
from tfstats_arrow.database import engine_of
from tfstats_arrow.engine import batches

KEPT = "SELECT table_name FROM duckdb_tables()"
LIMITS = "SELECT current_setting('memory_limit'), current_setting('threads')"


@pytest.fixture
def engine():
    return engine_of(tfs.read(step((CPU, [op("a", "Add", 0, 1), op("b", "Add", 1, 5)]))), "this test")


def test_only_views_are_reused():
    assert {DEFINITIONS[name].kind for name in LIBRARY.reused} == {"VIEW"}


def test_a_page_keeps_a_reused_view_and_its_database_does_not(engine):
    page = engine.scoped(for_page=True)
    for each in (page, engine):
        assert each.rows("SELECT name, total_ns FROM node_totals") == [("b", 5000), ("a", 1000)]
    assert (page.rows(KEPT), engine.rows(KEPT)) == ([("node_totals",)], [])


def test_a_column_or_a_run_with_the_name_of_a_view_does_not_work_it_out(engine):
    page = engine.scoped(for_page=True)
    assert page.rows("SELECT flops FROM hlo_programs WHERE run = 'roofline'") == []
    assert page.rows(KEPT) == []


def test_a_page_is_freed_without_a_garbage_collection(engine):
    page = engine.scoped(for_page=True)
    assert page.value("SELECT sum(calls) FROM node_totals") == 2
    catalog = weakref.ref(page.catalog())
    gc.disable()
    try:
        del page
        assert catalog() is None
    finally:
        gc.enable()


def test_threads_can_share_a_page(engine):
    page = engine.scoped(for_page=True)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(page.value, ["SELECT sum(total_ns) FROM node_totals"] * 8)) == [6000] * 8


@pytest.mark.slow
def test_a_users_limits_hold_for_pages_and_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_NODES", 1)
    tfs.export(write_log(tmp_path / "log", [1, 2]), tmp_path / "dataset")
    db = tfs.read(tmp_path / "dataset")
    db.connection.execute("SET memory_limit = '300MiB'; SET threads = 3")
    whole = engine_of(db, "this test")
    others = [whole.scoped(for_page=True), *(batch.db for batch in batches.in_batches(whole, divide_runs=True))]
    assert [other.rows(LIMITS) for other in others] == [[("300.0 MiB", 3)]] * 3


def test_has_tells_parameters_apart(engine):
    assert [engine.has("FROM ops WHERE name = ?", [name]) for name in "aca"] == [True, False, True]


@pytest.mark.filterwarnings("ignore::tfstats_arrow.InputWarning")
def test_has_sees_a_problem_that_turns_up_later(tmp_path):
    index = min((DATA / "checkpoints").rglob("*.index"))
    write(tmp_path / index.name, index.read_bytes())
    for shard in index.parent.glob(f"{index.stem}.data-*"):
        write(tmp_path / shard.name, bytes(byte ^ 1 for byte in shard.read_bytes()))
    engine = engine_of(tfs.read(tmp_path), "this test")
    query = "FROM problems WHERE severity = 'damage'"
    assert not engine.has(query)
    engine.rows("FROM tensor_stats")  # this verifies the values' checksums
    assert engine.has(query)


def test_a_user_who_lifts_the_limit_on_memory_still_gets_findings():
    db = tfs.read(DATA / "causes/keras_generator.xplane.pb.gz")
    db.connection.execute("SET memory_limit = '-1'")
    assert "input" in db.findings()["kind"].to_pylist()
