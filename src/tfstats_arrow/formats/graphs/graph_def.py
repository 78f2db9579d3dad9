"""Flattens one GraphDef into `graphs`, `functions`, `graph_nodes`, `graph_edges` and `graph_attrs`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import text_format

from tfstats_arrow.decode.columns import Codes, Ids, Indices, Mask, Rows
from tfstats_arrow.decode.plan import plan_for
from tfstats_arrow.decode.pool import descriptor_of, parse
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.executions.tracks import parse_track
from tfstats_arrow.formats.graphs.attrs import AttrColumns
from tfstats_arrow.formats.graphs.copies import NO_ORIGIN
from tfstats_arrow.formats.graphs.functions import function_rows
from tfstats_arrow.formats.graphs.tables import FUNCTIONS, GRAPH_ATTRS, GRAPH_EDGES, GRAPH_NODES, GRAPHS
from tfstats_arrow.formats.rows.arrays import Maybe, lists, spread, text
from tfstats_arrow.formats.rows.groups import look_up
from tfstats_arrow.formats.rows.output import Output, Values
from tfstats_arrow.formats.tensors.constants import Constants
from tfstats_arrow.schema.table import NAME, TEXT

_INDEX = r"(?::(?P<index>\d{1,9}))?$"
_IN_A_GRAPH = r"(?s)^\^?(?P<name>.*?)(?P<output>)" + _INDEX
_IN_A_FUNCTION = r"(?s)^\^?(?P<name>.*?)(?::(?P<output>[A-Za-z_]\w*))?" + _INDEX
PLAN = plan_for(descriptor_of("GraphDef"), opaque=["AttrValue", "FullTypeDef", "OpDef"], skipped=["GraphDebugInfo"])


def edge_columns(
    nodes: Rows, node_ids: Ids, arguments: Sequence[Sequence[str]] | None
) -> tuple[dict[str, Values], Indices, pa.Array]:
    """Return the columns of `graph_edges`, the rows of the nodes that feed data to others, and unresolved inputs.

    `nodes` are the top level of one graph, or else the bodies of its functions, which have `arguments`.
    """
    inputs = nodes.entries("input")
    code, dst, written = inputs[""], inputs.parent, inputs.text().dictionary
    names, outputs, indices = _split(written, _IN_A_GRAPH if arguments is None else _IN_A_FUNCTION)
    is_control = _as_mask(pc.starts_with(written, "^"))[code]
    is_named = _as_mask(outputs.is_valid())[code]
    index = indices[code]

    # A name is unique only within its function, so a key has the function in its high half and the name in its low.
    scope = nodes.parent << 32
    src = look_up(scope + nodes["name"], scope[dst] + _codes_in(names, nodes.text("name").dictionary)[code])
    is_argument = np.zeros(len(inputs), bool)
    if arguments is not None:
        every = pa.array([name for function in arguments for name in function], pa.string()).dictionary_encode()
        owner = np.repeat(np.arange(len(arguments)), [len(function) for function in arguments]) << 32
        declared = np.isin(scope[dst] + _codes_in(names, every.dictionary)[code], owner + every.indices.to_numpy())
        is_argument = declared & ~is_control & ~is_named
        src[is_argument] = -1

    data_before = np.append(0, np.cumsum(~is_control))[:-1]  # for each input, how many data inputs precede it
    rows = pa.array(code)
    columns: dict[str, Values] = {
        "src_id": Maybe(node_ids[src], src >= 0),
        "dst_id": node_ids[dst],
        "is_control": is_control,
        "is_argument": is_argument,
        "src_name": names.dictionary_encode().take(rows),
        "src_slot": Maybe(np.maximum(index, 0), ~(is_control | is_argument | is_named)),
        "src_output": outputs.dictionary_encode().take(rows),
        "src_index": Maybe(index, (index >= 0) & (is_argument | is_named)),
        "dst_slot": Maybe(data_before - data_before[inputs.offsets[dst]], ~is_control),
    }
    return columns, src[(src >= 0) & ~is_control], written.take(code[(src < 0) & ~is_argument])


def _split(written: pa.Array, pattern: str) -> tuple[pa.Array, pa.Array, Indices]:
    """Return each input's name, its named output or NULL, and its index or -1."""
    marked = pc.or_(pc.starts_with(written, "^"), pc.match_substring(written, ":"))  # the rest need no regex
    name, output, index = pc.extract_regex(written.filter(marked), pattern).flatten()
    indices = np.full(len(written), -1)
    indices[_as_mask(marked)] = pc.if_else(pc.equal(index, ""), "-1", index).cast(pa.int64())
    outputs = pc.replace_with_mask(
        pa.nulls(len(written), pa.string()), marked, pc.if_else(pc.equal(output, ""), None, output)
    )
    return pc.replace_with_mask(written, marked, name), outputs, indices


def _codes_in(names: pa.Array, dictionary: pa.Array) -> Codes:
    """Return each name's position in the dictionary, or -1."""
    codes: Codes = pc.index_in(names, value_set=dictionary).fill_null(-1).to_numpy()
    return codes


def _as_mask(array: pa.Array) -> Mask:
    mask: Mask = array.to_numpy(zero_copy_only=False)
    return mask


class FlatGraph:
    """A decoded graph that is ready to be added to the tables.

    The constructor parses all that can fail, and raises MalformedError, so a graph is added whole or not at all.
    """

    def __init__(self, graph: Rows) -> None:
        self._graph = graph
        self._functions = function_rows(graph)
        self._top = _Nodes(graph.entries("node"))
        self._bodies = _Nodes(graph.entries("library.function").entries("node_def"))

    @property
    def records_every_shape(self) -> bool:
        """Return True if every node that feeds another has `_output_shapes`. Call `add` first.

        A graph with functions never counts, since their inputs name an output and not its slot.
        """
        return not len(self._bodies.rows) and self._top.producers_have_shapes

    def add(self, out: Output, *, whole: bool) -> list[Constants]:
        """Add the graph's rows to a template's output, and return its constants. The template adds the source.

        An input that names no node is a problem only in a `whole` graph, and not in a lone NodeDef.
        """
        graph_id = out.new_id("graph_id")
        graph, bodies = self._graph, self._bodies.rows
        producer = int(graph["versions.producer"][0] or graph["version"][0])
        out.add(
            GRAPHS,
            graph_id=[graph_id],
            num_nodes=[len(self._top.rows)],
            num_function_nodes=[len(bodies)],
            producer=[producer or None],
            min_consumer=Maybe(graph["versions.min_consumer"], graph["versions"]),
            bad_consumers=[graph.entries("versions.bad_consumers")[""].tolist() or None],
        )
        function_ids = out.new_ids("function_id", len(self._functions))
        out.add_records(
            FUNCTIONS,
            self._functions,
            function_id=function_ids,
            graph_id=np.full(len(function_ids), graph_id),
            num_nodes=bodies.counts,
        )
        in_function: dict[str, Values] = {
            "function_id": function_ids[bodies.parent],
            "function": spread([function["name"] for function in self._functions], bodies.parent, NAME),
        }
        arguments = [function["arguments"] for function in self._functions]
        added = [
            nodes.add(graph_id, out, *scope)
            for nodes, scope in ((self._top, ({}, None)), (self._bodies, (in_function, arguments)))
            if len(nodes.rows)
        ]
        dangling = [name for _, inputs in added for name in inputs.to_pylist()]
        if dangling and whole:
            examples = ", ".join(repr(name[:60]) for name in list(dict.fromkeys(dangling))[:3])
            message = f"{len(dangling)} of a graph's inputs name no node, or several, such as {examples}"
            out.report(NO_ORIGIN, Problem("unresolved_input", f"{message}; they are kept, with a NULL src_id"))
        return [constants for constants, _ in added]


class _Nodes:
    """The nodes at a graph's top level, or those of all its functions."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._attrs = rows.entries("attr")
        self.producers_have_shapes = True  # until `add` finds one without
        if len(rows):
            self._values = AttrColumns(self._attrs.text("value").dictionary)
        self._full_types = [
            text_format.MessageToString(parse("FullTypeDef", raw), as_one_line=True) or None
            for raw in rows.text("experimental_type").dictionary.to_pylist()
        ]

    def add(
        self, graph_id: int, out: Output, function: dict[str, Values], arguments: list[list[str]] | None
    ) -> tuple[Constants, pa.Array]:
        """Add the nodes with their edges and attrs. Return the constants, and the inputs that name no node."""
        nodes, attrs = self.rows, self._attrs
        node_ids = out.new_ids("graph_node_id", len(nodes))

        def strings(field: str, known: Mask) -> pa.Array:
            entries = nodes.entries(field)
            return lists(entries.offsets, entries.text().cast(TEXT), known)

        devices = [parse_track(device).device for device in nodes.text("device").dictionary.to_pylist()]
        out.add(
            GRAPH_NODES,
            graph_node_id=node_ids,
            graph_id=np.full(len(nodes), graph_id),
            **function,
            name=text(nodes, "name"),
            op=text(nodes, "op"),
            device=spread(devices, nodes["device"], NAME),
            raw_device=text(nodes, "device"),
            inputs=strings("input", np.ones(len(nodes), bool)),
            **{
                field: strings(f"experimental_debug_info.{field}", nodes["experimental_debug_info"])
                for field in ("original_node_names", "original_func_names")
            },
            full_type=spread(self._full_types, nodes["experimental_type"], NAME),
        )
        edges, producers, dangling = edge_columns(nodes, node_ids, arguments)
        out.add(GRAPH_EDGES, **edges, graph_id=np.full(len(nodes.entries("input")), graph_id))

        has_shapes = np.zeros(len(nodes), bool)
        shapes_key = attrs.text("key").dictionary.index("_output_shapes").as_py()
        has_shapes[attrs.parent[attrs["key"] == shapes_key]] = True
        self.producers_have_shapes = bool(has_shapes[producers].all())

        kept = attrs.map_entries()
        owner, values = attrs.parent[kept], attrs["value"][kept]
        out.add(
            GRAPH_ATTRS, graph_node_id=node_ids[owner], key=text(attrs, "key").take(kept), **self._values.take(values)
        )

        tensors = np.isin(values, self._values.tensor_codes)
        names, raw = nodes.text("name").take(owner[tensors]), attrs.text("value").take(kept[tensors])
        return Constants(NO_ORIGIN, node_ids[owner[tensors]], names, raw), dangling
