"""NumPy columns to Arrow arrays."""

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


def to_arrow(column: Vector | Maybe, kind: pa.DataType = INT) -> pa.Array:
    values, known = column if isinstance(column, Maybe) else (column, None)
    validity = None
    if known is not None and not known.all():
        if not known.any():
            return nulls(len(values), kind)
        validity = _bits(known)
    if kind == pa.bool_():
        return pa.Array.from_buffers(kind, len(values), [validity, _bits(values)])
    dtype = np.dtype(f"{'f' if pa.types.is_floating(kind) else 'i'}{kind.byte_width}")
    if values.flags.owndata or values.dtype != dtype or not values.flags.c_contiguous:
        pooled = pooled_vector(len(values), dtype)
        pooled[:] = values
        values = pooled
    return pa.Array.from_buffers(kind, len(values), [validity, pa.py_buffer(values)])


def pooled_vector(count: int, dtype: DTypeLike) -> Vector:
    """An empty vector in Arrow's pool, which uses huge pages. NumPy's own would cost a page fault every 4 KiB."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def taken(values: Vector, rows: Indices) -> Vector:
    """`values[rows]`, in memory that `to_arrow` need not copy."""
    return values.take(rows, out=pooled_vector(len(rows), values.dtype), mode="wrap")


def _bits(flags: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def nulls(count: int, kind: pa.DataType) -> pa.Array:
    """Columns that are all NULL share their memory."""
    return _shared_nulls(1 << count.bit_length(), kind)[:count] if count < _SHARED_ROWS else pa.nulls(count, kind)


@lru_cache(maxsize=256)
def _shared_nulls(count: int, kind: pa.DataType) -> pa.Array:
    return pa.nulls(count, kind)


def spread(values: Sequence[object], rows: Indices, kind: pa.DataType) -> pa.Array:
    """The column `values[row]` for each of `rows`: a parent's facts on its children."""
    distinct = set(values)
    if distinct <= {None}:
        return nulls(len(rows), kind)
    if kind == NAME:
        names = Vocabulary()
        codes = names.encode(values)  # type: ignore[arg-type]
        return names.column(codes.take(rows) if len(distinct) > 1 else np.full(len(rows), codes[0]))
    if kind == INT:
        numbers = taken(np.array([value or 0 for value in values], np.int64), rows)
        known = np.array([value is not None for value in values])
        return to_arrow(Maybe(numbers, known[rows]) if None in distinct else numbers)
    return pa.array(values, kind).take(rows)


def lists(offsets: Indices, values: pa.Array, known: Mask) -> pa.Array:
    kind = pa.list_(values.type)
    if not known.any():
        return nulls(len(known), kind)
    if not len(values) and len(offsets) <= len(_ZEROS):
        offsets = _ZEROS[: len(offsets)]
    buffers = [None if known.all() else _bits(known), to_arrow(offsets, pa.int32()).buffers()[1]]
    return pa.Array.from_buffers(kind, len(known), buffers, children=[values])


def names(codes: Codes, dictionary: pa.Array) -> pa.Array:
    """A dictionary column in which code 0, the empty string, is NULL."""
    if len(dictionary) > 2 or len(codes) > len(_ZEROS):
        indices = np.subtract(codes, 1, out=pooled_vector(len(codes), _ZEROS.dtype))
    else:
        indices = _ZEROS[: len(codes)]
    return pa.DictionaryArray.from_arrays(to_arrow(Maybe(indices, codes != 0), pa.int32()), dictionary[1:], safe=False)


def used_names(codes: Codes, dictionary: pa.Array) -> pa.Array:
    """As `names`, for a part of a long column. Parquet would store all of a large dictionary with each part."""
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
        """Whether each code stands for one of `words`."""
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
