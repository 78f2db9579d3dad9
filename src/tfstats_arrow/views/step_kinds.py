"""This module finds the steps that are alike, so that a question about what they record is asked of only one."""

from collections.abc import Iterator

import pyarrow as pa

from tfstats_arrow.engine.batches import BATCH_NODES, in_batches, packed
from tfstats_arrow.engine.engine import Engine

_HASHED_NODES = 4 * BATCH_NODES  # hashing needs little memory, so its batches are larger
_SAMPLED_NODES = BATCH_NODES // 3  # samples are copied out of their tables, so their batches are smaller
# Steps of one file are alike if they have the same nodes, with the same sorts of facts. Their times may differ.
_KINDS = """
    WITH own AS NOT MATERIALIZED (FROM nodes WHERE {steps}),
    facts AS (
        SELECT node_id, hash('output', slot, dtype, shape) AS fact FROM outputs
        UNION ALL SELECT node_id, hash('input', slot, dtype, shape) FROM inputs
        UNION ALL SELECT node_id, hash('program', program, instruction) FROM compiled_ops
        UNION ALL SELECT node_id, hash(key, int_value, text_value) FROM node_stats
            WHERE key IN ('hlo_op', 'is_eager', 'equation')
        UNION ALL SELECT node_id, 1 FROM allocations
        UNION ALL SELECT DISTINCT node_id, hash('record', allocator) FROM allocation_records),
    hashed AS (
        SELECT step_id, 1 AS nodes,
               if(kind = 'runtime', 0, hash(kind, device, name, op, kernel, is_duplicate, launch_id IS NULL)) AS part
        FROM own
        UNION ALL
        SELECT step_id, 0, hash(name_hash, fact)
        FROM facts JOIN (SELECT node_id, step_id, hash(name) AS name_hash FROM own) USING (node_id))
    SELECT run, min(step_id) AS step_id, count(*) AS num_steps, coalesce(max(nodes), 0) AS num_nodes
    FROM (FROM shared_counted_steps WHERE {steps})
    LEFT JOIN (SELECT step_id, sum(nodes)::BIGINT AS nodes, sum(part) AS kind FROM hashed GROUP BY ALL) USING (step_id)
    GROUP BY run, source_id, kind"""
_SAMPLES = "SELECT run, step_id, num_steps, num_nodes FROM shared_step_kinds ORDER BY run, step_id"


def kinds(db: Engine) -> pa.Table:
    """Return the first of each kind of counted step, with its `num_nodes` and the `num_steps` that it stands for."""
    batches = in_batches(db, most_nodes=_HASHED_NODES, divide_runs=True)
    found = [batch.db.arrow(_KINDS.format(steps=batch.steps)) for batch in batches]
    return pa.concat_tables(found) if found else db.arrow(_KINDS.format(steps="false"))


def samples(db: Engine) -> Iterator[tuple[Engine, dict[int, int]]]:
    """Yield engines with the nodes of one step of each kind, and for each such step the number of steps like it."""
    for batch in packed([(row, row[-1]) for row in db.rows(_SAMPLES)], _SAMPLED_NODES):
        counts = {step_id: steps for _, step_id, steps, _ in batch}
        whole = db.scoped({run for run, *_ in batch})
        sample = whole.scoped(step_ids=counts.keys(), for_page=True)
        # The signs of a framework can lie in any step, or between them.
        given = {**whole.library.given, "shared_frameworks": whole.arrow("FROM shared_frameworks")}
        sample.library = sample.library._replace(given=given)
        yield sample, counts
