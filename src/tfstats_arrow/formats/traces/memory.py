"""Makes the rows for what a trace's nodes produced, allocated and held on to."""

import numpy as np

from tfstats_arrow.decode.columns import Ids, Mask, Rows
from tfstats_arrow.formats.executions.clocks import from_micros, out_of_range
from tfstats_arrow.formats.rows.arrays import Maybe, lists, names, nonzero, taken, text, to_arrow
from tfstats_arrow.formats.rows.output import Output, Report, Values
from tfstats_arrow.formats.tensors.dtypes import tensor_columns
from tfstats_arrow.schema.executions import ALLOCATION_RECORDS, ALLOCATIONS, OUTPUTS, REFERENCED_TENSORS


def memory_stats_columns(nodes: Rows) -> dict[str, Values]:
    present = nodes["memory_stats"]
    ids = nodes.entries("memory_stats.persistent_tensor_alloc_ids")
    device_ids = nodes.entries("memory_stats.device_persistent_tensor_alloc_ids")
    return {
        "temp_bytes": Maybe(nodes["memory_stats.temp_memory_size"], present),
        "persistent_bytes": Maybe(nodes["memory_stats.persistent_memory_size"], present),
        "persistent_allocation_ids": lists(ids.offsets, to_arrow(ids[""]), present),
        # No longer written, so a zero says nothing.
        "device_temp_bytes": nonzero(nodes["memory_stats.device_temp_memory_size"]),
        "device_persistent_bytes": nonzero(nodes["memory_stats.device_persistent_memory_size"]),
        "device_persistent_allocation_ids": lists(device_ids.offsets, to_arrow(device_ids[""]), device_ids.counts > 0),
    }


def add_memory_tables(nodes: Rows, node_ids: Ids, report: Report, out: Output) -> None:
    outputs = nodes.entries("output")
    buffer = "tensor_description.allocation_description"
    out.add(
        OUTPUTS,
        node_id=taken(node_ids, outputs.parent),
        slot=outputs["slot"],
        **tensor_columns(outputs, "tensor_description."),
        **_buffer_columns(outputs, f"{buffer}.", outputs[buffer]),
    )

    held = nodes.entries("referenced_tensor")
    out.add(REFERENCED_TENSORS, node_id=node_ids[held.parent], **_buffer_columns(held, "", np.ones(len(held), bool)))

    used = nodes.entries("memory")
    out.add(
        ALLOCATIONS,
        node_id=taken(node_ids, used.parent),
        allocator=text(used, "allocator_name"),
        total_bytes=used["total_bytes"],
        peak_bytes=used["peak_bytes"],
        live_bytes=used["live_bytes"],
        allocator_in_use_bytes=nonzero(used["allocator_bytes_in_use"]),
    )

    records = used.entries("allocation_records")
    node = used.parent.take(records.parent)
    time = from_micros(records["alloc_micros"])
    report(node[~time.known], out_of_range("alloc_micros"))
    out.add(
        ALLOCATION_RECORDS,
        node_id=taken(node_ids, node),
        allocator=names(used["allocator_name"].take(records.parent), used.text("allocator_name").dictionary),
        time_ns=time,
        delta_bytes=records["alloc_bytes"],
    )


def _buffer_columns(rows: Rows, prefix: str, present: Mask) -> dict[str, Values]:
    """Return the columns of an AllocationDescription. Zeros from an allocator that tracks no sizes become NULL."""
    allocated, single = rows[f"{prefix}allocated_bytes"], rows[f"{prefix}has_single_reference"]
    return {
        "requested_bytes": Maybe(rows[f"{prefix}requested_bytes"], present),
        "allocated_bytes": nonzero(allocated),
        "allocator": text(rows, f"{prefix}allocator_name"),
        "allocation_id": nonzero(rows[f"{prefix}allocation_id"]),
        "has_single_reference": Maybe(single, single | (allocated != 0)),
        "ptr": nonzero(rows[f"{prefix}ptr"]),
    }
