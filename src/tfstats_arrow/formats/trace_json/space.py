"""Builds an XSpace from the JSON, by undoing what tsl's `xplane_to_trace_events.cc` does."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tfstats_arrow import messages
from tfstats_arrow.decode.text import as_text
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.executions.node_kinds import DROPPED_EVENT

_INTEGER = re.compile(r"0|-?[1-9]\d{0,19}", re.ASCII)
_FLOAT = re.compile(r"-?\d+(\.\d+|(\.\d+)?e[-+]\d+)", re.ASCII)
_ALWAYS_TEXT = {"step_name", "name", "tf_op", "hlo_op", "hlo_module"}
# A TPU's profile gives these once for each type of event, and the JSON repeats them on every event.
_OF_TYPES = ("hlo_category", "flops", "model_flops", "bytes_accessed", "source", "source_stack")
_STEP_STATS = ("step_num", "step_name", "group_id")
_BAD_EVENT = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_EVENT_CAPS = (1_000_000, 5_000_000)  # of earlier and of today's writers


@dataclass
class _Process:
    plane: Any
    lines: dict[int, Any] = field(default_factory=dict)  # by tid
    type_ids: dict[tuple[Any, ...], int] = field(default_factory=dict)  # by name, display name and stats

    def line(self, tid: int) -> Any:
        if tid not in self.lines:
            self.lines[tid] = self.plane.lines.add(id=tid)
        return self.lines[tid]

    def type_id(self, name: str, display_name: str = "", stats: Sequence[Any] = ()) -> int:
        key = name, display_name, *(stat.SerializeToString() for stat in stats)
        if key not in self.type_ids:
            self.type_ids[key] = number = len(self.type_ids) + 1
            metadata = self.plane.event_metadata[number]
            metadata.name, metadata.display_name = name, display_name
            metadata.stats.extend(stats)
        return self.type_ids[key]


class SpaceBuilder:
    """Converts the JSON to the XSpace `space`. The constructor raises MalformedError if the JSON is of no use."""

    def __init__(self, data: memoryview) -> None:
        self.space = messages.XSpace()
        self.num_events = self.num_skipped = 0
        self._processes: dict[int, _Process] = {}
        self._stat_ids: dict[str, int] = {}
        self._stat = lru_cache(maxsize=1 << 16, typed=True)(self._new_stat)
        self._markers: list[Any] = []
        self._last_line: Any = None
        self._last_start_ps = self._end_ps = self._changes_of_line = 0
        self._is_in_order = True
        self._read(data)
        if self.is_cut:
            self._mark_the_cut()
        for plane in self.space.planes:
            for key, number in self._stat_ids.items():
                plane.stat_metadata[number].name = key

    @property
    def is_cut(self) -> bool:
        """Return True if the writer seems to have left out the later events.

        It lists events line by line. Past its cap, which can be set, it sorts them by time and keeps the first.
        """
        num_lines = sum(len(process.lines) for process in self._processes.values())
        was_sorted = self._is_in_order and self._changes_of_line > num_lines
        return self.num_events in _EVENT_CAPS or (was_sorted and self.num_events % 100 == 0)

    def _read(self, data: memoryview) -> None:
        try:
            document = json.loads(as_text(data), object_hook=self._take_event)
        except UnicodeDecodeError as error:
            raise MalformedError(f"the text is not {error.encoding.upper()}", error.start) from None
        except RecursionError:
            raise MalformedError("it nests too deeply") from None
        except ValueError as error:
            raise MalformedError(str(error)) from None
        if not isinstance(document, dict) or not isinstance(events := document.get("traceEvents"), list):
            raise MalformedError("it has no list of traceEvents")
        self.num_skipped = sum(1 for event in events if event not in (None, {}))  # the writer ends with an empty one
        names = [plane.name for plane in self.space.planes]
        if not all(name.startswith(("/host:", "/device:")) for name in names):
            raise MalformedError("it is a Chrome trace, but not all its processes are a profile's hosts and devices")
        if any("/stream:" in name or "/memcpy" in name for name in names):
            raise MalformedError("it was drawn from a StepStats, by TensorFlow 2.1 or earlier, and repeats its kernels")

    def _take_event(self, item: dict[str, Any]) -> dict[str, Any] | None:
        """Add a JSON object to the profile as soon as it is parsed, and return None in its place to save memory.

        An object that is no usable event is returned as it is.
        """
        try:
            if item.get("ph") == "X":
                self._add_span(item)
            elif item.get("ph") == "M":
                self._add_name(item)
            else:
                return item
        except _BAD_EVENT:
            return item
        return None

    def _process(self, pid: int) -> _Process:
        if pid not in self._processes:
            self._processes[pid] = _Process(self.space.planes.add(id=pid))
        return self._processes[pid]

    def _add_name(self, event: dict[str, Any]) -> None:
        if event["name"] == "process_name":
            self._process(int(event["pid"])).plane.name = event["args"]["name"]
        elif event["name"] == "thread_name":
            self._process(int(event["pid"])).line(int(event["tid"])).name = event["args"]["name"]

    def _add_span(self, event: dict[str, Any]) -> None:
        process, args = self._process(int(event["pid"])), event.get("args", {})
        start_ps, dur_ps = round(float(event["ts"]) * 1e6), round(float(event["dur"]) * 1e6)
        line = process.line(int(event["tid"]))
        shared = [self._stat(key, args.pop(key)) for key in _OF_TYPES if key in args] if "hlo_category" in args else ()
        added = line.events.add(
            metadata_id=process.type_id(*_names(event["name"], args), shared),
            offset_ps=start_ps,
            duration_ps=0 if dur_ps == 1 else dur_ps,  # an instant is written as one picosecond
            stats=[self._stat(key, value) for key, value in args.items() if key != "long_name"],
        )
        if "step_num" in args or "step_name" in args:
            self._markers.append(added)
        self.num_events += 1
        if start_ps < self._last_start_ps:
            self._is_in_order = False
        if line is not self._last_line:
            self._changes_of_line += 1
        self._last_line, self._last_start_ps, self._end_ps = line, start_ps, max(self._end_ps, start_ps + dur_ps)

    def _new_stat(self, key: str, value: str | float) -> Any:
        """Return an XStat of the type that the value looks like, since the writer prints every value as text."""
        stat, text = messages.XStat(metadata_id=self._stat_ids.setdefault(key, len(self._stat_ids) + 1)), str(value)
        if key in _ALWAYS_TEXT:
            stat.str_value = text
        elif _INTEGER.fullmatch(text) and -(2**63) <= (number := int(text)) < 2**64:
            setattr(stat, "int64_value" if number < 2**63 else "uint64_value", number)
        elif _FLOAT.fullmatch(text):
            stat.double_value = float(text)
        else:
            stat.str_value = text
        return stat

    def _mark_the_cut(self) -> None:
        """Mark the time after the cut as lost, so that it does not read as idle.

        A step that was under way lacks its later events, so its marker stops being one.
        """
        cut_ps = max(event.offset_ps for plane in self.space.planes for line in plane.lines for event in line.events)
        step_stat_ids = {self._stat_ids.get(key) for key in _STEP_STATS}
        for marker in self._markers:
            if marker.offset_ps + marker.duration_ps > cut_ps:
                for stat in [stat for stat in marker.stats if stat.metadata_id in step_stat_ids]:
                    marker.stats.remove(stat)
        for process in self._processes.values():
            line = process.plane.lines.add(id=-1, name=DROPPED_EVENT)
            length_ps = min(self._end_ps - cut_ps, 2**62)
            line.events.add(metadata_id=process.type_id(DROPPED_EVENT), offset_ps=cut_ps, duration_ps=length_ps)


def _names(shown: str, args: dict[str, Any]) -> tuple[str, str]:
    """Return an event's own name and its display name. A step's first event is shown under the step's: `train 7`."""
    if "long_name" in args:
        return args["long_name"], shown
    if "step_name" in args and "step_num" in args:
        return shown.removesuffix(f" {args['step_num']}"), ""
    return shown, ""
