"""This module draws the mean step of each run of a history, with its levels, changes and outliers."""

from collections import Counter
from datetime import UTC, datetime

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.hparams import listed
from tfstats_arrow.answers.blocks.units import counted, duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views import advice
from tfstats_arrow.views.trend_levels import FEWEST_VALUES
from tfstats_arrow.views.trend_series import has_date

_MOST_RUNS, _MOST_TICKS, _MOST_CAPTIONS = 2000, 12, 4
_CODE = "db.trend().to_pandas()"


def started(run: Record) -> str | None:
    return f"{datetime.fromtimestamp(run['start_ns'] // 10**9, UTC):%Y-%m-%d %H:%M}" if has_date(run) else None


def trend(db: Engine) -> Figure:
    timed = db.records("FROM shared_run_trend WHERE wall_ns > 0")
    if not timed:
        raise NoDataError(advice.STEPS.explained(db))
    longest = dict(Counter(run["series"] for run in timed if run["series"]).most_common(len(fig.PALETTE)))
    runs = [run for run in timed if run["series"] in longest or not longest][-_MOST_RUNS:]
    times = [run["wall_ns"] for run in runs]
    divisor, unit = fig.unit("ns", sorted(times)[len(times) // 2])
    labels = fig.distinct((run["run"] for run in runs), 30)
    names = dict(zip(longest, fig.distinct((f"{first} and later" for first in longest), 60), strict=True))
    changes = [run for run in runs if run["verdict"] in ("worse", "better")]
    captioned = sorted(changes, key=lambda run: -abs(run["change_share"]))[:_MOST_CAPTIONS]
    captioned.sort(key=runs.index)
    rows = [
        {
            "x": label,
            "y": run["wall_ns"] / divisor,
            "level": run["level_ns"] and run["level_ns"] / divisor,
            "series": names.get(run["series"], "runs"),
            "is_change": run["verdict"] in ("worse", "better"),
            "is_stray": bool(run["change_ns"]) and run["verdict"] in ("outlier", "unknown"),
            "started": started(run),
            "time": duration(run["wall_ns"]),
            "explained by": run["name"],
            "labels": listed(run["labels"], run["labels"]),
            **{key: run[key] for key in ("run", "verdict")},
        }
        for run, label in zip(runs, labels, strict=True)
    ]
    colour = fig.colours("series", fig.palette(row["series"] for row in rows))
    if len(longest) < 2:
        colour["legend"] = None
    if max(times) > 10 * min(times):
        y = fig.number("y", f"mean step ({unit}, log scale)", scale={"type": "log"})
    else:
        y = fig.number("y", f"mean step ({unit})", scale={"domainMax": 1.15 * max(times) / divisor})
    layers = [
        fig.layer({"type": "rule", "color": fig.GREY, "strokeDash": [3, 3]}, "is_change"),
        fig.layer(
            {"type": "line", "interpolate": "step", "opacity": 0.5}, "level", y=y | {"field": "level"}, color=colour
        ),
        fig.layer({"type": "circle", "size": 36 if len(rows) < 200 else 8, "opacity": 1}, y=y, color=colour),
        fig.layer({"type": "point", "size": 130, "color": fig.RED}, "is_stray", y=y),
    ]
    for line, run in enumerate(captioned):  # each on a line of its own, above the plot
        place, field = runs.index(run), f"caption_{line}"
        rows[place][field] = f"{run['change_share']:+.0%} {fig.short(run['name'] or '', 50)}".rstrip()
        mark = {
            "type": "text",
            "align": "left" if place < len(runs) / 2 else "right",
            "color": fig.RED if run["verdict"] == "worse" else fig.GREEN,
        }
        layers.append(fig.layer(mark, field, text={"field": field}, y={"value": 13 * (line - len(captioned)) + 6}))
    ticks = labels[:: -(len(labels) // _MOST_TICKS + 1)]
    axis = {"values": ticks, "labelAngle": -30, "labelLimit": 200}
    view = {
        "height": 240,
        "encoding": {
            "x": {"field": "x", "type": "ordinal", "title": None, "scale": {"domain": labels}, "axis": axis},
            "tooltip": fig.tooltip("run", "started", "time", "verdict", "explained by", "labels"),
        },
        "layer": layers,
    }
    notes = [f"{counted(len(runs), 'run')}, in order of time."]
    if not longest:
        notes.append(f"None is judged: that takes {FEWEST_VALUES} runs with mostly the same nodes.")
    elif changes:
        notes.append("A dashed line marks the first run of a lasting change.")
    else:
        notes.append(f"No lasting change stands out, where runs vary by {max(run['noise_share'] for run in runs):.0%}.")
    if any(row["is_stray"] for row in rows):
        notes.append("A ring marks a run unlike its neighbours.")
    if len(runs) < len(timed):
        notes.append(f"Left out: {len(timed) - len(runs):,} that are older, or not in one of the longest series.")
    return Figure("Trend", notes, rows, view, _CODE, "Python")
