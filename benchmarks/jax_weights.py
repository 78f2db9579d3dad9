"""Statistics of large checkpoints of Orbax and safetensors: time against their own libraries with NumPy, and memory.

    python -m benchmarks.jax_weights [--tiny] [--orbax-python PATH]

Each contender runs in a process of its own, with the files in the page cache. Imports are not timed.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.checkpoints import OURS, measure
from benchmarks.harness import report

# A quarter is one tensor, and the rest is 96 more. Orbax splits each by columns, which is our slowest case.
ARRAYS = """
import os, sys
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
import ml_dtypes, numpy as np
path, dtype, size = sys.argv[1], np.dtype(sys.argv[2]), int(sys.argv[3])
random, rows = np.random.default_rng(0), size // dtype.itemsize // 1024 // 128
sizes = {"embed": 32 * rows} | {f"layer_{number}": rows for number in range(96)}
arrays = {name: random.standard_normal((n, 1024), np.float32).astype(dtype) for name, n in sizes.items()}
"""
WRITERS = {
    "safetensors": "import safetensors.numpy; safetensors.numpy.save_file(arrays, path)",
    "Orbax": """
import jax, orbax.checkpoint as ocp
columns = jax.NamedSharding(jax.make_mesh((4,), ("model",)), jax.P(None, "model"))
ocp.PyTreeCheckpointer().save(path, {name: jax.device_put(arrays.pop(name), columns) for name in sizes})
""",
}
LOADERS = {
    "safetensors": "import ml_dtypes; from safetensors.numpy import load_file as load",
    "Orbax": """
import numpy as np, orbax.checkpoint as ocp
def load(path):
    names = ["embed", *(f"layer_{number}" for number in range(96))]
    as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
    return ocp.PyTreeCheckpointer().restore(path, restore_args=as_numpy)
""",
}
THEIRS = """
import numpy as np
def work(path):
    found = {}
    for name, array in load(path).items():
        values = array.ravel().astype(np.float32, copy=False)
        nans, infinities = np.count_nonzero(np.isnan(values)), np.count_nonzero(np.isinf(values))
        values = values[np.isfinite(values)] if nans or infinities else values
        zeros, mean, norm = np.count_nonzero(values == 0), values.mean(), np.linalg.norm(values)
        found[name] = float(values.min()), float(values.max()), float(values.std())
    return found
"""


def compare(library: str, python: str, dtype: str, size: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, peer = Path(folder, "model"), f"{library} and NumPy"
        subprocess.run([python, "-c", ARRAYS + WRITERS[library], path, dtype, str(size)], check=True)
        programs = {"tfstats": (sys.executable, "import tensorstore" + OURS), peer: (python, LOADERS[library] + THEIRS)}
        runs = {name: [] for name in programs}
        for _ in range(rounds):
            for name, program in programs.items():
                runs[name].append(measure(*program, path))
    for name, theirs in runs[peer][0]["found"].items():
        ours = runs["tfstats"][0]["found"][name]
        if not all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(ours, theirs, strict=True)):
            raise SystemExit(f"the two disagree on {name}: {ours} and {theirs}")
    for clock, targets in (("wall", {peer: 2}), ("cpu", {})):
        seconds = {name: [run[clock] for run in done] for name, done in runs.items()}
        report(f"{library}, {size / 1e6:,.0f} MB of {dtype}, {clock} time", seconds, targets)
    for name, done in runs.items():
        print(f"  peak memory of {name}: {max(run['peak'] for run in done):,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="a thousandth of the size, once")
    parser.add_argument("--orbax-python", help="an interpreter with orbax-checkpoint; without it, Orbax is left out")
    arguments = parser.parse_args()
    size, rounds = (4_000_000, 1) if arguments.tiny else (4_000_000_000, 3)
    for library, python in (("safetensors", sys.executable), ("Orbax", arguments.orbax_python)):
        for dtype in ("float32", "bfloat16") if python else ():
            compare(library, python, dtype, size, rounds)


if __name__ == "__main__":
    main()
