"""Turns StepStats into `steps`, `devices`, `threads` and `nodes`."""

from collections.abc import Sequence

import numpy as np

from tfstats_arrow.decode.columns import Codes, Ids, Indices, Rows
from tfstats_arrow.decode.plan import plan_for
from tfstats_arrow.decode.pool import descriptor_of
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.executions import clocks
from tfstats_arrow.formats.executions.launches import assign_kernels
from tfstats_arrow.formats.executions.node_kinds import NodeKind, kind_column
from tfstats_arrow.formats.executions.tracks import Role, Track, parse_tracks
from tfstats_arrow.formats.rows.arrays import Maybe, nonzero, text, to_arrow
from tfstats_arrow.formats.rows.groups import firsts, group_ids, look_up, ranks
from tfstats_arrow.formats.rows.output import Origin, Output, Report, Values, origin_columns, reporter
from tfstats_arrow.formats.traces.calls import find_parents, self_times
from tfstats_arrow.formats.traces.memory import add_memory_tables, memory_stats_columns
from tfstats_arrow.formats.traces.trace_rows import TraceRows
from tfstats_arrow.schema.executions import DEVICES, NODES, STEPS, THREADS

PLAN = plan_for(descriptor_of("StepStats"))
NO_TIMINGS = Problem(
    "no_timings",
    "a trace has no timings. TensorFlow 2 writes them to the profiler's .xplane.pb, under plugins/profile",
    severity="note",
)


def find_launches(trace: TraceRows) -> Indices:
    """Return, for each row, the row that launched it, or -1."""
    launch = np.full(len(trace.kind), -1)
    counted = ~trace.is_duplicate & (trace.name != 0)
    # The oldest tracer files every GPU's work under GPU:0, so the device is only the first thing tried.
    attempts = [(NodeKind.LAUNCH, [trace.device]), (NodeKind.LAUNCH, []), (NodeKind.OP, [])]
    for kind in (NodeKind.KERNEL, NodeKind.COPY):
        for host_kind, more_keys in attempts:
            launched = np.flatnonzero(counted & (trace.kind == kind) & (launch < 0))
            hosts = np.flatnonzero(counted & (trace.kind == host_kind)) if len(launched) else launched
            if len(hosts):
                rows = np.concatenate([hosts, launched])
                node = group_ids(*(key[rows] for key in (trace.step, trace.name, *more_keys)))
                found = assign_kernels(node, trace.start[rows], len(hosts))
                launch[launched] = np.where(found >= 0, hosts[found], -1)
    return launch


def mark_stream_twins(trace: TraceRows) -> tuple[Indices, Indices]:
    """Mark the rows that `stream:all` and `/memcpy` repeat. Return the streams' rows, and each one's original."""
    rows = np.flatnonzero(trace.role <= Role.ALL_STREAMS)
    role = trace.role[rows]
    alike = group_ids(*(key[rows] for key in (trace.step, trace.device, trace.name, trace.start, trace.dur)))
    # Two kernels can look alike. Then each has a twin of its own: the nth on one track, the nth on another.
    twins = group_ids(alike, ranks(alike * len(Role) + role))
    originals = rows[firsts(twins, role)]
    trace.is_duplicate[rows] = originals != rows
    # A copy can sit on a compute stream under its op's name, and only its twin gives it away.
    trace.kind[rows[np.isin(twins, twins[trace.kind[rows] == NodeKind.COPY])]] = NodeKind.COPY
    trace.size.known[rows] &= trace.kind[rows] == NodeKind.COPY
    return rows, originals


def mark_host_twins(trace: TraceRows) -> None:
    """Mark the rows of `/host:CPU` that repeat an executor's row as duplicates."""
    host = np.flatnonzero((trace.role == Role.HOST) & (trace.op != 0))
    if not len(host):
        return
    executor = np.flatnonzero((trace.role == Role.EXECUTOR) & (trace.kind != NodeKind.TRANSFER))
    # The two tracks time a node differently, so its executions pair up by their order.
    rows = np.concatenate([host, executor])
    node = group_ids(trace.step[rows], trace.name[rows])
    node_on_track = node * len(Role) + trace.role[rows]
    execution = group_ids(node, ranks(node_on_track, trace.start[rows]))
    twin = look_up(execution[len(host) :], execution[: len(host)])
    paired, alone = host[twin >= 0], host[twin < 0]
    trace.is_duplicate[paired] = True
    trace.kind[paired] = trace.kind[executor[twin[twin >= 0]]]
    # The host tracer records the whole process, so an op that this step's executors do not list is another session's.
    trace.kind[alone[np.isin(trace.step[alone], trace.step[executor])]] = NodeKind.RUNTIME


def flatten_steps(steps: Rows, origins: Sequence[Origin], out: Output) -> None:
    devices = steps.entries("dev_stats")
    nodes = devices.entries("node_stats")
    tracks = parse_tracks(devices.text("device").to_pylist(), devices.parent.tolist())
    device_ids = _add_devices(devices, tracks, origins, out)
    node_ids = out.new_ids("node_id", len(nodes))
    step = np.repeat(devices.parent, nodes.counts)
    report = reporter(out, origins, step)

    times = clocks.read_times(nodes, report)
    bounds = nodes.offsets[devices.offsets]
    for empty in np.flatnonzero(np.diff(bounds) == 0).tolist():
        out.report(origins[empty], NO_TIMINGS)
    start, dur = clocks.step_spans(times, bounds, report)
    out.add(STEPS, **origin_columns(STEPS, origins, np.arange(len(steps))), start_ns=start, dur_ns=dur)

    trace = TraceRows(nodes, tracks, step, times.start.values, times.dur.values)
    mark_host_twins(trace)
    links = _link_gpu_rows(trace, node_ids, report) if (trace.role <= Role.ALL_STREAMS).any() else {}
    dur_ns = self_ns = to_arrow(times.dur)
    if (parents := find_parents(trace, times.scheduled)) is not None:
        links["parent_id"] = Maybe(node_ids[parents], parents >= 0)
        self_ns = to_arrow(Maybe(self_times(trace.start, trace.dur, parents), times.dur.known))
    _note_joined_steps(trace, parents, devices["device"], report)
    timed_op = (trace.role != Role.HOST) | (times.op_end.values > 0)  # the host tracer leaves these at 0
    timed_op &= np.array([origin.has_op_times for origin in origins])[step]

    out.add(
        NODES,
        node_id=node_ids,
        device_id=np.repeat(device_ids, nodes.counts),
        **origin_columns(NODES, origins, step),
        device=trace.devices.column(trace.device),
        name=trace.names.column(trace.name),
        op=trace.ops.column(trace.op),
        kind=kind_column(trace.kind),
        is_duplicate=trace.is_duplicate,
        **links,
        start_ns=times.start,
        dur_ns=dur_ns,
        self_ns=self_ns,
        op_start_rel_ns=Maybe(times.op_start.values, times.op_start.known & timed_op),
        op_end_rel_ns=Maybe(times.op_end.values, times.op_end.known & timed_op),
        scheduled_ns=times.scheduled,
        thread_id=nonzero(nodes["thread_id"]),
        kernel=trace.kernels.column(trace.kernel),
        transfer_bytes=trace.size,
        raw_name=text(nodes, "node_name"),
        label=text(nodes, "timeline_label"),
        **memory_stats_columns(nodes),
    )
    add_memory_tables(nodes, node_ids, report, out)


def _add_devices(devices: Rows, tracks: list[Track], origins: Sequence[Origin], out: Output) -> Ids:
    device_ids = out.new_ids("device_id", len(devices))
    out.add(
        DEVICES,
        device_id=device_ids,
        **origin_columns(DEVICES, origins, devices.parent),
        track=text(devices, "device"),
        role=[track.role.name.lower() for track in tracks],
        **{
            name: [getattr(track, name) for track in tracks]
            for name in ("device", "job", "replica", "task", "type", "stream")
        },
    )
    threads = devices.entries("thread_names")
    kept = threads.map_entries()
    out.add(
        THREADS,
        device_id=device_ids[threads.parent[kept]],
        **origin_columns(THREADS, origins, devices.parent[threads.parent[kept]]),
        thread_id=threads["key"][kept],
        name=text(threads, "value").take(kept),
    )
    return device_ids


def _note_joined_steps(trace: TraceRows, parents: Indices | None, track_names: Codes, report: Report) -> None:
    """Add a note for each step that holds several runs of a graph, which its repeated `_SOURCE` gives away.

    That happens because messages that are written one after another merge into one.
    """
    runs = np.flatnonzero(trace.names.has(trace.name, ["_SOURCE"]))
    runs = runs[trace.role[runs] == Role.EXECUTOR]
    if parents is not None:
        runs = runs[parents[runs] < 0]
    tracks = group_ids(trace.step[runs], track_names[trace.track[runs]])
    message = "a step holds several runs of a graph, as when traces are appended or merged; its length spans them all"
    report(runs[np.bincount(tracks)[tracks] > 1], Problem("steps_joined", message, severity="note"))


def _link_gpu_rows(trace: TraceRows, node_ids: Ids, report: Report) -> dict[str, Values]:
    rows, originals = mark_stream_twins(trace)
    launch = find_launches(trace)
    launcher = launch[originals]
    moved = (launcher >= 0) & (trace.kind[launcher] == NodeKind.LAUNCH) & (trace.device[launcher] != trace.device[rows])
    trace.device[rows[moved]] = trace.device[launcher[moved]]
    message = "the GPU tracer's tracks do not name the device that ran some kernels; it is taken from their launch"
    report(rows[moved], Problem("device_repaired", message, severity="note"))
    return {"launch_id": Maybe(node_ids[launch], launch >= 0)}
