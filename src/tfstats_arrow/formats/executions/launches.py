"""Shares a node's kernels out among its executions, going by their times."""

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.rows.groups import group_ids, ranks


def assign_kernels(node: Vector, start: Vector, host_count: int) -> Vector:
    """Return the execution that launched each kernel, or -1.

    In `node` and `start`, the first `host_count` rows are executions, and the rest are kernels.
    """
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
    launches: Vector = np.where(executions[kernel_node] > 0, in_order[first + nth], -1)
    return launches
