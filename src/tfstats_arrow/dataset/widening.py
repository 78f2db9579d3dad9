"""Gives older files the columns that were added since, as a plain reader needs all of a table's files alike."""

import warnings

from tfstats_arrow.dataset.manifest import Part
from tfstats_arrow.dataset.ownership import parents_first
from tfstats_arrow.dataset.parquet import write_part
from tfstats_arrow.dataset.verified import PartFiles
from tfstats_arrow.files.listing import path_text
from tfstats_arrow.files.remote import Place

WIDENED_BYTES = 1 << 30  # of a table, unasked


def with_even_columns(parts: dict[str, list[Part]], files: PartFiles, staging: Place) -> dict[str, list[Part]]:
    """The parts of each table whose files differed. The older ones are written again, into `staging`."""
    widened = {}
    for table in parents_first():
        own = parts[table.name]
        if len({part.columns for part in own}) < 2:
            continue
        older = {part for part in own if part.columns < len(table.columns)}
        if sum(part.size for part in older) > WIDENED_BYTES:
            cause = f"older files of {table.name} lack its new columns, which trips other tools; run `tfstats compact`"
            warnings.warn(f"{path_text(files.folder)}: {cause}", RuntimeWarning, stacklevel=1)
            continue
        rewritten = {
            part: write_part(table, staging, part.first_slot, part.last_slot, files.rows(table, part)) for part in older
        }
        widened[table.name] = [rewritten.get(part, part) for part in own]
    return widened
