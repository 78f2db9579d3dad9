-- uses: background, intervals, profiles, steps, threads

-- The span of wall clock that belongs to each step of a profile. It runs from the end of the step before, so that no
-- time between steps is lost, and none counts twice where steps overlap. The last one takes in a loop over another
-- function that follows it, such as an epoch's evaluation.
CREATE VIEW shared_profile_windows AS
WITH ended AS (
    SELECT step_id, source_id, run, step, tag, is_outside,
           if(started_ns > start_ns, started_ns, start_ns) AS begin_ns,
           if(stopping_ns > begin_ns, greatest(stopping_ns, worked_ns), start_ns + dur_ns - coalesce(trailing_ns, 0)) AS end_ns
    FROM shared_whole_steps SEMI JOIN shared_profile_steps USING (step_id) LEFT JOIN shared_profiler_calls USING (step_id, run)
    WHERE start_ns + dur_ns IS NOT NULL
),
-- JAX writes two events for each launch, so this takes three batches there and six in TensorFlow.
later_loops AS (
    SELECT source_id, step_id, max(e.end_ns) AS looped_ns
    FROM (SELECT source_id, max(step_id) AS step_id, max(begin_ns) AS last_ns, count(*) AS steps
          FROM ended WHERE NOT is_outside GROUP BY source_id) l
    JOIN (SELECT * RENAME (step_id AS in_step) FROM shared_known_events SEMI JOIN shared_loop_threads USING (source_id, thread_id)
          WHERE role = 'function_launch') e USING (source_id)
    GROUP BY source_id, step_id, steps, name HAVING count_if(start_ns >= last_ns) >= 6 AND 2 * count(DISTINCT in_step) <= steps + 1
),
-- Compiled programs run on after their launch.
later_work AS (
    SELECT l.step_id, max(greatest(looped_ns, worked_ns)) AS looped_ns FROM later_loops l
    LEFT JOIN (SELECT source_id, max(start_ns + dur_ns) AS worked_ns
               FROM nodes JOIN (FROM compiled_ops SEMI JOIN later_loops USING (source_id)) USING (node_id) GROUP BY source_id)
        USING (source_id)
    GROUP BY l.step_id
)
SELECT step_id, source_id, run, step, tag, is_outside, coalesce(max(end_ns) OVER earlier, begin_ns) AS from_ns,
       greatest(end_ns, from_ns, looped_ns) AS to_ns
FROM ended LEFT JOIN later_work USING (step_id)
WINDOW earlier AS (PARTITION BY run, source_id, shared_is_dated(begin_ns) ORDER BY step_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING);

-- Each device of each step, with the key of its `timeline`. In a profile, a device has one timeline throughout. In a
-- trace it has one for each step, as the steps are only samples. The timelines of one `task` share a host. The model
-- runs on those that are `is_main`: a host is meant to be idle while its accelerators work, and so is a parameter
-- server. A SparseCore works only when its TPU hands it something.
CREATE VIEW _timelines AS
WITH joined AS (
    SELECT step_id, run, source_id, device, worker, job, begin_ns, span_ns, step, tag, p.step_id IS NOT NULL AS is_profile,
           min(device_step) OVER line AS timeline,
           min(device_step) OVER (PARTITION BY run, source_id, if(is_profile, NULL, step_id), worker) AS task,
           bool_or(has_kernels) OVER line AS is_accelerator, bool_or(has_launches) OVER line AS is_launched_on,
           bool_or(is_host) OVER line AND NOT is_launched_on AS runs_ops, shared_is_assistant(type) AS is_assistant
    FROM shared_device_steps LEFT JOIN (SELECT step_id FROM shared_profile_steps) p USING (step_id)
    WINDOW line AS (PARTITION BY run, source_id, if(p.step_id IS NULL, step_id, NULL), device)
)
SELECT *, is_accelerator OR runs_ops AS is_traced,
       job IS DISTINCT FROM 'ps' AND NOT is_assistant AND (is_accelerator OR (
           runs_ops AND NOT bool_or(is_accelerator OR is_launched_on) OVER (PARTITION BY run, task))) AS is_main
FROM joined;

-- The calls of a GPU's driver that launched a kernel, under that kernel's step and device. In a profile, most ops of
-- a GPU have no other event on the host.
CREATE VIEW _driver_calls AS
WITH ids AS NOT MATERIALIZED (SELECT node_id, int_value AS correlation_id FROM node_stats WHERE key = 'correlation_id'),
kernels AS MATERIALIZED (
    SELECT source_id, correlation_id, run, step_id, device, min(node_id) AS node_id
    FROM ids JOIN (FROM nodes WHERE kind = 'kernel') USING (node_id) JOIN (SELECT step_id, source_id FROM steps) USING (step_id) GROUP BY ALL
),
calls AS (
    SELECT DISTINCT source_id, correlation_id, start_ns, start_ns + dur_ns AS end_ns
    FROM nodes JOIN (FROM ids SEMI JOIN kernels USING (correlation_id)) USING (node_id)
    JOIN (SELECT device_id, source_id FROM devices JOIN steps USING (step_id) WHERE role = 'host') USING (device_id)
    WHERE kind = 'runtime'
)
SELECT run, step_id, device, node_id, start_ns, end_ns FROM kernels JOIN calls USING (source_id, correlation_id);

-- The timelines that have a wall clock.
CREATE VIEW _lines AS
SELECT DISTINCT run, timeline, task, source_id, device, is_traced, is_main, is_accelerator, is_profile FROM _timelines
WHERE is_traced OR is_launched_on;

-- All that happens on each timeline, with its cause and the row of `nodes` that shows it. These spans overlap.
CREATE VIEW shared_spans AS
WITH happenings AS (
    SELECT node_id, run, step_id, device, start_ns, end_ns, activity AS cause, is_kernel FROM shared_activities
    UNION ALL
    SELECT node_id, n.run, step_id, device, start_ns + dur_ns - late_ns, start_ns + dur_ns, 'finishing', false
    FROM nodes n JOIN (FROM compiled_ops WHERE late_ns > 0) USING (node_id)
    UNION ALL
    SELECT node_id, run, step_id, device, start_ns, start_ns + dur_ns, if(kind = 'launch', 'launch', 'transfer'), false FROM nodes
    WHERE NOT is_duplicate AND (kind IN ('copy', 'transfer') OR (kind = 'launch' AND self_ns = dur_ns))
    UNION ALL
    SELECT node_id, run, step_id, device, start_ns, end_ns, 'launch', false FROM _driver_calls
    UNION ALL
    SELECT node_id, run, step_id, device, start_ns, end_ns, 'compile', false FROM shared_compiling
),
-- A wait for input or for the compiler counts for every device of the task, and a SparseCore's work for its TPU too.
reach AS (
    SELECT step_id, p.device, l.timeline, l.is_accelerator, is_shared,
           p.is_assistant AND starts_with(p.device, l.device || ' ') AS assists
    FROM _timelines p JOIN _lines l USING (run, task) CROSS JOIN (VALUES (true), (false)) sharing(is_shared)
    WHERE l.is_traced AND (is_shared OR assists OR l.timeline = p.timeline)
)
-- Until its kernels run, an op of an accelerator is only being launched.
SELECT timeline, node_id, start_ns, end_ns,
       CASE WHEN cause <> 'compute' THEN cause WHEN assists THEN 'assisted'
            WHEN is_accelerator AND NOT is_kernel THEN 'launch' ELSE cause END AS cause
FROM (SELECT *, cause IN ('input', 'compile') AS is_shared FROM happenings WHERE start_ns < end_ns)
JOIN reach USING (step_id, device, is_shared);

-- The part of each timeline that belongs to each step. `line` numbers the timelines that have any, from 0. One with two
-- clocks has two numbers.
CREATE VIEW _windows AS
SELECT *, dense_rank() OVER (ORDER BY timeline, shared_is_dated(from_ns)) - 1 AS line
FROM (SELECT timeline, step_id, from_ns, to_ns FROM _lines JOIN shared_profile_windows USING (run, source_id)
      UNION ALL
      SELECT timeline, step_id, begin_ns, begin_ns + span_ns FROM _timelines WHERE NOT is_profile AND (is_traced OR is_launched_on))
WHERE from_ns < to_ns;

-- `shared_spans`, and the time of which nothing is known.
CREATE VIEW _all_spans AS
FROM (SELECT timeline, start_ns, end_ns, cause FROM shared_spans
      UNION ALL
      SELECT timeline, start_ns, start_ns + dur_ns, 'unknown'
      FROM _lines JOIN lost_stretches USING (source_id, device) WHERE is_accelerator AND dur_ns > 0 AND start_ns IS NOT NULL
      UNION ALL
      SELECT timeline, from_ns, to_ns, 'unknown' FROM _windows JOIN _lines USING (timeline) WHERE NOT is_traced)
JOIN (SELECT DISTINCT timeline, line FROM _windows) USING (timeline);

-- The time of each `timeline`, cut from `start_ns` to `end_ns` wherever its `cause` or its `step_id` changes. A `lane` is all
-- of one timeline that has one cause. Lanes are numbered from 0, and the rows are in order of lane and time.
CREATE VIEW shared_cuts AS FROM rows_that_python_computes(_windows, _all_spans);

CREATE VIEW shared_lanes AS
SELECT lane, cause, run, source_id, task, timeline, device, is_main, is_profile
FROM (SELECT lane, any_value(timeline) AS timeline, any_value(cause) AS cause FROM shared_cuts GROUP BY lane) JOIN _lines USING (timeline);

-- `shared_cuts`, with what each lane is.
CREATE VIEW shared_stretches AS FROM (SELECT lane, step_id, start_ns, end_ns FROM shared_cuts) JOIN shared_lanes USING (lane);

-- Where the wall clock of each step went, on each device: the sum of `wall_clock` for each cause, and quicker to get.
-- In a profile, a step runs from the end of the one before it, and a profile without steps counts as one.
-- A GPU whose kernels were not traced has only `unknown`.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @cause: The first that holds of `compute`, `unknown` (events were lost), `collective`, `input`, `compile`, `transfer`, `launch` (the host is launching one of its ops) and `host` (Python, callbacks, scheduling).
-- @dur_ns: The time of that cause. A cause without any has no row.
-- @step_share: Its share of the step's time.
-- @is_steady: False for a warm-up, and for a step that `counted_steps` leaves out because it compiles.
-- @is_main: Whether the model runs on this device. A host beside its accelerators is meant to be idle, as are a parameter server and a TPU's SparseCore.
CREATE VIEW step_breakdown AS
SELECT step_id, run, step, tag, device, cause, ns AS dur_ns, ns / sum(ns) OVER (PARTITION BY run, step_id, device) AS step_share,
       is_steady, is_main
FROM (SELECT lane, step_id, sum(end_ns - start_ns)::BIGINT AS ns FROM shared_cuts GROUP BY ALL) JOIN shared_lanes USING (lane)
JOIN shared_steady_steps USING (run, step_id)
ORDER BY step_id, device, dur_ns DESC, cause;
