"""This module has the interactive blocks of a report, which carry their rows along for its scripts."""

import base64
import gzip
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfstats_arrow.answers.blocks.figure import Figure


class Spot(NamedTuple):
    """The place in a timeline where a row of `bottlenecks` shows."""

    reason: str
    dur_ns: int  # of the row, which is what its finding has at stake
    step: int  # among the timeline's steps
    box: int | None


@dataclass(frozen=True)
class Timeline:
    """A timeline that zooms and pans, and shows one of its steps at a time."""

    steps: dict[str, str]  # by the label of its button, each step's data, packed
    query: str
    spots: Sequence[Spot]
    longest: dict[str, int]  # for the names that take the longest in the first step, the number of a box
    has_memory: bool


@dataclass(frozen=True)
class Curves:
    """A chart for each logged tag, with pickers for the tags and the runs."""

    charts: dict[str, Figure]  # by tag. The first few are drawn at the start.
    num_drawn: int
    runs: Sequence[str]  # the first few get colours of their own
    note: str


def packed(data: Any) -> str:
    """Return the data as gzipped JSON in base64. That is several times smaller, and no name can be taken for markup."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def packed_within(
    most_bytes: int, most_rows: int, build: Callable[[int], Any], fewest_rows: int = 1
) -> tuple[str, int]:
    """Return data that packs into `most_bytes`, and the limit on rows that made it fit.

    `build` takes a limit on rows, and gives the data.
    """
    while len(text := packed(build(most_rows))) > most_bytes and most_rows > fewest_rows:
        most_rows = max(min(most_rows // 2, most_rows * most_bytes // len(text)), fewest_rows)
    return text, most_rows
