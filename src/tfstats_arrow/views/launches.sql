-- uses: breakdown, layers, profiles, threads

-- A name's letters and digits. XLA names a program after its function, with other characters replaced.
CREATE MACRO shared_bare_name(name) AS regexp_replace(name, '[^a-zA-Z0-9]', '', 'g');

-- Each time that a profile's loop had the framework run a function or a single op. One between steps is in the step whose
-- wall clock holds it. `program` is the bare name of JAX's program. `reason` is `eager` or `evaluation`, where the launch is part of that.
CREATE VIEW shared_launches AS
WITH outermost AS (
    SELECT run, source_id, thread_id, node_id, step_id, start_ns, end_ns, name, role, max(end_ns) OVER earlier AS reached_ns
    FROM shared_known_events SEMI JOIN shared_loop_threads USING (source_id, thread_id) WHERE role LIKE '%launch'
    WINDOW earlier AS (PARTITION BY source_id ORDER BY start_ns, end_ns DESC, node_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    QUALIFY coalesce(start_ns >= reached_ns, true)
),
windows AS MATERIALIZED (
    SELECT source_id, step_id, from_ns, to_ns, count(*) OVER (PARTITION BY source_id) AS steps FROM shared_profile_windows
    WHERE from_ns < to_ns
),
-- A host that runs ahead launches many steps during the wall clock of one.
stepped AS (
    SELECT l.* REPLACE (if(l.step_id IN (SELECT step_id FROM windows), l.step_id, w.step_id) AS step_id), steps
    FROM outermost l ASOF JOIN windows w ON w.source_id = l.source_id AND from_ns <= start_ns WHERE start_ns < to_ns
),
-- A burst is the launches of one step that follow each other within 2 ms.
placed AS MATERIALIZED (
    SELECT *, 'jit' || shared_bare_name(shared_jitted_function(name)) AS program,
           count_if(coalesce(start_ns - reached_ns > 2e6, true)) OVER (PARTITION BY step_id ORDER BY start_ns) AS burst
    FROM stepped
),
programs AS (
    SELECT source_id, shared_bare_name(p.name) AS program, count(*) FILTER (family IN ('matmul', 'convolution')) > 0 AS has_products,
           bool_or(is_backward(op_name)) AS trains
    FROM hlo_programs p JOIN hlo_instructions USING (program_id) GROUP BY ALL
),
-- A loop whose step is compiled whole also launches a few things: it slices a batch, and splits a key.
op_by_op AS (
    SELECT step_id, burst, true AS is_eager FROM placed LEFT JOIN programs USING (source_id, program) GROUP BY ALL
    HAVING (count(*) >= 15 AND count(DISTINCT name) >= 5)
        OR count_if(role = 'op_launch' OR (program IS NOT NULL AND has_products IS NOT true)) >= 30
),
backward AS MATERIALIZED (
    SELECT source_id, n.start_ns FROM nodes n JOIN shared_profile_steps USING (step_id)
    WHERE name IN (SELECT name FROM (SELECT DISTINCT name FROM nodes WHERE kind <> 'runtime' OFFSET 0) WHERE is_backward(name))
),
-- TensorFlow's ops run during the launch of their function.
functions AS (
    SELECT l.source_id, name, steps, count(*) AS calls, count(DISTINCT step_id) AS in_steps, bool_or(has_products) AS has_products,
           bool_or(if(program IS NULL, b.start_ns < l.end_ns, trains)) AS trains
    FROM (FROM placed LEFT JOIN programs USING (source_id, program) WHERE role = 'function_launch') l
    ASOF LEFT JOIN backward b ON b.source_id = l.source_id AND b.start_ns >= l.start_ns GROUP BY ALL
),
-- An evaluation runs the model forward only, in a loop that trains. It comes now and then, or else its name or its many
-- batches tell it from a forward pass that feeds the step.
evaluations AS (
    SELECT source_id, name, 2 * in_steps <= steps AS is_occasional,
           calls >= 4 * steps OR regexp_matches(name, '(?i)[(_](eval|valid|test)') AS is_frequent
    FROM functions SEMI JOIN backward USING (source_id)
    QUALIFY has_products IS NOT false AND trains IS NOT true AND calls > 1 AND 2 * max(in_steps) OVER (PARTITION BY source_id) > steps
)
SELECT run, source_id, thread_id, step_id, start_ns, end_ns, name, program, burst,
       CASE WHEN is_occasional THEN 'evaluation' WHEN is_eager THEN 'eager' WHEN is_frequent THEN 'evaluation' END AS reason,
       coalesce(has_products, role = 'function_launch') AS runs_model
FROM placed LEFT JOIN op_by_op USING (step_id, burst) LEFT JOIN evaluations USING (source_id, name)
LEFT JOIN programs USING (source_id, program);
