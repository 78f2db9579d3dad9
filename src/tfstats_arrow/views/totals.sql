-- uses: ops, profiles

-- The time that a row is ranked by. On a device that has kernels, only those are its work: the host's time for an op
-- there is launching and waiting. `all_device_ns` is the kernels' time on the whole device.
CREATE MACRO shared_work_ns(total_ns, device_ns, all_device_ns) AS if(all_device_ns IS NULL, total_ns, coalesce(device_ns, 0));

-- The time of each node in all steps, largest first. It has no quantiles and no overlaps, so it is much quicker than
-- `time_by_node`, and its rows add up to those of an op type, a scope or a device.
-- @run: The run.
-- @device: The device that did the work.
-- @name: The node's name.
-- @op: The op type that ran.
-- @scope: The name up to its last `/`. NULL at the top level.
-- @calls: How often it ran.
-- @total_ns: The sum of `ops.dur_ns`.
-- @device_ns: The sum of `ops.device_ns`: its kernels. NULL without any.
-- @host_ns: The sum of `ops.host_ns`. On an accelerator, that is launching and waiting.
-- @work_ns: What it is ranked by: on a device that has kernels `device_ns`, or 0; on any other `total_ns`.
CREATE VIEW node_totals AS
SELECT *, shared_work_ns(total_ns, device_ns, max(device_ns) OVER (PARTITION BY run, device)) AS work_ns
FROM (SELECT run, device, name, op, min(scope) AS scope, count(*) AS calls, sum(dur_ns)::BIGINT AS total_ns,
             sum(device_ns)::BIGINT AS device_ns, sum(host_ns)::BIGINT AS host_ns
      FROM ops GROUP BY run, device, name, op)
ORDER BY work_ns DESC, total_ns DESC, run, device, name, op;

-- Where the time goes, by device, largest first. Ops can overlap, so a sum can be more than the steps took.
-- @run: The run.
-- @device: The device.
-- @calls: How many rows of `ops` it has. NULL if it only copied.
-- @total_ns: The sum of their `dur_ns`.
-- @device_ns: The sum of their kernels' time. NULL without kernels.
-- @host_ns: The sum of their time on the host.
-- @work_ns: What it is ranked by: `device_ns` if it has kernels, else `total_ns`.
-- @copy_ns: The time of its copies. NULL without any.
-- @transfer_ns: The time of its transfers from other tasks. NULL without any.
-- @alike: The accelerators of the run that work like it, such as `TPU:0 and 3 alike`; else its own name. They are of one type, have the same top op, and are within 15% of their median `work_ns`.
CREATE VIEW time_by_device AS
WITH times AS (
    SELECT run, device, sum(calls) AS calls, sum(total_ns) AS total_ns, sum(device_ns) AS device_ns,
           sum(host_ns) AS host_ns, sum(work_ns) AS work_ns, arg_max(op, (work_ns, op)) AS top_op
    FROM node_totals GROUP BY ALL
    UNION ALL BY NAME
    SELECT run, device, sum(dur_ns) FILTER (kind = 'copy') AS copy_ns, sum(dur_ns) FILTER (kind = 'transfer') AS transfer_ns
    FROM nodes WHERE kind IN ('copy', 'transfer') AND NOT is_duplicate GROUP BY ALL
),
summed AS (
    SELECT run, device, sum(COLUMNS(* EXCLUDE (run, device, top_op)))::BIGINT AS '\0', min(top_op) AS top_op,
           regexp_extract(device, '(\w+):\d+$', 1) AS type
    FROM times GROUP BY run, device
),
compared AS (
    SELECT *, device_ns > 0 AND abs(work_ns / median(work_ns) OVER (PARTITION BY run, type, top_op) - 1) <= 0.15 AS is_usual
    FROM summed
)
SELECT * EXCLUDE (top_op, type, is_usual),
       if(is_usual AND count(*) OVER peers > 1,
       min(device) OVER peers || ' and ' || count(*) OVER peers - 1 || ' alike', device) AS alike
FROM compared WINDOW peers AS (PARTITION BY run, type, top_op, is_usual) ORDER BY work_ns DESC, run, device;

-- The host events of a profile that are not ops and ran inside none, largest first. Python, the input pipeline and
-- compilation show here, and so do threads that only wait. The steps' own markers are left out.
-- @run: The run.
-- @name: The event's name. Launches, which are named after their kernels, are together as `(launching kernels)`.
-- @calls: How often it took any time of its own.
-- @self_ns: Its time, less that of the events inside it.
CREATE VIEW time_by_host_event AS
SELECT run, if(k.kernel IS NULL, name, '(launching kernels)') AS name,
       count(*) AS calls, sum(self_ns)::BIGINT AS self_ns
FROM nodes n ANTI JOIN (FROM nodes WHERE kind = 'op') holder ON holder.node_id = n.parent_id
LEFT JOIN (SELECT DISTINCT run AS ran_in, kernel FROM nodes WHERE kind = 'kernel') k ON ran_in = run AND k.kernel = name
WHERE kind = 'runtime' AND self_ns > 0 AND n.name IS DISTINCT FROM n.tag
    AND device_id IN (SELECT device_id FROM devices SEMI JOIN shared_profile_steps USING (step_id) WHERE role = 'host')
GROUP BY 1, 2 ORDER BY 4 DESC, 1, 2;
