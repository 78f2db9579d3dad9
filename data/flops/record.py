"""Records one op of each formula in `flops`, and what TensorFlow itself counts for it. Needs TensorFlow.

TF_ENABLE_ONEDNN_OPTS=0 python record.py plain
TF_ENABLE_ONEDNN_OPTS=1 python record.py onednn
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.profiler.internal import flops_registry  # noqa: F401 (registers formulas)

HERE = Path(__file__).resolve().parent
SHAPES = {
    "a": [25, 16], "b": [16, 9], "bias": [9], "stack": [3, 1, 5, 7], "other": [4, 2, 7], "image": [2, 12, 12, 4],
    "kernel": [3, 3, 4, 6], "half": [3, 3, 2, 6], "shift": [6], "volume": [1, 6, 6, 6, 2], "cube": [2, 2, 2, 2, 3],
}  # fmt: skip


def model(a, b, bias, stack, other, image, kernel, half, shift, volume, cube):
    raw, same = tf.raw_ops, {"strides": [1, 2, 2, 1], "padding": "SAME"}
    given = {"input": image, "filter": kernel, "strides": [1] * 4}
    product = raw.MatMul(a=a, b=b, name="product")
    conv = raw.Conv2D(input=image, filter=kernel, name="conv", **same)
    depthwise = raw.DepthwiseConv2dNative(input=image, filter=kernel, name="depthwise", **same)
    return [
        raw.MatMul(a=a, b=a, transpose_a=True, name="transposed"),
        raw.BatchMatMulV2(x=stack, y=other, adj_y=True, name="batched"),
        raw.Einsum(inputs=[stack, other], equation="...ik,...jk->...ij", name="einsum"),
        tf.nn.relu(tf.nn.bias_add(raw.MatMul(a=tf.tanh(a, "tanh"), b=b, name="dense"), bias), "fused_dense"),
        tf.nn.bias_add(raw.Conv2D(input=-image, filter=kernel, name="layer", **same), shift, name="fused_layer"),
        raw.Conv2D(input=image, filter=kernel, strides=[1, 2, 3, 1], padding="VALID", name="valid"),
        raw.Conv2D(padding="VALID", dilations=[1, 2, 2, 1], name="dilated", **given),
        raw.Conv2D(padding="EXPLICIT", explicit_paddings=[0, 0, 1, 2, 3, 0, 0, 0], name="pad", **given),
        raw.Conv2D(input=image, filter=half, name="grouped", **same),
        raw.Conv3D(input=volume, filter=cube, strides=[1] * 5, padding="VALID", name="conv3d"),
        raw.Conv2DBackpropInput(input_sizes=SHAPES["image"], filter=kernel, out_backprop=conv, name="to_input", **same),
        raw.Conv2DBackpropFilter(
            input=image, filter_sizes=SHAPES["kernel"], out_backprop=conv, name="to_filter", **same
        ),
        raw.DepthwiseConv2dNativeBackpropInput(
            input_sizes=SHAPES["image"], filter=kernel, out_backprop=depthwise, name="depthwise_to_input", **same
        ),
        raw.DepthwiseConv2dNativeBackpropFilter(
            input=image, filter_sizes=SHAPES["kernel"], out_backprop=depthwise, name="depthwise_to_filter", **same
        ),
        raw.AddN(inputs=[product, raw.Mul(x=product, y=bias, name="scaled"), tf.square(product, "square")], name="sum"),
    ]  # fmt: skip


def record_session(name):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        fed = {key: v1.placeholder(tf.float32, shape, key) for key, shape in SHAPES.items()}
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE, output_partition_graphs=True)
        metadata = v1.RunMetadata()
        session.run(model(**fed), {x: np.ones(x.shape) for x in fed.values()}, options, metadata)
        counts = {
            op.name: ops.get_stats_for_node_def(graph, op.node_def, "flops").value for op in graph.get_operations()
        }
    (HERE / f"{name}.run_metadata.pb").write_bytes(metadata.SerializeToString())
    (HERE / "expected.json").write_text(json.dumps({key: int(n) for key, n in counts.items() if n}, indent=1) + "\n")


def record_profile():
    """A profile, which has no shapes, beside its graph."""
    specs = [tf.TensorSpec(shape) for shape in SHAPES.values()]
    function = tf.function(model, input_signature=specs, autograph=False)
    given = [tf.ones(shape) for shape in SHAPES.values()]
    function(*given)
    with tf.summary.create_file_writer("logs").as_default():
        tf.summary.graph(function.get_concrete_function().graph)
    with tf.profiler.experimental.Profile("logs"), tf.profiler.experimental.Trace("step", step_num=0, _r=1):
        function(*given)
    (HERE / "profiled").mkdir(exist_ok=True)
    shutil.copy(next(Path("logs").rglob("*.xplane.pb")), HERE / "profiled/host.xplane.pb")
    shutil.copy(next(Path("logs").glob("events*")), HERE / "profiled/events.out.tfevents.0.host")


if __name__ == "__main__":
    record_session(sys.argv[1])
    if sys.argv[1] == "plain":
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            record_profile()
