"""Reads graphs, from their own files and from inside traces. Each distinct graph is stored once for its source."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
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
    """A row of `graph_links`, less its graph_id."""

    origin: Origin
    bundle_id: int
    role: str
    cells: dict[str, Any] = field(default_factory=dict)


class GraphReader(Reader):
    """Reads graphs. If the context can keep bytes, those inside a trace or an event wait until a table is used."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._keep = context.keep
        self._rows = GraphRows(context)
        self._waiting: deque[Callable[[], None]] = deque()
        self._links: list[tuple[int, _Link]] = []
        self._function_graphs: tuple[Origin | None, set[int]] = None, set()  # the ids in the latest trace
        self._known: dict[int, dict[str, int]] = defaultdict(dict)  # by source and content, the graph_id

    def add(self, kind: str, data: memoryview, origin: Origin) -> None:
        match kind:
            case "traced_graphs":
                self._add_traced(data, origin)
            case "saved_model":
                self._add_saved_model(data, origin)
            case "node_def":
                self._store(wire.enclosed(_NODE, data), self._new_link(origin, "written"), alone=True, whole=False)
            case "function_def":
                graph = wire.enclosed(_LIBRARY, wire.enclosed(_FUNCTION, data))
                self._store(graph, self._new_link(origin, "written"), alone=True)
            case _:
                store = self._store_meta_graph if kind == "meta_graph" else self._store
                if origin.offset is None:  # it is a file of its own, and not in an event
                    store(data, self._new_link(origin, "written"), alone=True)
                else:
                    self._store_later(data, self._new_link(origin, "written"), store)

    def state(self, source_id: int) -> State:
        return {"graphs": self._known[source_id]}

    def resume(self, source_id: int, state: State) -> None:
        graphs = state.get("graphs")
        self._known[source_id] = dict(graphs) if isinstance(graphs, dict) else {}

    def _add_saved_model(self, data: memoryview, origin: Origin) -> None:
        meta_graphs = wire.delimited(data)[_META_GRAPHS]
        if not meta_graphs:
            raise MalformedError("it has no meta graph")
        self._store_meta_graph(meta_graphs[0], self._new_link(origin, "written"), alone=len(meta_graphs) == 1)
        for meta_graph in meta_graphs[1:]:
            link = self._new_link(origin, "written")
            self._report_if_malformed(origin, partial(self._store_meta_graph, meta_graph, link))

    def _add_traced(self, data: memoryview, origin: Origin) -> None:
        parts = wire.delimited(data)
        for function in parts[_FUNCTIONS]:
            self._store_later(function, self._new_link(origin, "partition"), self._store_stages)
        if partitions := parts[_PARTITIONS]:
            link = self._new_link(origin, "partition")
            for partition in partitions:
                self._store_later(partition, link, self._store_partition)

    def flush(self) -> None:
        self._rows.flush()
        links, self._links = self._links, []
        self.out.add_records(
            GRAPH_LINKS,
            [{"graph_id": id_, "bundle_id": link.bundle_id, "role": link.role, **link.cells} for id_, link in links],
            **origin_columns(GRAPH_LINKS, [link.origin for _, link in links], np.arange(len(links))),
        )

    def _new_link(self, origin: Origin, role: str) -> _Link:
        return _Link(origin, self.out.new_id("bundle_id"), role)

    def _store_later(self, data: memoryview, link: _Link, store: Callable[[memoryview, _Link], object]) -> None:
        """Put off `store` until a table needs it, or run it now if bytes cannot be kept."""
        if not self._keep:
            return self._report_if_malformed(link.origin, lambda: store(data, link))
        if not self._waiting:
            self.out.defer(_TABLES, self._catch_up)
        kept = self._keep(data)
        return self._waiting.append(lambda: self._report_if_malformed(link.origin, lambda: store(kept(), link)))

    def _catch_up(self) -> None:
        while self._waiting:
            self._waiting[0]()
            self._waiting.popleft()
        self.flush()

    def _report_if_malformed(self, origin: Origin, job: Callable[[], object]) -> None:
        try:
            job()
        except MalformedError as error:
            self.out.report(origin, Problem("malformed", f"a graph was skipped: {error.cause}"))

    def _store_stages(self, data: memoryview, link: _Link) -> None:
        """Store a function's graphs: its partitions, and its optimised and written forms."""
        if self._function_graphs[0] is not link.origin:
            self._function_graphs = link.origin, set()
        for role, graph in _stages(data):
            self._function_graphs[1].add(self._store(graph, _Link(link.origin, link.bundle_id, role)))

    def _store_partition(self, data: memoryview, link: _Link) -> None:
        """Store a partition graph, and link it unless it only repeats one of a function's partitions."""
        graph_id = self._graph_id(data, link)
        if self._function_graphs[0] is not link.origin or graph_id not in self._function_graphs[1]:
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
        """Store a graph and its link, and return its id. If it is `alone` in its source, skip the hashing."""
        graph_id = self._rows.add(data, link.origin, link.role, whole=whole) if alone else self._graph_id(data, link)
        self._add_link(graph_id, link)
        return graph_id

    def _add_link(self, graph_id: int, link: _Link) -> None:
        self._links.append((graph_id, link))
        if len(self._links) >= _LINKS_PER_BATCH:
            self.flush()

    def _graph_id(self, data: memoryview, link: _Link) -> int:
        """Return the id of a graph, adding its rows if its source does not have it yet."""
        # The same graph has other bytes in each step, since maps are written in any order.
        canonical = parse("GraphDef", data).SerializeToString(deterministic=True)
        known, key = self._known[link.origin.source_id], xxhash.xxh3_128_hexdigest(canonical)
        if key not in known:
            known[key] = self._rows.add(memoryview(canonical), link.origin, link.role, content_key=key)
        return known[key]


def _stages(function_graphs: memoryview) -> Iterator[tuple[str, memoryview]]:
    """Yield the role and the bytes of each graph in a FunctionGraphs."""
    parts = wire.delimited(function_graphs)
    for number, role in _STAGES.items():
        if role == "partition":
            yield from ((role, graph) for graph in parts[number])
        elif parts[number]:
            yield role, wire.merged(parts[number])
