"""Collectives as they ran, on built profiles and on recordings with planted causes. Times are in microseconds."""

import gzip

import pytest
from hlos import holding, ran
from support import DATA, SHARED, needs_shared, rows, value, write
from timed_steps import figures_without_evidence, in_us
from xspaces import ev, host, plane, read, space

import tfstats_arrow as tfs
from tfstats_arrow.formats.hlo.text.program import parse_program

pytestmark = pytest.mark.slow
SHARDED = DATA / "sharded"
GLOBAL = "channel_id=1, use_global_device_ids=true"
PROGRAM = f"""HloModule jit_f, num_partitions=4
ENTRY e {{
  x = f32[250000] parameter(0)
  work = f32[250000] negate(x)
  pairs = f32[250000] all-reduce-start(x), replica_groups={{{{0,1}},{{2,3}}}}, {GLOBAL}
  pairs-end = f32[250000] all-reduce-done(pairs)
  across = f32[500000] all-gather(x), replica_groups={{{{0,2}},{{1,3}}}}, {GLOBAL}
}}"""


def gpus(streams, order=None, first=0):
    """`streams` has each GPU's computing and its collectives. `order` gives the device at each place of the mesh."""
    proto = parse_program(PROGRAM)
    for number in order or []:
        proto.hlo_module.device_assignment.computation_devices.add(replica_device_ids=[number])
    kernels = {"pairs": "ncclDevKernel_AllReduce", "across": "ncclDevKernel_AllGather", "work": "work"}
    planes = [holding(proto)]
    for number, lines in enumerate(streams, first):
        events = [[(kernels[name], *ran(name, *times)[1:]) for name, *times in line] for line in lines]
        planes.append(plane(f"/device:GPU:{number}", {f"Stream #{n}": line for n, line in enumerate(events)}))
    return planes


def test_waits_overlap_and_bandwidth():
    starts = [100, 130, 100, 100]
    db = read(*gpus([[[("work", 0, 110)], [("pairs", start, 150 - start)]] for start in starts]))
    query = "SELECT device, dur_ns, wait_ns, exposed_ns, last_device, bus_bytes_per_second FROM collectives ORDER BY 1"
    # A million bytes in 20 us, and in 50 us. Between two devices, an all-reduce has the factor 1.
    assert in_us(db, query) == [
        ("GPU:0", 50, 30, 40, "GPU:1", 5e10),
        ("GPU:1", 20, 0, 20, "GPU:1", 5e10),
        ("GPU:2", 50, 0, 40, "GPU:3", 2e10),
        ("GPU:3", 50, 0, 40, "GPU:3", 2e10),
    ]


def test_groups_follow_the_order_of_the_devices_in_the_mesh():
    db = read(*gpus([[[("pairs", start, 150 - start)]] for start in (100, 110, 120, 140)], order=[0, 3, 1, 2]))
    assert in_us(db, "SELECT wait_ns FROM collectives ORDER BY device") == [(40,), (10,), (0,), (0,)]


def test_a_wait_is_unknown_without_the_whole_group():
    db = read(*gpus([[[("pairs", start, 150 - start), ("across", 200, 10)]] for start in (100, 120)]))
    found = in_us(db, "SELECT name, wait_ns FROM collectives WHERE device = 'GPU:0' ORDER BY start_ns")
    assert found == [("pairs", 20), ("across", None)]


def test_executions_that_never_overlap_did_not_meet():
    streams = [[[("pairs", start + 1000 * n, 50) for n in range(2)]] for start in (0, 1000)]
    assert rows(read(*gpus(streams)), "SELECT count(*), count(wait_ns) FROM collectives") == [(4, 0)]


def test_a_delay_is_blamed_on_its_source_though_it_spreads_through_others():
    def device(number):
        done = 900 if number == 2 else 100
        paired = 910 if number >= 2 else 110
        return [[("work", 0, done), ("pairs", done, paired - done), ("across", paired, 920 - paired)]]

    db = read(*gpus(map(device, range(4))))
    assert in_us(db, "SELECT device, lag_ns FROM device_lags WHERE is_straggler") == [("GPU:2", 800)]
    assert value(db, "SELECT text FROM findings").startswith("GPU:2 comes late to the collectives")


def test_collectives_that_run_at_once_share_their_time():
    lines = [[("work", 0, 400), ("work", 999, 1)], [("pairs", 400, 300)], [("across", 400, 300)]]
    assert value(read(*gpus([lines] * 4)), "SELECT sum(run_share) FROM time_by_collective") == pytest.approx(0.3)


def test_a_wait_behind_computing_costs_nothing():
    db = read(*gpus([[[("work", 0, 600)], [("pairs", start, 1000 - start)]] for start in (300, 600, 300, 300)]))
    query = "SELECT wait_ns, exposed_wait_ns, exposed_ns FROM collectives WHERE device = 'GPU:0'"
    assert in_us(db, query) == [(300, 0, 400)]
    assert rows(db, "SELECT reason FROM findings WHERE kind <> 'hot_node'") == [("collective",)]


def test_devices_that_never_meet_are_not_compared():
    def device(number):
        done = 900 if number == 3 else 100
        return [[("work", 0, done), ("pairs", done, (910 if number >= 2 else 110) - done)]]

    db = read(*gpus(map(device, range(4))))
    assert in_us(db, "SELECT device, lag_ns FROM device_lags WHERE is_straggler") == [("GPU:3", 800)]


def test_a_late_device_shows_where_the_waits_are_unknown():
    db = read(*gpus([[("work", 0, done), ("across", done, 910 - done)]] for done in (100, 900)))
    assert rows(db, "SELECT count(wait_ns) FROM collectives") == [(0,)]
    assert in_us(db, "SELECT device, lag_ns FROM device_lags WHERE is_straggler") == [("GPU:1", 800)]


def test_devices_of_unknown_groups_have_met_only_if_they_end_together():
    def waits(*spans):
        kernels = ([ev("ncclDevKernel_AllReduce", start, end - start)] for start, end in spans)
        planes = (plane(f"/device:GPU:{n}", {"Stream #1": line}) for n, line in enumerate(kernels))
        return in_us(read(*planes), "SELECT wait_ns FROM collectives ORDER BY device")

    assert waits((0, 190), (90, 190)) == [(90,), (0,)]
    assert waits((0, 100), (90, 190)) == [(None,), (None,)]


def test_a_tpus_fused_pair_counts_without_its_program():
    names = ["async-collective-start.1", "fusion", "async-collective-done.1"]
    texts = [f"%{name} = f32[] fusion()" for name in names]
    events = [ev(text, *span) for text, span in zip(texts, [(0, 1), (1, 20), (21, 79)], strict=True)]
    types = {texts[2]: {"hlo_category": "async-collective-done"}}
    db = read(plane("/device:TPU:0", {"XLA Ops": events}, types))
    assert in_us(db, "SELECT dur_ns, exposed_ns FROM collectives") == [(100, 79)]
    assert rows(db, "SELECT reason, round(stake_share, 2) FROM findings") == [("collective", 0.79)]


def test_a_tpus_events_tell_their_sizes_and_pairs():
    shape = "bf16[8,128]{1,0:T(8,128)(2,1)}"
    start = (
        f"%all-gather-start.1 = ({shape}, bf16[16,128]{{1,0}}) all-gather-start({shape} %p), replica_groups={{{{0,1}}}}"
    )
    done = f"%all-gather-done.1 = bf16[16,128]{{1,0}} all-gather-done(({shape}, bf16[16,128]) %all-gather-start.1)"
    events = [ev(start, 0, 1), ev("%fusion = f32[] fusion()", 1, 60), ev(done, 61, 39)]
    db = read(plane("/device:TPU:0", {"XLA Ops": events}))
    query = "SELECT opcode, payload_bytes, group_size, num_groups, dur_ns, exposed_ns, wait_ns FROM collectives"
    assert in_us(db, query) == [("all-gather", 4096, 2, 1, 100, 40, None)]


def test_virtual_devices_are_devices():
    db = tfs.read(SHARDED / "base")
    found = rows(
        db, "SELECT device, count(*), min(payload_bytes), min(mesh_axes) FROM collectives GROUP BY 1 ORDER BY 1"
    )
    assert found == [(f"CPU:{number}", 8, 4 * (2 * 256 * 256 + 1), ["data"]) for number in range(4)]


@pytest.mark.parametrize("name", ["base", "remat"])
def test_devices_that_only_share_their_cores_are_healthy(name):
    db = tfs.read(SHARDED / name)
    assert rows(db, "FROM findings") == []
    assert str(db.summary()).startswith("Healthy.")


@pytest.mark.parametrize(
    ("name", "reason", "words"),
    [
        (
            "gathered",
            "resharding",
            "all-gather of 32.0 MiB along data that the partitioner inserted"
            " between loss_of (train.py:10) and train.py:12",
        ),
        ("straggler", "straggler", "CPU:1 comes late to the collectives, held up in rerank (train.py:27)"),
        ("late_host", "straggler", "host1 comes late to the collectives, held up in load_batch (train.py:26)"),
        ("chatty", "small_collectives", "all-reduce of 64 B along data in once (train.py:28)"),
    ],
)
def test_the_first_finding_names_the_planted_cause(name, reason, words):
    db = tfs.read(SHARDED / name)
    first = db.findings().to_pylist()[0]
    assert (first["reason"], words in first["text"], first["stake_share"] > 0.4) == (reason, True, True)
    assert figures_without_evidence(db, first) == []


def test_a_hosts_clock_that_is_ahead_changes_no_wait(tmp_path):
    for name, ahead_ns in (("host0", 3 * 10**9), ("host1", 0)):
        profile = tfs.messages.XSpace.FromString(
            gzip.decompress((SHARDED / f"late_host/{name}.xplane.pb.gz").read_bytes())
        )
        for line in (line for each in profile.planes for line in each.lines):
            line.timestamp_ns += ahead_ns
        write(tmp_path / f"{name}.xplane.pb", profile.SerializeToString())
    skewed, query = tfs.read(tmp_path), "SELECT device, step, wait_ns, last_device FROM collectives ORDER BY ALL"
    assert rows(skewed, query) == rows(tfs.read(SHARDED / "late_host"), query)
    # The two hosts were processes of one machine, so their true offset is 0.
    assert value(skewed, "SELECT offset_ns FROM host_clocks WHERE host = 'host1'") == pytest.approx(-3e9, abs=1e6)


def test_a_dump_and_a_dataset_show_their_collectives(tmp_path):
    assert "all-gather  2 devices      1  1.91 MiB" in str(tfs.read(PROGRAM.encode()).summary())
    query = "SELECT device, step, payload_bytes, wait_ns, exposed_ns, source_line FROM collectives ORDER BY ALL"
    stored = tfs.export(SHARDED / "gathered", tmp_path / "history")
    assert rows(stored, query) == rows(tfs.read(SHARDED / "gathered"), query) != []


def test_the_chart_splits_each_collectives_time():
    db = read(*gpus([[[("work", 0, 110)], [("pairs", start, 150 - start)]] for start in (110, 130)]))
    assert [row["value"] for row in tfs.plot.collectives(db).data["values"]] == [20, 10, 0]
    with pytest.raises(tfs.Error, match="no collective ran"):
        tfs.plot.collectives(tfs.read(space(host(main=[ev("a:MatMul", 0, 1)]))))


@needs_shared
def test_a_real_tpus_trace():
    db = tfs.read(SHARED / "corpus/accelerators/tpu_serving")
    # Each of 64 layers sums bf16[1024,5120] twice, and the embedding once.
    query = (
        "SELECT count(wait_ns), min(payload_bytes) FROM collectives WHERE device = 'TPU:0' AND opcode = 'all-reduce'"
    )
    assert rows(db, query) == [(129, 2 * 1024 * 5120)]
    assert rows(db, "SELECT DISTINCT is_whole FROM mfu") == [(False,)]  # its attention has no cost estimate
    assert "at least" in str(db.summary(full=True))
