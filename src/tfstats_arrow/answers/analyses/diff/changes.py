"""This module defines the thresholds of a diff, and the rows that it gives."""

from dataclasses import dataclass
from typing import Literal, get_args

from tfstats_arrow.errors import Error

Verdict = Literal["worse", "unknown", "removed", "added", "changed", "better", "same"]  # in the order shown
Part = Literal["node", "op", "layer"]  # what the time of all ops is split by
PARTS = get_args(Part)
NOUNS = {"node": "node", "op": "op type", "layer": "layer"}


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
    weight: float = 0.0  # orders the rows of one verdict, greatest first; not a column

    @property
    def is_worse_or_better(self) -> bool:
        return self.verdict in ("worse", "better")
