"""Finds the rows that are the body of a function call, so that its time is not counted twice.

A trace does not say which they are, and unrelated ops overlap a call. But each run of a body begins with
a `_SOURCE` of its own, and each label names the node's inputs, which are in the same body.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from tfstats_arrow.decode.columns import Indices, Times
from tfstats_arrow.formats.executions.labels import executor_inputs
from tfstats_arrow.formats.executions.node_kinds import NodeKind
from tfstats_arrow.formats.executions.tracks import Role
from tfstats_arrow.formats.rows.arrays import Maybe
from tfstats_arrow.formats.traces.trace_rows import TraceRows

# The ops that run functions, and function names, which unlike ops' are seldom in CamelCase.
_CALLS = re.compile(
    r"(Stateful)?PartitionedCall|(Stateless)?(While|If|Case)|_While|_If|For|SymbolicGradient|RemoteCall|MapDefun"
    r"|_*[a-z].*|.+_.+"
)


@dataclass
class _Frame:
    """One run of a body, or the graph itself."""

    call: int
    began: int
    ends: int
    ran: set[str] = field(default_factory=set)


def find_parents(trace: TraceRows, scheduled: Maybe) -> Indices | None:
    """Return, for each row, the call that it ran inside, or -1. Return None if the batch has no calls."""
    on_executor = trace.role == Role.EXECUTOR
    sources = np.flatnonzero(on_executor & trace.names.has(trace.name, ["_SOURCE"]))
    sources = sources[np.lexsort((trace.start[sources], trace.track[sources]))]
    inner_sources = sources[1:][np.diff(trace.track[sources]) == 0]
    if not len(inner_sources):
        return None
    parents = np.full(len(trace.kind), -1)
    finder = _ParentFinder(trace, np.where(scheduled.known, scheduled.values, trace.start), set(inner_sources.tolist()))
    for step in np.unique(trace.step[inner_sources]):
        rows = np.arange(*np.searchsorted(trace.step, [step, step + 1]))
        rows = rows[on_executor[rows] & (trace.kind[rows] != NodeKind.TRANSFER)]
        rows = rows[np.lexsort((-trace.dur[rows], trace.start[rows]))]
        parents[rows] = finder.parents(rows.tolist())
    return parents


class _ParentFinder:
    def __init__(self, trace: TraceRows, ready: Times, inner_sources: set[int]) -> None:
        self._inner_sources = inner_sources
        self._start, self._end = trace.start.tolist(), (trace.start + trace.dur).tolist()
        self._ready, self._track, self._label = ready.tolist(), trace.track.tolist(), trace.label.tolist()
        names = trace.names.words()
        self._name = [names[code] for code in trace.name.tolist()]
        self._inputs = [executor_inputs(label) for label in trace.labels]
        self._is_call = np.array([bool(_CALLS.fullmatch(op)) for op in trace.ops.words()])[trace.op].tolist()

    def parents(self, rows: list[int]) -> list[int]:
        """Return the call that each of one step's rows ran inside, or -1. `rows` must be in order of time."""
        graph = _Frame(call=-1, began=-1, ends=2**63)
        frames: list[_Frame] = []
        running: list[int] = []
        parents = []
        for row in rows:
            frames = [frame for frame in frames if frame.ends >= self._start[row]]
            if row in self._inner_sources:
                running = [other for other in running if self._end[other] >= self._start[row]]
                frame = self._open_frame(row, running, frames) or graph
                frames = [other for other in frames if other.call != frame.call]
                if frame is not graph:
                    frames.append(frame)
            else:
                holding = [frame for frame in frames if frame.ends >= self._end[row]]
                frame = max([graph, *holding], key=lambda frame: self._membership(frame, row))
                running.append(row)
            frame.ran.add(self._name[row])
            parents.append(frame.call)
        return parents

    def _open_frame(self, source: int, running: list[int], frames: list[_Frame]) -> _Frame | None:
        """Return a frame for the body that begins at the row `source`, or None if no row can have called it.

        The caller is running when its body begins. Of several, prefer a call that has no body yet.
        """
        busy = {frame.call for frame in frames}
        callers = [row for row in running if self._end[row] >= self._end[source] and self._name[row] != "_SOURCE"]
        if not callers:
            return None

        def likelihood(row: int) -> tuple[bool, bool, bool, int]:
            return self._is_call[row], row not in busy, self._track[row] == self._track[source], self._start[row]

        call = max(callers, key=likelihood)
        return _Frame(call, self._start[source], self._end[call])

    def _membership(self, frame: _Frame, row: int) -> tuple[int, bool, int]:
        """Return a sort key for how likely the row is to be in the frame. Without evidence, the graph itself wins."""
        if inputs := self._inputs[self._label[row]]:
            evidence = sum(name in frame.ran for name in inputs)
        else:  # a node without inputs becomes ready when its body begins
            evidence = 1 if self._ready[row] >= frame.began else 0
        if not evidence:
            return 0, frame.call < 0, 0
        return evidence, self._name[row] not in frame.ran, frame.began


def self_times(start: Times, dur: Times, parents: Indices) -> Times:
    """Return each row's duration, less the time in which any of its children ran."""
    children = np.flatnonzero(parents >= 0)
    children = children[np.lexsort((start[children], parents[children]))]
    own = dur.copy()
    parent, reached = -1, 0
    begins, ends = start[children].tolist(), (start + dur)[children].tolist()
    for holder, begin, end in zip(parents[children].tolist(), begins, ends, strict=True):
        if holder != parent:
            parent, reached = holder, begin
        own[parent] -= max(end - max(begin, reached), 0)
        reached = max(reached, end)
    return own
