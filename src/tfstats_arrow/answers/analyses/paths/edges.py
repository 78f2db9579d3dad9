"""This module finds which execution waited for which. A trace names the node, but not the iteration or the call.

In a loop, nodes that ran equally often pair up in order; otherwise an op's input is the latest execution before it.
On a GPU, an op's kernels take the place of its launch, and an op without kernels is done when its inputs are.
TensorFlow 2 leaves a constant's control inputs out of its label, so only partition graphs tell what it waited for.
"""

import warnings
from typing import NamedTuple

import numpy as np

from tfstats_arrow.answers.analyses.paths.executions import TICK_NS, Executions, numbers, rows_of
from tfstats_arrow.answers.analyses.paths.inputs import expand, find_inputs
from tfstats_arrow.answers.analyses.paths.programs import ProgramEdges, find_compiled
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import InputWarning
from tfstats_arrow.formats.rows.groups import group_ids, ranks

_SKEW = "an op starts before its input on another device, so the clocks disagree; times on the path are distorted"
_UNTIED = (
    "nothing tells which of the graph's ops wait for the programs that XLA compiled, so a program's time can show as a"
    " wait, and its slack can be too high"
)


class Edges(NamedTuple):
    """The edges between executions, from each vertex in `src` to that in `dst`.

    The first vertices are `rows`. Then each of `entered` has one that takes no time, where a body begins or ends.
    """

    rows: Vector
    entered: Vector
    src: Vector
    dst: Vector


def find_edges(db: Engine, rows: Executions) -> Edges:
    compiled, is_compiled = find_compiled(db, rows), np.zeros(len(rows.node_id), bool)
    is_compiled[numbers(compiled["row"])] = True
    dst, wanted, labelled, known = find_inputs(db, rows, is_compiled)
    call = np.where((known | is_compiled) & known[rows.call], rows.call, -1)
    # A body has names of its own. In a profile it spreads over threads, and `call` knows only one of them.
    scope = np.where(labelled & (call >= 0), len(rows.steps) + call, rows.step)
    src = _producers(rows, known, scope * len(rows.name.words), dst, wanted)
    src, dst = src[src >= 0], dst[src >= 0]
    known[dst] = True
    src, dst = _through_moves(rows, src, dst)
    entered, src, dst = _through_calls(rows, call, src, dst)
    if len(compiled):
        if np.isin(rows.step[is_compiled & (call < 0)], rows.step[dst[dst < len(known)]]).any():
            warnings.warn(_UNTIED, InputWarning, stacklevel=2)
        more = ProgramEdges(db, rows, compiled, next_vertex=len(known) + len(entered))
        entered, known = np.concatenate([entered, *more.entered]), known | is_compiled
        src, dst = np.concatenate([src, *more.src]), np.concatenate([dst, *more.dst])
    is_vertex = np.append(known, np.ones(len(entered), bool))
    vertex = np.cumsum(is_vertex) - 1
    return Edges(np.flatnonzero(known), entered, vertex[src], vertex[dst])


def _producers(rows: Executions, known: Vector, scope: Vector, dst: Vector, wanted: Vector) -> Vector:
    """Return, for each row in `dst`, the execution of the wanted name that fed it, or -1."""
    time, key = rows.issued, scope + rows.name.codes
    order = np.flatnonzero(known)
    order = order[np.lexsort((time[order], key[order]))]
    if not len(order):
        return np.full(len(dst), -1)
    keys, first, counts = np.unique(key[order], return_index=True, return_counts=True)
    node = rows_of(keys, scope[dst] + wanted)
    src = order[first[node]]
    runs, nth = np.zeros(len(time), np.int64), np.zeros(len(time), np.int64)
    runs[order], nth[order] = np.repeat(counts, counts), np.arange(len(order)) - np.repeat(first, counts)

    if len(looped := np.flatnonzero((node >= 0) & (counts[node] > 1))):
        consumer, base = dst[looped], first[node[looped]]
        tick = np.unique(time, return_inverse=True)[1]
        began = np.repeat(first, counts) * len(time) + tick[order]
        latest = np.searchsorted(began, base * len(time) + tick[consumer], "right") - 1
        latest = np.where(key[consumer] == key[order[base]], base + nth[consumer] - 1, latest)  # it feeds itself
        # A producer can run iterations ahead. Nodes that ran equally often pair up in order.
        paired = (runs[consumer] == counts[node[looped]]) & (base + nth[consumer] <= latest)
        twin = order[np.lexsort((rows.end[order], key[order]))][base + np.where(paired, nth[consumer], 0)]
        paired &= time[twin] <= time[consumer]
        src[looped] = np.where(paired, twin, order[latest])
        node[looped[latest < base]] = -1

    # Only another clock explains an input that comes too late. Otherwise the edge is not one that ran.
    late = (node >= 0) & (time[src] > time[dst] + np.where(rows.is_move[dst], TICK_NS, 0))
    skewed = late & (runs[dst] <= 1) & (rows.device.codes[src] != rows.device.codes[dst])
    if skewed.any():
        warnings.warn(_SKEW, InputWarning, stacklevel=2)
    return np.where((node >= 0) & (src != dst) & (skewed | ~late), src, -1)


def _through_moves(rows: Executions, src: Vector, dst: Vector) -> tuple[Vector, Vector]:
    """Return the edges, with more that make an op wait for the copies and transfers that bring its inputs."""
    device = rows.device.codes
    moved = np.flatnonzero(rows.is_move[dst])
    crossing = np.flatnonzero(~rows.is_move[dst] & (device[src] != device[dst]))
    which, at = expand(np.bincount(src[moved], minlength=len(device)), src[crossing])
    move = dst[moved[np.argsort(src[moved], kind="stable")]][at]
    sender, receiver = src[crossing[which]], dst[crossing[which]]
    task = np.unique([name.rpartition("/")[0] for name in rows.device.words], return_inverse=True)[1][device]
    is_copy = rows.kind.where("copy".__eq__)[move]
    fits = rows.end[move] <= rows.start[receiver] + TICK_NS
    fits &= np.where(
        is_copy, (device[move] == device[sender]) | (device[move] == device[receiver]), task[move] == task[receiver]
    )
    return np.append(src, move[fits]), np.append(dst, receiver[fits])


def _through_calls(rows: Executions, call: Vector, src: Vector, dst: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the rows that need a further vertex, and the edges with those that order each call and its body.

    A call's inputs lead into its body, each run of the body into the next, and all of it to the call.
    """
    count, body = len(call), np.flatnonzero(call >= 0)
    if not len(body):
        return body, src, dst
    # Each run of a body, such as an iteration of a While, begins with a `_SOURCE`.
    both = np.append(np.flatnonzero(rows.name.where("_SOURCE".__eq__) & ~rows.is_op & (rows.call >= 0)), body)
    call_track = group_ids(rows.call[both], rows.track[both])
    sources_before = ranks(call_track, rows.issued[both])[-len(body) :] - ranks(
        call_track[-len(body) :], rows.issued[body]
    )
    call_track = call_track[-len(body) :]
    frame = group_ids(call_track, sources_before)
    member = np.unique(frame, return_index=True)[1]
    follows = np.append(call_track[member][1:] == call_track[member][:-1], False)[frame]

    calls, which = np.unique(call[body], return_inverse=True)
    entry = np.arange(count + len(calls) + len(member))
    entry[calls] = count + np.arange(len(calls))
    begins = count + len(calls) + frame
    src = np.concatenate([src, begins, body[follows], count + which[member], body])
    dst = np.concatenate([entry[dst], entry[body], begins[follows] + 1, begins[member], call[body]])
    return np.append(calls, body[member]), src, dst
