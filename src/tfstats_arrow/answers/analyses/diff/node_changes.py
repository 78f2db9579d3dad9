"""This module finds which nodes, op types or layers changed, and how much of the whole change each explains."""

import math
from collections import defaultdict
from dataclasses import replace
from statistics import median

from tfstats_arrow.answers.analyses.diff.changes import Change, Thresholds
from tfstats_arrow.answers.analyses.diff.judging import FACTOR_FOR_MORE, matters, measured, tested
from tfstats_arrow.answers.analyses.diff.samples import NodeSamples, Samples


def node_changes(old: Samples, new: Samples, thresholds: Thresholds, direction: float) -> list[Change]:
    """Return a row for each node, op type or layer of either side.

    `direction` has the sign of the whole step's change, and is 0 if there is none. Among many nodes, some are slow in a
    few steps by chance. So a node is judged from few steps only if the whole step moved the same way.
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
    """Return the change in the sum of the nodes' median times if it has doubled or halved, and otherwise 0.

    It stands in for the change of a step, where a profile marks none.
    """
    before = after = 0.0
    for name in old.nodes.keys() & new.nodes.keys():
        repeats = old.nodes[name].calls if old.sample == "executions" else 1
        before += repeats * (old.nodes[name].median or 0)
        after += repeats * (new.nodes[name].median or 0)
    return after - before if max(before, after) >= FACTOR_FOR_MORE * min(before, after) else 0


def _explained_shares(old: Samples, new: Samples) -> dict[str, float]:
    """Return each node's share of the change in the mean time, as medians do not add up. It is empty if that is 0."""
    moved = {name: node.mean for name, node in new.nodes.items()}
    for name, node in old.nodes.items():
        # Profiles without steps can be of any length, so the base counts as if the node had run equally often.
        scale = new.nodes[name].calls / node.calls if old.sample == "executions" and name in new.nodes else 1
        moved[name] = moved.get(name, 0) - scale * node.mean
    whole = math.fsum(moved.values())
    return {name: ns / whole for name, ns in moved.items()} if abs(whole) >= 1 else {}


def _described(change: Change, old: NodeSamples, new: NodeSamples, samples: str) -> Change:
    """Return the change with details of what else differs: the node's op, device, shapes and number of calls."""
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
    """Describe each input or output whose shape changed.

    Shapes can vary from step to step, so one counts only if the two sides have no shape in common.
    """
    if old.shapes == new.shapes:
        return []
    ports: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, node in enumerate((old, new)):
        for tensor in node.shapes or []:
            ports[tensor["port"]][side].append(tensor["shape"])
    return [f"{port} {a[0]} to {b[0]}" for port, (a, b) in ports.items() if a and b and set(a).isdisjoint(b)]
