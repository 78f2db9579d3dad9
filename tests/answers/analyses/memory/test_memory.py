"""The memory curve, its peak, and who holds it."""

from itertools import accumulate

import pytest
import xspaces
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, DATA, EPOCH_US, GPU, SHARED, needs_shared, op, rows, step, value

import tfstats_arrow as tfs

GIB = 2**30


def allocating(name, start_us, *records, allocator="cpu", **totals):
    """Return an op with these allocation records, each a time in microseconds and a size."""
    listed = [{"alloc_micros": EPOCH_US + time, "alloc_bytes": size} for time, size in records]
    totals.setdefault("total_bytes", sum(max(size, 0) for _, size in records))
    return op(name, "Add", start_us, memory=[{"allocator_name": allocator, "allocation_records": listed, **totals}])


@pytest.fixture(scope="module")
def worked():
    a = allocating("a", 0, (0, 100), (30, -100))
    b = allocating("b", 10, (10, 40), (11, 500), (12, -500))  # an output, and scratch
    c = allocating("c", 20, (20, 7), (25, -7))
    d = allocating("d", 5, (5, 9), allocator="bfc", allocator_bytes_in_use=1009)
    return tfs.read(step((CPU, [c, b, a]), (GPU, [d])))


def test_the_curve(worked):
    query = "SELECT position, time_ns // 1000 - ?, live_bytes FROM memory_curve WHERE device = 'CPU:0' ORDER BY 1"
    assert rows(worked, query, EPOCH_US) == [
        (1, 0, 100), (2, 10, 140), (3, 11, 640), (4, 12, 140), (5, 20, 147), (6, 25, 140), (7, 30, 40),
    ]  # fmt: skip


def test_the_peaks(worked):
    query = """SELECT device, allocator, peak_bytes, time_ns // 1000 - ?, allocated_bytes, retained_bytes,
               allocator_in_use_bytes FROM memory_peaks ORDER BY device"""
    assert rows(worked, query, EPOCH_US) == [
        ("CPU:0", "cpu", 640, 11, 647, 40, None),
        ("GPU:0", "bfc", 9, 5, 9, 9, 1009),
    ]


def test_the_holders(worked):
    query = "SELECT name, held_bytes, peak_share, freed_ns // 1000 - ? FROM memory_holders ORDER BY name"
    assert rows(worked, query, EPOCH_US) == [("a", 100, 100 / 640, 30), ("b", 540, 540 / 640, None), ("d", 9, 1, None)]


@pytest.mark.parametrize("held_us", [0, 5, 10], ids=["within a microsecond", "apart", "freed as the next allocates"])
def test_ten_ops_that_allocate_and_free_in_turn(held_us):
    ops = [allocating(f"n{i}", 10 * i, (10 * i, GIB), (10 * i + held_us, -GIB)) for i in reversed(range(10))]
    db = tfs.read(step((CPU, ops)))
    assert rows(db, "SELECT allocated_bytes, peak_bytes FROM memory_peaks") == [(10 * GIB, GIB)]
    assert rows(db, "SELECT name, held_bytes FROM memory_holders") == [("n0", GIB)]


def test_totals_without_records_give_no_peak():
    db = tfs.read(step((CPU, [allocating("a", 0, total_bytes=64)])))
    assert rows(db, "SELECT allocated_bytes, peak_bytes, retained_bytes FROM memory_peaks") == [(64, None, None)]


def test_a_record_without_a_time_gives_no_peak():
    with pytest.warns(tfs.InputWarning, match="alloc_micros"):
        db = tfs.read(step((CPU, [allocating("a", 0, (0, 8), (2**62, 8), (5, -8))])))
    assert rows(db, "SELECT peak_bytes, time_ns FROM memory_peaks") == [(None, None)]
    assert rows(db, "FROM memory_holders") == []


def test_a_profile():
    def event(name, time_us, addr, size):
        return xspaces.ev(f"Memory{name}", time_us, allocator_name="cpu", addr=addr, allocation_bytes=size)

    ops = [xspaces.ev("a:MatMul", 1, 9), xspaces.ev("b:Add", 20, 9)]
    events = [event("Allocation", 2, 16, 256), event("Allocation", 21, 32, 64), event("Deallocation", 22, 16, 256)]
    db = xspaces.read(xspaces.host(main=ops + events))
    assert rows(db, "SELECT peak_bytes, retained_bytes FROM memory_peaks") == [(320, 64)]
    assert rows(db, "SELECT name, held_bytes FROM memory_holders ORDER BY name") == [("a", 256), ("b", 64)]


@pytest.mark.slow
def test_a_dataset_gives_the_same(tmp_path):
    db = tfs.read(DATA / "logs")
    db.to_parquet(tmp_path)
    assert value(db, "SELECT count(DISTINCT (run, step)) FROM memory_peaks") == 60
    for view in ("memory_curve", "memory_peaks", "memory_holders"):
        assert rows(tfs.read(tmp_path), f"FROM {view} ORDER BY ALL") == rows(db, f"FROM {view} ORDER BY ALL")


_BUFFERS = st.lists(st.tuples(st.integers(0, 6), st.integers(1, 6), st.integers(1, 99)), min_size=1, max_size=8)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(_BUFFERS, min_size=1, max_size=4))
def test_holders_add_up_to_a_peak_that_the_records_allow(steps):
    def trace(buffers):
        return step((CPU, [allocating(f"n{i}", t, (t, n), (t + held, -n)) for i, (t, held, n) in enumerate(buffers)]))

    db = tfs.read([trace(buffers) for buffers in steps])
    query = """SELECT peak_bytes, sum(held_bytes), retained_bytes FROM memory_peaks JOIN memory_holders USING (step_id)
               GROUP BY step_id, peak_bytes, retained_bytes ORDER BY step_id"""
    for buffers, found in zip(steps, rows(db, query), strict=True):
        changes = sorted(change for t, held, n in buffers for change in [(t, n), (t + held, -n)])
        peak = max(accumulate(size for _, size in changes))
        assert found == (peak, peak, 0)


@pytest.mark.slow
@needs_shared
def test_aliases_count_once():
    db = tfs.read(SHARED / "recorded/known/alias.run_metadata.pb")
    assert value(db, "SELECT peak_bytes FROM memory_peaks") == 4_194_336
    assert value(db, "SELECT max(held_bytes) FROM memory_holders") == 4 * 2**20


@pytest.mark.slow
@needs_shared
def test_a_peak_is_the_allocators_own_figure_where_it_began_empty():
    db = tfs.read(SHARED / "corpus/profiles/tpu.xplane.pb")
    own = "SELECT device, max(int_value) FROM node_stats JOIN nodes USING (node_id) WHERE key = 'bytes_allocated'"
    peaks = dict(rows(db, "SELECT device, max(peak_bytes) FROM memory_peaks GROUP BY device"))
    assert len(peaks) == 4
    assert peaks == dict(rows(db, f"{own} GROUP BY device"))


@pytest.mark.slow
@needs_shared
def test_tensorflows_answers(monkeypatch, capsys):
    monkeypatch.syspath_prepend(SHARED)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr("sys.argv", ["check_answers.py", "--topic", "memory"])
    import check_answers

    assert check_answers.main() == 0, capsys.readouterr().out
