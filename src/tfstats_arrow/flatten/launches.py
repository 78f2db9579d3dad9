"""Ties each kernel and copy to the execution that launched it. A trace links them by name alone."""

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.flatten.groups import group_ids, ranks
from tfstats_arrow.flatten.work import Kind, Work


def find_launches(work: Work) -> Vector:
    """For each row, the row that launched it, or -1."""
    launch = np.full(len(work.kind), -1)
    counted = ~work.is_duplicate & (work.name != 0)
    # The oldest tracer files every GPU's work under GPU:0, so the device is only the first thing tried.
    attempts = [(Kind.LAUNCH, [work.device]), (Kind.LAUNCH, []), (Kind.OP, [])]
    for kind in (Kind.KERNEL, Kind.COPY):
        for host_kind, more_keys in attempts:
            launched = np.flatnonzero(counted & (work.kind == kind) & (launch < 0))
            hosts = np.flatnonzero(counted & (work.kind == host_kind)) if len(launched) else launched
            if len(hosts):
                rows = np.concatenate([hosts, launched])
                node = group_ids(*(key[rows] for key in (work.step, work.name, *more_keys)))
                found = assign(node, work.start[rows], len(hosts))
                launch[launched] = np.where(found >= 0, hosts[found], -1)
    return launch


def assign(node: Vector, start: Vector, host_count: int) -> Vector:
    """The first `host_count` rows are executions, and the rest their kernels. Gives each kernel's execution."""
    host_node, kernel_node = node[:host_count], node[host_count:]
    executions = np.bincount(host_node, minlength=node.max() + 1)
    place = ranks(kernel_node, start[host_count:])
    # The last execution that began before the kernel; the first, if the clocks disagree.
    latest = np.maximum(ranks(node, start)[host_count:] - place - 1, 0)

    # In a loop the host runs ahead, and one execution would get the kernels of those before it.
    # Where that leaves some with none, share the kernels out in order.
    served = np.bincount(kernel_node[ranks(group_ids(kernel_node, latest)) == 0], minlength=len(executions))
    kernels = np.bincount(kernel_node, minlength=len(executions))
    lagging = ((served < executions) & (kernels >= executions))[kernel_node]
    share = place * executions[kernel_node] // kernels[kernel_node]
    nth = np.where(lagging, np.minimum(share, latest), latest)

    in_order = np.append(np.lexsort((start[:host_count], host_node)), -1)
    first = (np.cumsum(executions) - executions)[kernel_node]
    return np.where(executions[kernel_node] > 0, in_order[first + nth], -1)
