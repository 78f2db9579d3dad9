"""An op that feeds little is on the path if the rest of the step queued behind it. Times are in microseconds."""

import statistics

import pytest
from hlos import hlo, holding, program, ran
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, GPU, SHARED, needs_shared, op, row, step
from xspaces import ev, host, read, space

import tfstats_arrow as tfs

# The sort is a metric: nothing needs its result.
FEEDS = {"logits": "", "sort": "logits", "loss": "logits", "update": "loss"}
TRAIN = program(main=[hlo(name, "negate", (), inputs) for name, inputs in FEEDS.items()])
GRAPH = tfs.messages.GraphDef(
    node=[{"name": name, "op": name.title(), "input": each.split()} for name, each in FEEDS.items()]
)


def path(db):
    return [(r["op"], r["wait_ns"] // 1000, r["dur_ns"] // 1000) for r in db.critical_path().to_pylist()]


def faster(db, op_type, speedup):
    (found,) = db.what_if(op_type, speedup=speedup).to_pylist()
    return tuple(found[key] // 1000 for key in ("on_path_ns", "replayed_ns", "best_ns"))


def slack(db):
    return [(r["op"], r["slack_ns"] // 1000) for r in db.slack().sort_by("node_id").to_pylist()]


def test_a_sort_that_holds_the_thread():
    db = read(
        holding(TRAIN), host(one=[ran("logits", 0, 5), ran("sort", 5, 80), ran("loss", 86, 4), ran("update", 90, 10)])
    )
    assert path(db) == [("logits", 0, 5), ("sort", 0, 80), ("loss", 1, 4), ("update", 0, 10)]
    assert dict(slack(db))["sort"] == 0
    assert faster(db, "sort", 8) == (80, 30, 19)  # at best, the sort runs beside the loss
    assert db.what_if()["op"][0].as_py() == "sort"


def test_a_sort_on_a_thread_of_its_own_holds_nothing_up():
    rest = [ran("logits", 0, 5), ran("loss", 6, 84), ran("update", 91, 9)]
    db = read(holding(TRAIN), host(one=rest, two=[ran("sort", 6, 85)]))
    assert path(db) == [("logits", 0, 5), ("loss", 1, 84), ("update", 1, 9)]
    assert faster(db, "sort", 8)[:2] == (0, 100)


def test_a_thread_that_was_free_for_most_of_a_wait_does_not_explain_it():
    events = [ran("logits", 0, 5), ran("sort", 5, 20), ran("loss", 86, 4), ran("update", 90, 10)]
    assert path(read(holding(TRAIN), host(one=events))) == [("logits", 0, 5), ("loss", 81, 4), ("update", 0, 10)]


@pytest.mark.parametrize(("sort_us", "is_on_path"), [(790, True), (600, False)])
def test_work_that_piled_up_behind_a_sort_can_go_to_another_thread(sort_us, is_on_path):
    one, two = [ran("logits", 0, 50), ran("sort", 50, sort_us)], [ran("loss", 850, 50), ran("update", 900, 100)]
    waits = [("sort", 0, 790), ("loss", 10, 50)] if is_on_path else [("loss", 800, 50)]
    assert path(read(holding(TRAIN), host(one=one, two=two))) == [("logits", 0, 50), *waits, ("update", 0, 100)]


@pytest.mark.parametrize(("device", "middle"), [(CPU, "sort loss"), ("/job:ps/replica:0/task:0/device:CPU:0", "loss")])
def test_a_trace_without_threads_has_a_pool_for_each_device(device, middle):
    rest = [op("a", "logits", 0, 50), op("c", "loss", 850, 50, "a")]
    db = tfs.read(step((CPU, rest), (device, [op("b", "sort", 50, 795, "a")])))
    assert [name for name, _, _ in path(db)] == ["logits", *middle.split()]


def test_ops_whose_kernels_alternate_both_queue_behind_the_one_before():
    launches = [op("x", "Sort", 0, 1), op("a", "Neg", 1, 1), op("b", "Exp", 2, 1)]
    kernels = [row("x:Sort", 10, 100), *(row(name, 110 + 5 * at, 5) for at, name in enumerate(["a:Neg", "b:Exp"] * 2))]
    db = tfs.read(step((GPU, launches), ("/device:GPU:0/stream:7", kernels)))
    assert path(db) == [("Sort", 10, 100), ("Exp", 10, 10)]
    assert faster(db, "Sort", 2)[1] == 80


def hand_over(task, at_us):
    return ev("ThreadpoolListener::Record", at_us, _pt=15, _p=task)


def run_task(task, start_us, end_us, *inside):
    begins = ev("ThreadpoolListener::StartRegion", start_us, _ct=15, _c=task)
    return [begins, *inside, ev("ThreadpoolListener::StopRegion", end_us)]


def with_helpers(sort_end_us, loss_end_us, **helpers):
    """The sort hands over task 1 and the loss task 2, at about the same time."""
    one = [ev("logits:Logits", 0, 100), ev("loss:Loss", 100, loss_end_us - 100), hand_over(2, 150)]
    two = [ev("sort:Sort", 110, sort_end_us - 110), hand_over(1, 120)]
    return tfs.read(space(host(one=[*one, ev("update:Update", loss_end_us, 500)], two=two, **helpers)), GRAPH)


def test_an_op_whose_task_queues_behind_the_sort_s_is_not_slow_itself():
    db = with_helpers(8110, 8500, helper=[*run_task(1, 130, 8110), *run_task(2, 8120, 8490)])
    assert path(db) == [("Logits", 0, 100), ("Sort", 10, 8000), ("Loss", 10, 380), ("Update", 0, 500)]
    assert faster(db, "Sort", 8) == (8000, 2000, 1100)
    assert faster(db, "Loss", 2)[:2] == (380, 8810)
    assert sorted(slack(db)) == [("Logits", 0), ("Loss", 0), ("Sort", 0), ("Update", 0)]
    assert db.what_if("Loss")["calls"].to_pylist() == [1]


def test_the_path_has_only_the_part_of_the_sort_that_held_a_helper():
    first = [*run_task(1, 130, 6110, hand_over(3, 131)), *run_task(2, 6120, 8490)]
    db = with_helpers(8800, 8500, first=first, second=run_task(3, 140, 8790))
    assert path(db) == [("Logits", 0, 100), ("Sort", 10, 6000), ("Loss", 10, 2380), ("Update", 0, 500)]
    assert faster(db, "Sort", 10)[:2] == (6000, 3600)


def test_an_op_that_has_another_helper_meanwhile_is_at_work():
    first = [*run_task(1, 130, 8110), *run_task(3, 8120, 8490)]
    db = with_helpers(8110, 8500, first=first, second=run_task(2, 160, 8400, hand_over(3, 161)))
    assert path(db) == [("Logits", 0, 100), ("Loss", 0, 8400), ("Update", 0, 500)]


_TASKS = st.lists(
    st.tuples(st.integers(1, 5), st.integers(0, 300), st.integers(0, 3000), st.integers(1, 5)), max_size=5
)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(200, 9000), st.integers(200, 9000), st.lists(_TASKS, min_size=1, max_size=2))
def test_whatever_the_helpers_ran_the_path_adds_up_and_replays_as_it_was(sort_end_us, loss_end_us, threads):
    helpers = {}
    for number, tasks in enumerate(threads):
        now, events = 130, helpers.setdefault(f"helper{number}", [])
        for task, gap, length, more in tasks:
            events += run_task(task, now + gap, now + gap + length, hand_over(more + 2, now + gap))
            now += gap + length
    db = with_helpers(sort_end_us, loss_end_us, **helpers)
    found, (step_ns,) = db.critical_path().to_pylist(), db.steps["dur_ns"].to_pylist()
    assert min(min(r["wait_ns"], r["dur_ns"]) for r in found) >= 0
    assert sum(r["wait_ns"] + r["dur_ns"] for r in found) == step_ns
    assert all(r["best_ns"] <= r["replayed_ns"] == step_ns for r in db.what_if(speedup=1).to_pylist())


@pytest.mark.slow
@needs_shared
def test_a_metric_s_sort_in_a_recorded_step():
    db = tfs.read(SHARED / "cases/causes/argsort/marked_py")
    tried = db.what_if("sort", speedup=1000).to_pylist()
    assert len(tried) == 12
    assert all(each["on_path_ns"] > 0.7 * each["step_ns"] for each in tried)
    assert statistics.median(each["replayed_ns"] / each["step_ns"] for each in tried) < 0.2
