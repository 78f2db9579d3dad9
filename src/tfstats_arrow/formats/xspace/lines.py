"""Works out what each line of a profile shows, on which device, and whether it only repeats other lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from tfstats_arrow.decode.columns import Rows

_DEVICE = re.compile(r"/device:(?P<device>(?P<type>\w+).*?)( \(.*\))?", re.DOTALL)
_DERIVED = re.compile(r"(TensorFlow|Framework) (Ops|Name Scope)|(Async )?XLA (Ops|Modules)|Source code|Launch Stats")
_STREAM = re.compile(r"Stream\b\D*(\d{1,18})?", re.ASCII)
_SPARSE_CORE = re.compile(r"(?P<tpu>TPU:\d+) SparseCore\b.*", re.ASCII)
_FIRST_DERIVED_ID = 0xDEADBEEF  # the ids of the lines that are no streams begin here, and can be cast to negative ones
_ORDINAL = re.compile(r":(\d{1,9})", re.ASCII)
HOST_DEVICE = "CPU:0"
SPARSE_CORE = "SparseCore"  # the type of such a device
OVERHEAD_LINE = "CUPTI overhead"  # the name of any line of a GPU that holds a record of the tracer's own work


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
    def part_of(self) -> str | None:
        """Return the TPU that this line's SparseCore belongs to, or None for any other device."""
        match = _SPARSE_CORE.fullmatch(self.device)
        return match["tpu"] if match else None

    @property
    def role(self) -> str:
        return {Shows.THREAD: "host", Shows.STREAM: "stream", Shows.XLA_OPS: "stream"}.get(self.shows, "other")


def device_of(plane: str) -> tuple[str, str | None]:
    """Return the device that a plane shows, and its type."""
    if plane.startswith("/host:"):
        return HOST_DEVICE, "CPU"
    if not (match := _DEVICE.fullmatch(plane)):
        return plane, None
    return match["device"], SPARSE_CORE if _SPARSE_CORE.fullmatch(match["device"]) else match["type"]


def read_lines(planes: Rows) -> Iterator[Line]:
    rows = planes.entries("lines")
    written = zip(rows.text("name").to_pylist(), rows.text("display_name").to_pylist(), strict=True)
    all_names = [name or shown for name, shown in written]
    for index, plane in enumerate(planes.text("name").to_pylist()):
        own = slice(rows.offsets[index], rows.offsets[index + 1])
        names, ids = all_names[own], rows["id"][own].tolist()
        device, device_type = device_of(plane)
        usual_names = list(map(_usual_name, names, ids))
        has_streams = any(map(_STREAM.match, usual_names))
        for name, usual_name in zip(names, usual_names, strict=True):
            stream = _STREAM.match(usual_name)
            number = int(stream[1]) if stream and stream[1] and device_type != "CPU" else None
            yield Line(plane, name, _shows(usual_name, device_type, has_streams), device, device_type, number)


def _usual_name(name: str, line_id: int) -> str:
    """Return the name that a line would have without CUPTI's overhead on it. A stream's number is its line's id."""
    return f"Stream #{line_id}" if name == OVERHEAD_LINE and 0 <= line_id < _FIRST_DERIVED_ID else name


def _shows(name: str, device_type: str | None, has_streams: bool) -> Shows:
    if name in ("Steps", "Sparse Core Steps"):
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
