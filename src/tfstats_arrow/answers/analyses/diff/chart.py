"""This module draws a diff's largest changes, and both sides' step times."""

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.answers.analyses.diff.changes import PARTS
from tfstats_arrow.answers.analyses.diff.snippets import over_diff
from tfstats_arrow.answers.analyses.diff.wording import cell, place_of
from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.queries import checked_limit, fill, one_of, python_over
from tfstats_arrow.answers.blocks.units import duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import Error

_STEP_TIMES = """
    SELECT position, median(dur_ns)::BIGINT AS dur_ns, count(*) AS steps FROM step_times WHERE dur_ns IS NOT NULL
    GROUP BY position QUALIFY position % (max(position) OVER () // {most} + 1) = 0 ORDER BY position"""
_MOST = 400
_LARGEST = """
    SELECT *, count(*) OVER () AS rows,
           if(subject = 'tensor', relative_delta, coalesce(delta, if(verdict = 'added', new, NULL),
                                                          if(verdict = 'removed', -base, NULL))) AS change
    FROM changes WHERE {subjects}
    ORDER BY verdict <> 'worse', abs(change) DESC NULLS LAST, verdict = 'same', name LIMIT {limit}"""
_STEPS = "FROM changes WHERE subject = 'step' AND name = 'step' AND delta IS NOT NULL"
_COLUMNS = {"run", "series", "subject", "name", "metric", "base", "new", "delta", "relative_delta", "verdict", "detail"}
_TITLES = {
    "line": "Change in time, by line",
    "node": "Change in time, by node",
    "op": "Change in time, by op type",
    "layer": "Change in time, by layer",
    "tensor": "Change in values, by tensor",
    "memory": "Change in peak memory",
}
_COLOURS = {
    "worse": fig.RED,
    "better": fig.BLUE,
    "added": fig.ORANGE,
    "removed": fig.SKY,
    "changed": fig.GREEN,
    "unknown": fig.GREY,
    "same": fig.PALE,
}


def steps_beside(baseline: Engine, db: Engine) -> Figure | None:
    """Return a chart of both sides' step times.

    Return None unless each side is one series of steps, as several series have no order in common.
    """
    query = fill(_STEP_TIMES, most=_MOST)
    sides = {"baseline": baseline.records(query), "new": db.records(query)}
    if not all(len(steps) > 1 and all(step["steps"] == 1 for step in steps) for steps in sides.values()):
        return None
    times = [step["dur_ns"] for steps in sides.values() for step in steps]
    divisor, unit = fig.unit("ns", sorted(times)[len(times) // 2])
    rows = [
        {"side": side, "position": step["position"], "y": step["dur_ns"] / divisor, "time": duration(step["dur_ns"])}
        for side, steps in sides.items()
        for step in steps
    ]
    colour = fig.colours("side", {"baseline": fig.GREY, "new": fig.BLUE})
    y = fig.number("y", f"step time ({unit})")
    if 0 < 20 * min(times) < max(times):
        y = fig.number("y", f"step time ({unit}, log scale)", scale={"type": "log"})
    view = {
        "height": 200,
        "encoding": {
            "x": fig.number("position", "traced step, in order of time", **fig.WHOLE_NUMBERS),
            "y": y,
            "tooltip": fig.tooltip("side", "position", "time"),
        },
        "layer": [
            fig.layer({"type": "line", "strokeWidth": 1.5}, color=colour),
            fig.layer({"type": "circle", "size": 30 if len(rows) < 200 else 8, "opacity": 1}, color=colour),
        ],
    }
    notes = ["Of a long run, only some steps are drawn."] if max(row["position"] for row in rows) >= _MOST else []
    both = f"SELECT 'baseline' AS side, * FROM old UNION ALL SELECT 'new', * FROM ({query})"
    code = python_over(both, old=f'baseline.sql("""{query}""").df()')
    return Figure("Step time, beside the baseline", notes, rows, view, code, "Python")


def diff(changes: pa.Table, subject: str | None, limit: int) -> Figure:
    if not isinstance(changes, pa.Table) or not set(changes.column_names) >= _COLUMNS:
        raise Error("this plot takes the table that tfs.diff(base, new) returns")
    if subject is not None and subject not in _TITLES:
        raise Error(f"subject must be 'line', 'node', 'op', 'layer', 'tensor' or 'memory', not {subject!r}")
    changes = changes.filter(
        (pc.field("subject") != "line") | (pc.field("metric") == "dur_ns")
    )  # a program's have no time
    present = changes["subject"].unique().to_pylist()
    subject = subject or next((known for known in _TITLES if known in present), "node")
    if subject not in present:
        raise NoDataError(f"the diff has no rows with the subject {subject!r}")
    # The parts of a step are drawn together, since only all of them add up.
    subjects = [each for each in PARTS if each in present] if subject in PARTS else [subject]
    query = fill(_LARGEST, subjects=one_of("subject", subjects), limit=checked_limit(limit))
    with duckdb.connect() as scratch:
        scratch.register("changes", changes)
        found = scratch.sql(query).to_arrow_table().to_pylist()
        steps = scratch.sql(_STEPS).to_arrow_table().to_pylist()
    if subject == "tensor":
        divisor, title, axis = 1, "norm of the difference, over that of the base", {"format": ",~%"}
    else:
        largest = max(abs(row["change"] or 0) for row in found)
        divisor, unit = fig.unit("ns" if subject in PARTS else "bytes", largest)
        title, axis = f"change of the {'mean' if subject in PARTS else 'median'} ({unit})", {}
    labels = fig.distinct((f"{place_of(row)}{cell(row, 'name')}" for row in found), 56)
    rows = [
        {
            "label": label,
            "value": None if row["change"] is None else row["change"] / divisor,
            "text": _text(row, subject),
            "detail": row["detail"] or "-",
            **{key: row[key] for key in ("name", "verdict")},
        }
        for label, row in zip(labels, found, strict=True)
    ]
    verdicts = {row["verdict"] for row in found}
    colour = fig.colours("verdict", {verdict: colour for verdict, colour in _COLOURS.items() if verdict in verdicts})
    view = fig.labelled_bars(rows, title, colour, fig.tooltip("name", "verdict", "detail"), **axis)
    notes = []
    if subject in PARTS and len(steps) == 1:
        notes.append(f"A step: {duration(steps[0]['base'])} to {duration(steps[0]['new'])} ({steps[0]['verdict']}).")
    if found[0]["rows"] > len(found):
        notes.append(f"The top {len(found)} of {found[0]['rows']:,}.")
    if subject in PARTS and len(steps) == 1 and steps[0]["verdict"] != "same":
        shown, whole = sum(row["change"] or 0 for row in found), steps[0]["delta"]
        if abs(whole - shown) > 0.1 * abs(whole):
            notes.append(
                f"The bars come to {duration(shown)} of the step's {duration(whole)}; the rest is in smaller parts."
            )
    if subject != "tensor" and "same" in verdicts:
        notes.append('"Same" is within the noise, too small to matter, or like the machine.')
    return Figure(_TITLES[subject], notes, rows, view, over_diff(query), "Python")


def _text(row: Record, subject: str) -> str:
    if subject == "tensor":
        parts = [cell(row, "relative_delta"), row["detail"]]
        return fig.short(f"{row['verdict']}: {', '.join(filter(None, parts))}".removesuffix(": "), 36)
    sides = filter(None, [cell(row, "base"), cell(row, "new")])
    return f"{row['verdict']}: {' to '.join(sides)}".removesuffix(": ")
