-- uses: breakdown, profiles, steps

-- An iterator's name, without the numbers that tell its instances apart. Those of the branches of a zip are kept.
CREATE MACRO _stage_path(name) AS
regexp_replace(regexp_replace(name, '(Zip|Concatenate|DirectedInterleave)\[(\d+)\]', '\1<\2>', 'g'), '\[\d+\]', '[]', 'g');

-- Each request to a tf.data iterator for an element, with its `stage`: the first `node_id` of that path in its file.
CREATE VIEW _stage_calls AS
WITH calls AS MATERIALIZED (
    SELECT node_id, parent_id, run, source_id, name, n.start_ns, n.start_ns + n.dur_ns AS end_ns
    FROM nodes n JOIN (SELECT step_id, source_id FROM shared_profile_steps) USING (step_id)
    WHERE kind = 'runtime' AND starts_with(name, 'Iterator::') AND end_ns IS NOT NULL
),
named AS (
    SELECT run, source_id, name, _stage_path(name) AS path, min(min(node_id)) OVER (PARTITION BY run, source_id, path) AS stage
    FROM calls GROUP BY run, source_id, name
)
FROM calls JOIN named USING (run, source_id, name);

-- The stretches of each `stage` that lie in both of two tables of spans.
CREATE MACRO _in_both(spans, other_spans) AS TABLE
SELECT stage, time_ns AS start_ns, lead(time_ns) OVER so_far AS end_ns
FROM (SELECT stage, unnest([start_ns, end_ns]) AS time_ns, unnest([1, -1]) AS one, 0 AS other FROM query_table(spans)
      UNION ALL
      SELECT stage, unnest([start_ns, end_ns]), 0, unnest([1, -1]) FROM query_table(other_spans))
WINDOW so_far AS (PARTITION BY stage ORDER BY time_ns ROWS UNBOUNDED PRECEDING)
QUALIFY sum(one) OVER so_far > 0 AND sum(other) OVER so_far > 0 AND start_ns < end_ns;

-- The time of each stage's function: `called_ns` in the calls that wait for it, and `function_ns` in which it ran.
-- A parallel stage calls it beside its input, in one event. The arguments are `_stage_calls`, and each stage's `consumer`.
CREATE MACRO _stage_functions(some_calls, some_stages) AS TABLE
WITH events AS MATERIALIZED (
    SELECT n.parent_id, source_id, name, n.dur_ns, int_value AS call_id
    FROM nodes n JOIN (FROM node_stats WHERE key = 'id') USING (node_id) JOIN shared_profile_steps USING (step_id)
    WHERE name = 'ExecutorState::Process' OR starts_with(name, 'InstantiatedCapturedFunction::')
),
asked AS (FROM query_table(some_calls)),
fed AS (SELECT stage, consumer FROM query_table(some_stages)),
callers AS (
    SELECT node_id AS parent_id, stage FROM asked
    UNION ALL
    SELECT DISTINCT a.parent_id, consumer FROM asked a JOIN fed USING (stage) ANTI JOIN asked around ON around.node_id = a.parent_id
)
SELECT stage, sum(dur_ns) AS called_ns, sum(ran_ns) AS function_ns
FROM (FROM events WHERE name <> 'ExecutorState::Process') JOIN callers USING (parent_id)
JOIN (SELECT source_id, call_id, sum(dur_ns) AS ran_ns FROM events WHERE name = 'ExecutorState::Process' GROUP BY ALL)
    USING (source_id, call_id)
GROUP BY stage;

-- The stages of a profile's tf.data pipelines, each after the one that it feeds, and the one that holds the model up.
-- Iterators that differ only in a number, such as the shards of an interleave, are one stage.
-- @run: The run.
-- @iterator: The name of its events, which is its path from the model: `Iterator::Root::Prefetch::Map`.
-- @label: The `name=` that the user gave it, or else TensorFlow's own. NULL in old profiles.
-- @sort: The last part of the path, such as `Map`.
-- @consumer: The `iterator` that it feeds. NULL for the one that the model calls.
-- @depth: How many stages lie between it and the model.
-- @calls: The elements that it was asked for.
-- @total_ns: The time of those calls. A stage that works ahead on other threads, such as a prefetch, only waits in them.
-- @own_ns: The part in which none of its inputs worked for it, on any thread. Its function is included.
-- @waited_ns: The part of the steady steps' `input` in `step_breakdown` that was its own time, while every stage after it waited for it.
-- @parallelism: How many elements it works on at once, where it says.
-- @is_bottleneck: Whether it has the most `waited_ns`, and a fifth of all, while the model waits for 5% of its time. A prefetch never is. If that stage's function mostly queues for a thread, it is the stage whose function holds the threads.
-- @function_ns: The time in which its function ran, summed over threads. NULL without one that has ops.
CREATE VIEW input_stages AS
WITH RECURSIVE calls AS MATERIALIZED (FROM _stage_calls),
nested AS MATERIALIZED (
    SELECT c.node_id, c.parent_id, c.stage, c.start_ns, c.end_ns, around.stage AS around
    FROM calls c LEFT JOIN calls around ON around.node_id = c.parent_id
),
summed AS MATERIALIZED (
    SELECT run, source_id, stage, path, min(name) AS iterator, count(*) AS calls, sum(end_ns - start_ns) AS total_ns,
           total_ns >= 0.9 * (max(end_ns) - min(start_ns)) AS never_rests,
           arg_max(node_id, (end_ns - start_ns, node_id)) AS longest_id
    FROM calls GROUP BY run, source_id, stage, path
),
-- A stage feeds the one that it runs inside. For a stage on another thread, its path shows which it feeds.
stages AS MATERIALIZED (
    SELECT s.*, coalesce(outside.stage, before.stage) AS consumer
    FROM summed s LEFT JOIN (SELECT stage, max(around) AS around FROM nested GROUP BY stage) USING (stage)
    LEFT JOIN summed outside ON outside.stage = around AND length(outside.path) < length(s.path)
    LEFT JOIN summed before ON before.source_id = s.source_id AND before.path = regexp_replace(s.path, '(<\d+>|\[\])?::[^:]*$', '')
),
-- The events in which a parallel stage takes an element from its input, and those in which it hands that on.
elements AS MATERIALIZED (
    SELECT node_id, parent_id, name, int_value AS element
    FROM nodes JOIN (FROM node_stats WHERE key = 'element_id') USING (node_id)
    WHERE regexp_matches(name, '^(ParallelMap|MapAndBatch|ParallelBatch|ParseExample)(Produce|Consume)$')
),
awaited AS (
    SELECT p.node_id AS parent_id, stage AS consumer, min(start_ns) AS from_ns, max(end_ns) AS to_ns
    FROM (FROM elements WHERE name LIKE '%Produce') p JOIN (FROM elements WHERE name LIKE '%Consume') c USING (element)
    JOIN calls ON calls.node_id = c.parent_id GROUP BY ALL
),
-- While a parallel stage is asked for one element, it fetches later ones. Those hold nothing up, unless the input
-- never rests: then no more parallelism would help.
feeding AS MATERIALIZED (
    SELECT stage, s.consumer, around IS NOT NULL AS is_nested,
           if(never_rests, start_ns, greatest(start_ns, from_ns)) AS start_ns,
           if(never_rests, end_ns, least(end_ns, to_ns)) AS end_ns
    FROM nested n JOIN stages s USING (stage) LEFT JOIN awaited a ON a.parent_id = n.parent_id AND a.consumer = s.consumer
),
working AS MATERIALIZED (FROM feeding WHERE start_ns < end_ns),
fed_from_afar AS MATERIALIZED (SELECT consumer AS stage, start_ns, end_ns FROM working WHERE NOT is_nested),
asked_from_afar AS (FROM calls SEMI JOIN fed_from_afar USING (stage)),
fed AS (
    SELECT stage, sum(end_ns - start_ns) AS fed_ns
    FROM (SELECT consumer AS stage, start_ns, end_ns FROM working WHERE is_nested
          UNION ALL FROM _in_both(fed_from_afar, asked_from_afar))
    GROUP BY stage
),
stretches AS MATERIALIZED (
    SELECT run, source_id, step_id, device, cause, start_ns, end_ns FROM shared_stretches
    WHERE is_main AND source_id IN (SELECT source_id FROM stages)
),
-- For each file, the device that waits longest for input.
starved AS MATERIALIZED (
    SELECT run, source_id, device, coalesce(sum(end_ns - start_ns) FILTER (cause = 'input'), 0) AS input_ns,
           sum(end_ns - start_ns) AS wall_ns
    FROM stretches SEMI JOIN (FROM shared_steady_steps WHERE is_steady) USING (step_id) GROUP BY run, source_id, device
    QUALIFY row_number() OVER (PARTITION BY run, source_id ORDER BY input_ns DESC, device) = 1
),
-- The model's waits are followed up the pipeline: a stage holds it up while it works and the one that it feeds does so.
blocking(stage, start_ns, end_ns) AS (
    SELECT -1 - source_id, start_ns, end_ns FROM stretches SEMI JOIN starved USING (source_id, device)
    SEMI JOIN (FROM shared_steady_steps WHERE is_steady) USING (step_id) WHERE cause = 'input'
    UNION ALL (
        WITH wanted AS MATERIALIZED (
            SELECT s.stage, start_ns, end_ns FROM blocking b JOIN stages s ON coalesce(s.consumer, -1 - source_id) = b.stage),
        offered AS (FROM working SEMI JOIN wanted USING (stage))
        FROM _in_both(wanted, offered))
),
blocked AS MATERIALIZED (SELECT stage, sum(end_ns - start_ns) AS blocked_ns FROM blocking GROUP BY stage),
passed_on AS (SELECT consumer AS stage, sum(blocked_ns) AS passed_ns FROM blocked JOIN stages USING (stage) GROUP BY consumer),
levels(stage, depth) AS (
    SELECT stage, 0 FROM stages WHERE consumer IS NULL
    UNION ALL SELECT s.stage, depth + 1 FROM levels l JOIN stages s ON s.consumer = l.stage
),
told AS (
    SELECT node_id AS longest_id, min(text_value) FILTER (key = 'name') AS label,
           max(coalesce(int_value, try_cast(text_value AS BIGINT))) FILTER (key = 'parallelism') AS parallelism
    FROM node_stats WHERE key IN ('name', 'parallelism') AND node_id IN (SELECT longest_id FROM stages) GROUP BY node_id
),
functions AS (FROM _stage_functions(calls, stages)),
pooled AS (
    SELECT s.run, s.path, min(s.iterator) AS iterator, arg_max(label, (s.total_ns, label)) AS label,
           regexp_extract(s.path, '[^:]*$') AS sort, min(c.iterator) AS consumer, max(depth)::BIGINT AS depth,
           sum(s.calls)::BIGINT AS calls, sum(s.total_ns)::BIGINT AS total_ns,
           sum(greatest(s.total_ns - coalesce(fed_ns, 0), 0))::BIGINT AS own_ns,
           sum(greatest(coalesce(blocked_ns, 0) - coalesce(passed_ns, 0), 0))::BIGINT AS waited_ns, max(parallelism) AS parallelism,
           sum(function_ns)::BIGINT AS function_ns, sum(called_ns - function_ns) AS queued_ns,
           -- A generator that feeds no flat map stands for a pipeline on another device.
           sort IN ('Root', 'Model', 'Prefetch') OR (sort = 'Generator' AND s.path NOT LIKE '%FlatMap%') AS only_hands_on
    FROM stages s JOIN levels USING (stage) LEFT JOIN fed USING (stage) LEFT JOIN blocked USING (stage)
    LEFT JOIN passed_on USING (stage) LEFT JOIN told USING (longest_id) LEFT JOIN functions USING (stage)
    LEFT JOIN stages c ON c.stage = s.consumer
    GROUP BY s.run, s.path
),
suspects AS (
    SELECT run, arg_max(path, (waited_ns, path)) AS awaited, max(waited_ns) AS most_waited_ns,
           arg_max_null(if(2 * queued_ns > own_ns, queued_ns, NULL), (waited_ns, path)) AS its_queued_ns,
           arg_max(path, (function_ns, path)) FILTER (function_ns > 0) AS busiest, max(function_ns) AS most_function_ns
    FROM pooled WHERE NOT only_hands_on GROUP BY run
),
blamed AS (
    SELECT run, if(most_function_ns >= its_queued_ns, busiest, awaited) AS path, true AS is_blamed
    FROM suspects JOIN (SELECT run, sum(input_ns) AS input_ns, sum(wall_ns) AS wall_ns FROM starved GROUP BY run) USING (run)
    WHERE most_waited_ns >= 0.2 * input_ns AND input_ns >= 0.05 * wall_ns
)
SELECT run, iterator, label, sort, consumer, depth, calls, total_ns, own_ns, waited_ns, parallelism,
       coalesce(is_blamed, false) AS is_bottleneck, function_ns
FROM pooled LEFT JOIN blamed USING (run, path)
ORDER BY run, path;
