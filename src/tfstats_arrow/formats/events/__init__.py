"""Reads TensorBoard's event files, and hands what they hold on to the other formats."""

import re

from tfstats_arrow.decode.files import foreign, tfrecord
from tfstats_arrow.decode.framing import HEADER
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.events.embedded import SUMMARIES, EventRecords, traces_and_graphs
from tfstats_arrow.formats.format import Format, Head, Kind, OpenFile, Reader, State
from tfstats_arrow.formats.rows.output import Origin

RESERVED_NAME = "tfevents"
# An Event begins with its time, its step or its content; a tf.Example, with a message in field 1.
_EVENT_START = re.compile(rb"[\x09\x10\x1a\x22\x2a\x42\x4a]")


def opens_with_event(head: Head) -> bool:
    return tfrecord.payload_length(head.data) is not None and _holds_event(head.data) and not _is_debugger_file(head)


def opens_with_damage(head: Head) -> bool:
    """Return True if this is an event file whose first record is damaged."""
    if foreign.line_ends_changed(head.data) or _is_debugger_file(head):
        return False
    start, named = tfrecord.first_header(head.data), RESERVED_NAME in head.name
    if start is None:
        return named and b"\0" in bytes(head.data) and not foreign.recognise(head.data)
    return named or (start < 256 and _holds_event(head.data[start:]))


def _is_debugger_file(head: Head) -> bool:
    """Return True for a file of TensorFlow's debugger. Its DebugEvent begins like Event, but has other fields."""
    return bool(re.search(foreign.DEBUGGER_NAME, head.name) or re.match(foreign.DEBUGGER_START, head.data, re.DOTALL))


def _holds_event(record: memoryview) -> bool:
    payload = record[HEADER.size :]
    return not payload or _EVENT_START.match(payload) is not None


class EventReader(Reader):
    _trace_tags: list[str]  # of the file that is being read

    def read(self, file: OpenFile, origin: Origin) -> bool:
        events = EventRecords(file.window, self._trace_tags, file.stop)
        for item in events:
            if isinstance(item, Problem):
                self.out.report(origin, item)
            else:
                inner = origin._replace(
                    offset=item.offset, step=item.step, tag=item.tag, wall_time_ns=item.wall_time_ns
                )
                self.context.hand_on(item.kind, item.data, inner)
            file.show_progress()
        file.unfinished_from, self._trace_tags = events.open_end, sorted(events.trace_tags)
        return events.valid_events > 0

    def state(self, source_id: int) -> State:
        return {"trace_tags": self._trace_tags}

    def resume(self, source_id: int, state: State) -> None:
        self._trace_tags = list(state.get("trace_tags", []))


FORMAT = Format(
    name="events",
    revision=3,
    kinds=(
        Kind(
            "events",
            "Event",
            encoding="binary",
            is_surely=opens_with_event,
            is_probably=opens_with_damage,
            reserved_name=RESERVED_NAME,
            grows=True,
            unpack=traces_and_graphs,
        ),
    ),
    tables=(),
    reader=EventReader,
    hands_on=("run_metadata", "graph_def", "meta_graph", SUMMARIES),
    usual_names=RESERVED_NAME,
    records_times=True,
)
