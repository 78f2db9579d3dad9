"""This module says where a step's change lies. It gives times, as shares mislead if parts move both ways."""

from collections.abc import Iterator, Sequence

from tfstats_arrow.answers.analyses.diff.changes import Change
from tfstats_arrow.answers.blocks.figure import short
from tfstats_arrow.answers.blocks.units import duration, signed_duration
from tfstats_arrow.views.machine import Machine

_CAUSES = {
    "compute": "computing",
    "input": "waiting for input",
    "compile": "compiling",
    "collective": "waiting for collectives",
    "transfer": "waiting for transfers",
    "launch": "launching ops",
    "host": "the host",
    "unknown": "time whose events were lost",
}
_INDIRECT = {
    "background": "Beside the ops, {} works for {} more in each step. That can take their cores, or hold the GIL.",
    "overlap": "The host works no longer than before, but {} keeps {} of its work from overlapping the ops.",
}
_NOUNS = {"node": "node", "op": "op type", "layer": "layer"}
_MOST_NAMED, _LEAST_NAMED_SHARE = 3, 0.1  # the share is of the largest part's change
_MAX_CHARS = 200


def explanation(
    whole: Change, parts: Sequence[Change], causes: Sequence[Change], indirect: Sequence[Change], machine: Machine
) -> str | None:
    """Return the sentences that follow a step's verdict, or None if there is nothing to add."""
    has_moved = whole.verdict in ("worse", "better", "changed") and bool(whole.delta)
    named = _named(parts, whole)
    sentences: list[str | None] = [
        _INDIRECT[row.subject].format(short(row.name, _MAX_CHARS), duration(row.delta or 0)) for row in indirect
    ]
    sentences.append(_renaming_hint(parts) or _on_parts(named, whole))
    if has_moved and not indirect:
        sentences.append(machine.in_words(whole.delta or 0))
    if has_moved and not any(sentences):
        sentences.append("No one part stands out from its own noise.")
    is_explained = indirect or 2 * abs(sum(part.delta or 0 for part in named)) >= abs(whole.delta or 0)
    if has_moved and not is_explained and machine.is_same_program and not machine.in_words(whole.delta or 0):
        sentences.append("No op was edited, so the machine may have changed.")
    if whole.verdict == "changed" and all(part.verdict != "worse" for part in parts):
        sentences.append("Runs whose steps vary this much can differ by that, so it does not count.")
    if moved := sorted((cause for cause in causes if cause.verdict != "same"), key=lambda cause: -cause.weight):
        sentences.append(f"By cause: {', '.join(f'{_CAUSES[c.name]} {signed_duration(c.delta or 0)}' for c in moved)}.")
    return " ".join(filter(None, sentences)) or None


def _named(parts: Sequence[Change], whole: Change) -> list[Change]:
    """Return the few parts that clearly moved most. Those that are to blame come first."""
    blamed = ("better", "removed") if whole.verdict == "better" else ("worse", "added")
    least = max(whole.base or 0, whole.new or 0) / 100
    moved = [part for part in parts if part.verdict not in ("same", "unknown") and abs(part.delta or 0) >= least]
    moved.sort(key=lambda part: (part.verdict not in blamed, -part.weight))
    largest = max((part.weight for part in moved), default=0)
    return [part for part in moved if part.weight >= _LEAST_NAMED_SHARE * largest][:_MOST_NAMED]


def _on_parts(named: Sequence[Change], whole: Change) -> str | None:
    if not named:
        return None
    clauses = list(_clauses(named))
    rest = (whole.delta or 0) - sum(part.delta or 0 for part in named)
    if abs(rest) >= _LEAST_NAMED_SHARE * max(abs(part.delta or 0) for part in named):
        clauses.append(f"all the rest {_more_or_less(rest)}")
    return f"On average, {', '.join(clauses[:-1])}{', and ' * (len(clauses) > 1)}{clauses[-1]}."


def _clauses(named: Sequence[Change]) -> Iterator[str]:
    first, *others = named
    detail = f" ({short(first.detail, _MAX_CHARS)})" if first.detail else ""
    is_new = " is new and" if first.verdict == "added" else ""
    yield f"{short(first.name, _MAX_CHARS)}{is_new} takes {_more_or_less(first.delta or 0)}{detail}"
    yield from (f"{short(part.name, _MAX_CHARS)} {_more_or_less(part.delta or 0)}" for part in others)


def _more_or_less(ns: float) -> str:
    return f"{duration(abs(ns))} {'more' if ns > 0 else 'less'}"


def _renaming_hint(parts: Sequence[Change]) -> str | None:
    """Return advice to compare by layer or op type, if most of the time is in names that only one side has."""
    ops = [part for part in parts if part.subject != "activity"]
    old_ns, new_ns = (sum(getattr(part, side) or 0 for part in ops) for side in ("base", "new"))
    gone = [part for part in parts if part.verdict == "removed"]
    come = sum(part.new or 0 for part in parts if part.verdict == "added")
    if sum(part.base or 0 for part in gone) <= old_ns / 2 or come <= new_ns / 2:
        return None
    by = gone[0].subject
    others = " or ".join(f"--by {part}" for part in ("layer", "op") if part != by)
    return (
        f"Most of the time is in {_NOUNS[by]}s that only one side has. If they were renamed or compiled, try {others}."
    )
