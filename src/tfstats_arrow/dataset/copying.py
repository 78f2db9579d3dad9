"""Rows that are already in tables, as a new dataset."""

import os
from collections.abc import Sequence

from tfstats_arrow.dataset.stores import Store
from tfstats_arrow.dataset.writer import Sink, write_dataset
from tfstats_arrow.schema import TABLES


def copy_stores(stores: Sequence[Store], destination: str | os.PathLike[str]) -> None:
    def fill(sink: Sink) -> int:
        for store in stores:
            for name, table in TABLES.items():
                for rows in store.batches(table):
                    sink(name, rows)
        return stores[-1].id_limit

    write_dataset(destination, fill)
