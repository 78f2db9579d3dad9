"""The report in Chromium, offline: clicked, typed in, zoomed, copied from and printed."""

import html
import re
import shutil
from contextlib import contextmanager

import pytest
from reports import HOSTILE, write_run
from support import CPU, DATA, op, step, trace_event, write
from xspaces import ev, gpu, space

import tfstats_arrow as tfs

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")]
WIDTHS = pytest.mark.parametrize("width", [1280, 390])
# The height of the smallest text in any chart, as it is drawn.
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("svg text")].filter((text) => text.textContent)
    .map((text) => parseFloat(getComputedStyle(text).fontSize)
        * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)))"""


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
    """Three steps of 3,000 ops in turn, 10 us each. The op number 1500 takes 5 us, and in the last step 9."""
    folder = tmp_path_factory.mktemp("long")

    def ops(number):
        times = {1500: 9 if number == 2 else 5, 2999: 10 + number}
        at = 100_000 * number
        return [op(f"net/block{n // 100}/n{n}", "Add", at + 10 * n, times.get(n, 10)) for n in range(3000)]

    log = write(folder / "run/events", *(trace_event(n, step((CPU, ops(n)))) for n in range(3)))
    tfs.read(log).to_html(folder / "report.html")
    return folder / "report.html"


@contextmanager
def opened(browser, path, width=1280, *, quiet=True, **options):
    """Open the page in the browser. With `quiet`, fail if it logs anything or fetches anything."""
    with browser.new_context(viewport={"width": width, "height": 900}, offline=True, **options) as context:
        page, noise = context.new_page(), []
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(str(error)))
        page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or noise.append(request.url))
        page.goto(path.as_uri())
        expect(page.locator(".chart svg.marks")).to_have_count(page.locator(".chart").count())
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


@WIDTHS
def test_every_chart_is_legible_and_every_query_opens(browser, full, width):
    with opened(browser, full, width) as page:
        assert page.locator(".chart").count() >= 6
        assert page.evaluate(SMALLEST_TEXT) >= 9
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for code in page.locator("details.code").all():
            code.locator("summary").click()
            expect(code.locator("pre")).to_be_visible()
        cut = page.locator(".scrolls").evaluate_all(
            "(all) => all.filter((box) => box.scrollWidth > box.clientWidth + 1).length"
        )
        assert page.locator(".sideways:visible").count() == cut
        assert (cut > 0) == (width == 390)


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
        page.locator("#against-the-baseline .chart .mark-rect path").first.hover()
        expect(page.locator("#vg-tooltip-element")).to_contain_text(HOSTILE)
        timeline, _ = timeline_of(page)
        timeline.locator("svg").hover(position={"x": 40, "y": 76})
        expect(timeline.locator(".picked")).to_contain_text(f"{HOSTILE} (MatMul): 805 us")
        assert page.locator("img").count() == 0


def test_a_search_finds_a_node_that_no_table_lists(browser, long):
    with opened(browser, long) as page:
        page.get_by_role("searchbox").fill("n1500")
        expect(page.locator(".results")).to_contain_text("net/block15/n1500")
        assert "19.0 us" in texts(page.locator(".results tbody tr"))[0]
        page.get_by_role("searchbox").fill("no such thing")
        expect(page.locator(".results")).to_have_text("Nothing has all of these words.")


def test_a_kernel_is_found_by_its_full_name_and_shown_by_its_short_one(browser, tmp_path):
    name = f"void lib::scale<{'lib::Wrapper<' * 12}half_float{'>' * 13}(int)"
    profile = space(gpu(ev(name, 0, 40, tf_op="net/a:Mul"))).SerializeToString()
    tfs.read(write(tmp_path / "h.xplane.pb", profile)).to_html(tmp_path / "report.html")
    with opened(browser, tmp_path / "report.html") as page:
        page.get_by_role("link", name="Search").click()
        page.keyboard.type("half_float")
        expect(page.locator(".results tbody tr")).to_have_attribute("title", name)
        assert texts(page.locator(".results tbody tr")) == [["scale", "Mul", "1", "40.0 us", "100.0%", "40.0 us"]]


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
def test_a_table_expands_and_sorts(browser, long, width):
    with opened(browser, long, width) as page:
        figure = page.locator("figure", has=page.get_by_text("Top nodes", exact=True))
        shown = figure.locator("tbody tr:visible")
        assert (shown.count(), texts(figure.locator("tfoot tr:visible"))[0][0]) == (8, "(2,992 more)")
        figure.get_by_role("button", name="Show 92 more").click()
        assert (shown.count(), texts(figure.locator("tfoot tr:visible"))[0][0]) == (100, "(2,900 more)")
        figure.get_by_role("button", name="name").click()
        assert texts(shown.first)[0][0] == "net/block0/n0"
        for first in ("33.0 us", "30.0 us"):
            figure.get_by_role("button", name="total").click()
            assert texts(shown.first)[0][4] == first


@WIDTHS
def test_the_timeline_zooms_to_one_op_by_keys_and_mouse(browser, long, width):
    with opened(browser, long, width) as page:
        timeline, box = timeline_of(page)
        assert in_view(timeline) == (0, 30_001)
        timeline.locator("svg").press("+")
        assert in_view(timeline) == (7500.2, 22_500.8)
        timeline.locator("svg").press("ArrowRight")
        assert in_view(timeline)[0] == 10_500.4
        timeline.get_by_role("button", name="Show all").click()

        middle = box["x"] + box["width"] / 2, box["y"] + 40
        page.mouse.click(*middle)
        page.mouse.wheel(0, -1800)
        expect(timeline.locator("output")).to_have_text("58.6 us in view")
        start, end = in_view(timeline)
        assert start < 15_000 < end + 60
        assert re.search(r"n1(49|50)\d", timeline.locator("svg").text_content())

        page.mouse.down()
        page.mouse.move(middle[0] - box["width"] / 4, middle[1], steps=3)
        page.mouse.up()
        assert in_view(timeline)[0] == pytest.approx(start + 58.6 / 4, abs=0.5)

        timeline.get_by_role("button", name="Slowest step").click()
        expect(timeline.locator("figcaption")).to_contain_text("step 2 (step_id 2): 30.0 ms")
        assert in_view(timeline) == (0, 30_002)


def test_two_fingers_zoom_the_timeline(browser, long):
    with opened(browser, long, 390, has_touch=True) as page:
        timeline, box = timeline_of(page)
        session = page.context.new_cdp_session(page)
        for kind, apart in (("touchStart", 20), ("touchMove", 50), ("touchMove", 80)):
            points = [{"x": box["x"] + 150 + side * apart, "y": box["y"] + 40, "id": side + 1} for side in (-1, 1)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        expect(timeline.locator("output")).to_have_text("7.50 ms in view")


def test_a_copied_query_runs(browser, long):
    with opened(browser, long, permissions=["clipboard-read"]) as page:
        figure = page.locator("figure", has=page.get_by_text("Top op types", exact=True))
        figure.locator("details.code summary").click()
        figure.get_by_role("button", name="Copy").click()
        copied = page.evaluate("navigator.clipboard.readText()")
    assert tfs.read(long.parent / "run").sql(copied).fetchall()[0][:3] == ("CPU:0", "Add", 9000)


def test_nothing_is_cut_off_in_print(browser, full):
    with opened(browser, full, color_scheme="dark") as page:
        background = "getComputedStyle(document.body).backgroundColor"
        assert page.evaluate(background) == "rgb(20, 24, 29)"
        assert page.pdf(format="A4").startswith(b"%PDF")
        page.emulate_media(media="print")
        page.evaluate("document.body.style.width = '190mm'")  # A4, less the margins
        assert page.evaluate(background) == "rgb(255, 255, 255)"
        beyond = """(all) => all.filter((part) =>
            part.getBoundingClientRect().right > document.body.getBoundingClientRect().right + 1).length"""
        assert page.locator("table, svg.marks").evaluate_all(beyond) == 0
        assert page.evaluate(SMALLEST_TEXT.replace('"svg text"', '".chart text"')) >= 9


def test_the_same_page_works_inside_a_notebook(browser, long, tmp_path):
    shown = tfs.read(long.parent / "run").to_html()
    assert html.unescape(re.search('srcdoc="(.*)"', shown._repr_html_(), re.DOTALL)[1]) == str(shown)
    with opened(browser, write(tmp_path / "notebook.html", f"<meta charset=utf-8>{shown._repr_html_()}")) as page:
        frame = page.frame_locator("iframe")
        frame.get_by_role("link", name="Search").click()
        frame.get_by_role("searchbox").fill("n1500")
        expect(frame.locator(".results")).to_contain_text("net/block15/n1500")
        expect(frame.locator(".chart svg.marks").first).to_be_attached()
