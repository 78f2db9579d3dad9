-- A shape, if all of it is known. Grappler names unknown dimensions -2, -3 and so on.
CREATE MACRO shared_known(shape) AS CASE WHEN coalesce(list_min(shape), 0) >= 0 THEN shape END;

CREATE MACRO shared_elements(shape) AS CASE WHEN len(shape) = 0 THEN 1 ELSE list_product(shape) END;

-- The dimensions that two shapes broadcast to, last first.
CREATE MACRO shared_broadcast(x, y) AS CASE WHEN x IS NOT NULL AND y IS NOT NULL THEN
    [if(coalesce(pair[1], 1) = 1, coalesce(pair[2], 1), pair[1]) FOR pair IN list_zip(list_reverse(x), list_reverse(y))]
END;

CREATE MACRO shared_element_bytes(dtype) AS CASE dtype
    WHEN 'float32' THEN 4 WHEN 'float16' THEN 2 WHEN 'bfloat16' THEN 2 WHEN 'int32' THEN 4 WHEN 'bool' THEN 1
    ELSE (try_cast(regexp_extract(dtype, '^[a-z]+(\d+)', 1) AS INT) + 7) // 8 END;

-- The inputs of each of the `chosen` ops of a trace: the outputs of the nodes that its label names.
CREATE MACRO shared_labelled_inputs(chosen) AS TABLE
WITH listed AS (
    SELECT run, label, unnest(inputs) AS input, generate_subscripts(inputs, 1) - 1 AS slot
    FROM (SELECT run, label, string_split(regexp_extract(label, ' = [^\s(]+\((.+)\)$', 1), ', ') AS inputs
          FROM (SELECT DISTINCT run, label FROM query_table(chosen)))
),
-- A Recv has no row. It is named after its sender, but does not say which output it carries.
named AS MATERIALIZED (
    SELECT run, label, slot, coalesce(ran, regexp_replace(input, '(/_\d+|(_[SG]\d+)+)$', '')) AS name,
           if(ran IS NULL, NULL, coalesce(try_cast(split_part(input, ':', 2) AS BIGINT), 0)) AS src_slot
    FROM listed LEFT JOIN (SELECT DISTINCT run AS ran_in, name AS ran FROM nodes WHERE kind IN ('op', 'launch'))
        ON ran_in = run AND ran = split_part(input, ':', 1)
    WHERE input <> '' AND input[1] <> '^'
),
senders AS MATERIALIZED (
    SELECT name, src_slot, row_number() OVER () AS tensor FROM (SELECT DISTINCT name, src_slot FROM named)
),
produced AS MATERIALIZED (
    SELECT step_id, tensor, parent_id, start_ns, dtype, shape, hash(dtype, shape) AS likeness
    FROM outputs o JOIN (FROM nodes JOIN senders USING (name)) USING (node_id)
    WHERE coalesce(src_slot = o.slot, true) AND NOT is_duplicate
),
varying AS MATERIALIZED (
    SELECT step_id, tensor FROM produced GROUP BY ALL HAVING min(likeness) <> max(likeness)
),
wanted AS MATERIALIZED (
    SELECT node_id, step_id, parent_id, start_ns, slot, tensor, senders.src_slot
    FROM query_table(chosen)
    JOIN (SELECT run, label, slot, tensor FROM named JOIN senders
          ON senders.name = named.name AND senders.src_slot IS NOT DISTINCT FROM named.src_slot) USING (run, label)
    JOIN senders USING (tensor)
)
SELECT node_id, slot, dtype, shape
FROM (FROM wanted ANTI JOIN varying USING (step_id, tensor))
LEFT JOIN (SELECT DISTINCT ON (step_id, tensor) step_id, tensor, dtype, shape FROM produced) USING (step_id, tensor)
UNION ALL
-- In a loop, or in several functions, a name can have several shapes. Take the latest of the same call.
SELECT node_id, slot, dtype, if(src_slot IS NULL, NULL, shape)
FROM (SELECT *, coalesce(parent_id, -1) AS call FROM wanted SEMI JOIN varying USING (step_id, tensor))
ASOF LEFT JOIN (SELECT *, coalesce(parent_id, -1) AS call FROM produced SEMI JOIN varying USING (step_id, tensor))
    USING (step_id, tensor, call, start_ns);

-- The shapes that a graph gives for the outputs of its nodes.
CREATE VIEW shared_static_shapes AS
SELECT graph_node_id, arg_min(if(key = '_output_shapes', shape_list, [shape]), key) AS shapes
FROM graph_attrs JOIN graph_nodes USING (graph_node_id)
WHERE key = '_output_shapes' OR (key = 'value' AND op = 'Const')
   OR (key = 'shape' AND op IN ('Placeholder', 'VariableV2') AND len(shape) > 0)  -- in old graphs, [] is unknown
GROUP BY graph_node_id;
