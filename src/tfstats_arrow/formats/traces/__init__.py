"""Reads RunMetadata, StepStats, the timelines that are drawn from StepStats, and cost graphs."""

from tfstats_arrow.decode import wire
from tfstats_arrow.decode.pool import descriptor_of, parse
from tfstats_arrow.decode.resemblance import clearly_fits
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Context, Format, Head, Kind, Reader
from tfstats_arrow.formats.rows.batch import UNKNOWN_FIELDS, Batch
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.traces import costs, step_stats, tables, timeline
from tfstats_arrow.schema import executions
from tfstats_arrow.schema.table import tables_in

_STEP_STATS, _COST_GRAPH, _PARTITIONS, _FUNCTIONS, _SESSION = range(1, 6)  # fields of RunMetadata
_DEVICES = 1  # field of StepStats


class TraceReader(Reader):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._steps = Batch(step_stats.PLAN, step_stats.flatten_steps, self.out)
        self._costs = Batch(costs.PLAN, costs.flatten_costs, self.out)

    def add(self, kind: str, data: memoryview, origin: Origin) -> None:
        if kind == "run_metadata":
            self._add_run_metadata(data, origin)
        elif kind == "cost_graph":
            self._add_cost_graph(data, origin)
        elif kind == "timeline":
            for run in timeline.split_runs(data):
                self._add_step_stats(run, origin._replace(has_op_times=False))
        else:
            self._add_step_stats(data, origin)

    def _add_run_metadata(self, data: memoryview, origin: Origin) -> None:
        parts = wire.delimited(data)
        if any(not 0 < number <= _SESSION for number in parts):
            self.out.report(origin, UNKNOWN_FIELDS)
        if parts[_SESSION]:
            session = parse("SessionMetadata", wire.merged(parts[_SESSION]))
            origin = origin._replace(session_name=session.name or None, session_version=session.version)
        try:
            origin = self._add_step_stats(wire.merged(parts[_STEP_STATS]), origin)
        except MalformedError as error:
            raise MalformedError(f"in its step_stats, {error.cause}") from None
        try:
            self._add_cost_graph(wire.merged(parts[_COST_GRAPH]), origin)
        except MalformedError as error:
            self.out.report(origin, Problem("malformed", f"the cost graph was skipped: {error.cause}"))
        if parts[_PARTITIONS] or parts[_FUNCTIONS]:
            self.context.hand_on("traced_graphs", data, origin)

    def _add_step_stats(self, data: memoryview, origin: Origin) -> Origin:
        """Add one step, and return the origin for the graphs that came with it."""
        if _DEVICES in wire.delimited(data):
            origin = origin._replace(step_id=self.out.new_id("step_id"))
            self._steps.append(data, origin)
        else:
            self.out.report(origin, UNKNOWN_FIELDS if data else step_stats.NO_TIMINGS)
        return origin

    def _add_cost_graph(self, data: memoryview, origin: Origin) -> None:
        if data:
            self._costs.append(data, origin)

    def flush(self) -> None:
        self._steps.flush()
        self._costs.flush()


def _trace_kind(name: str, message: str, name_hint: str) -> Kind:
    def is_clear(head: Head) -> bool:
        """Return True if the bytes clearly fit. Traces come by the thousand, so that spares weighing other kinds."""
        return clearly_fits(descriptor_of(message), head.data)

    return Kind(name, message, is_surely=is_clear, name_hint=name_hint, tie_rank=-2)


FORMAT = Format(
    name="traces",
    revision=2,
    kinds=(
        _trace_kind("run_metadata", "RunMetadata", "run.?meta"),
        _trace_kind("step_stats", "StepStats", "step.?stats"),
        Kind("cost_graph", "CostGraphDef", name_hint="cost", telling_keys="name id dimension compute_cost"),
        Kind(
            "timeline",
            "StepStats",
            encoding="json",
            is_surely=lambda head: timeline.is_timeline(head.data),
            convert=timeline.to_step_stats,
        ),
    ),
    tables=tables_in(executions, tables),
    reader=TraceReader,
    hands_on=("traced_graphs",),
    usual_names=r"run_?meta|step_?stats|timeline.*\.json",
    records_times=True,
)
