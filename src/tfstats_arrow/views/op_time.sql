-- uses: intervals, kernels, ops, totals

-- The statistics of time for each `group_key` of a table like `shared_work`. It has no join, because DuckDB leaves out
-- a window or an aggregate that a query does not ask for, and never a join. So totals alone are quick.
CREATE MACRO _times(intervals) AS TABLE
WITH pieces AS (
    SELECT group_key, is_first, if(is_first, dur_ns, NULL) AS ns, if(is_first, device_ns, NULL) AS device_ns,
           if(is_first, host_ns, NULL) AS host_ns, max(end_ns) OVER earlier AS reached_ns,
           if(end_ns IS NULL, NULL, greatest(end_ns - greatest(start_ns, reached_ns), 0)) AS adds_to_busy_ns,
           if(end_ns IS NULL, NULL, greatest(end_ns, reached_ns) - coalesce(reached_ns, start_ns)) AS adds_to_span_ns
    FROM query_table(intervals)
    WINDOW earlier AS (PARTITION BY group_key, step_id ORDER BY start_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
),
summed AS (
    SELECT group_key, count_if(is_first)::BIGINT AS calls, sum(ns)::BIGINT AS total_ns, quantile_cont(ns, [0.5, 0.95]) AS quantiles,
           sum(adds_to_busy_ns)::BIGINT AS busy_ns, sum(adds_to_span_ns)::BIGINT AS span_ns,
           sum(device_ns)::BIGINT AS device_ns, sum(host_ns)::BIGINT AS host_ns
    FROM pieces GROUP BY group_key
)
SELECT * EXCLUDE (quantiles), quantiles[1]::BIGINT AS median_ns, quantiles[2]::BIGINT AS p95_ns FROM summed;

-- `_times` for `ops`, with each group's share of its device. `grouping_key` is a struct of their columns.
CREATE MACRO _op_times(grouping_key) AS TABLE
WITH op_work AS (
    SELECT grouping_key AS group_key, step_id, start_ns, end_ns, is_first, dur_ns, device_ns, host_ns FROM shared_work
),
timed AS (
    SELECT *, shared_work_ns(total_ns, device_ns, max(device_ns) OVER (PARTITION BY group_key.run, group_key.device)) AS work_ns
    FROM _times(op_work)
)
SELECT unnest(group_key), calls, total_ns,
       work_ns / nullif(sum(work_ns) OVER (PARTITION BY group_key.run, group_key.device), 0) AS device_share,
       median_ns, p95_ns, busy_ns, span_ns, device_ns, host_ns
FROM timed ORDER BY work_ns DESC, total_ns DESC, group_key;

-- Where the time goes, by op type, most work first. A call does not include its body.
-- @run: The run.
-- @device: The device that did the work.
-- @op: The op type. NULL where the trace does not tell.
-- @calls: How often it ran, in all steps.
-- @total_ns: The sum of `ops.dur_ns`.
-- @device_share: Its share of the device's work in the run: of `device_ns` if the device has kernels, else of `total_ns`.
-- @median_ns: The median of one execution.
-- @p95_ns: The 95th percentile, interpolated.
-- @busy_ns: The time in which at least one execution was running. Less than `total_ns` where they overlap.
-- @span_ns: From the first start to the last end in each step, added up over the steps.
-- @device_ns: The sum of `ops.device_ns`: the time of its kernels. NULL without any.
-- @host_ns: The sum of `ops.host_ns`. On an accelerator, that is launching and waiting.
CREATE VIEW time_by_op AS
FROM _op_times({'run': run, 'device': device, 'op': op});

-- Where the time goes, by graph node, most work first. A call does not include its body.
-- @run: The run.
-- @device: The device that did the work.
-- @name: The node's name.
-- @op: The op type that ran.
-- @calls: How often it ran, in all steps.
-- @total_ns: The sum of `ops.dur_ns`.
-- @device_share: Its share of the device's work in the run: of `device_ns` if the device has kernels, else of `total_ns`.
-- @median_ns: The median of one execution.
-- @p95_ns: The 95th percentile, interpolated.
-- @busy_ns: The time in which at least one execution was running. Less than `total_ns` where they overlap.
-- @span_ns: From the first start to the last end in each step, added up over the steps.
-- @device_ns: The sum of `ops.device_ns`: the time of its kernels. NULL without any.
-- @host_ns: The sum of `ops.host_ns`. On an accelerator, that is launching and waiting.
CREATE VIEW time_by_node AS
FROM _op_times({'run': run, 'device': device, 'name': name, 'op': op});

-- Where an accelerator's time goes, by kernel, largest first.
-- Empty unless kernels were traced, which takes CUPTI on the library path.
-- @run: The run.
-- @device: The device that did the work.
-- @kernel: The kernel's name. NULL where the tracer wrote only the node's.
-- @calls: How often it ran, in all steps.
-- @total_ns: The sum of its durations.
-- @device_share: Its share of that sum for the device and run.
-- @median_ns: The median of one execution.
-- @p95_ns: The 95th percentile, interpolated.
-- @busy_ns: The time in which at least one execution was running. Less than `total_ns` where they overlap.
-- @span_ns: From the first start to the last end in each step, added up over the steps.
-- @short_name: The kernel's name without namespaces and most arguments. It tells the run's kernels apart.
CREATE VIEW time_by_kernel AS
WITH kernels AS (
    SELECT {'run': run, 'device': device, 'kernel': kernel} AS group_key, step_id, dur_ns, start_ns, start_ns + dur_ns AS end_ns,
           true AS is_first, dur_ns AS device_ns, NULL::BIGINT AS host_ns
    FROM nodes WHERE kind = 'kernel' AND NOT is_duplicate
),
names AS (SELECT run, kernel FROM nodes WHERE kind = 'kernel')
SELECT group_key.run AS run, group_key.device AS device, group_key.kernel AS kernel, calls, total_ns,
       total_ns / nullif(sum(total_ns) OVER (PARTITION BY group_key.run, group_key.device), 0) AS device_share,
       median_ns, p95_ns, busy_ns, span_ns, short_name
FROM _times(kernels) LEFT JOIN shared_short_names(names) s ON s.run = group_key.run AND s.kernel = group_key.kernel
ORDER BY total_ns DESC, run, device, kernel;

-- Where the time goes, by name scope. A scope includes those inside it: its `total_ns` is its `own_ns` and their totals.
-- @run: The run.
-- @device: The device that did the work.
-- @scope: The scope. NULL for the whole device.
-- @depth: How many parts the scope has; 0 for the whole device.
-- @parent: The scope that holds it. NULL at depths 0 and 1.
-- @own_ns: The time of the nodes that are directly in it.
-- @calls: How often its nodes ran, in all steps.
-- @total_ns: The sum of `ops.dur_ns`.
-- @device_share: Its share of the device's work in the run: of `device_ns` if the device has kernels, else of `total_ns`.
-- @median_ns: The median of one execution.
-- @p95_ns: The 95th percentile, interpolated.
-- @busy_ns: The time in which at least one execution was running. Less than `total_ns` where they overlap.
-- @span_ns: From the first start to the last end in each step, added up over the steps.
-- @device_ns: The sum of `ops.device_ns`: the time of its kernels. NULL without any.
-- @host_ns: The sum of `ops.host_ns`. On an accelerator, that is launching and waiting.
CREATE VIEW time_by_scope AS
WITH leaves AS (SELECT run, device, scope AS leaf, sum(dur_ns) AS ns, string_split(leaf, '/') AS parts FROM ops GROUP BY ALL),
levels AS MATERIALIZED (
    SELECT run, device, leaf, depth, if(depth = coalesce(len(parts), 0), ns, 0) AS own_ns,
           CASE WHEN depth > 0 THEN array_to_string(parts[:depth], '/') END AS scope,
           CASE WHEN depth > 1 THEN array_to_string(parts[:depth - 1], '/') END AS parent,
           (dense_rank() OVER (ORDER BY run, device, scope))::INT AS group_key  -- a short key sorts faster
    FROM (SELECT *, unnest(range(coalesce(len(parts), 0) + 1)) AS depth FROM leaves)
),
scope_work AS (
    SELECT group_key, step_id, start_ns, end_ns, is_first, dur_ns, device_ns, host_ns FROM shared_work w
    JOIN levels l ON l.run = w.run AND l.device IS NOT DISTINCT FROM w.device AND leaf IS NOT DISTINCT FROM w.scope
),
timed AS (
    SELECT *, shared_work_ns(total_ns, device_ns, max(device_ns) OVER (PARTITION BY run, device)) AS work_ns
    FROM (SELECT group_key, run, device, scope, depth, parent, sum(own_ns)::BIGINT AS own_ns FROM levels GROUP BY ALL)
    JOIN _times(scope_work) USING (group_key)
)
SELECT run, device, scope, depth, parent, own_ns, calls, total_ns,
       work_ns / nullif(max(work_ns) OVER (PARTITION BY run, device), 0) AS device_share,
       median_ns, p95_ns, busy_ns, span_ns, device_ns, host_ns
FROM timed ORDER BY work_ns DESC, total_ns DESC, depth, run, device, scope;
