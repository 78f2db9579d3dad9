"""Finds the values that a restart has replaced: those whose steps it logged again, and those that its mark discards.

A tag's values are put in order: file by file, by the time of the tag's first value in each, and then as written. They
fall into stretches, which end where the file does or the step falls. docs/training.md has the rule for each stretch.

The rule is SQL, so that a filter on run and tag still reaches a dataset's files. For rows in memory it is given only
three rows of each stretch, which is many times as fast.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.formats.rows.arrays import to_arrow
from tfstats_arrow.schema.table import BOOL, Computed, Table

_DOC = (
    "Whether a restart logged this step again, or its mark discarded it. "
    "It is worked out when asked for, so a dataset's Parquet files do not have it."
)
_NEVER = np.iinfo(np.int64).max
_HELPERS = "began_ns, place, opens, goes_back, starts_over, resumes, stretch, era, last_step, ended_ns, marks"


def superseded(key: str, marks: Table, *, has_values: bool) -> Computed:
    """Declare the column `is_superseded` for the table whose key is `key`."""
    value = "value" if has_values else "NULL::DOUBLE"
    return Computed("is_superseded", (BOOL, _DOC), marks, partial(_in_sql, key, value), partial(_in_memory, key, value))


def _in_sql(key: str, value: str, stored: str, marks: str) -> str:
    return f"""
        SELECT * EXCLUDE (voids), len([span FOR span IN voids IF step BETWEEN span[1] AND span[2]]) > 0 AS is_superseded
        FROM ({_with_voids(key, value, stored, marks)})"""


def _with_voids(key: str, value: str, stored: str, marks: str) -> str:
    """Return the query `stored` with the column `voids`: the ranges of steps that are void in each row's stretch."""
    in_order = f"PARTITION BY run, tag ORDER BY began_ns NULLS LAST, source_id, {key}"
    return f"""
        WITH placed AS (
            SELECT *, row_number() OVER logged AS place,
                   source_id IS DISTINCT FROM lag(source_id) OVER logged OR step < lag(step) OVER logged AS opens,
                   -- None of the old steps follows a stray value, and a second writer overlaps the first in time.
                   opens AND (max(step) OVER earlier > min(step) OVER earlier
                              OR (step > 0 AND NOT isfinite(lag({value}) OVER logged)))
                       AND (source_id = lag(source_id) OVER logged
                            OR (began_ns < max(wall_time_ns) OVER earlier) IS NOT true)
                       AND (step = max(step) OVER earlier OR (lead(source_id) OVER logged = source_id
                                AND lead(step) OVER logged BETWEEN step AND max(step) OVER earlier)) AS goes_back,
                   step <= min(step) OVER earlier AS starts_over,
                   -- At its first step again, a new job begins anew if its value does. Otherwise only the counter did.
                   source_id <> lag(source_id) OVER logged AND (NOT isfinite(lag({value}) OVER logged)
                       OR abs({value} - first_value({value}) OVER logged)
                           < abs({value} - lag({value}) OVER logged)) AS resumes
            FROM (SELECT *, min(wall_time_ns) OVER (PARTITION BY run, tag, source_id) AS began_ns FROM ({stored}))
            WINDOW logged AS ({in_order}), earlier AS (logged ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ),
        numbered AS (
            SELECT *, count(nullif(opens, false)) OVER logged AS stretch,
                   count(CASE WHEN goes_back AND starts_over AND resumes IS NOT true THEN 1 END) OVER logged AS era
            FROM placed WINDOW logged AS ({in_order} ROWS UNBOUNDED PRECEDING)
        ),
        ended AS (
            SELECT *, max(step) OVER own AS last_step, max(wall_time_ns) OVER own AS ended_ns
            FROM numbered WINDOW own AS (PARTITION BY run, tag, stretch)
        )
        SELECT * EXCLUDE ({_HELPERS}, redone), list_concat(
            [[span[2], span[3]] FOR span IN redone IF span[1] > place],
            [[mark[1], {_NEVER}] FOR mark IN marks
                IF ended_ns < mark[2] OR (ended_ns = mark[2] AND source_id <> mark[3])],
            []::BIGINT[][]) AS voids
        FROM (SELECT *, list([place, step, last_step]) FILTER (goes_back AND (resumes OR NOT starts_over))
                            OVER (PARTITION BY run, tag, era) AS redone FROM ended)
        LEFT JOIN (SELECT run, list([step, wall_time_ns, source_id]) AS marks FROM {marks} GROUP BY run) USING (run)"""


def _in_memory(key: str, value: str, rows: pa.Table, marks: pa.Table) -> pa.Array:
    """Return the column for all of a table's rows, in their order."""
    is_superseded = np.zeros(len(rows), bool)
    if len(rows) and (len(marks) or not _only_go_forward(key, rows)):
        order, series = _by_series(key, rows)
        steps, sources = (rows[name].to_numpy()[order] for name in ("step", "source_id"))
        opens = (series[1:] != series[:-1]) | (sources[1:] != sources[:-1]) | (steps[1:] < steps[:-1])
        starts = np.flatnonzero(np.append(True, opens))
        ends = np.append(starts[1:], len(rows))
        if len(marks) or (series[starts[1:]] == series[starts[:-1]]).any():
            for stretch, spans in _voids(value, rows, order, starts, ends, marks):
                start, end = starts[stretch], ends[stretch]
                for low, high in spans:
                    first, last = (
                        np.searchsorted(steps[start:end], low),
                        np.searchsorted(steps[start:end], high, "right"),
                    )
                    is_superseded[order[start + first : start + last]] = True
    return to_arrow(is_superseded, BOOL)


def _voids(
    value: str, rows: pa.Table, order: Vector, starts: Vector, ends: Vector, marks: pa.Table
) -> list[tuple[int, list[list[int]]]]:
    """Return each stretch that has void steps, with their ranges. Its first two rows and its last stand for it."""
    import duckdb  # only now, as most runs never restart

    kept = np.unique(np.concatenate([starts, np.minimum(starts + 1, ends - 1), ends - 1]))
    stretch, times = np.searchsorted(starts, kept, "right") - 1, rows["wall_time_ns"]
    began = np.minimum.reduceat(times.fill_null(_NEVER).to_numpy()[order], starts)[stretch]
    ended = np.maximum.reduceat(times.fill_null(-1).to_numpy()[order], starts)[stretch]
    few = rows.select([name for name in ("run", "tag", "source_id", "step", value) if name in rows.column_names])
    few = few.take(order[kept])
    for name, column in {
        "wall_time_ns": pa.array(np.where(kept == starts[stretch], began, ended), mask=ended < 0),
        "number": to_arrow(kept),
        "own": to_arrow(stretch),
    }.items():
        few = few.append_column(name, column)
    with duckdb.connect() as connection:
        connection.register("few", few.unify_dictionaries().combine_chunks())
        connection.register("given", marks.unify_dictionaries().combine_chunks())
        query = _with_voids("number", value, "FROM few", "given")
        return connection.sql(f"SELECT DISTINCT own, voids FROM ({query}) WHERE len(voids) > 0").fetchall()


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


def _by_series(key: str, rows: pa.Table) -> tuple[Vector, Vector]:
    """Return the row indices sorted by run, tag, source and key; and for each, a number for its run and tag."""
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
    return order, series[order]
