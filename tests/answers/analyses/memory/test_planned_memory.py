"""The memory of XLA's programs, where a profile has no allocation records."""

import pytest
from hlos import hlo, holding, program, ran, with_buffers
from support import rows
from xspaces import ev, host, memory, read

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow


def chain(scale=1, name="jit_f"):
    instructions = [hlo("x", "parameter"), *(hlo(each, "negate", (), "x") for each in "abc")]
    sizes = {"a": 100 * scale, "b": 30 * scale, "c": 50 * scale}
    return with_buffers(program(name, main=instructions), {"x": 20 * scale}, sizes, "+a +b -a +c -b -c")


def step(number, *events):
    return [ev("train", 100 * number, 90, step_num=number, _r=1), *events]


def test_a_step_holds_what_its_largest_program_needs():
    events = step(0, ran("a", 1, 5), ran("a", 10, 5, "jit_g", 2)) + step(1, ran("a", 101, 5), ran("b", 110, 5))
    db = read(holding(chain(), chain(2, "jit_g"), chain(9, "jit_never_run")), host(main=events))
    assert rows(db, "SELECT step, allocator, peak_bytes FROM memory_peaks ORDER BY step") == [
        (0, "XLA program", 300),
        (1, "XLA program", 150),
    ]
    curve = rows(db, "SELECT live_bytes FROM memory_curve WHERE step = 1 ORDER BY position")
    assert [live for (live,) in curve] == [20, 120, 150, 50, 100, 70, 20]
    query = "SELECT name, held_bytes, node_id IS NULL FROM memory_holders WHERE step = 1 ORDER BY held_bytes DESC"
    assert rows(db, query) == [("jit_f/a", 100, False), ("jit_f/b", 30, False), ("x", 20, True)]
    assert rows(db, "FROM missing_facts WHERE question = 'memory'") == []
    assert "jit_never_run" not in str(db.summary(full=True))
    chart = tfs.plot.memory(db).to_dict()
    assert chart["title"]["text"] == "Memory over the program jit_g"
    assert "peak 300 B" in str(chart)


def test_allocation_records_come_first():
    db = read(holding(chain()), host(main=step(0, ran("a", 1, 5), memory("Allocation", 2, 16, 4096))))
    assert rows(db, "SELECT allocator, peak_bytes FROM memory_peaks") == [("cpu", 4096)]


def test_a_larger_plan_is_worse_even_with_one_step():
    base, new = (read(holding(chain(scale)), host(main=step(0, ran("a", 1, 5)))) for scale in (100_000, 120_000))
    (change,) = [row for row in tfs.diff(base, new).to_pylist() if row["subject"] == "memory"]
    assert [change[key] for key in ("name", "base", "new", "verdict")] == ["CPU:0 XLA program", 15e6, 18e6, "worse"]


@pytest.mark.parametrize(
    ("pieces", "scale", "verdicts"),
    [(10, 1, ["unknown", "unknown"]), (2, 1, ["worse", "better"]), (10, 9, ["better", "worse"])],
)
def test_a_step_that_runs_op_by_op_does_not_pass_for_the_smaller(pieces, scale, verdicts):
    whole = read(holding(chain(300_000)), host(main=step(0, ran("a", 1, 5))))
    programs = [chain(scale * 100_000, f"jit_{n}") for n in range(pieces)]
    events = [ran("a", 1 + 6 * n, 5, f"jit_{n}", n + 1) for n in range(pieces)]
    split = read(holding(*programs), host(main=step(0, *events)))
    changes = [*tfs.diff(split, whole).to_pylist(), *tfs.diff(whole, split).to_pylist()]
    assert [row["verdict"] for row in changes if row["subject"] == "memory"] == verdicts


def test_temporaries_without_a_trace_are_not_blamed_on_the_largest():
    cached = chain(2**20)
    cached.buffer_assignment.ClearField("heap_simulator_traces")
    db = read(holding(cached), host(main=step(0, ran("a", 1, 5))))
    assert rows(db, "SELECT name, held_bytes >> 20 FROM program_holders") == [("(all temporaries)", 180), ("x", 20)]
    assert rows(db, "SELECT peak_bytes >> 20 FROM memory_peaks") == [(200,)]
    assert "memory" not in db.findings()["kind"].to_pylist()
    assert "persistent" in str(db.summary(full=True))


def test_a_large_temporary_is_a_finding():
    def found(scale):
        findings = read(holding(chain(scale)), host(main=step(0, ran("a", 1, 5)))).findings().to_pylist()
        return [(row["stake_bytes"], round(row["stake_share"], 2)) for row in findings if row["kind"] == "memory"]

    assert (found(1), found(2**20)) == ([], [(100 * 2**20, 0.67)])
