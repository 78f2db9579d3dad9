"""This module sorts runs into series that can be compared, and puts them in order."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from tfstats_arrow.decode.files.listing import natural_order
from tfstats_arrow.engine.engine import Record
from tfstats_arrow.views.trend_levels import FEWEST_VALUES

_YEAR_2000_NS = 946_684_800 * 10**9  # an earlier time counts from a machine's start, or a profile's
_SAMPLE = 64  # as in `_run_samples`
_LEAST_SHARED = 0.5
_NAME_PARTS: tuple[Callable[[str], str], ...] = (
    lambda run: run.rpartition("/")[0],
    lambda run: run.rpartition("/")[2],
    lambda run: re.sub(r"\d+", "", run),
)


def has_date(run: Record) -> bool:
    return bool((run["start_ns"] or 0) >= _YEAR_2000_NS)


def in_order(runs: Sequence[Record]) -> list[Record]:
    """Return the runs in order of time. Runs that record no date come first, by name."""
    return sorted(runs, key=lambda run: (run["start_ns"] if has_date(run) else 0, natural_order(run["run"])))


def series_of(ordered: Sequence[Record]) -> Iterator[list[Record]]:
    """Yield the runs of each model and job, in order.

    A run joins the series whose latest run shares most of its nodes, so a model can change a little at a time.
    """
    models: list[list[Record]] = []
    samples: list[frozenset[int]] = []  # of the latest run of each
    for run in ordered:
        if run.get("hashes") and min(run["median_step_ns"] or 0, run["wall_ns"] or 0) > 0:
            sample = frozenset(run["hashes"])
            shares = [_overlap(sample, other) for other in samples]
            if shares and max(shares) > _LEAST_SHARED:
                nearest = shares.index(max(shares))
                models[nearest].append(run)
                samples[nearest] = sample
            else:
                models.append([run])
                samples.append(sample)
    for model in models:
        if not all(map(has_date, model)):
            model.sort(key=lambda run: natural_order(run["run"]))
        yield from _split_by_job(model)


def _overlap(one: frozenset[int], other: frozenset[int]) -> float:
    """Estimate from two runs' samples what share of the nodes of either run are in both."""
    if not (both := one & other):
        return 0
    lowest = sorted(one | other)[:_SAMPLE]
    return len(both.intersection(lowest)) / len(lowest)


def _split_by_job(runs: list[Record]) -> Iterator[list[Record]]:
    """Yield separately the jobs that run one model over the same days, such as `small/<date>` and `large/<date>`."""
    for part_of in _NAME_PARTS:
        places = defaultdict(list)
        for place, run in enumerate(runs):
            places[part_of(run["run"])].append(place)
        jobs = [own for own in places.values() if len(own) >= FEWEST_VALUES]
        if any(later[0] < earlier[-1] for earlier, later in pairwise(jobs)):
            for own in places.values():
                yield from _split_by_job([runs[place] for place in own])
            return
    yield runs
