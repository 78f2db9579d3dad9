"""Threads, processes and a real Dask cluster, with workers that die."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from datasets import assert_holds, assert_tidy, graphed_event, steps_of
from distributed import Client, LocalCluster
from support import rows, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.exporting import plan, task, workers
from tfstats_arrow.exporting import task as staged
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.rows import batch

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(plan, "TASK_BYTES", 640)


@pytest.fixture
def logs(tmp_path):
    write(tmp_path / "logs/long/events.out.tfevents.1", *map(graphed_event, range(30)))
    for number in range(6):
        write_log(tmp_path / f"logs/short/{number}", [100 + number])
    return tmp_path / "logs"


@pytest.fixture
def assert_serial(logs, tmp_path):
    serial = tfs.export(logs, tmp_path / "serial", workers=1)
    assert steps_of(serial) == [*range(30), *range(100, 106)]

    def check(out):
        """The ids too."""
        assert all(getattr(tfs.read(out), name).to_pylist() == getattr(serial, name).to_pylist() for name in TABLES)
        assert_tidy(out)

    return check


@pytest.fixture(scope="module")
def cluster():
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=loopback,
    ) as started:
        yield started
        started.wait_for_workers(2, timeout=120)  # closing it while a worker restarts can time out


def dying_once(marker):
    """A task that kills its process after it has written its files, the first time that slot 4 is done."""

    def run(given, *more):
        from tfstats_arrow.exporting.task import run_task

        outcome = run_task(given, *more)
        if given.slot == 4 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return outcome

    return run


def test_threads(logs, tmp_path, assert_serial):
    tfs.export(logs, tmp_path / "own", workers=2)
    assert_serial(tmp_path / "own")
    with ThreadPoolExecutor(3) as executor:
        tfs.export(logs, tmp_path / "given", executor=executor)
    assert_serial(tmp_path / "given")


def test_a_worker_of_our_own_pool_is_killed(logs, tmp_path, assert_serial, monkeypatch):
    monkeypatch.setattr(workers, "THREADED_BYTES", 0)
    monkeypatch.setattr(workers, "run_task", dying_once(tmp_path / "died"))
    tfs.export(logs, tmp_path / "out", workers=2)
    assert (tmp_path / "died").exists()
    assert_serial(tmp_path / "out")


def test_a_worker_of_a_given_pool_is_killed(logs, tmp_path, assert_serial):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:

        def kill(done, total):
            if done:  # it waits, since before Python 3.12 a pool can lose a task that it gets while it breaks
                with pytest.raises(BrokenExecutor):
                    executor.submit(os._exit, 1).result()

        with pytest.warns(RuntimeWarning, match="the executor broke"):
            tfs.export(logs, tmp_path / "out", executor=executor, progress=kill)
    assert_serial(tmp_path / "out")


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_interruption_ends_our_processes_quietly(tmp_path, monkeypatch, caplog):
    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(workers, "THREADED_BYTES", 0)
    monkeypatch.setattr(workers, "run_task", lambda *_: time.sleep(60))
    for number in range(20):
        write_log(tmp_path / f"logs/{number}", range(4))
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt):
        tfs.export(tmp_path / "logs", tmp_path / "out", workers=2, progress=interrupt)
    assert set(multiprocessing.active_children()) <= before
    assert [record.message for record in caplog.records if record.name == "concurrent.futures"] == []


def test_a_dask_worker_is_killed(logs, tmp_path, assert_serial, cluster, monkeypatch, tfstats):
    monkeypatch.setattr(workers, "run_task", dying_once(tmp_path / "died"))
    assert tfstats("export", logs, "-o", tmp_path / "out", "--scheduler", cluster.scheduler_address).status == 0
    assert (tmp_path / "died").exists()
    assert_serial(tmp_path / "out")


def test_dask_from_python_and_from_the_shell(logs, tmp_path, assert_serial, cluster):
    with Client(cluster) as client:
        tfs.export(logs, tmp_path / "out", executor=client.get_executor())
    assert_serial(tmp_path / "out")
    command = ["export", logs, "-o", tmp_path / "shell", "--scheduler", cluster.scheduler_address]
    done = subprocess.run([sys.executable, "-m", "tfstats_arrow", *command], capture_output=True, text=True)
    assert "Added 36 steps" in done.stderr


def test_a_source_that_kills_every_worker_is_a_problem(tmp_path, monkeypatch):
    def run(given, *more):
        from tfstats_arrow.exporting.task import run_task

        if any(piece.source.path.endswith("/1") and not piece.failure for piece in given.pieces):
            os.kill(os.getpid(), signal.SIGKILL)
        return run_task(given, *more)

    for number in range(3):
        write_log(tmp_path / f"logs/{number}", [number])
    with monkeypatch.context() as patch, pytest.warns(tfs.InputWarning, match="logs/1: .*process died"):
        patch.setattr(workers, "THREADED_BYTES", 0)
        patch.setattr(workers, "run_task", run)
        db = tfs.export(tmp_path / "logs", tmp_path / "out", workers=2)
    assert (steps_of(db), rows(db, "SELECT kind FROM problems")) == ([0, 2], [("unreadable",)])
    assert_tidy(tmp_path / "out")
    db = tfs.export(tmp_path / "logs", tmp_path / "out")
    assert (steps_of(db), len(db.problems)) == ([0, 1, 2], 0)


def test_workers_that_cannot_do_the_job(logs, tmp_path, monkeypatch):
    with ThreadPoolExecutor(1) as executor, monkeypatch.context() as patch:
        patch.setattr(task, "__version__", "0.0.1")
        with pytest.raises(tfs.Error, match=r"the workers have tfstats-arrow 0\.0\.1"):
            tfs.export(logs, tmp_path / "out", executor=executor)
        patch.setattr(workers, "PROBE_SECONDS", 0.1)
        executor.submit((released := threading.Event()).wait)
        with pytest.raises(tfs.Error, match="no worker has answered"):
            tfs.export(logs, tmp_path / "out", executor=executor)
        released.set()
    with pytest.raises(tfs.Error, match="cannot run a task"):
        tfs.export(logs, tmp_path / "out", executor=executor)
    assert not (tmp_path / "out").exists()


def test_a_lone_task_writes_a_large_table_as_several_files_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "TASK_BYTES", 1 << 28)
    monkeypatch.setattr(batch, "BATCH_BYTES", 1)
    monkeypatch.setattr(staged, "THREAD_CELLS", 10 * len(TABLES["steps"].columns))
    write_log(tmp_path / "logs/a", range(45))
    write_log(tmp_path / "logs/b", [45])
    db = tfs.export(tmp_path / "logs", tmp_path / "out", workers=2)
    assert len(list((tmp_path / "out/steps").iterdir())) == 5
    assert db.steps["step"].to_pylist() == list(range(46))
    assert_holds(tmp_path / "out", tmp_path / "logs")
