"""Blocks that a reader of the report explores, and that carry their rows along for its scripts."""

import base64
import gzip
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timeline:
    """Steps that zoom and pan, one shown at a time."""

    steps: dict[str, str]  # by the label of its button, each step's data, packed
    query: str


@dataclass(frozen=True)
class Index:
    """What the search box finds, and the scope tree is made from."""

    packed: str
    titles: Sequence[str]  # of its lists, such as Nodes
    notes: Sequence[str]


def packed(data: Any) -> str:
    """As gzipped JSON in base 64. That is several times smaller, and no name in it can be taken for markup."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def packed_within(most_bytes: int, most_rows: int, build: Callable[[int], Any]) -> tuple[str, int]:
    """`build` gives the data with at most so many rows. Returns it packed, and how many rows were allowed."""
    while len(text := packed(build(most_rows))) > most_bytes and most_rows > 1:
        most_rows = max(min(most_rows // 2, most_rows * most_bytes // len(text)), 1)
    return text, most_rows
