"""This analysis words the findings that are read off the wall clock, and lists the places that take the most of it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Stakes
from tfstats_arrow.answers.analyses.bottleneck import Bottleneck
from tfstats_arrow.answers.analyses.causes import wording
from tfstats_arrow.answers.blocks.key_runs import each_key_run
from tfstats_arrow.answers.blocks.model import Block, Finding, top
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

_PLACES = """
    SELECT reason, coalesce(function || ' (' || parse_filename(source_file) || ':' || source_line || ')', layer, name)
               AS place, dur_ns, run_share
    FROM bottlenecks WHERE {where} AND reason <> 'sync'"""
# What a function calls, if one callee has half of its time.
_MAIN_CALLEE = """
    WITH calls AS (FROM shared_own_calls WHERE run = $run AND function = $function AND source_line = $line)
    SELECT name FROM shared_host_events ANTI JOIN shared_own_calls USING (node_id)
    WHERE parent_id IN (SELECT node_id FROM calls) AND NOT is_marker
    GROUP BY name HAVING 2 * sum(end_ns - start_ns) > (SELECT sum(end_ns - start_ns) FROM calls)"""
_TRACES_PYTHON = "FROM shared_host_events WHERE run = ? AND starts_with(name, '$')"


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    for row in stakes.bottlenecks(*wording.CAUSES):
        if row.reason == "python" and not row.place:
            yield _without_a_place(db, row)
            continue
        kind, text, remedy = wording.CAUSES[row.reason]
        if row.reason == "python" and row.is_loop:
            text, remedy = wording.IN_THE_LOOP
        elif row.reason == "python" and row.num_places > 1:
            text = wording.IN_SEVERAL_FUNCTIONS
        elif row.reason == "donation" and row.program:
            row = replace(row, function=row.program.removeprefix("jit_"))
        text = _filled(db, text, row)
        if row.reason == "sync" and (work := _host_work(stakes, row.run)):
            text += f" The host's longest work is in {work}."
        yield row.finding(kind, text, remedy.remedy(db, row.run))


def _host_work(stakes: Stakes, run: str) -> str | None:
    return next((row.place for row in stakes.accounts[run] if row.reason in ("python", "loader")), None)


def _filled(db: Engine, text: str, row: Bottleneck) -> str:
    # A name keeps its own case, so only a place that is put in words begins a sentence with a capital.
    subject = re.sub("^the ", "The ", row.place or "")
    within = f" in {row.place}" if row.place else ""
    op = f", most of it in {row.name}" if row.name and row.name != row.place else ""
    op += f" ({row.op})" if row.op and row.name and not row.program and not row.name.endswith(row.op) else ""
    callee = _callee(db, row) if "{callee}" in text else ""
    return text.format(row=row, subject=subject, within=within, op=op, callee=callee)


def _callee(db: Engine, row: Bottleneck) -> str:
    """Return a clause on the library's function or the annotation that takes most of the time of the user's, or ''."""
    name = db.value(_MAIN_CALLEE, {"run": row.run, "function": row.function, "line": row.source_line})
    if not name or row.is_loop:
        return ""
    if name.startswith("$"):  # Python's tracer writes `$npyio.py:12 save`, `$time sleep` or `$<unknown> tolist`
        module, _, function = name[1:].rpartition(" ")
        name = function if module == "<unknown>" else f"{module.partition('.py:')[0]}.{function}"
    return f", mostly in {name}"


def _without_a_place(db: Engine, row: Bottleneck) -> Finding:
    """Return the finding for time on the host that no event covers."""
    text = f"{row.device} waits for the host for {row.cost}."
    if not db.has("FROM shared_profile_steps WHERE run = ?", [row.run]):
        return row.finding("host", f"{text} A trace does not show what the host does then.", wording.USE_A_PROFILE)
    if db.has(_TRACES_PYTHON, [row.run]):
        text += " That is in the code of the loop itself, whose function began before the profile did."
        return row.finding("host", text, wording.IN_THE_LOOP[1].remedy(db, row.run))
    how = advice.PYTHON_CALLS.how(db, row.run)
    if advice.uses_keras(db, row.run):
        text += " That is outside the model and its input, where Keras runs its callbacks."
        return replace(row, reason="callback").finding("host", text, f"{wording.CALLBACK} {how}", row.query)
    return row.finding("host", f"{text} Python's calls were not traced.", f"{wording.SUSPECTS} {how}")


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if not full and db.has("FROM nodes"):
        for where, of_run in each_key_run(db):
            yield _places(db, of_run, where, full=False)


def _places(db: Engine, of_run: str, where: str, *, full: bool) -> Block:
    title = f"What takes the time{of_run}"
    return top(db, title, _PLACES, adds_up="dur_ns run_share", limit=8 if full else 5, full=full, where=where)


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    yield _places(db, "", equals("run", run), full=True)


ANALYSIS = Analysis(
    "causes",
    "Wall clock",
    listed=("findings", "bottlenecks", "wall_clock"),
    examples=(Example("nodes", "db.findings()", "what to change first"),),
    blocks=_blocks,
    run_blocks=_run_blocks,
    findings=_findings,
)
