"""Records what the profiler lost or never traced, so that it does not read as a device that did nothing."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.executions.node_kinds import DROPPED_EVENT, NodeKind
from tfstats_arrow.formats.xspace.classify import Nodes
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.ids import distinct_words
from tfstats_arrow.formats.xspace.known_names import RUNS_GPU_PROGRAM
from tfstats_arrow.formats.xspace.lines import Shows
from tfstats_arrow.formats.xspace.memory import device_of_allocator

DROPPED_WARNING = "GPU events dropped"  # in the warning of CUDA's and ROCm's tracers
_CANNOT_TRACE_GPUS = re.compile("libcupti|No GPU detected")  # CUDA's tracer says so whether or not it is needed
_NO_KERNELS = Problem(
    "no_kernels",
    "a GPU was in use, but none of its kernels was traced, so its ops have only the time that it took to launch them."
    " Put CUPTI (or ROCm's tracer) on the library path, and leave device_tracer_level at 1",
    severity="note",
)


class LostStretch(NamedTuple):
    device: str
    start_ns: int
    end_ns: int


def find_lost_stretches(events: Events, nodes: Nodes, gpus_dropped: bool) -> list[LostStretch]:
    """Return the spans of time in which a device's events were dropped, and report the loss.

    A tracer whose buffers are full records no more, so a loss that it does not mark follows its last kernel.
    """
    drops, marked = events.plane_stats.integers("dropped_traces").values > 0, events.named(DROPPED_EVENT) & events.timed
    drops[events.plane[marked]] = True
    if gpus_dropped:
        drops[events.plane[events.shows == Shows.STREAM]] = True
    found: list[LostStretch] = []
    devices = set()
    for plane in np.flatnonzero(drops):
        if not (on_plane := (events.plane == plane) & events.timed).any():
            continue
        device = events.lines[events.line[on_plane.argmax()]].device
        devices.add(device)
        if len(rows := np.flatnonzero(on_plane & marked)):
            found += (LostStretch(device, *span) for span in _merged(events.start.values[rows], events.end[rows]))
        elif (kernels := on_plane & (nodes.kind == NodeKind.KERNEL)).any():
            last, end = int(events.end[kernels].max()), int(events.end[events.timed].max())
            if last < end:
                found.append(LostStretch(device, last, end))
    if drops.any() or gpus_dropped:
        events.complain(_dropped_problem(sorted(devices)))
    return found


def _dropped_problem(devices: list[str]) -> Problem:
    return Problem(
        "events_dropped",
        f"the profiler dropped events of {', '.join(devices) or 'a device'}, so its totals are too low;"
        " lost_stretches says when. Profile fewer steps",
    )


def _merged(starts: Vector, ends: Vector) -> Iterator[tuple[int, int]]:
    (first, last), *others = sorted(zip(starts.tolist(), ends.tolist(), strict=True))
    for start, end in others:
        if start > last:
            yield first, last
            first = start
        last = max(last, end)
    yield first, last


def profiler_errors(messages: list[str], events: Events) -> Iterator[Problem]:
    """Yield a problem for each error that the profiler wrote. Only work on a GPU is lost for want of CUPTI."""
    for message in messages:
        problem = Problem("profiler_error", f"the profiler reported: {message}")
        if _CANNOT_TRACE_GPUS.search(message) and not _uses_gpu(events):
            harmless = f"{problem.message.removesuffix('.')}; that matters only for work on a GPU, and none is seen"
            problem = Problem(problem.kind, harmless, severity="note")
        yield problem


def report_missing_kernels(events: Events) -> None:
    """Add a note if a profile that has no streams shows that a GPU was in use."""
    if _uses_gpu(events):
        events.complain(_NO_KERNELS)


def _uses_gpu(events: Events) -> bool:
    """Return True if the events show work on a GPU. Its plane proves nothing: that is there even if it is not used."""
    return bool(
        (events.shows == Shows.STREAM).any()
        or events.stats.integers("correlation_id").known.any()
        or events.matching(RUNS_GPU_PROGRAM).any()
        or _gpu_allocations(events)
    )


def _gpu_allocations(events: Events) -> list[tuple[str, Vector]]:
    """Return, for each allocator of a GPU, that device and the events in which it allocated."""
    rows = np.flatnonzero(events.named("MemoryAllocation"))
    if not len(rows):
        return []
    allocators, place = distinct_words(events.stats.words, events.texts("allocator_name", rows))
    devices = map(device_of_allocator, allocators)
    return [(device, rows[place == index]) for index, device in enumerate(devices) if device.startswith("GPU")]


def mark_untraced_launches(events: Events, nodes: Nodes, parent: Vector, holding_op: Vector) -> None:
    """Mark the ops that ran on a GPU as its launches, in a profile without kernels.

    They would otherwise pass for the CPU's. Such an op allocates on the GPU, or shares its executor or its name with
    one that does.
    """
    if not (allocations := _gpu_allocations(events)):
        return
    placed = np.zeros(len(events), np.int32)
    for device, rows in allocations:
        holders = holding_op[rows]
        placed[holders[holders >= 0]] = nodes.devices.code(device)
    ops = np.flatnonzero(nodes.kind == NodeKind.OP)
    in_executor = ops[(parent[ops] >= 0) & events.named("ExecutorState::Process")[parent[ops]]]
    for among, key in ((in_executor, parent[in_executor]), (ops, nodes.name[ops])):
        by_key = np.zeros(key.max(initial=0) + 1, np.int32)
        np.maximum.at(by_key, key, placed[among])
        placed[among] = np.where(placed[among] != 0, placed[among], by_key[key])
    launches = np.flatnonzero(placed)
    nodes.kind[launches], nodes.device[launches] = NodeKind.LAUNCH, placed[launches]
