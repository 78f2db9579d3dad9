"""Times whole processes. Each gets a new copy of its input and a new temporary folder, so none finds a saved result."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import tfstats_arrow as tfs

TFSTATS = [sys.executable, "-m", "tfstats_arrow"]
# A process that this one forked would start with its memory, so a small one in between starts the command.
_LAUNCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, used = os.wait4(process.pid, 0)
print(status, time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float


def compile_bytecode() -> None:
    """Compile our modules, as pip does when it installs a wheel."""
    compileall.compile_dir(Path(tfs.__file__).parent, quiet=1)


def cost_of(command: list[str], source: Path) -> Cost | None:
    """Run a command, in which `{in}` stands for a copy of the source and `{out}` for a new path. None if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "run", source.name)
        copy.parent.mkdir()
        (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
        words = [word.replace("{in}", str(copy)).replace("{out}", f"{folder}/out") for word in command]
        launch = [sys.executable, "-c", _LAUNCHER, *words]
        status, *figures = subprocess.check_output(launch, env=os.environ | {"TMPDIR": folder}).split()
    return None if int(status) else Cost(*map(float, figures))


def in_turns(commands: dict[str, tuple[list[str], Path]], rounds: int) -> dict[str, Cost | None]:
    """Return the median cost of each command on its source. They take turns, so that noise slows them all alike."""
    turns = [{name: cost_of(*each) for name, each in commands.items()} for _ in range(rounds)]
    costs = {name: [turn[name] for turn in turns] for name in commands}
    return {name: Cost(*map(median, zip(*own, strict=True))) if all(own) else None for name, own in costs.items()}


def described(cost: Cost | None) -> str:
    return f"{cost.wall:6.2f} s {cost.cpu:6.2f} s CPU {cost.peak_mb:6,.0f} MB" if cost else "fails"
