"""Large inputs, made from the 32 recorded ResNet50 steps."""

import gzip
import itertools
import struct
from pathlib import Path

from tfstats_arrow import messages
from tfstats_arrow.decode.framing import masked_crc

RESNET50 = next((Path(__file__).resolve().parent.parent / "data/resnet50").iterdir())
NODES_PER_STEP = 2078


def resnet_steps(nodes: int) -> list[bytes]:
    """Serialised StepStats with at least `nodes` rows in all: the recorded steps, over and over."""
    data, at, steps = gzip.decompress(RESNET50.read_bytes()), 0, []
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        event = messages.Event.FromString(data[at + 12 : at + 12 + length])
        if metadata := event.tagged_run_metadata.run_metadata:
            steps.append(messages.RunMetadata.FromString(metadata).step_stats.SerializeToString())
        at += 16 + length
    return list(itertools.islice(itertools.cycle(steps), -(-nodes // NODES_PER_STEP)))


def write_events(path: Path, steps: list[bytes], wall_time: float = 1.7e9, **more: object) -> Path:
    """`more` are other fields for each RunMetadata."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for number, step in enumerate(steps):
            metadata = messages.RunMetadata(step_stats=messages.StepStats.FromString(step), **more)
            tagged = {"tag": f"step_{number}", "run_metadata": metadata.SerializeToString()}
            payload = messages.Event(wall_time=wall_time, step=number, tagged_run_metadata=tagged).SerializeToString()
            file.write(framed(payload))
    return path


def framed(payload: bytes) -> bytes:
    """A record of an event file."""
    return b"".join(part + struct.pack("<I", masked_crc(part)) for part in (struct.pack("<Q", len(payload)), payload))
