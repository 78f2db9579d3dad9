"""Graphs as tables: nodes, edges, functions, and the files that hold them."""

import shutil
import warnings

import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, SHARED, event, needs_shared, parse, rows, trace_event, value, write
from wire_strategies import damaged, encodings, tagged

import tfstats_arrow as tfs
from tfstats_arrow.decode.files.window import open_window
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.format import Head
from tfstats_arrow.formats.graphs import reader as graphs
from tfstats_arrow.formats.reading import loader as deferred
from tfstats_arrow.formats.reading.detect import HEAD_BYTES, detect

EDGES = """SELECT d.name, s.name, src_name, is_control, is_argument, src_slot, src_output, src_index, dst_slot
           FROM graph_edges JOIN graph_nodes d ON d.graph_node_id = dst_id
           LEFT JOIN graph_nodes s ON s.graph_node_id = src_id ORDER BY dst_id, is_control, dst_slot"""
FUNCTION = """
    signature { name: "f" is_stateful: true input_arg { name: "x" type: DT_FLOAT }
                input_arg { name: "rest" type_attr: "T" number_attr: "N" } output_arg { name: "y" type: DT_FLOAT } }
    node_def { name: "a" op: "Split" input: "x" input: "rest:1" }
    node_def { name: "x" op: "Add" input: "a:output:1" input: "a:output" input: "^a" }
    node_def { name: "c" op: "Neg" input: "x:z:0" input: "^x" }
    ret { key: "y" value: "c:y:0" } control_ret { key: "done" value: "x" }
    attr { key: "_noinline" value { b: true } }
    arg_attr { key: 0 value { attr { key: "_user_specified_name" value { s: "images" } } } }"""
GRAPH = parse(
    "GraphDef",
    """node { name: "a" op: "Placeholder" device: "/job:ps/task:1/cpu:0" experimental_type { type_id: TFT_TENSOR }
              experimental_debug_info { original_node_names: ["p", "q"] original_func_names: "g" } }
       node { name: "7" op: "f" input: "a" input: "a:12" input: "^a" }
       node { name: "b" op: "Neg" input: "^7" input: "7" }
       versions { producer: 27 bad_consumers: 3 }
       library { gradient { function_name: "f" gradient_func: "df" } function {"""
    + FUNCTION
    + "} }",
)
FORMS = {
    "binary": lambda message: message.SerializeToString(),
    "text": lambda message: str(message).encode(),
    "json": lambda message: json_format.MessageToJson(message).encode(),
}


def test_edges_at_the_top_level_and_in_a_function():
    assert rows(tfs.read(GRAPH), EDGES) == [
        ("7", "a", "a", False, False, 0, None, None, 0),
        ("7", "a", "a", False, False, 12, None, None, 1),
        ("7", "a", "a", True, False, None, None, None, None),
        ("b", "7", "7", False, False, 0, None, None, 0),
        ("b", "7", "7", True, False, None, None, None, None),
        ("a", None, "x", False, True, None, None, None, 0),
        ("a", None, "rest", False, True, None, None, 1, 1),
        ("x", "a", "a", False, False, None, "output", 1, 0),
        ("x", "a", "a", False, False, None, "output", None, 1),
        ("x", "a", "a", True, False, None, None, None, None),
        ("c", "x", "x", False, False, None, "z", 0, 0),
        ("c", "x", "x", True, False, None, None, None, None),
    ]


def test_an_edge_never_leaves_its_function():
    twice = tfs.messages.GraphDef(library={"function": [parse("FunctionDef", FUNCTION)] * 2}, node=GRAPH.node)
    crossing = """SELECT count(*) FILTER (s.function_id IS DISTINCT FROM d.function_id), count(*) FROM graph_edges
                  JOIN graph_nodes s ON s.graph_node_id = src_id JOIN graph_nodes d ON d.graph_node_id = dst_id"""
    assert rows(tfs.read(twice), crossing) == [(0, 15)]


def test_every_field_of_a_node_and_a_function():
    db = tfs.read(GRAPH)
    columns = "function, op, device, raw_device, inputs, original_node_names, original_func_names, full_type"
    assert rows(db, f"SELECT {columns} FROM graph_nodes WHERE name = 'a'") == [
        (None, "Placeholder", "ps:1/CPU:0", "/job:ps/task:1/cpu:0", [], ["p", "q"], ["g"], "type_id: TFT_TENSOR"),
        ("f", "Split", None, None, ["x", "rest:1"], None, None, None),
    ]
    columns = "signature, returns, control_returns, attrs, argument_attrs, is_stateful, gradient, num_nodes"
    signature, of_arguments = "(x: float32, rest: N * T) -> (y: float32)", {"x._user_specified_name": '"images"'}
    assert rows(db, f"SELECT {columns} FROM functions") == [
        (signature, {"y": "c:y:0"}, {"done": "x"}, {"_noinline": "true"}, of_arguments, True, "df", 3)
    ]
    assert rows(db, "SELECT role, num_nodes, num_function_nodes, producer, bad_consumers FROM graphs") == [
        ("written", 3, 3, 27, [3])
    ]


def test_an_input_that_names_nothing_is_kept_and_reported():
    graph = 'node { name: "a" op: "X" } node { name: "a" op: "X" } node { name: "b" op: "Y" input: ["gone:1", "a"] }'
    with pytest.warns(tfs.InputWarning, match="2 of a graph's inputs name no node.*'gone:1'"):
        db = tfs.read(graph.encode())
    assert rows(db, "SELECT src_id, src_name, src_slot FROM graph_edges") == [(None, "gone", 1), (None, "a", 0)]
    assert value(db, "SELECT kind FROM problems") == "unresolved_input"


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("message", "kind", "nodes"),
    [
        (GRAPH, "graph_def", 6),
        (tfs.messages.GraphDef(library=GRAPH.library), "graph_def", 3),
        (GRAPH.node[1], "node_def", 1),
        (GRAPH.library.function[0], "function_def", 3),
        (tfs.messages.MetaGraphDef(graph_def=GRAPH), "meta_graph", 6),
        (tfs.messages.SavedModel(meta_graphs=[{"graph_def": GRAPH}]), "saved_model", 6),
        (tfs.messages.RunMetadata(partition_graphs=[GRAPH]), "run_metadata", 6),
    ],
)
def test_each_container_in_each_encoding(tfstats, tmp_path, message, kind, nodes, form):
    path = write(tmp_path / "file", FORMS[form](message))
    db = tfs.read(path, strict=True)
    assert (value(db, "SELECT format FROM sources"), len(db.graph_nodes)) == (kind, nodes)
    assert parse(message.DESCRIPTOR.name, tfstats("decode", path).out) == message
    assert tfstats("summary", path).status == 0


def test_every_meta_graph_of_a_saved_model():
    argument = tfs.messages.TensorInfo(name="a:0", dtype="DT_INT32", tensor_shape={"dim": [{"size": -1}]})
    signature = tfs.messages.SignatureDef(inputs={"x": argument})
    model = tfs.messages.SavedModel(
        meta_graphs=[
            {"meta_info_def": {"tags": ["serve"]}, "graph_def": GRAPH, "signature_def": {"predict": signature}},
            {"meta_info_def": {"tags": ["serve", "gpu"]}, "graph_def": GRAPH},
            {"meta_info_def": {"tags": ["train"]}, "graph_def": {"node": GRAPH.node[:1]}},
        ]
    )
    db = tfs.read(model)
    assert rows(db, "SELECT graph_id, meta_tags FROM graph_links") == [
        (0, ["serve"]),
        (0, ["serve", "gpu"]),
        (1, ["train"]),
    ]
    assert rows(db, "SELECT signature, direction, key, tensor, dtype, shape FROM graph_signatures") == [
        ("predict", "input", "x", "a:0", "int32", [-1])
    ]


def test_text_with_content_that_is_not_declared():
    model = b"""meta_graphs { graph_def { node { name: "a" op: "NoOp" } }
        collection_def { key: "k" value { any_list { value { [type.googleapis.com/other.Thing] { size: 3 } } } } }
        object_graph_def { nodes { children { node_id: 1 } } } }"""
    assert len(tfs.read(model, strict=True).graph_nodes) == 1


def test_a_graph_that_every_step_repeats_is_stored_once():
    db = tfs.read(DATA / "logs/cnn_baseline")
    assert rows(db, "SELECT role, num_nodes FROM graphs") == [("written", 130), ("partition", 50)]
    assert rows(db, "SELECT role, count(*), count(DISTINCT step_id) FROM graph_links GROUP BY 1 ORDER BY 1") == [
        ("partition", 20, 20),
        ("written", 2, 0),  # as a graph, and in a meta graph
    ]


def test_graphs_are_compared_by_content_within_a_source():
    def graph(*attrs):
        entries = (tagged(5, 2, tagged(1, 2, key) + tagged(2, 2, tagged(3, 0, number))) for key, number in attrs)
        return event(graph_def=tagged(1, 2, tagged(1, 2, b"a") + tagged(2, 2, b"Op") + b"".join(entries)))

    x1, x2, y2, y1 = (b"x", b"\1"), (b"x", b"\2"), (b"y", b"\2"), (b"y", b"\1")
    log = graph(x1, y2) + graph(y2, x1) + graph(x2, y1)
    assert tfs.read(log, log).graph_links["graph_id"].to_pylist() == [0, 0, 1, 2, 2, 3]


def test_the_stages_of_a_tf_function():
    db = tfs.read(DATA / "traces/tf2_function.run_metadata.pb")
    assert rows(db, "SELECT role, bundle_id FROM graph_links") == [("partition", 0), ("optimised", 0), ("written", 0)]
    assert value(db, "SELECT count(DISTINCT name) FROM graph_nodes") == 69  # TensorFlow's answer


@pytest.mark.slow
def test_a_query_on_nodes_leaves_the_graphs_alone(monkeypatch):
    parsed = []
    real = graphs.parse
    monkeypatch.setattr(graphs, "parse", lambda name, data: parsed.append(name) or real(name, data))
    db = tfs.read(DATA / "logs/cnn_baseline")
    assert (value(db, "SELECT count(*) FROM ops"), len(db.nodes), parsed) == (1000, 1020, [])
    assert db.connection.sql("SELECT count(*) FROM graphs").fetchall() == [(2,)]
    assert parsed


def test_graphs_beyond_what_is_held_are_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "HELD_BYTES", 0)
    log = shutil.copytree(DATA / "logs/cnn_baseline", tmp_path / "log")
    again, changed = tfs.read(log), tfs.read(log)
    assert len(again.graph_links) == 22
    path = next(log.iterdir())
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.warns(tfs.InputWarning) as warned:
        assert 2 < len(changed.graph_links) < 22
    assert "changed since it was read" in str(warned[0].message)


def nested(depth):
    attr = tagged(3, 0, b"\1")
    for _ in range(depth):
        attr = tagged(10, 2, tagged(2, 2, tagged(1, 2, b"f") + tagged(2, 2, attr)))
    return tagged(
        1, 2, tagged(1, 2, b"a") + tagged(2, 2, b"Op") + tagged(5, 2, tagged(1, 2, b"f") + tagged(2, 2, attr))
    )


@pytest.mark.parametrize(
    "data",
    [
        nested(40),
        nested(5000),
        b'node { name: "a" op: "Op" ' + b'attr { key: "f" value { func { ' * 5000 + b"}}}" * 5000 + b"}",
        b'{"node": [{"op": "Op", ' + b'"attr": {"f": {"func": {' * 40 + b"}}}" * 40 + b"}]}",
        b'{"node": [{"op": "Op", ' + b'"attr": {"f": {"func": {' * 5000 + b"}}}" * 5000 + b"}]}",
    ],
    ids=["binary", "deep binary", "text", "json", "deep json"],
)
def test_nesting_past_the_limit_is_refused(data):
    with pytest.raises(tfs.Error, match=r"100 levels deep|depth is 100"):
        tfs.read(data)


def test_a_bad_graph_in_a_log_costs_only_itself():
    log = event(graph_def=nested(40)) + event(graph_def=nested(30)) + trace_event(1)
    db = tfs.read(log)
    with pytest.warns(tfs.InputWarning, match="a graph was skipped"):
        assert (len(db.steps), len(db.graphs), len(db.problems)) == (1, 1, 1)
    with pytest.raises(tfs.Error, match="a graph was skipped"):
        tfs.read(log, strict=True)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    damaged(st.just((DATA / "graphs/functions.graph_def.pb").read_bytes()))
    | damaged(st.just((DATA / "graphs/consts_tf2.graph_def.pb").read_bytes()))
    | encodings(GRAPH.DESCRIPTOR, 6)
)
def test_any_graph_gives_the_runtimes_nodes_or_an_error(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfs.InputWarning)
        try:
            db = tfs.read(data, kind="graph_def")
        except tfs.Error:
            return
    for name in TABLES:
        getattr(db, name).validate(full=True)
    graph = tfs.messages.GraphDef.FromString(data)
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert db.graph_nodes["inputs"].to_pylist() == [node.input for node in nodes]


@pytest.mark.slow
@needs_shared
def test_every_real_file_is_told_without_its_name():
    told_by_name = {"cost_graph": "cost_graph", "graph_def": "graph_def", "step_stats": "step_stats"}
    told_by_name |= {"run_meta": "run_metadata", "saved_model.pb": "saved_model", ".meta": "meta_graph"}
    told_by_name |= {"tfevents": "events", "xplane": "xspace", "graph.pbtxt": "graph_def"}
    wrong = []
    for path in (path for path in SHARED.rglob("*") if path.is_file()):
        with open_window(path) as window:
            found = detect(Head(window.peek(HEAD_BYTES), ""))
        usual = "graph_def" if path.parent.name == "graphs" else None
        expected = next((kind for part, kind in told_by_name.items() if part in path.name), usual)
        if path.name.startswith("tfdbg_events."):  # its `.metadata` is no meta graph
            expected = None
        kind = found and found.kind.name
        if kind != expected and (expected or kind in ("graph_def", "cost_graph", "node_def", "function_def")):
            wrong.append((path.name, kind))
    assert wrong == []


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("GraphDef", 'node { name: "a" op: "NoOp" }'),
        ("GraphDef", 'node { name: "a" op: "my_function" input: "a" }'),
        ("CostGraphDef", 'node { name: "a" device: "/cpu:0" }'),
        ("CostGraphDef", 'node { name: "a" device: "CPU" id: 1 compute_cost: 2 }'),
        ("CostGraphDef", 'node { name: "_SOURCE" }'),
    ],
)
@pytest.mark.parametrize("form", FORMS)
def test_the_smallest_graphs_and_cost_graphs_are_told_apart(message, text, form):
    db = tfs.read(FORMS[form](parse(message, text)))
    assert (len(db.graph_nodes), len(db.cost_nodes)) == ((1, 0) if message == "GraphDef" else (0, 1))


def test_summary_of_a_model(tfstats):
    lines = [
        line.split()
        for line in tfstats("summary", "--full", DATA / "graphs/saved_model_tf2/saved_model.pb").out.splitlines()
    ]
    assert ["serving_default", "input", "x", "serving_default_x:0", "float32", "[?,", "64]"] in lines
    assert ["serving_default_x", "float32", "[?,", "64]"] in lines
    assert ["StatefulPartitionedCall"] * 2 in lines
    assert ["(all)", "variable", "2", "8,704", "34.0", "KiB"] in lines  # 64 x 128 and 128 x 4


def test_a_frozen_models_shapes_are_not_parameters_nor_its_handles_inputs(tfstats, tmp_path):
    def const(name, dtype, size):
        tensor = f"dtype: {dtype} tensor_shape {{ dim {{ size: {size} }} }}"
        return f'node {{ name: "{name}" op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}'

    handle = 'node { name: "handle" op: "Placeholder" attr { key: "dtype" value { type: DT_RESOURCE } } }'
    nodes = const("w", "DT_FLOAT", 10), const("q", "DT_QUINT8", 20), const("shape", "DT_INT32", 4), handle
    out = tfstats("summary", write(tmp_path / "frozen", *nodes)).out
    assert ["(all)", "constant", "2", "30", "60", "B"] in [line.split() for line in out.splitlines()]
    assert "Likely inputs" not in out


@pytest.mark.parametrize("name", ["", "saved_model.pb"])
def test_decode_a_saved_model_beside_its_variables(tfstats, name):
    model = parse("SavedModel", tfstats("decode", DATA / "graphs/saved_model_tf2" / name).out)
    assert len(model.meta_graphs[0].graph_def.node) == 11
