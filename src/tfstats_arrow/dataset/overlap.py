"""Leaves out what one input repeats of another, so that inputs which are read together count each row once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tfstats_arrow.dataset.identity import Request, identify
from tfstats_arrow.dataset.labels import labels_of
from tfstats_arrow.dataset.ledger import Entry, Ledger
from tfstats_arrow.dataset.merging import plan_merge
from tfstats_arrow.dataset.stores import DatasetStore
from tfstats_arrow.formats.events.recognising import RESERVED_NAME
from tfstats_arrow.reading.sources import Source


def without_repeats(
    sources: Sequence[Source], datasets: Sequence[DatasetStore], kind: str | None, run: str | None
) -> tuple[list[Source], list[DatasetStore]]:
    """Return the inputs, of which only the fullest has any one source."""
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
    """Leave out a file that repeats one beside it. Only those are opened whose names or sizes suggest that."""
    alike: dict[object, list[Source]] = defaultdict(list)
    for source in sources:
        if source.folder:
            alike[source.uri.removesuffix(".gz")].append(source)
            if RESERVED_NAME in source.path.rpartition("/")[2]:
                alike[source.folder, source.size].append(source)
    suspects = {source.uri: source for group in alike.values() if len(group) > 1 for source in group}
    verdicts = identify([replace(each) for each in suspects.values()], Ledger(), lambda *_: (), Request(kind))
    copies = {verdict.source.uri for verdict in verdicts if verdict.action == "copy"}
    return [source for source in sources if source.uri not in copies]


def _beside(sources: Sequence[Source], dataset: DatasetStore, request: Request) -> tuple[list[Source], DatasetStore]:
    """Return the files that have rows which the dataset lacks, and the dataset without what they replace."""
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
