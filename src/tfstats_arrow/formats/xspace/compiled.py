"""Finds how long XLA's compiled ops took on a CPU, and which instruction each of them ran."""

import numpy as np

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.executions.node_kinds import NodeKind
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary, same_name
from tfstats_arrow.formats.rows.groups import group_ids
from tfstats_arrow.formats.rows.output import Origin, Output
from tfstats_arrow.formats.rows.parts import constant, gather
from tfstats_arrow.formats.xspace.causes import latest_before
from tfstats_arrow.formats.xspace.classify import Nodes
from tfstats_arrow.formats.xspace.events import Events, NodeIds
from tfstats_arrow.formats.xspace.ids import distinct_words
from tfstats_arrow.formats.xspace.lines import Shows
from tfstats_arrow.formats.xspace.tables import COMPILED_OPS


def extend_until_ready(events: Events, nodes: Nodes, cause: Vector) -> Vector:
    """Extend each instruction's event on a CPU to when its result was ready. Return how much later each was reported.

    The event can cover only the launch, and then an event `end: NAME` reports that the instruction is done. The
    returned delay of that report is not part of the event's new length. A loop or a call keeps its own length: the rest
    of its time is that of the instructions in it, on other threads.
    """
    is_end = np.array([name.startswith("end: ") for name in events.raw_names.words()])
    if not is_end.any():
        return constant(len(events), 0, np.int64)
    late, is_end = np.zeros(len(events), np.int64), gather(is_end, events.raw_name)
    is_instruction = (nodes.instruction != 0) & events.timed & (events.shows == Shows.THREAD)
    ends = np.flatnonzero(is_end & (cause >= 0) & events.timed)
    op = cause[ends]
    extends = is_instruction[op] & ~nodes.runs_others[op] & (events.start.values[ends] > events.end[op])
    ends, op = ends[extends], op[extends]
    ready = _ready_times(events, ends, op, np.flatnonzero(is_instruction))
    events.end[op], late[op] = ready, events.start.values[ends] - ready
    return late


def _ready_times(events: Events, ends: Vector, op: Vector, instructions: Vector) -> Vector:
    """Return when the result of each `op` was ready, which can be well before its event in `ends`.

    The pool's task that finishes an op goes on with the ops that waited for it, and writes its `end:` after them. So
    the result was ready when that task began its first instruction, unless it was working for another device.
    """
    start, line = events.start.values, events.line
    tasks = np.flatnonzero(events.named("ThreadpoolListener::StartRegion") & events.timed)
    task = latest_before(events, tasks, line[tasks], ends, line[ends])
    rank = group_ids(line[np.append(instructions, task)], start[np.append(instructions, task)])
    order = np.argsort(rank[: len(instructions)])
    first = np.append(instructions[order], -1)[np.searchsorted(rank[order], rank[len(instructions) :])]
    device = events.stats.integers("device_ordinal").values
    goes_on = (task >= 0) & (first >= 0) & (line[first] == line[ends]) & (device[first] == device[op])
    goes_on &= (start[op] <= start[task]) & (start[first] < start[ends])
    return np.where(goes_on, np.maximum(start[first], events.end[op]), start[ends])


def add_compiled_ops(
    events: Events, nodes: Nodes, launch: Vector, late: Vector, node_ids: NodeIds, origin: Origin, out: Output
) -> None:
    rows = np.flatnonzero((nodes.instruction != 0) | nodes.in_command_buffer)
    rows = rows[np.isin(nodes.kind[rows], (NodeKind.OP, NodeKind.LAUNCH, NodeKind.KERNEL))]
    if not len(rows):
        return
    ops, first, place = np.unique(
        np.where(launch[rows] >= 0, launch[rows], rows), return_index=True, return_inverse=True
    )
    example = rows[first]  # one event of each op
    instruction = nodes.instruction[example]
    differs = (nodes.instruction[rows] != instruction[place]) | (nodes.program[rows] != nodes.program[example][place])
    instruction[place[differs]] = 0

    words, code = distinct_words(nodes.names, instruction)
    instructions = Vocabulary()
    run, ordinal = (events.stats.integers(key, example) for key in ("run_id", "device_ordinal"))
    out.add(
        COMPILED_OPS,
        node_id=node_ids(ops),
        source_id=np.full(len(ops), origin.source_id),
        run=same_name(origin.run, len(ops)),
        program=nodes.programs.column(nodes.program[example]),
        instruction=instructions.column(instructions.encode(words)[code]),
        program_run_id=Maybe(run.values, run.known & (run.values != -1)),
        device_ordinal=ordinal,
        late_ns=late[ops],
    )
