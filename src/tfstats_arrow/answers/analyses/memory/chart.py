"""This module draws what a step's allocations held over time."""

from tfstats_arrow.answers.analyses.memory import programs
from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.queries import fill, step_name, where
from tfstats_arrow.answers.blocks.units import duration, signed_size, size
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views import advice

_HIGHEST = """
    SELECT step_id, p.run, p.step, device, allocator, peak_bytes, start_ns, dur_ns, is_outside,
           total_held_bytes, capacity_bytes, is_partial, program_id,
           count(DISTINCT step_id) FILTER (NOT is_outside) OVER () AS steps
    FROM (FROM memory_peaks WHERE {where} AND peak_bytes IS NOT NULL) p JOIN steps USING (step_id)
    ORDER BY peak_bytes DESC, is_outside, step_id DESC, device, allocator LIMIT 1"""
_CURVE = """
    WITH curve AS (
        SELECT *, max(live_bytes) OVER place AS peak_bytes, count(*) OVER place AS records,
               time_ns // ((max(time_ns) OVER place - min(time_ns) OVER place) // {bins} + 1) AS bin
        FROM memory_curve WHERE step_id = {step_id} AND live_bytes IS NOT NULL AND time_ns IS NOT NULL
        WINDOW place AS (PARTITION BY device, allocator)),
    kept AS (
        SELECT *, dense_rank() OVER (ORDER BY peak_bytes DESC, device, allocator) AS rank FROM curve
        WINDOW stretch AS (PARTITION BY device, allocator, bin)
        QUALIFY position IN (max(position) OVER stretch, arg_max(position, (live_bytes, -position)) OVER stretch,
                             arg_min(position, (live_bytes, position)) OVER stretch)
            OR records <= 3 * {bins})
    SELECT rank, max(rank) OVER () AS curves, k.device, allocator, records, time_ns, live_bytes, delta_bytes, name
    FROM nodes JOIN kept k USING (node_id) QUALIFY rank <= {curves} ORDER BY rank, position"""
_BINS, _CURVES = 200, 6
_DAY_NS = 86_400 * 10**9


def highest_peak(db: Engine, run: str | None, step: int | None, step_id: int | None) -> Record:
    """Return the highest of the chosen steps' peaks. The last wins a tie, as the first step is often a warm-up."""
    condition = where(db, "steps", run=run, step=step, step_id=step_id)
    if found := db.records(fill(_HIGHEST, where=condition)):
        return found[0]
    runs = f"SELECT run FROM steps WHERE {condition}"
    query = f"SELECT min(advice) FROM missing_facts WHERE question = 'memory' AND run IN ({runs})"
    if lacking := db.value(query):
        raise NoDataError(f"there is no memory curve. {lacking}")
    raise NoDataError("the allocation records have no times" if db.has(runs) else advice.MEMORY.explained(db, run))


def memory(db: Engine, peak: Record) -> Figure:
    if peak["program_id"] is not None:
        return programs.curve(db, peak)
    query = fill(_CURVE, step_id=peak["step_id"], bins=_BINS, curves=_CURVES)
    found = db.records(query)
    lasts = {row["rank"]: row for row in found}
    tops = {
        rank: max((row for row in found if row["rank"] == rank), key=lambda row: row["live_bytes"]) for rank in lasts
    }
    names = (f"{_place(row)}: peak {size(row['live_bytes'])}" for row in tops.values())
    labels = dict(zip(tops, fig.distinct(names, 70), strict=True))
    times = [row["time_ns"] for row in found]
    same_clock = peak["start_ns"] is not None and abs(min(times) - peak["start_ns"]) < (peak["dur_ns"] or 0) + _DAY_NS
    start = peak["start_ns"] if same_clock else min(times)
    length = max(max(times) - start, peak["dur_ns"] or 0, 1)
    (per_time, time_unit), (per_size, size_unit) = fig.unit("ns", length), fig.unit("bytes", peak["peak_bytes"])
    rows: list[Record] = []
    for previous, row in zip([None, *found], found, strict=False):
        point = {
            "x": (row["time_ns"] - start) / per_time,
            "y": row["live_bytes"] / per_size,
            "curve": labels[row["rank"]],
        }
        if not previous or previous["rank"] != row["rank"]:
            rows.append({**point, "y": 0})
        change = signed_size(row["delta_bytes"])
        tip = {"time": duration(row["time_ns"] - start), "held": size(row["live_bytes"]), "change": change}
        rows.append({**point, **tip, "node": fig.short(row["name"], 120)})
        if row is tops[1]:
            rows[-1]["peak"] = f"peak {tip['held']} at {tip['time']}"
        if row is lasts[row["rank"]]:
            rows.append({**point, "x": length / per_time})
    colour = fig.colours("curve", fig.palette(labels.values()))
    tips = fig.tooltip("time", "held", "change", "node")
    view = {
        "height": 240,
        "transform": [{"window": [{"op": "row_number", "as": "position"}]}],
        "encoding": {
            "x": fig.number(
                "x",
                f"time {'in the step' if same_clock else 'since the first record'} ({time_unit})",
                scale={"nice": False, "zero": True},
            ),
            "y": fig.number("y", f"held ({size_unit})", scale={"domainMax": 1.12 * peak["peak_bytes"] / per_size or 1}),
        },
        "layer": [
            fig.layer(
                {"type": "line", "interpolate": "step-after", "strokeWidth": 1.5},
                color=colour,
                strokeDash={**colour, "scale": {"domain": list(labels.values())}},  # replicas' curves coincide
                order=fig.number("position"),
            ),
            fig.layer({"type": "circle", "size": 90, "opacity": 0}, "held", tooltip=tips),
            *programs.peak_layers((tops[1]["time_ns"] - start) / length, tips),
        ],
    }
    count = sum(row["records"] for row in lasts.values())
    which = step_name(peak)
    if peak["steps"] > 1:
        which += f", which has the highest peak of {peak['steps']:,} steps"
    notes = [f"{which}. What was allocated before the step, such as weights, is not in it.", *context_of(peak)]
    if count > len(found):
        notes.append(f"{count:,} records are reduced to {len(found):,}, with the high and low of each stretch.")
    if found[0]["curves"] > _CURVES:
        notes.append(f"The {_CURVES} highest of {found[0]['curves']:,} curves.")
    return Figure("Memory over a step", notes, rows, view, query)


def context_of(peak: Record) -> list[str]:
    """Return the sentence, if any, that must go with a row of `memory_peaks`: what else the device held."""
    if peak["is_partial"]:
        return [f"The allocator {peak['allocator']} reports only its large buffers, so more was in use."]
    if peak["total_held_bytes"] is None:
        return []
    capacity = f", of its {size(peak['capacity_bytes'])}" if peak["capacity_bytes"] else ""
    return [f"In all, the device held up to {size(peak['total_held_bytes'])}{capacity}."]


def _place(row: Record) -> str:
    return " ".join(filter(None, [row["device"], row["allocator"]])) or "(unknown)"
