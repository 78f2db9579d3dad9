"""Records traces and graphs like those in this folder: python data/record.py OUTPUT_FOLDER

Needs TensorFlow, and tf-keras for ResNet50. Under TensorFlow 1.15 it records the `tf115` files only.
"""

import gzip
import os
import shutil
import sys
import threading
from pathlib import Path

os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_USE_LEGACY_KERAS="1")  # plain op names, and Keras in graph mode

import numpy as np
import tensorflow
import tensorflow.compat.v1 as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import function

OUT = Path(sys.argv[1])
RELEASE = "tf115" if tf.__version__.startswith("1.") else "tf2"
RANDOM = np.random.RandomState(0)


def save(name, message):
    (OUT / name).parent.mkdir(parents=True, exist_ok=True)
    (OUT / name).write_bytes(str(message).encode() if name.endswith("txt") else message.SerializeToString())


def session(grappler=True, **options):
    config = tf.ConfigProto(inter_op_parallelism_threads=2, intra_op_parallelism_threads=2, **options)
    config.graph_options.build_cost_model = 1
    config.graph_options.rewrite_options.disable_meta_optimizer = not grappler
    started = tf.Session(config=config)
    started.run(tf.global_variables_initializer())
    return started


def trace(running, fetches, feed):
    metadata = tf.RunMetadata()
    options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE, output_partition_graphs=True)
    return running.run(fetches, feed, options=options, run_metadata=metadata), metadata


def cross_entropy(logits, labels):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits), name="loss")


def mlp(name="mlp", devices=("", "")):
    layer = x = tf.placeholder(tf.float32, [8, 16], name="x")
    y = tf.placeholder(tf.int32, [8], name="y")
    for scope, width, device in zip(("hidden", "logits"), (32, 4), devices):  # noqa: B905 - 1.15 needs Python 3.7
        with tf.device(device), tf.variable_scope(scope):
            layer = tf.matmul(layer, tf.get_variable("kernel", [int(layer.shape[-1]), width]))
            layer = tf.nn.bias_add(layer, tf.get_variable("bias", [width]))
            layer = tf.nn.relu(layer) if scope == "hidden" else layer
    with tf.device(devices[1]):
        loss = cross_entropy(layer, y)
    train = tf.train.GradientDescentOptimizer(0.1).minimize(loss, colocate_gradients_with_ops=True, name="train")
    with session(device_count={"CPU": len(set(devices))}) as running:
        for _ in range(2):  # the first is a warm-up
            _, metadata = trace(running, [train, loss], {x: RANDOM.rand(8, 16), y: RANDOM.randint(4, size=8)})
    save(f"traces/{name}_{RELEASE}.run_metadata.pb", metadata)
    if (name, RELEASE) == ("mlp", "tf2"):
        save("traces/mlp_tf2.run_metadata.pbtxt", metadata)
        save("traces/mlp_tf2.graph_def.pb", tf.get_default_graph().as_graph_def(add_shapes=True))


def edge_cases():
    """An untaken branch, two calls that are not inlined, a view, strings, an empty tensor and a wait."""
    tf.disable_control_flow_v2()
    x, p = tf.placeholder(tf.float32, [64, 64], name="x"), tf.placeholder(tf.bool, [], name="p")
    big = tf.matmul(x, x, name="big")
    twice = function.Defun(tf.float32, noinline=True, func_name="twice")(lambda v: tf.matmul(v, v, name="inner"))
    queue = tf.FIFOQueue(1, tf.float32, shapes=[[]], name="queue")
    put = queue.enqueue(1.0)
    fetches = [
        tf.cond(p, lambda: tf.exp(big, name="taken"), lambda: tf.sin(big, name="untaken")),
        twice(twice(big, name="call_1"), name="call_2"),
        tf.slice(big, [16, 0], [16, 64], name="view"),
        tf.as_string(x, name="strings"),
        tf.slice(big, [0, 0], [0, 3], name="empty"),
        queue.dequeue(name="waits_50ms"),
    ]
    with session(grappler=False) as running:
        for _ in range(2):
            threading.Timer(0.05, running.run, [put]).start()
            _, metadata = trace(running, fetches, {x: np.eye(64), p: True})
    save(f"traces/edge_cases_{RELEASE}.run_metadata.pb", metadata)


def cnn(name):
    """Twenty steps, without warm-up. In `cnn_regressed`, pool1/MaxPool alone has a larger window."""
    layer = x = tf.placeholder(tf.float32, [16, 32, 32, 3], name="images")
    y = tf.placeholder(tf.int32, [16], name="labels")
    for number, width in ((1, 16), (2, 32)):
        with tf.variable_scope(f"conv{number}"):
            kernel = tf.get_variable("kernel", [3, 3, int(layer.shape[-1]), width])
            layer = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(layer, kernel, 1, "SAME"), tf.get_variable("bias", [width])))
        layer = tf.nn.max_pool(layer, 2, 2, "SAME", name=f"pool{number}/MaxPool")
    with tf.variable_scope("dense"):
        logits = tf.matmul(tf.reshape(layer, [16, -1]), tf.get_variable("kernel", [8 * 8 * 32, 10]))
    loss = cross_entropy(logits, y)
    train = tf.train.GradientDescentOptimizer(0.01).minimize(loss, name="train")
    if name == "cnn_regressed":  # after the gradient exists, so that it keeps its window
        pool = tf.get_default_graph().get_operation_by_name("pool1/MaxPool")
        pool._set_attr("ksize", tf.AttrValue(list={"i": [1, 13, 13, 1]}))
    scalar = tf.summary.scalar("loss_value", loss)
    with session() as running, tf.summary.FileWriter(str(OUT / "logs" / name), running.graph) as writer:
        for step in range(20):
            feed = {x: RANDOM.rand(16, 32, 32, 3), y: RANDOM.randint(10, size=16)}
            (_, summary), metadata = trace(running, [train, scalar], feed)
            writer.add_run_metadata(metadata, f"step_{step:03}", step)
            writer.add_summary(summary, step)


def resnet50():
    """Thirty-two steps, with their step_stats alone, gzipped."""
    import tf_keras

    x, y = tf.placeholder(tf.float32, [2, 224, 224, 3], name="images"), tf.placeholder(tf.int32, [2], name="labels")
    model = tf_keras.applications.ResNet50(weights=None, classifier_activation=None)
    loss = cross_entropy(model(x, training=True), y)
    train = tf.train.MomentumOptimizer(1e-3, 0.9).minimize(loss, var_list=model.trainable_weights)
    train = tf.group(train, *model.get_updates_for(x), name="train")
    with session() as running, tf.summary.FileWriter(str(OUT / "resnet50")) as writer:
        for step in range(32):
            _, metadata = trace(running, [train, loss], {x: RANDOM.rand(2, 224, 224, 3), y: [1, 2]})
            writer.add_run_metadata(tf.RunMetadata(step_stats=metadata.step_stats), f"step_{step:03}", step)
    for plain in (OUT / "resnet50").glob("events.*[!z]"):
        with plain.open("rb") as source, gzip.open(f"{plain}.gz", "wb") as packed:
            shutil.copyfileobj(source, packed)
        plain.unlink()


def constants():
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    for name in ["float16", "bfloat16", "float32", "float64", *integers, "bool", "complex64", "complex128"]:
        dtype = tf.as_dtype(name)
        for form, values, shape in (("scalar", -3, []), ("dense", range(6), [2, 3]), ("fill", [1, 2], [2, 3])):
            tf.constant(np.array(values).astype(dtype.as_numpy_dtype), dtype, shape, name=f"{name}_{form}")
    tf.constant([b"a", b"", b"\xff\x00"], name="string_dense")
    tf.constant([], tf.float32, shape=[0, 3], name="empty")
    save("graphs/consts_tf2.graph_def.pb", tf.get_default_graph().as_graph_def())


def functions():
    class Model(tensorflow.Module):
        def __init__(self):
            self.w1 = tensorflow.Variable(tf.random.normal([64, 128]), name="w1")
            self.w2 = tensorflow.Variable(tf.random.normal([128, 4]), name="w2")

        @tf.function
        def block(self, x):
            left, right = tf.split(tf.matmul(x, self.w1, name="hidden"), 2, axis=1)
            return tf.concat([tf.nn.relu(left), tf.tanh(right)], 1)

        @tf.function(input_signature=[tf.TensorSpec([None, 64], name="x")])
        def __call__(self, x):
            layer = self.block(x)
            for _ in tf.range(3):
                layer = layer * 0.5
            if tf.reduce_sum(layer) > 0:
                layer = layer + 1.0
            return tf.matmul(layer, self.w2, name="logits")

    @tf.function
    def train_step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.matmul(model.block(x), model.w2, name="logits")))
        for weight, gradient in zip(model.variables, tape.gradient(loss, model.variables)):  # noqa: B905
            weight.assign_sub(1e-4 * gradient)
        return loss

    model = Model()
    context.enable_run_metadata()
    train_step(tf.random.normal([32, 64]))
    save("traces/tf2_function.run_metadata.pb", context.export_run_metadata())
    context.disable_run_metadata()
    save("graphs/functions.graph_def.pb", model.__call__.get_concrete_function().graph.as_graph_def(add_shapes=True))
    tensorflow.saved_model.save(model, str(OUT / "graphs/saved_model_tf2"), signatures=model.__call__)


recordings = [(mlp,), (mlp, "two_cpu", ("/cpu:0", "/cpu:1")), (edge_cases,)]
if RELEASE == "tf2":
    functions()
    recordings += [(cnn, "cnn_baseline"), (cnn, "cnn_baseline2"), (cnn, "cnn_regressed"), (constants,), (resnet50,)]
tf.disable_eager_execution()
for record, *arguments in recordings:
    with tf.Graph().as_default():
        record(*arguments)
