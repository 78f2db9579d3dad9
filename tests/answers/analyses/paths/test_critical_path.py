"""The critical path, slack and what-ifs. Times are in microseconds."""

import itertools
import json

import pytest
import xspaces
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, DATA, GPU, SHARED, needs_shared, op, parse, row, rows, step, write

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses.paths import executions

STREAM = "/device:GPU:0/stream:7"
PS, WORKER = (f"/job:{job}/replica:0/task:0/device:CPU:0" for job in ("ps", "worker"))
DIAMOND = step(
    (
        CPU,
        [
            op("d", "Add", 75, 25, "b, c:1"),
            op("c", "Tanh", 10, 40, "a"),
            op("b", "MatMul", 12, 60, "^a"),
            op("a", "Fill", 0, 10),
            op("apart", "Tanh", 0, 90),
        ],
    )
)


def micros(table, *columns):
    return [tuple(r[key] // 1000 if key.endswith("_ns") else r[key] for key in columns) for r in table.to_pylist()]


def path(*sources):
    return micros(tfs.read(*sources).critical_path(), "name", "wait_ns", "dur_ns")


def test_the_path_follows_the_last_input():
    assert path(DIAMOND) == [("a", 0, 10), ("b", 2, 60), ("d", 3, 25)]


def test_slack():
    assert dict(micros(tfs.read(DIAMOND).slack(), "name", "slack_ns")) == {"a": 0, "b": 0, "c": 22, "d": 0, "apart": 10}


def test_what_if_stops_where_another_path_takes_over():
    db, columns = tfs.read(DIAMOND), ("op", "calls", "on_path_ns", "step_ns", "replayed_ns", "best_ns")
    assert micros(db.what_if("MatMul"), *columns) == [("MatMul", 1, 60, 100, 90, 90)]
    assert micros(db.what_if(name="[ab]*"), *columns) == [(None, 3, 70, 100, 73, 70)]  # a, then c, then d
    assert micros(db.what_if("Tanh", speedup=0.5), *columns) == [("Tanh", 2, 0, 100, 180, 180)]
    assert micros(db.what_if(speedup=1.25), "op", "replayed_ns") == [("MatMul", 90), ("Add", 95), ("Fill", 98)]


def test_overlap_counts_once_and_the_rest_of_the_step_is_a_row():
    ran = step((CPU, [op("a", "Fill", 5, 10), op("b", "Neg", 13, 7, "a")]), ("/host:CPU", [row("RunGraph", 0, 30)]))
    assert path(ran) == [("a", 5, 10), ("b", 0, 5), ("(end of step)", 10, 0)]


def test_ops_within_one_microsecond():
    ran = [op("c", "Neg", 4, 2, "b"), op("b", "Neg", 4, 0, "a"), op("a", "Neg", 4, 0, "x"), op("x", "Fill", 0, 4)]
    assert path(step((CPU, ran))) == [("x", 0, 4), ("a", 0, 0), ("b", 0, 0), ("c", 0, 2)]


def test_kernels_stand_in_for_launches_and_copies_join_devices():
    launches = [op("a", "MatMul", 0, 10), op("view", "Reshape", 10, 1, "a"), op("b", "Neg", 11, 50, "view")]
    kernels = [row("a:MatMul", 20, 100), row("a:MatMul", 125, 100), row("b:Neg", 230, 10)]
    copy = row("edge_3_b:MEMCPYDtoH", 245, 30, "MEMCPYDtoH 400 bytes (Device to Pinned)")
    ran = step((GPU, launches), (STREAM, [*kernels, copy]), (CPU, [op("c", "Sum", 280, 5, "b/_7")]))
    assert path(ran) == [("a", 25, 200), ("view", 0, 0), ("b", 5, 10), ("edge_3_b", 5, 30), ("c", 5, 5)]


def test_the_path_and_a_replay_keep_the_order_of_a_stream():
    kernels = [row("a:MatMul", 10, 100), row("b:Neg", 110, 10)]
    db = tfs.read(step((GPU, [op("a", "MatMul", 0, 1), op("b", "Neg", 1, 1)]), (STREAM, kernels)))
    assert micros(db.critical_path(), "name", "wait_ns") == [("a", 10), ("b", 0)]
    assert micros(db.what_if("MatMul"), "step_ns", "replayed_ns", "best_ns") == [(120, 70, 60)]


def test_a_kernel_that_the_path_queues_behind_has_no_slack_and_is_worth_trying():
    launches = [op("a", "MatMul", 0, 1), op("b", "Neg", 1, 1), op("c", "Exp", 2, 1)]
    kernels = [row("a:MatMul", 10, 100), row("b:Neg", 110, 10)]
    db = tfs.read(step((GPU, launches), (STREAM, kernels), ("/device:GPU:0/stream:8", [row("c:Exp", 10, 30)])))
    assert sorted(micros(db.slack(), "name", "slack_ns")) == [("a", 0), ("b", 0), ("c", 80)]
    assert micros(db.what_if(), "op", "replayed_ns") == [("MatMul", 70), ("Neg", 115)]


def test_a_tie_is_broken_alike_beside_other_steps():
    tied = step((CPU, [op("a", "Fill", 0, 10), op("b", "Fill", 1, 9), op("c", "Add", 10, 5, "a, b")]))
    listed_backward = step((CPU, [op("y", "Neg", 0, 1, "x"), op("x", "Fill", 0, 0)]))
    both = tfs.read([tied, listed_backward]).critical_path()["name"].to_pylist()
    assert both == [name for name, _, _ in path(tied) + path(listed_backward)] == ["b", "c", "x", "y"]


def test_a_transfer_between_workers():
    transfer = row("RecvTensor", 0, 50, f"[4B] edge_7_w/read from {PS} to {WORKER}")  # asked for before it is made
    ran = step((PS, [op("w/read", "Identity", 5, 15)]), (WORKER, [transfer, op("m", "Neg", 52, 8, "w/read_S1")]))
    assert path(ran) == [("w/read", 5, 15), ("RecvTensor", 0, 30), ("m", 2, 8)]


def test_clocks_that_disagree_are_reported():
    ran = step((PS, [op("w", "Fill", 500, 10)]), (WORKER, [op("m", "Neg", 0, 8, "w_S1")]))
    with pytest.warns(tfs.InputWarning, match="clocks disagree"):
        assert path(ran) == [("w", 500, 10), ("m", 0, 0)]


def test_a_graph_names_the_sender_where_the_receiver_does_not():
    ends = 'attr { key: "tensor_name" value { s: "t" } }'
    sending = parse(
        "GraphDef", f'node {{ name: "a" op: "Fill" }} node {{ name: "n/_0" op: "_Send" input: "a" {ends} }}'
    )
    receiving = parse("GraphDef", f'node {{ name: "n/_1" op: "_Recv" {ends} }} node {{ name: "b" input: "n/_1" }}')
    ran = step((CPU, [op("a", "Fill", 0, 10)]), (GPU, [op("b", "Neg", 15, 5, "n/_1")]))
    traced = tfs.messages.RunMetadata(step_stats=ran, partition_graphs=[sending, receiving])
    assert path(traced) == [("a", 0, 10), ("b", 5, 5)]


def test_a_loop():
    ran = [op("enter", "Enter", 0, 1), op("out", "Exit", 41, 1, "merge")]
    ran += [op("merge", "Merge", start, 1, "enter, next") for start in (1, 20, 40)]
    for start in (2, 21):
        ran += [op("one", "Const", start, 1), op("body", "Add", start + 1, 15, "merge, one")]
        ran += [op("next", "NextIteration", start + 16, 1, "body")]
    assert path(step((CPU, ran))) == [
        ("enter", 0, 1), ("merge", 0, 1), ("body", 1, 15), ("next", 0, 1), ("merge", 1, 1), ("body", 1, 15),
        ("next", 0, 1), ("merge", 2, 1), ("out", 0, 1),
    ]  # fmt: skip


def test_a_producer_that_runs_ahead_feeds_each_iteration_its_own_result():
    ran = [op("read", "Gather", start, 10) for start in (0, 10, 20)]
    ran += [op("use", "MatMul", start, dur, "read") for start, dur in ((30, 100), (31, 1), (32, 1))]
    assert path(step((CPU, ran))) == [("read", 0, 10), ("use", 20, 100)]


def test_a_call_and_its_body_count_once():
    ran = [op("_SOURCE", "NoOp", 0, 0), op("x", "Fill", 0, 10), op("loop", "While", 10, 60, "x")]
    for start in (12, 40):
        ran += [op("_SOURCE", "NoOp", start, 0), op("x", "_Arg", start + 1, 1), op("m", "MatMul", start + 2, 20, "x")]
    assert path(step((CPU, [*ran, op("y", "Neg", 70, 5, "x, loop")]))) == [
        ("x", 0, 10), ("x", 3, 1), ("m", 0, 20), ("x", 7, 1), ("m", 0, 20), ("loop", 0, 8), ("y", 0, 5),
    ]  # fmt: skip


def test_a_graph_gives_the_control_input_of_a_constant():
    ran = step(
        (
            CPU,
            [op("a", "Fill", 0, 5), op("b", "Neg", 5, 20, "a"), op("k", "Const", 26, 1), op("c", "Add", 27, 3, "a, k")],
        )
    )
    assert path(ran) == [("a", 0, 5), ("c", 22, 3)]
    graph = {"node": [{"name": "b"}, {"name": "k", "op": "Const", "input": ["^b"]}]}
    traced = tfs.messages.RunMetadata(step_stats=ran, partition_graphs=[graph])
    assert path(traced) == [("a", 0, 5), ("b", 0, 20), ("k", 1, 1), ("c", 0, 3)]


def test_a_profile_takes_its_edges_from_the_graph_through_nodes_without_rows():
    inputs = {"merge": ["x", "next"], "m": ["merge"], "next": ["m"], "x": [], "out": ["merge"], "y": ["out"]}
    graph = tfs.messages.GraphDef(node=[{"name": name, "op": "Op", "input": feeds} for name, feeds in inputs.items()])
    events = [xspaces.ev(f"{name}:Op", start, 8) for name, start in (("x", 0), ("m", 10), ("m", 20), ("y", 30))]
    assert path(xspaces.space(xspaces.host(main=events)), graph) == [("x", 0, 8), ("m", 2, 8), ("m", 2, 8), ("y", 2, 8)]


def test_a_recorded_profile():
    found = tfs.read(DATA / "profiles/function").critical_path()
    names = ("layer/product", "layer/squash", "(end of step)")
    assert micros(found, "step", "name") == [(number, name) for number in range(3) for name in names]


def test_a_timeline_gives_the_path_of_its_trace():
    drawn, traced = (path(DATA / f"profiles/session.{form}") for form in ("timeline.json", "step_stats.pb"))
    assert [name for name, *_ in drawn] == [name for name, *_ in traced]
    assert "product" in [name for name, *_ in drawn]


@pytest.mark.parametrize(
    ("file", "advice"),
    [("traces/tf2_function.run_metadata.pb", "experimental.Profile"), ("profiles/keras.xplane.pb", "profile_batch=(1")],
)
def test_missing_facts_name_the_capture_option(file, advice, tfstats):
    status, _, err = tfstats("critical-path", DATA / file)
    assert status == 2
    assert advice in err


def test_a_step_without_edges_is_left_out_with_a_warning():
    with pytest.warns(tfs.InputWarning, match="1 of 2 steps are left out"):
        assert path(step((CPU, [row("a")])), DIAMOND) == path(DIAMOND)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": 9}, "no traced step with step 9"),
        ({"op": "Conv2D"}, "has the op 'Conv2D'"),
        ({"speedup": 0}, "speedup"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(tfs.Error, match=message):
        tfs.read(DIAMOND).what_if(**arguments)


@pytest.mark.slow
def test_many_runs_in_batches_and_from_a_dataset(tmp_path, monkeypatch):
    db = tfs.read(DATA / "logs")
    whole = db.critical_path().to_pylist()
    assert db.critical_path(run="cnn_regressed", step=7).to_pylist() == [
        r for r in whole if (r["run"], r["step"]) == ("cnn_regressed", 7)
    ]
    totals = db.critical_path().group_by("step_id").aggregate([("dur_ns", "sum"), ("wait_ns", "sum")]).to_pylist()
    assert {r["step_id"]: r["dur_ns_sum"] + r["wait_ns_sum"] for r in totals} == dict(
        rows(db, "SELECT step_id, dur_ns FROM steps")
    )
    db.to_parquet(tmp_path)
    monkeypatch.setattr(executions, "_BATCH_ROWS", 1200)
    assert tfs.read(tmp_path).critical_path().to_pylist() == whole


def test_another_steps_node_that_is_named_like_a_recv_hides_no_edge():
    across = step((CPU, [op("x", "Fill", 0, 10)]), (GPU, [op("y", "Neg", 15, 5, "x/_1")]))
    assert path(across, step((CPU, [op("x/_1", "Fill", 0, 1)]))) == [("x", 0, 10), ("y", 5, 5), ("x/_1", 0, 1)]


@pytest.mark.parametrize("question", ["critical_path", "slack", "what_if", "cost_path"])
def test_integers_reach_pandas_as_integers(question):
    answer = getattr(tfs.read(DATA / "traces/mlp_tf2.run_metadata.pb"), question)()
    assert answer.to_pandas().step.dtype == "Int64"


def test_the_command(tfstats, tmp_path):
    file = write(tmp_path / "step.pb", DIAMOND.SerializeToString())
    listed = json.loads(tfstats("critical-path", file, "--format", "json").out)
    assert [(r["name"], r["dur_ns"]) for r in listed] == [("a", 10_000), ("b", 60_000), ("d", 25_000)]
    assert "95.0 us of work and 5.00 us of waits" in tfstats("critical-path", file).out
    assert "22.0 us" in tfstats("critical-path", file, "--show", "slack").out
    assert "90.0 us" in tfstats("critical-path", file, "--op", "MatMul", "--speedup", "4").out
    assert tfstats("critical-path", file, "--op", "MatMul", "--show", "slack").status == 2


_NODES = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9), st.sets(st.integers(0, 9))), min_size=1, max_size=10)


def run_in_order(nodes, delays=None):
    """Return the rows of these nodes, and when the last one ends. Each node is a wait, a duration and its inputs."""
    ends, ran = [], []
    for index, (wait, dur, inputs) in enumerate(nodes):
        inputs = [other for other in inputs if other < index]
        start = max((ends[other] for other in inputs), default=0) + wait
        ends.append(start + dur + (delays or {}).get(index, 0))
        ran.append(op(str(index), f"Op{index % 2}", start, dur, ", ".join(map(str, inputs))))
    return [op("_SOURCE", "NoOp", 0, 0), *reversed(ran)], max(ends)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(_NODES, min_size=1, max_size=5))
def test_slack_and_what_if_agree_with_running_the_graph_again(graphs):
    db = tfs.read([step((CPU, run_in_order(nodes)[0])) for nodes in graphs])
    for step_id, name, slack in micros(db.slack(), "step_id", "name", "slack_ns"):
        ends = [run_in_order(graphs[step_id], {int(name): delay})[1] for delay in (0, slack, slack + 1)]
        assert ends == [ends[0], ends[0], ends[0] + 1]
    for step_id, replayed, best in micros(db.what_if("Op0", speedup=0.5), "step_id", "replayed_ns", "best_ns"):
        slower = [(wait, dur * (2 - i % 2), inputs) for i, (wait, dur, inputs) in enumerate(graphs[step_id])]
        assert (replayed, best) == (run_in_order(slower)[1], run_in_order([(0, *node[1:]) for node in slower])[1])


_NAMES = st.sampled_from(["a", "b", "c", "a/_1", "_SOURCE"])
_OPS = st.sampled_from(["Neg", "Const", "While"])
_ROWS = st.lists(st.builds(op, _NAMES, _OPS, st.integers(0, 20), st.integers(0, 20), _NAMES), max_size=8)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tfstats_arrow.InputWarning")
@settings(max_examples=25)
@given(st.lists(st.tuples(_ROWS, _ROWS, _ROWS), min_size=1, max_size=4))
def test_any_path_adds_up_to_its_step(tracks):
    first = op("first", "Fill", 0, 1)
    db = tfs.read([step((CPU, [first, *cpu]), (GPU, gpu), (STREAM, stream)) for cpu, gpu, stream in tracks])
    found = db.critical_path().to_pylist()
    for step_id, now, dur_ns in rows(db, "SELECT step_id, start_ns, dur_ns FROM steps"):
        end = now + dur_ns
        for r in (r for r in found if r["step_id"] == step_id):
            assert min(r["wait_ns"], r["dur_ns"]) >= 0
            assert now <= r["start_ns"] <= now + r["wait_ns"]
            now += r["wait_ns"] + r["dur_ns"]
        assert now == end
    slack = {r["node_id"]: r["slack_ns"] for r in db.slack().to_pylist()}
    assert min(slack.values()) == 0 == max(slack.get(r["node_id"], 0) for r in found)
    assert all(r["best_ns"] <= r["replayed_ns"] == r["step_ns"] for r in db.what_if(speedup=1).to_pylist())


@pytest.mark.slow
@needs_shared
def test_three_products_on_two_gpus():
    found = tfs.read(SHARED / "corpus/traces/two_gpus.json").critical_path()
    assert [kind for (kind,) in micros(found, "kind")] == ["op", *["copy", "launch"] * 3, "copy", "op"]
    assert ("GPU:0", "MatMul", 1_247_313) in micros(found, "device", "name", "dur_ns")


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("file", ["resnet50_train", "rnn_while_tf2", "known/loop"])
def test_each_step_of_a_recorded_path_is_an_edge_of_its_graph_or_a_wait_for_a_thread(file):
    db = tfs.read(SHARED / f"recorded/{file}.run_metadata.pb")
    found = db.critical_path().to_pylist()
    edges = set(rows(db, "SELECT src_name, name FROM graph_edges JOIN graph_nodes ON graph_node_id = dst_id"))
    scheduled = dict(rows(db, "SELECT node_id, scheduled_ns FROM nodes"))
    queued = [(a, b) for a, b in itertools.pairwise(found) if (a["name"], b["name"]) not in edges]
    assert len(found) - len(queued) > 50
    # The executor's own note of when each op was ready plays no part in finding the path.
    assert sum(scheduled[b["node_id"]] < a["start_ns"] + a["dur_ns"] for a, b in queued) >= 0.9 * len(queued)
