-- uses: layers, planned_memory, programs

-- What could lower the memory of each of XLA's programs, most first. It needs no run: a dump will do. Each figure is an
-- upper bound, as the compiler plans everything anew after a change. The rows overlap, so they do not add up.
-- @program_id: The row of `hlo_programs`.
-- @run: The run.
-- @reason: `donation` (arguments that could give their memory to results), `replication` (arguments repeated on several devices), `attention` (score matrices), `temporary` (the largest other one that is not shaped like a weight), `activations` (what the forward pass keeps for the backward one) or `padding`.
-- @num_arrays: How many arrays it stands for.
-- @name: The largest of them: the argument, or the framework's name of the instruction.
-- @arguments: For arguments, the function's parameters that hold them, largest first.
-- @dtype: The element type of the largest.
-- @shape: Its dimensions, on one device.
-- @num_copies: On how many devices it lies.
-- @function: The user's function that it came from.
-- @source_file: Its file.
-- @source_line: Its line.
-- @saved_bytes: The most that could be saved on a device.
-- @peak_bytes: The program's peak. NULL without buffers; then only arguments and padding have rows.
-- @peak_share: The share of that peak which could be saved.
CREATE VIEW program_savings AS
WITH arguments AS MATERIALIZED (
    SELECT program_id, run, instruction_id, coalesce(nullif(op_name, 'XLA_Args'), name) AS name, dtype, shape, result_bytes,
           is_donated, num_copies
    FROM hlo_instructions WHERE opcode = 'parameter' AND role = 'entry' AND shape IS NOT NULL
),
roots AS (SELECT instruction_id, opcode FROM hlo_instructions WHERE is_root AND role = 'entry'),
results AS (
    SELECT program_id, dtype, shape, count(*) AS results
    FROM (SELECT instruction_id FROM roots WHERE opcode <> 'tuple'
          UNION ALL SELECT src_id FROM hlo_edges WHERE NOT is_control AND dst_id IN (SELECT instruction_id FROM roots WHERE opcode = 'tuple'))
    JOIN hlo_instructions USING (instruction_id) GROUP BY ALL
),
-- A result can take over an argument of its own type and shape. Those that are donated already have the first claim.
donatable AS (
    FROM arguments JOIN results USING (program_id, dtype, shape)
    QUALIFY row_number() OVER (PARTITION BY program_id, dtype, shape ORDER BY is_donated DESC, instruction_id) <= results
        AND NOT is_donated
),
held AS MATERIALIZED (
    SELECT h.*, padding_bytes, op_name, source_function AS function,
           -- A gradient has the dimensions of its weight, which the program takes and returns, in some order.
           len(h.shape) > 0 AND (h.program_id, list_sort(h.shape)) IN (
               SELECT (program_id, list_sort(shape)) FROM arguments SEMI JOIN results USING (program_id, shape)) AS is_like_weight
    FROM program_holders h JOIN (SELECT buffer_id, padding_bytes FROM hlo_buffers) USING (buffer_id)
    LEFT JOIN (SELECT instruction_id, op_name, source_function FROM hlo_instructions) USING (instruction_id) WHERE h.shape IS NOT NULL
),
-- Scores are square in their last two dimensions, and a softmax takes the exponential of as many values.
temporaries AS MATERIALIZED (
    SELECT *, len(shape) >= 3 AND shape[-1] = shape[-2] AND (program_id, list_product(shape)) IN (
                  SELECT (program_id, list_product(shape)) FROM hlo_instructions WHERE opcode IN ('exponential', 'exp2')) AS is_score
    FROM held WHERE role = 'temporary' AND NOT is_like_weight
),
arrays AS (
    SELECT 'donation' AS reason, true AS is_argument, *, result_bytes AS saved_bytes FROM donatable
    UNION ALL BY NAME
    SELECT 'replication' AS reason, true AS is_argument, *, result_bytes - result_bytes // num_copies AS saved_bytes
    FROM arguments WHERE num_copies > 1
    UNION ALL BY NAME
    SELECT 'attention' AS reason, *, held_bytes AS saved_bytes FROM temporaries WHERE is_score
    UNION ALL BY NAME
    SELECT 'temporary' AS reason, *, held_bytes AS saved_bytes FROM temporaries WHERE NOT is_score
    QUALIFY row_number() OVER (PARTITION BY program_id ORDER BY held_bytes DESC, source_line, name) = 1
    UNION ALL BY NAME
    SELECT 'activations' AS reason, *, held_bytes AS saved_bytes FROM temporaries
    WHERE NOT is_score AND contains(op_name, 'jvp(') AND NOT is_backward(op_name)
    UNION ALL BY NAME
    SELECT 'padding' AS reason, *, padding_bytes AS saved_bytes FROM held WHERE padding_bytes > 0 AND len(shape) > 0
    UNION ALL BY NAME
    -- Without buffers, only the arguments and any one result are known to be live together.
    SELECT 'padding' AS reason, program_id, run, instruction_id, coalesce(op_name, name) AS name, dtype, shape, source_file, source_line,
           source_function AS function, padding_bytes AS saved_bytes
    FROM hlo_instructions SEMI JOIN (FROM hlo_programs WHERE peak_bytes IS NULL) USING (program_id)
    WHERE padding_bytes > 0 AND shape IS NOT NULL AND role NOT IN ('fused', 'applied') AND opcode NOT IN ('bitcast', 'get-tuple-element')
        AND (opcode <> 'parameter' OR role = 'entry')
    QUALIFY opcode = 'parameter' OR row_number() OVER (PARTITION BY program_id, opcode = 'parameter' ORDER BY padding_bytes DESC, name) = 1
),
summed AS (
    SELECT program_id, run, reason, count(*) AS num_arrays, sum(saved_bytes)::BIGINT AS saved_bytes,
           list(regexp_extract(name, '^[^\[.]*') ORDER BY saved_bytes DESC, instruction_id) FILTER (is_argument) AS listed,
           first({'name': name, 'dtype': dtype, 'shape': shape, 'num_copies': num_copies, 'function': function,
                  'source_file': source_file, 'source_line': source_line} ORDER BY saved_bytes DESC, source_line, name) AS largest
    FROM arrays WHERE saved_bytes > 0 GROUP BY ALL
)
SELECT program_id, run, reason, num_arrays, largest.name AS name,
       list_filter(listed, lambda argument, place: list_position(listed, argument) = place) AS arguments,
       largest.dtype AS dtype, largest.shape AS shape, largest.num_copies AS num_copies,
       shared_own_name(largest.function) AS function,
       largest.source_file AS source_file, largest.source_line AS source_line, saved_bytes, peak_bytes,
       saved_bytes / nullif(peak_bytes, 0) AS peak_share
FROM summed JOIN (SELECT program_id, peak_bytes FROM hlo_programs) USING (program_id)
ORDER BY saved_bytes DESC, program_id, reason;
