"""This analysis shows where the wall clock goes: when devices are idle, and what they wait for."""

import re
from collections.abc import Iterator

import pyarrow as pa

from tfstats_arrow.answers.analyses.analysis import Analysis, Stakes
from tfstats_arrow.answers.analyses.waits import chart
from tfstats_arrow.answers.blocks.key_runs import KEY_RUNS_IN_WORDS, chosen_or_key_runs
from tfstats_arrow.answers.blocks.model import Block, Finding, drawn, table
from tfstats_arrow.answers.blocks.queries import equals, fill, has_several_runs
from tfstats_arrow.answers.blocks.units import counted, duration
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views import advice
from tfstats_arrow.views.waiting import Wait, can_wait, has_several_accelerators, waits

# For each cause: the kind of finding, the least share that is worth one, and what the device waits for.
_CAUSES = {
    "host": ("host", 0.2, "Python or the framework"),
    "launch": ("launch", 0.2, "the host to launch ops"),
    "transfer": ("transfers", 0.1, "transfers that overlap no computation"),
    "collective": ("collectives", 0.1, "collectives that overlap no computation"),
}
_TRACES_THE_HOST = "SELECT run FROM shared_profile_steps UNION SELECT run FROM nodes WHERE kind = 'kernel'"
_FILLERS = """
    WITH stretches AS (FROM shared_stretches SEMI JOIN wanted USING (run, device, cause)
                       SEMI JOIN (FROM step_breakdown WHERE is_steady) USING (step_id))
    FROM _fillers(stretches)"""
# The nearest Python calls around an event, as the user's own function is seldom the innermost. Python's tracer starts
# each name with `$`.
_CALLERS = """
    WITH RECURSIVE above AS (
        SELECT parent_id, name, 1 AS height FROM nodes WHERE node_id = ?
        UNION ALL SELECT n.parent_id, n.name, height + 1 FROM above a JOIN nodes n ON n.node_id = a.parent_id
        WHERE height < 4)
    SELECT name FROM above WHERE starts_with(name, '$') ORDER BY height"""
# How often a steady step has the framework run one op or one program, and how long those calls take in all.
_DISPATCHES = """
    WITH steady AS (SELECT DISTINCT step_id FROM step_breakdown WHERE is_steady AND run = $run)
    SELECT count(*) // (SELECT count(*) FROM steady), sum(end_ns - start_ns)
    FROM _driving_events SEMI JOIN steady USING (step_id) WHERE name = 'EagerExecute' OR name LIKE 'PjitFunction(%'"""
_DISPATCH = re.compile(
    r"Eager(Local|Kernel)?Execute|KernelAndDeviceFunc|FunctionRun|SessionRun|TFE_Py_|ExecutorState|PjitFunction"
)
_BLOCKED = re.compile(r"(block_until_ready|try_to_block|BlockHostUntilReady|BlockUntilReady)$")
_LEAST_NAMED_SHARE = 0.2  # of a wait, for an event to be named
_MANY_DISPATCHES = 50  # in a step. One that is compiled whole makes a few.
_SHARES = """
    SELECT {keys}, sum(dur_ns)::BIGINT AS wall_clock_ns,
           {shares}
    FROM step_breakdown WHERE {where} GROUP BY run, device, is_steady ORDER BY run, is_steady DESC, device"""
_SHARE = "sum(if(cause = '{0}', dur_ns, 0)) / wall_clock_ns AS {0}_share"
_STEPS = "count(DISTINCT step_id) || if(is_steady, ' steady', ' warming up or compiling') AS steps"
_PRESENT = "SELECT list(DISTINCT cause), bool_and(is_steady) FROM step_breakdown WHERE {where}"
_MOST_RUNS = 4
_FAR_APART = """
    SELECT step_id, run, is_outside, max(span_ns) AS span_ns,
           list({'device': device, 'span_ns': own_end_ns - own_start_ns,
                 'after_ns': greatest(own_start_ns - begin_ns, 0)} ORDER BY own_start_ns) AS devices
    FROM shared_devices_apart GROUP BY step_id, run, is_outside ORDER BY span_ns DESC, step_id"""
_MOST_DEVICES = 4


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    if not can_wait(db):
        return
    traces_the_host = {run for (run,) in db.rows(_TRACES_THE_HOST)}
    long = [
        wait
        for wait in waits(db)
        if wait.cause in _CAUSES
        and wait.share >= _CAUSES[wait.cause][1]
        and (wait.cause != "host" or wait.run in traces_the_host)
    ]
    if not long:
        return
    wanted = pa.Table.from_pylist([{"run": wait.run, "device": wait.devices[0], "cause": wait.cause} for wait in long])
    found = db.records(_FILLERS, wanted=wanted)
    fillers = {(row["run"], row["cause"]): row for row in found}
    for wait in long:
        kind, _, what = _CAUSES[wait.cause]
        event = fillers.get((wait.run, wait.cause))
        if event and event["name"] is None:
            kind = "idle"
            text = f"{wait.in_words('other devices')}: in {event['share']:.0%} of that, another one works."
            text += " They take turns."
        else:
            text = f"{wait.in_words(what)}. {_explained(db, wait, event)}".rstrip()
        condition = f"{equals('run', wait.run)} AND {equals('cause', wait.cause)} AND is_main"
        query = f"FROM step_breakdown WHERE {condition} ORDER BY dur_ns DESC"
        yield from stakes.finding(wait.run, kind, wait.ns, text, query)


def _explained(db: Engine, wait: Wait, event: Record | None) -> str:
    """Return sentences on what fills a wait and what to do about it. `event` is its row of `_fillers`, if any."""
    if wait.cause == "host" and (calls := _op_by_op_calls(db, wait)):
        return f"A step runs op by op, in {calls:,} calls of the framework. {advice.OP_BY_OP.how(db, wait.run)}"
    if event and event["share"] >= _LEAST_NAMED_SHARE:
        name = _readable(event["name"])
        if wait.cause == "launch":
            name = f"the launch of {name}"
        elif callers := db.rows(_CALLERS, [event["parent_id"]]):
            name += f", called from {', from '.join(_readable(caller) for (caller,) in callers)}"
        text = f"Of that, {event['share']:.0%} is in {name}."
        if wait.cause == "host" and (event["is_function"] or _DISPATCH.match(event["name"])):
            text += " That is the framework handing out ops: run fewer and larger ones, as with a larger batch."
        elif wait.cause == "host" and _BLOCKED.search(event["name"]):
            text += " That only waits for results, so look at the runtime's other threads, in time_by_host_event."
        return text
    if wait.cause == "launch" and event:
        return (
            f"That is spread over many ops; {event['name']} has the most, {duration(event['ns'])}. Launch fewer and"
            " larger ones, with a larger batch or with XLA."
        )
    if wait.cause != "host":
        return ""
    if not db.has("FROM shared_profile_steps WHERE run = ?", [wait.run]):
        return "No input, launch or transfer is under way then, and a trace does not show what else the host does."
    if db.has("FROM nodes WHERE run = ? AND kind = 'runtime' AND starts_with(name, '$')", [wait.run]):
        return "No one call fills much of that time."
    how = advice.PYTHON_CALLS.how(db, wait.run)
    return f"No traced event fills much of that time, so look at Python code, such as callbacks and logging. {how}"


def _op_by_op_calls(db: Engine, wait: Wait) -> int:
    """Return how many calls of the framework a step makes, if they are many and fill half the wait.

    Otherwise return 0.
    """
    ((calls, ns),) = db.rows(_DISPATCHES, {"run": wait.run})
    return calls if ns and ns >= wait.ns / 2 and calls >= _MANY_DISPATCHES else 0


def _readable(name: str) -> str:
    """Return a name of Python's tracer, such as `$train.py:12 save` or `$time sleep`, as `save (train.py:12)`."""
    if not name.startswith("$"):
        return name
    place, _, function = name[1:].rpartition(" ")
    return f"{function} ({place})" if place and place != "<unknown>" else function


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if not db.has("FROM nodes"):
        return
    runs, left_out = chosen_or_key_runs(db, None, _MOST_RUNS)
    # Where no kernel was traced, no device is the main one.
    where = "(is_main OR cause = 'unknown')" if _has_untraced_run(db) else "is_main"
    title, keys = "Where the wall clock went", "device"
    if has_several_runs(db):
        title, keys = f"{title} in the steady steps", "run, device"
        where += " AND is_steady"
    if left_out:
        title += f" (of the runs, {KEY_RUNS_IN_WORDS})"
        where += f" AND {runs}"
    ((causes, is_all_steady),) = db.rows(fill(_PRESENT, where=where))
    if not causes:
        return
    shares = ",\n       ".join(_SHARE.format(cause) for cause in chart.COLOURS if cause in causes)
    yield table(db, title, _SHARES, keys=keys if is_all_steady else f"{keys}, {_STEPS}", shares=shares, where=where)
    if full:
        is_stepwise = not has_several_runs(db) and _has_several_steps(db, None)
        yield drawn(chart.step_breakdown, db, None, None) if is_stepwise else drawn(chart.utilisation, db, None)


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    if has_several_runs(db) and _has_several_steps(db, run):
        yield drawn(chart.step_breakdown, db, run, None)


def _has_untraced_run(db: Engine) -> bool:
    return db.has("SELECT run FROM step_breakdown GROUP BY run HAVING NOT bool_or(is_main)")


def _has_several_steps(db: Engine, run: str | None) -> bool:
    query = """
        SELECT 1 FROM step_breakdown WHERE $run IS NULL OR run = $run
        GROUP BY device HAVING count(DISTINCT step_id) > 1"""
    return db.has(query, {"run": run})


def _caveats(db: Engine) -> Iterator[str]:
    if not has_several_accelerators(db) or not (apart := db.records(_FAR_APART)):
        return
    step = apart[0]
    spans = [
        f"{own['device']} for {duration(own['span_ns'])} from {duration(own['after_ns'])} on" for own in step["devices"]
    ]
    which = "the profile" if step["is_outside"] else f"step_id {step['step_id']}"
    listed = ", ".join(spans if len(spans) <= _MOST_DEVICES else [*spans[:_MOST_DEVICES], "..."])
    others = f" The same goes for {counted(len(apart) - 1, 'more step')}." if len(apart) > 1 else ""
    yield (
        f"In {which} of {step['run']}, the devices work far apart: {listed}. So its {duration(step['span_ns'])} and"
        f" their idle time say little of the model.{others} `device_activity` has each device's own span."
    )


ANALYSIS = Analysis(
    "waits",
    "Wall clock",
    sql_beside(__file__),
    listed=("step_breakdown",),
    blocks=_blocks,
    run_blocks=_run_blocks,
    caveats=_caveats,
    findings=_findings,
)
