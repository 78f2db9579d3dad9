"""Tells a sort on a CPU from the copies that run under its name.

XLA sorts in place. It first copies each operand that it must keep, and each copy has an event just like the sort's.
"""

from collections.abc import Sequence

import numpy as np

from tfstats_arrow.decode.columns import Indices, Vector
from tfstats_arrow.formats.rows.groups import group_ids, ranks
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.lines import Shows
from tfstats_arrow.formats.xspace.programs import CONTROL_FLOW, Instruction, Program


def copies_for_sorts(
    events: Events, rows: Indices, instruction: Vector, described: Sequence[tuple[Program, Instruction]]
) -> Indices:
    """Return those of `rows` that are such copies. `instruction` has each row's place in `described`."""
    sorts = [place for place, (_, each) in enumerate(described) if each.opcode == "sort"]
    counts = np.bincount(instruction, minlength=len(described))
    branching = {program for program, each in described if each.opcode in CONTROL_FLOW}
    neighbours: dict[tuple[Program, int | None], list[int]] = {}
    for (program, each), count in zip(described, counts.tolist(), strict=True):
        if each.opcode != "sort" and (each.computation is not None or program not in branching):
            neighbours.setdefault((program, each.computation), []).append(count)

    chosen = np.isin(instruction, sorts) & (events.shows[rows] == Shows.THREAD) & events.timed[rows]
    rows, instruction = rows[chosen], instruction[chosen]
    run_id, ordinal = (events.stats.integers(key, rows) for key in ("run_id", "device_ordinal"))
    run = group_ids(instruction, run_id.values, ordinal.values)
    is_numbered = run_id.known & (run_id.values != -1)
    run_counts = np.bincount(instruction[np.unique(run, return_index=True)[1]], minlength=len(described))
    # A sort runs as often as the rest of its computation, which outside a loop or a branch is once in each run.
    events_per_sort = np.ones(len(described), np.int64)
    for place in sorts:
        program, each = described[place]
        if others := neighbours.get((program, each.computation)):
            events_per_sort[place] = max(round(counts[place] / np.median(others)), 1)
        elif program not in branching and run_counts[place] and is_numbered.all():
            events_per_sort[place] = round(counts[place] / run_counts[place])
    copies: Indices = rows[(ranks(run, events.start.values[rows]) + 1) % events_per_sort[instruction] != 0]
    return copies
