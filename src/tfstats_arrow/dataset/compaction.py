"""Merges a dataset's small files."""

from collections.abc import Iterator, Sequence

from tfstats_arrow.dataset.manifest import Part
from tfstats_arrow.dataset.parquet import write_part
from tfstats_arrow.dataset.writer import open_existing
from tfstats_arrow.files.remote import Place
from tfstats_arrow.formats import TABLES

TARGET_BYTES = 128 << 20
_COMMIT_BYTES = 8 * TARGET_BYTES  # which is also the free space that it needs


def compact(folder: Place) -> tuple[int, int]:
    """Returns how many files were merged, and into how many. A file of an older release gets today's columns."""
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
    """Only neighbours are merged, so rows keep their order and filters still skip files."""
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
