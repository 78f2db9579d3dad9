"""Adds graphs to the tables. A graph that many files repeat, as traces do, is flattened only once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tfstats_arrow import decode
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Context
from tfstats_arrow.formats.graphs.copies import NO_ORIGIN, Copy, Template
from tfstats_arrow.formats.graphs.graph_def import PLAN, FlatGraph
from tfstats_arrow.formats.graphs.shapes.flow import add_shapes
from tfstats_arrow.formats.graphs.tables import INFERRED_SHAPES
from tfstats_arrow.formats.rows.batch import UNKNOWN_FIELDS
from tfstats_arrow.formats.rows.output import Origin, Output
from tfstats_arrow.formats.tensors.constants import Constants

_REMEMBERED_GRAPHS, _REMEMBERED_BYTES = 32, 1 << 20  # how many, and the size of each
_ROWS_PER_BATCH = 1 << 17


class _Shapes:
    """The rows of `inferred_shapes` for one graph, which are worked out when first needed."""

    def __init__(self, graph_def: Callable[[], memoryview]) -> None:
        self._graph_def = graph_def

    def add(self, copies: Sequence[Copy], out: Output) -> None:
        self._rows.add(copies, out)

    @cached_property
    def _rows(self) -> Template:
        rows = Template()
        try:
            add_shapes(self._graph_def(), rows.out)
        except MalformedError as error:
            message = f"a graph has no rows in inferred_shapes, so fewer FLOPs are counted: {error.cause}"
            rows.out.report(NO_ORIGIN, Problem("no_shapes", message, severity="note"))
        return rows


@dataclass(frozen=True, eq=False)
class _Flattened:
    rows: Template
    constants: list[Constants]
    shapes: _Shapes | None  # unless the graph records them all


class GraphRows:
    """Flattens graphs, remembers the latest ones, and adds their copies in batches."""

    def __init__(self, context: Context) -> None:
        self._context, self._out = context, context.out
        self._decoder = decode.best_decoder()(PLAN)
        self._remembered: dict[str, _Flattened] = {}
        self._waiting: dict[_Flattened, list[Copy]] = defaultdict(list)

    def add(
        self, data: memoryview, origin: Origin, role: str, *, whole: bool = True, content_key: str | None = None
    ) -> int:
        """Add a graph, and return its graph_id. Raise MalformedError, having added nothing, if it is damaged."""
        earlier = self._remembered.get(content_key) if content_key else None
        graph = earlier or self._flatten(data, whole=whole)
        copy = Copy(origin, role, graph.rows.take_ids(self._out))
        if self._context.keep:
            first = copy.first_ids["graph_node_id"]
            for each in graph.constants:
                moved = replace(each, origin=origin, graph_node_ids=each.graph_node_ids + first)
                self._context.values.constants.append(moved)
        self._waiting[graph].append(copy)
        if not earlier or len(self._waiting[graph]) * graph.rows.num_rows >= _ROWS_PER_BATCH:
            self._add_copies(graph)
        if content_key and len(data) <= _REMEMBERED_BYTES:
            self._remembered[content_key] = graph
            if len(self._remembered) > _REMEMBERED_GRAPHS:
                self._add_copies(self._remembered.pop(next(iter(self._remembered))))
        return copy.first_ids["graph_id"]

    def flush(self) -> None:
        for graph in list(self._waiting):
            self._add_copies(graph)

    def _flatten(self, data: memoryview, *, whole: bool) -> _Flattened:
        rows = Template()
        if self._decoder.append(data):
            rows.out.report(NO_ORIGIN, UNKNOWN_FIELDS)
        graph = FlatGraph(self._decoder.drain())
        constants = graph.add(rows.out, whole=whole)
        if graph.records_every_shape:
            return _Flattened(rows, constants, None)
        return _Flattened(rows, constants, _Shapes(self._context.keep(data) if self._context.keep else lambda: data))

    def _add_copies(self, graph: _Flattened) -> None:
        if not (copies := self._waiting.pop(graph, None)):
            return
        graph.rows.add(copies, self._out)
        # Inferring shapes takes many times longer than the rest of a graph, so it waits for its own table.
        if graph.shapes and self._context.keep:
            self._out.defer([INFERRED_SHAPES], partial(graph.shapes.add, copies, self._out))
        elif graph.shapes:
            graph.shapes.add(copies, self._out)
