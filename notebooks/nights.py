"""Stages a month of nightly logs from the steps that are recorded in data/logs: python nights.py FOLDER"""

import hashlib
import random
import struct
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from tfstats_arrow.decode.files.tfrecord import masked_crc
from tfstats_arrow.messages import Event, RunMetadata

LOGS = Path(__file__).resolve().parent.parent / "data/logs"
FIRST_SLOW_DAY, STEPS = 19, 12


def month(folder: str) -> Iterator[tuple[Path, str]]:
    """Writes one night's log at a time, and gives its folder and a made-up commit."""
    dice = random.Random(0)
    for day in range(1, 31):
        night = datetime(2026, 11, day, 2, tzinfo=UTC)
        recorded = list(events_of("cnn_regressed" if day >= FIRST_SLOW_DAY else "cnn_baseline"))
        graphs = [event for event in recorded if event.graph_def]
        _warm_up, *traces = [event for event in recorded if event.HasField("tagged_run_metadata")]
        chosen = sorted(dice.sample(traces, STEPS), key=lambda event: event.step)
        seconds = round(night.timestamp() - recorded[0].wall_time)
        log = Path(folder, f"{night:%m-%d}", f"events.out.tfevents.{day}")
        log.parent.mkdir(parents=True)
        log.write_bytes(b"".join(record_of(moved(event, seconds)) for event in [recorded[0], *graphs, *chosen]))
        yield log.parent, hashlib.sha256(bytes([day])).hexdigest()[:7]


def events_of(run: str) -> Iterator[Event]:
    data, at = next((LOGS / run).iterdir()).read_bytes(), 0
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        yield Event.FromString(data[at + 12 : at + 12 + length])
        at += 16 + length


def moved(event: Event, seconds: int) -> Event:
    event.wall_time += seconds
    if event.HasField("tagged_run_metadata"):
        metadata = RunMetadata.FromString(event.tagged_run_metadata.run_metadata)
        for node in (node for device in metadata.step_stats.dev_stats for node in device.node_stats):
            node.all_start_micros += seconds * 10**6
            node.all_start_nanos += seconds * 10**9
            for field in ("scheduled_micros", "scheduled_nanos", "memory"):  # they hold times too, and are not needed
                node.ClearField(field)
        event.tagged_run_metadata.run_metadata = metadata.SerializeToString()
    return event


def record_of(event: Event) -> bytes:
    payload = event.SerializeToString()
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", masked_crc(length)) + payload + struct.pack("<I", masked_crc(payload))


if __name__ == "__main__":
    list(month(sys.argv[1]))
