"""Turns an allocator's events into `allocation_records`, `allocations` and `outputs`."""

import re

import numpy as np

from tfstats_arrow.decode.columns import Indices, Mask, Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary, nonzero
from tfstats_arrow.formats.rows.groups import group_ids
from tfstats_arrow.formats.rows.output import Output
from tfstats_arrow.formats.xspace.classify import Nodes
from tfstats_arrow.formats.xspace.events import Events, NodeIds
from tfstats_arrow.formats.xspace.ids import distinct_words
from tfstats_arrow.formats.xspace.lines import HOST_DEVICE
from tfstats_arrow.formats.xspace.shapes import output_columns
from tfstats_arrow.schema.executions import ALLOCATION_RECORDS, ALLOCATIONS, OUTPUTS

_ON_DEVICE = re.compile(r"(?:XLA_)?([GT]PU)_(?:[a-z]+_)*(\d+)(?:_.*)?", re.IGNORECASE)
_LARGEST_BYTES = 2**48
_UNSIZED = Problem("allocation_unsized", "some allocations have no size that can be right, so they are not counted")


def add_memory_tables(events: Events, nodes: Nodes, holding_op: Vector, node_ids: NodeIds, out: Output) -> None:
    """Add the rows of the three tables of memory. This can rename rows of `nodes`, and move them to another device."""
    rows, allocates, held = _records(events)
    allocators, allocator = _allocators(events, nodes, rows)

    # As in a trace, a free is filed under its allocation, and one of a buffer from before the profile is left out.
    allocation = _allocation_of(allocates, allocator, events.stats.integers("addr", rows))
    kept = np.flatnonzero(allocation >= 0)
    if not len(kept):
        return
    owner = rows.copy()
    owner[allocates] = _owners(nodes, rows[allocates], holding_op)
    node, held = owner[allocation[kept]], held[allocation[kept]]
    rows, allocates, allocator = rows[kept], allocates[kept], allocator[kept]
    time, delta = events.start.values[rows], np.where(allocates, held, -held)
    out.add(
        ALLOCATION_RECORDS,
        node_id=node_ids(node),
        allocator=allocators.column(allocator),
        time_ns=time,
        delta_bytes=delta,
    )

    # A row of `allocations` sums up the records of one node and allocator, as far as they fell within the node.
    within = np.flatnonzero(allocates | (time <= events.end[node]))
    use = group_ids(node[within], allocator[within])
    within = within[np.argsort(use, kind="stable")]
    firsts = np.flatnonzero(np.diff(np.sort(use), prepend=-1))
    level = np.cumsum(delta[within])
    out.add(
        ALLOCATIONS,
        node_id=node_ids(node[within[firsts]]),
        allocator=allocators.column(allocator[within[firsts]]),
        total_bytes=np.add.reduceat(np.maximum(delta[within], 0), firsts),
        peak_bytes=np.maximum.reduceat(level, firsts) - (level - delta[within])[firsts],
        live_bytes=np.add.reduceat(delta[within], firsts),
        **_allocator_totals(events, rows[within], firsts),
    )

    stats = events.stats
    is_output = allocates & stats.words.has(events.texts("region_type", rows), ["output"])
    outputs = rows[is_output]
    out.add(
        OUTPUTS,
        node_id=node_ids(np.where(holding_op[outputs] >= 0, holding_op[outputs], outputs)),
        **output_columns(events, outputs),
        requested_bytes=stats.integers("requested_bytes", outputs),
        allocated_bytes=nonzero(stats.integers("allocation_bytes", outputs).values),
        allocator=allocators.column(allocator[is_output]),
        ptr=nonzero(stats.integers("addr", outputs).values),
    )


def _records(events: Events) -> tuple[Indices, Mask, Vector]:
    """Return the events that allocate or free, in order of time; whether each allocates; and if so, how many bytes."""
    rows = np.flatnonzero(events.named("MemoryAllocation", "MemoryDeallocation"))
    rows = rows[np.argsort(events.start.values[rows], kind="stable")]
    allocates = events.named("MemoryAllocation")[rows]
    size, requested = (events.stats.integers(key, rows) for key in ("allocation_bytes", "requested_bytes"))
    held = np.where(size.known, size.values, requested.values)
    is_unsized = allocates & ~((size.known | requested.known) & (held.view(np.uint64) < _LARGEST_BYTES))
    if is_unsized.any():
        events.complain(_UNSIZED)
    kept = ~is_unsized & events.start.known[rows]
    return rows[kept], allocates[kept], held[kept]


def device_of_allocator(name: str) -> str:
    """Return the device whose memory the allocator of this name hands out."""
    match = _ON_DEVICE.fullmatch(name)
    return f"{match[1].upper()}:{match[2]}" if match else HOST_DEVICE


def _allocation_of(allocates: Mask, allocator: Vector, address: Maybe) -> Indices:
    """Return each record's allocation: itself, or for a free the one just before at its address, or else -1."""
    order = np.lexsort((address.values, allocator))
    before, after = order[:-1], order[1:]
    paired = allocates[before] & ~allocates[after] & address.known[before] & address.known[after]
    paired &= (address.values[before] == address.values[after]) & (allocator[before] == allocator[after])
    allocation = np.where(allocates, np.arange(len(allocates)), -1)
    allocation[after[paired]] = before[paired]
    return allocation


def _allocator_totals(events: Events, rows: Vector, firsts: Vector) -> dict[str, Maybe]:
    """Return the most that the allocator held, and could hold, in each group of `rows` that `firsts` begin.

    A TPU reserves the memory of its program apart from the heap, and that is often the larger part.
    """
    keys = ("bytes_allocated", "bytes_reserved", "bytes_available")
    heap, reserved, free = (events.stats.integers(key, rows) for key in keys)
    in_use = heap.values + reserved.values
    totals = {
        "allocator_in_use_bytes": np.where(heap.known, in_use, -1),
        "capacity_bytes": np.where(heap.known & free.known & (free.values >= 0), in_use + free.values, -1),
    }
    most = {column: np.maximum.reduceat(values, firsts) for column, values in totals.items()}
    return {column: Maybe(values, values >= 0) for column, values in most.items()}


def _allocators(events: Events, nodes: Nodes, rows: Vector) -> tuple[Vocabulary, Vector]:
    """Return the allocator of each of `rows`, and move those rows to the device whose memory it hands out."""
    allocators = Vocabulary()
    names, place = distinct_words(events.stats.words, events.texts("allocator_name", rows))
    allocator = allocators.encode(names)[place]
    index = events.stats.integers("index_on_host", rows)  # all that a TPU's allocator says of itself
    is_unnamed = (allocator == 0) & index.known
    indices, place = np.unique(index.values[is_unnamed], return_inverse=True)
    allocator[is_unnamed] = allocators.encode(f"TPU_{number}" for number in indices)[place]

    devices = nodes.devices.encode(map(device_of_allocator, allocators.words()))
    nodes.device[rows] = devices[allocator]
    return allocators, allocator


def _owners(nodes: Nodes, made: Vector, holding_op: Vector) -> Vector:
    """Return, for each allocation, the row that it is filed under: the op that made it, if on the same device.

    Otherwise it is the event itself, under the op's name, so that an allocator's records never span devices.
    """
    op = holding_op[made]
    same = (op >= 0) & (nodes.device[op] == nodes.device[made])
    nodes.name_after(made[op < 0], "tf_op")
    elsewhere = (op >= 0) & ~same
    nodes.name[made[elsewhere]] = nodes.name[op[elsewhere]]
    return np.where(same, op, made)
