"""Logs that are moved, renamed, copied, cut or overwritten lose no rows and double none."""

import gzip
import os
import shutil

import pytest
from datasets import append, assert_holds, content, move, problem_kinds, quietly, steps_by_run, steps_of
from support import DATA, record, rows, trace_event, value, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.decode.files.tfrecord import masked_crc
from tfstats_arrow.decode.files.window import Window
from tfstats_arrow.exporting import plan

EVENTS = "events.out.tfevents.1"
BOTH = {"a": [0, 1, 2], "b": [10, 11]}
GRAPH = DATA / "traces/mlp_tf2.graph_def.pb"


def copy_and_delete(old, new):
    """As between disks or buckets: the files get new times."""
    shutil.copytree(old, new, copy_function=shutil.copyfile)
    shutil.rmtree(old)


@pytest.mark.slow
@pytest.mark.parametrize("mover", [move, copy_and_delete])
def test_all_the_logs_move(two_runs, history, tmp_path, tfstats, mover):
    shutil.copy(GRAPH, two_runs / "a")
    shutil.copytree(DATA / "checkpoints/training", two_runs / "weights")
    before = tfs.export(two_runs, history)
    ids, expected = before.nodes["node_id"], content(before, ["path", "uri"])
    mover(two_runs, tmp_path / "elsewhere")
    assert "0 new, 0 grown, 0 rewritten, 6 moved" in tfstats("export", tmp_path / "elsewhere", "-o", history).err
    db = tfs.read(history)
    assert (db.nodes["node_id"], content(db, ["path", "uri"])) == (ids, expected)
    assert all("/elsewhere/" in path for path in db.sources["path"].to_pylist())


def test_an_archived_run_keeps_its_name_and_says_nothing_of_the_files_beside_it(two_runs, history):
    tfs.export(two_runs, history)
    folder = move(two_runs / "a", two_runs / "archive/a")
    append(folder / EVENTS, trace_event(3)).rename(folder / "renamed")
    write_log(folder / "more", [4])
    assert steps_by_run(tfs.export(two_runs, history)) == BOTH | {"a": [0, 1, 2, 3], "archive/a": [4]}


def test_a_run_carries_on_where_its_folder_has_kept_its_name(two_runs, history, tmp_path):
    tfs.export(two_runs, history)
    write_log(move(two_runs, tmp_path / "elsewhere") / "a/more", [3])
    tfs.export(tmp_path / "elsewhere", history)
    write_log(tmp_path / "elsewhere/a/later", [4])
    assert steps_by_run(tfs.export(tmp_path / "elsewhere", history)) == BOTH | {"a": [0, 1, 2, 3, 4]}


@pytest.mark.parametrize("exported", ["", "copy"])
def test_a_copy_whose_original_is_still_there_is_a_source_of_its_own(two_runs, history, exported):
    tfs.export(two_runs, history)
    shutil.copytree(two_runs / "a", two_runs / "copy")
    assert steps_by_run(tfs.export(two_runs / exported, history)) == BOTH | {"copy": [0, 1, 2]}


def test_equal_files_follow_their_own_runs(two_runs, history, tmp_path):
    shutil.copytree(two_runs / "a", two_runs / "copy")
    tfs.export(two_runs / "copy", history)
    tfs.export(two_runs, history)
    db = tfs.export(move(two_runs, tmp_path / "elsewhere"), history)
    assert rows(db, "SELECT run, parse_path(path)[-2] FROM sources ORDER BY 1") == [(r, r) for r in ("a", "b", "copy")]


def test_a_link_that_is_left_behind_is_no_original(two_runs, history):
    tfs.export(two_runs, history)
    (two_runs / "a").symlink_to(move(two_runs / "a", two_runs / "archive/a"))
    assert steps_by_run(tfs.export(two_runs, history)) == BOTH


def test_two_folders_swap_names(two_runs, history):
    tfs.export(two_runs, history)
    for old, new in ("ax", "ba", "xb"):
        move(two_runs / old, two_runs / new)
    assert steps_by_run(tfs.export(two_runs, history)) == BOTH


def test_a_new_run_takes_the_folder_of_one_that_moved(two_runs, history):
    tfs.export(two_runs, history)
    move(two_runs / "a", two_runs / "monday")
    write_log(two_runs / "a" / EVENTS, [20])
    assert steps_by_run(tfs.export(two_runs, history)) == BOTH | {"a~2": [20]}


def test_the_same_graph_in_a_new_run_is_no_move(two_runs, history):
    shutil.copy2(GRAPH, two_runs / "a")
    tfs.export(two_runs, history)
    shutil.rmtree(two_runs / "a")
    shutil.copy2(GRAPH, write_log(two_runs / "c" / EVENTS, [20]).parent)
    db = tfs.export(two_runs, history)
    assert steps_by_run(db) == BOTH | {"c": [20]}
    assert sorted(db.graphs["run"].to_pylist()) == ["a", "c"]


def test_a_file_that_changed_as_its_run_moved_is_added(two_runs, history):
    shutil.copy(GRAPH, two_runs / "a/graph.pb")
    tfs.export(two_runs, history)
    shutil.copy(DATA / "graphs/functions.graph_def.pb", move(two_runs / "a", two_runs / "old") / "graph.pb")
    db = tfs.export(two_runs, history)
    assert (steps_by_run(db), sorted(db.graphs["run"].to_pylist())) == (BOTH, ["a", "old"])


def test_what_was_written_from_memory_is_known_when_it_moves(two_runs, history):
    tfs.read(two_runs).to_parquet(history)
    move(two_runs / "a", two_runs / "old/a")
    assert steps_by_run(tfs.export(two_runs, history)) == BOTH


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.09, 0.5, 0.99])
@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, mtime=0)])
def test_a_cut_file_keeps_its_rows_until_it_is_whole_again(two_runs, history, share, pack):
    path = two_runs / "a" / EVENTS
    whole = write(path, pack(path.read_bytes())).read_bytes()
    tfs.export(two_runs, history)
    os.truncate(path, int(share * len(whole)))
    for _ in range(2):
        with pytest.warns(tfs.InputWarning, match=rf"a/events.*cut from {len(whole)} bytes.*rows are kept"):
            db = tfs.export(two_runs, history)
        assert (steps_by_run(db), problem_kinds(db)) == (BOTH, [("a", "cut")])
    write(path, whole)
    tfs.export(two_runs, history)
    assert_holds(history, two_runs)


def test_a_cut_file_that_is_written_on_adds_to_its_rows(two_runs, history):
    tfs.export(two_runs, history)
    path = write_log(two_runs / "a" / EVENTS, [0])
    quietly(tfs.export, two_runs, history)
    append(path, trace_event(7))
    assert steps_by_run(tfs.export(two_runs, history))["a"] == [0, 1, 2, 7]
    os.utime(path, (1, 1))
    db = tfs.export(two_runs, history)
    assert (steps_by_run(db)["a"], problem_kinds(db)) == ([0, 1, 2, 7], [])
    assert value(db, "SELECT count(*) FROM problems WHERE kind = 'restarted'") == 1


def test_a_file_that_is_cut_and_moved(two_runs, history):
    tfs.export(two_runs, history)
    write_log(move(two_runs / "a", two_runs / "old") / EVENTS, [0])
    assert steps_by_run(quietly(tfs.export, two_runs, history)) == BOTH


def padded_log(steps):
    """Too long to be read at once. Whatever the steps are, the records lie in the same places."""
    padding = record(tfs.messages.Event(log_message={"message": "x" * 100_000}).SerializeToString(), masked_crc)
    return b"".join(trace_event(step) + padding for step in steps)


@pytest.mark.slow
@pytest.mark.parametrize("task_bytes", [plan.TASK_BYTES, 400_000])
@pytest.mark.parametrize("fatal", [2, 5, 9])
def test_a_source_that_is_overwritten_as_it_is_read(tmp_path, history, monkeypatch, fatal, task_bytes):
    path, fills, fill = write(tmp_path / "logs" / EVENTS, padded_log(range(20, 32))), [], Window._fill

    def fill_and_overwrite(window, size):
        fills.append(fill(window, size))
        if len(fills) == fatal:
            write(path, padded_log(range(40, 52)))

    monkeypatch.setattr(plan, "TASK_BYTES", task_bytes)
    monkeypatch.setattr(Window, "_fill", fill_and_overwrite)
    for _ in range(2):
        # A piece that was finished before the change stays.
        assert steps_of(tfs.export(path, history, workers=1)) in ([*range(40, 52)], [20, *range(40, 52)])


def gzip_file(path):
    write(path.with_name(f"{path.name}.gz"), gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("added", [[], [3]])
def test_a_run_that_is_gzipped_and_archived_counts_once(two_runs, history, added):
    shutil.copy(GRAPH, two_runs / "a")
    graphs = len(tfs.export(two_runs, history).graphs)
    append(two_runs / "a" / EVENTS, *map(trace_event, added))
    for path in list(move(two_runs / "a", two_runs / "archive/a").iterdir()):
        gzip_file(path)
    for _ in range(2):
        db = tfs.export(two_runs, history)
        assert (steps_by_run(db), len(db.graphs)) == (BOTH | {"a": [0, 1, 2, *added]}, graphs)


def test_another_gzipped_file_of_the_same_name_is_new(two_runs, history):
    tfs.export(two_runs, history)
    shutil.rmtree(two_runs / "a")
    gzip_file(write_log(two_runs / "c" / EVENTS, [20, 21, 22]))
    assert steps_by_run(tfs.export(two_runs, history)) == BOTH | {"c": [20, 21, 22]}


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["a", "archive/a"])
@pytest.mark.parametrize("is_cut_seen", [False, True])
def test_a_cut_file_keeps_its_rows_when_it_is_gzipped(two_runs, history, folder, is_cut_seen):
    tfs.export(two_runs, history)
    write_log(two_runs / "a" / EVENTS, [0, 1])
    if is_cut_seen:
        quietly(tfs.export, two_runs, history)
    gzip_file(move(two_runs / "a", two_runs / folder) / EVENTS)
    for _ in range(2):
        db = quietly(tfs.export, two_runs, history)
        assert (steps_by_run(db), problem_kinds(db)) == (BOTH, [("a", "cut")])


def test_an_export_in_the_middle_of_an_rsync_leaves_nothing_doubled(two_runs, history):
    passing = write_log(two_runs / f"a/.{EVENTS}.Xy12Ab", [0, 1])
    tfs.export(two_runs, history)
    write_log(passing, range(4)).replace(two_runs / "a" / EVENTS)
    tfs.export(two_runs, history)
    assert_holds(history, two_runs)


def test_an_export_in_the_middle_of_a_gzip_leaves_nothing_doubled(two_runs, history):
    path = two_runs / "a" / EVENTS
    write(two_runs / f"a/{EVENTS}.gz", gzip.compress(path.read_bytes())[:-30])
    quietly(tfs.export, two_runs, history)
    gzip_file(path)
    tfs.export(two_runs, history)
    assert_holds(history, two_runs)


def test_a_deleted_file_that_only_looks_like_a_passing_copy_keeps_its_rows(two_runs, history):
    other = write_log(two_runs / f"a/{EVENTS}.deadbeef", [7])
    tfs.export(two_runs, history)
    other.unlink()
    assert steps_by_run(tfs.export(two_runs, history)) == BOTH | {"a": [0, 1, 2, 7]}
