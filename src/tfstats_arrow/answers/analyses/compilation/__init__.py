"""This analysis finds the functions that were traced or compiled while the profile ran, and what that cost."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Stakes
from tfstats_arrow.answers.blocks.model import Block, Finding, top
from tfstats_arrow.answers.blocks.queries import equals, has_several_runs
from tfstats_arrow.answers.blocks.units import at_most, duration
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views import advice

_MAY_COMPILE = "FROM shared_profile_steps WHERE compiles IS NOT false"
_LISTED = """
    SELECT {run}name, step, dur_ns, array_to_string(phases, ', ') AS phases, reason
    FROM compilations ORDER BY dur_ns DESC, start_ns"""
# A first step is expected to compile.
_FUNCTIONS = """
    SELECT name, count(*) AS times, sum(dur_ns)::BIGINT AS total_ns, bool_or(phases <> ['trace']) AS reaches_xla,
    unnest(first({{'step': step, 'reason': reason}} ORDER BY reason IS NULL, dur_ns DESC, start_ns))
    FROM compilations WHERE {where} AND step_id NOT IN (SELECT step_id FROM step_times WHERE position = 1
    AND NOT is_counted) GROUP BY name ORDER BY total_ns DESC, name"""
_COUNT = "SELECT count(*) FROM compilations WHERE run = ? AND name IS NOT DISTINCT FROM ?"
# TensorFlow compiles inside the op that calls the function, which can then top every list.
_OP_TIME_LEFT_OUT = """
    SELECT sum(dur_ns) FILTER (step_id IN (SELECT step_id FROM shared_whole_steps WHERE NOT is_counted)) / sum(dur_ns)
    FROM ops HAVING sum(dur_ns) > 0"""
_MOST_CHANGES, _LEAST_CAVEAT_SHARE = 2, 0.5


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if db.has(_MAY_COMPILE):
        run = "run, " if has_several_runs(db) else ""
        listed = top(db, "Compilations", _LISTED, adds_up="dur_ns", limit=3, full=full, run=run)
        yield replace(listed, backs=["compile"])


def _caveats(db: Engine) -> Iterator[str]:
    if steps := db.value("SELECT count(*) FROM shared_whole_steps WHERE NOT is_counted"):
        which = "1 step traces or compiles" if steps == 1 else f"{steps:,} steps trace or compile"
        text = f"{which} a function. The median step, the steady steps and a diff leave such steps out."
        if (share := db.value(_OP_TIME_LEFT_OUT) or 0) >= _LEAST_CAVEAT_SHARE:
            text += f" The lists of top ops do not, and {share:.0%} of their time is from such steps."
        yield text


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    for row in stakes.bottlenecks("compile"):
        query = " ".join(_FUNCTIONS.split()).format(where=equals("run", row.run))
        if not (functions := db.records(query)):
            continue
        longest = functions[0]
        text = _described(longest) + (" Other functions are too." if len(functions) > 1 else "")
        if longest["times"] < db.value(_COUNT, [row.run, longest["name"]]):
            text += " That leaves out the first step, which may only warm up."
        has_new_shapes = (longest["reason"] or "").startswith("argument")
        remedy = (advice.NEW_SHAPES if has_new_shapes else advice.COMPILING).remedy(db, row.run)
        if longest["times"] == 1 and not longest["reason"]:
            remedy = f"If that is its first call, start the profile later; if not, {remedy[0].lower()}{remedy[1:]}"
        if row.function != longest["name"]:
            row = replace(row, function=longest["name"], source_file=None, source_line=None)
        yield row.finding("compile", text, remedy, query)


def _described(function: Record) -> str:
    """Return sentences on how often a function was compiled, how long that took, and what changed in its arguments."""
    verb = "compiled" if function["reaches_xla"] else "traced"
    step = "" if function["step"] is None else f" in step {function['step']}"
    when = step if function["times"] == 1 else f" {function['times']:,} times"
    text = f"{function['name'] or 'A function'} is {verb}{when}, which takes {duration(function['total_ns'])}."
    if not function["reason"]:
        return text
    changes = at_most(_MOST_CHANGES, function["reason"].split("; "))
    return f"{text} What changed{'' if function['times'] == 1 else step}: {'; '.join(changes)}."


ANALYSIS = Analysis(
    "compilation",
    "Wall clock",
    sql_beside(__file__),
    reused=("compilations",),
    blocks=_blocks,
    caveats=_caveats,
    findings=_findings,
)
