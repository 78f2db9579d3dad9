"""Gathers a GPU's kernels into executions: under the op that launched them, or else under the first of them."""

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.executions.launches import assign_kernels
from tfstats_arrow.formats.executions.node_kinds import NodeKind
from tfstats_arrow.formats.rows.groups import group_ids
from tfstats_arrow.formats.xspace.classify import Nodes
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.known_names import RUNS_GPU_PROGRAM
from tfstats_arrow.formats.xspace.lines import Shows
from tfstats_arrow.formats.xspace.names import collective_kernel, kernel_spelling


def tie_launches(events: Events, nodes: Nodes, cause: Vector, holding_op: Vector, step: Vector) -> Vector:
    """Return, for each event, the op that launched it, or -1. An op with kernels becomes a launch on their device."""
    launch = np.full(len(events), -1, np.int32)
    rows = np.flatnonzero((events.shows == Shows.STREAM) & (nodes.kind != NodeKind.RUNTIME))
    called = (cause[rows] >= 0) & (events.shows[cause[rows]] == Shows.THREAD)
    if called.any():
        rows = rows[called]
        op = holding_op[cause[rows]]
        # The host tracer leaves cheap ops out, and XLA launches for many nodes: the kernel knows best.
        knows = nodes.names_its_node[rows] | (nodes.instruction[rows] != 0) | nodes.in_command_buffer[rows]
        agrees = (op >= 0) & (~knows | (nodes.name[op] == nodes.name[rows]))
        launch[rows[agrees]] = op[agrees]
    elif len(rows := rows[nodes.names_its_node[rows]]):  # the driver's calls were not traced, so go by name
        ops = np.flatnonzero(nodes.kind == NodeKind.OP)
        for kind in (NodeKind.KERNEL, NodeKind.COPY):
            if len(launched := rows[nodes.kind[rows] == kind]) and len(ops):
                both = np.concatenate([ops, launched])
                found = assign_kernels(group_ids(step[both], nodes.name[both]), events.start.values[both], len(ops))
                launch[launched] = np.where(found >= 0, ops[found], -1)

    tied = np.flatnonzero(launch >= 0)
    nodes.name[tied], nodes.op[tied] = nodes.name[launch[tied]], nodes.op[launch[tied]]
    kernels = tied[nodes.kind[tied] == NodeKind.KERNEL]
    nodes.kind[launch[kernels]], nodes.device[launch[kernels]] = NodeKind.LAUNCH, nodes.device[kernels]
    return launch


def tie_to_first_kernels(
    events: Events, nodes: Nodes, parent: Vector, cause: Vector, step: Vector, launch: Vector
) -> None:
    """Make an op's first kernel the `launch` of its other kernels, where the op has no event on the host.

    Kernels of one node that were launched one after another are one execution, unless something tells them apart.
    """
    rows = np.flatnonzero((events.shows == Shows.STREAM) & (nodes.kind == NodeKind.KERNEL) & events.start.known)
    if (launch[rows] >= 0).all():
        return
    # A thread launches one op at a time, whichever streams it uses. Without its calls, the stream's order has to do.
    call = np.where((cause[rows] >= 0) & (events.shows[cause[rows]] == Shows.THREAD), cause[rows], rows)
    order = np.lexsort((events.start.values[rows], events.start.values[call], events.line[call]))
    rows, call = rows[order], call[order]

    # CUDA's tracer numbers each annotated scope, and so each execution, in `scope_range_id`.
    program, scope = events.integers("program_id", rows).values, events.stats.integers("scope_range_id", rows).values
    of_kernel = [program, scope, *(key[rows] for key in (nodes.name, nodes.instruction, nodes.device, step))]
    of_call = [events.line[call], parent[call], _program_runs(events, call)]
    continues = np.append(False, np.logical_and.reduce([key[1:] == key[:-1] for key in of_kernel + of_call]))
    has_node = (launch[rows] < 0) & (nodes.names_its_node[rows] | (nodes.instruction[rows] != 0))
    continues &= has_node & np.roll(has_node, 1) & ~_is_compiled(nodes, rows)
    # A collective is one kernel, so two in a row are two executions, as in a loop.
    exchanges = np.array([bool(collective_kernel(kernel).op) for kernel in nodes.kernels.words()])[nodes.kernel[rows]]
    continues &= ~(exchanges & np.roll(exchanges, 1))

    execution = np.cumsum(~continues) - 1
    by_start = np.lexsort((events.start.values[rows], execution))
    first = rows[by_start[~continues]][execution]
    launch[rows[rows != first]] = first[rows != first]


def _program_runs(events: Events, calls: Vector) -> Vector:
    """Return, for each driver call, the index of the last run of an XLA program that began no later than the call.

    Runs that overlap count as one. A call before the first run gets 0, and so does an event that is not on a thread.
    ROCm's calls are on lines of their own, so their parents do not tell which run they belong to.
    """
    runs = np.flatnonzero(events.matching(RUNS_GPU_PROGRAM) & events.timed)
    runs = runs[np.argsort(events.start.values[runs])]
    start, reached = events.start.values[runs], np.maximum.accumulate(events.end[runs])
    after_a_pause = start[1:][start[1:] >= reached[:-1]]
    found = np.searchsorted(after_a_pause, events.start.values[calls], "right")
    return np.where(events.shows[calls] == Shows.THREAD, found, 0)


def _is_compiled(nodes: Nodes, rows: Vector) -> Vector:
    """Return True for each kernel that XLA compiled for its instruction. An execution runs such a kernel only once."""
    pairs = nodes.instruction[rows].astype(np.int64) * len(nodes.kernels) + nodes.kernel[rows]
    occurring, place = np.unique(pairs, return_inverse=True)
    instructions, kernels = nodes.names.words(), nodes.kernels.words()
    codes = (divmod(pair, len(kernels)) for pair in occurring.tolist())
    same = [kernel_spelling(instructions[name]) == kernel_spelling(kernels[kernel]) for name, kernel in codes]
    compiled: Vector = np.array(same)[place]
    return compiled
