-- uses: aggregates

-- Parameters and bytes of each checkpoint by scope, with optimiser slots apart from weights.
-- A scope includes those inside it, so add up rows of one `depth` only.
-- @checkpoint_id: The row of `checkpoints`.
-- @run: The run.
-- @step: The checkpoint's step.
-- @scope: The scope. NULL for the whole checkpoint.
-- @depth: How many parts the scope has; 0 for the whole checkpoint.
-- @num_tensors: The tensors in it, of every role.
-- @parameters: The elements of its weights.
-- @weight_bytes: Their size.
-- @slot_elements: The elements of its optimiser slots.
-- @slot_bytes: Their size.
-- @other_bytes: The size of the rest, copies included, where that is known.
CREATE VIEW tensor_scopes AS
WITH levels AS (
    SELECT *, string_split(scope, '/') AS parts, unnest(range(coalesce(len(parts), 0) + 1)) AS depth
    FROM tensors
)
SELECT
    checkpoint_id, run, step,
    CASE WHEN depth > 0 THEN array_to_string(parts[:depth], '/') END AS scope,
    depth,
    count(*) AS num_tensors,
    shared_total(if(role = 'weight', num_elements, 0)) AS parameters,
    shared_total(if(role = 'weight', size_bytes, 0)) AS weight_bytes,
    shared_total(if(role = 'slot', num_elements, 0)) AS slot_elements,
    shared_total(if(role = 'slot', size_bytes, 0)) AS slot_bytes,
    shared_total(if(role IN ('other', 'copy'), size_bytes, 0)) AS other_bytes
FROM levels
GROUP BY ALL;
