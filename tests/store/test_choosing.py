"""A choice of runs gives what a read of just their files gives."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from datasets import append, assert_holds, content, quietly
from support import DATA, rows, trace_event, value, write_log

import tfstats_arrow as tfs
from tfstats_arrow.formats import TABLES

STEPS = {"n19": [1, 2], "n20": [3, 4, 5], "n20/eval": [6], "nightly/a": [7], "nightly/b[1]": [8], "steps": [9]}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choosing") / "logs"
    for run, numbers in STEPS.items():
        write_log(folder / run / "log", numbers)
    return folder


@pytest.fixture(scope="module")
def history(logs):
    tfs.export(logs, logs.parent / "history", workers=1)
    return logs.parent / "history"


def steps_by_run(db):
    return dict(rows(db, "SELECT run, list(step ORDER BY step) FROM ops GROUP BY run"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("only", "runs"),
    [
        ("n20", ["n20"]),
        ("n20/", ["n20", "n20/eval"]),
        ("nightly", ["nightly/a", "nightly/b[1]"]),
        ("nightly/b[1]", ["nightly/b[1]"]),
        ("n1?", ["n19"]),
        (["n19", "*/a"], ["n19", "nightly/a"]),
    ],
)
def test_only_picks_the_same_runs_in_logs_and_in_a_dataset(logs, history, only, runs):
    for place in (logs, history):
        assert steps_by_run(tfs.read(place, only=only)) == {run: STEPS[run] for run in runs}


@pytest.mark.parametrize(
    ("paths", "runs"),
    [
        (["n19"], ["n19"]),
        (["n20"], ["n20", "n20/eval"]),
        (["nightly/a", "n19"], ["n19", "nightly/a"]),
        (["steps"], ["steps"]),  # also the folder of a table
        (["n[0-1]*"], ["n19"]),
        (["n19", ""], list(STEPS)),
    ],
)
def test_a_path_into_a_dataset_names_runs(history, paths, runs):
    assert steps_by_run(tfs.read([history / path for path in paths])) == {run: STEPS[run] for run in runs}


def test_a_pattern_that_matches_nothing_lists_the_runs(logs, history):
    message = re.escape("no run matches 'n21'; the runs are 'n19', 'n20', 'n20/eval', 'nightly/a'")
    for place, only in ((logs, ["n19", "n21"]), (history, "n21"), (history / "n21", None)):
        with pytest.raises(tfs.Error, match=message):
            tfs.read(place, only=only)
    for only in ([], 3, [None]):
        with pytest.raises(tfs.Error, match="`only` takes"):
            tfs.read(history, only=only)


def test_a_pattern_has_to_match_in_just_one_input(history, tmp_path):
    write_log(tmp_path / "today/log", [10])
    assert steps_by_run(tfs.read(history, tmp_path, only=["today", "n19"])) == {"n19": [1, 2], "today": [10]}
    assert steps_by_run(tfs.read(history, tmp_path, only="today")) == {"today": [10]}


def test_run_on_a_dataset_warns_and_points_to_only(history, tfstats):
    assert "has no effect on a dataset, whose runs keep their names. To read only some runs, use --only" in (
        tfstats("sql", "SELECT 1", history, "--run", "n19").err
    )
    with pytest.warns(tfs.InputWarning, match=r"use --only \(only=\)") as caught:
        tfs.read(history, run="n19")
    assert caught[0].filename == __file__


def test_only_goes_by_the_names_before_run_renames_them(logs):
    assert steps_by_run(tfs.read(logs, only="nightly", run="both")) == {"both": [7, 8]}


@pytest.mark.slow
def test_commands_take_it(history, logs, tfstats, tmp_path):
    found = tfstats("sql", "SELECT run FROM runs", history, "--only", "n19", "--only", "steps", "--format", "csv")
    assert found.out.split() == ["run", "n19", "steps"]
    changes = json.loads(tfstats("diff", history / "n19", history / "steps", "--format", "json").out)
    assert [(row["base"], row["new"]) for row in changes if row["subject"] == "node"] == [(3000, 10000)]
    assert "2 nodes of 2 steps" in tfstats("timeline", logs, "--only", "n19", "-o", tmp_path / "t.json").err
    assert "Where the time went: 3 steps" in tfstats("check", history, "--only", "n20").out
    assert set(tfs.diff(logs, history, only="n19")["delta"].to_pylist()) == {0}


@pytest.mark.slow
def test_exports_copy_only_what_was_chosen(logs, history, tmp_path):
    tfs.label(history, "n*", {"kept": "yes"})
    tfs.read(history, only="n19").to_parquet(tmp_path / "copied")
    tfs.export(history / "n19", tmp_path / "merged")
    for name in ("copied", "merged"):
        assert rows(tfs.read(tmp_path / name), "SELECT run, labels, num_steps FROM runs") == [
            ("n19", {"kept": "yes"}, 2)
        ]
    tfs.export(logs, tmp_path / "exported", only="n19", workers=1)
    assert_holds(tmp_path / "exported", logs / "n19")


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["together", "one by one", "compacted", "merged"])
def test_every_table_has_just_the_chosen_rows(tmp_path, layout):
    logs, dataset = tmp_path / "logs", tmp_path / "dataset"
    names = ["checkpoints/v2_sharded", "graphs/saved_model_tf2", "profiles/function", "flops/profiled"]
    for number, name in enumerate(names):
        shutil.copytree(DATA / name, logs / f"r{number}")
        shutil.copy(DATA / "traces/mlp_tf2.run_metadata.pb", logs / f"r{number}")
        write_log(logs / f"r{number}/log", [number])
        if layout in ("one by one", "compacted"):
            quietly(tfs.export, logs, dataset, workers=1)
    if layout == "merged":
        quietly(tfs.read, logs).to_parquet(dataset)
    else:
        quietly(tfs.export, logs, dataset, workers=1)
        append(logs / "r1/log", trace_event(9))  # its ids now lie on both sides of other runs'
        quietly(tfs.export, logs, dataset, workers=1)
    if layout == "compacted":
        tfs.compact(dataset)
    for only in (["r1"], ["r0", "r2"]):
        chosen, alone = tfs.read(dataset, only=only), quietly(tfs.read, logs, only=only)
        assert content(chosen) == content(alone)
        counts = {name: len(quietly(getattr, alone, name)) for name in TABLES}
        assert {name: value(chosen, f"SELECT count(*) FROM {name}") for name in TABLES} == counts
        assert {name: chosen._engine.datasets[0].count(TABLES[name]) for name in TABLES} == counts


@pytest.mark.slow
def test_damage_to_another_runs_file_is_not_its_concern(tmp_path):
    for run in ("a", "b"):
        write_log(tmp_path / "logs" / run / "log", [1])
        tfs.export(tmp_path / "logs", tmp_path / "history", workers=1)
    max((tmp_path / "history/nodes").iterdir()).write_bytes(b"lost")
    assert "damage" not in tfs.read(tmp_path / "history/a", strict=True).check()["severity"].to_pylist()
    assert "damage" in tfs.read(tmp_path / "history/b").check()["severity"].to_pylist()


def test_outdated_sources_are_those_of_the_chosen_runs():
    released = DATA.parent / "tests/released/format_1"
    (folder,) = {path.parent for path in released.rglob("_tfstats.json")}
    whole = tfs.read(folder)
    outdated = whole._engine.datasets[0].outdated_sources()
    run = value(whole, "SELECT min(run) FROM sources WHERE list_contains(?, path)", outdated)
    own = [path for (path,) in rows(whole, "SELECT path FROM sources WHERE run = ?", run) if path in outdated]
    assert len(own) < len(outdated)
    assert sorted(tfs.read(folder, only=run)._engine.datasets[0].outdated_sources()) == sorted(own)


SPILLING = """
import os, sys, tfstats_arrow as tfs
connection = tfs.read(sys.argv[1]).connection
connection.execute("SET memory_limit = '40MB'; SET threads = 1")
connection.execute("CREATE TEMP TABLE large AS SELECT hash(range) FROM range(8000000)")
((path,),) = connection.sql("SELECT min(path) FROM duckdb_temporary_files()").fetchall()
print(path, oct(os.stat(os.path.dirname(os.path.dirname(path))).st_mode))
"""


@pytest.mark.slow
def test_a_query_spills_into_a_private_folder_that_is_then_removed(history, tmp_path):
    temporary, current = tmp_path / "temporary", tmp_path / "current"
    temporary.mkdir()
    current.mkdir()
    (current / ".tmp").touch()  # permissions would not stop root
    command = [sys.executable, "-c", SPILLING, history]
    path, mode = subprocess.check_output(command, cwd=current, env=os.environ | {"TMPDIR": str(temporary)}).split()
    assert path.decode().startswith(f"{temporary}/tfstats-")
    assert mode.endswith(b"700")
    assert list(temporary.iterdir()) == []
