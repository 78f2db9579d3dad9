"""Records a sharded JAX step on virtual CPU devices, with one planted cause: python record.py NAME [FOLDER [WIDTH]]

It needs JAX. The profile is written to FOLDER/NAME, by default beside this file. A step's time by the program's own
clock is added to clock.txt there. `late_host` runs as two processes, which talk over 127.0.0.1.
"""

import gzip
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
STEPS = 8
BASE = """\
import time

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P


def loss_of(weights, x):
    hidden = jnp.tanh(x @ weights[0])
    return jnp.mean((hidden @ weights[1]) ** 2)


@jax.jit
def step(weights, x):
    loss, grads = jax.value_and_grad(loss_of)(weights, x)
    return [w - 0.01 * g for w, g in zip(weights, grads)], loss


def train(weights, x, steps):
    for number in range(steps):
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            weights, loss = step(weights, x)
            loss.block_until_ready()
"""
HIDDEN = "    hidden = jnp.tanh(x @ weights[0])\n"
GATHER = """\
    wide = jnp.tile(jax.lax.stop_gradient(hidden), (1, 8))
    wide = jax.lax.with_sharding_constraint(wide, P())
    hidden = hidden + wide[jnp.argmax(weights[0][0]), : hidden.shape[1]]
"""
UNEVEN = """
def rerank(x):
    slow = lambda x: jnp.sort(jnp.tile(x, 3), axis=0).mean()
    return x + jax.lax.cond(jax.lax.axis_index("data") == 1, slow, lambda x: x[0, 0], x)
"""
CHATTY = """
def normalise(x):
    def once(scale, _):
        return jax.lax.pmean(jnp.tanh(scale + x[0, :16]), "data"), None
    return x + jax.lax.scan(once, jnp.zeros(16), length=100)[0].sum()
"""
SLOW_DISK = """
def load_batch():
    time.sleep(0.04 * jax.process_index())
"""


def on_each_device(name):
    call = f'jax.shard_map({name}, in_specs=P("data"), out_specs=P("data"), check_vma=False)'
    return BASE.replace("    loss, grads =", f"    x = {call}(x)\n    loss, grads =")


PROGRAMS = {
    "base": BASE,
    "remat": BASE.replace("value_and_grad(loss_of)", "value_and_grad(jax.checkpoint(loss_of))"),
    "gathered": BASE.replace(HIDDEN, HIDDEN + GATHER),  # line 11 gathers an array that is 8 times the batch
    "straggler": on_each_device("rerank") + UNEVEN,  # only the second device sorts, on line 27
    "chatty": on_each_device("normalise") + CHATTY,  # 100 all-reduces of 64 bytes, on line 28
    "late_host": BASE.replace("            weights, loss", "            load_batch()\n            weights, loss")
    + SLOW_DISK,
}


def record(name, folder, width, process=None, port=None):
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={4 if process is None else 2}"
    import jax

    if process is not None:
        jax.distributed.initialize(f"127.0.0.1:{port}", 2, process, coordinator_bind_address=f"127.0.0.1:{port}")
    mesh = jax.sharding.Mesh(jax.devices(), ("data",))
    jax.set_mesh(mesh)
    program = {}
    exec(compile(PROGRAMS[name], "train.py", "exec"), program)
    shapes = (16 * width, width), (width, width), (width, width)
    x, *weights = jax.jit(
        lambda: [jax.random.normal(jax.random.key(n), shape) / 30 for n, shape in enumerate(shapes)],
        out_shardings=[jax.P("data"), jax.P(), jax.P()],
    )()
    program["train"](weights, x, 10)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = int(name == "late_host")
    with tempfile.TemporaryDirectory() as temporary:
        with jax.profiler.trace(temporary, profiler_options=options):
            began = time.perf_counter()
            program["train"](weights, x, STEPS)
            seconds = time.perf_counter() - began
        (profile,) = Path(temporary).rglob("*.xplane.pb")
        data = profile.read_bytes()
    # Text of the same length in place of the recording machine's folders leaves the message valid.
    for prefix in (str(HERE), sys.prefix, sys.base_prefix, tempfile.gettempdir()):
        data = data.replace(f"{prefix}/".encode(), "/e".ljust(len(prefix), "_").encode() + b"/")
    host = f"host{process or 0}"
    (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / name / f"{host}.xplane.pb.gz").write_bytes(gzip.compress(renamed(data, host), mtime=0))
    if not process:
        with (folder / "clock.txt").open("a") as clock:
            print(name, f"{seconds / STEPS * 1e3:.2f} ms", file=clock)


def renamed(profile, host):
    """Return a profile with another name in its field `hostnames`, so that two processes pass for two machines."""
    old, new = (b"\x22" + bytes([len(name)]) + name.encode() for name in (socket.gethostname(), host))
    assert profile.endswith(old)
    return profile.removesuffix(old) + new


def record_on_two_hosts(name, folder, width):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    commands = ([sys.executable, __file__, name, folder, str(width), str(n), str(port)] for n in range(2))
    for process in [subprocess.Popen(command) for command in commands]:
        assert process.wait() == 0


if __name__ == "__main__":
    name, folder, width = [*sys.argv[1:], *[HERE, 256][len(sys.argv) - 2 :]][:3]
    if name == "late_host" and len(sys.argv) < 5:
        record_on_two_hosts(name, folder, width)
    else:
        record(name, Path(folder), int(width), *map(int, sys.argv[4:]))
