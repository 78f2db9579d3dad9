"""The report's search, copy buttons and timeline in Firefox."""

import shutil

import pytest
from reports import report_of, write_long_steps

marionette = pytest.importorskip("marionette_driver")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FIREFOX, reason="there is no firefox on the PATH")]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firefox")
    options = {"gecko_log": str(folder / "log"), "workspace": str(folder), "prefs": {"network.dns.disabled": True}}
    browser = marionette.marionette.Marionette(bin=FIREFOX, headless=True, port=0, **options)
    try:
        browser.start_session()
        browser.set_window_rect(width=1280, height=900)
        browser.timeout.implicit = 30
        yield browser, report_of(write_long_steps(folder / "run"))
    finally:
        browser.instance.close(clean=True)
        browser.instance = browser.session = None  # or it tries to close them again while Python exits


@pytest.fixture
def page(running):
    browser, path = running
    browser.navigate("about:blank")
    browser.navigate(path.as_uri())
    find(browser, ".fold").click()
    return browser


def find(page, selector):
    return page.find_element("css selector", selector)


def pasted(page):
    box = find(page, "nav input")
    box.click()
    control = marionette.keys.Keys.CONTROL
    page.actions.sequence("key", "keys").key_down(control).send_keys("v").key_up(control).perform()
    return box.get_property("value")


def test_a_search_finds_a_node(page):
    find(page, "nav input").send_keys("block15/n1500")
    marionette.Wait(page, 30).until(lambda _: "19.0 us" in find(page, ".results").text)
    assert find(page, ".results tbody td").text == "net/block15/n1500"


def test_a_query_is_copied_as_a_command(page):
    find(page, "#time .table .code summary").click()
    find(page, "#time .table .copy").click()
    assert pasted(page).startswith('tfstats sql "SELECT device')


def test_the_timeline_zooms_by_dragging_and_keeps_a_selection(page):
    svg = find(page, ".timeline[data-to] svg")
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", [svg])
    tenth, to_the_path = round(svg.rect["width"] / 10), round(40 - svg.rect["height"] / 2)
    mouse = page.actions.sequence("pointer", "mouse")
    for _ in range(3):
        mouse.pointer_move(-tenth // 2, to_the_path, origin=svg).pointer_down()
        mouse.pointer_move(tenth // 2, to_the_path, origin=svg).pointer_up().pause(600)
    mouse.pointer_move(tenth, to_the_path, origin=svg).click().perform()
    assert float(find(page, ".timeline output").text.removesuffix(" us in view")) == pytest.approx(30, rel=0.05)
    name = find(page, ".tooltip").text.splitlines()[0]
    assert name in {f"net/block{n // 100}/n{n}" for n in range(1497, 1504)}
    find(page, ".picked .copy").click()
    assert pasted(page).startswith(name)
