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
       arg_min(value, place) FILTER (is_kept) AS initial_value, arg_max(value, turn) FILTER (is_kept) AS final_value,
       min(value) FILTER (is_kept AND isfinite(value)) AS min_value,
       max(value) FILTER (is_kept AND isfinite(value)) AS max_value,
       min(step) FILTER (is_kept AND isnan(value)) AS nan_step, count(*) FILTER (NOT is_kept) AS num_superseded
FROM (SELECT *, NOT is_superseded AS is_kept, (step, wall_time_ns, scalar_id) AS place,
             (step > 0, wall_time_ns, step, scalar_id) AS turn  -- a counter can start again, and a stray value is mostly at step 0
      FROM scalars)
GROUP BY run, tag ORDER BY run, tag;

-- Whether a tag names a loss, and not the loss scale of mixed precision or the weight of a loss.
CREATE MACRO shared_is_loss(tag) AS
regexp_matches(tag, '(?i)loss') AND NOT regexp_matches(tag, '(?i)loss[^a-z]?(scal|weight|coef)');

-- Whether a tag names the norm of the gradient. Hugging Face's Trainer logs a NaN only there, and 0 for the loss.
CREATE MACRO shared_is_gradient(tag) AS tag ILIKE '%grad%norm%';

-- Whether a tag names the reward of reinforcement learning.
CREATE MACRO shared_is_reward(tag) AS regexp_matches(tag, '(?i)reward|(^|[^a-z])(rew|returns?)([^a-z]|$)');

-- Whether a run or a tag is about data that the model did not train on.
CREATE MACRO shared_is_held_out(name) AS regexp_matches(name, '(?i)(^|[^a-z])(val|valid|validation|eval|evaluation|test|dev)([^a-z]|$)');

-- The nanoseconds in the unit of time that a tag names, or NULL. The shortest names count only at the tag's end.
CREATE MACRO _unit_ns(tag) AS CASE
    WHEN regexp_matches(tag, '(?i)(^|[^a-z]|time)(ms|msecs?|millis[a-z]*)([^a-z]|$)') THEN 1e6
    WHEN regexp_matches(tag, '(?i)([^a-z]|time)([uµ]s[^a-z]*$|usec|micros)') THEN 1e3
    WHEN regexp_matches(tag, '(?i)([^a-z]|time)(ns[^a-z]*$|nsec|nanos)') THEN 1
    WHEN regexp_matches(tag, '(?i)[^a-z]s[^a-z]*$|(^|[^a-z]|time)sec(ond)?s?(per|[^a-z]|$)') THEN 1e9 END;

-- Each run's tags, ranked by interest. Losses (class 1) and measures of quality (2) alternate at the top. The rest (3)
-- follow, and counters and schedules (4) come last. Within a class, the tag with the most values leads, which is mostly
-- that of training.
CREATE VIEW shared_ranked_tags AS
WITH counted AS MATERIALIZED (
    SELECT run, tag, count(*) AS num_values, min(step) < max(step) AS has_steps, max(wall_time_ns) AS ended_ns,
           max(abs(value)) FILTER (isfinite(value)) AS size
    FROM scalars GROUP BY run, tag
),
classes AS (
    SELECT tag, CASE WHEN shared_is_loss(tag) THEN 1
                     WHEN shared_is_reward(tag)
                         OR regexp_matches(tag, '(?i)accura|perplexity|error|(^|[^a-z])(acc|auc|f1|ppl|mae|r?mse)([^a-z]|$)') THEN 2
                     WHEN regexp_matches(tag, '(?i)learning.?rate|(^|[^a-z])(lr|epoch|step)$|^hp_metric$') THEN 4
                     ELSE 3 END AS class
    FROM (SELECT DISTINCT tag FROM counted)
),
classed AS (
    SELECT *, row_number() OVER (PARTITION BY run, class ORDER BY num_values DESC, shared_is_held_out(tag), length(tag), tag) AS place
    FROM counted JOIN classes USING (tag)
)
SELECT run, tag, num_values, has_steps, ended_ns, size, class, place, row_number() OVER (PARTITION BY run ORDER BY greatest(class, 2), place, class) AS rank
FROM classed;

-- The tags that a run is judged by: the `clock` that tells its speed, any step `time` or `rate` that it logs, its `loss`,
-- and its largest `reward`, which is nearest to a whole episode's. They are `among` a list of tags, unless that is NULL,
-- and the clock is `wanted` if the run has it.
CREATE MACRO shared_telling_tags(among, wanted) AS TABLE
WITH stepped AS MATERIALIZED (FROM shared_ranked_tags WHERE has_steps AND coalesce(list_contains(among::VARCHAR[], tag), true))
SELECT run, arg_max(tag, (tag IS NOT DISTINCT FROM wanted::VARCHAR, NOT shared_is_held_out(tag), num_values * if(class = 1, 2, 1), -rank)) AS clock,
       coalesce(list(tag ORDER BY rank) FILTER (class = 1 AND size > 1e4), []) AS large_losses,
       arg_min(tag, (_unit_ns(tag) IS NULL, rank)) FILTER (
           regexp_matches(tag, '(?i)(step|iter(ation)?).?time|(^|[^a-z])(time|sec(ond)?s?|ms).?(per.?|/)step($|[^a-z])')
           AND NOT shared_is_held_out(tag)) AS time, _unit_ns(time) AS unit_ns,
       arg_min(tag, rank) FILTER (regexp_matches(tag, '(?i)steps?.?(per.?|/)s(ec(ond)?)?$') AND NOT shared_is_held_out(tag)) AS rate,
       arg_min(tag, rank) FILTER (class = 1) AS loss, shared_is_held_out(loss) AS is_held_out,
       arg_max(tag, (coalesce(size, 0), -rank)) FILTER (shared_is_reward(tag) AND class <> 1) AS reward,
       min(md5_number_lower(tag), 64) AS hashes
FROM stepped GROUP BY run;

-- How fast each run went, by its log alone. A step is whatever its busiest tag counts, which for Keras is often an epoch.
-- A run has no row if it wrote its values all at once, unless it logged a step time whose tag names the unit.
-- Of several trainings in one run, the latest counts.
-- @run: The run.
-- @tag: The tag whose wall times were used. Failing those, the step time or rate that the run logged.
-- @start_ns: When its first value was logged.
-- @num_steps: The steps that were timed, with those that were done twice.
-- @median_step_ns: The usual time of a step.
-- @mean_step_ns: The mean, with stalls but without restarts.
-- @error_ns: The standard error of that.
-- @total_ns: The time of those steps, and between the jobs of a run that restarted.
-- @restart_ns: The part of that lost to `restarts`.
-- @stall_ns: The part lost in stalls: values that came far later than their neighbours.
-- @slowdown_ns: The part lost by being slower than at the start.
-- @useful_share: The share that is left.
-- @num_stalls: How many stalls there are.
-- @stall_step: The step at which the longest one ends. NULL if that is among the first three values, as when compiling.
-- @period_steps: The steps from one stall to the next, if they come regularly.
-- @slow_step: The first step from which it was at least 20% slower. NULL if it never was for long.
-- @recovered_step: The step from which it was as fast as before again.
-- @before_ns: The usual step before `slow_step`.
-- @after_ns: The usual step from then on, until it recovered.
-- @slowdown_share: `slowdown_ns` as a share of `total_ns`.
-- @stall_share: `stall_ns` as such a share.
CREATE VIEW log_speeds AS FROM rows_that_python_computes;

-- Each time that a run went on in a new job, after a pause or from an earlier step. The steps are those of its busiest tag.
-- @run: The run.
-- @wall_time_ns: When the new job logged its first value.
-- @from_step: The last step before.
-- @to_step: The first step after.
-- @lost_ns: The time lost: `redone_ns` and `paused_ns`.
-- @redone_ns: What the old job spent on the steps from `to_step` on, as far as they are superseded.
-- @paused_ns: The time between the jobs, beyond the usual time from one value to the next.
CREATE VIEW restarts AS FROM rows_that_python_computes;

-- The files of the trainings that came before a run's latest one.
-- @run: The run.
-- @source_id: The file.
CREATE VIEW shared_earlier_trainings AS FROM rows_that_python_computes;
