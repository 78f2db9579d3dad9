"""From inputs to a Database."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.analyses import LIBRARY
from tfstats_arrow.database import Database
from tfstats_arrow.dataset.overlap import without_repeats
from tfstats_arrow.dataset.runs import unnumbered
from tfstats_arrow.dataset.stores import DatasetStore
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.files.listing import path_text
from tfstats_arrow.files.remote import Place
from tfstats_arrow.formats import TABLES, kind_named
from tfstats_arrow.reading.loader import Progress
from tfstats_arrow.reading.memory import MemoryStore
from tfstats_arrow.reading.patterns import Patterns, patterns_in, runs_named
from tfstats_arrow.reading.sources import Found, Inputs, ReadCall, Source, find
from tfstats_arrow.schema.table import TEXT, TEXT_MAP
from tfstats_arrow.sql.connect import LazyScan
from tfstats_arrow.sql.engine import Engine

_RUN_HPARAMS = pa.schema({"run": TEXT, "hparams": TEXT_MAP})


class Choice(NamedTuple):
    """Some of the inputs' runs."""

    sources: list[Source]
    datasets: list[DatasetStore]

    def __bool__(self) -> bool:
        return bool(self.sources or self.datasets)

    @property
    def runs(self) -> set[str]:
        return {source.run for source in self.sources}.union(*(dataset.runs for dataset in self.datasets))

    def only(self, runs: set[str]) -> "Choice":
        sources = [source for source in self.sources if source.run in runs]
        return Choice(sources, [dataset.only_runs(runs) for dataset in self.datasets if runs and runs & dataset.runs])


def read(
    *inputs: Inputs,
    kind: str | None = None,
    run: str | None = None,
    strict: bool = False,
    progress: Progress | None = None,
    only: Patterns | None = None,
) -> Database:
    """Read files, folders, globs, URLs, datasets, bytes or TensorFlow's messages; one, several or a list.

    Damage is skipped with an InputWarning and a row in `problems`; with `strict`, it raises Error.
    Error is also raised if a file named outright is of no known kind, or if nothing was readable.
    `kind` overrides what the content suggests, and `run` names the run of every file.
    `progress` is called with the bytes read and the bytes in all.
    `only` picks runs by a name, a glob or a list of them. So does a path into a dataset: `history/nightly`.
    """
    found = find(inputs)
    patterns = None if only is None else list(patterns_in(only))
    chosen, neighbours = choose(found, patterns, run)
    if strict and (flaw := next((flaw for dataset in chosen.datasets for flaw in dataset.damage()), None)):
        raise flaw
    memory, datasets = _load(chosen, kind, run, found.described, strict=strict, progress=progress)
    if memory:
        if strict:
            memory.catch_up(TABLES["problems"])
        memory.loader.problems.warn(stacklevel=2)
    given = {"_run_hparams": _hparams_among(chosen, neighbours, kind)} if neighbours and run is None else {}
    db = Database(memory, datasets, LIBRARY._replace(given=given))
    options = {"kind": kind, "run": run, "only": patterns}
    given_options = {name: value for name, value in options.items() if value is not None}
    db._engine.read_call = ReadCall(found.paths, given_options) if found.paths else None
    return db


def choose(found: Found, only: Patterns | None, run: str | None) -> tuple[Choice, Choice]:
    """Return the runs that were picked, and those above and below them, which may hold their hyperparameters.

    `only` goes by the names that the runs have before `run` renames them.
    """
    whole = Choice(found.sources, open_datasets([each.folder for each in found.datasets]))
    chosen = Choice(whole.sources, list(whole.datasets))
    for number, named in enumerate(found.datasets):
        if named.paths:
            runs = runs_named(named.paths, whole.datasets[number].runs, path_text(named.folder), as_paths=True)
            if not named.is_whole:
                chosen.datasets[number] = whole.datasets[number].only_runs(runs)
    if only is not None:
        chosen = chosen.only(runs_named(patterns_in(only), chosen.runs, found.described))
    is_narrowed = only is not None or any(named.paths for named in found.datasets)
    neighbours = whole.only(_neighbours(whole, chosen.runs) if is_narrowed else set())
    if run is not None:
        _doubt_run(path_text(run), chosen.sources, chosen.datasets)
        for source in chosen.sources:
            source.run = path_text(run)
    return chosen, neighbours


def holders_of_hparams(neighbours: Choice, kind: str | None) -> Choice:
    """Return those of the runs that logged hyperparameters and did not train."""
    if not neighbours:
        return neighbours
    query = """
        SELECT run FROM hparams EXCEPT SELECT run FROM steps
        EXCEPT SELECT run FROM scalars GROUP BY run, tag HAVING min(step) < max(step)"""
    return neighbours.only(set(_query(neighbours, kind, query)["run"].to_pylist()))


def _neighbours(whole: Choice, runs: set[str]) -> set[str]:
    """Return the other runs that lie in the folder above one of these, or anywhere below, by name or by path."""
    places = {(source.run, source.folder) for source in whole.sources}
    places |= {(entry.run, entry.folder) for dataset in whole.datasets for entry in dataset.entries}
    paths = {(run, path) for run, folder in places for path in (unnumbered(run), folder) if path}
    own = {path for run, path in paths if run in runs}
    above, below = {path.rpartition("/")[0] for path in own}, tuple(f"{path}/" for path in own)
    return {run for run, path in paths if path in above or path.startswith(below)} - runs


def _hparams_among(chosen: Choice, neighbours: Choice, kind: str | None) -> LazyScan:
    """Return the chosen runs' hyperparameters as they are among their neighbours, which are read only if need be."""

    @cache
    def rows() -> list[pa.Table]:
        runs = chosen.runs | neighbours.runs
        datasets = {each.first_id: each for each in (*chosen.datasets, *neighbours.datasets)}
        both = Choice(
            [*chosen.sources, *neighbours.sources], [each.whole.only_runs(runs) for each in datasets.values()]
        )
        found = _query(both, kind, "FROM _run_hparams")
        return [found.filter(pc.is_in(found["run"], pa.array(chosen.runs, TEXT))).cast(_RUN_HPARAMS)]

    return LazyScan(_RUN_HPARAMS, lambda: iter(rows()))


def _query(choice: Choice, kind: str | None, query: str) -> pa.Table:
    """Run a query over runs that the user did not ask for, and so without a word on their damage."""
    sources = [replace(source, named=False) for source in choice.sources]
    memory, datasets = _load(Choice(sources, sorted(choice.datasets, key=lambda each: each.first_id)), kind, None, None)
    if memory:
        memory.loader.problems.forget_damage()
    return Engine(memory, datasets, LIBRARY).arrow(query)


def _load(
    choice: Choice, kind: str | None, run: str | None, described: str | None, **options: Any
) -> tuple[MemoryStore | None, list[DatasetStore]]:
    """Read the files into memory. `described` names the inputs for the error if nothing is readable."""
    sources, datasets = without_repeats(
        choice.sources, choice.datasets, kind and kind_named(kind).name, run and path_text(run)
    )
    if datasets and not sources:
        return None, datasets
    memory = MemoryStore(kind=kind, first_id=datasets[-1].id_limit if datasets else 0, **options)
    memory.loader.load(sources, must_read=None if datasets else described)
    return memory, datasets


def _doubt_run(run: str, sources: Sequence[Source], datasets: Sequence[DatasetStore]) -> None:
    """`run` is easily taken for a filter, and the pooled figures would then pass for those of one run."""
    advice = "To read only some runs, use --only (only=)"
    for dataset in (each for each in datasets if each.runs != {run}):
        cause = f"--run (run=) picks no run, and renames none in a dataset. {advice}"
        warnings.warn(str(Error(cause, path_text(dataset.folder))), InputWarning, stacklevel=4)
    names = {source.run for source in sources}
    if len(names) > 1:
        cause = f"--run (run=) pools all {len(names):,} runs into one, named {run!r}. {advice}"
        warnings.warn(cause, InputWarning, stacklevel=4)


def open_datasets(folders: Sequence[Place]) -> list[DatasetStore]:
    datasets: list[DatasetStore] = []
    for folder in folders:
        datasets.append(DatasetStore(folder, datasets[-1].id_limit if datasets else 0))
    return datasets
