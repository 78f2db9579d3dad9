"""This module writes the Python that gives a report's reader some rows of a diff."""

from collections.abc import Sequence

from tfstats_arrow.answers.blocks.queries import one_of, python_over
from tfstats_arrow.engine.engine import Record

_MOST_NAMED = 12
_FIGURES = ("base", "new", "delta")


def code_for(rows: Sequence[Record], figures: Sequence[str] = _FIGURES) -> str:
    """Return the Python that picks these rows from the whole diff. A row that only sums up others has no subject."""
    rows = [row for row in rows if row["subject"]]
    keys = [key for key in ("run", "series", "subject", "metric", "name") if rows and all(row[key] for row in rows)]
    conditions = [one_of(key, values) for key in keys if len(values := {row[key] for row in rows}) <= _MOST_NAMED]
    if rows and all(row["verdict"] != "same" for row in rows):
        conditions.append("verdict <> 'same'")
    columns = ", ".join(["verdict", *dict.fromkeys([*keys, "name"]), *figures, "detail"])
    return over_diff(f"SELECT {columns} FROM changes\nWHERE {' AND '.join(conditions) or 'true'}")


def over_diff(query: str) -> str:
    return python_over(query, changes="tfs.diff(baseline, db)")
