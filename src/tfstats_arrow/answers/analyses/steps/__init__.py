"""This analysis shows how long steps take, and finds slow steps, drift and stragglers."""

from collections.abc import Iterator

from tfstats_arrow.answers.analyses.analysis import Analysis, Stakes
from tfstats_arrow.answers.analyses.steps.chart import step_times
from tfstats_arrow.answers.blocks.model import Block, Finding, drawn
from tfstats_arrow.answers.blocks.queries import literal
from tfstats_arrow.answers.blocks.units import counted, duration, sentence
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice
from tfstats_arrow.views.waiting import CAUSE_WORDS

# The first step is expected to be slow, and one that compiles has a finding of its own.
_SLOW_STEPS = """
    SELECT run, count(*), sum(excess_ns),
           unnest(arg_max({'id': step_id, 'step': step, 'ns': dur_ns, 'usual': typical_ns}, excess_ns))
    FROM step_times WHERE is_slow AND position > 1 AND step_id NOT IN (SELECT step_id FROM steps WHERE compiles)
    GROUP BY run"""
# For each slow step, the cause whose time is furthest above the median of its series.
_CAUSES = """
    WITH timed AS (
        SELECT step_id, series, device, cause, b.dur_ns
        FROM (FROM step_breakdown WHERE is_main) b JOIN shared_series USING (step_id)),
    filled AS (
        SELECT step_id, device, cause, coalesce(dur_ns, 0) AS ns,
               ns - median(ns) OVER (PARTITION BY series, device, cause) AS excess_ns
        FROM (SELECT DISTINCT series, step_id, device FROM timed)
        JOIN (SELECT DISTINCT series, cause FROM timed) USING (series)
        LEFT JOIN timed USING (series, step_id, device, cause))
    SELECT step_id, arg_max(cause, (excess_ns, cause)), max(excess_ns) FROM filled
    WHERE list_contains($steps, step_id) GROUP BY step_id"""
_CULPRITS = """
    SELECT step_id, arg_max(name, excess_ns), max(excess_ns) FROM step_excess
    WHERE list_contains($steps, step_id) AND excess_share >= 0.2
        AND (step_id, name) NOT IN (SELECT (step_id, name) FROM nodes SEMI JOIN shared_pipeline_nodes USING (node_id))
    GROUP BY step_id"""
_LEAST_NAMED_SHARE = 0.2  # of a step's excess
_DRIFT = """
    SELECT run, series_id, num_steps, early_ns, late_ns, growth_ns FROM step_drift
    WHERE is_drifting AND growth_ns > 0"""
_DRIFTERS = """
    SELECT series_id, arg_max(name, growth_ns), arg_max(per_step_ns, growth_ns)
    FROM node_drift WHERE is_drifting AND growth_ns > 0 GROUP BY series_id"""
_HAS_PEERS = """
    SELECT run FROM devices JOIN steps USING (step_id)
    GROUP BY run, job HAVING count(DISTINCT (host, replica, task)) > 1"""
_STRAGGLERS = "SELECT run, worker, num_steps, work_ns, peers_ns FROM worker_times WHERE is_straggler"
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
    slow = [(run, count, ns, *worst) for run, count, ns, *worst in db.rows(_SLOW_STEPS) if stakes.matters(run, ns)]
    if not slow:
        return
    chosen = {"steps": [step_id for _, _, _, step_id, *_ in slow]}
    causes = {step_id: (cause, ns) for step_id, cause, ns in db.rows(_CAUSES, chosen)}
    culprits = {step_id: f"; {name} adds {duration(ns)}" for step_id, name, ns in db.rows(_CULPRITS, chosen)}
    for run, count, excess, step_id, number, ns, usual in slow:
        cause, added_ns = causes.get(step_id, ("unknown", 0))
        if cause not in ("compute", "unknown") and added_ns >= _LEAST_NAMED_SHARE * (ns - usual):
            blame = f"; {CAUSE_WORDS[cause]} adds {duration(added_ns)}"
            query = f"FROM step_breakdown WHERE step_id = {step_id} AND is_main ORDER BY dur_ns DESC"
        else:
            blame = culprits.get(step_id, "")
            query = f"FROM step_excess WHERE step_id = {step_id} ORDER BY excess_ns DESC"
        which = "The slowest" if number is None else f"Step {number}"
        text = (
            f"{counted(count, 'slow step')}. {which} takes {duration(ns)} against the usual {duration(usual)}{blame}."
        )
        yield from stakes.finding(run, "slow_steps", excess, text, query)


def _drift(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    if not (rising := db.rows(_DRIFT)):
        return
    culprits = {series: f"; {name} gains {duration(ns)} a step" for series, name, ns in db.rows(_DRIFTERS)}
    for run, series, steps, early, late, growth in rising:
        evidence = f"from {duration(early)} in the first third to {duration(late)} in the last"
        text = f"Steps slow down, {evidence}{culprits.get(series, '')}."
        query = f"FROM node_drift WHERE run = {literal(run)}"
        yield from stakes.finding(run, "drift", growth * steps / 2, text, query)


def _stragglers(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    for run, worker, steps, work, peers in db.rows(_STRAGGLERS):
        text = f"{worker} lags: it works {duration(work)} a step, against {duration(peers)} for its peers."
        query = f"FROM worker_times WHERE run = {literal(run)}"
        yield from stakes.finding(run, "straggler", (work - peers) * steps, text, query)


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if full and db.has("FROM shared_run_times WHERE num_steps > 1"):
        yield drawn(step_times, db, None)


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
    caveats=_caveats,
    findings=_findings,
)
