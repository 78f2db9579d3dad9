"""The package's top-level functions. Those that compare, or change a dataset, import their code only when called."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from datetime import UTC, date, datetime, timedelta
from typing import get_args

import pyarrow as pa

from tfstats_arrow.answers import results
from tfstats_arrow.answers.analyses import LIBRARY
from tfstats_arrow.answers.analyses.diff.changes import Thresholds
from tfstats_arrow.answers.render.notebook import show_tables_in_notebooks
from tfstats_arrow.answers.results import Result
from tfstats_arrow.database import Database
from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import Error, InputWarning, printable
from tfstats_arrow.exporting.rollups import keep_rollups
from tfstats_arrow.formats import TABLES, kind_named
from tfstats_arrow.formats.reading.loader import Progress
from tfstats_arrow.formats.reading.patterns import Folders, Patterns, patterns_in, runs_named
from tfstats_arrow.formats.reading.sources import Found, Inputs, ReadCall, find, uri_of
from tfstats_arrow.inputs import Choice, choose, holders_of_hparams, hparams_among, load, open_datasets
from tfstats_arrow.schema.frames import with_exact_integers
from tfstats_arrow.store.storage import place_of
from tfstats_arrow.views.accounts import By

Ends = dict[str, datetime | None]  # by run, the last time that it records
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_2000_NS = 946_684_800 * 10**9  # an earlier time is no date: it counts from a boot or a profile's start


def read(
    *inputs: Inputs,
    kind: str | None = None,
    run: str | None = None,
    strict: bool = False,
    progress: Progress | None = None,
    only: Patterns | None = None,
) -> Database:
    """Read files, folders, globs, URLs, datasets, bytes, TensorFlow's messages or functions that JAX compiled.

    Damage is skipped with an InputWarning and a row in `problems`; with `strict`, it raises Error.
    Error is also raised if a file named outright is of no known kind, or if nothing was readable.
    `kind` overrides what the content suggests, and `run` names the run of every file.
    `progress` is called with the bytes read and the bytes in all.
    `only` picks runs by a name, a glob or a list of them. So does a path into a dataset: `history/nightly`.
    """
    show_tables_in_notebooks()
    found = find(inputs)
    patterns = None if only is None else list(patterns_in(only))
    chosen, neighbours = choose(found, patterns, run)
    if strict and (flaw := next((flaw for dataset in chosen.datasets for flaw in dataset.damage()), None)):
        raise flaw
    memory, datasets = load(chosen, kind, run, found.described, strict=strict, progress=progress)
    if memory:
        if strict:
            memory.catch_up(TABLES["problems"])
        memory.loader.problems.warn(stacklevel=2)
    given = {"shared_run_hparams": hparams_among(chosen, neighbours, kind)} if neighbours and run is None else {}
    db = Database(memory, datasets, LIBRARY._replace(given=given))
    options = {"kind": kind, "run": run, "only": patterns}
    given_options = {name: value for name, value in options.items() if value is not None}
    db._engine.read_call = ReadCall(found.paths, given_options) if found.paths else None
    return db


def diff(
    base: Database | Inputs,
    new: Database | Inputs,
    *,
    warmup: int = Thresholds.warmup,
    alpha: float = Thresholds.alpha,
    min_effect: float = Thresholds.min_effect,
    min_change: float = Thresholds.min_change,
    only: Patterns | None = None,
    by: By = "line",
    max_work_growth: float | None = None,
) -> pa.Table:
    """Compare two runs or two checkpoints, given as databases or as `read` takes them. The largest regression is first.

    The row `step` has the verdict on the mean wall clock of a step, after the first `warmup` steps. It is worse if that
    has grown by `min_change` of itself, beyond chance at the level `alpha` and beyond what the machine explains. A part
    also has to change by `min_effect` of a step. `only` picks runs on both sides, as in `read`.

    `by` splits the ops' time: by `line` where they have lines and else by node, or by `node`, `op` or `layer`. Those
    rows and those of `activity` add up to the step, and their `explained_share` to 1. A step's FLOPs and bytes are
    `changed`, or `worse` if they grew by more than the share `max_work_growth`. The column `explanation` has the
    sentences that the command prints, and `doubt` says why a row was not judged.
    """
    from tfstats_arrow.answers.analyses.diff.compare import compare

    thresholds = Thresholds(warmup, alpha, min_effect, min_change, max_work_growth)
    if by not in get_args(By):
        raise Error(f"by must be 'line', 'node', 'op' or 'layer', not {by!r}")
    if only is not None and (isinstance(base, Database) or isinstance(new, Database)):
        raise Error("`only` picks among inputs that are still to be read; for a Database, give it to `read`")
    patterns = None if only is None else patterns_in(only)
    one, other = (side if isinstance(side, Database) else read(side, only=patterns) for side in (base, new))
    return with_exact_integers(compare(one._engine, other._engine, thresholds, by))


def export(
    inputs: Inputs,
    destination: str | os.PathLike[str],
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    kind: str | None = None,
    run: str | None = None,
    strict: bool = False,
    progress: Progress | None = None,
    labels: Mapping[str, object] | None = None,
    refresh: bool = False,
    only: Patterns | None = None,
) -> Database:
    """Stream what is new in `inputs` into a dataset, in a folder or at an s3:// or gs:// URL, and open it.

    The work runs on `executor`, or else on `workers` of this machine's cores: by default, all.
    `labels` are set on the runs that this export adds. With `refresh`, the sources that an older reader wrote
    are read again, if they still exist, whether or not they are among the inputs. The other options are `read`'s.
    The database's `result` says what was added.
    """
    from tfstats_arrow.exporting.job import Job
    from tfstats_arrow.store.labels import as_text
    from tfstats_arrow.store.writer import open_writer

    if workers is not None and (executor or workers < 1):
        raise Error("give an executor, or a number of workers that is at least 1")
    folder, kind = place_of(destination), kind and kind_named(kind).name
    values = as_text(labels or {})
    with open_writer(folder) as writer:
        # Inputs are listed under the lock, so that no other export can have seen a later state of a file.
        job = Job(
            writer,
            kind=kind,
            run=None if run is None else path_text(run),
            strict=strict,
            refresh=refresh,
            labels=values,
            progress=progress,
        )
        needs_input = not (refresh and writer.ledger.entries)
        found, own = find(inputs, may_be_empty=not needs_input), uri_of(folder)
        job.note_search(found)
        sources = [source for source in found.sources if not source.uri.startswith(f"{own}/")]
        others = [dataset for dataset in found.datasets if uri_of(dataset.folder) != own]
        chosen, neighbours = choose(Found(sources, others, found.described), only, run)
        lenders = holders_of_hparams(neighbours, kind) if run is None else Choice([], [])
        sources, datasets = chosen.sources + lenders.sources, chosen.datasets + lenders.datasets
        if datasets:
            job.copy(datasets)
        executor = job.run(sources, executor, workers, found.described if needs_input and not datasets else None)
    keep_rollups(folder, executor, workers)
    job.problems.warn(stacklevel=2)
    for name in sorted(job.tally.pooled_into):
        cause = f"--run (run=) pools a new recording with the earlier ones of {name!r}; give another name to part them"
        warnings.warn(printable(cause), InputWarning, stacklevel=2)
    return _opened(folder, results.of_export(job.tally, has_labels=bool(values), was_refresh=refresh))


def compact(dataset: str | os.PathLike[str]) -> Database:
    """Merge a dataset's small files, as safely as an export writes them, and open it."""
    from tfstats_arrow.store import upkeep

    folder = place_of(dataset)
    result = results.of_compaction(*upkeep.compact(folder))
    keep_rollups(folder)
    return _opened(folder, result)


def label(dataset: str | os.PathLike[str], runs: str | Iterable[str], labels: Mapping[str, object]) -> Database:
    """Set labels on the runs of a dataset that match a name, a folder, a glob or a list, and open it.

    Values are stored as text, and None removes a label. The view `runs` shows them.
    """
    from tfstats_arrow.store import upkeep

    folder = place_of(dataset)
    return _opened(folder, results.of_labelling(upkeep.label_runs(folder, _listed(runs), labels)))


def drop(
    dataset: str | os.PathLike[str],
    runs: str | Iterable[str] | None = None,
    *,
    before: str | date | None = None,
    undo: bool = False,
    confirm: Callable[[Ends], bool] | None = None,
) -> Database:
    """Remove runs from a dataset, as safely as an export adds them, and open it. Exports then pass over their files.

    `runs` is a name, a glob or a list. A folder of runs needs its slash, as in `nightly/`. `before` is a date or a
    time, in UTC unless it has a zone: a run has to have ended by then, and one that records no time stays. With `undo`,
    exports take the runs again, if their files exist.

    `confirm` is first called with the time at which each run ended, by its name. Nothing goes unless it returns True.
    """
    from tfstats_arrow.store import upkeep
    from tfstats_arrow.store.writer import require_dataset

    folder = place_of(dataset)
    if undo:
        if runs is None or before is not None:
            raise Error("a drop is undone by the names of its runs, or by a glob such as '*'")
        return _opened(folder, results.of_undoing(upkeep.forget_drops(folder, _listed(runs))))
    if runs is None and before is None:
        raise Error("name the runs to drop, or give a date with --before (before=)")
    limit = None if before is None else _moment(before)
    require_dataset(folder)
    db = _opened(folder)
    ends = _last_times(db)
    names = set(ends)
    if runs is not None:
        # Repeating a command that dropped the run `a` must not drop all the runs in the folder `a`.
        known = {entry.run for entry in db._engine.datasets[0].ledger.entries.values()}
        folders: Folders = "unmatched" if confirm and known.isdisjoint(_listed(runs)) else "never"
        names = runs_named(_listed(runs), ends, path_text(folder), folders=folders)
    ends = {run: ends[run] for run in sorted(names) if limit is None or (ends[run] or limit) < limit}
    if ends and confirm and not confirm(ends):
        raise Error("nothing was dropped, as that was not confirmed")
    if ends:
        upkeep.drop_runs(folder, list(ends))
        keep_rollups(folder)
    return _opened(folder, results.of_drop(list(ends)))


def repair(dataset: str | os.PathLike[str]) -> Database:
    """Verify every file of a dataset, keep every sound row, move damaged files to `_set-aside`, and open it.

    `problems` names the sources that may have lost rows, and the next export reads again those that still exist.
    """
    from tfstats_arrow.store.repair import repair as repair_folder

    folder = place_of(dataset)
    result = results.of_repair(repair_folder(folder))
    keep_rollups(folder)
    return _opened(folder, result)


def _last_times(db: Database) -> Ends:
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


def _opened(folder: Place, result: Result | None = None) -> Database:
    show_tables_in_notebooks()
    return Database(None, open_datasets([folder]), result=result)
