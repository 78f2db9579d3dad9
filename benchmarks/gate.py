"""How often `diff` raises a false alarm, and how often it misses, on simulated pairs of runs."""

import argparse
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.diff.changes import Thresholds
from tfstats_arrow.answers.analyses.diff.samples import NodeSamples, Samples
from tfstats_arrow.answers.analyses.diff.trace_changes import judged_times
from tfstats_arrow.engine.engine import Engine

NODE_NS = 1e7 / np.arange(1, 51)  # the largest node has 22% of the time, and the fifth 4%
STEPS = (4, 5, 10, 20, 50)  # with the warm-up


def quiet(random: np.random.Generator, steps: int) -> np.ndarray:
    """A step varies by 5% as a whole, and each node by a further 10%."""
    return np.exp(random.normal(0, 0.05, (steps, 1)) + random.normal(0, 0.1, (steps, len(NODE_NS))))


def spiky(random: np.random.Generator, steps: int) -> np.ndarray:
    """Also, one step in five takes three times as long, and one execution in fifty ten times."""
    of_steps = np.where(random.random((steps, 1)) < 0.2, 3, 1)
    of_nodes = np.where(random.random((steps, len(NODE_NS))) < 0.02, 10, 1)
    return np.asarray(quiet(random, steps) * of_steps * of_nodes)


def shifting(random: np.random.Generator, steps: int) -> np.ndarray:
    """Also, the machine's speed varies by 3% from run to run. No test of two runs can tell that from a change."""
    return np.asarray(quiet(random, steps) * np.exp(random.normal(0, 0.03)))


class Case(NamedTuple):
    noise: Callable[[np.random.Generator, int], np.ndarray]
    factor: float = 1
    node: int | None = None  # that is slower; by default all are


CASES = {
    "False alarms, quiet": Case(quiet),
    "False alarms, spiky": Case(spiky),
    "False alarms, shifting": Case(shifting),
    "Misses of 10% slower, quiet": Case(quiet, 1.1),
    "Misses of 50% slower, quiet": Case(quiet, 1.5),
    "Misses of 50% slower, spiky": Case(spiky, 1.5),
    "Misses of a 4% node that doubles, quiet": Case(quiet, 2, node=4),
    "Misses of 3 times as slow, quiet": Case(quiet, 3),
    "Misses of 15 times as slow, quiet": Case(quiet, 15),
    "Misses of 15 times as slow, spiky": Case(spiky, 15),
}


def samples(times: np.ndarray) -> Samples:
    """Of a row for each step, in which the nodes run one after another. Judging times does not need a database."""
    lists = pa.array(times.T.round().astype(int).tolist())
    figures = zip(np.median(times, axis=0).tolist(), lists, times.mean(axis=0).tolist(), strict=True)
    nodes = {
        str(n): NodeSamples(median, own, 1, mean, None, None, None) for n, (median, own, mean) in enumerate(figures)
    }
    totals = times.sum(axis=1).round().astype(int).tolist()
    return Samples(cast("Engine", None), {}, "node", "steps", totals, totals, (0, 0), nodes, {}, {}, {})


def error_rate(case: Case, steps: int, pairs: int) -> float:
    """The share of pairs that fail the gate though nothing is slower, or that pass it though something is."""
    random, thresholds, errors = np.random.default_rng(1), Thresholds(), 0
    for _ in range(pairs):
        old, new = (NODE_NS * case.noise(random, steps - thresholds.warmup) for _ in range(2))
        new[:, slice(None) if case.node is None else case.node] *= case.factor
        step, all_ops, nodes = judged_times(samples(old), samples(new), thresholds)
        fails = any(change.verdict == "worse" for change in (step, all_ops, *nodes))
        errors += fails != (case.factor > 1)
    return errors / pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    pairs = 2 if parser.parse_args().tiny else 1000
    print(f"{f'Of {pairs:,} pairs, with steps on a side':<42}", *(f"{steps:>7}" for steps in STEPS))
    for name, case in CASES.items():
        print(f"{name:<42}", *(f"{error_rate(case, steps, pairs):7.1%}" for steps in STEPS), flush=True)


if __name__ == "__main__":
    main()
