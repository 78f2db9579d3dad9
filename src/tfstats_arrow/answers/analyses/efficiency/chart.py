"""This module draws a device's nodes under the limits that its peaks set, and the losses from its peak to its MFU."""

import math

from tfstats_arrow.answers.blocks import figure as fig
from tfstats_arrow.answers.blocks.figure import Figure, NoDataError
from tfstats_arrow.answers.blocks.model import ShownTable
from tfstats_arrow.answers.blocks.queries import equals, fill, where
from tfstats_arrow.answers.blocks.units import counted, duration, sentence
from tfstats_arrow.engine.engine import Engine, Record
from tfstats_arrow.errors import Error
from tfstats_arrow.views import advice

_MOST_NODES = 300
_SHORTEST = 0.01  # of the longest. Shorter nodes hardly matter, and their rates would stretch the axes.
_COLOURS = {"matmul": fig.BLUE, "convolution": fig.GREEN, "einsum": fig.SKY, "elementwise": fig.ORANGE}
_BUSIEST = """
    SELECT run, device FROM roofline WHERE {} AND flops_per_byte > 0 GROUP BY run, device
    ORDER BY contains(device, 'CPU'), sum(total_ns) DESC, run, device LIMIT 1"""
_NODES = "FROM {view} WHERE {place}"
ABOVE_PEAK = "A node can pass a peak if caches serve its bytes, or if the peak is stated too low."
_LOSSES = {
    "input": "waiting for input",
    "compile": "compiling",
    "collective": "waiting for collectives",
    "transfer": "waiting for transfers",
    "launch": "launching ops",
    "host": "waiting for the host",
    "unknown": "time whose events were lost",
    "recomputation": "recomputing",
    "memory_bound": "ops that memory holds back",
    "slow_products": "products that run below the peak",
    "other_ops": "ops that are no products",
    "uncounted": "ops without a count",
}


def down_to_mfu(losses: ShownTable, mfu: float) -> Figure:
    """Return a waterfall that takes each loss from the peak in turn. `losses` has a name and a share in each row."""
    rows = [{"label": "the peak", "x": 0.0, "x2": 1.0, "text": "100%", "colour": fig.GREY}]
    left = 1.0
    for loss, share in losses.rows:
        ends = sorted([left, left := left - share])
        rows.append({"label": _LOSSES[loss], "x": ends[0], "x2": ends[1], "text": f"{-share:+.1%}", "colour": fig.RED})
    rows.append({"label": "MFU", "x": 0.0, "x2": mfu, "text": f"{mfu:.1%}", "colour": fig.BLUE})
    scale = {"nice": False, **fig.room_for(["-100.0%"])}
    x = fig.number("x", "share of the peak", axis={"format": "%"}, scale=scale)
    view = {
        "height": 22 * len(rows),
        "encoding": {"y": fig.bands([str(row["label"]) for row in rows])},
        "layer": [
            fig.layer({"type": "bar", "height": 16}, x=x, x2={"field": "x2"}, color={"field": "colour", "scale": None}),
            fig.layer({"type": "text", "align": "left", "dx": 5}, x=x | {"field": "x2"}, text={"field": "text"}),
        ],
    }
    notes = ["MFU is the share of the peak that goes into the model's products. This is a mean over the devices."]
    return Figure("From the peak down to the MFU", notes, rows, view, losses.code)


def roofline(
    db: Engine, run: str | None, device: str | None, flops_peak: float | None = None, bytes_peak: float | None = None
) -> Figure:
    """Return the roofline of a device: by default the busiest accelerator, or else the busiest device."""
    view = _view_at(flops_peak, bytes_peak)
    chosen = db.rows(_BUSIEST.format(where(db, "nodes", run=run, device=device)))
    if not chosen:
        how = db.value(
            "SELECT min(advice) FROM missing_facts WHERE question = 'flops' AND coalesce(run = ?, true)", [run]
        )
        raise NoDataError(f"there is no roofline, as no timed op has known FLOPs. {how or advice.SHAPES.how(db, run)}")
    ((run, device),) = chosen
    query = fill(_NODES, view=view, place=f"{equals('run', run)} AND {equals('device', device)}")
    nodes = db.records(query)
    rated = [node for node in nodes if node["flops_per_byte"]][:_MOST_NODES]
    shown = [node for node in rated if node["total_ns"] >= _SHORTEST * rated[0]["total_ns"]]
    total_ns = sum(node["total_ns"] or 0 for node in nodes)
    points = [_point(node, total_ns) for node in shown]
    flops_peak = max(node["peak_flops_per_second"] or 0 for node in shown)  # that of the fastest type that ran
    bytes_peak = shown[0]["peak_bytes_per_second"]

    intensities = [point["x"] for point in points]
    if flops_peak and bytes_peak:
        intensities.append(flops_peak / bytes_peak)
    left, right = min(intensities) / 2, max(intensities) * 4
    roof = _roof(flops_peak, bytes_peak, left, right)
    rates = [row["y"] for row in points + roof]
    families = {point["family"] for point in points}
    colour = fig.colours("family", {family: _COLOURS.get(family, fig.GREY) for family in sorted(families)})
    area = fig.number("time_share", scale={"range": [20, 900], "domainMin": 0}, legend=None)
    tips = fig.tooltip("node", "op", "time", "rate", "bandwidth", "of_peak")
    spec = {
        "height": 340,
        "encoding": {
            "x": _log_axis("x", "FLOPs per byte", left, right),
            "y": _log_axis("y", "GFLOP/s", min(rates) / 2, max(rates) * 2.5),
        },
        "layer": [
            fig.layer({"type": "line", "color": fig.INK, "strokeWidth": 1.5}, "is_roof"),
            fig.layer({"type": "text", "align": "right", "dy": -9}, "peaks", text={"field": "peaks"}),
            fig.layer({"type": "circle", "opacity": 0.65}, "node", color=colour, size=area, tooltip=tips),
        ],
    }
    share = sum(point["time_share"] for point in points)
    notes = [
        f"Run {fig.short(run, 60)}. A circle is a node, and its area is its time. The chart has"
        f" {counted(len(points), 'node')}, with {share:.0%} of the device's time; the others"
        " do no arithmetic, have no count, or are the shortest."
    ]
    if not (flops_peak and bytes_peak):
        notes.append(sentence(advice.PEAKS.explained(db, run)))
    if any((node["peak_share"] or 0) > 1 for node in shown):
        notes.append(ABOVE_PEAK)
    return Figure(f"Roofline of {device}", notes, points + roof, spec, query)


def _view_at(*peaks: float | None) -> str:
    for peak in peaks:
        if peak is not None and not (isinstance(peak, int | float) and 0 < peak < math.inf):
            raise Error(f"a peak must be a positive number, such as 2e12, not {peak!r}")
    if not any(peaks):
        return "roofline"
    return f"roofline_at({', '.join(f'{peak:e}' if peak else 'NULL' for peak in peaks)})"


def _point(node: Record, total_ns: int) -> Record:
    of_peak = "unknown" if node["peak_share"] is None else f"{node['peak_share']:.1%}"
    return {
        "x": node["flops_per_byte"],
        "y": node["flops_per_second"] / 1e9,
        "time_share": node["total_ns"] / total_ns,
        "family": node["family"] or "other",
        "node": fig.short(node["name"], 120),
        "op": node["op"],
        "time": duration(node["total_ns"]),
        "rate": f"{node['flops_per_second'] / 1e9:,.2f} GFLOP/s",
        "bandwidth": f"{node['bytes_per_second'] / 1e9:,.2f} GB/s",
        "of_peak": f"{of_peak}, bound by {node['bound']}" if node["bound"] else of_peak,
    }


def _roof(flops_peak: float | None, bytes_peak: float | None, left: float, right: float) -> list[Record]:
    """Return the corners of the line that no node can pass. The last corner has a caption with the known peaks."""
    if not (flops_peak or bytes_peak):
        return []
    corners = [left, flops_peak / bytes_peak, right] if flops_peak and bytes_peak else [left, right]
    rows: list[Record] = [
        {"x": x, "y": min(flops_peak or math.inf, x * (bytes_peak or math.inf)) / 1e9, "is_roof": True} for x in corners
    ]
    peaks = [f"{peak / 1e9:,.0f} {unit}" for peak, unit in ((flops_peak, "GFLOP/s"), (bytes_peak, "GB/s")) if peak]
    rows[-1]["peaks"] = f"peak: {', '.join(peaks)}"
    return rows


def _log_axis(field: str, title: str, low: float, high: float) -> Record:
    powers = [10.0**power for power in range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)]
    scale = {"type": "log", "domain": [low, high], "nice": False}
    ticks = powers if len(powers) > 4 else [power * step for power in powers for step in (1, 2, 5)]
    return fig.number(field, title, scale=scale, axis={"values": ticks, "format": ",~r"})
