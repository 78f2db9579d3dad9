"""An export or a compaction is killed, runs out of space, or meets another."""

import json
import subprocess
import sys
import threading

import pytest
from datasets import append, assert_holds, assert_tidy, content, graphed_event, steps_of
from support import trace_event, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.exporting import job, plan
from tfstats_arrow.store import lock

pytestmark = pytest.mark.slow

# Runs a command on copies of a dataset, and kills the nth run just before its nth change to the disk.
KILLER = """
import itertools, os, shutil, signal, sys
from tfstats_arrow import cli
from tfstats_arrow import api
from tfstats_arrow.exporting import job
from tfstats_arrow.store import repair, upkeep
import pandas

template, *command = sys.argv[1:]
for fatal in itertools.count():
    copy = f"{template}-{fatal}"
    if os.path.exists(template):
        shutil.copytree(template, copy)
    if not os.fork():
        changes = itertools.count()

        def watch(name, arguments):
            creating = name == "open" and arguments[1] in ("w", "a")
            changing = creating or name in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
            if changing and next(changes) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.stdout = sys.stderr
        sys.addaudithook(watch)
        os._exit(cli.run([*command, copy]))
    if not os.WIFSIGNALED(os.wait()[1]):
        print(fatal)
        break
"""


@pytest.fixture
def logs(tmp_path):
    write(tmp_path / "logs/a/x", graphed_event(0))
    write_log(tmp_path / "logs/b/x", [10])
    return tmp_path / "logs"


def killed_copies(template, *command):
    done = subprocess.run([sys.executable, "-c", KILLER, template, *command], capture_output=True, check=True)
    assert int(done.stdout) > 10
    return [template.with_name(f"{template.name}-{number}") for number in range(int(done.stdout))]


def distinct(copies):
    """One copy for each state of the disk: how many files the staging folder holds does not matter."""
    states = {}
    for copy in copies:
        paths = (path.relative_to(copy).parts for path in copy.rglob("*"))
        state = sorted(
            parts[0][:9] for parts in paths if len(parts) == 1 or parts[0] in ("nodes", "sources", "threads")
        )
        marker = copy / "_tfstats.json"
        states[repr(state), marker.exists() and json.loads(marker.read_text())["slots"]] = copy
    return states.values()


def test_killed_at_each_step_of_a_later_export(logs, tmp_path):
    before = content(tfs.export(logs, tmp_path / "out"))
    append(logs / "a/x", graphed_event(1))
    write_log(logs / "b/y", [11, 12])
    after, seen = content(tfs.read(logs)), set()
    for copy in killed_copies(tmp_path / "out", "export", logs, "-o"):
        found = content(tfs.read(copy))
        assert found in (before, after)
        seen.add(found == after)
        tfs.export(logs, copy)
        assert_holds(copy, logs)
    assert seen == {False, True}


def test_killed_at_each_step_of_a_first_export(logs, tmp_path):
    for copy in distinct(killed_copies(tmp_path / "out", "export", logs, "-o")):
        if (copy / "_tfstats.json").exists():
            assert steps_of(tfs.read(copy)) in ([], [0, 10])
        tfs.export(logs, copy)
        assert_holds(copy, logs)


def test_killed_at_each_step_of_a_compaction(logs, tmp_path):
    tfs.export(logs / "a", tmp_path / "out")
    expected = content(tfs.export(logs, tmp_path / "out"))
    for copy in distinct(killed_copies(tmp_path / "out", "compact")):
        assert content(tfs.read(copy)) == expected
        tfs.compact(copy)
        assert_holds(copy, logs)


def test_killed_at_each_step_of_a_drop(logs, tmp_path):
    tfs.export(logs, tmp_path / "out")
    seen = set()
    for copy in distinct(killed_copies(tmp_path / "out", "drop", "--before=2030-01-01", "--yes")):
        seen.add(tuple(steps_of(tfs.read(copy))))
        tfs.drop(copy, before="2030-01-01")
        assert steps_of(tfs.export(logs, copy)) == []
        assert_tidy(copy)
    assert seen == {(0, 10), ()}


def test_an_interrupted_export_goes_on_from_its_last_commit(tmp_path, monkeypatch, tfstats):
    monkeypatch.setattr(plan, "TASK_BYTES", 640)
    for name in ("COMMIT_SECONDS", "COMMIT_RATIO"):
        monkeypatch.setattr(job, name, 0)
    path = write(tmp_path / "logs/events.out.tfevents.1", *map(graphed_event, range(30)))

    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tfs.export(path, tmp_path / "out", progress=interrupt)
    kept = steps_of(tfs.read(tmp_path / "out"))
    assert kept == list(range(len(kept)))
    assert 5 < len(kept) <= 15
    status, out, _ = tfstats("check", tmp_path / "out")
    assert (status, "an export stopped before it had read all of this file" in " ".join(out.split())) == (1, True)
    assert f"Added {30 - len(kept)} steps" in tfstats("export", path, "-o", tmp_path / "out").err
    assert_holds(tmp_path / "out", path)


@pytest.mark.parametrize("commits", [False, True])
def test_an_export_that_was_killed_between_two_files_does_not_look_complete(tmp_path, tfstats, commits):
    for number in range(12):
        write_log(tmp_path / f"logs/{number}/log", range(number, number + 6))
    script = f"""if True:
        import os, sys, tfstats_arrow as tfs
        from tfstats_arrow.exporting import job, plan
        plan.TASK_BYTES, job.COMMIT_SECONDS, job.COMMIT_RATIO = 640, {0 if commits else 999}, 0
        tfs.export(*sys.argv[1:], workers=1, progress=lambda done, total: done > total / 2 and os._exit(9))"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "logs", tmp_path / "out"]).returncode == 9
    assert (0 < len(tfs.read(tmp_path / "out").steps) < 72) == commits
    status, out, _ = tfstats("check", tmp_path / "out")
    assert (status, "logs/11/log: an export stopped" in " ".join(out.split()) or not commits) == (1, True)
    tfs.export(tmp_path / "logs", tmp_path / "out")
    assert_holds(tmp_path / "out", tmp_path / "logs")


@pytest.mark.parametrize("limit", [0, 3000, 20_000])
def test_no_room_to_write(logs, tmp_path, limit):
    """The system refuses writes beyond a limit on file size as it does on a full disk."""
    before = content(tfs.export(logs, tmp_path / "out"))
    for number in range(100):
        write(logs / f"many/{number}", trace_event(number))
    script = f"import resource as r, tfstats_arrow.cli as c; r.setrlimit(r.RLIMIT_FSIZE, ({limit},) * 2); c.main()"
    # Without -B, the limit could leave a .pyc file cut off, for every later import.
    command = [sys.executable, "-B", "-c", script, "export", logs, "-o", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (
        2,
        f"error: {tmp_path}/out: cannot write the dataset: File too large\n",
    )
    assert content(tfs.read(tmp_path / "out")) == before
    assert_holds(tmp_path / "out", logs / "a", logs / "b")
    tfs.export(logs, tmp_path / "out")
    assert_holds(tmp_path / "out", logs)


def test_a_second_writer_is_refused(logs, tmp_path):
    out, refusals = tmp_path / "out", []

    def meanwhile(done, total):
        for attempt in (lambda: tfs.export(logs, out), lambda: tfs.compact(out)):
            with pytest.raises(tfs.Error, match="another export or compaction is writing"):
                attempt()
        command = [sys.executable, "-m", "tfstats_arrow", "export", logs, "-o", out]
        refusals.append(subprocess.run(command, capture_output=True, text=True))

    tfs.export(logs, out, progress=meanwhile)
    assert [(done.returncode, "another export" in done.stderr) for done in refusals] == [(2, True)]
    assert_holds(out, logs)


def test_a_writer_whose_lock_was_deleted_leaves_the_next_ones_alone(tmp_path):
    with lock.exclusive(tmp_path) as still_held:
        (tmp_path / lock.LOCK).unlink()
        write(tmp_path / lock.LOCK, "another writer's")
        assert not still_held()
    assert (tmp_path / lock.LOCK).exists()


def test_readers_beside_a_writer_see_whole_commits(logs, tmp_path):
    tfs.export(logs, tmp_path / "out")
    done, seen = threading.Event(), []

    def read():
        while not done.is_set():
            try:
                db = tfs.read(tmp_path / "out")
                seen.append(len(db.sources) == len(db.steps) == len(db.nodes))
            except tfs.Error:
                seen.append(False)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for number in range(10):
            tfs.export(write_log(logs / f"more/{number}", [number]), tmp_path / "out")
    finally:
        done.set()
        reader.join()
    assert set(seen) == {True}
