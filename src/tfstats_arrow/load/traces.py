"""RunMetadata, StepStats and CostGraphDef."""

from collections import defaultdict
from dataclasses import replace

from google.protobuf.message import DecodeError

from tfstats_arrow import messages
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.flatten import costs, steps
from tfstats_arrow.flatten.output import Origin, Output
from tfstats_arrow.load.batch import UNKNOWN_FIELDS, Batch
from tfstats_arrow.messages import wire

_STEP_STATS, _COST_GRAPH, _SESSION = 1, 2, 5  # fields of RunMetadata


class Traces:
    def __init__(self, out: Output) -> None:
        self._out = out
        self._steps = Batch(steps.PLAN, steps.flatten_steps, out)
        self._costs = Batch(costs.PLAN, costs.flatten_costs, out)

    def add_run_metadata(self, data: memoryview, origin: Origin) -> None:
        parts: dict[int, list[memoryview]] = defaultdict(list)
        for number, wire_type, start, end in wire.fields(data):
            if wire_type != wire.DELIMITED or number > _SESSION:
                self._out.report(origin, UNKNOWN_FIELDS)
            else:
                parts[number].append(data[start:end])
        if parts[_SESSION]:
            try:
                session = messages.SessionMetadata.FromString(b"".join(parts[_SESSION]))
            except DecodeError:
                raise MalformedError("its session_metadata cannot be parsed") from None
            origin = replace(origin, session_name=session.name or None, session_version=session.version)
        try:
            origin = self.add_step_stats(_merged(parts[_STEP_STATS]), origin)
        except MalformedError as error:
            raise MalformedError(f"in its step_stats, {error.cause}") from None
        try:
            self.add_cost_graph(_merged(parts[_COST_GRAPH]), origin)
        except MalformedError as error:
            self._out.report(origin, Problem("malformed", f"the cost graph was skipped: {error.cause}"))

    def add_step_stats(self, data: memoryview, origin: Origin) -> Origin:
        """Returns the origin of whatever came with this step."""
        if any((number, wire_type) == (1, wire.DELIMITED) for number, wire_type, _, _ in wire.fields(data)):
            origin = replace(origin, step_id=self._out.new_id("step_id"))
            self._steps.append(data, origin)
        else:
            self._out.report(origin, UNKNOWN_FIELDS if data else steps.NO_TIMINGS)
        return origin

    def add_cost_graph(self, data: memoryview, origin: Origin) -> None:
        if data:
            self._costs.append(data, origin)

    def flush(self) -> None:
        self._steps.flush()
        self._costs.flush()


def _merged(pieces: list[memoryview]) -> memoryview:
    """A message that is written in pieces is the pieces joined."""
    return pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))
