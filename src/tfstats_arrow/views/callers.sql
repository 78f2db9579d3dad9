-- This file finds the function that each op ran in. A profile links them by a chain of events:
--     EagerLocalExecute: __inference_train_12 > ... > FunctionRun, or else SessionRun
--     ExecutorState::Process, on any thread and with the same `id` > the op, or the launch of its kernel

-- Each executor's event, with the call from Python that it worked for. A function that was not inlined has executors of
-- its own, and `prefix` is what inlining would have put before the names of their ops.
-- `call_id` is NULL if no such call is known: the profile began after it, or the function is one of tf.data.
CREATE VIEW _executors AS
WITH RECURSIVE events AS MATERIALIZED (
    SELECT node_id, parent_id, source_id, device_id, name,
           name IN ('SessionRun', 'RunGraph') OR starts_with(name, 'EagerLocalExecute: __') AS is_call,
           name IN ('EagerKernelExecute', 'KernelAndDeviceFunc::Run', 'FunctionRun', 'PartitionedCallOp',
                    'ExecutorState::ProcessAsync::Start') AS is_link,
           name = 'ExecutorState::Process' AS is_executor
    FROM nodes JOIN (SELECT step_id, source_id FROM steps SEMI JOIN graphs USING (run)) USING (step_id)
    WHERE kind = 'runtime' AND (is_call OR is_link OR is_executor)
),
numbered AS MATERIALIZED (
    SELECT node_id, source_id, is_executor, hash('id', source_id, int_value) AS execution
    FROM events JOIN node_stats USING (node_id) WHERE key = 'id' AND int_value IS NOT NULL
),
-- Executors are many, so the chain passes over them: an event in one belongs to all those of that `id`.
links AS MATERIALIZED (
    SELECT coalesce(holder.execution, hash(parent_id)) AS from_key, hash(e.node_id) AS to_key,
           coalesce(text_value || '/', '') AS scope
    FROM (FROM events WHERE is_link) e
    LEFT JOIN (FROM numbered WHERE is_executor) holder ON holder.node_id = parent_id
    LEFT JOIN (FROM node_stats WHERE key = 'name') stat ON stat.node_id = e.node_id
    UNION ALL SELECT hash(node_id), execution, '' FROM numbered WHERE NOT is_executor
),
reached AS (
    SELECT hash(node_id) AS from_key, node_id AS call_id, '' AS prefix, 0 AS depth FROM events WHERE is_call
    UNION
    SELECT to_key, call_id, prefix || scope, depth + 1 FROM reached JOIN links USING (from_key)
    WHERE depth < 32  -- ids that repeat can form a cycle
),
called AS (
    FROM (SELECT from_key AS execution, min(call_id) AS call_id, min(prefix) AS prefix FROM reached GROUP BY from_key
          HAVING min(call_id) = max(call_id) AND min(prefix) = max(prefix))
    JOIN (SELECT node_id AS call_id, device_id, nullif(split_part(name, ': ', 2), '') AS function
          FROM events WHERE is_call) USING (call_id)
)
SELECT node_id, source_id, call_id, prefix, device_id, function
FROM (FROM numbered WHERE is_executor) LEFT JOIN called USING (execution);

-- Where the ops of runs with a graph ran. `holder_id` is an executor that holds ops, or a kernel. `caller` is a
-- number for the function, and `site` one for the caller and the `prefix`.
-- A Session has no `function`, so its calls are told apart by the ops that ran in them.
-- A file without executors, such as a trace, has a row for each `step_id` instead, and its caller is 0.
CREATE VIEW shared_call_sites AS
WITH executors AS MATERIALIZED (FROM _executors),
calls AS MATERIALIZED (
    SELECT call_id, run, host, function
    FROM (SELECT DISTINCT call_id, device_id, function FROM executors)
    JOIN (SELECT device_id, step_id, host FROM devices) USING (device_id) JOIN steps USING (step_id)
),
-- An op that only launches kernels seldom has an event on the host, but its call of the driver has.
launches AS (
    SELECT any_value(node_id) FILTER (kind = 'kernel') AS kernel_id,
           any_value(parent_id) FILTER (kind = 'runtime') AS node_id
    FROM nodes JOIN node_stats USING (node_id) JOIN (SELECT step_id, source_id FROM steps) USING (step_id)
    WHERE key = 'correlation_id' AND source_id IN (SELECT DISTINCT source_id FROM executors)
    GROUP BY source_id, int_value HAVING count(*) FILTER (kind = 'kernel') = 1 AND count(*) = 2
),
holders AS MATERIALIZED (
    SELECT node_id AS holder_id, call_id, prefix FROM executors
    UNION ALL SELECT kernel_id, call_id, prefix FROM launches JOIN executors USING (node_id)
),
sessions AS (
    SELECT call_id, bit_xor(DISTINCT hash(name)) AS ops
    FROM nodes JOIN (FROM holders SEMI JOIN (FROM calls WHERE function IS NULL) USING (call_id))
        ON holder_id = if(kind = 'kernel', node_id, parent_id) AND kind <> 'runtime' GROUP BY call_id
),
callers AS (SELECT *, hash(run, host, function, sessions.ops) AS caller FROM calls LEFT JOIN sessions USING (call_id))
SELECT holder_id, NULL::BIGINT AS step_id, hash(caller, prefix) AS site, run, caller, host, function, prefix
FROM holders JOIN callers USING (call_id)
UNION ALL
SELECT NULL, step_id, hash(run), run, 0::UBIGINT, NULL, NULL, '' FROM steps SEMI JOIN graphs USING (run)
WHERE source_id NOT IN (SELECT DISTINCT source_id FROM executors);

-- Some rows of `nodes` with their `site`, from a table like `shared_call_sites`. It is NULL where the call is unknown.
CREATE MACRO shared_with_sites(executed, sites) AS TABLE
SELECT e.*, if(step_id IN (SELECT step_id FROM query_table(sites) WHERE step_id IS NOT NULL), hash(run), s.site) AS site
FROM query_table(executed) e
LEFT JOIN (SELECT holder_id, site FROM query_table(sites)) s ON holder_id = if(kind = 'kernel', node_id, parent_id);
