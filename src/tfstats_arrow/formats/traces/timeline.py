"""Turns the Chrome trace that TensorFlow's timeline.py writes back into the StepStats that it was drawn from."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from functools import lru_cache
from itertools import count, takewhile
from typing import Any

from google.protobuf import text_format

from tfstats_arrow import messages
from tfstats_arrow.decode.text import as_text
from tfstats_arrow.errors import MalformedError, Problem

_START = re.compile(r'\s*("(\s|\\[nrt])*)?[{\[]')
_PROCESS = re.compile(r'"name\\?"\s*:\s*\\?"(Allocators|/[^"]{1,200} Compute)\\?"')
_BARE_STRING = re.compile(r"\b(allocator_name|name): (.*)")
_BAD_EVENT = (KeyError, TypeError, ValueError, AttributeError, OverflowError, text_format.ParseError)


def is_timeline(head: memoryview) -> bool:
    """Return True if the JSON begins by naming its processes as timeline.py does, unlike other Chrome traces."""
    text = as_text(head, "replace")
    return bool(_START.match(text) and "process_name" in text and _PROCESS.search(text))


def to_step_stats(data: bytes | memoryview) -> tuple[bytes, Problem | None]:
    """Return the timeline as a serialised StepStats, and a problem if any events were skipped."""
    events, step = _events(data), _StepStatsBuilder()
    skipped = []
    # Processes come before their ops, and ops before their tensors, in whatever order they were written.
    for phase, add in (("M", step.add_process), ("X", step.add_op), ("O", step.add_tensor)):
        for index, event in enumerate(events):
            if event.get("ph") == phase:
                try:
                    add(event)
                except _BAD_EVENT:
                    skipped.append(index)
    # The other phases of timeline.py are arrows, lifetimes and counters, which it works out from these.
    skipped += [index for index, event in enumerate(events) if event.get("ph") not in (*"MXONDCst",)]
    if skipped and not any(track.node_stats for track in step.stats.dev_stats):
        raise MalformedError("it is a Chrome trace, but not as timeline.py writes one")
    step.restore_names()
    message = f"skipped the events that are not as timeline.py writes them: {len(skipped):,}, from traceEvents"
    return step.stats.SerializeToString(), Problem("malformed", f"{message}[{min(skipped)}]") if skipped else None


def split_runs(data: memoryview) -> list[memoryview]:
    """Return a StepStats for each run of a graph, since people merge the timelines of several runs into one file."""
    stats = messages.StepStats.FromString(data)
    if not (starts := _later_run_starts(stats)):
        return [data]
    runs = [messages.StepStats() for _ in range(len(starts) + 1)]
    for track in stats.dev_stats:
        rows_by_run = defaultdict(list)
        for row in track.node_stats:
            rows_by_run[bisect_right(starts, row.all_start_micros)].append(row)
        for run, rows in rows_by_run.items():
            runs[run].dev_stats.add(device=track.device, node_stats=rows)
    return [memoryview(run.SerializeToString()) for run in runs]


def _later_run_starts(stats: Any) -> list[int]:
    """Return when each run after the first began: at a device's second `_SOURCE`, with nothing else under way.

    The body of a function has a `_SOURCE` too, but that begins while its call is running.
    """
    rows = sorted(
        (row.all_start_micros, row.node_name != "_SOURCE", row.all_end_rel_micros, track.device)
        for track in stats.dev_stats
        for row in track.node_stats
    )
    starts: list[int] = []
    begun: set[str] = set()  # the devices that have begun the current run
    busy_until = 0
    for start, is_op, dur, device in rows:
        if not is_op:
            if device in begun and start >= busy_until:
                starts.append(start)
                begun.clear()
            begun.add(device)
        busy_until = max(busy_until, start + dur)
    return starts


def _events(data: bytes | memoryview) -> list[dict[str, Any]]:
    try:
        document = json.loads(as_text(data))
        if isinstance(document, str):  # json.dump of the text wraps it once more
            document = json.loads(document)
    except UnicodeDecodeError as error:
        raise MalformedError(f"the text is not {error.encoding.upper()}", error.start) from None
    except RecursionError:
        raise MalformedError("it nests too deeply") from None
    except ValueError as error:
        raise MalformedError(str(error)) from None
    events = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(events, list):
        raise MalformedError("it has no list of traceEvents")
    return [event if isinstance(event, dict) else {} for event in events]


class _StepStatsBuilder:
    def __init__(self) -> None:
        self.stats = messages.StepStats()
        self._tracks: dict[object, Any] = {}  # by pid
        self._tensor_devices: dict[object, str] = {}  # by pid
        self._rows: dict[tuple[str, str, str, int], Any] = {}  # by device, tid, name and end

    def add_process(self, event: dict[str, Any]) -> None:
        if event["name"] != "process_name":
            return
        pid, (device, _, content) = event["pid"], event["args"]["name"].rpartition(" ")
        if content == "Tensors":
            self._tensor_devices[pid] = device
        elif content == "Compute" and (pid not in self._tracks or self._tracks[pid].device != device):
            if pid in self._tracks:  # timelines were joined that number their devices differently
                raise MalformedError(f"process {pid} is both {self._tracks[pid].device} and {device}")
            self._tracks[pid] = self.stats.dev_stats.add(device=device)

    def add_op(self, event: dict[str, Any]) -> None:
        track, args = self._tracks[event["pid"]], event["args"]
        name, op, label = args["name"], args["op"].partition("#")[0], ""
        start, dur = _whole_micros(event["ts"]), _whole_micros(event["dur"])
        key = track.device, str(event.get("tid")), str(name), start + dur
        if op not in ("", "unknown", "RecvTensor", "RecvBuf"):
            if _cuts_names(track.device):
                name = f"{name}:{op}"
            else:
                inputs = takewhile(bool, (args.get(f"input{index}") for index in count()))
                label = f"{name} = {op}({', '.join(inputs)})"
        row = messages.NodeExecStats(
            node_name=name, all_start_micros=start, all_end_rel_micros=dur, timeline_label=label
        )
        track.node_stats.append(row)
        self._rows[key] = track.node_stats[-1]

    def add_tensor(self, event: dict[str, Any]) -> None:
        """Add a tensor's snapshot as an output of its op. It is taken in that op's last microsecond."""
        name, slot = event["name"], 0
        if numbered := re.fullmatch(r"(.*):(\d{1,9})", name):
            name, slot = numbered[1], int(numbered[2])
        device, end = self._tensor_devices[event["pid"]], _whole_micros(event["ts"]) + 1
        row = self._rows[device, str(event.get("tid")), name, end]
        row.output.add(slot=slot, tensor_description=_tensor(event["args"]["snapshot"]["tensor_description"]))

    def restore_names(self) -> None:
        """Restore names that some GPU tracks cut at a colon, from their twins on other tracks, so that they match."""

        def key(row: Any) -> tuple[str, int, int]:
            return row.node_name.partition(":")[0], row.all_start_micros, row.all_end_rel_micros

        streams = [track for track in self.stats.dev_stats if "stream" in track.device]
        whole = {key(row): row.node_name for s in streams if not _cuts_names(s.device) for row in s.node_stats}
        for row in (row for track in streams if _cuts_names(track.device) for row in track.node_stats):
            row.node_name = whole.get(key(row), row.node_name)


def _cuts_names(device: str) -> bool:
    return "/stream:" in device or "/memcpy" in device


def _whole_micros(micros: Any) -> int:
    if isinstance(micros, bool) or micros != int(micros):
        raise ValueError(micros)
    return int(micros)


@lru_cache(maxsize=1024)
def _tensor(description: str) -> Any:
    """Parse a TensorDescription from protobuf text whose quotes were removed."""
    return text_format.Parse(_BARE_STRING.sub(r'\1: "\2"', description), messages.TensorDescription())
