"""Labels runs, and drops them."""

from collections.abc import Sequence
from pathlib import Path

from tfstats_arrow.dataset.full_disk import other_disk
from tfstats_arrow.dataset.labels import GivenLabels, as_text, set_labels
from tfstats_arrow.dataset.runs import runs_matching
from tfstats_arrow.dataset.storage import DiskFullError
from tfstats_arrow.dataset.writer import open_existing
from tfstats_arrow.files.listing import path_text
from tfstats_arrow.files.remote import Place


def label_runs(folder: Place, patterns: Sequence[str], labels: GivenLabels) -> list[str]:
    values = as_text(labels)
    with open_existing(folder) as writer:
        runs = runs_matching(patterns, writer.ledger.runs(), path_text(folder))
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
        runs = runs_matching(patterns, {entry.run for entry in dropped}, path_text(folder), "dropped run")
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
