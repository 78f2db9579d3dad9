"""A program's instructions as parallel columns, with XLA's ids turned into row numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfstats_arrow.decode.columns import Rows, Vector
from tfstats_arrow.decode.plan import plan_for
from tfstats_arrow.decode.pool import descriptor_of, parse
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.hlo.shapes import Shape, shape_of
from tfstats_arrow.formats.rows.arrays import to_arrow
from tfstats_arrow.formats.rows.groups import group_ids

PLAN = plan_for(
    descriptor_of("HloProto"),
    opaque=(
        *("ShapeProto", "Window", "ConvolutionDimensionNumbers", "DotDimensionNumbers", "OpSharding"),
        *("FrontendAttributes", "ReplicaGroup", "SourceTarget", "CollectiveDeviceListProto"),
        *("IotaReplicaGroupListProto", "MeshAxesReplicaGroupListProto"),
    ),
    skipped=("ProgramShapeProto", "HloScheduleProto"),
)
_DEEPEST = 100


def rows_with(ids: Vector, wanted: Vector) -> Vector:
    """Return, for each of `wanted`, the first row that has this id, or -1."""
    found: Vector = pc.index_in(to_arrow(wanted), to_arrow(ids)).fill_null(-1).to_numpy().astype(np.int64)
    return found


def for_distinct(compute: Callable[[int], float], rows: Vector, *keys: Vector) -> Vector:
    """Return `compute(row)` for each of `rows`, calling it once for rows that agree in all the columns `keys`."""
    if not len(rows):
        return np.zeros(0)
    _, first, place = np.unique(group_ids(*keys), return_index=True, return_inverse=True)
    values: Vector = np.array([compute(row) for row in rows[first].tolist()], float)[place]
    return values


class Links:
    """A repeated field of ids. Link `i` leads from the instruction `owner[i]` to the row `target[i]`."""

    def __init__(self, entries: Rows, ids: Vector, what: str) -> None:
        self.entries, self.owner, self.counts = entries, entries.parent, entries.counts
        self.target = rows_with(ids, entries[""])
        if (self.target < 0).any():
            raise MalformedError(f"an instruction names {what} that the program does not have")

    def nth(self, rows: Vector, place: int | Vector) -> Vector:
        """Return the target at index `place` of each of `rows`. Raise MalformedError if a row has too few."""
        if (self.counts[rows] <= place).any():
            raise MalformedError("an instruction lacks an operand or a computation that its opcode needs")
        links: Vector = self.entries.offsets[rows] + place
        targets: Vector = self.target[links]
        return targets

    def of(self, row: int) -> list[int]:
        targets: list[int] = self.target[self.entries.offsets[row] : self.entries.offsets[row + 1]].tolist()
        return targets

    def total(self, values: Vector) -> Vector:
        """Return, for each instruction, the sum of `values` over its targets."""
        return np.bincount(self.owner, values[self.target], len(self.counts)).astype(float)


class Module:
    """The instructions and computations of one program.

    The constructor raises MalformedError unless each id is defined, and no computation calls itself.
    """

    def __init__(self, proto: Rows) -> None:
        self.proto = proto
        self.computations = computations = proto.entries("hlo_module.computations")
        self.rows = rows = computations.entries("instructions")
        if not len(rows):
            raise MalformedError("it has no instructions")
        ids = rows["id"]
        if len(pc.unique(to_arrow(ids))) < len(ids):
            raise MalformedError("two instructions have the same id")
        self.computation = rows.parent
        self.operands = Links(rows.entries("operand_ids"), ids, "an operand")
        self.controls = Links(rows.entries("control_predecessor_ids"), ids, "a predecessor")
        self.callees = Links(rows.entries("called_computation_ids"), computations["id"], "a computation")
        self.root = rows_with(ids, computations["root_id"])
        self.entry = int(rows_with(computations["id"], proto["hlo_module.entry_computation_id"])[0])
        if self.entry < 0 or (self.root < 0).any():
            raise MalformedError("it lacks its entry computation, or a computation lacks its root")

        self.opcode, self.opcodes = rows["opcode"], self.words("opcode")
        self.shape = rows["shape"]
        self.shapes = [shape_of(parse("ShapeProto", written)) for written in self.words("shape")]
        self.size = self.measure(lambda shape: shape.size)
        self.whole_size = self.measure(lambda shape: shape.whole_size)
        self.elements = self.measure(lambda shape: shape.first.elements)

        # The instruction that runs each computation, or -1. Only a reduction's function is shared by several.
        self.caller = np.full(len(computations), -1)
        self.caller[self.callees.target[::-1]] = self.callees.owner[::-1]
        self.levels = self._levels()

    def __len__(self) -> int:
        return len(self.opcode)

    def words(self, field: str) -> list[Any]:
        """Return the values that the codes of an instruction's field stand for."""
        words: list[Any] = self.rows.text(field).dictionary.to_pylist()
        return words

    def has_opcode(self, *opcodes: str) -> Vector:
        wanted = set(opcodes)
        found: Vector = np.array([opcode in wanted for opcode in self.opcodes]).take(self.opcode)
        return found

    def with_opcode(self, *opcodes: str) -> Vector:
        """Return the rows of the instructions that have one of these opcodes."""
        if set(opcodes).isdisjoint(self.opcodes):
            return np.zeros(0, np.int64)
        return np.flatnonzero(self.has_opcode(*opcodes))

    def shape_at(self, row: int) -> Shape:
        shape: Shape = self.shapes[self.shape[row]]
        return shape

    def measure(self, measure: Callable[[Shape], float]) -> Vector:
        """Return `measure(shape)` for each instruction."""
        values: Vector = np.array([measure(shape) for shape in self.shapes], float).take(self.shape)
        return values

    def text_at(self, field: str, row: int) -> Any:
        return self.rows.text(field)[row].as_py()

    def parsed(self, field: str, message: str, row: int) -> Any:
        return parse(message, self.text_at(field, row))

    def matches(self, field: str, pattern: str) -> Vector:
        """Return True for each instruction in whose field this regular expression is found."""
        found: Vector = pc.match_substring_regex(self.rows.text(field).dictionary, pattern).to_numpy(False)
        return found.take(self.rows[field])

    def outermost(self, *opcodes: str) -> Vector:
        """Return, for each instruction, the outermost one with these opcodes that directly holds it, or else itself."""
        outer, holds = np.arange(len(self)), self.has_opcode(*opcodes)
        for rows in self.levels[1:]:
            caller = self.caller[self.computation[rows]]
            outer[rows[holds[caller]]] = outer[caller[holds[caller]]]
        return outer

    def _levels(self) -> list[Vector]:
        """Return the instructions grouped by their computation's depth, outermost first. Calls lead to later groups."""
        depth = np.zeros(len(self.computations), np.int8)
        caller, callee = self.computation[self.callees.owner], self.callees.target
        for level in range(_DEEPEST):
            deeper = depth[caller] == level
            if not deeper.any():
                of_row = depth.take(self.computation)
                return np.split(np.argsort(of_row, kind="stable"), np.cumsum(np.bincount(of_row))[:-1])
            caller, callee = caller[deeper], callee[deeper]
            depth[callee] = level + 1
        raise MalformedError(f"its computations call each other in a circle, or more than {_DEEPEST} deep")
