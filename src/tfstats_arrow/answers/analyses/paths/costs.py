"""This module finds the longest path of each cost graph."""

import numpy as np
import pyarrow as pa

from tfstats_arrow.answers.analyses.paths.dag import Dag
from tfstats_arrow.answers.analyses.paths.executions import numbers, rows_of
from tfstats_arrow.answers.blocks.queries import in_words
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.errors import Error
from tfstats_arrow.formats.rows.arrays import to_arrow
from tfstats_arrow.formats.rows.groups import ranks
from tfstats_arrow.views import advice

_CHOSEN = """
    WITH chosen AS (
        FROM cost_nodes WHERE ($run IS NULL OR run = $run) AND ($step IS NULL OR step = $step)
        AND ($step_id IS NULL OR step_id = $step_id) AND name NOT IN ('_SOURCE', '_SINK'))"""
_NODES = f"""{_CHOSEN}
    SELECT cost_graph_id, step_id, run, step, tag, cost_node_id, device, name, compute_cost_ns, is_measured
    FROM chosen JOIN shared_cost_origins USING (cost_graph_id) ORDER BY cost_node_id"""
# A cost graph has no op types, and no edges between partitions. So names identify the edge that closes a loop, and the
# sender of a Recv.
_EDGES = rf"""{_CHOSEN}
    SELECT src_id, dst_id FROM cost_edges JOIN chosen ON cost_node_id = src_id
    WHERE NOT regexp_matches(name, '(^|/)(NextIteration(_\d+)?|next_iteration/_\d+)$')
    UNION ALL
    SELECT s.cost_node_id, r.cost_node_id
    FROM (FROM chosen ANTI JOIN (FROM cost_edges WHERE NOT is_control) ON dst_id = cost_node_id) r
    JOIN chosen s ON s.cost_graph_id = r.cost_graph_id AND s.device <> r.device
        AND s.name = regexp_extract(r.name, '^(.*?)(/_\d+|(_[SG]\d+)+)$', 1)"""


def cost_path(db: Engine, run: str | None, step: int | None, step_id: int | None) -> pa.Table:
    choice = {"run": run, "step": step, "step_id": step_id}
    nodes = db.arrow(_NODES, choice)
    if not len(nodes):
        asked, how = in_words(choice), advice.COSTS.session.removesuffix(".")
        raise Error(f"there is no cost graph{asked and f' with {asked}'}. {how}")
    edges, ids = db.arrow(_EDGES, choice), numbers(nodes["cost_node_id"])
    src, dst = (rows_of(ids, numbers(column)) for column in edges.columns)
    src, dst = src[dst >= 0], dst[dst >= 0]
    graph = np.unique(numbers(nodes["cost_graph_id"]), return_inverse=True)[1]
    dag = Dag(np.bincount(dst, minlength=len(ids)) > 0, src, dst, graph)
    finish = dag.forward(np.maximum(numbers(nodes["compute_cost_ns"]), 0))
    on = dag.paths(finish)
    path = nodes.take(to_arrow(on)).add_column(5, "position", to_arrow(ranks(graph[on]) + 1))
    return path.add_column(path.num_columns - 1, "finish_ns", to_arrow(finish[on]))
