-- uses: aggregates, callers, formulas, operands, ops, programs, shapes, stated

-- Each row of `ops` with its floating-point operations, from the shapes that it ran with.
-- A trace or a timeline has the shapes of outputs, and a profile with `host_tracer_level=3` may have those of inputs.
-- The graph of its function supplies the rest, such as an einsum's equation or, in a profile of a CPU, a convolution's strides.
-- @node_id: The row of `ops`.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device that did the work.
-- @name: The node's name.
-- @op: The op type that ran.
-- @dur_ns: Its time, as in `ops`.
-- @family: `matmul`, `convolution`, `einsum` or `elementwise`. NULL for an op without a formula.
-- @flops: Its operations; a multiply-add is 2. NULL without a formula or shapes.
-- @basis: `trace`; `graph` if shapes came from a graph of the run; `compiler` for XLA's own count; `program` for one by XLA's rules.
-- @accessed_bytes: Its inputs and its result, each read or written once. Of one that is sliced, XLA counts the slice.
-- @bytes_per_flop: Those bytes over its operations. A high figure means that memory limits it.
-- @flops_per_second: What it achieved. NULL where only its launch was timed.
-- @product_flops: The part of `flops` in products, convolutions and attention. NULL if it may have some that are not counted.
-- @recomputed_flops: The part of those that repeats earlier work, as under `jax.checkpoint`.
-- @operand_bits: For a product, the width of the numbers that it multiplies.
CREATE VIEW flops AS
WITH formulas AS MATERIALIZED (SELECT op, shared_formula(op) AS formula FROM (SELECT DISTINCT op FROM nodes)),
-- Without its launch, each of a node's kernels is a row of `ops`, and none can be given all the node's operations.
split AS (
    SELECT step_id, kind, name FROM nodes WHERE kind = 'kernel' AND launch_id IS NULL AND NOT is_duplicate
    GROUP BY ALL HAVING min(kernel) <> max(kernel)
),
-- An op that XLA compiled can be several instructions, or share one. An eager op only has the name of its type.
unlike_their_nodes AS (
    SELECT node_id FROM node_stats WHERE key = 'hlo_op' OR (key = 'is_eager' AND int_value = 1)
    UNION SELECT node_id FROM nodes WHERE raw_name = 'EagerKernelExecute' OR contains(device, 'TPU:')
),
chosen AS MATERIALIZED (
    SELECT node_id, step_id, parent_id, kind, start_ns, run, label, formula,
           if(node_id IN (FROM unlike_their_nodes), NULL, name) AS name
    FROM nodes JOIN formulas USING (op) ANTI JOIN split USING (step_id, kind, name)
    WHERE formula IS NOT NULL AND NOT is_duplicate AND kind IN ('op', 'launch', 'kernel') AND launch_id IS NULL
),
fed AS (
    SELECT node_id AS id, slot, dtype, shape FROM shared_labelled_inputs('chosen')
    UNION ALL SELECT node_id, slot, dtype, shape FROM inputs SEMI JOIN chosen USING (node_id)
),
results AS (  -- a profile does not say which output is which
    SELECT node_id, shared_known(any_value(shape)) AS result FROM outputs SEMI JOIN chosen USING (node_id)
    WHERE coalesce(slot, 0) = 0 GROUP BY node_id HAVING count(*) = 1
),
described AS (
    WITH sites AS MATERIALIZED (FROM shared_call_sites)
    SELECT node_id, formula, coalesce(t.inputs, g.inputs) AS inputs, coalesce(t.a, g.a) AS a, coalesce(t.b, g.b) AS b,
           coalesce(t.c, g.c) AS c, coalesce(t.given, g.given) AS given, coalesce(t.width, g.width) AS width,
           -- With inputs that were traced, only a filter's shape is better taken from the graph.
           coalesce(r.result, if(t.given IS NULL OR formula LIKE '%Backprop%', g.result, NULL)) AS result,
           coalesce(e.equation, g.equation) AS equation, attrs,
           if(t.given IS NULL AND (r.result IS NULL OR g.given IS NOT NULL), 'graph', 'trace') AS basis
    FROM shared_with_sites('chosen', 'sites')
    LEFT JOIN shared_operands('fed') t ON id = node_id
    LEFT JOIN results r USING (node_id)
    LEFT JOIN (SELECT node_id, min(text_value) AS equation FROM node_stats WHERE key = 'equation' GROUP BY ALL) e
        USING (node_id)
    LEFT JOIN shared_named_operands('sites') g USING (site, name, formula)
),
joined AS (
    SELECT o.*, if(p.node_id IS NULL, f.family, p.family) AS family, kind = 'launch' AND device_ns IS NULL AS is_launch_time,
           coalesce(x.flops, p.flops, c.flops) AS flops,
           CASE WHEN x.flops IS NOT NULL THEN 'compiler' WHEN p.flops IS NOT NULL THEN 'program' ELSE basis END AS basis,
           coalesce(x.accessed_bytes, p.accessed_bytes, c.accessed_bytes) AS accessed_bytes,
           CASE WHEN p.node_id IS NOT NULL OR category IS NOT NULL THEN coalesce(p.product_flops, x.product_flops)
                WHEN f.family <> 'elementwise' THEN c.flops
                WHEN NOT may_hide_products AND is_compiled IS NULL THEN 0 END AS in_products,
           CASE WHEN p.product_flops IS NOT NULL THEN p.recomputed_flops
                WHEN shared_is_recomputed(name) THEN in_products ELSE 0 * in_products END AS recomputed_flops,
           coalesce(p.operand_bits, if(f.family <> 'elementwise', 8 * width, NULL)) AS operand_bits
    FROM ops o
    LEFT JOIN (SELECT node_id, kind, event_type_id FROM nodes WHERE kind = 'launch' OR event_type_id IS NOT NULL) USING (node_id)
    LEFT JOIN (SELECT op, shared_family(formula) AS family,
                      shared_is_product(op, '') OR regexp_matches(op, '^_?Xla(Run|Launch)|(?i)attention') AS may_hide_products
               FROM formulas) f USING (op)
    LEFT JOIN shared_counted('described') c USING (node_id)
    LEFT JOIN (SELECT node_id, true AS is_compiled FROM compiled_ops) USING (node_id)
    LEFT JOIN shared_stated x USING (event_type_id)
    LEFT JOIN shared_compiled_costs p ON p.node_id = o.node_id
)
SELECT node_id, step_id, run, step, tag, device, name, op, dur_ns, family, flops,
       if(flops IS NULL, NULL, basis) AS basis, accessed_bytes, accessed_bytes / nullif(flops, 0) AS bytes_per_flop,
       if(is_launch_time, NULL, flops * 1e9 / nullif(dur_ns, 0)) AS flops_per_second,
       in_products AS product_flops, recomputed_flops, operand_bits
FROM joined;

-- The operations of each node of a graph that has a formula, from the shapes that it gives. No trace is needed.
-- @graph_node_id: The row of `graph_nodes`.
-- @graph_id: The row of `graphs`. A run can have several forms of one graph, so add up within this.
-- @run: The run.
-- @function: The function that it is in, if any.
-- @name: The node's name.
-- @op: Its op type.
-- @family: `matmul`, `convolution`, `einsum` or `elementwise`.
-- @flops: The operations of one execution. NULL if a dimension, such as the batch, is unknown.
CREATE VIEW graph_flops AS
WITH described AS (
    SELECT * REPLACE (shared_known(a) AS a, shared_known(b) AS b, shared_known(c) AS c, shared_known(result) AS result)
    FROM shared_graph_operands
)
SELECT graph_node_id, g.graph_id, g.run, function, g.name, op, shared_family(formula) AS family, flops
FROM shared_counted('described') c JOIN graph_nodes g USING (graph_node_id);

-- `flops`, with `is_uncounted` set on each product or convolution that lacks a count. On a device for which XLA gives
-- the counts, an op without one does no arithmetic.
CREATE VIEW shared_flops_with_gaps AS
SELECT *, flops IS NULL AND (shared_is_product(op, name) OR coalesce(family IN ('matmul', 'convolution'), false))
          AND NOT bool_or(basis IS NOT DISTINCT FROM 'compiler') OVER (PARTITION BY run, device) AS is_uncounted
FROM flops;

-- What each device achieved in each run, and how much of its time that covers. For one op, group `flops`.
-- @run: The run.
-- @device: The device.
-- @num_steps: The steps in which it worked.
-- @total_ns: The time of all its ops.
-- @counted_share: The share of that time in ops whose operations are known.
-- @flops: Those operations.
-- @flops_per_second: The rate within those that have any. Ops that overlap share the device, so its own rate can be higher.
-- @bytes_per_flop: The bytes that they accessed, over their operations.
-- @uncounted_products: Its executions of matrix products and convolutions that have no count. `flops` lacks them.
-- @uncounted_product_ns: Their time.
CREATE VIEW efficiency AS
SELECT run, device, count(DISTINCT step_id) AS num_steps, sum(dur_ns)::BIGINT AS total_ns,
       coalesce(sum(dur_ns) FILTER (f.flops IS NOT NULL), 0) / nullif(sum(dur_ns), 0) AS counted_share,
       shared_total(f.flops) AS flops,
       sum(f.flops_per_second * dur_ns) / sum(dur_ns) FILTER (f.flops_per_second > 0) AS flops_per_second,
       sum(accessed_bytes) FILTER (f.bytes_per_flop IS NOT NULL) / sum(f.flops) FILTER (f.bytes_per_flop IS NOT NULL)
           AS bytes_per_flop,
       count(*) FILTER (is_uncounted) AS uncounted_products,
       coalesce(sum(dur_ns) FILTER (is_uncounted), 0)::BIGINT AS uncounted_product_ns
FROM shared_flops_with_gaps f GROUP BY run, device;
