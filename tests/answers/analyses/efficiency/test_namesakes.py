"""An op takes its shapes only from a node of the function that it ran in."""

import gzip

import pytest
import xspaces
from support import DATA, attr_map, rows, value, write
from xspaces import ev

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

NAMESAKES = DATA / "flops/namesakes"
IN_ORDER = "JOIN (SELECT node_id, start_ns FROM nodes) USING (node_id) WHERE family = 'matmul' ORDER BY run, start_ns"
PRODUCTS = f"SELECT flops FROM flops {IN_ORDER}"
HIDDEN = f"SELECT flops FROM (FROM flops WHERE regexp_matches(name, 'hidden(/Relu)?$')) {IN_ORDER}"


def hidden(batch):
    return batch and 2 * batch * 16 * 32


def recorded(case, *graphs):
    """Read a profile and some graphs as one run."""
    return tfs.read(NAMESAKES / case / "host.xplane.pb.gz", *(NAMESAKES / f"{name}.gz" for name in graphs), run="r")


def counts(db, query=PRODUCTS):
    return [flops for (flops,) in rows(db, query)]


def product(name, size, feeds="Identity"):
    """Return the nodes of a product of two square matrices, and the op that it feeds."""
    shape = {"shape": {"dim": [{"size": size}] * 2}}
    nodes = [
        {"name": f"{name}_x", "op": "Placeholder", "attr": attr_map({"shape": shape})},
        {"name": name, "op": "MatMul", "input": [f"{name}_x"] * 2},
    ]
    return [*nodes, {"name": f"{name}_next", "op": feeds, "input": [name]}]


def graph(*products):
    return tfs.messages.GraphDef(node=[node for nodes in products for node in nodes])


def call(function, number, *names):
    """Return the events of a call. Those of each `number` come after those of the one before."""
    at = 100 * number
    events = [ev(f"EagerLocalExecute: __inference_{function}", at, 90), ev("FunctionRun", at + 1, 88, id=number)]
    ops = [ev(name, at + 3 + 2 * place, 1) for place, name in enumerate(names)]
    return [*events, ev("ExecutorState::Process", at + 2, 80, id=number), *ops]


def profile(*calls, **fields):
    return xspaces.space(xspaces.host(main=[event for events in calls for event in events]), **fields)


@pytest.mark.parametrize(
    ("case", "graphs", "batches"),
    [
        ("functions", ["functions/train.pb"], [64, None]),
        ("functions", ["functions/eval.pb"], [None, 10]),
        ("functions", ["functions/train.pb", "functions/eval.pb"], [64, 10]),
        ("eval_alone", ["functions/train.pb"], [None]),
        ("retraced", ["functions/train.pb"], [None, None]),
        ("retraced", ["functions/train.pb", "retraced/small.pb"], [None, None]),
        ("pipeline", ["functions/train.pb"], [None, 64]),
        ("keras", ["keras/train.tfevents"], [64, None]),
        ("keras", ["keras/train.tfevents", "keras/eval.tfevents"], [64, 10]),
        ("sessions", ["sessions/eval.pb"], [None, 10]),
        # The second call may have fetched a part of the first graph.
        ("sessions", ["sessions/train.pb", "sessions/eval.pb"], [64, None]),
    ],
)
def test_each_function_has_the_shapes_of_its_own_graph_or_none(case, graphs, batches):
    assert counts(recorded(case, *graphs), HIDDEN) == [hidden(batch) for batch in batches]


@pytest.mark.parametrize(
    ("case", "graphs", "batches"),
    [
        ("large", ["large/8192.pb"], [None]),
        ("large", ["large/4096.pb", "large/8192.pb"], [4096]),
        ("large_retraced", ["large/8192.pb"], [None, 8192]),
        ("large_retraced", ["large/4096.pb", "large/8192.pb"], [4096, 8192]),
        # Only the second Session runs `head`, as the gradient of a mean does not need its value.
        ("large_sessions", ["large_sessions/train.pb"], [None]),
        ("large_sessions", ["large_sessions/train.pb", "large_sessions/eval.pb"], [4096]),
    ],
)
def test_the_shape_of_one_result_rules_out_a_whole_graph(case, graphs, batches):
    heads = counts(recorded(case, *graphs), f"SELECT flops FROM (FROM flops WHERE name = 'head') {IN_ORDER}")
    assert heads == [batch and 2 * batch * 32 * 8 for batch in batches]


@pytest.mark.parametrize(("shape", "expected"), [("[2,3]", 36), ("[6]", 36), ("[3,3]", None)])
def test_a_result_in_another_layout_rules_nothing_out(shape, expected):
    made = graph(product("a", 3))
    made.node.add(name="y", op="Placeholder", attr=made.node[0].attr).attr["shape"].shape.dim[1].size = 2
    made.node[1].input[1] = "y"
    sizes = {"requested_bytes": 24, "allocation_bytes": 24}
    result = ev("MemoryAllocation", 103, 0, allocator_name="mklcpu", region_type="output", shape=shape, **sizes)
    db = tfs.read(profile(call("f_1", 1, "a:MatMul"), [result], call("f_1", 2, "a:MatMul")), made)
    assert value(db, "SELECT count(*) FROM outputs JOIN ops USING (node_id)") == 1
    assert counts(db)[1] == expected


def test_a_step_keeps_its_whole_count_and_the_other_function_is_a_missing_fact():
    db = recorded("functions", "functions/train.pb")
    # The first product has one gradient, and the second has two.
    assert value(db, "SELECT sum(flops) FROM flops WHERE family = 'matmul'") == 2 * 64 * (2 * 16 * 32 + 3 * 32 * 8)
    assert value(db, "SELECT uncounted_products FROM efficiency") == 2
    assert "graph of each function" in value(db, "SELECT advice FROM missing_facts WHERE question = 'flops'")


def test_nested_functions_have_their_own_shapes_inlined_or_not():
    *outer, same, other = counts(recorded("nested", "nested/outer.pb"), HIDDEN)
    assert sorted(outer) == [hidden(batch) for batch in (3, 4, 5, 7, 64)]
    assert (same, other) == (hidden(7), None)  # only the first is in the graph's library


def test_a_loaded_model_has_the_shapes_of_the_function_that_was_saved():
    saved = tfs.messages.SavedModel(meta_graphs=[{"meta_info_def": {"tags": ["serve"]}}])
    library = saved.meta_graphs[0].graph_def.library
    library.function.add(signature={"name": "__inference_f_1"}, node_def=product("a", 3)[:1])
    library.function[0].node_def.add(name="a", op="MatMul", input=["a_x:output:0"] * 2)
    ran = profile(call("f_2", 1, "a:MatMul"))
    assert counts(tfs.read(ran, saved)) == [2 * 3**3]
    assert counts(tfs.read(ran, saved.meta_graphs[0].graph_def)) == [None]


@pytest.mark.parametrize(
    ("other", "reads", "is_counted"),
    [
        (product("b", 4), [], True),  # it is too short to be traced
        (product("b", 4), ["w:ReadVariableOp"], False),  # even shorter ops are traced
        (product("b", 130), [], False),
        (product("b", 130, feeds="If"), [], False),
        (product("b", 130, feeds="Neg"), [], True),  # nothing needs it
    ],
)
def test_a_product_that_did_not_appear_rules_a_graph_out_if_it_would_have(other, reads, is_counted):
    db = tfs.read(profile(call("f_1", 1, "a:MatMul", *reads)), graph(product("a", 500), other))
    assert counts(db) == [2 * 500**3 if is_counted else None]


def calling(op, **attrs):
    """Return a graph with a product, and a node that calls a function with another."""
    made = graph(product("a", 3), [{"name": "call", "op": op, "attr": attr_map(attrs)}])
    inner = made.library.function.add(signature={"name": "inner"}, node_def=product("b", 4)[:1])
    inner.node_def.add(name="b", op="MatMul", input=["b_x:output:0"] * 2)
    return made


@pytest.mark.parametrize("name", ["call/body/_7/b", "b"])
def test_a_loop_has_its_shapes_inlined_or_not(name):
    db = tfs.read(
        profile(call("f_1", 1, "a:MatMul", f"{name}:MatMul")), calling("While", body={"func": {"name": "inner"}})
    )
    assert counts(db) == [2 * 3**3, 2 * 4**3]


@pytest.mark.parametrize(("is_compiled", "expected"), [(False, None), (True, 54)])
def test_a_call_that_ran_no_op_rules_a_graph_out_unless_xla_compiled_it(is_compiled, expected):
    whole = calling("PartitionedCall", f={"func": {"name": "inner"}}, _XlaMustCompile={"b": is_compiled})
    assert counts(tfs.read(profile(call("f_1", 1, "a:MatMul")), whole)) == [expected]


def test_a_dataset_gives_the_same_counts(tmp_path):
    recorded("functions", "functions/train.pb").to_parquet(tmp_path)
    assert counts(tfs.read(tmp_path), HIDDEN) == [hidden(64), None]


def test_grapplers_rewrites_do_not_rule_a_graph_out():
    names = ["a:MatMul", "ArithmeticOptimizer/FoldTransposeIntoMatMul_b:MatMul", "a/Mul:Mul"]
    assert counts(tfs.read(profile(call("f_1", 1, *names)), graph(product("a", 3), product("b", 3)))) == [54, None]


def test_a_call_that_began_before_the_profile_has_no_count():
    cut_off, orphan = call("f_1", 1, "a:MatMul")[2:], [ev("a:MatMul", 0, 1)]
    db = tfs.read(profile(orphan, cut_off, call("f_1", 2, "a:MatMul")), graph(product("a", 3)))
    assert counts(db) == [None, None, 54]


def test_a_kernel_is_in_the_function_that_launched_it():
    host, kernels = [], []
    for number, (function, names) in enumerate([("f_1", ["a"]), ("g_2", ["a", "b"])], 1):
        host += call(function, number)
        for place, name in enumerate(names):
            at = 100 * number + 10 + 5 * place
            host.append(ev("cuLaunchKernel", at, 1, correlation_id=at))
            kernels.append(ev("gemm", at + 2, 1, correlation_id=at, tf_op=f"{name}:MatMul"))
    db = tfs.read(xspaces.space(xspaces.host(main=host), xspaces.gpu(*kernels)), graph(product("a", 3)))
    assert counts(db) == [54, None, None]


def test_two_hosts_may_number_one_function_differently():
    hosts = [profile(call(f"f_{number}", 1, "a:MatMul"), hostnames=[f"h{number}"]) for number in (1, 2)]
    assert counts(tfs.read(*hosts, graph(product("a", 3)))) == [54, 54]


def test_another_run_takes_no_part(tmp_path):
    for run, case in (("a", "functions"), ("b", "retraced")):
        for name, source in (("host.xplane.pb", f"{case}/host.xplane.pb"), ("graph.pb", "functions/train.pb")):
            write(tmp_path / run / name, gzip.decompress((NAMESAKES / f"{source}.gz").read_bytes()))
    assert counts(tfs.read(tmp_path), HIDDEN) == [hidden(64), None, None, None]
