"""This module picks the key runs to show where there is no room for all: the latest, and those that changed."""

from tfstats_arrow.answers.blocks.queries import equals, literal, where
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.trend import is_history, key_runs

KEY_RUNS_IN_WORDS = "the latest and the remarkable ones"
_MOST_LISTED = 3


def listing_order(db: Engine, limit: int, plain_order: str) -> tuple[str, str]:
    """Return the title and the ORDER BY for a table of runs, of which `limit` are shown."""
    if db.value("SELECT count(DISTINCT run) FROM sources WHERE format IS NOT NULL") <= limit:
        return "Runs", plain_order
    return f"Runs ({KEY_RUNS_IN_WORDS} first)", f"{_is_key_run(db, limit)} DESC, start_ns, run"


def key_runs_first(db: Engine, limit: int) -> str:
    """Return the ORDER BY for a table with a row for each run, of which `limit` are shown."""
    return f"{_is_key_run(db, limit)} DESC, run" if is_history(db) else "run"


def chosen_or_key_runs(db: Engine, run: str | None, most: int) -> tuple[str, list[str]]:
    """Return the condition that picks a chart's runs, and a note if it leaves some out unasked."""
    if run is None and (runs := db.value("SELECT count(DISTINCT run) FROM steps")) > most:
        return _is_key_run(db, most), [f"Of {runs:,} runs, {KEY_RUNS_IN_WORDS}."]
    return where(db, "steps", run=run), []


def each_key_run(db: Engine) -> list[tuple[str, str]]:
    """Return the condition that picks each run that a summary lists by itself, and the words that end its titles."""
    runs = [run for (run,) in db.rows("SELECT DISTINCT run FROM nodes ORDER BY run")]
    if len(runs) == 1:
        return [("true", "")]
    if len(runs) > _MOST_LISTED:
        runs = [run for run in key_runs(db, len(runs)) if run in runs][:_MOST_LISTED]
    return [(equals("run", run), f" in {run}") for run in runs]


def _is_key_run(db: Engine, most: int) -> str:
    return f"run IN ({', '.join(map(literal, key_runs(db, most)))})"
