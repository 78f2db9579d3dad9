-- uses: background, breakdown, host_time, intervals, profiles, steps, wall_clock

-- A node's name without the number that XLA gave its instruction, which any edit to the program changes. TensorFlow's own
-- op types begin with a capital.
CREATE MACRO shared_lasting_name(name, op) AS
CASE WHEN contains(name, '.') AND NOT regexp_matches(coalesce(op, ''), '^_*[A-Z]')
     THEN regexp_replace(name, '(\.\d+|\.clone)+$', '') ELSE name END;

-- One account for each step: `wall_clock` as a mean over the devices that run the model. A cluster's step lasts as long as
-- its slowest task, so only that one counts. `is_op` tells a node's time from the host's, and from a wait that has no node.
CREATE VIEW shared_accounts AS
WITH slowest AS (
    SELECT step_id, device FROM wall_clock GROUP BY step_id, device, is_main
    QUALIFY rank() OVER (PARTITION BY step_id ORDER BY is_main DESC, sum(dur_ns) DESC) = 1
)
SELECT step_id, run, cause, if(reason = 'sync', 'dispatch', reason) AS reason, function, source_file, source_line,
       op IS NOT NULL OR (name IS NOT NULL AND cause NOT IN ('host', 'input', 'compile')) AS is_op,
       name, op, dur_ns / devices AS ns
FROM wall_clock JOIN (SELECT *, count(*) OVER (PARTITION BY step_id) AS devices FROM slowest) USING (step_id, device);

-- Each device of each step, with its name less its host's. Two runs are seldom on one machine, and that alone is no move.
CREATE VIEW shared_device_places AS
SELECT step_id, device, if(starts_with(device, host || '/'), device[length(host) + 2:], device) AS place FROM shared_device_steps;

-- The work that goes on beside the model's ops, in rows like those of `shared_accounts`: the input pipeline, the ops of other
-- devices, compiling, and the user's functions on any thread. It can take the ops' cores, though nothing waits for it.
CREATE VIEW shared_background AS
WITH windows AS (FROM shared_profile_windows WHERE from_ns < to_ns),
piped AS (
    SELECT source_id, n.start_ns, 'loader' AS reason, true AS is_op, name, op, self_ns AS ns
    FROM (FROM nodes SEMI JOIN shared_pipeline_nodes USING (node_id) WHERE kind = 'op') n JOIN shared_profile_steps USING (step_id)
)
SELECT step_id, w.run, 'host' AS cause, reason, function, source_file, source_line, is_op, name, op, ns
FROM (FROM piped UNION ALL BY NAME SELECT *, false AS is_op FROM shared_own_work
      UNION ALL BY NAME SELECT source_id, start_ns, 'compile' AS reason, false AS is_op, end_ns - start_ns AS ns FROM shared_compiling) b
ASOF JOIN windows w ON w.source_id = b.source_id AND from_ns <= b.start_ns WHERE b.start_ns < to_ns AND ns > 0
UNION ALL BY NAME
SELECT * EXCLUDE (step, tag, device, program, dur_ns, is_steady, is_main), true AS is_op, dur_ns AS ns
FROM wall_clock WHERE NOT is_main AND cause = 'compute';

-- The marked steps that are compared, each with its wall clock. `family` is the tag without its digits, which tells training from
-- evaluation. Of hosts that were profiled together, only the slowest counts, as the others wait for it.
CREATE VIEW shared_compared_steps AS
WITH timed AS (
    SELECT run, step_id, series, position, steps, is_counted, shared_tag_family(tag) AS family, coalesce(to_ns - from_ns, dur_ns) AS ns,
           w.step_id IS NOT NULL AS is_profile, coalesce(avg(ns) FILTER (position > 1) OVER (PARTITION BY series), 0) AS mean_ns
    FROM shared_whole_series LEFT JOIN (SELECT step_id, from_ns, to_ns FROM shared_profile_windows) w USING (step_id)
)
SELECT * EXCLUDE (is_profile, mean_ns) FROM timed
QUALIFY NOT is_profile OR series = arg_max(series, (mean_ns, -series)) OVER (PARTITION BY run, family, is_profile);
