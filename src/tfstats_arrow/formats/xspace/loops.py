"""Infers the steps of a profile that has no markers, from the repeated launch of a program.

The main program is the one that does most of the work, and a training step if there is one. Each of its calls begins
a step. Where an iteration calls it several times, as when a model runs op by op, the steps begin at the calls of
another program, which come once for each repetition of the same sequence of calls. Calls whose gradients go into one
update are one step too.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tfstats_arrow.decode.columns import Indices, Mask, Vector
from tfstats_arrow.formats.executions.node_kinds import NodeKind
from tfstats_arrow.formats.rows.groups import climb
from tfstats_arrow.formats.rows.parts import rows_by_part
from tfstats_arrow.formats.xspace.calls import by_time, find_calls
from tfstats_arrow.formats.xspace.classify import Nodes
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.known_names import BACKWARD_OP, GRAPH_CALL
from tfstats_arrow.formats.xspace.markers import Markers, StepName
from tfstats_arrow.formats.xspace.programs import Dimensions, Programs

_FEWEST_STEPS = 3
_COUNTED_CALLS = 20  # further calls add no weight, or an evaluation's many small batches would outweigh the steps
_LENGTH_TOLERANCE = 0.2  # iterations are alike if their numbers of calls differ by no more than this share
# How regular a program's calls must be, next to the most regular. Whole steps are interrupted now and then, as for
# logging. But if the main program is one op or a small part of the work, calls in a row are layers of one iteration.
_REGULAR_WHOLE, _REGULAR_PART = 0.6, 0.95


class _Work(NamedTuple):
    """What each call set going."""

    dur_ns: Vector  # of its ops, or its own if the profile links no op to any call
    end: Vector
    trains: Mask  # whether it has a forward and a backward pass
    is_one_op: Mask
    compiled: Vector  # XLA's program, as a code of `Nodes.programs`
    signature: Vector  # it differs between programs that share a name, such as a layer's forward and backward pass


def infer_markers(events: Events, nodes: Nodes, programs: Programs, parent: Indices, cause: Indices) -> Markers | None:
    """Return the calls of the profile's loop as markers, or None if it has no loop."""
    calls = find_calls(events)
    if np.bincount(calls.function).max(initial=0) < _FEWEST_STEPS:
        return None
    work = _work_of(events, nodes, calls.rows, np.where(cause >= 0, cause, parent))
    program = _programs(calls.function, work)
    if (is_main := _main_calls(program, work)) is None:
        return None
    in_loop = np.flatnonzero(np.isin(events.line[calls.rows], events.line[calls.rows[is_main]]))
    if work.trains[is_main].any():
        labels = nodes.programs.words()
        results = cache(lambda code: programs.results(labels[code]))  # each call would parse a whole program
        firsts = _once_per_update(work.compiled[in_loop], is_main[in_loop], results)
    else:
        is_part = work.is_one_op[is_main].mean() > 0.5 or work.dur_ns[is_main].sum() < work.dur_ns[in_loop].sum() / 2
        needed = _REGULAR_PART if is_part else _REGULAR_WHOLE
        firsts = _once_per_iteration(program[in_loop], work.signature[in_loop], is_main[in_loop], needed)

    tag = calls.names[calls.function[in_loop[firsts[0]]]]
    firsts = firsts - _lead_in(program[in_loop], firsts)
    leaders = by_time(events, _widened(events, calls.rows[in_loop[firsts]], parent))
    starts = events.start.values[leaders]
    # No launch ends the last step, so it gets as many calls as the others have.
    in_loop = in_loop[: firsts[-1] + _typical(np.diff(firsts))]
    ends = np.append(starts[1:], max(work.end[in_loop[firsts[-1] :]].max(), events.end[leaders[-1]]))
    # The other calls are markers too, so that their work counts for the step that asked for it.
    rows = by_time(events, np.union1d(leaders, calls.rows[in_loop]))
    rows = rows[events.start.values[rows] >= starts[0]]
    step = np.searchsorted(starts, events.start.values[rows], "right") - 1
    step[np.isin(rows, leaders)] = np.arange(len(leaders))  # those of two threads can begin together
    names = [StepName(number, tag) for number in range(len(leaders))]
    return Markers(rows, step, names, on_host=True, end=np.maximum(ends[step], events.end[rows]))


def _work_of(events: Events, nodes: Nodes, calls: Indices, up: Indices) -> _Work:
    place = np.full(len(events), -1, np.int32)
    place[calls] = np.arange(len(calls))
    caller = climb(up, place >= 0)
    is_backward = np.array([bool(BACKWARD_OP.search(name)) for name in nodes.names.words()])
    dur_ns, end, passes = np.zeros(len(calls), np.int64), events.end[calls], np.zeros((len(calls), 2), bool)
    lowest_name, highest_name = np.full(len(calls), len(nodes.names), np.int32), np.full(len(calls), -1, np.int32)
    compiled = np.zeros(len(calls), np.int32)
    for rows in rows_by_part(((nodes.kind == NodeKind.OP) | (nodes.kind == NodeKind.KERNEL)) & events.timed):
        call = place[caller[rows]]
        rows, call = rows[call >= 0], call[call >= 0]
        np.add.at(dur_ns, call, events.end[rows] - events.start.values[rows])
        np.maximum.at(end, call, events.end[rows])
        compiled[call] = nodes.program[rows]
        # XLA adds instructions of its own, which belong to neither pass.
        is_users = (nodes.instruction[rows] == 0) | nodes.names_its_node[rows]
        call, name = call[is_users], nodes.name[rows[is_users]]
        passes[call, is_backward[name].astype(np.int64)] = True
        np.minimum.at(lowest_name, call, name)
        np.maximum.at(highest_name, call, name)
    signature = lowest_name.astype(np.int64) * len(nodes.names) + highest_name
    if not dur_ns.any():
        dur_ns = events.end[calls] - events.start.values[calls]
    # TensorFlow leaves cheap ops out of the profile, so a graph trains if any of its calls is seen to.
    graph, trains = _graphs(events, place, caller, len(calls)), passes[:, 0] & passes[:, 1]
    trains |= (graph > 0) & np.isin(graph, graph[trains])
    return _Work(dur_ns, end, trains, lowest_name == highest_name, compiled, signature)


def _graphs(events: Events, place: Indices, caller: Indices, count: int) -> Vector:
    """Return, for each call, a number for the graph that TensorFlow ran in it, or 0."""
    graph = np.zeros(count, np.int64)
    if names := [name for name in events.raw_names.words() if name.startswith(GRAPH_CALL)]:
        rows = np.flatnonzero(events.named(*names))
        call = place[caller[rows]]
        np.maximum.at(graph, call[call >= 0], events.raw_name[rows[call >= 0]])
    return graph


def _programs(function: Vector, work: _Work) -> Vector:
    """Return a number for each call's program. Training and evaluation can share a name, as in Keras or a session."""
    program = 2 * function
    for calls in _repeated(function):
        # The profile can stop during a call's work, or before it. Such a call is taken to be like the one before.
        is_whole = work.dur_ns[calls] > 0
        is_whole[np.flatnonzero(is_whole)[-1:]] = False
        like = np.maximum.accumulate(np.where(is_whole | work.trains[calls], np.arange(len(calls)), 0))
        # Where XLA's program is known, it tells even a call that was cut short.
        compiled = work.compiled[calls]
        trains = np.isin(compiled, compiled[work.trains[calls]])
        program[calls] += np.where(compiled > 0, trains, work.trains[calls[like]])
    return program


def _main_calls(program: Vector, work: _Work) -> Mask | None:
    """Return True for each call of the main program, or None if no program is called often enough."""

    def weight(calls: Indices) -> tuple[bool, int]:
        known = work.dur_ns[calls][work.dur_ns[calls] > 0]  # the profile can have stopped before the last ones ran
        return bool(work.trains[calls].any()), _typical(known) * min(len(calls), _COUNTED_CALLS) if len(known) else 0

    if not (repeated := _repeated(program)):
        return None
    is_main: Mask = program == program[max(repeated, key=weight)[0]]
    return is_main


def _once_per_update(compiled: Vector, is_main: Mask, results: Callable[[int], Counter[Dimensions]]) -> Indices:
    """Return the calls of a training program that begin a step: all of them, unless their gradients are accumulated.

    Then another program comes after every so many calls, and returns the weights and the optimiser's state. That is at
    least two arrays in the shape of each gradient, and two more than any program in between returns.
    """
    mains, mains_before = np.flatnonzero(is_main), np.cumsum(is_main)
    others = [(calls, np.diff(mains_before[calls])) for calls in _repeated(compiled) if not is_main[calls[0]]]

    def copies(calls: Indices, gradients: Counter[Dimensions]) -> int:
        returned = results(compiled[calls[0]])
        return min(returned[shape] // count for shape, count in gradients.items())

    for calls, gaps in others:
        count = gaps[0]
        if count > 1 and (gaps == count).all() and (gradients := results(compiled[mains].max())):
            in_between = max((copies(each, gradients) for each, own in others if own.min() < count), default=0)
            if copies(calls, gradients) >= in_between + 2:
                return mains[mains_before[calls[0]] % count : len(mains) - count + 1 : count]
    return mains


def _once_per_iteration(program: Vector, signature: Vector, is_main: Mask, needed: float) -> Indices:
    """Return the calls of the most frequent program that cuts the loop into pieces which are alike.

    Of two that do, take the main program, or else the one that comes first.
    """
    mains_before = np.cumsum(is_main)

    def regularity(calls: Indices) -> float:
        """Return the share of the pieces that are alike, or the share of the main calls in them if that is less."""
        lengths, mains = np.diff(calls), np.diff(mains_before[calls])
        length, main_count = _typical(lengths), _typical(mains)
        is_alike = (np.abs(lengths - length) <= _LENGTH_TOLERANCE * length) & (mains == main_count)
        alike = np.unique(signature[calls[:-1][is_alike]], return_counts=True)[1].max(initial=0)
        # The calls before the first cut and after the last make up one more piece.
        return float(min(alike / len(lengths), (alike + 1) * main_count / mains_before[-1]))

    candidates = _repeated(program)
    scores = [regularity(calls) for calls in candidates]
    enough = needed * max(scores)
    regular = [calls for calls, score in zip(candidates, scores, strict=True) if score >= enough]
    return max(regular, key=lambda calls: (bool(is_main[calls[0]]), len(calls), -int(calls[0])))


def _lead_in(program: Vector, cuts: Indices) -> int:
    """Return how many calls come before each of `cuts` in the same order. They belong to the same iteration."""
    before = program[cuts[:, None] - np.arange(1, min(cuts[0] + 1, np.diff(cuts).min()))]
    return int(np.logical_and.accumulate((before == before[0]).all(axis=0)).sum())


def _repeated(program: Vector) -> list[Indices]:
    """Return the calls of each program that is called often enough to give steps."""
    order = np.argsort(program, kind="stable")
    return [each for each in np.split(order, np.flatnonzero(np.diff(program[order])) + 1) if len(each) >= _FEWEST_STEPS]


def _typical(values: Vector) -> int:
    """Return the median, or the lower of the two middle values."""
    return int(np.sort(values)[(len(values) - 1) // 2])


def _widened(events: Events, calls: Indices, parent: Indices) -> Indices:
    """Return, for each call, the outermost event that holds it and no other of them.

    A step that began at the call itself would cut the Python functions around it in two.
    """
    start, limits = events.start.values, np.iinfo(np.int64)
    previous, following = np.append(limits.min, start[calls[:-1]]), np.append(start[calls[1:]], limits.max)
    rows, rising = calls.copy(), np.arange(len(calls))
    while len(rising):
        above = parent[rows[rising]]
        fits = (above >= 0) & (start[above] > previous[rising]) & (events.end[above] <= following[rising])
        rising = rising[fits]
        rows[rising] = above[fits]
    return rows
