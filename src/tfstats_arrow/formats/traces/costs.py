"""Turns CostGraphDef into the four cost tables."""

from collections.abc import Sequence

import numpy as np

from tfstats_arrow.decode.columns import Ids, Mask, Rows, Vector
from tfstats_arrow.decode.plan import plan_for
from tfstats_arrow.decode.pool import descriptor_of
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.executions.clocks import from_micros, out_of_range
from tfstats_arrow.formats.executions.tracks import parse_track
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary, nonzero, spread, text
from tfstats_arrow.formats.rows.groups import look_up
from tfstats_arrow.formats.rows.output import Origin, Output, Report, origin_columns, reporter
from tfstats_arrow.formats.tensors.dtypes import tensor_columns
from tfstats_arrow.formats.traces.tables import COST_EDGES, COST_NODES, COST_OUTPUTS, COST_TOTALS
from tfstats_arrow.schema.table import NAME

PLAN = plan_for(descriptor_of("CostGraphDef"))


def flatten_costs(graphs: Rows, origins: Sequence[Origin], out: Output) -> None:
    nodes = graphs.entries("node")
    graph_ids, node_ids = out.new_ids("cost_graph_id", len(graphs)), out.new_ids("cost_node_id", len(nodes))
    report = reporter(out, origins, nodes.parent)

    is_source = Vocabulary(nodes.text("name").dictionary.to_pylist()).has(nodes["name"], ["_SOURCE"])
    partition = np.cumsum(is_source | (nodes.position() == 0))
    has_estimate = (nodes["compute_time"] != 0) | (nodes["memory_time"] != 0)
    estimated = np.isin(nodes.parent, nodes.parent[has_estimate])

    def time(field: str, written: Mask | bool = True) -> Maybe:
        values, fits = from_micros(nodes[field])
        report(~fits, out_of_range(field))
        return Maybe(values, fits & written)

    devices = [parse_track(device).device for device in nodes.text("device").dictionary.to_pylist()]
    out.add(
        COST_NODES,
        cost_node_id=node_ids,
        cost_graph_id=graph_ids[nodes.parent],
        **origin_columns(COST_NODES, origins, nodes.parent),
        partition_index=partition - partition[nodes.offsets[nodes.parent]],
        local_id=nodes["id"],
        name=text(nodes, "name"),
        device=spread(devices, nodes["device"], NAME),
        raw_device=text(nodes, "device"),
        compute_cost_ns=time("compute_cost"),
        compute_time_ns=time("compute_time", estimated),
        memory_time_ns=time("memory_time", estimated),
        is_inaccurate=nodes["inaccurate"],
        is_final=nodes["is_final"],
        temp_bytes=nodes["temporary_memory_size"],
        persistent_bytes=nodes["persistent_memory_size"],
        host_temp_bytes=nonzero(nodes["host_temp_memory_size"]),
        device_temp_bytes=nonzero(nodes["device_temp_memory_size"]),
        device_persistent_bytes=nonzero(nodes["device_persistent_memory_size"]),
    )
    _add_edges(nodes, node_ids, partition, report, out)

    outputs = nodes.entries("output_info")
    out.add(
        COST_OUTPUTS,
        cost_node_id=node_ids[outputs.parent],
        slot=outputs.position(),
        **tensor_columns(outputs),
        size_bytes=Maybe(outputs["size"], outputs["size"] != -1),
        alias_input_slot=Maybe(outputs["alias_input_port"], outputs["alias_input_port"] != -1),
    )
    totals = graphs.entries("cost")
    out.add(
        COST_TOTALS,
        cost_graph_id=graph_ids[totals.parent],
        **origin_columns(COST_TOTALS, origins, totals.parent),
        dimension=text(totals, "dimension"),
        cost=totals["cost"],
    )


def _add_edges(nodes: Rows, node_ids: Ids, partition: Vector, report: Report, out: Output) -> None:
    data, control = nodes.entries("input_info"), nodes.entries("control_input")
    order = np.argsort(np.concatenate([data.parent, control.parent]), kind="stable")

    def merged(of_data: Vector, of_control: Vector | None = None) -> Vector:
        both = np.concatenate([of_data, np.full(len(control), -1) if of_control is None else of_control])
        in_order: Vector = both[order]
        return in_order

    dst, local_id = merged(data.parent, control.parent), merged(data["preceding_node"], control[""])
    src_slot = merged(data["preceding_port"])

    # Ids can restart in each partition. Without a `_SOURCE` to split at, the device tells them apart.
    src = np.full(len(dst), -1)
    for scope in (partition, np.unique(partition << 32 | nodes["device"], return_inverse=True)[1]):
        if len(edges := np.flatnonzero(src < 0)):
            src[edges] = look_up((scope << 32) + nodes["id"], (scope[dst[edges]] << 32) + local_id[edges])
    message = "an input's id in the cost graph names no node, or several; the edge's src_id is NULL"
    report(dst[src < 0], Problem("unresolved_input", message, severity="note"))

    out.add(
        COST_EDGES,
        src_id=Maybe(node_ids[src], src >= 0),
        dst_id=node_ids[dst],
        is_control=src_slot == -1,
        src_slot=Maybe(src_slot, src_slot != -1),
        dst_slot=Maybe(merged(data.position()), src_slot != -1),
        src_local_id=local_id,
    )
