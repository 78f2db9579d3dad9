"""This module draws a scalar over the steps of each run."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import accumulate, groupby
from statistics import median_low

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.explorable import Curves
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.queries import equals, fill, literal, one_of, where
from tfstats_arrow.answers.blocks.units import at_most, counted
from tfstats_arrow.decode.files.listing import natural_order
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views import advice
from tfstats_arrow.views.logs import records_of

_MAIN_TAGS = """
    SELECT tag FROM shared_ranked_tags WHERE {where} GROUP BY tag
    ORDER BY max(num_values) = 1, greatest(min(class), 2), min(rank), min(class), count(*) DESC, tag LIMIT {limit}"""
_CURVES = """
    SELECT run, tag, count(*) AS num_values, bool_or(NOT isfinite(value)) AS has_gaps, max(wall_time_ns) AS ended_ns,
           1 + count(DISTINCT source_id) FILTER (is_superseded) AS num_lines, shared_is_loss(tag) AS is_loss
    FROM scalars WHERE {where} GROUP BY run, tag ORDER BY has_gaps DESC, ended_ns DESC, run, tag"""
# For each bin of steps, the lowest and highest finite values, and the first that is not finite. The values of a job
# that a later one replaced, or of an earlier training, are a branch of their own.
_POINTS = """
    WITH placed AS (
        SELECT run, tag, step, value, if({is_aside}, source_id, NULL) AS branch,
               row_number() OVER (curve ORDER BY step, scalar_id) AS place,
               count(*) OVER curve AS num_values, (place - 1) * {bins} // num_values AS bin
        FROM scalars WHERE {where} WINDOW curve AS (PARTITION BY run, tag, if({is_aside}, source_id, NULL))),
    picked AS (
        SELECT run, tag, branch, any_value(num_values) AS num_values, sum(value / 1e9) / count(*) * 1e9 AS mean,
               unnest(list_distinct([
            arg_min((place, step, value), (if(isfinite(value), value, 0), place)) FILTER (isfinite(value)),
            arg_max((place, step, value), (if(isfinite(value), value, 0), place)) FILTER (isfinite(value)),
            min((place, step, value)) FILTER (NOT isfinite(value) OR place IN (1, num_values))])) AS point
        FROM placed GROUP BY run, tag, branch, bin, isfinite(value))
    SELECT run, tag, branch, point[2] AS step, point[3] AS value, mean, num_values FROM picked
    ORDER BY run, tag, branch, point[1]"""
# Each tag counts its own steps, so a restart is found in it by its time.
_RESTARTS = """
    SELECT run, tag, arg_min(step, (s.wall_time_ns, scalar_id)) AS step FROM scalars s JOIN restarts r USING (run)
    WHERE {where} AND s.wall_time_ns >= r.wall_time_ns GROUP BY run, tag, r.wall_time_ns ORDER BY ALL"""
_MOST_CURVES, _MOST_BINS, _BINS_IN_ALL = 50, 250, 2000
# A report has room for this many, and draws the first few tags at the start.
_REPORT_TAGS, _REPORT_RUNS, _REPORT_CURVES, _REPORT_BINS, _DRAWN_TAGS = 300, 100, 2000, 15_000, 4
_LOG_SCALE_RATIO = 100
_BLOWN_UP = 10  # times the largest value of a usual run's loss

_Curve = tuple[str, str]  # a run and a tag


def main_tags(db: Engine, limit: int, condition: str = "true") -> list[str]:
    return [tag for (tag,) in db.rows(fill(_MAIN_TAGS, where=condition, limit=limit))]


class _Points:
    """The reduced values of some curves, and the steps at which they restart."""

    def __init__(self, db: Engine, found: list[Record], bins: int) -> None:
        condition = " AND ".join(one_of(key, {row[key] for row in found}) for key in ("run", "tag"))
        runs = {row["run"] for row in found}
        self.earlier = [file["source_id"] for file in records_of("shared_earlier_trainings", db) if file["run"] in runs]
        is_aside = f"is_superseded OR source_id IN {self.earlier}" if self.earlier else "is_superseded"
        self.bins, self.query = bins, fill(_POINTS, where=condition, bins=bins, is_aside=is_aside)
        self.values: dict[_Curve, list[Record]] = defaultdict(list)
        self.restarts: dict[_Curve, list[int]] = defaultdict(list)
        for row in db.records(self.query):
            self.values[row["run"], row["tag"]].append(row)
        for run, tag, step in db.rows(fill(_RESTARTS, where=condition)) if records_of("restarts", db) else []:
            self.restarts[run, tag].append(step)


def scalars(db: Engine, tag: str | None, run: str | None) -> Figure:
    if not db.has("FROM scalars"):
        raise NoDataError(advice.SCALARS.explained(db))
    of_run = where(db, "scalars", run=run)
    tags = main_tags(db, 1, of_run) if tag is None else _tags_like(db, tag, of_run)
    found = db.records(fill(_CURVES, where=f"{of_run} AND {one_of('tag', tags)}"))
    shown = found[:_MOST_CURVES]
    points = _Points(db, shown, min(_MOST_BINS, _BINS_IN_ALL // _num_lines(shown) + 1))
    return _figure(tags[0] if len(tags) == 1 else str(tag), shown, len(found), points, set())


def curves(db: Engine) -> Curves:
    """Return a chart of each tag for a report. Tags that went wrong come first, and then the main ones."""
    every = db.records(fill(_CURVES, where="true"))
    by_tag = defaultdict(list)
    for curve in every:
        by_tag[curve["tag"]].append(curve)
    odd = {event["tag"] for event in records_of("events", db)} | {row["tag"] for row in every if row["has_gaps"]}
    ranked = sorted(main_tags(db, len(by_tag)), key=lambda tag: tag not in odd)
    shown = {tag: by_tag[tag][:_REPORT_RUNS] for tag in ranked[:_REPORT_TAGS]}
    so_far = accumulate(map(_num_lines, list(shown.values())[1:]), initial=0)
    shown = {tag: found for (tag, found), count in zip(shown.items(), so_far, strict=True) if count <= _REPORT_CURVES}
    kept = [curve for found in shown.values() for curve in found]
    points = _Points(db, kept, min(2 * _MOST_BINS, _REPORT_BINS // _num_lines(kept) + 1))
    blown = _blown_up([curve for curve in kept if curve["is_loss"]], points)
    charts = {
        tag: replace(
            _figure(tag, found, len(by_tag[tag]), points, blown),
            code=f"SELECT run, step, value, is_superseded FROM scalars WHERE {equals('tag', tag)} ORDER BY run, step",
        )
        for tag, found in shown.items()
    }
    note = f"This page holds {len(shown):,} of the {len(by_tag):,} tags." * (len(shown) < len(by_tag))
    return Curves(charts, _DRAWN_TAGS, _runs_to_colour(db, kept, blown), note)


def _num_lines(found: list[Record]) -> int:
    return sum(curve["num_lines"] for curve in found)


def _runs_to_colour(db: Engine, found: list[Record], blown: set[str]) -> list[str]:
    """Return the runs of these curves: a few that went wrong, the best trials, and the others."""
    runs = dict.fromkeys(curve["run"] for curve in found)
    trials = db.computed("shared_trials")["run"].to_pylist()[: len(fig.PALETTE)] if len(runs) > len(fig.PALETTE) else []
    best = [run for trial in trials for run in runs if run == trial or run.startswith(f"{trial}/")]
    broken = [curve["run"] for curve in found if curve["has_gaps"]][:1]
    broken += sorted(blown)[:1]
    return list(dict.fromkeys([*broken, *best, *sorted(runs, key=natural_order)]))


def _figure(title: str, found: list[Record], num_curves: int, points: _Points, blown: set[str]) -> Figure:
    """Return the chart of these rows of `_CURVES`, of `num_curves` in all. The runs `blown` may run off its scale."""
    chosen = [(row["run"], row["tag"]) for row in found]
    colours, labels = _legend(chosen, has_several_tags=len({tag for _, tag in chosen}) > 1)
    # The first curve is drawn last, on top.
    lines = [list(line) for curve in chosen[::-1] for _, line in groupby(points.values[curve], lambda p: p["branch"])]
    limit = _limit_of_scale(lines, blown)
    rows = [
        row for n, line in enumerate(lines) for row in _rows(line, labels[line[0]["run"], line[0]["tag"]], n, limit)
    ]
    held = sum(line[0]["num_values"] for line in lines if line[0]["branch"] is None)
    notes = [f"{counted(held, 'value')} of {counted(len({run for run, _ in chosen}), 'run')}."]
    if superseded := sum(row["num_values"] for row in found) - held:
        others = ", or of an earlier training" if points.earlier else ""
        notes.append(f"A faint line has the {superseded:,} that a restart superseded{others}.")
    if any(row["breaks"] for row in rows):
        notes.append("A dashed line marks the first step that is NaN or infinite.")
    if held + superseded > len(rows):
        notes.append(f"Reduced to the lowest and the highest in each of {points.bins} stretches.")
    if beyond := [row for row in rows if row["is_off_scale"]]:
        runs = ", ".join(at_most(3, list(dict.fromkeys(fig.short(row["run"], 40) for row in beyond))))
        notes.append(f"Off the scale, as far as {max((row['y'] for row in beyond), key=abs):.3g}: {runs}.")
    if num_curves > len(chosen):
        notes.append(f"Of {num_curves:,} curves, {len(chosen)}: any that are not finite, and the latest.")
    restarts = [
        {"run": run, "tag": tag, "step": step, "value": "restart", "label": labels[run, tag], "restart": "restart"}
        for run, tag in chosen
        for step in points.restarts[run, tag]
    ]
    return Figure(title, notes, rows + restarts, _view(rows, colours), points.query)


def _sizes(points: list[Record]) -> list[float]:
    return [abs(point["value"]) for point in points if math.isfinite(point["value"])]


def _blown_up(losses: list[Record], points: _Points) -> set[str]:
    """Return the runs in which a loss goes far beyond the usual run's. An abandoned branch counts as a run."""
    largest: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for loss in losses:
        for _, line in groupby(points.values[loss["run"], loss["tag"]], lambda point: point["branch"]):
            largest[loss["tag"]].append((max(_sizes(list(line)), default=0), loss["run"]))
    usual = {tag: median_low([size for size, _ in lines if size] or [0]) for tag, lines in largest.items()}
    return {run for tag, lines in largest.items() for size, run in lines if size > _BLOWN_UP * usual[tag]}


def _limit_of_scale(lines: list[list[Record]], blown: set[str]) -> float:
    """Return the size beyond which a value is off the scale, so that a blow-up does not flatten the other lines."""
    largest = [(max(sizes), line[0]["run"]) for line in lines if (sizes := _sizes(line))]
    usual = median_low([size for size, _ in largest] or [0])
    sound = [size for size, run in largest if run not in blown or size <= _BLOWN_UP * usual]
    return max(sound) if usual and len(sound) < len(largest) else math.inf


def _tags_like(db: Engine, pattern: str, of_run: str) -> list[str]:
    """Return the tags that match a glob. An exact name wins, as a tag can have brackets. Raises Error if none does."""
    query = (
        f"SELECT DISTINCT tag FROM scalars WHERE {of_run} AND (tag = {literal(pattern)} OR tag GLOB {literal(pattern)})"
    )
    tags = sorted(tag for (tag,) in db.rows(query))
    if not tags:
        known = ", ".join(map(repr, main_tags(db, len(fig.PALETTE), of_run)))
        raise NoDataError(f"no scalar's tag matches {pattern!r}; the main ones are {known}")
    return [pattern] if pattern in tags else tags


def _legend(curves: list[_Curve], *, has_several_tags: bool) -> tuple[dict[str, str], dict[_Curve, str]]:
    """Return the colour of each label, and the label of each curve.

    Where colours run out, the last curves share one.
    """
    named = curves if len(curves) <= len(fig.PALETTE) else curves[: len(fig.PALETTE) - 1]
    named = sorted(named, key=lambda curve: natural_order("/".join(curve)))
    texts = fig.distinct((f"{run}: {tag}" if has_several_tags else run for run, tag in named), 60)
    colours, others = fig.palette(texts), f"{len(curves) - len(named)} others"
    if len(named) < len(curves):
        colours[others] = fig.PALE
    return colours, dict.fromkeys(curves, others) | dict(zip(named, texts, strict=True))


def _rows(points: list[Record], label: str, number: int, limit: float) -> list[Record]:
    first_gap = next((point for point in points if not math.isfinite(point["value"])), None)
    return [
        {
            **{key: point[key] for key in ("run", "tag", "step")},
            "y": point["value"],
            "mean": float(f"{point['mean']:.6g}"),  # of its bin, which a report smooths
            "value": f"{point['value']:.6g}",
            "label": label,
            "curve": number,
            "is_value": True,
            "breaks": point is first_gap,
            "is_abandoned": point["branch"] is not None,
            "is_off_scale": limit < abs(point["value"]) < math.inf,
        }
        for point in points
    ]


def _view(rows: list[Record], colours: dict[str, str]) -> Record:
    finite = [row["y"] for row in rows if math.isfinite(row["y"]) and not row["is_off_scale"]]
    y = fig.number("y", None, scale={"zero": False}, axis={"format": ".6~g"})
    if finite and 0 < _LOG_SCALE_RATIO * min(finite) < max(finite) > 2 * median_low(finite):
        y = fig.number("y", "log scale", scale={"type": "log"}, axis={"format": ".6~g"})
    faint = {"condition": {"test": "datum.is_abandoned", "value": 0.25}, "value": 1}
    line = {"type": "line", "strokeWidth": 1.5, "clip": True}
    dots = {"type": "circle", "size": 24 if len(rows) < 200 else 4, "clip": True}
    caption = {"type": "text", "align": "left", "baseline": "top", "dx": 3, "clip": True}
    return {
        "height": 220,
        "encoding": {
            "x": fig.number("step", "step", **fig.WHOLE_NUMBERS),
            "color": fig.colours("label", colours),
            "tooltip": fig.tooltip("run", "tag", "step", "value"),
        },
        "layer": [
            fig.layer(line, "is_value", y=y, detail={"field": "curve", "type": "ordinal"}, opacity=faint),
            fig.layer(dots, "is_value", y=y, opacity=faint),
            fig.layer({"type": "rule", "strokeDash": [4, 3], "strokeWidth": 1.5, "clip": True}, "breaks"),
            fig.layer({"type": "rule", "strokeDash": [1, 2], "clip": True}, "restart", color={"value": fig.INK}),
            fig.layer(caption, "restart", y={"value": 0}, text={"field": "restart"}, color={"value": fig.INK}),
        ],
    }
