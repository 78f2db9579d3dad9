"""This module gives each run of a history a verdict on the mean wall clock of its steps."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.schema.table import FLOAT, INT, TEXT, TEXT_MAP, TEXTS
from tfstats_arrow.views.curves import validations
from tfstats_arrow.views.trend_culprits import Departure, explain
from tfstats_arrow.views.trend_levels import FEWEST_VALUES, fit
from tfstats_arrow.views.trend_series import in_order, series_of

LEAST_CHANGE = 0.03  # for a change that lasts, as in a diff
_LEAST_STRAY = 0.1  # for one run alone
_MUCH_SLOWER = 1.5  # times, for a run that has too few others for their noise to be known
_NEIGHBOURS = 5  # how many runs on each side give a part's usual time
SCHEMA = pa.schema(
    {
        "run": TEXT,
        "start_ns": INT,
        "median_step_ns": INT,
        "verdict": TEXT,
        "name": TEXT,
        "change_ns": INT,
        "change_share": FLOAT,
        "explained_share": FLOAT,
        "previous_run": TEXT,
        "level_ns": INT,
        "noise_share": FLOAT,
        "series": TEXT,
        "num_steps": INT,
        "labels": TEXT_MAP,
        "wall_ns": INT,
        "reason": TEXT,
        "function": TEXT,
        "source_file": TEXT,
        "source_line": INT,
        "detail": TEXT,
        "candidates": TEXTS,
        "explanation": TEXT,
        "undone_run": TEXT,
        "final_loss": FLOAT,
    }
)
_OF_LOGS = "That is by the logs' wall times; a profile would tell why."
_RUNS = "FROM shared_run_times LEFT JOIN _run_walls USING (run)"
_MEASURED = f"{_RUNS} LEFT JOIN _run_samples USING (run)"
_CHANGES = """
    SELECT run, verdict, previous_run, after_ns - change_ns AS before_ns, after_ns, change_share, noise_share, name,
           round(explained_share * abs(change_ns))::BIGINT AS explained_ns, undone_run
    FROM (SELECT *, if(verdict IN ('worse', 'better'), level_ns, wall_ns) AS after_ns FROM shared_run_trend)
    WHERE change_ns IS NOT NULL"""


def trend(db: Engine) -> pa.Table:
    """Return the table of `Database.trend`: a row for each run, in order of time."""
    may_be_history = db.has(f"SELECT 1 FROM sources HAVING count(DISTINCT run) >= {FEWEST_VALUES}")
    runs = in_order(_with_logs(db, db.records(_MEASURED if may_be_history and db.has("FROM steps") else _RUNS)))
    for run in runs:
        run["verdict"] = "unknown"
    departures = []
    for series in series_of(runs) if may_be_history else []:
        if len(series) >= FEWEST_VALUES:
            departures += judge(series)
    if profiled := [each for each in departures if not each.run.get("is_logged")]:
        explain(db, profiled)
    for departure in departures:
        if departure.run.get("is_logged"):
            departure.run["explanation"] = _OF_LOGS
    return pa.Table.from_pylist(runs, SCHEMA)


def _with_logs(db: Engine, runs: list[Record]) -> list[Record]:
    """Give each run without steps the speed that its log tells. Runs with mostly the same tags count as one model."""
    repeated = validations([run["run"] for run in runs])
    unprofiled = {run["run"]: run for run in runs if not run["num_steps"] and run["run"] not in repeated}
    if unprofiled and len(runs) > 1 and db.has("FROM scalars"):
        engine = db if len(unprofiled) == len(runs) else db.scoped(unprofiled)
        for log in engine.computed("shared_logs").select(["run", "hashes", "final_loss", "log_speeds"]).to_pylist():
            for speed in log.pop("log_speeds") if log["run"] in unprofiled else []:
                own = {key: speed[key] for key in ("start_ns", "num_steps", "median_step_ns", "error_ns")}
                unprofiled[log["run"]].update(log | own, wall_ns=speed["mean_step_ns"], is_logged=True)
    return runs


def changes(db: Engine) -> Iterator[pa.Table]:
    """Yield the rows of `run_changes`."""
    yield db.arrow(_CHANGES)


def slow_runs(db: Engine) -> Iterator[tuple[Record, Record]]:
    """Yield the slowest of each model's runs with the middle one of the others, if it is much slower than that.

    This is for models with too few runs for a trend.
    """
    if db.has("SELECT 1 FROM steps HAVING count(DISTINCT run) > 1"):
        unjudged = {
            run for (run,) in db.rows("SELECT run FROM shared_run_trend WHERE series IS NULL AND num_steps > 0")
        }
        measured = [run for run in db.records(_MEASURED) if run["run"] in unjudged] if len(unjudged) > 1 else []
        for series in series_of(in_order(measured)):
            *others, slowest = sorted(series, key=lambda run: run["median_step_ns"])
            if others and slowest["median_step_ns"] >= _MUCH_SLOWER * others[len(others) // 2]["median_step_ns"]:
                yield slowest, others[len(others) // 2]


def judge(series: Sequence[Record]) -> list[Departure]:
    """Set the verdict and its figures in each run of a series, and return the runs that depart from the usual."""
    times = np.array([run["wall_ns"] for run in series], float)
    errors = np.array([run["error_ns"] or 0 for run in series], float)
    programs = [(run.get("hashes"), run.get("flops")) for run in series]
    fitted = fit(np.log(times), errors / times, np.array([False, *(one != other for one, other in pairwise(programs))]))
    for run, level in zip(series, np.exp(fitted.levels), strict=True):
        run.update(verdict="same", series=series[0]["run"], level_ns=round(level), noise_share=fitted.noise)
    steady = [run for run, is_stray in zip(series, fitted.is_stray, strict=True) if not is_stray]
    departures = list(_lasting_changes(steady))
    for place in np.flatnonzero(fitted.is_stray).tolist():
        run, passed = series[place], int(np.sum(~fitted.is_stray[:place]))
        if abs(run["wall_ns"] / run["level_ns"] - 1) >= _LEAST_STRAY:
            # With no usual run on one side of it, it may as well be part of a level of its own.
            _mark(run, "outlier" if 0 < passed < len(steady) else "unknown", run["level_ns"], run["wall_ns"])
            run["previous_run"] = steady[passed - 1]["run"] if passed else None
            near = steady[max(passed - _NEIGHBOURS, 0) : passed + _NEIGHBOURS]
            departures.append(Departure(run, _on_level(near, run), [run]))
    return departures


def _lasting_changes(steady: Sequence[Record]) -> Iterator[Departure]:
    """Mark and yield the first run of each lasting change.

    A level is compared with the last one that was reported, so that changes too small to report still add up.
    """
    reported = 0
    for place, run in enumerate(steady):
        before, after = steady[reported]["level_ns"], run["level_ns"]
        if abs(after / before - 1) >= LEAST_CHANGE:
            _mark(run, "worse" if after > before else "better", before, after)
            run["previous_run"] = steady[place - 1]["run"]
            if after > before:
                recovered = (
                    later["run"] for later in steady[place:] if later["level_ns"] < before * (1 + LEAST_CHANGE)
                )
                run["undone_run"] = next(recovered, None)
            usual = _on_level(steady[reported:place], steady[reported])[-_NEIGHBOURS:]
            yield Departure(run, usual, _on_level(steady[place : place + _NEIGHBOURS], run))
            reported = place


def _on_level(runs: Sequence[Record], of: Record) -> list[Record]:
    return [run for run in runs if run["level_ns"] == of["level_ns"]]


def _mark(run: Record, verdict: str, before_ns: int, after_ns: int) -> None:
    run.update(verdict=verdict, change_ns=after_ns - before_ns, change_share=after_ns / before_ns - 1)


def key_runs(db: Engine, most: int, *, fill_up: bool = True) -> list[str]:
    """Return at most `most` runs to show, where there is no room for all.

    The latest comes first. Lasting changes and then outliers take up to three quarters of the places. With `fill_up`,
    recent runs take the rest.
    """
    runs = db.records("SELECT run, verdict, change_ns, num_steps FROM shared_run_trend")[::-1]
    runs.sort(key=lambda run: not run["num_steps"])
    changed = sorted((run for run in runs[1:] if run["change_ns"]), key=lambda run: run["verdict"] == "outlier")
    ranked = [*runs[:1], *changed[: most * 3 // 4], *(runs if fill_up else [])]
    return list(dict.fromkeys(run["run"] for run in ranked))[:most]


def is_history(db: Engine) -> bool:
    """Return True if enough runs are of one model for a trend to be judged."""
    return db.has("FROM shared_run_trend WHERE series IS NOT NULL")
