-- uses: breakdown, formulas, host_time, launches, profiles, programs, stated, steps, threads

-- What each instruction of a program is for, where that is more than computing.
CREATE VIEW _instruction_reasons AS
WITH undonated AS (
    -- A donated argument would be changed in place. Any other is copied to the memory of the result first.
    SELECT dst_id AS instruction_id FROM hlo_edges
    WHERE src_id IN (SELECT instruction_id FROM hlo_instructions WHERE opcode = 'parameter' AND role = 'entry')
        AND dst_id IN (SELECT instruction_id FROM hlo_buffers WHERE role = 'output')
),
-- Keras's own layers and its optimizer all have the line that calls `fit`, which tells nothing.
lines AS (
    SELECT program_id, source_file, source_line,
           count(DISTINCT contains(op_name, 'jvp(')) FILTER (shared_is_keras_file(innermost_file)) < 2
               AND (bool_and(contains(op_name, 'jvp(')) OR NOT bool_or(shared_is_keras_loss(op_name))) IS NOT false AS is_own
    FROM hlo_instructions GROUP BY ALL
)
SELECT instruction_id, p.name AS program, p.source_id, if(is_own, source_file, NULL) AS source_file,
       if(is_own, source_line, NULL) AS source_line,
       if(is_own, shared_own_name(source_function), NULL) AS function,
       CASE WHEN family IN ('matmul', 'convolution') THEN 'product'
            WHEN (opcode = 'copy' OR (opcode = 'fusion' AND i.name LIKE 'wrapped_copy%')) AND instruction_id IN (FROM undonated)
                AND num_instructions > 2  -- a program that only copies is JAX's own
            THEN 'donation' ELSE shared_purpose(detail) END AS reason
FROM hlo_instructions i JOIN hlo_programs p USING (program_id) LEFT JOIN lines USING (program_id, source_file, source_line)
WHERE fusion_id IS NULL;

-- The reason and the place of the rows of `nodes` that are ops, kernels or copies. Those that are alike share a row.
CREATE VIEW _op_places AS
WITH launched AS MATERIALIZED (FROM shared_launches WHERE reason IS NOT NULL),
-- JAX's programs run long after their launch, and are known by name. TensorFlow's ops run during theirs.
by_program AS (
    SELECT source_id, program AS bare_name, min(reason) AS reason FROM launched
    WHERE program IS NOT NULL AND (reason = 'evaluation' OR NOT runs_model) GROUP BY ALL
),
by_time AS (
    SELECT n.node_id, l.reason
    FROM (FROM nodes JOIN (SELECT step_id, source_id FROM steps) USING (step_id)
          WHERE kind <> 'runtime' AND source_id IN (SELECT source_id FROM launched WHERE program IS NULL)) n
    ASOF JOIN (FROM launched WHERE program IS NULL) l ON l.source_id = n.source_id AND l.start_ns <= n.start_ns
    WHERE n.start_ns < l.end_ns
),
instructions AS (
    SELECT i.* EXCLUDE (source_id), l.reason AS launched_for FROM _instruction_reasons i
    LEFT JOIN by_program l ON l.source_id = i.source_id AND bare_name = shared_bare_name(program)
),
ran AS (
    SELECT run, name, op, event_type_id, instruction_id, l.reason, list(node_id) AS node_ids
    FROM nodes LEFT JOIN (SELECT node_id, instruction_id FROM op_instructions) USING (node_id) LEFT JOIN by_time l USING (node_id)
    WHERE kind <> 'runtime' AND NOT is_duplicate GROUP BY ALL
)
SELECT run, node_ids, program, function, if(instruction_id IS NULL, s.source_file, i.source_file) AS source_file,
       if(instruction_id IS NULL, s.source_line, i.source_line) AS source_line, name, op,
       CASE WHEN coalesce(launched_for, n.reason) = 'evaluation' THEN 'evaluation'
            WHEN instruction_id IS NOT NULL THEN coalesce(i.reason, launched_for, n.reason)
            WHEN s.product_flops > 0 OR shared_is_product(coalesce(op, ''), name) THEN 'product'
            ELSE coalesce(shared_purpose(coalesce(op, name)), n.reason) END AS reason
FROM ran n LEFT JOIN instructions i USING (instruction_id) LEFT JOIN shared_stated s USING (event_type_id);

-- `_op_places`, with a row for each op.
CREATE VIEW shared_op_places AS SELECT unnest(node_ids) AS node_id, * EXCLUDE (run, node_ids) FROM _op_places;

-- Each place of the ops and of the host's calls, with its rows of `nodes`. `place_id` counts from 1.
CREATE VIEW _wall_places AS
SELECT run, program, function, source_file, source_line, name, op, reason, flatten(list(node_ids)) AS all_node_ids,
       row_number() OVER (ORDER BY min(list_min(node_ids))) AS place_id
FROM (FROM _op_places
      UNION ALL BY NAME SELECT run, function, source_file, source_line, name, list(node_id) AS node_ids FROM shared_places GROUP BY ALL)
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8;

-- The spans that have a claim to the time of a lane. One without a place has the `place_id` 0.
CREATE VIEW _claims AS
WITH placed AS NOT MATERIALIZED (SELECT unnest(all_node_ids) AS node_id, place_id FROM _wall_places),
-- An op's own reason counts only where it computes. Elsewhere, places that differ in nothing else are one.
twins AS (
    SELECT unnest(list(place_id)) AS place_id, min(place_id) AS first_twin FROM _wall_places
    GROUP BY run, program, function, source_file, source_line, name, op HAVING count(*) > 1
)
SELECT lane, start_ns, end_ns, coalesce(if(cause = 'compute', NULL, first_twin), place_id, 0) AS place_id, NULL AS reason
FROM shared_spans JOIN shared_lanes l USING (timeline, cause) LEFT JOIN placed USING (node_id) LEFT JOIN twins USING (place_id)
WHERE NOT (l.is_profile AND cause IN ('input', 'compile'))
UNION ALL
SELECT lane, start_ns, end_ns, coalesce(place_id, 0),
       if(cause = 'host' OR reason IN ('eager', 'evaluation', 'checkpoint'), nullif(reason, 'wait'), NULL)
FROM shared_loop_states LEFT JOIN (FROM placed WHERE node_id IN (SELECT node_id FROM shared_places)) ON node_id = call_id
JOIN (FROM shared_lanes WHERE is_profile AND cause IN ('host', 'input', 'compile')) USING (source_id)
UNION ALL
-- A device that seems to wait for the host while another one works is waiting for that one.
SELECT l.lane, start_ns, end_ns, 0, 'idle'
FROM shared_stretches s JOIN (FROM shared_lanes WHERE cause = 'host') l USING (task)
WHERE s.cause = 'compute' AND s.is_main AND s.timeline <> l.timeline;

-- The `ns` that the claims of each `place_id` and `reason` get of each `lane` and `step_id`. Claims that hold at once share
-- the instant. Those with the reason `idle` leave none of it to the others. What nothing claims has neither
-- a place nor a reason.
CREATE VIEW _shares AS FROM rows_that_python_computes(shared_cuts, _claims);

-- Where the wall clock went: every instant of every step has a cause, and a place in the user's code where the files tell
-- one. Ops that run at once share the instant, so the rows of a step and device add up to its time. In a profile, a step
-- runs from the end of the one before it, and a profile without steps counts as one.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @cause: As in `step_breakdown`.
-- @reason: A finer cause. Of `compute`: `product` (or convolution), `evaluation`, `eager`, `donation`, `host_callback` or `op`. Of a wait: `loader`, `checkpoint`, `evaluation`, `gc`, `eager`, `nnx`, `callback`, `sync`, `device_put`, `dispatch`, `idle` (another device works) or `python`; otherwise the cause again.
-- @program: XLA's program, for compiled work.
-- @function: The innermost function of the user's own code. A wait for another thread has the function at work there.
-- @source_file: Its file. For the host's work, Python's tracer gives no folder.
-- @source_line: The line of compiled work. For the host's work, that of the function's `def`.
-- @name: The node, kernel or copy. For the host's work, the library's function or the annotation that the user's code is in.
-- @op: The node's op type.
-- @dur_ns: The time.
-- @is_steady: As in `step_breakdown`.
-- @is_main: As in `step_breakdown`.
CREATE VIEW wall_clock AS
SELECT step_id, l.run, step, tag, device, cause,
       CASE WHEN cause = 'compute' THEN coalesce(p.reason, 'op') WHEN s.reason IS NOT NULL THEN s.reason
            WHEN cause = 'host' THEN 'python' WHEN cause = 'input' THEN 'loader' ELSE cause END AS reason,
       program, function, source_file, source_line, name, op, ns AS dur_ns, is_steady, is_main
FROM _shares s JOIN shared_lanes l USING (lane) JOIN shared_steady_steps USING (step_id) LEFT JOIN _wall_places p USING (place_id);
