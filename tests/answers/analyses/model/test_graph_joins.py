"""The views that join what ran to the graph."""

from support import CPU, DATA, op, parse, rows, step, trace_event, write

import tfstats_arrow as tfs

MLP = DATA / "traces/mlp_tf2.run_metadata.pb"
MLP_GRAPH = DATA / "traces/mlp_tf2.graph_def.pb"


def graph(*names, op_type="Add"):
    return tfs.messages.GraphDef(node=[{"name": name, "op": op_type} for name in names])


def test_the_partition_graph_comes_before_the_graph_as_written():
    query = "SELECT op, graph_role, graph_op, is_ambiguous FROM op_graph_nodes WHERE name = 'hidden/Relu'"
    assert rows(tfs.read(MLP_GRAPH, MLP), query) == [("_FusedMatMul", "partition", "_FusedMatMul", False)]
    timings = tfs.messages.RunMetadata.FromString(MLP.read_bytes()).step_stats
    assert rows(tfs.read(MLP_GRAPH, timings, run="mlp"), query) == [("_FusedMatMul", "written", "Relu", False)]


def test_a_step_takes_its_own_graph_and_never_another_runs():
    def trace(*graphs):
        return tfs.messages.RunMetadata(step_stats=step((CPU, [op("a", "Add")])), partition_graphs=graphs)

    db = tfs.read(trace(graph("a")), trace(graph("x", "a")), trace(), DATA / "traces/edge_cases_tf2.run_metadata.pb")
    query = "SELECT graph_node_id, is_ambiguous FROM op_graph_nodes WHERE name = 'a' ORDER BY step_id"
    assert rows(db, query) == [(0, False), (2, False), (2, True)]
    other = tfs.read(step((CPU, [op("hidden/Relu", "Relu")])), MLP_GRAPH)
    assert rows(other, "SELECT graph_node_id FROM op_graph_nodes") == [(None,)]


def test_the_body_of_a_call_is_found_in_its_function():
    ran = [op("_SOURCE", "NoOp"), op("m", "MatMul", 1), op("call", "f", 5, 20, "m"), op("_SOURCE", "NoOp", 6)]
    ran += [op("m", "MatMul", 8)]
    written = parse(
        "GraphDef",
        """node { name: "m" op: "MatMul" } node { name: "call" op: "f" input: "m" }
           library { function { signature { name: "f" } node_def { name: "m" op: "MatMul" } }
                     function { signature { name: "g" } node_def { name: "m" op: "MatMul" } } }""",
    )
    db = tfs.read(step((CPU, ran)), written, parse("CostGraphDef", 'node { name: "m" compute_cost: 3 }'))
    query = "SELECT o.name, function FROM op_graph_nodes o JOIN graph_nodes USING (graph_node_id) ORDER BY node_id"
    assert rows(db, query) == [("m", None), ("call", None), ("m", "f")]
    query = "SELECT compute_cost_ns, is_same_step IS NULL FROM op_cost_nodes ORDER BY node_id"
    assert rows(db, query) == [(3000, False), (None, True), (None, True)]


def test_the_share_that_matched():
    ran = step((CPU, [op("a", "Add", 0, 30), op("b", "Add", 30, 10)]))
    db = tfs.read(tfs.messages.RunMetadata(step_stats=ran, cost_graph={"node": [{"name": "b"}]}), graph("a"))
    assert rows(db, "FROM op_match_shares") == [("memory", 2, 0.5, 0.75, 0.5, 0.25)]


def test_joins_neither_add_nor_lose_rows():
    db = tfs.read(DATA / "logs/cnn_baseline", DATA / "traces")
    for view in ("op_graph_nodes", "op_cost_nodes"):
        assert rows(db, f"SELECT node_id FROM {view} ORDER BY 1") == rows(db, "SELECT node_id FROM ops ORDER BY 1")
    assert rows(db, "SELECT bool_and(is_same_step) FROM op_cost_nodes WHERE run = 'cnn_baseline'") == [(True,)]


def test_each_send_is_paired_with_its_recv():
    path = DATA / "traces/two_cpu_tf115.run_metadata.pb"
    nodes = [n for part in tfs.messages.RunMetadata.FromString(path.read_bytes()).partition_graphs for n in part.node]
    expected = [
        (send.name, recv.name, send.input[0].partition(":")[0], send.device[-5:], recv.device[-5:])
        for send in nodes
        for recv in nodes
        if (send.op, recv.op) == ("_Send", "_Recv") and send.attr["tensor_name"] == recv.attr["tensor_name"]
    ]
    query = """SELECT s.name, r.name, src_name, src_device, dst_device FROM graph_transfers
               LEFT JOIN graph_nodes s ON s.graph_node_id = send_id
               LEFT JOIN graph_nodes r ON r.graph_node_id = recv_id"""
    assert expected
    assert sorted(rows(tfs.read(path, path.read_bytes()), query)) == sorted(expected * 2)


def test_what_the_optimiser_did():
    written = parse(
        "GraphDef",
        """node { name: "x" op: "Placeholder" } node { name: "w/read" op: "Identity" }
           node { name: "mm" op: "MatMul" input: ["x", "w/read"] } node { name: "bias" op: "BiasAdd" input: "mm" }
           node { name: "relu" op: "Relu" input: "bias" } node { name: "n" op: "Shape" }""",
    )
    ran = parse(
        "GraphDef",
        """node { name: "x" op: "Placeholder" } node { name: "n" op: "Const" } node { name: "_retval" op: "_Retval" }
           node { name: "relu" op: "_FusedMatMul"
                  attr { key: "fused_ops" value { list { s: ["BiasAdd", "Relu"] } } } }""",
    )
    db = tfs.read(written, graph("x", "other"), tfs.messages.RunMetadata(partition_graphs=[ran]))
    assert rows(db, "SELECT name, change, written_op, ran_op, fused_into FROM graph_changes ORDER BY name") == [
        ("_retval", "added", None, "_Retval", None),
        ("bias", "fused", "BiasAdd", None, "relu"),
        ("mm", "fused", "MatMul", None, "relu"),
        ("n", "replaced", "Shape", "Const", None),
        ("relu", "fused", "Relu", "_FusedMatMul", "relu"),
        ("w/read", "removed", "Identity", None, None),
    ]


def test_the_variables_of_a_recorded_graph():
    query = "SELECT name, scope, shape, size_bytes FROM graph_parameters WHERE kind = 'variable' ORDER BY name LIMIT 2"
    assert rows(tfs.read(MLP_GRAPH), query) == [
        ("hidden/bias", "hidden", [32], 128),
        ("hidden/kernel", "hidden", [16, 32], 2048),
    ]


def test_a_runs_last_cost_graph_goes_by_step_and_not_by_the_order_of_reading(tmp_path):
    def costed(number):
        return trace_event(number, cost_graph={"node": [{"name": "a", "id": 2, "compute_cost": number}]})

    db = tfs.read(write(tmp_path / "x", costed(5), costed(3), trace_event(9)))
    assert rows(db, "SELECT compute_cost_ns FROM op_cost_nodes WHERE NOT is_same_step") == [(5000,)]
