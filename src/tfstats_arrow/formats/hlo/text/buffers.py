"""This module parses the side files that say where a program's buffers lie, and when each is live."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.hlo.text.syntax import numbers

_ALLOCATION = re.compile(r"allocation (\d+): (?:0x\w+, )?size (\d+)(.*):\s*")
_VALUE = re.compile(r" value: <(\d+) ([^\s{]+)(\{[\d,]*\})?( \(phi\))? ?(?:@(\d+))?> \(size=(\d+),offset=(\d+)\): (.*)")
_RANGE = re.compile(r"^ +([^\s{]+)(\{[\d,]*\}):(\d+)-(\d+)$", re.MULTILINE)
_FLAGS = {
    "is_thread_local": ", thread-local",
    "is_entry_computation_parameter": ", parameter ",
    "is_constant": ", constant",
    "maybe_live_out": ", maybe-live-out",
}
_ALLOC, _FREE, _SHARE_WITH = 0, 1, 2


class _Temporary(NamedTuple):
    buffer_id: int
    size: int
    place: tuple[int, int]  # its allocation, and its offset in that
    first: int  # the positions in the schedule between which it is live, both included
    last: int
    is_merged: bool  # whether it is another name for a buffer that a loop or a branch passes on


def add_buffers(proto: Any, assignment: str, live_ranges: str) -> None:
    """Fill in a program's buffer assignment. Raise MalformedError, with the line, if its text is bad.

    Older dumps have the live ranges after the allocations, in one file. Without any, the temporaries get no order.
    """
    buffers, temporaries = proto.buffer_assignment, []
    listed = (live_ranges or assignment).partition("BufferLiveRange:")[2]
    ranges = {(name, index): (int(first), int(last)) for name, index, first, last in _RANGE.findall(listed)}
    lines = assignment.splitlines()
    if lines[:1] != ["BufferAssignment:"]:
        raise MalformedError("line 1: expected BufferAssignment:")
    for number, line in enumerate(lines[1:], 2):
        if not line.strip():
            break
        try:
            if found := _ALLOCATION.fullmatch(line):
                flags = {field: mark in found[3] for field, mark in _FLAGS.items()}
                color = re.search(r", color (\d+)", found[3])
                allocation = buffers.buffer_allocations.add(
                    index=int(found[1]), size=int(found[2]), color=int(color[1]) if color else 0, **flags
                )
                continue
            if not (found := _VALUE.fullmatch(line)) or not buffers.buffer_allocations:
                raise ValueError("expected an allocation or a value")
            buffer_id, color_id, size, offset = (int(found[group] or 0) for group in (1, 5, 6, 7))
            location = {"instruction_name": found[2], "shape_index": numbers(found[3] or "")}
            buffers.logical_buffers.add(id=buffer_id, size=size, color=color_id, defined_at=location)
            allocation.assigned.add(logical_buffer_id=buffer_id, offset=offset, size=size)
        except ValueError as error:
            raise MalformedError(f"line {number}: {str(error)[:200]}, at {line[:80]!r}") from None
        # XLA gives a tuple's table of pointers a place of its own, outside the heap.
        if ranges and not any(flags.values()) and not found[8].startswith("("):
            if not (live := ranges.get((found[2], found[3] or "{}"))):
                raise MalformedError(f"line {number}: {found[2]} has no live range")
            temporaries.append(_Temporary(buffer_id, size, (allocation.index, offset), *live, bool(found[4])))
    _add_trace(buffers.heap_simulator_traces.add().events, temporaries)


def _add_trace(events: Any, temporaries: list[_Temporary]) -> None:
    """Add the allocations and frees in the order of the schedule. Buffers at one place share its memory."""
    starting, ending = defaultdict(list), defaultdict(list)
    for each in sorted(temporaries):
        starting[each.first].append(each)
        ending[max(each.first, each.last)].append(each)
    users: dict[tuple[int, int], set[_Temporary]] = defaultdict(set)  # by place
    owners: dict[tuple[int, int], int] = {}  # the buffer that last took the memory there

    def free(done: _Temporary) -> None:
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
