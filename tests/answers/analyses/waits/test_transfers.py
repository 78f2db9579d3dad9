"""Transfers between devices, and workers that lag. Times are in microseconds."""

import pytest
from support import CPU, DATA, GPU, SHARED, needs_shared, op, row, rows, step, write
from timed_steps import STREAM, in_us, run_of, task, three_workers
from xspaces import BEGAN_NS, ev, host, plane, read, space

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

TRANSFERS = "SELECT kind, src_device, dst_device, size_bytes, dur_ns, is_inferred FROM transfers"
CPU_1 = CPU[:-1] + "1"


def tensor(*shape, slot=0, buffer=0):
    described = {"dtype": 1, "shape": {"dim": [{"size": n} for n in shape]}}
    return {"slot": slot, "tensor_description": {**described, "allocation_description": {"requested_bytes": buffer}}}


def test_send_and_recv_in_the_graphs_but_not_in_the_stats():
    db = tfs.read(DATA / "traces/two_cpu_tf115.run_metadata.pb")
    sends = rows(db, "SELECT count(*) FROM graph_nodes WHERE op = '_Send'")
    assert rows(db, "SELECT count(*) FROM transfers WHERE is_inferred AND dur_ns > 0") == sends == [(6,)]
    (found,) = in_us(db, f"{TRANSFERS} WHERE name LIKE '%hidden/Relu'")
    assert found[:4] == ("local", "CPU:0", "CPU:1", 8 * 32 * 4)


@needs_shared
def test_the_known_transfers():
    db = tfs.read(SHARED / "recorded/known/xfer.run_metadata.pb")
    assert in_us(db, f"{TRANSFERS} ORDER BY start_ns") == [
        ("local", "CPU:0", "CPU:1", 512 * 512 * 4, 63.629, True),  # 18,764,703 - (2,155,344 + 16,545,730) ns
        ("local", "CPU:1", "CPU:0", 4, 28.454, True),
    ]


@needs_shared
@pytest.mark.parametrize("path", ["traces/two_gpus.json", "timelines/two_gpus.json"])
def test_a_copy_between_gpus_finds_its_receiver_and_is_listed_once(path):
    found = rows(tfs.read(SHARED / "corpus" / path), "SELECT src_device, dst_device FROM transfers ORDER BY start_ns")
    assert found == [("CPU:0", "GPU:0"), ("GPU:0", "GPU:1"), ("GPU:1", "GPU:0"), ("GPU:0", "CPU:0")]


def test_without_graphs_the_labels_tell_each_turn_of_a_loop():
    made = [op("view", "Slice", start, 10, output=[tensor(2, 5, buffer=4000)]) for start in (0, 100)]
    used = [op(name, "Add", start, 1, "view/_1, view/_1") for name, start in (("a", 14), ("b", 20), ("a", 118))]
    db = tfs.read(step((CPU, made), (CPU_1, used)))
    assert in_us(db, f"{TRANSFERS} ORDER BY start_ns") == [("local", "CPU:0", "CPU:1", 40, us, True) for us in (4, 8)]


def test_a_node_that_is_only_named_like_a_recv_is_none():
    db = tfs.read(step((CPU, [op("a", "Add")]), (CPU_1, [op("a/_1", "Const", 2), op("b", "Neg", 4, 1, "a/_1")])))
    assert rows(db, TRANSFERS) == []


def test_a_measured_copy_has_a_bandwidth_and_is_not_inferred_again():
    copy = row("MEMCPYHtoD", 2, 4, "MEMCPYHtoD 8000 bytes (Pinned to Device)")
    db = tfs.read(
        step(
            (CPU, [op("x", "Const")]),
            (GPU, [op("y", "Neg", 9, 1, "x/_1")]),
            (STREAM, [copy]),
            ("/device:GPU:0/memcpy", [copy]),
        )
    )
    assert in_us(db, TRANSFERS) == [("copy", "CPU:0", "GPU:0", 8000, 4, False)]
    assert rows(db, "SELECT bytes_per_second FROM transfers") == [(2e9,)]


def test_a_profiles_copies():
    stream = {"Stream #1(MemcpyD2H)": [ev("MemcpyD2H", 5, 2, memcpy_details="size:64 dest:0 async:1")]}
    db = read(host(main=[ev("a:Add", 0, 1)]), plane("/device:GPU:0", stream))
    assert in_us(db, TRANSFERS) == [("copy", "GPU:0", "CPU:0", 64, 2, False)]


def test_between_tasks_only_a_measured_transfer_has_a_time():
    label = f"[512B] [16.06Mb/s] edge_10_w from {task(0, 'ps')} to {task(0)}"
    received = row("RecvTensor", 20, 8, label, output=[tensor(buffer=512)])
    tracks = [(task(0, "ps"), [op("w", "Const", output=[tensor(128)])]), (task(0), [op("y", "Neg", 30, 1, "w_S1")])]
    ends = ("network", "ps:0/CPU:0", "worker:0/CPU:0", 512)
    assert in_us(tfs.read(step(*tracks, (task(0), [received]))), TRANSFERS) == [(*ends, 8, False)]
    assert in_us(tfs.read(step(*tracks)), TRANSFERS) == [(*ends, None, True)]


WORKERS = "SELECT worker, work_ns, peers_ns, offset_ns, is_straggler FROM worker_times ORDER BY worker"


@pytest.mark.parametrize("steps", [1, 4])
def test_a_slow_task_is_a_straggler_and_a_skewed_clock_is_not(steps):
    assert in_us(run_of(map(three_workers, range(steps))), WORKERS) == [
        ("worker:0", 1000, 1200, 0, False),
        ("worker:1", 1000, 1200, 5_000_000, False),
        ("worker:2", 1400, 1000, 0, True),
    ]


def test_waiting_for_the_others_is_not_work_but_waiting_for_input_is():
    fast = [op("m", "MatMul", 0, 100), op("sum", "CollectiveReduce", 100, 110)]
    starved = [
        op("next", "IteratorGetNext", 0, 100),
        op("m", "MatMul", 100, 100),
        op("sum", "CollectiveReduce", 200, 10),
    ]
    db = tfs.read(step((task(0), fast), (task(1), starved), (task(0, "ps"), [op("w", "Add", 0, 900)])))
    assert in_us(db, WORKERS) == [
        ("ps:0", 900, None, 0, None),
        ("worker:0", 100, 200, 0, False),
        ("worker:1", 200, 100, 0, True),
    ]


def test_the_hosts_of_a_runs_profiles_are_its_workers(tmp_path):
    for name, skew, us in (("a", 0, 100), ("b", 5 * 10**9, 100), ("c", 0, 140)):
        events = [ev("train", 0, 150, step_num=7, _r=1), ev("m:MatMul", 0, us)]
        profile = space(host(main=events), began=BEGAN_NS + skew, hostnames=[name])
        write(tmp_path / f"{name}.xplane.pb", profile.SerializeToString())
    assert in_us(tfs.read(tmp_path), WORKERS) == [
        ("a", 100, 120, 0, False),
        ("b", 100, 120, 5_000_000, False),
        ("c", 140, 100, 0, True),
    ]
