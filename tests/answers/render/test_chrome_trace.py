"""`tfstats timeline`. The file beside this one is what timeline.py drew from data/traces/mlp_tf2.run_metadata.pb."""

import gzip
import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import xspaces
from hypothesis import given
from hypothesis import strategies as st
from support import CPU, DATA, EPOCH_US, GPU, SHARED, needs_shared, op, row, step, trace_event, value, write, write_log
from xspaces import ev

import tfstats_arrow as tfs
from tfstats_arrow.answers.render.chrome_trace import events, selection
from tfstats_arrow.answers.render.chrome_trace.events import lanes

MLP = DATA / "traces/mlp_tf2.run_metadata.pb"
THEIRS = json.loads(gzip.decompress(Path(__file__).with_name("mlp_tf2.timeline.json.gz").read_bytes()))["traceEvents"]


@pytest.fixture
def draw(tfstats, tmp_path):
    def run(source, *flags):
        path = source if isinstance(source, Path) else write(tmp_path / "input", source.SerializeToString())
        status, out, err = tfstats("timeline", path, "-o", tmp_path / "trace.json", *flags)
        assert (status, out) == (0, ""), err
        return json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    return run


def of(trace, phase):
    return [event for event in trace if event["ph"] == phase]


def arrows(trace):
    """Return the arrows as Perfetto ties them: each end to the bar that began last on its lane."""
    ends = defaultdict(list)
    for end in sorted(of(trace, "s") + of(trace, "f"), key=lambda end: end["ts"]):
        bars = [bar for bar in of(trace, "X") if bar["tid"] == end["tid"] and bar["ts"] <= end["ts"]]
        ends[end["id"]].append(max(bars, key=lambda bar: bar["ts"])["args"]["name"])
    return sorted(map(tuple, ends.values()))


def counter(trace):
    return [(point["ts"] - EPOCH_US, point["args"]["bytes"]) for point in of(trace, "C")]


def allocating(name, start_us, dur_us, *records):
    listed = [{"alloc_micros": EPOCH_US + time, "alloc_bytes": size} for time, size in records]
    return op(name, "Add", start_us, dur_us, memory=[{"allocator_name": "cpu", "allocation_records": listed}])


def test_the_bars_are_those_of_timeline_py(draw):
    def bars(trace):
        return {bar["args"]["name"]: (bar["name"], bar["ts"], bar["dur"], bar["args"]) for bar in of(trace, "X")}

    ours = draw(MLP)
    assert sorted(bar["args"].pop("node_id") for bar in of(ours, "X")) == list(range(31))
    assert bars(ours) == bars(THEIRS)


def test_the_arrows_are_the_inputs_that_timeline_py_lists(draw):
    args = {bar["args"]["name"]: bar["args"] for bar in of(THEIRS, "X")}
    inputs = {(text, name) for name, listed in args.items() for key, text in listed.items() if key.startswith("input")}
    assert arrows(draw(MLP)) == sorted({(text.lstrip("^").partition(":")[0], name) for text, name in inputs})
    assert not arrows(draw(MLP, "--no-flows"))


def test_a_kernel_is_drawn_once_with_an_arrow_from_its_launch(draw):
    kernels = [row("conv:Conv2D", 20, 100), row("conv:Conv2D", 120, 100)]
    streams = [(f"/device:GPU:0/stream:{name}", kernels) for name in ("7", "all")]
    trace = draw(step((GPU, [op("conv", "Conv2D", 0, 10)]), *streams))
    lane = {event["tid"]: event["args"]["name"] for event in of(trace, "M") if "tid" in event}
    assert sorted((bar["ts"] - EPOCH_US, bar["cat"], lane[bar["tid"]]) for bar in of(trace, "X")) == [
        (0, "launch", "executor"), (20, "kernel", streams[0][0]), (120, "kernel", streams[0][0]),
    ]  # fmt: skip
    assert [end["ts"] - EPOCH_US for end in of(trace, "s") + of(trace, "f")] == [0, 0, 20, 120]


def test_an_arrow_leads_into_a_call_and_none_out_of_its_body(draw):
    found = arrows(draw(DATA / "traces/edge_cases_tf2.run_metadata.pb"))
    assert [pair for pair in found if pair[1].startswith("call_")] == [("big", "call_1"), ("call_1", "call_2")]


def test_each_step_has_a_bar_and_its_own_arrows(draw, tmp_path):
    chains = [step((CPU, [op("a", "Abs", at, 2), op("b", "Neg", at + 5, 3, "a")])) for at in (0, 100)]
    trace = draw(write(tmp_path / "log", *map(trace_event, (3, 4), chains)))
    assert [(event["name"], event["ts"] - EPOCH_US) for event in trace if event["ph"] in "BE"] == [
        ("step 3", 0), ("step 3", 8), ("step 4", 100), ("step 4", 108),
    ]  # fmt: skip
    assert [event["ts"] - EPOCH_US for event in trace if event["ph"] in "sf"] == [0, 5, 100, 105]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "numbers"),
    [
        ([], [2, 3, 4, 5]),
        (["--step", "3"], [3]),
        (["--step", "3:4"], [3, 4]),
        (["--step", "4:"], [4, 5]),
        (["--step", f"3:{10**30}"], [3, 4, 5]),
        (["--step-id", ":1"], [2, 3]),
        (["--window-ms", "1.002:2.5"], [3, 4]),
        (["--step", "3:", "--window-ms", "1.5:"], [5]),
    ],
)
def test_a_range(draw, tmp_path, flags, numbers):
    trace = draw(write_log(tmp_path / "log", [2, 3, 4, 5]), *flags)
    assert [(bar["ts"] - EPOCH_US, bar["dur"]) for bar in of(trace, "X")] == [(1000 * n, n + 1) for n in numbers]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--step", "9"], "step goes from 2 to 3, and step_id goes from 0 to 1"),
        (["--window-ms", "50:60"], "the chosen steps span 1.004 ms"),
        (["--window-ms", "0.5:0.6"], "nothing ran in that window"),
        *((["--step", text], "is not a range") for text in ("5:3", "x", "", "1:2:3", "1.5")),
        (["--window-ms", "nan"], "is not a range"),
    ],
)
def test_an_empty_or_bad_range(tfstats, tmp_path, flags, cause):
    status, _, err = tfstats("timeline", write_log(tmp_path / "log", [2, 3]), "-o", tmp_path / "out", *flags)
    assert (status, cause in err, (tmp_path / "out").exists()) == (2, True, False), err


def test_without_timings_it_says_how_to_record_them(tfstats, tmp_path):
    status, _, err = tfstats("timeline", DATA / "traces/tf2_function.run_metadata.pb", "-o", tmp_path / "out")
    assert (status, "tf.profiler.experimental.Profile" in err) == (2, True)


def test_rows_without_a_time_are_counted(tfstats, tmp_path):
    stats = step((CPU, [op("a", "Abs"), op("b", "Abs", 5, -3)]))
    status, _, err = tfstats("timeline", write(tmp_path / "in", stats.SerializeToString()), "-o", tmp_path / "out")
    assert (status, "1 row without a time" in err) == (0, True)


def test_the_counter_adds_up_steps_that_overlap_and_ends_each_at_nothing(draw, tmp_path):
    first = step((CPU, [allocating("a", 0, 30, (0, 100), (5, 7), (20, -100))]))
    second = step((CPU, [allocating("a", 10, 40, (10, 1000), (40, -1000))]))
    log = write(tmp_path / "log", trace_event(0, first), trace_event(1, second))
    assert counter(draw(log)) == [(0, 100), (5, 107), (10, 1107), (20, 1007), (30, 1000), (40, 0)]
    assert counter(draw(log, "--window-ms", "0.012:0.025")) == [(12, 1107), (20, 1007)]


def test_a_profile_keeps_its_nanoseconds_and_its_nesting(draw, tmp_path):
    trace = draw(xspaces.space(xspaces.host(main=[ev("outer", 5, 10), ev("a:Abs", 5.001, 0.003)])))
    assert [(bar["name"], bar["ts"], bar["dur"]) for bar in of(trace, "X")] == [("outer", 0, 10), ("Abs", 0.001, 0.003)]
    assert len({bar["tid"] for bar in of(trace, "X")}) == 1
    assert json.loads((tmp_path / "trace.json").read_text())["otherData"]["origin_ns"] == str(xspaces.BEGAN_NS + 5000)


def test_runs_have_processes_of_their_own(draw, tmp_path):
    for run in "ab":
        write_log(tmp_path / "logs" / run / "events.out.tfevents.0", [0])
    names = [event["args"]["name"] for event in draw(tmp_path / "logs") if event["name"] == "process_name"]
    assert sorted(names) == ["a: CPU:0", "a: Steps", "b: CPU:0", "b: Steps"]


def test_names_stay_text(draw):
    name = '"},{"ph":"X"}\\ </script>\n\u2028é'
    (bar,) = of(draw(step((name, [row(name)]))), "X")
    assert bar["name"] == bar["args"]["name"] == name


def assert_nested_or_apart(spans):
    ends = []
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        while ends and ends[-1] <= start:
            ends.pop()
        assert not ends or end <= ends[-1]
        ends.append(end)


@given(st.lists(st.tuples(st.integers(-1, 9), st.integers(0, 20), st.integers(0, 9)), max_size=12))
def test_no_bars_of_a_lane_partly_overlap(drawn):
    drawn.sort(key=lambda bar: (bar[1], -bar[2]))
    bars = [(key, parent, start, start + length) for key, (parent, start, length) in enumerate(drawn)]
    found = list(lanes(bars))
    for lane in set(found):
        assert_nested_or_apart([bar[2:] for bar, own in zip(bars, found, strict=True) if own == lane])


def test_a_lane_is_used_again():
    assert list(lanes([(0, -1, 0, 10), (1, -1, 2, 4), (2, -1, 3, 3), (3, -1, 4, 20), (4, -1, 10, 11)])) == [
        0,
        1,
        2,
        1,
        0,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        DATA / "profiles/keras.xplane.pb",
        DATA / "traces/two_cpu_tf115.run_metadata.pb",
        pytest.param(SHARED / "corpus/profiles/gpu.xplane.pb", marks=needs_shared),
        pytest.param(SHARED / "corpus/traces/two_gpus.json", marks=needs_shared),
    ],
    ids=lambda path: path.name,
)
def test_real_files_have_every_row_once_and_lanes_that_perfetto_accepts(draw, path):
    bars, by_lane = of(draw(path), "X"), defaultdict(list)
    assert len(bars) == value(tfs.read(path), "SELECT count(*) FROM nodes WHERE NOT is_duplicate")
    for bar in bars:
        start, length = (int(bar[key]) * 1000 + round(bar[key] % 1 * 1000) for key in ("ts", "dur"))
        by_lane[bar["tid"]].append((start, start + length))
    for spans in by_lane.values():
        assert_nested_or_apart(spans)


def test_a_dataset_gives_the_same_bars(draw, tmp_path):
    tfs.read(MLP).to_parquet(tmp_path / "dataset")
    stored, direct = ([(bar["name"], bar["ts"]) for bar in of(draw(path), "X")] for path in (tmp_path / "dataset", MLP))
    assert stored == direct


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_it_replaces_its_own_file_which_is_never_an_input(tfstats, tmp_path, name):
    shutil.copy(MLP, tmp_path)
    for _ in range(2):
        assert tfstats("timeline", tmp_path, "-o", tmp_path / name) == (
            0,
            "",
            f"Wrote {tmp_path / name}: 31 nodes of 1 step.\n",
        )
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name) as file:
        assert len(of(json.load(file)["traceEvents"], "X")) == 31


@pytest.mark.parametrize("name", ["input.json", "link", "other.gz", "."])
def test_it_replaces_nothing_else(tfstats, tmp_path, name):
    shutil.copy(DATA / "profiles/session.timeline.json", tmp_path / "input.json")
    (tmp_path / "link").symlink_to("input.json")
    write(tmp_path / "other.gz", gzip.compress(b"notes"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, err = tfstats("timeline", tmp_path / "input.json", "-o", tmp_path / name)
    assert (status, "left as it is" in err) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (OSError(28, "No space left"), 2)])
def test_a_failure_leaves_the_earlier_file(tfstats, tmp_path, monkeypatch, error, status):
    def fail(_):
        raise error

    tfstats("timeline", MLP, "-o", tmp_path / "out")
    before = (tmp_path / "out").read_bytes()
    monkeypatch.setattr(events._Drawing, "counters", fail)
    assert tfstats("timeline", MLP, "-o", tmp_path / "out").status == status
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_without_a_choice_it_has_each_run_s_first_steps_and_says_so(tfstats, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "DEFAULT_NODES", 5)  # each step has one node
    write_log(tmp_path / "logs/a/events.out.tfevents.1", range(6))
    write_log(tmp_path / "logs/b/events.out.tfevents.1", range(10, 14))
    db, file = tfs.read(tmp_path / "logs"), tmp_path / "trace.json"
    with pytest.warns(tfs.InputWarning, match="only the first 4 of 10 steps"):
        assert db.to_chrome_trace(file)["step"].to_pylist() == [0, 1, 10, 11]
    assert len(db.to_chrome_trace(file, step_id=(0, None))) == 10
    assert "10 nodes of 10 steps" in tfstats("timeline", tmp_path / "logs", "-o", file, "--step-id", "0:").err
    monkeypatch.setattr(selection, "DEFAULT_NODES", 0)
    with pytest.warns(tfs.InputWarning):
        assert db.to_chrome_trace(file)["step"].to_pylist() == [0, 10]
