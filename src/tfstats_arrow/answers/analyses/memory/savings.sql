-- uses: layers, planned_memory, programs

-- What could lower the memory of each of XLA's programs, most first. It needs no run: a dump will do. Each figure is an
-- upper bound, as the compiler plans everything anew after a change. The rows overlap, so they do not add up.
-- @program_id: The row of `hlo_programs`.
-- @run: The run.
-- @reason: `donation` (arguments that could give their memory to results), `replication` (arguments repeated on several devices, with their gradients and new values), `attention` (score matrices), `temporary` (the others of one type and size that hold the most, unless they are shaped like a weight), `activations` (what the forward pass keeps for the backward one) or `padding`.
-- @num_arrays: How many arrays it stands for.
-- @name: The largest of them: the argument, or the framework's name of the instruction.
-- @arguments: For arguments, the function's parameters that hold the larger ones, largest first.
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
WITH RECURSIVE arguments AS MATERIALIZED (
    SELECT program_id, run, instruction_id, coalesce(nullif(op_name, 'XLA_Args'), name) AS name, dtype, shape, result_bytes,
           is_donated, num_copies, op_name IS NOT DISTINCT FROM 'XLA_Args' AS is_tensorflows
    FROM hlo_instructions WHERE opcode = 'parameter' AND role = 'entry' AND shape IS NOT NULL
        -- An argument that stays in the host's memory takes none of the device's.
        AND instruction_id NOT IN (SELECT instruction_id FROM hlo_buffers WHERE memory_space <> 0 AND instruction_id IS NOT NULL)
),
roots AS (SELECT instruction_id, opcode FROM hlo_instructions WHERE is_root AND role = 'entry'),
returned AS MATERIALIZED (
    SELECT program_id, instruction_id, dtype, shape
    FROM (SELECT instruction_id FROM roots WHERE opcode <> 'tuple'
          UNION ALL SELECT src_id FROM hlo_edges WHERE NOT is_control AND dst_id IN (SELECT instruction_id FROM roots WHERE opcode = 'tuple'))
    JOIN hlo_instructions USING (instruction_id)
),
results AS (SELECT program_id, dtype, shape, count(*) AS results FROM returned GROUP BY ALL),
-- A result is an argument's new value if a short chain of arrays of its size leads there. A product ends the chain, as it
-- gives a gradient or an output.
links AS MATERIALIZED (
    SELECT dst_id, src_id, list_product(s.shape) AS elements
    FROM hlo_edges JOIN (FROM hlo_instructions WHERE role = 'entry') s ON s.instruction_id = src_id
    WHERE NOT is_control AND dst_id NOT IN (
        SELECT instruction_id FROM hlo_instructions WHERE family IN ('matmul', 'convolution') AND detail IS DISTINCT FROM 'kOutput')
),
updated AS (
    SELECT instruction_id, list_product(shape) AS elements, 0 AS hops FROM returned
    UNION
    SELECT src_id, u.elements, hops + 1 FROM updated u JOIN links l ON dst_id = instruction_id
    WHERE hops < 10 AND coalesce(l.elements = u.elements, true)
),
-- A result can take over an argument of its own type and shape. Those that are donated already have the first claim, and
-- TensorFlow has no way to donate.
donatable AS (
    FROM arguments JOIN results USING (program_id, dtype, shape)
    LEFT JOIN (SELECT instruction_id, min(hops) AS hops FROM updated GROUP BY ALL) USING (instruction_id)
    QUALIFY row_number() OVER (PARTITION BY program_id, dtype, shape ORDER BY is_donated DESC, hops, instruction_id) <= results
        AND NOT is_donated AND hops IS NOT NULL AND NOT is_tensorflows
),
-- A gradient has the dimensions of its weight, which the program takes and returns, in some order.
weights AS (
    SELECT program_id, list_sort(shape) AS sorted, min(num_copies) AS weight_copies
    FROM arguments SEMI JOIN results USING (program_id, shape) WHERE len(shape) > 0 GROUP BY ALL
),
held AS MATERIALIZED (
    SELECT h.*, padding_bytes, op_name, source_function AS function, sorted IS NOT NULL AS is_like_weight, weight_copies
    FROM program_holders h JOIN (SELECT buffer_id, padding_bytes FROM hlo_buffers) USING (buffer_id)
    LEFT JOIN (SELECT instruction_id, op_name, source_function FROM hlo_instructions) USING (instruction_id)
    LEFT JOIN weights w ON w.program_id = h.program_id AND sorted = list_sort(h.shape) WHERE h.shape IS NOT NULL
),
sized_links AS MATERIALIZED (
    SELECT d.program_id, list_product(s.shape) AS elements, s.opcode AS operand, d.opcode, d.family, d.source_function, d.source_file,
           d.source_line
    FROM hlo_edges JOIN hlo_instructions s ON s.instruction_id = src_id
    JOIN (FROM hlo_instructions WHERE opcode IN ('exponential', 'exp2') OR family = 'matmul') d ON d.instruction_id = dst_id
),
-- Attention takes the exponential of its scores less their maximum, and multiplies as many weights by the values.
softmaxes AS (
    SELECT program_id, elements, first((source_function, source_file, source_line) ORDER BY source_line NULLS LAST, source_file) AS place
    FROM sized_links SEMI JOIN (FROM sized_links WHERE family = 'matmul') USING (program_id, elements)
    WHERE opcode IN ('exponential', 'exp2') AND operand IN ('subtract', 'convert') GROUP BY ALL
),
-- A loop that is differentiated keeps a slice of such an array for each of its trips.
stacks AS (
    SELECT *, len(shape) > 1 AND (program_id, shape[1]) IN (
                  SELECT (program_id, trip_count) FROM hlo_instructions WHERE trip_count > 1 AND is_backward(op_name)) AS is_stack
    FROM held WHERE role = 'temporary' AND NOT is_like_weight
),
-- Unlike logits, scores have an axis for the heads, or are square.
temporaries AS MATERIALIZED (
    SELECT t.*, coalesce(own.place, sliced.place) AS place,
           coalesce(own.place, sliced.place) IS NOT NULL
               AND (len(shape) >= if(own.place IS NULL, 5, 4) OR (len(shape) >= 3 AND shape[-1] = shape[-2])) AS is_score
    FROM stacks t LEFT JOIN softmaxes own ON own.program_id = t.program_id AND own.elements = list_product(shape)
    LEFT JOIN softmaxes sliced ON is_stack AND sliced.program_id = t.program_id AND sliced.elements = list_product(shape[2:])
),
alike AS (
    SELECT *, sum(held_bytes) OVER (PARTITION BY program_id, dtype, held_bytes) AS all_bytes
    FROM temporaries WHERE NOT is_score AND NOT is_stack
),
arrays AS (
    SELECT 'donation' AS reason, true AS is_argument, *, result_bytes AS saved_bytes FROM donatable
    UNION ALL BY NAME
    SELECT 'replication' AS reason, true AS is_argument, *, result_bytes - result_bytes // num_copies AS saved_bytes
    FROM arguments WHERE num_copies > 1
    UNION ALL BY NAME
    SELECT 'replication' AS reason, false AS is_argument, *, held_bytes - held_bytes // weight_copies AS saved_bytes
    FROM held WHERE role IN ('temporary', 'output') AND weight_copies > 1
    UNION ALL BY NAME
    SELECT 'attention' AS reason, * REPLACE (place[1] AS function, place[2] AS source_file, place[3] AS source_line),
           held_bytes AS saved_bytes
    FROM temporaries WHERE is_score
    UNION ALL BY NAME
    SELECT 'temporary' AS reason, *, held_bytes AS saved_bytes FROM alike
    QUALIFY rank() OVER (PARTITION BY program_id ORDER BY all_bytes DESC, held_bytes DESC, dtype) = 1
    UNION ALL BY NAME
    SELECT 'activations' AS reason, *, held_bytes AS saved_bytes FROM temporaries
    WHERE NOT is_score AND (is_stack OR (contains(op_name, 'jvp(') AND NOT is_backward(op_name)))
        AND program_id IN (SELECT program_id FROM hlo_instructions WHERE is_backward(op_name))
    QUALIFY is_stack OR count(*) OVER (PARTITION BY program_id) >= 4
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
    SELECT program_id, run, reason, count(*) FILTER (is_argument IS NOT false) AS num_arrays, sum(saved_bytes)::BIGINT AS saved_bytes,
           list(regexp_extract(name, '^[^\[.]*') ORDER BY saved_bytes DESC, instruction_id) FILTER (is_argument AND is_large) AS listed,
           first({'name': name, 'dtype': dtype, 'shape': shape, 'num_copies': num_copies, 'function': function,
                  'source_file': source_file, 'source_line': source_line}
                 ORDER BY is_argument DESC, saved_bytes DESC, source_line, name) AS largest
    FROM (SELECT *, 100 * saved_bytes::DOUBLE >= max(saved_bytes) OVER (PARTITION BY program_id, reason) AS is_large FROM arrays)
    WHERE saved_bytes > 0 GROUP BY ALL
)
SELECT program_id, run, reason, num_arrays, largest.name AS name,
       list_filter(listed, lambda argument, place: list_position(listed, argument) = place) AS arguments,
       largest.dtype AS dtype, largest.shape AS shape, largest.num_copies AS num_copies,
       shared_own_name(largest.function) AS function,
       largest.source_file AS source_file, largest.source_line AS source_line, saved_bytes, peak_bytes,
       saved_bytes / nullif(peak_bytes, 0) AS peak_share
FROM summed JOIN (SELECT program_id, peak_bytes FROM hlo_programs) USING (program_id)
ORDER BY saved_bytes DESC, program_id, reason;
