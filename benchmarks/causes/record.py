"""Runs the programs of some seeds, one at a time, and leaves a profile and the truth of each."""

import functools
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.causes.generate import Program, generate, write
from benchmarks.causes.rules import is_void
from benchmarks.causes.truth import truth

MOST_SECONDS = 180
FLAX = "a Flax that works with its JAX"
BOARD = "Python 3.12, which Keras's TensorBoard callback needs to profile JAX"
NEEDS = {FLAX: "from flax import nnx", BOARD: "import sys; assert sys.version_info >= (3, 12)"}


@functools.cache
def meets(python: str, need: str) -> bool:
    works = subprocess.run([python, "-c", NEEDS[need]], capture_output=True, check=False).returncode == 0
    if not works:
        print(f"{python} lacks {need}, so the other interpreters record those programs.", flush=True)
    return works


def interpreter(program: Program, seed: int, pythons: list[str]) -> str:
    """Let the interpreters that can run the program take turns."""
    framework = program.traits["framework"]
    if framework == "nnx" or (framework == "keras_jax" and program.traits["markers"]):
        pythons = [python for python in pythons if meets(python, FLAX if framework == "nnx" else BOARD)] or pythons
    return pythons[seed % len(pythons)]


def run(folder: Path, program: Program, python: str) -> tuple[dict, bytes]:
    """Run a program in a folder, over any unfinished recording, and return its clock and its profile.

    What the program prints goes to log.txt.
    """
    for stale in ("profile", "scratch"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    (folder / "scratch").mkdir(parents=True)
    for name, text in program.files.items():
        (folder / name).write_text(text)
    shutil.copy(Path(__file__).with_name("stopwatch.py"), folder)
    backend = "tensorflow" if program.traits["framework"] == "keras_tf" else "jax"
    environment = os.environ | {"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu"}
    command = [python, next(iter(program.files))]
    try:
        with (folder / "log.txt").open("w") as log:
            subprocess.run(
                command, cwd=folder, env=environment, stdout=log, stderr=log, timeout=MOST_SECONDS, check=True
            )
    finally:
        shutil.rmtree(folder / "scratch")
    profile = b"".join(path.read_bytes() for path in (folder / "profile").rglob("*.xplane.pb"))
    if not profile:
        raise subprocess.SubprocessError("The program left no profile.")
    return json.loads((folder / "clock.json").read_text()), profile


def record_one(folder: Path, seed: int, pythons: list[str]) -> dict:
    """Record a seed's program, and return its truth."""
    program = generate(seed)
    return truth(program, *run(folder, program, interpreter(program, seed, pythons)))


def record_pairs(folder: Path, seed: int, pythons: list[str]) -> dict:
    """Record a seed's program as `new`, its twin without the causes as `base`, and one of the two `again`.

    Each has its own process, and its lines in other places. A healthy program has no twin.
    """
    new = write(seed, fixed=False, paired=True, moved_lines=3)
    python, repeated = interpreter(new, seed, pythons), "base" if new.causes and seed // 2 % 2 else "new"
    clock, profile = run(folder / "new", new, python)
    sides = {"base": write(seed, fixed=True, paired=True)} if new.causes else {}
    sides["again"] = write(seed, fixed=repeated == "base", paired=True, moved_lines=5)
    clocks = {}
    for side, program in sides.items():
        (folder / side).mkdir(exist_ok=True)
        shutil.copy(folder / "new/clock.json", folder / side / "earlier.json")
        clocks[side], _ = run(folder / side, program, python)
    if new.causes:
        clock["fixed_step_s"] = clocks["base"]["step_s"]
    return truth(new, clock, profile) | {"repeated": repeated, "clocks": clocks | {"new": clock}}


def describe(known: dict) -> str:
    causes = " + ".join(f"{cause['name']} {cause['share']:.0%}" for cause in known["causes"]) or "healthy"
    traits = [f"JAX {known['jax']}", *(trait for trait in ("markers", "tracer", "blocks") if known[trait])]
    return f"{causes} ({known['framework']} {known['model']}, {', '.join(traits)})"


def record(folder: Path, seeds: list[int], pythons: list[str], *, paired: bool) -> None:
    """Record the seeds that have no truth.json yet. Exit with an error at the end if a program failed."""
    # A virtual environment's interpreter is a link, which must not be resolved.
    pythons, failed = [str(Path(shutil.which(python) or python).absolute()) for python in pythons], []
    for seed in seeds:
        own, began = folder / str(seed), time.perf_counter()
        if (own / "truth.json").exists():
            continue
        try:
            known = (record_pairs if paired else record_one)(own, seed, pythons)
        except subprocess.SubprocessError as error:
            failed.append(seed)
            print(f"{seed}: {error} See log.txt in {own}.", flush=True)
            continue
        (own / "truth.json").write_text(json.dumps(known, indent=1))
        clock = known["clock"]
        times = f"step {clock['step_s'] * 1e3:.1f} ms, profile {clock['wall_s']:.2f} s"
        void = "; VOID" if is_void(known) else ""
        print(f"{seed}: {describe(known)}; {times}, took {time.perf_counter() - began:.0f} s{void}", flush=True)
    if failed:
        raise SystemExit(f"These seeds failed: {', '.join(map(str, failed))}")
