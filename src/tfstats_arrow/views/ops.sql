-- A name up to its last `/`. A regular expression would cost more than all the rest of `ops`.
CREATE MACRO shared_scope(name) AS CASE WHEN name LIKE '_%/%' THEN parse_dirpath(name, 'forward_slash') END;

-- One row for each execution of a graph node, counted once: the view to reach for.
-- Devices work at the same time, so group by `device` before adding up.
-- @node_id: The row of `nodes`: the op's own on the host, or else its first kernel's.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device that did the work.
-- @name: The graph node's name; for a kernel that belongs to no node, the kernel's.
-- @op: The op type that ran. NULL where the trace does not tell.
-- @scope: The name up to its last `/`. NULL at the top level.
-- @parent_id: The row of `nodes` that it ran inside, such as a function call.
-- @start_ns: When the host picked it up, or else when its first kernel began.
-- @host_ns: Its own time on the host, without the body of a call and without `compiled_ops.late_ns`. On a GPU, the time to launch. NULL if the host did not trace it.
-- @device_ns: The time of its kernels. NULL without any.
-- @dur_ns: `device_ns` if there is one, else `host_ns`.
CREATE VIEW ops AS
WITH kernels AS (
    SELECT launch_id, run, step, sum(dur_ns)::BIGINT AS ns, min(device) AS device, min(op) AS op
    FROM nodes
    WHERE launch_id IS NOT NULL AND kind = 'kernel'
    GROUP BY launch_id, run, step  -- so that a filter on the run reaches here
)
SELECT
    n.node_id, n.step_id, n.run, n.step, n.tag,
    coalesce(k.device, n.device) AS device,
    n.name,
    coalesce(n.op, k.op) AS op,
    CASE WHEN n.name IS DISTINCT FROM n.kernel THEN shared_scope(n.name) END AS scope,
    n.parent_id, n.start_ns,
    CASE WHEN n.kind <> 'kernel' THEN n.self_ns - coalesce(late_ns, 0) END AS host_ns,
    CASE WHEN n.kind = 'kernel' THEN n.dur_ns + coalesce(k.ns, 0) ELSE k.ns END AS device_ns,
    CASE WHEN k.launch_id IS NULL THEN coalesce(device_ns, host_ns) ELSE device_ns END AS dur_ns
FROM nodes n
LEFT JOIN kernels k ON k.launch_id = n.node_id AND k.run = n.run AND k.step IS NOT DISTINCT FROM n.step
LEFT JOIN (SELECT node_id, run, late_ns FROM compiled_ops WHERE late_ns > 0) c ON c.node_id = n.node_id AND c.run = n.run
-- Naming `k` keeps this filter after the join. Before it, DuckDB would guess that few nodes pass, and hold them all.
WHERE k.launch_id IS NOT NULL
    OR (NOT n.is_duplicate AND (n.kind IN ('op', 'launch') OR (n.kind = 'kernel' AND n.launch_id IS NULL)));
