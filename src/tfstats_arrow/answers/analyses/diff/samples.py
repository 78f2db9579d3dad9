"""This module collects the times and peaks of one side of a diff, step by step, with the warm-up left out."""

from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from tfstats_arrow.answers.analyses.diff.changes import Part
from tfstats_arrow.engine.engine import Engine, Record

Sample = Literal["steps", "executions", "rounds"]  # what one sample of a node's time covers

_LETTERS = r"regexp_replace(coalesce(tag, ''), '\d+', '', 'g')"
_SERIES = f"SELECT DISTINCT {_LETTERS} FROM shared_series WHERE steps > 1 AND list_contains($runs, run) ORDER BY ALL"
# A series keeps its last step, so that even a single trace has figures to show.
_KEPT = f"""
    WITH chosen AS MATERIALIZED (
        FROM shared_whole_series
        WHERE list_contains($runs, run) AND ($series IS NULL OR {_LETTERS} = $series) AND NOT $by_execution),
    kept AS MATERIALIZED (
        SELECT step_id, dur_ns AS step_ns FROM chosen WHERE is_counted
        QUALIFY position > least($warmup, max(position) OVER (PARTITION BY series) - 1)
        UNION ALL SELECT step_id, NULL FROM shared_counted_steps WHERE list_contains($runs, run) AND $by_execution),
    -- A place is a device without its host. Two runs are seldom on one machine, and that alone is no move.
    places AS (
        SELECT step_id, device, if(starts_with(device, host || '/'), device[length(host) + 2:], device) AS place
        FROM shared_device_steps SEMI JOIN kept USING (step_id))"""

_STEPS = f"""{_KEPT}
    SELECT step_ns, op_ns
    FROM kept LEFT JOIN (SELECT step_id, sum(dur_ns)::BIGINT AS op_ns FROM ops GROUP BY step_id) USING (step_id)"""

_COMPILING = f"{_KEPT} SELECT count(*), coalesce(sum(dur_ns), 0) FROM chosen WHERE NOT is_counted"

_RAN = """,
    executions AS (
        SELECT node_id, o.step_id, coalesce(name, '') AS node, op, scope, place, start_ns, dur_ns
        FROM ops o SEMI JOIN kept USING (step_id)
        LEFT JOIN places p ON p.step_id = o.step_id AND p.device = o.device),
    ran AS MATERIALIZED ({named})"""
_NAMED: dict[Part, str] = {
    "node": "SELECT *, node AS name FROM executions",
    "op": "SELECT *, coalesce(op, '(unknown)') AS name FROM executions",
    "layer": """
        SELECT e.* REPLACE (NULL::VARCHAR AS op), coalesce(layer, '(in no layer)') AS name FROM executions e
        LEFT JOIN (SELECT node, layer_of(node) AS layer FROM executions WHERE scope IS NOT NULL GROUP BY node)
            USING (node)""",
}
# The next three queries give a row for each sample, with how often the node, op type or layer ran in it.
_BY_STEP = (
    "SELECT name, step_id AS sample, sum(dur_ns)::BIGINT AS ns, count(*) AS calls FROM ran GROUP BY name, step_id"
)
# As with steps, a node keeps its last execution, so that it has a figure to show.
_BY_EXECUTION = """
        SELECT name, 0 AS sample, dur_ns AS ns, 1 AS calls FROM ran
        QUALIFY row_number() OVER (PARTITION BY name ORDER BY start_ns, node_id)
                > least($warmup, count(*) OVER (PARTITION BY name) - 1)"""
# The executions of different nodes cannot be pooled. Each node's are dealt out in order to the rounds of the program.
# A node in a loop runs more often than there are rounds, so their number is that of the nodes which ran least,
# leaving out a tenth, which may have run only once.
_BY_ROUND = """
        WITH counted AS (
            SELECT quantile_disc(calls, 0.1) AS rounds FROM (SELECT count(*) AS calls FROM ran GROUP BY node, op)),
        dealt AS (
            SELECT name, dur_ns, rounds,
                   (row_number() OVER (own ORDER BY start_ns, node_id) - 1) * rounds // count(*) OVER own AS sample
            FROM ran, counted WINDOW own AS (PARTITION BY node, op))
        SELECT name, sample, sum(dur_ns)::BIGINT AS ns, count(*) AS calls FROM dealt
        WHERE sample >= least($warmup, rounds - 1) GROUP BY name, sample"""
_NODES = """,
    sampled AS MATERIALIZED ({sampled}),
    timed AS (
        SELECT name, median(ns) AS median, list(ns) FILTER (ns IS NOT NULL) AS samples, {calls} AS calls,
               coalesce(sum(ns), 0) / (SELECT count(DISTINCT sample) FROM sampled) AS mean
        FROM sampled GROUP BY name),
    placed AS (
        SELECT name, string_agg(DISTINCT place, ', ' ORDER BY place) AS devices,
               string_agg(DISTINCT op, ', ' ORDER BY op) AS ops
        FROM (SELECT DISTINCT name, place, op FROM ran) GROUP BY name),
    tensors AS (
        SELECT node_id, 'output' AS side, slot, shape FROM outputs
        UNION ALL SELECT node_id, 'input', slot, shape FROM inputs),
    shaped AS (
        SELECT name, list_sort(list({{'port': concat_ws(' ', side, slot), 'shape': shape::VARCHAR}})) AS shapes
        FROM (SELECT DISTINCT name, side, slot, shape FROM tensors JOIN ran USING (node_id)
              WHERE shape IS NOT NULL AND {has_shapes})
        GROUP BY name)
    FROM timed JOIN placed USING (name) LEFT JOIN shaped USING (name)"""

_PEAKS = f"""{_KEPT}
    SELECT concat_ws(' ', place, allocator) AS name, list(peak_bytes) FILTER (peak_bytes IS NOT NULL),
           list(total_held_bytes) FILTER (total_held_bytes IS NOT NULL AND NOT is_partial), max(capacity_bytes)
    FROM memory_peaks JOIN places USING (step_id, device) GROUP BY ALL"""


@dataclass(frozen=True)
class NodeSamples:
    """The measurements of one node, or of all the nodes of an op type or a layer."""

    median: float | None  # of its time in each step in which it ran
    samples: pa.ListScalar  # those times; few nodes ever need them
    calls: float
    mean: float  # over all steps, so that those of the nodes add up; without steps, of the whole profile
    devices: str | None
    ops: str | None
    shapes: list[dict[str, str]] | None


@dataclass(frozen=True)
class Samples:
    """The measurements of one side of a diff."""

    db: Engine
    params: Record  # those of `_KEPT`, which pick the steps
    by: Part
    sample: Sample
    step_ns: list[int]
    op_ns: list[int]  # the sum over all ops
    compiling: tuple[int, int]  # how many steps were left out because they compile, and their time
    nodes: dict[str, NodeSamples]
    peaks: dict[str, list[int]]  # by device and allocator
    held: dict[str, list[int]]  # all that each allocator held, weights included
    capacities: dict[str, int]

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """Return the rows of a query, which may name `kept`, the steps that are compared."""
        return self.db.rows(f"{_KEPT} FROM ({query})", self.params)


def traced_runs(side: Engine) -> list[str]:
    return [run for (run,) in side.rows("SELECT DISTINCT run FROM nodes ORDER BY run")]


def marks_steps(side: Engine, runs: list[str]) -> bool:
    return side.has("FROM steps WHERE list_contains($runs, run) AND NOT is_outside", {"runs": runs})


def series_of(side: Engine, runs: list[str]) -> list[str]:
    """Return the tag, without its digits, of each series that has several steps."""
    return [series for (series,) in side.rows(_SERIES, {"runs": runs})]


def measure(side: Engine, runs: list[str], series: str | None, warmup: int, by: Part, *, by_execution: bool) -> Samples:
    """Return the samples of these runs: one for each step, or with `by_execution` for each execution or round."""
    params = {"runs": runs, "series": series, "warmup": min(warmup, 2**62), "by_execution": by_execution}
    steps = side.rows(_STEPS, params)
    peaks = side.rows(_PEAKS, params)
    sample: Sample = "steps" if not by_execution else "executions" if by == "node" else "rounds"
    sampled = {"steps": _BY_STEP, "executions": _BY_EXECUTION, "rounds": _BY_ROUND}[sample]
    calls = "count(*)" if sample == "executions" else "median(calls)"
    nodes = _NODES.format(sampled=sampled, calls=calls, has_shapes=by == "node")
    table = side.arrow(_KEPT + _RAN.format(named=_NAMED[by]) + nodes, params)
    records: list[dict[str, Any]] = table.drop_columns("samples").to_pylist()
    return Samples(
        db=side,
        params=params,
        by=by,
        sample=sample,
        step_ns=[ns for ns, _ in steps if ns is not None],
        op_ns=[ns for _, ns in steps if ns is not None],
        compiling=side.rows(_COMPILING, params)[0] if side.has("FROM steps WHERE compiles") else (0, 0),
        nodes={
            row.pop("name"): NodeSamples(samples=ns, **row) for row, ns in zip(records, table["samples"], strict=True)
        },
        peaks={name: own for name, own, _, _ in peaks if own},
        held={name: held for name, _, held, _ in peaks if held},
        capacities={name: capacity for name, _, _, capacity in peaks if capacity},
    )
