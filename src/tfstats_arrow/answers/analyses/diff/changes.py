"""This module defines the thresholds of a diff, and the rows that it gives."""

from dataclasses import dataclass
from typing import Literal, get_args

from tfstats_arrow.errors import Error
from tfstats_arrow.views.accounts import By

Verdict = Literal["worse", "unknown", "removed", "added", "changed", "better", "same"]  # in the order shown
SIGNS: dict[int, Verdict] = {1: "worse", -1: "better", 0: "same"}
PARTS = (*get_args(By), "activity")  # the subjects whose rows add up to a step
USUAL_DRIFT = 0.05  # of a step: two runs of one program differ by this much on an ordinary machine


@dataclass(frozen=True)
class Thresholds:
    """The limits beyond which a change between two traces is a regression. `tfs.diff` explains each."""

    warmup: int = 1
    alpha: float = 0.01
    min_effect: float = 0.01
    min_change: float = 0.03
    max_work_growth: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.warmup, int) or self.warmup < 0:
            raise Error(f"warmup must be a number of steps, 0 or more, not {self.warmup!r}")
        if not 0 < self.alpha < 1:
            raise Error(f"alpha must lie between 0 and 1, not {self.alpha!r}")
        shares = {"min_effect": self.min_effect, "min_change": self.min_change}
        for name, share in (shares | {"max_work_growth": self.max_work_growth or 0}).items():
            if not share >= 0:
                raise Error(f"{name} must be a fraction, 0 or more, such as 0.05, not {share!r}")


@dataclass(frozen=True)
class Change:
    """A row of a diff."""

    subject: str
    name: str
    metric: str
    verdict: Verdict
    base: float | None = None
    new: float | None = None
    delta: float | None = None
    relative_delta: float | None = None
    max_delta: float | None = None
    moved: bool = False
    reshaped: bool = False
    detail: str | None = None
    p_value: float | None = None
    run: str | None = None
    series: str | None = None
    doubt: str | None = None  # why a time was not judged; `detail` ends with it too
    explained_share: float | None = None
    explanation: str | None = None  # of a row about the whole step, in sentences
    label: str | None = None  # of a tensor
    reason: str | None = None  # of a part, as in `wall_clock`
    function: str | None = None
    source_file: str | None = None
    source_line: int | None = None
    weight: float = 0.0  # orders the rows of one verdict, greatest first; not a column

    @property
    def is_worse_or_better(self) -> bool:
        return self.verdict in ("worse", "better")


def measured(subject: str, name: str, metric: str, old: float | None, new: float | None, total: float) -> Change:
    """Return a row with both figures and their difference. Its verdict is `same` until it is tested."""
    weight = abs((new or 0) - (old or 0)) / (total or 1)
    if old is None or new is None:
        return Change(subject, name, metric, "same", old, new, weight=weight)
    return Change(subject, name, metric, "same", old, new, new - old, (new - old) / old if old else None, weight=weight)


def unjudged(doubt: str, name: str = "step", metric: str = "dur_ns") -> Change:
    return Change("step", name, metric, "unknown", detail=doubt, doubt=doubt)
