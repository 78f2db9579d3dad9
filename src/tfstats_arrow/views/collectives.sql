-- uses: breakdown, intervals, programs, shapes, stated

-- The bytes of all the arrays that a piece of XLA's text names, such as `(bf16[8,128]{1,0}, f32[])`.
CREATE MACRO _bytes_in(text) AS try_cast(list_sum([
    shared_elements([try_cast(side AS BIGINT) FOR side IN regexp_extract_all(split_part(array_type, '[', 2), '\d+')])
    * coalesce(shared_element_bytes(split_part(array_type, '[', 1)), 1)
    FOR array_type IN regexp_extract_all(text, '\b(?:pred|[a-z]+\d\w*)\[[\d,]*\]')]) AS BIGINT);

-- Each execution of a collective, from its start to the end of the op that waits for it, with what is known of it.
CREATE VIEW _exchanges AS
WITH planned AS MATERIALIZED (
    SELECT c.* EXCLUDE (run), i.instruction_id AS runs_as
    FROM hlo_collectives c JOIN hlo_instructions i ON i.program_id = c.program_id AND i.name = c.name
    UNION
    SELECT * EXCLUDE (run), instruction_id FROM hlo_collectives
),
timed AS MATERIALIZED (
    SELECT node_id, step_id, run, device, min(start_ns) AS start_ns, max(end_ns) AS end_ns, bool_or(activity = 'collective') AS exchanges
    FROM shared_activities
    WHERE activity IN ('collective', 'transfer') OR node_id IN (
        SELECT node_id FROM op_instructions JOIN planned ON runs_as = op_instructions.instruction_id
        UNION ALL SELECT node_id FROM compiled_ops WHERE starts_with(instruction, 'async-collective-start'))
    GROUP BY node_id, step_id, run, device
),
named AS MATERIALIZED (
    SELECT t.*, s.source_id, s.step, s.tag, host, op, raw_name, event_type_id,
           program, instruction, coalesce(instruction, name) AS name, instruction_id AS runs_as
    FROM (SELECT node_id, device_id, name, op, raw_name, event_type_id FROM nodes) JOIN timed t USING (node_id)
    JOIN (SELECT step_id, source_id, step, tag FROM steps) s USING (step_id) JOIN (SELECT device_id, host FROM devices) USING (device_id)
    LEFT JOIN (SELECT node_id, program, instruction FROM compiled_ops) USING (node_id)
    LEFT JOIN (SELECT node_id, instruction_id FROM op_instructions) USING (node_id)
),
-- A TPU names each event with the text of its instruction, which serves where the profile lacks the program.
texts AS (
    SELECT raw_name, regexp_extract(raw_name, '^%\S+ = (.*?) ([a-z-]+)\((.*?%[\w.-]+)\)(?:, |$)', ['result', 'opcode', 'operands']) AS part,
           regexp_extract(raw_name, 'replica_groups=(?:\[(\d{1,9}),(\d{1,9})\]<=|\{(\{[\d,{}]+\})\})', ['count', 'size', 'listed']) AS written
    FROM (SELECT DISTINCT raw_name FROM named WHERE exchanges AND starts_with(raw_name, '%'))
),
spelled AS (
    SELECT raw_name,
           CASE WHEN part.opcode = 'all-gather' THEN _bytes_in(part.result)
                WHEN part.opcode = 'all-gather-start' THEN _bytes_in(part.result) - _bytes_in(part.operands)
                WHEN shared_activity(part.opcode) = 'collective' THEN _bytes_in(part.operands) END AS payload_bytes,
           coalesce(try_cast(written.count AS BIGINT), nullif(len(string_split(written.listed, '{')) - 1, 0)) AS num_groups,
           coalesce(try_cast(written.size AS BIGINT), len(string_split(written.listed, ',')) // num_groups) AS group_size
    FROM texts
),
starts AS (
    SELECT n.* EXCLUDE (runs_as), p.instruction_id, coalesce(p.opcode, if(exchanges, regexp_replace(op, '-start$', ''), 'collective')) AS opcode,
           coalesce(p.payload_bytes, s.payload_bytes) AS payload_bytes, coalesce(p.group_size, s.group_size) AS group_size,
           coalesce(p.num_groups, s.num_groups) AS num_groups, mesh_axes, is_inserted,
           coalesce(done_name, nullif(replace(instruction, '-start', '-done'), instruction)) AS done_name
    FROM named n LEFT JOIN planned p USING (runs_as) LEFT JOIN spelled s USING (raw_name)
    WHERE p.instruction_id IS NOT NULL OR starts_with(instruction, 'async-collective-start') OR (exchanges AND coalesce(op, '') NOT LIKE '%-done')
)
SELECT s.* EXCLUDE (exchanges, op, raw_name, program, instruction, done_name) REPLACE (greatest(s.end_ns, d.end_ns) AS end_ns)
FROM starts s ASOF LEFT JOIN (SELECT source_id, device, coalesce(program, '') AS program, instruction, start_ns, end_ns FROM named) d
    ON d.source_id = s.source_id AND d.device = s.device AND d.program = coalesce(s.program, '') AND d.instruction = s.done_name
    AND d.start_ns >= s.start_ns;

-- The executions whose peers are all in the files, each with the `meeting` that it shares with them. Devices run their
-- collectives in the same order, so the nth in a step on one device meets the nth on the others.
CREATE VIEW _meetings AS
WITH numbered AS MATERIALIZED (
    SELECT DISTINCT run, device, host, dense_rank() OVER (PARTITION BY run ORDER BY
               try_cast(regexp_extract(host, '(\d{1,9})\D*$', 1) AS INT), host, length(device), device) - 1 AS number
    FROM _exchanges
),
members AS (
    SELECT instruction_id, unnest(members) AS number, list_min(members) AS leader, len(members) AS expected
    FROM (SELECT instruction_id, unnest(groups) AS members FROM hlo_collectives SEMI JOIN _exchanges USING (instruction_id))
),
-- Without the program, all the devices that ran an op are taken to meet, unless it is known that they do not.
grouped AS (
    SELECT node_id, instruction_id, source_id, run, device, host, step, tag, name, payload_bytes, start_ns, end_ns, leader,
           group_size IS NULL AS is_guessed,
           -- Each host has its own ids of steps and of programs, so those cannot be part of the key.
           row_number() OVER (PARTITION BY run, step_id, name, payload_bytes, device ORDER BY start_ns, node_id) AS nth,
           count(*) OVER (PARTITION BY run, step_id, name, payload_bytes, device) AS calls,
           coalesce(expected, group_size, (SELECT count(*) FROM numbered n WHERE n.run = e.run)) AS expected,
           dense_rank() OVER (PARTITION BY run, host, step, tag ORDER BY step_id) AS recording
    FROM _exchanges e JOIN (SELECT run, device, number FROM numbered) USING (run, device) LEFT JOIN members USING (instruction_id, number)
    -- In a longer ring, a device waits only for its neighbours.
    WHERE (leader IS NOT NULL OR coalesce(num_groups, 1) = 1) AND (opcode IS DISTINCT FROM 'collective-permute' OR group_size = 2)
)
SELECT node_id, instruction_id, source_id, run, device, host, start_ns, end_ns, is_guessed, min(node_id) OVER together AS meeting
FROM grouped WINDOW together AS (PARTITION BY run, step, tag, recording, name, payload_bytes, leader, nth, calls)
QUALIFY count(*) OVER together = expected AND expected > 1;

-- How far the clock of each host is from that of the first in each profile, told by collectives, which end everywhere at about the same
-- time. A host that shares none with the first has no row. `collectives` uses this, and no stored time is changed.
-- @source_id: The row of `sources`.
-- @run: The run.
-- @host: The host.
-- @offset_ns: What its clock is ahead by: the median over those collectives.
-- @num_collectives: How many there are.
CREATE VIEW host_clocks AS
WITH ends AS (SELECT source_id, run, meeting, host, max(end_ns) AS end_ns FROM _meetings GROUP BY ALL),
firsts AS (
    SELECT meeting, max(end_ns) AS first_ns FROM (FROM ends QUALIFY host = min(host) OVER (PARTITION BY run)) GROUP BY meeting
)
SELECT source_id, run, host, median(if(host = min_host, 0, end_ns - first_ns))::BIGINT AS offset_ns, count(*) AS num_collectives
FROM (SELECT *, min(host) OVER (PARTITION BY run) AS min_host FROM ends) JOIN firsts USING (meeting)
GROUP BY source_id, run, host ORDER BY run, host, source_id;

-- Each execution of a collective on a device. An asynchronous pair counts once, from its start to the end of its wait.
-- @node_id: The row of `ops`. Of a pair, the start.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @device: The device.
-- @instruction_id: The row of `hlo_collectives`. NULL if the profile lacks the program, or the kernel does not name its instruction.
-- @name: The instruction's name, or else the node's.
-- @opcode: What it does, such as `all-reduce`. For TensorFlow's own ops, the op type.
-- @payload_bytes: As in `hlo_collectives`. A TPU's events tell this and the next two without the program.
-- @group_size: The devices that take part together.
-- @num_groups: How many such groups there are.
-- @mesh_axes: The axes of the user's mesh along which they lie.
-- @is_inserted: Whether the partitioner added it.
-- @source_file: The file of its line.
-- @source_line: The line. For an inserted one, it is only near the cause.
-- @source_function: The function there.
-- @start_ns: When it began on this device.
-- @dur_ns: Its time.
-- @wait_ns: The part of that before the last device of its group began. NULL unless all of them are in the files.
-- @exposed_ns: The part of `dur_ns` in which the device computed nothing. The rest is hidden. NULL outside the steps.
-- @exposed_wait_ns: The part of `wait_ns` that is exposed.
-- @bus_bytes_per_second: Its bus bandwidth as NCCL counts it, over `dur_ns` less `wait_ns`. Where the wait is unknown, a lower bound.
-- @last_device: The device of its group that began last. NULL as `wait_ns` is.
CREATE VIEW collectives AS
WITH aligned AS (
    SELECT node_id, instruction_id, meeting, device, is_guessed, count(DISTINCT host) OVER (PARTITION BY meeting) > 1 AS spans_hosts,
           start_ns - if(spans_hosts, offset_ns, 0) AS began_ns, end_ns - if(spans_hosts, offset_ns, 0) AS ended_ns
    FROM _meetings LEFT JOIN (SELECT source_id, offset_ns FROM host_clocks) USING (source_id)
),
arrivals AS (
    SELECT node_id, instruction_id, max(began_ns) OVER together - began_ns AS early_ns,
           arg_max(device, (began_ns, device)) OVER together AS last_device
    FROM aligned WINDOW together AS (PARTITION BY meeting)
    -- If one had ended well before another began, they did not meet. The margin allows for what is left of the clocks' skew.
    QUALIFY count(began_ns) OVER together = count(*) OVER together
        AND max(began_ns) OVER together - min(ended_ns) OVER together <= if(spans_hosts, 1_000_000, 100_000)
        -- Devices whose groups are not known have met only if they also end together.
        AND (NOT is_guessed OR max(ended_ns) OVER together - min(ended_ns) OVER together
                               <= 0.25 * (max(ended_ns) OVER together - max(began_ns) OVER together) + if(spans_hosts, 100_000, 5_000))
),
-- The time that a device has computed up to each stretch, so that any span's is a difference.
worked AS MATERIALIZED (
    SELECT timeline, step_id, device, start_ns AS from_ns, end_ns AS to_ns, if(cause = 'compute', end_ns - start_ns, 0) AS busy_ns,
           sum(busy_ns) OVER (PARTITION BY timeline ORDER BY start_ns ROWS UNBOUNDED PRECEDING) - busy_ns AS before_ns
    FROM shared_stretches SEMI JOIN _exchanges USING (run, device)
),
met AS (
    SELECT e.*, least(start_ns + coalesce(early_ns, 0), end_ns) AS met_ns, last_device
    FROM _exchanges e LEFT JOIN arrivals r ON r.node_id = e.node_id AND r.instruction_id IS NOT DISTINCT FROM e.instruction_id
),
measured AS (
    SELECT e.*, end_ns - start_ns AS dur_ns, if(last_device IS NULL, NULL, met_ns - start_ns) AS wait_ns,
           coalesce(a.before_ns + least(start_ns - a.from_ns, a.busy_ns), 0) AS at_start_ns,
           b.before_ns + least(end_ns - b.from_ns, b.busy_ns) - at_start_ns AS hidden_ns,
           coalesce(w.before_ns + least(met_ns - w.from_ns, w.busy_ns), 0) - at_start_ns AS hidden_wait_ns
    FROM met e LEFT JOIN (SELECT DISTINCT step_id, device, timeline FROM worked) t USING (step_id, device)
    ASOF LEFT JOIN worked a ON a.timeline = t.timeline AND a.from_ns <= start_ns
    ASOF LEFT JOIN worked b ON b.timeline = t.timeline AND b.from_ns <= end_ns
    ASOF LEFT JOIN worked w ON w.timeline = t.timeline AND w.from_ns <= met_ns
)
SELECT node_id, step_id, m.run, step, device, instruction_id, m.name, m.opcode, m.payload_bytes, m.group_size, m.num_groups, m.mesh_axes,
       m.is_inserted, coalesce(c.source_file, s.source_file) AS source_file, coalesce(c.source_line, s.source_line) AS source_line,
       source_function, start_ns, dur_ns, wait_ns, (dur_ns - hidden_ns)::BIGINT AS exposed_ns,
       if(hidden_ns IS NULL, NULL, wait_ns - hidden_wait_ns)::BIGINT AS exposed_wait_ns,
       m.payload_bytes * 1e9 / nullif(dur_ns - coalesce(wait_ns, 0), 0) * CASE
           WHEN m.opcode = 'all-reduce' THEN 2 * (m.group_size - 1) / m.group_size
           WHEN m.opcode IN ('all-gather', 'reduce-scatter', 'all-to-all') THEN (m.group_size - 1) / m.group_size
           WHEN m.opcode LIKE 'collective-%' THEN 1 END AS bus_bytes_per_second,
       last_device
FROM measured m LEFT JOIN hlo_collectives c USING (instruction_id) LEFT JOIN shared_stated s USING (event_type_id)
ORDER BY step_id, device, start_ns, instruction_id;

-- The collectives of the steady steps, on the devices that the model runs on. Those that run at once share the time in which
-- their device waits for them, so each counts with its `part`.
CREATE VIEW shared_steady_collectives AS
WITH walls AS (
    SELECT step_id, device, sum(dur_ns) AS wall_ns, coalesce(sum(dur_ns) FILTER (cause IN ('collective', 'transfer')), 0) AS idle_ns
    FROM step_breakdown WHERE is_steady AND is_main GROUP BY ALL
)
SELECT *, coalesce(least(idle_ns / nullif(sum(exposed_ns) OVER (PARTITION BY step_id, device), 0), 1), 0) AS part
FROM collectives JOIN walls USING (step_id, device);

-- How much each device holds the others up in the steady steps, the latest first. A late device is the one that hardly
-- waits in its collectives, even where its delay reaches most others through a third. Where most waits are not
-- known, as in a ring, all the exposed time in collectives stands in for them.
-- @run: The run.
-- @device: The device.
-- @host: Its host.
-- @num_steps: The steps that were compared.
-- @late_steps: Those in which it waits under half as long as the usual device, which is the one at the upper quartile of those that it meets.
-- @wait_ns: Its exposed waits for other devices.
-- @lag_ns: How much less that is than the usual device's.
-- @run_share: `lag_ns` as a share of those steps' time.
-- @is_straggler: Whether it is late in four steps of five, and that share is at least 10%.
CREATE VIEW device_lags AS
WITH RECURSIVE steady AS MATERIALIZED (
    SELECT run, step_id, step, device, last_device, wall_ns, part, exposed_ns, exposed_wait_ns,
           2 * sum(if(exposed_wait_ns IS NULL, 0, exposed_ns)) OVER whole >= sum(exposed_ns) OVER whole AS are_told
    FROM shared_steady_collectives WINDOW whole AS (PARTITION BY run)
),
links AS MATERIALIZED (
    SELECT DISTINCT run, unnest([device, last_device]) AS one, unnest([last_device, device]) AS other FROM steady WHERE last_device IS NOT NULL
),
-- Devices that never meet, not even through others, do not hold each other up.
reached(run, device, peer) AS (
    SELECT run, one, one FROM links
    UNION
    SELECT l.run, other, peer FROM reached r JOIN links l ON l.run = r.run AND one = device WHERE peer < other
),
waits AS (
    SELECT run, step_id, step, device, wall_ns, if(are_told, circle, NULL) AS peers, sum(part * if(are_told, exposed_wait_ns, exposed_ns)) AS own_ns
    FROM steady LEFT JOIN (SELECT run, device, min(peer) AS circle FROM reached GROUP BY ALL) USING (run, device)
    GROUP BY ALL HAVING own_ns IS NOT NULL
),
compared AS (
    SELECT *, quantile_disc(own_ns, 0.75) OVER (PARTITION BY run, step, peers) AS usual_ns
    FROM waits JOIN (SELECT step_id, min(host) AS host FROM devices GROUP BY step_id) USING (step_id)
)
SELECT run, device, min(host) AS host, count(*) AS num_steps, count(*) FILTER (2 * own_ns < usual_ns) AS late_steps,
       sum(own_ns)::BIGINT AS wait_ns, sum(usual_ns - own_ns)::BIGINT AS lag_ns, lag_ns / sum(wall_ns) AS run_share,
       5 * late_steps >= 4 * num_steps AND run_share >= 0.1 AS is_straggler
FROM compared GROUP BY run, device ORDER BY run, lag_ns DESC, device;
