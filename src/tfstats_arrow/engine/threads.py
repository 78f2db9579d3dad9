"""Runs queries side by side, since DuckDB plans each on one thread, and many of its operators use only one."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Result = TypeVar("Result")
_TICK_SECONDS = 0.05


def side_by_side(jobs: Sequence[Callable[[], Result]], interrupt: Callable[[], None]) -> list[Result]:
    """Run each job on a thread of its own, and return the results in order. On Ctrl-C, `interrupt` ends their queries.

    Many jobs only wait for another's view, so a pool with a thread for each core would leave cores idle.
    """
    if len(jobs) < 2:
        return [job() for job in jobs]
    futures: list[Future[Result]] = []
    with ThreadPoolExecutor(len(jobs)) as pool:
        try:
            futures.extend(map(pool.submit, jobs))
            # Once Polars has been imported, Ctrl-C does not end a wait that has no time limit.
            while wait(futures, _TICK_SECONDS).not_done:
                pass
        except KeyboardInterrupt:
            while wait(futures, _TICK_SECONDS).not_done:  # a job can be between two queries
                interrupt()
            raise
    return [future.result() for future in futures]
