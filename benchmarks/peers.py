"""What people use instead: each takes serialised StepStats, and gives flat Arrow tables of every field."""

import ptars
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.messages import StepStats

PTARS_BATCH_STEPS = 16  # its fastest


def with_ptars(messages: list[bytes]) -> dict[str, pa.Table]:
    handler = ptars.HandlerPool([StepStats.DESCRIPTOR.file]).get_for_message(StepStats.DESCRIPTOR)
    parts: dict[str, list[pa.Table]] = {}

    def add(name: str, lists: pa.Array, children: dict[str, str]) -> None:
        table = pa.Table.from_struct_array(lists.flatten())
        for field, child in children.items():
            add(child, table[field].chunk(0), nested.get(child, {}))
        table = table.drop_columns(list(children)).append_column("parent", pc.list_parent_indices(lists))
        while any(pa.types.is_struct(kind) for kind in table.schema.types):
            table = table.flatten()
        parts.setdefault(name, []).append(table)

    nested = {
        "nodes": {"output": "outputs", "memory": "allocations", "referenced_tensor": "referenced_tensors"},
        "allocations": {"allocation_records": "allocation_records"},
    }
    for first in range(0, len(messages), PTARS_BATCH_STEPS):
        batch = handler.list_to_record_batch(messages[first : first + PTARS_BATCH_STEPS])
        add("devices", batch["dev_stats"], {"node_stats": "nodes"})
    return {name: pa.concat_tables(tables) for name, tables in parts.items()}


def with_a_loop(messages: list[bytes]) -> dict[str, pa.Table]:
    """Tuned: a tuple a row, bound methods, each sub-message fetched once, and Arrow arrays after each step."""
    parts: dict[str, list[pa.Table]] = {}
    node_id = 0
    for step, message in enumerate(messages):
        rows = {name: [] for name in ("nodes", "outputs", "allocations", "allocation_records", "referenced_tensors")}
        add_node, add_output, add_allocation, add_record, add_held = (found.append for found in rows.values())
        for track in StepStats.FromString(message).dev_stats:
            device = track.device
            for n in track.node_stats:
                node_id += 1
                s = n.memory_stats
                add_node((
                    node_id, step, device, n.node_name, n.timeline_label, n.thread_id,
                    n.all_start_micros, n.op_start_rel_micros, n.op_end_rel_micros, n.all_end_rel_micros,
                    n.all_start_nanos, n.op_start_rel_nanos, n.op_end_rel_nanos, n.all_end_rel_nanos,
                    n.scheduled_micros, n.scheduled_nanos, s.temp_memory_size, s.persistent_memory_size,
                    s.device_temp_memory_size, s.device_persistent_memory_size,
                    s.persistent_tensor_alloc_ids[:], s.device_persistent_tensor_alloc_ids[:],
                ))  # fmt: skip
                for output in n.output:
                    tensor = output.tensor_description
                    shape = [dim.size for dim in tensor.shape.dim]
                    add_output((node_id, output.slot, tensor.dtype, shape, *_buffer(tensor.allocation_description)))
                for m in n.memory:
                    allocator = m.allocator_name
                    add_allocation((
                        node_id, allocator, m.total_bytes, m.peak_bytes, m.live_bytes, m.allocator_bytes_in_use
                    ))  # fmt: skip
                    for record in m.allocation_records:
                        add_record((node_id, allocator, record.alloc_micros, record.alloc_bytes))
                for held in n.referenced_tensor:
                    add_held((node_id, *_buffer(held)))
        for name, found in rows.items():
            if found:
                columns = {str(index): column for index, column in enumerate(zip(*found, strict=True))}
                parts.setdefault(name, []).append(pa.table(columns))
    return {name: pa.concat_tables(tables, promote_options="default") for name, tables in parts.items()}


def _buffer(a) -> tuple:
    return a.requested_bytes, a.allocated_bytes, a.allocator_name, a.allocation_id, a.has_single_reference, a.ptr
