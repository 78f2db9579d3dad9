"""Steps as people mark them, and work that runs long after its marker. Times are in microseconds."""

import pytest
from support import rows, value
from timed_steps import in_us
from xspaces import ev, gpu, host, plane, read

STEPS = "SELECT tag, step FROM steps WHERE NOT is_outside ORDER BY step_id"


def train(count, first=0, start_us=0):
    return [ev("train", start_us + 100 * n, 90, step_num=first + n, _r=1) for n in range(count)]


@pytest.mark.parametrize(
    "stats",
    [
        {"step_num": "tf.Tensor(7, shape=(), dtype=int64)"},
        {"step_num": "tf.Tensor([7], shape=(1,), dtype=int32)"},
        {"step_num": "<tf.Variable 'step_2:0' shape=() dtype=int64", "numpy": "7>"},
        {"step_num": "<Variable path=adam/iteration", "value": "7>"},
        {"step_num": "[7]"},
        {"step_num": 7.0},
    ],
)
def test_a_number_as_python_printed_it(stats):
    assert rows(read(host(main=[ev("train", 0, 10, **stats)])), STEPS) == [("train", 7)]


def test_unnumbered_steps_count_from_0_and_the_runtimes_roots_are_none():
    main = [ev("train", 0, 10, _r=1), ev("train", 10, 10, _r=1, step_num="soon"), ev("test", 20, 10, _r=1)]
    main += [ev("FunctionRun", 40, 1, _r=1), ev("TfrtModelRun", 50, 1, _r=1, _p=4, _pt=2)]
    assert rows(read(host(main=main)), STEPS) == [("train", 0), ("train", 1), ("test", 0)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "loops",
    [
        [ev("round", 0, 200, step_num=0, _r=2), ev("round", 200, 200, step_num=1, _r=2)],
        [ev("Epoch", 0, 200, step_num=0, _r=1), ev("Epoch", 200, 200, step_num=1, _r=1)],
        [ev("fit", 0, 400, _r=1)],
    ],
    ids=["a higher level", "epochs", "one around all"],
)
@pytest.mark.parametrize("thread", ["main", "other"])
def test_a_loop_around_steps_is_no_step(loops, thread):
    threads = {"main": [*train(4), ev("a:Add", 110, 5), ev("between:Add", 195, 1)], "other": []}
    threads[thread] += loops
    db = read(host(**threads))
    assert rows(db, STEPS) == [("train", n) for n in range(4)]
    assert in_us(db, "SELECT DISTINCT dur_ns FROM steps WHERE NOT is_outside") == [(90,)]
    assert dict(rows(db, "SELECT name, step FROM ops")) == {"a": 1, "between": None}


def test_markers_inside_each_step_are_its_parts():
    parts = [ev("micro", 100 * n + 40 * k, 30, step_num=k, _r=1) for n in range(2) for k in range(2)]
    db = read(host(main=[*train(2, first=5), *parts, ev("a:Add", 141, 1)]))
    assert rows(db, STEPS) == [("train", 5), ("train", 6)]
    assert value(db, "SELECT step FROM ops") == 6


@pytest.mark.parametrize(("consumer", "step"), [({}, 0), ({"_pid": 2}, 1)])
def test_a_context_counts_within_its_process(consumer, step):
    worker = [ev("run", 300, 50, _ct=2, _c=7, **consumer), ev("a:MatMul", 305, 40)]
    first = plane("/host:CPU", {"main": [*train(2), ev("call", 10, 5, _pt=2, _p=7)], "worker": worker}, process_id=1)
    second = plane("/host:CPU [2]", {"main": [ev("load", 120, 5, _pt=2, _p=7)]}, process_id=2)
    assert value(read(first, second), "SELECT step FROM ops") == step


def tpu(starts_us, length_us, number=0, step_names=(), stats=lambda n: {}):
    """Return a TPU's plane that runs a program of one op at each start."""
    lines = {
        "Steps": [ev(name, at, length_us) for name, at in zip(step_names, starts_us, strict=False)],
        "XLA Modules": [ev("jit_f(1)", at, length_us, **stats(n)) for n, at in enumerate(starts_us)],
        "XLA Ops": [ev(f"fusion.{n}", at, length_us) for n, at in enumerate(starts_us)],
    }
    return plane(f"/device:TPU:{number}", lines)


def steps_of_ops(db, device="TPU:0"):
    return [step for (step,) in rows(db, "SELECT step FROM ops WHERE device = ? ORDER BY start_ns", device)]


def enqueue(start_us, run_id, ordinal=0):
    return ev("DoEnqueueProgram", start_us, 1, run_id=run_id, device_ordinal=ordinal, queue_id=0)


def test_a_tpus_program_follows_its_run_id_and_not_the_devices_step_numbers():
    # Each chip counts its own runs, and keeps only the low bits.
    launches = [enqueue(10 + 100 * n, 2**27 + n) for n in range(3)] + [enqueue(220, 0, ordinal=1)]
    chips = [
        tpu([20, 1020, 2020], 990, step_names="210", stats=lambda n: {"run_id": n, "queue_id": 0}),
        tpu([500], 10, number=1, stats=lambda n: {"run_id": n, "queue_id": 0}),
    ]
    db = read(host(main=train(3) + launches), *chips)
    assert (steps_of_ops(db), steps_of_ops(db, "TPU:1")) == ([0, 1, 2], [2])


def test_without_markers_a_launched_program_is_in_its_devices_step():
    chip = tpu([20, 120], 50, step_names="45", stats=lambda n: {"run_id": n})
    assert steps_of_ops(read(host(main=[enqueue(1, 0), enqueue(2, 1)]), chip)) == [4, 5]


@pytest.mark.slow
@pytest.mark.parametrize(("first", "names", "expected"), [(0, "12", [1, 2]), (10, "012", [10, 11, 12])])
def test_a_tpu_whose_clock_is_behind(first, names, expected):
    chip = tpu([100 * int(name) for name in names], 80, step_names=names)
    db = read(host(main=train(3, first, start_us=50_000)), chip)
    assert steps_of_ops(db) == expected
    assert in_us(db, "SELECT DISTINCT dur_ns FROM steps") == [(90,)]
    assert "moved 50,000,000 ns later" in value(db, "SELECT message FROM problems WHERE kind = 'clock_repaired'")


def instructions(*run_ids):
    return [ev("dot", 300 + 500 * n, 500, hlo_op="dot", hlo_module="jit_f", run_id=r) for n, r in enumerate(run_ids)]


def test_jax_on_a_cpu_follows_its_run_id():
    launches = [ev("Executable::Execute", 100 * n + 5, 1, run_id=7 - n, _pt=5, _p=n) for n in range(2)]
    assert steps_of_ops(read(host(main=train(2) + launches, pool=instructions(6, 7))), "CPU:0") == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("run_ids", "expected"), [((9, -4), [0, 1]), ((9, 10, 11), [None, 0, 1])])
def test_without_that_id_calls_and_runs_pair_up_in_order(run_ids, expected):
    launches = [ev("PjitFunction(f)", 100 * n + 5 + inner, 9 - 2 * inner) for n in range(2) for inner in (0, 1)]
    assert steps_of_ops(read(host(main=train(2) + launches, pool=instructions(*run_ids))), "CPU:0") == expected


@pytest.mark.slow
def test_a_device_that_works_on_an_earlier_step_is_not_idle():
    """The host launches three steps in 300 us. GPU:0 takes 1,000 us for each, and GPU:1 600."""
    launches = [ev("launch", 100 * n + 1, 1, correlation_id=n) for n in range(3)]
    gpus = [
        gpu(*(ev("k", 10 + us * n, us, correlation_id=n) for n in range(3)), number=number)
        for number, us in enumerate((1000, 600))
    ]
    db = read(host(main=train(3) + launches), *gpus)
    assert in_us(db, "SELECT dur_ns, queued_ns FROM steps") == [(1010, 0), (1910, 910), (2810, 1810)]
    assert in_us(db, "SELECT dur_ns FROM step_times ORDER BY step") == [(1010,), (1000,), (1000,)]
    query = "SELECT span_ns, busy_ns FROM device_activity WHERE device = 'GPU:{}' ORDER BY step"
    assert in_us(db, query.format(0)) == [(1010, 1000), (1000, 1000), (1000, 1000)]
    assert in_us(db, query.format(1)) == [(610, 600), (600, 600), (1800, 600)]


def test_steps_that_threads_run_side_by_side_do_not_queue():
    threads = {
        f"t{n}": [ev("serve", 10 * n, 100, step_num=n), ev("launch", 10 * n, 1, correlation_id=n)] for n in (0, 1)
    }
    db = read(host(**threads), gpu(*(ev("k", 20 + 40 * n, 40, correlation_id=n) for n in (0, 1))))
    assert in_us(db, "SELECT dur_ns, queued_ns FROM steps") == [(100, 0), (100, 0)]


def test_an_op_whose_event_is_closed_late_does_not_shorten_the_next_step():
    main = [*train(2), ev("second:Add", 100, 80)]
    main.insert(1, ev("FunctionRun", 1, 1, _pt=2, _p=7))
    pool = [ev("ExecutorState::Process", 5, 180, _ct=2, _c=7), ev("first:Add", 5, 180)]
    db = read(host(main=main, pool=pool))
    assert in_us(db, "SELECT dur_ns FROM step_times WHERE step = 1") == [(90,)]


@pytest.mark.slow
def test_background_work_counts_for_a_step_without_prolonging_it():
    main = [*train(2), ev("FunctionRun", 1, 1, _pt=2, _p=7)]
    pool = [ev("ExecutorState::Process", 5, 150, _ct=2, _c=7), ev("own:Add", 85, 10)]
    db = read(host(main=main, pool=pool, loader=[ev("map:PyFunc", 50, 120)]))
    assert dict(rows(db, "SELECT name, step FROM ops")) == {"own": 0, "map": 0}
    assert in_us(db, "SELECT dur_ns, queued_ns, trailing_ns FROM steps") == [(170, 0, 75), (90, 0, 0)]
    assert in_us(db, "SELECT dur_ns FROM step_times ORDER BY step") == [(95,), (90,)]
    assert in_us(db, "SELECT span_ns, busy_ns, idle_ns FROM device_activity WHERE step = 0") == [(95, 45, 50)]


def test_keras_on_jax_has_the_number_in_the_name():
    main = [ev(f"Profiled batch {n}", 100 * n, 90) for n in (9, 10)] + [ev("Profiled batch size", 2000, 5)]
    db = read(host(main=[*main, ev("a:Add", 1010, 5)]))
    assert rows(db, STEPS) == [("Profiled batch", 9), ("Profiled batch", 10)]
    assert value(db, "SELECT step FROM ops") == 10
    assert not value(db, "SELECT bool_or(is_inferred) FROM steps")


def launched(count, name="PjitFunction(f)"):
    return [*train(count), *(ev(name, 100 * n + 5, 9) for n in range(count))]


def step_times(db):
    return [dur for (dur,) in in_us(db, "SELECT dur_ns FROM counted_steps ORDER BY step")]


def test_a_function_that_was_compiled_ahead_of_time_is_linked_to_its_runs():
    db = read(host(main=launched(3, "PjitFunction(jit(f))"), pool=instructions(1, 2, 3)))
    assert step_times(db) == [800, 500, 500]


def test_runs_from_before_the_profile_are_in_no_step_and_delay_none():
    db = read(host(main=launched(5), pool=instructions(*range(7))))
    assert steps_of_ops(db, "CPU:0") == [None, None, 0, 1, 2, 3, 4]
    assert step_times(db) == [500] * 5


def test_the_same_holds_where_calls_have_the_run_id():
    launches = [ev("Executable::Execute", 100 * n + 6, 1, run_id=n + 1, _pt=5, _p=n) for n in range(5)]
    db = read(host(main=launched(5) + launches, pool=instructions(*range(6))))
    assert steps_of_ops(db, "CPU:0") == [None, 0, 1, 2, 3, 4]


def test_steps_that_were_still_queued_when_the_profile_stopped_are_left_out():
    db = read(host(main=launched(8), pool=instructions(1, 2, 3)))
    assert step_times(db) == [800, 500, 500]
    assert value(db, "SELECT message FROM problems WHERE kind = 'unfinished_steps'").endswith(": 5")


def test_runs_are_not_paired_with_calls_that_they_had_no_reason_to_lag_behind():
    # The calls of steps 0 and 2 ran another program of this name, which has no instructions.
    pool = [ev("dot", 100 * n + 20, 5, hlo_op="dot", hlo_module="jit_f", run_id=n) for n in (1, 3)]
    assert steps_of_ops(read(host(main=launched(4), pool=pool)), "CPU:0") == [1, 3]


def test_a_call_that_is_only_traced_has_no_run():
    executes = [ev("PjRtLoadedExecutable::Execute", 100 * n + 6, 1) for n in (1, 2)]
    assert steps_of_ops(read(host(main=launched(3) + executes, pool=instructions(1, 2))), "CPU:0") == [1, 2]


def test_ops_that_only_share_a_group_do_not_stretch_its_step():
    main = [ev("train", 0, 100, tf_function_call="notTraced-nonXla"), ev("EagerKernelExecute", 10, 80, group_id=0)]
    main += [ev("EagerKernelExecute", 5000, 300, group_id=0), ev("flush:FlushSummaryWriter", 5010, 280, group_id=0)]
    db = read(host(main=main, pool=[ev("a:MatMul", 20, 60, group_id=0)]))
    assert dict(rows(db, "SELECT name, step FROM ops")) == {"a": 0, "flush": None}
    assert step_times(db) == [100]
