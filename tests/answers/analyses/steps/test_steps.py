"""Slow steps and drift. Times are in microseconds."""

import pytest
from support import event, rows
from timed_steps import in_turn, in_us, run_of, three_workers
from xspaces import ev, host, read

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

USUAL = {"a": 100, "b": 50}


def test_a_slow_step_and_the_nodes_that_account_for_it():
    db = run_of([USUAL, {"a": 102, "b": 50}, {"a": 100, "b": 350, "summary": 100}, {"a": 98, "b": 50}, USUAL])
    assert in_us(db, "SELECT position, dur_ns, typical_ns, excess_ns, is_slow FROM step_times") == [
        (1, 150, 150, 0, False),
        (2, 152, 150, 2, False),
        (3, 550, 150, 400, True),
        (4, 148, 150, -2, False),
        (5, 150, 150, 0, False),
    ]
    query = (
        "SELECT step, name, typical_ns, excess_ns, excess_share FROM step_excess WHERE is_slow ORDER BY excess_ns DESC"
    )
    assert in_us(db, query) == [(2, "b", 50, 300, 0.75), (2, "summary", 0, 100, 0.25), (2, "a", 100, 0, 0)]


def test_a_step_without_a_node_counts_as_zero_for_it():
    db = run_of([{"a": 1, "b": 10, "c": 10}, {"a": 1, "b": 30, "c": 20}, {"a": 1, "c": 60}, {"a": 1}])
    assert in_us(db, "SELECT DISTINCT name, typical_ns FROM step_excess ORDER BY name") == [
        ("a", 1),
        ("b", 5),
        ("c", 15),
    ]


def test_few_steps_are_not_judged():
    db = run_of([{"a": us} for us in (10, 10, 10, 900)])
    assert rows(db, "SELECT DISTINCT is_slow FROM step_times") == [(None,)]
    assert rows(db, "SELECT is_drifting FROM step_drift UNION ALL SELECT is_drifting FROM node_drift") == [(None,)] * 2


def test_noise_raises_the_bar():
    db = run_of([{"a": us} for us in (100, 60, 140, 80, 120, 190, 100)])
    assert rows(db, "SELECT DISTINCT is_slow FROM step_times") == [(False,)]


def test_evaluation_is_not_a_slow_training_step():
    tagged = [(f"train_{n}", 10) for n in range(6)] + [("eval_6", 500)]
    traces = [(tag, tfs.messages.RunMetadata(step_stats=in_turn(n, {"a": us}))) for n, (tag, us) in enumerate(tagged)]
    db = tfs.read(
        b"".join(event(tagged_run_metadata={"tag": t, "run_metadata": m.SerializeToString()}) for t, m in traces)
    )
    assert in_us(db, "SELECT DISTINCT typical_ns, is_slow FROM step_times ORDER BY ALL") == [(10, False), (500, None)]


def test_what_lies_outside_a_profiles_steps_is_no_step():
    events = [e for n in range(5) for e in (ev("train", 100 * n, 50, step_num=n, _r=1), ev("a:Add", 100 * n, 40))]
    db = read(host(main=[*events, ev("a:Add", 1000, 9000)]))
    assert rows(db, "SELECT count(*) FROM steps WHERE is_outside") == [(1,)]
    assert in_us(db, "SELECT step, dur_ns, is_slow FROM step_times") == [(n, 50, False) for n in range(5)]
    assert in_us(db, "SELECT count(*), max(dur_ns) AS ns_ns FROM step_excess") == [(5, 40)]
    assert in_us(db, "SELECT DISTINCT span_ns, busy_ns FROM device_activity") == [(50, 40)]


def test_clock_skew_is_not_in_a_steps_time():
    assert in_us(tfs.read(three_workers()), "SELECT dur_ns FROM step_times") == [(1400,)]


def test_an_op_that_gains_a_millisecond_a_step_ranks_first_for_drift():
    steps = [
        {"big": 90_000 + 500 * (n % 3), "leak": 1000 * (n + 1), "warm": 900_000 if n == 0 else 10} for n in range(20)
    ]
    db = run_of(steps)
    query = "SELECT name, early_ns, late_ns, per_step_ns, growth_ns, is_drifting FROM node_drift"
    assert in_us(db, query) == [
        ("leak", 3500, 17_500, 1000, 19_000, True),
        ("big", 90_500, 90_500, 0, 0, False),
        ("warm", 10, 10, 0, 0, False),
    ]


def test_the_drift_of_whole_steps():
    query = "SELECT num_steps, per_step_ns, growth_ns, correlation, is_drifting FROM step_drift"
    assert in_us(run_of({"a": 100 + 10 * n} for n in range(12)), query) == [(12, 10, 110, 1, True)]
    assert in_us(run_of({"a": 100_000 + n} for n in range(12)), query) == [(12, 1, 11, 1, False)], "steady, but tiny"
    assert in_us(run_of({"a": 100} for _ in range(12)), query) == [(12, 0, 0, None, False)]
