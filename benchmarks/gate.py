"""How often `diff` raises a false alarm, and how often it misses, on simulated pairs of runs."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.diff.changes import Thresholds
from tfstats_arrow.answers.analyses.diff.gate import Gate
from tfstats_arrow.views.accounts import Account, Difference, Entry
from tfstats_arrow.views.edits import Edit

NODE_NS = 1e7 / np.arange(1, 51)  # the largest node has 22% of the time, and the fifth 4%
STEPS = (4, 5, 10, 20, 50)  # with the warm-up
UNKNOWN, UNEDITED = Edit(), Edit(is_measured=True)
RESHAPED = Edit(is_measured=True, is_reshaped=True, details=["output 0 [10] to [11]"])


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
    edit: Edit = UNKNOWN  # what the files show of the slower nodes' code
    saves: float = 0  # how many steps' time a save takes, after every fifth step


CASES = {
    "False alarms, quiet": Case(quiet),
    "False alarms, spiky": Case(spiky),
    "False alarms, shifting": Case(shifting),
    "False alarms, shifting, with shapes": Case(shifting, edit=UNEDITED),
    "Misses of 10% more work, quiet": Case(quiet, 1.1, edit=RESHAPED),
    "Misses of 10% slower, quiet": Case(quiet, 1.1),
    "Misses of 20% slower, quiet, with shapes": Case(quiet, 1.2, edit=UNEDITED),
    "Misses of 50% slower, quiet": Case(quiet, 1.5),
    "Misses of 50% slower, spiky": Case(spiky, 1.5),
    "Misses of a 4% node that doubles, quiet": Case(quiet, 2, node=4),
    "Misses of 3 times as slow, quiet": Case(quiet, 3),
    "Misses of 15 times as slow, quiet": Case(quiet, 15),
    "Misses of 15 times as slow, spiky": Case(spiky, 15),
    "Misses of saves that add 20%, quiet": Case(quiet, saves=1),
    "Misses of saves that add 20%, spiky": Case(spiky, saves=1),
}
ENTRIES = [Entry(None, "compute", "op", None, None, None, True, str(node), "Op") for node in range(len(NODE_NS))]
ENTRIES.append(Entry(None, "host", "checkpoint", None, None, None, False, None, None))
TABLE = pa.Table.from_pylist([entry._asdict() for entry in ENTRIES])


def account(nodes_ns: np.ndarray, saves_ns: np.ndarray) -> Account:
    """Return the account of steps in which the nodes run one after another. Judging does not need a database."""
    times = np.vstack([nodes_ns.T, saves_ns])
    samples = pa.array([list(range(len(nodes_ns)))] * len(times))
    return Account(TABLE.append_column("samples", samples).append_column("times", pa.array(times.tolist())))


class Rates(NamedTuple):
    """Shares of the pairs."""

    wrong: float  # they are worse though nothing is slower, or pass though something is
    unjudged: float


def rates(case: Case, steps: int, pairs: int) -> Rates:
    random, thresholds, outcomes = np.random.default_rng(1), Thresholds(), []
    is_slower, numbers = case.factor > 1 or case.saves > 0, np.arange(thresholds.warmup, steps)
    for _ in range(pairs):
        old, new = (NODE_NS * case.noise(random, len(numbers)) for _ in range(2))
        new[:, slice(None) if case.node is None else case.node] *= case.factor
        saves_ns = case.saves * NODE_NS.sum() * (numbers % 5 == 4)
        difference = Difference(account(old, 0 * saves_ns), account(new, saves_ns), "node")
        gate = Gate(difference, {key: case.edit for key in difference.parts if key[0] == "node"}, thresholds)
        is_worse = "worse" in (gate.verdict, *map(gate.of_part, gate.evidence))
        is_unjudged = not is_worse and gate.verdict == "unknown"
        outcomes.append((not is_unjudged and is_worse != is_slower, is_unjudged))
    return Rates(*np.mean(outcomes, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    pairs = 2 if parser.parse_args().tiny else 1000
    print(f"Of {pairs:,} pairs, those with the wrong verdict, and in brackets those with none")
    print(f"{'Steps on a side':<42}", *(f"{steps:>16}" for steps in STEPS))
    for name, case in CASES.items():
        found = (rates(case, steps, pairs) for steps in STEPS)
        print(f"{name:<42}", *(f"{wrong:7.1%} ({unjudged:6.1%})" for wrong, unjudged in found), flush=True)


if __name__ == "__main__":
    main()
