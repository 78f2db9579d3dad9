"""Graphs, from files of their own and from inside traces. Each distinct one is stored once for its source."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from tfstats_arrow.decode import wire
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Context, Reader, State
from tfstats_arrow.formats.graphs import tables
from tfstats_arrow.formats.graphs.functions import signature_rows
from tfstats_arrow.formats.graphs.graph_rows import GraphRows
from tfstats_arrow.formats.graphs.tables import GRAPH_LINKS, GRAPH_SIGNATURES
from tfstats_arrow.formats.rows.output import Origin, origin_columns
from tfstats_arrow.schema.inputs import PROBLEMS
from tfstats_arrow.schema.table import tables_in

_TABLES = (*tables_in(tables), PROBLEMS)
_NODE, _LIBRARY, _FUNCTION = 1, 2, 1  # fields of GraphDef, and of its library
_META_INFO, _META_GRAPH, _META_SIGNATURE = 1, 2, 5  # fields of MetaGraphDef
_META_GRAPHS = 2  # field of SavedModel
_PARTITIONS, _FUNCTIONS = 3, 4  # fields of RunMetadata
_STAGES = {1: "partition", 3: "optimised", 2: "written"}  # fields of FunctionGraphs
_LINKS_PER_BATCH = 1 << 14


@dataclass(frozen=True)
class _Link:
    origin: Origin
    bundle_id: int
    role: str
    cells: dict[str, Any] = field(default_factory=dict)


class GraphReader(Reader):
    """Where bytes can be kept, the graphs inside a trace or an event wait until a table needs them."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._keep = context.keep
        self._rows = GraphRows(context)
        self._waiting: deque[Callable[[], None]] = deque()
        self._links: list[tuple[int, _Link]] = []
        self._in_functions: tuple[Origin | None, set[int]] = None, set()
        self._known: dict[int, dict[str, int]] = defaultdict(dict)  # by source and content, the graph_id

    def add(self, kind: str, data: memoryview, origin: Origin) -> None:
        adders = {
            "graph_def": self._add_graph_def,
            "node_def": self._add_node_def,
            "function_def": self._add_function_def,
            "meta_graph": self._add_meta_graph,
            "saved_model": self._add_saved_model,
            "traced_graphs": self._add_traced,
        }
        adders[kind](data, origin)

    def state(self, source_id: int) -> State:
        return {"graphs": self._known[source_id]}

    def resume(self, source_id: int, state: State) -> None:
        graphs = state.get("graphs")
        self._known[source_id] = dict(graphs) if isinstance(graphs, dict) else {}

    def _add_graph_def(self, data: memoryview, origin: Origin) -> None:
        if origin.offset is None:
            self._store(data, self._link(origin, "written"), alone=True)
        else:
            self._later(data, self._link(origin, "written"), self._store)

    def _add_node_def(self, data: memoryview, origin: Origin) -> None:
        self._store(wire.enclosed(_NODE, data), self._link(origin, "written"), alone=True, whole=False)

    def _add_function_def(self, data: memoryview, origin: Origin) -> None:
        self._store(wire.enclosed(_LIBRARY, wire.enclosed(_FUNCTION, data)), self._link(origin, "written"), alone=True)

    def _add_meta_graph(self, data: memoryview, origin: Origin) -> None:
        if origin.offset is None:
            self._store_meta_graph(data, self._link(origin, "written"), alone=True)
        else:
            self._later(data, self._link(origin, "written"), self._store_meta_graph)

    def _add_saved_model(self, data: memoryview, origin: Origin) -> None:
        meta_graphs = wire.delimited(data)[_META_GRAPHS]
        if not meta_graphs:
            raise MalformedError("it has no meta graph")
        self._store_meta_graph(meta_graphs[0], self._link(origin, "written"), alone=len(meta_graphs) == 1)
        for meta_graph in meta_graphs[1:]:
            self._attempt(origin, lambda: self._store_meta_graph(meta_graph, self._link(origin, "written")))  # noqa: B023

    def _add_traced(self, data: memoryview, origin: Origin) -> None:
        parts = wire.delimited(data)
        for function in parts[_FUNCTIONS]:
            self._later(function, self._link(origin, "partition"), self._store_stages)
        if partitions := parts[_PARTITIONS]:
            link = self._link(origin, "partition")
            for partition in partitions:
                self._later(partition, link, self._store_partition)

    def flush(self) -> None:
        self._rows.flush()
        links, self._links = self._links, []
        self.out.add_records(
            GRAPH_LINKS,
            [{"graph_id": id_, "bundle_id": link.bundle_id, "role": link.role, **link.cells} for id_, link in links],
            **origin_columns(GRAPH_LINKS, [link.origin for _, link in links], np.arange(len(links))),
        )

    def _link(self, origin: Origin, role: str) -> _Link:
        return _Link(origin, self.out.new_id("bundle_id"), role)

    def _later(self, data: memoryview, link: _Link, store: Callable[[memoryview, _Link], object]) -> None:
        if not self._keep:
            return self._attempt(link.origin, lambda: store(data, link))
        if not self._waiting:
            self.out.defer(_TABLES, self._catch_up)
        kept = self._keep(data)
        return self._waiting.append(lambda: self._attempt(link.origin, lambda: store(kept(), link)))

    def _catch_up(self) -> None:
        while self._waiting:
            self._waiting[0]()
            self._waiting.popleft()
        self.flush()

    def _attempt(self, origin: Origin, job: Callable[[], object]) -> None:
        try:
            job()
        except MalformedError as error:
            self.out.report(origin, Problem("malformed", f"a graph was skipped: {error.cause}"))

    def _store_stages(self, data: memoryview, link: _Link) -> None:
        if self._in_functions[0] is not link.origin:
            self._in_functions = link.origin, set()
        for role, graph in _stages(data):
            self._in_functions[1].add(self._store(graph, _Link(link.origin, link.bundle_id, role)))

    def _store_partition(self, data: memoryview, link: _Link) -> None:
        """A function's partitions are listed once more at the top level, and need no second link."""
        graph_id = self._graph_id(data, link)
        if self._in_functions[0] is not link.origin or graph_id not in self._in_functions[1]:
            self._add_link(graph_id, link)

    def _store_meta_graph(self, data: memoryview, link: _Link, *, alone: bool = False) -> None:
        parts = wire.delimited(data)
        wanted = (wire.enclosed(number, part) for number in (_META_INFO, _META_SIGNATURE) for part in parts[number])
        meta = parse("MetaGraphDef", b"".join(wanted))
        info = meta.meta_info_def
        link.cells.update(meta_tags=list(info.tags), tensorflow_version=info.tensorflow_version or None)
        graph_id = self._store(wire.merged(parts[_META_GRAPH]), link, alone=alone)
        known = self._known[link.origin.source_id]
        key = f"{graph_id}:{xxhash.xxh3_128_hexdigest(meta.SerializeToString(deterministic=True))}"
        if meta.signature_def and key not in known:
            known[key] = graph_id
            self.out.add_records(GRAPH_SIGNATURES, [{"graph_id": graph_id, **row} for row in signature_rows(meta)])

    def _store(self, data: memoryview, link: _Link, *, alone: bool = False, whole: bool = True) -> int:
        graph_id = self._rows.add(data, link.origin, link.role, whole=whole) if alone else self._graph_id(data, link)
        self._add_link(graph_id, link)
        return graph_id

    def _add_link(self, graph_id: int, link: _Link) -> None:
        self._links.append((graph_id, link))
        if len(self._links) >= _LINKS_PER_BATCH:
            self.flush()

    def _graph_id(self, data: memoryview, link: _Link) -> int:
        # The same graph has other bytes in each step, since maps are written in any order.
        canonical = parse("GraphDef", data).SerializeToString(deterministic=True)
        known, key = self._known[link.origin.source_id], xxhash.xxh3_128_hexdigest(canonical)
        if key not in known:
            known[key] = self._rows.add(memoryview(canonical), link.origin, link.role, content_key=key)
        return known[key]


def _stages(function_graphs: memoryview) -> Iterator[tuple[str, memoryview]]:
    parts = wire.delimited(function_graphs)
    for number, role in _STAGES.items():
        if role == "partition":
            yield from ((role, graph) for graph in parts[number])
        elif parts[number]:
            yield role, wire.merged(parts[number])
