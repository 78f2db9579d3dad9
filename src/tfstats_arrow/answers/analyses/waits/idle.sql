-- uses: intervals, steps, transfers

-- A device's waits as a curve. It has a row at each moment when a wait begins or ends, with whether any is under way
-- after it, the time waited so far, and when a tensor last arrived. The arguments are `device_steps` and `worked` of
-- `_gaps`.
CREATE MACRO _waits(all_device_steps, all_work) AS TABLE
WITH moved AS (
    SELECT step_id, unnest(list_distinct([device, dst_device])) AS place, start_ns, if(node_id IS NULL, 0, dur_ns) AS dur_ns,
           coalesce(dst_device, device) AS receiver, launch_id IS NULL AS is_edge
    FROM shared_transfers WHERE node_id IS NOT NULL OR kind = 'local'
),
spans AS (
    -- The host waits for the input of all its devices.
    SELECT l.device_step, start_ns, end_ns, 1 AS inputs, 0 AS moves, false AS arrives
    FROM query_table(all_work) w
    JOIN query_table(all_device_steps) l ON l.step_id = w.step_id AND l.worker IS NOT DISTINCT FROM w.worker
    WHERE activity = 'input'
    UNION ALL
    SELECT device_step, start_ns, end_ns, 0, 1, true FROM query_table(all_work)
    WHERE activity IN ('collective', 'transfer') AND is_on_device
    UNION ALL
    SELECT device_step, start_ns, start_ns + dur_ns, 0, 1, is_edge AND receiver = place
    FROM moved m JOIN query_table(all_device_steps) l ON l.step_id = m.step_id AND device = place
),
moments AS (
    SELECT device_step, if(sign > 0, start_ns, end_ns) AS time_ns, sum(sign * inputs) AS input_change,
           sum(sign * moves) AS move_change,
           bool_or(arrives AND sign < 0) AS arrives
    FROM spans CROSS JOIN (VALUES (1), (-1)) signs(sign) WHERE end_ns IS NOT NULL GROUP BY ALL
),
states AS (
    SELECT device_step, time_ns, (sum(input_change) OVER so_far > 0)::INT AS in_input,
           (sum(move_change) OVER so_far > 0)::INT AS in_transfer,
           max(if(arrives, time_ns, NULL)) OVER so_far AS arrived_ns, coalesce(lead(time_ns) OVER so_far - time_ns, 0) AS lasts_ns
    FROM moments WINDOW so_far AS (PARTITION BY device_step ORDER BY time_ns)
)
SELECT device_step, time_ns, in_input, in_transfer, arrived_ns,
       (sum(in_input * lasts_ns) OVER so_far - in_input * lasts_ns)::BIGINT AS input_ns,
       (sum(in_transfer * lasts_ns) OVER so_far - in_transfer * lasts_ns)::BIGINT AS transfer_ns
FROM states WINDOW so_far AS (PARTITION BY device_step ORDER BY time_ns);

-- The part of each step that counts for each device, from `from_ns` to `to_ns`. That is all of it, unless the host ran
-- ahead. Then steps overlap, and each ends for a device when the next begins for it, so that no time counts twice.
-- The profiler's own start and stop are left out.
CREATE VIEW _device_spans AS
WITH begun AS (
    SELECT *,
           CASE WHEN queued_ns > 0 THEN least(begin_ns, own_start_ns)
                WHEN started_ns > begin_ns THEN least(started_ns, own_start_ns) ELSE begin_ns END AS from_ns,
           if(stopping_ns > from_ns, greatest(stopping_ns, own_end_ns), begin_ns + span_ns) AS step_end_ns
    FROM shared_device_steps SEMI JOIN shared_whole_steps USING (step_id) LEFT JOIN shared_profiler_calls USING (step_id, run)
)
SELECT device_step, source_id, step_id, run, step, tag, device, worker, has_kernels, is_host, own_start_ns, own_end_ns, from_ns,
       CASE WHEN lead(queued_ns) OVER in_turn > 0 AND from_ns IS NOT NULL
            THEN least(step_end_ns, greatest(from_ns, own_end_ns, lead(from_ns) OVER in_turn)) ELSE step_end_ns END AS to_ns
FROM begun WINDOW in_turn AS (PARTITION BY source_id, device ORDER BY step_id);

-- The stretches in which a device computed nothing, and how much of each its waits cover. There is also a row, however
-- short, before each stretch of `lost_ns` and before the step's end. `moving_ns` is the time of all the device's transfers.
CREATE VIEW _gaps AS
WITH device_steps AS MATERIALIZED (FROM _device_spans WHERE to_ns IS NOT NULL),
worked AS MATERIALIZED (
    SELECT device_step, w.step_id, worker, node_id, start_ns, end_ns, activity, is_kernel OR is_host AS is_on_device
    FROM shared_activities w JOIN device_steps l ON l.step_id = w.step_id AND l.device IS NOT DISTINCT FROM w.device
    WHERE start_ns <= to_ns
),
curve AS MATERIALIZED (FROM _waits(device_steps, worked)),
not_idle AS (
    SELECT device_step, step_id, node_id, start_ns, end_ns FROM worked WHERE activity = 'compute' AND is_on_device
    UNION ALL
    SELECT device_step, step_id, NULL, greatest(start_ns, from_ns), least(start_ns + dur_ns, to_ns)
    FROM device_steps JOIN lost_stretches USING (source_id, device)
    WHERE has_kernels AND start_ns < to_ns AND from_ns < start_ns + dur_ns
    UNION ALL
    SELECT device_step, step_id, NULL, to_ns, to_ns FROM device_steps WHERE has_kernels OR is_host
),
gaps AS (
    SELECT device_step, node_id AS next_id, least(coalesce(reached_ns, begin_ns), start_ns) AS from_ns, start_ns AS to_ns,
           if(node_id IS NULL, end_ns - start_ns, 0) AS lost_ns
    FROM shared_swept(not_idle, device_step, (start_ns, node_id))
    JOIN (SELECT device_step, from_ns AS begin_ns FROM device_steps) USING (device_step)
    WHERE from_ns < to_ns OR node_id IS NULL
)
SELECT g.device_step, next_id, from_ns, to_ns, lost_ns, b.arrived_ns, coalesce(moving_ns, 0) AS moving_ns,
       coalesce(b.input_ns + b.in_input * (to_ns - b.time_ns), 0)
           - coalesce(a.input_ns + a.in_input * (from_ns - a.time_ns), 0) AS input_ns,
       coalesce(b.transfer_ns + b.in_transfer * (to_ns - b.time_ns), 0)
           - coalesce(a.transfer_ns + a.in_transfer * (from_ns - a.time_ns), 0) AS transfer_ns
FROM gaps g
ASOF LEFT JOIN curve a ON a.device_step = g.device_step AND a.time_ns <= from_ns
ASOF LEFT JOIN curve b ON b.device_step = g.device_step AND b.time_ns <= to_ns
LEFT JOIN (SELECT device_step, max(transfer_ns) AS moving_ns FROM curve GROUP BY device_step) moved
    ON moved.device_step = g.device_step;

-- Each stretch of a step in which a device computed nothing, and what ended it.
-- A profile without steps counts as one. Time whose events were lost is no gap.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @start_ns: When the gap began.
-- @dur_ns: Its length.
-- @ended_by: `input` if half of it was a wait for input; else `lost`, before events were dropped; `step_end`; `transfer` if a tensor arrived in its second half; or `host`.
-- @input_ns: How much of it an op of the same task spent waiting for input.
-- @transfer_ns: How much of it a measured transfer or a collective of the device was under way.
-- @next_id: The row of `ops` that ran after it. NULL at the end of the step, and before a loss.
CREATE VIEW idle_gaps AS
SELECT step_id, run, step, tag, device, from_ns AS start_ns, to_ns - from_ns AS dur_ns,
       CASE WHEN 2 * input_ns >= dur_ns THEN 'input' WHEN lost_ns > 0 THEN 'lost' WHEN next_id IS NULL THEN 'step_end'
            WHEN 2 * (arrived_ns - from_ns) >= dur_ns THEN 'transfer' ELSE 'host' END AS ended_by,
       input_ns, transfer_ns, next_id
FROM _gaps JOIN shared_device_steps USING (device_step) WHERE from_ns < to_ns;

-- How busy each device was in each step. `busy_ns`, `idle_ns` and `lost_ns` add up to `span_ns`.
-- A profile without steps counts as one.
-- A GPU's figures are NULL unless its kernels were traced, which takes CUPTI on the library path.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @span_ns: The step's length; in a cluster, that of the device's task. Where the host ran ahead, from when the device was done with the step before.
-- @busy_ns: The time in which an op or kernel computed, not counting input ops, a tf.data pipeline's own ops, compilation and collectives.
-- @idle_ns: The sum of its `idle_gaps`.
-- @busy_share: `busy_ns` over `span_ns` less `lost_ns`.
-- @input_ns: The idle time in which an op of the same task waited for input.
-- @transfer_ns: The time in which a measured transfer or a collective of the device was under way.
-- @overlapped_ns: The part of `transfer_ns` in which the device also computed.
-- @lost_ns: The time whose events the profiler dropped, so that nothing is known of it.
-- @own_start_ns: When the device's first kernel of the step began; on a host, its first op.
-- @own_span_ns: From then to the end of its last. Far less than `span_ns` where the devices of a step work far apart.
CREATE VIEW device_activity AS
WITH idle AS (
    SELECT device_step, sum(to_ns - from_ns)::BIGINT AS idle_ns, sum(input_ns)::BIGINT AS input_ns,
           max(moving_ns) AS moving_ns, sum(transfer_ns)::BIGINT AS exposed_ns, sum(lost_ns)::BIGINT AS lost_ns
    FROM _gaps GROUP BY device_step
)
SELECT step_id, run, step, tag, device, to_ns - from_ns AS span_ns, span_ns - idle_ns - lost_ns AS busy_ns, idle_ns,
       busy_ns / nullif(span_ns - lost_ns, 0) AS busy_share, input_ns, moving_ns AS transfer_ns,
       moving_ns - exposed_ns AS overlapped_ns, lost_ns, own_start_ns, own_end_ns - own_start_ns AS own_span_ns
FROM _device_spans LEFT JOIN idle USING (device_step)
ORDER BY step_id, device;
