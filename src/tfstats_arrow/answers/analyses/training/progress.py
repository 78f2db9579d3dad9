"""This module words what a log shows besides a NaN: a loss that went wrong, and time that was lost."""

from collections.abc import Iterator
from itertools import groupby

from tfstats_arrow.answers.analyses.bottleneck import LEAST_SHARE
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.model import Finding
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.answers.blocks.units import at_most, counted, duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views.curves import validations
from tfstats_arrow.views.logs import records_of

_LEAST_SLOWDOWN, _LEAST_ODD_STALLS = 0.05, 0.3  # of a run's time
_LEAST_LOST_NS = 10e9  # to restarts, or to a hang
_MOST_NAMED = 3
_ABANDONED = """
    WITH replaced AS (FROM scalars WHERE is_superseded AND (NOT isfinite(value) OR (value = 0 AND shared_is_loss(tag))))
    SELECT run, arg_min(tag, (step, tag)), min(step), arg_min(isnan(value), (step, tag)), min(source_id) FROM replaced
    WHERE NOT isfinite(value)
        AND (shared_is_loss(tag) OR (shared_is_gradient(tag) AND run IN (SELECT run FROM replaced WHERE value = 0)))
    GROUP BY run ORDER BY run"""
_AS_OFTEN = """
    SELECT tag FROM shared_ranked_tags WHERE run = ? AND abs(num_values - ?) <= 1 ORDER BY rank LIMIT 1"""
GO_BACK = "Go back to a checkpoint from before it, with a lower learning rate or with clipped gradients."
_FOR_SPIKES = "Look at the batches and the gradient's norm there. Clipping the gradients keeps most spikes small."
_FOR_SLOWDOWNS = "Look at what changed then, on the machine or in the data, and profile a few steps of the slow part."
_FOR_STALLS = (
    "Look at what the loop does then, such as saving or evaluating, and do it less often or in the background."
)
_FOR_HANGS = "Look at what the machine, the storage and the other workers did then."
_FOR_PAUSES, _FOR_REDOING = "Restart the job sooner after it stops.", "Save checkpoints more often."
_FOR_ABANDONED = "Find out why before it happens again: look at the inputs and the learning rate of those steps."


def told(event: Record) -> str:
    """Return the sentence on a spike, a divergence or a blow-up."""
    tag, before, worst = short(event["tag"], 120), f"{event['before_value']:.4g}", f"{event['worst_value']:.4g}"
    if event["kind"] == "spike":
        others = f" It has {counted(event['num_spikes'] - 1, 'smaller spike')} too." if event["num_spikes"] > 1 else ""
        back = f"and is back at step {event['end_step']}"
        return f"{tag} spikes to {worst} at step {event['step']}, from {before}, {back}.{others}"
    verb = "blows up" if event["kind"] == "blow_up" else "diverges"
    return f"{tag} {verb} from step {event['step']} on, from {before} to {worst} at step {event['end_step']}."


def findings(db: Engine) -> Iterator[Finding]:
    events, all_speeds = records_of("events", db), records_of("log_speeds", db)
    echoes, repeated = (validations([row["run"] for row in rows]) for rows in (events, all_speeds))
    for event in events:
        if event["run"] not in echoes:
            query = (
                f"SELECT step, value FROM scalars WHERE {equals('run', event['run'])} AND {equals('tag', event['tag'])}"
                f" AND step BETWEEN {event['before_step']} AND {event['end_step']} AND NOT is_superseded ORDER BY step"
            )
            kind, share, remedy = ("spike", 0, _FOR_SPIKES) if event["kind"] == "spike" else ("divergence", 1, GO_BACK)
            yield Finding(event["run"], kind, told(event), query, share, remedy=remedy)
    speeds = {speed["run"]: speed for speed in all_speeds if speed["run"] not in repeated}
    for speed in speeds.values():
        yield from _of_speed(db, speed)
    for run, restarts in groupby(records_of("restarts", db), lambda restart: restart["run"]):
        if run in speeds and speeds[run]["restart_ns"] >= max(LEAST_SHARE * speeds[run]["total_ns"], _LEAST_LOST_NS):
            yield _of_restarts(speeds[run], list(restarts))
    for run, _, text in abandoned(db):
        query = f"FROM scalars WHERE {equals('run', run)} AND NOT isfinite(value) AND is_superseded"
        yield Finding(run, "restart", text, query, 1, reason="abandoned_nan", remedy=_FOR_ABANDONED)


def caveats(db: Engine) -> Iterator[str]:
    """Yield what the logs leave open, and how to log so that they tell."""
    logs = db.computed("shared_logs").select(["run", "unitless_tag"]).to_pylist() if db.has("FROM scalars") else []
    if unitless := [log for log in logs if log["unitless_tag"]]:
        yield (
            f"The speed of {', '.join(at_most(_MOST_NAMED, [log['run'] for log in unitless]))} is unknown:"
            f" {short(unitless[0]['unitless_tag'], 60)} names no unit, and the wall times do not confirm one."
            " End the tag with its unit, such as _s or _ms."
        )
    if runs := list(dict.fromkeys(file["run"] for file in records_of("shared_earlier_trainings", db))):
        yield (
            f"In {', '.join(at_most(_MOST_NAMED, runs))}, a job begins again from its first step. That can be another"
            " training, so no time counts as lost, and the speed and the best value are the latest job's. Give each"
            " training its own folder, or mark a restart with purge_step."
        )


def abandoned(db: Engine) -> Iterator[tuple[str, int, str]]:
    """Yield the run, the source and a sentence for each loss that broke in steps which were since done again."""
    for run, tag, step, is_nan, source_id in (
        db.rows(_ABANDONED) if db.has("FROM scalars WHERE NOT isfinite(value)") else []
    ):
        went = f"{short(tag, 120)} went {'NaN' if is_nan else 'infinite'} at step {step}"
        yield run, source_id, f"{went}, in steps that a restart has since replaced."


def _of_speed(db: Engine, speed: Record) -> Iterator[Finding]:
    def finding(kind: str, text: str, name: str, remedy: str) -> Finding:
        text += f" That costs {speed[f'{name}_share']:.0%} of the time, and {speed['useful_share']:.0%} was useful."
        query = f"FROM log_speeds WHERE {equals('run', speed['run'])}"
        return Finding(speed["run"], kind, text, query, speed[f"{name}_share"], speed[f"{name}_ns"], remedy=remedy)

    if speed["slowdown_share"] >= _LEAST_SLOWDOWN:
        until = "on" if speed["recovered_step"] is None else f"until step {speed['recovered_step']}"
        times = f"{duration(speed['after_ns'])}, against {duration(speed['before_ns'])} before"
        yield finding(
            "slowdown", f"From step {speed['slow_step']} {until}, a step takes {times}.", "slowdown", _FOR_SLOWDOWNS
        )
    least_share = LEAST_SHARE if speed["period_steps"] else _LEAST_ODD_STALLS
    if speed["num_stalls"] >= 3 and speed["stall_share"] >= least_share:
        often = f", every {counted(speed['period_steps'], 'step')}" if speed["period_steps"] else ""
        text = f"The run stalls {speed['num_stalls']:,} times{often}, for {duration(speed['stall_ns'])} in all."
        for (tag,) in db.rows(_AS_OFTEN, [speed["run"], speed["num_stalls"]]) if speed["period_steps"] else []:
            text += f" It logs {short(tag, 60)} as often."
        yield finding("stalls", text, "stall", _FOR_STALLS)
    elif speed["stall_step"] and speed["stall_share"] >= _LEAST_ODD_STALLS and speed["stall_ns"] >= _LEAST_LOST_NS:
        text = f"The run hangs for {duration(speed['stall_ns'])} in all, the longest before step {speed['stall_step']}."
        yield finding("stalls", text, "stall", _FOR_HANGS)


def _of_restarts(speed: Record, restarts: list[Record]) -> Finding:
    paused, redone = (sum(restart[key] or 0 for restart in restarts) for key in ("paused_ns", "redone_ns"))
    text = (
        f"{duration(paused + redone)} is lost to {counted(len(restarts), 'restart')}: {duration(paused)} between the"
        f" jobs, and {duration(redone)} in steps that were done again."
    )
    query = (
        "SELECT *, sum(lost_ns) OVER () AS all_lost_ns, sum(paused_ns) OVER () AS all_paused_ns,"
        f" sum(redone_ns) OVER () AS all_redone_ns FROM restarts WHERE {equals('run', speed['run'])}"
    )
    share, remedy = min(speed["restart_ns"] / speed["total_ns"], 1), _FOR_PAUSES if paused > redone else _FOR_REDOING
    return Finding(speed["run"], "restart", text, query, share, speed["restart_ns"], remedy=remedy)
