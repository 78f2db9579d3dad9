"""This module prints what the API returns: as a screen or a Markdown comment for people, or as CSV or JSON.

A screen can say more than the result has, such as which step is the median, so some functions take the Database too.
"""

import sys
from collections.abc import Sequence

import pyarrow as pa

from tfstats_arrow.answers.analyses import trend as trend_analysis
from tfstats_arrow.answers.analyses.paths import screen as paths_screen
from tfstats_arrow.answers.blocks.model import Block
from tfstats_arrow.answers.pages import check as check_page
from tfstats_arrow.answers.pages.summary import Summary
from tfstats_arrow.answers.render import markdown, terminal
from tfstats_arrow.answers.render.rows import tuples, write_rows
from tfstats_arrow.database import Database, engine_of
from tfstats_arrow.engine.user_queries import relation_to_print

_FOR_PEOPLE = ("table", "markdown")
_LOG_CHARS = 100  # what a CI job's log shows without wrapping


def summary(found: Summary, form: str) -> None:
    """Print the result of `db.summary`."""
    if form in _FOR_PEOPLE:
        _show(found.blocks, form)
    else:
        write_rows(*found.columns_and_rows(), form, sys.stdout)


def sql(db: Database, query: str, form: str) -> None:
    """Print the rows that `db.sql` gives. It is quicker, as it creates only the views that the query names."""
    result = relation_to_print(engine_of(db, "sql"), query)
    if result is not None:
        write_rows(result.columns, result.iter_rows(), form, sys.stdout)


def critical_path(db: Database, show: str, answer: pa.Table, speedup: float, form: str) -> None:
    """Print the result of `db.critical_path`, `db.slack`, `db.what_if` or `db.cost_path`, as `show` says."""
    if form == "table":
        print(terminal.screen(paths_screen.on_screen(engine_of(db, "critical-path"), show, answer, speedup)))
    else:
        _write(answer, form)


def trend(db: Database, table: pa.Table, form: str) -> None:
    """Print the result of `db.trend`."""
    runs = table.to_pylist(maps_as_pydicts="strict")
    if form in _FOR_PEOPLE:
        blocks = trend_analysis.on_screen(engine_of(db, "trend"), runs, every_run=form == "table")
        _show(blocks, form, _LOG_CHARS)
    else:
        write_rows(table.column_names, (list(run.values()) for run in runs), form, sys.stdout)


def check(db: Database, found: pa.Table, form: str) -> None:
    """Print the result of `db.check`."""
    if form in _FOR_PEOPLE:
        _show(check_page.on_screen(engine_of(db, "check"), found), form)
    else:
        _write(found, form)


def diff(changes: pa.Table, form: str) -> None:
    """Print the result of `tfs.diff`. Its tally, and what was not judged, go to standard error."""
    from tfstats_arrow.answers.analyses.diff import wording

    rows = changes.to_pylist()
    if form in _FOR_PEOPLE:  # a comment has no standard error beside it
        _show(wording.on_screen(rows) if form == "table" else wording.as_comment(rows), form, _LOG_CHARS)
    else:
        _write(changes, form)
    sys.stdout.flush()  # the rows come first where both streams go to one log
    warnings = (f"warning: not judged: {doubt}" for doubt in wording.doubts(rows))
    print(f"{wording.tally(rows)}.", *warnings, sep="\n", file=sys.stderr)


def _show(blocks: Sequence[Block], form: str, width: int | None = None) -> None:
    if text := markdown.comment(blocks) if form == "markdown" else terminal.screen(blocks, width):
        print(text)


def _write(table: pa.Table, form: str) -> None:
    write_rows(table.column_names, tuples(table), form, sys.stdout)
