"""This analysis shows where the time goes: by device, op, node, layer, kernel and host event."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Need, Searchable
from tfstats_arrow.answers.analyses.time import charts
from tfstats_arrow.answers.blocks.key_runs import each_key_run
from tfstats_arrow.answers.blocks.model import Block, Lack, ShownTable, drawn, table, top
from tfstats_arrow.answers.blocks.queries import equals, has_several_runs
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

_DEVICES = """
    SELECT {run}device, sum(calls)::BIGINT AS ops, sum(work_ns)::BIGINT AS op_time_ns,
           sum(device_ns)::BIGINT AS in_kernels_ns,
           sum(copy_ns)::BIGINT AS copies_ns,
           sum(transfer_ns)::BIGINT AS transfers_ns
    FROM time_by_device GROUP BY {run}device ORDER BY op_time_ns DESC, {run}device"""
_TOP = """
    SELECT {keys}, sum(calls)::BIGINT AS calls, sum(work_ns)::BIGINT AS total_ns,
           sum(work_ns) / nullif(sum(sum(work_ns)) OVER (PARTITION BY device), 0) AS device_share
    FROM {nodes} GROUP BY {groups} ORDER BY sum(work_ns) DESC, {groups}"""
_TOP_NODES = """
    SELECT name, op, device, calls::BIGINT AS calls, work_ns::BIGINT AS total_ns, device_share
    FROM {nodes} ORDER BY work_ns DESC, name, op, device"""
_TOP_LAYERS = """
    SELECT coalesce(if(scope IS NOT NULL, layer_of(name), NULL), '(in no layer)') AS layer,
           sum(if(is_backward(name), 0, work_ns))::BIGINT AS forward_ns,
           sum(if(is_backward(name), work_ns, 0))::BIGINT AS backward_ns, sum(work_ns)::BIGINT AS total_ns,
           sum(work_ns) / nullif(sum(sum(work_ns)) OVER (), 0) AS time_share
    FROM node_totals WHERE {where} GROUP BY 1 ORDER BY sum(work_ns) DESC, layer"""
_TOP_KERNELS = """
    SELECT kernel, short_name, op, calls, total_ns, total_ns / nullif(sum(total_ns) OVER (), 0) AS kernel_share
    FROM (SELECT kernel, any_value(short_name) AS short_name, sum(calls)::BIGINT AS calls,
                 sum(total_ns)::BIGINT AS total_ns
          FROM time_by_kernel WHERE {where} GROUP BY kernel)
    JOIN (SELECT kernel, string_agg(DISTINCT op, ', ' ORDER BY op) AS op FROM nodes
          WHERE {where} AND kind = 'kernel' GROUP BY kernel) USING (kernel)
    ORDER BY total_ns DESC, kernel"""
_HOST_EVENTS = """
    SELECT name, sum(calls)::BIGINT AS calls, sum(self_ns)::BIGINT AS self_ns
    FROM time_by_host_event WHERE {where} GROUP BY name ORDER BY self_ns DESC, name"""
# A profile without kernels says so in `problems`.
_WITHOUT_PROBLEM = """
    run NOT IN (SELECT run FROM sources SEMI JOIN (FROM problems WHERE kind = 'no_kernels') USING (source_id))"""
_UNATTRIBUTED = """
    SELECT sum(calls) FILTER (op IS NULL), sum(calls), coalesce(sum(ns) FILTER (op IS NULL) / nullif(sum(ns), 0), 0)
    FROM (SELECT op, calls, work_ns AS ns FROM node_totals
          UNION ALL SELECT op, 1, dur_ns FROM nodes WHERE kind = 'copy' AND NOT is_duplicate)"""
# Shapes, FLOPs and memory are those of the node's last execution.
_NODES = """
    WITH last AS MATERIALIZED (
        SELECT run, device, name, op, max(node_id) AS node_id FROM ops WHERE {runs} GROUP BY run, device, name, op),
    shapes AS (
        SELECT node_id, string_agg(concat(dtype, shape::VARCHAR), ' ' ORDER BY slot) AS outputs
        FROM outputs SEMI JOIN last USING (node_id) WHERE shape IS NOT NULL GROUP BY node_id),
    allocated AS (
        SELECT node_id, shared_total(total_bytes) AS allocated_bytes FROM allocations SEMI JOIN last USING (node_id)
        GROUP BY node_id)
    SELECT t.run, coalesce(t.name, '(unknown)') AS name, t.op, t.device, calls, work_ns AS total_ns,
           work_ns / nullif(sum(work_ns) OVER (PARTITION BY t.run, t.device), 0) AS device_share,
           outputs, flops AS flops_per_call, allocated_bytes
    FROM node_totals t
    JOIN last l ON (l.run, l.device, l.name, l.op) IS NOT DISTINCT FROM (t.run, t.device, t.name, t.op)
    LEFT JOIN shapes USING (node_id) LEFT JOIN allocated USING (node_id)
    LEFT JOIN (SELECT node_id, flops FROM flops WHERE {runs} AND flops > 0) USING (node_id)
    ORDER BY work_ns DESC, t.run, t.device, t.name, t.op"""
_LAYERS = """
    SELECT run, if(scope IS NOT NULL, layer_of(name), NULL) AS layer, device,
           sum(if(is_backward(name), 0, work_ns))::BIGINT AS forward_ns,
           sum(if(is_backward(name), work_ns, 0))::BIGINT AS backward_ns, sum(work_ns)::BIGINT AS total_ns,
           sum(work_ns) / nullif(sum(sum(work_ns)) OVER (PARTITION BY run, device), 0) AS device_share
    FROM node_totals WHERE {runs} GROUP BY run, layer, device QUALIFY layer IS NOT NULL
    ORDER BY sum(work_ns) DESC, run, device, layer"""
_KERNELS = """
    SELECT run, short_name AS kernel, op, device, calls, total_ns, device_share, median_ns,
           nullif(t.kernel, short_name) AS full_name
    FROM time_by_kernel t
    JOIN (SELECT run, kernel, string_agg(DISTINCT op, ', ' ORDER BY op) AS op FROM nodes
          WHERE {runs} AND kind = 'kernel' GROUP BY run, kernel) USING (run, kernel)
    WHERE {runs} ORDER BY total_ns DESC, run, device, short_name"""
_EVENTS = """
    SELECT run, if(kind = 'copy', coalesce(kernel, name), name) AS name, if(kind = 'runtime', 'event', kind) AS kind,
           device, count(*) AS calls, sum(dur_ns)::BIGINT AS total_ns, sum(transfer_bytes)::BIGINT AS moved_bytes
    FROM nodes WHERE {runs} AND kind IN ('runtime', 'copy', 'transfer') AND NOT is_duplicate
    GROUP BY ALL ORDER BY total_ns DESC, 1, 2, 3, 4"""
# Nobody expects timings of a checkpoint, and a trace that has none says so in `problems`.
_TIMINGS_EXPECTED = """
    FROM sources ANTI JOIN checkpoints USING (source_id) WHERE NOT EXISTS (FROM problems WHERE kind = 'no_timings')"""


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    """Yield the devices, and for a summary the top lists of a few runs. A report has those among each run's blocks."""
    if not db.has("FROM nodes"):
        if full:
            yield Lack(advice.TIMINGS.explained(db))
        return
    yield table(db, "Devices (summed over all steps; ops can overlap)", _DEVICES, run="run, " * has_several_runs(db))
    for condition, of_run in [] if full else each_key_run(db):
        nodes = f"node_totals WHERE {condition}" if of_run else "node_totals"
        listed = partial(top, db, template=_TOP, adds_up="calls total_ns", full=False, nodes=nodes)
        yield listed(f"Top ops{of_run}", limit=8, keys="device, coalesce(op, '(unknown)') AS op", groups="device, op")
        yield listed(f"Top nodes{of_run}", limit=5, keys="device, name", groups="device, name")
        for block in _kernels_and_host_events(db, condition, limit=5, full=False):
            yield replace(block, title=block.title + of_run)


def _run_blocks(db: Engine, run: str) -> Iterator[Block]:
    condition = equals("run", run)
    nodes, notes = charts.totals_by(db, "name, op", condition, fold=True)
    yield drawn(charts.top_ops, db, "op", run, None, 10, True)
    listed = top(db, "Top nodes", _TOP_NODES, adds_up="calls total_ns", limit=8, full=True, nodes=nodes)
    yield replace(listed, note=" ".join(notes))
    yield from _kernels_and_host_events(db, condition, limit=8, full=True)
    if db.has("FROM node_totals WHERE run = ? AND scope IS NOT NULL AND work_ns > 0", [run]):
        adds_up = "forward_ns backward_ns total_ns time_share"
        layers = top(db, "Top layers", _TOP_LAYERS, adds_up=adds_up, limit=8, full=True, where=condition)
        yield replace(layers, note=_summed_over_devices(db, "node_totals", condition))
        yield drawn(charts.scopes, db, run, None)


def _kernels_and_host_events(db: Engine, condition: str, *, limit: int, full: bool) -> Iterator[ShownTable]:
    listed = partial(top, db, limit=limit, full=full, where=condition)
    if db.has(f"FROM nodes WHERE {condition} AND kind = 'kernel'"):
        kernels = listed("Top kernels", _TOP_KERNELS, adds_up="calls total_ns kernel_share")
        note = _summed_over_devices(db, "nodes", f"{condition} AND kind = 'kernel'") if full else ""
        yield replace(kernels, unshown=["kernel"], wholes={"short_name": "kernel"}, note=note)
    if db.has(f"FROM shared_profile_steps WHERE {condition}"):
        yield listed("Top host events other than ops (waiting included)", _HOST_EVENTS, adds_up="calls self_ns")


def _summed_over_devices(db: Engine, view: str, condition: str) -> str:
    devices = db.value(f"SELECT count(DISTINCT device) FROM {view} WHERE {condition}")
    return f"Summed over {devices:,} devices." if devices > 1 else ""


def _caveats(db: Engine) -> Iterator[str]:
    if not db.has("FROM nodes"):
        return
    yield from advice.untraced_kernels(db, _WITHOUT_PROBLEM)
    ((unnamed, rows, share),) = db.rows(_UNATTRIBUTED)
    if unnamed:
        yield (
            f"{share:.1%} of the time of ops and copies is unattributed: {unnamed:,} of {rows:,} rows do not name"
            " their op."
        )


ANALYSIS = Analysis(
    "time",
    "Time",
    sql_beside(__file__),
    listed=(
        *("kernel_launches", "time_by_layer", "time_by_op", "time_by_node", "time_by_kernel", "time_by_scope"),
        *("node_totals", "time_by_device", "time_by_host_event"),
    ),
    needs=(
        Need(
            "Where the time went",
            "step",
            "FROM shared_counted_steps SEMI JOIN (SELECT DISTINCT step_id FROM nodes) USING (step_id)",
            advice.TIMINGS,
            applies=_TIMINGS_EXPECTED,
            in_summary=True,
        ),
        Need(
            "How long the kernels took",
            "step",
            "FROM shared_counted_steps WHERE step_id IN (SELECT DISTINCT step_id FROM nodes WHERE kind = 'kernel')",
            advice.KERNELS,
            applies=None,
        ),
    ),
    examples=(Example("nodes", 'db.sql("FROM time_by_op").df()', "where the time goes"),),
    searchable=(
        Searchable("Layers", _LAYERS, "FROM nodes WHERE name LIKE '%/%'"),
        Searchable("Nodes", _NODES, "FROM nodes"),
        Searchable("Kernels", _KERNELS, "FROM nodes WHERE kind = 'kernel'"),
        Searchable("Copies and host events", _EVENTS, "FROM nodes WHERE kind IN ('runtime', 'copy', 'transfer')"),
    ),
    blocks=_blocks,
    run_blocks=_run_blocks,
    caveats=_caveats,
)
