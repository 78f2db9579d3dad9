-- uses: ops, shapes

-- The ops that ran others inside them.
CREATE VIEW shared_calls AS SELECT node_id, op FROM nodes WHERE kind IN ('op', 'launch') AND self_ns < dur_ns;

-- The rows of `op_graph_nodes` for some ops. `chosen` names a table with those rows of `ops`.
CREATE MACRO shared_in_graphs(chosen) AS TABLE
WITH step_graphs AS (
    SELECT step_id, list_sort(list(DISTINCT graph_id))::VARCHAR AS graph_set FROM graph_links GROUP BY step_id
),
executed AS (
    SELECT o.node_id, step_id, run, step, tag, device, name, o.op, dur_ns, graph_set,
           caller.node_id IS NOT NULL AS in_call, caller.op AS caller
    FROM query_table(chosen) o
    LEFT JOIN step_graphs USING (step_id)
    LEFT JOIN shared_calls caller ON caller.node_id = o.parent_id
),
wanted AS (SELECT DISTINCT run, graph_set, device, name, op, in_call, caller FROM executed),
-- Where each step has a file and a graph of its own, trying every graph of the run would take quadratic time.
in_own_graphs AS (
    SELECT e.run, graph_set, e.device, name, e.op, in_call, caller, graph_node_id
    FROM (SELECT *, unnest(graph_set::BIGINT[]) AS graph_id FROM wanted) e
    JOIN graph_nodes g USING (graph_id, name)
    WHERE (g.function IS NOT NULL) = in_call
),
elsewhere AS (
    SELECT e.*, graph_node_id
    FROM (FROM wanted EXCEPT SELECT * EXCLUDE (graph_node_id) FROM in_own_graphs) e JOIN graph_nodes USING (run, name)
),
candidates AS (
    SELECT e.*, role, g.op AS graph_op
    FROM (FROM in_own_graphs UNION ALL FROM elsewhere) e
    JOIN graph_nodes g USING (graph_node_id)
    JOIN graphs USING (graph_id)
    QUALIFY rank() OVER (
        PARTITION BY e.run, graph_set, e.device, e.name, e.op, in_call, caller
        ORDER BY (g.function IS NOT NULL) <> in_call,
                 NOT coalesce(list_contains(graph_set::BIGINT[], g.graph_id), false),
                 g.op IS DISTINCT FROM e.op,
                 list_position(['partition', 'optimised', 'written'], role),
                 g.function IS DISTINCT FROM caller,
                 g.device IS DISTINCT FROM e.device) = 1
),
best AS (
    SELECT run, graph_set, device, name, op, in_call, caller, max(graph_node_id) AS graph_node_id,
           arg_max(role, graph_node_id) AS graph_role, arg_max(graph_op, graph_node_id) AS graph_op,
           count(*) > 1 AS is_ambiguous
    FROM candidates GROUP BY ALL
)
SELECT e.node_id, e.step_id, e.run, step, tag, e.device, e.name, e.op, e.dur_ns,
       graph_node_id, graph_role, graph_op, is_ambiguous
FROM executed e
LEFT JOIN best b
    ON b.run = e.run AND b.name = e.name AND b.in_call = e.in_call AND b.op IS NOT DISTINCT FROM e.op
    AND b.graph_set IS NOT DISTINCT FROM e.graph_set AND b.device IS NOT DISTINCT FROM e.device
    AND b.caller IS NOT DISTINCT FROM e.caller;

-- Each row of `ops` with its node in a graph of the same run.
-- A node named `Relu` may have run as `_FusedMatMul`, so the step's own partition graph comes first.
-- @node_id: The row of `ops`.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device that did the work.
-- @name: The node's name.
-- @op: The op type that ran.
-- @dur_ns: Its time, as in `ops`.
-- @graph_node_id: The row of `graph_nodes`. NULL if no graph of the run has this name.
-- @graph_role: The role of that node's graph.
-- @graph_op: The op type there.
-- @is_ambiguous: Whether other nodes matched as well; then this is the last one.
CREATE VIEW op_graph_nodes AS WITH every_op AS NOT MATERIALIZED (FROM ops) FROM shared_in_graphs('every_op');

-- Each row of `ops` with its node in the step's cost graph, or else in the run's last one that has it.
-- @node_id: The row of `ops`.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device that did the work.
-- @name: The node's name.
-- @op: The op type that ran.
-- @dur_ns: Its time, as in `ops`.
-- @cost_node_id: The row of `cost_nodes`. NULL without one, as in the body of a function.
-- @compute_cost_ns: The cost there.
-- @is_same_step: Whether that cost graph came with this step. NULL without a cost node.
CREATE VIEW op_cost_nodes AS
WITH of_step AS (SELECT step_id, name, max(cost_node_id) AS id FROM cost_nodes GROUP BY ALL),
of_run AS (  -- ids would tell only which was exported last
    SELECT run, name, arg_max(cost_node_id, (coalesce(step, -1), path, cost_node_id)) AS id
    FROM cost_nodes JOIN (SELECT source_id, path FROM sources) USING (source_id) GROUP BY ALL
)
SELECT o.node_id, o.step_id, o.run, o.step, o.tag, o.device, o.name, o.op, o.dur_ns, cost_node_id, compute_cost_ns,
       CASE WHEN cost_node_id IS NOT NULL THEN c.step_id IS NOT DISTINCT FROM o.step_id END AS is_same_step
FROM ops o
LEFT JOIN shared_calls caller ON caller.node_id = o.parent_id
LEFT JOIN of_step s ON s.step_id = o.step_id AND s.name = o.name
LEFT JOIN of_run r ON r.run = o.run AND r.name = o.name
LEFT JOIN cost_nodes c ON cost_node_id = CASE WHEN caller.node_id IS NULL THEN coalesce(s.id, r.id) END;

-- For each run, the share of `ops` that found its graph node and its cost node.
-- @run: The run.
-- @num_ops: Its rows in `ops`.
-- @graph_share: The share of those with a graph node.
-- @graph_time_share: The same, weighted by time.
-- @cost_share: The share with a cost node.
-- @cost_time_share: The same, weighted by time.
CREATE VIEW op_match_shares AS
WITH in_graph AS (
    SELECT run, count(*) AS num_ops, count(graph_node_id) / count(*) AS graph_share,
           sum(if(graph_node_id IS NOT NULL, dur_ns, 0)) / nullif(sum(dur_ns), 0) AS graph_time_share
    FROM op_graph_nodes GROUP BY run
),
in_costs AS (
    SELECT run, count(cost_node_id) / count(*) AS cost_share,
           sum(if(cost_node_id IS NOT NULL, dur_ns, 0)) / nullif(sum(dur_ns), 0) AS cost_time_share
    FROM op_cost_nodes GROUP BY run
)
FROM in_graph JOIN in_costs USING (run);

-- Each Send node with its Recv: the edges between partitions. An end that no graph holds is NULL.
-- @run: The run.
-- @send_id: The Send's `graph_node_id`.
-- @recv_id: The Recv's `graph_node_id`.
-- @tensor_name: The name that pairs them.
-- @src_name: The node whose output is sent.
-- @src_device: The device that sends.
-- @dst_device: The device that receives.
-- @dtype: The tensor's type.
CREATE VIEW graph_transfers AS
WITH together AS (
    SELECT graph_set, unnest(graph_set) AS graph_id
    FROM (SELECT DISTINCT list_sort(list(DISTINCT graph_id)) AS graph_set FROM graph_links GROUP BY bundle_id, role)
),
ends AS (
    SELECT graph_node_id, graph_id, run, device, op LIKE '%Send' AS sends,
           min(string_value) FILTER (key = 'tensor_name') AS tensor_name,
           coalesce(min(string_value) FILTER (key = 'send_device'), '') AS send_device,
           coalesce(min(string_value) FILTER (key = 'recv_device'), '') AS recv_device,
           min(dtype) FILTER (key IN ('T', 'tensor_type')) AS dtype
    FROM graph_nodes JOIN graph_attrs USING (graph_node_id)
    WHERE op IN ('_Send', '_HostSend', '_Recv', '_HostRecv')
    GROUP BY ALL
),
placed AS (FROM ends JOIN together USING (graph_id))
SELECT DISTINCT run, s.graph_node_id AS send_id, r.graph_node_id AS recv_id, tensor_name, src_name,
       s.device AS src_device, r.device AS dst_device, coalesce(s.dtype, r.dtype) AS dtype
FROM (FROM placed WHERE sends) s
FULL JOIN (FROM placed WHERE NOT sends) r USING (run, graph_set, tensor_name, send_device, recv_device)
LEFT JOIN graph_edges e ON e.dst_id = s.graph_node_id AND e.dst_slot = 0;

-- What became of a graph between being written and being run: a row for each top-level node that changed.
-- The graph as written is the function's own, or else the one of the run that shares the most names.
-- @run: The run.
-- @bundle_id: The first bundle in `graph_links` that ran in this form.
-- @name: The node's name.
-- @change: `removed` (optimised away, or not needed by this step), `added`, `replaced` (by another op) or `fused`.
-- @written_op: Its op as written.
-- @ran_op: Its op as it ran.
-- @fused_into: For `fused`, the node that does its work.
-- @written_id: Its `graph_node_id` as written.
-- @ran_id: Its `graph_node_id` as it ran.
CREATE VIEW graph_changes AS
WITH RECURSIVE forms AS (
    SELECT run, min(bundle_id) AS bundle_id, ran, own
    FROM (
        SELECT run, bundle_id, max(graph_id) FILTER (role = 'written') AS own,
               list_sort(coalesce(list(DISTINCT graph_id) FILTER (role = 'partition'),
                                  list(DISTINCT graph_id) FILTER (role = 'optimised'))) AS ran
        FROM graph_links GROUP BY ALL)
    WHERE ran IS NOT NULL GROUP BY ALL
),
top_level AS (SELECT graph_node_id, graph_id, run, name, op FROM graph_nodes WHERE function IS NULL),
ran AS (FROM (SELECT bundle_id, own, unnest(ran) AS graph_id FROM forms) JOIN top_level USING (graph_id)),
pairs AS (
    SELECT bundle_id, w.graph_id
    FROM ran JOIN top_level w USING (run, name)
    WHERE w.graph_id IN (SELECT graph_id FROM graph_links WHERE role = 'written') AND coalesce(w.graph_id = own, true)
    GROUP BY bundle_id, w.graph_id
    QUALIFY row_number() OVER (PARTITION BY bundle_id ORDER BY count(*) DESC, w.graph_id DESC) = 1
),
compared AS (
    SELECT run, bundle_id, name, w.op AS written_op, r.op AS ran_op,
           w.graph_node_id AS written_id, r.graph_node_id AS ran_id
    FROM (FROM pairs JOIN top_level USING (graph_id)) w
    FULL JOIN (FROM ran SEMI JOIN pairs USING (bundle_id)) r USING (run, bundle_id, name)
    WHERE w.op IS DISTINCT FROM r.op
),
-- A fused node has the name of its last part. The others are the removed nodes that fed it, of the ops it lists.
parts AS (
    SELECT bundle_id, written_id, name AS fused_into, 0 AS depth,
           concat(ran_op, ' ', array_to_string(string_list, ' ')) AS fused_ops
    FROM compared LEFT JOIN graph_attrs ON graph_node_id = ran_id AND key = 'fused_ops'
    WHERE ran_op LIKE '\_%Fused%' ESCAPE '\' AND written_id IS NOT NULL
    UNION
    SELECT p.bundle_id, c.written_id, fused_into, depth + 1, fused_ops
    FROM parts p
    JOIN graph_edges ON dst_id = p.written_id AND NOT is_control
    JOIN compared c ON c.bundle_id = p.bundle_id AND c.written_id = src_id AND c.ran_id IS NULL
    WHERE depth < 4 AND contains(fused_ops, regexp_replace(c.written_op, 'V\d$', ''))
)
SELECT run, bundle_id, name,
       CASE WHEN fused_into IS NOT NULL THEN 'fused' WHEN ran_id IS NULL THEN 'removed'
            WHEN written_id IS NULL THEN 'added' ELSE 'replaced' END AS change,
       written_op, ran_op, fused_into, written_id, ran_id
FROM compared
LEFT JOIN (SELECT bundle_id, written_id, min(fused_into) AS fused_into FROM parts GROUP BY ALL)
    USING (bundle_id, written_id);

-- The variables and constants of each graph, with their sizes. A frozen model's weights are constants.
-- @graph_node_id: The row of `graph_nodes`.
-- @graph_id: The row of `graphs`.
-- @run: The run.
-- @function: The function that it is in, if any.
-- @name: The node's name.
-- @scope: The name up to its last `/`.
-- @kind: `variable` or `constant`.
-- @dtype: Its element type.
-- @shape: Its dimensions.
-- @num_elements: Their product.
-- @size_bytes: Its size. NULL for a variable of strings.
CREATE VIEW graph_parameters AS
SELECT n.graph_node_id, graph_id, run, function, name, shared_scope(name) AS scope,
       CASE op WHEN 'Const' THEN 'constant' ELSE 'variable' END AS kind,
       coalesce(sized.dtype, typed.dtype) AS dtype, sized.shape, sized.num_elements,
       coalesce(sized.size_bytes, try(sized.num_elements * shared_element_bytes(typed.dtype))) AS size_bytes
FROM graph_nodes n
JOIN graph_attrs sized ON sized.graph_node_id = n.graph_node_id AND sized.key = if(op = 'Const', 'value', 'shape')
LEFT JOIN graph_attrs typed ON typed.graph_node_id = n.graph_node_id AND typed.key = 'dtype'
WHERE op IN ('Const', 'Variable', 'VariableV2', 'VarHandleOp');
