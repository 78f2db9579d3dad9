"""The commands that write something to look at: report and timeline."""

import sys
from typing import Any

import click

from tfstats_arrow.cli import options
from tfstats_arrow.cli.timeline import timeline
from tfstats_arrow.errors import printable
from tfstats_arrow.present.units import size


@click.command()
@options.paths_argument
@click.option("-o", "--output", required=True, metavar="FILE", help="The .html file to write.")
@click.option("--baseline", metavar="PATH", help="An earlier run or checkpoint to compare with, as diff does.")
@options.reading_options
def report(paths: tuple[str, ...], output: str, baseline: str | None, **reading: Any) -> None:
    """Write one HTML page that works offline: findings, time, memory, the critical path, the model and problems.

    It needs the extra [plot].

    \b
    tfstats report logs/new --baseline logs/old -o report.html
    """
    from tfstats_arrow.present.report.file import write_report

    def read() -> Any:
        return options.read(paths, **reading), None if baseline is None else options.read((baseline,), **reading)

    written = write_report(read, output)
    print(f"Wrote {printable(output)}: {size(written)}.", file=sys.stderr)


COMMANDS = (report, timeline)
