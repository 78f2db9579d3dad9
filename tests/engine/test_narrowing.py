"""A view that is asked for one run is worked out from that run's rows, and has to give what it gives among all."""

import shutil

import pytest
from datasets import quietly
from histories import write_history
from support import DATA

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses import VIEWS
from tfstats_arrow.engine import batches
from tfstats_arrow.engine.user_queries import narrowed_query
from tfstats_arrow.views import step_kinds

pytestmark = pytest.mark.slow

ACROSS_RUNS = ("runs", "findings", "run_changes", "trials")  # these look at other runs too, and are never narrowed


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Recordings of every kind, in files that runs share."""
    folder = tmp_path_factory.mktemp("mixed") / "out"
    places = [path for path in DATA.iterdir() if path.is_dir() and path.name not in ("resnet50", "flops", "logs")]
    quietly(tfs.export, places, folder, workers=1)
    return tfs.compact(folder)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    return tfs.export(write_history(folder / "logs", 4), folder / "out", workers=1)


def comparable(rows):
    return sorted(repr([f"{cell:.9g}" if isinstance(cell, float) else cell for cell in row]) for row in rows)


@pytest.mark.parametrize("view", [name for name, view in VIEWS.items() if "run" in view.columns])
def test_a_view_keeps_runs_apart(mixed, view):
    runs = sorted(mixed._engine.run_names)
    parts = [", ".join(f"'{run}'" for run in runs[first::3]) for first in range(3)]
    queries = [f"FROM {view} WHERE run IN ({part})" for part in parts]
    assert view in ACROSS_RUNS or all(narrowed_query(mixed._engine, query, None) != query for query in queries)
    apart = [row for query in queries for row in mixed.sql(query).fetchall()]
    assert comparable(apart) == comparable(mixed.sql(f"FROM {view}").fetchall())


def test_a_narrowed_view_needs_nothing_of_the_other_runs(nights):
    """Only the names that a query uses are made, so it fails if a view or a macro reaches out of its schema."""
    db = tfs.read(nights._engine.datasets[0].folder)._engine
    for view in (name for name, view in VIEWS.items() if "run" in view.columns):
        if view not in ACROSS_RUNS:
            query = narrowed_query(db, f"FROM {view} WHERE run = 'n1'", None)
            assert "run" in db.catalog().quick_cursor(query).sql(query).columns


@pytest.mark.parametrize(
    ("query", "params", "is_narrowed"),
    [
        ("SELECT count(*) FROM ops WHERE run = 'n1'", None, True),
        ("SELECT 'é', count(*) FROM Ops o WHERE step > 1 AND 'n1' = o.RUN", None, True),
        ("SELECT count(*) FROM ops WHERE run IN (?, ?)", ["n1", "n2"], True),
        ("SELECT count(*) FROM ops WHERE run = $run", {"run": "n1"}, True),
        ("SELECT (SELECT count(*) FROM ops), count(*) FROM ops WHERE run = 'n1'", None, True),
        ("SELECT count(*) FROM ops WHERE run = 'n1' OR step = 1", None, False),
        ("SELECT count(*) FROM ops WHERE NOT run = 'n1'", None, False),
        ("SELECT count(*) FROM ops WHERE run IN ('n1', 'n' || 2)", None, False),
        ("SELECT count(*) FROM ops WHERE run = 'N1' COLLATE nocase", None, False),
        ("SELECT count(*) FROM ops WHERE run = 'unknown'", None, False),
        ("SELECT count(*) FROM ops o(run) WHERE run::TEXT = 'n1'", None, False),
        ("WITH ops AS (SELECT 'n1' AS run) SELECT count(*) FROM ops WHERE run = 'n1'", None, False),
        ("SELECT count(*) FROM steps s WHERE EXISTS (FROM ops WHERE s.run = 'n1' AND ops.run <> s.run)", None, False),
    ],
)
def test_a_query_means_what_it_did(nights, query, params, is_narrowed):
    assert (narrowed_query(nights._engine, query, params) != query) == is_narrowed
    assert nights.sql(query, params).fetchall() == nights.connection.sql(query, params=params).fetchall()


def test_a_view_that_the_user_has_replaced_stays_so(nights):
    db = tfs.read(nights._engine.datasets[0].folder)
    db.sql("CREATE OR REPLACE VIEW steps AS SELECT 'n1' AS run, 7 AS mine")
    assert db.sql("SELECT mine FROM steps WHERE run = 'n1'").fetchall() == [(7,)]


def test_check_says_the_same_in_batches(tmp_path, monkeypatch, tfstats):
    logs = write_history(tmp_path / "logs", 3)  # of 20 nodes each
    shutil.copytree(DATA / "logs/cnn_baseline", logs / "large")  # 20 steps of 51
    tfs.export(logs, tmp_path / "out", workers=1)
    whole = tfstats("check", tmp_path / "out")
    monkeypatch.setattr(batches, "BATCH_NODES", 600)
    monkeypatch.setattr(step_kinds, "_HASHED_NODES", 600)
    conditions = [batch.steps for batch in batches.in_batches(tfs.read(tmp_path / "out")._engine, divide_runs=True)]
    assert [condition == "true" for condition in conditions] == [False, False, True]
    assert tfstats("check", tmp_path / "out") == whole
