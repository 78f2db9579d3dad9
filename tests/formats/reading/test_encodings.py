"""One message, saved in every way, and files that are something else."""

import gzip
import json
import pickle
import shutil
import warnings

import pytest
from google.protobuf import json_format, text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, DATA, SHARED, needs_shared, record, rows, step, value, write
from wire_strategies import damaged, encodings

import tfstats_arrow as tfs
from tfstats_arrow.formats import TABLES

BINARY = (DATA / "traces/mlp_tf2.run_metadata.pb").read_bytes()
TRACE = tfs.messages.RunMetadata.FromString(BINARY)
to_text, to_json = text_format.MessageToString, json_format.MessageToJson
FORMS = {
    "binary": lambda m: m.SerializeToString(),
    "gzip": lambda m: gzip.compress(m.SerializeToString()),
    "text": lambda m: to_text(m).encode(),
    "gzipped text": lambda m: gzip.compress(to_text(m).encode()),
    "one line": lambda m: to_text(m, as_one_line=True).encode(),
    "angle brackets": lambda m: to_text(m, pointy_brackets=True).encode(),
    "comments and CRLF": lambda m: f"# op: it's a trace\n\n{to_text(m)}".replace("\n", "\r\n").encode(),
    "comments and CR": lambda m: f"# a\n{to_text(m)}".replace("}\n", "} # end\n").replace("\n", "\r").encode(),
    "enums as numbers": lambda m: to_text(m).replace("DT_FLOAT\n", "1\n").encode(),
    "PowerShell redirect": lambda m: to_text(m).replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda m: f"\ufeff{to_text(m)}".encode("utf-16-be"),
    "JSON with a mark and CRLF": lambda m: to_json(m).replace("\n", "\r\n").encode("utf-8-sig"),
    "JSON on one line": lambda m: to_json(m, indent=None).encode(),
    "byte-order mark": lambda m: to_text(m).encode("utf-8-sig"),
    "UTF-16": lambda m: to_text(m).encode("utf-16"),
    "JSON": lambda m: to_json(m).encode(),
    "snake case": lambda m: to_json(m, preserving_proto_field_name=True, use_integers_for_enums=True).encode(),
    "JSON in a string": lambda m: json.dumps(to_json(m)).encode(),
    "UTF-16 JSON": lambda m: to_json(m).encode("utf-16"),
}
STEP_TABLES = ["devices", "nodes", "outputs", "allocations", "allocation_records"]
COST_TABLES = ["cost_edges", "cost_outputs"]


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("message", "kind", "tables"),
    [
        (TRACE, "run_metadata", STEP_TABLES + COST_TABLES),
        (TRACE.step_stats, "step_stats", STEP_TABLES),
        (TRACE.cost_graph, "cost_graph", COST_TABLES),
    ],
    ids=["RunMetadata", "StepStats", "CostGraphDef"],
)
def test_every_form_gives_the_same_tables_without_an_extension(tmp_path, form, message, kind, tables):
    db, expected = tfs.read(write(tmp_path / "file", FORMS[form](message)), run="memory"), tfs.read(TRACE)
    assert value(db, "SELECT format FROM sources") == kind
    for name in tables:
        assert getattr(db, name).to_pylist() == getattr(expected, name).to_pylist() != []


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_graph(form):
    graph = tfs.messages.GraphDef.FromString((DATA / "graphs/functions.graph_def.pb").read_bytes())
    db, expected = tfs.read(FORMS[form](graph)), tfs.read(graph)
    for query in ("FROM graph_nodes", "FROM graph_edges", "FROM graph_attrs ORDER BY graph_node_id, key"):
        assert rows(db, query) == rows(expected, query) != []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["with space", 'it\'s "quoted"', "[0]", "run{1}*?", "é 字", "100%s"])
def test_any_path(tmp_path, name):
    trace = write(tmp_path / name / f"{name}.pbtxt", FORMS["text"](TRACE))
    shutil.copytree(DATA / "checkpoints/v2_sharded", trace.parent, dirs_exist_ok=True)
    for path in (trace, trace.parent):
        assert rows(tfs.read(path), "SELECT run, count(*) FROM nodes GROUP BY run") == [(name, 31)]
    for path in (trace.parent, trace.parent / "checkpoint", trace.parent / "model.ckpt"):
        assert rows(tfs.read(path), "SELECT DISTINCT run, content_hash IS NULL FROM tensor_stats") == [(name, False)]


@pytest.mark.parametrize(
    "mangle",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.decode("latin-1").encode(),
        lambda data: data.decode(errors="replace").encode(),
        lambda data: data.decode("cp437").replace("\n", "\r\n").encode("utf-16"),
        lambda data: repr(data).encode(),
        lambda data: repr(data).encode("utf-16"),
    ],
)
@pytest.mark.parametrize(
    "pattern",
    ["traces/mlp_tf2.*.pb", "logs/cnn_baseline/*", "profiles/keras.xplane.pb", "checkpoints/v[12]_*dtypes/model*[tx]"],
)
def test_binary_that_was_taken_for_text(tmp_path, pattern, mangle):
    paths = list(DATA.glob(pattern))
    assert paths
    for path in paths:
        with pytest.raises(tfs.Error, match=r"saved as text.*'wb'"):
            tfs.read(write(tmp_path / path.name, mangle(path.read_bytes())))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_state_file_that_was_edited(tmp_path, encoding):
    folder = shutil.copytree(DATA / "checkpoints/training", tmp_path / "run")
    state = write(folder / "checkpoint", '# rolled back\r\nmodel_checkpoint_path: "ckpt-200"\r\n'.encode(encoding))
    assert value(tfs.read(state), "SELECT step FROM checkpoints") == 200


def test_a_sound_message_that_is_valid_unicode():
    data = tfs.messages.GraphDef(node=[{"name": name, "op": "NoOp"} for name in "éèê"]).SerializeToString()
    assert "é" in data.decode()
    assert tfs.read(data).graph_nodes["name"].to_pylist() == list("éèê")


def test_a_query_plan_is_drawn_in_lines(tfstats):
    out = tfstats("sql", "EXPLAIN FROM ops", DATA / "traces/mlp_tf2.run_metadata.pb").out
    assert "\\n" not in out
    assert len(out.splitlines()) > 10


def test_the_name_does_not_give_the_kind(tmp_path):
    db = tfs.read(write(tmp_path / "cost_graph.pbtxt", TRACE.step_stats.SerializeToString()))
    assert rows(db, "SELECT format, encoding FROM sources") == [("step_stats", "binary")]


def test_the_name_breaks_a_tie_and_kind_overrides(tmp_path):
    either = b"\x0a\x03\x0a\x01a"  # a device named "a", or a cost node
    assert len(tfs.read(write(tmp_path / "a.step_stats.pb", either)).devices) == 1
    assert len(tfs.read(write(tmp_path / "a.cost.pb", either)).cost_nodes) == 1
    assert len(tfs.read(tmp_path / "a.cost.pb", kind="StepStats").devices) == 1
    with pytest.raises(tfs.Error, match="the kinds are events, run_metadata"):
        tfs.read(either, kind="nonsense")


@pytest.mark.parametrize(
    "content",
    [
        """step_stats { dev_stats { device: "/cpu:0" node_stats { node_name: "host_persistent_memory_size"
             memory_stats { host_temp_memory_size: 1 host_persistent_memory_size: 2
                            host_persistent_tensor_alloc_ids: 3 } } } }
           cost_graph { node { name: "a" host_temp_memory_size: 4 host_persistent_memory_size: 5 } }""",
        """{"stepStats": {"devStats": [{"device": "/cpu:0", "nodeStats": [{"nodeName": "host_persistent_memory_size",
              "memoryStats": {"hostTempMemorySize": "1", "hostPersistentMemorySize": "2",
                              "host_persistent_tensor_alloc_ids": ["3"]}}]}]},
            "costGraph": {"node": [{"name": "a", "hostTempMemorySize": 4, "hostPersistentMemorySize": 5}]}}""",
    ],
)
def test_retired_field_names_keep_their_values(content):
    db = tfs.read(content.encode())
    assert rows(db, "SELECT name, temp_bytes, persistent_bytes, persistent_allocation_ids FROM nodes") == [
        ("host_persistent_memory_size", 1, 2, [3])
    ]
    assert rows(db, "SELECT host_temp_bytes, persistent_bytes FROM cost_nodes") == [(4, 5)]


@pytest.mark.parametrize("content", [b'node [{name: "a" op: "NoOp"}]', b'{"version": 1, "node": [{"op": "NoOp"}]}'])
def test_a_graph_that_opens_unusually(content):
    assert value(tfs.read(content), "SELECT op FROM graph_nodes") == "NoOp"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"Epoch 1/5\n{to_text(TRACE)}", r"\(text\): line 1, column"),
        (f"```json\n{to_json(TRACE)}\n```", r"\(json\): .*line 1 column 1"),
    ],
    ids=["a line of a log", "a code fence"],
)
def test_with_a_kind_text_that_opens_badly_is_refused_by_its_line(content, cause):
    with pytest.raises(tfs.Error, match=cause):
        tfs.read(content.encode(), kind="run_metadata")


def test_with_a_kind_binary_that_is_printable_stays_binary():
    data = step((CPU, [])).SerializeToString()
    assert data.decode().replace("\n", "").isprintable()
    assert value(tfs.read(data, kind="step_stats"), "SELECT encoding FROM sources") == "binary"


def test_unknown_fields_are_reported():
    with pytest.warns(tfs.InputWarning, match="all_end_rel_micro"):
        db = tfs.read(b'dev_stats { device: "/cpu:0" node_stats { node_name: "a" all_end_rel_micro: 3 } }')
    assert len(db.nodes) == 1
    db = tfs.read(TRACE.step_stats.SerializeToString() + b"\xf8\x07\x2a")
    assert (len(db.nodes), value(db, "SELECT kind FROM problems")) == (31, "unknown_fields")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (gzip.compress(b""), "empty"),
        (BINARY[:3000], "at byte 0: not a whole RunMetadata.*cut off"),
        (BINARY[:-10], "not a whole RunMetadata.*cut off"),
        (TRACE.step_stats.SerializeToString()[:-1], "not a whole StepStats.*cut off"),
        (gzip.compress(BINARY)[:-200], "gzip stream is cut off"),
        (b'dev_stats {\n  device: "/cpu:0"\n  node_stats {', "line 3, column"),
        (b"dev_stats {\n  device: 5 }", "line 2, column 11"),
        (b'{"devStats": [{"device": "/cpu:0"', "line 1 column 34"),
        (b'{"devStats": [{"nodeStats": [{"threadId": "x"}]}]}', "devStats: nodeStats: threadId: invalid"),
        (b'{"devStats": [], "devStats": []}', "repeated"),
        (b'dev_stats { device: "caf\xe9" }', "at byte 24.*not UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (repr(BINARY).encode(), "saved as text"),
        (pickle.dumps(BINARY), "pickle"),
        (record(b"\x0a\x00"), "TFRecord file of something other than events"),
        (b"Dear diary,\n", "text of no kind"),
        (b'{"name": "package"}', "JSON of no kind"),
        (bytes(range(256)), "binary data of no kind"),
        (bytes(1000), "binary data of no kind"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    with pytest.raises(tfs.Error, match=f"input.pb: .*{cause}"):
        tfs.read(write(tmp_path / "input.pb", content))


@pytest.mark.slow
@pytest.mark.parametrize("source", [DATA / "traces/tf2_function.run_metadata.pb", step((CPU, [])).SerializeToString()])
def test_a_trace_without_timings_points_to_the_profile(tfstats, tmp_path, source):
    status, out, _ = tfstats("summary", write(tmp_path / "trace", source) if isinstance(source, bytes) else source)
    assert status == 0
    assert "no timings" in " ".join(out.split())
    assert ".xplane.pb" in out


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.one_of(damaged(st.just(FORMS[form](TRACE.step_stats))) for form in ("binary", "gzip", "text", "JSON"))
    | damaged(st.just(BINARY))
    | encodings(TRACE.step_stats.DESCRIPTOR)
    | encodings(TRACE.cost_graph.DESCRIPTOR),
    st.sampled_from([None, "step_stats", "cost_graph"]),
)
def test_any_input_gives_sound_tables_or_an_error(data, kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tfs.InputWarning)
        try:
            db = tfs.read(data, kind=kind)
        except tfs.Error as error:
            assert str(error).startswith("<bytes 1>: ")
            return
        for name in TABLES:
            getattr(db, name).validate(full=True)
    assert all(0 <= (dur or 0) <= 366 * 86_400 * 10**9 for dur in db.steps["dur_ns"].to_pylist())


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("name", "what"), [("lfs_pointer.pb", "Git LFS"), ("tfprof_profile_0", "tfprof")])
def test_real_files_that_are_refused(name, what):
    with pytest.raises(tfs.Error, match=what):
        tfs.read(SHARED / "corpus/refused" / name)
