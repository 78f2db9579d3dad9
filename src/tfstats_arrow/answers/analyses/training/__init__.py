"""This analysis shows how the training went: its scalars and hyperparameters, and where a NaN began."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Flaw, Need, Stakes
from tfstats_arrow.answers.analyses.training import chart, nans, progress
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.hparams import listed, varying
from tfstats_arrow.answers.blocks.model import Alarm, Answer, Block, Finding, ShownTable, table
from tfstats_arrow.answers.blocks.queries import equals, fill, one_of
from tfstats_arrow.answers.blocks.units import counted, duration
from tfstats_arrow.decode.files.listing import natural_order
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.store.runs import unnumbered
from tfstats_arrow.views import advice
from tfstats_arrow.views.checkpoints import may_read_values
from tfstats_arrow.views.curves import validations
from tfstats_arrow.views.hparams import Hparams, hparams_by_run
from tfstats_arrow.views.logs import records_of

_ROWS = 8
# The first tag of every run comes before the second of any, and late runs before early ones.
_MAIN = """
    SELECT run, tag, count(*) OVER () FROM shared_ranked_tags
    ORDER BY rank, max(ended_ns) OVER (PARTITION BY run) DESC, run LIMIT {limit}"""
_PATH = "SELECT path FROM sources WHERE source_id = ?"
_SPEEDS = """
    SELECT run, num_steps AS steps, median_step_ns, total_ns, nullif(restart_ns, 0) AS restarts_ns,
           nullif(stall_ns, 0) AS stalls_ns, nullif(slowdown_ns, 0) AS slowdown_ns, useful_share
    FROM log_speeds ORDER BY useful_share, run"""
_MAIN_CURVE = """
    SELECT run, tag, initial_value, final_value, last_step FROM scalar_series JOIN shared_ranked_tags r USING (run, tag)
    WHERE has_steps AND isfinite(final_value) ORDER BY rank, r.num_values DESC, run LIMIT 1"""
_SERIES = """
    SELECT run, tag, last_step, initial_value, final_value, min_value, max_value, nan_step,
           nullif(num_superseded, 0) AS superseded
    FROM scalar_series WHERE {where}"""
_HPARAMS = "SELECT min(run) AS run, count(*) - 1 AS runs_alike, hparams FROM runs GROUP BY hparams ORDER BY run"
_WHOSE_STEPS = "These are the steps that the log counts, which under Keras can be epochs."
_RESTARTS = "SELECT run, from_step, to_step, lost_ns, paused_ns, redone_ns FROM restarts"
_REPEATS = """
    WITH repeated AS (
        SELECT run, step FROM steps
        LEFT JOIN (SELECT step_id, min(host) AS host FROM devices GROUP BY step_id) USING (step_id)
        WHERE step IS NOT NULL AND dur_ns IS NOT NULL AND NOT is_outside
          AND source_id IN (SELECT source_id FROM sources WHERE format IN ('events', 'xspace'))
        GROUP BY run, host, tag, step HAVING count(DISTINCT source_id) > 1)
    SELECT run, count(DISTINCT step), min(step), count(*) OVER () FROM repeated GROUP BY run ORDER BY run LIMIT 1"""


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if db.has("FROM scalars"):
        if full:
            yield chart.curves(db)
        yield _all_scalars(db) if full else _main_scalars(db, _ROWS)
        speeds = table(db, "Speed, by the log", _SPEEDS, limit=_ROWS // 2)
        yield replace(speeds, note=_WHOSE_STEPS if full else "", backs=["slowdown", "stalls"])
        if full:
            yield replace(table(db, "Restarts", _RESTARTS), backs=["restart"])
            if speeds.rows and not db.has("FROM nodes") and not _is_of_several_trainings(speeds):
                yield Answer(
                    "median step, as the log counts them", duration(max(speeds.rows, key=lambda row: row[1])[2])
                )
    if hparams := hparams_by_run(db):
        yield _hparams(hparams, _ROWS)
    # A report reads checkpoints that are too large for the findings.
    if full and may_read_values(db, full=True) and not may_read_values(db, full=False):
        yield from (Alarm("NaN", f"{story.run}: {story.text}", story.query) for story in nans.of_checkpoints(db))


def _is_of_several_trainings(speeds: ShownTable) -> bool:
    runs = [run for run, *_ in speeds.rows]
    return len(runs) - len(validations(runs)) > 1


def _all_scalars(db: Engine) -> ShownTable:
    """Return a row for each curve: those that are not finite, and then the main tags first."""
    found = table(db, "Scalars", _SERIES, where="true")
    ranks = {tag: rank for rank, tag in enumerate(chart.main_tags(db, len(found.rows)))}
    nan_step = found.columns.index("nan_step")
    return replace(
        found, rows=sorted(found.rows, key=lambda row: (row[nan_step] is None, ranks[row[1]], natural_order(row[0])))
    )


def _main_scalars(db: Engine, limit: int) -> ShownTable:
    main = db.rows(fill(_MAIN, limit=limit))
    runs, tags, (count, *_) = zip(*main, strict=True)
    pairs = " OR ".join(f"{equals('run', run)} AND {equals('tag', tag)}" for run, tag, _ in main)
    title = "Scalars" if count <= limit else f"Main scalars ({limit} of {count:,}; see `scalar_series`)"
    # The first two conditions add nothing, but they reach a dataset's files.
    where = f"{one_of('run', runs)} AND {one_of('tag', tags)}\n    AND ({pairs})"
    found = table(db, title, _SERIES, limit=limit, where=where)
    ranks = {(run, tag): rank for rank, (run, tag, _) in enumerate(main)}
    return replace(found, rows=sorted(found.rows, key=lambda row: (natural_order(row[0]), ranks[row[0], row[1]])))


def _hparams(by_run: dict[str, Hparams], limit: int) -> ShownTable:
    """Return the table of hyperparameters. Runs with the same ones, such as a Keras folder and its two, share a row."""
    names = varying(by_run.values())
    title = "Hyperparameters that differ" if names else "Hyperparameters"
    alike: dict[str, list[str]] = {}
    for run in sorted(by_run, key=natural_order):
        alike.setdefault(listed(by_run[run], names or by_run[run]), []).append(run)
    rows = [[runs[0], len(runs) - 1 or None, text] for text, runs in alike.items()]
    return ShownTable(title, ["run", "runs_alike", "hparams"], rows, _HPARAMS, limit=limit)


def _caveats(db: Engine) -> Iterator[str]:
    yield from progress.caveats(db)
    if db.has("SELECT 1 FROM sources WHERE format IN ('events', 'xspace') GROUP BY run, format HAVING count(*) > 1"):
        for run, steps, first, runs in db.rows(_REPEATS):
            others = f" The same goes for {counted(runs - 1, 'more run')}." if runs > 1 else ""
            yield (
                f"In {run}, several files have a trace of the same step, as after a restart: {counted(steps, 'step')},"
                f" from step {first} on. Each trace counts as a step of its own.{others}"
            )


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    stories = list(nans.of_scalars(db))
    if may_read_values(db, full=False):
        stories += nans.of_checkpoints(db)
    remedy = "Go back to the last sound checkpoint, and look at the inputs and the learning rate from there on."
    yield from (Finding(each.run, "nan", each.text, each.query, 1, remedy=remedy) for each in stories if each.is_harm)
    yield from progress.findings(db)


def verdict(db: Engine) -> str | None:
    """Return the verdict on logs that have no findings, or None if they have no curve."""
    if not db.has("FROM scalars") or not (curves := db.rows(_MAIN_CURVE)):
        return None
    run, tag, first, last, step = curves[0]
    speeds = [speed["median_step_ns"] for speed in records_of("log_speeds", db) if speed["run"] == run]
    pace = "".join(f", at {duration(ns)} a step" for ns in speeds)
    return f"Nothing stands out in the log. {short(tag, 60)} went from {first:.4g} to {last:.4g} by step {step}{pace}."


def _flaws(db: Engine) -> Iterator[Flaw]:
    for story in (*nans.of_scalars(db), *nans.of_checkpoints(db)):
        severity, kind = ("damage", "nan") if story.is_harm else ("note", "not_finite")
        # Runs from one folder, such as `train` and `train~2`, can have the same paths.
        is_ambiguous = db.has("FROM sources WHERE starts_with(run, ? || '~')", [unnumbered(story.run)])
        yield Flaw(
            severity, kind, story.path, None, f"In the run {story.run}: {story.text}" if is_ambiguous else story.text
        )
    for event in records_of("events", db):
        severity, kind = ("damage", "divergence") if event["kind"] == "blow_up" else ("note", event["kind"])
        yield Flaw(severity, kind, db.value(_PATH, [event["source_id"]]), None, progress.told(event))
    for _, source_id, text in progress.abandoned(db):
        yield Flaw("note", "not_finite", db.value(_PATH, [source_id]), None, text)


ANALYSIS = Analysis(
    "training",
    "Training",
    listed=("scalar_series", "restarts", "log_speeds"),
    needs=(Need("How the training went", "logged value", "SELECT step FROM scalars", advice.SCALARS, applies=None),),
    examples=(Example("scalars", "tfs.plot.scalars(db)", "the loss, or another scalar, in each run"),),
    blocks=_blocks,
    caveats=_caveats,
    findings=_findings,
    flaws=_flaws,
)
