"""This module fits a history with a few flat levels, and leaves out the values that belong to none.

The values are logarithms of times, so a difference is a ratio. The fit minimises the squared distances from the
levels, in units of the noise, plus a price for each change of level. A distance is capped at a little under that price,
so one or two stray values are cheaper as outliers, and three in a row are cheaper as a level of their own.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector

FEWEST_VALUES = 5
_LEAST_NOISE = 0.005
_BASE_PRICE = 10  # it sets the rate of false alarms
_CAP_SHARE, _EDITED_SHARE = 0.8, 0.45  # of the price; a lone stray stays cheaper than two edits
_ROUNDS = 3


class Levels(NamedTuple):
    levels: Vector  # for each value, the median of its stretch without the strays
    is_stray: Vector
    noise: float  # the standard deviation about the levels


def fit(values: Vector, errors: Vector, is_edited: Vector) -> Levels:
    """Fit levels to the values, and find the strays.

    `errors` are the values' own standard errors. One counts only where it is more than the noise between values.
    `is_edited` marks those whose program differs from the one before, where a change needs less evidence.
    """
    price = _BASE_PRICE + 2 * math.log(len(values))  # a longer history has more places for chance to strike
    noise, freedom = _noise_between_neighbours(values), len(values) - 2
    autocorrelation = 0.0
    for _ in range(_ROUNDS):
        scales = np.maximum(noise, errors) * _t_correction(price, freedom)
        scales *= math.sqrt((1 + autocorrelation) / (1 - autocorrelation))
        stretches, is_stray = _cheapest(values, scales, price, is_edited)
        levels = np.empty_like(values)
        for stretch in stretches:
            levels[stretch] = np.median(values[stretch][~is_stray[stretch]])
        residuals = (values - levels)[~is_stray]
        freedom = max(len(residuals) - len(stretches), 1)
        noise = max(math.sqrt(float(residuals @ residuals) / freedom), _LEAST_NOISE)
        autocorrelation = _autocorrelation(residuals, noise, freedom)
    return Levels(levels, is_stray, noise)


def _noise_between_neighbours(values: Vector) -> float:
    """Return a first estimate of the noise, from the differences between neighbouring values.

    The largest differences are left out, so that changes and outliers do not inflate it.
    """
    steps = np.sort(np.abs(np.diff(values)))
    kept = max(len(steps) - max(3, len(steps) // 4), (len(steps) + 1) // 2)
    usual = steps[steps <= 3 * steps[kept - 1]]
    return max(math.sqrt(float(np.mean(usual**2)) / 2), _LEAST_NOISE)


def _autocorrelation(residuals: Vector, noise: float, freedom: int) -> float:
    """Return how much of a residual the next value keeps, beyond what chance explains. Such noise looks like levels."""
    correlation = float(residuals[1:] @ residuals[:-1]) / (noise**2 * freedom)
    return min(max(correlation - 0.5 / math.sqrt(freedom), 0), 0.6)


def _t_correction(price: float, freedom: int) -> float:
    """Return how much further out Student's t lies than the normal distribution, for noise measured on few values."""
    freedom = max(freedom, 3)
    return math.sqrt(freedom * math.expm1(price / (freedom + 1)) / price)


def _cheapest(values: Vector, scales: Vector, price: float, is_edited: Vector) -> tuple[list[slice], Vector]:
    """Return the stretches and the strays of the cheapest fit, found by dynamic programming over a grid of levels."""
    spacing, cap = float(scales.min()) / 4, _CAP_SHARE * price
    grid = np.unique(np.round(values / spacing)) * spacing
    costs, starts = np.zeros(len(grid)), np.zeros(len(grid), int)  # of the best fit so far that ends on each level
    best: list[tuple[int, float]] = []  # after each value, the start and the level of the best fit's last stretch
    for place, (value, scale) in enumerate(zip(values, scales, strict=True)):
        anew = costs.min() + price * (_EDITED_SHARE if is_edited[place] else 1)
        starts[costs >= anew] = place
        costs = np.minimum(costs, anew) + np.minimum(((value - grid) / scale) ** 2, cap)
        best.append((int(starts[costs.argmin()]), float(grid[costs.argmin()])))
    bounds, is_stray = [len(values)], np.zeros(len(values), bool)
    while end := bounds[0]:
        start, level = best[end - 1]
        is_stray[start:end] = ((values[start:end] - level) / scales[start:end]) ** 2 >= cap
        bounds.insert(0, start)
    return [slice(start, end) for start, end in pairwise(bounds)], is_stray
