"""The MFU and its losses, from worked examples. Times are in microseconds."""

import json

import pytest
from hlos import holding, ran
from support import DATA, rows, value
from xspaces import STREAM, ev, host, plane, read

import tfstats_arrow as tfs
from tfstats_arrow.formats.hlo.text.program import parse_program

pytestmark = pytest.mark.slow
PRODUCT = 2 * 1024**3
# 100 multiprocessors of an H100, at a clock that lets them do PRODUCT in 10 us in half precision.
H100 = {"compute_cap_major": 9, "core_count": 100, "clock_rate": PRODUCT / 10e-6 / 4096 / 100 / 1e3}
AGAIN = 'metadata={op_name="jit(f)/transpose(jvp())/checkpoint/rematted_computation/dot_general"}'


def on_a_gpu(kernels, dtype="bf16", part=H100):
    dot = f"{dtype}[1024,1024] dot(x, x), lhs_contracting_dims={{1}}"
    text = f"""HloModule jit_f
    ENTRY e {{
      x = {dtype}[1024,1024] parameter(0)
      first = {dot}
      again = {dot}, {AGAIN}
      flip = {dtype}[1024,1024] negate(x)
      {'opaque = f32[] custom-call(x), custom_call_target="mine"' if any(k[0] == "opaque" for k in kernels) else ""}
    }}"""
    gpu = plane("/device:GPU:0", {STREAM: kernels}, memory_bandwidth=10**12, **part)
    return read(holding(parse_program(text)), host(main=[ev("train", 0, 100, step_num=0, group_id=0)]), gpu)


def kernel(name, start, length, **stats):
    return ran(name, start, length, group_id=0, **stats)


def losses(db, source="mfu_losses"):
    return {loss: round(share, 6) for loss, share in rows(db, f"SELECT loss, peak_share FROM {source}")}


STEP = [kernel("first", 0, 25), kernel("again", 30, 20), kernel("flip", 50, 15)]


def test_the_parts_add_up():
    db = on_a_gpu(STEP)
    query = "SELECT num_steps, wall_ns, model_flops, recomputed_flops, round(mfu, 6), is_whole FROM mfu"
    assert rows(db, query) == [(1, 100_000, PRODUCT, PRODUCT, 0.1, True)]
    assert losses(db) == {"host": 0.4, "recomputation": 0.2, "slow_products": 0.15, "memory_bound": 0.15}


@pytest.mark.parametrize(("dtype", "mfu"), [("f32", 0.2), ("f16", 0.1), ("f8e4m3fn", 0.05), ("s8", 0.05)])
def test_the_peak_is_that_of_the_type(dtype, mfu):
    db = on_a_gpu(STEP, dtype)
    assert value(db, "SELECT mfu FROM mfu") == pytest.approx(mfu)
    rate = value(db, "SELECT flops_per_second / peak_flops_per_second FROM roofline WHERE name LIKE '%first'")
    assert rate == pytest.approx(4 * mfu)
    assert value(db, f"SELECT mfu FROM mfu_at({PRODUCT * 1e5}, NULL)") == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("stats", "teraflops"),
    [  # dense, in half precision, from the makers' data sheets
        ({"compute_cap_major": 12, "core_count": 188, "clock_rate": 2_617_000}, 503.8),  # RTX PRO 6000
        ({"compute_cap_major": 9, "core_count": 132, "clock_rate": 1_830_000}, 989.4),  # H100 SXM
        (
            {
                "compute_cap_major": 9,
                "compute_cap_minor": 5,
                "core_count": 256,
                "clock_rate": 2_400_000,
                "device_vendor": "AMD",
            },
            2516.6,
        ),
        (
            {
                "compute_cap_major": 9,
                "gpu_device_name": "gfx90a",
                "core_count": 110,
                "clock_rate": 1_700_000,
                "device_vendor": "AMD",
            },
            191.5,
        ),
    ],
)
def test_the_peaks_of_real_parts(stats, teraflops):
    peak = value(on_a_gpu(STEP, part=stats), "SELECT max(peak_flops_per_second) FROM device_peaks")
    assert peak == pytest.approx(teraflops * 1e12, rel=1e-3)


def test_an_unknown_kernel_makes_it_a_lower_bound():
    db = on_a_gpu([*STEP, kernel("opaque", 70, 30)])
    assert rows(db, "SELECT round(mfu, 6), round(uncounted_share, 6), is_whole FROM mfu") == [(0.1, 0.3, False)]
    assert losses(db)["uncounted"] == 0.3
    assert "at least 10.0%" in str(db.summary(full=True))


def test_the_products_of_a_command_buffer_count_though_their_kernels_name_none():
    buffered = {"hlo_op": "command_buffer", "hlo_module": "jit_f", "program_id": 1, "group_id": 0}
    db = on_a_gpu([ev(name, 30 * n, 20, **buffered) for n, name in enumerate(["nvjet_a", "nvjet_b", "flip"])])
    query = "SELECT model_flops, recomputed_flops, round(mfu, 6), is_whole FROM mfu"
    assert rows(db, query) == [(PRODUCT, PRODUCT, 0.1, True)]


def test_a_recording_without_a_peak_has_its_work_but_no_mfu():
    db, product = tfs.read(DATA / "sharded/remat"), 2 * 1024 * 256 * 256
    query = "SELECT DISTINCT model_flops / num_steps, recomputed_flops / num_steps, mfu FROM mfu"
    assert rows(db, query) == [(5 * product, 2 * product, None)]  # the batch needs no gradient
    assert losses(db) == {}
    whole = """SELECT mfu + sum(peak_share) FROM mfu_at(1e11, 1e10) JOIN mfu_losses_at(1e11, 1e10) USING (device)
               GROUP BY device, mfu"""
    assert [share for (share,) in rows(db, whole)] == [pytest.approx(1)] * 4


def test_labels_give_the_peak_and_the_rate_of_examples(tmp_path):
    labels = {"peak_flops_per_second": 1e11, "examples_per_step": 4096}
    db = tfs.export(DATA / "sharded/base", tmp_path / "history", labels=labels)
    clock = dict(line.split()[:2] for line in (DATA / "sharded/clock.txt").read_text().splitlines())
    seconds = float(clock["base"]) / 1e3
    expected = pytest.approx((5 * 2 * 1024 * 256 * 256 / 1e11 / seconds, 4096 / seconds), rel=0.02)
    assert rows(db, "SELECT mfu, examples_per_second FROM mfu") == [expected] * 4


def test_a_tpus_json_gives_flops_and_lines():
    stack = "/lib/python3.12/site-packages/flax/linear.py:7:1\n/app/model.py:12:5\n/app/main.py:3:1\n"
    args = {
        "hlo_category": "convolution fusion",
        "model_flops": "3000",
        "source": "flax/linear.py:7",
        "source_stack": stack,
    }
    events = [
        {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/device:TPU:0"}},
        {"ph": "M", "pid": 1, "name": "process_sort_index", "args": {"sort_index": 1}},
        {"ph": "M", "pid": 1, "tid": 1, "name": "thread_name", "args": {"name": "XLA Ops"}},
        *({"ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": 5, "name": "fusion", "args": args} for start in (0, 5)),
    ]
    db = tfs.read(json.dumps({"displayTimeUnit": "ns", "traceEvents": events}).encode())
    assert rows(db, "SELECT source_file, source_line, flops FROM time_by_line") == [("/app/model.py", 12, 6000)]
    assert rows(db, "SELECT reason, source_line FROM wall_clock") == [("product", 12)]
    assert value(db, "SELECT mfu FROM mfu_at(1e9, NULL)") == pytest.approx(0.6)
