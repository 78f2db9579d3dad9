"""This analysis shows the collectives of a sharded program, and says why its devices wait in them."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Example
from tfstats_arrow.answers.analyses.sharding import chart
from tfstats_arrow.answers.analyses.sharding.findings import findings
from tfstats_arrow.answers.blocks.key_runs import each_key_run
from tfstats_arrow.answers.blocks.model import Block, ShownTable, drawn, table, top
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine

_WHAT = """if(is_inserted, 'inserted ', '') || opcode AS collective,
           parse_filename(source_file) || ':' || source_line AS line,
           coalesce(array_to_string(mesh_axes, ', '), group_size || ' devices') AS across"""
_TIMED = f"""
    SELECT {_WHAT},
           payload_bytes, round(calls_per_step, 1) AS per_step, exposed_ns, wait_ns,
           round(bus_bytes_per_second / 1e9, 2) AS bus_gb_per_second
    FROM time_by_collective WHERE {{where}}"""
_PLANNED = f"""
    SELECT {_WHAT},
           sum(executions)::BIGINT AS calls,
           try_cast(sum(payload_bytes::HUGEINT * executions) AS BIGINT) AS in_all_bytes
    FROM hlo_collectives WHERE program_id = {{program_id}} GROUP BY ALL ORDER BY in_all_bytes DESC, 1, 2, 3"""
_MOST_EXCHANGING = """
    SELECT program_id, p.name FROM hlo_collectives JOIN hlo_programs p USING (program_id)
    GROUP BY ALL ORDER BY sum(payload_bytes::DOUBLE * coalesce(executions, 1)) DESC, program_id LIMIT 1"""
_LAGS = "SELECT device, host, late_steps, num_steps AS of_steps, wait_ns, lag_ns FROM device_lags WHERE {where}"
_EXCHANGES = "FROM shared_spans SEMI JOIN (FROM shared_lanes WHERE is_main) USING (timeline) WHERE cause = 'collective'"


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    if not db.has("FROM nodes"):
        for program_id, name in db.rows(_MOST_EXCHANGING):
            title = f"Collectives of {name} (in one run, on each device)"
            yield top(db, title, _PLANNED, adds_up="calls in_all_bytes", limit=6, full=full, program_id=program_id)
    elif not full and db.has(_EXCHANGES):
        for where, of_run in each_key_run(db):
            yield _timed(db, of_run, where, full=False)


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    if db.has(_EXCHANGES) and db.has(f"FROM time_by_collective WHERE {equals('run', run)}"):
        yield drawn(chart.collectives, db, run, 15)
        yield replace(_timed(db, "", equals("run", run), full=True), backs=["collectives"])
        if db.has("FROM device_lags WHERE run = ? AND is_straggler", [run]):
            lags = table(db, "How long each device holds the others up", _LAGS, where=equals("run", run))
            yield replace(lags, backs=["straggler"])


def _timed(db: Engine, of_run: str, where: str, *, full: bool) -> ShownTable:
    title = f"Collectives{of_run} (a device's time in all steady steps)"
    return top(db, title, _TIMED, adds_up="exposed_ns wait_ns", limit=8 if full else 4, full=full, where=where)


ANALYSIS = Analysis(
    "sharding",
    "Collectives",
    sql_beside(__file__),
    listed=("collectives", "device_lags", "host_clocks"),
    reused=("time_by_collective",),
    examples=(Example("hlo_collectives", 'db.sql("FROM hlo_collectives").df()', "what the devices exchange"),),
    blocks=_blocks,
    run_blocks=_run_blocks,
    findings=findings,
)
