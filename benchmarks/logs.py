"""How often a log's spikes and slowdowns are false or missed, on simulated curves, and what a summary of logs costs."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np

import tfstats_arrow as tfs
from benchmarks.harness import race, report
from benchmarks.inputs import framed
from tfstats_arrow.views.curves import Job, Logged
from tfstats_arrow.views.log_speed import speed_of
from tfstats_arrow.views.loss_events import event_of

Random = np.random.Generator
Simulation = Callable[[Random, int], np.ndarray]


def wandering(random: Random, count: int, deviation: float, memory: float) -> np.ndarray:
    """Noise of which each value keeps this share of the one before."""
    noise = random.normal(0, deviation * np.sqrt(1 - memory**2), count)
    noise[0] = random.normal(0, deviation)
    for place in range(1, count):
        noise[place] += memory * noise[place - 1]
    return noise


def falling(random: Random, count: int) -> np.ndarray:
    return np.exp(-np.linspace(0, random.uniform(2, 10), count)) * random.uniform(1, 8) + random.uniform(0.1, 2)


LOSSES: dict[str, Simulation] = {
    "noise of 1% to 30%": lambda r, n: falling(r, n) * r.lognormal(0, r.uniform(0.01, 0.3), n),
    "heavy tails": lambda r, n: falling(r, n) * np.exp(r.uniform(0.02, 0.2) * r.standard_t(5, n)),
    "small batches, towards 0": lambda r, n: (
        np.exp(-np.linspace(0, r.uniform(3, 8), n)) * r.gamma(np.linspace(20, 0.5, n), 1 / np.linspace(20, 0.5, n))
    ),
    "drops at each epoch and decay": lambda r, n: (
        falling(r, n) * 0.8 ** (np.arange(n) * r.integers(2, 6) // n) * r.lognormal(0, 0.03, n)
    ),
    "RL: a growing value loss": lambda r, n: (
        np.exp(np.linspace(0, r.uniform(0, 3), n) + wandering(r, n, 0.5, 0.95)) * r.lognormal(0, 0.7, n)
    ),
    "RL: squared errors": lambda r, n: np.exp(wandering(r, n, 0.5, 0.9)) * r.chisquare(r.integers(1, 5), n),
    "RL: a policy loss around 0": lambda r, n: wandering(r, n, 0.05, 0.5) + r.standard_t(3, n) * 0.02,
    "an adversary's loss": lambda r, n: np.exp(wandering(r, n, 0.3, 0.98)) * r.lognormal(0, 0.1, n),
}
STEP_TIMES: dict[str, Simulation] = {
    "noise of 1% to 30%": lambda r, n: r.lognormal(0, r.uniform(0.01, 0.3), n),
    "a slow start": lambda r, n: r.lognormal(0, 0.05, n) * (1 + 5 * np.exp(-np.arange(n) / r.uniform(1, 5))),
    "one in 20 stalls": lambda r, n: r.lognormal(0, 0.05, n) * np.where(r.random(n) < 0.05, 8, 1),
    "a machine that wanders by 5%": lambda r, n: np.exp(wandering(r, n, 0.05, 0.98)) * r.lognormal(0, 0.05, n),
    "RL: episodes of any length": lambda r, n: r.gamma(r.uniform(1, 4), 1, n) + 0.05,
    "RL: wandering episodes": lambda r, n: np.exp(wandering(r, n, 0.25, 0.8)) * r.lognormal(0, 0.3, n),
}


def logged(values: np.ndarray, seconds: np.ndarray) -> Logged:
    """A run with one tag. It logs no reward, which would turn the search for spikes off."""
    steps, times = np.arange(len(values)), (1.7e18 + np.cumsum(seconds) * 1e9).astype(np.int64)
    tags = {"run": "run", "clock": "loss", "loss": "loss", "time": None, "unit_ns": None, "rate": None}
    job = Job(0 * steps, steps, times, values, np.zeros(len(steps), bool))
    return Logged(tags | {"reward": None, "is_held_out": False}, {"loss": [job]})


def event_step(values: np.ndarray) -> int | None:
    return (event_of(logged(values, np.ones(len(values)))) or {}).get("step")


def slow_step(seconds: np.ndarray) -> int | None:
    return speed_of(logged(np.ones(len(seconds)), seconds), []).get("slow_step")


def error_rates(curves: int, seed: int) -> None:
    random = np.random.default_rng(seed)

    def lengths() -> list[int]:
        return np.geomspace(40, 5000, curves).astype(int).tolist()

    for title, kinds, find in (("Losses", LOSSES, event_step), ("Step times", STEP_TIMES, slow_step)):
        print(f"{title}: false alarms in {curves:,} healthy curves of 40 to 5,000 values")
        for name, simulate in kinds.items():
            alarms = [find(simulate(random, count)) is not None for count in lengths()]
            print(f"  {name:<34}{np.mean(alarms):7.1%}", flush=True)
    print("Missed, or placed more than 2% of the run and 3 steps away, with noise of 10%")
    for name, factor, lasts in (
        *(("a spike to 3 times", 3, False), ("a spike to 10 times", 10, False)),
        *(("a slowdown by 30%", 1.3, True), ("a slowdown by 50%", 1.5, True)),
    ):
        misses = []
        for count in lengths():
            place = int(random.integers(max(count // 5, 21), count * 4 // 5))
            values = random.lognormal(0, 0.1, count) * (1 if lasts else falling(random, count))
            values[place : None if lasts else place + 1] *= factor
            found = slow_step(values) if lasts else event_step(values)
            misses.append(found is None or abs(found - place) > max(3, 0.02 * count))
        print(f"  {name:<34}{np.mean(misses):7.1%}", flush=True)


def write_sweep(folder: Path, runs: int) -> None:
    """Each run logs two losses and a learning rate 50 times."""
    random = np.random.default_rng(2)
    for run in range(runs):
        times = 1.7e9 + 100 * run + np.cumsum(random.lognormal(0, 0.05, 50))
        losses = falling(random, 50) * random.lognormal(0, 0.1, (2, 50))
        events = []
        for step, (time, loss, other) in enumerate(zip(times, *losses, strict=True)):
            values = {"train/loss": loss, "val/loss": other, "lr": 0.01}
            summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
            events.append(framed(tfs.messages.Event(wall_time=time, step=step, summary=summary).SerializeToString()))
        (folder / f"trial_{run}").mkdir()
        (folder / f"trial_{run}/events.out.tfevents.1700000000.host").write_bytes(b"".join(events))


def time_summary(runs: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_sweep(Path(folder), runs)

        def command(*arguments: str) -> Callable[[], object]:
            line = [sys.executable, "-m", "tfstats_arrow", *arguments, folder]
            return lambda: subprocess.run(line, check=True, capture_output=True)

        contenders = {"summary": command("summary"), "reading": command("sql", "SELECT count(*) FROM scalars")}
        report(f"{runs:,} small logs, through the command", race(contenders, rounds, perf_counter), {"reading": 0.5})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    error_rates(3 if arguments.tiny else 1000, arguments.seed)
    time_summary(*((3, 1) if arguments.tiny else (2000, 3)))


if __name__ == "__main__":
    main()
