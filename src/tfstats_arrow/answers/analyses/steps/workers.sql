-- uses: intervals

-- Each worker beside the others of its job: the tasks of a cluster's trace, or the hosts of a run's profiles.
-- Only lengths are compared, each taken on one clock, so skew changes no verdict.
-- @run: The run.
-- @worker: The task, such as `worker:2`, or the host.
-- @num_steps: Its steps.
-- @span_ns: The median time from its first row to its last. Workers that wait for each other have the same.
-- @work_ns: The median time in which it computed or waited for input. Transfers and collectives are left out.
-- @peers_ns: The median `work_ns` of the other workers of its job. NULL without any.
-- @lag_ns: `work_ns` less `peers_ns`.
-- @offset_ns: How much later than the median worker's its steps begin, by its own clock: skew, and any real delay.
-- @is_straggler: Whether the lag is 20% of `peers_ns` and 5% of its span. NULL without peers.
CREATE VIEW worker_times AS
WITH members AS MATERIALIZED (
    SELECT step_id, run, device, job, coalesce(worker, host) AS member, begin_ns, span_ns, has_kernels,
           -- Each host's profile has steps of its own, which share their numbers.
           if(worker IS NULL, step, step_id) AS together
    FROM shared_device_steps WHERE member IS NOT NULL AND NOT is_outside
),
worked AS (
    SELECT step_id, member, start_ns, end_ns FROM shared_activities JOIN members USING (step_id, device)
    WHERE (is_kernel OR NOT has_kernels) AND activity IN ('compute', 'input')
),
in_steps AS (
    SELECT *, begin_ns - min(begin_ns) OVER (PARTITION BY run, together) AS after_ns
    FROM (SELECT step_id, run, member, together, min(job) AS job, min(begin_ns) AS begin_ns, max(span_ns) AS span_ns
          FROM members GROUP BY ALL)
    LEFT JOIN (SELECT step_id, member, sum(added_ns)::BIGINT AS work_ns FROM shared_swept(worked, member, start_ns) GROUP BY ALL)
        USING (step_id, member)
),
usual AS (
    SELECT run, job, member, count(*) AS num_steps, median(span_ns)::BIGINT AS span_ns, median(work_ns)::BIGINT AS work_ns,
           median(offset_ns)::BIGINT AS offset_ns
    FROM (SELECT *, after_ns - median(after_ns) OVER (PARTITION BY run, together) AS offset_ns FROM in_steps) GROUP BY ALL
)
SELECT run, member AS worker, num_steps, span_ns, work_ns,
       (median(work_ns) OVER (
           PARTITION BY run, job ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW))::BIGINT AS peers_ns,
       work_ns - peers_ns AS lag_ns, offset_ns, lag_ns >= greatest(0.2 * peers_ns, 0.05 * span_ns, 1) AS is_straggler
FROM usual ORDER BY lag_ns DESC, run, worker;
