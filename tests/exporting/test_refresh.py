"""A dataset gains what a later reader learns."""

import os
import shutil
from dataclasses import replace

import pytest
from datasets import append, assert_holds, problem_kinds, quietly, steps_by_run, steps_of
from summaries import curve
from support import DATA, rows, trace_event, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.exporting import job, plan, recording, task
from tfstats_arrow.formats.summaries import SummaryReader
from tfstats_arrow.store import ledger as revisions
from tfstats_arrow.store import migration
from tfstats_arrow.store.stores import DatasetStore

EVENTS = "events.out.tfevents.1"


@pytest.fixture
def revise(monkeypatch):
    """Raises a format's revision, as a new release would."""

    def raised(name):
        def new(each):
            return replace(each, revision=each.revision + 1) if each.name == name else each

        monkeypatch.setattr(revisions, "FORMATS", tuple(map(new, revisions.FORMATS)))
        monkeypatch.setattr(revisions, "FORMAT_OF_KIND", {k: new(each) for k, each in revisions.FORMAT_OF_KIND.items()})

    return raised


def outdated(history):
    return sorted(path.split("/")[-2] for path in DatasetStore(history, 0).outdated_sources())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"), [("events", ["a", "b"]), ("graphs", ["a", "b", "graph"]), ("checkpoints", [])]
)
def test_a_source_is_outdated_by_any_format_that_it_reaches(two_runs, history, revise, name, expected):
    write(two_runs / "graph/x.pb", (DATA / "traces/mlp_tf2.graph_def.pb").read_bytes())
    tfs.export(two_runs, history)
    assert outdated(history) == []
    revise(name)
    assert outdated(history) == expected


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [[], ["a"], [""]])
def test_refresh_reads_again_those_that_still_exist(two_runs, history, revise, tfstats, inputs):
    write_log(two_runs / "deleted" / EVENTS, [20])
    tfs.export(two_runs, history, labels={"commit": "4f2a"})
    shutil.rmtree(two_runs / "deleted")
    revise("traces")
    assert "An older reader wrote 3 sources; --refresh" in tfstats("export", two_runs, "-o", history).err
    err = tfstats("export", *(two_runs / name for name in inputs), "-o", history, "--refresh").err
    assert ("Added 5 steps" in err, "2 refreshed" in err, "older reader wrote 1 source;" in err) == (True,) * 3
    db = tfs.read(history)
    assert (steps_by_run(db), outdated(history)) == ({"a": [0, 1, 2], "b": [10, 11], "deleted": [20]}, ["deleted"])
    assert rows(db, "SELECT DISTINCT labels FROM sources") == [({"commit": "4f2a"},)]


def test_an_outdated_file_that_grows_is_read_whole(two_runs, history, revise, tfstats):
    tfs.export(two_runs, history)
    revise("traces")
    append(two_runs / "a" / EVENTS, trace_event(3))
    assert "Added 4 steps" in tfstats("export", two_runs, "-o", history).err
    assert outdated(history) == ["b"]
    assert_holds(history, two_runs)


def test_a_file_that_was_passed_over_is_looked_at_again(two_runs, history, revise, monkeypatch):
    os.utime(write(two_runs / "notes.txt", "unrelated"), (1, 1))
    tfs.export(two_runs, history)
    read, real = [], task._read
    monkeypatch.setattr(
        task, "_read", lambda piece, loader: read.append(piece.source.content.name) or real(piece, loader)
    )
    tfs.export(two_runs, history)
    assert read == []
    revise("checkpoints")
    for _ in range(2):
        tfs.export(two_runs, history)
    assert read == ["notes.txt"]


def test_refresh_gives_up_nothing_for_a_file_that_is_no_longer_what_it_was(two_runs, history, revise):
    shutil.copytree(DATA / "checkpoints/keras3", two_runs / "weights")
    stats = tfs.export(two_runs, history).tensor_stats
    write_log(two_runs / "a" / EVENTS, [0])
    write_log(two_runs / "b" / EVENTS, [50, 51, 52])
    next((two_runs / "weights").glob("*.data-*")).unlink()
    revise("events")
    revise("checkpoints")
    db = quietly(tfs.export, [], history, refresh=True)
    assert (steps_of(db), problem_kinds(db)) == ([0, 1, 2, 10, 11], [])
    assert db.tensor_stats.to_pylist() == stats.to_pylist()
    assert outdated(history) == ["a", "b", "weights"]


def test_an_interrupted_refresh_leaves_every_row(tmp_path, history, revise, monkeypatch):
    path = write_log(tmp_path / "logs" / EVENTS, range(30))
    tfs.export(path, history)
    revise("events")
    monkeypatch.setattr(plan, "TASK_BYTES", 640)
    monkeypatch.setattr(job, "COMMIT_SECONDS", 0)

    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tfs.export([], history, refresh=True, progress=interrupt)
    assert (steps_of(tfs.read(history)), outdated(history)) == (list(range(30)), ["logs"])


@pytest.mark.slow
def test_a_merge_takes_the_newer_reading_and_keeps_the_mark_of_an_older_one(two_runs, history, tmp_path, revise):
    tfs.export(two_runs, tmp_path / "old")
    revise("events")
    tfs.export(tmp_path / "old", history)
    assert outdated(history) == ["a", "b"]
    tfs.export(two_runs / "a", tmp_path / "new")
    tfs.export([tmp_path / "new", tmp_path / "old"], history)
    assert outdated(history) == ["b"]
    assert_holds(history, two_runs)


def test_a_dataset_of_the_first_release_gains_its_scalars(tmp_path, history, monkeypatch):
    path = write(tmp_path / "logs" / EVENTS, trace_event(0), curve("loss", range(3)))
    with monkeypatch.context() as first_release:
        first_release.setattr(SummaryReader, "add", lambda *_: None)
        first_release.setattr(recording, "todays_revisions", lambda kind: dict.fromkeys(migration._FIRST_FORMATS, 1))
        tfs.export(path.parent, history)
    assert (len(tfs.export(path.parent, history).scalars), outdated(history)) == (0, ["logs"])
    assert tfs.export([], history, refresh=True).scalars["value"].to_pylist() == [0, 1, 2]
    assert_holds(history, path.parent)
