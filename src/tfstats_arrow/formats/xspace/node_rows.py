"""Turns a profile's events into `nodes`, its lines into `devices` and `threads`, and its stats into their tables."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.decode.columns import Ids, Indices, Rows, Vector
from tfstats_arrow.formats.executions.node_kinds import kind_column
from tfstats_arrow.formats.rows.arrays import Maybe, names, same_name, spread, text, to_arrow, used_names
from tfstats_arrow.formats.rows.groups import firsts_of_equals
from tfstats_arrow.formats.rows.output import Origin, Output, Values
from tfstats_arrow.formats.rows.parts import parts
from tfstats_arrow.formats.xspace.classify import Nodes
from tfstats_arrow.formats.xspace.events import Events, NodeIds
from tfstats_arrow.formats.xspace.hosts import Naming
from tfstats_arrow.formats.xspace.tables import NODE_STATS, PLANE_STATS
from tfstats_arrow.schema.executions import DEVICES, NODES, THREADS
from tfstats_arrow.schema.table import INT, NAME, TEXT, Table

StepColumns = dict[str, pa.Array]


def add_node_stats(events: Events, node_ids: NodeIds, out: Output) -> None:
    for owners, columns in events.stats.columns():
        out.add(NODE_STATS, node_id=node_ids(owners), **columns)
    for rows, occurrences in events.occurrences:
        key = same_name("num_occurrences", len(rows))
        out.add(NODE_STATS, node_id=node_ids(rows), key=key, int_value=occurrences)


def add_plane_stats(planes: Rows, events: Events, origin: Origin, out: Output) -> Maybe:
    """Add `plane_stats`. Return the id of each event type that has stats, and last a NULL for events of no type."""
    types = events.types
    type_ids = out.new_ids("event_type_id", len(types))

    def add(plane: Indices, **columns: Values) -> None:
        source_id = np.full(len(plane), origin.source_id)
        out.add(PLANE_STATS, source_id=source_id, plane=text(planes, "name").take(to_arrow(plane)), **columns)

    def add_for_types(rows: Indices, **columns: Values) -> None:
        name = text(types, "value.name").take(to_arrow(rows))
        add(types.parent[rows], event_type_id=type_ids[rows], event_type=name, **columns)

    for owners, columns in events.plane_stats.columns():
        add(owners, **columns)
    described = types["value.metadata"] != 0
    rows = np.flatnonzero(described)
    for owners, columns in events.type_stats.columns():
        add_for_types(owners, **columns)
        described[owners] = True
    blobs = types.text("value.metadata").take(to_arrow(rows)).dictionary_decode()
    add_for_types(rows, key=same_name("metadata", len(rows)), bytes_value=blobs)
    return Maybe(np.append(type_ids, 0), np.append(described, False))


class Places(NamedTuple):
    """The step, parent, launch and corrections of time of each event. A row of -1 stands for none."""

    step: Indices
    parent: Indices
    launch: Indices
    covered_ns: Vector  # by its children
    late_ns: Vector  # see `compiled_ops`


def add_nodes(
    events: Events,
    nodes: Nodes,
    places: Places,
    steps: StepColumns,
    type_ids: Maybe,
    node_ids: NodeIds,
    naming: Naming,
    out: Output,
) -> None:
    """Add `nodes` a part at a time, so that an export writes one part while the next is made."""
    stretch_bounds, device_ids = _add_devices(events, places.step, steps, naming, out)
    devices = pa.array([naming.qualified(device) for device in nodes.devices.words()], TEXT)
    texts = {
        "name": (nodes.name, nodes.names.dictionary()),
        "op": (nodes.op, nodes.ops.dictionary()),
        "kernel": (nodes.kernel, nodes.kernels.dictionary()),
        "raw_name": (events.raw_name, events.raw_names.dictionary()),
        "label": (events.display_name, events.display_names.dictionary()),
    }
    for part in parts(len(events)):
        start, has_length = events.start.at(part), events.has_length[part]
        dur = events.end[part] - start.values + places.late_ns[part]
        parent, launch = places.parent[part], places.launch[part]
        out.add(
            NODES,
            node_id=node_ids(np.arange(part.start, part.stop)),
            device_id=_repeated(device_ids, stretch_bounds, part),
            **_inherit(NODES, steps, places.step[part]),
            device=names(nodes.device[part], devices),
            **{name: used_names(codes[part], dictionary) for name, (codes, dictionary) in texts.items()},
            kind=kind_column(nodes.kind[part]),
            is_duplicate=np.zeros(len(dur), bool),
            parent_id=Maybe(node_ids(parent), parent >= 0),
            launch_id=Maybe(node_ids(launch), launch >= 0),
            start_ns=start,
            dur_ns=Maybe(dur, has_length),
            self_ns=Maybe(dur - places.covered_ns[part], has_length),
            thread_id=_repeated(events.thread_ids, events.line_bounds, part),
            transfer_bytes=nodes.size.at(part),
            event_type_id=type_ids.at(events.type[part].astype(np.int64)),
        )


def _repeated(values: Vector, bounds: Indices, part: slice) -> Vector:
    """Return a part of the column in which each of `values` repeats from its bound to the next."""
    first, last = np.searchsorted(bounds, part.start, "right") - 1, np.searchsorted(bounds, part.stop)
    return np.repeat(values[first:last], np.diff(np.clip(bounds[first : last + 1], part.start, part.stop)))


def _inherit(table: Table, steps: StepColumns, step: Indices) -> StepColumns:
    """Return the columns of `steps` that `table` repeats, for rows that are in the steps `step`."""
    rows = to_arrow(step, pa.int32())
    return {name: pc.take(column, rows, boundscheck=False) for name, column in steps.items() if name in table.columns}


def _add_devices(events: Events, step: Indices, steps: StepColumns, naming: Naming, out: Output) -> tuple[Indices, Ids]:
    """Add a row to `devices` and `threads` for each line in each step.

    Return the bounds of the runs of events that share such a row, and the `device_id` of each run.
    """
    lines = events.lines
    # Neighbours mostly share their step, so only the first of each stretch is sorted.
    firsts = firsts_of_equals(step, events.line)
    keys, place = np.unique(step[firsts].astype(np.int64) * len(lines) + events.line[firsts], return_inverse=True)
    step, line = np.divmod(keys, len(lines))
    device_ids = out.new_ids("device_id", len(keys))
    out.add(
        DEVICES,
        device_id=device_ids,
        **_inherit(DEVICES, steps, step),
        track=spread([f"{each.plane}/{each.name}" for each in lines], line, NAME),
        role=spread([each.role for each in lines], line, NAME),
        host=same_name(naming.host, len(line)),
        device=spread([naming.qualified(each.device) for each in lines], line, NAME),
        type=spread([each.type for each in lines], line, NAME),
        stream=spread([each.stream for each in lines], line, INT),
    )
    out.add(
        THREADS,
        device_id=device_ids,
        **_inherit(THREADS, steps, step),
        thread_id=events.thread_ids[line],
        name=spread([each.name for each in lines], line, NAME),
    )
    return np.append(firsts, len(events)), device_ids[place]
