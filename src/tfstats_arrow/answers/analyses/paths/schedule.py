"""This module works out a step's critical path, the slack of its nodes, and its time if some were faster."""

import re
import warnings
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.paths.dag import Dag, greatest
from tfstats_arrow.answers.analyses.paths.edges import find_edges
from tfstats_arrow.answers.analyses.paths.executions import Executions, choose_steps, numbers
from tfstats_arrow.answers.analyses.paths.queues import find_queues
from tfstats_arrow.answers.analyses.paths.stalls import Parts, cut_at_stalls, find_stalls
from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.formats.rows.arrays import to_arrow
from tfstats_arrow.formats.rows.groups import ranks
from tfstats_arrow.views import advice

_END = "(end of step)"
_OPS_TRIED = 5
_CALLS_A_PROGRAM = re.compile(r"__inference_|_?Xla(Launch|Run|Compile)")  # these compile or wait, and feed nothing
_OF_STEP = ["step_id", "run", "step", "tag"]
_OF_NODE = ["node_id", "device", "name", "op", "kind"]


class Schedule:
    """The executions of some steps, and what each waited for: its inputs, and its turn on a stream or a thread.

    After the last of those, each vertex waited for `wait` and then worked for `dur`. An op that stalled, or that
    made another stall, has a vertex for each of its parts.
    """

    def __init__(self, db: Engine, steps: pa.Table) -> None:
        self.rows = rows = Executions(db, steps)
        edges = find_edges(db, rows)
        row = np.append(edges.rows, edges.entered)
        is_real = np.arange(len(row)) < len(edges.rows)
        self._by_inputs = Dag(rows.issued[row], edges.src, edges.dst, rows.step[row])
        # A launch without kernels returns before its inputs' kernels end, but its result is not there until then.
        finish = self._by_inputs.forward(np.zeros(len(row), np.int64), np.where(is_real, rows.end[row], 0))
        src, dst, on_stream = find_queues(rows, edges.rows, self._by_inputs.ready(finish), finish)
        self._streams = src[on_stream], dst[on_stream], finish
        self.dag = self._by_inputs.with_edges(src, dst, finish)

        start = np.where(is_real, rows.start[row], 0)
        parts = Parts(np.arange(len(row)), start, finish, rows.work[row], self.dag.src, self.dag.dst)
        if stalls := find_stalls(db, rows):
            parts = cut_at_stalls(parts, edges.rows, stalls)
        if len(parts.whole) > len(row):
            when = rows.issued[row[parts.whole]] + parts.start - start[parts.whole]
            self.dag = Dag(when, parts.src, parts.dst, rows.step[row[parts.whole]])
        self.whole, self.row, self.is_real = parts.whole, row[parts.whole], is_real[parts.whole]
        self.executions = np.flatnonzero(is_real)  # one vertex of each
        self.step, self.finish, ready = rows.step[self.row], parts.finish, self.dag.ready(parts.finish)
        self.start = np.clip(parts.start, ready, self.finish)
        self.dur = np.minimum(parts.work, self.finish - self.start)
        self.wait = self.finish - ready - self.dur
        self.last = self._ends(self.finish)
        self.step_ns = numbers(steps["dur_ns"])
        self.has_path = np.bincount(self.step, minlength=len(steps)) > 0

    def path(self) -> pa.Table:
        on, tail = self._on_path(), self.step_ns - self.last
        over = np.flatnonzero(self.has_path & (tail > 0))
        began = numbers(self.rows.steps["start_ns"])
        firsts = np.flatnonzero(np.diff(self.whole[on], prepend=-1))  # an op's parts in a row are shown as one
        dur, wait = (np.add.reduceat(times[on], firsts) for times in (self.dur, self.wait))
        on = on[firsts]
        ran = self._table(on, start_ns=began[self.step[on]] + self.start[on], dur_ns=dur, wait_ns=wait)
        ends = self._of_steps(
            over, start_ns=(began + self.step_ns)[over], dur_ns=np.zeros_like(over), wait_ns=tail[over]
        )
        ends = ends.append_column("name", pa.repeat(_END, len(over)).cast(ran["name"].type))
        step = np.append(self.step[on], over)
        table = pa.concat_tables([ran, ends], promote_options="default")
        if len(over):
            table = table.take(np.argsort(step, kind="stable"))
        return table.add_column(len(_OF_STEP), "position", to_arrow(ranks(np.sort(step)) + 1))

    def slack(self) -> pa.Table:
        slack = self.last[self.step] - self.finish - self.dag.backward(self.wait + self.dur)
        np.minimum.at(slack, self.whole, slack.copy())
        real = self.executions
        return self._table(real, dur_ns=self.rows.work[self.row[real]], slack_ns=slack[real])

    def what_if(self, op: str | None, name: str | None, speedup: float) -> pa.Table:
        ops, on = self.rows.op, self._on_path()
        is_op = self.is_real & self.rows.is_op[self.row]
        if op is not None or name is not None:
            chosen = ops.where(lambda word: op in (None, word))
            chosen &= self.rows.name.where(lambda word: name in (None, word) or fnmatchcase(word, name or ""))
            steps = np.flatnonzero(self.has_path)
            return self._replay(self.is_real & chosen[self.row], on, speedup, steps, [op] * len(steps), name)
        code, timed = ops.codes[self.row], on[(is_op & ops.where(bool)[self.row])[on]]
        keys, of = np.unique(self.step[timed] * len(ops.words) + code[timed], return_inverse=True)
        step, candidate = np.divmod(keys, max(len(ops.words), 1))
        rank, tables = ranks(step, -np.bincount(of, self.dur[timed])), []
        for tried in range(min(rank.max(initial=0) + 1, _OPS_TRIED)):  # each step's own op of this rank, at once
            steps, codes, of_step = step[rank == tried], candidate[rank == tried], np.full(len(self.last), -1)
            of_step[steps] = codes
            faster = is_op & (code == of_step[self.step])
            tables.append(self._replay(faster, on, speedup, steps, [ops.words[code] for code in codes], None))
        return pa.concat_tables(tables)

    def _replay(
        self, faster: Vector, on: Vector, speedup: float, steps: Vector, ops: list[str | None], name: str | None
    ) -> pa.Table:
        dur = np.where(faster, np.rint(self.dur / speedup).astype(np.int64), self.dur)
        on_path = np.zeros(len(self.last), np.int64)
        np.add.at(on_path, self.step[on], np.where(faster, self.dur, 0)[on])
        table = self._of_steps(
            steps,
            calls=np.bincount(self.step[self.executions[faster[self.executions]]], minlength=len(self.last))[steps],
            on_path_ns=on_path[steps],
            step_ns=self.step_ns[steps],
            replayed_ns=(self._ends(self.dag.forward(self.wait + dur)) + self.step_ns - self.last)[steps],
            best_ns=self._best_ends(dur)[steps],
        )
        table = table.add_column(len(_OF_STEP), "name", pa.array([name] * len(steps), pa.string()))
        return table.add_column(len(_OF_STEP), "op", pa.array(ops, pa.string()))

    def _best_ends(self, dur: Vector) -> Vector:
        """Return when each step would end if its vertices took `dur`, and none waited for a launch or a thread."""
        finish = self._with_free_threads.forward(np.bincount(self.whole, dur).astype(np.int64))
        return self._ends(finish[self.whole])

    @cached_property
    def _with_free_threads(self) -> Dag:
        """Return the graph in which no op waits for a thread. Kernels still keep the order of their stream."""
        return self._by_inputs.with_edges(*self._streams)

    def _ends(self, finish: Vector) -> Vector:
        return greatest(self.step, finish, len(self.rows.steps))

    def _on_path(self) -> Vector:
        on = self.dag.paths(self.finish)
        real: Vector = on[self.is_real[on]]
        return real

    def _of_steps(self, steps: Vector, **columns: Vector) -> pa.Table:
        table = self.rows.steps.select(_OF_STEP).take(to_arrow(steps))
        return pa.table([*table.columns, *map(to_arrow, columns.values())], [*_OF_STEP, *columns])

    def _table(self, vertices: Vector, **columns: Vector) -> pa.Table:
        table = self._of_steps(self.step[vertices], **columns)
        nodes = self.rows.table.select(_OF_NODE).take(to_arrow(self.row[vertices]))
        for index, key in enumerate(_OF_NODE, len(_OF_STEP)):
            table = table.add_column(index, key, nodes[key])
        return table


def schedules(db: Engine, run: str | None, step: int | None, step_id: int | None) -> Iterator[Schedule]:
    """Yield a Schedule for each batch of the chosen steps.

    Raises Error if no step tells what feeds what, and warns if much is left out for that reason.
    """
    found = count = placed_ns = total_ns = 0
    for steps in choose_steps(db, run, step, step_id):
        schedule = Schedule(db, steps)
        rows = schedule.rows
        only_calls = rows.op.where(_CALLS_A_PROGRAM.match)
        op_ns = np.where(rows.is_op & ~only_calls & schedule.has_path[rows.step], rows.work, 0)
        found, count = found + int(schedule.has_path.sum()), count + len(steps)
        placed_ns, total_ns = (
            placed_ns + int(op_ns[schedule.row[schedule.executions]].sum()),
            total_ns + int(op_ns.sum()),
        )
        yield schedule
    if not found:
        raise Error(f"there is no critical path, as {advice.EDGES.explained(db, run)}")
    left_out = []
    if found < count:
        left_out.append(f"{count - found} of {count} steps")
    if placed_ns < 0.9 * total_ns:
        left_out.append(f"ops with {1 - placed_ns / total_ns:.0%} of the time")
    if left_out:
        cause = f"{' and '.join(left_out)} are left out, as no label or graph tells what feeds them"
        warnings.warn(f"{cause}. {advice.EDGES.how(db, run)}", InputWarning, stacklevel=3)


def what_if(batches: Iterator[Schedule], op: str | None, name: str | None, speedup: float) -> pa.Table:
    if not speedup >= 0.001:
        raise Error(f"speedup must be at least 0.001, not {speedup}; 2 means twice as fast")
    table = pa.concat_tables(schedule.what_if(op, name, speedup) for schedule in batches)
    if len(table) and not numbers(table["calls"]).any():
        asked = " and ".join(f"the {key} {text!r}" for key, text in (("op", op), ("name", name)) if text is not None)
        raise Error(f"nothing that ran has {asked}")
    return table.sort_by([("step_id", "ascending"), ("replayed_ns", "ascending")])
