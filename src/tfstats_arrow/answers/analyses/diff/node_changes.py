"""Which nodes, op types or layers changed, and how much of the whole change each explains."""

import math
from collections import defaultdict
from dataclasses import replace
from statistics import median

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds
from tfstats_arrow.answers.analyses.diff.judging import FACTOR_FOR_MORE, matters, measured, tested
from tfstats_arrow.answers.analyses.diff.samples import NodeSamples, Samples


def node_changes(old: Samples, new: Samples, thresholds: Thresholds, direction: float) -> list[Change]:
    """`direction` has the sign of the whole step's change, and is 0 if there is none.

    Among many nodes, some are slow in a few steps by chance. So few steps judge a node only if the whole went its way.
    """
    thresholds = replace(thresholds, alpha=thresholds.alpha / max(len(old.nodes.keys() & new.nodes.keys()), 1))
    whole = median(old.op_ns or [0]) if old.sample == "steps" else sum(node.mean for node in old.nodes.values())
    shares, changes = _explained_shares(old, new), []
    for name, node in (new.nodes | old.nodes).items():
        before, after = old.nodes.get(name), new.nodes.get(name)
        # A change to one execution counts as often as the node ran.
        total = whole / node.calls if old.sample == "executions" else whole
        old_ns, new_ns = (side.median if side else None for side in (before, after))
        change = measured(old.by, name, "dur_ns", old_ns, new_ns, total)
        change = replace(change, explained_share=shares.get(name))
        if not before or not after:
            detail = node.ops if old.by == "node" else None
            changes.append(replace(change, verdict="removed" if before else "added", detail=detail))
            continue
        if change.delta is None:
            change = replace(change, verdict="unknown", detail="a side has no time for it")
        elif matters(change, total, thresholds):
            times, trusts_few = (before.samples.as_py(), after.samples.as_py()), direction * change.delta > 0
            change = tested(change, *times, thresholds, is_large=True, trusts_few=trusts_few, samples=old.sample)
        changes.append(_described(change, before, after, old.sample))
    return changes


def stepless_direction(old: Samples, new: Samples) -> float:
    """Without steps to test, the whole has changed if the nodes' usual times add up to twice as much, or to half."""
    before = after = 0.0
    for name in old.nodes.keys() & new.nodes.keys():
        repeats = old.nodes[name].calls if old.sample == "executions" else 1
        before += repeats * (old.nodes[name].median or 0)
        after += repeats * (new.nodes[name].median or 0)
    return after - before if max(before, after) >= FACTOR_FOR_MORE * min(before, after) else 0


def _explained_shares(old: Samples, new: Samples) -> dict[str, float]:
    """Medians do not add up, so these are shares of the change in the mean. There are none if that is 0."""
    moved = {name: node.mean for name, node in new.nodes.items()}
    for name, node in old.nodes.items():
        # Profiles without steps can be of any length, so the base counts as if the node had run equally often.
        scale = new.nodes[name].calls / node.calls if old.sample == "executions" and name in new.nodes else 1
        moved[name] = moved.get(name, 0) - scale * node.mean
    whole = math.fsum(moved.values())
    return {name: ns / whole for name, ns in moved.items()} if abs(whole) >= 1 else {}


def _described(change: Change, old: NodeSamples, new: NodeSamples, samples: str) -> Change:
    """With what else is different about it."""
    moved, reshapes = old.devices != new.devices, _reshapes(old, new)
    details = []
    if old.ops and new.ops and old.ops != new.ops:
        details.append(f"{old.ops} to {new.ops}")
    if moved:
        details.append(f"{old.devices} to {new.devices}")
    details += reshapes
    if details and change.verdict == "same":
        change = replace(change, verdict="changed")
    if samples == "steps" and old.calls != new.calls:
        details.append(f"{old.calls:,g} to {new.calls:,g} calls a step")
    if not details:
        return change
    detail = "; ".join(filter(None, [*details, change.detail]))
    return replace(change, moved=moved, reshaped=bool(reshapes), detail=detail)


def _reshapes(old: NodeSamples, new: NodeSamples) -> list[str]:
    """Shapes can vary from step to step, so a tensor is reshaped only if the two sides have none in common."""
    if old.shapes == new.shapes:
        return []
    ports: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, node in enumerate((old, new)):
        for tensor in node.shapes or []:
            ports[tensor["port"]][side].append(tensor["shape"])
    return [f"{port} {a[0]} to {b[0]}" for port, (a, b) in ports.items() if a and b and set(a).isdisjoint(b)]
