-- Each scalar of each run in one row: where it began, where it ended, and whether it stayed finite.
-- Values that a restart superseded are left out of all but `num_superseded`.
-- @run: The run.
-- @tag: The scalar's name.
-- @num_values: How many values it has.
-- @first_step: Its first step.
-- @last_step: Its last step.
-- @initial_value: Its first value.
-- @final_value: Its last value, which can be NaN or infinite.
-- @min_value: Its least finite value.
-- @max_value: Its greatest finite value.
-- @nan_step: The first step at which it is NaN, if any.
-- @num_superseded: How many more values it had before restarts.
CREATE VIEW scalar_series AS
SELECT run, tag, count(*) FILTER (is_kept) AS num_values,
       min(step) FILTER (is_kept) AS first_step, max(step) FILTER (is_kept) AS last_step,
       arg_min(value, place) FILTER (is_kept) AS initial_value, arg_max(value, place) FILTER (is_kept) AS final_value,
       min(value) FILTER (is_kept AND isfinite(value)) AS min_value,
       max(value) FILTER (is_kept AND isfinite(value)) AS max_value,
       min(step) FILTER (is_kept AND isnan(value)) AS nan_step, count(*) FILTER (NOT is_kept) AS num_superseded
FROM (SELECT *, NOT is_superseded AS is_kept, (step, wall_time_ns, scalar_id) AS place FROM scalars)
GROUP BY run, tag ORDER BY run, tag;

-- Whether a tag names a loss, and not the loss scale of mixed precision or the weight of a loss.
CREATE MACRO shared_is_loss(tag) AS
regexp_matches(tag, '(?i)loss') AND NOT regexp_matches(tag, '(?i)loss[^a-z]?(scal|weight|coef)');

-- Each run's tags, ranked by interest. Losses (class 1) and measures of quality (2) alternate at the top. The rest (3)
-- follow, and counters and schedules (4) come last. Within a class, the tag with the most values leads, which is mostly
-- that of training.
CREATE VIEW shared_ranked_tags AS
WITH classed AS (
    SELECT run, tag, count(*) AS num_values,
           CASE WHEN shared_is_loss(tag) THEN 1
                WHEN regexp_matches(tag, '(?i)accura|perplexity|error|reward|(^|[^a-z])(acc|auc|f1|ppl|mae|r?mse)([^a-z]|$)') THEN 2
                WHEN regexp_matches(tag, '(?i)learning.?rate|(^|[^a-z])(lr|epoch|step)$|^hp_metric$') THEN 4
                ELSE 3 END AS class,
           row_number() OVER (PARTITION BY run, class ORDER BY num_values DESC, length(tag), tag) AS place
    FROM scalars GROUP BY run, tag
)
SELECT run, tag, num_values, class, row_number() OVER (PARTITION BY run ORDER BY greatest(class, 2), place, class) AS rank
FROM classed;
