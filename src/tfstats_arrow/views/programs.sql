-- uses: ops

-- The instruction that each op ran, where XLA compiled it and the profile holds its program.
-- `instruction_matches` tells how many were found.
-- @node_id: The row of `ops`.
-- @instruction_id: The row of `hlo_instructions`.
-- @program_id: The row of `hlo_programs`.
-- @run: The run.
CREATE VIEW op_instructions AS
WITH named AS (
    SELECT run, program_id, name, min(instruction_id) AS instruction_id FROM hlo_instructions
    WHERE fusion_id IS NULL AND role <> 'applied' GROUP BY ALL HAVING count(*) = 1
)
SELECT node_id, instruction_id, i.program_id, c.run
FROM compiled_ops c
JOIN hlo_programs p ON p.run = c.run AND p.source_id = c.source_id AND p.label = c.program
JOIN named i ON i.run = c.run AND i.program_id = p.program_id AND i.name = c.instruction;

-- How many of the ops that XLA compiled were joined to their instructions, for each run and device.
-- @run: The run.
-- @device: The device that did the work.
-- @calls: Its rows in `ops` that XLA compiled.
-- @total_ns: Their time.
-- @matched_calls: Those that are in `op_instructions`.
-- @matched_share: Their share of that time.
CREATE VIEW instruction_matches AS
SELECT o.run, device, count(*) AS calls, sum(dur_ns)::BIGINT AS total_ns, count(instruction_id) AS matched_calls,
       coalesce(sum(dur_ns) FILTER (instruction_id IS NOT NULL), 0) / nullif(total_ns, 0) AS matched_share
FROM ops o SEMI JOIN compiled_ops USING (node_id) LEFT JOIN op_instructions USING (node_id)
GROUP BY o.run, device ORDER BY o.run, device;

-- The name of the function that a line is in. Of `Net.apply.<locals>.<lambda>`, that is `apply`.
CREATE MACRO shared_own_name(qualified) AS regexp_extract(regexp_replace(qualified, '(\.<\w+>)+$', ''), '[^.]*$');

-- Whether an instruction runs others, which then have events of their own, unless XLA made one kernel of them all.
CREATE MACRO shared_runs_others(opcode) AS opcode IN ('while', 'conditional', 'call', 'async-start');

-- Whether an op of this name repeats an earlier one, as under `jax.checkpoint`.
CREATE MACRO shared_is_recomputed(name) AS contains(name, 'rematted_computation');

-- The FLOPs and bytes of each op in `op_instructions`. A loop or a call has 0, if what it runs has rows too.
CREATE VIEW shared_compiled_costs AS
WITH callers AS (
    SELECT DISTINCT caller_id AS instruction_id, true AS has_timed_body
    FROM hlo_instructions SEMI JOIN op_instructions USING (instruction_id)
)
SELECT node_id, instruction_id, family, opcode = 'conditional' OR coalesce(has_timed_body, false) AS only_runs_others,
       if(only_runs_others, 0, i.flops) AS flops, if(only_runs_others, 0, i.accessed_bytes) AS accessed_bytes,
       if(only_runs_others, 0, i.product_flops) AS product_flops, if(only_runs_others, 0, i.recomputed_flops) AS recomputed_flops,
       operand_bits
FROM op_instructions JOIN hlo_instructions i USING (instruction_id) LEFT JOIN callers USING (instruction_id);
