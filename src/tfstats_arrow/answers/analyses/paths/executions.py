"""This module loads the rows of some steps as arrays, with each launch standing for its kernels."""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.paths.dag import greatest
from tfstats_arrow.answers.blocks.queries import in_words
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.formats.rows.groups import climb
from tfstats_arrow.views import advice

TICK_NS = 1000  # kernels, copies and transfers are timed in microseconds
_BATCH_ROWS = 200_000
_STEPS = """
    SELECT step_id, run, step, tag, start_ns, dur_ns, rows
    FROM (FROM steps WHERE $step_id = step_id OR step_id IN (SELECT step_id FROM shared_whole_steps))
    JOIN (SELECT step_id, count(*) AS rows FROM nodes GROUP BY step_id) USING (step_id)
    WHERE ($run IS NULL OR run = $run) AND ($step IS NULL OR step = $step) AND ($step_id IS NULL OR step_id = $step_id)
    ORDER BY step_id"""
IN_STEPS = "step_id BETWEEN $first AND $last AND step_id IN (SELECT unnest($ids))"  # the range skips row groups
_ROWS = rf"""
    SELECT node_id, step_id, device_id, parent_id, launch_id, start_ns, kind, device, thread_id, name, op,
           dur_ns - coalesce(late_ns, 0) AS dur_ns, self_ns - coalesce(late_ns, 0) AS self_ns,
           CASE kind WHEN 'transfer' THEN regexp_extract(label, 'edge_\d+_(\S+) from ', 1)
                     WHEN 'copy' THEN regexp_replace(name, '^edge_\d+_', '') ELSE label END AS label
    FROM (FROM nodes WHERE {IN_STEPS} AND NOT is_duplicate AND start_ns IS NOT NULL AND dur_ns IS NOT NULL)
    LEFT JOIN (SELECT node_id, late_ns FROM compiled_ops WHERE late_ns > 0) USING (node_id)"""


class Words(NamedTuple):
    """A dictionary-encoded column of text, with NULL as the empty string."""

    codes: Vector
    words: list[str]

    def where(self, test: Callable[[str], object]) -> Vector:
        found: Vector = np.array([bool(test(word)) for word in self.words], bool)[self.codes]
        return found


def words(column: pa.ChunkedArray) -> Words:
    coded = column.dictionary_encode(null_encoding="encode").combine_chunks()
    return Words(coded.indices.to_numpy().astype(np.int64), [word or "" for word in coded.dictionary.to_pylist()])


def numbers(column: pa.ChunkedArray) -> Vector:
    """Return a column of integers as an array, with -1 for NULL."""
    values: Vector = (column.fill_null(-1) if column.null_count else column).to_numpy()
    return values


def rows_of(ids: Vector, wanted: Vector) -> Vector:
    """Return the position of each of `wanted` among the distinct `ids`, or -1."""
    if not len(ids):
        return np.full(len(wanted), -1)
    order = np.argsort(ids, kind="stable")
    found = order[np.minimum(np.searchsorted(ids[order], wanted), len(ids) - 1)]
    return np.where(ids[found] == wanted, found, -1)


def choose_steps(db: Engine, run: str | None, step: int | None, step_id: int | None) -> Iterator[pa.Table]:
    """Yield the chosen steps that have a duration, in batches of bounded size. Raises Error if there are none."""
    choice = {"run": run, "step": step, "step_id": step_id}
    steps = db.arrow(_STEPS, choice)
    if not len(steps):
        if asked := in_words(choice):
            raise Error(f"there is no traced step with {asked}")
        raise Error(f"there is no critical path, as {advice.TIMINGS.explained(db, run)}")
    if untimed := steps["dur_ns"].null_count:
        cause = f"{untimed} of {len(steps)} steps have no duration, and so no critical path; `problems` says why"
        if untimed == len(steps):
            raise Error(cause)
        warnings.warn(cause, InputWarning, stacklevel=2)
    yield from timed_batches(steps)


def timed_batches(steps: pa.Table) -> Iterator[pa.Table]:
    """Yield the steps that have a duration, in batches whose `rows` add up to a bounded number."""
    steps = steps.filter(steps["dur_ns"].is_valid())
    batch = np.cumsum(numbers(steps["rows"])) // _BATCH_ROWS
    for first, count in zip(*np.unique(batch, return_index=True, return_counts=True)[1:], strict=True):
        yield steps.slice(first, count)


class Executions:
    """The rows of `nodes` in some steps, as an array for each column.

    Times count from the start of the row's step. A move is a copy or a transfer, and its label names what it moves.
    """

    def __init__(self, db: Engine, steps: pa.Table) -> None:
        ids = steps["step_id"].to_pylist()
        self.steps, self.in_steps = steps, {"first": ids[0], "last": ids[-1], "ids": ids}
        table = db.arrow(_ROWS, self.in_steps)
        if (np.diff(numbers(table["node_id"])) < 0).any():  # rows break ties, and a join may reorder them
            table = table.sort_by("node_id")
        self.table = table
        self.node_id, self.track = numbers(table["node_id"]), numbers(table["device_id"])
        self.step = np.searchsorted(ids, numbers(table["step_id"]))
        self.name, self.op, self.label = words(table["name"]), words(table["op"]), words(table["label"])
        self.device, self.kind = words(table["device"]), words(table["kind"])

        on_host = self.kind.where(("op", "launch").__contains__)
        launch = rows_of(self.node_id, numbers(table["launch_id"]))
        is_kernel = self.kind.where("kernel".__eq__)
        self.is_op = on_host | (is_kernel & (launch < 0))
        self.is_move = self.kind.where(("copy", "transfer").__contains__) & (launch < 0)
        parent = rows_of(self.node_id, numbers(table["parent_id"]))
        holder = climb(parent, on_host)[parent]
        self.call = np.where((parent >= 0) & on_host[holder], holder, -1)

        start = numbers(table["start_ns"]) - numbers(steps["start_ns"])[self.step]
        step_ns = numbers(steps["dur_ns"])[self.step]
        self.end = np.clip(start + numbers(table["dur_ns"]), 0, step_ns)
        self.start = np.clip(start, 0, step_ns)
        # Inputs exist by this time. A receiver can ask for a tensor before it is made.
        self.issued = np.where(self.is_move, self.end, self.start)
        self.work = np.where(on_host, np.maximum(numbers(table["self_ns"]), 0), self.end - self.start)

        is_piece = (launch >= 0) & (is_kernel | self.kind.where("launch".__eq__)[launch])
        queued = np.flatnonzero(is_kernel | (self.kind.where("copy".__eq__) & (is_piece | self.is_move)))
        # For each kernel and copy, the row that it is part of, and its stream.
        self.on_streams = np.where(is_piece[queued], launch[queued], queued), self.track[queued]

        first_kernels = np.unique(launch[is_piece & is_kernel[launch]])  # each stands for an op, and is part of it
        launch[first_kernels], is_piece[first_kernels] = first_kernels, True
        pieces = np.flatnonzero(is_piece)
        launches, of = np.unique(launch[pieces], return_inverse=True)
        start, work = self.start[pieces], self.work[pieces]
        self.end[launches] = greatest(of, self.end[pieces], len(launches))
        self.start[launches], self.work[launches] = self.end[launches], 0
        np.minimum.at(self.start, launch[pieces], start)
        np.add.at(self.work, launch[pieces], work)
