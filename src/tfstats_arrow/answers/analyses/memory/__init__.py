"""This analysis shows what fills memory."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Need, Stakes
from tfstats_arrow.answers.analyses.memory import chart, holders, programs, savings
from tfstats_arrow.answers.blocks.figure import NoDataError
from tfstats_arrow.answers.blocks.model import Answer, Block, Finding, Lack, table
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.answers.blocks.units import size
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.views import advice

_LEAST_BYTES, _LEAST_SHARE = savings.LEAST_BYTES, 0.3
_PEAKS = """
    SELECT device, allocator, max(peak_bytes) AS peak_bytes, max(total_held_bytes) AS held_in_all_bytes,
           max(capacity_bytes) AS capacity_bytes,
           CASE WHEN bool_or(is_partial) THEN 'large buffers only'
                WHEN count(program_id) > 0 THEN 'planned, with arguments' END AS caveat
    FROM memory_peaks GROUP BY device, allocator HAVING greatest(max(peak_bytes), max(total_held_bytes)) > 0
    ORDER BY greatest(max(peak_bytes), max(total_held_bytes)) DESC, device, allocator"""
_MOST_HELD = """
    SELECT device, total_held_bytes FROM memory_peaks WHERE run = ? AND total_held_bytes > 0 AND is_partial IS NOT true
    ORDER BY total_held_bytes DESC, device LIMIT 1"""
_WITH_MEMORY = """
    FROM shared_counted_steps SEMI JOIN (
        SELECT step_id FROM nodes SEMI JOIN allocations USING (node_id)
        UNION ALL SELECT step_id FROM shared_largest_programs) USING (step_id)"""
_LARGE_HOLDERS = f"""
    SELECT h.*, total_held_bytes, capacity_bytes, is_partial FROM memory_holders h
    JOIN memory_peaks p ON (p.step_id, p.device, p.allocator) IS NOT DISTINCT FROM (h.step_id, h.device, h.allocator)
    WHERE held_bytes >= {_LEAST_BYTES} AND peak_share >= {_LEAST_SHARE} AND op IS NOT NULL AND program_id IS NULL
    QUALIFY row_number() OVER (PARTITION BY h.run ORDER BY held_bytes DESC, h.step_id, name) = 1"""


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if db.has("FROM allocations") or db.has("FROM compiled_ops"):
        title = "Memory (the peak of a step's own allocations, and the most that the device held in all)"
        peaks = table(db, title, _PEAKS, limit=8 if full else 4)
        has_totals = any(row[peaks.columns.index("held_in_all_bytes")] is not None for row in peaks.rows)
        yield peaks if has_totals else replace(peaks, title="Memory (the peak of a step's own allocations)")
    # A report shows the holders of a program that ran with its run.
    if db.has("FROM hlo_programs") and not (full and db.has("FROM compiled_ops")):
        yield from programs.holders(db, "true", full=full)
    if full and db.has("FROM hlo_programs"):
        yield savings.listed(db)
        if not db.has("FROM nodes"):
            yield from programs.answers(db)


def _run_blocks(db: Engine, run: str | None) -> Iterator[Block]:
    try:
        peak = chart.highest_peak(db, run, None, None)
    except NoDataError as error:
        yield Lack(error.cause)
        return
    yield _answer(db, peak)
    yield chart.memory(db, peak)
    yield from holders.grouped(db, peak)
    if peak["program_id"] is None:
        yield replace(holders.nodes(db, peak), backs=["memory"])
    yield from programs.holders(db, equals("run", peak["run"]), full=True)


def _answer(db: Engine, peak: Record) -> Answer:
    """Return the most that a device of this peak's run held in all, or else this peak."""
    for device, held in db.rows(_MOST_HELD, [peak["run"]]):
        return Answer(f"peak memory of {device}", size(held))
    label = "peak memory, in large buffers" if peak["is_partial"] else "a step's own peak memory"
    return Answer(label if peak["program_id"] is None else programs.PLANNED, size(peak["peak_bytes"]))


def _findings(db: Engine, stakes: Stakes) -> Iterator[Finding]:
    yield from savings.findings(db)
    if not db.has(f"FROM allocations WHERE greatest(total_bytes, peak_bytes) >= {_LEAST_BYTES}"):
        return
    for row in db.records(_LARGE_HOLDERS):
        held, share = row["held_bytes"], row["peak_share"]
        peak = f"a step's peak of {size(held / share)} on {row['device']}"
        text = f"One node, {row['name']}, holds {share:.0%} of {peak}."
        text = " ".join([text, *chart.context_of(row)])
        holding = "memory_holders JOIN memory_peaks USING (step_id, device, allocator)"
        query = f"FROM {holding} WHERE step_id = {row['step_id']} ORDER BY held_bytes DESC"
        yield Finding(row["run"], "memory", text, query, share, stake_bytes=held, remedy=savings.IN_PARTS)


ANALYSIS = Analysis(
    "memory",
    "Memory",
    sql_beside(__file__),
    listed=("memory_curve", "memory_peaks", "memory_holders", "program_holders"),
    needs=(
        Need(
            "What each op allocated",
            "step",
            _WITH_MEMORY,
            advice.MEMORY,
            applies="FROM nodes",
            question="memory",
            in_summary=True,
        ),
    ),
    examples=(Example("allocation_records", "tfs.plot.memory(db)", "the peak of memory"),),
    blocks=_blocks,
    run_blocks=_run_blocks,
    caveats=programs.caveats,
    findings=_findings,
)
