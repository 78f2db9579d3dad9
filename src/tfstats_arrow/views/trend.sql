-- uses: accounts, ops

-- The steps that a trend counts. The first of a series warms up, and so do those right after it that compile. All their time is
-- divided by `steps`, the number of those of the run's first family, so that an evaluation counts as a cost of training.
CREATE VIEW shared_trend_steps AS
WITH warm AS (
    FROM shared_compared_steps
    QUALIFY position >= coalesce(min(position) FILTER (position > 1 AND is_counted) OVER (PARTITION BY series), steps) AND ns IS NOT NULL
),
told AS (SELECT *, family = arg_min(family, (steps = 1, series)) OVER (PARTITION BY run) AS is_first FROM warm)
SELECT run, step_id, ns, is_first, count_if(is_first) OVER (PARTITION BY run) AS steps FROM told;

-- Each run's mean step, with its standard error. That is estimated from the median absolute deviation, as a stall which
-- comes back in every run is no error.
CREATE VIEW _run_walls AS
SELECT run, (sum(ns) / steps)::BIGINT AS wall_ns, if(steps >= 3, 1.48 * mad(ns::DOUBLE) FILTER (is_first) / sqrt(steps), NULL) AS error_ns
FROM shared_trend_steps GROUP BY run, steps;

-- The account of each run's mean step.
CREATE VIEW shared_run_accounts AS
SELECT run, cause, reason, function, source_file, source_line, is_op, if(is_op, shared_lasting_name(name, op), name) AS name, op,
       sum(ns) / any_value(steps) AS ns
FROM shared_accounts JOIN (SELECT step_id, steps FROM shared_trend_steps) USING (step_id) GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9;

-- A sample of each run's nodes: the 64 whose names have the lowest hashes. Runs of one model draw the same sample. `flops` are
-- those of its largest program, and change with most edits.
CREATE VIEW _run_samples AS
SELECT run, min(md5_number_lower(name), 64) AS hashes, any_value(flops) AS flops
FROM (SELECT DISTINCT run, shared_lasting_name(name, op) AS name FROM (SELECT DISTINCT run, name, op FROM ops))
LEFT JOIN (SELECT run, max(coalesce(flops, single_trip_flops)) AS flops FROM hlo_programs GROUP BY run) USING (run)
WHERE name IS NOT NULL GROUP BY run;

-- The runs of `db.trend()` whose step time departs from that of the runs before them.
-- @run: The run.
-- @verdict: As in `db.trend()`.
-- @previous_run: The last usual run before the change.
-- @before_ns: The usual step before it.
-- @after_ns: The usual step from then on if the change lasts, or else this run's.
-- @change_share: The change, as a share of `before_ns`.
-- @noise_share: How much the runs vary.
-- @name: The line, node or activity that explains the change, if one stands out from its own noise.
-- @explained_ns: By how much it moved.
-- @undone_run: For a slowdown, the first run that was as fast as before it again.
CREATE VIEW run_changes AS FROM rows_that_python_computes;
