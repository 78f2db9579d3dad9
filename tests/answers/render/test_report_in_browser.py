"""The report in Chromium, offline: clicked, typed in, zoomed, copied from and printed."""

import html
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pytest
from reports import HOSTILE, report_of, write_long_steps, write_restart, write_run, write_sweep
from support import CPU, DATA, SHARED, needs_shared, op, step, write
from xspaces import ev, gpu, space

import tfstats_arrow as tfs

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")]
GENERATOR = DATA / "causes/keras_generator.xplane.pb.gz"
WIDTHS = pytest.mark.parametrize("width", [1280, 390])
# The height of the smallest text in any chart, as it is drawn.
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("svg text")]
    .filter((text) => text.textContent && text.checkVisibility())
    .map((text) => parseFloat(getComputedStyle(text).fontSize)
        * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)))"""
BEYOND_THE_EDGE = "(all, edge) => all.filter((part) => part.getBoundingClientRect().right > edge + 1).length"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A report with every kind of block, and with a node whose name is markup."""
    folder = tmp_path_factory.mktemp("full")
    inputs = [write_run(folder / "<b>'new'", 800), DATA / "checkpoints/training", DATA / "graphs/saved_model_tf2"]
    tfs.read(inputs).to_html(folder / "report.html", baseline=tfs.read(write_run(folder / "old", 200)))
    return folder / "report.html"


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return report_of(write_long_steps(tmp_path_factory.mktemp("long") / "run"))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return report_of(write_sweep(tmp_path_factory.mktemp("sweep") / "trials"))


@contextmanager
def opened(browser, path, width=1280, *, place="", unfold=True, quiet=True, **options):
    """Open the page in the browser, at a place. With `quiet`, fail if it logs anything or fetches anything."""
    with browser.new_context(viewport={"width": width, "height": 900}, offline=True, **options) as context:
        page, noise = context.new_page(), []
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(str(error)))
        page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or noise.append(request.url))
        page.goto(path.as_uri() + place)
        if unfold and page.locator("nav").count():
            page.get_by_role("button", name="Open all").click()
        expect(page.locator("figure:visible > .chart:not(:has(svg.marks))")).to_have_count(0)
        page.noise = noise
        yield page
        assert not quiet or noise == []


def texts(rows):
    return [row.locator("td").all_inner_texts() for row in rows.all()]


def in_view(timeline):
    return tuple(round(float(timeline.get_attribute(f"data-{end}")) / 1000, 1) for end in ("from", "to"))


def timeline_of(page):
    timeline = page.locator(".timeline")
    expect(timeline.locator("output")).to_contain_text("in view")
    timeline.scroll_into_view_if_needed()
    return timeline, timeline.locator("svg").bounding_box()


def figure_of(page, title):
    return page.locator("figure:visible", has=page.get_by_text(title, exact=True))


def drag(page, box, start, end):
    """Drag across a box, between two shares of its width."""
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + 40, steps=3)
    page.mouse.up()


def ticks(figure, axis):
    labels = figure.locator(f".role-axis[aria-label^='{axis}-axis'] .role-axis-label text").all_text_contents()
    return [float(label.replace(",", "").replace("\u2212", "-")) for label in labels if label]


@WIDTHS
def test_every_figure_is_legible_and_on_the_screen(browser, full, width):
    with opened(browser, full, width) as page:
        assert page.locator(".chart").count() >= 6
        assert page.evaluate(SMALLEST_TEXT) >= 9
        for code in page.locator("details.code:visible").all():
            code.locator("summary").click()
            expect(code.locator("pre")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("td, svg.marks, .timeline svg").evaluate_all(BEYOND_THE_EDGE, width) == 0
        assert (page.locator("table.cards").count() > 0) == (width == 390)


def test_a_script_that_is_not_ours_is_refused_and_that_is_seen(browser, full, tmp_path):
    spoiled = write(tmp_path / "spoiled.html", full.read_text("utf-8").replace("<main>", f"<main>{HOSTILE}"))
    with opened(browser, spoiled, quiet=False) as page:
        assert any("Content Security Policy" in line for line in page.noise)


@WIDTHS
def test_a_hostile_name_stays_text_in_results_and_tooltips(browser, full, width):
    with opened(browser, full, width) as page:
        page.get_by_role("searchbox").press_sequentially("ONERROR matmul")
        expect(page.locator(".results tbody tr")).to_have_count(1)
        (found,) = texts(page.locator(".results tbody tr"))
        # Twelve steps of 800 to 811 us. The medians without the first step are 806 and 206 us.
        assert {HOSTILE, "12", "9.67 ms", "4.00 KiB", "worse", "+600 us"} <= set(found)
        page.keyboard.press("Escape")
        page.locator("#against-the-baseline .chart .mark-rect path").first.hover()
        expect(page.locator("#vg-tooltip-element")).to_contain_text(HOSTILE)
        timeline, _ = timeline_of(page)
        timeline.locator("svg").hover(position={"x": 40, "y": 76})
        expect(page.locator(".tooltip")).to_contain_text(f"{HOSTILE} MatMul 805 us")
        assert page.locator("img").count() == 0


def test_a_search_finds_a_node_that_no_table_lists(browser, long):
    with opened(browser, long) as page:
        page.get_by_role("searchbox").fill("n1500")
        expect(page.locator(".results")).to_contain_text("net/block15/n1500")
        assert "19.0 us" in texts(page.locator(".results tbody tr"))[0]
        page.locator(".results").get_by_role("link", name="Top nodes").click()
        expect(page.locator("tr.target")).to_contain_text("net/block15/n1500")
        page.get_by_role("searchbox").fill("no such thing")
        expect(page.locator(".results")).to_contain_text("Nothing has all of these words.")


def test_a_kernel_is_found_by_its_full_name_and_shown_by_its_short_one(browser, tmp_path):
    name = f"void lib::scale<{'lib::Wrapper<' * 12}half_float{'>' * 13}(int)"
    profile = space(gpu(ev(name, 0, 40, tf_op="net/a:Mul"))).SerializeToString()
    tfs.read(write(tmp_path / "h.xplane.pb", profile)).to_html(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        page.keyboard.type("/half_float")
        expect(page.locator(".results tbody td").first).to_have_attribute("title", name)
        assert texts(page.locator(".results tbody tr")) == [["scale", "Mul", "1", "40.0 us", "100.0%", "40.0 us"]]
        expect(page.locator(".timeline .inside").last).to_have_text("scale")


def test_a_search_finds_a_stage_and_leads_to_its_row(browser, tmp_path):
    with opened(browser, report_of(GENERATOR, tmp_path), unfold=False) as page:
        page.mouse.wheel(0, 1500)
        expect(page.get_by_role("searchbox")).to_be_in_viewport()
        page.get_by_role("searchbox").fill("reader generator")
        expect(page.locator(".results")).to_contain_text("Stages of the input pipeline")
        page.locator(".results").get_by_role("link", name="Input pipeline").click()
        expect(page.locator("tr.target")).to_contain_text("bottleneck")
        expect(page.locator("tr.target")).to_be_in_viewport()
        expect(page.locator(".results")).to_be_hidden()


@needs_shared
def test_a_real_gpu_has_one_answer_to_each_question(browser, tmp_path):
    with opened(browser, report_of(SHARED / "corpus/profiles/gpu.xplane.pb", tmp_path)) as page:
        expect(page.locator(".verdict")).to_contain_text("Each device is busy for 70% to 75% of its own span.")
        assert "host share" not in page.locator("#wall-clock").inner_text()
        name = "replica_4/bert_span_labeler/bert_encoder_1/word_embeddings/GatherV2/Cast"
        assert "247 us" in texts(figure_of(page, "Top nodes").locator("tr", has_text=name))[0]
        page.get_by_role("searchbox").fill(name)
        expect(page.locator(".results tr", has_text=name).first).to_contain_text("247 us")
        page.get_by_role("searchbox").fill("MemcpyH2D copy")
        expect(page.locator(".results tbody tr")).to_have_count(3)


def test_a_finding_leads_to_its_row_and_its_box_and_back(browser, tmp_path):
    path = report_of(DATA / "edits/saving.xplane.pb.gz", tmp_path)
    with opened(browser, path, unfold=False) as page:
        assert page.locator("details[open] > summary > h2").all_inner_texts() == [
            "Wall clock",
            "Timeline and critical path",
        ]
        page.locator(".finding").get_by_role("link", name="Timeline").click()
        expect(page.locator(".picked pre")).to_contain_text("save (train.py:20)")
        expect(page.locator(".timeline .selected")).to_be_in_viewport()
        sent = page.url.removeprefix(path.as_uri())
        page.locator(".finding").get_by_role("link", name="What takes the time").click()
        expect(page.locator("tr.target")).to_contain_text("save (train.py:20)")
        expect(page.locator("tr.target")).to_be_in_viewport()
        page.go_back()
        expect(page.locator("tr.target")).to_have_count(0)
        expect(page.locator(".finding")).to_be_in_viewport()
        assert page.url.endswith(sent)
    with opened(browser, path, place=sent, unfold=False) as page:
        expect(page.locator(".timeline .selected")).to_be_in_viewport()
        assert "the host's loop" in page.locator(".timeline svg").text_content()


def test_one_selector_picks_the_run(browser, tmp_path):
    for run, us in (("quick", 100), ("slow", 120)):
        write(tmp_path / "logs" / run / "step_stats.pb", step((CPU, [op(run, "Add", 0, us)])).SerializeToString())
    with opened(browser, report_of(tmp_path / "logs")) as page:
        for run, time in (("slow", "120 us"), ("quick", "100 us")):
            page.get_by_role("combobox").select_option(run)
            expect(page.locator("dd:visible").first).to_have_text(time)
            assert texts(figure_of(page, "Top nodes").locator("tbody tr"))[0][0] == run
        page.reload()
        expect(page.locator("dd:visible").first).to_have_text("100 us")


def test_the_tree_opens_level_by_level(browser, long):
    with opened(browser, long) as page:
        tree = page.locator(".tree")
        expect(tree.get_by_text("block29", exact=True)).to_have_count(0)
        tree.get_by_text("net", exact=True).click()
        tree.get_by_text("block29", exact=True).click()
        expect(tree.locator(".leaf").first).to_have_text("n299933.0 us0.0%")
        # Of 30 blocks of 3,000 us, the first 8 are listed, and block 15 lacks 11 us.
        expect(tree.locator("summary", has_text="(22 more)")).to_contain_text("66.0 ms")


@WIDTHS
def test_a_table_expands_and_sorts_all_its_rows(browser, long, width):
    with opened(browser, long, width) as page:
        figure = figure_of(page, "Top nodes")
        shown = figure.locator("tbody tr")
        assert (shown.count(), texts(figure.locator("tfoot tr"))[0][0]) == (8, "(2,992 more)")
        figure.get_by_role("button", name="Show more").click()
        expect(shown).to_have_count(100)
        assert texts(figure.locator("tfoot tr"))[0][0] == "(2,900 more)"
        # The quickest node is the last of the 3,000.
        for heading, first in (("name", "block0/n0"), ("total", "n2999"), ("total", "n1500")):
            figure.get_by_role("button", name=heading).click()
            expect(shown.first).to_contain_text(first)


def test_a_comparison_sorts_by_value(browser, tmp_path):
    path = report_of(DATA / "logs/cnn_regressed", tmp_path, DATA / "logs/cnn_baseline")
    with opened(browser, path, unfold=False) as page:
        figure = figure_of(page, "The mean wall clock of a step")
        figure.get_by_role("button", name="base").click()
        expect(figure.locator("tbody td:nth-child(3)")).to_have_text(["13.9 ms", "13.5 ms", "347 us"])


def test_a_leaderboard_sorts_all_trials_by_any_hyperparameter(browser, sweep):
    with opened(browser, sweep, unfold=False) as page:
        figure = figure_of(page, "Best of 36 trials, by lowest loss")
        for heading, first in (("lr", 35), ("num_layers", 0), ("num_layers", 35), ("final", 7), ("rank", 0)):
            figure.get_by_role("button", name=heading, exact=True).click()
            expect(figure.locator("tbody td").first).to_have_text(f"trial_{first}")


def test_a_cut_name_is_whole_on_hover(browser, tmp_path):
    name = "Very" * 60 + "Long"
    trace = write(tmp_path / "run/step_stats.pb", step((CPU, [op(name, name)])).SerializeToString())
    with opened(browser, report_of(trace)) as page:
        expect(figure_of(page, "Top nodes").locator("td").first).to_have_attribute("title", name)
        assert figure_of(page, "Top op types").locator("text > title").all_text_contents() == [name]


def test_curves_have_pickers_and_a_blown_up_run_flattens_none(browser, sweep):
    with opened(browser, sweep, unfold=False) as page:
        drawn, loss = page.locator(".curve:visible figcaption b"), figure_of(page, "loss")
        expect(drawn).to_have_text(["loss", "zz/weights", "metric/a", "metric/b"])
        page.get_by_text("4 of 6 tags drawn").click()
        page.get_by_label("metric/d").check()
        expect(figure_of(page, "metric/d").locator(".mark-line")).to_have_count(36)
        assert 4 <= max(ticks(loss, "Y")) <= 8  # the sound runs begin at up to 7.5
        page.get_by_role("button", name="None").click()
        page.get_by_label("trial_7", exact=True).check()
        expect(loss.locator(".mark-line")).to_have_count(1)
        assert max(ticks(loss, "Y")) > 1e28
        # The address follows a moment later, and until then holds an earlier choice.
        page.wait_for_function("() => JSON.parse(new URLSearchParams(location.hash).get('view'))?.[1].length === 35")
        page.reload()
        expect(page.locator(".curve:visible .mark-line")).to_have_count(5)


def test_in_dark_mode_the_other_runs_are_unlike_the_named_ones(browser, sweep):
    with opened(browser, sweep, unfold=False, color_scheme="dark") as page:
        strokes = (
            figure_of(page, "loss")
            .locator(".mark-line path")
            .evaluate_all("(all) => all.map((p) => getComputedStyle(p).stroke)")
        )
        others = max(strokes, key=strokes.count)
        assert strokes.count(others) == 36 - 7
        levels = {stroke: max(map(int, re.findall(r"\d+", stroke))) for stroke in strokes}
        assert all(level > levels[others] + 60 for stroke, level in levels.items() if stroke != others)


def test_a_curve_zooms_smooths_and_shows_its_restart(browser, tmp_path):
    with opened(browser, report_of(write_restart(tmp_path / "run")), unfold=False) as page:
        loss = figure_of(page, "loss")
        lines = loss.locator(".mark-line path")
        assert sorted(line.get_attribute("opacity") for line in lines.all()) == ["0.25", "1"]
        expect(loss.locator(".role-mark.mark-rule line")).to_have_attribute(
            "aria-label", re.compile("step: 50;.*restart")
        )
        lowest_gap = min(b - a for a, b in pairwise(ticks(loss, "Y")))
        loss.get_by_label("Log scale").check()
        expect(loss.locator(".role-axis[aria-label^='Y-axis']")).to_have_attribute(
            "aria-label", re.compile("log scale")
        )
        assert min(ticks(loss, "Y")) < lowest_gap
        page.get_by_label("Smoothing").fill("0.9")
        expect(lines).to_have_count(4)
        drag(page, loss.locator(".role-frame .background").first.bounding_box(), 0.5, 0.75)
        expect(loss.locator(".role-axis[aria-label^='X-axis']")).to_have_attribute(
            "aria-label", re.compile("from (59|60).* to (89|90)")
        )
        loss.get_by_role("button", name="Show all steps").click()
        expect(loss.locator(".role-axis[aria-label^='X-axis']")).to_have_attribute("aria-label", re.compile("to 12"))


@WIDTHS
def test_the_timeline_zooms_to_one_op_by_keys_and_mouse(browser, long, width):
    with opened(browser, long, width, permissions=["clipboard-read"]) as page:
        timeline, box = timeline_of(page)
        assert (in_view(timeline), box["width"]) == ((0, 30_001), width - 32)
        timeline.locator("svg").press("+")
        assert in_view(timeline) == (7500.2, 22_500.8)
        timeline.locator("svg").press("ArrowRight")
        assert in_view(timeline)[0] == 10_500.4
        timeline.get_by_role("button", name="Show all").click()

        box = timeline.locator("svg").bounding_box()
        for _ in range(3):
            drag(page, box, 0.45, 0.55)
        assert in_view(timeline) == pytest.approx((14_985.5, 15_015.5), abs=0.5)
        page.mouse.click(box["x"] + 0.55 * box["width"], box["y"] + 40)
        page.mouse.move(0, 0)
        timeline.locator(".picked").get_by_role("button", name="Copy").click()
        assert page.evaluate("navigator.clipboard.readText()") == "net/block15/n1500\nAdd\n5.00 us, from 15.0 ms"

        page.keyboard.down("Shift")
        drag(page, timeline.locator("svg").bounding_box(), 0.75, 0.25)
        page.keyboard.up("Shift")
        assert in_view(timeline)[0] == pytest.approx(15_000.5, abs=0.5)

        timeline.get_by_role("button", name="Slowest step").click()
        expect(timeline.locator("figcaption")).to_contain_text("step 2: 30.0 ms")
        assert in_view(timeline) == (0, 30_002)


def test_the_timeline_never_traps_the_wheel(browser, long):
    with opened(browser, long) as page:
        timeline, _ = timeline_of(page)
        timeline.locator("svg").click()
        before = page.evaluate("scrollY")
        page.mouse.wheel(0, 300)
        page.wait_for_function(f"() => scrollY >= {before + 299}")
        assert in_view(timeline) == (0, 30_001)


def test_two_fingers_zoom_the_timeline(browser, long):
    with opened(browser, long, 390, has_touch=True) as page:
        timeline, box = timeline_of(page)
        session = page.context.new_cdp_session(page)
        for kind, apart in (("touchStart", 20), ("touchMove", 50), ("touchMove", 80)):
            points = [{"x": box["x"] + 150 + side * apart, "y": box["y"] + 40, "id": side + 1} for side in (-1, 1)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        expect(timeline.locator("output")).to_have_text("7.50 ms in view")


@pytest.mark.parametrize(
    ("title", "row"), [("Top op types", "CPU:0,Add,9000,"), ("The longest on the path", "net/block29/n2999 ")]
)
def test_what_is_copied_runs_as_it_stands(browser, long, title, row):
    with opened(browser, long, permissions=["clipboard-read"]) as page:
        figure = figure_of(page, title)
        figure.locator("details.code summary").click()
        figure.get_by_role("button", name="Copy").click()
        copied = page.evaluate("navigator.clipboard.readText()")
    program = ["sh", "-c"] if copied.startswith("tfstats") else [sys.executable, "-c"]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.run(
        [*program, copied], cwd=long.parent, env=environment, capture_output=True, text=True, check=True
    )
    assert row in printed.stdout


def test_nothing_is_cut_off_in_print(browser, full):
    with opened(browser, full, color_scheme="dark") as page:
        background = "getComputedStyle(document.body).backgroundColor"
        assert page.evaluate(background) == "rgb(20, 24, 29)"
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 718, "height": 900})  # A4, less the margins
        assert page.evaluate(background) == "rgb(255, 255, 255)"
        assert page.locator("table, svg.marks").evaluate_all(BEYOND_THE_EDGE, 718) == 0
        assert page.evaluate(SMALLEST_TEXT.replace('"svg text"', '".chart text"')) >= 9


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="there is no pdftotext on the PATH")
def test_a_pdf_says_what_it_leaves_out(browser, sweep):
    with opened(browser, sweep, unfold=False) as page:
        printed = subprocess.run(["pdftotext", "-", "-"], input=page.pdf(format="A4"), capture_output=True, check=True)
    text = " ".join(printed.stdout.decode().split())
    for words in (
        "(24 more)",
        f"{36 * 6 - 8} more rows are not shown",
        "4 of 6 tags drawn",
        "was folded, and so is not printed",
    ):
        assert words in text


def test_the_same_page_works_inside_a_notebook(browser, long, tmp_path):
    shown = tfs.read(long.parent / "run").to_html()
    assert html.unescape(re.search('srcdoc="(.*)"', shown._repr_html_(), re.DOTALL)[1]) == str(shown)
    with opened(browser, write(tmp_path / "notebook.html", f"<meta charset=utf-8>{shown._repr_html_()}")) as page:
        frame = page.frame_locator("iframe")
        frame.locator("dd a").first.click()
        expect(frame.locator("#time > details")).to_have_attribute("open", "")
        frame.get_by_role("searchbox").fill("n1500")
        expect(frame.locator(".results")).to_contain_text("net/block15/n1500")
        expect(frame.locator(".chart svg.marks").first).to_be_attached()
