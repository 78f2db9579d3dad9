"""Stores the results of views run by run (rollups), so that a large history answers quickly.

Rollups belong to no commit, and deleting `_rollups` loses nothing. Instead, each file records what it was made from: a
hash of the view's code, and a stamp of each run's rows. It is used only while both still match.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place, children
from tfstats_arrow.errors import Error
from tfstats_arrow.store import storage
from tfstats_arrow.store.stores import DatasetStore

FOLDER = "_rollups"
Stamps = Mapping[str, str]  # by run


def stamps_of(dataset: DatasetStore) -> Stamps:
    """Return a stamp for each run, which changes with its rows but not with its labels or a compaction.

    The ledger is enough for this: rows are only ever added in new slots, removed with their source, or given up by a
    repair, which leaves a problem. The result is empty if the ledger is lost.
    """
    facts = defaultdict(list)
    for entry in dataset.entries:
        if entry.revisions:
            problems = [(row["kind"], row["message"]) for row in entry.problems]
            # A second repair can give up more rows, and leave the same problem.
            files = dataset.files_of(entry) if entry.has_problem("lost") else None
            digest = entry.fingerprint and entry.fingerprint.digest
            own = entry.source, entry.first_slot, entry.last_slot, entry.revisions, digest, problems, files
            facts[entry.source["run"]].append(json.dumps(own, sort_keys=True))
    return {run: _digest("".join(sorted(own)).encode()) for run, own in facts.items()}


class Rollup:
    """A verified rollup file. It is held in memory, since the next export will replace it."""

    def __init__(self, data: bytes) -> None:
        import pyarrow.parquet as pq  # not at the top, as `verified` explains

        self._data = pa.py_buffer(data)
        schema = pq.read_schema(pa.BufferReader(self._data))
        self.stamps: Stamps = json.loads(schema.metadata[b"stamps"])
        self.schema = schema.remove_metadata()

    def fresh_runs(self, stamps: Stamps) -> set[str]:
        return {run for run, stamp in self.stamps.items() if stamps.get(run) == stamp}

    def rows_of(self, runs: Collection[str]) -> pa.Table:
        return self._rows.filter(pc.is_in(self._rows["run"], pa.array(runs, pa.string()))).cast(self.schema)

    @cached_property
    def _rows(self) -> pa.Table:
        """Read the rows, with text dictionary-encoded: plain node names take hundreds of megabytes for 1,000 runs."""
        import pyarrow.parquet as pq

        texts = [field.name for field in self.schema if field.type == pa.string()]
        file = pq.ParquetFile(pa.BufferReader(self._data), pre_buffer=False, read_dictionary=texts)
        return file.read(use_threads=False).replace_schema_metadata()


def key_of(view: str, code: str) -> str:
    """Return the key under which a view's rollup is stored. `code` defines the view and all that it uses."""
    return f"{view.removeprefix('shared').lstrip('_')}-{_digest(code.encode())}"


def load(folder: Place, key: str) -> Rollup | None:
    for file in _files(folder):
        if file.name.startswith(f"{key}-"):
            with suppress(OSError):
                data = file.read_bytes()
                if file.name == _name(key, data):  # otherwise it is damaged or half written
                    return Rollup(data)
    return None


def store(folder: Place, key: str, rows: pa.Table, stamps: Stamps) -> None:
    """Write a rollup, and delete any other with the same key."""
    import pyarrow.parquet as pq

    sink = pa.BufferOutputStream()
    pq.write_table(rows.replace_schema_metadata({"stamps": json.dumps(stamps)}), sink, compression="zstd")
    data = sink.getvalue().to_pybytes()
    if _is_link(folder / FOLDER):
        raise Error("this is a link, and nothing is written outside a dataset's folder", path_text(folder / FOLDER))
    storage.make_folder(folder / FOLDER)
    storage.write_file(folder / FOLDER / _name(key, data), data)
    for file in _files(folder):
        if file.name.startswith(f"{key}-") and file.name != _name(key, data):
            with suppress(FileNotFoundError):
                file.unlink()


def remove_others(folder: Place, keys: Collection[str]) -> None:
    for file in _files(folder):
        if file.name.rpartition("-")[0] not in keys:
            with suppress(FileNotFoundError):
                file.unlink()
    storage.remove_if_empty(folder / FOLDER)


def _files(folder: Place) -> Iterator[Place]:
    if not _is_link(folder / FOLDER):
        with suppress(OSError):
            yield from [file for file in children(folder / FOLDER) if file.name.endswith(".rollup")]


def _is_link(place: Place) -> bool:
    return isinstance(place, Path) and place.is_symlink()


def _name(key: str, data: bytes) -> str:
    """Return a rollup's file name. It avoids `.parquet`, which a glob over the dataset would take for a table's."""
    return f"{key}-{_digest(data)}.rollup"


def _digest(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)
