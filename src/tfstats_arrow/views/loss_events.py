"""This module finds where a loss that stays finite went wrong: a spike, a lasting rise, or a blow-up."""

import math

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Record
from tfstats_arrow.views.curves import Logged, block_medians, kept_values, median

_BLOWN_UP = 100  # times a loss's start
_BLOWN_UP_IF_GROWING, _ALWAYS_BLOWN_UP = 1e4, 1e6  # for a loss that has cause to grow, and whatever the reward is
_FEWEST_VALUES, _BLOCK, _MOST_SPIKES = 30, 5, 4
_LEAST_SPIKE, _LEAST_SETBACK = 1.25, 0.1  # times the level before it, and as a share of the loss's start
_RISE, _GIVEN_BACK = 2, 0.5  # times its best, and as a share of all that it had fallen


def event_of(logged: Logged) -> Record | None:
    """Return the worst that happened to a run's main loss, or a blow-up of another, with its `kind`, or None."""
    if not (jobs := logged.jobs("loss")):
        return None
    main = {"run": logged.tags["run"], "tag": logged.tags["loss"], "source_id": int(jobs[-1].source[0])}
    steps, values = kept_values(jobs)
    is_learning, explained = _reward(logged)
    if found := _blow_up(steps, values, _BLOWN_UP_IF_GROWING if is_learning else _BLOWN_UP, explained):
        return main | found
    for tag, job in logged.large_losses:
        # One term of a loss can start near 0 and rightly grow, so it is held against 1 at least.
        if found := _blow_up(*kept_values([job]), _BLOWN_UP_IF_GROWING, explained, least=1):
            return main | found | {"tag": tag, "source_id": int(job.source[0])}
    if len(values) < _FEWEST_VALUES or logged.tags["reward"] or values.min() <= 0:
        return None
    # A validation loss that turns up again is overfitting, and `trials` has its best step.
    found = (None if logged.tags["is_held_out"] else _divergence(steps, values)) or _spike(steps, values)
    return found and main | found


def _reward(logged: Logged) -> tuple[bool, float]:
    """Return whether a run's reward rose, and the loss that its last level can explain.

    A value loss is a squared error of the return, so it grows as the agent learns and can reach the return's square.
    """
    if not (jobs := logged.jobs("reward")) or not len(rewards := kept_values(jobs)[1]):
        return False, 0
    count = max(len(rewards) // 10, 1)
    last = median(rewards[-count:])
    return last > _top_decile(rewards[:count]), max(last * last, 1)


def _start(values: Vector) -> float:
    return float(np.abs(values[: min(max(len(values) // 20, 1), _BLOCK)]).max())


def _blow_up(steps: Vector, values: Vector, factor: float, explained: float, least: float = 0) -> Record | None:
    """Return the event of a loss that ends at this many times its start, and above what is `explained`.

    With `least`, it may also have fallen so.
    """
    if len(values) < 3:
        return None
    start, sizes = max(_start(values), least), np.abs(values) if least else values
    bar = min(max(factor * start, explained), _ALWAYS_BLOWN_UP * start)
    if not start or median(sizes[-min(max(len(values) // 10, 1), 3) :]) <= bar:
        return None
    # It had begun to rise before it passed its start again.
    passed = int(np.flatnonzero(sizes <= start)[-1]) + 1
    usual = median(sizes[max(passed - _FEWEST_VALUES, 0) : passed])
    return _rise("blow_up", steps, values, sizes <= (min(start, _RISE * usual) if usual > 0 else start))


def _rise(kind: str, steps: Vector, values: Vector, is_sound: Vector) -> Record:
    """Return the event of a loss that is never sound again."""
    last = int(np.flatnonzero(is_sound)[-1])
    first = min(last + 1, len(values) - 1)
    return {
        **{"kind": kind, "step": int(steps[first]), "end_step": int(steps[-1])},
        **{"before_step": int(steps[last]), "before_value": values[last], "worst_value": values[-1]},
    }


def _divergence(steps: Vector, values: Vector) -> Record | None:
    """Return the event of a loss that fell clearly, and has given most of that back."""
    size = max(len(values) // 30, _BLOCK)
    levels, end = np.log(block_medians(values, size)), math.log(median(values[-size:]))
    lowest = int(levels.argmin())
    best, start = levels[lowest], levels[0]
    if end - best < math.log(_RISE) or math.exp(end) - math.exp(best) < _GIVEN_BACK * (
        math.exp(start) - math.exp(best)
    ):
        return None
    # A loss that wanders, as an adversary's does, reaches its best by chance and not by a steady fall.
    wander = np.abs(levels[: lowest + 1] - np.minimum.accumulate(levels[: lowest + 1])).max()
    noise = median(np.abs(np.diff(np.log(values))))
    if lowest < 4 or min(start, end) - best < max(math.log(_RISE), 4 * wander, 4 * noise):
        return None
    return _rise("divergence", steps, values, values <= math.exp(best) * _LEAST_SPIKE)


def _spike(steps: Vector, values: Vector) -> Record | None:
    """Return the event of the highest value that stands far above those before it, if the loss then came back."""
    logs = np.log(values)
    blocks = block_medians(logs, _BLOCK)
    # The level before a value is that of the three blocks before the one before its own, which a ramp may have reached.
    three = blocks[:-2], blocks[1:-1], blocks[2:]
    levels = np.repeat(sum(three) - np.minimum.reduce(three) - np.maximum.reduce(three), _BLOCK)
    skipped = 4 * _BLOCK
    excess = logs[skipped:] - levels[: len(logs) - skipped]
    if excess.max() < math.log(_LEAST_SPIKE):
        return None
    # Of noise with an exponential tail, a tenth passes its top decile, and one in 10 ** k passes k times that.
    jumps, deciles = np.abs(logs[_BLOCK:] - logs[:-_BLOCK]), math.log10(len(values)) + 3.5
    is_high = excess > max(math.log(_LEAST_SPIKE), deciles * _top_decile(jumps) / math.sqrt(2))
    is_high &= values[skipped:] * (1 - np.exp(-excess)) >= _LEAST_SETBACK * _start(values)
    high = np.flatnonzero(is_high)
    if not len(high) or (count := 1 + int(np.sum(np.diff(high) > skipped))) > _MOST_SPIKES:
        return None
    peak = int(high[excess[high].argmax()]) + skipped
    level, around = levels[peak - skipped], jumps[max(peak - 200, 0) : peak + 200]
    is_back = logs <= level + min(excess[peak - skipped] / 4, math.log(_LEAST_SPIKE))
    earlier, later = np.flatnonzero(is_back[:peak]), peak + np.flatnonzero(is_back[peak:])
    if not len(earlier) or not len(later) or logs[peak] - level < deciles * _top_decile(around) / math.sqrt(2):
        return None
    return {
        **{"kind": "spike", "step": int(steps[peak]), "end_step": int(steps[later[0]]), "num_spikes": count},
        **{"before_step": int(steps[earlier[-1]]), "before_value": values[earlier[-1]], "worst_value": values[peak]},
    }


def _top_decile(values: Vector) -> float:
    return float(np.sort(values)[len(values) * 9 // 10])
