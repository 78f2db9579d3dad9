"""A report on a million nodes: its size, and the time to write it and to open it."""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import vl_convert
from playwright.sync_api import sync_playwright

import tfstats_arrow as tfs
from benchmarks.critical_path import one_step
from benchmarks.harness import race
from benchmarks.inputs import resnet_steps, write_events

MOST_BYTES = 5_000_000


def seconds_to_open(page_file: Path) -> tuple[float, float] | None:
    """Wall time, and the page's CPU time, until every section is drawn and a search is done. None without a browser."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        return None
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page = browser.new_page(offline=True)
        began = time.perf_counter()
        page.goto(page_file.as_uri(), timeout=300_000)
        page.get_by_role("button", name="Open all").click()
        page.get_by_role("searchbox").fill("conv")
        for part in (
            ".results figure, .results div > p",
            ".timeline[data-to]",
            "main:not(:has(.chart:not(:has(svg.marks))))",
        ):
            page.wait_for_selector(part, state="attached", timeout=300_000)
        wall = time.perf_counter() - began
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")
        metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
        for note in page.locator(".results > .note, .timeline figcaption span").all_text_contents():
            print(f"  it says: {note}")
        return wall, metrics["ProcessTime"]


def measure(title: str, log: Path, rounds: int) -> None:
    output = log.with_name("report.html")
    contenders = {
        "reading": lambda: tfs.read(log).nodes,
        "summary": lambda: tfs.read(log).summary(),
        "report": lambda: tfs.read(log).to_html(output),
    }
    seconds = race(contenders, rounds)
    print(f"{len(tfs.read(log).nodes):,} nodes {title}, CPU time with reading")
    for name, times in seconds.items():
        ratio = statistics.median(own / reading for own, reading in zip(times, seconds["reading"], strict=True))
        print(f"  {name:<10}{statistics.median(times):7.2f} s  {ratio:5.1f}x reading")
    size = output.stat().st_size
    print(
        f"  {size / 1e6:.2f} MB; target {MOST_BYTES / 1e6:g} MB {'met' if size < MOST_BYTES else 'MISSED'}", flush=True
    )
    if (opening := seconds_to_open(output)) is not None:
        print(f"  opens in {opening[0]:.2f} s of wall time, and {opening[1]:.2f} s of the page's CPU time", flush=True)
    if "The longest on the path" not in output.read_text("utf-8"):
        raise SystemExit("the report has no critical path")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    nodes, rounds = (4000, 1) if parser.parse_args().tiny else (1_000_000, 3)
    began = time.process_time()
    vl_convert.javascript_bundle()
    print(
        f"Bundling Vega takes {time.process_time() - began:.2f} s of CPU, in the first report, on top of what follows"
    )
    with tempfile.TemporaryDirectory() as name:
        measure("in ResNet50 steps", write_events(Path(name, "many/events"), resnet_steps(nodes)), rounds)
        measure("in one step", write_events(Path(name, "one/events"), [one_step(nodes, looped=False)]), 1)


if __name__ == "__main__":
    main()
