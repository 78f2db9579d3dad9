-- uses: advice, flops, formulas, frameworks, planned_memory, profiles, steps

-- A row for each step and each question that it cannot answer.
CREATE VIEW shared_missing_in_steps AS
WITH counts AS MATERIALIZED (
    SELECT step_id, count(*) FILTER (is_uncounted) AS uncounted_products,
           bool_or(basis IN ('compiler', 'program')) AS has_xla_counts,
           sum(if(flops IS NULL, -1, 1) * (dur_ns + 1)) FILTER (family IS NOT NULL) < 0 AS lacks_most
    FROM shared_flops_with_gaps GROUP BY step_id
),
facts AS (
    SELECT run, step_id, framework, format = 'timeline' AS is_timeline,
           step_id IN (SELECT step_id FROM nodes SEMI JOIN allocation_records USING (node_id)
                       UNION SELECT step_id FROM shared_largest_programs) AS has_records,
           step_id IN (SELECT step_id FROM nodes SEMI JOIN allocations USING (node_id)) AS has_totals,
           step_id IN (SELECT step_id FROM counts WHERE lacks_most) AS lacks_most_flops,
           step_id IN (SELECT step_id FROM counts WHERE uncounted_products > 0) AS lacks_products,
           step_id IN (SELECT step_id FROM nodes JOIN node_stats USING (node_id) WHERE key = 'hlo_op'
                       EXCEPT SELECT step_id FROM counts WHERE has_xla_counts) AS lacks_xla_counts,
           run IN (SELECT run FROM graph_nodes) AS has_graph,
           run IN (SELECT run FROM cost_nodes) AS has_costs
    FROM shared_counted_steps JOIN (SELECT source_id, format FROM sources) USING (source_id) LEFT JOIN shared_frameworks USING (run)
)
SELECT step_id, run, 'memory' AS question, CASE
    WHEN is_timeline THEN 'A timeline keeps no allocations. Read the RunMetadata that it was drawn from.'
    WHEN has_totals THEN 'The trace has totals for each op, but no allocation records. A current TensorFlow writes them.'
    ELSE 'There are no memory statistics. ' || shared_memory_advice(framework) END AS advice
FROM facts WHERE NOT has_records
UNION ALL
SELECT step_id, run, 'flops', if(lacks_most_flops, 'Most ops with a formula, by time, have no known shapes. ',
                        'Some products or convolutions have no count, so the totals are too low. ') || CASE
    WHEN is_timeline THEN 'A timeline keeps shapes with show_memory=True.'
    WHEN step_id IN (SELECT step_id FROM counts WHERE has_xla_counts)
    THEN 'There is no rule for some custom calls, such as a Pallas kernel without a cost_estimate.'
    WHEN has_graph AND step_id IN (SELECT step_id FROM shared_profile_steps)
    THEN 'A graph gives a count only for ops of its own function, with a formula and a fixed batch size.'
         || ' Log the graph of each function that runs, and keep it from being traced again.'
    ELSE shared_shapes_advice(framework) END
FROM facts WHERE (lacks_most_flops OR lacks_products) AND NOT lacks_xla_counts
UNION ALL
SELECT step_id, run, 'flops', 'The ops that XLA compiled have no count without their programs. '
       || shared_programs_advice(framework)
FROM facts WHERE lacks_xla_counts
UNION ALL
SELECT step_id, run, 'cost graph', 'There is no cost graph. ' || shared_costs_advice(framework) FROM facts WHERE NOT has_costs;

-- The questions that a run's traces, or its graph alone, cannot answer, and how to record what they lack.
-- @run: The run.
-- @question: `memory`, `flops` or `cost graph`.
-- @num_steps: How many of its steps lack the facts. 0 for a run of graphs alone.
-- @advice: What is missing, and the capture option that records it.
CREATE VIEW missing_facts AS
SELECT run, question, count(*) AS num_steps, advice FROM shared_missing_in_steps GROUP BY ALL
UNION ALL
SELECT DISTINCT run, 'flops', 0, 'Some products or convolutions of the graph have no count. That takes a formula and'
    || ' certain shapes, so export the model with a fixed batch size.'
FROM graph_nodes LEFT JOIN (SELECT graph_node_id, flops FROM graph_flops) USING (graph_node_id)
WHERE flops IS NULL AND shared_is_product(op, '') AND run NOT IN (SELECT run FROM steps);
