"""This module shows the memory that XLA planned for a program: its holders and its curve."""

from collections.abc import Iterator
from dataclasses import replace

from tfstats_arrow.answers.analyses.memory.holders import place_of_peak
from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure
from tfstats_arrow.answers.blocks.model import Answer, Block, top
from tfstats_arrow.answers.blocks.queries import fill, step_name
from tfstats_arrow.answers.blocks.units import signed_size, size
from tfstats_arrow.engine.engine import Engine, Record

_BINS = 300
PLANNED = "peak memory, as planned"
_BUFFER = "dtype || coalesce(replace(shape::VARCHAR, ' ', ''), '')"
_LINE = "parse_filename(source_file) || ':' || source_line"
# A profile also lists programs that it never ran, and XProf leaves a dump of each beside it.
RAN_OR_DUMPED = """
    FROM hlo_programs p WHERE (run NOT IN (SELECT run FROM compiled_ops)
        AND source_id IN (SELECT source_id FROM sources WHERE format IN ('hlo', 'hlo_text'))
        OR EXISTS (FROM compiled_ops c WHERE c.source_id = p.source_id AND c.program = p.label))"""
_LARGEST = f"""
    SELECT program_id, name, peak_bytes FROM ({RAN_OR_DUMPED}) WHERE peak_bytes > 0 AND {{}}
    ORDER BY peak_bytes DESC, program_id LIMIT 1"""
_HOLDERS = f"""
    SELECT {_BUFFER} AS buffer, role,
           {_LINE} AS line, name, held_bytes, peak_share
    FROM program_holders WHERE program_id = {{program_id}}"""
_CURVE = f"""
    WITH curve AS (
        SELECT *, count(*) OVER () AS records, position // (records // {{bins}} + 1) AS bin
        FROM memory_curve WHERE {{place}})
    SELECT position, records, live_bytes, delta_bytes, coalesce(nullif(op_name, 'XLA_Args'), name) AS name,
           {_LINE} AS line
    FROM curve LEFT JOIN hlo_instructions USING (instruction_id) WINDOW stretch AS (PARTITION BY bin)
    QUALIFY position IN (max(position) OVER stretch, arg_max(position, (live_bytes, -position)) OVER stretch,
                         arg_min(position, (live_bytes, position)) OVER stretch)
    ORDER BY position"""


def holders(db: Engine, condition: str, *, full: bool) -> Iterator[Block]:
    """Yield a table of what holds the peak of the largest program that meets the condition."""
    for program_id, name, peak in db.rows(_LARGEST.format(condition)):
        title = f"What holds the peak of the program {name} ({size(peak)}, as XLA planned it)"
        limit = 8 if full else 5
        listed = top(
            db, title, _HOLDERS, adds_up="held_bytes peak_share", limit=limit, full=full, program_id=program_id
        )
        yield replace(listed, note="Arguments, such as weights, are in it. Other arrays on the device are not.")


def answers(db: Engine) -> Iterator[Answer]:
    yield from (Answer(PLANNED, size(peak)) for *_, peak in db.rows(_LARGEST.format("true")))


def caveats(db: Engine) -> Iterator[str]:
    if db.has("FROM hlo_buffers WHERE instruction_id IS NULL AND is_live_at_peak"):
        yield (
            "Some programs do not say when each temporary is live, as happens when JAX loads them from its persistent"
            " cache, or a dump lacks its -live-range.txt. Their temporaries count as one block, and get no advice."
        )


def peak_layers(along: float, tips: list[Record]) -> list[Record]:
    """Return the layers that mark and caption the row with the field `peak`, which lies this share along the axis."""
    align = "left" if along < 0.1 else "right" if along > 0.9 else "center"
    return [
        fig.layer({"type": "circle", "size": 70, "opacity": 1, "color": fig.RED}, "peak", tooltip=tips),
        fig.layer({"type": "text", "dy": -12, "align": align}, "peak", text={"field": "peak"}),
    ]


def curve(db: Engine, peak: Record) -> Figure:
    """Return a chart of a program's planned memory. `peak` is a row of `memory_peaks` that has a program."""
    query = fill(_CURVE, place=place_of_peak(peak), bins=_BINS)
    found = db.records(query)
    per_size, size_unit = fig.unit("bytes", peak["peak_bytes"])
    highest = max(found, key=lambda row: row["live_bytes"])
    rows = [
        {
            "x": row["position"],
            "y": row["live_bytes"] / per_size,
            "held": size(row["live_bytes"]),
            "change": signed_size(row["delta_bytes"]),
            "name": fig.short(row["name"], 120),
            "line": row["line"] or "(none)",
            "peak": f"peak {size(row['live_bytes'])}" if row is highest else None,
        }
        for row in found
    ]
    records = highest["records"]
    tips = fig.tooltip("held", "change", "name", "line")
    view = {
        "height": 240,
        "encoding": {
            "x": fig.number("x", "allocations and frees, in the program's order", **fig.WHOLE_NUMBERS),
            "y": fig.number("y", f"held ({size_unit})", scale={"domainMax": 1.12 * peak["peak_bytes"] / per_size}),
        },
        "layer": [
            fig.layer({"type": "line", "interpolate": "step-after", "strokeWidth": 1.5, "color": fig.BLUE}),
            fig.layer({"type": "circle", "size": 90, "opacity": 0}, tooltip=tips),
            *peak_layers(highest["position"] / records, tips),
        ],
    }
    name = db.value("SELECT name FROM hlo_programs WHERE program_id = ?", [peak["program_id"]])
    notes = [
        f"{step_name(peak)}. The profile lacks allocation records for {peak['device']}, so this is what XLA planned"
        " for the step's largest program. Its arguments, such as weights, come first. A loop is shown once."
    ]
    if records > len(found):
        notes.append(f"{records:,} changes are reduced to {len(found):,}, with the high and low of each stretch.")
    return Figure(f"Memory over the program {name}", notes, rows, view, query)
