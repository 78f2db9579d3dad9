"""The tables that both traces (StepStats) and profiles (XSpace) fill."""

from tfstats_arrow.schema.inputs import RUN, SOURCE_ID
from tfstats_arrow.schema.table import BOOL, INT, INTS, NAME, TEXTS, Columns, key, our_id, owner, table, their_id

STEP = (INT, "The step number as recorded. It can repeat, and is NULL outside event files and profiles.")
TAG = (NAME, "The tag that it was logged under.")
DEVICE = (NAME, "The physical device: `GPU:0` in a local run, `worker:1/GPU:0` in a cluster.")
_DEVICE_ID = our_id("The row of `devices`.")
_ALLOCATOR = (NAME, "The allocator's name.")

TENSOR_COLUMNS = {
    "dtype": (NAME, "The element type as TensorFlow's Python spells it: `float32`."),
    "is_ref": (BOOL, "Whether it is the `_REF` form of that type."),
    "shape": (INTS, "The dimensions, with -1 for an unknown one. NULL for an unknown rank."),
    "dim_names": (TEXTS, "The names of the dimensions. NULL unless one has a name."),
}
_BUFFER_COLUMNS: Columns = {
    "requested_bytes": (INT, "The size of the whole buffer. Views and aliases repeat it, so a sum overcounts."),
    "allocated_bytes": (INT, "That size after rounding up. NULL if the allocator does not track it."),
    "allocator": _ALLOCATOR,
    "allocation_id": their_id("TensorFlow's id of the buffer. No key: on a CPU it restarts in each op."),
    "has_single_reference": (BOOL, "Whether nothing else refers to the buffer. NULL if untracked."),
    "ptr": (INT, "The buffer's address, as a signed number. Addresses are reused after a free."),
}

STEPS = table(
    "steps",
    "One row for each traced step: a StepStats that lists a device, or a step of a profile.",
    step_id=key(),
    source_id=SOURCE_ID,
    run=RUN,
    step=STEP,
    tag=TAG,
    start_ns=(INT, "When its first row starts. NULL without rows, or if their clocks cannot be the same."),
    dur_ns=(INT, "From that start to the end of its last row."),
    is_outside=(BOOL, "Whether it only collects a profile's events outside every step. Leave it out of statistics."),
    wall_time_ns=(INT, "When its event was logged."),
    session_name=(NAME, "The name in RunMetadata's session_metadata."),
    session_version=(INT, "The version there."),
    queued_ns=(INT, "In a profile, the first part of `dur_ns`, in which earlier steps' work still ran."),
    trailing_ns=(INT, "The last part, in which only background work ran. The step's own time is what both leave."),
    compiles=(BOOL, "In a profile, whether a function was traced or compiled in it."),
    is_inferred=(BOOL, "In a profile, whether it has no marker, and was found from the repeated launch of a program."),
)

DEVICES = table(
    "devices",
    "One row for each track of a step (DeviceStepStats, or a line of a profile). A device can have many tracks.",
    device_id=key(),
    step_id=owner(STEPS),
    track=(NAME, "The device string as written."),
    role=(NAME, "`executor`, `stream`, `all_streams`, `memcpy`, `host` (the host tracer) or `other`."),
    host=(NAME, "The machine, where the file names it."),
    device=DEVICE,
    job=(NAME, "The job's name."),
    replica=(INT, "The replica's number."),
    task=(INT, "The task's number."),
    type=(NAME, "`CPU`, `GPU` and so on."),
    stream=(INT, "The number of a GPU stream."),
)

NODES = table(
    "nodes",
    "One row for each NodeExecStats or event of a profile, duplicates included. For time by op, use `ops`.",
    node_id=key(),
    step_id=owner(STEPS),
    device_id=_DEVICE_ID,
    run=RUN,
    step=STEP,
    tag=TAG,
    device=DEVICE,
    name=(NAME, "The graph node's name. For a row of no node, the name of the kernel or event."),
    op=(NAME, "The op type that ran. NULL where the trace does not tell."),
    kind=(NAME, "`op` (ran on the host), `launch` (of GPU work), `kernel`, `copy`, `transfer` or `runtime`."),
    is_duplicate=(BOOL, "Whether it repeats a row of another track. Exactly one of the twins is unmarked."),
    parent_id=our_id("The row that it ran inside, such as a function call."),
    launch_id=our_id(
        "For a kernel or copy, the row of the op that launched it; without one, the op's first kernel."
        " NULL on that kernel, and on duplicates."
    ),
    start_ns=(INT, "When it was picked up, since the Unix epoch."),
    dur_ns=(INT, "Until its outputs were handled (all_end_rel), as in TensorFlow's timeline."),
    self_ns=(INT, "`dur_ns` less the time in which rows inside it ran. For an op, only other ops count."),
    op_start_rel_ns=(INT, "From `start_ns` to the start of the op's own computation."),
    op_end_rel_ns=(INT, "From `start_ns` to the end of that computation."),
    scheduled_ns=(INT, "When it became ready to run."),
    thread_id=their_id("The tracer's thread id; see `threads`. Executor rows have none."),
    kernel=(NAME, "The name of the GPU kernel, or the kind of copy."),
    transfer_bytes=(INT, "The size of a copy or transfer."),
    raw_name=(NAME, "node_name as written."),
    label=(NAME, "timeline_label as written."),
    event_type_id=our_id("Joins `plane_stats`, where a profile gives stats for all events of this type."),
    temp_bytes=(INT, "Scratch memory. It is already inside `allocations.total_bytes`."),
    persistent_bytes=(INT, "Memory kept between steps. A constant reports it at every execution."),
    persistent_allocation_ids=(INTS, "The ids of those buffers."),
    device_temp_bytes=(INT, "Scratch memory on the device, in old traces."),
    device_persistent_bytes=(INT, "Memory kept on the device, in old traces."),
    device_persistent_allocation_ids=(INTS, "The ids of those buffers."),
)

OUTPUTS = table(
    "outputs",
    "One row for each tensor that a node produced (NodeOutput).",
    node_id=owner(NODES),
    slot=(INT, "Which output of the op it is. A profile does not say."),
    **TENSOR_COLUMNS,
    **_BUFFER_COLUMNS,
)

ALLOCATIONS = table(
    "allocations",
    "One row for each allocator that a node used (AllocatorMemoryUsed).",
    node_id=owner(NODES),
    allocator=_ALLOCATOR,
    total_bytes=(INT, "All that the node allocated, outputs and scratch."),
    peak_bytes=(INT, "The most that the node's own allocations held at once."),
    live_bytes=(INT, "What they still held when it had finished."),
    allocator_in_use_bytes=(
        INT,
        "What the whole allocator held then; in a profile, the most during the node, reservations included."
        " NULL if it does not say.",
    ),
    capacity_bytes=(INT, "The most that the allocator can hold. NULL if it does not say."),
)

ALLOCATION_RECORDS = table(
    "allocation_records",
    "One row for each allocation or free (AllocationRecord). A free is filed under the node that allocated.",
    node_id=owner(NODES),
    allocator=_ALLOCATOR,
    time_ns=(INT, "When it happened."),
    delta_bytes=(INT, "Positive for an allocation, negative for a free."),
)

REFERENCED_TENSORS = table(
    "referenced_tensors",
    "One row for each buffer that a node holds on to.",
    node_id=owner(NODES),
    **_BUFFER_COLUMNS,
)

THREADS = table(
    "threads",
    "One row for each named thread of a track. Join `nodes` on `device_id` and `thread_id`.",
    device_id=_DEVICE_ID,
    step_id=owner(STEPS),
    thread_id=their_id("The tracer's id of the thread."),
    name=(NAME, "Its name."),
)
