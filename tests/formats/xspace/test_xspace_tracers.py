"""What the tracers of GPUs and TPUs write, in their newer spellings too. Times are in microseconds."""

import pytest
from support import rows, value
from timed_steps import in_us
from xspaces import ev, gpu, host, plane, programs, read

import tfstats_arrow as tfs

PROBLEMS = "SELECT kind FROM problems"
RUNS = ["GpuExecutable::ExecuteThunks", "[0] GpuExecutable::ExecuteThunks", "[12] GpuExecutable::ExecuteThunks"]


def gpu_compiler(start_us, module):
    """Return the two events of gpu_compiler.cc, which take 100 us together."""
    return [ev(f"HLO Transforms:{module}", start_us, 60), ev("CompileToBackendResult", start_us + 60, 40)]


@pytest.mark.slow
def test_a_step_in_which_tensorflow_compiles_for_a_gpu_is_not_counted():
    main, stream = gpu_compiler(205, "a_inference_f_1"), []
    for number, (start, end) in enumerate([(0, 100), (100, 200), (200, 400), (400, 500)]):
        main.append(ev("train", start, end - start, step_num=number))
        main.append(ev("f", start + 1, end - start - 2, tf_function_call="notTraced-xla"))
        stream.append(ev("fusion", end - 90, 80))
    db = read(host(main=main), gpu(*stream))
    assert in_us(db, "SELECT step, name, dur_ns, phases FROM compilations") == [(2, "f", 100, ["compile"])]
    assert rows(db, "SELECT step FROM counted_steps ORDER BY step") == [(0,), (1,), (3,)]
    assert in_us(db, "SELECT dur_ns FROM step_breakdown WHERE is_main AND cause = 'compile'") == [(100,)]


@pytest.mark.slow
def test_outside_any_call_the_gpu_compilers_events_are_one_compilation_of_their_program():
    autotuner = [ev("CompileToBackendResult", 20, 10)]
    db = read(host(main=gpu_compiler(0, "cluster_0") + gpu_compiler(100, "cluster_1"), pool=autotuner))
    assert in_us(db, "SELECT name, dur_ns FROM compilations") == [("cluster_0", 100), ("cluster_1", 100)]


@pytest.mark.parametrize("run", RUNS)
def test_each_run_of_a_gpus_program_is_another_execution(run):
    calls = [ev("hipExtModuleLaunchKernel", 1 + 20 * n, 1, correlation_id=n) for n in range(3)]
    stream = [ev("gemm", 100 + 20 * n, 10, correlation_id=n, hlo_op="custom-call.1") for n in range(3)]
    db = read(host(main=[ev(run, 20 * n, 15) for n in range(3)], hip=calls), gpu(*stream))
    assert in_us(db, "SELECT device_ns FROM ops") == [(10,)] * 3


@pytest.mark.parametrize("run", RUNS)
def test_a_run_of_a_gpus_program_shows_that_kernels_are_missing(run):
    assert rows(read(host(main=[ev(run, 0, 10)])), PROBLEMS) == [("no_kernels",)]


@pytest.mark.parametrize("stat", ["Hlo Proto", "HLO Proto"])
def test_the_spellings_of_a_programs_stat(stat):
    held = programs(dot=("MatMul", "dense/MatMul"))
    held.stat_metadata[1].name = stat
    db = read(held, host(pool=[ev("dot", 0, 10, hlo_op="dot", program_id=1)]))
    assert rows(db, "SELECT label FROM hlo_programs") == [("f(1)",)]
    assert rows(db, "SELECT name FROM ops") == [("dense/MatMul",)]


def overhead_line(line_id, events, others=None):
    built = plane("/device:GPU:0", {"CUPTI overhead": events, **(others or {})})
    built.lines[0].id = line_id
    return built


def test_a_stream_that_cupti_names_after_its_overhead_keeps_its_work():
    stream = [
        ev("fusion", 10, 20, correlation_id=1, kernel_details="regs:32"),
        ev("INSTRUMENTATION", 30, 5),
        ev("MemcpyH2D", 40, 10, correlation_id=2, memcpy_details="kind_src:pinned kind_dst:device size:64"),
        ev("CudaGraphExec:2", 50, 30, correlation_id=3),
    ]
    db = read(overhead_line(13, stream, {"XLA Ops": [ev("fusion", 10, 20)]}))
    assert in_us(db, "SELECT name, device_ns FROM ops ORDER BY start_ns") == [("fusion", 20), ("CudaGraphExec:2", 30)]
    assert rows(db, "SELECT transfer_bytes FROM nodes WHERE kind = 'copy'") == [(64,)]
    assert rows(db, "SELECT track, stream FROM devices WHERE role = 'stream'") == [("/device:GPU:0/CUPTI overhead", 13)]


@pytest.mark.parametrize("line_id", [0xDEADBEEF + 6, 0xDEADBEEF + 6 - 2**32], ids=["as in JSON", "signed"])
def test_the_line_for_overhead_of_no_stream_is_no_stream(line_id):
    db = read(overhead_line(line_id, [ev("BUFFER_FLUSH", 0, 10)]))
    assert rows(db, "SELECT role, stream FROM devices") == [("other", None)]
    assert not rows(db, "FROM ops")


@pytest.mark.parametrize(
    ("name", "problems"), [("/host:__ScopeRangeCallStack__", []), ("/host:other", [("undefined_id",)])]
)
@pytest.mark.filterwarnings("ignore::tfstats_arrow.InputWarning")
def test_the_tree_of_a_gpus_scopes_is_no_damage(name, problems):
    """The tracer writes a scope's id in place of a stat's, and its parent's as the value."""
    tree = tfs.messages.XPlane(name=name, stats=[{"metadata_id": 2**40 + n, "int64_value": 2**40} for n in (1, 2)])
    assert rows(read(host(main=[ev("a", 0, 1)]), tree, gpu(ev("k", 0, 1))), PROBLEMS) == problems


def tensor_core(starts, work_us, number=0, program_us=990):
    lines = {
        "Steps": [ev(str(step), start, program_us) for step, start in enumerate(starts)],
        "XLA Modules": [ev("jit_f(1)", start, program_us) for start in starts],
        "XLA Ops": [ev("fusion.1", start + program_us - work_us, work_us) for start in starts],
    }
    return plane(f"/device:TPU:{number}", lines)


def sparse_core(starts, work_us, name="TPU:0 SparseCore 0"):
    lines = {
        "Sparse Core Steps": [ev(str(100 + step), start, work_us) for step, start in enumerate(starts)],
        "Sparse Core Modules": [ev("jit_f(1)", start, work_us) for start in starts],
        "Sparse Core Ops": [ev("gather.1", start, work_us) for start in starts],
    }
    return plane(f"/device:{name}", lines)


STARTS = range(0, 6000, 1000)
GATHERS = "SELECT step FROM ops WHERE op = 'gather' ORDER BY start_ns"


def marked(starts, length_us):
    return host(main=[ev("train", start, length_us, step_num=step) for step, start in enumerate(starts)])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TPU:0 SparseCore 0", "TPU:0 SparseCore Tile 1"])
def test_a_sparse_core_is_not_an_idle_device(name):
    db = read(marked(STARTS, 1000), tensor_core(STARTS, 990), sparse_core(STARTS, 50, name))
    assert rows(db, "SELECT DISTINCT device FROM step_breakdown WHERE is_main") == [("TPU:0",)]
    assert rows(db, "SELECT DISTINCT type FROM devices WHERE device = ?", name) == [("SparseCore",)]
    assert in_us(db, "SELECT device, device_ns FROM time_by_device") == [("TPU:0", 6 * 990), (name, 6 * 50)]
    assert not db.findings()


@pytest.mark.slow
def test_a_tpu_computes_while_its_own_sparse_core_does():
    """The SparseCore works for the first 700 us of each step, and each TensorCore from 600 to 990."""
    cores = [tensor_core(STARTS, 390, number) for number in (1, 10)]
    db = read(marked(STARTS, 1000), *cores, sparse_core(STARTS, 700, "TPU:1 SparseCore 0"))
    computing = "SELECT device, dur_ns FROM step_breakdown WHERE is_main AND step = 2 AND cause = 'compute'"
    assert in_us(db, computing) == [("TPU:1", 990), ("TPU:10", 390)]
    fusions = "SELECT dur_ns FROM wall_clock WHERE step = 2 AND name LIKE '%fusion.1'"
    assert in_us(db, fusions) == [(390,), (390,)]


@pytest.mark.slow
def test_a_sparse_core_does_not_make_devices_work_far_apart():
    db = read(marked(STARTS, 1000), tensor_core(STARTS, 100), sparse_core(STARTS, 50))
    assert "far apart" not in " ".join(str(db.summary()).split())


@pytest.mark.parametrize("hosts", [[], [marked(range(0, 60, 10), 10)]], ids=["no markers", "the host runs ahead"])
def test_a_sparse_cores_work_is_in_the_step_of_its_own_tensor_core(hosts):
    """The other TPU is half a step ahead, and the SparseCore counts its steps from 100."""
    own = [start + 600 for start in STARTS]
    other = tensor_core([start + 100 for start in STARTS], 990)
    late = sparse_core([start + 800 for start in own], 50, "TPU:1 SparseCore 0")
    db = read(*hosts, other, tensor_core(own, 990, number=1), late)
    assert rows(db, GATHERS) == [(step,) for step in range(6)]
    assert value(db, "SELECT count(*) FROM steps") == 6


def test_a_sparse_cores_clock_is_corrected_with_its_tpus():
    db = read(marked([start + 500 for start in STARTS], 1000), tensor_core(STARTS, 990), sparse_core(STARTS, 50))
    assert rows(db, PROBLEMS) == [("clock_repaired",)]
    assert value(db, "SELECT count(DISTINCT start_ns) FROM ops") == 6
