"""The tables that only a profile (XSpace) fills."""

from tfstats_arrow.schema.executions import DEVICE, NODES, TENSOR_COLUMNS
from tfstats_arrow.schema.inputs import RUN, SOURCE_ID
from tfstats_arrow.schema.table import BYTES, FLOAT, INT, NAME, our_id, owner, table, their_id

_STAT_COLUMNS = {
    "key": (NAME, "The stat's name."),
    "int_value": (INT, "An integer. An unsigned one of 2^63 or more, such as a hash, reads as negative."),
    "float_value": (FLOAT, "A floating-point number."),
    "text_value": (NAME, "A string, or the string that a reference stands for."),
    "bytes_value": (BYTES, "Bytes, usually a serialised message."),
}

NODE_STATS = table(
    "node_stats",
    "One row for each stat of a profile's event (XStat). At most one value column is filled.",
    node_id=owner(NODES),
    **_STAT_COLUMNS,
)

PLANE_STATS = table(
    "plane_stats",
    "One row for each stat that a profile gives once: for a whole plane, or for all its events of one type.",
    source_id=SOURCE_ID,
    plane=(NAME, "The plane's name, such as `/device:GPU:0`."),
    event_type_id=our_id("Joins the rows of `nodes` that it holds for. NULL for a stat of the plane itself."),
    event_type=(NAME, "The name of those events, as written."),
    **_STAT_COLUMNS,
)

COMPILED_OPS = table(
    "compiled_ops",
    "One row for each row of `ops` that XLA compiled, as the profile tells it. `op_instructions` builds on it.",
    node_id=owner(NODES),
    source_id=our_id("The row of `sources`."),
    run=RUN,
    program=(NAME, "The `label` of its program in `hlo_programs`. NULL if the profile lacks it, or it cannot be told."),
    instruction=(NAME, "XLA's name of the instruction. NULL if the op stands for several, or does not say."),
    program_run_id=their_id("Tells one run of the program from another. JAX gives it on a CPU."),
    device_ordinal=(INT, "Which of XLA's devices ran it, where a CPU acts as several."),
    late_ns=(INT, "The end of its `nodes.dur_ns`, in which its result was ready and later ops held up its end event."),
)

INPUTS = table(
    "inputs",
    "One row for each tensor that an op was given, where a profile records shapes.",
    node_id=owner(NODES),
    slot=(INT, "Which input of the op it is."),
    **{name: TENSOR_COLUMNS[name] for name in ("dtype", "is_ref", "shape")},
)

LOST_STRETCHES = table(
    "lost_stretches",
    "One row for each stretch of a profile in which a device's events were dropped. What it did then is unknown.",
    source_id=SOURCE_ID,
    device=DEVICE,
    start_ns=(INT, "When it began. Where the profiler does not say, that is the end of the device's last kernel."),
    dur_ns=(INT, "Its length; in that case, to the end of the profile."),
)
