"""This module draws a scalar over the steps of each run."""

import math
from collections import defaultdict

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.queries import fill, literal, one_of, where
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.decode.files.listing import natural_order
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views import advice

_MAIN_TAGS = """
    SELECT tag FROM shared_ranked_tags WHERE {where} GROUP BY tag
    ORDER BY max(num_values) = 1, greatest(min(class), 2), min(rank), min(class), count(*) DESC, tag LIMIT {limit}"""
_CURVES = """
    SELECT run, tag, count(*) AS num_values, bool_or(NOT isfinite(value)) AS has_gaps, max(wall_time_ns) AS ended_ns
    FROM scalars WHERE {where} GROUP BY run, tag ORDER BY has_gaps DESC, ended_ns DESC, run, tag"""
# For each bin of steps, the lowest and highest finite values, and the first that is not finite.
_POINTS = """
    WITH placed AS (
        SELECT run, tag, step, value, row_number() OVER (curve ORDER BY step, scalar_id) AS place,
               count(*) OVER curve AS num_values, (place - 1) * {bins} // num_values AS bin
        FROM scalars WHERE {where} AND NOT is_superseded WINDOW curve AS (PARTITION BY run, tag)),
    picked AS (
        SELECT run, tag, any_value(num_values) AS num_values, unnest(list_distinct([
            arg_min((place, step, value), (if(isfinite(value), value, 0), place)) FILTER (isfinite(value)),
            arg_max((place, step, value), (if(isfinite(value), value, 0), place)) FILTER (isfinite(value)),
            min((place, step, value)) FILTER (NOT isfinite(value) OR place IN (1, num_values))])) AS point
        FROM placed GROUP BY run, tag, bin, isfinite(value))
    SELECT run, tag, point[2] AS step, point[3] AS value, num_values FROM picked ORDER BY run, tag, point[1]"""
_MOST_CURVES, _MOST_BINS, _BINS_IN_ALL = 50, 250, 2000
_LOG_SCALE_RATIO = 100

_Curve = tuple[str, str]  # a run and a tag


def main_tags(db: Engine, limit: int, condition: str = "true") -> list[str]:
    return [tag for (tag,) in db.rows(fill(_MAIN_TAGS, where=condition, limit=limit))]


def scalars(db: Engine, tag: str | None, run: str | None) -> Figure:
    if not db.has("FROM scalars"):
        raise NoDataError(advice.SCALARS.explained(db))
    of_run = where(db, "scalars", run=run)
    tags = main_tags(db, 1, of_run) if tag is None else _tags_like(db, tag, of_run)
    found = db.records(fill(_CURVES, where=f"{of_run} AND {one_of('tag', tags)}"))
    curves = [(row["run"], row["tag"]) for row in found[:_MOST_CURVES]]
    bins = min(_MOST_BINS, _BINS_IN_ALL // len(curves))
    condition = f"{one_of('run', {run for run, _ in curves})} AND {one_of('tag', {tag for _, tag in curves})}"
    query = fill(_POINTS, where=condition, bins=bins)
    points: dict[_Curve, list[Record]] = defaultdict(list)
    for row in db.records(query):
        points[row["run"], row["tag"]].append(row)
    colours, labels = _legend(curves, has_several_tags=len(tags) > 1)
    # The first curve is drawn last, on top.
    rows = [row for number, curve in enumerate(curves[::-1]) for row in _rows(points[curve], labels[curve], number)]

    held = sum(points[curve][0]["num_values"] for curve in curves)
    notes = [f"{counted(held, 'value')} of {counted(len({run for run, _ in curves}), 'run')}."]
    if superseded := sum(row["num_values"] for row in found[:_MOST_CURVES]) - held:
        notes.append(f"Left out are {superseded:,} that a restart superseded.")
    if any(row["breaks"] for row in rows):
        notes.append("A dashed line marks the first step that is NaN or infinite.")
    if held > len(rows):
        notes.append(f"Reduced to the lowest and the highest in each of {bins} stretches.")
    if len(found) > len(curves):
        notes.append(f"Of {len(found):,} curves, {len(curves)}: any that are not finite, and the latest.")
    return Figure(tags[0] if len(tags) == 1 else str(tag), notes, rows, _view(rows, colours), query)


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


def _rows(points: list[Record], label: str, number: int) -> list[Record]:
    first_gap = next((point for point in points if not math.isfinite(point["value"])), None)
    return [
        {
            **{key: point[key] for key in ("run", "tag", "step")},
            "y": point["value"],
            "value": f"{point['value']:.6g}",
            "label": label,
            "curve": number,
            "breaks": point is first_gap,
        }
        for point in points
    ]


def _view(rows: list[Record], colours: dict[str, str]) -> Record:
    finite = [row["y"] for row in rows if math.isfinite(row["y"])]
    y = fig.number("y", None, scale={"zero": False}, axis={"format": "~g"})
    if finite and 0 < _LOG_SCALE_RATIO * min(finite) < max(finite):
        y = fig.number("y", "log scale", scale={"type": "log"}, axis={"format": "~g"})
    return {
        "height": 220,
        "encoding": {
            "x": fig.number("step", "step", **fig.WHOLE_NUMBERS),
            "color": fig.colours("label", colours),
            "tooltip": fig.tooltip("run", "tag", "step", "value"),
        },
        "layer": [
            fig.layer({"type": "line", "strokeWidth": 1.5}, y=y, detail={"field": "curve", "type": "ordinal"}),
            fig.layer({"type": "circle", "size": 24 if len(rows) < 200 else 4, "opacity": 1}, y=y),
            fig.layer({"type": "rule", "strokeDash": [4, 3], "strokeWidth": 1.5}, "breaks"),
        ],
    }
