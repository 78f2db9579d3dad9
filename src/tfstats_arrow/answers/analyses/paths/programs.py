"""This module finds the edges between XLA's ops: operands and control edges, through loops and between programs.

A frame is one run of a computation: of a program, or one trip of a loop's body or condition. Each instruction runs once
in it, so its edges are those of the program. The runtime ends one frame of a loop before it begins the next.
"""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.paths.executions import IN_STEPS, TICK_NS, Executions, numbers, rows_of
from tfstats_arrow.answers.analyses.paths.inputs import nearest, unnest
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import InputWarning
from tfstats_arrow.formats.rows.groups import group_ids

_RAN = f"""
    SELECT node_id, instruction_id, program_id, device_ordinal, program_run_id
    FROM op_instructions JOIN compiled_ops USING (node_id) SEMI JOIN (FROM nodes WHERE {IN_STEPS}) USING (node_id)
    ORDER BY node_id"""
_UNFUSED = "FROM hlo_instructions WHERE program_id IN (SELECT unnest($programs)) AND role NOT IN ('fused', 'applied')"
_INSTRUCTIONS = f"""
    SELECT instruction_id, caller_id, dense_rank() OVER (ORDER BY program_id, computation) AS computation {_UNFUSED}"""
_EDGES = f"SELECT src_id, dst_id FROM hlo_edges SEMI JOIN ({_UNFUSED}) ON dst_id = instruction_id"
_OUT_OF_ORDER = (
    "some of XLA's ops seem to start before their operands, as when a profile begins in the middle of a program;"
    " those edges are left out"
)


class Pieces(NamedTuple):
    """A list of ops, frames or whole loops. Edges lead into each one's vertex `first`, and out of its vertex `last`."""

    instruction: Vector  # for a frame, the one that runs it, or -1
    row: Vector  # one of its ops
    start: Vector
    end: Vector
    first: Vector
    last: Vector

    def take(self, chosen: Vector) -> "Pieces":
        return Pieces(*(column[chosen] for column in self))

    def then(self, more: "Pieces") -> "Pieces":
        return Pieces(*map(np.concatenate, zip(self, more, strict=True)))


def find_compiled(db: Engine, rows: Executions) -> pa.Table:
    """Return the rows whose instruction is known, each with its position in `rows` as the column `row`."""
    if not db.has("FROM compiled_ops"):
        return pa.table({"row": pa.array([], pa.int64())})
    ran = db.arrow(_RAN, rows.in_steps)
    row = rows_of(rows.node_id, numbers(ran["node_id"]))
    return ran.append_column("row", pa.array(row)).filter(pa.array(row >= 0))


class ProgramEdges:
    """The edges between XLA's ops, from each vertex in `src` to that in `dst`.

    A row is a vertex. So is each end of each frame, numbered from `next_vertex` on. Those take no time, and `entered`
    has a row of the frame for each.
    """

    def __init__(self, db: Engine, rows: Executions, compiled: pa.Table, next_vertex: int) -> None:
        self._next_vertex = next_vertex
        self.entered: list[Vector] = []
        self.src: list[Vector] = []
        self.dst: list[Vector] = []

        programs = {"programs": compiled["program_id"].unique().to_pylist()}
        instructions = db.arrow(_INSTRUCTIONS, programs)
        ids = numbers(instructions["instruction_id"])
        self._computation = numbers(instructions["computation"])
        self._caller = rows_of(ids, numbers(instructions["caller_id"]))
        self._feeds: dict[int, list[tuple[int, int]]] = defaultdict(list)
        ends = (rows_of(ids, numbers(column)).tolist() for column in db.arrow(_EDGES, programs).columns)
        for src, dst in zip(*ends, strict=True):
            self._feeds[dst].append((src, src))

        # For each row, a key for its device in its step, and a finer one that adds the run of its program, if known.
        row = numbers(compiled["row"])
        self._device, self._program_run = np.zeros((2, len(rows.node_id)), np.int64)
        self._device[row] = group_ids(rows.step[row], rows.device.codes[row], numbers(compiled["device_ordinal"]))
        self._program_run[row] = group_ids(self._device[row], numbers(compiled["program_run_id"]))

        instruction = rows_of(ids, numbers(compiled["instruction_id"]))
        ops = Pieces(instruction, row, rows.start[row], rows.end[row], row, row)
        depth = self._depths(instruction)
        frames = self._frames(ops.take(depth == depth.max()))
        for level in range(depth.max() - 1, -1, -1):
            frames = self._frames(self._with_callers(ops.take(depth == level), frames, ops.take(depth <= level)))
        self._join_programs(frames)

    def _depths(self, instruction: Vector) -> Vector:
        """Return how many loops, branches and calls lie around each instruction."""
        depth, outer = np.zeros(len(instruction), np.int64), self._caller[instruction]
        while (is_inside := outer >= 0).any():
            depth[is_inside] += 1
            outer[is_inside] = self._caller[outer[is_inside]]
        return depth

    def _frames(self, pieces: Pieces) -> Pieces:
        """Gather the pieces into frames, join those of each frame by their operands, and return the frames."""
        alike = group_ids(self._program_run[pieces.row], self._computation[pieces.instruction])
        order = np.lexsort((pieces.start, alike))
        pieces, alike = pieces.take(order), alike[order]
        heads = _cut_at_repeats(alike, pieces.instruction)
        frame = np.searchsorted(heads, np.arange(len(alike)), "right") - 1

        ran, place = np.unique(pieces.instruction, return_inverse=True)
        user, operand = unnest(nearest(self._feeds, ran.tolist(), set(ran.tolist())), place)
        count = len(self._caller)
        producer = rows_of(frame * count + pieces.instruction, frame[user] * count + operand)
        is_late = (producer >= 0) & (pieces.start[producer] > pieces.start[user] + TICK_NS)
        if is_late.any():
            warnings.warn(_OUT_OF_ORDER, InputWarning, stacklevel=2)
        kept = (producer >= 0) & ~is_late
        self._join(pieces.last[producer[kept]], pieces.first[user[kept]])

        row = pieces.row[heads]
        begins, ends = self._new_vertices(row), self._new_vertices(row)
        self._join(begins[frame], pieces.first)
        self._join(pieces.last, ends[frame])
        end = np.maximum.reduceat(pieces.end, heads)
        return Pieces(self._caller[pieces.instruction[heads]], row, pieces.start[heads], end, begins, ends)

    def _with_callers(self, ops: Pieces, frames: Pieces, outer_ops: Pieces) -> Pieces:
        """Return `ops`, and a piece for each execution of the loops, branches and calls that ran `frames`.

        On a CPU such an execution has an op of its own. Elsewhere it lasts until the device does something outside it.
        """
        frames = frames.take(np.lexsort((frames.start, self._program_run[frames.row])))
        program_run, count = self._program_run[frames.row], len(self._caller)
        of_ops, of_frames = (
            self._program_run[ops.row] * count + ops.instruction,
            program_run * count + frames.instruction,
        )
        own_op = _latest(of_ops, ops.start, of_frames, frames.start)
        op_before = _latest(self._program_run[outer_ops.row], outer_ops.start, program_run, frames.start)
        stretch = np.cumsum((np.diff(of_frames, prepend=-1) != 0) | (np.diff(op_before, prepend=-1) != 0))
        execution = np.where(own_op >= 0, own_op, len(ops.row) + stretch)

        order = np.argsort(execution, kind="stable")
        frames, execution, own_op = frames.take(order), execution[order], own_op[order]
        continues = execution[1:] == execution[:-1]
        self._join(frames.last[:-1][continues], frames.first[1:][continues])
        heads, tails = np.flatnonzero(np.append(True, ~continues)), np.flatnonzero(np.append(~continues, True))
        callers = frames.take(heads)._replace(end=np.maximum.reduceat(frames.end, heads), last=frames.last[tails])

        has_op = own_op[heads] >= 0
        own_op = own_op[heads][has_op]
        self._join(callers.last[has_op], ops.last[own_op])
        callers.last[has_op] = ops.last[own_op]
        return ops.take(np.setdiff1d(np.arange(len(ops.row)), own_op)).then(callers)

    def _join_programs(self, runs: Pieces) -> None:
        """Make each run of a program wait for the one before it on its device.

        No program says where its arguments came from, but a device takes one program after another.
        """
        device = self._device[runs.row]
        before = _latest(device, runs.end, device, runs.start)
        follows = (before >= 0) & (runs.start[before] < runs.start)
        self._join(runs.last[before[follows]], runs.first[follows])

    def _join(self, src: Vector, dst: Vector) -> None:
        self.src.append(src)
        self.dst.append(dst)

    def _new_vertices(self, beside: Vector) -> Vector:
        self.entered.append(beside)
        self._next_vertex += len(beside)
        return np.arange(self._next_vertex - len(beside), self._next_vertex)


def _cut_at_repeats(group: Vector, value: Vector) -> Vector:
    """Return the positions at which a new frame begins: where the sorted `group` changes, or a value comes again."""
    comes_again = np.searchsorted(group, group, "right")
    order = np.lexsort((value, group))
    is_same = (np.diff(value[order]) == 0) & (np.diff(group[order]) == 0)
    comes_again[order[:-1][is_same]] = order[1:][is_same]
    next_head = np.minimum.accumulate(comes_again[::-1])[::-1].tolist()
    heads = [0]
    while next_head[heads[-1]] < len(group):
        heads.append(next_head[heads[-1]])
    return np.array(heads)


def _latest(group: Vector, time: Vector, asked_group: Vector, asked_time: Vector) -> Vector:
    """Return, for each asked group and time, the row of that group with the latest time not after it, or -1."""
    rank = group_ids(np.append(group, asked_group), np.append(time, asked_time))
    order = np.argsort(rank[: len(group)], kind="stable")
    found = np.append(order, -1)[np.searchsorted(rank[order], rank[len(group) :], "right") - 1]
    rows: Vector = np.where(np.append(group, -1)[found] == asked_group, found, -1)
    return rows
