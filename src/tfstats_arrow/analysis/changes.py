"""What every subject of a diff takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import duckdb

from tfstats_arrow.checkpoints.opened import Opened

Verdict = Literal["worse", "unknown", "removed", "added", "changed", "better", "same"]  # in the order shown


@dataclass(frozen=True)
class Side:
    """One of the two databases."""

    sql: Callable[..., duckdb.DuckDBPyRelation]
    opened: Mapping[int, Opened]  # the checkpoints whose values are at hand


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
    weight: float = 0.0  # orders the rows of one verdict, greatest first; not a column
