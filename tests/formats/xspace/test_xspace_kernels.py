"""Which kernels are one execution, and what they are called. Times are in microseconds."""

import pytest
from support import SHARED, needs_shared, parse, rows, value
from timed_steps import in_us
from xspaces import STREAM, ev, gpu, host, plane, programs, read, space

import tfstats_arrow as tfs

OPS = "SELECT name, device_ns FROM ops ORDER BY start_ns"
NCCL = "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def calls(count, every_us=10, **stats):
    return [ev("cuLaunchKernel", 1 + every_us * n, 1, correlation_id=n, **stats) for n in range(count)]


def kernels(*named):
    """Return an event for each name and stats. The nth takes 10 us from 100 + 20 n, launched by the nth of `calls`."""
    return [ev(name, 100 + 20 * n, 10, correlation_id=n, **stats) for n, (name, stats) in enumerate(named)]


CONV = {"tf_op": "conv:Conv2D"}
GEMM = {"hlo_op": "custom-call.1", "hlo_module": "f"}


@pytest.mark.slow
@pytest.mark.parametrize("launches", [calls(5), []], ids=["calls traced", "not traced"])
def test_kernels_of_an_op_without_a_host_event_are_one_execution(launches):
    stream = kernels(("fft", CONV), ("gemm", CONV), ("ifft", CONV), ("relu", {"tf_op": "act:Relu"}), ("fft", CONV))
    db = read(host(main=launches), gpu(*stream))
    assert in_us(db, OPS) == [("conv", 30), ("act", 10), ("conv", 10)]
    assert in_us(db, "SELECT calls, total_ns, busy_ns FROM time_by_op WHERE op = 'Conv2D'") == [(2, 40, 40)]
    assert in_us(db, "SELECT busy_ns FROM device_activity WHERE device = 'GPU:0'") == [(50,)]
    assert value(db, "SELECT sum(calls) FROM time_by_kernel") == 5


def test_the_critical_path_has_all_the_kernels_of_an_execution():
    graph = parse("GraphDef", 'node { name: "conv" op: "Conv2D" } node { name: "act" op: "Relu" input: "conv" }')
    stream = [ev("fft", 0, 10, **CONV), ev("gemm", 10, 20, **CONV), ev("relu", 30, 5, tf_op="act:Relu")]
    db = tfs.read([space(gpu(*stream)), graph], run="r")
    assert [row["dur_ns"] for row in db.critical_path().to_pylist() if row["name"] == "conv"] == [30_000]


def test_an_execution_can_use_two_streams_and_begins_with_its_earliest_kernel():
    first, second = ev("a", 150, 10, correlation_id=0, **CONV), ev("b", 100, 20, correlation_id=1, **CONV)
    db = read(host(main=calls(2)), plane("/device:GPU:0", {STREAM: [first], "Stream #8": [second]}))
    assert in_us(db, "SELECT kernel, device_ns FROM ops JOIN nodes USING (node_id)") == [("b", 30)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threads", "scopes"),
    [
        ({"main": [*calls(4), ev("train", 0, 20, step_num=0), ev("train", 20, 20, step_num=1)]}, [0] * 4),
        ({"main": [*calls(4), ev("Execute", 0, 20), ev("Execute", 20, 20)]}, [0] * 4),
        ({"hip": calls(4), "main": [ev("GpuExecutable::ExecuteThunks", at, 15) for at in (0, 20)]}, [0] * 4),
        ({"main": calls(4)}, [7, 7, 8, 8]),
    ],
    ids=["steps", "parents", "runs on another line", "scopes"],
)
def test_what_tells_two_executions_in_a_row_apart(threads, scopes):
    names = ["gemm", "splitK"] * 2
    stream = kernels(*((name, {"scope_range_id": scope, **GEMM}) for name, scope in zip(names, scopes, strict=True)))
    assert in_us(read(host(**threads), gpu(*stream)), OPS) == [("f/custom-call.1", 20)] * 2


def test_a_fusion_runs_its_kernel_once_and_a_kernel_of_no_node_stands_alone():
    stream = kernels(*[("loop_fusion_2.kd", {"hlo_op": "loop_fusion.2"})] * 2, *[("sgemm", {})] * 2)
    assert in_us(read(host(main=calls(4)), gpu(*stream)), OPS) == [("loop_fusion.2", 10)] * 2 + [("sgemm", 10)] * 2


def test_two_instructions_of_one_node_are_two_executions():
    stream = kernels(("a", {"name": "jit(f)/conv", **GEMM}), ("b", {"name": "jit(f)/conv", "hlo_op": "transpose.1"}))
    assert rows(read(gpu(*stream)), "SELECT op FROM ops ORDER BY start_ns") == [("custom-call",), ("transpose",)]


def test_a_launch_on_rocm_is_no_op():
    stream = kernels(("fusion_1.kd", {"hlo_op": "fusion.1", "name": "jit(f)/add"}))
    db = read(host(hip=calls(2, hlo_op="fusion.1", hlo_module="jit_f")), gpu(*stream))
    assert rows(db, "SELECT device, name FROM ops") == [("GPU:0", "jit(f)/add")]


def test_each_kernel_of_a_command_buffer_is_an_op():
    stats = {"correlation_id": 0, "hlo_op": "command_buffer_1", "program_id": 1, "name": "jit(f)"}
    names = ["sort", "loop_add_fusion_2", "ampere_sgemm_128x64_nn", NCCL]
    stream = [ev(name, 100 + 10 * n, 10, **stats) for n, name in enumerate(names)]
    db = read(programs(sort=("", "jit(f)/top_k")), host(main=[ev("call:_XlaRun", 0, 5), *calls(1)]), gpu(*stream))
    assert rows(db, "SELECT name, op FROM ops WHERE device_ns > 0 ORDER BY start_ns") == [
        ("jit(f)/top_k", "sort"),
        ("f/loop_add_fusion.2", "loop_add_fusion"),
        ("ampere_sgemm_128x64_nn", None),
        (NCCL, "all-gather"),
    ]


def activity(db, device):
    return in_us(db, f"SELECT busy_ns, transfer_ns FROM device_activity WHERE device = '{device}'")


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [NCCL, "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", "void rcclGenericKernel<2>()"])
@pytest.mark.parametrize("stats", [{}, {"hlo_op": "renamed.7"}, {"tf_op": "sync:MyOwnOp"}])
def test_a_collective_is_known_by_its_kernel(kernel, stats):
    assert activity(read(gpu(ev("add", 0, 10, **stats), ev(kernel, 10, 60, **stats))), "GPU:0") == [(10, 60)]


@pytest.mark.slow
def test_a_collective_is_known_by_its_opcode_whatever_its_node():
    held = programs(sum=("MatMul", "dense/MatMul", "all-reduce"), dot=("MatMul", "dense/MatMul", "dot"))
    pool = [ev("dot", 0, 10, hlo_op="dot", program_id=1), ev("sum", 10, 60, hlo_op="sum", program_id=1)]
    db = read(held, host(pool=pool))
    assert rows(db, "SELECT op FROM ops ORDER BY start_ns") == [("MatMul",), ("all-reduce",)]
    assert activity(db, "CPU:0") == [(10, 60)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["psum_invariant.7", "all_gather.2", "ppermute"])
def test_without_its_program_a_collective_is_known_by_jaxs_name(name):
    pool = [ev("k", 0, 10, hlo_op="psum_fusion"), ev(name, 10, 60, hlo_op=name)]
    assert activity(read(host(pool=pool)), "CPU:0") == [(10, 60)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "stats"),
    [
        ("%x.1 = (f32[8]{0:T(8,128)}, u32[]) all-gather-start(f32[2] %y)", {}),
        ("fusion.3", {"hlo_category": "all-reduce fusion"}),
        ("call-done.3", {"hlo_category": "async-done"}),
    ],
)
def test_a_tpus_collective_does_not_take_the_op_of_its_node(text, stats):
    lines = {"XLA Ops": [ev("fusion.1", 0, 10), ev(text, 10, 60)]}
    db = read(plane("/device:TPU:0", lines, {text: {"tf_op": "dense/MatMul:MatMul", **stats}}))
    assert activity(db, "TPU:0") == [(10, 60)]


@pytest.mark.parametrize(
    ("stats", "expected"),
    [
        ({"hlo_op": "while.3::fusion.1"}, ("fusion.1", "fusion")),
        ({"tf_op": "jit(f)/layer:0/add:"}, ("jit(f)/layer:0/add", None)),
        ({"tf_op": "jit(f)/pad[at=(1:2)]:pad[at=(1:2)]"}, ("jit(f)/pad[at=(1:2)]", "pad")),
        ({"tf_op": "a/MatMul;b/Relu:MatMul"}, ("a/MatMul", "MatMul")),
        ({"annotation": "jit(f):::jit(f)/add:"}, ("jit(f)/add", None)),
    ],
)
def test_the_spellings_of_a_node(stats, expected):
    assert rows(read(gpu(ev("k", 0, 1, **stats))), "SELECT name, op FROM ops") == [expected]


def test_short_names_tell_kernels_apart():
    eigen = "void Eigen::internal::EigenMetaKernel<Eigen::TensorCwiseBinaryOp<Eigen::internal::scalar_{}_op<{}>>>(int)"
    tensile = "Cijk_Ailk_Bljk_BBS_BH_MT256_{}_" + "SN_" * 20 + "WGM8.kd"
    expected = {
        "void tensorflow::(anonymous namespace)::BiasKernel<float>(int, float const*)": "BiasKernel",
        "volta_sgemm_128x64_nn": "volta_sgemm_128x64_nn",
        eigen.format("sum", "float"): "EigenMetaKernel<sum,float>",
        eigen.format("sum", "half"): "EigenMetaKernel<sum,half>",
        eigen.format("max", "float"): "EigenMetaKernel<max,float>",
        tensile.format("PLR1"): "Cijk_Ailk_Bljk_BBS_BH_MT...<PLR1>",
        tensile.format("PLR3"): "Cijk_Ailk_Bljk_BBS_BH_MT...<PLR3>",
        "cast<float, int>()": "cast #1",
        "cast<int, float>()": "cast #2",
    }
    db = read(gpu(*(ev(name, n, 1) for n, name in enumerate(expected))))
    assert dict(rows(db, "SELECT kernel, short_name FROM time_by_kernel")) == expected


def test_how_kernels_were_launched():
    details = [
        "regs:32 static_shared:16 dynamic_shared:1024 grid:8,4,1 block:256,1,1 occ_pct:50",
        " grid:4,64,1 block:64,2,1 private_mem:0 group_mem:8704 occ_pct:0",
        "nothing of the kind",
    ]
    db = read(gpu(*(ev("k", n, 1, kernel_details=text) for n, text in enumerate(details))))
    assert rows(db, "SELECT registers, shared_bytes, grid, block FROM kernel_launches ORDER BY node_id") == [
        (32, 1040, [8, 4, 1], [256, 1, 1]),
        (None, 8704, [4, 64, 1], [64, 2, 1]),
    ]


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(
    ("folder", "condition", "count"),
    [
        ("keras_gpu_2021", "name LIKE '%conv2d_1/Conv2D/Conv2DBackpropInput'", 21),  # TensorFlow's own statistics
        ("rocm_attention", "op = 'custom-call'", 21),  # one for each run of a program that has it
        ("rocm_attention", "device LIKE 'CPU%'", 0),
        ("rocm_eight_gpus", "op = 'cudnn-conv'", 40),  # five runs on each GPU
    ],
)
def test_executions_in_real_profiles(folder, condition, count):
    db = tfs.read(SHARED / "corpus/accelerators" / folder)
    assert value(db, f"SELECT count(*) FROM ops WHERE {condition}") == count
