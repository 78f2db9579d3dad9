"""This module tells how much of a change is the machine's, from the ops whose code stayed as it was."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from tfstats_arrow.views.accounts import Key, Part
from tfstats_arrow.views.edits import Edit

_LEAST_SHARE = 0.01  # of the time of all ops; smaller parts are mostly noise
_FEWEST_PARTS = 3
_ALIKE = 2.5  # a part changed like the rest if its change is within this factor of theirs
# Shares of a step's change. Far more than all of it means that work has moved from these ops to another.
_LEAST_TOLD, _NEARLY_ALL, _MOST_TOLD = 0.25, 0.7, 1.5


class Machine(NamedTuple):
    """How the unedited ops moved together."""

    factor: float = 1  # their new time over the old one
    ns: float = 0  # what that adds to a step, if they moved alike
    is_measured: bool = False  # whether their shapes or FLOPs show that they do the same work
    identical_ns: float = 0  # the change of the ops that XLA compiled to the very same work
    is_same_program: bool = False  # whether no op that matters was edited

    def scale(self, sign: float) -> float:
        """Return the factor by which the machine alone sets the slower side apart, for a change of this sign."""
        return max(self.factor if sign > 0 else 1 / self.factor, 1)

    def explains(self, delta: float) -> bool:
        return self.is_same_program and _NEARLY_ALL <= self.ns / delta <= _MOST_TOLD

    def in_words(self, delta: float) -> str | None:
        """Return a sentence on the machine's part in a step's change, or None if that is small."""
        if not self.explains(delta) and self.is_same_program and self.identical_ns / delta >= _NEARLY_ALL:
            return "The programs are the same, so the machine is the likely cause, or else the data."
        if not _LEAST_TOLD <= self.ns / delta <= _MOST_TOLD:
            return None
        moved = f"about {abs(self.factor - 1):.0%} {'more' if self.factor > 1 else 'less'} time"
        if not self.is_measured:
            ops = "Most ops" if self.explains(delta) else "Most other ops also"
            return (
                f"{ops} take {moved}. With no shapes to compare, that can be the machine, or a batch of another size."
            )
        if self.explains(delta):
            return f"The programs are the same, and most ops take {moved}. So the machine changed, or had other work."
        return f"Ops that were not edited take {moved} too, so the machine is the likely cause of that part."


def machine_of(parts: Mapping[Key, Part], edits: Mapping[Key, Edit]) -> Machine:
    """Return the factor that most ops share.

    Op types vote as well as parts do, since a library that slows all convolutions is no slower machine.
    """
    ops = {key: part for key, part in parts.items() if part.subject != "activity"}
    least = _LEAST_SHARE * sum(part.old_ns for part in ops.values())
    large = {key: edits.get(key, Edit()) for key, part in ops.items() if max(part.old_ns, part.new_ns) > least}
    unedited = [key for key, edit in large.items() if not edit.has_changed and ops[key].old_ns and ops[key].new_ns]
    voters = [ops[key] for key in unedited]
    if not voters or (len(voters) < _FEWEST_PARTS and not all(large[key].is_identical for key in unedited)):
        return Machine()
    ratios, times = np.array([(part.new_ns / part.old_ns, part.old_ns) for part in voters]).T
    by_op = defaultdict(list)
    for part, ratio in zip(voters, ratios, strict=True):
        by_op[part.op].append(ratio)
    votes = _weighted_median(ratios.tolist(), times.tolist()), median(ratios), median(map(median, by_op.values()))
    factor = float(min(votes, key=lambda vote: abs(np.log(vote))))
    relative = (ratios - 1) / (factor - 1) if factor != 1 else np.zeros(len(ratios))
    is_alike = times[(relative >= 1 / _ALIKE) & (relative <= _ALIKE)].sum() >= 2 / 3 * times.sum()
    rest = [part for key, part in ops.items() if not edits.get(key, Edit()).has_changed]
    return Machine(
        factor,
        (factor - 1) * sum(part.old_ns for part in rest) * bool(is_alike),
        is_measured=2 * sum(ops[key].old_ns for key in unedited if large[key].is_measured) > times.sum(),
        identical_ns=sum(part.delta for key, part in ops.items() if edits.get(key, Edit()).is_identical),
        is_same_program=len(unedited) == len(large),
    )


def is_bystander(part: Part, edit: Edit) -> bool:
    """Return True for a part that only something else can slow down: the same compiled code, or the framework."""
    return edit.is_identical or (part.subject == "activity" and part.reason in ("dispatch", "device_put", "launch"))


def _weighted_median(values: Sequence[float], weights: Sequence[float]) -> float:
    order = np.argsort(values)
    reached = np.cumsum(np.take(weights, order))
    return values[int(order[np.searchsorted(reached, reached[-1] / 2)])]
