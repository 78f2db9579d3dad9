"""Finds the rows that TensorFlow lists twice."""

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.flatten.groups import firsts, group_ids, look_up, ranks
from tfstats_arrow.flatten.tracks import Role
from tfstats_arrow.flatten.work import Kind, Work


def mark_stream_twins(work: Work) -> tuple[Vector, Vector]:
    """Mark what `stream:all` and `/memcpy` repeat. Returns the streams' rows, and each one's original."""
    rows = np.flatnonzero(work.role <= Role.ALL_STREAMS)
    role = work.role[rows]
    alike = group_ids(*(key[rows] for key in (work.step, work.device, work.name, work.start, work.dur)))
    # Two kernels can look alike. Then each has a twin of its own: the nth on one track, the nth on another.
    twins = group_ids(alike, ranks(alike * len(Role) + role))
    originals = rows[firsts(twins, role)]
    work.is_duplicate[rows] = originals != rows
    # A copy can sit on a compute stream under its op's name, and only its twin gives it away.
    work.kind[rows[np.isin(twins, twins[work.kind[rows] == Kind.COPY])]] = Kind.COPY
    work.size.known[rows] &= work.kind[rows] == Kind.COPY
    return rows, originals


def mark_host_twins(work: Work) -> None:
    """Mark what `/host:CPU` repeats of the executors' rows."""
    host = np.flatnonzero((work.role == Role.HOST) & (work.op != 0))
    if not len(host):
        return
    executor = np.flatnonzero((work.role == Role.EXECUTOR) & (work.kind != Kind.TRANSFER))
    # The two tracks time a node differently, so its executions pair up by their order.
    rows = np.concatenate([host, executor])
    node = group_ids(work.step[rows], work.name[rows])
    execution = group_ids(node, ranks(node * 2 + (work.role[rows] == Role.HOST), work.start[rows]))
    twin = look_up(execution[len(host) :], execution[: len(host)])
    paired, alone = host[twin >= 0], host[twin < 0]
    work.is_duplicate[paired] = True
    work.kind[paired] = work.kind[executor[twin[twin >= 0]]]
    # The tracer hears the whole process. What this step's executors do not list ran for someone else.
    work.kind[alone[np.isin(work.step[alone], work.step[executor])]] = Kind.RUNTIME
