"""The section on graphs and checkpoints."""

from collections.abc import Iterator

from tfstats_arrow.database import Database
from tfstats_arrow.present.charts import tensors
from tfstats_arrow.present.report.blocks import Block, drawn, table
from tfstats_arrow.present.units import size

_MAX_SCAN_BYTES = 1 << 32
_GRAPHS = """
    SELECT graph_id, run, role, num_nodes AS nodes, nullif(num_function_nodes, 0) AS in_functions FROM graphs
    ORDER BY role <> 'written', num_nodes + num_function_nodes DESC, graph_id"""
_OPS = "SELECT op, count(*) AS nodes FROM graph_nodes WHERE graph_id = {graph_id} GROUP BY op ORDER BY nodes DESC, op"
_SIGNATURES = """
    SELECT DISTINCT signature, direction, key, dtype, shape FROM graph_signatures
    WHERE graph_id = {graph_id} AND NOT starts_with(signature, '__') ORDER BY ALL"""
_PARAMETERS = """
    SELECT name, kind, dtype, shape, size_bytes FROM graph_parameters
    WHERE graph_id = {graph_id} AND num_elements > 1 ORDER BY kind DESC, size_bytes DESC, name"""
_CHECKPOINTS = """
    SELECT c.run, parse_filename(path) AS checkpoint, c.num_tensors AS tensors, parameters,
           weight_bytes AS weights_bytes, nullif(slot_bytes, 0) AS optimiser_slots_bytes, size_bytes AS on_disk_bytes
    FROM checkpoints c LEFT JOIN (FROM tensor_scopes WHERE depth = 0) USING (checkpoint_id)
    ORDER BY c.run, c.step DESC, path"""
_LATEST = "SELECT checkpoint_id, parse_filename(path) FROM checkpoints ORDER BY run, step DESC, path LIMIT 1"
_TENSORS = """
    SELECT label AS tensor, role, dtype, shape, size_bytes FROM tensors
    WHERE checkpoint_id = {checkpoint_id} ORDER BY role <> 'weight', size_bytes DESC, label"""
_NO_MODEL = (
    "There is no graph or checkpoint. Log a graph with tf.summary.graph, or name a SavedModel or a checkpoint as well."
)


def values_are_read(db: Database) -> bool:
    """Whether there are checkpoints, and few enough to go through."""
    return 0 < _stored_bytes(db) <= _MAX_SCAN_BYTES


def section(db: Database) -> list[Block]:
    return [*_graphs(db), *_checkpoints(db)] or [_NO_MODEL]


def _stored_bytes(db: Database) -> int:
    return int(db.sql("SELECT sum(size_bytes) FROM checkpoints").fetchall()[0][0] or 0)


def _graphs(db: Database) -> Iterator[Block]:
    for graph_id, *_ in db.sql(f"{_GRAPHS} LIMIT 1").fetchall():
        yield from table(db, "Graphs", _GRAPHS, limit=5)
        yield from table(db, f"Signatures of graph {graph_id}", _SIGNATURES, graph_id=graph_id)
        yield from table(db, f"Largest parameters of graph {graph_id}", _PARAMETERS, limit=8, graph_id=graph_id)
        yield from table(db, f"Commonest op types of graph {graph_id}", _OPS, limit=8, graph_id=graph_id)


def _checkpoints(db: Database) -> Iterator[Block]:
    for checkpoint_id, name in db.sql(_LATEST).fetchall():
        yield from table(db, "Checkpoints", _CHECKPOINTS)
        yield from table(db, f"Largest tensors of {name}", _TENSORS, limit=8, checkpoint_id=checkpoint_id)
        if values_are_read(db):
            yield drawn(tensors.tensors, db, None, "l2_norm", None)
        else:
            yield f"The {size(_stored_bytes(db))} of values were not looked at. `tfstats check` finds NaNs in them."
