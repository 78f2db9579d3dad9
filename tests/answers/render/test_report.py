"""The report: what it says, that a browser draws it, and where it may be written."""

import html
import math
import re
import shutil
import sys
from pathlib import Path
from statistics import median

import pyarrow as pa
import pytest
from histories import write_history
from reports import HOSTILE, holding, unpacked, write_run
from summaries import curve, hparams, logged, simple
from support import CPU, DATA, EPOCH_US, SHARED, event, needs_shared, op, step, trace_event, write, write_log
from timed_steps import log_of
from xspaces import ev, gpu, space

import tfstats_arrow as tfs
from tfstats_arrow import cli
from tfstats_arrow.answers.blocks.model import held_places
from tfstats_arrow.answers.blocks.units import duration, without_folders

pytestmark = pytest.mark.slow

MLP = DATA / "traces/mlp_tf2.run_metadata.pb"


def report(folder, *arguments):
    assert cli.run(["report", *map(str, arguments), "-o", str(folder / "report.html")]) == 0
    return folder / "report.html"


def sections(path):
    page = path.read_text("utf-8")
    return dict(
        re.findall(r"<section [^>]*>(?:<details[^>]*><summary>)?<h2>(.*?)</h2>(.*?)</section>", page, re.DOTALL)
    )


def cells(text):
    return [re.findall("<td[^>]*>(.*?)</td>", row) for row in re.split("<tr[^>]*>", text)]


def charts(text):
    return [unpacked(data)["spec"] for data in re.findall('data-chart="(.*?)"', text)]


def answers(path):
    return dict(re.findall("<dt>(.*?)</dt><dd><a [^>]*>(.*?)</a>", html.unescape(path.read_text("utf-8"))))


def searchable(path):
    lists = unpacked(re.search('data-index="(.*?)"', path.read_text("utf-8"))[1])["lists"]
    headings = {each["title"]: [column["heading"] for column in each["columns"]] for each in lists}
    return {
        each["title"]: [dict(zip(headings[each["title"]], row, strict=True)) for row in each["rows"]] for each in lists
    }


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A report with every kind of chart, and its inputs."""
    folder = tmp_path_factory.mktemp("full")
    inputs = [write_run(folder / "<b>'new'", 800), DATA / "checkpoints/training", DATA / "graphs/saved_model_tf2"]
    return report(folder, *inputs, "--baseline", write_run(folder / "old", 200)), inputs


def test_findings_come_first_and_name_the_regression(full):
    found = sections(full[0])
    assert list(found)[:4] == ["Findings", "Against the baseline", "Wall clock", "Timeline and critical path"]
    assert f"{html.escape(HOSTILE)} takes 600 us more" in found["Findings"]
    assert "ckpt-300 is the first checkpoint with NaNs, in model/layers/1/kernel" in found["Findings"]


def test_the_path_and_what_would_shorten_it(tmp_path):
    ops = [op("a", "MatMul", 0, 60), op("b", "Relu", 0, 40), op("c", "Add", 70, 30, "a, b")]
    path = sections(report(tmp_path, write(tmp_path / "step_stats.pb", step((CPU, ops)).SerializeToString())))
    assert "90.0 us of work and 10.0 us of waits" in path["Timeline and critical path"]
    # With a at 30 us, c waits for b instead: 40 + 10 + 30.
    assert ["MatMul", "1", "60.0 us", "100 us", "80.0 us", "70.0 us"] in cells(path["Timeline and critical path"])


def test_a_regression_names_its_series(tmp_path):
    for side, train_us in (("old", 100), ("new", 300)):
        events = [
            event(step=n, tagged_run_metadata={"tag": f"{tag}{n}", "run_metadata": metadata.SerializeToString()})
            for n in range(12)
            for tag, start, us in (("train", 0, train_us), ("eval", 500, 50))
            for metadata in [tfs.messages.RunMetadata(step_stats=step((CPU, [op("a", "Add", 1000 * n + start, us)])))]
        ]
        write(tmp_path / side / "events.out.tfevents.1", *events)
    found = sections(report(tmp_path, tmp_path / "new", "--baseline", tmp_path / "old"))
    assert (
        "train: A step takes 300 us, against 100 us in the baseline. On average, a takes 200 us more."
        in found["Findings"]
    )
    (chart,) = charts(found["Against the baseline"])
    assert [mark["label"].strip() for mark in chart["data"]["values"]] == ["train: a", "eval: a"]


@pytest.mark.parametrize(("base_us", "verdict"), [(1000, "40% faster"), (600, "no regression"), (400, "50% slower")])
def test_the_findings_always_speak_of_the_baseline(tmp_path, base_us, verdict):
    for side, us in (("old", base_us), ("new", 600)):
        write(tmp_path / side / "events", log_of([{"a": us + n % 2} for n in range(12)]))
    found = sections(report(tmp_path, tmp_path / "new", "--baseline", tmp_path / "old"))
    assert f"<b>{verdict}</b>" in found["Findings"]
    steps = charts(found["Against the baseline"])[0]["data"]["values"]
    assert [(mark["side"], mark["position"]) for mark in steps[11:13]] == [("baseline", 12), ("new", 1)]


def test_the_report_says_how_much_the_culprit_explains(tmp_path):
    for side, culprit_us, other_us in (("old", 1000, 100), ("new", 1600, 104)):
        times = {"a": culprit_us} | {f"n{n}": other_us for n in range(100)}
        write(tmp_path / side / "trace", log_of([times] * 12))
    found = sections(report(tmp_path, tmp_path / "new", "--baseline", tmp_path / "old"))
    assert "a takes 600 us more, and all the rest 400 us more" in found["Findings"]
    assert [row[1:6] for row in cells(found["Against the baseline"]) if row][:2] == [
        ["a", "1.00 ms", "1.60 ms", "+600 us", "60%"],
        ["(100 other parts)", "10.0 ms", "10.4 ms", "+400 us", "40%"],
    ]


def test_steps_too_few_to_judge_are_a_finding(tmp_path):
    for side, us in (("old", 100), ("new", 300)):
        write(tmp_path / side / "step_stats.pb", step((CPU, [op("a", "Add", 0, us)])).SerializeToString())
    found = sections(report(tmp_path, tmp_path / "new", "--baseline", tmp_path / "old"))
    assert re.search("not judged.*Too few steps: 1 and 1", found["Findings"])
    node = ["unknown", "a", "100 us", "300 us", "+200 us", "too few steps"]
    assert node in cells(found["Against the baseline"])


def test_a_few_steps_name_the_one_large_node_among_many_small(tmp_path):
    for side, us in (("old", 200), ("new", 300)):
        others = [op(f"n{n}", "Add") for n in range(49)]
        steps = [trace_event(n, step((CPU, [op("a", "Add", 0, us + n), *others]))) for n in range(7)]
        write(tmp_path / side / "events.out.tfevents.1", *steps)
    found = sections(report(tmp_path, tmp_path / "new", "--baseline", tmp_path / "old"))
    assert "A step takes 304 us, against 204 us" in found["Findings"]
    assert ["worse", "a"] in [row[:2] for row in cells(found["Against the baseline"])]


def test_the_parameters_of_a_model_are_its_weights(tmp_path):
    model = sections(report(tmp_path, DATA / "graphs/saved_model_tf2/saved_model.pb"))["Model"]
    # 64 x 128 and 128 x 4 floats, without the saver's strings and shapes.
    assert ["(all)", "variable", "2", "8,704", "34.0 KiB"] in cells(model)
    assert "constant" not in {cell for row in cells(model) for cell in row}


def test_what_the_files_cannot_tell_is_a_line_at_the_end(tmp_path):
    found = sections(report(tmp_path, DATA / "checkpoints/training/ckpt-100"))
    assert list(found) == ["Model", "Problems", "What these files cannot tell"]
    (lack,) = re.findall('<p class="note">(.*?)</p>', found["What these files cannot tell"])
    assert lack.startswith("No op was timed")
    assert [chart["title"]["text"] for chart in charts(found["Model"])] == ["Tensor values"]


def test_a_top_list_ends_with_the_rest(tmp_path):
    ops = [op(f"n{us}", "Add", 1000 * us, us) for us in range(1, 121)]
    found = cells(sections(report(tmp_path, write(tmp_path / "s.pb", step((CPU, ops)).SerializeToString())))["Time"])
    # After the first 8 come 1 + 2 + ... + 112 us.
    assert ["(112 more)", "", "", "112", "6.33 ms", ""] in found


def test_a_last_row_is_shown_and_not_summed_up(tmp_path):
    ops = [op(f"n{us}", "Add", 1000 * us, us) for us in range(1, 10)]
    time = sections(report(tmp_path, write(tmp_path / "s.pb", step((CPU, ops)).SerializeToString())))["Time"]
    assert (">n1</td>" in time, "more)" in time) == (True, False)


def test_a_list_of_tensors_ends_with_the_rest(tmp_path):
    found = cells(sections(report(tmp_path, DATA / "keras/mixed.keras"))["Model"])
    assert any(row[:1] == ["(39 more)"] and row[-1].endswith(" B") for row in found)  # of its 47


def test_the_median_at_the_top_leaves_out_a_step_that_compiles(tmp_path):
    profile = DATA / "causes/jax_ragged.xplane.pb.gz"
    steps = tfs.read(profile).sql("SELECT dur_ns, is_counted FROM step_times").fetchall()
    steady = duration(median(ns for ns, is_counted in steps if is_counted))
    assert steady != duration(median(ns for ns, _ in steps))
    path = report(tmp_path, profile)
    assert answers(path)["median step"] == steady
    assert f"a median of {steady} without those that compile" in sections(path)["Time"]
    assert "leave such steps out" in sections(path)["Wall clock"]


def test_layers_count_the_same_time_as_nodes(tmp_path):
    """A node's time on a GPU is that of its kernels, without the gap between the two."""
    kernels = [op("net/a:Add", "Add", 100, 10), op("net/a:Add", "Add", 150, 20)]
    trace = step(("/device:GPU:0", [op("net/a", "Add", 0, 5)]), ("/device:GPU:0/stream:all", kernels))
    path = report(tmp_path, write(tmp_path / "s.pb", trace.SerializeToString()))
    assert ["net", "30.0 us", "0 ns", "30.0 us", "100.0%"] in cells(sections(path)["Time"])
    assert [(row["layer"], row["total"]["value"]) for row in searchable(path)["Layers"]] == [("net", 30_000)]


@needs_shared
def test_a_dumps_lines_and_instructions_can_be_searched(tmp_path):
    path = report(tmp_path, SHARED / "cases/xla/dump")
    found = searchable(path)
    assert list(found) == ["Source lines", "Instructions"]
    assert "dot" in {row["opcode"] for row in found["Instructions"]}
    lines = [row["line"] for row in found["Source lines"]]
    assert len(lines) == len(set(lines)) > 5  # the dump also has the program before its optimisation
    assert "no graph" not in sections(path)["What these files cannot tell"]


def test_a_folder_with_one_file_gives_the_title(tmp_path):
    trace = write(tmp_path / "tuned/step_stats.pb", step((CPU, [op("a", "Add")])).SerializeToString())
    for asked in (trace, trace.parent):
        assert f"<h1>{asked.name}</h1>" in report(tmp_path, asked).read_text("utf-8")


@pytest.mark.parametrize("below", ["", "/train"])
def test_runs_of_the_same_name_go_by_their_folders(tmp_path, below):
    for side in ("old", "new"):
        write(tmp_path / side / "train/step_stats.pb", step((CPU, [op("a", "Add")])).SerializeToString())
    path = report(tmp_path, f"{tmp_path}/new{below}", "--baseline", f"{tmp_path}/old{below}")
    assert f"<h1>new{below} against old{below}</h1>" in path.read_text("utf-8")


def test_devices_that_work_alike_are_one_row(tmp_path):
    planes = [gpu(ev("k", 0, us, tf_op="a:Add"), number=n) for n, us in enumerate([100, 104, 96, 500])]
    found = cells(
        sections(report(tmp_path, write(tmp_path / "h.xplane.pb", space(*planes).SerializeToString())))["Time"]
    )
    assert [row[2:5] for row in found if row[:2] == ["a", "Add"]] == [
        ["GPU:3", "1", "500 us"],
        ["GPU:0 and 2 alike", "1", "100 us"],
    ]


def test_a_graphs_page_has_its_inputs_and_outputs(tmp_path):
    graph = tfs.messages.GraphDef(node=[{"name": "x", "op": "Placeholder"}, {"name": "y", "op": "Abs", "input": ["x"]}])
    model = sections(report(tmp_path, write(tmp_path / "graph.pb", graph.SerializeToString())))["Model"]
    assert re.search("Likely inputs.*>x</td>.*Likely outputs.*>y</td>", model, re.DOTALL)


def test_damage_is_a_finding_and_the_folder_is_not_passed_on(tmp_path):
    log = write_log(tmp_path / "run/events.out.tfevents.1", range(3))
    data = bytearray(log.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path = report(tmp_path, write(log, data))
    assert "damaged in 1 place" in sections(path)["Findings"]
    assert "events.out.tfevents.1" in sections(path)["Problems"]
    assert str(tmp_path) not in path.read_text("utf-8")


def test_of_many_runs_the_selector_has_the_busiest(tmp_path):
    for n in range(1, 9):
        trace = step((CPU, [op(f"only_in_{n}", "Add", 0, 10 * n)]))  # no two are of one model, so there is no trend
        write(tmp_path / f"logs/run{n}/step_stats.pb", trace.SerializeToString())
    page = report(tmp_path, tmp_path / "logs").read_text("utf-8")
    assert re.findall("<option[^>]*>(.*?)</option>", page) == [f"run{n}" for n in range(8, 2, -1)]
    assert "The selector has 6 of the 8 runs with timings" in page
    assert "only the runs in the selector" in page


def test_the_header_has_the_answers(tmp_path):
    """Four steps of 100 us, in which the one op takes 40 us and allocates 4 KiB."""
    marks = [op("_SOURCE", "NoOp", 0, 0), op("a", "MatMul", 0, 40, memory=holding(4096)), op("_SINK", "NoOp", 100, 0)]
    traces = [trace_event(n, step((CPU, marks))) for n in range(4)]
    write(tmp_path / "run/events", *traces, curve("loss", range(4), lambda n: [3, 1.5, 2, 2.5][n]))
    assert answers(report(tmp_path, tmp_path / "run", DATA / "training/diverged/checkpoints/ckpt-4")) == {
        "median step": "100 us",
        "of the steady time, CPU:0 computes": "40%",
        "a step's own peak memory": "4.00 KiB",
        "best loss, in run": "1.5",
        "parameters, in checkpoints": str(8 * 16 + 16 + 16 * 16 + 16 + 16 + 1),
    }


def test_the_losses_lead_from_the_peak_down_to_the_mfu(tmp_path):
    tfs.export(DATA / "sharded/remat", tmp_path / "dataset", labels={"peak_flops_per_second": 1e12}, workers=1)
    path = report(tmp_path, tmp_path / "dataset")
    peak, *losses, left = charts(sections(path)["Efficiency"])[0]["data"]["values"]
    assert (peak["x2"], left["text"]) == (1, answers(path)["MFU"])
    assert losses[-1]["x"] == pytest.approx(left["x2"], abs=0.005)
    assert "recomputing" in [loss["label"] for loss in losses]


def test_advice_on_memory_has_a_table(tmp_path):
    found = cells(sections(report(tmp_path, DATA / "dumps/attention"))["Memory"])
    # Two matrices of 2 x 8 x 4096 x 4096 floats.
    assert ["a fused attention", "2.00 GiB"] in [[row[0], row[-2]] for row in found if len(row) > 2]


def test_a_history_shows_both_sides_of_its_change_and_the_culprit(tmp_path):
    logs = write_history(tmp_path / "logs", 12, lambda night: {"dense": 2000 * (night >= 7)}, noise=0)
    path = report(tmp_path, logs)
    trend = sections(path)["Trend"]
    assert re.search(">part</th><th [^>]*>n6</th><th [^>]*>n7</th>", trend)
    assert ["dense", "3.00 ms", "5.00 ms", "+2.00 ms"] in cells(trend)
    assert [row["y"] for row in charts(trend)[-1]["data"]["values"]] == [3] * 7 + [5] * 5
    assert re.findall("<option[^>]*>(.*?)</option>", path.read_text("utf-8")) == ["n7", "n6", "n11", "n10"]


def test_an_infinity_is_not_called_nan(tmp_path):
    for name, bad in (("infinite", math.inf), ("NaN", math.nan)):
        write(tmp_path / name / "events", curve("loss", range(9), lambda n, bad=bad: bad if n > 5 else 1))
        assert re.findall('id="f0"><b>(.*?)</b>', sections(report(tmp_path, tmp_path / name))["Findings"]) == [name]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("log_dir=/home/someone/runs/7, lr=1", "log_dir=…/runs/7, lr=1"),
        ("'/home/someone/train.py' is gone", "'…/train.py' is gone"),
        (r"C:\Users\someone\runs\7", "…/runs/7"),
        ("file:///home/someone/x and train:/data/a/train", "…/x and train:…/a/train"),
        *(
            (name, name)
            for name in (
                "gs://bucket/a/b",
                "/job:a/replica:0/device:GPU:0",
                "jit(f)/while/body/add",
                "a/b/c",
                "1 / 2 / 3",
            )
        ),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, shown):
    assert without_folders(text) == shown


def test_names_that_look_like_paths_stay_whole(tmp_path):
    tags = [curve(tag, range(3)) for tag in ("/train/loss", "/val/loss")]
    write(tmp_path / "run/events", trace_event(0, step((CPU, [op("/enc/layer1/attn/MatMul", "MatMul")]))), *tags)
    path = report(tmp_path, tmp_path / "run")
    assert [row["name"] for row in searchable(path)["Nodes"]] == ["/enc/layer1/attn/MatMul"]
    assert [chart["title"]["text"] for chart in charts(sections(path)["Training"])] == ["/train/loss", "/val/loss"]


def test_a_run_that_learns_is_never_off_the_scale(tmp_path):
    for run, gain in (("learns", 0.1), ("stuck", 0)):
        write(tmp_path / "logs" / run / "events", curve("accuracy", range(10), lambda n, gain=gain: 0.02 + gain * n))
    (chart,) = charts(sections(report(tmp_path, tmp_path / "logs"))["Training"])
    assert [row["is_off_scale"] for row in chart["data"]["values"]] == [False] * 20


def test_a_finding_links_to_the_curve_of_its_own_tag(tmp_path):
    tags = (
        curve(tag, range(15), lambda n, at=at: math.nan if n >= at else 1)
        for tag, at in (("loss scale", 5), ("loss", 10))
    )
    findings = sections(report(tmp_path, write(tmp_path / "run/events", *tags)))["Findings"]
    assert re.findall(">The curve of (.*?)</a>", findings) == ["loss scale"]


def test_a_long_table_keeps_its_largest_values_beside_nans():
    column = pa.array([*map(float, range(2000)), *[math.nan] * 200])
    assert held_places([column], 2200, 1000).to_pylist() == [*range(100), *range(1900, 2000)]


def test_a_hyperparameter_can_have_a_columns_name_or_no_value(tmp_path):
    for n in range(3):
        settings = hparams(rank=8 * n, limit=str(n) if n else "", data=f"/data/v{n}/train")
        write(tmp_path / f"logs/t{n}/events", settings, curve("loss", range(3), lambda _, n=n: 1 + n))
    sweep = sections(report(tmp_path, tmp_path / "logs"))["Sweep"]
    assert re.findall("<th [^>]*>(.*?)</th>", sweep)[-3:] == ["data", "limit", "rank (setting)"]
    assert [row[-3:] for row in cells(sweep) if row][:2] == [["…/v0/train", "-", "0"], ["…/v1/train", "1", "8"]]


def test_a_trace_without_a_device_has_a_report(tmp_path):
    trace = step(("", [op("a", "Add", 0, 5), op("b", "Add", 5, 3)])).SerializeToString()
    assert answers(report(tmp_path, write(tmp_path / "step_stats.pb", trace)))["step time"] == "8.00 us"


def test_a_run_that_restarts_again_and_again_stays_under_5_mb(tmp_path):
    for job in range(60):
        steps = range(5 * job, 5 * job + 400)
        values = ([simple(f"tag{n}", math.sin(job + n * each)) for n in range(20)] for each in steps)
        write(
            tmp_path / f"run/events.{job}",
            *(logged(s, *v, seconds=1000 * job + s) for s, v in zip(steps, values, strict=True)),
        )
    assert report(tmp_path, tmp_path / "run").stat().st_size < 5_000_000


def test_long_names_in_large_steps_stay_under_5_mb(tmp_path):
    def node(n):
        records = [{"alloc_micros": EPOCH_US + 9 * n + us, "alloc_bytes": (n + 1) * (1 - us)} for us in (0, 2)]
        memory = [{"allocator_name": f"a{n % 7}", "total_bytes": n, "allocation_records": records}]
        return op(f"{'层' * 150}/{n}", "Add", 9 * n, 1 + n % 8, f"{'层' * 150}/{n - 1}", memory=memory)

    data = step((CPU, list(map(node, range(4000))))).SerializeToString()
    for run in "abc":
        write(tmp_path / f"logs/{run}/step_stats.pb", data)
    assert report(tmp_path, tmp_path / "logs").stat().st_size < 5_000_000


def test_only_an_earlier_report_is_replaced(tmp_path, tfstats, full):
    trace = Path(shutil.copy(MLP, tmp_path))
    (tmp_path / "link.html").symlink_to(trace)
    for output in (trace, tmp_path / "link.html", write(tmp_path / "mine.html", "<!doctype html>"), tmp_path):
        status, _, err = tfstats("report", trace, "-o", output)
        assert (status, "left as it is" in err) == (2, True)
    assert trace.read_bytes() == MLP.read_bytes()
    shutil.copy(full[0], tmp_path / "report.html")
    assert "Against the baseline" not in sections(report(tmp_path, trace))


def test_a_failed_write_leaves_the_earlier_report(tmp_path, tfstats, full, monkeypatch):
    def disk_full(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    earlier = Path(shutil.copy(full[0], tmp_path))
    monkeypatch.setattr(Path, "write_bytes", disk_full)
    status, _, err = tfstats("report", DATA / "graphs/functions.graph_def.pb", "-o", earlier)
    assert (status, err) == (2, f"error: {earlier}: cannot write the file: No space left on device\n")
    assert list(tmp_path.iterdir()) == [earlier]
    assert earlier.read_bytes() == full[0].read_bytes()


def test_what_cannot_be_done_is_named(tmp_path, tfstats, monkeypatch):
    def error(*arguments):
        status, _, err = tfstats("report", MLP, *arguments)
        assert (status, list(tmp_path.iterdir())) == (2, [])
        return err

    assert "cannot write the file" in error("-o", tmp_path / "no/report.html")
    assert "nothing to compare" in error("-o", tmp_path / "r.html", "--baseline", DATA / "checkpoints/keras3")
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    assert "pip install 'tfstats-arrow[plot]'" in error("-o", tmp_path / "r.html")
