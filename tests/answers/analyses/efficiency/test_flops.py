"""Operations from shapes. data/flops/expected.json has TensorFlow's own counts."""

import json

import pytest
import xspaces
from support import CPU, DATA, GPU, SHARED, needs_shared, op, parse, row, rows, step, value, write

import tfstats_arrow as tfs

FLOPS = DATA / "flops"
COUNTED = json.loads((FLOPS / "expected.json").read_text())
EXPECTED = {
    **{name: count for name, count in COUNTED.items() if name not in ("dense", "BiasAdd", "layer")},  # they were fused
    "fused_dense": COUNTED["dense"],
    "fused_layer": COUNTED["layer"],
    # TensorFlow has no formula for these. Each does the work of another op.
    "einsum": COUNTED["batched"],
    "depthwise_to_input": COUNTED["depthwise"],
    "depthwise_to_filter": COUNTED["depthwise"],
    "tanh": 25 * 16,
}
BY_NAME = "SELECT name, flops FROM flops WHERE family IS NOT NULL"


def made(name, op_type, start_us, inputs, *shapes, dur_us=1, dtype="DT_FLOAT"):
    described = [{"dtype": dtype, "shape": {"dim": [{"size": size} for size in shape]}} for shape in shapes]
    outputs = [{"slot": slot, "tensor_description": tensor} for slot, tensor in enumerate(described)]
    return op(name, op_type, start_us, dur_us, inputs, output=outputs)


PRODUCT = [
    made("a", "Const", 0, "", [25, 16]),
    made("b", "Split", 1, "", [7], [16, 9]),
    made("product", "MatMul", 2, "a, b:1, ^b", [25, 9], dur_us=2),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "basis"), [("plain.run_metadata.pb", "trace"), ("onednn.run_metadata.pb", "trace"), ("profiled", "graph")]
)
def test_tensorflows_counts(file, basis):
    found = rows(tfs.read(FLOPS / file), "SELECT name, flops, basis FROM flops WHERE family IS NOT NULL")
    assert sorted(found) == sorted((name, count, basis) for name, count in EXPECTED.items())


def test_tensorflows_counts_from_a_graph_alone():
    found = dict(rows(tfs.read(FLOPS / "profiled/events.out.tfevents.0.host"), "SELECT name, flops FROM graph_flops"))
    assert {name: found[name] for name in COUNTED} == COUNTED


def test_tensorflows_counts_from_the_inputs_in_a_profile():
    """The profile has no results, and the graph no shapes but the filters'. So results follow from the attrs."""
    traced = tfs.messages.RunMetadata.FromString((FLOPS / "plain.run_metadata.pb").read_bytes())
    (graph,) = traced.partition_graphs
    shapes = {
        node.node_name: [dim.size for dim in node.output[0].tensor_description.shape.dim]
        for node in traced.step_stats.dev_stats[0].node_stats
        if node.output
    }
    events = []
    for node in graph.node:
        node.attr.pop("_output_shapes", None)
        if node.name in EXPECTED:
            given = ";".join(f"float{shapes[name]}".replace(" ", "") for name in node.input)
            events.append(xspaces.ev(f"{node.name}:{node.op}", len(events), 1, shape=f"({given})"))
        if node.op.endswith("Filter"):
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in shapes[node.name]])
    assert dict(rows(tfs.read(xspaces.space(xspaces.host(main=events)), graph), BY_NAME)) == EXPECTED


def test_a_profile_without_a_graph_counts_only_what_is_certain():
    given = {
        "plain:MatMul": "(float[25,16];float[16,9])",
        "flipped:MatMul": "(half[16,25];half[9,16])",
        "either:MatMul": "(float[4,8];float[8,4])",
        "conv:Conv2D": "(float[1,8,8,3];float[3,3,3,4])",
        "outer:Mul": "(float[5,1];float[7])",
    }
    events = [xspaces.ev(name, 0, 1, shape=shapes) for name, shapes in given.items()]
    events.append(xspaces.ev("e:Einsum", 0, 1, shape="(float[2,3,4];float[4,5])", equation="(abc,cd->abd)"))
    assert sorted(rows(xspaces.read(xspaces.host(main=events)), "SELECT name, flops, accessed_bytes FROM flops")) == [
        ("conv", None, None),
        ("e", 2 * 2 * 3 * 4 * 5, 4 * (24 + 20 + 30)),
        ("either", None, None),
        ("flipped", 7200, 2 * (400 + 144 + 225)),
        ("outer", 35, 4 * (5 + 7 + 35)),
        ("plain", 7200, 4 * (400 + 144 + 225)),
    ]


def test_a_product_and_its_rate():
    db = tfs.read(step((CPU, PRODUCT)))
    query = "SELECT name, family, flops, accessed_bytes, bytes_per_flop, flops_per_second FROM flops ORDER BY name"
    assert rows(db, query) == [
        ("a", None, None, None, None, None),
        ("b", None, None, None, None, None),
        ("product", "matmul", 7200, 3076, 3076 / 7200, 3.6e9),
    ]
    query = "SELECT num_steps, total_ns, counted_share, flops, flops_per_second, bytes_per_flop FROM efficiency"
    assert rows(db, query) == [(1, 4000, 0.5, 7200, 3.6e9, 3076 / 7200)]


@pytest.mark.slow
def test_a_graph_with_a_known_and_an_unknown_batch():
    def graph(batch):
        def placeholder(name, *sizes):
            dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
            return f'node {{ name: "{name}" op: "Placeholder" attr {{ key: "shape" value {{ shape {{ {dims} }} }} }} }}'

        product = 'node { name: "product" op: "MatMul" input: "a" input: "b" }'
        return parse("GraphDef", placeholder("a", batch, 16) + placeholder("b", 16, 9) + product)

    db = tfs.read(graph(25), graph(-1))
    assert rows(db, "SELECT flops FROM graph_flops ORDER BY graph_id") == [(7200,), (None,)]
    assert value(db, "SELECT sum(flops) FROM flops") is None


@pytest.mark.slow
def test_graphs_that_disagree_give_no_count():
    def graph(size):
        shapes = tfs.messages.AttrValue(list={"shape": [{"dim": [{"size": size}]}]})
        return tfs.messages.GraphDef(node=[{"name": "t", "op": "Tanh", "attr": {"_output_shapes": shapes}}])

    ran = step((CPU, [op("t", "Tanh")]))
    assert rows(tfs.read(ran, graph(3), graph(3)), BY_NAME) == [("t", 3)]
    assert rows(tfs.read(ran, graph(3), graph(4)), BY_NAME) == [("t", None)]


def test_each_iteration_and_step_has_its_own_shapes():
    def trace(*depths):
        ran = []
        for at, depth in enumerate(depths):
            ran += [made("x", "Slice", 9 * at, "", [2, depth]), made("m", "MatMul", 9 * at + 1, "x, x", [2, 2])]
        return step((CPU, ran))

    query = "SELECT flops FROM flops WHERE name = 'm' ORDER BY node_id"
    assert rows(tfs.read(trace(3, 5, 7), trace(11)), query) == [(24,), (40,), (56,), (88,)]


def test_on_a_gpu_the_rate_needs_kernels():
    fed = [made("a", "_Arg", 0, "", [25, 16]), made("b", "_Arg", 1, "", [16, 9])]
    tracks = [(CPU, fed), (GPU, [made("product", "MatMul", 5, "a/_1, b/_3", [25, 9])])]
    db = tfs.read(step(*tracks), step(*tracks, ("/device:GPU:0/stream:7", [row("product:MatMul", 9, 100)])))
    query = "SELECT flops, flops_per_second FROM flops WHERE device = 'GPU:0' ORDER BY step_id"
    assert rows(db, query) == [(7200, None), (7200, 7.2e7)]


def test_the_kernels_of_a_node_without_a_launch_do_not_each_count_its_operations():
    shapes = {"_output_shapes": tfs.messages.AttrValue(list={"shape": [{"dim": [{"size": 10}]}]})}
    graph = tfs.messages.GraphDef(node=[{"name": name, "op": "Tanh", "attr": shapes} for name in ("one", "two")])
    kernels = [row(name, 9 * at) for at, name in enumerate(["one:Tanh@@k", "two:Tanh@@pack", "two:Tanh@@k"])]
    db = tfs.read(step(("/device:GPU:0/stream:7", kernels)), graph)
    assert rows(db, f"{BY_NAME} ORDER BY name") == [("one", 10), ("two", None), ("two", None)]


def test_another_runs_node_that_is_named_like_a_recv_hides_no_shape(tmp_path):
    across = step((CPU, [made("x", "_Arg", 0, "", [4])]), (GPU, [op("n", "Neg", 5, 1, "x/_1")]))
    write(tmp_path / "a/trace", across.SerializeToString())
    write(tmp_path / "b/trace", step((CPU, [op("x/_1", "Const")])).SerializeToString())
    assert rows(tfs.read(tmp_path), BY_NAME) == [("n", 4)]


def test_the_compilers_own_count():
    types = {"fusion.1": {"flops": 4000, "bytes_accessed": 1000}}
    db = xspaces.read(xspaces.plane("/device:TPU:0", {"XLA Ops": [xspaces.ev("fusion.1", 0, 2)]}, types))
    assert rows(db, "SELECT flops, basis, bytes_per_flop, flops_per_second FROM flops") == [
        (4000, "compiler", 0.25, 2e9)
    ]


def test_shapes_that_cannot_be_right_give_null():
    ran = [made("x", "Const", 0, "", [2**62, 2**62]), made("huge", "MatMul", 1, "x, x", [2**62, 2**62])]
    ran += [
        made("v", "Const", 2, "", [5]),
        made("flat", "_MklConv2D", 3, "v, v", [5]),
        made("m", "MatMul", 4, "v, v", []),
    ]
    ran += [made("partly", "Neg", 5, "", [-1, 3]), made("symbolic", "Neg", 6, "", [-2, -3])]
    assert {flops for _, flops in rows(tfs.read(step((CPU, ran))), BY_NAME)} == {None}


@pytest.mark.slow
def test_a_timeline_and_a_dataset(tmp_path):
    db = tfs.read(DATA / "profiles/session.timeline.json", DATA / "profiles/session.step_stats.pb")
    db.to_parquet(tmp_path)
    assert rows(tfs.read(tmp_path), "SELECT flops FROM flops WHERE name = 'product'") == [(2 * 32 * 32 * 64,)] * 2


@pytest.mark.slow
def test_missing_facts_name_the_capture_option():
    bare, timeline = step((CPU, [op("a", "MatMul")])), DATA / "profiles/session.timeline.json"
    db = tfs.read(bare, timeline, DATA / "traces/mlp_tf2.run_metadata.pb")
    advice = {
        (run, question): text for run, question, text in rows(db, "SELECT run, question, advice FROM missing_facts")
    }
    (run,) = {run for run, _ in advice} - {"profiles"}
    assert len(advice) == 5
    assert "FULL_TRACE" in advice[run, "memory"]
    assert "FULL_TRACE" in advice[run, "flops"]
    assert "build_cost_model" in advice[run, "cost graph"]
    assert "RunMetadata" in advice["profiles", "memory"]
    assert rows(db, "FROM memory_peaks WHERE run = ?", run) == []


@pytest.mark.slow
@needs_shared
def test_a_product_in_a_loop():
    db = tfs.read(SHARED / "recorded/known/loop.run_metadata.pb")
    assert value(db, "SELECT sum(flops) FROM flops WHERE op = 'MatMul'") == 5_242_880


@pytest.mark.slow
@needs_shared
def test_resnet50():
    query = """SELECT op, count(flops), sum(flops) FROM flops WHERE family = 'convolution' GROUP BY op ORDER BY op"""
    by_filter, by_input, forward = rows(tfs.read(SHARED / "recorded/resnet50_train.run_metadata.pb"), query)
    first_layer = 2 * (2 * 112 * 112 * 64) * (7 * 7 * 3)  # which needs no gradient for its input
    assert by_filter[1:] == forward[1:] == (53, by_input[2] + first_layer)
