"""This analysis shows FLOPs, the MFU, the roofline and cost graphs."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Need
from tfstats_arrow.answers.analyses.efficiency import chart
from tfstats_arrow.answers.blocks.figure import NoDataError
from tfstats_arrow.answers.blocks.key_runs import each_key_run
from tfstats_arrow.answers.blocks.model import Answer, Block, Lack, Notes, table
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.answers.blocks.units import amount, sentence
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
    UNION ALL SELECT 1 FROM plane_stats WHERE key = 'model_flops'
    UNION ALL SELECT 1 FROM sources
    WHERE coalesce(labels['peak_flops_per_second'], labels['peak_bytes_per_second'], labels['tokens_per_step'],
                   labels['examples_per_step']) IS NOT NULL"""
_HAS_PEAKS = "FROM device_peaks WHERE peak_flops_per_second IS NOT NULL"
_MFU = """
    SELECT device, if(is_whole, '', 'at least ') || printf('%.1f%%', 100 * mfu) AS mfu,
           if(is_whole, '', 'at least ') || format('{{:,.1f}}', model_flops / wall_ns) AS gflops_per_second,
           nullif(recomputed_flops, 0) / (model_flops + recomputed_flops) AS recomputed_share,
           if(is_whole, NULL, uncounted_share) AS uncounted_share,
           round(tokens_per_second)::BIGINT AS tokens_per_second, round(examples_per_second, 1) AS examples_per_second
    FROM mfu WHERE {where} AND coalesce(nullif(model_flops, 0), tokens_per_second, examples_per_second) IS NOT NULL"""
_LOSSES = """
    SELECT loss, sum(peak_share) / (SELECT count(mfu) FROM mfu WHERE {where}) AS peak_share
    FROM mfu_losses WHERE {where} GROUP BY loss HAVING max(abs(peak_share)) >= 0.001 ORDER BY 2 DESC, loss"""
_ABOVE_PEAK = "FROM mfu_losses WHERE {} AND peak_share < -0.001"
_TOO_LOW = "The products ran faster than the peak allows, so the peak is stated too low, and the MFU is too high."


def _mfu_blocks(db: Engine, where: str, of_run: str, *, full: bool = False) -> Iterator[Block]:
    """Yield each device's MFU, without the columns that no device has, and where the rest of the peak went."""
    whole = table(db, f"Model FLOPs utilisation{of_run}", _MFU, limit=4, where=where)
    empty = [name for place, name in enumerate(whole.columns) if all(row[place] is None for row in whole.rows)]
    rows = [[device, _sortable(mfu), _sortable(rate), *rest] for device, mfu, rate, *rest in whole.rows]
    yield replace(whole, rows=rows, unshown=empty)
    if "mfu" not in empty:
        losses = table(db, f"Where the rest of the peak went{of_run}", _LOSSES, where=where)
        if full:
            ((mfu, is_whole),) = db.rows(f"SELECT avg(mfu), bool_and(is_whole) FROM mfu WHERE {where} AND mfu >= 0")
            yield Answer("MFU" if is_whole else "MFU, at least", f"{mfu:.1%}")
            yield chart.down_to_mfu(losses, mfu)
        else:
            yield losses
        yield Notes("Share of peak", [_TOO_LOW] if db.has(_ABOVE_PEAK.format(where)) else [])


def _sortable(text: str | None) -> str | None:
    return text and amount(text, float(text.removeprefix("at least ").removesuffix("%").replace(",", "")))


def _leading_blocks(db: Engine, full: bool) -> Iterator[Block]:
    """Yield the MFU early in a summary, if the peak is known."""
    if not full and db.has("FROM nodes") and db.has(_IS_QUICK_OR_WANTED) and db.has(_HAS_PEAKS):
        for where, of_run in each_key_run(db):
            yield from _mfu_blocks(db, where, of_run)


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    """Yield a summary's rates of each device, or the costliest nodes of a cost graph if there are no timings."""
    if not db.has("FROM nodes"):
        yield table(db, "Costliest nodes of the cost graph", _COSTLIEST)
    elif not full and db.has(_IS_QUICK_OR_WANTED):
        for where, of_run in [] if db.has(_HAS_PEAKS) else each_key_run(db):
            yield from _mfu_blocks(db, where, of_run)
        rates = table(db, _TITLE, _RATES, limit=4, where="true")
        yield rates
        shares = [row[rates.columns.index("peak_share")] for row in rates.rows]
        if shares and not any(shares):
            yield Notes("Share of peak", [sentence(advice.PEAKS.explained(db))])
        elif any(share > 1 for share in filter(None, shares)):
            yield Notes("Share of peak", [chart.ABOVE_PEAK])


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    yield from _mfu_blocks(db, equals("run", run), "", full=True)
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
    reused=("roofline", "_peaks", "_work"),
    streamed=("_work",),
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
MFU = Analysis("mfu", "MFU", opens_summary=True, blocks=_leading_blocks)
