"""Shapes that a graph does not record, held against those that TensorFlow recorded."""

import gzip

import pytest
from support import DATA, attr_map, event, rows, write

import tfstats_arrow as tfs
from tfstats_arrow.formats.graphs import graph_rows
from tfstats_arrow.formats.reading import loader as deferred

KERAS = DATA / "flops/keras"
SHAPES = "SELECT function, name, output_shapes FROM graph_nodes LEFT JOIN inferred_shapes USING (graph_node_id)"


def without_shapes(name):
    """The graph with only the shapes of its inputs and variables; and by function and name, the nodes as they were."""
    data = gzip.decompress((KERAS / name / "graph.pb.gz").read_bytes())
    graph, original = tfs.messages.GraphDef.FromString(data), tfs.messages.GraphDef.FromString(data)
    called = set()
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        node.attr.pop("_output_shapes", None)
        called |= {function.name for value in node.attr.values() for function in (value.func, *value.list.func)}
    for function in graph.library.function:
        if function.signature.name in called:
            function.attr.pop("_input_shapes", None)
            function.ClearField("arg_attr")
    bodies = {None: original.node} | {each.signature.name: each.node_def for each in original.library.function}
    return graph, {(function, node.name): node for function, nodes in bodies.items() for node in nodes}


def recorded(node):
    shapes = node.attr["_output_shapes"].list.shape
    return [None if shape.unknown_rank else [dim.size for dim in shape.dim] for shape in shapes]


def node(name, op, *inputs, **attrs):
    return {"name": name, "op": op, "input": inputs, "attr": attr_map(attrs)}


def given(name, *sizes):
    return node(name, "Placeholder", shape={"shape": {"dim": [{"size": size} for size in sizes]}})


def scalar(name, number):
    return node(name, "Const", value={"tensor": {"dtype": "DT_INT32", "int_val": [number]}})


def doubled(name, tensor, axis):
    return node(name, "ConcatV2", tensor, tensor, axis, N={"i": 2})


def call(name, function, *inputs):
    return node(name, "PartitionedCall", *inputs, f={"func": {"name": function}})


def function(name, *nodes, returns):
    signature = {"name": name, "input_arg": [{"name": "x", "type": 1}], "output_arg": [{"name": "y", "type": 1}]}
    return {"signature": signature, "node_def": nodes, "ret": {"y": returns}}


def first_outputs(*nodes, functions=()):
    db = tfs.read(tfs.messages.GraphDef(node=nodes, library={"function": functions}))
    return {name: shapes[0] if shapes else None for _, name, shapes in rows(db, SHAPES)}


NEGATE = function("negate", node("inner", "Neg", "x"), returns="inner:y:0")


@pytest.mark.parametrize("name", ["cnn", "mlp", "attention", "rnn", "many_ops"])
def test_no_shape_contradicts_tensorflow_and_every_product_has_its_own(name):
    graph, originals = without_shapes(name)
    products = 0
    for function_name, node_name, shapes in rows(tfs.read(graph), SHAPES):
        original = originals[function_name, node_name]
        for ours, theirs in zip(shapes or [], recorded(original), strict=False):
            if ours is not None and theirs is not None:
                assert all(a == b or -1 in (a, b) for a, b in zip(ours, theirs, strict=True)), node_name
        if any(word in original.op for word in ("MatMul", "Conv", "Einsum")):
            assert shapes == recorded(original), node_name
            products += 1
    assert products >= 5


def test_the_results_of_many_ops_are_exactly_tensorflows():
    graph, originals = without_shapes("many_ops")
    found = {name: shapes for function_name, name, shapes in rows(tfs.read(graph), SHAPES) if not function_name}
    expected = {name: recorded(originals[None, name]) for name in found if name.startswith("Identity")}
    assert len(expected) > 40
    assert {name: found[name] for name in expected} == expected


def test_a_function_keeps_what_holds_for_all_its_calls():
    calls = [given("a", 2, 5), given("b", 3, 5), call("of_a", "negate", "a"), node("of_b", "negate", "b")]
    found = first_outputs(*calls, functions=[NEGATE])
    assert (found["of_a"], found["of_b"], found["inner"]) == ([2, 5], [3, 5], [-1, 5])


def test_a_function_that_an_unknown_op_also_calls_can_be_given_anything():
    mapped = node("mapped", "MapDataset", f={"func": {"name": "negate"}})
    found = first_outputs(given("a", 2, 5), call("of_a", "negate", "a"), mapped, functions=[NEGATE])
    assert (found["of_a"], found["inner"]) == ([2, 5], None)


def test_a_function_that_calls_itself_with_ever_larger_tensors():
    body = [scalar("axis", 0), doubled("twice", "x", "axis:output:0"), call("again", "grow", "twice:output:0")]
    grow = function("grow", *body, returns="again:output:0")
    found = first_outputs(given("a", 2, 5), call("grown", "grow", "a"), functions=[grow])
    assert (found["twice"], found["grown"]) == (None, None)


def test_calls_that_nest_deeper_than_pythons_stack():
    chain = [function(f"f{at}", call(f"c{at}", f"f{at + 1}", "x"), returns=f"c{at}:output:0") for at in range(600)]
    assert first_outputs(given("a", 2), call("deep", "f0", "a"), functions=chain)["deep"] is None


def test_a_loop_of_tensorflow_1_keeps_only_the_dimensions_that_do_not_grow():
    found = first_outputs(
        *[given("a", 2, 5), scalar("axis", 0), node("enter", "Enter", "a"), node("merge", "Merge", "enter", "next")],
        *[node("switch", "Switch", "merge", "axis"), node("exit", "Exit", "switch"), node("body", "Neg", "switch:1")],
        *[doubled("twice", "body", "axis"), node("next", "NextIteration", "twice")],
    )
    assert (found["enter"], found["body"], found["exit"]) == ([2, 5], [-1, 5], [-1, 5])


def test_a_loops_counter_is_no_constant():
    found = first_outputs(
        *[scalar("one", 1), node("merge", "Merge", "one", "next"), node("more", "Add", "merge", "one")],
        *[node("next", "NextIteration", "more"), node("sizes", "Pack", "merge", "one"), node("ones", "Fill", "sizes")],
    )
    assert found["ones"] == [-1, 1]


def test_a_default_that_can_be_fed_is_no_constant():
    fed = node("size", "PlaceholderWithDefault", "three", shape={"shape": {}})
    found = first_outputs(scalar("three", 3), fed, node("sizes", "Pack", "size", "three"), node("x", "Fill", "sizes"))
    assert found["x"] == [-1, 3]


def test_nodes_that_could_not_run_have_no_shape():
    wrong = [
        node("mismatched", "Add", "a", "b"),
        node("lonely", "MatMul", "a"),
        node("no_such_output", "Neg", "a:7"),
        node("cycle", "Neg", "cycle"),
        node("generic", "MatMul", "a", "a", transpose_a={"placeholder": "flip"}),
        node("strideless", "Conv2D", "a", "b"),
        node("countless", "Unpack", "a", num={"i": 2**60}),
    ]
    found = first_outputs(given("a", 2, 5), given("b", 3, 4), *wrong)
    assert found == {"a": [2, 5], "b": [3, 4]} | {each["name"]: None for each in wrong}


def test_shapes_are_worked_out_only_when_they_are_asked_for(monkeypatch):
    calls = []
    monkeypatch.setattr(graph_rows, "add_shapes", lambda *arguments: calls.append(arguments))
    db = tfs.read(KERAS / "mlp")
    assert len(db.graph_nodes) and not len(db.problems) and not calls
    assert not len(db.inferred_shapes) and len(calls) == 1


def test_the_graphs_in_a_log_have_the_same_shapes_in_memory_and_in_a_dataset(tmp_path):
    logged = event(graph_def=without_shapes("mlp")[0].SerializeToString())
    log, query = (
        write(tmp_path / "events.out.tfevents.1", event(file_version="brain.Event:2"), logged),
        f"{SHAPES} WHERE output_shapes IS NOT NULL ORDER BY ALL",
    )
    tfs.export(log, tmp_path / "dataset", workers=1)
    in_memory = tfs.read(log)
    assert len(in_memory.inferred_shapes) > 30  # before any other table has made the reader catch up
    assert rows(in_memory, query) == rows(tfs.read(tmp_path / "dataset"), query)


def test_a_large_graph_whose_file_has_gone_says_that_it_has_no_shapes(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "HELD_BYTES", 0)
    path = write(tmp_path / "graph.pb", without_shapes("mlp")[0].SerializeToString())
    db = tfs.read(path)
    path.unlink()
    assert not len(db.inferred_shapes)
    assert rows(db, "SELECT kind, severity FROM problems") == [("no_shapes", "note")]
