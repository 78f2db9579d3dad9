"""Records profiles of functions whose nodes have the same names and other shapes, and their graphs. Needs TensorFlow.

Each folder of `namesakes` has a profile of one step. Every function multiplies its batch by a 16 x 32 matrix in a node
named `hidden`, so that node's count tells whose shapes it was given.
"""

import contextlib
import gzip
import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

HERE = Path(__file__).resolve().parent / "namesakes"
WEIGHTS = tf.Variable(tf.ones([16, 32])), tf.Variable(tf.ones([32, 8]))


def batch(size):
    return tf.ones([size, 16])


def net(x, weights=WEIGHTS):
    return tf.matmul(tf.tanh(tf.matmul(x, weights[0], name="hidden")), weights[1], name="head")


def evaluate(x):
    return tf.reduce_mean(tf.square(net(x)))


def train(x):
    with tf.GradientTape() as tape:
        loss = evaluate(x)
    for weight, gradient in zip(WEIGHTS, tape.gradient(loss, WEIGHTS), strict=True):
        weight.assign_sub(1e-9 * gradient)
    return loss


def save(path, data):
    (HERE / path).parent.mkdir(parents=True, exist_ok=True)
    (HERE / f"{path}.gz").write_bytes(gzip.compress(data, mtime=0))


def save_graph(path, graph):
    """Save what `tf.summary.graph` would log."""
    save(f"{path}.pb", graph.as_graph_def(add_shapes=True).SerializeToString())


def profile(case, *calls):
    for call in calls:
        call()
    with tf.profiler.experimental.Profile(case), tf.profiler.experimental.Trace("step", step_num=0, _r=1):
        for call in calls:
            call()
    save(f"{case}/host.xplane.pb", next(Path(case).rglob("*.xplane.pb")).read_bytes())


def record_functions():
    train_step, eval_step = tf.function(train), tf.function(evaluate)
    save_graph("functions/train", train_step.get_concrete_function(batch(64)).graph)
    save_graph("functions/eval", eval_step.get_concrete_function(batch(10)).graph)
    large, small = batch(64), batch(10)
    profile("functions", lambda: train_step(large), lambda: eval_step(small))
    profile("eval_alone", lambda: eval_step(small))
    save_graph("retraced/small", train_step.get_concrete_function(small).graph)
    profile("retraced", lambda: train_step(large), lambda: train_step(small))


def record_nested():
    inner, apart = tf.function(net), tf.function(net, experimental_attributes={"_noinline": True})

    @tf.function
    def outer(x):
        chosen = tf.cond(x[0, 0] > 0, lambda: inner(x[:5]), lambda: net(x[:6]))
        return net(x), inner(x[:7]), inner(x[:3]), apart(x[:4]), chosen

    large, same, other = batch(64), batch(7), batch(2)
    save_graph("nested/outer", outer.get_concrete_function(large).graph)
    profile("nested", lambda: outer(large), lambda: inner(same), lambda: inner(other))


def record_pipeline():
    mapped = tf.data.Dataset.from_tensors(batch(64)).repeat().map(lambda x: x + tf.reduce_sum(net(x[:3])))
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False  # so that the map runs within the step
    batches, train_step = iter(mapped.with_options(options)), tf.function(train)
    profile("pipeline", lambda: train_step(next(batches)))


def record_large():
    """Record batches so large that oneDNN's allocator notes the shape of the result of `hidden`."""
    step = tf.function(evaluate)
    large, larger = batch(4096), batch(8192)
    save_graph("large/4096", step.get_concrete_function(large).graph)
    save_graph("large/8192", step.get_concrete_function(larger).graph)
    profile("large", lambda: step(large))
    profile("large_retraced", lambda: step(large), lambda: step(larger))
    record_sessions("large_sessions", 8192, 4096)


def record_keras():
    def fit(**options):
        data = [tf.data.Dataset.from_tensors((batch(size), tf.ones([size, 8]))) for size in (64, 10)]
        model.fit(data[0], verbose=0, **({"validation_data": data[1]} | options))

    model = keras.Sequential([keras.Input([16]), keras.layers.Dense(32, "relu", name="hidden"), keras.layers.Dense(8)])
    model.compile("sgd", "mse", jit_compile=False)
    for name, options in (("train", {"validation_data": None}), ("eval", {})):
        tf.summary.trace_on(graph=True)  # it logs the functions that run for the first time
        fit(**options)
        with tf.summary.create_file_writer(name).as_default():
            tf.summary.trace_export(name, step=0)
        save(f"keras/{name}.tfevents", next(Path(name).iterdir()).read_bytes())
    profile("keras", fit)


def record_sessions(case="sessions", train_size=64, eval_size=10):
    def session(name, size):
        v1 = tf.compat.v1
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [size, 16])
            loss = tf.reduce_mean(net(x, [v1.get_variable(f"w{at}", w.shape) for at, w in enumerate(WEIGHTS)]))
            fetched = v1.train.GradientDescentOptimizer(0.1).minimize(loss) if name == "train" else loss
            made = v1.Session()
            made.run(v1.global_variables_initializer())
        save_graph(f"{case}/{name}", graph)
        return lambda: made.run(fetched, {x: np.ones(x.shape)})

    profile(case, session("train", train_size), session("eval", eval_size))


if __name__ == "__main__":
    shutil.rmtree(HERE, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for record in (record_functions, record_nested, record_pipeline, record_keras, record_sessions, record_large):
            record()
