"""Stored results give the same answers as the rows do, whatever has happened to either."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from datasets import flip, quietly
from distributed import Client, LocalCluster
from histories import MODEL, write_history, write_night
from support import DATA

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import DEFINITIONS, LIBRARY
from tfstats_arrow.engine import batches, engine, rollups
from tfstats_arrow.engine.definitions import in_order
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.engine.rollups import StoredViews
from tfstats_arrow.exporting.rollups import results_of
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.rows import groups
from tfstats_arrow.store.stores import DatasetStore
from tfstats_arrow.views import axis, breakdown, trend, wall_clock

pytestmark = pytest.mark.slow
SLOWER = MODEL | {"dense": 9000}


@pytest.fixture(autouse=True)
def every_history_is_long(monkeypatch):
    monkeypatch.setattr(engine, "LONG_HISTORY_RUNS", 1)
    monkeypatch.setattr(engine, "LONG_HISTORY_NODES", 0)


@pytest.fixture
def logs(tmp_path):
    return write_history(tmp_path / "logs", 3)


@pytest.fixture
def history(logs):
    tfs.export(logs, logs.parent / "history", workers=1)
    return logs.parent / "history"


def answers(datasets, library):
    db = Engine(None, datasets, library)
    return {view: db.rows(f"FROM {view} ORDER BY ALL") for view in LIBRARY.rollups}


def stored_views(datasets, library=LIBRARY):
    stored = StoredViews(datasets, library, library.rollups)
    return [view for view in library.rollups if stored.scan(view)]


def assert_right(*places, is_stored=True, only=None):
    datasets = quietly(tfs.read, *places, only=only)._engine.datasets
    assert stored_views(datasets) == (list(LIBRARY.rollups) if is_stored else [])
    assert answers(datasets, LIBRARY) == answers(datasets, LIBRARY._replace(rollups=()))


def grow(logs, history):
    write_night(logs / "n1", 1, SLOWER, steps=9, first=5)
    tfs.export(logs, history, workers=1)


def append(logs, history):
    write_night(logs / "n1", 1, SLOWER, steps=1)
    tfs.export(logs, history, workers=1)
    write_night(logs / "n1", 1, SLOWER, steps=9)
    quietly(tfs.export, logs, history, workers=1)


def drop_and_replace(logs, history):
    tfs.drop(history, "n1")
    tfs.drop(history, "n1", undo=True)
    write_night(logs / "n1", 1, SLOWER)
    tfs.export(logs, history, workers=1)


def merge(logs, history):
    write_night(logs / "n1", 1, SLOWER, first=5)
    tfs.export(logs, logs.parent / "other", workers=1).to_parquet(history)


def lose_nodes(logs, history):
    min((history / "nodes").iterdir()).unlink()
    quietly(tfs.repair, history)


@pytest.mark.parametrize("change", [grow, append, drop_and_replace, merge, lose_nodes])
def test_a_change_renews_them_and_the_old_ones_would_not_be_used(logs, history, change, tmp_path):
    shutil.copytree(history / "_rollups", tmp_path / "old")
    change(logs, history)
    assert_right(history)
    # As if the command had been killed after its commit, or an earlier release had run it.
    shutil.rmtree(history / "_rollups")
    shutil.copytree(tmp_path / "old", history / "_rollups")
    assert_right(history, is_stored=False)


def test_a_second_repair_of_the_same_table_renews_them(logs, history):
    grow(logs, history)
    for _ in range(2):
        lose_nodes(logs, history)
        assert_right(history)


def test_they_are_right_for_recordings_of_every_kind(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_NODES", 0)  # each run is worked out alone
    quietly(tfs.export, [DATA / "traces", DATA / "profiles", DATA / "graphs"], tmp_path / "out", workers=1)
    assert_right(tmp_path / "out")


def test_a_choice_of_runs_and_a_second_dataset_use_them(logs, history, tmp_path):
    assert_right(history, only="n1")
    for run in ("n0", "n8", "n9"):
        write_night(tmp_path / "more" / run, 8, SLOWER)
    tfs.export(tmp_path / "more", tmp_path / "other", workers=1)
    assert_right(history, tmp_path / "other", only=["n1", "n8"])
    assert_right(history, tmp_path / "other", is_stored=False)  # n0 is in both, and medians do not add up


def test_a_dropped_run_leaves_them(history):
    tfs.drop(history, "n0")
    assert_right(history)
    tfs.drop(history, "*")
    assert not (history / "_rollups").exists()


def test_labels_and_an_export_of_nothing_new_leave_them_as_they_are(logs, history):
    before = {path: path.stat().st_mtime_ns for path in (history / "_rollups").iterdir()}
    tfs.label(history, "n1", {"note": "new driver"})
    tfs.export(logs, history, workers=1)
    assert {path: path.stat().st_mtime_ns for path in (history / "_rollups").iterdir()} == before
    assert tfs.read(history).trend()["labels"].to_pylist()[1] == [("note", "new driver")]


def test_a_change_to_any_sql_beneath_one_sets_it_aside(history):
    beneath = DEFINITIONS["shared_whole_steps"]
    without_n0 = beneath.sql.replace("FROM steps", "FROM (FROM steps WHERE run <> 'n0')")
    library = LIBRARY._replace(definitions=DEFINITIONS | {beneath.name: replace(beneath, sql=without_n0)})
    datasets = [DatasetStore(history, 0)]
    assert "_run_walls" not in stored_views(datasets, library)
    assert Engine(None, datasets, library).rows("SELECT run FROM _run_walls ORDER BY run") == [("n1",), ("n2",)]


@pytest.mark.parametrize("module", [breakdown, wall_clock, axis, groups, trend])
def test_a_change_to_the_python_beneath_one_sets_it_aside(history, module, tmp_path, monkeypatch):
    (edited := tmp_path / "edited.py").write_text(Path(module.__file__).read_text() + "EDITED = True\n")
    monkeypatch.setattr(module, "__file__", str(edited))
    monkeypatch.setattr(rollups, "_source_of", rollups._source_of.__wrapped__)  # as in a new process
    set_aside = {*LIBRARY.rollups} - {*stored_views([DatasetStore(history, 0)])}
    assert set_aside == (set() if module is trend else {"shared_run_accounts"})


def test_damaged_ones_are_passed_over_until_a_compaction_makes_them_again(history, tfstats):
    for path in (history / "_rollups").iterdir():
        flip(path, 40)
    assert_right(history, is_stored=False)
    assert "`tfstats compact` stores them again" in " ".join(tfstats("summary", history).out.split())
    tfstats("compact", history)
    assert_right(history)
    assert "tfstats compact" not in tfstats("summary", history).out


def test_an_export_stands_if_they_cannot_be_stored(logs, history, tmp_path):
    (history / "_rollups").rename(tmp_path / "elsewhere").joinpath("mine.rollup").touch()
    (history / "_rollups").symlink_to(tmp_path / "elsewhere")
    before = sorted((tmp_path / "elsewhere").iterdir())
    with pytest.warns(tfs.InputWarning, match="could not be stored.*this is a link"):
        grow(logs, history)
    assert sorted((tmp_path / "elsewhere").iterdir()) == before
    assert_right(history, is_stored=False)


@pytest.mark.parametrize("view", LIBRARY.rollups)
def test_none_rests_on_what_changes_without_the_rows(view):
    columns = Engine(None, [], LIBRARY).arrow(f"FROM {view}").column_names
    assert "run" in columns
    assert not {key for table in TABLES.values() for key in table.keys} & {*columns}  # they differ among datasets
    sql = "".join(re.sub("-- .*", "", each.sql) for each in in_order(DEFINITIONS, [view]))
    assert not re.search(r"\blabels\b", sql)
    # A key covers the Python of prepared views only.
    assert all(each.name in LIBRARY.prepared for each in in_order(DEFINITIONS, [view]) if each.lacks_sql)


def test_dask_s_workers_make_the_stored_results(logs, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_NODES", 0)  # each run is a job
    where = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **where)
    with cluster, Client(cluster) as client, monkeypatch.context() as here:
        here.setattr(Engine, "arrow", lambda *_: pytest.fail("the exporting process did the work"))
        tfs.export(logs, logs.parent / "history", executor=client.get_executor())
    assert_right(logs.parent / "history")


def test_stored_results_that_a_worker_fails_to_make_are_made_here(logs):
    class Failing(ThreadPoolExecutor):
        def submit(self, job, *arguments):
            is_rollup = getattr(job, "func", None) is results_of
            return super().submit((lambda _: 1 / 0) if is_rollup else job, *arguments)

    with Failing(2) as executor:
        tfs.export(logs, logs.parent / "history", executor=executor)
    assert_right(logs.parent / "history")
