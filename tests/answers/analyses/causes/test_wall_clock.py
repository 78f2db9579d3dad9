"""The place and the reason of each instant, in built profiles. Times are in microseconds."""

from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import rows
from timed_steps import covered, figures_without_evidence, interval
from xspaces import ev, gpu, host, read

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

STEP_US, STEPS = 10_000, 6


def loop(on_host, *, other=lambda t: [], ops=lambda t: [ev("dense/MatMul:MatMul", t + 100, 900)]):
    """Steps of 10 ms in the function `train`. Each launches a program, and then does what `on_host` gives."""
    main, pool, second = [ev("$job.py:1 train", 0, STEP_US * STEPS)], [], []
    for number in range(STEPS):
        t = STEP_US * number
        main += [ev("train", t, STEP_US, step_num=number, _r=1), ev("PjitFunction(step)", t, 100), *on_host(t)]
        pool += ops(t)
        second += other(t)
    return read(host(main=main, pool=pool, second=second))


def nested(start, us, *names):
    return [ev(name, start, us) for name in names]


def in_a_step(db):
    """The microseconds of each reason and function in step 2, less the launch and the product."""
    query = """
        SELECT reason, function, sum(dur_ns) / 1000 FROM wall_clock
        WHERE step = 2 AND reason NOT IN ('dispatch', 'product') GROUP BY ALL"""
    return {(reason, function): us for reason, function, us in rows(db, query)}


def first(db):
    finding = db.findings().to_pylist()[0]
    assert figures_without_evidence(db, finding) == []
    return finding["reason"], finding["function"], finding["stake_ns"] / 1000 / STEPS


@settings(max_examples=15, deadline=None)
@given(st.lists(interval, min_size=1, max_size=4), st.integers(1, 99))
def test_ops_that_run_at_once_share_the_instant_and_steps_cut_them(spans, cut):
    marks = [ev("train", 0, cut, step_num=0, _r=1), ev("train", cut, 100 - cut, step_num=1, _r=1)]
    db = read(host(main=marks, **{f"t{n}": [ev(f"n{n}:Add", *span)] for n, span in enumerate(spans)}))
    expected = Counter()
    for us in range(100):
        running = [f"n{n}" for n, span in enumerate(spans) if us in covered([span])] or [None]
        expected.update(dict.fromkeys(running, Fraction(1000, len(running))))
    found = dict(rows(db, "SELECT name, sum(dur_ns) FROM wall_clock GROUP BY name"))
    assert found == pytest.approx({name: float(ns) for name, ns in expected.items()}, abs=2)
    summed = "SELECT step, cause, sum(dur_ns) FROM {} GROUP BY ALL ORDER BY ALL"
    assert rows(db, summed.format("wall_clock")) == rows(db, summed.format("step_breakdown"))


def test_host_work_goes_to_the_innermost_function_of_the_user():
    def work(t):
        library = nested(t + 3000, 4000, "$fromnumeric.py:9 sort", "$unlisted.py:3 helper", "$builtins len")
        own = nested(t + 2000, 6000, "$data.py:7 <listcomp>", "$data.py:20 augment")
        return [ev("$data.py:5 load", t + 1000, 8000), *own, *library]

    db = loop(work)
    assert in_a_step(db) == {("python", "augment"): 6000, ("python", "load"): 2000, ("python", "train"): 1000}
    assert rows(db, "SELECT function, source_file, source_line, stake_share FROM findings") == [
        ("augment", "data.py", 20, 0.6),
        ("load", "data.py", 5, 0.2),
    ]
    assert str(db.summary()).startswith("augment (data.py:20) keeps CPU:0 waiting for 60% of the time, mostly in")


@pytest.mark.parametrize(
    ("names", "reason", "function"),
    [
        (["$job.py:9 keep", "$checkpoint_manager.py:1 save", "$future.py:1 join"], "checkpoint", "keep"),
        (["$job.py:9 keep", "$_npyio_impl.py:1 savez"], "checkpoint", "keep"),
        (["$job.py:9 fetch", "$api.py:1 device_put", "shard_args"], "device_put", "fetch"),
        (["$trainer.py:9 evaluate"], "evaluation", "evaluate"),
        (["$job.py:9 tidy", "$gc collect"], "gc", "tidy"),
        (
            ["$callback_list.py:1 on_train_batch_end", "$hooks.py:4 on_train_batch_end"],
            "callback",
            "on_train_batch_end",
        ),
        (["$py_dataset_adapter.py:1 _finite_generator", "$dataset.py:4 __getitem__"], "loader", "__getitem__"),
        (["$compilation.py:1 __call__", "$graphlib.py:1 flatten"], "nnx", "train"),
        # A library that is not known to call back still leads to a file that is known to be the user's.
        (["$tree.py:1 map", "$unlisted.py:1 go", "$job.py:9 scale"], "python", "scale"),
        (["$job.py:9 log", "$utils.py:1 flush", "$writer.py:1 add", "$utils.py:90 encode"], "python", "flush"),
    ],
)
def test_the_reason_and_the_function_of_a_stack_of_calls(names, reason, function):
    assert first(loop(lambda t: nested(t + 1000, 9000, *names))) == (reason, function, 9000)


def test_the_collector_runs_between_two_calls_of_its_callback():
    edges = "$__init__.py:132 _xla_gc_callback"
    db = loop(lambda t: [ev("$job.py:9 log", t + 1000, 9000), *(ev(edges, t + us, 1) for us in (2000, 8999))])
    assert in_a_step(db) == {("gc", "log"): 7000, ("python", "log"): 2000}


def test_a_wait_is_followed_to_the_thread_that_works_and_not_to_one_that_is_blocked():
    def reader(t):
        return nested(t + 1000, 8000, "$map.py:111 _map_element", "$job.py:30 decode", "$time sleep")

    waits = ["PrefetchDatasetIterator.__next__", "$_base.py:428 result"]
    db = loop(lambda t: nested(t + 1000, 9000, *waits), other=reader)
    assert in_a_step(db) == {("loader", "decode"): 9000}
    assert rows(db, "SELECT cause, dur_ns FROM step_breakdown WHERE step = 2 LIMIT 1") == [("input", 9_000_000)]
    blocked = loop(
        lambda t: nested(t + 1000, 9000, *waits), other=lambda t: [ev("$net.py:1 listen", t, 60_000)] * (not t)
    )
    assert in_a_step(blocked) == {("loader", "train"): 9000}


def test_a_wait_is_for_the_thread_that_ends_it_and_not_for_one_that_polls():
    main, worker = [], []
    for number in range(STEPS):
        t = STEP_US * number
        main += [ev("train", t, STEP_US, step_num=number), ev("$_base.py:428 result", t + 1000, 9000)]
        worker.append(ev("$job.py:9 upload", t + 1000, 8990))
    monitor = [ev("$job.py:20 poll", start, 13_000) for start in range(0, 52_000, 13_000)]
    pool = [ev("m:MatMul", STEP_US * number, 1000) for number in range(STEPS)]
    assert rows(read(host(main=main, worker=worker, monitor=monitor, pool=pool)), "SELECT function FROM findings") == [
        ("upload",)
    ]


@pytest.mark.parametrize("file", ["core", "api", "batch", "data_ops", "__main__", "lora_adapter", "trainer"])
def test_a_file_of_the_users_may_be_named_like_a_librarys(file):
    assert first(loop(lambda t: [ev(f"${file}.py:3 prepare", t + 1000, 9000)])) == ("python", "prepare", 9000)


def test_many_small_costs_are_not_called_healthy():
    def work(t):
        return [
            ev(name, t + 5800 + 1400 * n, 1400) for n, name in enumerate(["$gc collect", "$_pickle dump", "$a.py:1 f"])
        ]

    db = loop(work, ops=lambda t: [ev("m:MatMul", t + 100, 5700)])
    assert str(db.summary()).startswith("No one cause stands out, but only 57% of the time goes to computing")


def test_a_library_call_that_the_loop_makes_is_a_place_of_its_own():
    (text,) = loop(lambda t: [ev("$pyplot.py:1 savefig", t + 1000, 8000)]).findings()["text"].to_pylist()
    assert text == (
        "train (job.py:1) keeps CPU:0 waiting for 80% of the time, 8.00 ms in each of 6 steps,"
        " mostly in pyplot.savefig."
    )


def test_a_stall_that_comes_now_and_then_counts_whole():
    def stall(t):
        return [ev("$job.py:9 upload", t + 1000, 9000)] if t % (2 * STEP_US) else []

    db = loop(stall, ops=lambda t: [ev("m:MatMul", t + 100, 900 if t % (2 * STEP_US) else 9900)])
    assert first(db) == ("python", "upload", 4500)
    assert "9.00 ms in each of 3 steps" in db.findings()["text"][0].as_py()


@pytest.mark.parametrize(
    ("fetch", "reasons"), [("$array.py:298 __float__", ["sync"]), ("$api.py:1 block_until_ready", [])]
)
def test_fetching_a_value_costs_the_overlap_that_it_prevents(fetch, reasons):
    def work(t):
        return [ev(fetch, t + 100, 2900), ev("$job.py:9 read", t + 3000, 7000)]

    db = loop(work, ops=lambda t: [ev("m:MatMul", t + 100, 2900)])
    assert rows(db, "SELECT reason, stake_ns FROM findings") == [
        ("python", 7_000_000 * STEPS),
        *((reason, 2_900_000 * STEPS) for reason in reasons),
    ]


def test_many_different_launches_in_a_row_are_a_step_that_runs_op_by_op():
    def launches(t, kinds):
        calls = [ev(f"PjitFunction(op{n % kinds})", t + 1000 + 450 * n, 450) for n in range(20)]
        return [ev("$job.py:9 update", t + 1000, 9000), *calls]

    assert first(loop(lambda t: launches(t, 5)))[:2] == ("eager", "update")
    assert first(loop(lambda t: launches(t, 1)))[0] == "dispatch"


@pytest.mark.parametrize(("op", "is_evaluation"), [("m:MatMul", True), ("gradient_tape/m:MatMul", False)])
def test_an_evaluation_after_the_last_step_counts_and_more_training_is_none(op, is_evaluation):
    train, check = (f"EagerLocalExecute: __inference_step_{number}" for number in (1, 2))
    main, pool = [], []
    for number in range(4):
        main += [ev("train", 1000 * number, 1000, step_num=number, _r=1), ev(train, 1000 * number, 1000)]
        pool.append(ev("gradient_tape/m:MatMul", 1000 * number, 1000))
    for start in range(4000, 10_000, 1000):
        main.append(ev(check, start, 1000))
        pool.append(ev(op, start, 1000))
    found = rows(read(host(main=main, pool=pool)), "SELECT reason, stake_ns, stake_share FROM findings")
    assert found == [("evaluation", 6_000_000, 0.6)] * is_evaluation


def test_a_host_that_runs_ahead_of_many_steps_does_not_run_op_by_op():
    """All 20 steps, of 3 launches each, are launched during the first."""
    main, ran = [], []
    for number in range(20):
        main.append(ev("train", 40 * number, 40, step_num=number, _r=1))
        for part in range(3):
            call = 3 * number + part
            main.append(ev(f"PjitFunction(f{part})", 40 * number + 10 * part, 10, _p=call, _pt=1))
            ran.append(ev("x:Add", 100 + 1000 * call, 1000, _c=call, _ct=1))
    assert rows(read(host(main=main, pool=ran)), "SELECT count(*) FROM wall_clock WHERE reason = 'eager'") == [(0,)]


@pytest.mark.parametrize(("reads", "reason"), [(1, "callback"), (8, "checkpoint")])
def test_keras_on_tensorflow_is_in_a_callback_when_it_shows_nothing(reads, reason):
    main = [ev("Profiled batch", STEP_US * n, STEP_US, step_num=n, _r=1) for n in range(4)]
    reading = "EagerLocalExecute: ReadVariableOp"
    main += [ev(reading, STEP_US * n + 1000 + weight, 1) for n in range(4) for weight in range(reads)]
    db = read(host(main=main, pool=[ev("m:MatMul", STEP_US * n, 1000) for n in range(4)]))
    assert rows(db, "SELECT reason FROM findings") == [(reason,)]


def test_without_pythons_calls_an_annotation_is_the_place():
    main = [e for n in range(3) for e in (ev("train", STEP_US * n, STEP_US, step_num=n), ev("load", STEP_US * n, 9000))]
    db = read(host(main=main, pool=[ev("m:MatMul", STEP_US * n + 9000, 1000) for n in range(3)]))
    assert db.findings()["text"][0].as_py().startswith('The call of "load" keeps CPU:0 waiting for 90% of the time')


def test_a_wait_has_one_row_whatever_its_ops_were_launched_for():
    """The collective runs 40 times op by op, and once on its own."""
    launch = "EagerLocalExecute: CollectiveReduceV2"
    eager = [
        each for t in range(100, 4100, 100) for each in (ev(launch, t, 90), ev("sum:CollectiveReduceV2", t + 10, 50))
    ]
    db = read(host(main=[ev("train", 0, 100_000, step_num=1, _r=1), *eager, ev("sum:CollectiveReduceV2", 50_000, 500)]))
    assert rows(db, "SELECT name, dur_ns FROM wall_clock WHERE cause = 'collective'") == [("sum", 2_500_000)]


def test_steps_on_two_clocks_keep_their_own_lengths():
    """One thread counts from the profile's start and one from 1970. Each marks a step of 1 ms."""
    lines = {name: [ev("train", 0, 1000, step_num=n, _r=1), ev("a:MatMul", 10, 10)] for n, name in enumerate("ab")}
    threads = host(**lines)
    threads.lines[1].timestamp_ns = 1_700_000_000 * 10**9
    db = tfs.read(tfs.messages.XSpace(planes=[threads, *(gpu(ev("k", 20, 10), number=n) for n in range(8))]))
    lengths = rows(db, "SELECT step, sum(dur_ns) FROM wall_clock GROUP BY step, device")
    assert Counter(lengths) == {(0, 10**6): 9, (1, 10**6): 9}
    assert "1.00 ms" in str(db.summary())
