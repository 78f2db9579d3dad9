"""The charts hold the right numbers, say what they left out, and draw."""

import math
import sys
from xml.etree import ElementTree

import pytest
from support import CPU, DATA, EPOCH_US, GPU, op, step, trace_event, write, write_log

import tfstats_arrow as tfs

TRAINING = DATA / "checkpoints/training"
OF_TRACES = ["top_ops", "scopes", "timeline", "memory", "step_times", "step_breakdown", "utilisation"]
HOSTILE = "</script><img src=x onerror=alert(1)>"


def allocating(*records):
    """Return an op's memory statistics with these allocation records, each a time in us and a size."""
    made = [{"alloc_micros": EPOCH_US + us, "alloc_bytes": size} for us, size in records]
    return [{"allocator_name": "cpu", "total_bytes": 1, "allocation_records": made}]


def marks(chart):
    return chart.data["values"]


def subtitle(chart):
    return " ".join(chart.to_dict(validate=False)["title"]["subtitle"])


def texts(chart, path):
    chart.save(path)
    return [node.text for node in ElementTree.parse(path).iter() if node.tag.endswith(("text", "tspan")) and node.text]


@pytest.fixture(scope="module")
def diamond():
    """a feeds b and c, which feed d. The step takes 100 us, and its path is a, b, d."""
    ops = [
        op("net/a", "Const", 0, 10, memory=allocating((0, 1024), (70, -1024))),
        op("net/conv/b", "Conv2D", 10, 60, "net/a", memory=allocating((20, 2048), (90, -2048))),
        op("net/conv/c", "Relu", 10, 10, "net/a"),
        op("d", "Relu", 80, 20, "net/conv/b, net/conv/c"),
    ]
    return tfs.read(step((CPU, ops)))


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_TRACES)
def test_a_chart_is_valid_and_draws_its_title(diamond, name, tmp_path):
    chart = getattr(tfs.plot, name)(diamond)
    assert chart.to_dict(validate=True)["title"]["text"] in texts(chart, tmp_path / "chart.svg")


def test_a_chart_is_saved_as_png(diamond, tmp_path):
    tfs.plot.memory(diamond).save(tmp_path / "memory.png")
    assert (tmp_path / "memory.png").read_bytes().startswith(b"\x89PNG")


def test_top_ops(diamond):
    shown = [(mark["op"], mark["value"], mark["text"]) for mark in marks(tfs.plot.top_ops(diamond))]
    assert shown == [("Conv2D", 60, "60.0 us, 60.0%"), ("Relu", 30, "30.0 us, 30.0%"), ("Const", 10, "10.0 us, 10.0%")]
    chart = tfs.plot.top_ops(diamond, by="name", limit=2)
    assert [mark["name"] for mark in marks(chart)] == ["net/conv/b", "d"]
    assert "The top 2 of 4." in subtitle(chart)


def test_names_that_shorten_alike_keep_their_own_bars():
    db = tfs.read(step((CPU, [op(f"{'a' * 99}{n}{'z' * 99}", "Add", n, 1) for n in range(3)])))
    assert len({mark["label"] for mark in marks(tfs.plot.top_ops(db, by="name"))}) == 3


def test_a_long_name_keeps_the_scope_that_tells_it_apart():
    names = [f"gradients/resnet50/conv{n}_block1_conv/Conv2D_grad/Conv2DBackpropFilter" for n in (1, 2)]
    chart = tfs.plot.top_ops(tfs.read(step((CPU, [op(name, "Add") for name in names]))), by="name")
    assert marks(chart)[0]["label"].strip() == "…/conv1_block1_conv/Conv2D_grad/Conv2DBackpropFilter"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["top_ops", "scopes", "utilisation"])
def test_launches_do_not_pass_for_the_time_of_a_gpu(name, diamond):
    db = tfs.read(step((CPU, [op("x", "Add", 0, 3)]), (GPU, [op("a", "MatMul", 0, 5)])))
    assert "No kernels were traced on GPU:0" in subtitle(getattr(tfs.plot, name)(db))
    assert "No kernels" not in subtitle(getattr(tfs.plot, name)(diamond))


def test_only_the_steps_that_are_summed_are_counted(tmp_path):
    untimed = trace_event(0, tfs.messages.StepStats(dev_stats=[{"device": CPU}]))
    on_gpu = trace_event(2, step((GPU, [op("a", "MatMul", 2000, 5)])))
    db = tfs.read(write(tmp_path / "events.out.tfevents.1", untimed, trace_event(1), on_gpu))
    assert len(db.steps) == 3
    assert "Summed over 2 steps" in subtitle(tfs.plot.top_ops(db))
    assert "Summed over 1 step " in subtitle(tfs.plot.top_ops(db, device="CPU:0"))


def test_a_scope_spans_those_inside_it(diamond):
    assert {mark["scope"]: (mark["x"], mark["y"], mark["y2"]) for mark in marks(tfs.plot.scopes(diamond))} == {
        "net": (0, 0, 0.8),
        "net/conv": (1, 0, 0.7),
        "net/conv/b": (2, 0, 0.6),
        "net/conv/c": (2, 0.6, 0.7),
        "net/a": (1, 0.7, 0.8),
        "d": (0, 0.8, 1),
    }


def test_the_timeline_marks_the_path_and_stacks_what_overlaps(diamond):
    boxes = {mark["name"]: mark for mark in marks(tfs.plot.timeline(diamond)) if "sort" in mark and mark["y"]}
    assert {name: (box["x"], box["x2"], box["sort"] == "on the critical path") for name, box in boxes.items()} == {
        "net/a": (0, 10, True),
        "net/conv/b": (10, 70, True),
        "net/conv/c": (10, 20, False),
        "d": (80, 100, True),
    }
    assert boxes["net/conv/b"]["y2"] < boxes["net/conv/c"]["y"]


def test_a_kernel_is_on_the_path_in_place_of_its_launch():
    launches = [op("a", "MatMul", 0, 5), op("b", "Relu", 5, 5, "a")]
    kernels = [op("a:MatMul", "MatMul", 10, 50), op("b:Relu", "Relu", 60, 40)]
    db = tfs.read(step((GPU, launches), ("/device:GPU:0/stream:7", kernels)))
    boxes = [mark for mark in marks(tfs.plot.timeline(db)) if "sort" in mark and mark["y"]]
    assert sorted((box["x"], box["sort"] == "on the critical path") for box in boxes) == [
        (0, False), (5, False), (10, True), (60, True),
    ]  # fmt: skip


def test_the_path_works_when_its_kernels_do():
    kernels = [op("a:Conv2D", "Conv2D", 10, 10), op("a:Conv2D", "Conv2D", 70, 30)]
    db = tfs.read(
        step((GPU, [op("a", "Conv2D", 0, 65), op("b", "Identity", 65, 1, "a")]), ("/device:GPU:0/stream:7", kernels))
    )
    top_lane = [mark for mark in marks(tfs.plot.timeline(db)) if mark.get("name") == "a" and mark["y"] == 0]
    assert [(box["x"], box["x2"]) for box in top_lane] == [(10, 20), (70, 100)]


def test_memory_is_drawn_with_its_peak(diamond):
    shown = marks(tfs.plot.memory(diamond))
    assert [(mark["x"], mark["y"]) for mark in shown] == [(0, 0), (0, 1), (20, 3), (70, 2), (90, 0), (100, 0)]
    assert [mark["peak"] for mark in shown if "peak" in mark] == ["peak 3.00 KiB at 20.0 us"]


def test_records_on_another_clock_count_from_the_first():
    db = tfs.read(step((CPU, [op("a", "Add", 0, 5, memory=allocating((7 - EPOCH_US, 8), (9 - EPOCH_US, -8)))])))
    assert [(mark["x"], mark["y"]) for mark in marks(tfs.plot.memory(db))] == [(0, 0), (0, 8), (2, 0), (5, 0)]


def test_utilisation(diamond):
    shares = {mark["cause"]: mark["share"] for mark in marks(tfs.plot.utilisation(diamond))}
    assert shares == {"compute": "90.0%", "host": "10.0%"}


@pytest.mark.slow
def test_a_large_step_is_reduced_without_losing_its_extremes():
    sizes = [2**20 if n == 7777 else 8 for n in range(20_000)]
    ops = [
        op(f"n{n}", "Add", 3 * n, 1 + (n == 4321), f"n{n - 1}", memory=allocating((3 * n, size), (3 * n + 1, -size)))
        for n, size in enumerate(sizes)
    ]
    db = tfs.read(step((CPU, ops)))
    timeline, memory = tfs.plot.timeline(db), tfs.plot.memory(db)
    assert len(marks(timeline)) + len(marks(memory)) < 4000
    assert "18,800 shorter ones merged" in subtitle(timeline)
    assert "n4321" in {mark.get("name") for mark in marks(timeline)}
    assert "40,000 records are reduced" in subtitle(memory)
    assert [(mark["node"], mark["held"]) for mark in marks(memory) if "peak" in mark] == [("n7777", "1.00 MiB")]


def test_many_steps_are_reduced_to_their_extremes(tmp_path):
    chart = tfs.plot.step_times(tfs.read(write_log(tmp_path / "events.out.tfevents.1", range(1000))))
    points = [(mark["x"], mark["y"]) for mark in marks(chart)]  # step n takes n + 1 us
    assert points == [(n, n + 1) for n in range(1000) if n % 4 in (0, 3)]
    assert "Reduced" in subtitle(chart)


def test_the_median_of_an_even_number_of_steps_is_the_lower(tmp_path):
    db = tfs.read(write_log(tmp_path / "events.out.tfevents.1", range(4)))  # of 1, 2, 3 and 4 us
    assert "2.00 us, the lower median of 4 steps" in subtitle(tfs.plot.timeline(db))
    assert "a median of 2.50 us" in subtitle(tfs.plot.step_times(db))


@pytest.mark.slow
def test_a_diff_puts_the_regression_first(tmp_path):
    chart = tfs.plot.diff(tfs.diff(DATA / "logs/cnn_baseline", DATA / "logs/cnn_regressed"))
    first, *rest = marks(chart)
    assert (first["name"], first["verdict"], first["value"] > 0) == ("pool1/MaxPool", "worse", True)
    assert "worse" not in {mark["verdict"] for mark in rest}
    assert first["text"] in texts(chart, tmp_path / "diff.svg")


@pytest.mark.slow
def test_tensors_across_checkpoints_mark_the_nan(tmp_path):
    db = tfs.read(TRAINING)
    chart = tfs.plot.tensors(db, "model/layers/1/kernel", stat="nan_count")
    assert [(mark["x"], mark["y"]) for mark in marks(chart)] == [(100, 0), (200, 0), (300, 1)]
    assert any("A cross marks" in text for text in texts(tfs.plot.tensors(db), tmp_path / "tensors.svg"))


def test_a_lone_checkpoint_shows_ranges(tmp_path):
    db = tfs.read(TRAINING / "ckpt-300")
    chart = tfs.plot.tensors(db)
    first = marks(chart)[0]
    values = db.tensor(first["tensor"]).ravel().tolist()
    assert first["hi"] == pytest.approx(max(filter(math.isfinite, values)))
    assert "1 NaN or infinite" in texts(chart, tmp_path / "tensors.svg")


@pytest.mark.slow
@pytest.mark.parametrize("name", [HOSTILE, "<!--<script>", "__proto__", "constructor", "it's {x} \x01"])
def test_a_name_stays_text(name, tmp_path):
    db = tfs.read(step((CPU, [op(name, "Add", 0, 5, memory=allocating((0, 8)))])), run=name.strip("\x01"))
    for chart in (tfs.plot.timeline(db), tfs.plot.step_times(db), top := tfs.plot.top_ops(db, by="name")):
        page = chart.to_html()
        assert "</script><img" not in page
        assert "<!--<script" not in page
    drawn = [text.replace("\u200b", "").strip() for text in texts(top, tmp_path / "top.svg")]
    assert name.replace("\x01", "\\x01") in drawn


@pytest.mark.slow
@pytest.mark.parametrize("name", OF_TRACES)
def test_without_timings_a_chart_says_how_to_record_them(name):
    with pytest.raises(tfs.Error, match=r"tf\.profiler\.experimental"):
        getattr(tfs.plot, name)(tfs.read(DATA / "graphs/functions.graph_def.pb"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda db: tfs.plot.memory(tfs.read(step((CPU, [op("a", "Add")])))), "no memory statistics.*FULL_TRACE"),
        (lambda db: tfs.plot.top_ops(db, device="gpu"), "has device 'gpu'; there are 'CPU:0'"),
        (lambda db: tfs.plot.timeline(db, step_id=9), "has step_id 9; there are 0"),
        (lambda db: tfs.plot.top_ops(db, by="1; --"), "by must be"),
        (lambda db: tfs.plot.top_ops(db, limit=0), "limit must be"),
        (lambda db: tfs.plot.top_ops(db.ops), "takes a Database"),
        (lambda db: tfs.plot.tensors(db, stat="norm"), "stat must be"),
        (lambda db: tfs.plot.tensors(db), "no checkpoint"),
        (lambda db: tfs.plot.tensors(tfs.read(TRAINING), "nothing*"), "no tensor that matches"),
        (lambda db: tfs.plot.diff(db), r"tfs\.diff\(base, new\)"),
    ],
)
def test_a_mistake_is_named(diamond, draw, message):
    with pytest.raises(tfs.Error, match=message):
        draw(diamond)


def test_a_missing_extra_is_named(diamond, monkeypatch):
    monkeypatch.setitem(sys.modules, "altair", None)
    with pytest.raises(tfs.Error, match=r"pip install 'tfstats-arrow\[plot\]'"):
        tfs.plot.top_ops(diamond)
