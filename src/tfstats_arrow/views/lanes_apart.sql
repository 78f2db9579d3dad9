-- uses: intervals, steps

-- The accelerators of each step in which they work far apart: most of the step passes between one's work and
-- another's. Devices that only take turns, as in a pipeline, leave no such hole.
CREATE VIEW shared_lanes_apart AS
FROM shared_lanes SEMI JOIN shared_whole_steps USING (step_id) WHERE has_kernels AND span_ns IS NOT NULL
WINDOW task AS (PARTITION BY step_id, worker)
QUALIFY max(own_end_ns) OVER task - min(own_start_ns) OVER task - sum(own_end_ns - own_start_ns) OVER task > span_ns / 2;
