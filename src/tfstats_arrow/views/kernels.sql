-- A short name for each `kernel` of a table, unique within its `run`. It is the function's bare name, with up to three
-- words of its arguments: first those that name an operation, and then those that are rarest among the kernels with the
-- same bare name.
CREATE MACRO shared_short_names(kernels) AS TABLE
WITH parsed AS MATERIALIZED (
    SELECT run, kernel, regexp_replace(kernel, '^void |\(anonymous namespace\)::|\.kd$', '', 'g') AS plain,
           regexp_extract(plain, '^(?:\w+::)*([^<(]*)', 1) AS bare, regexp_extract(plain, '[<(].*') AS arguments,
           -- Some libraries spell a kernel's parameters out in its name, between underscores.
           length(bare) > 64 AS is_spelled_out,
           if(is_spelled_out, left(bare, 24), bare) AS stem,
           if(is_spelled_out, string_split(bare[25:], '_'), regexp_extract_all(arguments, '\w+(?:::)?')) AS words,
           count(*) OVER (PARTITION BY run, stem) AS namesakes
    FROM (SELECT DISTINCT run, kernel FROM query_table(kernels) WHERE kernel IS NOT NULL)
),
listed AS (
    SELECT run, kernel, stem, namesakes, word, min(place) AS place
    FROM (SELECT run, kernel, stem, namesakes, unnest(words) AS word, generate_subscripts(words, 1) AS place FROM parsed)
    -- Namespaces and Eigen's scaffolding say nothing of what a kernel does.
    WHERE length(word) BETWEEN 1 AND 40 AND NOT regexp_matches(word, '::$|^(TensorCwise|scalar_(left|right)$|\d+ul$|const$|array$)')
    GROUP BY ALL
),
rated AS (
    SELECT *, count(*) OVER (PARTITION BY run, stem, word) AS holders,
           regexp_matches(word, '^scalar_.*_op$|.Reducer$') AS is_operation
    FROM listed QUALIFY is_operation OR holders < namesakes
),
chosen AS (
    SELECT run, kernel, string_agg(regexp_replace(word, '^scalar_(.+)_op$', '\1'), ',' ORDER BY place) AS telling
    FROM (FROM rated QUALIFY row_number() OVER (PARTITION BY run, kernel ORDER BY is_operation DESC, holders, place) <= 3)
    GROUP BY run, kernel
),
named AS (
    SELECT run, kernel, coalesce(nullif(stem, ''), left(kernel, 64)) || if(is_spelled_out, '...', '')
                   || coalesce('<' || telling || '>', '') AS name
    FROM parsed LEFT JOIN chosen USING (run, kernel)
)
SELECT run, kernel,
       if(count(*) OVER alike > 1, name || ' #' || row_number() OVER (alike ORDER BY kernel), name) AS short_name
FROM named WINDOW alike AS (PARTITION BY run, name);

-- The numbers after one of `keys` in a tracer's text, such as `regs:32 grid:8,1,1`.
CREATE MACRO _launch_numbers(details, keys) AS
try_cast(string_split(nullif(regexp_extract(details, '\b(?:' || keys || '): ?(\d{1,18}(?:,\d{1,18})*)', 1), ''), ',') AS BIGINT[]);

-- Each run of a GPU kernel whose tracer says how it was launched.
-- @node_id: The row of `nodes`.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @device: The device.
-- @name: The name of its node.
-- @kernel: The kernel's name.
-- @dur_ns: Its time.
-- @registers: The registers of each thread. NULL where the tracer does not say.
-- @shared_bytes: The shared memory of each block, static and dynamic.
-- @grid: The blocks along x, y and z.
-- @block: The threads of a block along x, y and z.
CREATE VIEW kernel_launches AS
WITH described AS MATERIALIZED (
    SELECT node_id, step_id, run, step, tag, device, name, kernel, dur_ns, coalesce(text_value, label) AS details
    FROM nodes LEFT JOIN (SELECT node_id, text_value FROM node_stats WHERE key = 'kernel_details') USING (node_id)
    WHERE kind = 'kernel' AND NOT is_duplicate
),
parsed AS (
    SELECT details, _launch_numbers(details, 'regs|registers_per_thread')[1] AS registers,
           list_sum([_launch_numbers(details, 'shm|static_shared|group_mem')[1],
                     _launch_numbers(details, 'dynamic_shared')[1]])::BIGINT AS shared_bytes,
           _launch_numbers(details, 'grid') AS grid, _launch_numbers(details, 'block') AS block
    FROM (SELECT DISTINCT details FROM described) WHERE registers IS NOT NULL OR grid IS NOT NULL
)
SELECT node_id, step_id, run, step, tag, device, name, kernel, dur_ns, registers, shared_bytes, grid, block
FROM described JOIN parsed USING (details);
