"""This module decides whether a step's wall clock has changed, and which of its parts are to blame.

Two runs of one program differ more than the steps within a run do, so no test of the steps alone can be trusted. The
ops that were not edited show what the machine did, and only what goes beyond that is the program's doing.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, cached_property

import numpy as np

from tfstats_arrow.answers.analyses.diff.changes import SIGNS, USUAL_DRIFT, Thresholds, Verdict
from tfstats_arrow.answers.analyses.diff.judging import (
    Evidence,
    StallBar,
    cycle_of,
    in_cycles,
    middle_mean,
    spread,
    stalls,
    usual_change,
)
from tfstats_arrow.answers.blocks.units import duration
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.views.accounts import BY_FUNCTION, Difference, Key, Part
from tfstats_arrow.views.edits import Edit
from tfstats_arrow.views.machine import is_bystander, machine_of

# How far a run may differ from the next, as a multiple of how much its steps vary. The surer it is that the code is the
# same, the more of a change is put down to the machine. The second is the least that keeps the false alarms of
# `benchmarks/gate.py` under 5%.
_DRIFT = {"edited": 0, "unmeasured": 0.95, "host": 4, "measured": 8}
_MOST_DRIFT = 0.4
_TOO_MUCH_TO_PASS = 0.25  # of a step, even if the test does not show it
_STANDS_OUT = 1.5  # times, for an unedited part to fail the gate while the whole step shows nothing
_FUNCTION_STANDS_OUT, _FUNCTION_SHARE = 1.15, 0.08  # for a function of the user's, if it adds this share of a step
_DELIBERATE = ("compile", "checkpoint", "evaluation")  # no busy machine causes these, so one is enough
# A busy machine mostly holds up ops, so theirs have the higher bar.
_NEW_STALLS, _HOST_STALLS = StallBar(1, 1), StallBar(2, 1.5)
_OP_STALLS, _STEP_STALLS = StallBar(3, 3), StallBar(4, 2)
_LONE_STALL, _LONE_SHARE = 4, 0.25  # a step this many times the baseline's longest, if it adds this share to the mean
_STANDARD_ERRORS, _MANY_STEPS = 3.5, 30


class Gate:
    """The verdicts on a step and on its parts."""

    def __init__(
        self,
        difference: Difference,
        edits: Mapping[Key, Edit],
        thresholds: Thresholds,
        noun: str = "steps",
        beside: Callable[[], Difference | None] = lambda: None,
    ) -> None:
        """Judge a difference. `beside` gives that of the work beside the ops, and is called only if it can matter."""
        self._difference, self._edits, self._thresholds, self._noun = difference, edits, thresholds, noun
        self._beside = cache(beside)
        self.old, self.new = (side.times() for side in difference.sides)
        self.old_ns, self.delta = float(self.old.mean()), float(self.new.mean() - self.old.mean())
        self.machine = machine_of(difference.parts, edits)
        self._cycle = cycle_of(self.old, self.new)
        self._spread = self._spread_of(self.old, self.new)
        self._least_ns = thresholds.min_change * min(self.old_ns, float(np.median(self.old)))
        self.usual = usual_change(
            *self._cycles(self.old, self.new), self._least_ns, thresholds.alpha, trusts_few=True, noun=noun
        )
        self.evidence = self._tested_parts()
        self.verdict, self.doubt = self._of_step()

    def of_part(self, key: Key) -> Verdict:
        """Return a part's verdict. That is `changed` if time only moved there, or something else slowed it down."""
        sign, _, doubt, _ = self.evidence.get(key, Evidence())
        if not sign:
            return "unknown" if doubt else "same"
        step = {"worse": 1, "better": -1}.get(self.verdict, self._sign_of_parts)
        return SIGNS[sign] if (step > 0 or step == sign) and not (sign > 0 and self._is_victim(key)) else "changed"

    @cached_property
    def competing(self) -> list[Part]:
        """Return the work beside the ops that has grown so much that it can be what slows them down."""
        crowded = sum(part.delta for key, part in self._difference.parts.items() if self._can_be_crowded(key))
        is_slower = self.usual.sign > 0 or self.delta >= _LONE_SHARE * self.old_ns
        if not is_slower or not 0 < self.delta < 3 * crowded or not (beside := self._beside()):
            return []
        found = []
        for key, part in beside.parts.items():
            waited = self._difference.parts.get(key, Part(key[0])).delta  # that much of it is not beside the ops
            if 2 * (part.delta - max(waited, 0)) >= self.delta:
                old, new = beside.times(part)
                is_no_chance = part.reason in _DELIBERATE or np.quantile(new, 0.75) > 0
                if is_no_chance and new.mean() >= _STANDS_OUT * self.machine.scale(1) * old.mean():
                    found.append(part)
        return sorted(found, key=lambda part: (part.line is None, -part.delta))[:1]

    @cached_property
    def exposed(self) -> list[Key]:
        """Return the user's functions that work no longer than before, but that the ops now wait for.

        The list is empty unless those have most of the step's change.
        """
        parts = self._difference.parts
        grown = [
            key for key, found in self.evidence.items() if found.sign > 0 and key[0] == "activity" and parts[key].line
        ]
        if self.verdict != "worse" or not grown or not (beside := self._beside()):
            return []
        own = {key: beside.parts[key] for key in grown if key in beside.parts}
        found = [key for key, work in own.items() if 4 * work.delta < parts[key].delta < 2 * work.old_ns]
        return found if 2 * sum(parts[key].delta for key in found) >= self.delta else []

    def _tested_parts(self) -> dict[Key, Evidence]:
        """Return the evidence on each part that moved by enough to matter."""
        parts, thresholds = self._difference.parts, self._thresholds
        least_effect = max(thresholds.min_effect * self.old_ns, 1)
        alpha = thresholds.alpha / max(sum(max(part.old_ns, part.new_ns) >= least_effect for part in parts.values()), 1)
        found = {}
        for key, part in parts.items():
            sign, fast_ns = (1, part.old_ns) if part.delta > 0 else (-1, part.new_ns)
            scale = self.machine.scale(sign)
            least = max(least_effect, thresholds.min_change * part.old_ns, self._drift(key) * scale * fast_ns)
            if abs(self._own_change(part)) >= least and self._own_change(part) * sign > 0:
                old, new = self._difference.times(part)
                fast, slow = (old * scale, new) if sign > 0 else (new * scale, old)
                usual = usual_change(
                    *self._cycles(fast, slow), least, alpha, trusts_few=self.usual.sign == sign, noun=self._noun
                )
                stalled = 0 if usual.sign > 0 else stalls(slow, fast, least, self._step_ns, _stall_bar(part, fast))
                is_shown = usual.sign > 0 or stalled > 0
                found[key] = Evidence(sign * is_shown, usual.p_value, None if is_shown else usual.doubt, stalled)
        return found

    def _of_step(self) -> tuple[Verdict, str | None]:
        """Return the verdict on the whole step, and why there is none if that is `unknown`."""
        sign = int(np.sign(self.delta))
        slow, fast = (self.new, self.old) if sign > 0 else (self.old, self.new)
        is_usual = self.usual.sign and (
            self.usual.sign * self._beyond_drift(self._usual_ns) >= self._least_ns or self.competing
        )
        if is_usual and self.usual.sign == sign:
            return SIGNS[sign], None
        is_large = abs(self.delta) >= self._least_ns
        # A change in less than half of the steps leaves the usual one alone, but enough steps show it in the mean.
        is_in_mean = (
            not self.usual.sign
            and min(len(slow), len(fast)) >= _MANY_STEPS
            and abs(self.delta) > _STANDARD_ERRORS * self._error
        )
        if is_large and (
            self._sign_of_parts == sign
            or (is_in_mean and sign * self._beyond_drift(np.mean) >= self._least_ns)
            or stalls(slow, fast, self._least_ns, self._step_ns, _STEP_STALLS)
        ):
            return SIGNS[sign], None
        doubt = self.usual.doubt or self._doubt_of_stalls(hides_slowdown=bool(is_usual) and self.usual.sign > 0)
        if doubt := doubt or self._doubt_of_noise(is_in_mean=is_in_mean):
            return "unknown", doubt
        return "changed" if is_large and self.usual.sign == sign else "same", None

    def _doubt_of_stalls(self, *, hides_slowdown: bool) -> str | None:
        if hides_slowdown:
            return "the usual step is slower, but stalls in the baseline outweigh that. Record it again"
        is_far_out = self.delta >= _LONE_SHARE * self.old_ns and self.new.max() >= _LONE_STALL * self.old.max()
        if is_far_out or self.delta >= self.old_ns > 0:
            return f"a step stalls for {duration(self.new.max())}, too seldom to rule out chance. Record more steps"
        return None

    def _doubt_of_noise(self, *, is_in_mean: bool) -> str | None:
        """Return why a step has no verdict, if it is too much slower to pass but the noise could explain that."""

        def growth(average: Callable[[Vector], float]) -> float:
            return float(average(self.new) / max(average(self.old), 1) - 1)

        least = self._thresholds.min_change + USUAL_DRIFT
        slower = growth(np.mean) if is_in_mean else growth(self._usual_ns)
        if (is_in_mean or self.usual.sign > 0) and slower >= least:
            return (
                f"the {'mean' if is_in_mean else 'usual'} step is {slower:.0%} slower, and on a machine this noisy that"
                " can be the machine or the program. Record both sides again on a quiet one, or raise --min-change"
            )
        # Stalls can blind the test, but they leave the fast steps alone.
        slower = growth(lambda times: float(np.quantile(times, 0.25)))
        if slower >= max(least, _TOO_MUCH_TO_PASS) and self.delta > 0:
            return f"the fast steps are {slower:.0%} slower, but stalls hide whether that is chance. Record more steps"
        return None

    @cached_property
    def _sign_of_parts(self) -> int:
        """Return the sign of the change that the parts prove together, or 0 if it is small or the whole step denies it.

        A part varies much less than the step does, so it can show a change that the step's noise hides.
        """
        proven = sum(self._own_change(self._difference.parts[key]) for key in self.evidence if self._is_proof(key))
        sign = int(np.sign(proven)) if abs(proven) >= max(self._least_ns, 1) else 0
        return sign if sign * self.delta + _STANDARD_ERRORS * self._error >= abs(proven) / 2 else 0

    def _is_proof(self, key: Key) -> bool:
        """Return True if a part has moved in a way that no other machine would explain."""
        part, edit, evidence = self._difference.parts[key], self._edits.get(key, Edit()), self.evidence[key]
        if not evidence.sign or edit.is_identical:
            return False
        if edit.has_changed or not (part.old_ns and part.new_ns):
            return True
        if evidence.stalls and self._can_be_crowded(key):
            return False
        is_costly = _is_function(part) and abs(self._own_change(part)) >= _FUNCTION_SHARE * self.old_ns
        slow, fast = sorted((part.old_ns, part.new_ns), reverse=True)
        return slow >= (_FUNCTION_STANDS_OUT if is_costly else _STANDS_OUT) * self.machine.scale(evidence.sign) * fast

    @cached_property
    def _error(self) -> float:
        """Return the standard error of the change in the mean step."""
        return float(np.sqrt(self.old.var() / len(self.old) + self.new.var() / len(self.new)))

    def _cycles(self, old: Vector, new: Vector) -> tuple[Vector, Vector]:
        return in_cycles(old, self._cycle), in_cycles(new, self._cycle)

    def _usual_ns(self, times: Vector) -> float:
        return middle_mean(in_cycles(times, self._cycle))

    def _spread_of(self, old: Vector, new: Vector) -> float:
        return max(map(spread, self._cycles(old, new))) * math.sqrt(self._cycle)

    def _beyond_drift(self, average: Callable[[Vector], float]) -> float:
        """Return the change of an average step, less what the machine can have added to each kind of part."""
        rows: dict[float, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for key, part in self._difference.parts.items():
            drift = self._drift(key)
            if part.subject == "activity":
                drift += min(abs(self.machine.factor - 1), self._drift_of("measured")) * self.machine.is_measured
            for side in (0, 1):
                rows[drift][side].extend(part.rows[side])
        beyond = 0.0
        for drift, own in rows.items():
            old, new = (float(average(side.times(own[n]))) for n, side in enumerate(self._difference.sides))
            beyond += np.sign(new - old) * max(abs(new - old) - drift * min(old, new), 0)
        return beyond

    def _own_change(self, part: Part) -> float:
        """Return a part's change without the machine's, where both go the same way."""
        if part.delta > 0:
            return part.new_ns - self.machine.scale(1) * part.old_ns
        return self.machine.scale(-1) * part.new_ns - part.old_ns

    def _drift(self, key: Key) -> float:
        part, edit = self._difference.parts[key], self._edits.get(key, Edit())
        if _is_function(part) and part.old_ns >= _FUNCTION_SHARE * self.old_ns:  # a busy machine need not disturb it
            return min(_DRIFT["host"] * self._spread_of(*self._difference.times(part)), self._drift_of("host"))
        of_op = "edited" if edit.has_changed else "measured" if edit.is_measured else "unmeasured"
        return self._drift_of("host" if key[0] == "activity" else of_op)

    def _drift_of(self, kind: str) -> float:
        return min(_DRIFT[kind] * self._spread, _MOST_DRIFT)

    def _can_be_crowded(self, key: Key) -> bool:
        """Return True for a part that takes longer whenever other work competes with it."""
        part, edit = self._difference.parts[key], self._edits.get(key, Edit())
        is_unedited_op = key[0] != "activity" and not edit.has_changed and part.reason != "host_callback"
        return is_unedited_op or is_bystander(part, edit)

    def _is_victim(self, key: Key) -> bool:
        """Return True if a part is slower only because of something else, which is blamed in its place."""
        if key in self.exposed or (self.competing and self._can_be_crowded(key)):
            return True
        parts = self._difference.parts
        grown = {each: parts[each] for each, evidence in self.evidence.items() if evidence.sign > 0}
        culprits = {each: part for each, part in grown.items() if not is_bystander(part, self._edits.get(each, Edit()))}
        return key not in culprits and 4 * sum(part.delta for part in culprits.values()) >= self.delta > 0

    @cached_property
    def _step_ns(self) -> float:
        return float(min(np.median(self.old), np.median(self.new)))


def _is_function(part: Part) -> bool:
    """Return True for the time of one of the user's own functions on the host."""
    return part.subject == "activity" and part.reason in BY_FUNCTION and part.line is not None


def _stall_bar(part: Part, fast: Vector) -> StallBar:
    if not fast.any() and (part.subject != "activity" or part.reason in _DELIBERATE):
        return _NEW_STALLS
    return _HOST_STALLS if part.subject == "activity" or part.reason == "host_callback" else _OP_STALLS
