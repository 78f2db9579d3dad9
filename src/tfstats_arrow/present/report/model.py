"""The section on graphs and checkpoints."""

from tfstats_arrow.database import Database
from tfstats_arrow.present import checkpoints, graphs
from tfstats_arrow.present.charts import tensors
from tfstats_arrow.present.report.blocks import Block, drawn, table

_MAX_SCAN_BYTES = 1 << 32
_NO_MODEL = (
    "There is no graph or checkpoint. Log a graph with tf.summary.graph, or name a SavedModel or a checkpoint as well."
)


def values_are_read(db: Database) -> bool:
    """Whether there are checkpoints, and few enough to go through."""
    return bool(checkpoints.listings(db)) and not checkpoints.unread(db, _MAX_SCAN_BYTES)


def section(db: Database) -> list[Block]:
    blocks = table(db, "Graphs", graphs.GRAPHS, limit=5)
    for graph_id, *_ in db.sql(f"{graphs.GRAPHS} LIMIT 1").fetchall():
        for title in (graphs.SIGNATURES, graphs.PARAMETERS, graphs.OPS):
            blocks += table(db, f"Graph {graph_id}: {title}", graphs.MODEL[title], graph_id=graph_id)
    if listings := checkpoints.listings(db):
        blocks += [block for title, query in listings.items() for block in table(db, title, query)]
        blocks.append(checkpoints.unread(db, _MAX_SCAN_BYTES) or drawn(tensors.tensors, db, None, "l2_norm", None))
    return blocks or [_NO_MODEL]
