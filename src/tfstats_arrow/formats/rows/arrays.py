"""Converts NumPy columns to Arrow arrays."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from tfstats_arrow.decode.columns import Codes, Indices, Mask, Rows, Vector
from tfstats_arrow.schema.table import INT, NAME, TEXT

_SHARED_ROWS = 1 << 18
_ZEROS = np.frombuffer(bytes(4 * _SHARED_ROWS), np.int32)  # shared by columns of one word, or of empty lists


class Maybe(NamedTuple):
    """A column that is NULL where `known` is false."""

    values: Vector
    known: Mask

    def at(self, rows: Indices | slice) -> "Maybe":
        return Maybe(self.values[rows], self.known[rows])


def nonzero(values: Vector) -> Maybe:
    return Maybe(values, values != 0)


def to_arrow(column: Vector | Maybe, data_type: pa.DataType = INT) -> pa.Array:
    values, known = column if isinstance(column, Maybe) else (column, None)
    validity = None
    if known is not None and not known.all():
        if not known.any():
            return nulls(len(values), data_type)
        validity = _bits(known)
    if data_type == pa.bool_():
        return pa.Array.from_buffers(data_type, len(values), [validity, _bits(values)])
    dtype = np.dtype(f"{'f' if pa.types.is_floating(data_type) else 'i'}{data_type.byte_width}")
    if values.flags.owndata or values.dtype != dtype or not values.flags.c_contiguous:
        pooled = pooled_vector(len(values), dtype)
        pooled[:] = values
        values = pooled
    return pa.Array.from_buffers(data_type, len(values), [validity, pa.py_buffer(values)])


def pooled_vector(count: int, dtype: DTypeLike) -> Vector:
    """Return an empty vector in Arrow's pool, which has huge pages. NumPy's own would cost a page fault every 4 KiB."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def taken(values: Vector, rows: Indices) -> Vector:
    """Return `values[rows]`, in memory that `to_arrow` need not copy."""
    return values.take(rows, out=pooled_vector(len(rows), values.dtype), mode="wrap")


def _bits(flags: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def nulls(count: int, data_type: pa.DataType) -> pa.Array:
    """Return a column that is all NULL. Such columns share their memory."""
    if count >= _SHARED_ROWS:
        return pa.nulls(count, data_type)
    return _shared_nulls(1 << count.bit_length(), data_type)[:count]


@lru_cache(maxsize=256)
def _shared_nulls(count: int, data_type: pa.DataType) -> pa.Array:
    return pa.nulls(count, data_type)


def spread(values: Sequence[object], rows: Indices, data_type: pa.DataType) -> pa.Array:
    """Return the column `values[row]` for each of `rows`, as when a parent's value is repeated on its children."""
    distinct = set(values)
    if distinct <= {None}:
        return nulls(len(rows), data_type)
    if data_type == NAME:
        names = Vocabulary()
        codes = names.encode(values)  # type: ignore[arg-type]
        return names.column(codes.take(rows) if len(distinct) > 1 else np.full(len(rows), codes[0]))
    if data_type == INT:
        numbers = taken(np.array([value or 0 for value in values], np.int64), rows)
        known = np.array([value is not None for value in values])
        return to_arrow(Maybe(numbers, known[rows]) if None in distinct else numbers)
    return pa.array(values, data_type).take(rows)


def same_name(name: str | None, count: int) -> pa.Array:
    """Return a NAME column that has one value in every row."""
    return spread([name], np.zeros(count, np.int32), NAME)


def lists(offsets: Indices, values: pa.Array, known: Mask) -> pa.Array:
    data_type = pa.list_(values.type)
    if not known.any():
        return nulls(len(known), data_type)
    if not len(values) and len(offsets) <= len(_ZEROS):
        offsets = _ZEROS[: len(offsets)]
    buffers = [None if known.all() else _bits(known), to_arrow(offsets, pa.int32()).buffers()[1]]
    return pa.Array.from_buffers(data_type, len(known), buffers, children=[values])


def names(codes: Codes, dictionary: pa.Array) -> pa.Array:
    """Return a dictionary column of these codes, in which code 0, the empty string, is NULL."""
    if len(dictionary) > 2 or len(codes) > len(_ZEROS):
        indices = np.subtract(codes, 1, out=pooled_vector(len(codes), _ZEROS.dtype))
    else:
        indices = _ZEROS[: len(codes)]
    return pa.DictionaryArray.from_arrays(to_arrow(Maybe(indices, codes != 0), pa.int32()), dictionary[1:], safe=False)


def used_names(codes: Codes, dictionary: pa.Array) -> pa.Array:
    """Return a dictionary column for a part of a long one, without the unused words of a large dictionary.

    Parquet would otherwise store the whole dictionary with each part.
    """
    if 16 * len(dictionary) < len(codes):
        return names(codes, dictionary)
    is_used = np.zeros(len(dictionary), bool)
    is_used[0], is_used[codes] = True, True
    return names((np.cumsum(is_used, dtype=np.int32) - 1).take(codes), dictionary.filter(is_used))


def text(rows: Rows, field: str) -> pa.Array:
    return names(rows[field], rows.text(field).dictionary)


class Vocabulary:
    """Numbers distinct strings from 1. Code 0 stands for NULL and for the empty string."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        self._codes = {word: code for code, word in enumerate(dict.fromkeys(("", *words)))}

    def __len__(self) -> int:
        return len(self._codes)

    def __contains__(self, word: str) -> bool:
        return word in self._codes

    def code(self, word: str | None) -> int:
        return self._codes.setdefault(word or "", len(self._codes))

    def encode(self, words: Iterable[str | None]) -> Codes:
        codes = self._codes
        return np.array([codes.setdefault(word or "", len(codes)) for word in words], np.int32)

    def has(self, codes: Codes, words: Iterable[str]) -> Mask:
        """Return True for each code that stands for one of `words`."""
        found = np.zeros(len(codes), bool)
        for word in words:
            if word in self._codes:
                found |= codes == self._codes[word]
        return found

    def words(self) -> list[str]:
        return list(self._codes)

    def dictionary(self) -> pa.Array:
        return pa.array(self.words(), TEXT)

    def column(self, codes: Codes) -> pa.Array:
        return names(codes, self.dictionary())
