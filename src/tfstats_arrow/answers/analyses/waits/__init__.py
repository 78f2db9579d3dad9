"""This analysis shows where the wall clock goes: when devices are idle, and what they wait for."""

from collections.abc import Iterator
from typing import Any

from tfstats_arrow.answers.analyses.analysis import Analysis
from tfstats_arrow.answers.analyses.waits import chart
from tfstats_arrow.answers.blocks.key_runs import KEY_RUNS_IN_WORDS, chosen_or_key_runs
from tfstats_arrow.answers.blocks.model import Answer, Block, drawn, table
from tfstats_arrow.answers.blocks.queries import equals, fill, has_several_runs, one_of
from tfstats_arrow.answers.blocks.units import counted, duration
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine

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
_SEVERAL_ACCELERATORS = "SELECT 1 FROM devices WHERE role = 'stream' HAVING count(DISTINCT device) > 1"
_OWN_SPANS = """
    SELECT {run}device, sum(own_span_ns)::BIGINT AS own_span_ns, sum(busy_ns) / sum(own_span_ns) AS busy_share
    FROM device_activity WHERE {where} AND own_span_ns > 0 GROUP BY run, device ORDER BY run, device"""
_COMPUTING = """
    SELECT device, sum(if(cause = 'compute', dur_ns, 0)) / sum(dur_ns) FROM step_breakdown
    WHERE run = ? AND is_main AND is_steady GROUP BY device HAVING sum(if(cause = 'unknown', -dur_ns, dur_ns)) > 0"""
_MOST_DEVICES = 4


def _apart(db: Engine) -> tuple[str, str] | None:
    """Return the conditions that pick the steps whose devices work far apart, and those devices, if there are any."""
    if not db.has(_SEVERAL_ACCELERATORS) or not (rows := db.rows("SELECT step_id, device FROM shared_devices_apart")):
        return None
    step_ids, devices = zip(*rows, strict=True)
    return one_of("step_id", step_ids), one_of("device", devices)


def _range_of(rows: list[tuple[Any, ...]]) -> str:
    """Return a phrase such as `70% to 75%`, for the shares in the rows' last column."""
    shares = sorted(share for *_, share in rows)
    return " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares[0], shares[-1])))


def verdict(db: Engine) -> str | None:
    """Return the verdict on a run whose devices work far apart, or None for any other."""
    if not (apart := _apart(db)):
        return None
    busy = _range_of(db.rows(fill(_OWN_SPANS, run="", where=" AND ".join(apart))))
    return f"Each device is busy for {busy} of its own span. They work far apart, so the step's length says little."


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
    if apart := _apart(db):
        run = "run, " * has_several_runs(db)
        yield table(db, "How busy each device is in its own span", _OWN_SPANS, run=run, where=" AND ".join(apart))
        where += f" AND NOT {apart[0]}"
    ((causes, is_all_steady),) = db.rows(fill(_PRESENT, where=where))
    if not causes:
        return
    shares = ",\n       ".join(_SHARE.format(cause) for cause in chart.COLOURS if cause in causes)
    yield table(db, title, _SHARES, keys=keys if is_all_steady else f"{keys}, {_STEPS}", shares=shares, where=where)
    if full:
        is_stepwise = not has_several_runs(db) and _has_several_steps(db, None)
        yield drawn(chart.step_breakdown, db, None, None) if is_stepwise else drawn(chart.utilisation, db, None)


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    apart = _apart(db)
    if apart and (own := db.rows(fill(_OWN_SPANS, run="", where=" AND ".join([equals("run", run), *apart])))):
        yield Answer("busy, each device in its own span", _range_of(own))
    elif computing := db.rows(_COMPUTING, [run]):
        devices = f"{len(computing):,} devices compute" if len(computing) > 1 else f"{computing[0][0]} computes"
        yield Answer(f"of the steady time, {devices}", _range_of(computing))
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
    if not _apart(db):
        return
    apart = db.records(_FAR_APART)
    step = apart[0]
    spans = [
        f"{own['device']} for {duration(own['span_ns'])} from {duration(own['after_ns'])} on" for own in step["devices"]
    ]
    which = "" if step["is_outside"] else f" (step_id {step['step_id']})"
    listed = ", ".join(spans if len(spans) <= _MOST_DEVICES else [*spans[:_MOST_DEVICES], "..."])
    others = f" The same goes for {counted(len(apart) - 1, 'more step')}." if len(apart) > 1 else ""
    yield (
        f"In {step['run']}{which}, the devices work far apart: {listed}. So the {duration(step['span_ns'])} say"
        f" little of the model.{others}"
    )


ANALYSIS = Analysis(
    "waits",
    "Wall clock",
    sql_beside(__file__),
    listed=("step_breakdown",),
    reused=("device_activity",),
    opens_summary=True,
    blocks=_blocks,
    run_blocks=_run_blocks,
    caveats=_caveats,
)
