"""This analysis shows what graphs are made of, and how well they match the ops that ran."""

from collections.abc import Iterator

from tfstats_arrow.answers.analyses.analysis import Analysis, Example, Need, Searchable
from tfstats_arrow.answers.blocks.key_runs import key_runs_first
from tfstats_arrow.answers.blocks.model import Answer, Block, Lack, table, with_rest
from tfstats_arrow.answers.blocks.queries import of_which_run
from tfstats_arrow.engine.definitions import sql_beside
from tfstats_arrow.engine.engine import Engine
from tfstats_arrow.views import advice

_GRAPHS = """
    SELECT graph_id::VARCHAR AS graph, g.run, parse_filename(path) AS file, role, num_nodes AS nodes,
           nullif(num_function_nodes, 0) AS in_functions
    FROM graphs g JOIN sources USING (source_id)
    ORDER BY role <> 'written', num_nodes + num_function_nodes DESC, graph_id"""

_MATCHED = """
    SELECT run, graphs, nullif(graph_share, 0) AS graph_node_share, nullif(cost_share, 0) AS cost_node_share
    FROM op_match_shares JOIN (SELECT run, count(*) AS graphs FROM graphs GROUP BY run) USING (run) ORDER BY {order}"""

_CONTENTS = {
    "Signatures": """
        SELECT DISTINCT signature, direction, key, tensor, dtype, replace(shape::VARCHAR, '-1', '?') AS shape
        FROM graph_signatures WHERE graph_id = {graph_id} AND NOT starts_with(signature, '__') ORDER BY ALL""",
    "Likely inputs": """
        SELECT name, dtype, shape FROM graph_ends
        WHERE graph_id = {graph_id} AND direction = 'input' ORDER BY graph_node_id""",
    "Likely outputs": """
        SELECT name, op FROM graph_ends
        WHERE graph_id = {graph_id} AND direction = 'output' ORDER BY graph_node_id DESC""",
    "Ops, with those in functions": """
        SELECT op, count(*) AS nodes FROM graph_nodes WHERE graph_id = {graph_id} GROUP BY op ORDER BY 2 DESC, op""",
    "Devices": """
        SELECT coalesce(device, '(any)') AS device, count(*) AS nodes FROM graph_nodes WHERE graph_id = {graph_id}
        GROUP BY 1 QUALIFY sum(count(device)) OVER () > 0 ORDER BY nodes DESC, 1""",
    "Functions": """
        SELECT name, len(arguments) AS arguments, len(results) AS results, num_nodes AS nodes FROM functions
        WHERE graph_id = {graph_id} ORDER BY nodes DESC, name""",
    "Parameters by scope (optimiser slots included)": """
        SELECT coalesce(scope, '(all)') AS scope, kind, num_tensors AS tensors, num_elements AS elements, size_bytes
        FROM graph_weights w WHERE graph_id = {graph_id}
          -- An export that stores each weight twice also has several nodes for it. Its checkpoint gives the count.
          AND run NOT IN (SELECT run FROM tensors WHERE role = 'copy' AND starts_with(name, '_all_variables/'))
        ORDER BY w.scope IS NOT NULL, elements DESC, w.scope""",
}
_VARIABLES = "SELECT num_elements FROM graph_weights WHERE graph_id = ? AND scope IS NULL AND kind = 'variable'"
_NODES = """
    SELECT n.run, n.name, n.op, n.function, array_to_string(inputs, ', ') AS inputs, shape::VARCHAR AS shape, size_bytes
    FROM graph_nodes n LEFT JOIN graph_parameters USING (graph_node_id) ORDER BY size_bytes DESC, graph_node_id"""


def _blocks(db: Engine, full: bool) -> Iterator[Block]:
    """Yield the graphs and the contents of the main one. A summary that has timings only shows how well they match."""
    if not db.has("FROM graphs"):
        if full and not db.has("FROM checkpoints") and not db.has("FROM hlo_programs"):
            yield Lack(advice.GRAPH.explained(db))
        return
    if not full and db.has("FROM nodes"):
        order = key_runs_first(db, 3)
        yield table(db, "Graphs, and the share of ops that found their node", _MATCHED, limit=3, order=order)
        return
    graphs = table(db, "Graphs", _GRAPHS, limit=4)
    yield graphs
    graph_id = int(graphs.rows[0][0])
    if full and not db.has("FROM checkpoints") and (values := db.value(_VARIABLES, [graph_id])):
        yield Answer(f"parameters, with any optimiser's slots{of_which_run(db, graphs.rows[0][1])}", f"{values:,}")
    suffix = f" (graph {graph_id})" if len(graphs.rows) > 1 else ""
    for title, query in _CONTENTS.items():
        listed = table(db, title + suffix, query, limit=8 if full else 6, graph_id=graph_id)
        yield with_rest(listed, "nodes") if "nodes" in listed.columns else listed


ANALYSIS = Analysis(
    "model",
    "Model",
    sql_beside(__file__),
    listed=(
        *("graph_ends", "graph_weights", "op_graph_nodes", "op_cost_nodes", "op_match_shares", "graph_transfers"),
        *("graph_changes", "graph_parameters"),
    ),
    needs=(Need("What feeds what", "graph", "FROM graphs", advice.GRAPH, applies="FROM nodes"),),
    examples=(Example("graph_nodes", 'db.sql("FROM graph_parameters").df()', "the variables and constants"),),
    searchable=(Searchable("Graph nodes", _NODES, "FROM graphs WHERE NOT EXISTS (FROM nodes)"),),
    blocks=_blocks,
)
