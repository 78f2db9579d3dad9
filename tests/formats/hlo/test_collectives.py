"""What a program tells of its collectives and of its model's work, from worked examples and from XLA's own files."""

import json
import subprocess

import pytest
from hlos import JAXLIB_PYTHON
from support import SHARED, needs_shared, rows, value

import tfstats_arrow as tfs

ADD = "add {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}\n"
GLOBAL = "channel_id=1, use_global_device_ids=true"
MESH = "sharding={mesh['data'=2,'model'=4], [{'data'}]}"
CASES = SHARED / "cases/jax"
ORACLES = json.loads((CASES / "oracles.json").read_text()) if CASES.exists() else {}


def program(*lines, header="num_partitions=8", before="", sharding=MESH):
    body = "\n ".join([f"x = f32[64] parameter(0), {sharding}", *lines])
    return tfs.read(f"HloModule m, {header}\n{ADD}{before}ENTRY e {{\n {body}\n}}\n".encode(), strict=True)


@pytest.mark.parametrize(
    ("written", "groups", "axes"),
    [
        ("{{0,4},{1,5},{2,6},{3,7}}", [[0, 4], [1, 5], [2, 6], [3, 7]], ["data"]),
        ("{}", [list(range(8))], ["data", "model"]),
        ("[2,4]<=[8]", [[0, 1, 2, 3], [4, 5, 6, 7]], ["model"]),
        ("[4,2]<=[2,4]T(1,0)", [[0, 4], [1, 5], [2, 6], [3, 7]], ["data"]),
        ("mesh['axis_0'=2,'axis_1'=4] {'axis_1'}", [[0, 1, 2, 3], [4, 5, 6, 7]], ["model"]),
        ("mesh['axis_0'=8] {'axis_0':(2)2}", [[0, 2], [1, 3], [4, 6], [5, 7]], ["model"]),
        (
            "mesh['axis_0'=4,'axis_1'=2], device_ids=([2,4]T(1,0)) {'axis_1'}",
            [[0, 4], [1, 5], [2, 6], [3, 7]],
            ["data"],
        ),
        (
            "mesh['axis_0'=2,'axis_1'=4], device_ids=(7,6,5,4,3,2,1,0) {'axis_1'}",
            [[7, 6, 5, 4], [3, 2, 1, 0]],
            ["model"],
        ),
    ],
)
def test_each_way_of_writing_groups(written, groups, axes):
    db = program(f"y = f32[64] all-reduce(x), replica_groups={written}, {GLOBAL}, to_apply=add")
    found = rows(db, "SELECT groups, group_size, num_groups, mesh_axes, payload_bytes FROM hlo_collectives")
    assert found == [(groups, len(groups[0]), len(groups), axes, 256)]


@pytest.mark.parametrize(
    ("instruction", "groups"),
    [
        ("all-reduce(x), replica_groups={}", [[0, 2], [1, 3]]),
        ("all-reduce(x), replica_groups={{0},{1}}, channel_id=1", [[0, 1], [2, 3]]),
        ("all-to-all(x), replica_groups={{1,0}}, channel_id=1", [[1, 0], [3, 2]]),
        ("collective-permute(x), source_target_pairs={{0,1}}", [[0, 2], [1, 3]]),
    ],
)
def test_an_id_can_be_a_replica_or_a_partition(instruction, groups):
    db = program(f"y = f32[64] {instruction}", header="replica_count=2, num_partitions=2", sharding="sharding={manual}")
    assert rows(db, "SELECT groups, mesh_axes FROM hlo_collectives") == [(groups, None)]


@pytest.mark.parametrize("written", ["[3,3]<=[8]", "[1,4000000000]<=[4000000000]", "{{-1,2}}", "[2,4]<=[8]T(5)"])
def test_groups_that_make_no_sense_are_unknown(written):
    db = program(f"y = f32[64] all-reduce(x), replica_groups={written}, {GLOBAL}, to_apply=add")
    assert rows(db, "SELECT payload_bytes, group_size FROM hlo_collectives") == [(256, None)]


def test_an_asynchronous_pair_counts_once():
    db = program(
        f"g = (f32[64], f32[512]) all-gather-start(x), replica_groups={{}}, {GLOBAL}, dimensions={{0}}",
        "gd = f32[512] all-gather-done(g)",
        f"r = ((f32[512]), f32[64]) reduce-scatter-start(gd), replica_groups={{}}, {GLOBAL}, to_apply=add",
        "rd = f32[64] reduce-scatter-done(r)",
    )
    assert rows(db, "SELECT name, opcode, payload_bytes, done_name FROM hlo_collectives ORDER BY name") == [
        ("g", "all-gather", 2048, "gd"),
        ("r", "reduce-scatter", 2048, "rd"),
    ]


def test_a_tpus_collective_counts_once_though_its_fusions_repeat_it():
    def holding(name, target):
        gather = f"g = f32[512] all-gather(p), replica_groups={{}}, {GLOBAL}"
        marker = f'c = f32[64] custom-call(g), custom_call_target="{target}"'
        return f"{name} {{\n p = f32[64] parameter(0)\n {gather}\n {marker}\n}}\n"

    parts = {"first": "AsyncCollectiveStart", "async_collective_fusion.1": "other", "last": "AsyncCollectiveDone"}
    calls = [f"f{n} = f32[64] fusion(x), kind=kCustom, calls={name}" for n, name in enumerate(parts)]
    db = program(*calls, before="".join(map(holding, parts, parts.values())))
    assert rows(db, "SELECT name FROM hlo_collectives") == [("f0",)]


@pytest.mark.parametrize(
    ("attributes", "is_inserted"),
    [
        ('metadata={op_name="jit(f)/shard_map/psum_invariant"}', False),
        ('metadata={op_name="jit(f)/(a/psum:b/psum)"}', False),
        ('metadata={op_name="sum" op_type="CollectiveReduceV2"}', False),
        ('metadata={op_name="jit(f)/unreduced_psum"}', False),
        ('metadata={op_name="jit(all_gather_params)/jit(all_gather)/sin"}', True),
        ('metadata={op_name="jit(f)/psum_block/dot_general"}', True),
        ('metadata={op_name="jit(f)/psum"}, frontend_attributes={is_spmd_generated="true"}', True),
        ("", None),
    ],
)
def test_who_asked_for_a_collective(attributes, is_inserted):
    db = program(f"y = f32[64] all-reduce(x), replica_groups={{}}, {GLOBAL}, to_apply=add, {attributes}".rstrip(", "))
    assert rows(db, "SELECT is_inserted FROM hlo_collectives") == [(is_inserted,)]


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [name for name, facts in ORACLES.items() if facts.get("collectives") and name != "how"]
)
def test_every_collective_that_was_worked_out_by_hand(case):
    db, lacks_names = tfs.read(CASES / case), case.startswith("sharded/") and case.endswith("jax010")
    columns = {"instruction": "name", "times_per_step": "executions", "inserted": "is_inserted"}
    columns |= {name: name for name in ("opcode", "payload_bytes", "group_size", "num_groups", "groups", "mesh_axes")}
    found = db.hlo_collectives.to_pylist()
    for want in ORACLES[case]["collectives"]:
        expected = {column: want[key] for key, column in columns.items() if key in want}
        expected |= {"mesh_axes": None} if lacks_names else {}
        got = next(row for row in found if expected.items() <= row.items())
        assert got["source_line"] in ([want["line_in_file"]] if want["line_in_file"] else want["causing_lines"])
        found.remove(got)
    assert found == []


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [name for name, facts in ORACLES.items() if "sharded/" in name and "product_flops" in facts]
)
def test_the_products_that_were_worked_out_by_hand(case):
    products, again = (
        ORACLES[case].get(key, {"value": 0})["value"] for key in ("product_flops", "recomputed_product_flops")
    )
    query = "SELECT DISTINCT model_flops / num_steps, recomputed_flops / num_steps FROM mfu"
    assert rows(tfs.read(CASES / case), query) == [(products - again, again)]


def call(target, operands, result, config="{}"):
    lines = [f"p{n} = {shape} parameter({n + 1})" for n, shape in enumerate(operands)]
    names = ", ".join(f"p{n}" for n in range(len(operands)))
    db = program(*lines, f'y = {result} custom-call({names}), custom_call_target="{target}", backend_config={config}')
    return rows(db, "SELECT product_flops, recomputed_flops, operand_bits FROM hlo_instructions WHERE name = 'y'")[0]


FORWARD = 4 * 2 * 8 * 128 * 256 * 64


@pytest.mark.parametrize(
    ("target", "settings", "flops", "recomputed"),
    [
        ("Softmax", {"mask_type": "NO_MASK"}, FORWARD, 0),
        ("Softmax", {"mask_type": "PADDING_CAUSAL"}, FORWARD // 2, 0),
        ("ScaleBiasSoftmaxBackward", {"mask_type": "NO_MASK"}, FORWARD * 5 // 2, FORWARD // 2),
        (
            "Softmax",
            {"mask_type": "CAUSAL", "sliding_window_length": 32},
            4 * 2 * 8 * 64 * (128 * 32 - 32 * 32 // 2),
            0,
        ),
        ("Softmax", {"intermediate_tensor_shape": None}, None, None),
    ],
)
def test_cudnns_attention(target, settings, flops, recomputed):
    config = {"intermediate_tensor_shape": {"dimensions": ["2", "8", "128", "256"]}} | settings
    operands = ["bf16[2,128,8,64]", "bf16[2,256,2,64]", "bf16[2,256,2,64]"]
    written = json.dumps({"cudnn_fmha_backend_config": config})
    assert call(f"__cudnn$fmha{target}", operands, "(bf16[2,8,128,64], u8[0])", written) == (flops, recomputed, 16)


def test_grouped_and_scaled_products():
    grouped = call("__cublas$lt$groupedMatmul", ["f16[64,9]", "f16[2,9,8]", "s32[2]"], "(f16[64,8], s8[784])")
    assert grouped == (2 * 64 * 9 * 8, 0, 16)
    operands = ["f4e2m1fn[3,16,256]", "f4e2m1fn[3,32,256]", "f8e8m0fnu[3,16,8]", "f8e8m0fnu[3,32,8]"]
    assert call("__cudnn$blockScaledDot", operands, "(f32[3,16,32], u8[0])") == (2 * 3 * 16 * 32 * 256, 0, 4)


def test_a_kernel_counts_only_with_a_cost_estimate():
    operands, estimate = (
        ["s32[4]", "bf16[128,128]"],
        r'{cost_estimate_json = "{\22flops\22: 777, \22transcendentals\22: 0}"}',
    )
    assert call("mosaic_gpu_v2", operands, "bf16[128,128]", estimate) == (777, 0, 16)
    assert call("mosaic_gpu_v2", operands, "bf16[128,128]")[0] is None
    for target in ("te_fused_attn_forward", "__gpu$xla.gpu.triton", "moe_topk_gemm"):
        assert call(target, operands, "bf16[128,128]")[0] is None
    assert call("__cub$DeviceRadixSort", operands, "bf16[128,128]")[0] == 0


PALLAS = """
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl

def kernel(x, out):
    out[...] = x[...] @ x[...]

x = jax.ShapeDtypeStruct((128, 128), jnp.float32)
estimate = pl.CostEstimate(flops=4242, transcendentals=1, bytes_accessed=2)
square = pl.pallas_call(kernel, out_shape=x, cost_estimate=estimate)
print(jax.jit(square).trace(x).lower(lowering_platforms=("tpu",)).as_text("hlo"))
"""


@pytest.mark.slow
@pytest.mark.skipif(not JAXLIB_PYTHON, reason="needs JAX, or JAXLIB_PYTHON set to an interpreter with it")
def test_a_kernel_as_jax_lowers_it_for_a_tpu():
    text = subprocess.run([JAXLIB_PYTHON, "-c", PALLAS], capture_output=True, check=True).stdout
    assert value(tfs.read(text), "SELECT flops FROM hlo_programs") == 4242


def test_xlas_own_clone_is_a_recomputation_only_beside_its_original():
    names = ["p", "p.remat", "p.remat2", "q.remat", "q.remat2"]
    db = program(*(f"{name} = f32[] dot(x, x), lhs_contracting_dims={{0}}" for name in names))
    found = rows(db, "SELECT recomputed_flops FROM hlo_instructions WHERE opcode = 'dot' ORDER BY name")
    assert found == [(0,), (128,), (128,), (0,), (128,)]
