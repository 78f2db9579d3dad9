"""Exporting again adds what is new, and nothing else."""

import gzip
import os
import re
import shutil

import duckdb
import numpy as np
import pytest
from datasets import (
    append,
    assert_holds,
    assert_tidy,
    content,
    graphed_event,
    problem_kinds,
    quietly,
    steps_by_run,
    steps_of,
    summary_event,
)
from summaries import curve
from support import DATA, event, rows, trace_event, value, write, write_log
from xspaces import ev, host, space

import tfstats_arrow as tfs
from benchmarks.checkpoint_writer import write_v2
from tfstats_arrow.exporting import plan
from tfstats_arrow.store import copying

EVENTS = "events.out.tfevents.1"


@pytest.fixture
def logs(tmp_path):
    write_log(tmp_path / "logs/a" / EVENTS, range(3))
    write_log(tmp_path / "logs/b" / EVENTS, range(10, 12))
    return tmp_path / "logs"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(plan, "TASK_BYTES", 640)


def snapshot(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def test_nothing_new_changes_nothing(logs, out, tfstats):
    write(logs / "notes.txt", "unrelated")
    first = tfstats("export", logs, "-o", out).err
    assert (
        first == "Added 5 steps and 5 nodes. Sources: 2 new, 0 grown, 0 rewritten, 0 skipped as unchanged, 0 damaged.\n"
    )
    before = snapshot(out)
    assert "0 new, 0 grown, 0 rewritten, 2 skipped" in tfstats("export", logs, "-o", out).err
    assert snapshot(out) == before


def test_new_grown_overwritten_and_deleted_sources(logs, out, tfstats):
    write_log(logs / "c" / EVENTS, [20])
    write_log(logs / "d" / EVENTS, [30])
    tfs.export(logs, out)
    append(logs / "a" / EVENTS, trace_event(3))
    write_log(logs / "b" / EVENTS, [15, 16, 17])
    write_log(logs / "e" / EVENTS, [40])
    (logs / "c" / EVENTS).unlink()
    err = tfstats("export", logs, "-o", out).err
    assert err.startswith("Added 5 steps and 5 nodes. Sources: 2 new, 1 grown, 0 rewritten, 1 skipped")
    assert "starts a run of its own: b~2." in err
    expected = {"a": [0, 1, 2, 3], "b": [10, 11], "b~2": [15, 16, 17], "c": [20], "d": [30], "e": [40]}
    assert steps_by_run(tfs.read(out)) == expected


def test_the_tally_counts_marked_steps_scalars_and_tensors(tmp_path, out, tfstats):
    profile = space(host(python=[ev("step", 10, 5, step_num=1), ev("outside", 20, 5)]))
    write(tmp_path / "logs/host.xplane.pb", profile.SerializeToString())
    write(tmp_path / "logs" / EVENTS, curve("loss", range(7)))
    write_v2(tmp_path / "logs/ckpt", {"a": np.ones(2, np.float32), "b": np.ones(3, np.float32)})
    expected = "Added 1 step, 2 nodes, 7 scalars and 2 tensors."
    assert tfstats("export", tmp_path / "logs", "-o", out).err.startswith(expected)
    assert len(tfs.read(out).steps) == 2
    assert tfstats("export", out, "-o", tmp_path / "merged").err.startswith(expected)


def test_a_file_with_the_size_and_the_time_of_last_time_is_not_opened(logs, out):
    path = logs / "a" / EVENTS
    os.utime(path, (1, 1))
    tfs.export(logs, out)
    os.utime(write(path, bytes(path.stat().st_size)), (1, 1))
    assert problem_kinds(tfs.export(logs, out)) == []


def test_a_rewrite_that_keeps_the_size_and_the_second(logs, out):
    path = logs / "a" / EVENTS
    status = path.stat()
    os.utime(path, ns=(0, status.st_mtime_ns + 60 * 10**9))  # however slow this test is, the file is fresh
    status = path.stat()
    tfs.export(logs, out)
    os.utime(write_log(path, [0, 2, 1]), ns=(0, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert steps_by_run(tfs.export(logs, out)) == {"a": [0, 1, 2], "a~2": [0, 1, 2], "b": [10, 11]}


@pytest.mark.slow
def test_every_table_loses_exactly_the_rows_of_a_dropped_run(tmp_path, out):
    for copy in "ab":
        for family in ("traces", "graphs", "checkpoints", "profiles"):
            shutil.copytree(DATA / family, tmp_path / "logs" / copy / family)
    tfs.export(tmp_path / "logs", out)
    assert content(tfs.drop(out, "a/*")) == content(tfs.read(tmp_path / "logs", only="b"))
    assert_tidy(out)


@pytest.mark.slow
def test_a_file_that_grows_by_any_number_of_bytes(tmp_path, out):
    whole = b"".join(
        [
            event(file_version="2"),
            summary_event(0, first=True),
            graphed_event(1),
            summary_event(2, first=False),
            graphed_event(3),
        ]
    )
    path = tmp_path / "logs" / EVENTS
    for size in (*range(45, len(whole), 67), len(whole)):
        write(path, whole[:size])
        quietly(tfs.export, path.parent, out)
        assert_holds(out, path.parent)
    db = tfs.read(out)
    assert (steps_of(db), len(db.graphs), value(db, "SELECT source_id FROM sources")) == ([0, 1, 2, 3], 1, 0)
    assert rows(db, "FROM problems WHERE severity = 'damage'") == []


def flipped(record):
    return record[:30] + bytes([record[30] ^ 1]) + record[31:]


HOLDING_RECORDS = {"plugin_data": {"plugin_name": "scalars", "content": trace_event(99) * 20}}
LONG_FILES = {
    "plain": [trace_event(number) for number in range(40)],
    "one graph": [graphed_event(number) for number in range(40)],
    "graphs that come late": [graphed_event(number, f"n{number // 15}") for number in range(40)],
    "a graph for each step": [graphed_event(number, f"n{number}") for number in range(40)],
    "a tag that comes late": [trace_event(n) if n < 12 else summary_event(n, first=n == 12) for n in range(40)],
    "damage": [flipped(trace_event(n)) if n % 7 == 3 else trace_event(n) for n in range(40)],
    "a long gap": [trace_event(0), b"\xff" * 2000, *map(trace_event, range(1, 9)), b"\xff" * 2000],
    "records inside a record": [
        trace_event(0),
        event(log_message={"message": "x"}, step=1),
        event(summary={"value": [{"tag": "t", "simple_value": 1, "metadata": HOLDING_RECORDS}]}),
        *map(trace_event, range(2, 9)),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG_FILES)
def test_a_long_file_is_read_in_parts_as_if_whole(tmp_path, out, small_tasks, name):
    path = write(tmp_path / "logs" / EVENTS, *LONG_FILES[name])
    seen = []
    quietly(tfs.export, path, out, workers=2, progress=lambda *state: seen.append(state))
    assert len(list((out / "nodes").iterdir())) > 1
    assert_holds(out, path)
    assert seen == sorted(seen)
    assert seen[-1] == (path.stat().st_size,) * 2


def test_small_files_share_one_parquet_file(tmp_path, out):
    for number in range(50):
        write_log(tmp_path / "logs" / str(number) / EVENTS, [number])
    tfs.export(tmp_path / "logs", out)
    assert len(list((out / "nodes").iterdir())) == 1


def test_a_bad_source_is_a_problem_until_it_is_mended(logs, out, tfstats):
    bad = write(logs / "c" / EVENTS, b"")
    status, _, err = tfstats("export", logs, "-o", out)
    assert (status, str(bad) in err, "1 damaged" in err) == (0, True, True)
    assert rows(tfs.read(out), "SELECT path FROM problems WHERE severity = 'damage'") == [(str(bad),)]
    write_log(bad, [20])
    tfs.export(logs, out)
    assert_holds(out, logs)


def test_a_source_that_cannot_be_opened_for_a_while_keeps_its_rows(logs, out, monkeypatch):
    tfs.export(logs, out)
    path = append(logs / "b" / EVENTS, trace_event(15))
    real_open = type(path).open

    def denied(self, *arguments, **options):
        if self == path:
            raise PermissionError(13, "Permission denied")
        return real_open(self, *arguments, **options)

    with monkeypatch.context() as patch, pytest.warns(tfs.InputWarning, match="Permission denied"):
        patch.setattr(type(path), "open", denied)
        db = tfs.export(logs, out)
    assert steps_of(db) == [0, 1, 2, 10, 11]
    assert rows(db, "SELECT run FROM problems JOIN sources USING (source_id) WHERE kind = 'unreadable'") == [("b",)]
    tfs.export(logs, out)
    assert_holds(out, logs)


def test_a_checkpoint_whose_data_arrives_later(tmp_path, out):
    index = next((DATA / "checkpoints").rglob("*.index"))
    (tmp_path / "logs").mkdir()
    os.utime(shutil.copy(index, tmp_path / "logs"), (1, 1))
    with pytest.warns(tfs.InputWarning):
        tfs.export(tmp_path / "logs", out)
    for shard in index.parent.glob(f"{index.stem}.data*"):
        shutil.copy(shard, tmp_path / "logs")
    tfs.export(tmp_path / "logs", out)
    assert_holds(out, tmp_path / "logs")


def test_strict_commits_nothing_of_a_damaged_source(logs, out):
    tfs.export(logs, out)
    before = snapshot(out)
    append(logs / "a" / EVENTS, flipped(trace_event(3)), trace_event(4))
    with pytest.raises(tfs.Error, match=r"a/events.*at byte.*checksum"):
        tfs.export(logs, out, strict=True)
    assert snapshot(out) == before


@pytest.mark.parametrize("named", ["", "notes.txt"])
def test_a_first_export_that_fails_leaves_nothing(tmp_path, out, named):
    write(tmp_path / "logs/notes.txt", "unrelated")
    with pytest.raises(tfs.Error, match="logs"):
        tfs.export(tmp_path / "logs" / named, out)
    assert not out.exists()


def test_a_folder_that_is_not_ours_is_left_alone(logs, out):
    write(out / "nodes/part-0000000-0123456789ab.parquet", "theirs")
    before = snapshot(out)
    for attempt in (lambda: tfs.export(logs, out), lambda: tfs.read(logs).to_parquet(out), lambda: tfs.compact(out)):
        with pytest.raises(tfs.Error, match=r"already something here|no dataset"):
            attempt()
    assert snapshot(out) == before


def test_other_files_in_a_dataset_are_left_alone(logs, out):
    tfs.export(logs, out)
    theirs = [write(out / name, "theirs") for name in ("README", "nodes/mine.txt", "extra/a.parquet")]
    write_log(logs / "a" / EVENTS, [5])
    tfs.export(logs, out)
    tfs.compact(out)
    assert all(path.exists() for path in theirs)


def test_runs_across_exports(logs, tmp_path, out):
    def runs():
        return rows(tfs.read(out), "SELECT run, count(*) FROM sources GROUP BY run ORDER BY run")

    tfs.export(logs / "a", out, run="first")
    write_log(logs / "a/more", [3])
    append(logs / "a" / EVENTS, trace_event(4))
    tfs.export(logs, out)
    assert runs() == [("b", 1), ("first", 2)]
    write(tmp_path / "other/b/notes.txt", "unrelated")
    write_log(tmp_path / "other/c/x", [5])
    tfs.export(tmp_path / "other", out)
    other = write_log(tmp_path / "other/b/x", [6])
    for attempt in (lambda: tfs.export(other, out), lambda: tfs.read(other).to_parquet(out)):
        with pytest.raises(tfs.Error, match=r"already has a run 'b'.*--run"):
            attempt()
    tfs.export(other, out, run="b")
    assert runs() == [("b", 2), ("c", 1), ("first", 2)]


def test_a_run_is_not_shared_through_a_file_that_was_empty_at_first(logs, tmp_path, out):
    tfs.export(logs, out)
    write(tmp_path / "other/b" / EVENTS, b"")
    write_log(tmp_path / "other/c/x", [5])
    with pytest.raises(tfs.Error, match=r"other/b/events.*already has a run 'b'"):
        tfs.export(tmp_path / "other", out)
    assert_holds(out, logs)


def test_merged_datasets_share_a_run_only_on_purpose(logs, tmp_path, out):
    tfs.export(logs, out)
    tfs.export(write_log(tmp_path / "other/b/x", [6]), tmp_path / "theirs")
    with pytest.raises(tfs.Error, match="already has a run 'b'"):
        tfs.export(tmp_path / "theirs", out)
    db = tfs.export(tmp_path / "theirs", out, run="b")
    assert value(db, "SELECT list(step ORDER BY step) FROM steps WHERE run = 'b'") == [6, 10, 11]


def test_a_dataset_that_is_written_onto_itself_does_not_use_up_its_ids(logs, out):
    tfs.export(logs, out)
    for number in range(3):
        tfs.read(out, write_log(logs / f"c/{number}", [20 + number])).to_parquet(out)
    assert rows(tfs.read(out), "SELECT DISTINCT step_id >> 32 FROM nodes ORDER BY 1") == [(0,), (1,), (2,), (3,)]
    assert_holds(out, logs)


def test_a_large_copy_is_cut_into_files(logs, tmp_path, out, monkeypatch):
    monkeypatch.setattr(copying, "PART_ROWS", 2)
    for run in "ab":
        tfs.export(logs / run, tmp_path / "theirs")
    tfs.export(tmp_path / "theirs", out)
    assert len(list((out / "nodes").iterdir())) == 2
    assert_holds(out, logs)


def test_merging_does_not_give_up_rows_for_a_later_state_that_has_none(logs, tmp_path, out):
    tfs.export(logs, out)
    write(logs / "a" / EVENTS, b"")
    quietly(tfs.export, logs, tmp_path / "theirs")
    assert steps_of(tfs.export(tmp_path / "theirs", out)) == [0, 1, 2, 10, 11]


def test_to_parquet_export_and_merging_never_double_a_source(logs, tmp_path, out):
    for _ in range(2):
        tfs.read(logs / "a").to_parquet(out)
    tfs.export(logs, out)
    assert_holds(out, logs)
    append(logs / "b" / EVENTS, trace_event(12))
    tfs.export(logs / "b", tmp_path / "other")
    tfs.export([tmp_path / "other", out], out)
    assert_holds(out, logs)


def test_compaction_keeps_every_row_and_id(logs, out, small_tasks, tfstats):
    for number in range(3, 6):
        append(logs / "a" / EVENTS, graphed_event(number))
        before = tfs.export(logs, out).nodes
    assert len(list((out / "nodes").iterdir())) > 2
    assert tfstats("compact", out).err.startswith("Merged ")
    assert (len(list((out / "nodes").iterdir())), tfs.read(out).nodes.to_pylist()) == (1, before.to_pylist())
    assert tfstats("compact", out).err == "Nothing to merge.\n"
    assert_tidy(out)
    assert content(tfs.drop(out, "b")) == content(tfs.read(logs / "a"))


def test_an_open_database_does_not_change_as_the_dataset_grows(logs, out):
    db = tfs.export(logs, out)
    write_log(logs / "c" / EVENTS, [20])
    tfs.export(logs, out)
    assert (steps_of(db), value(db, "SELECT count(*) FROM sources")) == ([0, 1, 2, 10, 11], 2)
    tfs.compact(out)
    for ask in (lambda: db.nodes, lambda: db.ops, db.check, db.summary, lambda: db.sql("FROM nodes").fetchall()):
        with pytest.raises(
            (tfs.Error, duckdb.Error), match="has changed since it was opened; read the dataset again"
        ) as error:
            ask()
        assert not re.search("damaged|repair|missing", str(error.value))


@pytest.mark.slow
def test_rows_outlast_a_wrong_kind_and_a_file_that_is_being_copied_over(logs, out):
    trace = write(logs / "c/trace.bin", (DATA / "traces/mlp_tf2.run_metadata.pb").read_bytes())
    nodes, data = len(tfs.export(logs, out).nodes), trace.read_bytes()
    write(logs / "d" / EVENTS, trace_event(7))
    with pytest.warns(tfs.InputWarning):
        assert len(tfs.export(logs, out, kind="run_metadata").nodes) == nodes
    write(trace, b"")
    with pytest.warns(tfs.InputWarning, match="trace.bin: .*earlier rows are kept"):
        assert len(tfs.export(logs, out).nodes) == nodes + 1
    write(trace, data)
    tfs.export(logs, out)
    assert_holds(out, logs)


def test_a_file_that_gets_its_lasting_name_or_is_gzipped_counts_once(tmp_path, out):
    logs = tmp_path / "logs"
    passing = write_log(logs / f".{EVENTS}.Xy12Ab", [0])
    deleted = write_log(logs / "events.out.tfevents.2", [10])
    tfs.export(logs, out)
    deleted.unlink()
    path = append(passing.rename(logs / EVENTS), trace_event(1))
    assert steps_of(tfs.export(logs, out)) == [0, 1, 10]
    write(logs / f"{EVENTS}.gz", gzip.compress(path.read_bytes()))
    path.unlink()
    assert steps_of(tfs.export(logs, out)) == [0, 1, 10]


def test_merging_keeps_the_later_state_of_a_source(logs, tmp_path, out):
    tfs.export(logs, tmp_path / "old")
    append(logs / "a" / EVENTS, trace_event(3))
    tfs.export(logs / "a", out)
    tfs.export(tmp_path / "old", out)
    assert_holds(out, logs)
    before = snapshot(out)
    tfs.export(tmp_path / "old", out)
    assert snapshot(out) == before


def test_a_host_whose_profile_arrives_later(tmp_path, out):
    profile = tfs.messages.XSpace.FromString((DATA / "profiles/keras.xplane.pb").read_bytes())
    for name in "ab":
        profile.hostnames[:] = [name]
        write(tmp_path / f"logs/plugins/profile/today/{name}.xplane.pb", profile.SerializeToString())
        db = tfs.export(tmp_path / "logs", out)
    assert rows(db, "SELECT DISTINCT device FROM ops ORDER BY 1") == [("a/CPU:0",), ("b/CPU:0",)]
