"""The commands that write something to look at: report and timeline."""

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tfstats_arrow.answers.blocks.units import counted, size
from tfstats_arrow.cli import options
from tfstats_arrow.errors import printable


@click.command()
@options.paths_argument
@click.option("-o", "--output", required=True, metavar="FILE", help="The .html file to write.")
@click.option(
    "--baseline",
    metavar="PATH",
    help="An earlier run or checkpoint to compare with, as diff does. --only leaves it whole.",
)
@options.reading_options
def report(paths: tuple[str, ...], output: str, baseline: str | None, **reading: Any) -> None:
    """Write an HTML report that works offline.

    It has findings, time, memory, the critical path, the model and problems, and needs the extra [plot].

    \b
    tfstats report logs/new --baseline logs/old -o report.html
    """
    db = options.read(paths, **reading)
    before = None if baseline is None else options.read((baseline,), **reading | {"only": None})
    db.to_html(output, baseline=before)
    print(f"Wrote {printable(output)}: {size(Path(os.path.expanduser(output)).stat().st_size)}.", file=sys.stderr)  # noqa: PTH111


def _range_of(number: Callable[[str], float]) -> Callable[[str], tuple[float, float]]:
    def parse(text: str) -> tuple[float, float]:
        first, colon, last = text.partition(":")
        try:
            low = number(first) if first or not colon else -math.inf
            high = number(last) if last else math.inf if colon else low
            if low <= high:
                return low, high
        except ValueError:
            pass
        raise click.BadParameter(f"{text!r} is not a range such as 3:7, 3: or :7")

    return parse


@click.command()
@options.paths_argument
@click.option("-o", "--output", required=True, metavar="FILE", help="The .json or .json.gz file to write.")
@click.option("--step", type=_range_of(int), metavar="N[:M]", help="Only the steps with these numbers, M included.")
@click.option("--step-id", type=_range_of(int), metavar="N[:M]", help="Only these rows of `steps`.")
@click.option(
    "--window-ms", type=_range_of(float), metavar="FROM:TO",
    help="Only what ran then, counting from the start of the first chosen step.",
)  # fmt: skip
@click.option("--no-flows", is_flag=True, help="Leave out the arrows, for a smaller file.")
@options.reading_options
def timeline(
    paths: tuple[str, ...], output: str, step: Any, step_id: Any, window_ms: Any, no_flows: bool, **reading: Any
) -> None:
    """Write a Chrome trace, to open at ui.perfetto.dev.

    It has every row once, arrows from inputs and launches, and a counter of each allocator's memory.

    \b
    tfstats timeline logs/ --step 10:12 -o trace.json
    """
    db = options.read(paths, **reading)
    steps = db.to_chrome_trace(output, step=step, step_id=step_id, window_ms=window_ms, flows=not no_flows)
    drawn = f"{counted(sum(steps['num_nodes'].to_pylist()), 'node')} of {counted(len(steps), 'step')}"
    print(f"Wrote {printable(output)}: {drawn}.", file=sys.stderr)


COMMANDS = (report, timeline)
