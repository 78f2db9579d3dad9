"""Follows work from one line to another: from a call to its executors, and from a launch to the device's work."""

import numpy as np

from tfstats_arrow.decode.columns import Indices, Mask, Vector
from tfstats_arrow.formats.rows.parts import rows_by_part
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.lines import Shows
from tfstats_arrow.formats.xspace.runs import link_in_order

_MIXER = 0x1E3779B97F4A7C15  # odd, so that several numbers make one key
_TPU_LAUNCH = 12  # a type of context that leads from a process to a device, which is in none
_RUN_ID_MASK = (1 << 27) - 1  # a TPU keeps only these bits of the host's run_id


def latest_before(events: Events, candidates: Vector, keys: Vector, rows: Vector, wanted: Vector) -> Vector:
    """Return, for each of `rows`, the candidate with the `wanted` key that began last before it, or -1 if none has it.

    If all with that key began later, take the first of them, since the clocks of two devices can disagree.
    """
    if not len(candidates):
        return np.full(len(rows), -1)
    start = events.start.values
    order = np.lexsort((start[candidates], keys))
    candidates, keys = candidates[order], keys[order]
    found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    known = keys[found] == wanted
    if (keys[1:] == keys[:-1]).any():
        # One search takes one number, so the rank of the key and the rank of the time are packed into one.
        times = np.sort(start[candidates])
        stride = len(keys) + 1
        packed = np.searchsorted(keys, keys) * stride + np.searchsorted(times, start[candidates], "right")
        packed_rows = found * stride + np.searchsorted(times, start[rows], "right")
        found = np.maximum(found, np.searchsorted(packed, packed_rows, "right") - 1)
    return np.where(known, candidates[found], -1)


def enclosing_span(events: Events, spans: Vector, rows: Vector, key: Vector | None = None) -> Vector:
    """Return, for each of `rows`, the event of `spans` during which it begins, or -1.

    With `key`, a row and its span must have the same key. Without it, `spans` must be in order of time.
    """
    start = events.start.values[rows]
    if key is None:
        span = spans[np.searchsorted(events.start.values[spans], start, "right") - 1]
    else:
        span = latest_before(events, spans, key[spans], rows, key[rows])
    inside = events.start.known[rows] & (events.start.values[span] <= start) & (start < events.end[span])
    return np.where(inside, span, -1)


def find_causes(events: Events, is_instruction: Mask) -> Indices:
    """Return, for each event, the event on another line that caused it, or else -1 or `BEFORE_PROFILE`."""
    cause, on_host = np.full(len(events), -1, np.int32), events.shows == Shows.THREAD
    # A call of the GPU's driver shares this id with its kernels.
    _link_by_stat(events, cause, "correlation_id", on_host, ~on_host)
    if not _link_contexts(events, cause):  # before there were contexts, a call and its executors shared an id
        calls = events.named("FunctionRun", "SessionRun", "RunGraph")
        _link_by_stat(events, cause, "id", calls, events.named("ExecutorState::Process"))
    _link_sparse_cores(events, cause)
    if "run_id" in events.stats.keys:
        _link_programs(events, cause, is_instruction)
    if not on_host.all():
        _link_device_lines(events, cause)
    return cause


def _link(events: Events, cause: Indices, producers: Indices, keys: Vector, consumers: Indices, wanted: Vector) -> None:
    """Give each consumer that has no cause yet the latest producer with its key as its cause."""
    is_open = cause[consumers] < 0
    if len(rows := consumers[is_open]):
        cause[rows] = latest_before(events, producers, keys, rows, wanted[is_open])


def _link_by_stat(events: Events, cause: Indices, key: str, produces: Mask, consumes: Mask) -> None:
    rows, ids = events.stats.with_integer(key)
    gives, takes = produces.take(rows), consumes.take(rows)
    _link(events, cause, rows[gives], ids[gives], rows[takes], ids[takes])


def _link_contexts(events: Events, cause: Indices) -> bool:
    """Link each event that continues a context to the event that began it. Return False if none continues one."""
    consumers, wanted = _contexts(events, "_c")
    if not len(consumers):
        return False
    # A thread of a pool can take up a task long after the others finished it, which must not stretch its step.
    counts = ~events.named("ThreadpoolListener::StartRegion").take(consumers)
    _link(events, cause, *_contexts(events, "_p"), consumers[counts], wanted[counts])
    return True


def _contexts(events: Events, stat: str) -> tuple[Indices, Vector]:
    """Return the events that begin (`_p`) or continue (`_c`) a context, and a key for each one's context.

    A context's id is unique only within its type and its process, which a consumer can name.
    """
    rows, ids = events.stats.with_integer(stat)
    context_type, of_plane = events.stats.integers(f"{stat}t", rows).values, events.plane_stats.integers("process_id")
    keys = ids + context_type * _MIXER
    if len(np.unique(of_plane.values[of_plane.known])) > 1:
        process = of_plane.values[events.plane[rows]]
        if stat == "_c":
            named = events.stats.integers("_pid", rows)
            process = np.where(named.known, named.values, process)
        keys = keys * _MIXER + np.where(context_type == _TPU_LAUNCH, 0, process)
    return rows, keys


def _link_sparse_cores(events: Events, cause: Indices) -> None:
    """Give a SparseCore's unlinked work the program under way on its TensorCore as its cause, since that started it."""
    if not any(line.part_of for line in events.lines):
        return
    is_part = events.chip != events.plane
    if len(programs := np.flatnonzero((events.shows == Shows.MODULES) & events.timed & ~is_part)):
        for rows in rows_by_part(is_part & (events.shows != Shows.STEPS) & (cause < 0), against=programs):
            cause[rows] = enclosing_span(events, programs, rows, events.chip)


def _link_programs(events: Events, cause: Indices, is_instruction: Mask) -> None:
    run = events.stats.integers("run_id")
    if len(programs := np.flatnonzero(run.known & (events.shows == Shows.MODULES))):
        launches = np.flatnonzero(run.known & events.named("DoEnqueueProgram"))
        keys, wanted = (_tpu_launch(events, rows, run.values[rows]) for rows in (launches, programs))
        _link(events, cause, launches, keys, programs, wanted)
    # On a CPU, JAX gives each instruction the id of the call that ran its program.
    ran = run.known & (events.shows == Shows.THREAD) & is_instruction
    _link_by_stat(events, cause, "run_id", events.stats.has("_p") & ~is_instruction, ran)
    link_in_order(events, ran & events.timed, run.values, cause)


def _tpu_launch(events: Events, rows: Indices, run_id: Vector) -> Vector:
    """Return keys that match the host's launch of a program with the program's event on the TPU."""
    in_stat = events.stats.integers("device_ordinal", rows).values
    of_line = np.array([line.ordinal or 0 for line in events.lines])[events.line[rows]]
    keys: Vector = (run_id & _RUN_ID_MASK) * _MIXER + np.where(events.shows[rows] == Shows.THREAD, in_stat, of_line)
    for key in ("queue_id", "core_type"):
        keys = keys * _MIXER + events.stats.integers(key, rows).values
    return keys


def _link_device_lines(events: Events, cause: Vector) -> None:
    """Give a device's unlinked events the program under way as their cause, or else the step under way.

    A device's step gets the cause of its first launched program.
    """
    programs = np.flatnonzero((events.shows == Shows.MODULES) & events.timed)
    steps = np.flatnonzero((events.shows == Shows.STEPS) & events.timed)
    if len(steps) and len(launched := programs[cause[programs] >= 0]):
        step, first = np.unique(enclosing_span(events, steps, launched, events.plane), return_index=True)
        cause[step[step >= 0]] = cause[launched[first[step >= 0]]]
    unheld = (events.shows != Shows.THREAD) & (events.shows != Shows.STEPS)
    for holders, among in ((programs, unheld & (events.shows != Shows.MODULES)), (steps, unheld)):
        if len(holders):
            for rows in rows_by_part(among & (cause < 0), against=holders):
                cause[rows] = enclosing_span(events, holders, rows, events.plane)
