-- uses: breakdown, threads

-- A name's letters and digits. XLA names a program after its function, with other characters replaced.
CREATE MACRO shared_bare_name(name) AS regexp_replace(name, '[^a-zA-Z0-9]', '', 'g');

-- Each time that a profile's loop had the framework run a function or a single op, in the step whose wall clock holds
-- it. `program` is the bare name of JAX's program. `reason` is `eager` or `evaluation`, where the launch is part of that.
CREATE VIEW shared_launches AS
WITH outermost AS (
    SELECT run, source_id, thread_id, node_id, start_ns, end_ns, name, role, max(end_ns) OVER earlier AS reached_ns
    FROM shared_host_events SEMI JOIN shared_loop_threads USING (source_id, thread_id) WHERE role LIKE '%launch'
    WINDOW earlier AS (PARTITION BY source_id ORDER BY start_ns, end_ns DESC, node_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    QUALIFY coalesce(start_ns >= reached_ns, true)
),
windows AS MATERIALIZED (
    SELECT source_id, step_id, from_ns, to_ns, count(*) OVER (PARTITION BY source_id) AS steps FROM shared_profile_windows
    WHERE from_ns < to_ns
),
-- A burst is the launches of one step that follow each other within 2 ms.
placed AS MATERIALIZED (
    SELECT l.*, step_id, steps,
           'jit' || shared_bare_name(nullif(regexp_extract(name, '^PjitFunction\((?:jit\()?(.*)\)$', 1), '')) AS program,
           count_if(coalesce(start_ns - reached_ns > 2e6, true)) OVER (PARTITION BY step_id ORDER BY start_ns) AS burst
    FROM outermost l ASOF JOIN windows w ON w.source_id = l.source_id AND from_ns <= start_ns WHERE start_ns < to_ns
),
-- A loop whose step is compiled whole also launches a few things: it slices a batch, and splits a key.
op_by_op AS (SELECT step_id, burst, true AS is_eager FROM placed GROUP BY ALL HAVING count(*) >= 15 AND count(DISTINCT name) >= 5),
programs AS (
    SELECT source_id, shared_bare_name(p.name) AS program, bool_or(family IN ('matmul', 'convolution')) AS has_products,
           bool_or(contains(op_name, 'transpose(')) AS trains
    FROM hlo_programs p JOIN hlo_instructions USING (program_id) GROUP BY ALL
),
-- An evaluation runs the model forward only, and not just once in every step, while another function is in most steps.
evaluations AS (
    SELECT source_id, name, 2 * count(DISTINCT step_id) <= steps AS is_occasional,
           bool_or(trains) OVER whole AND (count(*) >= 2 * steps OR regexp_matches(name, '(?i)eval|valid')) AS is_frequent
    FROM placed LEFT JOIN programs p USING (source_id, program) WHERE role = 'function_launch'
    GROUP BY source_id, name, steps, has_products, trains WINDOW whole AS (PARTITION BY source_id)
    QUALIFY has_products IS NOT false AND trains IS NOT true AND count(*) > 1 AND 2 * max(count(DISTINCT step_id)) OVER whole > steps
)
SELECT run, source_id, thread_id, step_id, node_id, start_ns, end_ns, name, program, burst,
       CASE WHEN is_occasional THEN 'evaluation' WHEN is_eager THEN 'eager' WHEN is_frequent THEN 'evaluation' END AS reason,
       coalesce(has_products, false) AS has_products
FROM placed LEFT JOIN op_by_op USING (step_id, burst) LEFT JOIN evaluations USING (source_id, name)
LEFT JOIN programs USING (source_id, program);
