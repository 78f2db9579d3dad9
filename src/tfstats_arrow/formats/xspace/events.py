"""A profile's events as parallel columns: where and when each ran."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from tfstats_arrow.decode.columns import Codes, Ids, Indices, Mask, Rows, Vector
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.executions.clocks import LATEST_NS, LONGEST_NS, out_of_range
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary
from tfstats_arrow.formats.rows.parts import gather, narrow, type_for
from tfstats_arrow.formats.xspace.ids import IdMap, text_codes
from tfstats_arrow.formats.xspace.lines import read_lines
from tfstats_arrow.formats.xspace.stats import Stats

NodeIds = Callable[[Indices], Ids]  # from rows of the events to their `node_id`
_LONGEST_PS = 2**62  # 53 days, and two can be added without overflow
_UNNAMED = Problem("undefined_id", "some events have a type that their plane does not define, so their name is NULL")
_AGGREGATED = Problem(
    "aggregated", "some events sum up many occurrences: each is one row, with no start time", severity="note"
)
_NO_EPOCH = Problem(
    "relative_times", "the profile does not say when it began, so start_ns counts from its start", severity="note"
)


class Events:
    """All the events of a profile, in the order written. Text is held as codes of a vocabulary.

    Steps and causes cross lines, so these columns are held for the whole profile, each in the narrowest type that
    fits. Widen one before doing sums with it. A time that is not known is 0.
    """

    def __init__(self, planes: Rows, batches: Iterable[Rows], complain: Callable[[Problem], None]) -> None:
        lines, self.types = planes.entries("lines"), planes.entries("event_metadata")
        counted = lines.entries("events")
        count, self.line_bounds = len(counted), counted.offsets
        self.complain = complain
        self.lines, self.thread_ids = list(read_lines(planes)), lines["id"]
        self.line = self.of_line(narrow(np.arange(len(lines))))
        self.plane = self.of_line(narrow(lines.parent))
        self.chip = self._chips(lines.parent)
        self.shows = self.of_line(np.array([line.shows for line in self.lines], np.int8))

        self.plane_stats = Stats(planes, len(planes), complain)
        self.plane_stats.append(planes.entries("stats"), np.arange(len(planes) + 1))
        self.type_stats = Stats(planes, len(self.types), complain)
        self.type_stats.append(self.types.entries("value.stats"), self.types.offsets)
        self.stats = Stats(planes, count, complain)

        self.type = np.empty(count, type_for(len(self.types)))
        self.start, self.end = Maybe(np.empty(count, np.int64), np.empty(count, bool)), np.empty(count, np.int64)
        self.has_length = np.empty(count, bool)
        self._start_ps, self._length_ps = np.empty((2, count), np.int16)  # what rounding to nanoseconds left out
        self.occurrences: list[tuple[Indices, Vector]] = []  # the events that sum up many, and how many
        self.unsorted_lines: set[int] = set()  # the others go by start, with the longer first
        self._line_start, self._line_is_placed = self._line_starts(lines["timestamp_ns"])
        self._read(batches, self.line_bounds[lines.offsets])
        self.timed = self.start.known & self.has_length

        self.raw_names, self.display_names = Vocabulary(), Vocabulary()
        self.raw_name = self.of_type(narrow(text_codes(self.types, "value.name", self.raw_names)))
        self.display_name = self.of_type(narrow(text_codes(self.types, "value.display_name", self.display_names)))

    def __len__(self) -> int:
        return len(self.line)

    def of_line(self, values: Vector) -> Vector:
        """Return, for each event, the value that its line has in `values`."""
        return np.repeat(values, np.diff(self.line_bounds))

    def of_type(self, values: Vector, rows: Indices | None = None) -> Vector:
        """Return, for these events or for all, the value that each one's type has in `values`. No type gives 0."""
        return gather(np.append(values, values.dtype.type(0)), self.type if rows is None else self.type[rows])

    def named(self, *names: str) -> Mask:
        return self.raw_names.has(self.raw_name, names)

    def matching(self, pattern: str) -> Mask:
        """Return True for each event whose whole name matches the pattern."""
        matches = map(re.compile(pattern).fullmatch, self.raw_names.words())
        return gather(np.array([match is not None for match in matches]), self.raw_name)

    def texts(self, key: str, rows: Indices | None = None) -> Codes:
        """Return a string stat of these events or of all, as codes of `stats.words`. Fall back on their type's stat."""
        own, shared = self.stats.texts(key, rows), self.type_stats.texts(key)
        if not shared.any():
            return own
        recoded = self.stats.words.encode(self.type_stats.words.words())
        return np.where(own != 0, own, self.of_type(recoded[shared], rows))

    def integers(self, key: str, rows: Indices | None = None) -> Maybe:
        """Return an integer stat of these events or of all. Fall back on their type's stat."""
        own, shared = self.stats.integers(key, rows), self.type_stats.integers(key)
        if not shared.known.any():
            return own
        values, known = (self.of_type(column, rows) for column in shared)
        return Maybe(np.where(own.known, own.values, values), own.known | known)

    def picoseconds(self, rows: Indices | slice) -> tuple[Vector, Vector]:
        """Return the start and end of timed events in picoseconds from the start of their line.

        These are the times as written only until `start` or `end` is corrected.
        """
        start_ns = self.start.values[rows]
        start = (start_ns - self._line_start.take(self.line[rows])) * 1000 + self._start_ps[rows]
        return start, start + (self.end[rows] - start_ns) * 1000 + self._length_ps[rows]

    def _chips(self, plane_of_line: Indices) -> Vector:
        """Return each event's plane, or for an event of a SparseCore the plane of the TensorCore that it works for."""
        if not any(line.part_of for line in self.lines):
            return self.plane
        placed = list(zip(self.lines, plane_of_line.tolist(), strict=True))
        planes = {line.device: plane for line, plane in placed}
        return self.of_line(narrow(np.array([planes.get(line.part_of or "", plane) for line, plane in placed])))

    def _line_starts(self, stamp: Vector) -> tuple[Vector, Mask]:
        began = self.plane_stats.integers("profile_start_time")
        epoch = int(began.values[began.known][0]) if began.known.any() else 0
        if not 0 <= epoch <= LATEST_NS - LONGEST_NS:
            self.complain(out_of_range("profile_start_time"))
            epoch = 0
        # Some writers give a line the time of day, and others the time since the profile began.
        is_absolute = stamp > LONGEST_NS
        if not epoch and len(self) and not is_absolute.any():
            self.complain(_NO_EPOCH)
        return np.where(is_absolute, stamp, stamp + epoch), (stamp >= -LONGEST_NS) & (stamp <= LATEST_NS)

    def _read(self, batches: Iterable[Rows], plane_bounds: Indices) -> None:
        type_ids, first = IdMap(self.types), 0
        for rows in batches:
            here, bounds = slice(first, first + len(rows)), np.clip(plane_bounds - first, 0, len(rows))
            self.stats.append(rows.entries("stats"), bounds, first)
            self.type[here] = type_ids.rows_of(rows["metadata_id"], bounds)
            self._read_times(rows, here)
            self._check_order(slice(max(first - 1, 0), here.stop))
            first = here.stop
        if (self.type < 0).any():
            self.complain(_UNNAMED)

    def _check_order(self, rows: slice) -> None:
        start, line = self.start.values[rows], self.line[rows]
        doubtful = np.flatnonzero((start[1:] <= start[:-1]) & (line[1:] == line[:-1])) + rows.start
        (start, end), (next_start, next_end) = self.picoseconds(doubtful), self.picoseconds(doubtful + 1)
        is_early = (next_start < start) | ((next_start == start) & (next_end > end))
        self.unsorted_lines.update(np.unique(self.line[doubtful[is_early]]).tolist())

    def _read_times(self, rows: Rows, here: slice) -> None:
        offset, length, line = rows["offset_ps"], rows["duration_ps"], self.line[here].astype(np.int64)
        placed = self._line_is_placed.take(line) & (offset > -_LONGEST_PS) & (offset < _LONGEST_PS)
        measured = length.view(np.uint64) < _LONGEST_PS
        for field, known in (("an event's start", placed), ("duration_ps", measured)):
            if not known.all():
                self.complain(out_of_range(field))
        if len(aggregated := np.flatnonzero(rows.chose("num_occurrences"))):
            self.complain(_AGGREGATED)
            self.occurrences.append((aggregated + here.start, rows["num_occurrences"][aggregated]))
            placed[aggregated] = False
        if not (placed & measured).all():  # the times of those that are left out tell nothing of the order
            self.unsorted_lines.update(np.unique(line[~(placed & measured)]).tolist())

        offset_ns, length_ns = offset // 1000, length // 1000
        self._start_ps[here], self._length_ps[here] = offset - offset_ns * 1000, length - length_ns * 1000
        start_ns = self._line_start.take(line) + offset_ns
        start_ns[~placed], length_ns[~measured] = 0, 0
        self.start.values[here], self.end[here] = start_ns, start_ns + length_ns
        self.start.known[here], self.has_length[here] = placed, measured
