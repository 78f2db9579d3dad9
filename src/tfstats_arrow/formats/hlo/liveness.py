"""This module gives a program the heap trace that it lacks, from when each of its temporaries is live."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

_ALLOC, _FREE, _SHARE_WITH = 0, 1, 2
_PASS_ON = ("bitcast", "while", "opt-barrier", "add-dependency", "domain")  # their result is their first operand
_RUN_IN_TURN = ("while", "conditional", "call", "async-start")
Held = dict[tuple[int, ...], set[int]]  # the buffers that each member of an instruction's result can be


class Temporary(NamedTuple):
    buffer_id: int
    size: int
    place: tuple[int, int]  # its allocation, and its offset in that
    first: int  # the positions in the schedule between which it is live, both included
    last: int
    is_merged: bool  # whether it is another name for a buffer that a loop or a branch passes on


def add_trace(proto: Any, temporaries: list[Temporary]) -> None:
    """Add the allocations and frees in the order of the schedule. Buffers at one place share its memory."""
    events = proto.buffer_assignment.heap_simulator_traces.add().events
    starting, ending = defaultdict(list), defaultdict(list)
    for each in sorted(temporaries):
        starting[each.first].append(each)
        ending[max(each.first, each.last)].append(each)
    users: dict[tuple[int, int], set[Temporary]] = defaultdict(set)  # by place
    owners: dict[tuple[int, int], int] = {}  # the buffer that last took the memory there

    def free(done: Temporary) -> None:
        if done in users[done.place]:
            users[done.place].remove(done)
            events.add(kind=_FREE, buffer_id=done.buffer_id)

    for position in sorted(starting.keys() | ending.keys()):
        for each in starting[position]:
            if sharing := [other for other in users[each.place] if other.size == each.size]:
                for other in sorted(sharing):  # an op can write its result over an operand that it is the last to use
                    if other.last == position and not (each.is_merged or other.is_merged):
                        free(other)
                events.add(kind=_SHARE_WITH, buffer_id=each.buffer_id, share_with_canonical_id=owners[each.place])
            else:
                owners[each.place] = each.buffer_id
                events.add(kind=_ALLOC, buffer_id=each.buffer_id)
            users[each.place].add(each)
        for each in ending[position]:
            free(each)


def scheduled_temporaries(proto: Any) -> list[Temporary]:
    """Return a program's temporaries, each live from the instruction that gives it to the last that uses it."""
    module, assignment = proto.hlo_module, proto.buffer_assignment
    computations = {each.id: each for each in module.computations}
    instructions = {each.id: each for computation in module.computations for each in computation.instructions}
    own: dict[int, Held] = defaultdict(dict)
    for buffer in assignment.logical_buffers:
        own[buffer.defined_at.instruction_id][tuple(buffer.defined_at.shape_index)] = {buffer.id}
    positions: dict[int, int] = {}
    held: dict[int, Held] = {}
    spans: dict[int, tuple[int, int]] = {}
    merged: set[int] = set()
    for position, instruction in enumerate(_in_order(module, module.entry_computation_id, instructions)):
        operands = [held.get(each, {}) for each in instruction.operand_ids]
        roots = [held.get(computations[each].root_id, {}) for each in instruction.called_computation_ids]
        held[instruction.id] = _passed_on(instruction, operands, roots) | own[instruction.id]
        positions[instruction.id] = position
        uses = [(members, position) for members in (held[instruction.id], *roots)]
        if instruction.opcode == "while":  # its operands become the body's parameter, which has buffers of its own
            body = computations[instruction.called_computation_ids[0]].instructions
            uses.append((operands[0], next(positions[each.id] for each in body if each.opcode == "parameter")))
        elif instruction.opcode != "get-tuple-element":
            uses += [(members, position) for members in operands]
        for members, when in uses:
            for buffer_id in set().union(*members.values()):
                first, last = spans.get(buffer_id, (when, when))
                spans[buffer_id] = first, max(last, when)
        if instruction.opcode in ("parameter", "while", "conditional"):
            merged.update(*own[instruction.id].values())
    tables = {
        each for members in own.values() for path, ids in members.items() if (*path, 0) in members for each in ids
    }
    tables.update(*(own[each.id].get((), ()) for each in instructions.values() if each.shape.tuple_shapes))
    return [
        Temporary(
            buffer_id,
            each.size,
            (allocation.index, each.offset),
            spans[buffer_id][0],
            spans[buffer_id][1],
            buffer_id in merged,
        )
        for allocation in assignment.buffer_allocations
        if not (
            allocation.is_thread_local
            or allocation.is_entry_computation_parameter
            or allocation.is_constant
            or allocation.maybe_live_out
        )
        for each in allocation.assigned
        if (buffer_id := each.logical_buffer_id) in spans and buffer_id not in tables
    ]


def _in_order(module: Any, computation_id: int, instructions: dict[int, Any]) -> Iterator[Any]:
    """Yield a computation's instructions as they are scheduled. Those of a loop or a call come just before it."""
    for instruction in (instructions[each] for each in module.schedule.sequences[computation_id].instruction_ids):
        if instruction.opcode in _RUN_IN_TURN:
            callees = instruction.called_computation_ids
            for callee in reversed(callees) if instruction.opcode == "while" else callees:  # the condition is first
                yield from _in_order(module, callee, instructions)
        yield instruction


def _passed_on(instruction: Any, operands: list[Held], roots: list[Held]) -> Held:
    """Return the buffers of other instructions that this one's result can be."""
    opcode: str = instruction.opcode
    if opcode == "get-tuple-element":
        # Below an asynchronous op the members are not told apart, and all of them lie at the top.
        members = {path[1:]: ids for path, ids in operands[0].items() if path[:1] == (instruction.tuple_index,)}
        return members or {(): operands[0].get((), set())}
    if opcode == "tuple":
        return {(place, *path): ids for place, operand in enumerate(operands) for path, ids in operand.items()}
    if opcode in _PASS_ON:
        return operands[0]
    if opcode in ("call", "conditional"):
        return {path: set().union(*(root.get(path, ()) for root in roots)) for root in roots for path in root}
    if opcode.endswith(("-start", "-update")):  # its operands stay in use until it is done
        return {(0,): set().union(*(ids for each in operands for ids in each.values()))} | {
            (1, *path): ids for root in roots for path, ids in root.items()
        }
    if opcode.endswith("-done"):
        members = {path[1:]: ids for path, ids in operands[0].items() if path[:1] == (opcode != "copy-done",)}
        return members if not opcode.startswith("all-reduce") else operands[0]
    return {}
