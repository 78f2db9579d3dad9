"""Past a limit, the refusal is quick and clear. docs/formats.md states them."""

import gzip
import json
import os
import random
import re
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from support import event, masked_crc, rows, trace_event, value, write
from wire_strategies import tagged, varint

import tfstats_arrow as tfs
from benchmarks.checkpoint_writer import write_table, write_v2
from tfstats_arrow.decode.files import window

PAST_LIMIT = "expands past the limit of 1 GiB and 200 times its stored size .*gunzip it"
HUGE = {"dim": [{"size": 10**12}]}
# The system ends a process that passes its CPU time. A hang takes minutes, and each case here a second or two.
CAPPED = """
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread's buffers would count
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
import tfstats_arrow as tfs
for path in sys.argv[1:]:
    try:
        db = tfs.read(path)
        for name in db.tensors["name"].to_pylist() + db.graph_nodes["name"].to_pylist():
            db.tensor(name)
        print(len(db.nodes), "nodes;", db.problems["message"].to_pylist())
    except tfs.Error as error:
        print(error)
"""


def record_of(length):
    header = struct.pack("<Q", length)
    return trace_event(0) + header + struct.pack("<I", masked_crc(header)) + trace_event(1)


def constant(**tensor):
    attr = tfs.messages.AttrValue(tensor={"tensor_shape": HUGE, **tensor})
    return tfs.messages.GraphDef(node=[tfs.messages.NodeDef(name="c", op="Const", attr={"value": attr})])


def v1_checkpoint(path):
    listed = {"name": "w", "shape": HUGE, "type": "DT_FLOAT", "slice": [{"extent": [{}]}]}
    header = tfs.messages.SavedTensorSlices(meta={"tensor": [listed]}).SerializeToString()
    write_table(path, [(b"", header), (b"\0w\0\1\1\1\x80\x7f", b"")])


def v2_checkpoint(path):
    entry = tfs.messages.BundleEntryProto(dtype="DT_FLOAT", shape=HUGE, size=4 * 10**12)
    write_v2(path, {"w": np.ones(1)})
    write_table(path.with_suffix(".index"), [(b"", b"\x08\x01\x1a\x00"), (b"w", entry.SerializeToString())])


def snappy_block(path):
    """The only block says that it unpacks to a terabyte."""
    content = write_table(path, [(b"", bytes(20))]).read_bytes()
    block = varint(10**12).ljust(31, b"\0") + b"\1"
    write(path, block, struct.pack("<I", masked_crc(block)), content[36:])


def over_2_gib(path):
    os.truncate(
        write(path, constant().SerializeToString(), b"\x0a" + varint(3 << 30) + b"\x22" + varint(2 << 30)), 3 << 30
    )


def gzip_of_3_gib(path):
    head = constant().SerializeToString() + b"\x0a" + varint(3 << 30) + b"\x22" + varint(2 << 30)
    write(path, gzip.compress(head), gzip.compress(bytes(1 << 24)) * 192)


def gzipped_log(filler):
    """Return a writer of one trace and then 400 Mi repeats of `filler`."""
    return lambda path: write(path, gzip.compress(trace_event(0)), gzip.compress(filler * (1 << 20)) * 400)


NODE = 'node { name: "a" op: "NoOp" '
STREAM_ROW = tagged(2, 2, tagged(1, 2, b"kernel") + tagged(8, 2, b" " * 300_000))
CASES = {
    "nested text": (NODE + 'attr { key: "f" value { func { ' * 100_000, "nests more than 100 levels"),
    "nested unknown text": (NODE + "x { " * 100_000 + "}" * 100_001, "nests more than 100 levels"),
    "nested JSON": ('{"node": [{"op": "A", "attr": ' + '{"f": {"func": {"attr": ' * 100_000, "nests more than 100"),
    "nested groups": (tagged(1, 2, tagged(1, 2, b"/cpu:0") * 3 + b"\x7b" * 100_000), "nest more than 100|cannot parse"),
    "a message over the limit": (over_2_gib, "over 2 GiB"),
    "a gzip over the limit": (gzip_of_3_gib, PAST_LIMIT),
    "a gzipped log that ends in zeros": (gzipped_log(bytes(16)), f"^1 nodes.*{PAST_LIMIT}"),
    "a gzipped log that repeats a record": (gzipped_log(event(step=1)), f"^1 nodes.*{PAST_LIMIT}"),
    "a record over the limit": (record_of(2**40), "^2 nodes.*over protobuf's limit of 2 GiB"),
    "a record that is not there": (record_of(2**31 - 1), "^2 nodes.*cut off"),
    "a field that is not there": (constant().SerializeToString() + b"\x0a" + varint(2**31 - 1), "not a whole"),
    "a filled constant": (constant(dtype="DT_FLOAT", float_val=[1]).SerializeToString(), "over the limit of 2,147"),
    "a constant of strings": (constant(dtype="DT_STRING").SerializeToString(), "over the limit of 2,147"),
    "a V1 tensor": (v1_checkpoint, "too small for its shape"),
    "a V2 tensor": (v2_checkpoint, "cut off: it has 8 bytes"),
    "a snappy block": (snappy_block, "cannot be decompressed"),
    # Each of these once took quadratic time.
    "escaped quotes": (NODE + 'device: "' + '\\"' * 32_000, "line 1, column 37"),
    "escaped quotes and a retired name": (NODE + 'input: "host_temp_"\ndevice: "' + '\\"' * 200_000, "line 2, col"),
    "spaces in a label": (tagged(1, 2, tagged(1, 2, b"/gpu:0/stream:1") + STREAM_ROW), "^1 nodes"),
}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the caps are Linux's")
    paths = [tmp_path_factory.mktemp("case") / "input" for _ in CASES]
    for path, (content, _) in zip(paths, CASES.values(), strict=True):
        content(path) if callable(content) else write(path, content)
    done = subprocess.run([sys.executable, "-uc", CAPPED, *paths], capture_output=True, text=True)
    return dict(zip(CASES, done.stdout.splitlines(), strict=False)), f"status {done.returncode}: {done.stderr[-500:]}"


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_under_a_cap_on_memory_and_time(answers, name):
    assert re.search(CASES[name][1], answers[0].get(name, "no answer")), (answers[0].get(name), answers[1])


@pytest.mark.parametrize("encoding", ["binary", "text", "json"])
def test_nesting_has_one_limit_in_every_encoding(encoding):
    def nested(functions):
        attr, text, document = b"", "", {}
        for _ in range(functions):
            attr = tagged(10, 2, tagged(2, 2, tagged(1, 2, b"f") + tagged(2, 2, attr)))
            text, document = f'func {{ attr {{ key: "f" value {{ {text} }} }} }}', {"func": {"attr": {"f": document}}}
        return {
            "binary": tagged(1, 2, tagged(2, 2, b"A") + tagged(5, 2, tagged(1, 2, b"f") + tagged(2, 2, attr))),
            "text": f'node {{ op: "A" attr {{ key: "f" value {{ {text} }} }} }}'.encode(),
            "json": json.dumps({"node": [{"op": "A", "attr": {"f": document}}]}).encode(),
        }[encoding]

    assert value(tfs.read(nested(32), kind="graph_def"), "SELECT type FROM graph_attrs") == "func"
    for functions in (34, 60):
        with pytest.raises(tfs.Error, match="nests more than 100 levels deep"):
            tfs.read(nested(functions), kind="graph_def")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_on_a_message_counts_unpacked_bytes(monkeypatch, pack):
    data = constant(dtype="DT_UINT8", tensor_content=bytes(1 << 20)).SerializeToString()
    monkeypatch.setattr(window, "MAX_MESSAGE_BYTES", len(data))
    assert len(tfs.read(pack(data)).graph_nodes) == 1
    monkeypatch.setattr(window, "MAX_MESSAGE_BYTES", len(data) - 1)
    with pytest.raises(tfs.Error, match="over 2 GiB, the limit of a protobuf message"):
        tfs.read(pack(data))


def test_a_large_gzip_is_measured_and_then_read(monkeypatch):
    monkeypatch.setattr(window, "_UNPACKED_ON_TRUST", 1 << 18)
    data = constant(dtype="DT_UINT8", tensor_content=random.Random(0).randbytes(1 << 21)).SerializeToString()
    packed = gzip.compress(data[:500_000]) + gzip.compress(data[500_000:])
    with window.open_window(packed) as opened:
        assert opened.rest() == data
    with pytest.raises(tfs.Error, match="gzip stream is cut off"):
        tfs.read(packed[:-100_000])
    monkeypatch.setattr(window, "MAX_MESSAGE_BYTES", len(data) - 1)
    with pytest.raises(tfs.Error, match="over 2 GiB"):
        tfs.read(packed)


@pytest.fixture
def small_limit(monkeypatch):
    """Let a gzip expand freely to 1 MiB in place of 1 GiB."""
    monkeypatch.setattr(window, "_FREE_EXPANSION_BYTES", 1 << 20)
    monkeypatch.setattr(window, "_SEGMENT_BYTES", 1 << 18)


def unpacked(packed):
    """Return how many bytes a window gives, and why it ends."""
    with window.open_window(packed) as opened:
        while block := opened.peek(50_000):
            opened.advance(len(block))
        return opened.offset, opened.failure


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize(
    ("noise", "zeros", "is_read"),
    [(0, 1 << 20, True), (0, (1 << 20) + 1, False), (100_000, 10**7, True), (100_000, 4 * 10**7, False)],
)
def test_a_gzip_is_refused_only_past_both_the_size_and_the_ratio(noise, zeros, is_read):
    """Zeros pack 1,000 to 1, so the last two expand 92 and 290 times."""
    size, failure = unpacked(gzip.compress(random.Random(0).randbytes(noise) + bytes(zeros)))
    if is_read:
        assert (size, failure) == (noise + zeros, None)
    else:
        assert size <= 1 << 20
        assert re.search(PAST_LIMIT, failure)


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize("padding", [b"", bytes(3)])
def test_the_members_of_a_gzip_count_together(padding):
    assert re.search(PAST_LIMIT, unpacked((gzip.compress(bytes(1 << 19)) + padding) * 100)[1])


@pytest.mark.usefixtures("small_limit")
def test_a_dense_gzip_that_is_cut_off_within_the_limit_is_called_cut_off():
    assert unpacked(gzip.compress(bytes(1 << 20))[:-8]) == (1 << 20, "the gzip stream is cut off")


@pytest.mark.usefixtures("small_limit")
def test_a_log_past_the_limit_keeps_its_first_rows_and_has_one_problem(tmp_path):
    path = write(tmp_path / "events.out.tfevents.1.gz", gzip.compress(trace_event(0) + trace_event(1) + bytes(1 << 23)))
    with pytest.warns(tfs.InputWarning, match=PAST_LIMIT):
        db = tfs.read(path)
    assert len(db.nodes) == 2
    assert rows(db, "SELECT path, severity FROM problems") == [(str(path), "damage")]


@pytest.mark.usefixtures("small_limit")
def test_a_log_of_nothing_but_zeros_is_refused_for_the_limit(tmp_path):
    with pytest.raises(tfs.Error, match=f"tfevents.1.gz.*{PAST_LIMIT}"):
        tfs.read(write(tmp_path / "events.out.tfevents.1.gz", gzip.compress(bytes(1 << 23))))


def test_a_command_that_runs_out_of_memory_says_so(tfstats, monkeypatch, tmp_path):
    monkeypatch.setattr(window.Window, "rest", lambda _: pa.allocate_buffer(1 << 60))
    status, _, err = tfstats("summary", write(tmp_path / "graph", constant().SerializeToString()))
    assert status == 2
    assert err.startswith("error: out of memory")
