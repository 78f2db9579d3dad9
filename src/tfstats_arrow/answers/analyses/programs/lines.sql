-- uses: aggregates, ops, planned_memory, programs, stated

-- What each line of the user's source costs in one run of each program, most operations first. It needs no run: a
-- dump will do. A fusion counts for one line.
-- @program_id: The row of `hlo_programs`.
-- @run: The run.
-- @source_file: The file. NULL for arguments, and for what the compiler made or rewrote.
-- @source_line: The line.
-- @source_function: The function that it is in.
-- @flops: Its operations, with every trip of the loops around it. NULL if some are unknown, or depend on the data.
-- @accessed_bytes: The bytes that it reads and writes, counted so.
-- @held_bytes: What its results hold at the program's peak. NULL for a program without buffers.
CREATE VIEW program_lines AS
WITH held AS (SELECT instruction_id, sum(held_bytes) AS held_bytes FROM program_holders GROUP BY instruction_id),
costs AS (
    SELECT i.program_id, i.run, source_file, source_line, source_function,
           role NOT IN ('fused', 'applied') AND NOT shared_runs_others(opcode) AS counts,
           CASE WHEN NOT counts OR i.flops = 0 THEN 0 ELSE i.flops::HUGEINT * executions END AS flops,
           CASE WHEN NOT counts OR i.accessed_bytes = 0 THEN 0 ELSE i.accessed_bytes::HUGEINT * executions END AS accessed_bytes,
           if(peak_bytes IS NULL, NULL, coalesce(held_bytes, 0)) AS held_bytes
    FROM hlo_instructions i JOIN hlo_programs USING (program_id) LEFT JOIN held USING (instruction_id)
)
SELECT program_id, run, source_file, source_line, min(source_function) AS source_function, shared_whole_total(flops) AS flops,
       shared_whole_total(accessed_bytes) AS accessed_bytes, shared_total(held_bytes) AS held_bytes
FROM costs WHERE counts OR held_bytes > 0
GROUP BY program_id, run, source_file, source_line ORDER BY 6 DESC, 7 DESC, program_id, source_file, source_line;

-- Where the time of XLA's programs goes, by line of the user's Python, largest first. Frames of installed libraries
-- are skipped. A fusion counts for one line: for the lines of its members, join `hlo_instructions` on `fusion_id`.
-- @run: The run.
-- @device: The device that did the work.
-- @source_file: The file. NULL for what has no line: the compiler's own copies, what it rewrote, and all of TensorFlow's.
-- @source_line: The line.
-- @source_function: The function that it is in.
-- @calls: How many rows of `ops` it has, in all steps. 0 for a line that only holds memory.
-- @total_ns: The sum of their `dur_ns`.
-- @own_ns: Equal to `total_ns`.
-- @device_share: Its share of the time of all that XLA compiled, on this device in this run.
-- @backward_ns: The part of its time in JAX's backward pass, with what that computes again.
-- @flops: The operations of those rows. NULL if some are unknown.
-- @accessed_bytes: The bytes that they read and wrote. NULL likewise.
-- @held_bytes: What its results hold at the peak of the device's largest program. Arguments have no line.
CREATE VIEW time_by_line AS
WITH largest AS (
    SELECT run, device, arg_max(program_id, (peak_bytes, -program_id)) AS program_id FROM shared_largest_programs GROUP BY ALL
),
-- Without the program, a TPU's events still tell this much.
placed AS (
    SELECT o.run, device, dur_ns, coalesce(op_name, o.name) AS op_name, source_function,
           if(instruction_id IS NULL, s.source_file, i.source_file) AS source_file,
           if(instruction_id IS NULL, s.source_line, i.source_line) AS source_line,
           if(instruction_id IS NULL AND s.product_flops IS NOT NULL, coalesce(s.flops, 0), c.flops) AS flops,
           if(instruction_id IS NULL AND category IS NOT NULL, coalesce(s.accessed_bytes, 0), c.accessed_bytes) AS accessed_bytes
    FROM ops o SEMI JOIN compiled_ops USING (node_id)
    LEFT JOIN shared_compiled_costs c USING (node_id) LEFT JOIN hlo_instructions i USING (instruction_id)
    LEFT JOIN (FROM (SELECT node_id, event_type_id FROM nodes) JOIN shared_stated USING (event_type_id)) s USING (node_id)
),
parts AS (
    SELECT run, device, source_file, source_line, min(source_function) AS source_function, count(*) AS calls,
           sum(dur_ns) AS total_ns, sum(dur_ns) FILTER (contains(op_name, 'transpose(')) AS backward_ns,
           shared_whole_total(flops) AS flops, shared_whole_total(accessed_bytes) AS accessed_bytes, NULL::BIGINT AS held_bytes
    FROM placed GROUP BY run, device, source_file, source_line
    UNION ALL
    SELECT l.run, device, source_file, source_line, source_function, 0, 0, 0, 0, 0, held_bytes
    FROM largest l JOIN program_holders USING (program_id)
    LEFT JOIN (SELECT instruction_id, source_function FROM hlo_instructions) USING (instruction_id)
),
summed AS (
    SELECT run, device, source_file, source_line, min(source_function) AS source_function, sum(calls)::BIGINT AS calls,
           sum(total_ns)::BIGINT AS total_ns, coalesce(sum(backward_ns), 0)::BIGINT AS backward_ns,
           shared_whole_total(flops) AS flops, shared_whole_total(accessed_bytes) AS accessed_bytes,
           shared_total(held_bytes) AS held_bytes
    FROM parts GROUP BY run, device, source_file, source_line
)
SELECT run, device, source_file, source_line, source_function, calls, total_ns, total_ns AS own_ns,
       total_ns / nullif(sum(total_ns) OVER whole, 0) AS device_share, backward_ns, flops, accessed_bytes,
       if(count(held_bytes) OVER whole > 0, coalesce(held_bytes, 0), NULL) AS held_bytes
FROM summed WINDOW whole AS (PARTITION BY run, device) ORDER BY total_ns DESC, run, device, source_file, source_line;
