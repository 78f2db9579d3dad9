"""Compiles random programs with JAX, and dumps each in several forms: python generated_programs.py FOLDER FIRST COUNT

It runs in an interpreter that has JAX. `FOLDER/dump` gets XLA's text and protos. For each program, `FOLDER/jit_pN`
gets what the compiled function hands over, its text, and what jaxlib's parser makes of that text.
"""

import os
import random
import sys
from pathlib import Path

FOLDER, FIRST, COUNT = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
os.environ["XLA_FLAGS"] = (
    f"--xla_force_host_platform_device_count=4 --xla_dump_to={FOLDER / 'dump'} --xla_dump_hlo_module_re=jit_p"
    " --xla_dump_hlo_as_text --xla_dump_hlo_as_proto"
)

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax import lax  # noqa: E402
from jaxlib import _hlo  # noqa: E402

SIDE = 32


def convolved(x, w):
    image, kernel = x.reshape(4, 8, 8, 4), w[:4, :12].reshape(3, 2, 2, 4)
    axes = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(image, kernel, (1, 1), "SAME", None, (2, 1), axes, 2).reshape(x.shape)


def pooled(x, _):
    return jnp.repeat(lax.reduce_window(x, -jnp.inf, lax.max, (3, 1), (2, 1), "SAME"), 2, axis=0)


LAYERS = [
    lambda x, w: jnp.tanh(x @ w),
    lambda x, w: jax.nn.softmax(jnp.einsum("ab,cb->ac", x, w)),
    lambda x, w: lax.scan(lambda h, _: (jnp.sin(h @ w), None), x, length=3)[0],
    lambda x, w: lax.cond(x[0, 0] > 0, lambda: x @ w, lambda: -x),
    lambda x, w: lax.switch(x[0, 1].astype(int), [lambda: x, lambda: x * w, lambda: jnp.exp(x)]),
    lambda x, w: w[jnp.argmax(x, axis=1)] + x,
    lambda x, w: x.at[jnp.argmin(w, axis=0)].add(w),
    lambda x, w: jnp.sort(x, axis=1) + jnp.cumsum(w, axis=0),
    lambda x, w: (x.astype(jnp.bfloat16) * 2).astype(x.dtype).T,
    lambda x, w: jnp.fft.fft(x).real,
    lambda x, w: x + jax.random.normal(jax.random.key(0), x.shape),
    lambda x, w: jax.checkpoint(lambda x: jax.nn.gelu(x @ w))(x),
    lambda x, w: jax.named_call(jnp.multiply, name='it\'s, "é" {a}')(x, w),
    lambda x, w: x + np.arange(SIDE, dtype="float32"),
    convolved,
    pooled,
]
MESH = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("a", "b"))
SPECS = [(), ("a",), (None, "b"), ("a", "b"), (("a", "b"),)]

for seed in range(FIRST, FIRST + COUNT):
    dice = random.Random(seed)
    layers = dice.choices(LAYERS, k=dice.randint(2, 6))

    def loss(w, x, layers=layers):
        for layer in layers:
            x = layer(x, w)
        return (x * w).sum()

    def step(w, x, loss=loss):
        return w - jax.grad(loss)(w, x), loss(w, x)

    step.__name__, is_sharded = f"p{seed}", dice.random() < 0.5
    shardings = [jax.NamedSharding(MESH, jax.P(*dice.choice(SPECS))) if is_sharded else None for _ in range(2)]
    arguments = [jax.ShapeDtypeStruct((SIDE, SIDE), "float32", sharding=each) for each in shardings]
    compiled = jax.jit(step, donate_argnums=dice.choice([(), (0,)])).lower(*arguments).compile()
    (own := FOLDER / f"jit_p{seed}").mkdir()
    (own / "text").write_text(compiled.as_text())
    (own / "parsed").write_bytes(_hlo.hlo_module_from_text(compiled.as_text()).as_serialized_hlo_module_proto())
    (own / "module").write_bytes(compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto())
    (own / "buffers").write_bytes(compiled.memory_analysis().serialized_buffer_assignment_proto)
