"""Two sets of inputs, side by side."""

import pyarrow as pa

from tfstats_arrow.analysis.changes import Side
from tfstats_arrow.analysis.diff import compare
from tfstats_arrow.api.reading import read
from tfstats_arrow.containers.sources import Inputs
from tfstats_arrow.database import Database


def diff(base: Database | Inputs, new: Database | Inputs) -> pa.Table:
    """Compare two checkpoints, given as databases or as `read` takes them. The largest regression is first."""
    sides = (side if isinstance(side, Database) else read(side) for side in (base, new))
    return compare(*(Side(db.sql, db._opened) for db in sides))
