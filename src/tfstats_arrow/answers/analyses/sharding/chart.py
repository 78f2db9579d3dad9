"""This module draws what each collective's time went to: the transfer, waiting for others, or hidden."""

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.queries import checked_limit, equals, where
from tfstats_arrow.answers.blocks.units import code_place, counted, duration, size
from tfstats_arrow.engine.engine import Engine, Record

_COLOURS = {"exposed transfer": fig.BLUE, "waiting for the last device": fig.RED, "hidden behind computing": fig.PALE}
_COSTLIEST = "SELECT run FROM time_by_collective WHERE {} ORDER BY exposed_ns DESC, run LIMIT 1"


def collectives(db: Engine, run: str | None, limit: int) -> Figure:
    """Return a bar for each of a run's costliest collectives. By default that is the run with the costliest."""
    run = db.value(_COSTLIEST.format(where(db, "steps", run=run)))
    if run is None:
        raise NoDataError("no collective ran in a steady step. Profile a program that is sharded over several devices.")
    query = f"FROM time_by_collective WHERE {equals('run', run)}"
    listed = db.records(query)
    shown = listed[: checked_limit(limit)]
    labels = fig.distinct(map(_label, shown), 70)
    divisor, unit = fig.unit("ns", max(row["total_ns"] for row in shown))
    bars = [
        {"label": label, "part": part, "order": order, "value": ns / divisor, "time": duration(ns)}
        for label, row in zip(labels, shown, strict=True)
        for order, (part, ns) in enumerate(zip(_COLOURS, _parts(row), strict=True))
    ]
    layer = fig.layer(
        {"type": "bar", "height": 16},
        y=fig.bands(labels),
        x=fig.number("value", f"time ({unit})"),
        color=fig.colours("part", _COLOURS),
        order=fig.number("order"),
        tooltip=fig.tooltip("label", "part", "time"),
    )
    notes = [f"Run {fig.short(run, 60)}, in its steady steps, as a mean over the devices."]
    if any(row["wait_ns"] is None for row in shown):
        notes.append("Where a group's other devices are not in the files, waiting for them counts as the transfer.")
    if len(listed) > len(shown):
        notes.append(f"The chart leaves out {counted(len(listed) - len(shown), 'less exposed one')}.")
    return Figure("Collectives", notes, bars, {"height": 22 * len(labels), "layer": [layer]}, query)


def _parts(row: Record) -> tuple[int, int, int]:
    waiting = row["wait_ns"] or 0
    return row["exposed_ns"] - waiting, waiting, row["total_ns"] - row["exposed_ns"]


def _label(row: Record) -> str:
    payload = None if row["payload_bytes"] is None else size(row["payload_bytes"])
    line = code_place(row["source_file"], row["source_line"])
    return ", ".join(filter(None, [row["opcode"], payload, " x ".join(row["mesh_axes"] or []), line])) or "collective"
