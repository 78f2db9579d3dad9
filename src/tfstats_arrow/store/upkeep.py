"""Compacts a dataset's small files, labels runs, drops them, and undoes drops."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.formats import TABLES
from tfstats_arrow.formats.reading.patterns import runs_named
from tfstats_arrow.store.full_disk import other_disk
from tfstats_arrow.store.labels import GivenLabels, as_text, set_labels
from tfstats_arrow.store.manifest import Part
from tfstats_arrow.store.parquet import write_part
from tfstats_arrow.store.storage import DiskFullError
from tfstats_arrow.store.writer import open_existing

TARGET_BYTES = 128 << 20
_COMMIT_BYTES = 8 * TARGET_BYTES  # a compaction commits after this much, which bounds the free space that it needs


def compact(folder: Place) -> tuple[int, int]:
    """Merge small files, and give older files the current columns. Return how many were merged, and into how many."""
    merged = made = uncommitted = 0
    with open_existing(folder) as writer:
        for name, table in TABLES.items():
            for group in list(_groups(writer.parts[name])):
                if len(group) == 1 and group[0].columns == len(table.columns):
                    continue
                batches = (rows for part in group for rows in writer.files.rows(table, part))
                slots = min(part.first_slot for part in group), max(part.last_slot for part in group)
                new = write_part(table, writer.staging, *slots, batches)
                parts = writer.parts[name]
                parts[parts.index(group[0]) : parts.index(group[-1]) + 1] = [new]
                merged += len(group)
                made += 1
                uncommitted += new.size
                if uncommitted >= _COMMIT_BYTES:
                    writer.commit(widen=False)
                    uncommitted = 0
        if uncommitted:
            writer.commit(widen=False)
    return merged, made


def _groups(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Yield groups of files to merge. Only neighbours join, so rows keep their order and filters still skip files."""
    group: list[Part] = []
    size = 0
    for part in parts:
        if group and (size >= TARGET_BYTES * 3 // 4 or size + part.size > TARGET_BYTES):
            yield group
            group, size = [], 0
        group.append(part)
        size += part.size
    if group:
        yield group


def label_runs(folder: Place, patterns: Sequence[str], labels: GivenLabels) -> list[str]:
    values = as_text(labels)
    with open_existing(folder) as writer:
        runs = sorted(runs_named(patterns, writer.ledger.runs(), path_text(folder), folders="unmatched"))
        for run in runs:
            set_labels(writer.labels, run, values)
        writer.commit()
    return runs


def drop_runs(folder: Place, runs: Sequence[str]) -> None:
    """Delete the runs' rows, but keep their hashes so that later exports skip the files."""
    try:
        _drop(folder, set(runs), stage_in=None)
    except DiskFullError:
        if not (elsewhere := other_disk(folder)):
            raise
        _drop(folder, set(runs), stage_in=elsewhere)


def forget_drops(folder: Place, patterns: Sequence[str]) -> list[str]:
    with open_existing(folder) as writer:
        dropped = [entry for entry in writer.ledger.entries.values() if entry.is_dropped]
        names = {entry.run for entry in dropped}
        runs = sorted(runs_named(patterns, names, path_text(folder), folders="unmatched", noun="dropped run"))
        for entry in dropped:
            if entry.run in runs:
                del writer.ledger.entries[entry.source_id]
        writer.commit()
    return runs


def _drop(folder: Place, runs: set[str], stage_in: Path | None) -> None:
    with open_existing(folder, stage_in) as writer:
        for entry in writer.ledger.sources():
            if entry.run in runs:
                writer.remove_rows(entry)
                entry.is_dropped, entry.cursor, entry.problems, entry.keys = True, None, [], {}
        if runs:
            writer.commit(widen=False)
