-- uses: hparams, runs, training

-- 1 if more of a measure is better, -1 if less is, and NULL if its name does not tell.
CREATE MACRO _direction(tag) AS CASE
    WHEN shared_is_loss(tag) OR regexp_matches(tag, '(?i)error|perplex|(^|[^a-z])(err|ppl|bp[bc]|mae|mape|r?mse|[wc]er|nll|fid|lpips)([^a-z]|$)') THEN -1
    WHEN shared_is_reward(tag) OR regexp_matches(tag, '(?i)accura|precision|recall|score|bleu|rouge|exact.?match|pearson|spearman')
        OR regexp_matches(tag, '(?i)(^|[^a-z])(acc|top.?[0-9]|au(ro|pr)?c|f1|m?iou|m?ap|r2|dice|psnr|ssim|mcc|ndcg|mrr)([^a-z]|$)')
    THEN 1 END;

-- What each trial reached in each of its measures. Placeholders are no results.
CREATE MACRO _results(measure) AS TABLE
WITH reached AS (
    SELECT run, tag, min((value, step)) FILTER (is_real) AS lowest, max((value, -step)) FILTER (is_real) AS highest,
           arg_min(value, (step, scalar_id)) AS initial_value, arg_max(value, (step > 0, wall_time_ns, step, scalar_id)) AS final_value
    FROM (SELECT *, isfinite(value) AND NOT (value = 0 AND run IN (SELECT run FROM scalars WHERE isnan(value) AND shared_is_gradient(tag))) AS is_real
          FROM scalars ANTI JOIN shared_earlier_trainings USING (run, source_id)
          WHERE NOT is_superseded AND NOT (tag = 'hp_metric' AND value = -1) AND NOT (step = 0 AND value = 0)
              AND coalesce(tag = measure::VARCHAR, true))
    GROUP BY run, tag
)
SELECT *, shared_is_held_out(tag) OR shared_is_held_out(part) AS is_held_out FROM reached JOIN shared_trial_runs USING (run);

-- `trials`, by the measure with this tag: `FROM trials_by('val_acc')`. With `higher_is_better := true` or `false` you say
-- which way it goes.
CREATE MACRO trials_by(measure, higher_is_better := NULL) AS TABLE
WITH results AS MATERIALIZED (FROM _results(measure)),
measures AS (
    SELECT tag, is_held_out, count(DISTINCT trial) AS num_trials,
           coalesce(if(higher_is_better, 1, if(NOT higher_is_better, -1, NULL)), _direction(tag),
                    if(sum(sign(final_value - initial_value)) FILTER (isfinite(final_value - initial_value)) > 0, 1, -1)) AS direction,
           CASE WHEN tag IN (SELECT labels['measure'] FROM sources) THEN 0
                WHEN tag = 'rollout/ep_rew_mean' THEN 1 WHEN is_held_out AND shared_is_loss(tag) THEN 2
                WHEN shared_is_reward(tag) THEN 3 WHEN is_held_out AND _direction(tag) IS NOT NULL THEN 4
                WHEN tag = 'hp_metric' THEN 5 WHEN shared_is_loss(tag) THEN 6 WHEN _direction(tag) IS NOT NULL THEN 7
                WHEN starts_with(tag, 'hparam/') OR measure IS NOT NULL THEN 8 END AS preference
    FROM results GROUP BY tag, is_held_out
),
chosen AS (
    FROM measures WHERE preference IS NOT NULL
    ORDER BY preference > 0 AND 2 * num_trials < max(num_trials) OVER (), preference, NOT is_held_out, num_trials DESC,
             regexp_matches(tag, '_step$|^batch_'), length(tag), tag LIMIT 1
),
-- The executions of one trial are averaged, as Keras Tuner does. If one has no result, the trial has none.
scored AS (
    SELECT trial, tag, direction, if(count(lowest) = count(*), avg(if(direction > 0, highest[1], lowest[1])), NULL) AS best_value,
           avg(final_value) AS final_value,
           arg_min(if(direction > 0, -highest[2], lowest[2]), (if(direction > 0, -highest[1], lowest[1]), run)) AS best_step
    FROM results JOIN chosen USING (tag, is_held_out) GROUP BY trial, tag, direction
),
described AS (
    SELECT trial, arg_max(hparams, (cardinality(hparams), run)) AS hparams,
           arg_max(coalesce(p.median_step_ns, l.median_step_ns), (p.median_step_ns IS NOT NULL, NOT shared_is_held_out(part), l.num_steps, run)) AS step_ns
    FROM shared_trial_runs LEFT JOIN shared_run_hparams USING (run) LEFT JOIN log_speeds l USING (run)
    LEFT JOIN (SELECT run, median_step_ns FROM shared_run_times) p USING (run) GROUP BY trial
)
SELECT trial AS run, tag, best_value, if(best_value IS NULL, NULL, best_step) AS best_step, final_value,
       if(best_value IS NULL, NULL, rank() OVER (ORDER BY direction * best_value DESC NULLS LAST)) AS rank,
       coalesce(hparams, MAP {}) AS hparams, step_ns AS median_step_ns, direction > 0 AS is_higher_better
FROM described LEFT JOIN scored USING (trial) ORDER BY rank, run;

-- Each trial of a sweep, the best first. A trial is one row, however many folders its writer spreads it over. All are held
-- to one measure: `rollout/ep_rew_mean`, or else a validation loss, a reward, another validation measure, `hp_metric`, or a training loss.
-- `trials_by` takes another, and so does a dataset's label `measure`.
-- @run: The trial's folder.
-- @tag: The measure. NULL if this trial never logged it.
-- @best_value: Its best finite value. Placeholders, such as `hp_metric = -1` or a 0 at step 0, do not count.
-- @best_step: The step of that.
-- @final_value: Its last value.
-- @rank: 1 for the best trial.
-- @hparams: Its hyperparameters.
-- @median_step_ns: The time of a step, from its profile or else from its log.
-- @is_higher_better: Which way the measure goes: by its name, or else by where most trials moved it.
CREATE VIEW trials AS FROM trials_by(NULL);
