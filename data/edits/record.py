"""Records a JAX program before and after some edits, without step markers: python record.py NAME

It needs JAX. Each profile is written beside this file as NAME.xplane.pb.gz, and the time of a step by the program's own
clock is added to clock.txt.
"""

import gzip
import sys
import tempfile
import time
from pathlib import Path

import jax

HERE = Path(__file__).resolve().parent
STEPS = 16
BASE = """\
import pickle
import time

import jax
import jax.numpy as jnp


def loss_of(weights, x):
    hidden = jnp.tanh(x @ weights[0])
    logits = hidden @ weights[1]
    return jax.nn.logsumexp(logits, axis=1).mean()


@jax.jit
def step(weights, x):
    loss, grads = jax.value_and_grad(loss_of)(weights, x)
    return [w - 0.01 * g for w, g in zip(weights, grads)], loss


def save(weights):
    pickle.dumps(jax.device_get(weights))
    time.sleep(0.05)  # a slow disk


def train(weights, x, steps):
    for number in range(steps):
        weights, loss = step(weights, x)
        loss.block_until_ready()
"""
MOVED = BASE.replace("\n\ndef loss_of", "\n# The model.\n\n\ndef loss_of").replace(
    "    logits", "    # The head.\n    logits"
)
SORTING = "    hidden *= jnp.sort(jax.lax.stop_gradient(hidden[:, :64]), axis=0)[-1, 0]\n    # The head."
PROGRAMS = {
    "base": BASE,
    "moved": MOVED,  # only its lines move
    "sorting": MOVED.replace("    # The head.", SORTING),  # a sort on line 12
    "saving": f"{BASE}        if number % 5 == 4:\n            save(weights)\n",
}


def record(name):
    program = {}
    exec(compile(PROGRAMS[name], "train.py", "exec"), program)
    x, *weights = (jax.random.normal(jax.random.key(n), (768, 768)) / 30 for n in range(3))
    program["train"](weights, x, 30)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            began = time.perf_counter()
            program["train"](weights, x, STEPS)
            seconds = time.perf_counter() - began
        (profile,) = Path(folder).rglob("*.xplane.pb")
        data = profile.read_bytes()
    # Text of the same length in place of the recording machine's folders leaves the message valid.
    for prefix in (str(HERE), sys.prefix, sys.base_prefix, tempfile.gettempdir()):
        data = data.replace(f"{prefix}/".encode(), "/e".ljust(len(prefix), "_").encode() + b"/")
    (HERE / f"{name}.xplane.pb.gz").write_bytes(gzip.compress(data, mtime=0))
    with (HERE / "clock.txt").open("a") as clock:
        print(name, f"{seconds / STEPS * 1e3:.2f} ms", file=clock)


if __name__ == "__main__":
    record(sys.argv[1])
