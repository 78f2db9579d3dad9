-- uses: breakdown, host_time, launches, layers, steps, threads, wall_clock

-- The steps that a run is judged by. A first step that is slow or compiles is only warming up, and devices that work far
-- apart say little of the model.
CREATE VIEW _judged_steps AS
SELECT run, step_id FROM shared_steady_steps ANTI JOIN shared_devices_apart USING (step_id) WHERE is_steady OR position > 1;

-- The user's functions that launch the work of the steps themselves.
CREATE VIEW _loop_functions AS
SELECT DISTINCT c.run, function, source_line, true AS is_loop
FROM (FROM shared_launches WHERE reason IS NULL AND runs_model) l
ASOF JOIN shared_loop_states s ON s.source_id = l.source_id AND s.start_ns <= l.start_ns
JOIN shared_places c ON c.node_id = call_id;

-- What each step would save if the loop did not wait for a result's value: the device could then work while the host does.
CREATE VIEW _lost_overlap AS
WITH blocked AS (
    SELECT step_id, call_id, sum(s.end_ns - s.start_ns) AS ns
    FROM (FROM shared_loop_states WHERE reason = 'sync') s
    ASOF JOIN (FROM shared_profile_windows WHERE from_ns < to_ns) w ON w.source_id = s.source_id AND from_ns <= s.start_ns
    WHERE s.start_ns < to_ns GROUP BY ALL
),
devices AS (
    SELECT run, step_id, device, is_steady, sum(if(cause = 'compute', dur_ns, 0)) AS busy_ns,
           sum(if(reason IN ('python', 'device_put', 'nnx'), dur_ns, 0)) AS idle_ns
    FROM wall_clock SEMI JOIN blocked USING (step_id) WHERE is_main GROUP BY ALL
)
SELECT d.run, step_id, device, is_steady, 'host' AS cause, 'sync' AS reason, function, source_file, source_line,
       least(ns, busy_ns, idle_ns) AS dur_ns
FROM (SELECT step_id, arg_max(call_id, (ns, call_id)) AS node_id, sum(ns) AS ns FROM blocked GROUP BY step_id)
JOIN devices d USING (step_id) LEFT JOIN shared_places USING (node_id);

-- `wall_clock` summed into what one fix would remove, each run's largest first. Findings are read off it. It has the devices that
-- the model runs on, and every step but a first one that warms up. Without the row of `sync`, a run's shares add up to 1.
-- @run: The run.
-- @reason: As in `wall_clock`. `python`, `callback`, `op` and `product` have a row for each place, and the others one in all. Here `dispatch` includes the host's other work of under 0.5 ms a step, and `sync` is the time that overlapping the host with the device would save.
-- @function: The user's function that has the most of that time.
-- @source_file: Its file.
-- @source_line: Its line.
-- @layer: For ops without a line, their layer.
-- @name: The node, library's function or annotation that has half of that place's time. NULL if none has.
-- @op: The op type of the node that has the most.
-- @program: XLA's program.
-- @device: The device. NULL if the model runs on several.
-- @is_loop: Whether the function is the one that launches the steps.
-- @num_places: How many places the row stands for. Those of `python` with under 15% each share a row, and so do the numbered copies of a layer in `op`.
-- @num_steps: The steps in which it takes at least a quarter of its mean time.
-- @dur_ns: Its time, as a mean over the devices.
-- @step_ns: Its mean time in one of those steps.
-- @run_share: Its share of the run's time.
-- @steady_share: Its share of the steady steps alone, which a long compilation does not dilute.
CREATE VIEW bottlenecks AS
WITH judged AS (
    SELECT * REPLACE (if(reason = 'sync', 'dispatch', reason) AS reason)
    FROM wall_clock SEMI JOIN _judged_steps USING (step_id) WHERE is_main
),
-- `parts` keeps the time of each step, for telling at the end in how many steps a cost occurs.
nodes_and_calls AS MATERIALIZED (
    SELECT run, reason, cause = 'compute' AS computes, function, source_file, source_line, name, op, program, device,
           list({'step_id': step_id, 'part_ns': dur_ns}) AS parts, sum(dur_ns) AS ns,
           sum(if(is_steady, dur_ns, 0)) AS steady_ns, row_number() OVER () AS item
    FROM (FROM judged UNION ALL BY NAME FROM _lost_overlap SEMI JOIN _judged_steps USING (step_id))
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
),
wholes AS (
    SELECT run, sum(ns) AS whole_ns, nullif(sum(steady_ns), 0) AS whole_steady_ns, greatest(count(DISTINCT device), 1) AS devices
    FROM nodes_and_calls WHERE reason <> 'sync' GROUP BY run
),
-- The loop makes many different calls, so each of those is a place. Any other function is one, whatever it calls.
located AS (
    SELECT * EXCLUDE (parts) REPLACE (coalesce(is_loop AND NOT computes, false) AS is_loop),
           CASE WHEN computes AND source_line IS NULL THEN layer_of(name) END AS layer
    FROM nodes_and_calls LEFT JOIN _loop_functions USING (run, function, source_line)
),
places AS MATERIALIZED (
    SELECT run, reason, computes, is_loop, function, source_file, source_line, layer,
           CASE WHEN is_loop OR (source_line IS NULL AND layer IS NULL) THEN name END AS lone_name,
           arg_max({'name': name, 'op': op, 'program': program, 'device': device}, (ns, name, op, program, device)) AS most,
           2 * max(named_ns) >= sum(ns) AS is_mostly_one, list(item) AS items, min(item) AS first_item, sum(ns) AS ns,
           sum(steady_ns) AS steady_ns
    FROM (SELECT *, sum(ns) OVER (PARTITION BY run, reason, function, source_file, source_line, name) AS named_ns FROM located)
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9
),
host_steps AS (
    SELECT first_item, count(DISTINCT (step_id, device)) AS steps
    FROM (SELECT first_item, unnest(items) AS item FROM places)
    JOIN (SELECT item, device, unnest(parts, recursive := true) FROM nodes_and_calls WHERE reason IN ('python', 'callback', 'loader'))
        USING (item)
    GROUP BY first_item
),
-- Rows with the same `place` are summed below, and so are those of a reason that have none.
sorted AS (
    SELECT *, coalesce(ns / steps < 500e3, false) AND launches IS NOT NULL AND (function IS NULL OR is_loop OR ns < 0.5 * whole_ns) AS is_overhead,
           CASE WHEN reason IN ('op', 'product') OR (reason IN ('python', 'callback') AND NOT is_overhead AND ns >= 0.15 * whole_ns)
                -- Numbered copies of a layer run the same code, as the calls of one line do.
                THEN (function, source_file, source_line, if(reason = 'op', regexp_replace(layer, '_\d+\b', '', 'g'), layer),
                      lone_name) END AS place
    FROM places JOIN wholes USING (run) LEFT JOIN host_steps USING (first_item)
    LEFT JOIN (SELECT DISTINCT run, true AS launches FROM shared_launches) USING (run)
),
ranked AS (
    SELECT *, if(is_overhead, 'dispatch', reason) AS fix,
           -- The loop is around everything. The function that evaluates, or that loads for a good part of a wait, says more.
           function IS NOT NULL AND NOT computes AND (reason = 'evaluation'
               OR (reason = 'loader' AND NOT is_loop AND 10 * ns >= sum(ns) OVER (PARTITION BY run, reason))) AS is_telling
    FROM sorted
),
summed AS MATERIALIZED (
    SELECT run, fix AS reason, place, whole_ns, devices, count(*) AS num_places, flatten(list(items)) AS items,
           row_number() OVER () AS row_id,
           sum(ns) AS total_ns, sum(steady_ns) / any_value(whole_steady_ns) AS steady_share,
           arg_max({'function': function, 'source_file': source_file, 'source_line': source_line, 'layer': layer, 'most': most,
                    'is_loop': is_loop, 'is_mostly_one': is_mostly_one},
                   (is_telling, NOT computes, ns, function, source_line, layer, lone_name)) AS top
    FROM ranked GROUP BY run, fix, place, whole_ns, devices
),
in_steps AS MATERIALIZED (
    SELECT row_id, device, sum(part_ns)::BIGINT AS ns
    FROM (SELECT row_id, device, unnest(parts, recursive := true)
          FROM nodes_and_calls JOIN (SELECT row_id, unnest(items) AS item FROM summed) USING (item))
    GROUP BY row_id, step_id, device
),
-- A stall that comes now and then is not spread over the steps that have next to none of it.
stalled AS (
    SELECT row_id, count(*) // greatest(count(DISTINCT device), 1) AS num_steps, (sum(ns) // count(*))::BIGINT AS step_ns
    FROM in_steps JOIN (SELECT row_id, avg(ns) AS mean_ns FROM in_steps GROUP BY row_id) USING (row_id)
    WHERE 4 * ns >= mean_ns GROUP BY row_id
)
SELECT run, reason, top.function AS function, top.source_file AS source_file, top.source_line AS source_line, top.layer AS layer,
       if(top.is_mostly_one, top.most.name, NULL) AS name, top.most.op AS op, top.most.program AS program,
       if(devices = 1, top.most.device, NULL) AS device, top.is_loop AS is_loop,
       num_places, num_steps, (total_ns // devices)::BIGINT AS dur_ns, step_ns, total_ns / whole_ns AS run_share, steady_share
FROM summed LEFT JOIN stalled USING (row_id) WHERE total_ns > 0
ORDER BY run, run_share DESC, reason, function, source_line, layer, name;
