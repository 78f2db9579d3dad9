"""The commands that write datasets."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import click

from tfstats_arrow.blocks.units import counted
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
    from tfstats_arrow.api.exporting import add_to_dataset
    from tfstats_arrow.dataset.runs import unnumbered

    if not (paths or reading["refresh"]):
        raise click.UsageError("Missing argument 'PATH...'.")
    if workers and scheduler:
        raise click.UsageError("give --workers or --scheduler, not both")
    with _cluster(scheduler) as executor, options.progress_bar() as progress:
        tally = add_to_dataset(paths, output, executor, workers, progress=progress, **reading)
    changes = Counter(tally.changes.values())
    nouns = {"steps": "step", "nodes": "node", "scalars": "scalar", "tensors": "tensor"}
    nouns = {name: noun for name, noun in nouns.items() if tally.rows[name] or name in ("steps", "nodes")}
    *some, last = [counted(tally.rows[name], noun) for name, noun in nouns.items()]
    added = f"{', '.join(some)} and {last}"
    shown = ["new", "grown", "rewritten", *(change for change in ("refreshed", "moved") if changes[change])]
    read = ", ".join(f"{changes[change]:,} {change}" for change in shown)
    rest = f"{changes['unchanged']:,} skipped as unchanged, {len(tally.damaged):,} damaged"
    _say(f"Added {added}. Sources: {read}, {rest}.")
    if changes["copy"]:
        _say(f"Passed over {counted(changes['copy'], 'file')} whose content another file of the same run has.")
    if numbered := sorted(run for run in tally.new_runs if run != unnumbered(run)):
        _say(f"A folder was used for a new recording, which starts a run of its own: {', '.join(numbered)}.")
    if reading["labels"]:
        _say(f"Labelled {counted(len(tally.new_runs), 'new run')}; `tfstats label` labels any other.")
    if changes["dropped"]:
        _say(f"Passed over {counted(changes['dropped'], 'file')} of dropped runs; `tfstats drop --undo` ends that.")
    if tally.outdated:
        advice = (
            "their files are gone or changed" if reading["refresh"] else "--refresh reads again those that still exist"
        )
        _say(f"An older reader wrote {counted(tally.outdated, 'source')}; {advice}.")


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
    from tfstats_arrow.database import keep_rollups
    from tfstats_arrow.dataset import compaction, storage

    merged, made = compaction.compact(storage.place_of(dataset))
    keep_rollups(storage.place_of(dataset))
    _say(f"Merged {counted(merged, 'file')} into {made:,}." if made else "Nothing to merge.")


@click.command()
@click.argument("dataset")
@click.argument("run")
@click.argument("labels", nargs=-1, required=True, callback=_pairs, metavar="KEY=VALUE...")
def label(dataset: str, run: str, labels: dict[str, str | None]) -> None:
    """Label a run of a dataset, or those that match a glob.

    The view `runs` shows the labels. KEY= removes one.

    \b
    tfstats label history nightly/2026-12-24 note="new driver"
    """
    from tfstats_arrow.dataset import editing, storage

    _say(f"Labelled {counted(len(editing.label_runs(storage.place_of(dataset), [run], labels)), 'run')}.")


@click.command()
@click.argument("dataset")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--before", metavar="DATE", help="Only runs that ended before this date or time, in UTC.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--undo", is_flag=True, help="Let exports take these dropped runs again.")
def drop(dataset: str, runs: tuple[str, ...], before: str | None, yes: bool, undo: bool) -> None:
    """Remove runs from a dataset, by name, glob or age.

    It lists what would go, and asks. Later exports pass over the files of those runs.

    \b
    tfstats drop history 'scratch/*'
    tfstats drop history --before 2026-06-01 --yes
    """
    from tfstats_arrow.api import history
    from tfstats_arrow.database import keep_rollups
    from tfstats_arrow.dataset import editing, storage

    folder = storage.place_of(dataset)
    if undo:
        restored = history.undo_drop(folder, runs or None, before)
        _say(f"The next export of their files brings back {counted(len(restored), 'run')}.")
        return
    ends = history.runs_to_drop(folder, runs or None, before)
    if not ends:
        _say("Nothing to drop.")
        return
    for run, end in ends.items():
        print(printable(f"{run}  (ended {end:%Y-%m-%d %H:%M} UTC)" if end else run), flush=True)
    if not (yes or _confirmed(f"Drop {counted(len(ends), 'run')}? Rows whose files are gone cannot be brought back.")):
        raise Error("nothing was dropped; answer y, or give --yes")
    editing.drop_runs(folder, list(ends))
    keep_rollups(folder)
    _say(f"Dropped {counted(len(ends), 'run')}. To undo that, run `tfstats drop --undo`, and export the files again.")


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
    from tfstats_arrow.database import keep_rollups
    from tfstats_arrow.dataset import repair, storage

    repaired = repair.repair(storage.place_of(dataset))
    keep_rollups(storage.place_of(dataset))
    for flaw in repaired.flaws:
        _say(f"{flaw.path}: {flaw.cause.partition(';')[0]}.")
    if repaired.lost_ledger:
        _say("The record of the files was made anew: the next export reads each again, and those of dropped runs too.")
    if repaired.saved_rows:
        _say(f"Rows saved from damaged files: {_by_table(repaired.saved_rows)}.")
    if repaired.restored_sources:
        _say(f"Restored {counted(repaired.restored_sources, 'source')} from the files of an older backup.")
    if repaired.set_aside:
        _say(f"Moved {counted(len(repaired.set_aside), 'file')} to {storage.SET_ASIDE}, which you may delete.")
    if repaired.lost_rows and repaired.sources:
        sources = counted(len(repaired.sources), "source")
        _say(f"Rows lost: {_by_table(repaired.lost_rows)}. All other rows are kept.")
        _say(f"`problems` names {sources}; the next export reads again those that still exist.")
    else:
        _say("Repaired, and no row was lost." if repaired.flaws or repaired.set_aside else "Nothing to repair.")


def _by_table(rows: Counter[str]) -> str:
    return ", ".join(f"{count:,} of {name}" for name, count in rows.items())


def _say(sentence: str) -> None:
    print(printable(sentence), file=sys.stderr)


COMMANDS = [export, label, drop, compact, repair]
