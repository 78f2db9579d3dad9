-- uses: aggregates, breakdown, flops, peaks, programs

-- The products of those `kernels` that do not say which instruction they ran, as in a GPU's command buffer. A program's
-- other instructions tell how often it ran, and so how much work those kernels must have done between them.
CREATE MACRO _unnamed_products(kernels) AS TABLE
WITH compiled AS MATERIALIZED (
    SELECT node_id, step_id, device, p.program_id, instruction_id, busy_ns
    FROM query_table(kernels) JOIN compiled_ops c USING (node_id)
    JOIN hlo_programs p ON p.source_id = c.source_id AND p.label = c.program
    LEFT JOIN (SELECT node_id, instruction_id FROM op_instructions) USING (node_id)
    QUALIFY bool_or(instruction_id IS NULL) OVER (PARTITION BY step_id, device, p.program_id)
),
seen AS (SELECT step_id, device, instruction_id, count(*) AS calls FROM compiled GROUP BY ALL),
program_runs AS (
    SELECT step_id, device, program_id, median(calls / executions) AS runs
    FROM seen JOIN hlo_instructions USING (instruction_id) WHERE executions > 0 GROUP BY ALL
),
-- There is a row for each width of number, with its `share` of the kernels' time.
unseen AS (
    SELECT step_id, device, program_id, operand_bits, shared_whole_total(product_flops::DOUBLE * executions * runs) AS all_flops,
           sum(recomputed_flops::DOUBLE * executions * runs) AS again_flops,
           coalesce(all_flops / nullif(sum(all_flops) OVER own, 0), 1 / count(*) OVER own) AS share, count(all_flops) OVER own = count(*) OVER own AS is_known
    FROM program_runs JOIN hlo_instructions USING (program_id) ANTI JOIN seen USING (step_id, device, instruction_id)
    WHERE product_flops IS DISTINCT FROM 0 AND fusion_id IS NULL AND role <> 'applied' AND NOT shared_runs_others(opcode)
    GROUP BY step_id, device, program_id, operand_bits WINDOW own AS (PARTITION BY step_id, device, program_id)
)
SELECT node_id, share, if(u.step_id IS NULL, 0, if(is_known, part * all_flops, NULL)) AS products,
       if(u.step_id IS NULL, 0, if(is_known, part * again_flops, NULL)) AS recomputed, operand_bits AS bits
FROM (SELECT *, busy_ns / sum(busy_ns) OVER (PARTITION BY step_id, device, program_id) AS part FROM compiled WHERE instruction_id IS NULL)
SEMI JOIN program_runs USING (step_id, device, program_id) LEFT JOIN unseen u USING (step_id, device, program_id);

-- The wall clock of the steady steps on each device that the model runs on, with a row for each cause and each node.
-- It does not depend on the peaks, so the macros below stay quick to create.
-- @run: The run.
-- @device: The device.
-- @num_steps: All its steps.
-- @wall_ns: All their time.
-- @is_marked: Whether they are steps of the program.
-- @cause: As in `step_breakdown`.
-- @is_recomputed: Whether the node's name says that it repeats another.
-- @peak_bits: Its row of `shared_peaks_at`.
-- @peak_factor: As in `shared_stated`.
-- @all_flops: The sum of its `flops`.
-- @accessed_bytes: The sum of its bytes.
-- @product_flops: The sum of those. NULL for what is uncounted.
-- @recomputed_flops: The sum of those.
-- @time_share: The row's share of `wall_ns`.
CREATE VIEW _work AS
WITH judged AS MATERIALIZED (SELECT run, step_id, device, cause, dur_ns FROM step_breakdown WHERE is_steady AND is_main),
kernels AS MATERIALIZED (
    FROM flops SEMI JOIN judged USING (step_id, device)
    JOIN (SELECT node_id, sum(end_ns - start_ns) AS busy_ns FROM shared_spans WHERE cause = 'compute' GROUP BY node_id) USING (node_id)
),
counted AS (
    SELECT step_id, device, name, peak_factor, flops, accessed_bytes, operand_bits AS own_bits,
           busy_ns * coalesce(u.share, 1) AS own_ns, own_ns / sum(own_ns) OVER (PARTITION BY step_id, device) AS busy_share,
           coalesce(product_flops, u.products) AS products,
           if(product_flops IS NULL, u.recomputed, recomputed_flops) AS recomputed, shared_peak_bits(products, coalesce(own_bits, u.bits)) AS peak_bits
    FROM kernels LEFT JOIN _unnamed_products('kernels') u ON u.node_id = kernels.node_id AND product_flops IS NULL
    LEFT JOIN shared_peak_factors f ON f.node_id = kernels.node_id
),
-- Ops can run at once, so they share the time in which their device computed.
parts AS (
    SELECT run, device, cause, shared_is_recomputed(name) AS is_recomputed, peak_bits, peak_factor, sum(flops)::DOUBLE AS all_flops,
           shared_total(accessed_bytes) AS accessed_bytes, sum(if(c.step_id IS NULL, 0, products))::DOUBLE AS product_flops,
           sum(recomputed)::DOUBLE AS recomputed_flops, sum(dur_ns * coalesce(busy_share, 1)) AS ns
    FROM (SELECT *, 'compute' AS cause FROM counted) c RIGHT JOIN judged j USING (step_id, device, cause)
    GROUP BY run, device, cause, name, peak_bits, peak_factor, products IS NULL, c.step_id IS NULL
)
SELECT run, device, num_steps, wall_ns, is_marked, parts.* EXCLUDE (run, device, ns), ns / wall_ns AS time_share
FROM parts JOIN (SELECT run, device, count(DISTINCT step_id) AS num_steps, sum(dur_ns)::BIGINT AS wall_ns,
                        bool_and(step_id IN (SELECT step_id FROM steps WHERE NOT is_outside)) AS is_marked
                 FROM judged GROUP BY run, device) USING (run, device);

-- `mfu`, with a list of the `losses`.
CREATE MACRO _utilisation_at(given_flops, given_bytes) AS TABLE
WITH weighed AS (
    SELECT *, flops_peak * if(is_stated, coalesce(peak_factor, 1), 1) AS peak, product_flops - recomputed_flops AS useful_flops,
           if(useful_flops > 0, useful_flops * 1e9 / nullif(peak, 0) / wall_ns, 0) AS useful_share,
           time_share * CASE WHEN product_flops > 0 THEN recomputed_flops / product_flops
                             WHEN product_flops = 0 AND is_recomputed THEN 1 ELSE 0 END AS again_share,
           CASE WHEN cause <> 'compute' THEN cause WHEN product_flops IS NULL THEN 'uncounted'
                WHEN accessed_bytes / bytes_peak > coalesce(all_flops, 0) / peak THEN 'memory_bound'
                WHEN product_flops > 0 THEN 'slow_products' ELSE 'other_ops' END AS loss
    FROM _work LEFT JOIN shared_peaks_at(given_flops, given_bytes) USING (run, device, peak_bits)
),
by_loss AS (
    SELECT run, device, num_steps, wall_ns, is_marked, loss, sum(useful_flops) AS useful, sum(recomputed_flops) AS again,
           if(count(useful_share) = count(*), sum(useful_share), NULL) AS used, sum(again_share) AS repeated, sum(time_share) AS taken
    FROM weighed GROUP BY ALL
),
summed AS (
    SELECT run, device, num_steps, wall_ns, is_marked, try_cast(sum(useful) AS BIGINT) AS counted_flops,
           try_cast(sum(again) AS BIGINT) AS again_flops, if(count(used) = count(*), sum(used), NULL) AS useful_share,
           coalesce(sum(taken) FILTER (loss IN ('uncounted', 'unknown')), 0) AS uncounted_share,
           list_append(list((loss, taken - repeated - used)), ('recomputation', sum(repeated))) AS losses
    FROM by_loss GROUP BY run, device, num_steps, wall_ns, is_marked
),
labelled AS (
    SELECT run, max(try_cast(labels['tokens_per_step'] AS DOUBLE)) AS tokens, max(try_cast(labels['examples_per_step'] AS DOUBLE)) AS examples
    FROM sources GROUP BY run
),
joined AS (
    SELECT *, uncounted_share <= 0.001 AS is_whole, coalesce(counted_flops > 0, false) OR is_whole AS is_known,
           if(is_marked, num_steps * 1e9 / wall_ns, NULL) AS steps_per_second
    FROM summed JOIN labelled USING (run)
)
SELECT run, device, num_steps, wall_ns, if(is_known, coalesce(counted_flops, 0), NULL) AS model_flops,
       if(is_known, coalesce(again_flops, 0), NULL) AS recomputed_flops,
       counted_flops * 1e9 / nullif(useful_share * wall_ns, 0) AS peak_flops_per_second, if(counted_flops > 0, useful_share, NULL) AS mfu,
       uncounted_share, is_whole, tokens * steps_per_second AS tokens_per_second,
       examples * steps_per_second AS examples_per_second, losses
FROM joined;

-- The model FLOPs utilisation of each device that the model runs on, over the steady steps: the share of its peak that went
-- into the model's products, convolutions and attention. For a device whose profile states no peak, see `mfu_at`.
-- @run: The run.
-- @device: The device.
-- @num_steps: The steady steps. A profile without steps counts as one.
-- @wall_ns: Their wall clock, with the time between them.
-- @model_flops: The operations of the products that ran in them, less what is recomputed. NULL if none is known.
-- @recomputed_flops: The operations that repeat earlier ones, as under `jax.checkpoint`.
-- @peak_flops_per_second: The peak for the products' type of number. With several types, the rate of their mix.
-- @mfu: `model_flops` over what that peak allows in `wall_ns`. NULL without a peak or any known product.
-- @uncounted_share: The share of the time in ops that may be products but have no count, or whose events were lost.
-- @is_whole: Whether that share is at most 0.1%. Otherwise `model_flops` and `mfu` are lower bounds.
-- @tokens_per_second: Of the whole run, from its label `tokens_per_step`. NULL without that, or without steps.
-- @examples_per_second: The same from `examples_per_step`.
CREATE VIEW mfu AS FROM mfu_at(NULL, NULL);

-- Where the rest of each device's peak went, the largest loss first. With `mfu`, the shares add up to 1.
-- A device whose `mfu` is NULL has no rows.
-- @run: The run.
-- @device: The device.
-- @loss: A `cause` of `step_breakdown` for idle time, such as `input` or `collective`. For time in ops: `recomputation`, `memory_bound`, `slow_products` (what they take beyond their time at the peak), `other_ops` or `uncounted`.
-- @peak_share: Its share of the peak, which is also its share of the wall clock. Below 0, the peak is stated too low.
-- @dur_ns: Its time.
CREATE VIEW mfu_losses AS FROM mfu_losses_at(NULL, NULL);

-- `mfu`, against peaks that are given for every device: `FROM mfu_at(2e12, 100e9)`. NULL leaves a peak as it is.
CREATE MACRO mfu_at(given_flops_per_second, given_bytes_per_second) AS TABLE
SELECT * EXCLUDE (losses) FROM _utilisation_at(given_flops_per_second, given_bytes_per_second) ORDER BY run, device;

-- `mfu_losses`, against such peaks.
CREATE MACRO mfu_losses_at(given_flops_per_second, given_bytes_per_second) AS TABLE
SELECT run, device, lost[1] AS loss, lost[2] AS peak_share, try_cast(round(peak_share * wall_ns) AS BIGINT) AS dur_ns
FROM (SELECT run, device, wall_ns, unnest(losses) AS lost FROM _utilisation_at(given_flops_per_second, given_bytes_per_second) WHERE mfu IS NOT NULL)
WHERE peak_share <> 0 ORDER BY run, device, peak_share DESC, loss;
