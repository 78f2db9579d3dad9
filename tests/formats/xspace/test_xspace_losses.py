"""What a profile lacks must not read as a result. Times are in microseconds."""

import pytest
from support import rows, value
from timed_steps import in_us
from xspaces import BEGAN_NS, ev, gpu, host, memory, plane, read

import tfstats_arrow as tfs

ACTIVITY = "SELECT span_ns, busy_ns, idle_ns, lost_ns, busy_share FROM device_activity WHERE device <> 'CPU:0'"


def read_dropped(*planes, **fields):
    with pytest.warns(tfs.InputWarning, match="dropped events"):
        db = read(*planes, **fields)
    assert value(db, "SELECT count(*) FROM problems WHERE kind = 'events_dropped'") == 1
    return db


@pytest.mark.slow
def test_a_marked_loss_is_cut_out_of_each_step_that_it_covers():
    lines = {
        "Steps": [ev("0", 0, 1000), ev("1", 1000, 1000)],
        "XLA Ops": [ev("fusion.1", 0, 300), ev("fusion.1", 1500, 500)],
        "XLA TraceMe": [ev("Trace Buffers Dropped", 400, 700), ev("Trace Buffers Dropped", 1000, 500)],
    }
    db = read_dropped(plane("/device:TPU:0", lines))
    assert rows(db, "SELECT device, start_ns - ?, dur_ns FROM lost_stretches", BEGAN_NS) == [
        ("TPU:0", 400_000, 1_100_000)
    ]
    assert in_us(db, ACTIVITY) == [(1000, 300, 100, 600, 0.75), (1000, 500, 0, 500, 1)]
    assert in_us(db, "SELECT dur_ns, ended_by FROM idle_gaps") == [(100, "lost")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "warnings"),
    [
        (plane("/device:TPU:0", {"XLA Ops": [ev("fusion.1", 0, 100)]}, dropped_traces=5), []),
        (gpu(ev("k", 0, 100)), ["Detected GPU events dropped on ann: Profiler has collected 9 driver events"]),
    ],
)
def test_an_unmarked_loss_follows_the_last_kernel(device, warnings):
    db = read_dropped(host(main=[ev("train", 0, 1000, step_num=0)]), device, warnings=warnings)
    assert in_us(db, ACTIVITY) == [(1000, 100, 0, 900, 1)]


def test_no_drops_are_no_problem():
    assert rows(read(plane("/device:TPU:0", {"XLA Ops": [ev("a", 0, 1)]}, dropped_traces=0)), "FROM problems") == []


@pytest.mark.slow
def test_without_kernels_a_gpus_ops_are_launches():
    on_gpu = [
        ev("conv:Conv2D", 1, 9),
        memory("Allocation", 2, 16, 256, "GPU_1_bfc"),
        ev("apply:ResourceApplyAdam", 11, 5),
    ]
    on_cpu = [ev("decode:DecodeJpeg", 31, 9), memory("Allocation", 32, 16, 256, "gpu_host_bfc")]
    executors = [ev("ExecutorState::Process", start, 20) for start in (0, 30)]
    db = read(host(pool=[*executors, *on_gpu, *on_cpu, ev("apply:ResourceApplyAdam", 60, 5)]))
    assert rows(db, "SELECT kind FROM problems") == [("no_kernels",)]
    assert rows(db, "SELECT name, device, device_ns FROM ops ORDER BY start_ns") == [
        ("conv", "GPU:1", None),
        ("apply", "GPU:1", None),
        ("decode", "CPU:0", None),
        ("apply", "GPU:1", None),
    ]
    assert in_us(db, ACTIVITY) == [(65, None, None, None, None)]


@pytest.mark.parametrize(
    ("event", "is_missing"),
    [
        (ev("GpuExecutable::ExecuteThunks", 0, 1), True),
        (ev("cuLaunchKernel", 0, 1, correlation_id=1), True),
        (ev("a:Add", 0, 1), False),
    ],
)
def test_an_empty_gpu_lacks_kernels_only_if_it_was_used(event, is_missing):
    assert rows(read(host(main=[event]), gpu()), "SELECT kind FROM problems") == (
        [("no_kernels",)] if is_missing else []
    )


PEAKS = "SELECT peak_bytes, allocator_in_use_bytes, total_held_bytes, capacity_bytes, is_partial FROM memory_peaks"


def test_a_tpu_holds_its_heap_and_its_programs_reservation():
    def event(name, time_us, heap, reserved):
        totals = {"bytes_allocated": heap, "bytes_reserved": reserved, "bytes_available": 9000 - heap - reserved}
        return ev(f"Memory{name}", time_us, index_on_host=0, addr=8, allocation_bytes=100, **totals)

    main = [ev("run:XlaRun", 0, 9), event("Allocation", 1, 1100, 5000), event("Deallocation", 2, 1000, 5000)]
    assert rows(read(host(main=main)), PEAKS) == [(100, 6100, 6100, 9000, False)]


def test_mklcpu_reports_only_its_large_buffers_and_a_scratch_buffer_counts():
    scratch = [
        memory("Allocation", 1, 8, 300, "mklcpu", bytes_allocated=1300),
        memory("Deallocation", 2, 8, 300, "mklcpu", bytes_allocated=1000),
    ]
    assert rows(read(host(main=[ev("a:Conv2D", 0, 9), *scratch])), PEAKS) == [(300, 1300, 1300, None, True)]
