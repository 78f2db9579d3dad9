"""Works out what each line of a profile shows, on which device, and whether it only repeats other lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from tfstats_arrow.decode.columns import Rows

_DEVICE = re.compile(r"/device:(?P<device>(?P<type>\w+).*?)( \(.*\))?", re.DOTALL)
_DERIVED = re.compile(r"(TensorFlow|Framework) (Ops|Name Scope)|(Async )?XLA (Ops|Modules)|Source code|Launch Stats")
_STREAM = re.compile(r"Stream\b\D*(\d{1,18})?", re.ASCII)
_ORDINAL = re.compile(r":(\d{1,9})", re.ASCII)
HOST_DEVICE = "CPU:0"


class Shows(IntEnum):
    """The sort of event that a line holds."""

    THREAD = 0
    STREAM = 1  # of a GPU
    XLA_OPS = 2  # of a device without streams: a TPU
    MODULES = 3
    STEPS = 4
    ASYNC = 5  # work in the background, which overlaps without nesting
    OTHER = 6


@dataclass(frozen=True)
class Line:
    plane: str
    name: str
    shows: Shows
    device: str
    type: str | None
    stream: int | None

    @property
    def ordinal(self) -> int | None:
        """Return the device's number among the host's devices of its type, or None."""
        match = _ORDINAL.search(self.device)
        return int(match[1]) if match else None

    @property
    def role(self) -> str:
        return {Shows.THREAD: "host", Shows.STREAM: "stream", Shows.XLA_OPS: "stream"}.get(self.shows, "other")


def device_of(plane: str) -> tuple[str, str | None]:
    """Return the device that a plane shows, and its type."""
    if plane.startswith("/host:"):
        return HOST_DEVICE, "CPU"
    match = _DEVICE.fullmatch(plane)
    return (match["device"], match["type"]) if match else (plane, None)


def read_lines(planes: Rows) -> Iterator[Line]:
    rows = planes.entries("lines")
    written = zip(rows.text("name").to_pylist(), rows.text("display_name").to_pylist(), strict=True)
    all_names = [name or shown for name, shown in written]
    for index, plane in enumerate(planes.text("name").to_pylist()):
        names = all_names[rows.offsets[index] : rows.offsets[index + 1]]
        device, device_type = device_of(plane)
        has_streams = any(map(_STREAM.match, names))
        for name in names:
            stream = _STREAM.match(name)
            number = int(stream[1]) if stream and stream[1] and device_type != "CPU" else None
            yield Line(plane, name, _shows(name, device_type, has_streams), device, device_type, number)


def _shows(name: str, device_type: str | None, has_streams: bool) -> Shows:
    if name == "Steps":
        return Shows.STEPS
    if device_type == "CPU":
        return Shows.OTHER if _DERIVED.fullmatch(name) else Shows.THREAD
    if _STREAM.match(name) or (device_type == "GPU" and not name):
        return Shows.STREAM
    if name in ("XLA Ops", "Sparse Core Ops") and not has_streams:
        return Shows.XLA_OPS
    if name in ("XLA Modules", "Sparse Core Modules"):
        return Shows.MODULES
    return Shows.ASYNC if name == "Async XLA Ops" else Shows.OTHER
