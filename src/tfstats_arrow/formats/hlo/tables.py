"""The tables of XLA's programs."""

import pyarrow as pa

from tfstats_arrow.schema.inputs import RUN, SOURCE_ID
from tfstats_arrow.schema.table import BOOL, INT, INTS, NAME, TEXT, TEXTS, key, our_id, owner, table

HLO_PROGRAMS = table(
    "hlo_programs",
    "One row for each program that XLA compiled, in a profile or a dump. A profile also lists some that it never ran.",
    program_id=key(),
    source_id=SOURCE_ID,
    run=RUN,
    name=(NAME, "Its name, such as `jit_train_step`, without TensorFlow's trace counter. Recompilations share it."),
    label=(TEXT, "Its name as written. In a profile, XLA's id of it follows in parentheses."),
    parameter_shapes=(TEXTS, "The type and shape of each argument, such as `float32[16,96]`."),
    parameter_names=(TEXTS, "The name of each: the one in the user's code, where the framework passes that on."),
    num_instructions=(INT, "Its rows in `hlo_instructions`."),
    flops=(INT, "The operations of one run, with every trip of its loops. NULL if any part or trip count is unknown."),
    accessed_bytes=(INT, "The bytes that one run reads and writes. NULL if a trip count is unknown."),
    single_trip_flops=(INT, "Its known operations with each loop counted once, as in JAX's `cost_analysis()`."),
    single_trip_bytes=(INT, "Its bytes, counted so."),
    single_trip_transcendentals=(INT, "Its transcendental functions, counted so."),
    peak_bytes=(INT, "The most that its buffers hold at once on the device, arguments included. NULL without buffers."),
    reserved_bytes=(INT, "What XLA reserves for them, which includes the gaps between temporaries."),
)

HLO_INSTRUCTIONS = table(
    "hlo_instructions",
    "One row for each instruction of a program. A fusion's, loop's or call's costs include those of the rows in it.",
    instruction_id=key(),
    program_id=owner(HLO_PROGRAMS),
    run=RUN,
    name=(TEXT, "XLA's name of it, such as `fusion.3`."),
    opcode=(NAME, "What it does: `dot`, `fusion`, `while`, `custom-call` and so on."),
    detail=(NAME, "The kind of a fusion, or the target of a custom call."),
    family=(NAME, "`matmul` or `convolution` if it is one or is fused with one, or else `elementwise` if it computes."),
    dtype=(NAME, "The result's element type, such as `float32`, or `tuple`."),
    shape=(INTS, "The result's dimensions. NULL for a tuple."),
    result_bytes=(INT, "The size of the result, with all the members of a tuple."),
    computation=(NAME, "The computation that it is part of."),
    caller_id=our_id("The instruction that runs that computation, such as a loop. NULL at the program's top level."),
    fusion_id=our_id("The fusion that it is a member of. A member has no events of its own."),
    role=(NAME, "Where it is: `entry`, a loop's `body` or `condition`, `branch`, `called`, `fused` or `applied`."),
    is_root=(BOOL, "Whether it gives its computation's result."),
    parameter_number=(INT, "For a parameter, which operand of the caller, or argument of the program, it is."),
    trip_count=(INT, "For a loop, its trips, if XLA knows them."),
    executions=(INT, "How often it runs in one run of the program. NULL where that depends on the data."),
    op_name=(NAME, "The framework's name of it, with its scopes. In JAX, `transpose(` marks the backward pass."),
    op_type=(NAME, "TensorFlow's op type."),
    source_file=(NAME, "The innermost file of its call stack that is no installed library's; failing that, any."),
    source_line=(INT, "The line there. A fusion has that of its product, if it holds one."),
    source_function=(NAME, "The function there."),
    innermost_file=(NAME, "The innermost file of its call stack, even if that is a library's."),
    innermost_line=(INT, "The line there."),
    flops=(INT, "The operations of one execution, by XLA's rules; a multiply-add is 2. NULL if unknown."),
    transcendentals=(INT, "Its exponentials, logarithms, roots and the like, which are not in `flops`."),
    accessed_bytes=(INT, "What one execution reads and writes. A fusion counts only what enters and leaves it."),
    is_donated=(BOOL, "For an argument of the program, whether it is donated, so that an output may take its memory."),
    num_copies=(
        INT,
        "For an argument of a sharded program, on how many devices each part of it lies, if that is known.",
    ),
    padding_bytes=(INT, "What a TPU adds to `result_bytes`, as it rounds the innermost dimensions up to its tiles."),
    product_flops=(INT, "The part of `flops` in products, convolutions and attention. NULL if it may hide some."),
    recomputed_flops=(INT, "The part of `product_flops` that repeats earlier work, as under `jax.checkpoint`."),
    operand_bits=(INT, "For a product, the width of the numbers that it multiplies. A fusion has its largest one's."),
)

HLO_COLLECTIVES = table(
    "hlo_collectives",
    "One row for each collective of a program. An asynchronous pair counts once. It needs no run: a dump will do.",
    instruction_id=our_id("The row of `hlo_instructions`. Of a pair, the start."),
    program_id=owner(HLO_PROGRAMS),
    run=RUN,
    name=(TEXT, "The name under which it runs: its own, or that of the fusion or the start that holds it."),
    opcode=(NAME, "What it does, such as `all-reduce`, without `-start`."),
    payload_bytes=(
        INT,
        "The array on one device: an all-gather's result, and else the operands. Ragged ones move less.",
    ),
    executions=(INT, "How often it runs in one run of the program. NULL where that depends on the data."),
    group_size=(INT, "The devices that take part together. For a permute, those of its longest ring or chain."),
    num_groups=(INT, "How many such groups there are."),
    groups=(
        pa.list_(INTS),
        "Each one's devices, counted from 0 in the order of their ids. Text has only their places in the mesh.",
    ),
    mesh_axes=(
        TEXTS,
        "The axes of the user's mesh along which a group's devices lie. NULL if the files lack the names.",
    ),
    is_inserted=(BOOL, "Whether the partitioner added it, and the user did not write it. NULL without any op names."),
    source_file=(NAME, "As in `hlo_instructions`."),
    source_line=(
        INT,
        "Its line. An inserted one has that of the op that makes the array, or else of one that uses it.",
    ),
    source_function=(NAME, "The function there."),
    done_name=(TEXT, "The instruction that waits for its end. NULL unless it is asynchronous."),
)

HLO_EDGES = table(
    "hlo_edges",
    "One row for each operand or control predecessor of an instruction.",
    program_id=owner(HLO_PROGRAMS),
    src_id=our_id("The row of `hlo_instructions` that comes first."),
    dst_id=our_id("The one that waits for it."),
    slot=(INT, "Which operand it is. NULL for a control edge."),
    is_control=(BOOL, "Whether it only orders them."),
)

HLO_BUFFERS = table(
    "hlo_buffers",
    "One row for each logical buffer of a program: an array that an instruction gives, as the compiler placed it.",
    buffer_id=key(),
    program_id=owner(HLO_PROGRAMS),
    run=RUN,
    instruction_id=our_id("The one that gives it. NULL for a row that stands for all temporaries whose order is lost."),
    role=(NAME, "What its memory is reserved for: `parameter`, `output`, `constant`, `temporary` or `thread_local`."),
    dtype=(NAME, "Its element type. `tuple` is a table of pointers."),
    shape=(INTS, "Its dimensions."),
    size_bytes=(INT, "Its size."),
    memory_space=(INT, "0 for the device's main memory, the only one that counts towards the peak."),
    held_bytes=(INT, "What it adds to that memory. NULL if it is elsewhere, or reuses another buffer's."),
    allocated_position=(INT, "Its place in the program's order of allocations and frees; 0 if it is held throughout."),
    freed_position=(INT, "The place at which its memory is freed. NULL if the program keeps it."),
    is_live_at_peak=(BOOL, "Whether it holds memory at the peak. The `held_bytes` of these add up to `peak_bytes`."),
    padding_bytes=(
        INT,
        "The part of `size_bytes` that holds no element, as where a TPU rounds dimensions up to tiles.",
    ),
)
