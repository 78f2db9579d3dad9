"""This analysis lists the runs side by side."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis
from tfstats_arrow.answers.blocks.key_runs import listing_order
from tfstats_arrow.answers.blocks.model import Block, table
from tfstats_arrow.answers.blocks.queries import fill
from tfstats_arrow.engine.engine import Engine

_RUNS = """
    SELECT run, num_sources AS files, nullif(num_steps, 0) AS steps, median_step_ns, min_step_ns AS fastest_ns,
           max_step_ns AS slowest_ns
    FROM {view} ORDER BY {order}"""


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    # The top of a report has these figures for a lone run.
    if db.has("FROM steps") and not (full and db.value("SELECT count(*) FROM shared_run_times") == 1):
        limit = 20 if full else 8
        title, order = listing_order(db, limit, "num_steps = 0, run")
        # `runs` has the same figures, and also goes through every allocation for its peaks.
        listed = table(db, title, _RUNS, limit=limit, view="shared_run_times", order=order)
        yield replace(listed, code=fill(_RUNS, view="runs", order=order), backs=["slow_run"])


ANALYSIS = Analysis("runs", "Time", listed=("runs",), spans_runs=True, opens_summary=True, blocks=_blocks)
