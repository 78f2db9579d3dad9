"""This module parses the side files that say where a program's buffers lie, and when each is live."""

import re
from typing import Any

from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.hlo.liveness import Temporary, add_trace
from tfstats_arrow.formats.hlo.text.syntax import numbers

_ALLOCATION = re.compile(r"allocation (\d+): (?:0x\w+, )?size (\d++)(.*):\s*")
_VALUE = re.compile(r" value: <(\d+) ([^\s{]+)(\{[\d,]*\})?( \(phi\))? ?(?:@(\d+))?> \(size=(\d+),offset=(\d+)\): (.*)")
_RANGE = re.compile(r"^ +([^\s{]+)(\{[\d,]*\}):(\d+)-(\d+)$", re.MULTILINE)
_HAVE_BUFFERS = ("parameter", "fusion", "dot", "convolution", "copy")
_FLAGS = {
    "is_thread_local": ", thread-local",
    "is_entry_computation_parameter": ", parameter ",
    "is_constant": ", constant",
    "maybe_live_out": ", maybe-live-out",
}


def add_buffers(proto: Any, assignment: str, live_ranges: str | None) -> None:
    """Fill in a program's buffer assignment. Raise MalformedError, with the line, if its text is bad.

    Older dumps have the live ranges after the allocations, in one file. Without any, the temporaries get no order.
    """
    buffers, temporaries = proto.buffer_assignment, []
    listed = (live_ranges or assignment).partition("BufferLiveRange:")[2]
    ranges = {(name, index): (int(first), int(last)) for name, index, first, last in _RANGE.findall(listed)}
    if live_ranges is not None and "BufferLiveRange:" not in live_ranges:
        raise MalformedError("the file of their live ranges is cut off")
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
            temporaries.append(Temporary(buffer_id, size, (allocation.index, offset), *live, bool(found[4])))
    _check_whole(proto)
    add_trace(proto, temporaries)


def _check_whole(proto: Any) -> None:
    """Raise MalformedError if an op of the entry has no buffer, as when the file is cut or of another program."""
    module = proto.hlo_module
    placed = {each.defined_at.instruction_name for each in proto.buffer_assignment.logical_buffers}
    entry = next(each for each in module.computations if each.id == module.entry_computation_id)
    for each in entry.instructions:
        if each.opcode in _HAVE_BUFFERS and each.name not in placed:
            raise MalformedError(f"{each.name} has no buffer, so the file is cut off or of another program")
