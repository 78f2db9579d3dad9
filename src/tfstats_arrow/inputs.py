"""Opens what the user named: picks the runs, and leaves out what one input repeats of another."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.files.window import UnreadableError, open_window
from tfstats_arrow.engine.connect import LazyScan
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.exporting.identity import identify
from tfstats_arrow.exporting.verdicts import Request
from tfstats_arrow.formats import kind_named
from tfstats_arrow.formats.events import RESERVED_NAME
from tfstats_arrow.formats.reading.memory import MemoryStore
from tfstats_arrow.formats.reading.patterns import Patterns, patterns_in, runs_named
from tfstats_arrow.formats.reading.sources import Found, Source
from tfstats_arrow.schema.table import TEXT, TEXT_MAP
from tfstats_arrow.store.fingerprint import TELLING_BYTES
from tfstats_arrow.store.labels import labels_of
from tfstats_arrow.store.ledger import Entry, Ledger
from tfstats_arrow.store.merging import plan_merge
from tfstats_arrow.store.runs import unnumbered
from tfstats_arrow.store.stores import DatasetStore
from tfstats_arrow.views import LIBRARY

_RUN_HPARAMS = pa.schema({"run": TEXT, "hparams": TEXT_MAP})


def without_repeats(
    sources: Sequence[Source], datasets: Sequence[DatasetStore], kind: str | None, run: str | None
) -> tuple[list[Source], list[DatasetStore]]:
    """Return the files and datasets, with each source kept only in the input that has the most of it."""
    kept = list(datasets)
    for later in range(1, len(kept)):
        for earlier in range(later):
            ours, theirs = kept[earlier], kept[later]
            ledger = Ledger.of(ours.traced_entries())
            merges = plan_merge(theirs.traced_entries(), theirs.rows_of, ledger, ours.rows_of, share_runs=True)
            kept[earlier] = _without(ours, [each.ours for each in merges if each.action == "better"])
            kept[later] = _without(theirs, [each.theirs for each in merges if each.action == "held"])
    files = _without_copies(sources, kind)
    for index, dataset in enumerate(kept if files else []):
        files, kept[index] = _beside(files, dataset, Request(kind, run))
    return files, kept


def _without_copies(sources: Sequence[Source], kind: str | None) -> list[Source]:
    """Leave out a gzipped copy of a file beside it, and an event file that is a copy or a prefix of another."""
    alike: dict[object, list[Source]] = defaultdict(list)
    logs = [source for source in sources if source.folder and RESERVED_NAME in source.path.rpartition("/")[2]]
    logs_in = Counter(source.folder for source in logs)
    for source in (each for each in logs if logs_in[each.folder] > 1):
        with suppress(UnreadableError), open_window(source.content) as window:
            alike[source.folder, bytes(window.peek(TELLING_BYTES))].append(source)
    for source in (each for each in sources if each.folder):
        alike[source.uri.removesuffix(".gz")].append(source)
    suspects = {source.uri: source for group in alike.values() if len(group) > 1 for source in group}
    verdicts = identify([replace(each) for each in suspects.values()], Ledger(), lambda *_: (), Request(kind))
    copies = {verdict.source.uri for verdict in verdicts if verdict.action == "copy"}
    return [source for source in sources if source.uri not in copies]


def _beside(sources: Sequence[Source], dataset: DatasetStore, request: Request) -> tuple[list[Source], DatasetStore]:
    """Return the files that have rows which the dataset lacks, and the dataset without the sources they replace."""
    ledger = Ledger.of(dataset.traced_entries(), dataset.ledger.seen)
    files, replaced = [], []
    for verdict in identify(sources, ledger, dataset.rows_of, request, reached=[dataset.folder]):
        source, entry = verdict.source, verdict.entry
        if verdict.needs_reading:
            files.append(source)
            source.labels = labels_of(dataset.labels(), source.run) or source.labels
            replaced += verdict.supersedes
            if entry and verdict.start and (verdict.offset is not None or entry.is_irreplaceable):
                source.first_byte = verdict.start.offset
            elif entry:
                replaced.append(entry)
    return files, _without(dataset, replaced)


def _without(dataset: DatasetStore, entries: Sequence[Entry | None]) -> DatasetStore:
    left_out = set(entries)
    return dataset.only([entry for entry in dataset.entries if entry not in left_out]) if entries else dataset


class Choice(NamedTuple):
    """A selection of the inputs' runs, as files and datasets."""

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


def choose(found: Found, only: Patterns | None, run: str | None) -> tuple[Choice, Choice]:
    """Return the runs that were picked, and those above and below them, which may hold their hyperparameters.

    `only` goes by the names that the runs have before `run` renames them.
    """
    whole = Choice(found.sources, open_datasets([each.folder for each in found.datasets]))
    chosen = Choice(whole.sources, list(whole.datasets))
    for number, named in enumerate(found.datasets):
        if named.paths:
            runs = runs_named(named.paths, whole.datasets[number].runs, path_text(named.folder), folders="always")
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
    """Return the neighbouring runs that logged hyperparameters and did not train."""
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


def hparams_among(chosen: Choice, neighbours: Choice, kind: str | None) -> LazyScan:
    """Return a scan of the chosen runs' hyperparameters, with those from their neighbours. It reads on first use."""

    @cache
    def rows() -> list[pa.Table]:
        runs = chosen.runs | neighbours.runs
        datasets = {each.first_id: each for each in (*chosen.datasets, *neighbours.datasets)}
        both = Choice(
            [*chosen.sources, *neighbours.sources], [each.whole.only_runs(runs) for each in datasets.values()]
        )
        found = _query(both, kind, "FROM shared_run_hparams")
        return [found.filter(pc.is_in(found["run"], pa.array(chosen.runs, TEXT))).cast(_RUN_HPARAMS)]

    return LazyScan(_RUN_HPARAMS, lambda: iter(rows()))


def _query(choice: Choice, kind: str | None, query: str) -> pa.Table:
    """Run a query over runs that the user did not ask for, without reporting their damage."""
    sources = [replace(source, named=False) for source in choice.sources]
    memory, datasets = load(Choice(sources, sorted(choice.datasets, key=lambda each: each.first_id)), kind, None, None)
    if memory:
        memory.loader.problems.forget_damage()
    return Engine(memory, datasets, LIBRARY).arrow(query)


def load(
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
    """Warn if `run` seems to be meant as a filter, since pooled figures would then pass for those of one run."""
    advice = "To read only some runs, use --only (only=)"
    for dataset in (each for each in datasets if each.runs != {run}):
        cause = f"--run (run=) has no effect on a dataset, whose runs keep their names. {advice}"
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
