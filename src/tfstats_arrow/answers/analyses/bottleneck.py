"""This module decides which rows of `bottlenecks` are worth a finding, and has the words that all of those share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tfstats_arrow.answers.blocks.model import Finding
from tfstats_arrow.answers.blocks.queries import equals
from tfstats_arrow.answers.blocks.units import code_place, counted, duration
from tfstats_arrow.engine.engine import Engine

LEAST_SHARE = 0.15  # of a run's time
# Every run has some of these, so it takes more of them to stand out.
# Python's tracer also slows down those that are made of many small calls.
_LEAST_SHARES = {"op": 0.25, "dispatch": 0.35, "nnx": 0.3, "eager": 0.2, "launch": 0.2, "idle": 0.2}
HIDDEN_SHARE = 0.75  # of some host work. If the device could work through this much of it, the sync is the cause.
_LEAST_LOADING_SHARE = 0.1  # for a function of the user's that a loader runs, which should be hidden altogether
_LEAST_VAGUE_SHARE = 0.25  # for several functions together, or for the loop's own code
_LEAST_OP_NS = 500_000  # in a step. In a smaller model, any op can be the largest.
_HOLDS_OTHER_OPS = re.compile(r"fusion|custom.call|Xla(Run|Launch)|PartitionedCall|^__inference")
# Between the ops of a CPU's trace, nothing tells what the host does.
_TRACES_THE_HOST = "SELECT run FROM shared_profile_steps UNION SELECT run FROM nodes WHERE kind = 'kernel'"
_VIRTUAL_DEVICES = """
    SELECT 1 FROM nodes JOIN compiled_ops USING (node_id, run) WHERE run = ? AND kind = 'op'
    GROUP BY source_id, program HAVING count(DISTINCT device_ordinal) > 1"""


@dataclass(frozen=True)
class Bottleneck:
    """A row of `bottlenecks`."""

    run: str
    reason: str
    function: str | None
    source_file: str | None
    source_line: int | None
    layer: str | None
    name: str | None
    op: str | None
    program: str | None
    device: str | None
    is_loop: bool
    num_places: int
    num_steps: int
    dur_ns: int
    step_ns: int
    run_share: float
    steady_share: float | None

    @property
    def place(self) -> str | None:
        """Return where the time goes, such as `decode (data.py:12)`, or None if the files do not tell."""
        if self.source_file:
            return code_place(self.source_file, self.source_line, self.function)
        if self.name and self.reason in ("python", "checkpoint", "gc", "loader") and not self.op:
            return f'the call of "{self.name}"'
        return f"the layer {self.layer}" if self.layer else self.name

    @property
    def waiter(self) -> str:
        return self.device or "the average device"

    @property
    def cost(self) -> str:
        """Return a phrase such as `40% of the time, 12.0 ms in each of 20 steps`."""
        often = f" in each of {counted(self.num_steps, 'step')}" if self.num_steps > 1 else ""
        return f"{self.run_share:.0%} of the time, {duration(self.step_ns)}{often}"

    @property
    def query(self) -> str:
        return f"FROM bottlenecks WHERE {equals('run', self.run)} AND {equals('reason', self.reason)}"

    def finding(self, kind: str, text: str, remedy: str, query: str | None = None) -> Finding:
        """Return its finding. A name keeps its case, so only a text that begins with `the` gets a capital."""
        return Finding(
            *(self.run, kind, re.sub("^the ", "The ", text), query or self.query, self.run_share, self.dur_ns),
            reason="slow_op" if self.reason == "op" else self.reason,
            function=self.function,
            source_file=self.source_file,
            source_line=self.source_line,
            remedy=remedy,
        )


def of_each_run(db: Engine) -> dict[str, list[Bottleneck]]:
    """Return the rows of `bottlenecks` for each run that has timings, the largest first."""
    found: dict[str, list[Bottleneck]] = {}
    for row in db.rows("FROM bottlenecks") if db.has("FROM nodes") else []:
        found.setdefault(row[0], []).append(Bottleneck(*row))
    return found


def shares_one_cpu(db: Engine, run: str) -> bool:
    """Return True if a program ran on several virtual devices of one CPU, which then take turns on its cores."""
    return db.has(_VIRTUAL_DEVICES, [run])


def _may_be_a_product(row: Bottleneck) -> bool:
    """Return True if the files do not tell what an op computes."""
    return not row.program and (not row.op or bool(_HOLDS_OTHER_OPS.search(row.op)))


def worth_a_finding(db: Engine, rows: list[Bottleneck]) -> Iterator[Bottleneck]:
    """Yield those of one run's rows whose time is not useful work, and is long enough to matter."""
    overlap = sum(row.run_share for row in rows if row.reason == "sync")
    for row in rows:
        is_vague = row.reason in ("python", "callback") and (row.num_places > 1 or (row.is_loop and not row.name))
        least = _LEAST_VAGUE_SHARE if is_vague else _LEAST_SHARES.get(row.reason, LEAST_SHARE)
        if row.reason == "loader" and row.function and not row.is_loop:
            least = _LEAST_LOADING_SHARE
        if row.reason in ("product", "unknown") or max(row.run_share, row.steady_share or 0) < least:
            continue
        if row.reason == "idle" and shares_one_cpu(db, row.run):
            continue
        if row.num_places > 1 and is_vague and overlap >= HIDDEN_SHARE * row.run_share:
            continue
        if row.reason == "op" and (row.step_ns < _LEAST_OP_NS or not row.place or _may_be_a_product(row)):
            continue
        if row.reason != "python" or db.has(f"FROM ({_TRACES_THE_HOST}) WHERE run = ?", [row.run]):
            yield row
