"""The answers for devices with kernels, and for profiles without steps. Times are in microseconds."""

import re

import pytest
from support import GPU, op, row, rows, step
from timed_steps import STREAM, in_us, run_of
from xspaces import ev, gpu, host, memory, read

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def waiting():
    """The host waits 5,000 us in a collective and 900 in a constant, neither of which has a kernel."""
    launches = [op("sync/reduce", "NcclAllReduce", 0, 5000), op("c", "Const", 0, 900)]
    launches += [op("net/m", "MatMul", 0, 10), op("net/r", "Relu", 10, 20)]
    return run_of([step((GPU, launches), (STREAM, [row("net/m:MatMul", 20, 300), row("net/r:Relu", 320, 100)]))])


def test_a_device_with_kernels_is_ranked_by_them(waiting):
    assert in_us(waiting, "SELECT op, total_ns, device_ns, host_ns, device_share FROM time_by_op") == [
        ("MatMul", 300, 300, 10, 0.75),
        ("Relu", 100, 100, 20, 0.25),
        ("NcclAllReduce", 5000, None, 5000, 0),
        ("Const", 900, None, 900, 0),
    ]
    assert rows(waiting, "SELECT name FROM time_by_node LIMIT 1") == [("net/m",)]
    assert rows(waiting, "SELECT scope, device_share FROM time_by_scope") == [(None, 1), ("net", 1), ("sync", 0)]
    assert in_us(waiting, "SELECT work_ns, host_ns FROM time_by_device") == [(400, 5930)]


def test_so_are_the_summary_and_the_charts(waiting):
    assert re.search(r"Top ops\n.*\n.*\n +GPU:0 +MatMul +1 +300 us +75.0%", str(waiting.summary(full=True)))
    assert tfs.plot.top_ops(waiting).data["values"][0]["op"] == "MatMul"
    assert {cell["scope"] for cell in tfs.plot.scopes(waiting).data["values"]} == {"net", "net/m", "net/r"}


def test_a_hot_nodes_stake_is_the_time_in_which_it_ran():
    """Four threads run it at once, for 600 of the step's 1,000 us."""
    threads = {f"t{n}": [ev("hot:TopKV2", 0, 600)] for n in range(4)}
    others = [ev(f"n{n}:Add", 600 + 40 * n, 40) for n in range(10)]
    (finding,) = read(host(main=others, **threads)).findings().to_pylist()
    assert (finding["kind"], finding["stake_ns"], finding["stake_share"]) == ("hot_node", 600_000, 0.6)


def on_two_gpus(second_us):
    return read(gpu(ev("k", 0, 100, tf_op="a:Add")), gpu(ev("k", second_us, 120, tf_op="a:Add"), number=1))


def test_devices_that_work_far_apart_get_a_note_and_no_finding():
    db = on_two_gpus(9000)
    text = " ".join(str(db.summary(full=True)).split())
    assert "work far apart: GPU:0 for 100 us from 0 ns on, GPU:1 for 120 us from 9.00 ms on" in text
    assert text.startswith("Each device is busy for 100% of its own span.")
    assert "host share" not in text
    assert len(db.findings()) == 0


def test_devices_that_take_turns_are_idle():
    db = on_two_gpus(100)
    assert "far apart" not in str(db.summary(full=True))
    assert db.findings()["text"].to_pylist() == [
        "The devices take turns: the average device waits while another one works for 50% of the time, 110 us."
    ]


def holding(reserved):
    """The step allocates 128 MiB, beside 1 GiB that was there and what is reserved, on a device of 16 GiB."""
    state = {
        "bytes_allocated": 2**30 + 2**27,
        "bytes_reserved": reserved,
        "bytes_available": 15 * 2**30 - 2**27 - reserved,
    }
    allocation = memory("Allocation", 1, 16, 2**27, "GPU_0_bfc", tf_op="big", **state)
    return read(host(main=[ev("big:Fill", 0, 10), allocation]))


def test_a_peak_comes_with_all_that_the_device_held():
    db = holding(2**32)
    assert re.search(r"GPU_0_bfc +128 MiB +5.12 GiB +16.0 GiB", str(db.summary(full=True)))
    context = "In all, the device held up to 5.12 GiB, of its 16.0 GiB."
    assert db.findings()["text"][-1].as_py().endswith(context)
    assert context in " ".join(tfs.plot.memory(db).to_dict()["title"]["subtitle"])


def test_a_reservation_that_has_grown_is_a_regression():
    changes = tfs.diff(holding(2**30), holding(2**32)).to_pylist()
    verdicts = {change["metric"]: change["verdict"] for change in changes if change["subject"] == "memory"}
    assert verdicts == {"peak_bytes": "same", "total_held_bytes": "worse"}


def without_steps(rounds, slow_us):
    """In each round, `a` takes about `slow_us` and `b` about 100."""
    ran = [
        (f"{name}:Add", 1000 * n + at, us + n % 3)
        for n in range(rounds)
        for name, at, us in (("a", 0, slow_us), ("b", 500, 100))
    ]
    return read(host(main=[ev(*one) for one in ran]))


def test_profiles_without_steps_are_compared_round_by_round():
    changes = tfs.diff(without_steps(13, 200), without_steps(40, 300)).to_pylist()
    assert [(change["name"], change["verdict"], change["base"], change["new"]) for change in changes] == [
        ("all ops", "worse", 302_000, 402_000),
        ("a", "worse", 201_000, 301_000),
        ("step", "unknown", None, None),
        ("b", "same", 101_000, 101_000),
    ]
    assert "round by round" in changes[2]["doubt"]


def test_a_longer_profile_is_no_regression_and_few_rounds_are_not_judged():
    assert "worse" not in tfs.diff(without_steps(13, 200), without_steps(40, 200))["verdict"].to_pylist()
    slow = next(row for row in tfs.diff(without_steps(3, 200), without_steps(3, 300)).to_pylist() if row["name"] == "a")
    assert (slow["verdict"], slow["doubt"].partition(":")[0]) == ("unknown", "too few rounds")
