"""Runs tasks on an executor, and retries those whose workers fail."""

import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from tfstats_arrow.decode.files.remote import REQUESTS_AT_ONCE, Place, Remote
from tfstats_arrow.errors import Error
from tfstats_arrow.exporting.plan import hashing_batches, weight
from tfstats_arrow.exporting.task import Outcome, Piece, Task, hash_batch, probe, run_task
from tfstats_arrow.formats.reading.sources import Source
from tfstats_arrow.store.fingerprint import HashedFile
from tfstats_arrow.store.storage import token
from tfstats_arrow.version import __version__

# Threads start at once but share the GIL. Beyond this many bytes, processes are worth their start-up time.
THREADED_BYTES = 1 << 30
PROBE_SECONDS = 300.0
_TASK_SECONDS = 3600.0
_TICK_SECONDS = 1.0
_SLOWEST_BYTES_PER_SECOND = 1e5
Result = TypeVar("Result")


class Workers:
    def __init__(self, folder: Place, executor: Executor | None, count: int | None, tick: Callable[[], None]) -> None:
        """Use `executor`, or else `count` local workers. `tick` is called now and then during a long wait."""
        self._folder, self._given, self._count, self._large = folder, executor, count, False
        self._tick, self._ended = tick, False
        self._own: Executor | None = None
        self._flying: deque[Future[Outcome]] = deque()
        self._probed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended = True
        for future in self._flying:
            self._cancel(future)
        self._stop_own()

    def hashes(self, wanted: Sequence[tuple[Source, list[int]]], kind: str | None) -> list[HashedFile]:
        """Hash files on the user's executor, or else on threads, since hashing and unzipping release the GIL."""
        is_remote = any(isinstance(source.content, Remote) for source, _ in wanted)
        batches = list(hashing_batches(wanted, is_remote=is_remote))
        threads = REQUESTS_AT_ONCE if is_remote else None
        hashed = self.each([partial(hash_batch, batch, kind) for batch in batches], threads)
        return [file for files in hashed for file in files]

    def each(self, jobs: Sequence[Callable[[str], Result]], threads: int | None = None) -> list[Result]:
        """Run jobs on the user's executor, or else on threads. A job gets a token, so that no executor has it cached.

        One that fails on the executor is run again in this process.
        """
        if self._given and jobs:
            self._probe(PROBE_SECONDS)
            futures = [self._given.submit(job, token()) for job in jobs]
            self._await(futures, _TASK_SECONDS)
            for future in futures:
                future.cancel()
            is_done = (each.done() and not each.cancelled() and not each.exception() for each in futures)
            return [each.result() if done else job("") for job, each, done in zip(jobs, futures, is_done, strict=True)]
        if threads == 1:  # on this thread, Ctrl-C ends a job at once
            return [job("") for job in jobs]
        with ThreadPoolExecutor(threads or self.cores) as pool:
            try:
                return list(pool.map(lambda job: job(""), jobs))
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    @property
    def executor(self) -> Executor | None:
        """Return the user's executor, unless it has broken."""
        return self._given

    @property
    def cores(self) -> int:
        return self._count or os.cpu_count() or 1

    def expect(self, total_bytes: int) -> None:
        """Say how much there is to read, which decides between threads and processes."""
        self._large = total_bytes > THREADED_BYTES

    def results(self, tasks: Sequence[Task], wanted: Callable[[Task], bool]) -> Iterator[tuple[Task, Outcome]]:
        """Yield each task with its outcome, in order. Skip a task that is no longer `wanted` when its turn comes."""
        if self._given and not self._probed:
            self._probe(PROBE_SECONDS)
        here = not self._given and (self._count == 1 or (len(tasks) == 1 and not self._large))
        self._flying = deque([] if here else (self._submit(task, is_alone=len(tasks) == 1) for task in tasks))
        for index, task in enumerate(tasks):
            future = None if here else self._flying.popleft()
            if not wanted(task):
                if future:
                    self._cancel(future)
                continue
            result = self._wait(task, future)
            if not isinstance(result, Outcome):
                result = self._rescue(task, here)
                for place, (later, flying) in enumerate(zip(tasks[index + 1 :], list(self._flying), strict=False)):
                    if flying.cancelled() or (flying.done() and flying.exception()):
                        self._flying[place] = self._submit(later)
            yield task, result

    def _rescue(self, task: Task, here: bool) -> Outcome:
        """Retry a failed task. If it fails again, bisect it to find the failing sources, and run it without them."""

        def attempt(task: Task) -> Outcome | str:
            return self._wait(task, None if here else self._submit(task))

        def sift(task: Task, cause: str) -> Iterator[Piece]:
            if len(task.pieces) == 1:
                yield replace(task.pieces[0], failure=f"reading it failed, and the next export will try again: {cause}")
                return
            middle = len(task.pieces) // 2
            for half in (replace(task, pieces=task.pieces[:middle]), replace(task, pieces=task.pieces[middle:])):
                result = attempt(half)
                yield from half.pieces if isinstance(result, Outcome) else sift(half, result)

        # A broken pool fails every task. The others are resubmitted later, so that this one can be tried alone.
        result = attempt(task)
        if isinstance(result, str):
            if self._given:
                self._await(self._flying, _TASK_SECONDS)  # or the probe would queue behind them
                self._probe(PROBE_SECONDS / 10)
            result = attempt(replace(task, pieces=list(sift(task, result))))
        if isinstance(result, str):
            raise Error(f"the workers keep failing: {result}")
        return result

    def _wait(self, task: Task, future: Future[Outcome] | None) -> Outcome | str:
        """Return a task's outcome, or the reason why it failed. Without a future, run the task in this thread."""
        if future:
            self._await([future], _TASK_SECONDS + sum(map(weight, task.pieces)) / _SLOWEST_BYTES_PER_SECOND)
        try:
            return future.result(0) if future else run_task(task, token(), spare_cores=self._count != 1)
        except Error:
            raise
        except Exception as error:
            if isinstance(error, BrokenExecutor):
                self._replace_broken()
                return "its worker process died, perhaps for lack of memory"
            return _one_line(error)

    def _await(self, futures: Iterable[Future[Any]], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for future in futures:
            while not future.done() and time.monotonic() < deadline:
                with suppress(CancelledError, TimeoutError):
                    future.exception(_TICK_SECONDS)
                if not future.done():
                    self._tick()

    def _cancel(self, future: Future[Outcome]) -> None:
        """Cancel a future, unless it is loky's: loky prints a traceback for each cancelled one as it shuts down."""
        if self._given or not self._large:
            future.cancel()

    def _stop_if_ended(self, *_: int) -> None:
        """Raise CancelledError once the export has ended. Tasks call this to stop, as threads cannot be killed."""
        if self._ended:
            raise CancelledError

    def _submit(self, task: Task, *, is_alone: bool = False) -> Future[Outcome]:
        try:
            if not self._given and not self._large:
                return self._pool().submit(run_task, task, token(), progress=self._stop_if_ended)
            return (self._given or self._pool()).submit(run_task, task, token(), is_alone and not self._given)
        except Exception as error:
            failed: Future[Outcome] = Future()
            failed.set_exception(error)
            return failed

    def _probe(self, seconds: float) -> None:
        try:
            if self._given:
                self._given.submit(probe, self._folder, __version__, token()).result(seconds)
        except Error:
            raise
        except TimeoutError:
            raise Error(f"no worker has answered in {seconds:.0f} seconds; is the cluster up?") from None
        except Exception as error:
            cause = _one_line(error)
            raise Error(f"the workers cannot run a task; are they up, with tfstats-arrow? {cause}") from None
        self._probed = True

    def _pool(self) -> Executor:
        if not self._own:
            if self._large:
                # Unlike the standard pool, loky does not run the user's script again in each process.
                import loky

                warnings.filterwarnings("ignore", "A worker was restarted", module="loky")  # for memory; harmless
                self._own = loky.ProcessPoolExecutor(self._count, initializer=_follow_parent, initargs=(os.getpid(),))
            else:
                self._own = ThreadPoolExecutor(self.cores)
        return self._own

    def _replace_broken(self) -> None:
        if self._given:
            message = "the executor broke when a worker died; the export goes on with processes of its own"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        self._stop_own()
        self._given, self._large = None, True

    def _stop_own(self) -> None:
        own: Any
        own, self._own = self._own, None
        if own:
            own.shutdown(**{"cancel_futures" if isinstance(own, ThreadPoolExecutor) else "kill_workers": True})


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def _follow_parent(parent: int) -> None:
    """Make a worker process ignore Ctrl-C, which the export handles, and exit if the export is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
