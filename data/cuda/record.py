"""Records JAX on an NVIDIA GPU, with one planted cause in each run: python record.py FOLDER NAME...

It needs JAX with CUDA, and Optax. Each run is a process of its own, and writes to FOLDER/NAME its profile and
expected.json, which has the step's time by the program's own clock and what XLA says of the step. The runs in DUMPED
also write XLA's text dump of the step.
"""

import gzip
import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

HERE = Path(__file__).resolve().parent
STEPS, LAYERS, BATCH, TOKENS, WIDTH, HEADS = 8, 2, 16, 1024, 2048, 16
DUMPED = "healthy", "cudnn", "scanned", "convolution", "pallas", "long_attention"
OPTIMISER = optax.adam(1e-4)


def attend(q, k, v, implementation=None):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=implementation)


def block(x, layer, attention=attend, extra=lambda x: x):
    layer = jax.tree.map(lambda weights: weights.astype(x.dtype), layer)
    with jax.named_scope("attention"):
        q, k, v = jnp.split((x @ layer["qkv"]).reshape(*x.shape[:2], 3 * HEADS, -1), 3, axis=2)
        x = x + attention(q, k, v).reshape(x.shape) @ layer["out"]
    with jax.named_scope("mlp"):
        return extra(x + jax.nn.gelu(x @ layer["up"]) @ layer["down"])


def transformer(weights, x, **options):
    for layer in weights:
        x = block(x, layer, **options)
    return jnp.mean(x.astype("float32") ** 2)


def transformer_weights():
    shapes = {"qkv": (WIDTH, 3 * WIDTH), "out": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    return [{name: noise(shape) / 100 for name, shape in shapes.items()} for _ in range(LAYERS)]


def noise(shape, dtype="float32"):
    return jax.device_put(np.random.default_rng(0).standard_normal(shape, "float32").astype(dtype))


def update(state, grads):
    updates, moments = OPTIMISER.update(grads, state[1])
    return optax.apply_updates(state[0], updates), moments


def stepper(loss_of):
    @partial(jax.jit, donate_argnums=0)
    def train_step(state, x):
        loss, grads = jax.value_and_grad(loss_of)(state[0], x)
        return update(state, grads), loss

    return train_step


FUSED = partial(transformer, attention=partial(attend, implementation="cudnn"))


def healthy():
    """The loop never waits for the GPU, and XLA compiles the attention."""
    return {"step": stepper(transformer)}


def cudnn():
    """The attention is cuDNN's."""
    return {"step": stepper(FUSED)}


def unmarked():
    """The steps have no annotation."""
    return {"step": stepper(FUSED), "is_marked": False}


def scanned():
    """The layers are a `scan`, and are recomputed for the gradient."""

    def loss_of(weights, x):
        x, _ = jax.lax.scan(jax.checkpoint(lambda x, layer: (block(x, layer), None)), x, weights)
        return jnp.mean(x.astype("float32") ** 2)

    return {"step": stepper(loss_of), "weights": jax.tree.map(lambda *each: jnp.stack(each), *transformer_weights())}


def convolution():
    """Three convolutions of cuDNN."""

    def loss_of(weights, x):
        for kernel in weights:
            layout = "NHWC", "HWIO", "NHWC"
            x = jax.nn.relu(jax.lax.conv_general_dilated(x, kernel.astype(x.dtype), (1, 1), "SAME", None, None, layout))
        return jnp.mean(x.astype("float32") ** 2)

    weights = [noise((3, 3, 256, 256)) / 50 for _ in range(3)]
    return {"step": stepper(loss_of), "weights": weights, "x": noise((128, 56, 56, 256), jnp.bfloat16)}


def pallas():
    """The attention is a Pallas kernel."""
    from jax.experimental.pallas.ops.gpu.attention import mha

    return {"step": stepper(partial(transformer, attention=lambda q, k, v: mha(q, k, v, None, causal=True)))}


def long_attention():
    """The attention's scores over 8,192 tokens are written out, where cuDNN would not."""
    return {"step": stepper(transformer), "x": noise((2, 8 * TOKENS, WIDTH), jnp.bfloat16)}


def sort():
    """`ranking` sorts every activation."""

    def ranking(x):
        return x + jnp.argsort(jax.lax.stop_gradient(x), axis=1).astype(x.dtype) / 1e6

    return {"step": stepper(partial(FUSED, extra=ranking))}


def callback():
    """Each layer sends its activations to `inspect`, on the host."""

    def inspect(x):
        time.sleep(0.01)
        return np.zeros((), x.dtype)

    def inspected(x):
        return x + jax.pure_callback(inspect, jax.ShapeDtypeStruct((), x.dtype), jax.lax.stop_gradient(x[0]))

    return {"step": stepper(partial(FUSED, extra=inspected))}


def precise():
    """The products are in float32 at the highest precision, so they do not use the tensor cores."""
    jax.config.update("jax_default_matmul_precision", "highest")
    return {"step": stepper(transformer), "x": noise((BATCH, TOKENS, WIDTH))}


def loader():
    """`load_batch` takes 60 ms, which is longer than the step."""

    def load_batch(x, number):
        time.sleep(0.06)
        return x

    return {"step": stepper(FUSED), "before": load_batch}


def sync():
    """`log_loss` fetches each loss, and then takes 15 ms that the step would otherwise hide."""

    def log_loss(state, loss, number):
        float(loss)
        time.sleep(0.015)

    return {"step": stepper(FUSED), "after": log_loss}


def upload():
    """Each step is given 1 GiB from NumPy, of which it uses an eighth."""
    step = stepper(lambda weights, x: FUSED(weights, x[:BATCH].astype(jnp.bfloat16)))
    return {"step": step, "x": np.ones((8 * BATCH, TOKENS, WIDTH), "float32")}


def ragged():
    """Steps 2 and 5 of the profile have batches of new sizes."""
    batches = {2: noise((BATCH - 1, TOKENS, WIDTH), jnp.bfloat16), 5: noise((BATCH - 2, TOKENS, WIDTH), jnp.bfloat16)}
    return {"step": stepper(FUSED), "before": lambda x, number: batches.get(number, x)}


def saving():
    """`save` pickles the weights after every fourth step."""

    def save(state, loss, number):
        if number % 4 == 1:
            with tempfile.TemporaryFile() as file:
                pickle.dump(jax.device_get(state[0]), file)

    return {"step": stepper(FUSED), "after": save}


def small_network(weights, x):
    for layer in weights:
        x = jnp.tanh(x @ layer)
    return jnp.mean(x**2)


def tiny():
    """A step is far shorter than its launch."""
    return {"step": stepper(small_network), "weights": [noise((64, 64))], "x": noise((32, 64))}


def eager():
    """The optimiser's update is outside `jax.jit`."""
    gradient = jax.jit(jax.value_and_grad(small_network))

    def step(state, x):
        loss, grads = gradient(state[0], x)
        return update(state, grads), loss

    return {"step": step, "weights": [noise((1024, 1024)) / 30 for _ in range(3)], "x": noise((4096, 1024))}


def accumulated():
    """A step adds up the gradients of four calls, and has no annotation."""
    add_gradient = jax.jit(lambda total, weights, x: optax.tree.add(total, jax.grad(FUSED)(weights, x)))
    zeros, apply = jax.jit(optax.tree.zeros_like), jax.jit(update)

    def step(state, x):
        total = zeros(state[0])
        for _ in range(4):
            total = add_gradient(total, state[0], x)
        return apply(state, total), None

    return {"step": step, "is_marked": False}


def train(state, x, numbers, step, is_marked=True, before=None, after=None):
    """Runs the steps, and returns the new state and the seconds that each took."""
    began = time.perf_counter()
    for number in numbers:
        with jax.profiler.StepTraceAnnotation("train", step_num=number) if is_marked else nullcontext():
            state, loss = step(state, before(x, number) if before else x)
            if after:
                after(state, loss, number)
    jax.block_until_ready(state)
    return state, (time.perf_counter() - began) / len(numbers)


def without_paths(data):
    """Puts text of the same length in place of this machine's folders and name, which leaves a message valid."""
    for prefix in (str(HERE), sys.prefix, sys.base_prefix, tempfile.gettempdir()):
        data = data.replace(f"{prefix}/".encode(), "/e".ljust(len(prefix), "_").encode() + b"/")
    old = b"\x22" + bytes([len(socket.gethostname())]) + socket.gethostname().encode()
    return data.removesuffix(old) + b"\x22\x04host" if data.endswith(old) else data


def record(name, folder, scratch):
    loop = globals()[name]()
    weights = loop.pop("weights") if "weights" in loop else transformer_weights()
    x = loop.pop("x") if "x" in loop else noise((BATCH, TOKENS, WIDTH), jnp.bfloat16)
    state, _ = train((weights, OPTIMISER.init(weights)), x, range(100, 104), **loop)
    state, unprofiled = train(state, x, range(200, 200 + STEPS), **loop)
    with jax.profiler.trace(scratch):
        state, profiled = train(state, x, range(STEPS), **loop)
    expected = {"jax": jax.__version__, "step_ms": profiled * 1e3, "unprofiled_step_ms": unprofiled * 1e3}
    expected["peak_bytes_in_use"] = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    if hasattr(loop["step"], "lower"):
        compiled = loop["step"].lower(state, x).compile()
        memory = compiled.memory_analysis()
        expected["flops"] = compiled.cost_analysis()["flops"]
        expected |= {key: getattr(memory, key) for key in dir(memory) if key.endswith("bytes") and "host" not in key}
    folder.mkdir(parents=True)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    (profile,) = scratch.rglob("*.xplane.pb")
    (folder / "host.xplane.pb.gz").write_bytes(gzip.compress(without_paths(profile.read_bytes()), mtime=0))
    for file in scratch.glob("*jit_train_step*"):
        if file.is_file():
            (folder / "dump").mkdir(exist_ok=True)
            (folder / "dump" / file.name).write_bytes(without_paths(file.read_bytes()))


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    if "SCRATCH" in os.environ:
        record(names[0], Path(folder, names[0]), Path(os.environ["SCRATCH"]))
    else:
        for name in names:
            with tempfile.TemporaryDirectory() as scratch:
                flags = {"XLA_FLAGS": f"--xla_dump_to={scratch}"} if name in DUMPED else {}
                subprocess.run([sys.executable, __file__, folder, name], env=os.environ | flags | {"SCRATCH": scratch})
