"""The commands that write datasets."""

import sys
from typing import Any

import click

import tfstats_arrow as tfs
from tfstats_arrow.cli import options
from tfstats_arrow.errors import printable
from tfstats_arrow.present.units import counted


@click.command()
@options.paths_argument
@click.option("-o", "--output", required=True, metavar="DEST", help="A new or empty folder.")
@options.reading_options
def export(paths: tuple[str, ...], output: str, **reading: Any) -> None:
    """Write every table as Parquet, in DEST/<table>/."""
    with options.progress_bar() as progress:
        db = tfs.export(paths, output, progress=progress, **reading)
    nouns = ("source", "step", "node", "problem")
    counts = db.sql("SELECT " + ", ".join(f"(SELECT count(*) FROM {noun}s)" for noun in nouns)).fetchall()[0]
    print(f"Wrote {printable(output)}: {', '.join(map(counted, counts, nouns))}.", file=sys.stderr)


COMMANDS = [export]
