"""Tracing and compiling. Times are in microseconds."""

import pytest
from support import DATA, rows, value
from timed_steps import in_us
from xspaces import ev, host, read

import tfstats_arrow as tfs


def steps(count, compiling, compiler_event="backend_compile_and_load"):
    """Return a profile whose steps compute for 10 us. One that compiles takes 90 us more, 80 of them in an event."""
    main, at = [], 0
    for number in range(count):
        extra = 90 if number in compiling else 0
        main += [ev("train", at, extra + 10, step_num=number), ev("PjitFunction(f)", at, extra + 10)]
        main += [ev(compiler_event, at + 10, 80)] if extra else []
        main.append(ev("m:MatMul", at + extra, 10))
        at += extra + 10
    return read(host(main=main))


@pytest.mark.slow
def test_a_step_that_compiles_is_left_out_of_steady_figures():
    db = steps(6, {3})
    assert in_us(db, "SELECT step, name, dur_ns, phases FROM compilations") == [(3, "f", 90, ["compile"])]
    assert in_us(db, "SELECT cause, dur_ns, is_steady FROM step_breakdown WHERE step = 3") == [
        ("compile", 90, False),
        ("compute", 10, False),
    ]
    assert rows(db, "SELECT list(step ORDER BY step) FROM counted_steps") == [([0, 1, 2, 4, 5],)]
    assert rows(db, "SELECT step, is_slow FROM step_times WHERE NOT is_counted") == [(3, True)]
    assert in_us(db, "SELECT num_steps, max_step_ns FROM runs") == [(6, 100)]
    assert [(row["kind"], row["stake_ns"]) for row in db.findings().to_pylist()] == [("compile", 90_000)]
    assert "1 step traces or compiles a function" in str(db.summary())


@pytest.mark.slow
def test_where_most_steps_compile_they_all_count():
    db = steps(4, {0, 1, 3})
    assert value(db, "SELECT count(*) FROM counted_steps") == 4
    assert db.findings()["text"][0].as_py().startswith("f is compiled 3 times, which takes 270 us.")


@pytest.mark.slow
def test_a_first_step_is_meant_to_compile():
    db = steps(6, {0})
    assert rows(db, "SELECT step FROM compilations") == [(0,)]
    assert not db.findings()


def test_each_compiler_event_of_the_reader_has_its_phase():
    phases = {
        "tf.function-graph_building": "trace",
        "trace_to_jaxpr_dynamic": "trace",
        "lower_sharding_computation": "lower",
        "lower_parallel_callable": "lower",
        "backend_compile": "compile",
        "backend_compile_and_load": "compile",
        "CpuCompiler::RunBackend": "compile",
        "GpuCompiler::RunBackend": "compile",
        "GpuCompiler::CompileToBackendResult": "compile",
        "CompileToBackendResult": "compile",
        "PJRT_Client_Compile": "compile",
        "HLO Transforms:jit_f": "compile",
    }
    events = [ev(name, 100 * number, 10) for number, name in enumerate([*phases, "compile_something_else"])]
    found = rows(read(host(main=events)), "SELECT phases FROM compilations ORDER BY start_ns")
    assert found == [([phase],) for phase in phases.values()]


def test_the_reason_is_in_the_programs():
    """Steps 2 and 4 have 200 and 100 rows, in place of 256."""
    assert rows(tfs.read(DATA / "causes/jax_ragged.xplane.pb.gz"), "SELECT step, name, reason FROM compilations") == [
        (2, "train_step", "argument 1 (x): [256, 512] to [200, 512]"),
        (4, "train_step", "argument 1 (x): [200, 512] to [100, 512]"),
    ]


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (["float32[2]", "int32[3,4]"], "argument 1: float32[3, 4] to int32[3, 4]"),
        (["float32[2]"], "the number of arguments, from 2 to 1"),
        (["float32[2]", "float32[3,4]"], "nothing in the types or shapes of its arguments"),
    ],
)
def test_other_reasons(new, reason):
    query = "SELECT private._change_of_arguments(['float32[2]', 'float32[3,4]'], ?::VARCHAR[], ['x', 'XLA_Args'])"
    assert rows(steps(1, {}), query, new) == [(reason,)]


@pytest.mark.slow
def test_the_summary_says_when_compiling_fills_the_top_ops():
    main = [ev("train", 0, 100, step_num=0), ev("f:XlaLaunch", 0, 70), ev("backend_compile_and_load", 5, 60)]
    for number in (1, 2, 3):
        main += [ev("train", 100 * number, 100, step_num=number), ev("f:XlaLaunch", 100 * number, 10)]
    assert "70% of their time is from such steps" in " ".join(str(read(host(main=main)).summary()).split())
    assert "from such steps" not in " ".join(str(steps(6, {3}).summary()).split())
