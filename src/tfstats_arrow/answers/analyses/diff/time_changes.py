"""This module makes the rows for a step's wall clock: the whole, its causes, and the parts that add up to it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds, Verdict, measured
from tfstats_arrow.answers.analyses.diff.explaining import explanation
from tfstats_arrow.answers.analyses.diff.gate import Gate
from tfstats_arrow.answers.analyses.diff.judging import Evidence
from tfstats_arrow.answers.analyses.diff.sides import Side
from tfstats_arrow.views.accounts import By, Difference, Key, Part
from tfstats_arrow.views.edits import Edit, Steps, edits
from tfstats_arrow.views.moved_lines import Line

_SYNC = """
    SELECT function, source_file, source_line FROM bottlenecks
    WHERE list_contains(?, run) AND reason = 'sync' AND source_line IS NOT NULL ORDER BY dur_ns DESC LIMIT 1"""
_COMPILED = """
    SELECT name FROM shared_compiling SEMI JOIN kept USING (step_id)
    GROUP BY name ORDER BY sum(end_ns - start_ns) DESC, name LIMIT 1"""
_LEAST_CAUSE_SHARE = 0.1  # of a step's change
_FIRST = 1e9  # the weight of the row for the whole


def time_changes(old: Side, new: Side, thresholds: Thresholds, by: By, *, noun: str) -> list[Change]:
    """Return the row for the whole, and then the others. If the samples are `rounds`, the whole is all ops."""
    difference = Difference(old.account, new.account, by)
    edited = edits(difference, Steps(old.runs.page, old.kept), Steps(new.runs.page, new.kept), by)
    if noun == "rounds":  # the profiles can be of any length, so the totals of their calls and work tell nothing
        edited = {key: replace(edit, calls=None) for key, edit in edited.items()}
    for subject, name in edited.keys() - difference.parts.keys():  # they ran, but the step never waited for them
        if subject != "line":
            difference.parts[subject, name] = Part(subject, str(name))

    if (compiling := difference.parts.get(("activity", "compile"))) and compiling.delta > 0:
        compiling.mostly = next((name for (name,) in new.rows(_COMPILED)), None)

    def beside() -> Difference | None:
        return Difference(old.background(by), new.background(by), by) if noun == "steps" else None

    gate = Gate(difference, edited, thresholds, noun, beside)
    whole = measured(
        "step", "step" if noun == "steps" else "all ops", "dur_ns", gate.old_ns, gate.old_ns + gate.delta, 1
    )
    whole = replace(whole, verdict=gate.verdict, p_value=gate.usual.p_value, detail=gate.doubt, doubt=gate.doubt)
    parts = [_part_change(gate, key, part, edited.get(key, Edit()), noun) for key, part in difference.parts.items()]
    indirect = [_background(part, gate) for part in gate.competing]
    indirect += _lost_overlap(gate, [difference.parts[key] for key in gate.exposed], new)
    causes = list(_cause_changes(difference, whole))
    whole = replace(whole, explanation=explanation(whole, parts, causes, indirect, gate.machine), weight=_FIRST)
    return [whole, *([_all_ops(difference, whole)] if noun == "steps" else []), *parts, *causes, *indirect]


def _background(part: Part, gate: Gate) -> Change:
    is_pipelines_op = part.subject != "activity" and part.reason == "loader"
    name = f"the input pipeline's {part.name}" if is_pipelines_op else str(part.line or part.name)
    return replace(_row(part, gate), subject="background", name=name, verdict="worse")


def _lost_overlap(gate: Gate, exposed: Sequence[Part], new: Side) -> list[Change]:
    """Return a row for the host's work that no longer overlaps the ops, at the place that fetches a result."""
    if not exposed:
        return []
    found = new.runs.page.rows(_SYNC, [new.runs.names])
    line = Line(*found[0]) if found else None
    name = f"fetching a result in {line}" if line else "waiting for each step"
    part = Part(
        "overlap", name, "sync", line, old_ns=sum(p.old_ns for p in exposed), new_ns=sum(p.new_ns for p in exposed)
    )
    return [replace(_row(part, gate), verdict="worse")]


def _row(part: Part, gate: Gate) -> Change:
    change = measured(part.subject, part.name, "dur_ns", part.old_ns, part.new_ns, gate.old_ns)
    return replace(change, reason=part.reason or None, **(part.line._asdict() if part.line else {}))


def _part_change(gate: Gate, key: Key, part: Part, edit: Edit, noun: str) -> Change:
    evidence, verdict = gate.evidence.get(key, Evidence()), gate.of_part(key)
    change = replace(_row(part, gate), p_value=evidence.p_value, doubt=evidence.doubt)
    # A line without ops of its own can still be there, fused into another. So a line is never added or removed.
    if (edit.is_added or edit.is_removed) and part.subject != "line":
        fails_gate = verdict == "worse" and gate.verdict != "worse"
        verdict = "worse" if fails_gate else "added" if edit.is_added else "removed"
        change = replace(change, doubt=None, base=None) if edit.is_added else replace(change, doubt=None, new=None)
    elif edit.details and verdict == "same":
        verdict = "changed"
    details = [edit.in_words(part.subject)]
    if edit.is_added and len(part.alike) > 1:
        details = [f"one of the lines {part.alike[0]} to {part.alike[-1]} is new, and they all run the same ops"]
    if evidence.sign and part.mostly and not edit.details:
        details.append(f"mostly {part.mostly}")
    if evidence.stalls:
        details.append(f"all in {evidence.stalls:,} of {len(gate.new if evidence.sign > 0 else gate.old):,} {noun}")
    return replace(
        change,
        verdict=verdict,
        moved=edit.is_moved,
        reshaped=edit.is_reshaped,
        detail="; ".join(filter(None, [*details, change.doubt])) or None,
        explained_share=part.delta / gate.delta if gate.verdict != "same" and abs(gate.delta) >= 1 else None,
    )


def _sums(difference: Difference, column: str) -> dict[object, list[float]]:
    """Return each side's mean time for each value of a column of the entries."""
    sums: dict[object, list[float]] = defaultdict(lambda: [0, 0])
    for number, side in enumerate(difference.sides):
        for entry, ns in zip(side.entries, side.means, strict=True):
            sums[getattr(entry, column)][number] += ns
    return sums


def _all_ops(difference: Difference, whole: Change) -> Change:
    """Return the row for the time that goes to ops. It has the step's verdict if it has much of the step's change."""
    old_ns, new_ns = _sums(difference, "is_op")[True]
    change = measured("step", "all ops", "dur_ns", old_ns, new_ns, whole.base or 0)
    has_much = abs(new_ns - old_ns) >= _LEAST_CAUSE_SHARE * abs(whole.delta or 0) > 0
    agrees = (new_ns - old_ns) * (whole.delta or 0) > 0
    verdict: Verdict = whole.verdict if whole.verdict in ("unknown", "same") or (has_much and agrees) else "same"
    return replace(change, verdict="changed" if whole.is_worse_or_better and has_much and not agrees else verdict)


def _cause_changes(difference: Difference, whole: Change) -> Iterator[Change]:
    """Yield a row for each cause, if the step is worse or better and not just for its computing."""
    if not whole.is_worse_or_better or not whole.delta:
        return
    causes: Sequence[Change] = [
        measured("cause", str(cause), "dur_ns", old_ns, new_ns, whole.base or 0)
        for cause, (old_ns, new_ns) in _sums(difference, "cause").items()
    ]
    shares = {cause.name: (cause.delta or 0) / whole.delta for cause in causes}
    if any(name != "compute" and abs(share) >= _LEAST_CAUSE_SHARE for name, share in shares.items()):
        for cause in causes:
            verdict: Verdict = "changed" if abs(shares[cause.name]) >= _LEAST_CAUSE_SHARE else "same"
            yield replace(cause, verdict=verdict, explained_share=shares[cause.name])
