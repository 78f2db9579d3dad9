"""A profile's stats, held in about 14 bytes each."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Codes, Indices, Mask, Rows, Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary, names, pooled_vector, to_arrow, used_names
from tfstats_arrow.formats.rows.output import Values
from tfstats_arrow.formats.rows.parts import constant, narrow
from tfstats_arrow.formats.xspace.ids import IdMap, NameCodes, text_codes

_UNDEFINED = Problem("undefined_id", "some stats use an id that their plane does not define; its text is NULL")
# The stats of this plane are a tree of a GPU's scopes. Their ids are those of the scopes, and have no names.
_SCOPE_TREE = "/host:__ScopeRangeCallStack__"

# What a stat holds.
_INTEGER, _FLOAT, _TEXT, _BYTES = 1, 2, 3, 4
_MEMBERS = {
    "int64_value": _INTEGER,
    "uint64_value": _INTEGER,
    "double_value": _FLOAT,
    "str_value": _TEXT,
    "ref_value": _TEXT,
    "bytes_value": _BYTES,
}


class _Batch(NamedTuple):
    owner: Indices
    key: Codes
    holds: Vector
    value: Vector  # an integer, a float's bits, a code of `words`, or a place in `blobs`
    blobs: pa.Array


class Stats:
    """The stats of one sort of owner: of the events, of their types, or of the planes."""

    def __init__(self, planes: Rows, owners: int, complain: Callable[[Problem], None]) -> None:
        self._owners, self._complain = owners, complain
        self.keys, self.words = Vocabulary(), Vocabulary()
        metadata = planes.entries("stat_metadata")  # it names both the keys and the values that are references
        self._ids = IdMap(metadata)
        self._key_codes, self._word_codes = NameCodes(metadata, self.keys), NameCodes(metadata, self.words)
        self._needs_names = np.array([name != _SCOPE_TREE for name in planes.text("name").to_pylist()], bool)
        self._batches: list[_Batch] = []

    def append(self, rows: Rows, bounds: Indices, first_owner: int = 0) -> None:
        """Add the stats of consecutive owners. The owners of one plane lie between two `bounds`."""
        if not len(rows):
            return
        bounds = rows.offsets[bounds]
        key = self._name_codes(rows["metadata_id"], bounds, self._key_codes)
        holds = np.zeros(len(rows), np.int8)  # a stat chooses one member at most
        for member, held in _MEMBERS.items():
            holds += rows.chose(member).view(np.int8) * held
        # The members that a stat did not choose are zero.
        value = np.bitwise_or(rows["int64_value"], rows["uint64_value"], out=pooled_vector(len(rows), np.int64))
        value |= rows["double_value"].view(np.int64)
        value |= text_codes(rows, "str_value", self.words) | rows["bytes_value"]
        references = np.flatnonzero(rows.chose("ref_value"))
        referred = rows["ref_value"].take(references)
        value[references] = self._name_codes(referred, np.searchsorted(references, bounds), self._word_codes)
        owner = np.add(rows.parent, first_owner, out=pooled_vector(len(rows), np.int32))
        self._batches.append(_Batch(owner, narrow(key), holds, value, rows.text("bytes_value").dictionary))

    def clear(self) -> None:
        self._batches.clear()

    def _name_codes(self, ids: Vector, bounds: Indices, codes: NameCodes) -> Codes:
        entry = self._ids.rows_of(ids, bounds)
        undefined = np.flatnonzero(entry < 0)
        if ids[undefined[self._needs_names[np.searchsorted(bounds, undefined, "right") - 1]]].any():
            self._complain(_UNDEFINED)
        return codes.of(entry)

    def integers(self, key: str, owners: Indices | None = None) -> Maybe:
        """Return the integer stat of this name, for these owners or for all."""
        return self._column(owners, key, _INTEGER, np.int64)

    def floats(self, key: str, owners: Indices) -> Vector:
        """Return the floating-point stat of this name for these owners, or NaN where one has none."""
        bits = self._column(owners, key, _FLOAT, np.int64)
        return np.where(bits.known, bits.values.view(np.float64), np.nan)

    def texts(self, key: str, owners: Indices | None = None) -> Codes:
        """Return the string stat of this name, for these owners or for all, as codes of `words`."""
        return self._column(owners, key, _TEXT, np.int32).values

    def with_integer(self, key: str) -> tuple[Indices, Vector]:
        """Return the owners that have an integer stat of this name, in order, and those integers."""
        return self._find(key, _INTEGER)

    def has(self, key: str) -> Mask:
        """Return True for each owner that has a stat of this name, of whatever type."""
        found = np.zeros(self._owners, bool)
        for batch in self._batches if key in self.keys else []:
            found[batch.owner.compress(batch.key == self.keys.code(key))] = True
        return found

    def blobs(self, *keys: str) -> Iterator[tuple[int, memoryview]]:
        """Yield each owner that has a bytes stat of one of these names, with the bytes."""
        for batch in self._batches:
            for row in np.flatnonzero(self.keys.has(batch.key, keys) & (batch.holds == _BYTES)):
                yield batch.owner[row], memoryview(batch.blobs[batch.value[row]].as_buffer()).cast("B")

    def _column(self, owners: Indices | None, key: str, holds: int, dtype: type) -> Maybe:
        having, values = self._find(key, holds)
        count = self._owners if owners is None else len(owners)
        if not len(having):
            return Maybe(constant(count, 0, dtype), constant(count, False, bool))
        if owners is None:
            found = Maybe(np.zeros(count, dtype), np.zeros(count, bool))
            found.values[having], found.known[having] = values, True
            return found
        if np.array_equal(having, owners):  # stats tend to come together
            return Maybe(values.astype(dtype, copy=False), np.ones(count, bool))
        place = np.searchsorted(having, owners)
        known = having.take(place, mode="clip") == owners
        return Maybe(np.where(known, values.take(place, mode="clip"), 0).astype(dtype, copy=False), known)

    def _find(self, key: str, holds: int) -> tuple[Indices, Vector]:
        """Return the owners that have a stat of this name and type, and its values. Of two, the last counts."""
        owners, values = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for batch in self._batches if key in self.keys else []:
            rows = np.flatnonzero((batch.key == self.keys.code(key)) & (batch.holds == holds))
            owner = batch.owner.take(rows)
            if (repeats := owner[:-1] == owner[1:]).any():
                rows, owner = rows[np.append(~repeats, True)], owner[np.append(~repeats, True)]
            owners.append(owner)
            values.append(batch.value.take(rows))
        return np.concatenate(owners), np.concatenate(values)

    def columns(self) -> Iterator[tuple[Indices, dict[str, Values]]]:
        """Yield, a batch at a time, the owners and the other columns of a table of stats."""
        keys, words = self.keys.dictionary(), self.words.dictionary()
        for owner, key, holds, value, blobs in self._batches:
            columns: dict[str, Values] = {
                "key": names(key, keys),
                "int_value": Maybe(value, holds == _INTEGER),
                "float_value": Maybe(value.view(np.float64), holds == _FLOAT),
                "text_value": used_names(np.where(holds == _TEXT, value, 0), words),
            }
            if (is_bytes := holds == _BYTES).any():
                columns["bytes_value"] = blobs.take(to_arrow(Maybe(value, is_bytes)))
            yield owner, columns
