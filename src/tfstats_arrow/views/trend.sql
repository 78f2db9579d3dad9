-- uses: ops, steps

-- The standard error of each run's median step, estimated from the median absolute deviation of its steps.
CREATE VIEW _run_errors AS
SELECT run, 1.86 * mad(dur_ns::DOUBLE) / sqrt(count(dur_ns)) AS error_ns
FROM counted_steps WHERE is_marked GROUP BY run HAVING count(dur_ns) >= 3;

-- Each node's time in a usual step of each run: the median, or 0 if it is absent from most steps.
CREATE VIEW _run_nodes AS
WITH marked AS (SELECT step_id, count(*) OVER (PARTITION BY run) AS steps FROM shared_counted_steps WHERE NOT is_outside),
summed AS (
    SELECT run, name, any_value(steps) AS steps, sum(dur_ns)::BIGINT AS ns
    FROM ops JOIN marked USING (step_id) WHERE name IS NOT NULL GROUP BY run, name, step_id
)
SELECT run, name, if(2 * count(ns) > any_value(steps), median(ns), 0)::BIGINT AS usual_ns FROM summed GROUP BY run, name;

-- A sample of each run's nodes: the 64 whose names have the lowest hashes. Runs of one model draw the same sample.
CREATE VIEW _run_samples AS
SELECT run, min(md5_number_lower(name), 64) AS hashes
FROM (SELECT DISTINCT run, name FROM ops WHERE name IS NOT NULL) GROUP BY run;

-- The runs of `db.trend()` whose step time departs from that of the runs before them.
-- @run: The run.
-- @verdict: As in `db.trend()`.
-- @previous_run: The last usual run before the change.
-- @before_ns: The usual step before it.
-- @after_ns: The usual step from then on if the change lasts, or else this run's.
-- @change_share: The change, as a share of `before_ns`.
-- @noise_share: How much the runs vary.
-- @name: The node that moved most, if one explains the change.
-- @explained_ns: By how much it moved.
CREATE VIEW run_changes AS FROM rows_that_python_computes;
