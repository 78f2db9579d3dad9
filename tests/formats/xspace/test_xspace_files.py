"""Real profiles, held against the protobuf runtime and XProf; and generated ones, against the definitions."""

import sys
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SHARED, needs_shared, rows, value, write
from xspaces import PROFILES, ev, host, plane, read, space

import tfstats_arrow as tfs
from tfstats_arrow.formats import TABLES

pytestmark = pytest.mark.slow

GPU, TPU = (SHARED / f"corpus/profiles/{name}.xplane.pb" for name in ("gpu", "tpu"))
FILES = [*sorted(PROFILES.rglob("*.xplane.pb")), *(pytest.param(path, marks=needs_shared) for path in (GPU, TPU))]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_event_and_stat_is_as_the_runtime_reads_it(path):
    planes = tfs.messages.XSpace.FromString(path.read_bytes()).planes
    events, stats = [], []
    for each in planes:
        for line in each.lines:
            for event in line.events:
                for stat in event.stats:
                    field = stat.WhichOneof("value")
                    found = getattr(stat, field)
                    found = each.stat_metadata[found].name if field == "ref_value" else found
                    found = found - 2**64 if field == "uint64_value" and found >> 63 else found
                    stats.append((len(events), each.stat_metadata[stat.metadata_id].name, found))
                events.append((each.event_metadata[event.metadata_id].name, line.id, event.duration_ps // 1000))
    db = tfs.read(path)
    assert rows(db, "SELECT raw_name, thread_id, dur_ns FROM nodes ORDER BY node_id") == events
    ours = rows(db, "FROM node_stats")
    assert [(node, key, next((v for v in values if v is not None), "")) for node, key, *values in ours] == stats


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_both_decoders_and_a_dataset_agree(path, monkeypatch, tmp_path):
    native, dataset = tfs.read(path), tfs.export(path, tmp_path / "out")
    monkeypatch.setitem(sys.modules, "tfstats_arrow.decode.native", None)
    python = tfs.read(path)
    for name in TABLES:
        query = f"FROM {name} ORDER BY ALL"
        assert rows(native, query) == rows(python, query) == rows(dataset, query), name


def test_a_log_folder_is_one_run_with_the_graphs_names():
    db = tfs.read(PROFILES / "function")
    assert rows(db, "SELECT DISTINCT run FROM sources") == [("function",)]
    assert rows(db, "SELECT step, name, op FROM ops ORDER BY start_ns") == [
        *((step, *node) for step in range(3) for node in (("layer/product", "MatMul"), ("layer/squash", "Tanh"))),
        (None, "Sqrt", "Sqrt"),
    ]
    assert value(db, "SELECT count(*) FROM op_graph_nodes WHERE graph_op = op") == 6


@needs_shared
def test_every_op_of_a_profiled_log_finds_its_node():
    db = tfs.read(SHARED / "recorded/logs/tf2_profiled")
    assert rows(db, "SELECT graph_op = op, count(*) FROM op_graph_nodes GROUP BY ALL") == [(True, 125)]


def test_keras_has_five_products_in_each_batch():
    query = "SELECT tag, count(*) FROM ops WHERE op LIKE '%MatMul' GROUP BY step_id, tag"
    assert rows(tfs.read(PROFILES / "keras.xplane.pb"), query) == [("Profiled batch", 5)] * 3


def test_jax_has_its_compiled_op_in_each_step():
    found = rows(tfs.read(PROFILES / "jax.xplane.pb"), "SELECT step, device, op FROM ops ORDER BY step")
    assert found == [(step, "CPU:0", "ynn_fusion") for step in range(3)]


def test_the_summary_leaves_what_is_outside_out_of_the_steps(tfstats, tmp_path):
    events = [ev("train", 0, 10, step_num=0), ev("a:MatMul", 1, 3), ev("b:Add", 500, 1), ev("Compile", 600, 700)]
    status, out, _ = tfstats("summary", "--full", write(tmp_path / "p", space(host(main=events)).SerializeToString()))
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert status == 0
    assert lines[lines.index("Runs") + 3].endswith("1 1 10.0 us 10.0 us 10.0 us")
    assert "Compile 1 700 us" in lines
    assert "25.0% of the ops' time lies outside every step" in out


def test_the_summary_doubts_steps_that_hold_little_of_the_work(tfstats, tmp_path):
    threads = host(main=[ev("train", 0, 1, step_num=0)], pool=[ev("a:Add", 5, 90), ev("ParallelFor", 6, 80)])
    out = tfstats("summary", write(tmp_path / "p", space(threads).SerializeToString())).out
    assert "does not wait for its results" in " ".join(out.split())
    assert "ParallelFor" not in out  # it is part of the op


def test_the_summary_says_how_to_mark_steps(tfstats, tmp_path):
    path = write(tmp_path / "p", space(host(main=[ev("a:Add", 0, 1)])).SerializeToString())
    assert "marks no steps" in tfstats("summary", path).out


@needs_shared
def test_kernel_time_is_xprofs():
    """The totals of XProf 2.24's kernel_stats, by kernel name."""
    query = "SELECT sum(dur_ns) FROM nodes WHERE kind = 'kernel' GROUP BY kernel ORDER BY 1"
    totals = [6144, 9216, 9216, 15360, 20480, 1129467, 2397169, 5211137, 5476320, 7507930, 7908309]
    assert [total for (total,) in rows(tfs.read(GPU), query)] == totals


@needs_shared
def test_time_by_op_is_that_of_the_line_that_tensorflow_derived():
    db = tfs.read(GPU)
    ours = rows(db, "SELECT device, name || ':' || op, sum(device_ns) FROM ops WHERE device_ns > 0 GROUP BY ALL")
    theirs = """SELECT n.device, raw_name, sum(dur_ns) FROM nodes n JOIN devices USING (device_id)
                WHERE track LIKE '%/TensorFlow Ops' GROUP BY ALL"""
    assert len(ours) == 1330
    assert sorted(ours) == sorted(rows(db, theirs))


def test_a_profile_of_1_2_million_events_has_that_many_rows():
    threads = host(main=[ev("a:Add", n, 1) for n in range(1000)])
    threads.lines.extend([threads.lines[0]] * 1199)
    db = read(threads)
    assert rows(db, "SELECT count(DISTINCT node_id), sum(dur_ns) FROM ops") == [(1_200_000, 1_200_000_000)]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=12))
@settings(max_examples=150)
def test_parents_and_self_times_follow_their_definition(spans):
    def rank(index):
        return spans[index][0], -spans[index][1], index

    def parent_of(inner):
        holders = [
            i for i, span in enumerate(spans) if span[1] and rank(i) < rank(inner) and sum(span) >= sum(spans[inner])
        ]
        return max(holders, key=rank, default=None)

    parents = [parent_of(index) for index in range(len(spans))]
    own = [set(range(start, start + dur)) for start, dur in spans]
    for (start, dur), parent in zip(spans, parents, strict=True):
        if parent is not None:
            own[parent] -= set(range(start, start + dur))
    nodes = read(host(main=[ev("e", *span) for span in spans])).nodes
    assert nodes["parent_id"].to_pylist() == parents
    assert nodes["self_ns"].to_pylist() == [1000 * len(micros) for micros in own]


NUMBERS = st.integers(0, 3) | st.sampled_from([-1, 2**62 - 1, 2**63 - 1, -(2**63)])
NUMBER_KEYS = (
    "step_num group_id _p _c id correlation_id addr allocation_bytes data_type index_on_host program_id is_func"
)
TEXT_KEYS = "tf_op annotation hlo_op shape memcpy_details allocator_name region_type hlo_module name eager_op"
TEXTS = st.sampled_from(["", "a:Add", ":", "(float[1];x[)", "size:9", "GPU_0_bfc", "output", "[?]"])
STATS = st.dictionaries(st.sampled_from(NUMBER_KEYS.split()), NUMBERS, max_size=6).flatmap(
    lambda numbers: st.dictionaries(st.sampled_from(TEXT_KEYS.split()), TEXTS, max_size=4).map(numbers.__or__)
)
NAMES = st.sampled_from(
    ["", "a:Add", "FunctionRun", "MemoryAllocation", "MemoryDeallocation", "Memcpy", "7", "f(1)", "EagerKernelExecute"]
)
LINES = st.dictionaries(
    st.sampled_from(["", "Stream #1", "Steps", "XLA Ops", "XLA Modules"]),
    st.lists(st.tuples(NAMES, NUMBERS, NUMBERS, STATS), max_size=5),
    max_size=3,
)


@given(LINES, LINES, NUMBERS, NUMBERS)
@settings(max_examples=200)
def test_any_profile_keeps_its_events_and_wraps_no_time(threads, streams, began, stamp):
    built = space(plane("/host:CPU", threads), plane("/device:GPU:0", streams), began=began)
    for line in built.planes[1].lines:
        line.timestamp_ns = stamp
    with warnings.catch_warnings(action="ignore", category=tfs.InputWarning):
        db = tfs.read(built)
    for name in TABLES:
        getattr(db, name).validate(full=True)
    nodes = db.nodes.to_pylist()
    assert len(nodes) == sum(map(len, [*threads.values(), *streams.values()]))
    assert {node["step_id"] for node in nodes} == set(db.steps["step_id"].to_pylist())
    assert all(0 <= node["self_ns"] <= node["dur_ns"] for node in nodes if node["dur_ns"] is not None)
    assert all(dur is None or dur >= 0 for dur in db.steps["dur_ns"].to_pylist())


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 255)), min_size=1, max_size=3))
@settings(max_examples=150)
def test_changed_bytes_give_tables_or_an_error(changes):
    data = bytearray((PROFILES / "jax.xplane.pb").read_bytes())
    for place, byte in changes:
        data[place] = byte
    try:
        with warnings.catch_warnings(action="ignore", category=tfs.InputWarning):
            db = tfs.read(data, kind="xspace")
    except tfs.Error as error:
        assert "not a whole XSpace" in str(error)
    else:
        db.nodes.validate(full=True)
        assert value(db, "SELECT count(*) FROM nodes ANTI JOIN devices USING (device_id)") == 0


def test_a_summary_does_not_miss_timings_that_a_profile_has(tfstats):
    assert "op was timed" in tfstats("summary", *(PROFILES / "function").glob("*tfevents*")).out
    assert "op was timed" not in tfstats("summary", PROFILES / "function").out
