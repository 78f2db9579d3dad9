"""This module draws a checkpoint's values, and how they move from one checkpoint to the next."""

import math

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.queries import fill, literal, where
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import Error
from tfstats_arrow.views import advice

_CHECKPOINTS = "SELECT run, count(*) AS checkpoints FROM checkpoints WHERE {where} GROUP BY run ORDER BY 2 DESC, run"
_RANGES = """
    SELECT label, shape, min, mean, std, max, nan_count + inf_count AS not_finite, count(*) OVER () AS tensors
    FROM tensor_stats WHERE {where} AND nan_count IS NOT NULL AND num_elements > 0
    ORDER BY not_finite = 0, num_elements DESC, label LIMIT 20"""
_OVER_CHECKPOINTS = """
    WITH placed AS (
        SELECT checkpoint_id, checkpoint_name(path) AS checkpoint,
               row_number() OVER (ORDER BY step, path, checkpoint_id) AS position,
               count(DISTINCT step) OVER () = count(*) OVER () AS is_numbered
        FROM checkpoints WHERE run = {run}
        QUALIFY (count(*) OVER () - position) % {stride} = 0),
    stats AS (
        SELECT *, {stat} AS value, nan_count + inf_count AS not_finite
        FROM tensor_stats JOIN placed USING (checkpoint_id)
        WHERE {where} AND nan_count IS NOT NULL AND num_elements > 0),
    moved AS (
        SELECT label, count(*) OVER () AS tensors, row_number() OVER (
            ORDER BY max(not_finite) = 0, (max(value) - min(value)) / nullif(max(abs(value)), 0) DESC, label) AS rank
        FROM stats GROUP BY label)
    SELECT label, tensors, checkpoint, if(is_numbered, step, position) AS x, is_numbered, value, not_finite
    FROM stats JOIN moved USING (label) WHERE rank <= {tensors} ORDER BY rank, position"""
_STATS = ("l2_norm", "mean", "std", "min", "max", "nan_count", "inf_count", "zero_count")
_MAX_CHECKPOINTS = 300


def tensors(db: Engine, names: str | None, stat: str, run: str | None) -> Figure:
    if stat not in _STATS:
        raise Error(f"stat must be one of {', '.join(_STATS)}, not {stat!r}")
    if not (runs := db.records(fill(_CHECKPOINTS, where=where(db, "checkpoints", run=run)))):
        raise NoDataError(advice.CHECKPOINT.explained(db))
    chosen, count = runs[0].values()
    condition = f"run = {literal(chosen)}"
    if names is not None:
        condition += " AND ({0} IN (name, label) OR name GLOB {0} OR label GLOB {0})".format(literal(names))
    elif db.has(f"FROM tensors WHERE {condition} AND role = 'weight'"):
        condition += " AND (role = 'weight' OR nan_count + inf_count > 0)"
    stride = math.ceil(count / _MAX_CHECKPOINTS)
    template = _RANGES if count == 1 else _OVER_CHECKPOINTS
    query = fill(template, where=condition, run=literal(chosen), stat=stat, stride=stride, tensors=len(fig.PALETTE))
    if not (found := db.records(query)):
        which = "no tensor" if names is None else f"no tensor that matches {names!r}"
        raise NoDataError(f"{which} holds numbers that can be read")
    source = f"{counted(count, 'checkpoint')} of the run {fig.short(chosen, 60)}"
    notes = [f"{source}, one of {len(runs):,} runs." if len(runs) > 1 else f"{source}."]
    if stride > 1:
        notes.append(f"One in {stride} is drawn.")
    return _ranges(found, notes, query) if count == 1 else _over_checkpoints(found, notes, query, stat)


def _rounded(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _ranges(found: list[Record], notes: list[str], query: str) -> Figure:
    labels = fig.distinct((row["label"] for row in found), 56)
    rows = []
    for label, row in zip(labels, found, strict=True):
        tip = {"tensor": row["label"], "shape": str(row["shape"])}
        tip |= {key: _rounded(row[key]) for key in ("min", "mean", "std", "max")}
        flaw = f"{row['not_finite']:,} NaN or infinite" if row["not_finite"] else ""
        rows.append({"label": label, "flaw": flaw, "lo": row["min"], "mid": row["mean"], "hi": row["max"], **tip})
        if row["std"] is not None:
            rows[-1] |= {
                "x": max(row["mean"] - row["std"], row["min"]),
                "x2": min(row["mean"] + row["std"], row["max"]),
            }
    view = {
        "height": 22 * len(labels),
        "transform": [{"calculate": "datum.hi || 0", "as": "end"}],
        "encoding": {"y": fig.bands(labels), "tooltip": fig.tooltip("tensor", "shape", "min", "mean", "std", "max")},
        "layer": [
            fig.layer(
                {"type": "rule", "color": fig.INK},
                x=fig.number("lo", "value", axis={"format": "~g"}, scale=fig.room_for(row["flaw"] for row in rows)),
                x2={"field": "hi"},
            ),
            fig.layer({"type": "bar", "height": 12, "color": fig.SKY}, x=fig.number("x", "value"), x2={"field": "x2"}),
            fig.layer({"type": "tick", "size": 14, "color": fig.INK, "opacity": 1}, x=fig.number("mid", "value")),
            fig.layer(
                {"type": "text", "align": "left", "dx": 6, "color": fig.RED},
                x=fig.number("end", "value"),
                text={"field": "flaw"},
            ),
        ],
    }
    notes.append("The line spans the finite values, and the box a standard deviation about their mean.")
    if found[0]["tensors"] > len(found):
        notes.append(f"The {len(found)} largest of {found[0]['tensors']:,}, any with NaNs first.")
    return Figure("Tensor values", notes, rows, view, query)


def _over_checkpoints(found: list[Record], notes: list[str], query: str, stat: str) -> Figure:
    names = list(dict.fromkeys(row["label"] for row in found))
    labels = dict(zip(names, fig.distinct(names, 60), strict=True))
    rows = [
        {
            "tensor": labels[row["label"]],
            "y": row["value"],
            stat: _rounded(row["value"]),
            "none_finite" if row["value"] is None else "some_finite": row["not_finite"] > 0,
            **{key: row[key] for key in ("x", "checkpoint", "not_finite")},
        }
        for row in found
    ]
    values = [row["value"] for row in found if row["value"] is not None]
    is_log = bool(values) and 0 < 100 * min(values) < max(values)
    scale = {"type": "log", "nice": False, "padding": 12} if is_log else {}
    colour = fig.colours("tensor", fig.palette(labels.values()))
    cross = {"type": "point", "shape": "cross", "angle": 45, "size": 150, "fill": fig.RED, "stroke": None, "opacity": 1}
    view = {
        "height": 240,
        "encoding": {
            "x": fig.number("x", "step" if found[0]["is_numbered"] else "checkpoint", **fig.WHOLE_NUMBERS),
            "y": fig.number("y", f"{stat}, log scale" if is_log else stat, scale=scale, axis={"format": "~g"}),
            "tooltip": fig.tooltip("tensor", "checkpoint", stat, "not_finite"),
        },
        "layer": [
            fig.layer({"type": "line", "strokeWidth": 1.5}, color=colour),
            fig.layer({"type": "circle", "size": 30, "opacity": 1}, color=colour),
            fig.layer(cross, "some_finite"),
            fig.layer(cross, "none_finite", y={"value": 0}),
        ],
    }
    if found[0]["tensors"] > len(names):
        notes.append(f"Of {found[0]['tensors']:,} tensors, the {len(names)} that moved most, any with NaNs first.")
    if any(row["not_finite"] for row in found):
        notes.append("A cross marks NaNs or infinities; the line is of the finite values.")
    return Figure("Tensors across checkpoints", notes, rows, view, query)
