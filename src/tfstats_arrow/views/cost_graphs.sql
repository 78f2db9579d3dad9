-- uses: aggregates, graphs, ops

-- Whether each cost graph was measured by the runtime or estimated by Grappler. An estimate has times to compute and to
-- access memory. A measurement comes with a step or has a `_SOURCE` node.
CREATE VIEW shared_cost_origins AS
SELECT cost_graph_id, CASE WHEN count(compute_time_ns) > 0 THEN false
                           WHEN count(step_id) > 0 OR bool_or(name = '_SOURCE') THEN true END AS is_measured
FROM cost_nodes GROUP BY cost_graph_id;

-- Each node of a cost graph: what limits it, and its cost beside the time that it took in its run.
-- @cost_node_id: The row of `cost_nodes`.
-- @cost_graph_id: The cost graph.
-- @step_id: The step that the graph came with, if any.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @name: The node's name.
-- @op: The op type that ran.
-- @bound: `compute` or `memory`, whichever Grappler expects to take longer. NULL without an estimate.
-- @compute_cost_ns: Its cost.
-- @calls: Its rows in `ops`: those of the graph's own step, or without one, of the run.
-- @measured_ns: Their median time.
-- @measured_ratio: That time over the cost.
-- @is_measured: Whether the cost is itself a measurement, which makes the comparison circular. NULL if unclear.
CREATE VIEW cost_times AS
WITH timed AS (SELECT run, step_id, name, op, dur_ns FROM ops o ANTI JOIN shared_calls ON shared_calls.node_id = o.parent_id),
in_step AS (
    SELECT step_id, name, min(op) AS op, count(*) AS calls, median(dur_ns)::BIGINT AS ns
    FROM timed WHERE step_id IN (SELECT step_id FROM cost_nodes) GROUP BY ALL
),
in_run AS (
    SELECT run, name, min(op) AS op, count(*) AS calls, median(dur_ns)::BIGINT AS ns
    FROM timed WHERE run IN (SELECT run FROM cost_nodes WHERE step_id IS NULL) GROUP BY ALL
)
SELECT cost_node_id, cost_graph_id, c.step_id, c.run, step, tag, device, c.name, coalesce(s.op, r.op) AS op,
       CASE WHEN compute_time_ns < memory_time_ns THEN 'memory'
            WHEN compute_time_ns >= memory_time_ns AND compute_time_ns > 0 THEN 'compute' END AS bound,
       compute_cost_ns, coalesce(s.calls, r.calls, 0) AS calls, coalesce(s.ns, r.ns) AS measured_ns,
       measured_ns / nullif(compute_cost_ns, 0) AS measured_ratio, is_measured
FROM cost_nodes c
JOIN shared_cost_origins USING (cost_graph_id)
LEFT JOIN in_step s ON s.step_id = c.step_id AND s.name = c.name
LEFT JOIN in_run r ON r.run = if(c.step_id IS NULL, c.run, NULL) AND r.name = c.name;

-- The totals of each cost graph, for each device.
-- @cost_graph_id: The cost graph.
-- @step_id: The step that it came with, if any.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @num_nodes: Its nodes.
-- @cost_ns: The sum of their costs.
-- @compute_bound_ns: The part of it in compute-bound nodes. NULL without estimates.
-- @memory_bound_ns: The part in memory-bound nodes.
-- @matched_cost_ns: The part in nodes that were seen to run.
-- @measured_ns: The sum of those nodes' median times.
-- @is_measured: Whether the costs are themselves measurements, which makes the comparison circular. NULL if unclear.
CREATE VIEW cost_summary AS
SELECT cost_graph_id, step_id, run, step, tag, device, count(*) AS num_nodes, shared_total(compute_cost_ns) AS cost_ns,
       shared_total(CASE bound WHEN 'compute' THEN compute_cost_ns WHEN 'memory' THEN 0 END) AS compute_bound_ns,
       shared_total(CASE bound WHEN 'memory' THEN compute_cost_ns WHEN 'compute' THEN 0 END) AS memory_bound_ns,
       shared_total(if(measured_ns IS NULL, NULL, compute_cost_ns)) AS matched_cost_ns,
       shared_total(measured_ns) AS measured_ns, is_measured
FROM cost_times WHERE name NOT IN ('_SOURCE', '_SINK') GROUP BY ALL;
