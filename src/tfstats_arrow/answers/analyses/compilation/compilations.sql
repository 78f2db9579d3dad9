-- uses: background, launches

-- A shape such as `float32[16,20]` as `[16, 20]`. It keeps its element type only if `other` has a different one.
CREATE MACRO _shape_beside(shape, other) AS
replace(if(split_part(shape, '[', 1) = split_part(other, '[', 1), regexp_replace(shape, '^\w+\[', '['), shape), ',', ', ');

-- How two lists like `hlo_programs.parameter_shapes` differ, in words. TensorFlow's names of arguments tell nothing.
CREATE MACRO _change_of_arguments(old, new, names) AS
CASE WHEN len(old) <> len(new) THEN format('the number of arguments, from {} to {}', len(old), len(new))
     WHEN old = new THEN 'nothing in the types or shapes of its arguments'
     ELSE array_to_string([
         format('argument {}{}: {} to {}', n - 1,
                if(regexp_matches(coalesce(names[n], ''), '^(arg_?\d.*|XLA_Args)?$'), '', ' (' || names[n] || ')'),
                _shape_beside(old[n], new[n]), _shape_beside(new[n], old[n]))
         FOR n IN range(1, len(new) + 1) IF old[n] <> new[n]], '; ') END;

-- Each time that JAX or `tf.function` traced or compiled a function. That is no op's time.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded. NULL outside the steps.
-- @tag: The tag that the step was logged under.
-- @name: The function.
-- @start_ns: When its call began.
-- @dur_ns: From then until it was ready to run.
-- @phases: Which of `trace`, `lower` and `compile` it went through. JAX lowers without compiling when its cache on disk has the program.
-- @reason: How its arguments differ from those of the program before it, counted from 0 as XLA does. NULL unless the profile has both programs.
CREATE VIEW compilations AS
WITH compiled AS MATERIALIZED (FROM shared_compiling),
ran AS (
    SELECT c.run, source_id, program AS label, min(start_ns) AS first_ns
    FROM nodes JOIN compiled_ops c USING (node_id) WHERE source_id IN (SELECT source_id FROM compiled) GROUP BY ALL
),
programs AS MATERIALIZED (
    SELECT program_id, run, source_id, name, parameter_shapes AS shapes, parameter_names AS names, first_ns
    FROM hlo_programs LEFT JOIN ran USING (run, source_id, label)
),
-- A compilation's program is the first with its function's name that runs after it, and never ran before.
made AS (
    SELECT node_id, c.run, c.source_id, c.start_ns, p.name, shapes, names
    FROM compiled c JOIN programs p ON p.run = c.run AND p.source_id = c.source_id AND first_ns >= c.start_ns
        AND contains(shared_bare_name(p.name), shared_bare_name(c.name))
    QUALIFY row_number() OVER (PARTITION BY node_id ORDER BY first_ns, program_id) = 1
),
-- It is compared with the newest program of that name that had run. A profile also lists some that ran only before it
-- began.
explained AS (
    SELECT node_id, _change_of_arguments(p.shapes, m.shapes, m.names) AS reason
    FROM made m JOIN programs p ON p.run = m.run AND p.source_id = m.source_id AND p.name = m.name
        AND coalesce(first_ns < m.start_ns, true)
    WINDOW earlier AS (PARTITION BY node_id)
    QUALIFY row_number() OVER (earlier ORDER BY first_ns DESC NULLS LAST) = 1
        AND (first_ns IS NOT NULL OR count(*) OVER earlier = 1)
)
SELECT step_id, run, step, tag, name, c.start_ns, end_ns - c.start_ns AS dur_ns,
       list_filter(['trace', 'lower', 'compile'], lambda phase: list_contains(c.phases, phase)) AS phases, reason
FROM compiled c JOIN steps USING (run, step_id) LEFT JOIN explained USING (node_id)
ORDER BY step_id, c.start_ns;
