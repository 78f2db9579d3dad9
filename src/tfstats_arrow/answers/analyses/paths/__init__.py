"""This analysis finds longest paths, through the steps that ran and through cost graphs, and shows the timeline."""

import warnings
from collections.abc import Iterator

from tfstats_arrow.answers.analyses.analysis import Analysis, Example
from tfstats_arrow.answers.analyses.paths import lanes, zoomable
from tfstats_arrow.answers.analyses.paths.costs import cost_path
from tfstats_arrow.answers.analyses.paths.schedule import what_if
from tfstats_arrow.answers.blocks.figure import NoDataError
from tfstats_arrow.answers.blocks.model import MOST_HELD_ROWS, Block, Lack, held_places, table_of
from tfstats_arrow.answers.blocks.queries import python_over
from tfstats_arrow.answers.blocks.units import duration, sentence
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error, InputWarning

_LONGEST = """
    SELECT name, if(kind IN ('copy', 'transfer'), kind, op) AS op, device, wait_ns, dur_ns AS work_ns,
           (wait_ns + dur_ns) / nullif(sum(wait_ns + dur_ns) OVER (), 0) AS step_share
    FROM path ORDER BY wait_ns + dur_ns DESC, position"""
_WHAT_IF = """
    SELECT op, calls, on_path_ns, step_ns AS recorded_ns, replayed_ns, best_ns AS at_best_ns FROM tried"""
_COSTS = """
    SELECT name, device, compute_cost_ns FROM path WHERE cost_graph_id = (SELECT max(cost_graph_id) FROM path)
    ORDER BY compute_cost_ns DESC, position"""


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
            code = python_over(_COSTS, path="db.cost_path()")
            yield table_of("The costliest on the last cost graph's longest path", rows, code, limit=10)


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    try:
        with warnings.catch_warnings(record=True) as doubts:
            warnings.simplefilter("always", InputWarning)
            step = lanes.typical_step(db, run)
    except NoDataError as error:
        yield Lack(error.cause)
        return
    if not step.path:
        yield Lack(step.lack)
    yield zoomable.timeline(db, step)
    yield from dict.fromkeys(sentence(str(doubt.message)) for doubt in doubts if doubt.category is InputWarning)
    if not (step.schedule and step.path):
        return
    chosen = f"step_id={step.row['step_id']}"
    work_ns, wait_ns = (sum(step.path[key].to_pylist()) for key in ("dur_ns", "wait_ns"))
    work, waits = duration(work_ns), duration(wait_ns)
    note = f"In the typical step, the path has {work} of work and {waits} of waits:"
    note += " for a launch, a thread to wake, or something untraced."
    rows = db.arrow(_LONGEST, path=step.path)
    held = rows.take(held_places(rows.columns, len(rows), MOST_HELD_ROWS)).to_pylist()
    totals = {"rows": len(step.path), "wait_ns": wait_ns, "work_ns": work_ns, "step_share": 1}
    code = python_over(_LONGEST, path=f"db.critical_path({chosen})")
    yield table_of("The longest on the path", held, code, note=note, totals=totals)
    note = "The typical step, replayed with the waits that it had, and at best with none."
    tried = db.records(_WHAT_IF, tried=what_if(iter([step.schedule]), None, None, 2))
    code = python_over(_WHAT_IF, tried=f"db.what_if({chosen})")
    yield table_of("If an op type were twice as fast", tried, code, note=note)


ANALYSIS = Analysis(
    "paths",
    "Timeline and critical path",
    examples=(Example("nodes", "tfs.plot.timeline(db)", "a typical step"),),
    blocks=_blocks,
    run_blocks=_run_blocks,
)
