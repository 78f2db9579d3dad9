"""This module says what a change to a dataset did, to Python and on the command line alike."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tfstats_arrow.answers.blocks.units import counted
from tfstats_arrow.errors import printable
from tfstats_arrow.store.runs import unnumbered
from tfstats_arrow.store.storage import SET_ASIDE

if TYPE_CHECKING:
    from tfstats_arrow.exporting.recording import Tally
    from tfstats_arrow.store.repair import Repaired

_TALLIED = {"steps": "step", "nodes": "node", "scalars": "scalar", "tensors": "tensor"}


@dataclass(frozen=True)
class Result:
    """What a change to a dataset did. `str` gives the sentences that the command prints."""

    sentences: Sequence[str]
    runs: Sequence[str] = ()  # that were added, labelled, dropped or let in again
    rows: Mapping[str, int] = field(default_factory=dict)  # that an export added or a repair lost, by table
    files: Mapping[str, int] = field(default_factory=dict)  # by what happened to them

    def __str__(self) -> str:
        return "\n".join(map(printable, self.sentences))


def of_export(tally: "Tally", *, has_labels: bool, was_refresh: bool) -> Result:
    changes = Counter(tally.changes.values()) + Counter(damaged=len(tally.damaged))
    tables = [name for name in _TALLIED if tally.rows[name] or name in ("steps", "nodes")]
    *some, last = [counted(tally.rows[name], _TALLIED[name]) for name in tables]
    shown = ["new", "grown", "rewritten", *(change for change in ("refreshed", "moved") if changes[change])]
    read = ", ".join(f"{changes[change]:,} {change}" for change in shown)
    rest = f"{changes['unchanged']:,} skipped as unchanged, {changes['damaged']:,} damaged"
    sentences = [f"Added {', '.join(some)} and {last}. Sources: {read}, {rest}."]
    if changes["copy"]:
        sentences.append(f"Passed over {counted(changes['copy'], 'file')} whose content another file of its run has.")
    if numbered := sorted(run for run in tally.new_runs if run != unnumbered(run)):
        sentences.append(
            f"A folder was used for a new recording, which starts a run of its own: {', '.join(numbered)}."
        )
    if has_labels:
        sentences.append(f"Labelled {counted(len(tally.new_runs), 'new run')}; `tfstats label` labels any other.")
    if changes["dropped"]:
        files = counted(changes["dropped"], "file")
        sentences.append(f"Passed over {files} of dropped runs; `tfstats drop --undo` ends that.")
    if tally.outdated:
        advice = "their files are gone or changed" if was_refresh else "--refresh reads again those that still exist"
        sentences.append(f"An older reader wrote {counted(tally.outdated, 'source')}; {advice}.")
    return Result(sentences, sorted(tally.new_runs), dict(+tally.rows), dict(changes))


def of_compaction(merged: int, made: int) -> Result:
    sentence = f"Merged {counted(merged, 'file')} into {made:,}." if made else "Nothing to merge."
    return Result([sentence], files={"merged": merged, "made": made})


def of_labelling(runs: Sequence[str]) -> Result:
    return Result([f"Labelled {counted(len(runs), 'run')}."], runs)


def of_drop(runs: Sequence[str]) -> Result:
    advice = "To undo that, run `tfstats drop --undo`, and export the files again."
    return Result([f"Dropped {counted(len(runs), 'run')}. {advice}" if runs else "Nothing to drop."], runs)


def of_undoing(runs: Sequence[str]) -> Result:
    return Result([f"The next export of their files brings back {counted(len(runs), 'run')}."], runs)


def of_repair(repaired: "Repaired") -> Result:
    sentences = [f"{flaw.path}: {flaw.cause.partition(';')[0]}." for flaw in repaired.flaws]
    if repaired.lost_ledger:
        sentences.append(
            "The record of the files was made anew: the next export reads each again, and those of dropped runs too."
        )
    if repaired.saved_rows:
        sentences.append(f"Rows saved from damaged files: {_by_table(repaired.saved_rows)}.")
    if repaired.restored_sources:
        sentences.append(f"Restored {counted(repaired.restored_sources, 'source')} from the files of an older backup.")
    if repaired.set_aside:
        sentences.append(f"Moved {counted(len(repaired.set_aside), 'file')} to {SET_ASIDE}.")
    lost = repaired.lost_rows if repaired.sources else {}
    if lost:
        sources = counted(len(repaired.sources), "source")
        when = " before that" if repaired.restored_sources else ""
        sentences.append(f"Rows lost{when}: {_by_table(lost)}. All other rows are kept.")
        sentences.append(f"`problems` names {sources}; the next export reads again those that still exist.")
    else:
        sentences.append("Repaired, and no row was lost." if sentences else "Nothing to repair.")
    return Result(
        sentences, rows=dict(lost), files={"damaged": len(repaired.flaws), "set aside": len(repaired.set_aside)}
    )


def _by_table(rows: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} of {name}" for name, count in rows.items())
