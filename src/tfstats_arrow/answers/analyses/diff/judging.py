"""This module decides whether a time or a size has changed.

A rank test alone flags dozens of tiny ops between two runs of one program, so a change must also be large enough to
matter. What is spread too thinly for any node to show is caught by the totals.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from statistics import median

import numpy as np

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds, Verdict

_MAX_EXACT_PAIRS = 2500
# By what factor the samples must be apart, for a change to be judged from too few for the rank test.
_FACTOR_FOR_TWO, FACTOR_FOR_MORE = 10, 2


def p_value(one: Sequence[float], other: Sequence[float]) -> float:
    """Return the two-sided p-value of the Mann-Whitney rank test on two samples."""
    ordered, n, m = np.sort(one), len(one), len(other)
    above = int(np.searchsorted(ordered, other, "left").sum() + np.searchsorted(ordered, other, "right").sum()) / 2
    crossed = min(above, n * m - above)  # the pairs in the rarer order; a tie is half of one
    if n * m <= _MAX_EXACT_PAIRS:
        return min(1.0, 2 * _cumulative_orderings(n, m)[math.ceil(crossed)] / math.comb(n + m, n))
    ties = np.unique(np.concatenate([one, other]), return_counts=True)[1].astype(float)
    variance = n * m / 12 * (n + m + 1 - float((ties**3 - ties).sum()) / ((n + m) * (n + m - 1)))
    return min(1.0, math.erfc((n * m / 2 - crossed - 0.5) / math.sqrt(2 * variance))) if variance > 0 else 1.0


def least_p_value(n: int, m: int) -> float:
    """Return the p-value for samples of these sizes that do not overlap at all."""
    return p_value(range(n), range(n, n + m))


def samples_needed(level: float) -> int:
    """Return the fewest samples on each side with which the test can reach this level."""
    return next(n for n in range(1, 2000) if least_p_value(n, n) <= level)


@lru_cache(maxsize=64)
def _cumulative_orderings(n: int, m: int) -> list[int]:
    """Return, for each count of crossed pairs, how many orderings of the samples have no more than that.

    The numbers of orderings are the coefficients of a Gaussian binomial.
    """
    n, m = sorted((n, m))
    ways = [1] + [0] * (n * m)
    for i in range(1, n + 1):  # times (1 - q^(m + i)) / (1 - q^i)
        for power in range(n * m, m + i - 1, -1):
            ways[power] -= ways[power - m - i]
        for power in range(i, n * m + 1):
            ways[power] += ways[power - i]
    return list(accumulate(ways))


def measured(subject: str, name: str, metric: str, old: float | None, new: float | None, total: float) -> Change:
    """Return a row with both figures and their difference. Its verdict is `same` until it is tested."""
    weight = abs((new or 0) - (old or 0)) / (total or 1)
    if old is None or new is None:
        return Change(subject, name, metric, "same", old, new, weight=weight)
    return Change(subject, name, metric, "same", old, new, new - old, (new - old) / old if old else None, weight=weight)


def matters(change: Change, total: float, thresholds: Thresholds) -> bool:
    """Return True if a change is large enough, both beside the `total` and beside its own base."""
    least = max(thresholds.min_effect * total, thresholds.min_change * (change.base or 0))
    return bool(change.delta) and abs(change.delta or 0) >= least


def tested(
    change: Change,
    old: Sequence[int],
    new: Sequence[int],
    thresholds: Thresholds,
    *,
    is_large: bool,
    trusts_few: bool = False,
    samples: str = "steps",
) -> Change:
    """Return the change with the rank test's verdict, which is `unknown` if there are too few samples.

    With `trusts_few`, a change far beyond the samples' spread is judged however few they are.
    """
    verdict: Verdict = "worse" if (change.delta or 0) > 0 else "better"
    if least_p_value(len(old), len(new)) > thresholds.alpha:
        if trusts_few and is_large and (_far_beyond(new, old) or _far_beyond(old, new)):
            return replace(change, verdict=verdict)
        needed = samples_needed(thresholds.alpha)
        doubt = f"too few {samples}: {len(old):,} and {len(new):,} after the warm-up, and each side needs {needed}"
        return replace(change, verdict="unknown", detail=doubt, doubt=doubt)
    change = replace(change, p_value=(p := p_value(old, new)))
    if not is_large or p > thresholds.alpha:
        return change
    return replace(change, verdict=verdict)


def _far_beyond(slow: Sequence[int], fast: Sequence[int]) -> bool:
    """Return True if even the best `slow` sample is several times the worst `fast` one, and far outside their spread.

    Noise only ever adds time, so the spread of the slow side cannot explain why its best sample is slow.
    """
    fewest = min(len(slow), len(fast))
    if fewest < 2:
        return False
    factor = _FACTOR_FOR_TWO if fewest == 2 else FACTOR_FOR_MORE
    return min(slow) >= factor * max(fast) and min(slow) - max(fast) > 2 * (max(fast) - min(fast))


def judged_total(name: str, old: Sequence[int], new: Sequence[int], total: float, thresholds: Thresholds) -> Change:
    """Return the judged change in a time of the whole step, such as its length or the sum of its ops."""
    if not old or not new:
        return unjudged(name, "a side has no such time; see the table `problems`")
    change = measured("step", name, "dur_ns", median(old), median(new), total)
    return tested(change, old, new, thresholds, is_large=matters(change, median(old), thresholds), trusts_few=True)


def unjudged(name: str, doubt: str) -> Change:
    return Change("step", name, "dur_ns", "unknown", detail=doubt, doubt=doubt)
