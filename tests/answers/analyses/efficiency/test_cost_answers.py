"""The views over cost graphs. Times are in microseconds."""

import pytest
from support import CPU, DATA, GPU, op, rows, step

import tfstats_arrow as tfs


def node(number, name, cost, *inputs, **fields):
    fields.setdefault("device", CPU)
    return {"id": number, "name": name, "compute_cost": cost, "control_input": inputs, **fields}


def graph(*nodes):
    return tfs.messages.CostGraphDef(node=nodes)


def longest(*sources):
    return [(r["name"], r["finish_ns"] // 1000) for r in tfs.read(*sources).cost_path().to_pylist()]


ESTIMATED = graph(
    node(1, "product", 30, compute_time=25, memory_time=5),
    node(2, "add", 10, 1, compute_time=1, memory_time=9),
    node(3, "unseen", 4, 1, compute_time=0, memory_time=4),
)


def test_estimates_beside_measured_time():
    db = tfs.read(
        ESTIMATED, *(step((CPU, [op("product", "MatMul", 0, us), op("add", "Add", 99, 5)])) for us in (50, 60, 99))
    )
    query = "SELECT name, op, bound, calls, measured_ns, measured_ratio, is_measured FROM cost_times ORDER BY name"
    assert rows(db, query) == [
        ("add", "Add", "memory", 3, 5000, 0.5, False),
        ("product", "MatMul", "compute", 3, 60_000, 2, False),
        ("unseen", None, "memory", 0, None, None, False),
    ]
    query = (
        "SELECT num_nodes, cost_ns, compute_bound_ns, memory_bound_ns, matched_cost_ns, measured_ns FROM cost_summary"
    )
    assert rows(db, query) == [(3, 44_000, 30_000, 14_000, 40_000, 65_000)]


def test_a_measured_graph_says_so(tfstats):
    file = DATA / "traces/mlp_tf2.run_metadata.pb"
    assert rows(tfs.read(file), "SELECT is_measured, compute_bound_ns FROM cost_summary") == [(True, None)]
    alone = tfs.messages.RunMetadata.FromString(file.read_bytes()).cost_graph
    assert rows(tfs.read(alone), "SELECT is_measured, measured_ns FROM cost_summary") == [(True, None)]
    assert rows(tfs.read(graph(node(1, "a", 1))), "SELECT is_measured FROM cost_summary") == [(None,)]
    assert "circular" in tfstats("critical-path", file, "--show", "costs").out


def test_the_longest_path_of_each_graph():
    other = graph(node(1, "z", 1, 2, 3), node(2, "y", 7), node(3, "x", 8))
    assert longest(ESTIMATED, other) == [("product", 30), ("add", 40), ("x", 8), ("z", 9)]


@pytest.mark.parametrize("back", ["while/NextIteration_1", "renamed"])
def test_a_loop_counts_once(back):
    loop = graph(node(4, back, 0, 3), node(3, "body", 9, 2), node(2, "merge", 1, 1, 4), node(1, "x", 2))
    assert longest(loop) == [("x", 2), ("merge", 3), ("body", 12), (back, 12)]


def test_the_path_crosses_partitions():
    first = [node(0, "_SOURCE", 0), node(1, "a", 5, 0), node(2, "a/_0", 0, input_info=[{"preceding_node": 1}])]
    second = [node(0, "_SOURCE", 0), node(1, "a/_1", 0, 0, device=GPU), node(2, "b", 7, 1, device=GPU)]
    assert longest(graph(*first, *second)) == [("a", 5), ("a/_1", 5), ("b", 12)]


def test_costs_too_large_to_add():
    huge = graph(*(node(n, f"n{n}", 2**62 // 1000, *range(1, n)) for n in (1, 2, 3)))
    assert rows(tfs.read(huge), "SELECT num_nodes, cost_ns FROM cost_summary") == [(3, None)]
    with pytest.raises(tfs.Error, match="add up to centuries"):
        longest(huge)


def test_without_a_cost_graph():
    with pytest.raises(tfs.Error, match="build_cost_model"):
        longest(step((CPU, [op("a", "Add")])))


def test_a_dataset_gives_the_same(tmp_path):
    db = tfs.read(DATA / "traces/two_cpu_tf115.run_metadata.pb")
    db.to_parquet(tmp_path)
    assert {r["device"] for r in db.cost_path().to_pylist()} == {"CPU:0", "CPU:1"}
    assert tfs.read(tmp_path).cost_path().equals(db.cost_path())
    assert rows(tfs.read(tmp_path), "FROM cost_times ORDER BY ALL") == rows(db, "FROM cost_times ORDER BY ALL")
