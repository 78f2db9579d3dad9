"""Saves a small model's steps with Orbax, and its first weights as safetensors: python record.py"""

import os
import shutil
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from safetensors.numpy import save_file

HERE = Path(__file__).resolve().parent


def ramp(*shape):
    """The values 0, 1/8, 2/8 and so on, so that a test can work them out."""
    return (np.arange(np.prod(shape), dtype=np.float32) / 8).reshape(shape)


def state(step):
    rows = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data", None))
    kernel = ramp(4, 8, 8)
    if step == 200:
        kernel[2, :, 1] = np.nan
    params = {
        "embed": jax.device_put(ramp(16, 8).astype("bfloat16"), rows),
        "blocks": {"kernel": jax.device_put(kernel)},
    }
    return {"params": params, "opt_state": optax.sgd(0.1, momentum=0.9).init(params), "step": step}


shutil.rmtree(HERE / "orbax", ignore_errors=True)
with ocp.CheckpointManager(HERE / "orbax") as manager:
    for number in (100, 200):
        manager.save(number, args=ocp.args.StandardSave(state(number)))
for mark in HERE.rglob("commit_success.txt"):  # it would hold this folder's path
    mark.write_text("")
save_file({"embed": ramp(16, 8), "blocks.kernel": ramp(4, 8, 8)}, HERE / "converted.safetensors")
