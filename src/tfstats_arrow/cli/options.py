"""This module has what the commands share: options, and reading with a progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import click

import tfstats_arrow as tfs

Command = TypeVar("Command", bound=Callable[..., Any])
_QUIET_SECONDS = 0.5

paths_argument = click.argument("paths", nargs=-1, required=True, metavar="PATH...")
kind_option = click.option("--kind", metavar="KIND", help="Read files as this kind, such as step_stats or xspace.")
strict_option = click.option("--strict", is_flag=True, help="Stop at damage, instead of skipping it.")
only_option = click.option(
    "--only", multiple=True, metavar="PATTERN", callback=lambda _, __, patterns: patterns or None,
    help="Only the runs with this name, in this folder, or that match this glob. Repeatable.",
)  # fmt: skip
format_option = click.option(
    "--format", "form", type=click.Choice(["table", "csv", "json"]), default="table", help="How to print the rows."
)
comment_format_option = click.option(
    "--format", "form", type=click.Choice(["table", "markdown", "csv", "json"]), default="table",
    help="How to print the rows. markdown gives a comment for a pull request.",
)  # fmt: skip


def reading_options(command: Command) -> Command:
    run_option = click.option(
        "--run", metavar="NAME", help="Treat all the files as one run of this name. To pick a run, use --only."
    )
    return only_option(kind_option(run_option(strict_option(command))))


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Return only the options that were given, so that the API's own defaults apply to the rest."""
    return {name: value for name, value in values.items() if value is not None}


def read(paths: tuple[str, ...], **options: Any) -> "tfs.Database":
    with progress_bar() as progress:
        return tfs.read(paths, progress=progress, **options)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Yield a callback that shows a bar once the work has taken a moment, or None if there is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with ExitStack() as stack:
        began = time.monotonic()
        show: Callable[[int, int], None] | None = None

        def update(done: int, total: int) -> None:
            nonlocal show
            if not show and time.monotonic() - began > _QUIET_SECONDS:
                show = stack.enter_context(_bar())
            if show:
                show(done, total)

        yield update


@contextmanager
def _bar() -> Iterator[Callable[[int, int], None]]:
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    with progress.Progress(
        "Reading", *columns, progress.TimeRemainingColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
