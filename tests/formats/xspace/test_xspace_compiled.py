"""The copies that XLA runs under a sort's name, and compiling ahead of time. Times are in microseconds."""

import pytest
from support import rows
from timed_steps import in_us
from xspaces import ev, host, plane, read

from tfstats_arrow.decode.wire import enclosed

OPS = "SELECT op FROM ops WHERE op IN ('sort', 'copy') ORDER BY start_ns"


def program(*computations):
    """Return the plane of program 1. A computation lists its instructions, which are named after their opcodes."""

    def instruction(name):
        return bytes(enclosed(2, bytes(enclosed(1, name.encode())) + bytes(enclosed(2, name.split(".")[0].encode()))))

    module = b"".join(bytes(enclosed(3, b"".join(map(instruction, names)))) for names in computations)
    return plane("/host:metadata", {}, {"f(1)": {"Hlo Proto": bytes(enclosed(1, module))}})


def ops_of(names, *planes):
    """Return the sorts and copies of two runs, each of which has events of these names."""
    pool = [
        ev(name, 1000 * run + 10 * n, 5, hlo_op=name, hlo_module="f", program_id=1, run_id=run)
        for run in range(2)
        for n, name in enumerate(names)
    ]
    return [op for (op,) in rows(read(host(pool=pool), *planes), OPS)]


@pytest.mark.parametrize("copies", [0, 1, 3])
@pytest.mark.parametrize("others", [[], ["add.1"]])
@pytest.mark.parametrize("has_program", [True, False])
def test_only_the_last_event_of_a_sort_is_the_sort(copies, others, has_program):
    planes = [program(["sort.1", *others])] if has_program else []
    assert ops_of(["sort.1"] * (copies + 1) + others, *planes) == (["copy"] * copies + ["sort"]) * 2


@pytest.mark.parametrize("copies", [0, 1])
def test_a_sort_in_a_loop_counts_once_for_each_trip(copies):
    names = ["dot.1", "while.1", *(["sort.1"] * (copies + 1) + ["add.1"]) * 3]
    assert ops_of(names, program(["sort.1", "add.1"], ["dot.1", "while.1"])) == (["copy"] * copies + ["sort"]) * 6


def test_nothing_is_guessed_where_the_trips_cannot_be_counted():
    assert ops_of(["dot.1", "while.1", *["sort.1", "add.1"] * 3]) == ["sort"] * 6


def compiled(start_us, name):
    """Return the events of a function that is lowered in 10 us and, 1 us later, compiled in 100."""
    return [
        ev("lower_sharding_computation", start_us, 10),
        ev("backend_compile_and_load", start_us + 11, 100),
        ev("CpuCompiler::RunBackend", start_us + 20, 80, name=name),
    ]


def test_tracing_ahead_of_time_counts_from_what_the_thread_did_before():
    main = [ev("PjitFunction(g)", 0, 50), ev("PjRtLoadedExecutable::Execute", 10, 30), ev("PjitFunction(sin)", 900, 5)]
    db = read(host(main=[*main, *compiled(1050, "jit_slow"), *compiled(1200, "jit_next")]))
    assert in_us(db, "SELECT dur_ns FROM compilations ORDER BY start_ns") == [(1111,), (150,)]
    assert rows(db, "SELECT name, phases FROM compilations ORDER BY start_ns") == [
        (name, ["trace", "lower", "compile"]) for name in ("jit_slow", "jit_next")
    ]


def test_pythons_tracer_shows_when_tracing_began():
    main = [
        ev("$train.py:3 load", 0, 100),
        ev("$pjit.py:324 jit_trace", 500, 1000),
        ev("$stages.py:609 lower", 1501, 12),
    ]
    assert in_us(read(host(main=main + compiled(1502, "jit_f"))), "SELECT dur_ns FROM compilations") == [(1113,)]


def test_the_time_between_lowering_and_a_much_later_compilation_is_neither():
    main = [ev("lower_sharding_computation", 0, 10), ev("backend_compile_and_load", 5000, 100)]
    assert in_us(read(host(main=main)), "SELECT dur_ns FROM compilations ORDER BY start_ns") == [(10,), (100,)]
