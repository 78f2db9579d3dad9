"""This module tests whether two samples of a time or a size differ beyond chance."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector

_MAX_EXACT_PAIRS = 2500
# By what factor the samples must be apart, for a change to be judged from too few for the rank test.
_FACTOR_FOR_TWO, _FACTOR_FOR_MORE = 10, 2
_FEWEST_CYCLES, _LONGEST_CYCLE = 5, 200
_LEAST_STALL = 0.1  # of a usual step

Sample = Sequence[float] | Vector


class StallBar(NamedTuple):
    """What it takes for stalls to be more than chance."""

    fewest: int
    growth: float  # the factor by which they are longer, or add more to the mean


class Evidence(NamedTuple):
    """What a test found."""

    sign: int = 0  # 1 if the new side is larger, -1 if it is smaller, and 0 if that was not shown
    p_value: float | None = None
    doubt: str | None = None  # why the test could not have shown it
    stalls: int = 0  # how many steps of the slower side stall, if that is what showed it


def p_value(one: Sample, other: Sample) -> float:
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


def usual_change(old: Vector, new: Vector, least: float, alpha: float, *, trusts_few: bool, noun: str) -> Evidence:
    """Test whether the usual sample has moved, and its median by at least `least`.

    With `trusts_few`, a change far beyond the samples' spread counts however few they are.
    """
    shift = float(np.median(new) - np.median(old))
    sign = int(np.sign(shift)) if abs(shift) >= least else 0
    if least_p_value(len(old), len(new)) <= alpha:
        p = p_value(old, new)
        return Evidence(sign if p <= alpha else 0, p)
    if trusts_few and sign and (_far_beyond(new, old) or _far_beyond(old, new)):
        return Evidence(sign)
    needed = samples_needed(alpha)
    return Evidence(
        doubt=f"too few {noun}: {len(old):,} and {len(new):,} after the warm-up, and each side needs {needed}"
    )


def _far_beyond(slow: Vector, fast: Vector) -> bool:
    """Return True if even the best `slow` sample is several times the worst `fast` one, and far outside their spread.

    Noise only ever adds time, so the spread of the slow side cannot explain why its best sample is slow.
    """
    fewest = min(len(slow), len(fast))
    if fewest < 2:
        return False
    factor = _FACTOR_FOR_TWO if fewest == 2 else _FACTOR_FOR_MORE
    return bool(slow.min() >= factor * fast.max() and slow.min() - fast.max() > 2 * np.ptp(fast))


def stalls(slow: Vector, fast: Vector, least: float, step_ns: float, bar: StallBar) -> int:
    """Return in how many steps the `slow` side stalls, if it does so longer or more often than the `fast` one.

    Otherwise return 0. A rank test cannot see a few steps, however long they take. The very longest may be chance, so
    the mean has to be larger by `least` even if those are cut down to the next one.
    """
    usual = float(np.quantile(slow, 0.25))
    stalled = np.sort(slow[slow > 2 * usual + _LEAST_STALL * step_ns])[::-1]
    if len(stalled) < bar.fewest:
        return 0
    doubtful, sure = stalled[: bar.fewest - 1], stalled[bar.fewest - 1]
    is_more_often = slow.mean() - (doubtful - usual).sum() / len(slow) >= bar.growth * fast.mean()
    is_longer = sure >= bar.growth * fast.max()
    return len(stalled) if (is_more_often or is_longer) and np.minimum(slow, sure).mean() - fast.mean() >= least else 0


def cycle_of(*sides: Vector) -> int:
    """Return the length of the cycle in which long and short steps come, or 1 if there is none.

    The means of whole cycles vary far less than those of as many unrelated steps would.
    """

    def variation(length: int) -> float:
        return max(float(in_cycles(side, length).std() / max(side.mean(), 1)) for side in sides) * math.sqrt(length)

    lengths = range(1, min(min(map(len, sides)) // _FEWEST_CYCLES, _LONGEST_CYCLE) + 1)
    variations = [variation(length) for length in lengths]
    low = (length for length, own in zip(lengths, variations, strict=True) if own <= 1.5 * min(variations))
    return next(low) if variations and min(variations) < variations[0] / 3 else 1


def in_cycles(times: Vector, length: int) -> Vector:
    """Return the mean of each whole cycle of this many samples."""
    means: Vector = times[: len(times) // length * length].reshape(-1, length).mean(axis=1)
    return means


def middle_mean(times: Vector) -> float:
    """Return the mean of the samples without their highest and lowest third. It is steadier than their median."""
    cut = len(times) // 3
    return float(np.sort(times)[cut : len(times) - cut].mean())


def spread(times: Vector) -> float:
    """Return by what share of itself the usual sample varies. That is a standard deviation which ignores stalls."""
    middle = float(np.median(times))
    return 1.4826 * float(np.median(np.abs(times - middle))) / middle if middle else 0
