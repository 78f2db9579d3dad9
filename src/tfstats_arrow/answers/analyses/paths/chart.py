"""This module draws one step on each device, with its critical path."""

from tfstats_arrow.answers.analyses.paths.lanes import (
    COLOURS,
    PATH_WAITS,
    ChosenStep,
    Lane,
    described,
    lay_out,
    name_of,
)
from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure
from tfstats_arrow.answers.blocks.units import duration
from tfstats_arrow.engine.engine import Engine, Record

_LONGEST = 1200


def timeline(db: Engine, step: ChosenStep) -> Figure:
    layout, length = lay_out(db, step, _LONGEST), step.row["span_ns"]
    divisor, unit = fig.unit("ns", length)
    rows, labels, height = _boxes(layout.lanes, divisor, length)
    if step.path:
        waits = {"name": PATH_WAITS, "time": duration(sum(step.path["wait_ns"].to_pylist())), "sort": PATH_WAITS}
        rows.insert(0, {**rows[0], "x": 0, "x2": length / divisor, "op": "-", "start": "-", **waits})
    used = {row["sort"] for row in rows}
    colour = fig.colours("sort", {sort: colour for sort, colour in COLOURS.items() if sort in used})
    x = fig.number("x", f"time in the step ({unit})", scale={"domain": [0, length / divisor or 1], "nice": False})
    y = fig.number("y", axis=None, scale={"domain": [0, height], "reverse": True, "nice": False})
    ends = {"x2": {"field": "x2"}, "y2": {"field": "y2"}, "tooltip": fig.tooltip("name", "op", "start", "time")}
    outline = {"condition": {"test": f"datum.x2 - datum.x > {length / divisor / 200:g}", "value": 0.6}, "value": 0}
    names = {"type": "text", "align": "right", "dx": -8}
    inside = {"type": "text", "align": "left", "dx": 4, "dy": 1, "fontSize": 10, "color": "white"}
    view = {
        "height": height,
        "transform": [{"calculate": "(datum.y + (datum.y2 || datum.y)) / 2", "as": "middle"}],
        "layer": [
            fig.layer({"type": "rect", "stroke": "white"}, "sort", x=x, y=y, color=colour, strokeWidth=outline, **ends),
            fig.layer(inside, "text", x=x, y={**y, "field": "middle"}, text={"field": "text"}),
            fig.layer(names, "lane", x={"value": 0}, y=y, text={"field": "lane"}),
        ],
    }
    notes = [described(step.row), *layout.notes]
    if step.runs > 1:
        notes.append(f"The first of {step.runs:,} runs.")
    return Figure("Timeline", notes, rows + labels, view, layout.query)


def _boxes(lanes: list[Lane], divisor: int, length: int) -> tuple[list[Record], list[Record], int]:
    """Return the boxes, the lanes' labels, and the chart's height in pixels."""
    boxes, labels, top = [], [], 0
    for lane in lanes:
        pitch = _pitch(lane.levels, len(lanes))
        for mark in lane.marks:
            box = {
                "x": mark["from_ns"] / divisor,
                "x2": max(mark["to_ns"], mark["from_ns"] + length / 1500) / divisor,  # or it would not be seen
                "y": top + mark["level"] * pitch,
                "y2": top + (mark["level"] + 1) * pitch - 1,
                "sort": mark["sort"],
                "name": name_of(mark),
                "op": fig.short(mark["op"], 40),
                "start": duration(mark["from_ns"]),
                "time": duration(mark["total_ns"]),
            }
            percent = 100 * (mark["to_ns"] - mark["from_ns"]) / (length or 1)
            if not lane.is_path and not mark["is_merged"] and percent > 8:
                box["text"] = fig.short(mark["name"], int(1.25 * percent))
            boxes.append(box)
        labels.append({"lane": lane.label, "y": top + min(lane.levels * pitch / 2, 11)})
        top += lane.levels * pitch + 10
    return boxes, labels, top


def _pitch(levels: int, lanes: int) -> int:
    if levels < 4 and lanes < 9:
        return 22
    return 14 if levels < 5 else 11
