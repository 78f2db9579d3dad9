"""This module hands over the tags that each run is judged by, as arrays in the order in which they were logged."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine, Record

_VALUES = """
    SELECT number, source_id, step, coalesce(wall_time_ns, 0) AS time_ns, value, is_superseded
    FROM scalars JOIN wanted USING (run, tag) ORDER BY number, source_id, scalar_id"""
_ALIKE = 1e-4  # of a value; sums on an accelerator come out a little differently each time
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
    earlier_files: Sequence[int] = ()  # those of the trainings that came before this one in the same run

    def jobs(self, role: str) -> list[Job]:
        return self.curves.get(self.tags[role], [])


def validations(runs: Collection[str]) -> dict[str, str]:
    """Map each validation to its training, which lies beside it. Its times only repeat the training's own."""
    names = {run: re.sub(r"(^|/)(val|valid|validation|eval|test)(~\d+)?$", r"\1train\3", run) for run in runs}
    return {run: training for run, training in names.items() if training != run and training in names}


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
    found = {}
    for run in runs:
        own = {tag: values.at(slice(*spans[run["run"], tag])) for tag in tags_of[run["run"]]}
        large = [
            (tag, own[tag].at(own[tag].source == file))
            for tag in run["large_losses"]
            for file in np.unique(own[tag].source)
        ]
        found[run["run"]] = Logged(run, {tag: _jobs(curve) for tag, curve in own.items()}, large)
    trainings = validations(found)
    for name, logged in found.items():
        yield _after(logged, _end_of_earlier_trainings(found[trainings.get(name, name)]))


def _end_of_earlier_trainings(logged: Logged) -> int:
    """Return the time of the last value before a new file began what can be another training, or 0."""
    jobs = logged.jobs("loss") or logged.jobs("clock")
    first, ended_ns = jobs[0], 0
    for old, new in pairwise(jobs):
        # If the value goes on from where it was, only the counter began again.
        goes_on = abs(new.value[0] - old.value[-1]) <= abs(new.value[0] - first.value[0])
        if new.source[0] != old.source[0] and new.step[0] <= first.step[0] < old.step[-1] and not goes_on:
            count = min(len(first.value), len(new.value), 2)
            repeats = np.allclose(first.value[:count], new.value[:count], _ALIKE, 0) and new.step[-1] > old.step[-1]
            if np.isfinite(old.value[-1]) and not repeats:
                ended_ns = old.time_ns[-1]
            first = new
    return ended_ns


def _after(logged: Logged, ended_ns: int) -> Logged:
    """Leave out the files that began by this time."""
    if not ended_ns:
        return logged
    every = [job for own in logged.curves.values() for job in own]
    earlier = {int(job.source[0]) for job in every if job.time_ns[0] <= ended_ns}
    return logged._replace(
        curves={tag: [job for job in own if job.source[0] not in earlier] for tag, own in logged.curves.items()},
        large_losses=[(tag, job) for tag, job in logged.large_losses if job.source[0] not in earlier],
        earlier_files=sorted(earlier),
    )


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
