"""Small builders for inputs, and the places where real ones are."""

import struct
from pathlib import Path

import pytest
from google.protobuf import text_format

import tfstats_arrow as tfs

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "data"
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not (SHARED / "corpus").is_dir(), reason="../shared is not here")

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
GPU = "/job:localhost/replica:0/task:0/device:GPU:0"
EPOCH_US = 1_700_000_000_000_000


def parse(message_name, text):
    return text_format.Parse(text, getattr(tfs.messages, message_name)())


def attr_map(attrs):
    """Older releases of protobuf do not take a dict as a map's value."""
    return {name: tfs.messages.AttrValue(**value) for name, value in attrs.items()}


def row(name, start_us=0, dur_us=1, label="", **fields):
    return tfs.messages.NodeExecStats(
        node_name=name, all_start_micros=EPOCH_US + start_us, all_end_rel_micros=dur_us, timeline_label=label, **fields
    )


def op(name, op_type, start_us=0, dur_us=1, inputs="", **fields):
    return row(name, start_us, dur_us, f"{name} = {op_type}({inputs})", **fields)


def step(*tracks):
    """Each track is a device string and its rows."""
    return tfs.messages.StepStats(dev_stats=[{"device": device, "node_stats": rows} for device, rows in tracks])


def rows(db, query, *params):
    return db.sql(query, params or None).fetchall()


def value(db, query, *params):
    ((found,),) = rows(db, query, *params)
    return found


def masked_crc(data):
    """CRC-32C bit by bit, so that it shares nothing with the reader."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def record(payload, checksum=masked_crc):
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", checksum(length)) + payload + struct.pack("<I", checksum(payload))


def event(**fields):
    return record(tfs.messages.Event(wall_time=1_700_000_000.5, **fields).SerializeToString())


def trace_event(number, stats=None, **more):
    """A record with one step; by default one op that takes `number + 1` us."""
    stats = stats or step((CPU, [op("a", "MatMul", 1000 * number, number + 1)]))
    metadata = tfs.messages.RunMetadata(step_stats=stats, **more).SerializeToString()
    return event(step=number, tagged_run_metadata={"tag": f"step_{number}", "run_metadata": metadata})


def write(path, *parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(part.encode() if isinstance(part, str) else part for part in parts))
    return path


def write_log(path, numbers):
    return write(path, event(file_version="brain.Event:2"), *map(trace_event, numbers))
