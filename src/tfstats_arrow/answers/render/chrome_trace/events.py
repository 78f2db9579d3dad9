"""This module makes a Chrome trace's events as lines of JSON: a process for each device, and a thread for each lane."""

import heapq
import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.paths.edges import find_edges
from tfstats_arrow.answers.analyses.paths.executions import Executions, numbers, rows_of, timed_batches, words
from tfstats_arrow.answers.render.chrome_trace.selection import Selection
from tfstats_arrow.answers.render.rows import tuples
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.executions.labels import executor_op
from tfstats_arrow.formats.rows.groups import firsts_of_equals

_CACHED_ROWS = 1 << 16
_text = json.JSONEncoder(separators=(",", ":")).encode


def lanes(bars: Iterable[tuple[int, int, int, int]]) -> Iterator[int]:
    """Yield the lowest lane that each bar fits, counting from 0.

    A bar is its id, the id of a bar to draw it inside if it fits there, its start and its end. They come in order of
    start, the longer first. Two bars side by side never start together, as an arrow finds its bar by that time.
    """
    free: list[int] = []
    busy: list[tuple[int, int]] = []  # until when, and which lane
    room: dict[int, tuple[int, int, int]] = {}  # inside each bar: its lane, and from when until when
    for key, parent, start, end in bars:
        until = max(end, start + 1)
        lane, opens, closes = room.get(parent, (0, 1, 0))
        if opens <= start < closes and end <= closes:
            room[parent] = lane, until, closes
        else:
            while busy and busy[0][0] <= start:
                heapq.heappush(free, heapq.heappop(busy)[1])
            lane = heapq.heappop(free) if free else len(busy)
            heapq.heappush(busy, (until, lane))
        room[key] = lane, start, end
        yield lane


def edges(db: Engine, steps: pa.Table) -> Iterator[tuple[Vector, Vector]]:
    """Yield, in batches, the `node_id`s of producers and of their consumers, as the critical path sees them."""
    for batch in timed_batches(steps):
        rows = Executions(db, batch)
        found = find_edges(db, rows)
        # A call's inputs lead to where it is entered. The other vertices without a row only order its body.
        entered, at = np.unique(found.entered, return_index=True)
        is_row = np.arange(len(found.rows) + len(found.entered)) < len(found.rows)
        is_target = is_row.copy()
        is_target[len(found.rows) + at] = np.isin(entered, rows.call[found.rows])
        row = np.append(found.rows, found.entered)
        kept = is_row[found.src] & is_target[found.dst] & (rows.call[row[found.src]] != row[found.dst])
        src, dst = np.divmod(np.unique(row[found.src[kept]] * len(rows.call) + row[found.dst[kept]]), len(rows.call))
        yield rows.node_id[src], rows.node_id[dst]


def event_lines(selection: Selection, *, flows: bool) -> Iterator[str]:
    drawing = _Drawing(selection)
    yield from drawing.steps()
    yield from drawing.bars()
    if flows:
        yield from drawing.flows()
    yield from drawing.counters()
    yield from drawing.names


class _Drawing:
    def __init__(self, selection: Selection) -> None:
        self.names: list[str] = []
        self._selection, self._micros = selection, selection.clock.micros
        self._ids = count(1)  # Perfetto has one range of ids for processes and threads
        self._pids: dict[tuple[str, str | None], int] = {}
        self._places: list[str] = []  # the pid and tid of each lane
        self._node_id, self._start, self._end = (numbers(selection.bars[key]) for key in ("node_id", "start", "finish"))
        self._place = np.zeros(len(selection.bars), np.int64)
        self._many_runs = len(selection.steps["run"].unique()) > 1

    def steps(self) -> Iterator[str]:
        """Yield a begin and an end event for each step, so that a sum of the complete events counts only the nodes."""
        ticks = self._selection.clock.ticks
        marked = [step for step in self._selection.steps.to_pylist() if step["dur_ns"] and not step["is_outside"]]
        marked.sort(key=lambda step: (step["run"], step["start_ns"]))
        for run, group in groupby(marked, lambda step: step["run"]):
            steps = list(group)
            spans = [(ticks(step["start_ns"]), ticks(step["start_ns"] + step["dur_ns"])) for step in steps]
            places = self._lay_out(run, "Steps", "steps", [(0, -1, start, end + 1) for start, end in spans])
            for step, span, place in zip(steps, spans, places, strict=True):
                name = _text("step" if step["step"] is None else f"step {step['step']}")
                args = _text({key: step[key] for key in ("step_id", "step", "tag") if step[key] is not None})
                common = f'"cat":"step","name":{name},{self._places[place]}'
                yield f'{{"ph":"B",{common},"ts":{self._micros(span[0])},"args":{args}}}'
                yield f'{{"ph":"E",{common},"ts":{self._micros(span[1])}}}'

    def bars(self) -> Iterator[str]:
        bars, micros, places = self._selection.bars, self._micros, self._places
        keys = [words(bars[key]).codes for key in ("run", "device", "track")] + [numbers(bars["thread_id"])]
        spans = self._node_id, numbers(bars["parent_id"]), self._start, self._end
        for first, last in pairwise([*firsts_of_equals(*keys).tolist(), len(bars)]):
            (row,) = bars.slice(first, 1).to_pylist()
            on_track = zip(*(column[first:last].tolist() for column in spans), strict=True)
            self._place[first:last] = self._lay_out(row["run"], row["device"], _lane_name(row), list(on_track))

        described = lru_cache(_CACHED_ROWS)(_described)
        table = bars.select(["node_id", "start", "finish", "kind", "name", "op", "kernel", "label", "transfer_bytes"])
        for node_id, start, end, *facts, place in tuples(table.append_column("place", pa.array(self._place))):
            when = f'"ts":{micros(start)},"dur":{micros(end - start)}'
            yield f'{{"ph":"X",{places[place]},{when},{described(*facts)},"node_id":{node_id}}}}}'

    def flows(self) -> Iterator[str]:
        ids, micros, places = count(1), self._micros, self._places
        launches = np.stack([numbers(self._selection.bars["launch_id"]), self._node_id])
        inputs = np.hstack([launches[:, :0], *map(np.stack, edges(self._selection.db, self._selection.steps))])
        for name, (sources, targets) in (("launch", launches), ("input", inputs)):
            for src, left, dst, reached in tuples(self._arrows(sources, targets)):
                common = f'"cat":"flow","name":"{name}","id":{next(ids)}'
                yield f'{{"ph":"s",{common},{places[src]},"ts":{micros(left)}}}'
                yield f'{{"ph":"f","bp":"e",{common},{places[dst]},"ts":{micros(reached)}}}'

    def counters(self) -> Iterator[str]:
        for curve, points in groupby(tuples(self._selection.memory()), lambda row: row[:3]):
            run, device, allocator = curve
            common = f'"ph":"C","cat":"memory","name":{_text(allocator or "memory")},"pid":{self._pid(run, device)}'
            for *_, time, held in points:
                yield f'{{{common},"ts":{self._micros(time)},"args":{{"bytes":{held}}}}}'

    def _arrows(self, sources: Vector, targets: Vector) -> pa.Table:
        """Return the lane and the time of both ends of each arrow that can be drawn.

        Perfetto ties each end to the bar that began last on its lane, and cannot go back in time.
        """
        src, dst = rows_of(self._node_id, sources), rows_of(self._node_id, targets)
        left, start = self._start[src], self._start[dst]
        kept = (src >= 0) & (dst >= 0) & ((left <= start) | (left < self._end[dst]))
        ends = self._place[src], left, self._place[dst], np.maximum(left, start)
        return pa.table([column[kept] for column in ends], ["src", "left", "dst", "reached"])

    def _lay_out(self, run: str, device: str | None, name: str, bars: list[tuple[int, int, int, int]]) -> list[int]:
        """Add as many lanes as these bars need, and return each bar's index in `_places`."""
        pid, first, found = self._pid(run, device), len(self._places), list(lanes(bars))
        for _ in range(max(found) + 1):
            self._places.append(place := f'"pid":{pid},"tid":{next(self._ids)}')
            self.names.append(f'{{"ph":"M","name":"thread_name",{place},"args":{_text({"name": name})}}}')
        return [first + lane for lane in found]

    def _pid(self, run: str, device: str | None) -> int:
        if (run, device) not in self._pids:
            self._pids[run, device] = pid = next(self._ids)
            name = device or "unknown device"
            args = _text({"name": f"{run}: {name}" if self._many_runs else name})
            self.names.append(f'{{"ph":"M","name":"process_name","pid":{pid},"args":{args}}}')
        return self._pids[run, device]


def _lane_name(row: dict[str, Any]) -> str:
    track: str = row["track"] or "unknown track"
    return row["thread"] or ("executor" if track.startswith("/job:") and row["thread_id"] is None else track)


def _described(kind: str, name: str, op: str | None, kernel: str | None, label: str | None, size: int | None) -> str:
    """Return JSON for a bar's category, name and args, with the args left open.

    They are as in TensorFlow's timeline.py.
    """
    args = {"name": name, "op": op, "kernel": kernel, "bytes": size}
    if label and (call := f" = {executor_op(label)}(") in label:
        listed = label.partition(call)[2].removesuffix(")")
        args |= {f"input{slot}": text for slot, text in enumerate(listed.split(", ")) if text}
    elif label != op:
        args["label"] = label or None
    title = (kernel if kind == "copy" else op) or kernel or name
    known = {key: value for key, value in args.items() if value is not None} or {"name": ""}
    return f'"cat":"{kind}","name":{_text(title or kind)},"args":{_text(known)[:-1]}'
