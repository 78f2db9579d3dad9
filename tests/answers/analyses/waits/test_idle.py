"""Busy and idle devices. Times are in microseconds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, GPU, op, row, rows, step
from timed_steps import STREAM, covered, in_us, interval, intervals, three_workers
from xspaces import BEGAN_NS, ev, gpu, host, plane, read

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

ACTIVITY = "SELECT span_ns, busy_ns, idle_ns, input_ns, transfer_ns, overlapped_ns FROM device_activity"
GAPS = "SELECT dur_ns, ended_by, input_ns, transfer_ns FROM idle_gaps"


def copy(start, length, way="HtoD"):
    return row(f"edge_{start}_x:MEMCPY{way}", start, length, f"MEMCPY{way} 400 bytes (Pinned to Device)")


def test_each_gap_with_what_ended_it():
    kernels = [row(f"k{start}:MatMul", start, 100) for start in (100, 250, 380)]
    copies = [copy(90, 10), copy(180, 70), copy(480, 20, "DtoH")]
    db = tfs.read(step((CPU, [op("next", "IteratorGetNext", 0, 90)]), (STREAM, kernels + copies)))
    assert in_us(db, f"{GAPS} WHERE device = 'GPU:0' ORDER BY start_ns") == [
        (100, "input", 90, 10),
        (50, "transfer", 0, 50),
        (30, "host", 0, 0),
        (20, "step_end", 0, 20),
    ]
    assert in_us(db, f"{ACTIVITY} WHERE device = 'GPU:0'") == [(500, 300, 200, 90, 100, 20)]
    query = "SELECT name FROM idle_gaps JOIN ops ON node_id = next_id WHERE ended_by = 'transfer'"
    assert rows(db, query) == [("k250",)]


def test_of_ops_that_start_together_the_first_listed_ends_the_gap():
    db = tfs.read(step((CPU, [op("a", "Add", 0, 1), *(op(f"b{n}", "Add", 9, 50 - n) for n in range(40))])))
    assert rows(db, "SELECT name FROM idle_gaps JOIN ops ON node_id = next_id") == [("b0",)]


def test_an_op_that_launches_on_two_gpus_keeps_both_busy():
    launches = [ev("cuLaunchKernel", n, 1, correlation_id=n) for n in (1, 2)]
    kernels = {n: ev("add", 50 * n, 10 * n, kernel_details="regs:1", correlation_id=n) for n in (1, 2)}
    gpus = [plane(f"/device:GPU:{n}", {"Stream #1": [kernel]}) for n, kernel in kernels.items()]
    db = read(host(main=[ev("train", 0, 200, step_num=1, _r=1), ev("a:AddN", 0, 10), *launches]), *gpus)
    assert in_us(db, "SELECT device, busy_ns FROM device_activity WHERE busy_ns > 0") == [("GPU:1", 10), ("GPU:2", 20)]


def test_a_quick_input_op_or_an_early_copy_is_not_to_blame():
    db = tfs.read(step((CPU, [op("next", "IteratorGetNext", 95, 5)]), (STREAM, [copy(0, 10), row("k:Add", 100, 10)])))
    assert in_us(db, f"{GAPS} WHERE device = 'GPU:0'") == [(100, "host", 5, 10)]


def test_a_gpu_without_kernels_is_not_known_to_be_idle():
    db = tfs.read(step((GPU, [op("a", "MatMul", 0, 10), op("b", "MatMul", 90, 10)])))
    assert in_us(db, ACTIVITY) == [(100, None, None, None, None, None)]
    assert rows(db, GAPS) == []


def test_a_launch_without_kernels_does_not_keep_a_gpu_busy():
    db = tfs.read(
        step((GPU, [op("shape", "Reshape", 0, 50), op("a", "Add", 50, 10)]), (STREAM, [row("a:Add", 60, 40)]))
    )
    assert in_us(db, ACTIVITY) == [(100, 40, 60, 0, 0, 0)]


def test_a_collective_is_a_transfer():
    db = tfs.read(step((CPU, [op("a", "Add", 0, 30), op("sum", "CollectiveReduceV2", 20, 70), op("b", "Add", 90, 10)])))
    assert in_us(db, ACTIVITY) == [(100, 40, 60, 0, 70, 10)]
    assert in_us(db, GAPS) == [(60, "transfer", 0, 60)]


def test_waiting_for_another_device_ends_with_a_transfer():
    db = tfs.read(step((CPU, [op("a", "MatMul", 0, 90)]), (CPU[:-1] + "1", [op("b", "Sum", 95, 5, "a/_1")])))
    assert in_us(db, f"{GAPS} WHERE device = 'CPU:1'") == [(95, "transfer", 0, 0)]


def test_a_profiles_waits_for_input():
    eager = [ev("train", 0, 100, step_num=1, _r=1), ev("IteratorGetNextOp::DoCompute", 0, 80), ev("a:Add", 80, 20)]
    in_a_call = [
        ev("train", 100, 100, step_num=2, _r=1),
        ev("f:PartitionedCall", 100, 100),
        ev("n:IteratorGetNext", 110, 80),
    ]
    db = read(host(main=eager + in_a_call))
    assert in_us(db, ACTIVITY) == [(100, 20, 80, 80, 0, 0)] * 2
    assert in_us(db, GAPS) == [(80, "input", 80, 0)] * 2


def test_clock_skew_is_not_idle_time():
    assert in_us(tfs.read(three_workers()), "SELECT busy_ns, idle_ns FROM device_activity") == [
        (1000, 0),
        (1000, 0),
        (1400, 0),
    ]


@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(intervals, st.lists(interval, max_size=4), st.lists(interval, max_size=4)), min_size=8, max_size=8
    )
)
def test_busy_and_idle_are_the_span_microsecond_by_microsecond(cases):
    traces, expected, expected_gaps = [], [], []
    for kernels, copies, waits in cases:
        stream = [row("k:Add", *span) for span in kernels] + [copy(*span) for span in copies]
        traces.append(step((STREAM, stream), (CPU, [op("next", "IteratorGetNext", *span) for span in waits])))
        everything = kernels + copies + waits
        span = set(range(min(everything)[0], max(map(sum, everything))))
        busy, moving = covered(kernels), covered(copies)
        expected.append(tuple(map(len, (span, busy, span - busy, covered(waits) - busy, moving, moving & busy))))
        expected_gaps.append(span - busy)
    db = tfs.read(traces, run="r")
    assert in_us(db, f"{ACTIVITY} WHERE device = 'GPU:0'") == expected
    gaps = rows(db, "SELECT step_id, start_ns // 1000 % 1000, dur_ns // 1000 FROM idle_gaps WHERE device = 'GPU:0'")
    assert [covered(gap[1:] for gap in gaps if gap[0] == n) for n in range(len(cases))] == expected_gaps


def test_a_profile_without_steps_is_one_stretch():
    stream = [ev("k", 10, 30), ev("MemcpyD2H", 50, 20, memcpy_details="size:400"), ev("k", 70, 10)]
    db = read(host(main=[ev("main", 0, 100)]), gpu(*stream))
    assert in_us(db, f"{ACTIVITY} WHERE device = 'GPU:0'") == [(100, 40, 60, 0, 20, 0)]
    assert in_us(db, "SELECT dur_ns FROM idle_gaps ORDER BY start_ns") == [(10,), (30,), (20,)]
    assert rows(db, "SELECT size_bytes FROM transfers") == [(400,)]


def test_devices_that_work_far_apart_have_spans_of_their_own():
    gpus = [gpu(ev("k", at, 5), ev("k", at + 15, 5), number=n) for n, at in enumerate((0, 650))]
    db = read(host(main=[ev("train", 0, 670, step_num=0)]), *gpus)
    query = f"SELECT span_ns, own_start_ns - {BEGAN_NS} AS after_ns, own_span_ns FROM device_activity WHERE busy_ns > 0"
    assert in_us(db, query) == [(670, 0, 20), (670, 650, 20)]


def test_the_profilers_own_start_and_stop_are_not_idle_time():
    python = [ev("$profiler.py:101 start_trace", 0, 400), ev("$profiler.py:213 stop_trace", 500, 900)]
    db = read(host(main=python), gpu(ev("k", 410, 85)))
    assert in_us(db, f"{ACTIVITY} WHERE device = 'GPU:0'") == [(90, 85, 5, 0, 0, 0)], "from its first work on"
    assert not db.findings()
