"""Records the profiles and the timeline in this folder.

python record.py keras | function | timeline    needs TensorFlow
python record.py jax                            needs JAX
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def keep_profile(logs, name):
    (profile,) = Path(logs).rglob("*.xplane.pb")
    shutil.copy(profile, HERE / f"{name}.xplane.pb")


def record_keras(logs):
    """Batches 2 to 4 of `fit`, through the TensorBoard callback."""
    import keras
    import numpy as np

    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(256, "relu"), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    callback = keras.callbacks.TensorBoard(logs, profile_batch=(2, 4))
    model.fit(np.ones((768, 64), "f"), np.ones((768, 1), "f"), batch_size=128, callbacks=[callback], verbose=0)
    keep_profile(logs, "keras")


def record_function(logs):
    """A log folder: a graph, three marked steps of one 32x64 by 64x16 product, and an eager op after them."""
    import tensorflow as tf

    @tf.function
    def layer(x, w):
        with tf.name_scope("layer"):
            return tf.tanh(tf.matmul(x, w, name="product"), name="squash")

    x, w = tf.ones([32, 64]), tf.ones([64, 16])
    layer(x, w)
    with tf.summary.create_file_writer(logs).as_default():
        tf.summary.graph(layer.get_concrete_function(x, w).graph)
    with tf.profiler.experimental.Profile(logs):
        for step in range(3):
            with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
                layer(x, w)
        tf.sqrt(x)
    shutil.rmtree(HERE / "function", ignore_errors=True)
    shutil.copytree(logs, HERE / "function")


def record_timeline(_):
    """One step, as its StepStats and as the timeline made from it."""
    import tensorflow.compat.v1 as tf
    from tensorflow.python.client.timeline import Timeline

    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.random.normal([32, 64], name="x")
        y = tf.tanh(tf.matmul(x, x, transpose_b=True, name="product"), name="squash")
        metadata = tf.RunMetadata()
        session.run(y, options=tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), run_metadata=metadata)
    (HERE / "session.step_stats.pb").write_bytes(metadata.step_stats.SerializeToString())
    (HERE / "session.timeline.json").write_text(Timeline(metadata.step_stats).generate_chrome_trace_format(True, True))


def record_jax(logs):
    """Three marked steps of a compiled product."""
    import jax
    import jax.numpy as jnp

    layer = jax.jit(lambda x: jnp.tanh(x @ x).sum())
    x = jnp.ones((256, 256))
    layer(x).block_until_ready()
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False  # both would record this machine's paths
    with jax.profiler.trace(logs, profiler_options=options):
        for step in range(3):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                layer(x).block_until_ready()
    keep_profile(logs, "jax")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        globals()[f"record_{sys.argv[1]}"]("logs")  # a profile records its folder as given
