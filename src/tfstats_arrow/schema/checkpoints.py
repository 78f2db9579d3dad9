"""The tables of checkpoints."""

from tfstats_arrow.schema.executions import TENSOR_COLUMNS
from tfstats_arrow.schema.inputs import RUN, SOURCE_ID
from tfstats_arrow.schema.table import BOOL, FLOAT, INT, INTS, NAME, TEXT, key, our_id, owner, table

_TENSOR_ID = our_id("The row of `tensors`.")
_STEP = (INT, "The number in the checkpoint's name, as in `model.ckpt-3000` or `ep3.keras`. NULL without one.")
_TENSOR_COLUMNS = {
    "run": RUN,
    "step": _STEP,
    "name": (NAME, "The tensor's name, as TensorFlow's reader lists it. In other formats, its path or name there."),
    "label": (NAME, "A readable name such as `dense/kernel`, unique in its checkpoint: the variable's own if it can."),
    "role": (
        NAME,
        "`weight`, an optimiser's `slot`, a `copy` of another tensor, or `other` (counters, strings, state).",
    ),
    "dtype": TENSOR_COLUMNS["dtype"],
    "shape": (INTS, "The dimensions of the whole tensor. NULL if they are not recorded, or impossible."),
    "num_elements": (INT, "The product of the dimensions."),
}

CHECKPOINTS = table(
    "checkpoints",
    "One row for each checkpoint, with all its shards.",
    checkpoint_id=key(),
    source_id=SOURCE_ID,
    run=RUN,
    step=_STEP,
    path=(
        TEXT,
        "Its path without `.index` or a shard's number. For Orbax, its folder.",
    ),
    format=(
        NAME,
        "TensorFlow's `v1` or `v2`; Keras's `keras`, `weights_h5` or `legacy_h5`; `orbax`; `safetensors`.",
    ),
    num_shards=(INT, "How many shards it was written in."),
    num_tensors=(INT, "How many tensors it lists."),
    is_complete=(BOOL, "False where damage may have kept tensors off that list, or the save was not finished."),
    size_bytes=(INT, "The size of its files together."),
    producer=(INT, "The version of the format that wrote it. Only TensorFlow's have this and the next two."),
    min_consumer=(INT, "The oldest version that may read it."),
    bad_consumers=(INTS, "Versions that may not."),
)

TENSORS = table(
    "tensors",
    "One row for each tensor of a checkpoint. A partitioned variable is one tensor.",
    tensor_id=key(),
    checkpoint_id=owner(CHECKPOINTS),
    **_TENSOR_COLUMNS,
    scope=(NAME, "The label up to its last `/`; a slot has its weight's, if that is known. NULL at the top level."),
    size_bytes=(INT, "The size of its elements. For strings and variants, the size as stored; NULL in V1."),
    num_slices=(INT, "How many of its slices were found."),
    sharding=(NAME, "How Orbax found it on the devices: `P(data, None) on data=2, model=4`, or one device's name."),
)

TENSOR_SLICES = table(
    "tensor_slices",
    "One row for each stored slice. A tensor that is not partitioned has one. Orbax's are its chunks.",
    tensor_id=_TENSOR_ID,
    checkpoint_id=owner(CHECKPOINTS),
    name=_TENSOR_COLUMNS["name"],
    start=(INTS, "Where it begins in each dimension of the tensor."),
    shape=(INTS, "Its length in each."),
    path=(NAME, "The file that holds it."),
    offset_bytes=(INT, "Where its values begin there; in V1, where their block begins."),
    size_bytes=(INT, "The size of its elements, as in `tensors`."),
)

TENSOR_STATS = table(
    "tensor_stats",
    "One row for each tensor, from a pass over all values on first use. A complex number counts as its magnitude."
    " Statistics are float64, so integers beyond 2^53 are rounded. The hash does not cover the dtype or the shape.",
    tensor_id=_TENSOR_ID,
    checkpoint_id=owner(CHECKPOINTS),
    **_TENSOR_COLUMNS,
    nan_count=(INT, "How many elements are NaN. NULL for strings, and for a tensor that cannot be read."),
    inf_count=(INT, "How many are infinite."),
    zero_count=(INT, "How many are zero."),
    min=(FLOAT, "The least finite value. NULL without any."),
    max=(FLOAT, "The greatest finite value."),
    mean=(FLOAT, "The mean of the finite values."),
    std=(FLOAT, "Their standard deviation, as of a population."),
    l2_norm=(FLOAT, "The root of the sum of their squares."),
    content_hash=(TEXT, "XXH3-64 of the elements in row-major order, however they are stored. NULL if unreadable."),
    nan_start=(
        INTS,
        "The first index with a NaN along each axis, which for stacked layers tells the layer. NULL without any.",
    ),
    nan_end=(INTS, "One more than the last such index."),
)
