"""This analysis shows how a model's step time moves from run to run."""

from collections.abc import Iterator, Sequence

from tfstats_arrow.answers.analyses.analysis import Analysis, Stakes
from tfstats_arrow.answers.analyses.trend import chart, closer_look
from tfstats_arrow.answers.blocks.hparams import listed, shortened, varying
from tfstats_arrow.answers.blocks.model import Block, Finding, Notes, ShownTable, table_of
from tfstats_arrow.answers.blocks.queries import equals, one_of, python_over
from tfstats_arrow.answers.blocks.units import amount, at_most, counted, duration
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views.hparams import hparams_by_run
from tfstats_arrow.views.moved_lines import Line
from tfstats_arrow.views.trend import slow_runs
from tfstats_arrow.views.trend_levels import FEWEST_VALUES

_TREND = "FROM shared_run_trend"
_COMPARE = "Compare the two with `tfstats diff`, to see what changed."
_CODE = python_over(
    "SELECT run, wall_ns, final_loss, verdict, change_share, name, labels FROM trend WHERE change_ns <> 0",
    trend="db.trend()",
)
_MOST_SETTINGS = 4
_HIGH_NOISE = 0.1
_ABOUT_ALL = 1.3  # of a change. That is between medians of runs, and a part's between their means.


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    runs = _with_hparams(db, db.records(_TREND))
    if any(run["series"] for run in runs) and not _is_sweep(db, runs):
        if full:
            yield chart.trend(db)
        yield _departures(runs, 20 if full else 6)
        if full:
            yield from closer_look.blocks(db, runs)


def on_screen(db: Engine, trend: list[Record], *, every_run: bool) -> list[Block]:
    """Return what `tfstats trend` prints, for the rows of `Database.trend`. Without `every_run`, it lists only changes.

    Runs without steps, such as a Keras run's validation and checkpoints, are left out where there are others.
    """
    known = _with_hparams(db, trend)
    runs = [run for run in known if run["num_steps"]] or known
    changes = [text for _, text in _changes_in_words(runs)]
    notes = list(_tally(runs))
    if len(runs) < len(known):
        notes.append(f"Not listed: {counted(len(known) - len(runs), 'run')} without steps.")
    if not every_run:
        return [Notes("Trend", [*notes, *reversed(changes)]), _departures(runs, len(runs))]
    return [
        _listing("Runs, in order of time", runs, len(runs)),
        Notes("In short", changes + notes, len(changes + notes)),
    ]


def _departures(runs: Sequence[Record], limit: int) -> ShownTable:
    departures = sorted(
        (run for run in reversed(runs) if run["change_ns"]), key=lambda run: run["verdict"] == "outlier"
    )
    return _listing("Changes between runs, the latest first, and then outliers", departures, limit)


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    """Yield each slowdown between runs that still holds, and among few runs the slow one. An outlier is no finding."""
    runs = _with_hparams(db, db.records(_TREND))
    for run, text in [] if _is_sweep(db, runs) else _changes_in_words(runs):
        if run["change_ns"] > 0 and not run["undone_run"]:
            query = f"FROM run_changes WHERE {equals('run', run['run'])}"
            stake = run["change_share"] / (1 + run["change_share"]), run["change_ns"] * run["num_steps"]
            place = {key: run[key] for key in Line._fields}
            yield Finding(run["run"], "trend", text, query, *stake, remedy=_COMPARE, **place)
    if _has_own_settings(runs) and sum(bool(run["num_steps"]) for run in runs) > 2:
        return  # a sweep's table of trials has their step times
    for slow, like in slow_runs(db):
        ns, like_ns = slow["median_step_ns"], like["median_step_ns"]
        text = f"A step takes {duration(ns)} in {slow['run']}, against {duration(like_ns)} in {like['run']}."
        query = f"SELECT run, median_step_ns FROM runs WHERE {one_of('run', [slow['run'], like['run']])}"
        stake = 1 - like_ns / ns, (ns - like_ns) * slow["num_steps"]
        yield Finding(slow["run"], "slow_run", f"{text} They run mostly the same ops.", query, *stake, remedy=_COMPARE)


def _is_sweep(db: Engine, runs: Sequence[Record]) -> bool:
    """Return True for logs without profiles that are meant to differ in speed."""
    return _has_own_settings(runs) and not db.has("FROM steps")


def _has_own_settings(runs: Sequence[Record]) -> bool:
    settings = [tuple(run["hparams"].items()) for run in runs if run["num_steps"]]
    return 2 * len(set(settings)) > len(settings) > 1


def _with_hparams(db: Engine, runs: list[Record]) -> list[Record]:
    """Return the runs, each with those of its hyperparameters that are not the same in all."""
    known = hparams_by_run(db) if len(runs) > 1 else {}
    hparams = {run["run"]: known[run["run"]] for run in runs if run["num_steps"] and run["run"] in known}
    names = varying(hparams.values())
    return [run | {"hparams": shortened(hparams.get(run["run"], {}), names)} for run in runs]


def _listing(title: str, runs: Sequence[Record], limit: int) -> ShownTable:
    records = [
        {
            "run": run["run"],
            "started": chart.started(run),
            "mean_step_ns": run["wall_ns"],
            "loss_value": run["final_loss"],
            "verdict": run["verdict"],
            "change": amount(f"{run['change_share']:+.1%}", run["change_share"]) if run["change_ns"] else None,
            "explained by": run["name"],
            "labels": listed(run["labels"], run["labels"]) or None,
            "hparams": listed(run["hparams"], run["hparams"]) or None,
        }
        for run in runs
    ]
    return table_of(title, records, _CODE, limit=limit, backs=["trend"])


def _changes_in_words(runs: Sequence[Record]) -> Iterator[tuple[Record, str]]:
    """Yield each lasting change, and any latest run that strays, with its text."""
    settings = {run["run"]: run["hparams"] | shortened(run["labels"], run["labels"]) for run in runs}
    losses = {run["run"]: run["final_loss"] for run in runs}
    for run in runs:
        if run["verdict"] == "outlier" or not (run["change_ns"] and run["previous_run"]):
            continue
        after_ns = run["wall_ns"] if run["verdict"] == "unknown" else run["level_ns"]
        how = f"{abs(run['change_share']):.0%} {'more' if run['change_ns'] > 0 else 'less'} time"
        how += f": {duration(after_ns)} against {duration(after_ns - run['change_ns'])}"
        how += f", where runs vary by {run['noise_share']:.1%}"
        if run["verdict"] == "unknown":
            text = f"In {run['run']} a step takes {how}. {_culprit(run)} Only later runs can tell if it lasts."
        elif undone := run["undone_run"]:
            text = (
                f"From {run['run']} on, a step took {how}. {_culprit(run)} From {undone} on, it was as fast as before."
            )
        else:
            text = f"From {run['run']} on, a step takes {how}. {_culprit(run)}"
        changed = _changed_settings(settings[run["previous_run"]], settings[run["run"]])
        if None not in (before := losses[run["previous_run"]], run["final_loss"]):
            text += f" Its loss ends at {run['final_loss']:.3g}, against {before:.3g}."
        yield run, f"{text} The run to compare it with is {run['previous_run']}{changed}."


def _culprit(run: Record) -> str:
    """Return the sentences on what explains a change."""
    if run["name"]:
        detail = f" ({run['detail']})" if run["detail"] else ""
        own, whole = run["explained_share"] * abs(run["change_ns"]), abs(run["change_ns"])
        text = f"Of that, {run['name']} explains {duration(own)}{detail}."
        if own > _ABOUT_ALL * whole:
            text = f"{run['name']} moved by {duration(own)}{detail}, and other parts the opposite way."
        elif own > whole:
            text = f"{run['name']} explains all of that{detail}."
    elif run["candidates"]:
        text = f"No part stands out from its own noise. The candidates are {', '.join(run['candidates'])}."
    else:
        return str(run["explanation"] or "No one part explains it.")
    return f"{text} {run['explanation']}" if run["explanation"] else text


def _changed_settings(before: dict[str, str], after: dict[str, str]) -> str:
    changed = [
        f"{key} went from {before[key]} to {value}" if key in before else f"{key} is {value}"
        for key, value in after.items()
        if before.get(key) != value
    ]
    return f" ({', '.join(at_most(_MOST_SETTINGS, changed))})" if changed else ""


def _tally(runs: Sequence[Record]) -> Iterator[str]:
    judged = [run for run in runs if run["series"]]
    if judged:
        changes = sum(run["verdict"] in ("worse", "better") for run in judged)
        outliers = sum(run["verdict"] == "outlier" for run in judged)
        series = len({run["series"] for run in judged})
        among = counted(len(judged), "run") + (f" of {series} separate series" if series > 1 else "")
        yield f"{counted(changes, 'lasting change')} and {counted(outliers, 'outlier')} in {among}."
        noisiest = max(judged, key=lambda run: run["noise_share"])
        if noisiest["noise_share"] >= _HIGH_NOISE:
            which = f"The runs like {noisiest['series']}" if series > 1 else "The runs"
            yield (
                f"{which} vary by {noisiest['noise_share']:.0%}, so even a large change can pass as the same."
                " `tfstats diff` compares two."
            )
    if len(judged) < len(runs):
        yield (
            f"{counted(len(runs) - len(judged), 'run')} cannot be judged: that takes {FEWEST_VALUES} runs with step"
            " times and mostly the same nodes, or tags. `tfstats diff` compares two."
        )


ANALYSIS = Analysis("trend", "Trend", listed=("run_changes",), spans_runs=True, blocks=_blocks, findings=_findings)
