-- uses: aggregates, graphs

-- The likely inputs and outputs of each graph: its placeholders, and the nodes that feed no other. Functions, and
-- the nodes that save, initialise and train, are left out.
-- @graph_node_id: The row of `graph_nodes`.
-- @graph_id: The row of `graphs`.
-- @run: The run.
-- @direction: `input` or `output`.
-- @name: The node's name.
-- @op: Its op type.
-- @dtype: An input's element type.
-- @shape: An input's shape, as text.
CREATE VIEW graph_ends AS
WITH own AS NOT MATERIALIZED (
    FROM graph_nodes
    WHERE function IS NULL AND NOT regexp_matches(name, '^(save(_\d+)?/|saver_filename$)')
        AND NOT list_contains(inputs, 'saver_filename')
)
SELECT graph_node_id, graph_id, run, 'input' AS direction, name, op, min(dtype) AS dtype, min(text) FILTER (key = 'shape') AS shape
FROM own LEFT JOIN graph_attrs USING (graph_node_id)
WHERE op IN ('Placeholder', 'PlaceholderV2', 'PlaceholderWithDefault', '_Arg')
GROUP BY ALL HAVING min(dtype) IS DISTINCT FROM 'resource'
UNION ALL
SELECT graph_node_id, own.graph_id, run, 'output', name, op, NULL, NULL
FROM own ANTI JOIN graph_edges ON src_id = graph_node_id
WHERE NOT regexp_matches(name, '(^|/)(gradients|report_uninitialized\w*)(_\d+)?/|/read$')
    AND NOT regexp_matches(op, '^(Const|NoOp|Placeholder.*|Assign.*|.*Variable.*|Var[A-Z].*|Queue.*|.*Summary|(Resource)?Apply.*)$');

-- The weights of each graph by their outermost scope, and in all. They are its variables, optimiser slots included;
-- in a graph without variables, such as a frozen one, they are its constants.
-- @graph_id: The row of `graphs`.
-- @run: The run.
-- @scope: The first part of their names. NULL for the whole graph.
-- @kind: `variable` or `constant`.
-- @num_tensors: How many there are.
-- @num_elements: The sum of their elements.
-- @size_bytes: The sum of their sizes.
CREATE VIEW graph_weights AS
WITH weights AS (
    SELECT *, split_part(name, '/', 1) AS top FROM graph_parameters
    QUALIFY kind = 'variable' OR (
        NOT bool_or(kind = 'variable') OVER (PARTITION BY graph_id) AND len(shape) > 0
        -- A short constant of these types is a shape, a list of axes or a mask.
        AND (num_elements > 64 OR dtype NOT IN ('string', 'bool', 'int32', 'int64')))
)
SELECT graph_id, min(run) AS run, top AS scope, min(kind) AS kind, count(*) AS num_tensors,
       shared_total(num_elements) AS num_elements, shared_total(size_bytes) AS size_bytes
FROM weights GROUP BY graph_id, ROLLUP (top);
