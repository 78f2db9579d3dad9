"""A decoder's output: a column for each field, read as a tree of tables."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Vector = NDArray[Any]
# These aliases tell a person what a vector holds. A type checker takes them all for the same.
Mask = Vector  # a boolean for each row
Indices = Vector  # positions in other vectors; -1 often stands for none
Codes = Vector  # positions in a dictionary or a Vocabulary
Ids = Vector  # values of a key column
Times = Vector  # nanoseconds


class Decoded(NamedTuple):
    """The decoded column of one field. See `Slot` in core/slot.hpp."""

    values: Vector
    counts: Vector
    dictionary: pa.Array | None


class Rows:
    """The entries of a repeated field, across a batch of messages, in the order written.

    `rows["a.b"]` is the column of a scalar field, reached through singular messages. An absent field
    reads as zero, and a singular message as whether it is present.
    """

    def __init__(self, by_path: dict[str, Decoded], path: str = "") -> None:
        self._by_path, self._path = by_path, path

    def _full_path(self, field: str) -> str:
        return f"{self._path}.{field}".strip(".")

    def __len__(self) -> int:
        return len(self[""])

    def __getitem__(self, field: str) -> Vector:
        return self._by_path[self._full_path(field)].values

    def text(self, field: str = "") -> pa.DictionaryArray:
        """Return a string, bytes or opaque field as a dictionary array. Code 0 is the empty value."""
        decoded = self._by_path[self._full_path(field)]
        return pa.DictionaryArray.from_arrays(decoded.values, decoded.dictionary, safe=False)

    def chose(self, member: str) -> Mask:
        """Return, for each row, whether `member` is the field that is set in its oneof."""
        return self._by_path[self._full_path(member)].counts.astype(bool)

    def entries(self, field: str) -> Rows:
        """Return the table of a repeated field. For repeated scalars, `entries(field)[""]` has the values."""
        return Rows(self._by_path, self._full_path(field))

    @property
    def counts(self) -> Vector:
        """Return the number of these rows that each row of the parent table has."""
        return self._by_path[self._path].counts

    @cached_property
    def offsets(self) -> Indices:
        """Return where each parent's rows begin, as the offsets of an Arrow list."""
        offsets = np.zeros(len(self.counts) + 1, np.int32)
        if len(self):
            np.cumsum(self.counts, out=offsets[1:])
        return offsets

    @cached_property
    def parent(self) -> Indices:
        """Return the index of each row's parent in the parent table."""
        if not len(self):
            return np.zeros(0, np.int64)
        families = pa.ListArray.from_arrays(self.offsets, pa.nulls(len(self)))
        parent: Indices = families.value_parent_indices().to_numpy()  # several times as fast as `np.repeat`
        return parent

    def position(self) -> Indices:
        """Return each row's position among the rows of its parent."""
        position: Indices = np.arange(len(self)) - self.offsets[self.parent]
        return position

    def map_entries(self) -> Indices:
        """Return the rows that count in a map, ordered by parent and key. The last entry of a key wins."""
        key = self["key"]
        if key.itemsize == 4:  # both fit in one integer, which sorts several times faster than two
            order = np.argsort((self.parent << 32) + key, kind="stable")
        else:
            order = np.lexsort((key, self.parent))
        key, parent = self["key"][order], self.parent[order]
        last = np.ones(len(order), bool)
        last[:-1] = (key[1:] != key[:-1]) | (parent[1:] != parent[:-1])
        return order[last]
