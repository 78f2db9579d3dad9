"""Time by op, node, kernel and scope. Times are in microseconds."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, DATA, GPU, op, row, rows, step, value
from timed_steps import STREAM, in_us, intervals, union_us
from xspaces import ev, host, read

import tfstats_arrow as tfs
from benchmarks.inputs import NODES_PER_STEP, resnet_steps

pytestmark = pytest.mark.slow

TIMES = "calls, total_ns, median_ns, busy_ns, span_ns"


def test_summed_time_busy_time_and_span_are_apart():
    one = step((CPU, [op("a", "MatMul", 0, 30), op("b", "MatMul", 10, 30), op("c", "Add", 50, 20)]))
    two = step((CPU, [op("a", "MatMul", 1000, 10), op("b", "MatMul", 1090, 10)]))
    db = tfs.read([one, two], run="r")
    assert in_us(db, f"SELECT op, {TIMES}, device_share FROM time_by_op") == [
        ("MatMul", 4, 80, 20, 40 + 20, 40 + 100, 0.8),
        ("Add", 1, 20, 20, 20, 20, 0.2),
    ]
    assert in_us(db, f"SELECT name, {TIMES}, p95_ns FROM time_by_node WHERE name = 'a'") == [
        ("a", 2, 40, 20, 40, 40, 29)
    ]


def test_runs_and_devices_are_never_added_up(tmp_path):
    for run in "xy":
        (tmp_path / run).mkdir()
        trace = step((CPU, [op("a", "Add", 0, 3)]), (CPU[:-1] + "1", [op("a", "Add", 0, 1)]))
        (tmp_path / run / "trace").write_bytes(trace.SerializeToString())
    assert in_us(tfs.read(tmp_path), "SELECT run, device, total_ns, device_share FROM time_by_op") == [
        (run, device, us, 1.0) for device, us in (("CPU:0", 3), ("CPU:1", 1)) for run in "xy"
    ]


def test_six_ops_of_one_scope_spread_over_ten_seconds():
    starts = [0, 2_000_000, 4_000_000, 6_000_000, 8_000_000, 9_999_950]
    names = ["net/a/x", "net/a/y", "net/a/z", "net/b/x", "net/b/y", "net/own"]
    db = tfs.read(step((CPU, [op(name, "Add", start, 50) for name, start in zip(names, starts, strict=True)])))
    assert in_us(db, "SELECT scope, depth, parent, own_ns, total_ns, busy_ns, span_ns FROM time_by_scope") == [
        (None, 0, None, 0, 300, 300, 10_000_000),
        ("net", 1, None, 50, 300, 300, 10_000_000),
        ("net/a", 2, "net", 150, 150, 150, 4_000_050),
        ("net/b", 2, "net", 100, 100, 100, 2_000_050),
    ]


def test_a_gpu_op_is_timed_by_its_kernels():
    kernels = [
        row(f"conv:Conv2D#id=1#@@{name}", start, 100) for name, start in (("gemm", 20), ("gemm", 200), ("relu", 300))
    ]
    db = tfs.read(step((GPU, [op("conv", "Conv2D", 0, 10)]), (STREAM, kernels), ("/device:GPU:0/stream:all", kernels)))
    assert in_us(db, f"SELECT name, {TIMES} FROM time_by_node") == [("conv", 1, 300, 300, 300, 380)]
    assert in_us(db, f"SELECT kernel, {TIMES} FROM time_by_kernel") == [
        ("gemm", 2, 200, 100, 200, 280),
        ("relu", 1, 100, 100, 100, 100),
    ]


@pytest.mark.parametrize("view", ["time_by_op", "time_by_node", "time_by_scope"])
def test_an_op_with_several_kernels_counts_once(view):
    def launch(start, *kernels_us):
        kernels = [row("conv:Conv2D#id=1#@@gemm", start + 100 * place, us) for place, us in enumerate(kernels_us, 1)]
        return step((GPU, [op("conv", "Conv2D", start, 10)]), (STREAM, kernels))

    db = tfs.read([launch(0, 30, 30, 30), launch(1000, 10)], run="r")
    assert in_us(db, f"SELECT {TIMES}, device_ns, host_ns FROM {view}") == [(2, 100, 50, 100, 230 + 10, 100, 20)]


def test_a_call_and_its_body_are_not_both_counted():
    db = read(
        host(main=[ev("call:PartitionedCall", 0, 100), ev("Executor", 5, 90), ev("a:Add", 10, 30), ev("b:Add", 50, 40)])
    )
    assert in_us(db, "SELECT op, total_ns, busy_ns, span_ns FROM time_by_op") == [
        ("Add", 70, 70, 80),
        ("PartitionedCall", 30, 30, 100),
    ]


def test_a_call_on_a_gpu_works_only_outside_its_body():
    ran = [row("_SOURCE", 0, 0), op("f", "PartitionedCall", 0, 100), row("_SOURCE", 9, 0), op("a", "Add", 10, 80)]
    query = "SELECT total_ns, busy_ns, span_ns FROM time_by_scope"
    assert in_us(tfs.read(step((GPU, ran))), query) == [(100, 100, 100)]


def test_the_intervals_of_each_recorded_op_add_up_to_its_time():
    db = tfs.read([DATA / "traces", DATA / "profiles"])
    assert value(db, "SELECT count(DISTINCT step_id) FROM nodes WHERE kind = 'op' AND self_ns < dur_ns") >= 2
    # A profile's picoseconds are cut to nanoseconds, at either end of each piece.
    query = """SELECT name FROM ops LEFT JOIN (SELECT node_id, sum(end_ns - start_ns) AS ns, count(*) AS pieces
               FROM private.shared_work GROUP BY ALL) USING (node_id)
               WHERE ns IS NULL OR abs(ns - dur_ns) > 2 * pieces"""
    assert rows(db, query) == []


@settings(max_examples=15)
@given(intervals, st.data())
def test_scopes_add_up(spans, data):
    names = [data.draw(st.text("ab/", min_size=1, max_size=5)) for _ in spans]
    db = tfs.read(step((CPU, [op(name, "Add", *span) for name, span in zip(names, spans, strict=True)])))
    found = in_us(db, "SELECT scope, depth, parent, own_ns, total_ns, busy_ns, span_ns FROM time_by_scope")
    assert found
    for scope, depth, _, own, total, busy, span in found:
        assert total == own + sum(child[4] for child in found if child[1:3] == (depth + 1, scope))
        inside = [
            s
            for name, s in zip(names, spans, strict=True)
            if not depth or (name.startswith(f"{scope}/") and "/" in name[1:])
        ]
        assert (total, busy) == (sum(dur for _, dur in inside), union_us(inside))
        assert span == max(map(sum, inside)) - min(inside)[0]


def test_node_times_agree_with_tfprof_on_resnet50():
    """tfprof stops its clock where the kernel ends, at 1 us or more, and we stop it once the outputs are handled."""
    tfprof = json.loads(gzip.decompress((DATA / "resnet50_tfprof.json.gz").read_bytes()))
    db = tfs.read(resnet_steps(2 * NODES_PER_STEP)[1])
    ours = rows(db, "SELECT name, calls, total_ns, dur_ns - op_end_rel_ns FROM time_by_node JOIN nodes USING (name)")
    assert {name: calls for name, calls, _, _ in ours} == {name: calls for name, (calls, _) in tfprof.items()}
    assert len(ours) == 2077
    assert [name for name, _, ns, handling in ours if abs(ns - handling - 1000 * tfprof[name][1]) > 1000] == []
    assert sum(ns for _, _, ns, _ in ours) == pytest.approx(1000 * sum(us for _, us in tfprof.values()), rel=0.05)
