"""Compares two databases, subject by subject."""

from typing import get_args

import pyarrow as pa

from tfstats_arrow.analysis.changes import Side, Verdict
from tfstats_arrow.analysis.tensor_changes import tensor_changes
from tfstats_arrow.errors import Error
from tfstats_arrow.schema.table import BOOL, FLOAT, TEXT

# Each gives no rows where the two sides lack what it compares.
SUBJECTS = (tensor_changes,)
SCHEMA = pa.schema(
    [(name, TEXT) for name in ("subject", "name", "metric")]
    + [(name, FLOAT) for name in ("base", "new", "delta", "relative_delta", "max_delta")]
    + [("moved", BOOL), ("reshaped", BOOL), ("verdict", TEXT), ("detail", TEXT)]
)


def compare(base: Side, new: Side) -> pa.Table:
    changes = [change for subject in SUBJECTS for change in subject(base, new)]
    if not changes:
        raise Error("there is nothing to compare: each side needs a checkpoint")
    verdicts = get_args(Verdict)
    changes.sort(key=lambda change: (verdicts.index(change.verdict), -change.weight, change.subject, change.name))
    return pa.Table.from_pylist([vars(change) for change in changes], SCHEMA)
