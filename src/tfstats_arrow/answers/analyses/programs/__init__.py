"""This analysis shows XLA's programs, and the lines of the user's source that they were compiled from."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Need, Searchable
from tfstats_arrow.answers.blocks.key_runs import each_key_run
from tfstats_arrow.answers.blocks.model import Block, table, top
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

_LINE = "coalesce(parse_filename(source_file) || ':' || source_line, '(no line)')"
_TIMED_LINES = f"""
    SELECT {_LINE} AS line,
           min(source_function) AS function, sum(own_ns)::BIGINT AS own_ns,
           sum(own_ns) / nullif(sum(sum(own_ns)) OVER (), 0) AS time_share,
           nullif(sum(backward_ns), 0)::BIGINT AS backward_ns,
           round(sum(flops) / nullif(sum(own_ns) FILTER (flops IS NOT NULL), 0), 1) AS gflops_per_second,
           nullif(max(held_bytes), 0) AS held_at_peak_bytes, source_file
    FROM time_by_line WHERE {{where}} GROUP BY source_file, source_line
    ORDER BY own_ns DESC, source_file, source_line"""
_PROGRAMS = """
    SELECT name AS program, parse_filename(path) AS file, num_instructions AS instructions, flops, accessed_bytes,
           peak_bytes
    FROM hlo_programs JOIN sources USING (source_id) ORDER BY peak_bytes DESC, flops DESC, program_id"""
_PROGRAMS_THAT_RAN = """
    SELECT p.name AS program, nullif(count(DISTINCT step_id) FILTER (step_id IN (
               SELECT step_id FROM steps WHERE NOT is_outside)), 0) AS steps, sum(dur_ns)::BIGINT AS total_ns,
           num_instructions AS instructions, flops AS flops_per_run, accessed_bytes, peak_bytes
    FROM ops JOIN op_instructions USING (node_id) JOIN (FROM hlo_programs WHERE {where}) p USING (program_id)
    GROUP BY program_id, p.name, num_instructions, flops, accessed_bytes, peak_bytes
    ORDER BY total_ns DESC, program_id"""
_LARGEST = "SELECT program_id, name FROM hlo_programs ORDER BY peak_bytes DESC, flops DESC, program_id LIMIT 1"
_COSTLY_LINES = f"""
    SELECT {_LINE} AS line,
           source_function AS function, flops, accessed_bytes, held_bytes AS held_at_peak_bytes, source_file
    FROM program_lines WHERE program_id = {{program_id}}"""
_UNMATCHED = """
    SELECT sum(calls - matched_calls), sum(calls), sum(total_ns * (1 - matched_share)) / nullif(sum(total_ns), 0)
    FROM instruction_matches WHERE run IN (SELECT run FROM hlo_programs)"""
_COMPILED_FOR_A_CPU = "FROM nodes SEMI JOIN compiled_ops USING (node_id) WHERE kind = 'op'"
_LINES = f"""
    SELECT run, {_LINE} AS line, source_function AS function, device, calls, own_ns,
           device_share, backward_ns, flops, held_bytes
    FROM time_by_line WHERE {{runs}} AND source_line IS NOT NULL"""
# A dump has a program before its optimisation too, and only the final one has a plan of its memory.
_FINAL = "FROM hlo_programs QUALIFY peak_bytes IS NOT NULL OR count(peak_bytes) OVER (PARTITION BY run, name) = 0"
_PLANNED_LINES = f"""
    SELECT l.run, {_LINE} AS line, source_function AS function, p.name AS program, l.flops,
           l.accessed_bytes, held_bytes
    FROM program_lines l JOIN ({_FINAL}) p USING (program_id) WHERE source_line IS NOT NULL
    ORDER BY l.flops DESC, l.accessed_bytes DESC, program_id, line"""
_INSTRUCTIONS = f"""
    SELECT i.run, coalesce(op_name, i.name) AS name, i.name AS instruction, opcode, p.name AS program,
           concat(dtype, shape::VARCHAR) AS result, parse_filename(source_file) || ':' || source_line AS line,
           i.flops, i.accessed_bytes
    FROM hlo_instructions i JOIN ({_FINAL}) p USING (program_id) WHERE role NOT IN ('fused', 'applied')
    ORDER BY i.flops DESC, i.accessed_bytes DESC, instruction_id"""
_HAS_LINES = """
    SELECT 1 FROM hlo_instructions WHERE {where} AND source_line IS NOT NULL
    UNION ALL SELECT 1 FROM plane_stats JOIN sources USING (source_id) WHERE {where} AND key = 'source'"""
_ONLY_DUMPED = "FROM hlo_programs WHERE NOT EXISTS (FROM nodes)"


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    """Yield tables of the costliest source lines of XLA programs.

    If compiled ops were timed, lines are ranked by their time in each run, and only if `full` is False. Otherwise
    the tables give the estimated costs of each program, and of the largest one's lines.
    """
    if db.has("FROM compiled_ops"):
        for condition, of_run in [] if full else each_key_run(db):
            yield from _timed_lines(db, condition, of_run, limit=5, full=False)
    elif db.has("FROM hlo_programs") and (full or not db.has("FROM nodes")):
        yield table(db, "XLA programs (the costs of one run)", _PROGRAMS)
        ((program_id, name),) = db.rows(_LARGEST)
        if db.has(f"FROM hlo_instructions WHERE program_id = {program_id} AND source_line IS NOT NULL"):
            title, adds_up = f"Costliest lines of {name}", "flops accessed_bytes held_at_peak_bytes"
            lines = top(db, title, _COSTLY_LINES, adds_up=adds_up, limit=8, full=full, program_id=program_id)
            yield replace(lines, unshown=["source_file"])


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    condition = equals("run", run)
    if db.has(f"FROM compiled_ops WHERE {condition}"):
        yield from _timed_lines(db, condition, "", limit=8, full=True)
        yield top(db, "XLA programs", _PROGRAMS_THAT_RAN, adds_up="total_ns", limit=5, full=True, where=condition)


def _timed_lines(db: Engine, condition: str, of_run: str, *, limit: int, full: bool) -> Iterator[Block]:
    if db.has(_HAS_LINES.format(where=condition)):
        adds_up = "own_ns time_share backward_ns"
        lines = top(
            db, f"Top source lines{of_run}", _TIMED_LINES, adds_up=adds_up, limit=limit, full=full, where=condition
        )
        yield replace(lines, unshown=["source_file"])


def _caveats(db: Engine) -> Iterator[str]:
    if not db.has("FROM compiled_ops"):
        return
    if db.has(_COMPILED_FOR_A_CPU):
        yield "On a CPU, the time of an op that XLA compiled can include queueing for a thread."
    ((unmatched, calls, share),) = db.rows(_UNMATCHED)
    if unmatched:
        yield (
            f"{unmatched:,} of {calls:,} compiled ops, with {share or 0:.1%} of their time, were not found in a"
            " program, so they have no line and no place on the critical path. See `instruction_matches`."
        )


ANALYSIS = Analysis(
    "programs",
    "Lines and programs",
    sql_beside(__file__),
    needs=(
        Need(
            "What XLA compiled",
            "program",
            "FROM hlo_programs",
            advice.PROGRAMS,
            applies="FROM compiled_ops WHERE NOT EXISTS (FROM plane_stats WHERE key = 'hlo_category')",
            in_summary=True,
        ),
    ),
    examples=(Example("compiled_ops", 'db.sql("FROM time_by_line").df()', "the time of each line of Python"),),
    searchable=(
        Searchable("Source lines", _LINES, "FROM compiled_ops"),
        Searchable("Source lines", _PLANNED_LINES, _ONLY_DUMPED),
        Searchable("Instructions", _INSTRUCTIONS, _ONLY_DUMPED),
    ),
    blocks=_blocks,
    run_blocks=_run_blocks,
    caveats=_caveats,
)
