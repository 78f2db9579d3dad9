-- uses: breakdown, collectives

-- What the collectives of each run cost in its steady steps, the most exposed first. Those that differ only in their names
-- share a row. Times are means over the devices.
-- @run: The run.
-- @opcode: What they do.
-- @payload_bytes: The size of each.
-- @group_size: The devices that take part together.
-- @mesh_axes: The axes of the user's mesh along which those lie.
-- @is_inserted: Whether the partitioner added them.
-- @source_file: The file of their line.
-- @source_line: The line.
-- @source_function: The function there.
-- @instruction_id: The row of `hlo_collectives` of the first.
-- @calls_per_step: How many a device runs in a step.
-- @total_ns: Their time.
-- @wait_ns: The exposed part of it that is waiting for the last device. NULL if that is not known of any.
-- @exposed_ns: The part that is not hidden behind computing.
-- @run_share: `exposed_ns` as a share of the steps' wall clock.
-- @transfer_share: The same without `wait_ns`.
-- @bus_bytes_per_second: The median of their bus bandwidths.
CREATE VIEW time_by_collective AS
WITH wholes AS (
    SELECT run, count(DISTINCT (step_id, device)) AS device_steps, count(DISTINCT device) AS devices, sum(dur_ns) AS whole_ns
    FROM step_breakdown WHERE is_steady AND is_main GROUP BY run
),
summed AS (
    SELECT run, opcode, payload_bytes, group_size, mesh_axes, is_inserted, source_file, source_line, source_function,
           min(instruction_id) AS instruction_id, count(*) AS calls, sum(dur_ns) AS all_ns, coalesce(sum(part * exposed_ns), 0) AS bare_ns,
           sum(part * exposed_wait_ns) AS waiting_ns,
           median(bus_bytes_per_second) AS bandwidth
    FROM shared_steady_collectives GROUP BY ALL
)
SELECT run, opcode, payload_bytes, group_size, mesh_axes, is_inserted, source_file, source_line, source_function, instruction_id,
       calls / device_steps AS calls_per_step, (all_ns / devices)::BIGINT AS total_ns, (waiting_ns / devices)::BIGINT AS wait_ns,
       (bare_ns / devices)::BIGINT AS exposed_ns, bare_ns / whole_ns AS run_share, (bare_ns - coalesce(waiting_ns, 0)) / whole_ns AS transfer_share,
       bandwidth AS bus_bytes_per_second
FROM summed JOIN wholes USING (run) ORDER BY run, exposed_ns DESC, opcode, payload_bytes, source_line, instruction_id;
