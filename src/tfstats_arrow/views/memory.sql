-- uses: aggregates, planned_memory

-- The rows of `memory_curve` that come from allocation records.
CREATE VIEW _recorded_curve AS
SELECT step_id, run, step, tag, device, allocator, row_number() OVER curve AS position, time_ns, node_id, delta_bytes,
       CASE WHEN first_value(time_ns) OVER curve IS NOT NULL
            THEN try_cast(sum(delta_bytes) OVER curve AS BIGINT) END AS live_bytes
FROM nodes JOIN (SELECT *, row_number() OVER () AS written FROM allocation_records) USING (node_id)
WHERE NOT is_duplicate
-- A trace's clock ticks in microseconds. Within one, the earlier op goes first, with its records as written.
WINDOW curve AS (
    PARTITION BY step_id, device, allocator ORDER BY time_ns NULLS FIRST, start_ns, written ROWS UNBOUNDED PRECEDING);

-- The memory that a step's allocations held, after each allocation and free, for each device and allocator.
-- It leaves out what was allocated before the step, such as weights. For the allocator `XLA program`, see `memory_peaks`.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @allocator: The allocator's name.
-- @position: Its place on this curve, from 1. Order by this, since times can be equal.
-- @time_ns: When it happened. NULL for a program, which has only an order.
-- @node_id: The row of `nodes` that allocated the buffer, also for a free.
-- @delta_bytes: Positive for an allocation, negative for a free.
-- @live_bytes: What was held after it. NULL on a curve with a record that has no time.
-- @instruction_id: For a program's buffer, the row of `hlo_instructions` that gives it.
CREATE VIEW memory_curve AS
FROM _recorded_curve UNION ALL BY NAME FROM shared_planned_curve;

-- The top of each memory curve. Aliases count once; what was allocated before the step, such as weights, is left out.
-- Without allocation records, a device has the allocator `XLA program`: what the compiler planned for the largest program
-- that it ran in the step, with that program's arguments, such as weights. With neither, `missing_facts` says why.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @allocator: The allocator's name.
-- @peak_bytes: The most that the step's allocations held at once. NULL without allocation records.
-- @time_ns: When that was first reached.
-- @allocated_bytes: All that the step allocated, however soon it was freed.
-- @retained_bytes: What was never seen to be freed, such as results and new variables.
-- @allocator_in_use_bytes: The most seen in the whole allocator, weights and a TPU's reservation for its program included. NULL if it does not say.
-- @total_held_bytes: All that the device's allocator held at most: that figure, or `peak_bytes` if its samples missed the peak. NULL likewise.
-- @capacity_bytes: The most that the allocator can hold. Only a profile says.
-- @is_partial: Whether the allocator reports only some buffers, so that these figures are too low. `mklcpu` leaves out those under 256 KiB.
-- @program_id: The row of `hlo_programs`, if the peak is a program's.
CREATE VIEW memory_peaks AS
WITH used AS (
    SELECT step_id, device, allocator, shared_total(total_bytes) AS total_bytes,
           max(allocator_in_use_bytes) AS allocator_in_use_bytes, max(capacity_bytes) AS capacity_bytes
    FROM nodes JOIN allocations USING (node_id) WHERE NOT is_duplicate GROUP BY ALL
),
curves AS (
    SELECT step_id, device, allocator, max(live_bytes) AS peak_bytes,
           arg_max(time_ns, (live_bytes, -position)) FILTER (live_bytes IS NOT NULL) AS time_ns,
           shared_total(greatest(delta_bytes, 0)) AS recorded_bytes,
           shared_total(delta_bytes) AS retained_bytes
    FROM _recorded_curve GROUP BY ALL
)
SELECT u.step_id, run, step, tag, u.device, u.allocator, peak_bytes, time_ns,
       greatest(total_bytes, recorded_bytes) AS allocated_bytes, retained_bytes, allocator_in_use_bytes,
       CASE WHEN allocator_in_use_bytes IS NOT NULL THEN greatest(allocator_in_use_bytes, peak_bytes) END AS total_held_bytes,
       capacity_bytes,
       -- `mklcpu` reports only its pool of large buffers. A trace's own records cover every size.
       u.allocator IS NOT DISTINCT FROM 'mklcpu' AND allocator_in_use_bytes IS NOT NULL AS is_partial
FROM used u
JOIN steps USING (step_id)
LEFT JOIN curves c
    ON c.step_id = u.step_id AND c.device IS NOT DISTINCT FROM u.device
    AND c.allocator IS NOT DISTINCT FROM u.allocator
UNION ALL BY NAME
SELECT *, false AS is_partial FROM shared_planned_peaks;

-- The nodes whose allocations were live at each peak. Their `held_bytes` add up to it.
-- A buffer stays with the node that allocated it, even when later ops reuse it in place.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @allocator: The allocator's name.
-- @node_id: The row of `nodes`. NULL for a program's argument or constant.
-- @name: The node's name.
-- @op: Its op type.
-- @held_bytes: What it held at the peak, outputs and scratch.
-- @peak_share: Its share of the peak.
-- @allocated_ns: When it first allocated.
-- @freed_ns: When the last of its memory was freed. NULL if some never was.
-- @instruction_id: For a program's buffers, the row of `hlo_instructions` that gives them. They have no times.
CREATE VIEW memory_holders AS
WITH marked AS (
    SELECT step_id, allocator, node_id, time_ns, delta_bytes, max(live_bytes) OVER curve AS peak_bytes,
           position <= arg_max(position, (live_bytes, -position)) OVER curve AS is_before
    FROM _recorded_curve
    WINDOW curve AS (PARTITION BY step_id, device, allocator)
),
held AS (
    SELECT step_id, allocator, node_id, peak_bytes,
           shared_total(if(is_before, delta_bytes, 0)) AS held_bytes,
           min(time_ns) AS allocated_ns, CASE WHEN sum(delta_bytes) <= 0 THEN max(time_ns) END AS freed_ns
    FROM marked WHERE peak_bytes > 0 GROUP BY ALL
)
SELECT step_id, run, step, tag, device, allocator, node_id, name, op, held_bytes, held_bytes / peak_bytes AS peak_share,
       allocated_ns, freed_ns
FROM nodes JOIN held USING (step_id, node_id)
WHERE held_bytes <> 0
UNION ALL BY NAME
SELECT step_id, run, step, tag, device, allocator, node_id, name, op, sum(held_bytes)::BIGINT AS held_bytes,
       sum(held_bytes) / max(peak_bytes) AS peak_share, instruction_id
FROM shared_planned_buffers WHERE is_live_at_peak GROUP BY ALL;
