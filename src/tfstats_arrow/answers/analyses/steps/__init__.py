"""This analysis shows how long steps take, and finds slow steps, drift and stragglers."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Stakes
from tfstats_arrow.answers.analyses.steps.chart import step_times
from tfstats_arrow.answers.blocks.model import Answer, Block, Finding, drawn, table
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.answers.blocks.units import counted, duration, sentence
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

# The first step is expected to be slow, and one that compiles has a finding of its own.
_IS_SLOW = "is_slow AND is_counted AND position > 1"
_LOST = "count(*) OVER own AS slow_steps, sum(excess_ns) OVER own AS lost_ns"
_SLOW_STEPS = f"""
    SELECT run, {_LOST}, step_id, step, dur_ns, typical_ns FROM step_times WHERE {_IS_SLOW}
    WINDOW own AS (PARTITION BY run) QUALIFY row_number() OVER (own ORDER BY excess_ns DESC, step_id) = 1"""
# A node that XLA compiled does the same work each time, so only the machine can make it slower.
_COMPILED = "SELECT name FROM nodes SEMI JOIN compiled_ops USING (node_id) WHERE run = $run"
# The node that accounts for half of the excess in the most slow steps.
_CULPRIT = f"""
    SELECT name, count(*) AS steps FROM step_excess WHERE run = $run AND is_slow AND excess_share >= 0.5
        AND name NOT IN ({_COMPILED})
    GROUP BY name HAVING 2 * sum(excess_ns) >= $lost ORDER BY steps DESC, name LIMIT 1"""
# A program that a step runs and most others do not, though they run one of the same name.
_OTHER_SHAPES = """
    WITH ran AS (
        SELECT p.name, program_id, list(DISTINCT step_id) AS steps
        FROM nodes JOIN op_instructions USING (node_id) JOIN hlo_programs p USING (program_id)
        WHERE p.run = $run GROUP BY ALL)
    SELECT name FROM ran
    QUALIFY list_contains(steps, $step_id) AND 2 * len(steps) < max(len(steps)) OVER (PARTITION BY name)
    ORDER BY name"""
_LEAST_ODD_SHARE = 0.4  # of a run's time, for slow steps that have no cause in common, as on a busy machine
# A line through a sudden jump begins below any step, so no more is lost than what the steps take over the fastest.
_DRIFT = """
    SELECT run, series_id, early_ns, late_ns, least(growth_ns * num_steps // 2, over_fastest_ns) FROM step_drift
    JOIN (SELECT series AS series_id, (sum(dur_ns) - count(dur_ns) * min(dur_ns))::BIGINT AS over_fastest_ns
          FROM shared_series GROUP BY series) USING (series_id)
    WHERE is_drifting AND growth_ns > 0"""
_DRIFTER = """
    SELECT name FROM node_drift WHERE series_id = ? AND is_drifting AND growth_ns > 0 ORDER BY growth_ns DESC, name"""
_FOR_OTHER_SHAPES = "Sort or bucket the examples by size, or limit the largest."
_FOR_SLOW_STEPS = "Look at what else ran on the machine then. The view `wall_clock` has those steps' parts."
_FOR_DRIFT = "Look for something that grows with each step, such as a list, a graph or an input."
_FOR_STRAGGLERS = "Check that worker's machine, and its share of the data."
_HAS_PEERS = """
    SELECT run FROM devices JOIN steps USING (step_id)
    GROUP BY run, job HAVING count(DISTINCT (host, replica, task)) > 1"""
_STRAGGLERS = "SELECT run, worker, num_steps, work_ns, peers_ns FROM worker_times WHERE is_straggler"
_WORKERS = "SELECT worker, num_steps AS steps, work_ns, peers_ns FROM worker_times WHERE {where}"
_OUTSIDE_SHARE = """
    SELECT sum(o.dur_ns) FILTER (c.step_id IS NULL) / nullif(sum(o.dur_ns), 0)
    FROM ops o LEFT JOIN shared_whole_steps c USING (step_id) WHERE is_outside IS NOT true"""
_LEAST_CAVEAT_SHARE = 0.05


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    """Yield the slow steps, drift and stragglers.

    A view takes longer to plan than a small trace takes to read, so each rule runs only if it has its facts.
    """
    most_steps = db.value("SELECT max(steps) FROM (SELECT count(*) AS steps FROM steps GROUP BY run)") or 0
    if most_steps >= 5:
        yield from _slow_steps(db, stakes)
    if most_steps >= 12:
        yield from _drift(db, stakes)
    if db.has(_HAS_PEERS):
        yield from _stragglers(db, stakes)


def _slow_steps(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    for run, count, lost, step_id, number, ns, usual in db.rows(_SLOW_STEPS):
        if not (share := stakes.share(run, lost)) or stakes.is_explained(run, lost):
            continue
        which = "The slowest" if number is None else f"Step {number}"
        text = f"{duration(lost)} is lost in {counted(count, 'slow step')}."
        text += f" {which} takes {duration(ns)} against the usual {duration(usual)}."
        remedy, has_cause = _FOR_SLOW_STEPS, False
        if program := db.value(_OTHER_SHAPES, {"run": run, "step_id": step_id}):
            text, remedy, has_cause = f"{text} It runs {program} on other shapes.", _FOR_OTHER_SHAPES, True
        elif culprits := db.rows(_CULPRIT, {"run": run, "lost": lost}):
            text, has_cause = f"{text} Most of that is in {culprits[0][0]}.", culprits[0][1] > 1
        if has_cause or share >= _LEAST_ODD_SHARE:
            query = f"SELECT *, {_LOST} FROM step_times WHERE {equals('run', run)} AND {_IS_SLOW} WINDOW own AS ()"
            yield Finding(run, "slow_steps", text, query, share, lost, remedy=remedy)


def _drift(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    for run, series, early, late, lost in db.rows(_DRIFT):
        if share := stakes.share(run, lost):
            text = f"Steps slow down, from {duration(early)} in the first third to {duration(late)} in the last."
            name = db.value(_DRIFTER, [series])
            if share < _LEAST_ODD_SHARE and db.has(
                f"FROM ({_COMPILED}) WHERE name = $name", {"run": run, "name": name}
            ):
                continue
            if name:
                text += f" The node that grows most is {name}."
            query = f"FROM step_drift WHERE {equals('run', run)}"
            yield Finding(run, "drift", text, query, share, lost, remedy=_FOR_DRIFT)


def _stragglers(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    for run, worker, steps, work, peers in db.rows(_STRAGGLERS):
        if stakes.bottlenecks("collective") and db.has("FROM device_lags WHERE run = ? AND is_straggler", [run]):
            continue  # the finding from the waits in its collectives says more
        if share := stakes.share(run, lost := (work - peers) * steps):
            text = f"{worker} lags: it works {duration(work)} a step, against {duration(peers)} for its peers."
            query = f"FROM worker_times WHERE {equals('run', run)}"
            yield Finding(run, "straggler", text, query, share, lost, remedy=_FOR_STRAGGLERS)


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if full and db.has("FROM shared_run_times WHERE num_steps > 1"):
        yield drawn(step_times, db, None)


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    query = "SELECT num_steps, median_step_ns FROM shared_run_times WHERE run = ? AND median_step_ns IS NOT NULL"
    for steps, ns in db.rows(query, [run]):
        yield Answer("median step" if steps > 1 else "step time", duration(ns))
    if db.has(_HAS_PEERS):
        yield replace(
            table(db, "Each worker's work in a step", _WORKERS, where=equals("run", run)), backs=["straggler"]
        )


def _caveats(db: Engine) -> Iterator[str]:
    if not db.has("FROM steps WHERE is_outside"):
        return
    unmarked = db.rows("SELECT DISTINCT run FROM shared_counted_steps WHERE is_outside ORDER BY run")
    if unmarked:
        how = advice.STEPS.how(db, unmarked[0][0] if len(unmarked) == 1 else None)
        yield f"A profile marks no steps, so it has no step times. {how}"
    share = db.value(_OUTSIDE_SHARE) or 0
    if share >= _LEAST_CAVEAT_SHARE:
        yield f"{share:.1%} of the ops' time lies outside every step. It is in the totals, but in no step time."
    if share > 1 / 2:
        yield sentence(advice.WAITING.explained(db))


ANALYSIS = Analysis(
    "steps",
    "Time",
    sql_beside(__file__),
    listed=("step_times", "step_excess", "step_drift", "node_drift"),
    blocks=_blocks,
    run_blocks=_run_blocks,
    caveats=_caveats,
    findings=_findings,
)
