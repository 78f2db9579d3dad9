-- uses: ops, steps

-- Each step beside the others of its series, with the slow ones marked.
-- A series is the steps of one run and host whose tags differ only in their digits. A profile that marks no
-- steps has no rows here.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @series_id: The lowest `step_id` of its series.
-- @position: Its place in the series by time, from 1. The first is often a warm-up.
-- @dur_ns: Its length, as in `counted_steps`.
-- @typical_ns: The median of the series, without the steps that are not counted.
-- @excess_ns: `dur_ns` less `typical_ns`.
-- @is_slow: Whether the excess is over 20%, and over 5 median absolute deviations. NULL with fewer than 5 steps.
-- @is_counted: Whether it is in `counted_steps`. False if it compiles, and most others do not.
CREATE VIEW step_times AS
SELECT step_id, run, step, tag, series AS series_id, position, dur_ns,
       (coalesce(median(dur_ns) FILTER (is_counted) OVER alike, median(dur_ns) OVER alike))::BIGINT AS typical_ns,
       dur_ns - typical_ns AS excess_ns,
       CASE WHEN count(dur_ns) OVER alike >= 5 THEN excess_ns > greatest(0.2 * typical_ns, 5 * mad(dur_ns) OVER alike) END
           AS is_slow,
       is_counted
FROM shared_whole_series
WINDOW alike AS (PARTITION BY series)
ORDER BY series, position;

-- The time of each node in each step. `curve` is a key that a node keeps through all steps of a series.
CREATE VIEW _node_steps AS
WITH summed AS MATERIALIZED (
    SELECT step_id, series, position, steps, device, name, op, count(*) AS calls, sum(o.dur_ns)::BIGINT AS dur_ns,
           min(node_id) AS node_id
    FROM ops o JOIN shared_whole_series USING (step_id) GROUP BY ALL
),
curves AS (SELECT series, device, name, op, min(node_id) AS curve FROM summed GROUP BY ALL)
SELECT s.*, curve FROM summed s
JOIN curves l ON l.series = s.series AND l.device IS NOT DISTINCT FROM s.device AND l.name IS NOT DISTINCT FROM s.name
    AND l.op IS NOT DISTINCT FROM s.op;

-- Why a step was slow: each node's time in it, beside the node's usual time.
-- Nodes can run at once, so their excess can add up to more than the step's. If it is far less, see `step_breakdown`.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @is_slow: Whether the step is slow, as in `step_times`.
-- @device: The device that did the work.
-- @name: The node's name.
-- @op: The op type that ran.
-- @calls: How often it ran in this step.
-- @dur_ns: The sum of those executions.
-- @typical_ns: The median of that sum in the series. A step in which the node did not run counts as 0.
-- @excess_ns: `dur_ns` less `typical_ns`.
-- @excess_share: Its share of the step's excess. NULL if the step has none.
CREATE VIEW step_excess AS
WITH timed AS MATERIALIZED (FROM _node_steps),
usual AS (
    SELECT curve, list_sort(list(dur_ns) FILTER (dur_ns IS NOT NULL)) AS sorted,
           any_value(steps) - count(*) AS absent, absent + len(sorted) AS known
    FROM timed GROUP BY curve
),
typical AS (
    SELECT curve, (known + 1) // 2 - absent AS low, known // 2 + 1 - absent AS high,
           ((if(low > 0, sorted[low], 0) + if(high > 0, sorted[high], 0)) / 2)::BIGINT AS ns
    FROM usual WHERE known IS NOT NULL
)
SELECT step_id, run, step, tag, is_slow, device, name, op, calls, n.dur_ns, ns AS typical_ns, n.dur_ns - ns AS excess_ns,
       CASE WHEN s.excess_ns > 0 THEN (n.dur_ns - ns) / s.excess_ns END AS excess_share
FROM timed n LEFT JOIN typical USING (curve) JOIN step_times s USING (step_id);

-- The trend of `dur_ns` over `position` in each `curve`. The line runs through the medians of the first and last
-- thirds, so that a warm-up or a spike does not tilt it.
CREATE MACRO _trends(samples) AS TABLE
WITH ranked AS (
    SELECT curve, position, dur_ns, rank() OVER (PARTITION BY curve ORDER BY dur_ns) AS place
    FROM query_table(samples) WHERE dur_ns IS NOT NULL
),
listed AS (
    SELECT curve, count(*) AS steps, corr(place, position) AS rho, list_sort(list((position, dur_ns))) AS points,
           max(position) - min(position) AS width
    FROM ranked GROUP BY curve HAVING steps >= 3
),
thirds AS (
    SELECT curve, steps, rho, width, points[:steps // 3] AS early, points[-(steps // 3):] AS late,
           list_median([p[2] FOR p IN early]) AS early_ns, list_median([p[2] FOR p IN late]) AS late_ns,
           (late_ns - early_ns) / (list_median([p[1] FOR p IN late]) - list_median([p[1] FOR p IN early])) AS slope
    FROM listed
)
SELECT curve, steps, early_ns::BIGINT AS early_ns, late_ns::BIGINT AS late_ns, slope AS per_step_ns,
       (slope * width)::BIGINT AS growth_ns,
       -- Unrounded, the last digits and a zero's sign would depend on the order of the rows.
       if(isfinite(rho), round(rho, 6) + 0, NULL) AS correlation,
       -- A correlation is significant if its chance is under one in a thousand, which takes 12 steps.
       CASE WHEN steps >= 12 THEN coalesce(abs(correlation) * sqrt(steps - 1) >= 3.3, false) END AS is_significant
FROM thirds;

-- Whether steps get slower or faster over each series of 3 or more, with the most growth first.
-- @run: The run.
-- @series_id: The series, as in `step_times`.
-- @num_steps: Its steps.
-- @early_ns: The median step of the first third.
-- @late_ns: That of the last third.
-- @per_step_ns: The slope between the two, for each traced step.
-- @growth_ns: What that slope adds from the first step to the last.
-- @correlation: Between a step's position and the rank of its time, from -1 to 1. NULL if all take the same.
-- @is_drifting: Whether that is beyond chance, and the growth or fall is 5% of a step. NULL with fewer than 12 steps.
CREATE VIEW step_drift AS
WITH timed AS MATERIALIZED (SELECT series_id AS curve, step_id, run, position, dur_ns, typical_ns FROM step_times)
SELECT run, t.curve AS series_id, steps AS num_steps, early_ns, late_ns, per_step_ns, growth_ns, correlation,
       CASE WHEN is_significant IS NOT NULL THEN is_significant AND abs(growth_ns) >= 0.05 * typical_ns END AS is_drifting
FROM _trends(timed) t JOIN timed s ON s.step_id = t.curve
ORDER BY growth_ns DESC, series_id;

-- Which nodes get slower or faster over a series, with the most growth first. A node needs 3 steps.
-- @run: The run.
-- @series_id: The series, as in `step_times`.
-- @device: The device that did the work.
-- @name: The node's name.
-- @op: The op type that ran.
-- @num_steps: The steps in which it ran.
-- @early_ns: Its median time a step, in the first third of those.
-- @late_ns: That in the last third.
-- @per_step_ns: The slope between the two, for each traced step.
-- @growth_ns: What that slope adds from its first step to its last.
-- @correlation: Between a step's position and the rank of the node's time, from -1 to 1. NULL if all take the same.
-- @is_drifting: Whether that is beyond chance, and the growth or fall is 1% of a step. NULL with fewer than 12 steps.
CREATE VIEW node_drift AS
WITH timed AS MATERIALIZED (FROM _node_steps)
SELECT run, series_id, device, name, op, t.steps AS num_steps, early_ns, late_ns, per_step_ns, growth_ns, correlation,
       CASE WHEN is_significant IS NOT NULL THEN is_significant AND abs(growth_ns) >= 0.01 * typical_ns END AS is_drifting
FROM _trends(timed) t JOIN timed n ON n.node_id = t.curve JOIN step_times USING (step_id)
ORDER BY growth_ns DESC, series_id, device, name, op;
