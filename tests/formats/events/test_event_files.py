import gzip
import itertools
import struct
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, DATA, event, masked_crc, op, record, row, rows, step, trace_event, value, write, write_log

import tfstats_arrow as tfs
from tfstats_arrow.decode.files import tfrecord
from tfstats_arrow.formats.rows import batch

HEADER = event(file_version="brain.Event:2")
TEN = [HEADER, *map(trace_event, range(10))]
OFFSETS = list(itertools.accumulate(map(len, TEN), initial=0))  # step n begins at OFFSETS[n + 1]


def read_damaged(source):
    with pytest.warns(tfs.InputWarning):
        db = tfs.read(source)
    return [number for (number,) in rows(db, "SELECT step FROM steps")], db


def test_the_checksum_is_tensorflows():
    assert masked_crc(b"123456789") == tfrecord.masked_crc(b"123456789") == 0xC78AB0E5


def test_traces_among_a_graph_and_scalars():
    graph = event(graph_def=tfs.messages.GraphDef(node=[{"name": "a", "op": "MatMul"}]).SerializeToString())
    scalar = event(step=5, summary={"value": [{"tag": "loss", "simple_value": 1.0}]})
    db = tfs.read(b"".join([HEADER, graph, trace_event(5), scalar, trace_event(0), scalar, trace_event(5)]))
    assert rows(db, "SELECT step_id, step, tag FROM steps") == [(0, 5, "step_5"), (1, 0, "step_0"), (2, 5, "step_5")]
    assert rows(db, "SELECT DISTINCT wall_time_ns FROM steps") == [(1_700_000_000_500_000_000,)]
    assert len(db.problems) == 0


def test_traces_wrapped_in_summaries_whose_plugin_is_named_only_once():
    blob = {"string_val": [tfs.messages.RunMetadata(step_stats=step((CPU, [row("a")]))).SerializeToString()]}
    values = [
        {"tag": "t", "tensor": blob, "metadata": {"plugin_data": {"plugin_name": "graph_run_metadata"}}},
        {"tag": "t", "tensor": blob},
        {"tag": "text", "tensor": blob, "metadata": {"plugin_data": {"plugin_name": "text"}}},
    ]
    db = tfs.read(b"".join(event(step=-n, summary={"value": [found]}) for n, found in enumerate(values)))
    assert rows(db, "SELECT step, tag FROM steps") == [(0, "t"), (-1, "t")]


def test_a_recorded_log_whatever_the_batch_size(monkeypatch):
    whole = tfs.read(DATA / "logs/cnn_baseline")
    # TensorFlow's answers
    assert rows(whole, "SELECT count(DISTINCT step_id), count(*), sum(dur_ns) FROM nodes") == [(20, 1020, 345792008)]
    monkeypatch.setattr(batch, "BATCH_BYTES", 20_000)
    pieces = tfs.read(DATA / "logs/cnn_baseline")
    assert pieces.nodes.column(0).num_chunks > 5
    for name in ("steps", "devices", "nodes", "outputs", "allocation_records", "cost_nodes", "cost_edges"):
        assert getattr(pieces, name).to_pylist() == getattr(whole, name).to_pylist()


@pytest.mark.slow
def test_a_record_of_many_megabytes():
    trace = tfs.messages.RunMetadata(step_stats=step((CPU, [op("a" * 40_000_000, "Add")])))
    payload = tfs.messages.Event(tagged_run_metadata={"run_metadata": trace.SerializeToString()}).SerializeToString()
    db = tfs.read(HEADER + record(payload, tfrecord.masked_crc) + trace_event(1))
    assert rows(db, "SELECT length(name) FROM nodes") == [(40_000_000,), (1,)]


@pytest.mark.parametrize("within", [0, 7, 9, 40, -1])
def test_one_flipped_byte_costs_one_step(tmp_path, within):
    records = [bytearray(found) for found in TEN]
    records[4][within] ^= 0x40
    path = write(tmp_path / "events.out.tfevents.1", *records)
    steps, db = read_damaged(path)
    assert steps == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert rows(db, "SELECT path, offset_bytes, length_bytes, kind FROM problems") == [
        (str(path), OFFSETS[4], len(TEN[4]), "corrupt")
    ]
    with pytest.raises(tfs.Error, match="checksum") as raised:
        tfs.read(path, strict=True)
    assert (raised.value.path, raised.value.offset) == (str(path), OFFSETS[4])


@pytest.mark.slow
@settings(max_examples=150)
@given(st.integers(0, OFFSETS[-1] - 1), st.integers(0, 300), st.binary(max_size=30))
def test_damage_anywhere_costs_only_the_records_that_it_touches(at, removed, inserted):
    sound = b"".join(TEN)
    hurt = sound[:at] + inserted + sound[at + removed :]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        db = tfs.read(hurt, kind="events")
    whole = [number for number in range(10) if TEN[number + 1] in hurt]
    assert rows(db, "SELECT step, dur_ns FROM steps") == [(number, 1000 * (number + 1)) for number in whole]
    skipped = len(hurt) - sum(len(found) for found in TEN if found in hurt)
    assert value(db, "SELECT coalesce(sum(length_bytes), 0) FROM problems") == skipped


@pytest.mark.parametrize("covered", [1, 3])
def test_a_cut_record_whose_length_ends_where_a_later_one_begins(covered):
    cut = record(bytes(1000))[: -len(b"".join(TEN[1 : 1 + covered]))]
    steps, db = read_damaged(HEADER + cut + b"".join(TEN[1:]))
    assert steps == list(range(10))
    assert rows(db, "SELECT offset_bytes, length_bytes FROM problems") == [(len(HEADER), len(cut))]


def test_a_sound_record_between_two_cut_ones():
    covered = TEN[1] + TEN[2][:30]
    assert read_damaged(HEADER + record(bytes(1000))[: -len(covered)] + covered + TEN[3])[0] == [0, 2]


def test_a_record_that_a_damaged_one_holds_as_data_is_no_step():
    assert read_damaged(HEADER + record(trace_event(7))[:-4] + bytes(4) + trace_event(1))[0] == [1]


@pytest.mark.parametrize("name", ["events.out.tfevents.1", "renamed"])
def test_a_damaged_first_record(tmp_path, name):
    assert read_damaged(write(tmp_path / name, b"\xff" + b"".join(TEN)[1:]))[0] == list(range(10))


@pytest.mark.parametrize("zeros", [65_520, 65_530, 65_536, 300_000])
def test_a_long_hole(zeros):
    assert read_damaged(HEADER + trace_event(0) + bytes(zeros) + trace_event(1))[0] == [0, 1]


def test_a_length_that_lies_claims_no_memory():
    for length in (2**31 - 9, 2**62):
        header = struct.pack("<Q", length)
        assert read_damaged(HEADER + header + struct.pack("<I", masked_crc(header)) + trace_event(1))[0] == [1]


@pytest.mark.parametrize("kept", [5, 30])
def test_a_log_that_is_still_being_written(kept):
    steps, db = read_damaged(b"".join(TEN[:3]) + TEN[3][:kept])
    assert steps == [0, 1]
    assert rows(db, "SELECT kind, offset_bytes, length_bytes FROM problems") == [("truncated", OFFSETS[3], kept)]


def test_sound_records_with_unsound_content():
    bad_trace = event(step=1, tagged_run_metadata={"run_metadata": b"\x0a\x05\x0a\x03\x0a\x01\xff"})
    steps, db = read_damaged(HEADER + bad_trace + record(b"\x07") + trace_event(2))
    assert steps == [2]
    assert rows(db, "SELECT kind, offset_bytes FROM problems") == [
        ("malformed", len(HEADER)),
        ("malformed", len(HEADER + bad_trace)),
    ]


def test_gzip_is_told_by_content_and_a_cut_one_keeps_its_start(tmp_path):
    assert len(tfs.read(gzip.compress(b"".join(TEN[:4])) + gzip.compress(b"".join(TEN[4:]))).steps) == 10
    steps, db = read_damaged(gzip.compress(b"".join(TEN), compresslevel=0)[: OFFSETS[5] + 40])
    assert steps == [0, 1, 2, 3]
    assert value(db, "SELECT count(*) FROM problems WHERE message LIKE '%gzip stream is cut off%'") == 1


def test_one_damaged_file_among_five(tmp_path):
    for number in range(4):
        write_log(tmp_path / f"events.out.tfevents.{number}", [number])
    bad = write(tmp_path / "events.out.tfevents.4", bytes(range(256)))
    with pytest.warns(tfs.InputWarning, match="tfevents.4"):
        db = tfs.read(tmp_path)
    assert len(db.steps) == 4
    assert rows(db, "SELECT path, s.path FROM problems JOIN sources s USING (source_id, path)") == [(str(bad),) * 2]


def test_a_header_alone_is_an_empty_log():
    assert len(tfs.read(HEADER).steps) == 0
    with pytest.raises(tfs.Error, match="cut off"):
        tfs.read(HEADER[:-3])
