"""How often `trend` raises a false alarm, and how often it misses, on simulated histories."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfstats_arrow.views.trend import judge

NOISE = 0.03
OUTLIER = 0.1


def normal(random: np.random.Generator, runs: int) -> np.ndarray:
    return random.standard_normal(runs)


def heavy_tailed(random: np.random.Generator, runs: int) -> np.ndarray:
    return random.standard_t(3, runs) / np.sqrt(3)


def two_machines(random: np.random.Generator, runs: int) -> np.ndarray:
    """Each run lands on either of two, whose speeds are 12% apart."""
    return random.choice([-2, 2], runs) + random.standard_normal(runs) / 3


def wandering(random: np.random.Generator, runs: int) -> np.ndarray:
    """Each run keeps half of the departure of the one before."""
    values = random.standard_normal(runs)
    for place in range(1, runs):
        values[place] = 0.5 * values[place - 1] + np.sqrt(0.75) * values[place]
    return values


class Case(NamedTuple):
    runs: int
    noise: Callable[[np.random.Generator, int], np.ndarray] = normal
    slower: float = 0
    first: int = 0  # the place of the first run that is slower
    lasts: bool = True


class Rates(NamedTuple):
    """Shares of the histories."""

    false_changes: float
    false_outliers: float  # the run is within 10% of its true level, which is what an outlier must not be
    any_outliers: float  # besides a planted one
    misses: float  # a change counts as found within one run of its place
    exact: float


CASES = {
    "8 runs, flat": Case(8),
    "30 runs, flat": Case(30),
    "365 runs, flat": Case(365),
    "30 runs, flat, heavy tails": Case(30, heavy_tailed),
    "30 runs, flat, on two machines": Case(30, two_machines),
    "30 runs, flat, wandering": Case(30, wandering),
    "30 runs, 5% slower from the 20th": Case(30, normal, 0.05, 19),
    "30 runs, 10% slower from the 20th": Case(30, normal, 0.1, 19),
    "30 runs, 20% slower from the 20th": Case(30, normal, 0.2, 19),
    "30 runs, 20% slower from the 28th": Case(30, normal, 0.2, 27),
    "8 runs, 30% slower from the 5th": Case(8, normal, 0.3, 4),
    "30 runs, the 10th 30% slower": Case(30, normal, 0.3, 9, lasts=False),
}


def rates(case: Case, histories: int) -> Rates:
    random, outcomes = np.random.default_rng(1), []
    for _ in range(histories):
        departures = np.exp(NOISE * case.noise(random, case.runs))
        times = 1e7 * departures
        times[case.first : None if case.lasts else case.first + 1] *= 1 + case.slower
        series = [{"run": str(place), "wall_ns": ns, "error_ns": None} for place, ns in enumerate(times)]
        judge(series)
        marked = {place: run["verdict"] for place, run in enumerate(series) if run["verdict"] != "same"}
        wanted, slack = ("worse", 1) if case.lasts else ("outlier", 0)
        hits = [
            place for place in marked if case.slower and marked[place] == wanted and abs(place - case.first) <= slack
        ]
        others = {place: verdict for place, verdict in marked.items() if place not in hits[:1]}
        strays = [place for place, verdict in others.items() if verdict in ("outlier", "unknown")]
        is_false_outlier = any(abs(departures[place] - 1) < OUTLIER for place in strays)
        is_missed = bool(case.slower) and not hits
        outcomes.append((len(others) > len(strays), is_false_outlier, bool(strays), is_missed, case.first in hits))
    return Rates(*np.mean(outcomes, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    histories = 5 if parser.parse_args().tiny else 1000
    print(f"{f'Of {histories:,} histories each':<36}false change  false outlier  any outlier  missed  at the very run")
    for name, case in CASES.items():
        found = rates(case, histories)
        planted = f"{found.misses:8.1%}{found.exact:17.1%}" if case.slower else ""
        outliers = f"{found.false_outliers:15.1%}{found.any_outliers:13.1%}"
        print(f"{name:<36}{found.false_changes:12.1%}{outliers}{planted}", flush=True)


if __name__ == "__main__":
    main()
