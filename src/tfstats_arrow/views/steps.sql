-- uses: intervals, profiles, threads

-- Every marked step, and the whole of a profile that marks none. A step that compiles is not `is_counted`, unless
-- half of its file's steps do: then that is how the program runs.
CREATE VIEW shared_whole_steps AS
SELECT *, NOT coalesce(compiles, false) OR 2 * count(nullif(compiles, false)) OVER file >= count(*) OVER file AS is_counted
FROM (FROM steps QUALIFY NOT is_outside OR bool_and(is_outside) OVER (PARTITION BY run, source_id))
WINDOW file AS (PARTITION BY run, source_id);

-- The rows of `steps` that are in `counted_steps`, for a query that does not need their times.
CREATE VIEW shared_counted_steps AS FROM shared_whole_steps WHERE is_counted;

-- `counted_steps`, and the steps that it leaves out because they compile.
CREATE VIEW shared_timed_steps AS
WITH machines AS (
    SELECT step_id, min(host) AS host, count(DISTINCT (job, replica, task)) FILTER (job IS NOT NULL) AS tasks
    FROM devices GROUP BY step_id
),
-- Only these steps need a look at their nodes. For the others, `steps` has the same length.
cluster_nodes AS (FROM nodes SEMI JOIN (FROM machines WHERE tasks > 1) USING (step_id)),
longest AS (SELECT step_id, max(span_ns) AS span_ns FROM shared_device_steps_of(cluster_nodes) GROUP BY step_id)
SELECT step_id, source_id, run, step, tag, host, NOT is_outside AS is_marked,
       coalesce(start_ns + coalesce(queued_ns, 0), wall_time_ns) AS start_ns,
       coalesce(span_ns, dur_ns - coalesce(queued_ns, 0) - coalesce(trailing_ns, 0)) AS dur_ns, is_counted
FROM shared_whole_steps LEFT JOIN machines USING (step_id) LEFT JOIN longest USING (step_id);

-- The steps that answers are drawn from, each with its time: every marked step, and the whole of a profile that
-- marks none. What lies outside the steps of a profile that has some is left out. So is a step that traces or
-- compiles a function, unless half of its profile's steps do.
-- @step_id: The row of `steps`.
-- @source_id: The row of `sources`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @host: The machine, where the file names it.
-- @is_marked: Whether it is a step of the program. False for the whole of a profile, which has no step time.
-- @start_ns: When it began or, if that is unknown, when it was logged.
-- @dur_ns: Its length. In a cluster, that of the task that took longest, so that clock skew is not in it. Where the host ran ahead, from when the steps before it were done. Background work does not prolong it.
CREATE VIEW counted_steps AS SELECT * EXCLUDE (is_counted) FROM shared_timed_steps WHERE is_counted;

-- A step's tag without its digits.
CREATE MACRO shared_tag_family(tag) AS regexp_replace(coalesce(tag, ''), '\d+', '', 'g');

-- Each step with its `series`: the steps of a run and host whose tags differ only in their digits. That keeps
-- training apart from evaluation. The first is a warm-up if it takes twice as long as the others do.
CREATE MACRO _series_of(some_steps) AS TABLE
SELECT step_id, run, step, tag, host, dur_ns, is_marked, is_counted,
       min(step_id) OVER alike AS series, count(*) OVER alike AS steps,
       row_number() OVER (alike ORDER BY start_ns, step_id) AS position,
       position = 1 AND coalesce(dur_ns > 2 * median(dur_ns) OVER others, false) AS is_warm_up
FROM query_table(some_steps)
WINDOW alike AS (PARTITION BY run, host, is_marked, shared_tag_family(tag)),
       others AS (alike ORDER BY start_ns, step_id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING);

-- The marked steps of `counted_steps`, each with its series.
CREATE VIEW shared_series AS WITH counted AS (FROM shared_timed_steps WHERE is_marked AND is_counted) FROM _series_of(counted);

-- `shared_series`, including the steps that compile.
CREATE VIEW shared_whole_series AS WITH marked AS (FROM shared_timed_steps WHERE is_marked) FROM _series_of(marked);

-- `shared_timed_steps`, with `is_steady` set on each step that is counted and is no warm-up.
CREATE VIEW shared_steady_steps AS
WITH timed AS (FROM shared_timed_steps)
SELECT step_id, run, step, tag, host, dur_ns, position, is_counted AND NOT (is_marked AND is_warm_up) AS is_steady
FROM _series_of(timed);

-- For a profile without steps: when its first work began after the profiler had started, and when the profiler began to
-- stop. Both are NULL unless Python's tracer tells. A device can go on working after that, until `worked_ns`.
CREATE VIEW shared_profiler_calls AS
SELECT step_id, run,
       CASE WHEN bool_or(role IN ('profiler_start', 'profiler_stop')) THEN greatest(
           max(start_ns + dur_ns) FILTER (role = 'profiler_start'), min(start_ns) FILTER (is_work OR role LIKE '%launch'
               OR (role = 'loader' AND name NOT LIKE '$%'))) END AS started_ns,
       min(start_ns) FILTER (role = 'profiler_stop') AS stopping_ns, max(start_ns + dur_ns) FILTER (is_work) AS worked_ns
FROM (SELECT *, kind <> 'runtime' AS is_work FROM nodes SEMI JOIN (FROM shared_whole_steps WHERE is_outside) USING (step_id))
LEFT JOIN shared_roles USING (name) GROUP BY step_id, run;

-- The accelerators of each step in which they work far apart: most of the step passes between one's work and
-- another's. Devices that only take turns, as in a pipeline, leave no such hole.
CREATE VIEW shared_devices_apart AS
FROM shared_device_steps SEMI JOIN shared_whole_steps USING (step_id)
WHERE has_kernels AND span_ns IS NOT NULL AND NOT shared_is_assistant(type)
WINDOW task AS (PARTITION BY step_id, worker)
QUALIFY max(own_end_ns) OVER task - min(own_start_ns) OVER task - sum(own_end_ns - own_start_ns) OVER task > span_ns / 2;
