"""Keeps the rows of a read in memory."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfstats_arrow.formats.reading.loader import Loader
from tfstats_arrow.schema.inputs import PROBLEMS
from tfstats_arrow.schema.table import Table


class MemoryStore:
    """Holds the rows that its loader reads. `options` are passed to the loader."""

    def __init__(self, first_id: int = 0, **options: Any) -> None:
        self.first_id = first_id
        held: dict[str, list[pa.Table]] = defaultdict(list)
        self._rows = held
        self._lock = threading.RLock()
        self.loader = Loader(lambda name, rows: held[name].append(rows), lazy=True, first_id=first_id, **options)
        # Work that was put off is in a cycle with the sink, and would keep the rows until a garbage collection.
        weakref.finalize(self, held.clear).atexit = False

    @property
    def id_limit(self) -> int:
        return self.loader.out.id_limit

    def batches(self, table: Table) -> Iterator[pa.Table]:
        if not self.is_complete(table):  # catching up takes a lock, which a thread may hold for another table
            self.catch_up(table)
        return iter(self._rows[table.name].copy())

    def is_complete(self, table: Table) -> bool:
        """Return True if no work is left that could add rows to a table."""
        return table is not PROBLEMS and not self.loader.out.has_put_off(table)

    def catch_up(self, table: Table | None = None) -> None:
        """Do the work that was put off for `table`, or all of it, and warn of any damage that this finds."""
        with self._lock:
            self.loader.catch_up(table)
            self.loader.problems.warn(stacklevel=1)
