"""Altair charts of a database: `tfs.plot.memory(db)`. They need the extra `[plot]`.

A chart shows itself in a notebook, and `chart.save("memory.png")` writes a PNG, SVG, PDF or HTML file. Large inputs are
reduced first, and the subtitle says how. Each raises Error, with how to record it, if the files lack what it shows.
"""

import json
import re
from typing import TYPE_CHECKING

import pyarrow as pa

from tfstats_arrow.answers.analyses import sweep as _sweep
from tfstats_arrow.answers.analyses.diff import chart as _changes
from tfstats_arrow.answers.analyses.efficiency import chart as _efficiency
from tfstats_arrow.answers.analyses.memory import chart as _memory
from tfstats_arrow.answers.analyses.paths import chart as _timeline
from tfstats_arrow.answers.analyses.paths import lanes as _lanes
from tfstats_arrow.answers.analyses.sharding import chart as _sharding
from tfstats_arrow.answers.analyses.steps import chart as _steps
from tfstats_arrow.answers.analyses.time import charts as _ops
from tfstats_arrow.answers.analyses.training import chart as _scalars
from tfstats_arrow.answers.analyses.trend import chart as _trend
from tfstats_arrow.answers.analyses.waits import chart as _waits
from tfstats_arrow.answers.analyses.weights import charts as _tensors
from tfstats_arrow.answers.blocks.figure import NEEDS_EXTRA, Figure
from tfstats_arrow.database import Database, engine_of
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error

if TYPE_CHECKING:
    from altair import LayerChart

__all__ = [
    "collectives",
    "diff",
    "memory",
    "roofline",
    "scalars",
    "scopes",
    "step_breakdown",
    "step_times",
    "tensors",
    "timeline",
    "top_ops",
    "trend",
    "trials",
    "utilisation",
]


def __dir__() -> list[str]:
    return __all__


def top_ops(
    db: Database, *, by: str = "op", run: str | None = None, device: str | None = None, limit: int = 15
) -> "LayerChart":
    """The op types that take the most time, or with `by="name"` the nodes, each on its device."""
    return _chart(_ops.top_ops(_engine(db).scoped(run), by, run, device, limit))


def scopes(db: Database, *, run: str | None = None, device: str | None = None) -> "LayerChart":
    """A device's time by name scope, as an icicle. By default the busiest accelerator, or else the busiest device."""
    return _chart(_ops.scopes(_engine(db).scoped(run), run, device))


def timeline(
    db: Database, *, run: str | None = None, step: int | None = None, step_id: int | None = None
) -> "LayerChart":
    """One step on each device, with the critical path marked. Of several steps, the first run's median."""
    engine = _engine(db).scoped(run)
    return _chart(_timeline.timeline(engine, _lanes.median_step(engine, run, step, step_id)))


def memory(
    db: Database, *, run: str | None = None, step: int | None = None, step_id: int | None = None
) -> "LayerChart":
    """What a step's allocations held over time, with the peak. Of several steps, the one with the highest.

    Without allocation records, it shows what XLA planned for the step's largest program.
    """
    engine = _engine(db).scoped(run)
    return _chart(_memory.memory(engine, _memory.highest_peak(engine, run, step, step_id)))


def roofline(
    db: Database,
    *,
    run: str | None = None,
    device: str | None = None,
    peak_flops_per_second: float | None = None,
    peak_bytes_per_second: float | None = None,
) -> "LayerChart":
    """Each node's rate and intensity, under its device's peaks: the profile's, unless they are given here.

    By default the busiest accelerator, or else the busiest device.
    """
    engine = _engine(db).scoped(run, for_page=True)
    return _chart(_efficiency.roofline(engine, run, device, peak_flops_per_second, peak_bytes_per_second))


def collectives(db: Database, *, run: str | None = None, limit: int = 15) -> "LayerChart":
    """The time of each collective: its transfer, its wait for the last device, and what is hidden behind computing."""
    return _chart(_sharding.collectives(_engine(db).scoped(run, for_page=True), run, limit))


def step_times(db: Database, *, run: str | None = None) -> "LayerChart":
    """The time of each step of each run, with the slow ones marked."""
    return _chart(_steps.step_times(_engine(db).scoped(run), run))


def step_breakdown(db: Database, *, run: str | None = None, device: str | None = None) -> "LayerChart":
    """Each step's wall clock by cause, as stacked bars. By default the latest run, on the device that computes most.

    A profile that marks no steps has a bar for each device instead.
    """
    return _chart(_waits.step_breakdown(_engine(db).scoped(run, for_page=True), run, device))


def trend(db: Database) -> "LayerChart":
    """The median step of each run, in order of time, with the lasting changes and the outliers marked."""
    return _chart(_trend.trend(_engine(db)))


def utilisation(db: Database, *, run: str | None = None) -> "LayerChart":
    """The wall clock of each device by cause: how much of it the device computed, and what it waited for."""
    return _chart(_waits.utilisation(_engine(db).scoped(run, for_page=True), run))


def diff(changes: pa.Table, *, subject: str | None = None, limit: int = 15) -> "LayerChart":
    """The largest changes in a result of `tfs.diff`. `subject` is `node`, `op`, `layer`, `tensor` or `memory`."""
    return _chart(_changes.diff(changes, subject, limit))


def tensors(db: Database, names: str | None = None, *, stat: str = "l2_norm", run: str | None = None) -> "LayerChart":
    """A column of `tensor_stats` across a run's checkpoints; for a lone checkpoint, the range of each tensor's values.

    `names` is a name, a label or a glob of them. By default the weights are shown, and whatever has NaNs.
    """
    return _chart(_tensors.tensors(_engine(db).scoped(run), names, stat, run))


def scalars(db: Database, tag: str | None = None, *, run: str | None = None) -> "LayerChart":
    """A logged scalar over the steps of each run. `tag` is its name, or a glob of names; by default the main loss."""
    return _chart(_scalars.scalars(_engine(db), tag, run))


def trials(db: Database, tag: str | None = None, *, limit: int = 20) -> "LayerChart":
    """The best and the final value of a sweep's best trials. `tag` names the measure; by default that of `trials`."""
    return _chart(_sweep.chart(_engine(db), tag, limit))


def _engine(db: Database) -> Engine:
    return engine_of(db, "this plot")


def _chart(figure: Figure) -> "LayerChart":
    try:
        import altair
    except ImportError as error:
        raise Error(f"plots need Altair ({error}). {NEEDS_EXTRA}") from None
    # Altair puts its JSON in a <script> as it is, where a name could end the element. An unseen space prevents that.
    spec = json.loads(re.sub("<(?=[/!])", "<\u200b", json.dumps(figure.spec())))
    data = spec.pop("data")  # Altair would make an object of each row
    chart: LayerChart = altair.LayerChart.from_dict(spec, validate=False)
    chart.data = data
    return chart
