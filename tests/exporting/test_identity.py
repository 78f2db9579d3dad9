"""A source is its content. Whatever happens at its path, its rows stay in their run, and none counts twice."""

import gzip
import math
import os
import shutil

import h5py
import numpy as np
import pytest
from datasets import append, assert_holds, content, labels_by_run, move, problem_kinds, quietly, steps_by_run
from marked_files import FIRST_MARK, WRITERS, log_header, log_record, runs_by_mark, write_keras_shards
from summaries import curve
from support import DATA, rows, value, write, write_log

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

MONDAY, TUESDAY = FIRST_MARK, FIRST_MARK + 1
EVENTS = "events.out.tfevents.1"
REAL_LOG = next((DATA / "logs/cnn_baseline").iterdir())


def save(folder, name, mark):
    folder.mkdir(parents=True, exist_ok=True)
    WRITERS[name](folder / name, mark)
    return folder / name


def records(marks):
    return b"".join(log_record(FIRST_MARK + mark, mark) for mark in marks)


def marks(db):
    return {mark - FIRST_MARK: runs for mark, runs in runs_by_mark(db).items()}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("is_merged", [False, True])
def test_one_path_that_is_written_each_night(tmp_path, history, name, is_merged):
    for night, mark in {"mon": MONDAY, "tue": TUESDAY}.items():
        save(tmp_path / "out", name, mark)
        tfs.export(tmp_path / "out", tmp_path / night if is_merged else history, run=night, labels={"night": night})
    for dataset in ("mon", "tue", "mon") * is_merged:
        tfs.export(tmp_path / dataset, history)
    db = tfs.read(history)
    assert runs_by_mark(db) == {MONDAY: ["mon"], TUESDAY: ["tue"]}
    assert labels_by_run(db) == {"mon": {"night": "mon"}, "tue": {"night": "tue"}}


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize(
    ("name", "run"), [("host.xplane.pb", "out~2"), ("best.weights.h5", "out"), ("v2.index", "out")]
)
def test_a_new_recording_starts_a_run_and_a_checkpoint_stays_as_a_later_version(
    tmp_path, history, name, run, is_merged
):
    for mark in (MONDAY, TUESDAY):
        save(tmp_path / "out", name, mark)
        tfs.export(tmp_path / "out", tmp_path / str(mark) if is_merged else history, labels={"mark": mark})
    for mark in (MONDAY, TUESDAY, TUESDAY) * is_merged:
        tfs.export(tmp_path / str(mark), history)
    db = tfs.read(history)
    assert runs_by_mark(db) == {MONDAY: ["out"], TUESDAY: [run]}
    if run != "out":
        assert labels_by_run(db) == {"out": {"mark": str(MONDAY)}, run: {"mark": str(TUESDAY)}}


@pytest.mark.parametrize("shared", ["graph.pb", "v2.index", "run_metadata.pb"])
def test_a_file_that_two_runs_share_does_not_make_them_one(tmp_path, history, shared):
    for night, mark in {"mon": MONDAY, "tue": TUESDAY}.items():
        shutil.rmtree(tmp_path / "runs", ignore_errors=True)
        save(tmp_path / "runs" / night, shared, FIRST_MARK + 9)
        save(tmp_path / "runs" / night, "host.xplane.pb", mark)
        db = tfs.export(tmp_path / "runs", history)
    # A recording is of one run only, while each run has a use for its graph and its weights.
    assert marks(db) == {0: ["mon"], 1: ["tue"], 9: ["mon"] if shared == "run_metadata.pb" else ["mon", "tue"]}


def weights_with_middle(path, middle):
    path.parent.mkdir(parents=True)
    values = np.ones(1 << 17, np.float32)
    values[1 << 16] = middle
    with h5py.File(path, "w") as file:
        file.create_group("vars")
        file.create_dataset("layers/dense/vars/0", data=values, track_times=False)


def shards_with(path, value):
    write_keras_shards(path.with_name("sharded.weights.json"), value)


@pytest.mark.parametrize("folder", ["tue", "mon"])
@pytest.mark.parametrize("saver", [weights_with_middle, shards_with])
def test_weights_that_differ_only_in_their_middle_or_in_a_shard(tmp_path, history, tfstats, saver, folder):
    for night, number, status in (("mon", 2, 0), (folder, math.nan, 1)):
        shutil.rmtree(tmp_path / "runs", ignore_errors=True)
        saver(tmp_path / "runs" / night / "model.weights.h5", number)
        for listing in tmp_path.rglob("*.weights.json"):
            os.utime(listing, (1, 1))
        db = tfs.export(tmp_path / "runs", history)
        assert tfstats("check", history).status == status
    assert db.checkpoints["run"].to_pylist() == ["mon", folder]


def test_the_same_weights_at_another_step_are_another_checkpoint(tmp_path, history):
    for step in (1, 2):
        shutil.copy(DATA / "keras/narrow.keras", write(tmp_path / "run/notes", "").with_name(f"epoch_{step}.keras"))
        db = tfs.export(tmp_path / "run", history)
    assert db.checkpoints["step"].to_pylist() == [1, 2]


@pytest.mark.parametrize("folder", ["a", "moved"])
@pytest.mark.parametrize("half", [0, 1])
def test_a_log_that_is_half_zeroed_keeps_its_rows(tmp_path, history, half, folder):
    data = REAL_LOG.read_bytes()
    expected = content(tfs.export(write(tmp_path / "logs/a" / EVENTS, data), history))["nodes"]
    halves = [data[: len(data) // 2], data[len(data) // 2 :]]
    halves[half] = bytes(len(halves[half]))
    path = write(move(tmp_path / "logs/a", tmp_path / "logs" / folder) / EVENTS, *halves)
    for _ in range(2):
        with pytest.warns(tfs.InputWarning, match="checksum.*earlier rows are kept"):
            db = tfs.export(tmp_path / "logs", history, refresh=True)
        assert (len(db.nodes), problem_kinds(db)) == (len(expected), [("a", "unreadable")])
    db = tfs.export(write(path, data), history)
    assert (len(db.nodes), problem_kinds(db)) == (len(expected), [])


@pytest.mark.parametrize("is_seen_between", [False, True])
@pytest.mark.parametrize("remnant", ["nothing", "a hole", "its start"])
def test_a_log_that_is_emptied_and_written_on_adds_to_its_rows(tmp_path, history, remnant, is_seen_between):
    start = log_header(FIRST_MARK) + records(range(4))
    whole = start + records(range(4, 40))
    path = write(tmp_path / "logs/a" / EVENTS, whole)
    tfs.export(tmp_path / "logs", history)
    write(path, {"nothing": b"", "a hole": bytes(len(whole)), "its start": start}[remnant])
    if is_seen_between:
        quietly(tfs.export, tmp_path / "logs", history)
    for more in (range(40, 43), range(43, 99)):
        append(path, records(more))
        db = tfs.export(tmp_path / "logs", history)
        assert (marks(db), problem_kinds(db)) == ({mark: ["a"] for mark in range(more.stop)}, [])
    write(path, whole, records(range(40, 100)))  # from a copy that had lost nothing
    assert marks(tfs.export(tmp_path / "logs", history)) == {mark: ["a"] for mark in range(100)}


def test_a_log_that_was_damaged_when_it_was_read_is_read_again_once_whole(tmp_path, history):
    parts = [log_header(FIRST_MARK), records(range(5)), records(range(5, 9)), records(range(9, 12))]
    path = write(tmp_path / "logs" / EVENTS, *parts[:2], bytes(len(parts[2])), parts[3])
    assert len(marks(quietly(tfs.export, path, history))) == 8
    tfs.export(write(path, *parts), history)
    assert_holds(history, path)


@pytest.mark.parametrize("name", ["v2.index", "sharded.weights.json", "best.weights.h5", "host.xplane.pb"])
def test_a_copy_in_progress_is_replaced_and_a_later_cut_costs_nothing(tmp_path, history, name):
    folder = save(tmp_path / "logs", name, MONDAY).parent
    path = max(folder.iterdir(), key=lambda file: file.stat().st_size)
    data = path.read_bytes()
    write_log(folder / "log", [0])
    for size in (len(data) // 2, len(data)):
        write(path, data[:size])
        quietly(tfs.export, folder, history)
    assert_holds(history, folder)
    expected = content(tfs.read(history)) | {"problems": []}
    write(path, data[: len(data) // 2])
    with pytest.warns(tfs.InputWarning, match="earlier rows are kept"):
        assert content(tfs.export(folder, history)) | {"problems": []} == expected


def test_damaged_weights_are_not_replaced_by_other_weights(tmp_path, history):
    (data,) = save(tmp_path / "run", "v2.index", MONDAY).parent.glob("*.data-*")
    os.truncate(data, 100)
    quietly(tfs.export, tmp_path / "run", history)
    assert marks(tfs.export(save(tmp_path / "run", "v2.index", TUESDAY), history)) == {0: ["run"], 1: ["run"]}


@pytest.mark.parametrize("name", [EVENTS, "events.out.tfevents.2"])
def test_a_new_training_in_the_folder_of_a_removed_one(tmp_path, history, tfstats, name):
    first = curve("loss", range(5), lambda step: math.nan if step > 2 else 1)
    tfs.export(write(tmp_path / "logs/train" / EVENTS, log_header(1), first).parent.parent, history)
    shutil.rmtree(tmp_path / "logs/train")
    write(tmp_path / "logs/train" / name, log_header(800), curve("loss", range(8), seconds=100))
    db = tfs.export(tmp_path / "logs", history)
    query = "SELECT run, count(*), count(*) FILTER (isnan(value)) FROM scalars WHERE NOT is_superseded GROUP BY run"
    assert (sorted(rows(db, query)), tfstats("check", history).status) == ([("train", 5, 2), ("train~2", 8, 0)], 1)
    assert "In the run train: loss is NaN" in " ".join(tfstats("check", history).out.split())
    write(tmp_path / "logs/train/events.out.tfevents.3", log_header(1600), curve("loss", [8], seconds=200))
    assert sorted(rows(tfs.export(tmp_path / "logs", history), query)) == [("train", 5, 2), ("train~2", 9, 0)]


def test_a_json_is_not_given_up_for_the_profile_of_another_recording(tmp_path, history):
    folder = write_log(tmp_path / "out/log", [0]).parent
    WRITERS["other.trace.json"](folder / "host.trace.json", MONDAY)
    tfs.export(folder, history)
    save(folder, "host.xplane.pb", FIRST_MARK + 500)
    assert marks(tfs.export(folder, history)).keys() == {0, 500}


@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize("pattern", ["", "*"])
def test_a_link_that_is_pointed_elsewhere(two_runs, history, tmp_path, is_inside, pattern):
    for number in (20, 30):
        target = write_log((two_runs if is_inside else tmp_path) / f"run{number}/log", [number]).parent
        (two_runs / "latest").unlink(missing_ok=True)
        (two_runs / "latest").symlink_to(target)
        write_log(two_runs / f"other{number}/log", [number + 1])
        found = steps_by_run(tfs.export(two_runs / pattern, history))
    names = ("run20", "run30") if is_inside else ("latest", "latest~2")
    assert found == {"a": [0, 1, 2], "b": [10, 11], "other20": [21], "other30": [31], names[0]: [20], names[1]: [30]}


@pytest.mark.parametrize("is_exported_first", [False, True])
@pytest.mark.parametrize("grows", [False, True])
def test_a_log_beside_its_gzipped_copy_counts_once(tmp_path, history, is_exported_first, grows):
    path = write(tmp_path / "logs" / EVENTS, log_header(FIRST_MARK), records(range(9)))
    if is_exported_first:
        tfs.export(path.parent, history)
    write(tmp_path / f"logs/{EVENTS}.gz", gzip.compress(path.read_bytes()))
    append(path, records(range(9, 9 + grows)))
    expected = {mark: ["logs"] for mark in range(9 + grows)}
    for db in (tfs.read(path.parent), tfs.export(path.parent, history), tfs.export(path.parent, history)):
        assert (marks(db), len(db.sources)) == (expected, 1)
    path.unlink()
    assert marks(quietly(tfs.export, path.parent, history)) == expected


@pytest.mark.parametrize("share", [0.01, 0.5, 0.97])
def test_a_log_that_is_cut_and_renamed_counts_once(tmp_path, history, share):
    data = REAL_LOG.read_bytes()
    count = len(tfs.export(path := write(tmp_path / "logs/a" / EVENTS, data), history).nodes)
    path.unlink()
    write(tmp_path / "logs/b/renamed", data[: int(share * len(data))])
    db = quietly(tfs.export, tmp_path / "logs", history)
    assert (len(db.nodes), len(db.graphs), problem_kinds(db)) == (count, len(tfs.read(data).graphs), [("a", "cut")])


@pytest.mark.parametrize("change", ["none", "grown", "moved", "cut", "written on"])
def test_a_dataset_that_is_read_with_its_logs_has_each_row_once(tmp_path, history, change):
    logs = tmp_path / "logs"
    path = write(logs / "a" / EVENTS, log_header(FIRST_MARK), records(range(6)))
    for number, name in enumerate(WRITERS, 100):
        save(logs / "a", name, FIRST_MARK + number)
    expected = marks(tfs.export(logs, history, labels={"commit": "4f2a"}))
    if change == "moved":
        move(logs / "a", logs / "old")
    elif change == "cut":
        os.truncate(path, 300)
    elif change != "none":
        write(path, path.read_bytes() if change == "grown" else b"", records([6, 7]))
        expected |= {6: ["a"], 7: ["a"]}
    save(logs / "b", "host.xplane.pb", FIRST_MARK + 200)
    db = tfs.read(history, logs)
    assert marks(db) == expected | {200: ["b"]}
    assert value(db, "SELECT count(*) FROM nodes JOIN devices USING (device_id)") == len(db.nodes)
    assert value(db, "SELECT count(*) FROM devices") == len(db.devices) == len(db.nodes)
    assert labels_by_run(db) == {"a": {"commit": "4f2a"}}


def test_two_datasets_that_are_read_together_have_each_row_once(two_runs, history, tmp_path):
    tfs.export(two_runs, history)
    append(two_runs / "a" / EVENTS, records([4]))
    tfs.export(two_runs, tmp_path / "later")
    for pair in ((history, tmp_path / "later"), (tmp_path / "later", history)):
        assert content(tfs.read(pair)) == content(tfs.read(two_runs))


def test_what_was_read_into_memory_is_not_taken_for_what_its_file_is_now(tmp_path, history):
    db = tfs.read(save(tmp_path / "out", "host.xplane.pb", MONDAY))
    save(tmp_path / "out", "host.xplane.pb", TUESDAY)
    db.to_parquet(history)
    assert marks(tfs.export(tmp_path / "out", history)) == {0: ["out"], 1: ["out~2"]}


def test_a_graph_that_arrives_after_its_log_is_still_its_runs(tmp_path, history):
    for night, mark in {"mon": MONDAY, "tue": TUESDAY}.items():
        shutil.rmtree(tmp_path / "runs", ignore_errors=True)
        for name, own in {"host.xplane.pb": mark, "graph.pb": FIRST_MARK + 9}.items():
            db = tfs.export(save(tmp_path / "runs" / night, name, own).parent.parent, history)
    assert marks(db) == {0: ["mon"], 1: ["tue"], 9: ["mon", "tue"]}


def test_the_graph_of_a_dropped_run_does_not_keep_a_later_run_out(tmp_path, history):
    tfs.export(save(tmp_path / "runs/mon", "graph.pb", FIRST_MARK + 9).parent.parent, history)
    tfs.drop(history, "mon")
    move(tmp_path / "runs/mon", tmp_path / "runs/tue")
    tfs.export(tmp_path / "runs", history)
    save(tmp_path / "runs/tue", "best.weights.h5", TUESDAY)
    assert marks(tfs.export(tmp_path / "runs", history))[1] == ["tue"]


def test_weights_that_are_saved_over_with_earlier_ones_are_the_latest_version(tmp_path, history):
    for mark in (MONDAY, TUESDAY, MONDAY):
        db = tfs.export(save(tmp_path / "run", "best.weights.h5", mark), history)
    query = f"SELECT list(max ORDER BY checkpoint_id) FROM tensor_stats WHERE max >= {FIRST_MARK}"
    assert value(db, query) == [MONDAY, TUESDAY, MONDAY]


def test_a_file_that_was_caught_being_saved_over_leaves_no_damage(tmp_path, history):
    tfs.export((path := save(tmp_path / "run", "best.weights.h5", MONDAY)).parent, history)
    quietly(tfs.export, write(path, b"").parent, history)
    db = tfs.export(save(tmp_path / "run", "best.weights.h5", TUESDAY).parent, history)
    assert (marks(db), problem_kinds(db)) == ({0: ["run"], 1: ["run"]}, [])


def test_a_run_that_is_read_again_does_not_get_its_old_folder_back(tmp_path, history):
    logs = write_log(tmp_path / "logs/train/log", [0]).parent.parent
    tfs.export(logs, history)
    move(logs / "train", logs / "train_old")
    write_log(logs / "train/log", [5])
    tfs.export(logs, history)
    min((history / "nodes").iterdir()).unlink()
    tfs.repair(history)
    tfs.export(logs, history)
    write_log(logs / "train/more", [6])
    assert steps_by_run(tfs.export(logs, history)) == {"train": [0], "train~2": [5, 6]}


def test_a_log_beside_a_copy_of_its_beginning_is_read_once(tmp_path):
    write(tmp_path / f"logs/.{EVENTS}.Xy12Ab", log_header(FIRST_MARK), records(range(4)))
    write(tmp_path / "logs" / EVENTS, log_header(FIRST_MARK), records(range(9)))
    assert marks(tfs.read(tmp_path / "logs")) == {mark: ["logs"] for mark in range(9)}


def test_a_merged_dataset_beside_one_that_it_was_made_of(tmp_path):
    for name, mark in {"a": MONDAY, "b": TUESDAY}.items():
        save(tmp_path / "out", "best.weights.h5", mark + 10)
        tfs.export(save(tmp_path / "out", "host.xplane.pb", mark).parent, tmp_path / name)
    tfs.export(tmp_path / "b", tmp_path / "a")
    for pair in ("ab", "ba"):
        found = marks(tfs.read(tmp_path / name for name in pair))
        assert {mark: len(runs) for mark, runs in found.items()} == dict.fromkeys([0, 1, 10, 11], 1)


def test_a_merge_keeps_an_incomplete_checkpoint_beside_another_from_its_path(tmp_path, history):
    next(save(tmp_path / "run", "v2.index", MONDAY).parent.glob("*.data-*")).unlink()
    quietly(tfs.export, tmp_path / "run", history)
    tfs.export(save(tmp_path / "run", "v2.index", TUESDAY), tmp_path / "other")
    assert len(tfs.export(tmp_path / "other", history).checkpoints) == 2


def test_a_merge_does_not_take_a_cut_log_for_the_dropped_one_from_its_path(tmp_path, history):
    path = write(tmp_path / "run" / EVENTS, log_header(FIRST_MARK), records(range(4)))
    tfs.export(path, history)
    tfs.drop(history, "run")
    quietly(tfs.export, write(path, log_header(FIRST_MARK + 10), records(range(10, 14))[:-5]), tmp_path / "other")
    assert marks(tfs.export(tmp_path / "other", history)).keys() == {10, 11, 12}


def test_a_cut_log_is_no_longer_damage_once_it_is_deleted(two_runs, history):
    tfs.export(two_runs, history)
    quietly(tfs.export, write(two_runs / "a" / EVENTS, b"").parent.parent, history)
    shutil.rmtree(two_runs / "a")
    db = tfs.export(two_runs, history)
    assert (steps_by_run(db)["a"], problem_kinds(db)) == ([0, 1, 2], [])


def test_a_named_run_says_when_it_takes_in_a_recording_that_would_have_started_another(tmp_path, history, tfstats):
    def says_so(folder):
        return "--run (run=) pools a new recording" in tfstats("export", folder, "-o", history, "--run", "ci").err

    assert not says_so(save(tmp_path / "out", "host.xplane.pb", MONDAY).parent)
    assert not says_so(write_log(tmp_path / "out/log", [0]).parent)
    assert says_so(save(tmp_path / "out", "host.xplane.pb", TUESDAY).parent)
    assert says_so(write_log(tmp_path / "elsewhere/log", [1]).parent)


def test_versions_of_a_checkpoint_are_told_apart_and_a_diff_takes_the_latest(tmp_path, history, tfstats):
    for number in (MONDAY, math.nan, TUESDAY):
        tfs.export(save(tmp_path / "run", "best.weights.h5", number), history)
    story = "best.weights.h5 (version 2) is the first checkpoint with NaNs"
    assert story in " ".join(tfstats("check", history).out.split())
    assert "best.weights.h5 (version 3)" in tfstats("summary", history).out
    assert set(tfs.diff(tmp_path / "run", history)["verdict"].to_pylist()) == {"same"}
