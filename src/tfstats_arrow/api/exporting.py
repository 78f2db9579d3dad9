"""From inputs to a dataset."""

import os
from collections.abc import Mapping
from concurrent.futures import Executor

from tfstats_arrow.api.reading import Choice, choose, holders_of_hparams, open_datasets
from tfstats_arrow.database import Database, keep_rollups
from tfstats_arrow.dataset import compaction
from tfstats_arrow.dataset.export.job import Job
from tfstats_arrow.dataset.export.recording import Tally
from tfstats_arrow.dataset.labels import as_text
from tfstats_arrow.dataset.storage import place_of
from tfstats_arrow.dataset.writer import open_writer
from tfstats_arrow.errors import Error
from tfstats_arrow.files.listing import path_text
from tfstats_arrow.formats import kind_named
from tfstats_arrow.reading.loader import Progress
from tfstats_arrow.reading.patterns import Patterns
from tfstats_arrow.reading.sources import Found, Inputs, find, uri_of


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
    """
    add_to_dataset(inputs, destination, executor, workers, kind, run, strict, progress, labels, refresh, only)
    return Database(None, open_datasets([place_of(destination)]))


def add_to_dataset(
    inputs: Inputs,
    destination: str | os.PathLike[str],
    executor: Executor | None,
    workers: int | None,
    kind: str | None,
    run: str | None,
    strict: bool,
    progress: Progress | None,
    labels: Mapping[str, object] | None,
    refresh: bool,
    only: Patterns | None,
) -> Tally:
    if workers is not None and (executor or workers < 1):
        raise Error("give an executor, or a number of workers that is at least 1")
    folder, kind = place_of(destination), kind and kind_named(kind).name
    values = as_text(labels or {})
    with open_writer(folder) as writer:
        # Listed under the lock, so that no other export can have seen a later state of a file.
        job = Job(
            writer,
            kind=kind,
            run=None if run is None else path_text(run),
            strict=strict,
            refresh=refresh,
            labels=values,
            progress=progress,
        )
        needs_input = not (refresh and writer.ledger)
        found, own = find(inputs, may_be_empty=not needs_input), uri_of(folder)
        sources = [source for source in found.sources if not source.uri.startswith(f"{own}/")]
        others = [dataset for dataset in found.datasets if uri_of(dataset.folder) != own]
        chosen, neighbours = choose(Found(sources, others, found.described), only, run)
        lenders = holders_of_hparams(neighbours, kind) if run is None else Choice([], [])
        sources, datasets = chosen.sources + lenders.sources, chosen.datasets + lenders.datasets
        if datasets:
            job.copy(datasets)
        job.run(sources, executor, workers, must_read=found.described if needs_input and not datasets else None)
    keep_rollups(folder)
    job.problems.warn(stacklevel=3)
    return job.tally


def compact(dataset: str | os.PathLike[str]) -> Database:
    """Merge a dataset's small files, as safely as an export writes them, and open it."""
    compaction.compact(place_of(dataset))
    keep_rollups(place_of(dataset))
    return Database(None, open_datasets([place_of(dataset)]))
