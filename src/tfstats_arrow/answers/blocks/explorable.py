"""This module has the interactive blocks of a report, which carry their rows along for its scripts."""

import base64
import gzip
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timeline:
    """A timeline that zooms and pans, and shows one of its steps at a time."""

    steps: dict[str, str]  # by the label of its button, each step's data, packed
    query: str


@dataclass(frozen=True)
class Index:
    """The rows that the search box finds, and that the tree of scopes is made from."""

    packed: str
    titles: Sequence[str]  # of its lists, such as Nodes
    notes: Sequence[str]


def packed(data: Any) -> str:
    """Return the data as gzipped JSON in base64. That is several times smaller, and no name can be taken for markup."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def packed_within(most_bytes: int, most_rows: int, build: Callable[[int], Any]) -> tuple[str, int]:
    """Return data that packs into `most_bytes`, and the limit on rows that made it fit.

    `build` takes a limit on rows, and gives the data.
    """
    while len(text := packed(build(most_rows))) > most_bytes and most_rows > 1:
        most_rows = max(min(most_rows // 2, most_rows * most_bytes // len(text)), 1)
    return text, most_rows
