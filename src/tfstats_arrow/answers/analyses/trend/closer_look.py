"""This module looks closely at a history's main change: the runs on both sides of it, and its culprit in each run."""

from collections.abc import Iterator, Sequence

import numpy as np

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, short
from tfstats_arrow.answers.blocks.model import Block, ShownTable, Verbatim
from tfstats_arrow.answers.blocks.units import amount, counted, duration, signed_duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views.accounts import Difference, Part
from tfstats_arrow.views.trend_culprits import Departure, accounts_of, difference_of

_RUNS_ON_A_SIDE, _MOST_TICKS = 20, 12


def blocks(db: Engine, runs: Sequence[Record]) -> Iterator[Block]:
    """Yield the blocks for the largest slowdown that still holds, or else for the largest change."""
    changes = [run for run in runs if run["change_ns"] and run["previous_run"] and run["verdict"] != "outlier"]
    if not changes or not db.has("FROM steps"):
        return
    first = max(changes, key=lambda run: (run["change_ns"] > 0 and not run["undone_run"], abs(run["change_share"])))
    series = [run for run in runs if run["series"] == first["series"]]
    place = series.index(first)
    before, after = series[:place][-_RUNS_ON_A_SIDE:], series[place:][:_RUNS_ON_A_SIDE]
    last = next(run for run in series if run["run"] == first["previous_run"])
    if not (accounts := accounts_of(db, {run["run"] for run in (last, *before, *after)})):
        return
    yield _side_by_side(difference_of(db, accounts, Departure(first, [last], [first])), last, first)
    over_all = difference_of(db, accounts, Departure(first, before, after))
    if culprit := next((part for part in over_all.parts.values() if part.name == first["name"]), None):
        yield _own_curve(culprit, [*before, *after], np.concatenate(over_all.times(culprit)).tolist(), first)


def _side_by_side(difference: Difference, last: Record, first: Record) -> ShownTable:
    sign = 1 if first["change_ns"] > 0 else -1
    parts = sorted(difference.parts.values(), key=lambda part: (-sign * part.delta, part.name))
    rows = [[part.name, _time(part.old_ns), _time(part.new_ns), _change(part.delta)] for part in parts]
    old_ns, new_ns = sum(part.old_ns for part in parts), sum(part.new_ns for part in parts)
    sides = ", ".join(f"tfs.read(*paths, only={run['run']!r})" for run in (last, first))
    return ShownTable(
        "The last good run against the first bad one" if sign > 0 else "The last slow run against the first fast one",
        ["part", Verbatim(short(last["run"], 40)), Verbatim(short(first["run"], 40)), "change"],
        rows,
        f'tfs.diff({sides}).to_pandas()[["subject", "name", "base", "new", "delta"]]',
        "Python",
        note=f"The parts of the mean step, which went from {duration(old_ns)} to {duration(new_ns)}.",
        limit=6,
        backs=[("trend", first["run"])],
    )


def _time(ns: float) -> str:
    return amount(duration(ns), ns)


def _change(ns: float) -> str:
    return amount(signed_duration(ns), ns)


def _own_curve(culprit: Part, runs: Sequence[Record], times: Sequence[float], first: Record) -> Figure:
    divisor, unit = fig.unit("ns", max(times))
    labels = fig.distinct((run["run"] for run in runs), 30)
    rows = [
        {"x": label, "y": ns / divisor, "run": run["run"], "time": duration(ns), "is_first": run is first}
        for label, run, ns in zip(labels, runs, times, strict=True)
    ]
    axis = {"values": labels[:: -(len(labels) // _MOST_TICKS + 1)], "labelAngle": -30, "labelLimit": 200}
    y = fig.number("y", f"in a mean step ({unit})")
    view = {
        "height": 180,
        "encoding": {
            "x": {"field": "x", "type": "ordinal", "title": None, "scale": {"domain": labels}, "axis": axis},
            "tooltip": fig.tooltip("run", "time"),
        },
        "layer": [
            fig.layer({"type": "rule", "color": fig.GREY, "strokeDash": [3, 3]}, "is_first"),
            fig.layer({"type": "line", "color": fig.RED, "strokeWidth": 1.5, "point": {"color": fig.RED}}, y=y),
        ],
    }
    notes = [f"Its own time in the {counted(len(runs), 'run')} around {short(first['run'], 60)}."]
    return Figure(f"The culprit, {culprit.name}", notes, rows, view, "", backs=[("trend", first["run"])])
