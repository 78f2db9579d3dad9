"""This module finds the names of the nodes that each row waits for, from its label or from a graph."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tfstats_arrow.answers.analyses.paths.executions import IN_STEPS, Executions, numbers, rows_of
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.formats.executions.labels import executor_inputs

# Partitioning names a Send or Recv after the node whose tensor it carries.
_PARTITION_SUFFIX = re.compile(r"(/_|_[SG])\d+\Z")
_CONSTANTS = ("Const", "HostConst")
_NEVER = 2**62

_HAS_GRAPHS = "FROM graphs WHERE run IN (SELECT unnest($runs)) LIMIT 1"
_MATCHES = f"""
    WITH chosen AS (FROM ops WHERE {IN_STEPS})
    SELECT node_id, graph_node_id, (graph_role = 'partition')::BIGINT AS as_it_ran
    FROM shared_in_graphs('chosen') WHERE graph_node_id IS NOT NULL"""
_EDGES = """
    WITH runs AS (SELECT graph_id FROM graphs WHERE run IN (SELECT unnest($runs)))
    SELECT dst_id, src_id, src_name FROM graph_edges SEMI JOIN runs USING (graph_id) WHERE src_id IS NOT NULL
    UNION ALL
    SELECT recv_id, send_id, NULL FROM graph_transfers WHERE run IN (SELECT unnest($runs)) AND send_id IS NOT NULL"""


def expand(counts: Vector, chosen: Vector) -> tuple[Vector, Vector]:
    """Return, for each element of the chosen lists, the index of its choice and its position among all elements.

    The lists lie end to end, and `counts` has their lengths.
    """
    taken = counts[chosen]
    offsets = np.cumsum(counts)[chosen] - np.cumsum(taken)
    return np.repeat(np.arange(len(chosen)), taken), np.repeat(offsets, taken) + np.arange(taken.sum())


def unnest(lists: Sequence[Sequence[int]], chosen: Vector) -> tuple[Vector, Vector]:
    """Return, for each element of the chosen lists, the index of its choice and its value."""
    which, at = expand(np.fromiter(map(len, lists), np.int64), chosen)
    return which, np.fromiter(chain.from_iterable(lists), np.int64)[at]


class _Names(dict[str, int]):
    """The code of each name that ran.

    A Recv has no row, so its name gives its sender's code. Any other name gives -1.
    """

    def __missing__(self, name: str) -> int:
        return self.sender(name)

    def sender(self, name: str) -> int:
        sender, code = name, -1
        while code < 0 and (suffix := _PARTITION_SUFFIX.search(sender)):
            sender = sender[: suffix.start()]
            code = self.get(sender, -1)
        return code


class Inputs(NamedTuple):
    """The inputs by name: each of the rows `dst` waits for the name with the code `wanted`."""

    dst: Vector
    wanted: Vector
    labelled: Vector  # which rows have a label that lists inputs
    known: Vector  # for which rows a label or a graph tells them


def find_inputs(db: Engine, rows: Executions, is_compiled: Vector) -> Inputs:
    """Return the names that each row waits for.

    Ops that XLA compiled are left out: they only carry a node's name, and their program says what they wait for.
    """
    is_node = rows.is_op & ~is_compiled
    ran = np.flatnonzero(np.bincount(rows.name.codes[is_node])).tolist()
    names = _Names((rows.name.words[code], code) for code in ran)
    listed = [[names[name] for name in executor_inputs(label)] for label in rows.label.words]
    for code in np.unique(rows.label.codes[rows.is_move]).tolist():
        listed[code] = [names[rows.label.words[code]]]
    labelled = is_node & rows.label.where(lambda label: " = " in label) & ~rows.kind.where("kernel".__eq__)
    asking = np.flatnonzero(labelled | rows.is_move)
    which, wanted = unnest(listed, rows.label.codes[asking])
    dst, known = asking[which], labelled.copy()
    wanted = _in_own_step(rows, names, dst, wanted)

    # TensorFlow 2 leaves a constant's control inputs out of its label. One that runs late may have some.
    has_inputs, under_way = np.bincount(dst, minlength=len(known)) > 0, np.full(len(rows.steps), _NEVER)
    np.minimum.at(under_way, rows.step[has_inputs & labelled], rows.issued[has_inputs & labelled])
    gaps = labelled & ~has_inputs & rows.op.where(_CONSTANTS.__contains__) & (rows.issued > under_way[rows.step])
    known &= ~gaps
    gaps[dst[wanted < 0]] = True

    # Decoding a graph takes longer than all the rest, so only do it to fill gaps.
    bare = is_node & ~(labelled & (under_way < _NEVER)[rows.step])
    if (bare | (gaps & labelled)).any() and db.rows(_HAS_GRAPHS, {"runs": _runs(rows)}):
        matches = db.arrow(_MATCHES, rows.in_steps)
        row = rows_of(rows.node_id, numbers(matches["node_id"]))
        useful = (row >= 0) & (bare[row] | (gaps[row] & (numbers(matches["as_it_ran"]) == 1)))
        if useful.any():
            known[row[useful]] = True
            more = _from_graphs(db, rows, names, row[useful], numbers(matches["graph_node_id"])[useful])
            dst, wanted = np.append(dst, more[0]), np.append(wanted, more[1])
    return Inputs(dst[wanted >= 0], wanted[wanted >= 0], labelled, known)


def _in_own_step(rows: Executions, names: _Names, dst: Vector, wanted: Vector) -> Vector:
    """Return `wanted`, with each name that ran only in other steps treated as one that never ran."""
    if len(rows.steps) == 1:
        return wanted
    count = len(rows.name.words)
    ran, doubted = (rows.step * count + rows.name.codes)[rows.is_op], np.flatnonzero(wanted >= 0)
    while len(doubted := doubted[~np.isin(rows.step[dst[doubted]] * count + wanted[doubted], ran)]):
        codes, which = np.unique(wanted[doubted], return_inverse=True)
        wanted[doubted] = np.array([names.sender(rows.name.words[code]) for code in codes])[which]
        doubted = doubted[wanted[doubted] >= 0]
    return wanted


def _runs(rows: Executions) -> list[str]:
    runs: list[str] = rows.steps["run"].unique().to_pylist()
    return runs


def _from_graphs(db: Engine, rows: Executions, names: _Names, asking: Vector, node: Vector) -> tuple[Vector, Vector]:
    feeds: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for dst_id, src_id, name in db.rows(_EDGES, {"runs": _runs(rows)}):
        feeds[dst_id].append((src_id, names.get(name, -1)))
    ops = np.flatnonzero(rows.is_op)
    ran_in = dict(_by_step(rows.step[ops], rows.name.codes[ops]))
    alike: dict[bytes, list[Vector]] = defaultdict(list)  # steps in which the same nodes ran
    for step, at in _by_step(rows.step[asking], np.arange(len(asking))):
        alike[np.unique(ran_in[step]).tobytes()].append(at)
    dst, wanted = [], []
    for ran, parts in alike.items():
        at = np.concatenate(parts)
        distinct, chosen = np.unique(node[at], return_inverse=True)
        which, name = unnest(nearest(feeds, distinct.tolist(), set(np.frombuffer(ran, np.int64).tolist())), chosen)
        dst.append(asking[at[which]])
        wanted.append(name)
    return np.concatenate(dst), np.concatenate(wanted)


def _by_step(step: Vector, values: Vector) -> list[tuple[int, Vector]]:
    order = np.argsort(step, kind="stable")
    distinct, first = np.unique(step[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(values[order], first[1:]), strict=True))


def nearest(feeds: dict[int, list[tuple[int, int]]], nodes: list[int], ran: set[int]) -> list[list[int]]:
    """Return, for each node, the names that ran and feed it, directly or through nodes that have no row."""
    behind: dict[int, set[int]] = {}

    def through(first: int) -> set[int]:
        if first not in behind:
            found, seen, waiting = set(), {first}, [first]
            while waiting:
                for node, name in feeds.get(waiting.pop(), ()):
                    if name in ran:
                        found.add(name)
                    elif node in behind:
                        found |= behind[node]
                    elif node not in seen:
                        seen.add(node)
                        waiting.append(node)
            behind[first] = found
        return behind[first]

    return [
        [n for src, name in feeds.get(node, ()) for n in ([name] if name in ran else through(src))] for node in nodes
    ]
