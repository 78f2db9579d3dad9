-- uses: background, breakdown, intervals, profiles

-- The host's events on the threads that drive the model. Other threads mostly wait, for as long as any gap lasts.
-- A step's marker is left out, as it would cover everything, and so is a call that repeats the one around it.
CREATE VIEW _driving_events AS
WITH hosted AS MATERIALIZED (
    SELECT node_id, parent_id, run, step_id, source_id, thread_id, name, n.start_ns, n.start_ns + n.dur_ns AS end_ns,
           coalesce(name IN (n.tag, concat(n.tag, ' ', n.step), concat(n.tag, n.step)), false) AS is_marker
    FROM nodes n JOIN shared_profile_steps USING (run, step_id) SEMI JOIN (FROM devices WHERE role = 'host') USING (device_id)
    ANTI JOIN shared_pipeline_nodes USING (node_id)
    WHERE kind = 'runtime'
),
threads AS (
    SELECT source_id, thread_id, bool_or(is_marker) AS marks FROM hosted
    WHERE is_marker OR name LIKE 'PjitFunction(%' OR name IN ('EagerExecute', 'EagerKernelExecute', 'SessionRun')
    GROUP BY source_id, thread_id QUALIFY marks OR NOT bool_or(marks) OVER (PARTITION BY source_id)
)
SELECT e.run, e.step_id, e.source_id, e.name, e.parent_id, e.start_ns, e.end_ns
FROM (FROM hosted SEMI JOIN threads USING (source_id, thread_id)) e LEFT JOIN hosted around ON around.node_id = e.parent_id
WHERE NOT e.is_marker AND around.name IS DISTINCT FROM e.name;

-- For each run and cause, the name of the events that best explain some rows of `shared_stretches`, which must be of
-- one device. Calls nest, so it is the innermost that fills half of their time, or failing that the one that fills
-- most. The name is NULL if other devices work through half of the time that seems to be the host's.
CREATE MACRO _fillers(some_stretches) AS TABLE
WITH gaps AS MATERIALIZED (
    -- A trace's steps can come from different clocks, so each is searched alone.
    SELECT run, cause, device, source_id, if(p.step_id IS NULL, step_id, -1) AS clock, start_ns, end_ns,
           (sum(end_ns - start_ns) OVER (PARTITION BY run, cause, source_id, clock ORDER BY start_ns))::BIGINT AS so_far_ns
    FROM query_table(some_stretches) LEFT JOIN (SELECT step_id FROM shared_profile_steps) p USING (step_id)
),
suspects AS (
    SELECT run, step_id, 'host' AS cause, NULL AS device, name, parent_id, start_ns, end_ns FROM _driving_events
    UNION ALL
    -- Any kernel in a device's gap is another device's. Those have no name here.
    SELECT run, step_id, 'host', NULL, NULL, NULL, start_ns, start_ns + dur_ns FROM nodes WHERE kind = 'kernel' AND NOT is_duplicate
    UNION ALL
    SELECT run, step_id, 'launch', device, name, NULL, start_ns, end_ns FROM shared_driver_calls
    UNION ALL
    SELECT run, step_id, if(kind = 'launch', 'launch', 'transfer'), device, name, NULL, start_ns, start_ns + dur_ns FROM nodes
    WHERE NOT is_duplicate AND (kind IN ('copy', 'transfer') OR (kind = 'launch' AND self_ns = dur_ns))
    UNION ALL
    SELECT run, step_id, activity, ran_on, coalesce(op, name), NULL, start_ns, end_ns
    FROM shared_work JOIN shared_waiting_ops ON op_or_kernel = coalesce(op, name) WHERE activity <> 'input'
),
placed AS (
    SELECT s.run, s.cause, t.source_id, clock, name, parent_id, s.start_ns, s.end_ns
    FROM suspects s JOIN (SELECT step_id, source_id FROM steps) t USING (step_id)
    JOIN (SELECT DISTINCT run, cause, device, source_id, clock FROM gaps) g
        ON g.run = s.run AND g.cause = s.cause AND g.source_id = t.source_id AND clock IN (-1, step_id)
    WHERE (s.device IS NULL OR s.device = g.device) AND s.start_ns < s.end_ns
),
-- Events of one name can overlap, and each counts from where those before it ended.
apart AS (
    SELECT * REPLACE (greatest(start_ns, max(end_ns) OVER earlier) AS start_ns) FROM placed
    WINDOW earlier AS (PARTITION BY run, cause, source_id, clock, name ORDER BY start_ns
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
),
-- An event fills the gaps' time before its end, less that before its start.
filled AS (
    SELECT e.run, e.cause, name, parent_id, e.end_ns - e.start_ns AS dur_ns,
           coalesce(b.so_far_ns - greatest(b.end_ns - e.end_ns, 0), 0)
               - coalesce(a.so_far_ns - greatest(a.end_ns - e.start_ns, 0), 0) AS ns
    FROM (FROM apart WHERE start_ns < end_ns) e
    ASOF LEFT JOIN gaps a ON a.cause = e.cause AND a.source_id = e.source_id AND a.clock = e.clock AND a.start_ns <= e.start_ns
    ASOF LEFT JOIN gaps b ON b.cause = e.cause AND b.source_id = e.source_id AND b.clock = e.clock AND b.start_ns <= e.end_ns
),
named AS (
    SELECT run, cause, name, arg_max(parent_id, (ns, parent_id)) AS parent_id, sum(ns)::BIGINT AS ns, sum(dur_ns) AS dur_ns
    FROM filled WHERE ns > 0 GROUP BY run, cause, name
)
SELECT run, cause, name, parent_id, ns, ns / total_ns AS share,
       (run, name) IN (SELECT (run, name) FROM nodes SEMI JOIN (FROM node_stats WHERE key = 'tf_function_call') USING (node_id))
           AS is_function
FROM named JOIN (SELECT run, cause, sum(end_ns - start_ns) AS total_ns FROM gaps GROUP BY ALL) USING (run, cause)
WHERE name IS NOT NULL OR (cause = 'host' AND share >= 0.5)
QUALIFY row_number() OVER (
    PARTITION BY run, cause
        ORDER BY name IS NOT NULL, if(cause = 'host' AND share >= 0.5, ns, NULL) NULLS LAST, ns DESC, dur_ns, name) = 1;
