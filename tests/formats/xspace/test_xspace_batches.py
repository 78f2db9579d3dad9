"""A profile is decoded in batches and flattened in parts. Neither may show in what comes out."""

import pytest
from support import DATA
from wire_strategies import varint
from xspaces import PROFILES, ev, gpu, host, memory, space

import tfstats_arrow as tfs
from tfstats_arrow.decode.wire import enclosed
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.rows import parts
from tfstats_arrow.formats.xspace import batches


def on_a_gpu():
    main, kernels = [], []
    for n in range(40):
        main += [ev("train", 100 * n, 90, step_num=n), ev("net/a:MatMul", 100 * n + 1, 9)]
        main += [ev("cudaLaunchKernel", 100 * n + 2, 2, correlation_id=n + 1)]
        main += [memory("Allocation", 100 * n + 5, 64 * n + 64, 256, "GPU_0_bfc")]
        kernels.append(ev("gemm", 100 * n + 5, 50, correlation_id=n + 1, tf_op="net/a:MatMul"))
    return space(host(main=main, backwards=main[1::4][::-1]), gpu(*kernels))


def every_row(profile):
    db = tfs.read(profile)
    return {name: getattr(db, name).to_pylist() for name in TABLES if name != "sources"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "profile", [PROFILES / "keras.xplane.pb", DATA / "causes/keras_generator.xplane.pb.gz", on_a_gpu()], ids=range(3)
)
def test_small_batches_and_parts_give_the_same_rows(profile, monkeypatch):
    whole = every_row(profile)
    assert len(whole["nodes"]) > 200
    monkeypatch.setattr(parts, "PART_ROWS", 37)
    monkeypatch.setattr(batches, "BATCH_BYTES", 500)
    assert every_row(profile) == whole


def with_last_event(event):
    line = tfs.messages.XLine(events=[{"metadata_id": 1, "offset_ps": n, "duration_ps": 1} for n in range(500)])
    plane = tfs.messages.XPlane(name="/host:CPU")
    plane.event_metadata[1].name = "a:Add"
    return enclosed(1, plane.SerializeToString() + enclosed(3, line.SerializeToString() + enclosed(4, event)))


def test_a_malformed_event_in_the_last_batch_leaves_no_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(batches, "BATCH_BYTES", 500)
    data = with_last_event(b"\x08\x80")  # a number that never ends
    (tmp_path / "bad.xplane.pb").write_bytes(data)
    (tmp_path / "good.xplane.pb").write_bytes(with_last_event(b"\x08\x01"))
    with pytest.warns(tfs.InputWarning, match="bad.xplane.pb"):
        db = tfs.read(tmp_path)
    assert len(db.nodes) == 501
    ((offset,),) = db.sql("SELECT offset_bytes FROM problems WHERE kind = 'malformed'").fetchall()
    assert offset is None or offset >= len(data) - 2  # the decoder in Python does not tell the place


def test_an_unknown_field_in_the_last_batch_is_noted(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 500)
    db = tfs.read(with_last_event(b"\x08\x01" + varint(99 << 3) + b"\x01"), kind="xspace")
    assert "unknown_fields" in db.problems["kind"].to_pylist()
