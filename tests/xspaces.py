"""Builders for small profiles. Times are in microseconds."""

from typing import NamedTuple

from support import DATA

import tfstats_arrow as tfs
from tfstats_arrow.decode.wire import enclosed

PROFILES = DATA / "profiles"
BEGAN_NS = 1_700_000_000_000_000_123
STREAM = "Stream #7(Compute)"
_FIELDS = {int: "int64_value", float: "double_value", str: "str_value", bytes: "bytes_value"}


class Ref(NamedTuple):
    text: str


def ev(name, start_us, dur_us=0, /, **stats):
    return name, round(start_us * 10**6), round(dur_us * 10**6), stats


def plane(name, lines, types=None, **plane_stats):
    """`lines` maps a line's name to its events, and `types` an event's name to the stats of its type."""
    built = tfs.messages.XPlane(name=name)
    stat_ids, type_ids = {}, {}

    def number(metadata, ids, text):
        key = ids.setdefault(text, len(ids) + 1)
        metadata[key].name = text
        return key

    def add_stats(owner, stats):
        for key, value in stats.items():
            stat = owner.stats.add(metadata_id=number(built.stat_metadata, stat_ids, key))
            if isinstance(value, Ref):
                stat.ref_value = number(built.stat_metadata, stat_ids, value.text)
            else:
                setattr(stat, _FIELDS[type(value)], value)

    for line_id, (line_name, events) in enumerate(lines.items(), 1):
        line = built.lines.add(id=line_id, name=line_name)
        for text, offset, duration, stats in events:
            type_id = number(built.event_metadata, type_ids, text)
            add_stats(line.events.add(metadata_id=type_id, offset_ps=offset, duration_ps=duration), stats)
    for text, stats in (types or {}).items():
        add_stats(built.event_metadata[number(built.event_metadata, type_ids, text)], stats)
    add_stats(built, plane_stats)
    return built


def host(**lines):
    return plane("/host:CPU", lines)


def gpu(*kernels, number=0):
    return plane(f"/device:GPU:{number}", {STREAM: list(kernels)})


def memory(name, time_us, addr, size, allocator="cpu", **more):
    return ev(f"Memory{name}", time_us, allocator_name=allocator, addr=addr, allocation_bytes=size, **more)


def programs(**instructions):
    """The plane of program 1. Each instruction has the op type and name of its source, and maybe an opcode."""

    def field(number, *parts):
        return bytes(enclosed(number, b"".join(part.encode() if isinstance(part, str) else part for part in parts)))

    listed = [
        field(2, field(1, name), field(2, *opcode), field(7, field(1, op), field(2, source)))
        for name, (op, source, *opcode) in instructions.items()
    ]
    return plane("/host:metadata", {}, {"f(1)": {"Hlo Proto": field(1, field(3, *listed))}})


def space(*planes, began=BEGAN_NS, **fields):
    return tfs.messages.XSpace(planes=[*planes, plane("Task Environment", {}, profile_start_time=began)], **fields)


def read(*planes, **fields):
    return tfs.read(space(*planes, **fields))
