"""This module hands over the tags that each run is judged by, as arrays in the order in which they were logged."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine, Record

_VALUES = """
    SELECT number, source_id, step, coalesce(wall_time_ns, 0) AS time_ns, value, is_superseded
    FROM scalars JOIN wanted USING (run, tag) ORDER BY number, source_id, scalar_id"""
_ROLES = ("clock", "time", "rate", "loss", "reward")


class Job(NamedTuple):
    """The values of a tag from one start of a program, whose steps never fall. An unknown time is 0."""

    source: Vector
    step: Vector
    time_ns: Vector
    value: Vector
    is_superseded: Vector

    def at(self, rows: Vector | slice) -> "Job":
        return Job(*(column[rows] for column in self))


class Logged(NamedTuple):
    tags: Record  # a row of `shared_telling_tags`
    curves: dict[str, list[Job]]  # by tag
    large_losses: Sequence[tuple[str, Job]] = ()  # each loss that is large somewhere, as each file has it
    earlier: Sequence["Logged"] = ()  # the trainings that came before this one in the same run

    def jobs(self, role: str) -> list[Job]:
        return self.curves.get(self.tags[role], [])


def logged_runs(db: Engine, among: list[str] | None = None, clock: str | None = None) -> Iterator[Logged]:
    """Yield the latest training of each run that logs a curve.

    To compare runs, give the tags to choose among, and the one to time them by.
    """
    runs = db.records("FROM shared_telling_tags(?, ?) ORDER BY run", [among, clock]) if db.has("FROM scalars") else []
    tags_of = {run["run"]: {*(run[role] for role in _ROLES), *run["large_losses"]} - {None} for run in runs}
    wanted = [(run, tag) for run, own in tags_of.items() for tag in own]
    if not wanted:
        return
    names, tags = zip(*wanted, strict=True)
    listed = pa.table({"run": pa.array(names), "tag": pa.array(tags), "number": np.arange(len(wanted))})
    number, *columns = (column.to_numpy() for column in db.arrow(_VALUES, wanted=listed).columns)
    bounds = np.searchsorted(number, np.arange(len(wanted) + 1)).tolist()
    spans, values = dict(zip(wanted, pairwise(bounds), strict=True)), Job(*columns)
    for run in runs:
        own = {tag: values.at(slice(*spans[run["run"], tag])) for tag in tags_of[run["run"]]}
        large = [
            (tag, own[tag].at(own[tag].source == file))
            for tag in run["large_losses"]
            for file in np.unique(own[tag].source)
        ]
        yield _latest_training(Logged(run, {tag: _jobs(curve) for tag, curve in own.items()}, large))


def _latest_training(logged: Logged) -> Logged:
    """Split a run's curves wherever a new file begins another training, and return the last part."""
    jobs = logged.jobs("loss") or logged.jobs("clock")
    first, numbers, count = jobs[0], {int(jobs[0].source[0]): 0}, 0
    for old, new in pairwise(jobs):
        if new.source[0] not in numbers and new.step[0] <= first.step[0] < old.step[-1]:
            # If the value goes on from where it was, only the counter began again.
            begins_anew = abs(new.value[0] - first.value[0]) < abs(new.value[0] - old.value[-1])
            count += bool(begins_anew and not first.is_superseded[0])
            first = new if begins_anew or first.is_superseded[0] else first
        numbers.setdefault(int(new.source[0]), count)
    if not count:
        return logged
    *earlier, latest = (
        {tag: [job for job in own if numbers.get(job.source[0], count) == n] for tag, own in logged.curves.items()}
        for n in range(count + 1)
    )
    return logged._replace(curves=latest, earlier=[Logged(logged.tags, curves) for curves in earlier])


def _jobs(values: Job) -> list[Job]:
    """Split a tag's values into jobs, in order of time. Stray values and any second writer are left out."""
    falls = values.step[1:] < values.step[:-1]
    if values.source[0] == values.source[-1] and not falls.any():
        return [values]
    is_stray = np.zeros(len(values.step), bool)
    is_stray[1:-1] = falls[:-1] & (values.step[2:] > values.step[:-2]) & (values.source[2:] == values.source[:-2])
    values = values.at(~is_stray)
    opens = np.flatnonzero((values.step[1:] < values.step[:-1]) | (values.source[1:] != values.source[:-1])) + 1
    pieces = (values.at(slice(*bounds)) for bounds in pairwise([0, *opens.tolist(), len(values.step)]))
    jobs: list[Job] = []
    for job in sorted(pieces, key=lambda job: job.time_ns[0]):
        if not jobs or (
            job.time_ns[0] >= jobs[-1].time_ns[-1] and (len(job.step) > 1 or job.step[0] >= jobs[-1].step[-1])
        ):
            jobs.append(job)
    return jobs


def kept_values(jobs: list[Job]) -> tuple[Vector, Vector]:
    """Return the steps and the values that are finite, and that no restart superseded or has yet to reach."""
    jobs = [*(job.at(~np.logical_or.accumulate(job.is_superseded)) for job in jobs[:-1]), jobs[-1]]
    job = jobs[0] if len(jobs) == 1 else Job(*map(np.concatenate, zip(*jobs, strict=True)))
    is_kept = np.isfinite(job.value) & ~job.is_superseded
    return job.step[is_kept], job.value[is_kept]


def median(values: Vector) -> float:
    """Return the median. For a short array, `np.median` takes ten times as long."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def block_medians(values: Vector, size: int) -> Vector:
    """Return the median of each whole block of this many values."""
    blocks = np.sort(values[: len(values) // size * size].reshape(-1, size))
    medians: Vector = (blocks[:, size // 2] + blocks[:, (size - 1) // 2]) / 2
    return medians
