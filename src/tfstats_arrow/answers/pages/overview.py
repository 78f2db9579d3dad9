"""This module makes what a database shows of itself in a notebook. It is quick however large a dataset is."""

from tfstats_arrow.answers.analyses import ANALYSES, VIEWS
from tfstats_arrow.answers.analyses.analysis import Example
from tfstats_arrow.answers.blocks.key_runs import listing_order
from tfstats_arrow.answers.blocks.model import table
from tfstats_arrow.answers.render.html import rendered
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats import TABLES
from tfstats_arrow.views.trend import is_history

_RUNS = """
    SELECT run, array_to_string(formats, ', ') AS read_from, nullif(num_steps, 0) AS steps, median_step_ns
    FROM shared_run_times ORDER BY {order}"""
_PROBLEMS = """
    SELECT severity, kind, count(*) AS count, min(concat_ws(': ', parse_filename(path), message)) AS for_example
    FROM problems GROUP BY severity, kind ORDER BY severity, count DESC, kind"""
_TREND = Example("steps", "tfs.plot.trend(db)", "when the steps got slower or faster")
_MOST_EXAMPLES, _MOST_RUNS = 5, 8


def overview(db: Engine) -> str:
    counts = {name: _count(db, name) for name in TABLES}
    fitting = [example for analysis in ANALYSES for example in analysis.examples if counts[example.table]]
    largest = "ops" if counts["nodes"] else max(counts, key=counts.__getitem__)
    if counts["steps"] and db.value("SELECT count(DISTINCT run) FROM sources") > _MOST_RUNS and is_history(db):
        fitting.insert(0, _TREND)
    title, order = listing_order(db, _MOST_RUNS, "run")
    return rendered(
        "overview.html",
        runs=table(db, title, _RUNS, limit=_MOST_RUNS, order=order),
        counts=counts,
        problems=table(db, "Problems", _PROBLEMS, limit=4),
        examples=[
            Example("sources", "db.summary()", "what is in the files, and what matters in it"),
            *fitting[:_MOST_EXAMPLES],
            Example(largest, f'db.sql("DESCRIBE {largest}")', "the columns of any table or view"),
        ],
        views=list(VIEWS),
    )


def _count(db: Engine, name: str) -> int:
    count = sum(dataset.count(TABLES[name]) for dataset in db.datasets)
    if db.memory:
        # `tensor_stats` has a row for each tensor, and making them would read every value.
        count += sum(map(len, db.memory.batches(TABLES["tensors" if name == "tensor_stats" else name])))
    return count
