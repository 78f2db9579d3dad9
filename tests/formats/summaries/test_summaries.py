import gzip
import json
import math
import struct

import numpy as np
import pytest
from datasets import append, assert_holds, quietly
from summaries import SECONDS, curve, hparams, logged, simple, tensor, tf2_scalar
from support import SHARED, needs_shared, record, rows, trace_event, value, write

import tfstats_arrow as tfs
from tfstats_arrow import decode
from tfstats_arrow import messages as m
from tfstats_arrow.decode.runtime import RuntimeDecoder
from tfstats_arrow.exporting import plan
from tfstats_arrow.formats.reading import loader as deferred
from tfstats_arrow.formats.summaries import log

pytest.importorskip("tensorboard")
CASES = SHARED / "cases"


@pytest.fixture(params=["best", "python"], autouse=True)
def each_decoder(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(decode, "best_decoder", lambda: RuntimeDecoder)
        monkeypatch.setattr("tfstats_arrow.decode.compiled_core", lambda: None)


def test_a_scalar_in_every_form():
    forms = [
        (simple("a", 0.0), 0.0),
        (simple("b", -math.inf), -math.inf),
        (tf2_scalar("c", 1.5), 1.5),
        (tensor("d", "scalars", float_val=[2.5]), 2.5),
        (tensor("e", "scalars", m.DT_DOUBLE, double_val=[0.1]), 0.1),
        (tensor("f", "scalars", m.DT_DOUBLE, tensor_content=struct.pack("<d", 0.2)), 0.2),
        (tensor("g", "scalars", m.DT_INT64, int64_val=[-7]), -7),
        (tensor("h", "scalars", m.DT_HALF, half_val=[0x3E00]), 1.5),
        (tensor("i", "scalars", m.DT_BFLOAT16, tensor_content=b"\x40\x40"), 3),
        (tensor("j", "scalars", shape=[1], float_val=[4]), 4),
        (tensor("k", "scalars"), 0),
        (tensor("l", "scalars", m.DT_BOOL, bool_val=[True]), 1),
        (tensor("m", None, float_val=[5]) | {"metadata": {"data_class": m.DATA_CLASS_SCALAR}}, 5),
    ]
    db = tfs.read(logged(-3, *(form for form, _ in forms), seconds=0.25))
    assert rows(db, "SELECT tag, value FROM scalars") == [(form["tag"], number) for form, number in forms]
    assert rows(db, "SELECT DISTINCT step, wall_time_ns FROM scalars") == [(-3, SECONDS * 10**9 + 250_000_000)]
    assert len(db.problems) == 0


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_a_plugin_that_is_named_only_with_the_first_value(monkeypatch, batch_bytes):
    monkeypatch.setattr(log, "BATCH_BYTES", batch_bytes)
    words = [tensor("note", plugin, m.DT_STRING, [1], string_val=[b"hi"]) for plugin in (None, "text", None)]
    first = b"".join(logged(step, each) + trace_event(step) for step, each in enumerate(words))
    db = tfs.read(first, logged(9, words[2]))  # another file starts afresh
    assert rows(db, "SELECT step, text FROM texts") == [(1, "hi"), (2, "hi")]
    assert value(db, "SELECT count(*) FROM problems WHERE message LIKE '%tensors of no plugin (1)'") == 2


def test_histograms_of_both_forms():
    old = {"min": -1, "max": 2.5, "sum": 3, "bucket_limit": [-2, 0, 1, 3, 1e308], "bucket": [0, 1, 0, 2, 0]}
    new = tensor("new", "histograms", m.DT_DOUBLE, [2, 3], tensor_content=np.array([0.0, 1, 5, 1, 2, 6]).tobytes())
    empty = tensor("none", "histograms", m.DT_DOUBLE, [0, 3])
    db = tfs.read(logged(0, {"tag": "old", "histo": old}, new, empty, {"tag": "bare", "histo": {}}))
    assert rows(db, "SELECT tag, edges, counts, sum FROM histograms") == [
        ("old", [-1, 0, 1, 2.5], [1, 0, 2], 3),
        ("new", [0, 1, 2], [5, 6], None),
        ("none", [], [], None),
        ("bare", [], [], 0),
    ]


def test_texts_keep_their_rows_and_cells():
    table = tensor("table", "text", m.DT_STRING, [2, 2], string_val=[b"a", b"", "é".encode(), b"\xff"])
    db = tfs.read(logged(0, table, tensor("empty", "text", m.DT_STRING, string_val=[b""])))
    assert rows(db, "SELECT text, shape FROM texts") == [("a\t\né\t\\xff", [2, 2]), ("", [])]


def test_hyperparameters():
    db = tfs.read(hparams(lr=0.03, units=16, optimizer="adam", nesterov=False))
    assert rows(db, "SELECT name, text_value, float_value FROM hparams") == [
        ("lr", "0.03", 0.03),
        ("nesterov", "false", None),
        ("optimizer", "adam", None),
        ("units", "16", 16),
    ]


def test_what_is_not_read_is_counted_in_one_note():
    image = {"tag": "x", "image": {"encoded_image_string": bytes(100_000)}}
    others = [tensor("y", "images", m.DT_STRING), {"tag": "z", "audio": {}}, tensor("pr", "pr_curves")]
    db = tfs.read(logged(0, image) + logged(1, *others, simple("loss", 1)) + logged(2))
    ((severity, message),) = rows(db, "SELECT severity, message FROM problems")
    assert (severity, message.partition(": ")[2]) == ("note", "audio (1), images (2), pr_curves (1)")
    assert len(db.scalars) == 1


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (logged(1, tensor("x", "scalars", shape=[2], float_val=[1, 2])), "'x' at step 1 was skipped: it is not one"),
        (logged(1, tensor("x", "scalars", tensor_content=b"abc")), "not one real number"),
        (logged(1, tensor("x", "scalars", m.DT_STRING, string_val=[b"1"])), "not one real number"),
        (logged(1, tensor("x", "histograms", shape=[1, 3], float_val=[1])), "needs 3 numbers"),
        (logged(1, {"tag": "x", "histo": {"bucket": [1]}}), "0 limits for 1 buckets"),
        (logged(1, tensor("x", "text", m.DT_STRING, [2**40])), "does not list"),
        (logged(1, {"metadata": {"plugin_data": {"plugin_name": "hparams", "content": b"\x1a\x05"}}}), "damaged"),
        (record(b"\x2a\x05\x0a\x03\x0a\x01\xff"), "no Event"),
        (record(b"\x2a\x05\x0a"), "no Event"),
        (logged(1, simple("loss", 1))[:-1] + b"?", "fails its checksum"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage_costs_only_its_own_value(bad, cause):
    data = curve("loss", [0]) + bad + curve("loss", [2, 3])
    with pytest.warns(tfs.InputWarning, match=cause):
        db = tfs.read(data)
        assert db.scalars["step"].to_pylist() == [0, 2, 3]
    assert len(db.problems) == 1
    with pytest.raises(tfs.Error, match=cause):
        tfs.read(data, strict=True)


def test_traces_are_read_without_decoding_summaries(monkeypatch):
    monkeypatch.setattr(log.Log, "add", lambda *_: pytest.fail("summaries were decoded"))
    db = tfs.read(curve("loss", range(50)) + trace_event(1) + curve("loss", range(50, 99)))
    assert value(db, "SELECT count(*) FROM nodes") == 1


@pytest.mark.slow
def test_a_long_log_is_read_again_from_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred, "HELD_BYTES", 0)
    path = write(tmp_path / "events.out.tfevents.1", curve("loss", range(9000)))
    assert tfs.read(path).scalars["value"].to_pylist() == list(range(9000))
    assert len(tfs.read(gzip.compress(path.read_bytes())).scalars) == 9000
    db = tfs.read(path)
    path.unlink()
    with pytest.warns(tfs.InputWarning, match="can no longer be read"):
        assert len(db.scalars) == 0


@pytest.mark.slow
def test_a_log_that_grows_between_exports(tmp_path):
    later = logged(1, tf2_scalar("loss", 1, plugin=None))
    path = write(tmp_path / "logs/events.out.tfevents.1", logged(0, tf2_scalar("loss", 0)), later[:20])
    quietly(tfs.export, path.parent, tmp_path / "dataset")
    for more in (later[20:], trace_event(1), logged(2, tf2_scalar("loss", 2, plugin=None))):
        append(path, more)
        tfs.export(path.parent, tmp_path / "dataset")
    assert rows(tfs.read(tmp_path / "dataset"), "SELECT value FROM scalars ORDER BY scalar_id") == [(0,), (1,), (2,)]
    assert_holds(tmp_path / "dataset", path.parent)


def test_a_log_in_pieces_whose_tags_are_named_late(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "TASK_BYTES", 6000)
    values = [tf2_scalar(f"t{n // 150}", n, None if n % 150 else "scalars") for n in range(450)]
    path = write(tmp_path / "logs/events.out.tfevents.1", *(logged(n, each) for n, each in enumerate(values)))
    tfs.export(path.parent, tmp_path / "dataset", workers=1)
    db = tfs.read(tmp_path / "dataset")
    assert rows(db, "SELECT list(value ORDER BY scalar_id), bool_or(is_superseded) FROM scalars") == [
        (list(range(450)), False)
    ]
    assert len(list((tmp_path / "dataset/scalars").iterdir())) > 3


@pytest.mark.slow
@needs_shared
def test_the_recorded_logs_equal_tensorboards_reading():
    db = tfs.read(CASES / "training", only=["sweep*", "restarts/*"])
    compared = 0
    for run, oracle in json.loads((CASES / "oracles.json").read_text())["tensorboard"].items():
        for tag, theirs in oracle["plugin_event_accumulator"].items():
            columns = {
                "scalars": "step, value FROM scalars",
                "text": "step, text FROM texts",
                "histograms": "step, len(counts), list_sum(counts), edges[1], edges[-1] FROM histograms",
            }.get(theirs["plugin"])
            if columns:
                ours = rows(db, f"SELECT {columns} WHERE run = ? AND tag = ?", run, tag)
                assert len(ours) == oracle["values_written"][tag]
                if len(ours) != len(theirs["values"]):  # that reader purged
                    ours = rows(db, f"SELECT {columns} WHERE run = ? AND tag = ? AND NOT is_superseded", run, tag)
                expected = [list(each.values()) if isinstance(each, dict) else each for each in theirs["values"]]
                assert [list(map(spelt, row)) for row in ours] == [list(map(spelt, row)) for row in expected]
                compared += 1
    assert compared > 15


def spelt(cell):
    """Return a cell as text: the oracle writes a NaN so, and TensorBoard rounds a histogram's edges to 32 bits."""
    if isinstance(cell, list):
        return "\n".join("\t".join(row) if isinstance(row, list) else row for row in cell)
    return cell if isinstance(cell, str) else str(np.float32(cell))
