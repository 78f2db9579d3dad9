"""Groups and looks up rows by integer keys, in NumPy."""

import numpy as np

from tfstats_arrow.decode.columns import Indices, Mask, Vector
from tfstats_arrow.formats.rows.parts import parts


def group_ids(*keys: Vector) -> Vector:
    """Return a number for each row's combination of keys. The numbers have no gaps, and rise with the keys."""
    order = np.lexsort(keys[::-1])
    changed = np.zeros(len(order), bool)
    for key in keys:
        changed[1:] |= np.diff(key[order]) != 0
    ids = np.empty(len(order), np.int64)
    ids[order] = np.cumsum(changed)
    return ids


def ranks(groups: Vector, by: Vector | None = None) -> Vector:
    """Return each row's position within its group, from 0, in order of `by` and then of the rows."""
    order = np.lexsort((groups,) if by is None else (by, groups))
    ordered = groups[order]
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return places


def firsts(groups: Vector, by: Vector) -> Indices:
    """Return, for each row, the row of its group that has the lowest value of `by`."""
    order = np.lexsort((by, groups))
    return order[np.searchsorted(groups[order], groups)]


def firsts_of_equals(*keys: Vector) -> Indices:
    """Return the rows at which any of the keys changes, beginning with the first row."""
    changes = np.ones(len(keys[0]), bool)
    changes[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return np.flatnonzero(changes)


def look_up(keys: Vector, wanted: Vector) -> Indices:
    """Return, for each of `wanted`, the one row that has this key, or -1 where none or several do."""
    order = np.argsort(keys, kind="stable")
    first, last = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
    rows: Indices = np.where(last - first == 1, np.append(order, -1)[first], -1)
    return rows


def climb(up: Indices, stop: Mask) -> Indices:
    """Follow `up` from each row, and return the first row reached that is in `stop` or whose `up` is -1."""
    top = np.arange(len(up), dtype=up.dtype)
    np.copyto(top, up, where=~stop & (up >= 0))

    def go_higher(part: slice) -> bool:
        higher = top.take(top[part])
        has_moved = not np.array_equal(higher, top[part])
        top[part] = higher
        return has_moved

    pending = list(parts(len(up)))
    for _ in range(len(up).bit_length()):  # each round doubles the distance; the limit also ends a cycle
        pending = [part for part in pending if go_higher(part)]
    return top
