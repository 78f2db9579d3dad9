"""Records what the checkpoint tests take from TensorFlow. Run it in this folder, with TensorFlow 2.22."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
NARROW = (
    "float8_e5m2 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz float4_e2m1fn int4 uint4 int2 uint2"
)
WIDE = (
    "float16 bfloat16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
    " qint8 quint8 qint16 quint16 qint32"
)


def plain(array, name):
    if name[0] == "q":
        return array.view(name[1:])
    if name == "bfloat16" or name in NARROW.split():
        return array.astype("float32" if "float" in name else "uint8" if name[0] == "u" else "int8")
    return array


def tensor_protos():
    """TensorProtos, each beside what tf.make_ndarray makes of it."""
    found = {}
    for name in [*NARROW.split(), *WIDE.split()]:
        dtype = tf.as_dtype(name)
        storage = np.dtype(dtype.as_numpy_dtype)
        codes = 4 if name.endswith("int2") else 16 if name.endswith(("int4", "e2m1fn")) else 256
        content = np.arange(codes) % (2 if name == "bool" else codes)
        values = content.astype("uint8").view(storage)
        dense = tf.make_tensor_proto(0.0)
        dense.Clear()
        dense.dtype, dense.tensor_content = dtype.as_datatype_enum, values.tobytes()
        dense.tensor_shape.CopyFrom(tf.TensorShape([2, len(values) // 2]).as_proto())
        filled = tf.make_tensor_proto(values[-2:-1], dtype, shape=[2, 3])
        for form, proto in ("dense", dense), ("filled", filled):
            found[f"{name} {form} proto"] = np.frombuffer(proto.SerializeToString(), "uint8")
            found[f"{name} {form}"] = plain(tf.make_ndarray(proto), name)
    np.savez_compressed("tensor_protos.npz", **found)


def awkward():
    """What TensorFlow's own reader refuses in V1. Each tensor counts up from 0."""
    with tf.Graph().as_default():
        for name, dtype, shape, parts in [
            ("rows", tf.float32, [10, 4], [3, 1]),
            ("columns", tf.float16, [4, 10], [1, 3]),
            ("middle", tf.int64, [2, 5, 3], [1, 2, 1]),
        ]:
            whole = np.arange(np.prod(shape)).reshape(shape)

            def part(shape, dtype, partition_info, whole=whole):
                place = tuple(slice(at, at + size) for at, size in zip(partition_info.var_offset, shape, strict=True))
                return tf.constant(whole[place], dtype)

            v1.get_variable(name, shape, dtype, part, partitioner=lambda parts=parts, **_: parts)
        v1.Variable(np.arange(6, dtype="complex64") * (1 - 2j), name="complex")
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            for version in (1, 2):
                saver = v1.train.Saver(write_version=version, save_relative_paths=True)
                saver.save(session, f"awkward_v{version}/model.ckpt", write_meta_graph=False)


def training():
    """Three steps of Adam on two layers. Before the last save, one weight of the second layer is made NaN."""
    model = tf.Module()
    model.layers = [tf.Module(), tf.Module()]
    for layer, shape in zip(model.layers, [(8, 16), (16, 4)], strict=True):
        layer.kernel = tf.Variable(tf.random.stateless_normal(shape, [1, 2]), name="kernel")
        layer.bias = tf.Variable(tf.zeros(shape[1]), name="bias")
    optimizer = v1.train.AdamOptimizer(0.01)
    checkpoint = tf.train.Checkpoint(model=model, optimizer=optimizer)
    manager = tf.train.CheckpointManager(checkpoint, "training", max_to_keep=3)
    for step in (100, 200, 300):
        with tf.GradientTape() as tape:
            flow = tf.ones([1, 8])
            for layer in model.layers:
                flow = flow @ layer.kernel + layer.bias
            loss = tf.reduce_sum(flow**2)
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        if step == 300:
            model.layers[1].kernel[3, 2].assign(np.nan)
        manager.save(step)


def own_optimiser():
    """The slots of TF1 are named after their optimiser, which can have any name. The layer has 16 parameters."""
    with tf.Graph().as_default():
        total = v1.get_variable("dense/kernel", [3, 4]) + v1.get_variable("dense/bias", [4])
        with v1.variable_scope("train"):
            v1.train.AdamOptimizer(name="gen_opt").minimize(tf.reduce_sum(total))
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, "own_optimiser/model.ckpt", write_meta_graph=False, write_state=False)


def iterator():
    """The state of a tf.data iterator is a variant tensor."""
    items = iter(tf.data.Dataset.range(5))
    next(items)
    tf.train.Checkpoint(items=items, count=tf.Variable(7)).write("iterator/ckpt")


if __name__ == "__main__":
    for folder in ("awkward_v1", "awkward_v2", "training", "own_optimiser", "iterator"):
        shutil.rmtree(folder, ignore_errors=True)
        Path(folder).mkdir()
    for record in (tensor_protos, awkward, training, own_optimiser, iterator):
        record()
