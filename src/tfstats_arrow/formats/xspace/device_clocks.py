"""Compares a TPU's clock with the host's, and corrects it where it is behind."""

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.executions.node_kinds import NodeKind
from tfstats_arrow.formats.rows.parts import rows_by_part
from tfstats_arrow.formats.xspace.calls import by_time
from tfstats_arrow.formats.xspace.classify import Nodes
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.lines import Shows
from tfstats_arrow.formats.xspace.markers import Markers, device_step_names

_TOLERATED_NS = 100_000
_TWO_DURATIONS = Problem(
    "durations_differ",
    "some XLA ops took a very different time by the device's own clock; it is in `node_stats`, as device_duration_ps",
    severity="note",
)


def pair_device_steps(events: Events, markers: Markers, cause: Vector) -> None:
    """Link a device's `Steps` line to the host's step markers by their numbers, where nothing else links the two.

    A device can also count from 0 by itself. Then they pair in order, if there are as many of each.
    """
    steps = np.flatnonzero((events.shows == Shows.STEPS) & events.timed)
    if not markers.on_host or not len(steps):
        return
    is_linked = (cause >= 0) | events.stats.has("group_id")
    first_marker = markers.rows[np.unique(markers.step, return_index=True)[1]]
    by_number = {name.number: row for name, row in zip(markers.names, first_marker, strict=True)}
    for plane in np.unique(events.plane[steps]):
        rows = by_time(events, steps[events.plane[steps] == plane])
        if is_linked[rows].any():
            continue
        numbers = [name.number for name in device_step_names(events, rows)]
        if len(by_number) == len(first_marker) and by_number.keys() >= set(numbers):
            cause[rows] = [by_number[number] for number in numbers]
        elif len(rows) == len(first_marker):
            cause[rows] = first_marker


def correct_clocks(events: Events, cause: Vector) -> None:
    """Move a device's events later, until none precedes its launch, if most of its programs begin before theirs.

    A clock that is ahead cannot be told from a queue of work, so it stays. The cores of a chip move together.
    """
    rows = np.flatnonzero(((events.shows == Shows.MODULES) | (events.shows == Shows.STEPS)) & events.timed)
    rows = rows[(cause[rows] >= 0) & (events.shows[cause[rows]] == Shows.THREAD) & events.timed[cause[rows]]]
    early_ns = events.start.values[cause[rows]] - events.start.values[rows]
    for chip in np.unique(events.chip[rows]):
        on_chip = events.chip[rows] == chip
        line = events.lines[events.line[rows[on_chip][0]]]
        if line.type != "CPU" and np.median(early_ns[on_chip]) > _TOLERATED_NS:
            shift_ns = int(early_ns[on_chip].max())
            moved = (events.chip == chip) & events.start.known
            for times in (events.start.values, events.end):
                np.add(times, shift_ns, out=times, where=moved)
            device = line.part_of or line.device
            message = f"the clock of {device} is behind the host's, so its events are moved {shift_ns:,} ns later"
            events.complain(Problem("clock_repaired", message, severity="note"))


def compare_durations(events: Events, nodes: Nodes) -> None:
    """Add a note if a TPU's own timing of an op is far from the op's length on the timeline, which is `dur_ns`."""
    own = events.stats.integers("device_duration_ps")
    for rows in rows_by_part(own.known & (nodes.kind == NodeKind.KERNEL)):
        dur = events.end[rows] - events.start.values[rows]
        if (np.abs(own.values[rows] // 1000 - dur) > 1000 + dur // 10).any():
            events.complain(_TWO_DURATIONS)
