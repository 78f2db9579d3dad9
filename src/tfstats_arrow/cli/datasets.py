"""The commands that write datasets."""

import logging
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click

import tfstats_arrow as tfs
from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.cli import options
from tfstats_arrow.errors import Error, printable

_CONNECT_SECONDS = 10


def _pairs(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str | None]:
    labels = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        labels[key] = value or None
    return labels


@click.command()
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option("-o", "--output", required=True, metavar="DEST", help="A dataset, or a new or empty folder.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="How many cores to use; by default, all.")
@click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")
@click.option(
    "--label", "labels", multiple=True, callback=_pairs, metavar="KEY=VALUE", help="Label the new runs. Repeatable."
)
@click.option("--refresh", is_flag=True, help="Read again the sources that an older reader wrote. Needs no PATH.")
@options.reading_options
def export(paths: tuple[str, ...], output: str, workers: int | None, scheduler: str | None, **reading: Any) -> None:
    """Add what is new in the files to a Parquet dataset.

    Each table is in DEST/<table>/. PATH and DEST may be s3:// or gs:// URLs. If it is interrupted, run it again.

    \b
    tfstats export logs/ -o dataset/
    """
    if not (paths or reading["refresh"]):
        raise click.UsageError("Missing argument 'PATH...'.")
    if workers and scheduler:
        raise click.UsageError("give --workers or --scheduler, not both")
    with _cluster(scheduler) as executor, options.progress_bar() as progress:
        db = tfs.export(paths, output, executor=executor, workers=workers, progress=progress, **reading)
    _say(db)


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    if not address.strip():  # Dask would start a cluster of its own, open to the network
        raise click.UsageError("--scheduler needs an address, such as tcp://host:8786")
    try:
        from distributed import Client
    except ImportError:
        raise Error("--scheduler needs Dask: pip install 'tfstats-arrow[dask]'") from None
    for name in ("distributed", "distributed.client"):  # its errors reach us as exceptions
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach the Dask scheduler: {error}", address) from None
    with client:
        yield client.get_executor(pure=False)


@click.command()
@click.argument("dataset")
def compact(dataset: str) -> None:
    """Merge a dataset's small files. Its rows stay as they are."""
    _say(tfs.compact(dataset))


@click.command()
@click.argument("dataset")
@click.argument("run")
@click.argument("labels", nargs=-1, required=True, callback=_pairs, metavar="KEY=VALUE...")
def label(dataset: str, run: str, labels: dict[str, str | None]) -> None:
    """Label runs of a dataset, by name, folder or glob.

    The view `runs` shows the labels. KEY= removes one.

    \b
    tfstats label history nightly/2026-12-24 note="new driver"
    """
    _say(tfs.label(dataset, run, labels))


@click.command()
@click.argument("dataset")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--before", metavar="DATE", help="Only runs that ended before this date or time, in UTC.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--undo", is_flag=True, help="Let exports take these dropped runs again.")
def drop(dataset: str, runs: tuple[str, ...], before: str | None, yes: bool, undo: bool) -> None:
    """Remove runs from a dataset, by name, folder, glob or age.

    It lists what would go, and asks. Later exports pass over the files of those runs.

    \b
    tfstats drop history 'scratch/*'
    tfstats drop history --before 2026-06-01 --yes
    """

    def confirm(ends: dict[str, datetime | None]) -> bool:
        for run, end in ends.items():
            print(printable(f"{run}  (ended {end:%Y-%m-%d %H:%M} UTC)" if end else run), flush=True)
        if yes or _confirmed(f"Drop {counted(len(ends), 'run')}? Rows whose files are gone cannot be brought back."):
            return True
        raise Error("nothing was dropped; answer y, or give --yes")

    _say(tfs.drop(dataset, runs or None, before=before, undo=undo, confirm=confirm))


def _confirmed(question: str) -> bool:
    print(question, "[y/N] ", end="", file=sys.stderr, flush=True)
    try:
        answer = sys.stdin.readline()
    except OSError:
        answer = ""
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)  # nothing has echoed the end of the line
    return answer.strip().lower() in ("y", "yes")


@click.command()
@click.argument("dataset")
def repair(dataset: str) -> None:
    """Verify a dataset, and make it whole again.

    It keeps every sound row, and moves damaged files to DATASET/_set-aside. The next export reads again the sources
    that lost rows, if they still exist. If you have a sound copy of a damaged file, restore that first.
    """
    _say(tfs.repair(dataset))


def _say(db: "tfs.Database") -> None:
    print(db.result, file=sys.stderr)


COMMANDS = [export, label, drop, compact, repair]
