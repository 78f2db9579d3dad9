"""This module draws the wall clock by cause: step by step, and device by device."""

from itertools import groupby, pairwise
from statistics import median

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.key_runs import chosen_or_key_runs
from tfstats_arrow.answers.blocks.queries import equals, extent, fill, where
from tfstats_arrow.answers.blocks.units import counted, duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views import advice

# In the order in which the causes are shown.
COLOURS = {
    "compute": fig.BLUE,
    "input": fig.ORANGE,
    "compile": fig.PINK,
    "collective": fig.GREEN,
    "transfer": fig.SKY,
    "launch": fig.YELLOW,
    "host": fig.PALE,
    "unknown": fig.GREY,
}
# The colour of the text on a bar. Only INK and PALE change with a report's theme, so only they go together.
_TEXT_ON = {fig.BLUE: "white", fig.GREEN: "white", fig.PALE: fig.INK}
_HOST_IS = '"host" is Python, callbacks and scheduling.'

_BY_DEVICE = """
    WITH summed AS (
        SELECT run, device, cause, sum(dur_ns)::BIGINT AS dur_ns FROM step_breakdown WHERE {where} AND is_steady
        GROUP BY run, device, cause
        QUALIFY bool_or(cause <> 'unknown') OVER (PARTITION BY run, device)),
    numbered AS (
        SELECT *, dense_rank() OVER (PARTITION BY run ORDER BY device) AS place,
               count(DISTINCT (run, device)) OVER () AS devices FROM summed)
    SELECT run, device, cause, dur_ns, devices FROM numbered QUALIFY dense_rank() OVER (ORDER BY place, run) <= 24
    ORDER BY run, device"""
_MOST_RUNS = 8

_CHOSEN = """
    SELECT run, device FROM step_breakdown WHERE {where} AND cause <> 'unknown' GROUP BY run, device
    ORDER BY max(max(step_id)) OVER (PARTITION BY run) DESC, bool_or(is_main) DESC,
             sum(dur_ns) FILTER (cause = 'compute') DESC, device LIMIT 1"""
_BY_STEP = """
    WITH numbered AS (
        SELECT *, dense_rank() OVER (ORDER BY step_id) AS position,
               (count(DISTINCT step_id) OVER () + {bars} - 1) // {bars} AS width
        FROM step_breakdown WHERE {where}),
    bars AS (
        SELECT (position - 1) // width AS bar, min(position) AS first, arg_min(step, position) AS step,
               count(DISTINCT step_id) AS steps
        FROM numbered GROUP BY bar)
    SELECT first AS position, b.step, steps, cause, (sum(dur_ns) / steps)::BIGINT AS dur_ns
    FROM numbered JOIN bars b ON bar = (position - 1) // width GROUP BY first, b.step, steps, cause ORDER BY first"""
_MOST_BARS = 120
_TALLEST = 4  # times the median bar


def step_breakdown(db: Engine, run: str | None, device: str | None) -> Figure:
    asked = where(db, "nodes", run=run, device=device)
    if not (chosen := db.rows(fill(_CHOSEN, where=asked))):
        raise _lack(db, equals("run", run) if run else "true", run)
    ((run, device),) = chosen
    if not db.has("FROM steps WHERE run = ? AND NOT is_outside", [run]):
        return utilisation(db, run)
    query = fill(_BY_STEP, where=f"{equals('run', run)} AND {equals('device', device)}", bars=_MOST_BARS)
    found = db.records(query)
    bars = [_in_order(list(causes)) for _, causes in groupby(found, lambda row: row["position"])]
    totals = [sum(row["dur_ns"] for row in bar) for bar in bars]
    tallest = min(max(totals), _TALLEST * median(totals))
    divisor, unit = fig.unit("ns", tallest)
    numbers = [bar[0]["step"] for bar in bars]
    is_numbered = None not in numbers and all(a < b for a, b in pairwise(numbers))
    places = numbers if is_numbered else [bar[0]["position"] for bar in bars]
    half = 0.42 * min((b - a for a, b in pairwise(places)), default=1)
    rows: list[Record] = []
    for place, bar, total in zip(places, bars, totals, strict=True):
        top = 0.0
        for row, ns in zip(bar, _shortened([row["dur_ns"] for row in bar], tallest), strict=True):
            bottom, top = top, top + ns / divisor
            box = {"x": place - half, "x2": place + half, "middle": place, "y": bottom, "y2": top}
            rows.append({**box, "step": row["step"], **_tip(row, total)})
        if total > tallest:
            rows[-1]["text"] = duration(total)
    x = fig.number("x", "step" if is_numbered else "traced step, in order of time", **fig.WHOLE_NUMBERS)
    y = fig.number("y", f"wall clock ({unit})")
    view = {
        "height": 220,
        "encoding": {"tooltip": fig.tooltip("step", "cause", "time", "share")},
        "layer": [
            fig.layer({"type": "rect"}, x=x, x2={"field": "x2"}, y=y, y2={"field": "y2"}, color=_legend(found)),
            fig.layer(
                {"type": "text", "dy": -7},
                "text",
                x={**x, "field": "middle"},
                y={**y, "field": "y2"},
                text={"field": "text"},
            ),
        ],
    }
    steps = sum(bar[0]["steps"] for bar in bars)
    notes = [f"{counted(steps, 'step')} of the run {fig.short(run, 60)}, on {fig.short(device, 60)}.", _HOST_IS]
    if db.has("FROM shared_profile_steps WHERE run = ? AND NOT is_outside", [run]):
        notes.append("A step includes the time since the one before it.")
    if steps > len(bars):
        notes.append(f"A bar is the mean of {bars[0][0]['steps']:,} steps.")
    if max(totals) > tallest:
        notes.append("A bar with its time above it is shortened, in its largest part.")
    return Figure("Each step by cause", notes, rows, view, query)


def _shortened(parts: list[int], most: float) -> list[float]:
    """Return a bar's parts, with the largest cut down until their sum is `most`. The small ones keep their size."""
    for number, part in enumerate(sorted(parts)):
        if part > (ceiling := most / (len(parts) - number)):
            return [min(each, ceiling) for each in parts]
        most -= part
    return list(parts)


def utilisation(db: Engine, run: str | None) -> Figure:
    condition, left_out = chosen_or_key_runs(db, run, _MOST_RUNS)
    query = fill(_BY_DEVICE, where=condition)
    if not (found := db.records(query)):
        raise _lack(db, condition, run)
    bars = {key: _in_order(list(bar)) for key, bar in groupby(found, lambda row: (row["run"], row["device"]))}
    several = len({run for run, _ in bars}) > 1
    labels = fig.distinct((f"{run}: {device}" if several else device for run, device in bars), 60)
    rows: list[Record] = []
    for label, bar in zip(labels, bars.values(), strict=True):
        total, right = sum(row["dur_ns"] for row in bar), 0.0
        for row in bar:
            left, right = right, right + row["dur_ns"] / total
            box = {"label": label, "x": left, "x2": right, "ink": _TEXT_ON.get(COLOURS[row["cause"]], "black")}
            rows.append({**box, "text": _words_that_fit(row["cause"], right - left), **_tip(row, total)})
    share = fig.number("x", "share of the wall clock", axis={"format": "%"}, scale={"domain": [0, 1]})
    ink = {
        "condition": [{"test": f"datum.ink == '{ink}'", "value": ink} for ink in ("white", fig.INK)],
        "value": "black",
    }
    text = {"type": "text", "align": "left", "dx": 4}
    view = {
        "height": 28 * len(labels),
        "encoding": {"x": share, "y": fig.bands(labels), "tooltip": fig.tooltip("cause", "time", "share")},
        "layer": [
            fig.layer({"type": "bar", "height": 20}, x2={"field": "x2"}, color=_legend(found)),
            fig.layer(text, "text", text={"field": "text"}, color=ink),
        ],
    }
    notes = [
        f"Over {extent(db, condition, 'step_breakdown WHERE is_steady')}.",
        *left_out,
        "A device computes while any op or kernel runs on it, however few cores that takes.",
        _HOST_IS,
    ]
    if db.has(f"FROM step_breakdown WHERE {condition} AND NOT is_steady"):
        notes.append("Steps that warm up or compile are left out.")
    if found[0]["devices"] > len(bars):
        notes.append(f"The first {len(bars)} of {found[0]['devices']:,}.")
    notes += advice.untraced_kernels(db, condition, "what ran there is left out")
    return Figure("Device utilisation", notes, rows, view, query)


def _lack(db: Engine, condition: str, run: str | None) -> NoDataError:
    if not db.has(f"FROM nodes WHERE {condition}"):
        return NoDataError(advice.TIMINGS.explained(db, run))
    return NoDataError(f"no step has both a length and a traced op or kernel. {advice.KERNELS.how(db, run)}")


def _in_order(causes: list[Record]) -> list[Record]:
    return sorted(causes, key=lambda row: list(COLOURS).index(row["cause"]))


def _legend(rows: list[Record]) -> Record:
    present = {row["cause"] for row in rows}
    return fig.colours("cause", {cause: colour for cause, colour in COLOURS.items() if cause in present})


def _tip(row: Record, total_ns: int) -> Record:
    return {"cause": row["cause"], "time": duration(row["dur_ns"]), "share": f"{row['dur_ns'] / total_ns:.1%}"}


def _words_that_fit(cause: str, share: float) -> str:
    if share > 0.08 + len(cause) / 100:
        return f"{share:.0%} {cause}"
    return f"{share:.0%}" if share > 0.06 else ""
