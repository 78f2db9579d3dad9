"""The clock of a generated program. A copy lies beside each program, and runs in its interpreter.

No function of this module runs during a profile, where it would pass for the user's code. The program appends to
`starts` and `stops` itself.
"""

import collections
import gc
import importlib
import importlib.metadata
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

amounts: collections.Counter[str] = collections.Counter()  # How much work each timed cause does. Zero turns it off.
starts: dict[str, list[float]] = collections.defaultdict(list)
stops: dict[str, list[float]] = collections.defaultdict(list)
unprofiled: dict[str, float] = {}
# The later runs of a pair do as much work as the first one did, whose clock.json they get under this name.
earlier = json.loads(Path("earlier.json").read_text()) if Path("earlier.json").exists() else {}


def timed(call: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def time_bare(loop: Callable[[int], None]) -> None:
    """Time a step before the rehearsal, for host work that has to be sized in the program and its twin alike."""
    loop(2)
    unprofiled["bare_step_s"] = earlier.get("bare_step_s") or min(timed(loop, 5), timed(loop, 5)) / 5


def rehearse(loop: Callable[[int], None], steps: int, *, compare: bool) -> None:
    """Time a step with the timed causes off. With `compare`, also time the program's twin, which has the fix."""
    loops = {"step_s": loop}
    if compare:
        loops["fixed_step_s"] = getattr(importlib.import_module("fixed"), loop.__name__)
    for each in loops.values():
        each(2)
    rounds = [{name: timed(each, steps) / steps for name, each in loops.items()} for _ in range(2)]
    unprofiled.update({name: min(times[name] for times in rounds) for name in loops})


def size(key: str, probe: Callable[[], object], steps: float) -> None:
    """Set a cause's amount of work, so that a call of `probe` takes as long as that many steps."""
    amounts[key] = earlier["amounts"][key] if earlier else 1
    probe()
    for _ in range(0 if earlier else 3):
        seconds = min(timed(probe), timed(probe))
        wanted = steps * unprofiled["step_s"]
        if 0.8 < wanted / seconds < 1.25:
            return
        amounts[key] = max(1, round(amounts[key] * wanted / seconds))


def reset() -> None:
    """Forget the rehearsal, and collect its garbage so that no run meets a full collection by chance."""
    gc.collect()
    starts.clear()
    stops.clear()


def covered(key: str, began: float, ended: float) -> float:
    """Return the seconds of the window in which the cause ran on at least one thread."""
    seconds, reached = 0.0, began
    for start, stop in zip(sorted(starts[key]), sorted(stops[key]), strict=False):
        start, stop = max(start, reached), min(stop, ended)
        if stop > start:
            seconds, reached = seconds + stop - start, stop
    return seconds


def report(began: float, ended: float, steps: int) -> None:
    """Write the times of the profiled window to clock.json, and end the program."""
    spent = {key: covered(key, began, ended) for key in list(starts)}
    clock = {"wall_s": ended - began, "steps": steps, "spent_s": spent, "amounts": amounts, **unprofiled}
    Path("clock.json").write_text(json.dumps({**clock, "jax": importlib.metadata.version("jax")}))
    os._exit(0)  # An ordinary exit can deadlock with a tf.data thread that is prefetching through Python.
