"""Resolves the ids that a profile writes in place of names, which each plane numbers in its own way."""

import numpy as np

from tfstats_arrow.decode.columns import Codes, Indices, Rows, Vector
from tfstats_arrow.formats.rows.arrays import Vocabulary

_GAPS_ALWAYS_ALLOWED = 1024


class IdMap:
    """Finds ids in `event_metadata` or `stat_metadata`."""

    def __init__(self, entries: Rows) -> None:
        self._rows = entries.map_entries()
        self._keys = entries["key"][self._rows]
        self._first = np.searchsorted(entries.parent[self._rows], np.arange(len(entries.counts) + 1))
        self._tables: dict[int, Indices] = {}

    def rows_of(self, ids: Vector, bounds: Indices) -> Indices:
        """Return, for each of `ids`, its row among the entries, or -1. A plane's ids lie between two `bounds`."""
        found = np.empty(len(ids), np.int64)
        for plane in np.flatnonzero(np.diff(bounds)).tolist():
            on_plane = slice(bounds[plane], bounds[plane + 1])
            found[on_plane] = self._find(plane, ids[on_plane])
        return found

    def _find(self, plane: int, ids: Vector) -> Indices:
        own = slice(self._first[plane], self._first[plane + 1])
        keys, rows = self._keys[own], self._rows[own]
        if not len(keys):
            return np.full(len(ids), -1)
        if keys[0] < 0 or keys[-1] > 4 * len(keys) + _GAPS_ALWAYS_ALLOWED:
            place = np.minimum(np.searchsorted(keys, ids), len(keys) - 1)
            return np.where(keys[place] == ids, rows[place], -1)
        # Writers count from 1, and a table is several times as fast as a search. Its ends take all other ids.
        if plane not in self._tables:
            self._tables[plane] = np.full(keys[-1] + 3, -1)
            self._tables[plane][keys + 1] = rows
        found: Indices = self._tables[plane].take(ids + 1, mode="clip")
        return found


class NameCodes:
    """Gives the names of a map's entries their codes in `words`, which takes only those that are used."""

    def __init__(self, entries: Rows, words: Vocabulary) -> None:
        self._names, self._words = entries.text("value.name"), words
        self._codes = np.full(len(entries) + 1, -1, np.int32)
        self._codes[-1] = 0

    def of(self, rows: Indices) -> Codes:
        codes: Codes = self._codes.take(rows)
        if codes.min(initial=0) >= 0:
            return codes
        new = np.flatnonzero(np.bincount(rows[codes < 0]))
        self._codes[new] = self._words.encode(self._names.take(new).dictionary_decode().to_pylist())
        return self._codes.take(rows)


def text_codes(rows: Rows, field: str, words: Vocabulary) -> Codes:
    """Return a string field as codes of `words`."""
    return words.encode(rows.text(field).dictionary.to_pylist()).take(rows[field])


def distinct(codes: Codes) -> tuple[list[int], Indices]:
    """Return the codes that occur, and each row's index among them. Unlike np.unique, this does not sort the rows."""
    occurs = np.bincount(codes) > 0
    return np.flatnonzero(occurs).tolist(), (np.cumsum(occurs) - 1).take(codes)


def distinct_words(vocabulary: Vocabulary, codes: Codes) -> tuple[list[str], Indices]:
    """Return the words whose codes occur, and each row's index among them."""
    (occurring, place), words = distinct(codes), vocabulary.words()
    return [words[code] for code in occurring], place
