"""This module draws how long each step of a run took."""

from itertools import pairwise

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.key_runs import chosen_or_key_runs
from tfstats_arrow.answers.blocks.queries import fill
from tfstats_arrow.answers.blocks.units import counted, duration
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

_TIMES = """
    WITH timed AS (
        SELECT *, count(*) OVER (PARTITION BY series_id) AS steps, count(DISTINCT series_id) OVER () AS series,
               count(*) FILTER (NOT is_counted) OVER (PARTITION BY series_id) AS compiling,
               (position - 1) * {bins} // max(position) OVER (PARTITION BY series_id) AS bin
        FROM step_times WHERE {where} AND dur_ns IS NOT NULL)
    SELECT run, tag, series_id, step_id, step, position, dur_ns, typical_ns, is_slow, steps, series,
           compiling FROM timed
    QUALIFY dense_rank() OVER (ORDER BY steps DESC, series_id) <= {series}
        AND row_number() OVER (PARTITION BY series_id, bin ORDER BY dur_ns, position)
            IN (1, count(*) OVER (PARTITION BY series_id, bin))
    ORDER BY run, series_id, position"""
_BINS = 250


def step_times(db: Engine, run: str | None) -> Figure:
    condition, left_out = chosen_or_key_runs(db, run, len(fig.PALETTE))
    query = fill(_TIMES, where=condition, bins=_BINS, series=len(fig.PALETTE))
    if not (found := db.records(query)):
        raise NoDataError(advice.STEPS.explained(db, run))
    series = list({row["series_id"]: row for row in found}.values())
    runs = [row["run"] for row in series]
    names = [f"{row['run']}: {row['tag']}" if runs.count(row["run"]) > 1 else row["run"] for row in series]
    labels = {row["series_id"]: label for row, label in zip(series, fig.distinct(names, 60), strict=True)}
    rising = all(row["step"] is not None for row in found) and all(
        a["step"] < b["step"] for a, b in pairwise(found) if a["series_id"] == b["series_id"]
    )
    times = [row["dur_ns"] for row in found]
    divisor, unit = fig.unit("ns", sorted(times)[len(times) // 2])
    is_log = min(times) > 0 and max(times) > 10 * min(row["typical_ns"] for row in series)
    rows = [
        {
            "x": row["step" if rising else "position"],
            "y": row["dur_ns"] / divisor,
            "run": labels[row["series_id"]],
            "time": duration(row["dur_ns"]),
            "median": duration(row["typical_ns"]),
            **{key: row[key] for key in ("step", "step_id", "is_slow")},
        }
        for row in found
    ]
    colour = fig.colours("run", fig.palette(labels.values()))
    y = fig.number("y", f"step time ({unit})", scale={})
    if is_log:
        y = fig.number("y", f"step time ({unit}, log scale)", scale={"type": "log"})
    view = {
        "height": 220,
        "encoding": {
            "x": fig.number("x", "step" if rising else "traced step, in order of time", **fig.WHOLE_NUMBERS),
            "y": y,
            "tooltip": fig.tooltip("run", "step", "step_id", "time", "median"),
        },
        "layer": [
            fig.layer({"type": "line", "strokeWidth": 1.5}, color=colour),
            fig.layer({"type": "circle", "size": 30 if len(rows) < 200 else 8, "opacity": 1}, color=colour),
            fig.layer({"type": "point", "size": 130, "color": fig.RED}, "is_slow"),
        ],
    }
    steps = sum(row["steps"] for row in series)
    notes = [f"{counted(steps, 'step')}."]
    if len(series) == 1 and steps > 1:
        which = "without those that compile" if 0 < series[0]["compiling"] < steps else "over all of them"
        notes = [f"{steps:,} steps, with a median of {duration(series[0]['typical_ns'])} {which}."]
    if any(row["is_slow"] for row in found):
        notes.append("A ring marks a slow step.")
    if steps > len(found):
        notes.append(f"Reduced to the slowest and the fastest in each of {_BINS} stretches.")
    if found[0]["series"] > len(series):
        notes.append(f"The {len(series)} longest of {found[0]['series']:,} series.")
    return Figure("Step time", notes + left_out, rows, view, query, backs=("slow_steps", "drift", "slow_run"))
