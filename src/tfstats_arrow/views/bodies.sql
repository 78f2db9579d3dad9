-- uses: formulas, ops, shapes

-- This file finds which graph is the body of each function that a profile called. A logged graph does not name its
-- function, so the evidence is the ops that ran. `shared_named_operands` builds the tables that these macros take:
--     ran      the distinct ops of each `caller`, with their `path` and `formula`
--     placed   the rows of `shared_body_nodes`, with each one's `formula` and the `elements` of its operands and result
--     matched  those of them that have a formula and ran, perhaps as a part of a fused op
--     produced the distinct shapes of those ops' results, as far as the profile recorded them

-- A name without the numbers that TensorFlow gives to the branches and loops that it inlines.
CREATE MACRO shared_path(name) AS regexp_replace(name, '/(then|else|body|cond|branch\d+)/_\d+/', '/\1/', 'g');

CREATE MACRO _is_update(op) AS
    regexp_matches(op, '^(Assign(Add|Sub)?(VariableOp)?$|(Resource)?(Sparse)?Apply|ResourceScatter)');

-- Each scope in which a caller ran an op: '', 'a/' and 'a/b/' for the op 'a/b/c'.
CREATE MACRO shared_entered_scopes(ran) AS TABLE
SELECT DISTINCT caller, unnest([scope[:cut] FOR cut IN range(len(scope) + 1) IF cut = 0 OR scope[cut] = '/']) AS prefix
FROM (SELECT DISTINCT caller, rtrim(path, replace(path, '/', '')) AS scope FROM query_table(ran) WHERE caller <> 0);

-- Each `body` that a caller may have run. That is any graph's top level, whose `function_id` is -1, with the partitions
-- of one graph taken together. A function in a library has to have the caller's name, unless it is in a saved model,
-- which names it anew when it is loaded. `claim` is 2 for the same name, 1 for another function and 0 for a Session.
CREATE MACRO shared_bodies(ran) AS TABLE
WITH callers AS MATERIALIZED (
    SELECT DISTINCT run, caller, host, function FROM query_table(ran) WHERE caller <> 0 AND formula IS NOT NULL
),
top_levels AS (
    SELECT run, hash(graph_ids) AS body, unnest(graph_ids) AS graph_id
    FROM (SELECT DISTINCT run, list_sort(list(DISTINCT graph_id)) AS graph_ids FROM graph_links
          SEMI JOIN callers USING (run) GROUP BY run, bundle_id, role)
)
SELECT caller, host, body, graph_id, -1 AS function_id, (function IS NOT NULL)::INT AS claim
FROM callers JOIN top_levels USING (run)
UNION ALL
SELECT caller, host, hash(function_id, name), graph_id, function_id, 1 + (name = function)::INT
FROM functions JOIN (SELECT graph_id, run FROM graphs) USING (graph_id) JOIN callers USING (run)
WHERE name = function
   OR (function IS NOT NULL AND graph_id IN (SELECT graph_id FROM graph_links WHERE meta_tags IS NOT NULL));

-- Each function that a node calls, and the `scope` that inlining puts before the names in it. `part` tells the branches
-- apart, or a loop's condition and body. A function that XLA compiles runs none of its nodes.
CREATE VIEW _callees AS
WITH listed AS (
    SELECT graph_node_id, key, coalesce(func_list, [func]) AS names FROM graph_attrs
    WHERE key IN ('f', 'then_branch', 'else_branch', 'branches', 'cond', 'body')
),
callees AS (
    SELECT graph_node_id, unnest(names) AS callee,
           if(key = 'branches', 'branch' || (generate_subscripts(names, 1) - 1),
              nullif(replace(key, '_branch', ''), 'f')) AS part
    FROM listed
    UNION ALL SELECT graph_node_id, op, NULL FROM graph_nodes WHERE op IN (SELECT name FROM functions)
)
SELECT n.graph_id, coalesce(n.function_id, -1) AS function_id, f.function_id AS callee_id, part,
       concat(shared_path(n.name), '/', part || '/') AS scope
FROM callees ANTI JOIN (FROM graph_attrs WHERE key = '_XlaMustCompile' AND bool_value) USING (graph_node_id)
JOIN graph_nodes n USING (graph_node_id) JOIN functions f ON f.graph_id = n.graph_id AND f.name = callee
WHERE part IS NOT NULL OR op = callee OR op LIKE '%PartitionedCall';

-- The nodes of each body and of the functions that it calls, each with the `path` under which it would run.
-- Only the calls in an entered scope are followed, so the profile bounds the work.
-- A branch or a loop that is not inlined runs its nodes without a prefix. The rows with `is_bare` are for that case.
CREATE MACRO shared_body_nodes(bodies, entered) AS TABLE
WITH RECURSIVE callees AS MATERIALIZED (FROM _callees),
frames AS (
    SELECT caller, body, graph_id, function_id::BIGINT AS function_id, '' AS prefix, false AS is_bare
    FROM query_table(bodies)
    UNION
    SELECT caller, body, graph_id, callee_id, if(drops_prefix, '', prefix || scope), is_bare OR drops_prefix
    FROM (FROM frames SEMI JOIN query_table(entered) USING (caller, prefix))
    JOIN (SELECT *, unnest(if(part IS NULL, [false], [false, true])) AS drops_prefix FROM callees)
        USING (graph_id, function_id)
)
SELECT run, caller, body, prefix, is_bare, graph_node_id, prefix || shared_path(name) AS path
FROM frames f JOIN graph_nodes n ON n.graph_id = f.graph_id AND coalesce(n.function_id, -1) = f.function_id;

-- The bodies that lack an op which the caller ran. Grappler adds nodes under many names, so only the updates of
-- variables and the ops with a formula count. Where it adds one of those, the name has `Optimizer/` in it, or begins
-- with that of the node which it replaces.
CREATE MACRO _lacking_ops(bodies, placed, ran) AS TABLE
WITH expected AS (
    SELECT caller, body, path, shared_scope(path) AS scope
    FROM (SELECT DISTINCT caller, body FROM query_table(bodies)) JOIN query_table(ran) USING (caller)
    WHERE _is_update(op) OR (formula IS NOT NULL AND NOT contains(path, 'Optimizer/'))
)
SELECT caller, body FROM expected
ANTI JOIN query_table(placed) USING (caller, body, path)
ANTI JOIN (SELECT caller, body, path AS scope FROM query_table(placed)) USING (caller, body, scope);

-- The bodies in which a product has another result than it had in the profile, whose allocators note some shapes.
-- Grappler reorders elementwise ops under their own names, and a change of layout can permute or merge the axes.
CREATE MACRO _with_other_shapes(matched, produced) AS TABLE
SELECT caller, body FROM query_table(matched) JOIN query_table(produced) USING (caller, path, formula)
WHERE shared_family(formula) <> 'elementwise' GROUP BY caller, body, path, shape
HAVING bool_and(coalesce(
    len(result) = len(shape) AND list_sort(shared_known(result)) <> list_sort(shared_known(shape)), false));

-- The products of each body that the profile would show if they had run, and does not show.
-- After some 90 calls, TensorFlow no longer traces the ops that take a few microseconds. The reads of variables are the
-- first to go. Without them, a product is sure to be traced only if it is large, or half as large as the largest seen.
CREATE MACRO _absent_products(placed, matched, ran, entered) AS TABLE
WITH products AS (
    SELECT p.*, m.caller IS NOT NULL AS has_run,
           max(elements) FILTER (has_run) OVER (PARTITION BY caller, body) AS largest,
           regexp_extract(p.path, '^.*/(then|else|body|cond|branch\d+)/') AS branch
    FROM (FROM query_table(placed) WHERE NOT is_bare AND shared_family(formula) <> 'elementwise') p
    LEFT JOIN (SELECT DISTINCT caller, body, prefix, graph_node_id FROM query_table(matched)) m
        USING (caller, body, prefix, graph_node_id)
),
fully_traced AS (
    SELECT caller FROM query_table(ran) GROUP BY caller
    HAVING 4 * count(*) FILTER (op = 'ReadVariableOp') > count(*) FILTER (shared_family(formula) <> 'elementwise')
)
SELECT caller, body, prefix, graph_node_id
FROM products SEMI JOIN (SELECT caller, prefix AS branch FROM query_table(entered)) USING (caller, branch)
WHERE NOT has_run
  AND (caller IN (FROM fully_traced) OR coalesce(elements >= least(coalesce(largest, 0) / 2, 50_000), true));

-- The bodies that need a product which the caller did not run. It is needed if no op of its function ran at all, or if
-- it leads to a result or an update and no op on the way ran. If one did, Grappler found the product's value elsewhere.
CREATE MACRO _needing_products(placed, matched, ran, entered) AS TABLE
WITH RECURSIVE absent AS MATERIALIZED (FROM _absent_products(placed, matched, ran, entered)),
idle AS MATERIALIZED (
    SELECT caller, body, prefix, graph_node_id FROM query_table(placed) SEMI JOIN absent USING (caller, body, prefix)
    ANTI JOIN (SELECT caller, regexp_replace(path, 'ArithmeticOptimizer/[A-Za-z]+_', '', 'g') AS path
               FROM query_table(ran)) USING (caller, path)
),
edges AS MATERIALIZED (
    SELECT src_id, dst_id FROM graph_edges WHERE NOT is_control AND src_id IN (SELECT graph_node_id FROM idle)
),
starved AS (
    FROM absent SEMI JOIN idle USING (caller, body, prefix, graph_node_id)
    UNION
    FROM (SELECT caller, body, prefix, dst_id AS graph_node_id FROM starved JOIN edges ON src_id = graph_node_id)
    SEMI JOIN idle USING (caller, body, prefix, graph_node_id)
)
SELECT caller, body FROM absent ANTI JOIN query_table(entered) USING (caller, prefix)
UNION
SELECT caller, body FROM starved JOIN graph_nodes USING (graph_node_id)
WHERE _is_update(op) OR op = '_Retval'
   OR (op = 'Identity' AND prefix = '' AND graph_node_id NOT IN (SELECT src_id FROM edges))
   -- An optimiser can make its updates in a branch. These are the forms of a call that have side effects.
   OR (op IN ('If', 'Case', 'While', 'StatefulPartitionedCall')
       AND (caller, prefix || name || '/') NOT IN (SELECT (caller, prefix) FROM query_table(entered)));

-- The bodies that are each caller's own: those that fit its ops, and have the best claim both ways. A Session runs only
-- what is fetched, so it needs no product. A body that fits two functions of a host, as after a retrace, may be
-- either's, so neither function gets any.
CREATE MACRO shared_own_bodies(bodies, placed, matched, ran, entered, produced) AS TABLE
WITH fitting AS (
    SELECT caller, host, body, claim
    FROM (SELECT DISTINCT caller, host, body, claim FROM query_table(bodies))
    ANTI JOIN _lacking_ops(bodies, placed, ran) USING (caller, body)
    ANTI JOIN _with_other_shapes(matched, produced) USING (caller, body)
    LEFT JOIN _needing_products(placed, matched, ran, entered) needing USING (caller, body)
    WHERE claim = 0 OR needing.caller IS NULL
    QUALIFY claim = max(claim) OVER (PARTITION BY caller)
),
claimed AS (
    SELECT *, count(*) FILTER (claim = 1) OVER (PARTITION BY body, host) > 1 AS is_contested
    FROM fitting QUALIFY claim = max(claim) OVER (PARTITION BY body)
)
SELECT caller, body FROM claimed QUALIFY claim <> 1 OR NOT bool_or(is_contested) OVER (PARTITION BY caller);
