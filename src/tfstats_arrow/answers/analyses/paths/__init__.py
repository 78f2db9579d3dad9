"""This analysis finds longest paths, through the steps that ran and through cost graphs, and shows the timeline."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from tfstats_arrow.answers.analyses.analysis import Analysis, Example
from tfstats_arrow.answers.analyses.paths import lanes
from tfstats_arrow.answers.analyses.paths.costs import cost_path
from tfstats_arrow.answers.analyses.paths.schedule import what_if
from tfstats_arrow.answers.blocks.explorable import Timeline, packed_within
from tfstats_arrow.answers.blocks.figure import NoDataError, short
from tfstats_arrow.answers.blocks.model import Block, Lack, table_of
from tfstats_arrow.answers.blocks.queries import fill
from tfstats_arrow.answers.blocks.units import duration, sentence
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import Error, InputWarning

_MOST_ROWS, _MOST_BYTES = 20_000, 400_000
_SLOWEST = """
    SELECT step_id FROM counted_steps SEMI JOIN (FROM nodes WHERE run = $run AND kind <> 'runtime') USING (step_id)
    SEMI JOIN (FROM steps WHERE dur_ns IS NOT NULL) USING (step_id)
    WHERE run = $run AND is_marked AND dur_ns > $typical_ns ORDER BY dur_ns DESC, step_id LIMIT 1"""
_ROWS = """
    SELECT step_id, device, kind, name, op, start_ns, dur_ns FROM nodes
    WHERE step_id IN ({ids}) AND kind <> 'runtime' AND NOT is_duplicate ORDER BY step_id, start_ns"""
# The highest and the last point of each stretch. Records whose clock is not the step's cannot share its axis.
_MEMORY = """
    WITH curve AS (
        SELECT concat_ws(' ', device, allocator) AS place, position, time_ns - $start AS at_ns, live_bytes,
               max(live_bytes) OVER (PARTITION BY device, allocator) AS peak_bytes,
               at_ns // ($length // 1500 + 1) AS bin
        FROM memory_curve
        WHERE step_id = $step_id AND live_bytes IS NOT NULL AND at_ns BETWEEN -1000 AND $length + 1000)
    SELECT place, at_ns, live_bytes FROM curve WINDOW stretch AS (PARTITION BY place, bin)
    QUALIFY dense_rank() OVER (ORDER BY peak_bytes DESC, place) <= 2 AND peak_bytes > 0
        AND position IN (max(position) OVER stretch, arg_max(position, (live_bytes, -position)) OVER stretch)
    ORDER BY peak_bytes DESC, place, position"""
_LONGEST = """
    SELECT name, if(kind IN ('copy', 'transfer'), kind, op) AS op, device, wait_ns, dur_ns AS work_ns,
           (wait_ns + dur_ns) / nullif(sum(wait_ns + dur_ns) OVER (), 0) AS step_share
    FROM path ORDER BY wait_ns + dur_ns DESC, position LIMIT 100"""
_WHAT_IF = """
    SELECT op, calls, on_path_ns, step_ns AS recorded_ns, replayed_ns, best_ns AS at_best_ns FROM tried"""
_COSTS = """
    SELECT name, device, compute_cost_ns FROM path WHERE cost_graph_id = (SELECT max(cost_graph_id) FROM path)
    ORDER BY compute_cost_ns DESC, position LIMIT 10"""


def _timeline(db: Engine, typical: lanes.ChosenStep) -> Timeline:
    steps = {"Whole profile" if typical.row["is_outside"] else "Typical step": typical}
    if (step_id := db.value(_SLOWEST, {"run": typical.row["run"], "typical_ns": typical.row["dur_ns"]})) is not None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # the typical step gave the same warnings
            steps["Slowest step"] = lanes.median_step(db, None, None, step_id)
    data = {label: packed_within(_MOST_BYTES, _MOST_ROWS, partial(_data, db, step))[0] for label, step in steps.items()}
    return Timeline(data, fill(_ROWS, ids=", ".join(str(step.row["step_id"]) for step in steps.values())))


def _data(db: Engine, step: lanes.ChosenStep, most_rows: int) -> Record:
    """Return one step's data as scripts/timeline.js takes it. Times count from the step's start."""
    layout, length = lanes.lay_out(db, step, most_rows), step.row["span_ns"]
    sorts = list(lanes.COLOURS)
    drawn = [
        {
            "label": lane.label,
            "levels": lane.levels,
            "background": sorts.index(lanes.PATH_WAITS) if lane.is_path else None,
            "boxes": [_box(mark, sorts.index(mark["sort"])) for mark in lane.marks],
        }
        for lane in layout.lanes
    ]
    points = db.rows(_MEMORY, {"step_id": step.row["step_id"], "start": step.row["start_ns"], "length": length})
    memory = [
        {"label": short(place, 40), "points": [point[1:] for point in curve]}
        for place, curve in groupby(points, lambda point: point[0])
    ]
    more = f"For every row and its arrows, run tfstats timeline --step-id {step.row['step_id']}."
    note = " ".join([lanes.described(step.row), *layout.notes, more])
    return {
        "note": note,
        "length": max(length, 1),
        "sorts": list(lanes.COLOURS.items()),
        "lanes": drawn,
        "memory": memory,
    }


def _box(mark: Record, sort: int) -> list[object]:
    op = mark["op"] and short(mark["op"], 40)
    return [mark["from_ns"], mark["to_ns"] - mark["from_ns"], mark["level"], sort, lanes.name_of(mark), op]


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    """Yield a cost graph's longest path, for a report of files that have no timings."""
    if not full or db.has("FROM ops"):
        return
    if db.has("FROM cost_nodes"):
        try:
            rows = db.records(_COSTS, path=cost_path(db, None, None, None))
        except Error as error:
            yield Lack(error.cause)
        else:
            yield table_of(
                "The costliest on the last cost graph's longest path", rows, "db.cost_path().to_pandas()", limit=10
            )


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    try:
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always", InputWarning)
            step = lanes.median_step(db, run, None, None)
    except NoDataError as error:
        yield Lack(error.cause)
        return
    if not step.path:
        yield Lack(step.lack)
    yield _timeline(db, step)
    yield from dict.fromkeys(sentence(str(doubt.message)) for doubt in doubts if doubt.category is InputWarning)
    if not (step.schedule and step.path):
        return
    chosen = f"step_id={step.row['step_id']}"
    work_ns, wait_ns = (sum(step.path[key].to_pylist()) for key in ("dur_ns", "wait_ns"))
    work, waits = duration(work_ns), duration(wait_ns)
    note = f"The path has {work} of work and {waits} of waits: for a launch, a thread to wake, or something untraced."
    rows = db.records(_LONGEST, path=step.path)
    totals = {"rows": len(step.path), "wait_ns": wait_ns, "work_ns": work_ns, "step_share": 1}
    yield table_of("The longest on the path", rows, f"db.critical_path({chosen}).to_pandas()", note=note, totals=totals)
    note = "The step replayed with the waits that it had, and at best with none."
    rows = db.records(_WHAT_IF, tried=what_if(iter([step.schedule]), None, None, 2))
    yield table_of("If an op type were twice as fast", rows, f"db.what_if({chosen}).to_pandas()", note=note)


ANALYSIS = Analysis(
    "paths",
    "Timeline and critical path",
    examples=(Example("nodes", "tfs.plot.timeline(db)", "a typical step"),),
    blocks=_blocks,
    run_blocks=_run_blocks,
)
