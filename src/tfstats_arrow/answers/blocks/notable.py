"""Which runs to show, where there is no room for all."""

from tfstats_arrow.answers.blocks.queries import literal, where
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views.trend import is_history, notable_runs

WORDING = "the latest and the remarkable ones"


def listing_order(db: Engine, limit: int, plain_order: str) -> tuple[str, str]:
    """The title and the ORDER BY for a table of runs, of which `limit` are shown."""
    if db.value("SELECT count(DISTINCT run) FROM sources WHERE format IS NOT NULL") <= limit:
        return "Runs", plain_order
    return f"Runs ({WORDING} first)", f"{_among_notable(db, limit)} DESC, start_ns, run"


def notable_first(db: Engine, limit: int) -> str:
    """The ORDER BY for a table with a row for each run, of which `limit` are shown."""
    return f"{_among_notable(db, limit)} DESC, run" if is_history(db) else "run"


def chosen_or_notable(db: Engine, run: str | None, most: int) -> tuple[str, list[str]]:
    """For a chart, the condition that picks its runs, and a note if it leaves some out unasked."""
    if run is None and (runs := db.value("SELECT count(DISTINCT run) FROM steps")) > most:
        return _among_notable(db, most), [f"Of {runs:,} runs, {WORDING}."]
    return where(db, "steps", run=run), []


def _among_notable(db: Engine, most: int) -> str:
    return f"run IN ({', '.join(map(literal, notable_runs(db, most)))})"
