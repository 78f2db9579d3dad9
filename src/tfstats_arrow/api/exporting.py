"""From inputs to a dataset."""

import os

from tfstats_arrow.api.reading import open_datasets, read
from tfstats_arrow.containers.sources import Inputs, find
from tfstats_arrow.database import Database
from tfstats_arrow.load.loader import Loader, Progress
from tfstats_arrow.schema import TABLES


def export(
    inputs: Inputs,
    destination: str | os.PathLike[str],
    *,
    kind: str | None = None,
    run: str | None = None,
    strict: bool = False,
    progress: Progress | None = None,
) -> Database:
    """Stream `inputs` into a dataset, in a new or empty folder, and open it. The options are `read`'s."""
    from tfstats_arrow.dataset.writer import Sink, write_dataset

    found = find(inputs, run=run)
    datasets = open_datasets(found.datasets)

    def fill(sink: Sink) -> int:
        for dataset in datasets:
            for name, table in TABLES.items():
                for rows in dataset.batches(table):
                    sink(name, rows)
        first_id = datasets[-1].id_limit if datasets else 0
        loader = Loader(sink, kind=kind, strict=strict, progress=progress, first_id=first_id)
        loader.load(found.sources, must_read=None if datasets else found.described)
        loader.catch_up()
        loader.problems.warn(stacklevel=5)
        return loader.out.id_limit

    write_dataset(destination, fill)
    return read(destination)
