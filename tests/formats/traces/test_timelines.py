"""A timeline gives the tables of the StepStats that TensorFlow drew it from."""

import gzip
import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, GPU, SHARED, needs_shared, rows, value, write
from xspaces import PROFILES

import tfstats_arrow as tfs

TIMELINE, TRACE = PROFILES / "session.timeline.json", PROFILES / "session.step_stats.pb"
# A trace's duration in microseconds is the difference of two truncated clocks.
OPS = """SELECT device, name, op, ops.start_ns // 1000, device_ns,
                (ops.start_ns + host_ns) // 1000 - ops.start_ns // 1000 FROM ops ORDER BY ALL"""
OUTPUTS = "SELECT name, o.* EXCLUDE (node_id) FROM outputs o JOIN nodes USING (node_id) ORDER BY ALL"
PAIRS = [
    (TIMELINE, TRACE),
    *(
        pytest.param(SHARED / timeline, SHARED / trace, marks=needs_shared)
        for timeline, trace in [
            ("corpus/timelines/two_gpus.json", "corpus/traces/two_gpus.json"),
            ("recorded/mlp_tf115.timeline.json", "recorded/mlp_tf115.run_metadata.pb"),
        ]
    ),
]


def timeline(*tracks):
    """Return a timeline's JSON. Each track is a device string and its rows: name, op, start, duration."""
    events = []
    for pid, (device, drawn) in enumerate(tracks):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{device} Compute"}})
        for name, op, start, dur in drawn:
            events.append({"ph": "X", "pid": pid, "tid": 0, "ts": start, "dur": dur, "args": {"name": name, "op": op}})
    return json.dumps({"traceEvents": events}).encode()


@pytest.mark.parametrize(("drawn", "recorded"), PAIRS, ids=lambda path: path.name)
def test_it_gives_the_ops_and_outputs_of_its_trace(drawn, recorded):
    ours, theirs = tfs.read(drawn), tfs.read(recorded)
    assert len(ours.ops) > 2
    assert rows(ours, OPS) == rows(theirs, OPS)
    kinds = "SELECT kind, is_duplicate, count(*) FROM nodes GROUP BY ALL ORDER BY ALL"
    assert rows(ours, kinds) == rows(theirs, kinds)
    if b"snapshot" in drawn.read_bytes():
        assert rows(ours, OUTPUTS) == rows(theirs, OUTPUTS)


def test_what_it_lacks_is_null_and_its_inputs_are_kept():
    db = tfs.read(TIMELINE)
    lacking = "count(COLUMNS(['op_start_rel_ns', 'op_end_rel_ns', 'scheduled_ns', 'thread_id', 'temp_bytes']))"
    assert rows(db, f"SELECT {lacking} FROM nodes") == [(0, 0, 0, 0, 0)]
    assert value(db, "SELECT label FROM nodes WHERE name = 'squash'") == "squash = Tanh(product)"
    assert rows(db, "SELECT format, encoding FROM sources") == [("timeline", "json")]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(text),
        lambda text: json.dumps(json.loads(text)["traceEvents"][::-1], sort_keys=True),
    ],
    ids=["gzip", "utf-16", "in a string", "a bare list, reversed"],
)
def test_it_can_be_saved_in_other_ways(tmp_path, save):
    db = tfs.read(write(tmp_path / "saved", save(TIMELINE.read_text())))
    assert rows(db, OPS) == rows(tfs.read(TRACE), OPS)


def test_a_name_that_was_cut_on_one_track_still_finds_its_twin():
    data = timeline(
        ("/gpu:0 (T4)/context#0/stream#1:Kernel", [("void ns::f<int>()", "unknown", 100, 30)]),
        ("/device:GPU:0/stream:all", [("void ns", "", 100, 30), ("mm", "MatMul#id=1,device=/job", 200, 50)]),
        (GPU, [("mm", "MatMul", 90, 5)]),
    )
    assert rows(tfs.read(data), "SELECT name, op, host_ns, device_ns FROM ops ORDER BY name") == [
        ("mm", "MatMul", 5000, 50_000),
        ("void ns::f<int>()", None, None, 30_000),
    ]


@pytest.mark.parametrize("start", ["7", None, 1.5, 2**70, float("inf")])
def test_a_bad_event_is_skipped_and_named(start):
    with pytest.warns(tfs.InputWarning, match=r"traceEvents\[2\]"):
        db = tfs.read(timeline((GPU, [("good", "Add", 1, 1), ("bad", "Add", start, 1)])))
    assert value(db, "SELECT name FROM nodes") == "good"


def test_one_that_is_cut_off_says_where(tmp_path):
    with pytest.raises(tfs.Error, match=r"cut\.json: not a whole timeline .*line \d+ column \d+"):
        tfs.read(write(tmp_path / "cut.json", TIMELINE.read_bytes()[:2000]))


def test_joined_timelines_must_agree_on_their_devices():
    events = [e for device in (GPU, "/cpu:0") for e in json.loads(timeline((device, [])))["traceEvents"]]
    with pytest.raises(tfs.Error, match="process 0 is both"):
        tfs.read(json.dumps(events).encode())


def test_decode_prints_the_step_stats(tfstats):
    assert 'node_name: "product"' in tfstats("decode", TIMELINE).out


@pytest.mark.slow
@given(st.data())
@settings(max_examples=150)
def test_any_value_anywhere_gives_tables_or_an_error(data):
    events = json.loads(TIMELINE.read_text())["traceEvents"]
    drawn = sum(event["ph"] == "X" for event in events)
    event = data.draw(st.sampled_from(events))
    owner = data.draw(st.sampled_from([event, event.get("args", event)]))
    junk = st.sampled_from([None, True, -1, 2**63, 0.5, "", "\ud800", "a:b", [], {}, {"tensor_description": "x"}])
    owner[data.draw(st.sampled_from(sorted(owner)))] = data.draw(junk)
    try:
        with warnings.catch_warnings(action="ignore", category=tfs.InputWarning):
            db = tfs.read(json.dumps(events).encode(), kind="timeline")
    except tfs.Error as error:
        assert "not as timeline.py writes" in str(error)
    else:
        assert len(db.nodes) == drawn or len(db.problems)


def test_merged_runs_are_steps_but_the_body_of_a_call_is_none():
    def run(at):
        call = [("f", "PartitionedCall", at, 50), ("_SOURCE", "NoOp", at + 5, 1), ("body", "Add", at + 10, 10)]
        return [("_SOURCE", "NoOp", at, 1), *call]

    launches = [row for at in (1000, 2000) for row in [("_SOURCE", "NoOp", at + 60, 1), ("mm", "MatMul", at + 62, 8)]]
    db = tfs.read(timeline((CPU, run(1000) + run(2000)), (GPU, launches)))
    assert rows(db, "SELECT start_ns // 1000, dur_ns // 1000 FROM steps") == [(1000, 70), (2000, 70)]
    assert rows(db, "SELECT count(*) FROM ops GROUP BY step_id") == [(3,), (3,)]
