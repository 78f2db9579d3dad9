"""Looking after a dataset: its labels, its old runs and its damage."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta

from tfstats_arrow.api.reading import open_datasets
from tfstats_arrow.database import Database, keep_rollups
from tfstats_arrow.dataset import editing
from tfstats_arrow.dataset import repair as repairing
from tfstats_arrow.dataset.runs import runs_matching
from tfstats_arrow.dataset.storage import place_of
from tfstats_arrow.dataset.writer import require_dataset
from tfstats_arrow.errors import Error
from tfstats_arrow.files.listing import path_text
from tfstats_arrow.files.remote import Place
from tfstats_arrow.formats import TABLES

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_2000_NS = 946_684_800 * 10**9  # an earlier time counts from a machine's start, or a profile's


def label(dataset: str | os.PathLike[str], runs: str | Iterable[str], labels: Mapping[str, object]) -> Database:
    """Set labels on the runs of a dataset that match a name, a glob or a list, and open it.

    Values are stored as text, and None removes a label. The view `runs` shows them.
    """
    folder = place_of(dataset)
    editing.label_runs(folder, _listed(runs), labels)
    return _opened(folder)


def drop(
    dataset: str | os.PathLike[str],
    runs: str | Iterable[str] | None = None,
    *,
    before: str | date | None = None,
    undo: bool = False,
) -> Database:
    """Remove runs from a dataset, as safely as an export adds them, and open it. Exports then pass over their files.

    `runs` is a name, a glob or a list. `before` is a date or a time, in UTC unless it has a zone: a run has to have
    ended by then, and one that records no time stays. With `undo`, exports take the runs again, if their files exist.
    """
    folder = place_of(dataset)
    if undo:
        undo_drop(folder, runs, before)
    else:
        editing.drop_runs(folder, list(runs_to_drop(folder, runs, before)))
        keep_rollups(folder)
    return _opened(folder)


def repair(dataset: str | os.PathLike[str]) -> Database:
    """Verify every file of a dataset, keep every sound row, move damaged files to `_set-aside`, and open it.

    `problems` names the sources that may have lost rows, and the next export reads again those that still exist.
    """
    folder = place_of(dataset)
    repairing.repair(folder)
    keep_rollups(folder)
    return _opened(folder)


def undo_drop(folder: Place, runs: str | Iterable[str] | None, before: str | date | None) -> list[str]:
    if runs is None or before is not None:
        raise Error("a drop is undone by the names of its runs, or by a glob such as '*'")
    return editing.forget_drops(folder, _listed(runs))


def runs_to_drop(
    folder: Place, runs: str | Iterable[str] | None, before: str | date | None
) -> dict[str, datetime | None]:
    """Each with the last time that it records."""
    if runs is None and before is None:
        raise Error("name the runs to drop, or give a date with --before (before=)")
    limit = None if before is None else _moment(before)
    require_dataset(folder)
    ends = _last_times(_opened(folder))
    names = sorted(ends) if runs is None else runs_matching(_listed(runs), ends, path_text(folder))
    return {run: ends[run] for run in names if limit is None or (ends[run] or limit) < limit}


def _last_times(db: Database) -> dict[str, datetime | None]:
    logged = (name for name, table in TABLES.items() if {"run", "wall_time_ns"} <= table.columns.keys())
    times = " UNION ALL ".join(
        [
            "SELECT run, NULL AS time_ns FROM sources",
            "SELECT run, start_ns + coalesce(dur_ns, 0) FROM steps",
            *(f"SELECT run, wall_time_ns FROM {name}" for name in logged),
        ]
    )
    found = db.sql(f"SELECT run, max(time_ns) FILTER (time_ns >= {_YEAR_2000_NS}) FROM ({times}) GROUP BY run")
    return {run: None if ns is None else _EPOCH + timedelta(microseconds=ns // 1000) for run, ns in found.fetchall()}


def _moment(given: str | date) -> datetime:
    try:
        moment = datetime.fromisoformat(str(given))
    except ValueError:
        raise Error(f"{given!r} is no date; write it as 2026-06-01, or 2026-06-01T18:30") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _listed(runs: str | Iterable[str]) -> list[str]:
    return [runs] if isinstance(runs, str) else list(runs)


def _opened(folder: Place) -> Database:
    return Database(None, open_datasets([folder]))
