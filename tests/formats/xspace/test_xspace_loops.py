"""Steps that are inferred from the repeated launch of a program. Times are in microseconds."""

import pytest
from hlos import hlo, holding, program, ran, shape
from support import rows, value
from timed_steps import in_us
from xspaces import ev, host, read

import tfstats_arrow as tfs

TRAINS = ("jvp(dense)/dot", "transpose(jvp(dense))/dot")
FORWARD = ("dense/dot", "dense/tanh")


def loop(*calls):
    """Return a profile that makes a call every 100 us. Each is a function, the time of each of its ops, and those."""
    main = []
    for n, (function, op_us, ops) in enumerate(calls):
        main.append(ev(f"PjitFunction({function})", 100 * n, 90))
        main += [ev(f"{op}:Op", 100 * n + 1 + k * op_us, op_us) for k, op in enumerate(ops)]
    return read(host(main=main))


def one_op(name, op_us=1):
    return name, op_us, [name]


def found(db):
    """Return the tag of the steps, and their times."""
    (tag,) = {tag for (tag,) in rows(db, "SELECT tag FROM steps WHERE is_inferred")}
    query = "SELECT dur_ns - queued_ns - trailing_ns AS own_ns FROM steps WHERE is_inferred ORDER BY step"
    return tag, [dur for (dur,) in in_us(db, query)]


@pytest.mark.parametrize(
    ("name", "stats", "tag"),
    [
        ("PjitFunction(update)", {}, "update"),
        ("PjitFunction(jit(update))", {}, "update"),
        ("update", {"tf_function_call": "notTraced-nonXla"}, "update"),
        ("SessionRun", {}, "SessionRun"),
    ],
)
def test_a_step_runs_from_one_launch_to_the_next(name, stats, tag):
    main = [ev(name, at + inner, 20 - 2 * inner, **stats) for at in (50, 150, 350) for inner in (0, 1)]
    db = read(host(main=[ev("setup", 0, 10), *main, ev("load", 200, 140)]))
    assert found(db) == (tag, [100, 200, 20])
    assert rows(db, "SELECT step, is_inferred FROM steps") == [(0, True), (1, True), (2, True), (None, False)]
    assert value(db, "SELECT step FROM nodes WHERE name = 'load'") == 1


def test_two_launches_are_no_loop():
    assert rows(loop(*[("f", 10, TRAINS)] * 2), "SELECT is_outside FROM steps") == [(True,)]


def test_markers_come_first():
    main = [ev("train", 0, 500, step_num=7), *(ev("PjitFunction(f)", 100 * n, 10) for n in range(4))]
    assert rows(read(host(main=main)), "SELECT step, is_inferred FROM steps") == [(7, False)]


def test_steps_that_are_launched_ahead_take_as_long_as_their_work():
    main = [ev("PjitFunction(f)", 10 * n, 5) for n in range(3)]
    pool = [ev("dot", 5 + 500 * n, 500, hlo_op="dot", hlo_module="jit_f", run_id=n) for n in range(3)]
    assert found(read(host(main=main, pool=pool))) == ("f", [505, 500, 500])


def test_a_step_begins_with_the_python_function_around_its_launch():
    main = [ev("$train.py:1 fit", 0, 400)]
    for at in (10, 110, 210):
        main += [ev("$train.py:9 iterate", at, 95), ev("PjitFunction(f)", at + 60, 10)]
    db = read(host(main=main))
    assert found(db) == ("f", [100, 100, 95])
    assert rows(db, "SELECT step FROM nodes WHERE name LIKE '%iterate' ORDER BY start_ns") == [(0,), (1,), (2,)]


@pytest.mark.parametrize("evaluation", ["evaluate", "step"], ids=["another name", "the same name"])
def test_training_wins_over_an_evaluation_that_is_heavier_and_more_frequent(evaluation):
    epoch = [("step", 5, TRAINS)] * 2 + [(evaluation, 40, FORWARD)] * 10
    assert found(loop(*epoch * 2)) == ("step", [100, 1100, 100, 90])


def test_a_graph_trains_even_where_its_cheap_ops_were_not_recorded():
    main = []
    for n, (graph, ops) in enumerate([(1, TRAINS), (1, TRAINS[:1]), (2, FORWARD), (1, TRAINS), (1, TRAINS)]):
        main += [ev("step", 100 * n, 90, tf_function_call="notTraced-nonXla")]
        main += [ev(f"EagerLocalExecute: __inference_step_{graph}", 100 * n + 1, 80)]
        main += [ev(f"{op}:Op", 100 * n + 2 + k, 1) for k, op in enumerate(ops)]
    assert found(read(host(main=main))) == ("step", [100, 200, 100, 90])


def test_without_a_backward_pass_the_heavier_program_wins_over_bursts_and_logging():
    epoch = [("step", 40, FORWARD)] * 4 + [("log", 1, FORWARD)] + [("evaluate", 10, FORWARD)] * 15
    assert found(loop(*epoch * 3)) == ("step", [100, 100, 100, 1700] * 2 + [100, 100, 100, 90])


def test_a_loop_that_runs_op_by_op_has_a_step_for_each_iteration():
    layer = [one_op("matmul", 40), one_op("add"), one_op("tanh")]
    iteration = [*layer * 6, one_op("mean"), one_op("subtract"), one_op("subtract")]
    db = loop(*iteration * 4)
    assert found(db) == ("mean", [2100, 2100, 2100, 2090])
    assert rows(db, "SELECT count(*) FROM ops GROUP BY step") == [(21,)] * 4


def test_logging_now_and_then_does_not_merge_such_iterations():
    iteration = [*[one_op("matmul", 40), one_op("tanh")] * 5, one_op("mean")]
    assert found(loop(*[*iteration * 2, one_op("max")] * 3)) == ("mean", [1100, 1200] * 2 + [1100, 1090])


GRADIENTS = [(4, 8), (8,)]


def accumulating(rare_returns, frequent_returns=((),), names=("first", "second", "third")):
    """Each call of a training program is followed by a frequent program, and every third by a rare one.

    The profile begins with the last call of three, and ends with the first.
    """
    protos = []
    for name, results in zip(names, ([(), *GRADIENTS], list(frequent_returns), rare_returns), strict=True):
        ops = [
            hlo(f"op{n}", "add" if protos else "dot", metadata={"op_name": op})
            for n, op in enumerate(FORWARD if protos else TRAINS)
        ]
        protos.append(program(f"jit_{name}", main=ops))
        protos[-1].hlo_module.host_program_shape.MergeFrom(tfs.messages.ProgramShapeProto(result=shape(results)))
    main = []
    for n, which in enumerate([0, 1, *[2, 0, 1, 0, 1, 0, 1] * 3, 2, 0, 1]):
        ops = [ran(f"op{k}", 100 * n + 1 + k, 1, f"jit_{names[which]}", 1 + which) for k in range(2)]
        main += [ev(f"PjitFunction({names[which]})", 100 * n, 90), *ops]
    return read(holding(*protos), host(main=main))


@pytest.mark.parametrize(
    ("options", "calls_in_a_step"),
    [
        pytest.param((GRADIENTS * 3,), 3, id="weights and moments"),
        pytest.param((GRADIENTS * 3, GRADIENTS), 3, id="a compiled sum"),
        pytest.param((GRADIENTS * 3, GRADIENTS, ["f"] * 3), 3, id="all of one name"),
        pytest.param(([(), (8,)],), 1, id="metrics"),
        pytest.param((GRADIENTS,), 1, id="an average of the weights"),
        pytest.param((GRADIENTS * 4, GRADIENTS * 3), 1, id="a target network beside an update at each call"),
    ],
)
def test_calls_whose_gradients_go_into_one_update_are_one_step(options, calls_in_a_step):
    calls = f"SELECT count(*) FROM ops WHERE name = '{TRAINS[0]}' AND step IS NOT NULL GROUP BY step"
    assert rows(accumulating(*options), calls) == [(calls_in_a_step,)] * (11 // calls_in_a_step)


def test_steps_of_three_calls_are_not_compared_with_steps_of_one():
    (step,) = tfs.diff(accumulating(GRADIENTS * 3), accumulating([()])).to_pylist()
    assert (step["verdict"], "same number of calls" in step["doubt"]) == ("unknown", True)


def test_the_last_step_is_not_the_fastest_for_being_cut_short():
    assert rows(loop(*[("f", 10, TRAINS)] * 4), "SELECT min_step_ns FROM runs") == [(100_000,)]


def test_the_calls_of_a_loaders_thread_are_not_the_loop():
    main = [ev("PjitFunction(step)", 100 * n, 90) for n in range(3)]
    loader = [ev("PjitFunction(crop)", 20 * n, 5) for n in range(20)]
    assert found(read(host(main=main, loader=loader))) == ("step", [100, 100, 90])
