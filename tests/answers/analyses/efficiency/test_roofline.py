"""Nodes against the peaks of their device."""

import pytest
from hlos import hlo, holding, program, ran
from support import DATA, SHARED, needs_shared, rows, value, write
from xspaces import STREAM, host, plane, read, space

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

SIDE = 1000
WORK = program(
    main=[
        hlo("x", "parameter", (SIDE, SIDE)),
        hlo("product", "dot", (SIDE, SIDE), "x x", dot_dimension_numbers={"lhs_contracting_dimensions": [1]}),
        hlo("sum", "add", (SIDE, SIDE), "x product"),
        hlo("shared", "all-reduce", (SIDE, SIDE), "sum"),
    ]
)
# 2e9 and 1e6 operations, each on 12e6 bytes
EVENTS = [ran("product", 0, 100), ran("sum", 100, 20), ran("shared", 120, 10)]
V100 = {"core_count": 80, "clock_rate": 1_530_000, "compute_cap_major": 7, "memory_bandwidth": 900 * 10**9}
SHARES = "SELECT round(peak_share, 3), bound FROM {}"


def on_gpu(**stats):
    return read(holding(WORK), plane("/device:GPU:0", {STREAM: EVENTS}, **stats))


def test_each_node_is_held_against_the_peak_that_it_comes_closest_to():
    """NVIDIA gives 125 TFLOP/s for this GPU in half precision, and 15.7 in float32."""
    events = [ran("product", 0, 800), ran("sum", 800, 20), ran("shared", 820, 10)]
    db = read(holding(WORK), plane("/device:GPU:0", {STREAM: events}, **V100))
    assert value(db, "SELECT peak_flops_per_second FROM device_peaks") == pytest.approx(125e12, rel=0.005)
    assert rows(db, SHARES.format("roofline")) == [(0.16, "compute"), (0.667, "memory"), (None, None)]
    assert "peak: 15,667 GFLOP/s, 900 GB/s" in str(tfs.plot.roofline(db).to_dict())
    assert "17.2%" in str(db.summary(full=True))  # the mean by time


def test_another_vendor_s_gpu_does_not_get_nvidia_s_peak():
    db = on_gpu(**V100 | {"device_vendor": "AMD", "compute_cap_major": 10})
    assert rows(db, "SELECT peak_flops_per_second, peak_bytes_per_second FROM device_peaks") == [(None, 900e9)]


def test_without_peaks_there_are_rates_and_the_user_can_give_them():
    db = read(holding(WORK), host(main=EVENTS))
    query = "SELECT flops_per_second, bytes_per_second, peak_share, bound FROM roofline LIMIT 1"
    assert rows(db, query) == [(2e13, 1.2e11, None, None)]
    assert rows(db, SHARES.format("roofline_at(4e13, 1e12)"))[:2] == [(0.5, "compute"), (0.6, "memory")]
    assert "roofline_at" in str(tfs.plot.roofline(db).to_dict()["title"])
    assert "peak: 40,000 GFLOP/s" in str(tfs.plot.roofline(db, peak_flops_per_second=4e13).to_dict())
    with pytest.raises(tfs.Error, match="a peak must be a positive number"):
        tfs.plot.roofline(db, peak_bytes_per_second=-1)


def test_a_dataset_s_labels_give_the_peaks(tmp_path):
    write(tmp_path / "run/host.xplane.pb", space(holding(WORK), host(main=EVENTS)).SerializeToString())
    labels = {"peak_flops_per_second": "4e13", "peak_bytes_per_second": "1e12"}
    tfs.export(tmp_path / "run", tmp_path / "dataset", labels=labels)
    assert rows(tfs.read(tmp_path / "dataset"), SHARES.format("roofline"))[:2] == [(0.5, "compute"), (0.6, "memory")]


def test_it_works_on_a_session_s_trace():
    db = tfs.read(DATA / "traces/mlp_tf115.run_metadata.pb")
    of_ops = "SELECT name, sum(flops) * 1e9 / sum(dur_ns) / 1e11 FROM flops WHERE family = 'matmul' GROUP BY name"
    found = dict(rows(db, "SELECT name, peak_share FROM roofline_at(1e11, NULL) WHERE family = 'matmul'"))
    assert found
    assert found == pytest.approx(dict(rows(db, of_ops)))


def test_a_chart_without_counts_says_what_is_missing():
    with pytest.raises(tfs.Error, match=r"no roofline.*enable_hlo_proto"):
        tfs.plot.roofline(read(host(main=EVENTS)))


@needs_shared
def test_a_tpu_states_its_peaks():
    db = tfs.read(SHARED / "corpus/profiles/tpu.xplane.pb")
    query = "SELECT DISTINCT round(peak_flops_per_second / 1e12), bound FROM roofline WHERE op = 'loop fusion'"
    assert rows(db, query) == [(918, "memory")]
