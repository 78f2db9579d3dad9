"""Finds the values that a run has replaced by going back to an earlier step.

A tag's values are put in order: file by file, by the time of the tag's first value in each, and then as written.
A value goes back if its step is below that of the one before it. So does the first of a file that repeats the last
step of the file before, unless the tag never had another step. It supersedes all earlier values from its step on.

The rule is written twice, and a test holds both against a plain loop. Neither can replace the other. The SQL would make
`db.scalars` six to twelve times as slow in memory. Calling NumPy from a dataset's SQL would either slow every query of
the table, or keep a filter on run and tag from reaching the files.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.rows.arrays import to_arrow
from tfstats_arrow.schema.table import BOOL, Computed

_DOC = (
    "Whether the run later went back to this step or an earlier one, and logged the tag from there. "
    "It is worked out when asked for, so a dataset's Parquet files do not have it."
)
_NEVER = np.iinfo(np.int64).max


def superseded(key: str) -> Computed:
    """Declare the column `is_superseded` for the table whose key is `key`."""
    return Computed("is_superseded", (BOOL, _DOC), partial(_in_sql, key), partial(_in_memory, key))


def _in_sql(key: str, stored: str) -> str:
    """Return the query `stored` with the column added.

    Every window is partitioned by run and tag, so a filter on those still reaches the files.
    """
    in_order = f"PARTITION BY run, tag ORDER BY began_ns NULLS LAST, source_id, {key}"
    return f"""
        SELECT * EXCLUDE (began_ns, has_steps, back_to),
               coalesce(step >= min(back_to) OVER ({in_order} ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING), false)
                   AS is_superseded
        FROM (
            SELECT *, CASE WHEN step < lag(step) OVER logged
                             OR step = lag(step) OVER logged AND source_id <> lag(source_id) OVER logged AND has_steps
                           THEN step END AS back_to
            FROM (
                SELECT *, min(wall_time_ns) OVER (PARTITION BY run, tag, source_id) AS began_ns,
                       min(step) OVER (PARTITION BY run, tag) < max(step) OVER (PARTITION BY run, tag) AS has_steps
                FROM ({stored})
            )
            WINDOW logged AS ({in_order})
        )"""


def _in_memory(key: str, rows: pa.Table) -> pa.Array:
    """Return the column for all of a table's rows, in their order."""
    is_superseded = np.zeros(len(rows), bool)
    if len(rows) and not _only_go_forward(key, rows):
        order, series = _logged_order(key, rows)
        steps, sources = rows["step"].to_numpy()[order], rows["source_id"].to_numpy()[order]
        starts = _starts(series)
        ends = np.append(starts[1:], len(rows))
        has_steps = np.repeat(np.minimum.reduceat(steps, starts) < np.maximum.reduceat(steps, starts), ends - starts)
        goes_back = np.zeros(len(rows), bool)
        goes_back[1:] = (steps[1:] < steps[:-1]) | (
            (steps[1:] == steps[:-1]) & (sources[1:] != sources[:-1]) & has_steps[1:]
        )
        goes_back[starts] = False
        for restarted in np.flatnonzero(np.logical_or.reduceat(goes_back, starts)):
            start, end = starts[restarted], ends[restarted]
            last = start + np.flatnonzero(goes_back[start:end])[-1]
            back_to = np.where(goes_back[start + 1 : last + 1], steps[start + 1 : last + 1], _NEVER)
            is_superseded[order[start:last]] = steps[start:last] >= np.minimum.accumulate(back_to[::-1])[::-1]
    return to_arrow(is_superseded, BOOL)


def _only_go_forward(key: str, rows: pa.Table) -> bool:
    """Return True if each run has one file, in which no step is below the one before. That usual case needs no sort."""
    runs: dict[str | None, int] = {}
    last: dict[int, tuple[int, int]] = {}  # of each source, the id and the step of its last row so far
    for batch in rows.select(["run", "source_id", key, "step"]).to_batches():
        if not len(batch):
            continue
        sources, ids, steps = (column.to_numpy() for column in batch.columns[1:])
        source = int(sources[0])  # a source has one run
        last_id, last_step = last.get(source, (ids[0], steps[0]))
        if runs.setdefault(batch["run"][0].as_py(), source) != source or ids[0] < last_id or steps[0] < last_step:
            return False
        if (sources != source).any() or (ids[1:] < ids[:-1]).any() or (steps[1:] < steps[:-1]).any():
            return False
        last[source] = ids[-1], steps[-1]
    return True


def _logged_order(key: str, rows: pa.Table) -> tuple[Vector, Vector]:
    """Return the row indices sorted by run, tag and order of logging; and for each, a number for its run and tag."""
    names = rows.select(["run", "tag"]).unify_dictionaries()
    runs, tags = (column.combine_chunks() for column in names.columns)
    tag_count = len(tags.dictionary) + 1
    series = (
        (runs.indices.fill_null(-1).to_numpy() + np.int64(1)) * tag_count + tags.indices.fill_null(-1).to_numpy() + 1
    )
    series = series.astype(np.min_scalar_type(series.max()))  # short keys sort in linear time
    ids, sources = rows[key].to_numpy(), rows["source_id"].to_numpy()
    is_as_read = (ids[1:] > ids[:-1]).all() and (sources[1:] >= sources[:-1]).all()
    order = np.argsort(series, kind="stable") if is_as_read else np.lexsort((ids, sources, series))

    series = series[order]
    starts = _starts(series, sources[order])  # of each tag's values in each file
    if len(starts) == len(_starts(series)):
        return order, series
    began = np.minimum.reduceat(rows["wall_time_ns"].fill_null(_NEVER).to_numpy()[order], starts)
    files = np.lexsort((began, series[starts]))
    if (files[1:] < files[:-1]).any():
        parts = np.split(order, starts[1:])
        order = np.concatenate([parts[file] for file in files])
    return order, series


def _starts(*keys: Vector) -> Vector:
    """Return the indices at which a run of equal keys begins."""
    return np.flatnonzero(np.append(True, np.logical_or.reduce([key[1:] != key[:-1] for key in keys])))
