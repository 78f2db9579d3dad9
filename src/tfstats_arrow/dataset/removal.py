"""Takes the rows of some sources out of a dataset's files."""

from collections.abc import Iterator, Sequence

from tfstats_arrow.dataset.ledger import Entry
from tfstats_arrow.dataset.manifest import Part
from tfstats_arrow.dataset.ownership import OwnedRows, filtered, parents_first
from tfstats_arrow.dataset.parquet import write_part
from tfstats_arrow.dataset.stores import parts_of
from tfstats_arrow.dataset.verified import PartFiles
from tfstats_arrow.files.remote import Place
from tfstats_arrow.schema.table import Table


def remove_sources(
    removed: Sequence[Entry], kept: Sequence[Entry], parts: dict[str, list[Part]], files: PartFiles, staging: Place
) -> dict[str, list[Part]]:
    """Return the parts that are left. Those that also held other rows are written again, into `staging`."""
    owned, left = OwnedRows(removed), {}
    every_part = [part for table in parents_first() for part in parts[table.name]]
    touched, shared = set(parts_of(removed, every_part)), set(parts_of(kept, every_part))

    def rest(table: Table, part: Part) -> Iterator[Part]:
        if part not in touched:
            yield part
        elif part in shared:
            count = sum(owned.mask(table, rows).sum() for rows in files.rows(table, part, [str(table.owner)]))
            if not count:
                yield part
            elif count < part.rows:
                others = (filtered(rows, ~owned.mask(table, rows)) for rows in files.rows(table, part))
                yield write_part(table, staging, part.first_slot, part.last_slot, others)

    for table in parents_first():
        left[table.name] = [each for part in parts[table.name] for each in rest(table, part)]
    return left
