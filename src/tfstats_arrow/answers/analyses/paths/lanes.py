"""This module lays one step out in lanes, with its critical path, for a chart or for the report's timeline."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from tfstats_arrow.answers.analyses.paths.schedule import Schedule, schedules
from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import NoDataError
from tfstats_arrow.answers.blocks.queries import fill, step_name, where
from tfstats_arrow.answers.blocks.units import duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import Error
from tfstats_arrow.views import advice

# What lies outside the marked steps stands for a run only if nothing else was chosen.
_MEDIAN = """
    SELECT step_id, run, step, start_ns, span_ns, dur_ns, is_profile, is_outside, count(*) OVER alike AS steps
    FROM (SELECT step_id, s.run, s.step, s.start_ns, s.dur_ns AS span_ns, coalesce(c.dur_ns, s.dur_ns) AS dur_ns,
                 coalesce(queued_ns, trailing_ns) IS NOT NULL AS is_profile, is_outside
          FROM (FROM steps WHERE {where}) s LEFT JOIN counted_steps c USING (step_id) WHERE s.dur_ns IS NOT NULL
          QUALIFY rank() OVER (PARTITION BY s.run ORDER BY is_marked DESC NULLS LAST) = 1)
    WINDOW alike AS (PARTITION BY run)
    QUALIFY row_number() OVER (alike ORDER BY dur_ns, step_id) = (steps + 1) // 2 ORDER BY run"""
_LEAST_NOTED_SPAN = 1.2  # times the step's time
_COMPACT = f"""
    SELECT step_id FROM counted_steps c JOIN (SELECT step_id, dur_ns AS span_ns FROM steps) USING (step_id)
    SEMI JOIN (SELECT DISTINCT step_id FROM nodes WHERE run = $run AND kind <> 'runtime') USING (step_id)
    WHERE run = $run AND is_marked AND span_ns <= {_LEAST_NOTED_SPAN} * dur_ns AND abs(dur_ns - $ns) <= 0.15 * $ns
    ORDER BY abs(dur_ns - $ns), step_id LIMIT 1"""
_NODES = """
        SELECT *, coalesce(launch_id, node_id) AS op_id FROM nodes
        WHERE step_id = {step_id} AND kind <> 'runtime' AND NOT is_duplicate AND start_ns + dur_ns IS NOT NULL
        QUALIFY dense_rank() OVER (ORDER BY device) <= {devices}"""
# An op's kernels need not follow each other at once, so each is drawn where it ran.
_LAUNCHED = """
    SELECT node_id, coalesce(launch_id, node_id) AS launch_id, kind, start_ns, dur_ns FROM nodes
    WHERE step_id = ? AND kind IN ('kernel', 'copy') AND NOT is_duplicate"""
_PATH = """
    SELECT coalesce(k.node_id, p.node_id) AS node_id, p.node_id AS op_id, name, op, NULL AS device, 'path' AS kind,
           NULL::VARCHAR AS kernel,
           coalesce(k.start_ns, p.start_ns) AS start_ns, coalesce(k.dur_ns, p.dur_ns) AS dur_ns
    FROM path p LEFT JOIN launched k ON launch_id = p.node_id AND (k.kind = 'kernel' OR p.kind = 'launch')
    WHERE p.node_id IS NOT NULL"""
_MARKS = """
    WITH shown AS ({rows}),
    binned AS (
        SELECT *, CASE WHEN row_number() OVER (ORDER BY dur_ns DESC, node_id) > {longest}
                       THEN (start_ns - {start}) // {bin} END AS bin
        FROM shown)
    SELECT device, kind, bin IS NOT NULL AS is_merged, count(*) AS rows, arg_max(name, dur_ns) AS name,
           arg_max(op, dur_ns) AS op, arg_max(kernel, dur_ns) AS kernel,
           min(op_id) AS op_id, sum(dur_ns)::BIGINT AS total_ns,
           min(start_ns) - {start} AS from_ns, max(start_ns + dur_ns) - {start} AS to_ns
    FROM binned GROUP BY device, kind, bin, if(bin IS NULL, node_id, NULL) ORDER BY from_ns, to_ns DESC, op_id"""
_LANES = "SELECT DISTINCT device, kind FROM nodes WHERE step_id = {step_id} AND kind <> 'runtime' AND NOT is_duplicate"
_WAITING_OPS = """
    FROM (SELECT DISTINCT coalesce(op, name) AS op_or_name FROM nodes WHERE step_id = ?)
    WHERE shared_activity(op_or_name) <> 'compute'"""
_MERGED, _BINS, _DEVICES, _ROWS = 1600, 500, 16, 8
_ON_PATH, PATH_WAITS, _SHORT = "on the critical path", "the path waits", "short rows, merged"
_OP_WAITS = "waits for input or a transfer"
# In the order drawn, each kind of lane with its label and its entry in the legend.
_KINDS = {
    "path": ("critical path", _ON_PATH),
    "op": ("ops", "ops and kernels"),
    "launch": ("launches", "launches"),
    "kernel": ("kernels", "ops and kernels"),
    "copy": ("copies", "copies and transfers"),
    "transfer": ("transfers", "copies and transfers"),
}
COLOURS = {
    _ON_PATH: fig.RED,
    PATH_WAITS: fig.PALE,
    "ops and kernels": fig.BLUE,
    _OP_WAITS: fig.ORANGE,
    "launches": fig.SKY,
    "copies and transfers": fig.GREEN,
    _SHORT: fig.GREY,
}


def median_steps(db: Engine, condition: str, **tables: object) -> list[Record]:
    """Return, for each run, the median one of the steps that meet the condition."""
    return db.records(fill(_MEDIAN, where=condition), None, **tables)


def span_notes(step: Record) -> list[str]:
    """Return a note if the step's path and timeline are much longer than its time, as they lie on one axis."""
    if step["span_ns"] <= _LEAST_NOTED_SPAN * step["dur_ns"]:
        return []
    if step["is_profile"]:
        return [f"It spans {duration(step['span_ns'])} with its wait for earlier steps and its work in the background."]
    return [f"By their own clocks its tasks span {duration(step['span_ns'])}, and any skew shows as a wait."]


@dataclass(frozen=True)
class ChosenStep:
    row: Record
    runs: int  # how many runs it was chosen among
    schedule: Schedule | None = None  # kept for the report's what-if: it is slow to make for a large step
    path: pa.Table | None = None
    lack: str = ""  # why there is no path


def median_step(db: Engine, run: str | None, step: int | None, step_id: int | None) -> ChosenStep:
    """Return the median of the chosen steps, with its critical path.

    If they are of several runs, take the first run.
    """
    condition = where(db, "steps", run=run, step=step, step_id=step_id)
    worked = f"SELECT step_id FROM nodes WHERE kind <> 'runtime' AND {condition}"
    if not (found := median_steps(db, f"{condition} AND step_id IN ({worked})")):
        if db.has(f"FROM steps WHERE {condition} AND dur_ns IS NULL"):
            raise NoDataError("no step has a duration; the table `problems` says why")
        raise NoDataError(advice.TIMINGS.explained(db, run))
    try:
        (schedule,) = schedules(db, None, None, found[0]["step_id"])
    except Error as error:
        return ChosenStep(found[0], len(found), lack=error.cause)
    return ChosenStep(found[0], len(found), schedule, schedule.path())


def typical_step(db: Engine, run: str) -> ChosenStep:
    """Return a run's median step. If late or queued work stretches that, take one of like length that is compact."""
    median = median_step(db, run, None, None)
    like = db.value(_COMPACT, {"run": run, "ns": median.row["dur_ns"]}) if span_notes(median.row) else None
    return median if like is None else median_step(db, None, None, like)


class Lane(NamedTuple):
    label: str
    is_path: bool
    levels: int  # marks that overlap go on separate levels
    marks: list[Record]  # each with its `level`, and as `sort` its key in COLOURS


class Layout(NamedTuple):
    lanes: list[Lane]
    notes: list[str]
    query: str


def lay_out(db: Engine, step: ChosenStep, longest: int) -> Layout:
    """Return a step's lanes. The `longest` rows are marks of their own, and the others are merged."""
    step_id, start, length = (step.row[key] for key in ("step_id", "start_ns", "span_ns"))
    places = db.rows(fill(_LANES, step_id=step_id))
    bins = max(min(_MERGED // len(places), _BINS), 20)
    nodes = _NODES.format(step_id=step_id, devices=_DEVICES)
    query = fill(_MARKS, rows=nodes, longest=longest, start=start, bin=length // bins + 1)
    marks, on_path = db.records(query), set()
    merged = sum(mark["rows"] for mark in marks if mark["is_merged"])
    if step.path:
        of_path = fill(_MARKS, rows=_PATH, longest=max(longest // 3, 1), start=start, bin=length // _BINS + 1)
        marks += db.records(of_path, path=step.path, launched=db.arrow(_LAUNCHED, [step_id]))
        on_path = set(step.path["node_id"].to_pylist())
    notes = span_notes(step.row)
    if not step.path:
        notes.append("No critical path can be found in it.")
    if merged:
        notes.append(f"The {longest:,} longest rows are drawn singly, and {merged:,} shorter ones merged.")
    if (devices := len({device for device, _ in places})) > _DEVICES:
        notes.append(f"The first {_DEVICES} of {devices:,} devices.")
    waiting = {name for (name,) in db.rows(_WAITING_OPS, [step_id])}
    return Layout(list(_lanes(marks, on_path, waiting)), notes, query)


def described(step: Record, *, with_id: bool = True) -> str:
    which = f"{step_name(step, with_id=with_id)}: {duration(step['dur_ns'])}"
    if step["steps"] > 1:
        which += f", the {'median' if step['steps'] % 2 else 'lower median'} of {step['steps']:,} steps"
    return f"{which}."


def name_of(mark: Record, chars: int = 120) -> str:
    name = fig.short(mark["name"], chars)
    return f"{name} and {mark['rows'] - 1:,} more" if mark["rows"] > 1 else name


def _lanes(marks: list[Record], on_path: set[int], waiting: set[str]) -> Iterator[Lane]:
    by_lane = defaultdict(list)
    for mark in marks:
        by_lane[mark["kind"] != "path", mark["device"] or "", list(_KINDS).index(mark["kind"])].append(mark)
    for _, lane in sorted(by_lane.items()):
        is_path = lane[0]["kind"] == "path"
        levels = [0] * len(lane) if is_path else levels_of(lane)
        for mark, level in zip(lane, levels, strict=True):
            mark |= {"level": level, "sort": _legend_entry(mark, on_path, waiting)}
        label = _KINDS[lane[0]["kind"]][0]
        yield Lane(label if is_path else f"{fig.short(lane[0]['device'], 32)} {label}", is_path, max(levels) + 1, lane)


def _legend_entry(mark: Record, on_path: set[int], waiting: set[str]) -> str:
    if mark["kind"] == "path":
        return _ON_PATH
    if mark["is_merged"]:
        return _SHORT
    if mark["kind"] in ("op", "kernel") and (mark["op"] or mark["name"]) in waiting:
        return _OP_WAITS
    # A GPU op is on the path with its kernels, and its launch is not.
    return _ON_PATH if mark["kind"] != "launch" and mark["op_id"] in on_path else _KINDS[mark["kind"]][1]


def levels_of(lane: list[Record]) -> list[int]:
    """Return each mark's level in its lane: the first that is free when it starts, or else the one free soonest."""
    ends: list[int] = []
    levels = []
    for mark in lane:
        if mark["is_merged"]:
            levels.append(-1)
            continue
        level = next((level for level, end in enumerate(ends) if end <= mark["from_ns"]), len(ends))
        if level == _ROWS:
            level = ends.index(min(ends))
        if level == len(ends):
            ends.append(mark["to_ns"])
        else:
            ends[level] = max(ends[level], mark["to_ns"])
        levels.append(level)
    return [len(ends) if level < 0 else level for level in levels]
