"""Labelling runs, and dropping them."""

import io
import itertools
import shutil
import subprocess
from datetime import date

import duckdb
import pytest
from datasets import append, assert_holds, assert_tidy, labels_by_run, move, plain_count, steps_by_run
from support import CPU, DATA, op, record, step, trace_event, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.store import full_disk

EVENTS = "events.out.tfevents.1"


def test_an_export_labels_the_runs_that_it_adds(two_runs, history, tfstats):
    tfs.export(two_runs / "a", history, labels={"commit": "1", "gpus": 8})
    append(two_runs / "a" / EVENTS, trace_event(3))
    write_log(two_runs / "a/more", [4])
    err = tfstats("export", two_runs, "-o", history, "--label", "commit=2", "--label", "flags=-x=1 'é'").err
    assert "Labelled 1 new run" in err
    assert labels_by_run(tfs.read(history)) == {
        "a": {"commit": "1", "gpus": "8"},
        "b": {"commit": "2", "flags": "-x=1 'é'"},
    }
    plain = duckdb.sql(f"SELECT DISTINCT run, labels['commit'] FROM '{history}/sources/**/*.parquet' ORDER BY 1")
    assert plain.fetchall() == [("a", "1"), ("b", "2")]


def test_labels_are_set_changed_and_removed_and_outlast_their_rows(two_runs, history, tfstats):
    tfs.export(two_runs, history)
    tfs.label(history, "*", {"team": "vision", "note": "old"})
    assert tfstats("label", history, "a", "note=new driver", "team=").err == "Labelled 1 run.\n"
    write_log(two_runs / "a" / EVENTS, [5])
    tfs.export(two_runs, history)
    assert labels_by_run(tfs.compact(history)) == {"a": {"note": "new driver"}, "b": {"note": "old", "team": "vision"}}


def test_a_merge_keeps_the_later_label(two_runs, history, tmp_path):
    tfs.export(two_runs, tmp_path / "theirs", labels={"x": "1", "y": "1", "z": "1"})
    tfs.read(tmp_path / "theirs").to_parquet(history)
    tfs.label(history, "a", {"x": "ours", "z": None})
    tfs.label(tmp_path / "theirs", "a", {"y": "theirs"})
    assert labels_by_run(tfs.export(tmp_path / "theirs", history))["a"] == {"x": "ours", "y": "theirs"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["label", "c", "x=1"], "no run matches 'c'; the runs are 'a', 'b'"),
        (["label", "a", "x"], "'x' is not KEY=VALUE"),
        (["drop", "a", "c*", "--yes"], "no run matches 'c*'"),
        (["drop", "--yes"], "name the runs to drop, or give a date"),
        (["drop", "--before", "June", "--yes"], "'June' is no date"),
        (["drop", "a", "--undo"], "no dropped run matches 'a'"),
    ],
)
def test_mistakes_change_nothing(two_runs, history, tfstats, arguments, message):
    tfs.export(two_runs, history)
    status, _, err = tfstats(arguments[0], history, *arguments[1:])
    assert (status, message in err) == (2, True)
    assert_holds(history, two_runs)


@pytest.mark.parametrize("command", [["label", "a", "x=1"], ["drop", "a", "--yes"], ["repair"]])
def test_a_folder_of_logs_is_no_dataset(two_runs, tfstats, command):
    assert "this is no dataset" in tfstats(command[0], two_runs, *command[1:]).err


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "left"), [("y\n", "b"), ("n\n", "ab"), ("", "ab")])
def test_the_command_lists_what_would_go_and_asks(two_runs, history, tfstats, monkeypatch, answer, left):
    tfs.export(two_runs, history)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    status, out, err = tfstats("drop", history, "a")
    assert (out, err.startswith("Drop 1 run?")) == ("a  (ended 2023-11-14 22:13 UTC)\n", True)
    assert (status, sorted(steps_by_run(tfs.read(history)))) == (0 if left == "b" else 2, list(left))


@pytest.mark.slow
def test_a_dropped_run_stays_away_until_that_is_undone(two_runs, history, tmp_path, tfstats):
    shutil.copytree(DATA / "graphs/saved_model_tf2", two_runs / "a", dirs_exist_ok=True)
    tfs.export(two_runs, tmp_path / "backup")
    tfs.export(two_runs, history)
    tfs.drop(history, "a")
    assert_holds(history, two_runs / "b")
    assert plain_count(history, "graph_attrs") == 0

    append(two_runs / "a" / EVENTS, trace_event(3))
    write_log(two_runs / "a/more", [4])
    assert "files of dropped runs; `tfstats drop --undo`" in tfstats("export", two_runs / "a", "-o", history).err
    move(two_runs / "a", two_runs / "old/a")
    tfs.export([two_runs, tmp_path / "backup"], history, refresh=True)
    tfs.export(tmp_path / "backup", history)
    with pytest.warns(tfs.InputWarning, match="were dropped"):
        tfs.read(two_runs).to_parquet(history)
    assert_holds(history, two_runs / "b")

    tfs.drop(history, "a", undo=True)
    tfs.export(two_runs, history)
    assert_holds(history, two_runs)


@pytest.mark.slow
def test_a_folder_that_is_used_anew_is_a_new_run(two_runs, history):
    tfs.export(two_runs, history, labels={"note": "old"})
    tfs.drop(history, "a")
    write_log(two_runs / "a" / EVENTS, [7])
    db = tfs.export(two_runs, history)
    assert (steps_by_run(db)["a"], list(labels_by_run(db))) == ([7], ["b"])


@pytest.mark.slow
def test_a_name_wins_over_a_glob(tmp_path, history):
    for number, name in enumerate(["lr[1]", "lr1"]):
        write_log(tmp_path / "logs" / name / EVENTS, [number])
    tfs.export(tmp_path / "logs", history)
    assert steps_by_run(tfs.drop(history, "lr[1]")) == {"lr1": [1]}


@pytest.mark.slow
def test_by_age_a_run_has_to_have_ended(tmp_path, history):
    def logged_on(day):  # of November 2023, at 22:13 UTC
        stats = step((CPU, [op("a", "Add", (day - 14) * 86_400 * 10**6)]))
        tagged = {"run_metadata": tfs.messages.RunMetadata(step_stats=stats).SerializeToString()}
        return record(tfs.messages.Event(step=day, tagged_run_metadata=tagged).SerializeToString())

    for name, days in {"old": [1], "kept/old": [2], "long": [3, 20], "new": [19]}.items():
        write(tmp_path / "logs" / name / EVENTS, *map(logged_on, days))
    write(tmp_path / "logs/timeless/graph.pb", (DATA / "traces/mlp_tf2.graph_def.pb").read_bytes())
    tfs.export(tmp_path / "logs", history)

    def left(*runs, before):
        return set(tfs.drop(history, *runs, before=before).sources["run"].to_pylist())

    assert left("[!k]*", before=date(2023, 11, 10)) == {"kept/old", "long", "new", "timeless"}
    assert left(before="2023-11-19T23:00+01:00") == {"long", "new", "timeless"}
    assert left(before="2023-11-19T23:00") == {"long", "timeless"}
    assert_tidy(history)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


@pytest.mark.slow
@pytest.mark.parametrize("is_compacted", [False, True])
def test_drop_makes_room_on_a_full_disk(small_disk, tfstats, is_compacted):
    history, runs = small_disk / "history", sorted((DATA / "logs").iterdir())
    for run in runs:
        tfs.export(run, history)
    if is_compacted:
        tfs.compact(history)
    fill(small_disk)
    assert "No space left" in tfstats("label", history, runs[0].name, "x=1").err
    assert tfstats("drop", history, runs[0].name, "--yes").status == 0
    assert shutil.disk_usage(small_disk).free > 0
    assert_holds(history, *runs[1:])


@pytest.mark.slow
@pytest.mark.parametrize("fatal", [1, 4, 9])
def test_a_drop_on_a_full_disk_that_breaks_off_is_finished_by_the_next_writer(small_disk, monkeypatch, fatal):
    history, calls, place = small_disk / "history", itertools.count(1), full_disk._place
    tfs.export(DATA / "logs", history)
    fill(small_disk)

    def interrupted(*arguments):
        place(*arguments)
        if next(calls) == fatal:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(full_disk, "_place", interrupted)
        tfs.drop(history, "cnn_regressed")
    tfs.repair(history)
    assert_holds(history, DATA / "logs/cnn_baseline", DATA / "logs/cnn_baseline2")


@pytest.fixture
def nested(tmp_path, history):
    for number, run in enumerate(["n1", "n1/eval", "nightly/a", "nightly/b"]):
        write_log(tmp_path / "logs" / run / EVENTS, [number])
    tfs.export(tmp_path / "logs", history)
    return history


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "dropped"),
    [("n1", ["n1"]), ("n?", ["n1"]), ("n1/", ["n1", "n1/eval"]), ("nightly/", ["nightly/a", "nightly/b"])],
)
def test_a_drop_takes_only_what_was_named(nested, pattern, dropped):
    db = tfs.drop(nested, pattern)
    assert (db.result.runs, len(db.sources)) == (dropped, 4 - len(dropped))


@pytest.mark.slow
def test_only_a_drop_that_lists_its_runs_takes_a_folder_without_its_slash(nested, tfstats):
    for pattern, cause in {"nightly": "write 'nightly/' for all 2 in it", "": "no run", "/": "no run"}.items():
        with pytest.raises(tfs.Error, match=cause):
            tfs.drop(nested, pattern)
    assert tfs.label(nested, "nightly", {"x": 1}).result.runs == ["nightly/a", "nightly/b"]
    assert tfstats("drop", nested, "nightly", "--yes").out.count("nightly/") == 2
    assert [tfstats("drop", nested, "n1", "--yes").status for _ in range(2)] == [0, 2]
    assert list(steps_by_run(tfs.read(nested))) == ["n1/eval"]


@pytest.mark.slow
def test_python_gets_what_each_command_prints(two_runs, tmp_path, tfstats):
    changes = [
        (lambda out: tfs.export(two_runs / "a", out), ["export", two_runs / "a", "-o", None]),
        (lambda out: tfs.export(two_runs, out), ["export", two_runs, "-o", None]),
        (lambda out: tfs.label(out, "*", {"x": 1}), ["label", None, "*", "x=1"]),
        (tfs.compact, ["compact", None]),
        (lambda out: tfs.drop(out, "a"), ["drop", None, "a", "--yes"]),
        (lambda out: tfs.drop(out, "a", undo=True), ["drop", None, "a", "--undo"]),
        (tfs.repair, ["repair", None]),
    ]
    results = []
    for call, command in changes:
        results.append(call(tmp_path / "python").result)
        assert tfstats(*(word or tmp_path / "shell" for word in command)).err == f"{results[-1]}\n"
    assert [list(result.runs) for result in results] == [["a"], ["b"], ["a", "b"], [], ["a"], ["a"], []]
    assert (results[1].rows["nodes"], results[1].files) == (2, {"new": 1, "unchanged": 1})
    assert tfs.read(tmp_path / "python").result is None
