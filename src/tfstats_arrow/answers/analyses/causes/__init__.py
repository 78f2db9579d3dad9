"""This analysis words the findings that are read off the wall clock, and lists the places that take the most of it."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Stakes
from tfstats_arrow.answers.analyses.bottleneck import HIDDEN_SHARE, LEAST_SHARE, Bottleneck
from tfstats_arrow.answers.analyses.causes import wording
from tfstats_arrow.answers.blocks.key_runs import each_key_run
from tfstats_arrow.answers.blocks.model import Block, Finding, ShownTable, top
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.xspace.known_names import NNX_JIT_ARGUMENT, READS_VARIABLE
from tfstats_arrow.views import advice
from tfstats_arrow.views.accounts import ACTIVITIES

_PLACES = """
    SELECT reason, coalesce(function || ' (' || line || ')', line, layer, name)
               || if(reason = 'collective' AND num_places > 1, ' and ' || (num_places - 1) || ' more', '') AS place,
           dur_ns, run_share
    FROM (SELECT *, parse_filename(source_file) || ':' || source_line AS line FROM bottlenecks)
    WHERE {where}"""
_IS_LARGE = f"greatest(run_share, steady_share) >= {LEAST_SHARE}"
_IN_PLAIN_WORDS = ACTIVITIES | {
    "product": "products and convolutions",
    "op": "other ops",
    "host_callback": "calls back to Python",
    "sync": "fetching a result",
}
_KINDS = {"input", "compile", *(kind for kind, _, _ in wording.CAUSES.values())}
_MOST_OVERHEAD_NS = 5e6  # in a step. More than this is no fixed cost that a larger batch would spread.
# The arrays that the largest program which ran under nnx.jit takes.
_NNX_ARRAYS = """
    SELECT max(len(parameter_shapes)) FROM hlo_programs SEMI JOIN op_instructions USING (program_id)
    WHERE run = ? AND contains(parameter_names::VARCHAR, ?)"""
_MOST_NNX_NS = 60_000  # for each array, which is twice what it usually takes
_COUNT_EVENTS = "SELECT count(*) FROM shared_host_events WHERE run = ? AND name = ?"
_FEWEST_WEIGHTS = 4
_TRACES_PYTHON = "FROM shared_host_events WHERE run = ? AND starts_with(name, '$')"


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    overlap = {row.run: row.run_share for row in stakes.bottlenecks("sync")}
    for row in stakes.bottlenecks(*wording.CAUSES):
        found = _without_a_place(db, row) if row.reason == "python" and not row.place else _worded(db, row)
        if row.reason == "python" and overlap.get(row.run, 0) >= HIDDEN_SHARE * row.run_share:
            found = replace(found, remedy=f"{wording.OVERLAP} {found.remedy}")
        yield found


def _worded(db: Engine, row: Bottleneck) -> Finding:
    kind, text, remedy = wording.CAUSES[row.reason]
    if row.reason == "python" and row.num_places > 1:
        text = wording.IN_SEVERAL_FUNCTIONS
    elif row.reason == "python" and row.is_loop and not row.name:
        text, remedy = wording.IN_THE_LOOP
    elif row.reason == "op" and row.num_places > 1:
        text = wording.IN_SEVERAL_LAYERS
    elif row.reason == "dispatch" and row.step_ns > _MOST_OVERHEAD_NS:
        text, remedy = wording.IN_THE_FRAMEWORK
    elif row.reason == "donation" and row.program:
        row = replace(row, function=row.program.removeprefix("jit_"))
    within, mostly = f" in {row.place}" if row.place else "", _mostly(row)
    return row.finding(kind, text.format(row=row, within=within, mostly=mostly), remedy.remedy(db, row.run))


def _mostly(row: Bottleneck) -> str:
    """Return a clause on the op or the call that has most of a place's time, if that says more than the place."""
    if not row.name or not (row.source_file or row.layer or row.op):
        return ""
    if row.source_file:  # JAX's name of an op ends in its primitive
        return f", mostly in {row.name.rpartition('/')[2] if row.program else row.name}"
    if row.layer:
        return f", mostly in {row.name}"
    return "" if row.op == row.name else f", in {row.op}"


def _without_a_place(db: Engine, row: Bottleneck) -> Finding:
    """Return the finding for time on the host that no event covers."""
    text = f"{row.waiter} waits for the host for {row.cost}."
    if not db.has("FROM shared_profile_steps WHERE run = ?", [row.run]):
        return row.finding("host", f"{text} A trace does not show what the host does then.", wording.USE_A_PROFILE)
    if db.has(_TRACES_PYTHON, [row.run]):
        text += " That is in the code of the loop itself, whose function began before the profile did."
        return row.finding("host", text, wording.IN_THE_LOOP[1].remedy(db, row.run))
    how = advice.PYTHON_CALLS.how(db, row.run)
    if row.step_ns <= _MOST_NNX_NS * (db.value(_NNX_ARRAYS, [row.run, NNX_JIT_ARGUMENT]) or 0):
        text += " Python's calls were not traced, but nnx.jit takes about that long to walk through this model."
        remedy = wording.CAUSES["nnx"][2].remedy(db, row.run)
        return replace(row, reason="nnx").finding("host", text, f"{remedy} {how}", row.query)
    # Only under TensorFlow does the profile show Keras's input, so that nothing but its callbacks is left.
    if db.has("FROM shared_frameworks WHERE run = ? AND framework = 'keras'", [row.run]):
        text += " That is outside the model and its input, where Keras runs its callbacks."
        if db.value(_COUNT_EVENTS, [row.run, READS_VARIABLE]) < _FEWEST_WEIGHTS * row.num_steps:
            return replace(row, reason="callback").finding("host", text, f"{wording.CALLBACK} {how}", row.query)
        text += " One of them reads the weights each time, as saving a checkpoint does."
        remedy = wording.CAUSES["checkpoint"][2].remedy(db, row.run)
        return replace(row, reason="checkpoint").finding("host", text, remedy, row.query)
    return row.finding("host", f"{text} Python's calls were not traced.", f"{wording.SUSPECTS} {how}")


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if not full and db.has("FROM nodes"):
        for where, of_run in each_key_run(db):
            yield _places(db, f"What takes the time{of_run}", f"{where} AND reason <> 'sync'", full=False)


def _places(db: Engine, title: str, where: str, *, full: bool) -> ShownTable:
    return top(db, title, _PLACES, adds_up="dur_ns run_share", limit=8 if full else 5, full=full, where=where)


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    for title, condition in (
        ("What takes the time, by function and line", "reason <> 'sync'"),
        ("What overlapping the host with the device would save", f"reason = 'sync' AND {_IS_LARGE}"),
    ):
        places = _places(db, title, f"{equals('run', run)} AND {condition}", full=True)
        yield replace(places, rows=[[_IN_PLAIN_WORDS[reason], *rest] for reason, *rest in places.rows], backs=_KINDS)


ANALYSIS = Analysis(
    "causes",
    "Wall clock",
    listed=("findings", "bottlenecks", "wall_clock"),
    blocks=_blocks,
    run_blocks=_run_blocks,
    findings=_findings,
)
