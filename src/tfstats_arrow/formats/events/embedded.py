"""Finds the traces, graphs and summaries inside a TensorBoard event file."""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tfstats_arrow import messages
from tfstats_arrow.decode import wire
from tfstats_arrow.decode.files.tfrecord import Records, records
from tfstats_arrow.decode.files.window import Window
from tfstats_arrow.decode.framing import FIELDS_UNKNOWN
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Embedded

SUMMARIES = "summaries"  # whole records, with their framing, of which some hold summaries
_TRACE_PLUGINS = {"graph_run_metadata", "graph_run_metadata_graph", "graph_tagged_run_metadata"}
_WALL_TIME, _STEP, _GRAPH, _SUMMARY, _SESSION_LOG, _TAGGED, _META_GRAPH = 1, 2, 4, 5, 7, 8, 9  # fields of Event
_TAG, _RUN_METADATA = 1, 2  # fields of TaggedRunMetadata
_TO_OPEN = 1 << _GRAPH | 1 << _TAGGED | 1 << _META_GRAPH | FIELDS_UNKNOWN
_IN_TRACE_PLUGINS = "_run_metadata"


def traces_and_graphs(window: Window) -> Iterator[Embedded | Problem]:
    return (item for item in EventRecords(window) if isinstance(item, Problem) or item.kind != SUMMARIES)


class LoggedRecord(NamedTuple):
    """The place of a record in its file, and the time at which it was logged."""

    offset: int
    end: int
    moment: tuple[int, int]  # its `wall_time_ns`, or 0, and its step
    is_header: bool


def logged_records(window: Window) -> Iterator[LoggedRecord | Problem]:
    """Yield each valid record of an event file, and a Problem for each gap. This is slow, and meant for rare use."""
    for batch in records(window):
        if isinstance(batch, Problem):
            yield batch
            continue
        for index, end in enumerate(batch.ends.tolist()):
            with suppress(DecodeError):
                event = messages.Event.FromString(bytes(batch.message(index)))
                moment = _wall_time_ns(event.wall_time) or 0, event.step
                offset = batch.offset + batch.start(index)
                yield LoggedRecord(offset, batch.offset + end, moment, bool(event.file_version))


class EventRecords:
    """Iterates over the messages nested in an event file's records, with a Problem for each damaged part."""

    def __init__(self, window: Window, trace_tags: Iterable[str] = (), stop: float = math.inf) -> None:
        self._window, self._stop = window, stop
        self.trace_tags = set(trace_tags)
        self.open_end: int | None = None  # where damage begins that runs to the end: its writer may not be done
        self.valid_events = 0

    def __iter__(self) -> Iterator[Embedded | Problem]:
        for batch in records(self._window, self._stop):
            if isinstance(batch, Problem):
                if not self._window.peek(1):
                    self.open_end = batch.offset
                yield batch
                continue
            done = 0
            for index in self._worth_opening(batch):
                yield from self._unopened(batch, done, index)
                yield from self._opened(batch, index)
                done = index + 1
            yield from self._unopened(batch, done, len(batch.ends))

    def _worth_opening(self, batch: Records) -> Iterator[int]:
        """Yield the index of each record that may hold a trace or a graph.

        Opening one can reveal a tag to look for in the later ones.
        """
        is_wanted = batch.fields & _TO_OPEN != 0
        if is_wanted.all():
            yield from range(len(is_wanted))
            return
        searched: set[str] = set()
        done = 0
        while done < len(is_wanted):
            for word in {_IN_TRACE_PLUGINS, *self.trace_tags} - searched:
                found = [match.start() for match in re.finditer(re.escape(word.encode()) or b"(?s:.)", batch.data)]
                is_wanted[np.searchsorted(batch.ends, found, side="right")] = True
                searched.add(word)
            index = done + int(is_wanted[done:].argmax())
            if not is_wanted[index]:
                return
            yield index
            done = index + 1

    def _unopened(self, batch: Records, first: int, end: int) -> Iterator[Embedded]:
        self.valid_events += end - first
        if first < end and (batch.fields[first:end] & (1 << _SUMMARY | 1 << _SESSION_LOG)).any():
            yield _summaries(batch, first, end)

    def _opened(self, batch: Records, index: int) -> Iterator[Embedded | Problem]:
        offset, end = batch.offset + batch.start(index), batch.offset + int(batch.ends[index])
        try:
            found = self._open_event(batch.message(index), offset)
        except (MalformedError, DecodeError, UnicodeDecodeError):
            yield Problem("malformed", f"a record is no Event; skipped bytes {offset} to {end}", offset, end - offset)
            return
        self.valid_events += 1
        yield from (item for item in found if item.kind != SUMMARIES)
        if any(item.kind == SUMMARIES for item in found):
            yield _summaries(batch, index, index + 1)

    def _open_event(self, event: memoryview, offset: int) -> list[Embedded]:
        step, seconds = 0, 0.0
        found: list[tuple[str, memoryview, str | None]] = []
        for number, wire_type, start, end in wire.fields(event):
            value = event[start:end]
            if wire_type != wire.DELIMITED:
                if (number, wire_type) == (_WALL_TIME, wire.EIGHT_BYTES):
                    (seconds,) = struct.unpack("<d", value)
                elif (number, wire_type) == (_STEP, wire.VARINT):
                    step = wire.signed(wire.read_varint(value, 0)[0])
            elif number == _TAGGED:
                parts = {number: pieces[-1] for number, pieces in wire.delimited(value).items()}
                found.append(("run_metadata", parts.get(_RUN_METADATA, value[:0]), str(parts.get(_TAG, b""), "utf-8")))
            elif number == _SUMMARY:
                found += self._open_summary(value)
            elif number in (_GRAPH, _META_GRAPH):
                found.append(("graph_def" if number == _GRAPH else "meta_graph", value, None))
        return [Embedded(kind, data, offset, step, tag or None, _wall_time_ns(seconds)) for kind, data, tag in found]

    def _open_summary(self, summary: memoryview) -> Iterator[tuple[str, memoryview, str]]:
        for value in messages.Summary.FromString(bytes(summary)).value:
            # TensorFlow 1 writes the plugin's name only with a tag's first value.
            plugin = value.metadata.plugin_data.plugin_name
            if plugin in _TRACE_PLUGINS or (not plugin and value.tag in self.trace_tags):
                self.trace_tags.add(value.tag)
                for blob in value.tensor.string_val:
                    yield "run_metadata", memoryview(blob), value.tag
            else:
                yield SUMMARIES, summary, value.tag


def _wall_time_ns(seconds: float) -> int | None:
    return round(seconds * 1e6) * 1000 if 0 < seconds < 9e9 else None


def _summaries(batch: Records, first: int, end: int) -> Embedded:
    start = batch.start(first)
    return Embedded(SUMMARIES, batch.data[start : batch.ends[end - 1]], batch.offset + start, 0, None, None)
