"""Finds the events that mark a profile's steps, and what each step is called."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.rows.arrays import to_arrow
from tfstats_arrow.formats.rows.parts import gather
from tfstats_arrow.formats.xspace.calls import by_time, find_calls
from tfstats_arrow.formats.xspace.causes import enclosing_span
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.known_names import KERAS_BATCH
from tfstats_arrow.formats.xspace.lines import Shows

_TAG_AND_NUMBER = re.compile(r"(.*?) ?\b(\d{1,18})", re.ASCII | re.DOTALL)
# As in `tf.Tensor(7, shape=(), dtype=int64)`, `[7]` or `7>`.
_PRINTED_NUMBER = re.compile(r"(?:[\w.]+\()?\[*(\d{1,18})(?:\.0*)?(?:[],)>].*)?", re.ASCII | re.DOTALL)
# The runtime calls these roots too, as it does whatever has an `id` or begins a context.
_RUNTIME_ROOTS = ("FunctionRun", "SessionRun", "RunGraph", "ExecutorState::Process")


class StepName(NamedTuple):
    number: int | None = None
    tag: str | None = None
    is_outside: bool = False


class Markers(NamedTuple):
    rows: Vector  # in order of time
    step: Vector  # each one's place in `names`
    names: list[StepName]
    on_host: bool
    end: Vector | None = None  # where steps are inferred, when each one's step ends, which its event does not tell

    @property
    def are_inferred(self) -> bool:
        return self.end is not None

    def ends(self, events: Events) -> Vector:
        return events.end[self.rows] if self.end is None else self.end


class _Marker(NamedTuple):
    row: int
    name: str
    line: int
    start: int
    end: int
    level: int
    number: int | None


def find_markers(events: Events) -> Markers:
    """Return the events that mark steps: the user's, or else a device's `Steps`, or else XProf's groups' first."""
    if marked := _marked_by_user(events):
        return _name_host_steps(_step_level_markers(marked))
    # A SparseCore counts steps of its own, which need not be the TensorCore's.
    rows = np.flatnonzero((events.shows == Shows.STEPS) & (events.chip == events.plane))
    group = events.stats.integers("group_id")
    if not len(rows):
        grouped = by_time(events, np.flatnonzero(group.known))
        rows = grouped[np.unique(group.values[grouped], return_index=True)[1]]
    rows = by_time(events, rows)
    # Each device marks the same steps.
    identities = list(zip(device_step_names(events, rows), to_arrow(group.at(rows)).to_pylist(), strict=True))
    places = {identity: place for place, identity in enumerate(dict.fromkeys(identities))}
    step = np.array([places[identity] for identity in identities], np.int64)
    rows, step = _with_their_calls(events, rows, step)
    return Markers(rows, step, [name for name, _ in places], on_host=False)


def _with_their_calls(events: Events, rows: Vector, step: Vector) -> tuple[Vector, Vector]:
    """Add to the markers each call that holds just one of them. XProf's group begins only deep inside its call."""
    if not (events.shows[rows] == Shows.THREAD).any() or not len(calls := find_calls(events).rows):
        return rows, step
    holder = enclosing_span(events, calls, rows, events.line)
    held, first, count = np.unique(holder, return_index=True, return_counts=True)
    adds = (held >= 0) & (count == 1) & ~np.isin(held, rows)
    rows, step = np.append(held[adds], rows), np.append(step[first[adds]], step)
    order = np.argsort(events.start.values[rows], kind="stable")
    return rows[order], step[order]


def device_step_names(events: Events, rows: Vector) -> list[StepName]:
    raw_names = events.raw_names.words()
    numbers, groups = (to_arrow(events.stats.integers(key, rows)).to_pylist() for key in ("step_num", "group_id"))
    found = []
    for row, number, group in zip(rows.tolist(), numbers, groups, strict=True):
        name = raw_names[events.raw_name[row]]
        if number is not None:
            found.append(StepName(number))
        elif events.shows[row] != Shows.STEPS:
            found.append(StepName(group))
        elif match := _TAG_AND_NUMBER.fullmatch(name):
            found.append(StepName(int(match[2]), match[1] or None))
        else:
            found.append(StepName(group, name))
    return found


def _marked_by_user(events: Events) -> list[_Marker]:
    """Return the host's events that have a step's number, or that `_r` calls the root of some work."""
    stats, raw_names = events.stats, events.raw_names.words()
    (leveled, levels), is_numbered = stats.with_integer("_r"), stats.has("step_num")
    # With JAX as its back end, Keras puts the number in the name.
    batches = [KERAS_BATCH.fullmatch(name) for name in raw_names]
    if any(batches):
        is_numbered |= gather(np.array(list(map(bool, batches))), events.raw_name)
    is_root = np.zeros(len(events), bool)
    is_root[leveled] = levels > 0
    if (is_root := is_root & ~is_numbered & ~events.named(*_RUNTIME_ROOTS)).any():
        is_root &= ~stats.has("id") & ~stats.has("_p")
    rows = by_time(events, np.flatnonzero((is_numbered | is_root) & events.timed & (events.shows == Shows.THREAD)))
    names, numbers = [], _step_numbers(events, rows)
    for index, code in enumerate(events.raw_name[rows].tolist()):
        batch = batches[code]
        names.append(batch["tag"] if batch else raw_names[code])
        if batch:
            numbers[index] = int(batch["number"])
    places = (column[rows].tolist() for column in (events.line, events.start.values, events.end))
    levels = np.maximum(stats.integers("_r", rows).values, 1)
    return list(map(_Marker, rows.tolist(), names, *places, levels.tolist(), numbers))


def _step_numbers(events: Events, rows: Vector) -> list[int | None]:
    """Return each marker's step number, or None, even where it was written as a float or as a printed tensor.

    Python's tracer prints whatever it is given. It cuts a variable's text at the commas, into further stats.
    """
    numbers: list[int | None] = to_arrow(events.stats.integers("step_num", rows)).to_pylist()
    if None not in numbers:
        return numbers
    words, floats = events.stats.words.words(), events.stats.floats("step_num", rows).tolist()
    printed = zip(*(events.stats.texts(key, rows).tolist() for key in ("step_num", "numpy", "value")), strict=True)
    for index, (codes, real) in enumerate(zip(printed, floats, strict=True)):
        if real.is_integer() and abs(real) < 2**53:
            numbers[index] = int(real)
        elif codes[0] and (matches := [match for code in codes if (match := _PRINTED_NUMBER.fullmatch(words[code]))]):
            numbers[index] = int(matches[0][1])
    return numbers


def _step_level_markers(markers: list[_Marker]) -> list[_Marker]:
    """Return the markers of the steps themselves, without the loops around them (epochs) or the parts inside them."""
    counts = Counter(marker.name for marker in markers)
    if len(counts) == 1:
        return markers
    pairs = _nested_pairs(markers)
    held = Counter((outer.row, inner.name) for outer, inner in pairs)
    loops = {
        outer.name
        for outer, inner in pairs
        if outer.level > inner.level
        or "epoch" in outer.name.lower()
        or (counts[outer.name] == 1 and held[outer.row, inner.name] > 1)
    }
    parts = {inner.row for outer, inner in pairs if outer.name not in loops and outer.line == inner.line}
    return [marker for marker in markers if marker.name not in loops and marker.row not in parts] or markers


def _nested_pairs(markers: list[_Marker]) -> list[tuple[_Marker, _Marker]]:
    """Return each pair (outer, inner) of markers in which the outer has another name and spans the inner."""
    pairs: list[tuple[_Marker, _Marker]] = []
    under_way: dict[tuple[str, int], _Marker] = {}
    for inner in markers:
        under_way = {key: outer for key, outer in under_way.items() if outer.end > inner.start}
        pairs += [(outer, inner) for outer in under_way.values() if outer.name != inner.name and outer.end >= inner.end]
        under_way[inner.name, inner.line] = inner
    return pairs


def _name_host_steps(markers: list[_Marker]) -> Markers:
    """Group the host's markers into steps, and name each step.

    Several threads can mark one step at once. A number that comes again later is another step.
    """
    names: list[StepName] = []
    places = []
    latest: dict[int, tuple[int, int]] = {}  # by number, the place and the end of the latest step
    unnumbered: Counter[str] = Counter()
    for marker in markers:
        place, end = len(names), marker.end
        if marker.number is None:
            names.append(StepName(unnumbered[marker.name], marker.name))
            unnumbered[marker.name] += 1
        else:
            if marker.number in latest and marker.start < latest[marker.number][1]:
                place, end = latest[marker.number][0], max(end, latest[marker.number][1])
            else:
                names.append(StepName(marker.number, marker.name))
            latest[marker.number] = place, end
        places.append(place)
    return Markers(np.array([marker.row for marker in markers]), np.array(places), names, on_host=True)
