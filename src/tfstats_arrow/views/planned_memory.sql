-- uses: ops, programs

-- A buffer's name: the framework's name for its instruction, or else XLA's. TensorFlow calls every argument of a
-- program `XLA_Args`, which tells nothing.
CREATE MACRO _buffer_name(op_name, name) AS coalesce(nullif(op_name, 'XLA_Args'), name, '(all temporaries)');

-- The buffers that are live at the peak of each of XLA's programs, largest first. Their `held_bytes` add up to its
-- `peak_bytes`. It needs no run: a dump will do.
-- @program_id: The row of `hlo_programs`.
-- @run: The run.
-- @buffer_id: The row of `hlo_buffers`.
-- @instruction_id: The row of `hlo_instructions` that gives it.
-- @name: The framework's name of that instruction, with its scopes, or of the argument; or else XLA's.
-- @scope: The name up to its last `/`.
-- @role: `parameter`, `output`, `constant` or `temporary`.
-- @dtype: Its element type.
-- @shape: Its dimensions.
-- @source_file: The user's file that it came from.
-- @source_line: The line there.
-- @held_bytes: What it holds.
-- @peak_share: Its share of the peak.
CREATE VIEW program_holders AS
WITH holders AS (
    SELECT b.program_id, b.run, buffer_id, instruction_id, _buffer_name(op_name, i.name) AS name, b.role, b.dtype, b.shape,
           source_file, source_line, held_bytes
    FROM hlo_buffers b LEFT JOIN hlo_instructions i USING (instruction_id) WHERE is_live_at_peak AND held_bytes > 0
)
SELECT program_id, run, buffer_id, instruction_id, name, shared_scope(name) AS scope, role, dtype, shape, source_file, source_line,
       held_bytes, held_bytes / sum(held_bytes) OVER (PARTITION BY run, program_id) AS peak_share
FROM holders ORDER BY held_bytes DESC, buffer_id;

-- For each step and device, the program that needs the most memory among those that ran.
CREATE VIEW shared_largest_programs AS
SELECT step_id, n.run, step, tag, device, arg_max(program_id, (peak_bytes, -program_id)) AS program_id,
       max(peak_bytes) AS peak_bytes
FROM nodes n JOIN (
    SELECT node_id, program_id, peak_bytes
    FROM compiled_ops c JOIN hlo_programs p ON p.run = c.run AND p.source_id = c.source_id AND p.label = c.program WHERE peak_bytes > 0
) USING (node_id) GROUP BY ALL;

-- The largest programs of the devices that have no allocation records, or only those of oneDNN's large buffers. Their
-- planned memory stands in for the records.
CREATE VIEW shared_planned_peaks AS
SELECT *, 'XLA program' AS allocator FROM shared_largest_programs
ANTI JOIN (FROM nodes SEMI JOIN (SELECT DISTINCT run FROM compiled_ops) USING (run)
           SEMI JOIN (FROM allocation_records WHERE allocator IS DISTINCT FROM 'mklcpu') USING (node_id)) USING (step_id, device);

-- The buffers of the programs in `shared_planned_peaks`, each with the step's first op that produced it. Arguments and
-- constants have no such op.
CREATE VIEW shared_planned_buffers AS
WITH first_ops AS (
    SELECT step_id, device, instruction_id, min(node_id) AS node_id, arg_min(name, node_id) AS name, arg_min(op, node_id) AS op
    FROM nodes JOIN op_instructions USING (node_id) GROUP BY ALL
)
SELECT step_id, p.run, step, tag, device, allocator, p.program_id, peak_bytes, buffer_id, instruction_id, node_id,
       coalesce(o.name, _buffer_name(op_name, i.name)) AS name, coalesce(o.op, opcode) AS op,
       held_bytes, allocated_position, freed_position, is_live_at_peak
FROM shared_planned_peaks p
JOIN (FROM hlo_buffers WHERE held_bytes > 0) b ON b.program_id = p.program_id
LEFT JOIN hlo_instructions i USING (instruction_id)
LEFT JOIN first_ops o USING (step_id, device, instruction_id);

-- The rows of `memory_curve` that come from XLA's plans.
CREATE VIEW shared_planned_curve AS
WITH changes AS (
    SELECT *, unnest([allocated_position, freed_position]) AS place, unnest([held_bytes, -held_bytes]) AS delta_bytes
    FROM shared_planned_buffers
)
SELECT step_id, run, step, tag, device, allocator, row_number() OVER curve AS position, node_id, delta_bytes,
       (sum(delta_bytes) OVER curve)::BIGINT AS live_bytes, instruction_id
FROM changes WHERE place IS NOT NULL
WINDOW curve AS (PARTITION BY step_id, run, device ORDER BY place, buffer_id ROWS UNBOUNDED PRECEDING);
