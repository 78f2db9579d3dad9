"""Turns one XSpace into its rows in every table."""

from functools import partial

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Indices, Rows, Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.executions.node_kinds import NodeKind
from tfstats_arrow.formats.format import Context
from tfstats_arrow.formats.rows.arrays import spread, to_arrow
from tfstats_arrow.formats.rows.groups import climb
from tfstats_arrow.formats.rows.output import Origin, Output, origin_columns
from tfstats_arrow.formats.rows.parts import constant, gather
from tfstats_arrow.formats.xspace.causes import find_causes
from tfstats_arrow.formats.xspace.classify import Nodes
from tfstats_arrow.formats.xspace.compiled import add_compiled_ops, extend_until_ready
from tfstats_arrow.formats.xspace.device_clocks import compare_durations, correct_clocks, pair_device_steps
from tfstats_arrow.formats.xspace.events import Events, NodeIds
from tfstats_arrow.formats.xspace.hosts import Naming
from tfstats_arrow.formats.xspace.ids import distinct_words
from tfstats_arrow.formats.xspace.launches import tie_launches, tie_to_first_kernels
from tfstats_arrow.formats.xspace.lines import Shows
from tfstats_arrow.formats.xspace.loops import infer_markers
from tfstats_arrow.formats.xspace.losses import (
    DROPPED_WARNING,
    find_lost_stretches,
    mark_untraced_launches,
    profiler_errors,
    report_missing_kernels,
)
from tfstats_arrow.formats.xspace.markers import StepName, find_markers
from tfstats_arrow.formats.xspace.memory import add_memory_tables
from tfstats_arrow.formats.xspace.nesting import nest
from tfstats_arrow.formats.xspace.node_rows import Places, StepColumns, add_node_stats, add_nodes, add_plane_stats
from tfstats_arrow.formats.xspace.programs import Programs
from tfstats_arrow.formats.xspace.shapes import add_inputs
from tfstats_arrow.formats.xspace.steps import compiling_steps, find_steps, step_times
from tfstats_arrow.formats.xspace.tables import LOST_STRETCHES
from tfstats_arrow.schema.executions import STEPS
from tfstats_arrow.schema.table import INT, NAME

_RUNS_XLA = ("BlockUntilReady", "ThunkExecutor::Execute", "ThunkExecutor::Execute (wait for completion)")
_NO_EVENTS = Problem("no_timings", "the profile has no events: nothing ran while it was recorded", severity="note")


def mark_eager_ops(events: Events, nodes: Nodes, parent: Vector, cause: Vector) -> None:
    """Turn each `EagerKernelExecute` into the op that it ran, unless that op has an event of its own."""
    rows = np.flatnonzero(events.named("EagerKernelExecute") & (parent >= 0))
    if not len(rows):
        return
    call = parent[parent[rows]]  # EagerExecute, which holds EagerLocalExecute
    op_code, is_function = events.texts("eager_op", call), events.stats.integers("is_func", call)
    runs_op = (call >= 0) & (op_code != 0) & is_function.known & (is_function.values == 0)
    rows = rows[runs_op]
    ops, place = distinct_words(events.stats.words, op_code[runs_op])
    stands_for = np.zeros(len(events), np.int32)
    stands_for[rows] = nodes.ops.encode(ops)[place]

    # An op's own event can be on another thread, so follow its causes back to the call.
    if len(traced := np.flatnonzero(nodes.ops.has(nodes.op, ops))):
        caller = climb(np.where(cause >= 0, cause, parent), stands_for != 0)[traced]
        stands_for[caller[stands_for[caller] == nodes.op[traced]]] = 0
    is_untraced = stands_for[rows] != 0
    rows = rows[is_untraced]
    nodes.kind[rows] = NodeKind.OP
    nodes.op[rows] = stands_for[rows]
    nodes.name[rows] = nodes.names.encode(ops)[place[is_untraced]]


def place_on_virtual_devices(events: Events, nodes: Nodes) -> None:
    """Move each of XLA's ops on a CPU to the device that it served, where that CPU acts as several."""
    ordinal = events.stats.integers("device_ordinal")
    if not ordinal.known.any() or (events.shows == Shows.STREAM).any():
        return
    rows = np.flatnonzero((ordinal.values > 0) & (nodes.instruction != 0) & (nodes.kind == NodeKind.OP))
    if len(rows):
        numbers, place = np.unique(ordinal.values[rows], return_inverse=True)
        nodes.device = nodes.device.astype(np.int32)
        nodes.device[rows] = nodes.devices.encode(f"CPU:{number}" for number in numbers.tolist())[place]


def flatten_profile(space: Rows, events: Events, origin: Origin, context: Context, naming: Naming) -> None:
    """Add the rows of one profile. `space` is its XSpace, decoded without the events."""
    out = context.out
    for problem in profiler_errors(space.entries("errors").text().to_pylist(), events):
        out.report(origin, problem)
    warnings = space.entries("warnings").text().to_pylist()
    for message in warnings:
        out.report(origin, Problem("profiler_warning", f"the profiler warned: {message}", severity="note"))
    node_ids = partial(np.add, out.new_id("node_id", len(events)), dtype=np.int64)
    add_node_stats(events, node_ids, out)  # first, so that an export writes them meanwhile
    type_ids = add_plane_stats(space.entries("planes"), events, origin, out)
    programs = Programs(events)
    for label, proto in programs.protos.items():
        context.hand_on("profiled_hlo", proto, origin._replace(tag=label))
    if not len(events):
        events.complain(_NO_EVENTS)
        return

    nodes, places, steps = _place_events(events, programs, node_ids, origin, out)
    lost = find_lost_stretches(events, nodes, gpus_dropped=any(DROPPED_WARNING in message for message in warnings))
    stretches = [
        {"device": naming.qualified(device), "start_ns": start, "dur_ns": end - start} for device, start, end in lost
    ]
    out.add_records(LOST_STRETCHES, stretches, source_id=[origin.source_id] * len(lost))
    events.stats.clear()
    add_nodes(events, nodes, places, steps, type_ids, node_ids, naming, out)


def _place_events(
    events: Events, programs: Programs, node_ids: NodeIds, origin: Origin, out: Output
) -> tuple[Nodes, Places, StepColumns]:
    """Work out what each event is and where it belongs, and add the rows that follow from that."""
    parent, covered = nest(events, (events.shows != Shows.STREAM) & (events.shows != Shows.ASYNC))
    nodes = Nodes(events, programs, has_children=covered > 0)
    cause = find_causes(events, is_instruction=nodes.instruction != 0)
    mark_eager_ops(events, nodes, parent, cause)
    place_on_virtual_devices(events, nodes)
    is_op = nodes.kind == NodeKind.OP
    # The runtime's events inside an op, such as ParallelFor, are that op at work, unless they run its XLA program.
    np.copyto(covered, nest(events, is_op | events.named(*_RUNS_XLA))[1], where=is_op)

    late = extend_until_ready(events, nodes, cause)
    markers = find_markers(events)
    pair_device_steps(events, markers, cause)
    correct_clocks(events, cause)
    compare_durations(events, nodes)
    if not markers.names:
        markers = infer_markers(events, nodes, programs, parent, cause) or markers
    steps = find_steps(events, markers, parent, cause, is_op)
    columns = _step_columns(steps.names, origin, out)
    is_inferred = np.array([markers.are_inferred and not name.is_outside for name in steps.names])
    times = step_times(events, markers, steps, is_op)
    out.add(STEPS, **columns, **times, compiles=compiling_steps(events, steps), is_inferred=is_inferred)

    launch = _place_on_devices(events, nodes, parent, cause, steps.of_event, node_ids, out)
    add_inputs(events, is_op | ((nodes.kind == NodeKind.KERNEL) & (launch < 0)), node_ids, out)
    add_compiled_ops(events, nodes, launch, late, node_ids, origin, out)
    return nodes, Places(steps.of_event, parent, launch, covered, late), columns


def _place_on_devices(
    events: Events, nodes: Nodes, parent: Indices, cause: Indices, step: Indices, node_ids: NodeIds, out: Output
) -> Indices:
    """Move ops and allocations to the devices that they served. Return each event's launch, or -1."""
    launch = constant(len(events), -1, np.int32)
    is_op, allocates = nodes.kind == NodeKind.OP, events.named("MemoryAllocation").any()
    has_streams = (events.shows == Shows.STREAM).any()
    if not has_streams:
        report_missing_kernels(events)
    if allocates or has_streams:
        holding_op = climb(parent, is_op)
        holding_op[~gather(is_op, holding_op)] = -1
        if has_streams:
            launch = tie_launches(events, nodes, cause, holding_op, step)
            tie_to_first_kernels(events, nodes, parent, cause, step, launch)
        else:
            mark_untraced_launches(events, nodes, parent, holding_op)
        if allocates:
            add_memory_tables(events, nodes, holding_op, node_ids, out)
    return launch


def _step_columns(steps: list[StepName], origin: Origin, out: Output) -> StepColumns:
    numbers, tags, outside = zip(*steps, strict=True)
    rows = np.arange(len(steps))
    return origin_columns(STEPS, [origin], np.zeros_like(rows)) | {
        "step_id": to_arrow(out.new_ids("step_id", len(steps))),
        "step": pa.array(numbers, INT),
        "tag": spread(tags, rows, NAME),
        "is_outside": pa.array(outside),
    }
