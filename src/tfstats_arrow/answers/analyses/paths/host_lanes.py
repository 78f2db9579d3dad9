"""This module lays out what a profile's host does during a step: the loop, the input pipeline and other threads."""

from collections.abc import Iterator

from tfstats_arrow.answers.analyses.paths.lanes import Lane, levels_of
from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.units import code_place
from tfstats_arrow.engine.engine import Engine, Record

OWN_CODE, INPUT, COMPILING, OTHER = "your code", "loading input", "compiling", "the framework and libraries"
BETWEEN = "between the steps"
COLOURS = {OWN_CODE: fig.PINK, INPUT: fig.ORANGE, COMPILING: fig.YELLOW, OTHER: fig.GREY, BETWEEN: fig.PALE}
_LANES = ("the host's loop", "input pipeline", "the host's other threads")
_WINDOW = "SELECT source_id, from_ns, to_ns FROM shared_profile_windows WHERE step_id = ?"
# Of the calls inside a library, only the outermost and those with a known role are worth a box.
_EVENTS = """
    WITH events AS (
        SELECT *, starts_with(name, 'Iterator::') AS is_stage,
               thread_id IN (SELECT thread_id FROM shared_loop_threads WHERE source_id = $source) AS runs_loop
        FROM shared_host_events WHERE source_id = $source AND start_ns < $end AND end_ns > greatest(start_ns, $begin)),
    chosen AS (
        SELECT if(is_stage, 1, if(runs_loop, 0, 2)) AS lane, e.start_ns, e.end_ns, node_id,
               if(is_stage, 'loader', role) AS role, function, source_file, source_line,
               if(p.node_id IS NULL, ltrim(e.name, '$'), p.name) AS name
        FROM events e LEFT JOIN shared_places p USING (node_id)
        WHERE p.node_id IS NOT NULL OR is_stage
           OR runs_loop AND (is_marker OR parent_id IS NULL OR role LIKE '%launch' OR role IN ('loader', 'checkpoint'))
        UNION ALL BY NAME
        SELECT 0 AS lane, start_ns, end_ns, 'compile' AS role, 'compiling' AS name FROM shared_compiling
        WHERE source_id = $source AND start_ns < $end AND end_ns > $begin)
    SELECT * EXCLUDE (start_ns, end_ns), greatest(start_ns, $begin) - $start AS from_ns,
           least(end_ns, $end) - $start AS to_ns, end_ns - start_ns AS total_ns
    FROM chosen QUALIFY row_number() OVER (ORDER BY total_ns DESC, node_id) <= $most
    ORDER BY lane, from_ns, to_ns DESC, start_ns, node_id"""
_LEAST_BETWEEN = 0.02  # of a step


def host_lanes(db: Engine, step: Record, most: int) -> Iterator[Lane]:
    """Yield lanes with the `most` longest events. They begin where the step before ended, which is before time 0."""
    is_profile = db.has("FROM shared_profile_steps WHERE step_id = ?", [step["step_id"]])
    for source, begin, end in db.rows(_WINDOW, [step["step_id"]]) if is_profile else []:
        start = step["start_ns"]
        begin, end = min(begin, start), max(end, start + step["span_ns"])
        marks = db.records(_EVENTS, {"source": source, "begin": begin, "end": end, "start": start, "most": most})
        if start - begin > _LEAST_BETWEEN * (end - begin):
            times = {"from_ns": begin - start, "to_ns": 0, "total_ns": start - begin}
            marks.insert(0, {"lane": 0, "name": BETWEEN, "role": BETWEEN, **times})
            marks.sort(key=lambda mark: (mark["from_ns"], -mark["to_ns"]))
        for number, label in enumerate(_LANES):
            if own := [_described(mark) for mark in marks if mark["lane"] == number]:
                levels = levels_of(own)
                yield Lane(label, False, max(levels) + 1, [m | {"level": n} for m, n in zip(own, levels, strict=True)])


def _described(mark: Record) -> Record:
    """Return an event as a mark of a lane. A call that the user's function makes has that function as its `op`."""
    place = code_place(mark.get("source_file"), mark.get("source_line"), mark.get("function"))
    sort = {"loader": INPUT, "compile": COMPILING, BETWEEN: BETWEEN}.get(mark["role"], OTHER)
    if mark["name"] is None:
        mark, place, sort = mark | {"name": place}, None, OWN_CODE
    return mark | {"op": place and f"called by {place}", "sort": sort, "rows": 1, "is_merged": False}
