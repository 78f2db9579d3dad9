-- uses: aggregates, bodies, callers, formulas, shapes

-- The shapes `a`, `b` and `c` of each op's first three inputs, from a table of `id`, `slot`, `dtype` and `shape`.
-- `given` counts the elements of all its inputs, and `width` is the size of an element of the largest.
CREATE MACRO shared_operands(tensors) AS TABLE
SELECT id, count(*) AS inputs, any_value(dims) FILTER (slot = 0) AS a, any_value(dims) FILTER (slot = 1) AS b,
       any_value(dims) FILTER (slot = 2) AS c, if(count(dims) = count(*), sum(shared_elements(dims)), NULL) AS given,
       arg_max(size, (shared_elements(dims), size)) FILTER (dims IS NOT NULL) AS width
FROM (SELECT *, shared_known(shape) AS dims, shared_element_bytes(dtype) AS size FROM query_table(tensors)) GROUP BY id;

-- What a graph says of each node that has a formula. The shapes `a`, `b`, `c` and `result` can be partly unknown.
-- A node that is not in `inferred_shapes` has the shapes that its graph records.
CREATE VIEW shared_graph_operands AS
WITH formulas AS (SELECT op, shared_formula(op) AS formula FROM (SELECT DISTINCT op FROM graph_nodes)),
counted AS MATERIALIZED (
    SELECT graph_node_id, graph_id, run, name, formula, input_shapes, output_shapes
    FROM graph_nodes JOIN formulas USING (op) LEFT JOIN inferred_shapes USING (graph_node_id) WHERE formula IS NOT NULL
),
recorded AS MATERIALIZED (FROM shared_static_shapes),
fed AS (
    SELECT dst_id AS graph_node_id,
           list(shapes[1 + coalesce(src_slot, if(len(shapes) = 1, 0, NULL))] ORDER BY dst_slot) AS recorded_inputs
    FROM graph_edges LEFT JOIN recorded ON graph_node_id = src_id
    WHERE NOT is_control AND dst_id IN (SELECT graph_node_id FROM counted WHERE input_shapes IS NULL) GROUP BY dst_id
),
settings AS (
    SELECT graph_node_id, min(dtype) FILTER (key = 'T') AS dtype,
           min(string_value) FILTER (key = 'equation') AS equation,
           {'flip_a': min(bool_value) FILTER (key IN ('transpose_a', 'adj_x')),
            'flip_b': min(bool_value) FILTER (key IN ('transpose_b', 'adj_y')),
            'strides': min(int_list) FILTER (key = 'strides'), 'dilations': min(int_list) FILTER (key = 'dilations'),
            'padding': min(string_value) FILTER (key = 'padding'),
            'pads': min(int_list) FILTER (key = 'explicit_paddings'),
            'channels_first': min(string_value) FILTER (key = 'data_format') SIMILAR TO 'NC.*|CHANNELS_FIRST'} AS attrs
    FROM graph_attrs SEMI JOIN counted USING (graph_node_id) GROUP BY graph_node_id
),
joined AS (
    SELECT *, nullif(coalesce(input_shapes, recorded_inputs), []) AS operands
    FROM counted LEFT JOIN fed USING (graph_node_id) LEFT JOIN recorded USING (graph_node_id)
    LEFT JOIN settings USING (graph_node_id)
)
SELECT graph_node_id, graph_id, run, name, formula, len(operands) AS inputs,
       operands[1] AS a, operands[2] AS b, operands[3] AS c, coalesce(output_shapes[1], shapes[1]) AS result,
       if(list_bool_and([shared_known(shape) IS NOT NULL FOR shape IN operands]),
          list_sum([shared_elements(shape) FOR shape IN operands]), NULL) AS given,
       shared_element_bytes(dtype) AS width, equation, attrs
FROM joined;

-- A node's name within its function. When a call, a branch or a loop is inlined, its name is put in front.
CREATE MACRO _inner_name(name) AS
    regexp_replace(name, '^(.*/)?((Stateful)?PartitionedCall(_\d+)?|(then|else|body|cond|branch\d+)/_\d+)/', '');

-- The paths under which each node with a formula can have run: its own, and for a product, those of the ops that it
-- may be fused with. A fused op has the name of its last part, such as the Relu, and the other parts do not run.
CREATE MACRO _paths_when_run(placed, executed) AS TABLE
WITH RECURSIVE fusable AS MATERIALIZED (
    SELECT op FROM (SELECT DISTINCT op FROM graph_nodes)
    WHERE shared_formula(op) IN ('unary', 'binary', 'sum') OR regexp_full_match(op, 'FusedBatchNorm(V\d)?|Squeeze')
),
feeds AS MATERIALIZED (
    SELECT src_id AS last_id, dst_id, shared_path(name) AS dst_name
    FROM graph_edges JOIN (FROM graph_nodes SEMI JOIN fusable USING (op)) ON graph_node_id = dst_id WHERE NOT is_control
),
chains AS (
    SELECT run, caller, body, prefix, graph_node_id, graph_node_id AS last_id, path, 0 AS depth
    FROM query_table(placed) WHERE shared_family(formula) <> 'elementwise'
    UNION
    SELECT run, caller, body, prefix, graph_node_id, dst_id, prefix || dst_name, depth + 1
    FROM (FROM chains ANTI JOIN query_table(executed) USING (run, caller, path)) JOIN feeds USING (last_id)
    WHERE depth < 8  -- a bias and a GELU come to seven
)
SELECT run, caller, body, prefix, graph_node_id, path FROM chains
UNION SELECT run, caller, body, prefix, graph_node_id, path FROM query_table(placed) WHERE formula IS NOT NULL;

-- A node's vote on the shape of the run's nodes of its name. NULL abstains, and [-1] prevents an agreement.
CREATE MACRO _vote(shape, lacks_shapes, has_namesake) AS CASE
    WHEN has_namesake THEN coalesce(shape, [-1]) WHEN lacks_shapes THEN shared_known(shape) ELSE shape END;

-- The graphs whose unknown dimensions do not mean that they vary. A partition lacks what comes from other devices,
-- and a function as written lacks the shapes of its variables, which its optimised form has.
CREATE VIEW _graphs_lacking_shapes AS
SELECT graph_id FROM graphs WHERE role = 'partition'
UNION
SELECT graph_id FROM graph_links
WHERE role = 'written' AND bundle_id IN (SELECT bundle_id FROM graph_links WHERE role = 'optimised');

-- The operands of each node name that ran at each of `sites`, a table like `shared_call_sites`, where the graphs of its
-- function agree on them. Where the file records no functions, all the run's nodes of that name have to agree.
CREATE MACRO shared_named_operands(sites) AS TABLE
WITH described AS MATERIALIZED (FROM shared_graph_operands WHERE run IN (SELECT run FROM steps)),
executed AS NOT MATERIALIZED (
    SELECT node_id, parent_id, step_id, run, kind, name, op FROM nodes
    WHERE kind IN ('op', 'launch', 'kernel') AND launch_id IS NULL AND run IN (SELECT run FROM described)
      AND node_id NOT IN (SELECT node_id FROM node_stats WHERE key = 'hlo_op')
),
named AS MATERIALIZED (SELECT DISTINCT site, name, op FROM shared_with_sites('executed', sites)),
ran AS MATERIALIZED (
    SELECT *, shared_path(prefix || name) AS path
    FROM named JOIN (SELECT DISTINCT site, run, caller, host, function, prefix FROM query_table(sites)) USING (site)
    LEFT JOIN (SELECT op, shared_formula(op) AS formula FROM (SELECT DISTINCT op FROM named)) USING (op)
),
produced AS (
    SELECT DISTINCT caller, path, formula, shape
    FROM (SELECT DISTINCT site, name, op, shape FROM outputs JOIN shared_with_sites('executed', sites) USING (node_id))
    JOIN (FROM ran WHERE caller <> 0) USING (site, name, op)
),
sought AS MATERIALIZED (
    SELECT site, run, caller, name, formula, path, true AS is_whole FROM ran
    UNION SELECT site, run, caller, name, formula, _inner_name(name), false FROM ran WHERE caller = 0
),
bodies AS MATERIALIZED (FROM shared_bodies('ran')),
entered AS MATERIALIZED (FROM shared_entered_scopes('ran')),
placed AS MATERIALIZED (
    SELECT n.*, formula, given + shared_elements(shared_known(result)) AS elements
    FROM shared_body_nodes('bodies', 'entered') n LEFT JOIN described USING (graph_node_id)
    UNION ALL BY NAME
    SELECT run, 0::UBIGINT AS caller, hash(graph_id) AS body, '' AS prefix, graph_node_id, formula,
           shared_path(name) AS path
    FROM described WHERE run IN (SELECT run FROM ran WHERE caller = 0)
),
matched AS MATERIALIZED (
    FROM _paths_when_run('placed', 'sought')
    JOIN (SELECT graph_node_id, formula, result FROM described) USING (graph_node_id)
    SEMI JOIN sought USING (run, caller, path, formula)
),
owned AS (
    FROM shared_own_bodies('bodies', 'placed', 'matched', 'ran', 'entered', 'produced')
    UNION SELECT caller, body FROM matched WHERE caller = 0
),
candidates AS (
    SELECT d.*, caller, path, graph_id IN (FROM _graphs_lacking_shapes) AS lacks_shapes,
           count(*) OVER (PARTITION BY caller, body, path, d.formula) > 1 AS has_namesake
    FROM matched SEMI JOIN owned USING (caller, body) JOIN described d USING (graph_node_id)
),
votes AS (
    SELECT * REPLACE (_vote(a, lacks_shapes, has_namesake) AS a, _vote(b, lacks_shapes, has_namesake) AS b,
                      _vote(c, lacks_shapes, has_namesake) AS c, _vote(result, lacks_shapes, has_namesake) AS result)
    FROM candidates
),
agreed AS (
    SELECT run, caller, path, formula, count(a) + count(result) > 0 AS has_votes, shared_agreed(inputs) AS inputs,
           shared_known(shared_agreed(a)) AS a, shared_known(shared_agreed(b)) AS b,
           shared_known(shared_agreed(c)) AS c, shared_known(shared_agreed(result)) AS result,
           shared_agreed(given) AS given, shared_agreed(width) AS width,
           shared_agreed(equation) AS equation, shared_agreed(attrs) AS attrs
    FROM votes GROUP BY run, caller, path, formula
)
SELECT DISTINCT ON (site, name, formula) site, name, agreed.* REPLACE (if(a IS NULL, NULL, given) AS given)
FROM sought JOIN agreed USING (run, caller, path, formula)
ORDER BY site, name, formula, NOT has_votes, NOT is_whole;
