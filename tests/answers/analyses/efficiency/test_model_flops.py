"""Operations of whole models, whose products are in functions, branches and loops."""

import json

import pytest
import xspaces
from support import DATA, SHARED, attr_map, needs_shared, rows, value

import tfstats_arrow as tfs

KERAS = DATA / "flops/keras"
COUNTED = json.loads((KERAS / "expected.json").read_text())
PRODUCTS = "SELECT name, flops FROM flops WHERE family <> 'elementwise' ORDER BY name"
ADVICE = "SELECT advice FROM missing_facts WHERE question = 'flops'"
GAPS = "SELECT uncounted_products, uncounted_product_ns FROM efficiency"


def product(name, rows, depth, columns):
    def given(operand, *sizes):
        shape = {"shape": {"dim": [{"size": size} for size in sizes]}}
        return {"name": f"{name}/{operand}", "op": "Placeholder", "attr": {"shape": shape}}

    multiplied = {"name": name, "op": "MatMul", "input": [f"{name}/a", f"{name}/b"]}
    return [given("a", rows, depth), given("b", depth, columns), multiplied]


def graph(*nodes):
    return tfs.messages.GraphDef(node=[node | {"attr": attr_map(node.get("attr", {}))} for node in nodes])


def profile(*names, **stats):
    return xspaces.space(xspaces.host(main=[xspaces.ev(name, 9 * at, 2, **stats) for at, name in enumerate(names)]))


@pytest.mark.slow
@pytest.mark.parametrize("model", COUNTED)
def test_tensorflows_counts_inside_a_function(model):
    found = dict(rows(tfs.read(KERAS / model / "graph.pb.gz"), "SELECT name, flops FROM graph_flops"))
    assert {name: found[name] for name in COUNTED[model]} == COUNTED[model]


def test_convolutions_with_channels_first_or_two_batch_dimensions():
    found = dict(rows(tfs.read(KERAS / "many_ops"), "SELECT name, flops FROM graph_flops WHERE family = 'convolution'"))
    taps = 3 * 2 * 4
    assert found["channels_first"] == 2 * (2 * 6 * 4 * 3) * taps
    assert found["two_batches"] == 2 * (2 * 5 * 10 * 6) * taps


def test_channels_first_from_the_inputs_in_a_profile():
    attrs = {"strides": {"list": {"i": [1, 1, 2, 2]}}, "padding": {"s": b"SAME"}}
    conv = {"name": "conv", "op": "Conv", "attr": attrs | {"data_format": {"s": b"CHANNELS_FIRST"}}}
    db = tfs.read(profile("conv:Conv", shape="(float[2,4,16,16];float[3,3,4,8])"), graph(conv))
    assert rows(db, PRODUCTS) == [("conv", 2 * (2 * 8 * 8 * 8) * 36)]


@pytest.mark.slow
def test_a_profile_of_loops_with_fused_products():
    batch, times = 4, 7
    lstm_input, lstm_state, gru = 6 * 32, 8 * 32, 8 * 12 + 4 * 12
    # A product has two gradients, but the model's own input needs none.
    expected = 2 * batch * (times * (2 * lstm_input + 3 * lstm_state + 3 * gru) + 3 * 4 * 5)
    db = tfs.read(KERAS / "rnn")
    query = "SELECT step, sum(flops) FROM flops WHERE family = 'matmul' GROUP BY step ORDER BY step"
    assert rows(db, query) == [(0, expected), (1, expected)]
    assert rows(db, GAPS) == [(0, 0)]


@pytest.mark.slow
def test_a_profile_of_fused_convolutions():
    query = """SELECT flops FROM flops WHERE step = 0 AND family <> 'elementwise' AND NOT contains(op, 'Backprop')"""
    assert sorted(flops for (flops,) in rows(tfs.read(KERAS / "cnn"), query)) == sorted(COUNTED["cnn"].values())


def test_uncounted_products_are_told():
    db = tfs.read(
        profile("known:MatMul", "unknown:MatMul", "rnn:CudnnRNNV3", "t:Tanh"), graph(*product("known", 2, 3, 4))
    )
    assert rows(db, "SELECT flops FROM efficiency") == [(48,)]
    assert rows(db, GAPS) == [(2, 4000)]


@pytest.mark.slow
def test_even_a_short_uncounted_product_is_a_missing_fact():
    events = [xspaces.ev("known:MatMul", 0, 900), xspaces.ev("unknown:MatMul", 900, 1)]
    known = graph(*product("known", 2, 3, 4))
    assert "totals are too low" in value(tfs.read(xspaces.space(xspaces.host(main=events)), known), ADVICE)
    assert rows(tfs.read(profile("known:MatMul"), known), ADVICE) == []


@pytest.mark.slow
def test_a_graph_alone_with_an_open_batch_is_a_missing_fact():
    assert "fixed batch size" in value(tfs.read(graph(*product("dense", -1, 3, 4))), ADVICE)
    assert rows(tfs.read(graph(*product("dense", 2, 3, 4))), ADVICE) == []


@pytest.mark.slow
def test_jaxs_products_are_told_as_uncounted():
    assert rows(tfs.read(profile("dot.3", hlo_op="dot.3", hlo_module="jit_f")), GAPS) == [(1, 2000)]
    assert "XLA" in value(tfs.read(DATA / "profiles/jax.xplane.pb"), ADVICE)


@pytest.mark.slow
def test_a_fused_op_counts_the_product_that_did_not_run_on_its_own():
    nodes = [*product("small", 2, 3, 4), *product("large", 2, 50, 4)]
    nodes.append({"name": "sum", "op": "AddV2", "input": ["small", "large"]})
    assert rows(tfs.read(profile("small:MatMul", "sum:_FusedMatMul"), graph(*nodes)), PRODUCTS) == [
        ("small", 48),
        ("sum", 800),
    ]
    assert rows(tfs.read(profile("sum:_FusedMatMul"), graph(*nodes)), PRODUCTS) == [("sum", None)]


def test_a_function_that_was_traced_again_for_any_batch_gives_no_count():
    db = tfs.read(profile("dense:MatMul"), graph(*product("dense", 2, 3, 4)), graph(*product("dense", -1, 3, 4)))
    assert rows(db, PRODUCTS) == [("dense", None)]


def test_a_namesake_without_shapes_in_another_function_gives_no_count():
    both = graph(*product("dense", 2, 3, 4))
    both.library.function.add(signature={"name": "other"}, node_def=[{"name": "dense", "op": "MatMul"}])
    assert rows(tfs.read(profile("PartitionedCall/dense:MatMul"), both), PRODUCTS) == [("PartitionedCall/dense", None)]


@pytest.mark.slow
@pytest.mark.parametrize("stats", [{"hlo_op": "fusion.1"}, {"is_eager": 1}])
def test_compiled_and_eager_ops_do_not_take_a_nodes_count(stats):
    db = tfs.read(profile("MatMul:MatMul", **stats), graph(*product("MatMul", 2, 3, 4)))
    assert rows(db, "SELECT flops FROM flops") == [(None,)]


def test_a_graph_that_records_its_shapes_needs_no_inference():
    db = tfs.read(DATA / "flops/profiled")
    assert not len(db.inferred_shapes)
    assert value(db, "SELECT flops FROM graph_flops WHERE name = 'product'") == 2 * 25 * 16 * 9


@pytest.mark.slow
@needs_shared
def test_a_saved_model_with_a_branch():
    db = tfs.read(SHARED / "cases/models/cond")
    assert value(db, "SELECT sum(flops) FROM graph_flops WHERE op = 'MatMul'") == 2 * (2 * 32**3)
