"""The tables of a program, built by a plain loop over its parsed message. It knows the opcodes of a transformer."""

import json
import math
from collections import defaultdict
from functools import cache

import pyarrow as pa

_TYPES = {1: ("bool", 1), 4: ("int32", 4), 5: ("int64", 8), 8: ("uint32", 4), 11: ("float32", 4), 13: ("tuple", 0)}
_ELEMENTWISE = {"add", "and", "compare", "convert", "divide", "maximum", "multiply", "negate", "select", "subtract"}
_TRANSCENDENTAL = {"exponential", "log", "rsqrt", "tanh"}
_FREE = {"parameter", "constant", "bitcast", "get-tuple-element"}
_ROLES = {"fusion": ("fused",), "while": ("body", "condition"), "call": ("called",)}


def size_of(shape) -> int:
    return 8 * len(shape.tuple_shapes) or math.prod(shape.dimensions) * _TYPES[shape.element_type][1]


def whole_size_of(shape) -> int:
    return sum(map(whole_size_of, shape.tuple_shapes)) or size_of(shape)


class Loop:
    def __init__(self, proto) -> None:
        self.module = proto.hlo_module
        self.rows, self.edges = {}, []
        self.costs, self.boundaries, self.members = {}, {}, {}  # of each computation
        self.line_of = cache(self.line_of)
        for computation in self.module.computations:  # each comes after those that it calls
            self.add_computation(computation)
        self.count_executions(self.module.entry_computation_id, 1, "entry", None)
        lists = (list(self.rows.values()), self.edges, self.buffers(proto.buffer_assignment))
        self.tables = [pa.Table.from_pylist(rows) for rows in lists]

    def add_computation(self, computation) -> None:
        members = self.members[computation.id] = [self.add(each, computation) for each in computation.instructions]
        keys = ("flops", "transcendentals", "accessed_bytes")
        self.costs[computation.id] = [sum(row[key] for row in members) for key in keys]
        if computation.is_fusion_computation:
            self.boundaries[computation.id] = self.boundary(computation)

    def add(self, instruction, computation) -> dict:
        opcode, shape, metadata = instruction.opcode, instruction.shape, instruction.metadata
        operands = [self.rows[each] for each in instruction.operand_ids]
        for slot, operand in enumerate(operands):
            self.edges.append({"src_id": operand["id"], "dst_id": instruction.id, "slot": slot, "is_control": False})
        for before in instruction.control_predecessor_ids:
            self.edges.append({"src_id": before, "dst_id": instruction.id, "slot": None, "is_control": True})
        trips = int(json.loads(instruction.backend_config)["known_trip_count"]["n"]) if opcode == "while" else None
        flops, transcendentals, accessed = self.cost(instruction, operands, trips)
        file, line, function = self.line_of(metadata.stack_frame_id)
        row = self.rows[instruction.id] = {
            "id": instruction.id,
            "name": instruction.name,
            "opcode": opcode,
            "detail": instruction.fusion_kind or instruction.custom_call_target or None,
            "dtype": _TYPES[shape.element_type][0],
            "shape": list(shape.dimensions),
            "size": size_of(shape),
            "result_bytes": whole_size_of(shape),
            "computation": computation.name,
            "calls": list(instruction.called_computation_ids),
            "is_root": instruction.id == computation.root_id,
            "parameter_number": instruction.parameter_number if opcode == "parameter" else None,
            "trip_count": trips,
            "op_name": metadata.op_name or None,
            "op_type": metadata.op_type or None,
            "source_file": file,
            "source_line": line,
            "source_function": function,
            "flops": flops,
            "transcendentals": transcendentals,
            "accessed_bytes": accessed,
            "executions": 0,
            "role": None,
            "caller_id": None,
        }
        return row

    def cost(self, instruction, operands, trips) -> tuple[int, int, int]:
        opcode, elements, size = instruction.opcode, math.prod(instruction.shape.dimensions), size_of(instruction.shape)
        accessed = 0 if opcode in _FREE else size + sum(operand["size"] for operand in operands)
        called = [self.costs[each] for each in instruction.called_computation_ids]
        if opcode in _ELEMENTWISE:
            return elements, 0, accessed
        if opcode in _TRANSCENDENTAL:
            return 0, elements, accessed
        if opcode == "dot":
            axes = instruction.dot_dimension_numbers.lhs_contracting_dimensions
            return 2 * elements * math.prod(operands[0]["shape"][axis] for axis in axes), 0, accessed
        if opcode == "fusion":
            return called[0][0], called[0][1], self.boundaries[instruction.called_computation_ids[0]]
        if opcode == "call":
            return tuple(called[0])
        if opcode == "while":
            flops, transcendentals, _ = (trips * body + (trips + 1) * test for body, test in zip(*called, strict=True))
            return flops, transcendentals, called[0][2] + called[1][2]  # the bytes are those of one trip, as in XLA
        if opcode == "reduce":
            return called[0][0] * (math.prod(operands[0]["shape"]) - elements), 0, accessed
        if opcode == "reduce-window":
            window = math.prod(axis.size for axis in instruction.window.dimensions)
            return called[0][0] * (window - 1) * elements, 0, accessed
        if opcode == "scatter":
            return called[0][0] * math.prod(operands[2]["shape"]), 0, 3 * operands[2]["size"] + operands[1]["size"]
        return 0, 0, size if opcode == "tuple" else accessed

    def boundary(self, computation) -> int:
        read, shared, written = 0, set(), self.rows[computation.root_id]["result_bytes"]
        for instruction in computation.instructions:
            opcode, row = instruction.opcode, self.rows[instruction.id]
            if opcode == "constant" and math.prod(row["shape"]) > 1:
                read += row["size"]
            if opcode == "dynamic-update-slice" and row["is_root"]:
                written = self.rows[instruction.operand_ids[1]]["size"]
            for slot, each in enumerate(instruction.operand_ids):
                operand = self.rows[each]
                if operand["opcode"] != "parameter" or (opcode == "dynamic-update-slice" and slot == 0):
                    continue
                if opcode in ("slice", "dynamic-slice") and slot == 0:
                    read += row["size"]
                elif opcode in ("broadcast", "reshape"):
                    read += operand["size"]
                else:
                    shared.add(each)
        return read + sum(self.rows[each]["size"] for each in shared) + written

    def count_executions(self, computation: int, times: int, role: str, caller: int | None) -> None:
        for row in self.members[computation]:
            row["executions"], row["role"], row["caller_id"] = row["executions"] + times, role, caller
            for called, inner_role in zip(row["calls"], _ROLES.get(row["opcode"], ("applied",)), strict=False):
                self.count_executions(called, times * (row["trip_count"] or 1), inner_role, row["id"])

    def line_of(self, frame_id: int) -> tuple[str | None, int | None, str | None]:
        index = self.module.stack_frame_index
        while frame_id:
            frame = index.stack_frames[frame_id - 1]
            place = index.file_locations[frame.file_location_id - 1]
            if "site-packages" not in (file := index.file_names[place.file_name_id - 1]):
                return file, place.line, index.function_names[place.function_name_id - 1]
            frame_id = frame.parent_frame_id
        return None, None, None

    def buffers(self, assignment) -> list[dict]:
        rows = {}
        for buffer in assignment.logical_buffers:
            made = self.rows[buffer.defined_at.instruction_id]
            described = {"instruction_id": made["id"], "dtype": made["dtype"], "shape": made["shape"]}
            rows[buffer.id] = {**described, "size_bytes": buffer.size, "role": None, "allocated": None, "freed": None}
        for allocation in assignment.buffer_allocations:
            role = "parameter" if allocation.is_entry_computation_parameter else "temporary"
            for assigned in allocation.assigned:
                rows[assigned.logical_buffer_id]["role"] = role
        users, memory_of, live, peak, peak_position = defaultdict(int), {}, 0, 0, 0
        events = (event for trace in assignment.heap_simulator_traces for event in trace.events)
        for position, event in enumerate(events):
            shared = event.share_with_canonical_id if event.kind == event.SHARE_WITH else event.buffer_id
            memory, is_free = memory_of.setdefault(event.buffer_id, shared), event.kind == event.FREE
            users[memory] += -1 if is_free else 1
            rows[event.buffer_id]["freed" if is_free else "allocated"] = position
            if users[memory] == (0 if is_free else 1):
                live += -rows[memory]["size_bytes"] if is_free else rows[memory]["size_bytes"]
            if live > peak:
                peak, peak_position = live, position
        for row in rows.values():
            row["is_live_at_peak"] = (row["allocated"] or 0) <= peak_position < (row["freed"] or math.inf)
        return list(rows.values())
