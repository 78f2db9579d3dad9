-- uses: background, ops, threads

-- Adds two columns to a table with `step_id`, `start_ns` and `end_ns`, within each step and `grouping_key`.
-- `reached_ns` is the latest end of the rows that began earlier, and `added_ns` is the time that a row adds to theirs,
-- so it sums to the length of their union. `ordering` is `start_ns`, alone or with what breaks its ties.
CREATE MACRO shared_swept(intervals, grouping_key, ordering) AS TABLE
SELECT *,
       max(end_ns) OVER (
           PARTITION BY grouping_key, step_id ORDER BY ordering ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached_ns,
       greatest(end_ns - greatest(start_ns, reached_ns), 0) AS added_ns
FROM query_table(intervals)
WHERE end_ns IS NOT NULL;

-- The stretches of each call in which no op of its body ran. A call with kernels is timed by those instead.
CREATE VIEW _call_pieces AS
WITH RECURSIVE calls AS (
    SELECT node_id, step_id, start_ns, start_ns + dur_ns AS end_ns
    FROM nodes ANTI JOIN (FROM nodes WHERE kind = 'kernel') k ON k.launch_id = nodes.node_id
    WHERE kind IN ('op', 'launch') AND self_ns < dur_ns AND NOT is_duplicate
),
nested AS MATERIALIZED (
    SELECT node_id, parent_id, start_ns, start_ns + dur_ns AS end_ns, name LIKE '%Compiler::RunBackend' AS compiles,
           -- As in `self_ns`, a body's source, a call's XLA program and its compilation are not the call's own work.
           kind IN ('op', 'launch') OR compiles OR name IN (
               '_SOURCE', 'BlockUntilReady', 'ThunkExecutor::Execute', 'ThunkExecutor::Execute (wait for completion)') AS is_op
    FROM nodes WHERE parent_id IS NOT NULL AND step_id IN (SELECT step_id FROM calls)
),
-- In a profile, the runtime's own events can lie between an op and those inside it.
below AS (
    SELECT node_id AS call_id, node_id, false AS is_op, start_ns, end_ns FROM calls
    UNION ALL
    -- All that an op does before XLA's last phase is compiling too.
    SELECT call_id, n.node_id, n.is_op, if(compiles, 0, n.start_ns), n.end_ns FROM below b JOIN nested n ON n.parent_id = b.node_id
    WHERE NOT b.is_op
),
bodies AS (
    SELECT call_id, step_id, c.start_ns AS call_ns, least(b.start_ns, c.end_ns) AS start_ns, b.end_ns
    FROM below b JOIN calls c ON c.node_id = call_id WHERE is_op
    UNION ALL
    SELECT node_id, step_id, start_ns, end_ns, end_ns FROM calls
)
SELECT call_id AS node_id, greatest(reached_ns, call_ns) AS from_ns, start_ns AS to_ns
FROM shared_swept(bodies, call_id, start_ns) WHERE from_ns < to_ns;

-- When each row of `ops` spent its `dur_ns`: in each of its kernels, or else on the host, outside the body of a call.
-- One op can launch kernels on several devices, and `ran_on` is each kernel's own.
-- `dur_ns`, `device_ns` and `host_ns` are the whole op's, repeated on each of its rows. Exactly one of those, not always
-- the earliest, has `is_first` set, so add them up only there.
CREATE VIEW shared_work AS
WITH pieces AS (
    SELECT coalesce(launch_id, node_id) AS id, start_ns AS from_ns, start_ns + dur_ns AS to_ns, device AS kernel_device, kernel
    FROM nodes WHERE kind = 'kernel' AND NOT is_duplicate
    UNION ALL
    SELECT *, NULL, NULL FROM _call_pieces
),
numbered AS (SELECT *, row_number() OVER (PARTITION BY id) AS piece FROM pieces)
SELECT node_id, step_id, run, device, coalesce(kernel_device, device) AS ran_on, name, op, scope, kernel,
       device_ns IS NOT NULL AS is_kernel,
       if(id IS NULL, o.start_ns, from_ns) AS start_ns, if(id IS NULL, o.start_ns + dur_ns, to_ns) AS end_ns,
       coalesce(piece, 1) = 1 AS is_first, dur_ns, device_ns, host_ns
FROM ops o LEFT JOIN numbered ON id = node_id;

-- What an op or a kernel mostly does: wait for `input`, take part in a `collective`, wait for a `transfer`, or `compute`.
-- The lines of the collectives' pattern are TensorFlow's ops, XLA's opcodes, JAX's names for those, and kernels.
CREATE MACRO shared_activity(op_type) AS
CASE WHEN regexp_matches(op_type, '^((MultiDevice)?IteratorGetNext|QueueDequeue|ReaderRead|\w*Unstage|InfeedDequeue|infeed)')
     THEN 'input'
     WHEN regexp_matches(op_type, '^('
         || 'Collective(Reduce|Bcast|Gather|AllToAll|Permute)|_?Nccl|Horovod(All|Broadcast|Reduce)|CrossReplicaSum|RecvBuf$'
         || '|AllToAll$|(Xla|DTensor)(All(Reduce|Gather|ToAll)|ReduceScatter)'
         || '|(ragged-)?all-(reduce|gather|to-all)|reduce-scatter|collective(-permute|-broadcast|$)|async-collective-done'
         || '|(psum(2|_invariant|_scatter)?|pmax|pmin|ppermute|all_gather(_invariant)?|(ragged_)?all_to_all|reduce_scatter)$'
         || '|(void )?(n|r|ms)ccl)')
     THEN 'collective'
     WHEN regexp_matches(op_type, '^(outfeed|(host )?(send|recv)(-done|$)|(copy|async)-done|__amd_rocclr_copyBuffer)')
     THEN 'transfer'
     ELSE 'compute' END;

-- The op types and kernels that wait and do not compute, each with its activity.
CREATE VIEW shared_waiting_ops AS
SELECT op_or_kernel, shared_activity(op_or_kernel) AS activity
FROM (SELECT DISTINCT unnest([op_or_name, kernel]) AS op_or_kernel
      FROM (SELECT DISTINCT coalesce(op, name) AS op_or_name, kernel FROM nodes WHERE kind <> 'runtime') OFFSET 0)
WHERE activity <> 'compute';

-- `shared_work` with its activity, by its op or else by its kernel: one op can launch both a product and an NCCL kernel.
-- A loop's wait for its loader is no op, so a profile's own event stands in for it.
-- What the input pipeline does on the host is left out.
CREATE VIEW shared_activities AS
WITH waiting AS MATERIALIZED (FROM shared_waiting_ops),
everything AS (
    SELECT node_id, step_id, run, ran_on AS device, is_kernel, start_ns, end_ns,
           coalesce(of_op.activity, of_kernel.activity, 'compute') AS activity
    FROM shared_work
    LEFT JOIN waiting of_op ON of_op.op_or_kernel = coalesce(op, name)
    LEFT JOIN waiting of_kernel ON of_kernel.op_or_kernel = kernel
    UNION ALL
    SELECT node_id, step_id, run, device, false, start_ns, end_ns, 'input'
    FROM shared_known_events LEFT JOIN shared_loop_threads l USING (source_id)
    WHERE role = 'loader' AND coalesce(shared_known_events.thread_id = l.thread_id, name NOT LIKE '$%')
)
FROM everything e ANTI JOIN shared_pipeline_nodes p ON p.node_id = if(is_kernel, NULL, e.node_id);

-- Each device of each step, with the key `device_step`. `worker` is its task in a cluster, and `begin_ns` and `span_ns`
-- are that task's part of the step. Tasks have clocks of their own, so no time here is measured from one to another.
-- Where the host ran ahead, a step begins when the work of the steps before it has ended. Background work does not
-- prolong it. `own_start_ns` and `own_end_ns` enclose the device's own kernels, or a host's ops.
CREATE MACRO shared_device_steps_of(some_nodes) AS TABLE
WITH tracks AS (
    SELECT device_id, device, min(node_id) AS device_step, min(start_ns) AS first_ns, max(start_ns + dur_ns) AS last_ns,
           bool_or(kind = 'kernel') AS has_kernels, bool_or(kind IN ('launch', 'copy')) AS has_launches,
           bool_or(kind = 'op' AND NOT is_duplicate) AS has_ops,
           min(if(kind IN ('op', 'kernel'), start_ns, NULL)) AS own_start_ns,
           max(if(kind IN ('op', 'kernel'), start_ns + dur_ns, NULL)) AS own_end_ns
    FROM query_table(some_nodes) GROUP BY ALL
),
placed AS (
    SELECT step_id, t.device, min(device_step) AS device_step, min(job) AS job, min(host) AS host, min(type) AS type,
           min(split_part(d.device, '/', 1)) FILTER (job <> 'localhost' OR task > 0 OR replica > 0) AS worker,
           bool_or(has_kernels) AS has_kernels, bool_or(has_launches) AS has_launches,
           bool_or(has_ops) AND NOT bool_or(has_launches) AS is_host,
           min(first_ns) AS first_ns, max(last_ns) AS last_ns, min(own_start_ns) AS own_start_ns, max(own_end_ns) AS own_end_ns
    FROM tracks t JOIN devices d USING (device_id) GROUP BY step_id, t.device
)
SELECT device_step, step_id, run, step, tag, is_outside, device, type, job, host, worker, has_kernels, has_launches, is_host,
       -- A span of over a day means that two clocks were mixed in one task, so give NULL.
       CASE WHEN dur_ns IS NOT NULL OR max(last_ns) OVER task - min(first_ns) OVER task < 86400e9
            THEN min(first_ns) OVER task + coalesce(queued_ns, 0) END AS begin_ns,
       max(last_ns) OVER task - coalesce(trailing_ns, 0) - begin_ns AS span_ns,
       source_id, queued_ns, own_start_ns, own_end_ns
FROM placed JOIN steps USING (step_id)
WINDOW task AS (PARTITION BY step_id, worker);

CREATE VIEW shared_device_steps AS FROM shared_device_steps_of(nodes);
