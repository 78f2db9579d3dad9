"""This analysis shows FLOPs, the roofline and cost graphs."""

from collections.abc import Iterator

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Need
from tfstats_arrow.answers.analyses.efficiency import chart
from tfstats_arrow.answers.blocks.figure import NoDataError
from tfstats_arrow.answers.blocks.model import Block, Lack, Notes, table
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.answers.blocks.units import sentence
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

_COSTLIEST = """
    SELECT device, name, count(*) AS graphs, max(compute_cost_ns) AS compute_cost_ns
    FROM cost_nodes GROUP BY ALL ORDER BY compute_cost_ns DESC, device, name LIMIT 8"""
_RATES = """
    WITH rated AS (SELECT *, if(flops_per_second IS NULL, NULL, total_ns) AS ns FROM roofline WHERE {where})
    SELECT device, sum(ns) / sum(total_ns) AS counted_share,
           round(sum(flops_per_second * ns) / sum(ns) / 1e9, 1) AS gflops_per_second,
           round(sum(bytes_per_second * ns) / sum(ns) / 1e9, 1) AS gb_per_second,
           sum(peak_share * ns) / sum(ns) FILTER (peak_share IS NOT NULL) AS peak_share,
           sum(if(bound = 'memory', ns, 0)) / sum(ns) FILTER (bound IS NOT NULL) AS memory_bound_share
    FROM rated GROUP BY device HAVING sum(ns) > 0 ORDER BY sum(ns) DESC, device"""
_TITLE = "Rates of the ops that have a count"
# Counts from shapes take a pass over every tensor, so a summary asks only for those that come with a program.
_IS_QUICK_OR_WANTED = """
    SELECT 1 FROM compiled_ops WHERE program IS NOT NULL
    UNION ALL SELECT 1 FROM sources
    WHERE coalesce(labels['peak_flops_per_second'], labels['peak_bytes_per_second']) IS NOT NULL"""


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    """Yield a summary's rates of each device, or the costliest nodes of a cost graph if there are no timings."""
    if not db.has("FROM nodes"):
        yield table(db, "Costliest nodes of the cost graph", _COSTLIEST)
    elif not full and db.has(_IS_QUICK_OR_WANTED):
        rates = table(db, _TITLE, _RATES, limit=4, where="true")
        yield rates
        shares = [row[rates.columns.index("peak_share")] for row in rates.rows]
        if shares and not any(shares):
            yield Notes("Share of peak", [sentence(advice.PEAKS.explained(db))])
        elif any(share > 1 for share in filter(None, shares)):
            yield Notes("Share of peak", [chart.ABOVE_PEAK])


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    try:
        yield chart.roofline(db, run, None)
    except NoDataError as error:
        yield Lack(error.cause)
    else:
        yield table(db, _TITLE, _RATES, where=equals("run", run))


ANALYSIS = Analysis(
    "efficiency",
    "Efficiency",
    sql_beside(__file__),
    listed=("cost_times", "cost_summary", "flops", "graph_flops", "efficiency"),
    reused=("roofline",),
    needs=(
        Need(
            "What the cost model says",
            "cost graph",
            "SELECT DISTINCT cost_graph_id FROM cost_nodes",
            advice.COSTS,
            applies="FROM nodes",
            question="cost graph",
        ),
    ),
    examples=(Example("cost_nodes", 'db.sql("FROM cost_times").df()', "the cost of each node"),),
    blocks=_blocks,
    run_blocks=_run_blocks,
)
