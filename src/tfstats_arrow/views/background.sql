-- uses: profiles, threads

-- This file finds the events of a profile that are not the model's work, though some are ops: the input pipeline and
-- compilation.

-- The events of a tf.data pipeline: its iterators, the functions that they call, and all that runs inside those.
CREATE VIEW shared_pipeline_nodes AS
WITH RECURSIVE starts AS MATERIALIZED (
    SELECT node_id, step_id, name, name LIKE 'Iterator::%' OR name LIKE 'InstantiatedCapturedFunction::%' AS is_root
    FROM nodes WHERE kind = 'runtime' AND (is_root OR name IN ('FunctionRun', 'SessionRun', 'ExecutorState::Process'))
),
-- A function can run on other threads than its call, in executors that have the call's `id`.
executors AS MATERIALIZED (
    SELECT node_id, source_id, name, bool_or(is_root) OVER call AS is_called_by_pipeline,
           bool_and(name = 'ExecutorState::Process') OVER call AS lacks_call, int_value AS call_id
    FROM (FROM node_stats WHERE key = 'id') JOIN starts USING (node_id) JOIN steps USING (step_id)
    WHERE name NOT LIKE 'Iterator::%' AND source_id IN (SELECT source_id FROM starts JOIN steps USING (step_id) WHERE is_root)
    WINDOW call AS (PARTITION BY source_id, int_value)
),
executed AS MATERIALIZED (
    SELECT e.* EXCLUDE (name), n.name FROM nodes n JOIN executors e ON n.parent_id = e.node_id AND kind = 'op'
),
-- The start or the end of the profile can cut off a call's event, or its executor's too. Such a call is recognised by
-- the names of its nodes, if only the pipeline runs those.
only_piped AS MATERIALIZED (
    SELECT source_id, name FROM executed WHERE NOT lacks_call GROUP BY ALL HAVING bool_and(is_called_by_pipeline)
),
cut_off AS (SELECT source_id, call_id FROM executed SEMI JOIN only_piped USING (source_id, name) WHERE lacks_call),
orphans AS (
    SELECT node_id FROM nodes JOIN (SELECT step_id, source_id FROM steps) USING (step_id)
    SEMI JOIN only_piped USING (source_id, name) WHERE kind = 'op' AND parent_id IS NULL
),
roots AS MATERIALIZED (
    SELECT node_id FROM starts WHERE is_root
    UNION SELECT node_id FROM executors WHERE is_called_by_pipeline
    UNION SELECT node_id FROM executors SEMI JOIN cut_off USING (source_id, call_id)
    UNION FROM orphans
),
-- Each turn of the recursion reads all of these, so threads without a root are left out.
nested AS MATERIALIZED (
    SELECT node_id, parent_id FROM nodes n
    SEMI JOIN (SELECT DISTINCT thread_id FROM nodes SEMI JOIN roots USING (node_id)) r ON r.thread_id IS NOT DISTINCT FROM n.thread_id
    WHERE parent_id IS NOT NULL
),
inside AS (FROM roots UNION SELECT n.node_id FROM nested n JOIN inside i ON n.parent_id = i.node_id)
FROM inside;

-- Each call that traced or compiled its function, from the call's start to the end of its last compiler event. Much of
-- that work has no event, so the events alone would fall short. `module` is the name of XLA's program.
CREATE VIEW shared_compiling AS
WITH RECURSIVE phases AS MATERIALIZED (
    SELECT node_id AS phase_id, name AS event, parent_id, step_id, run, device, thread_id, phase, start_ns, start_ns + dur_ns AS end_ns
    FROM nodes JOIN shared_roles USING (name) SEMI JOIN (FROM shared_profile_steps WHERE compiles IS NOT false) USING (step_id)
    WHERE kind = 'runtime' AND phase IS NOT NULL AND end_ns IS NOT NULL
),
-- Only these can hold a phase. A length is rounded down, so it can be 1 ns short.
long_events AS MATERIALIZED (
    SELECT node_id, parent_id, step_id, device_id, run, name, kind, start_ns, dur_ns FROM nodes
    WHERE dur_ns + 1 >= (SELECT min(end_ns - start_ns) FROM phases)
),
above AS (
    SELECT phase_id, phase_id AS node_id, parent_id FROM phases
    UNION
    SELECT phase_id, n.node_id, n.parent_id FROM long_events n JOIN above a ON n.node_id = a.parent_id
),
calls AS MATERIALIZED (
    SELECT node_id, source_id, n.step_id, device_id AS track_id,
           coalesce(nullif(regexp_extract(name, '^PjitFunction\((.*)\)$', 1), ''), name) AS name,
           n.start_ns, n.start_ns + n.dur_ns AS end_ns, text_value AS mode
    FROM long_events n JOIN steps USING (step_id) LEFT JOIN (FROM node_stats WHERE key = 'tf_function_call') USING (node_id)
    WHERE kind = 'runtime' AND (mode IS NOT NULL OR name LIKE 'PjitFunction(%') AND n.run IN (SELECT run FROM phases)
),
held AS (
    SELECT phase_id, arg_max(c.node_id, (c.end_ns - c.start_ns, -c.node_id)) AS call_id,
           max(n.start_ns) FILTER (kind IN ('op', 'launch')) AS op_start_ns
    FROM long_events n JOIN above USING (node_id) LEFT JOIN calls c USING (node_id) GROUP BY phase_id
),
placed AS MATERIALIZED (
    SELECT p.*, source_id, call_id, op_start_ns, coalesce(text_value, shared_optimised_program(event)) AS module
    FROM phases p JOIN held USING (phase_id) JOIN steps USING (step_id)
    LEFT JOIN (FROM node_stats WHERE key = 'name') ON node_id = phase_id
),
-- XLA can compile on another thread than the one that waits for it. A phase outside any call gets a row of its own.
owners AS (
    SELECT source_id, coalesce(call_id, phase_id) AS node_id, start_ns, end_ns FROM placed
    UNION ALL
    SELECT source_id, node_id, start_ns, end_ns FROM calls WHERE mode IS NOT NULL
),
owned AS (
    SELECT phase_id, call_id AS node_id FROM placed WHERE call_id IS NOT NULL
    UNION ALL
    SELECT phase_id, arg_max(o.node_id, (o.end_ns - o.start_ns, -o.node_id)) FROM (FROM placed WHERE call_id IS NULL) p
    JOIN owners o ON o.source_id = p.source_id AND o.start_ns <= p.start_ns AND p.end_ns <= o.end_ns GROUP BY phase_id
),
spans AS MATERIALIZED (
    SELECT node_id, p.run, p.source_id, coalesce(c.step_id, min(p.step_id)) AS step_id, min(device) AS device, c.name,
           arg_max(module, p.end_ns) FILTER (module IS NOT NULL) AS module, list_sort(list(DISTINCT phase)) AS phases,
           -- A function that TensorFlow did not trace can have run other ops before the one that compiles.
           if(mode LIKE 'notTraced%', min(coalesce(op_start_ns, p.start_ns)), least(c.start_ns, min(p.start_ns))) AS start_ns,
           max(p.end_ns) AS end_ns, c.end_ns AS call_end_ns, track_id, mode,
           bool_or(phase_id = node_id AND shared_optimised_program(event) IS NOT NULL) AS only_optimises,
           any_value(thread_id) FILTER (phase_id = node_id) AS thread_id, any_value(parent_id) FILTER (phase_id = node_id) AS parent_id
    FROM placed p JOIN owned USING (phase_id) LEFT JOIN calls c USING (node_id)
    GROUP BY node_id, p.run, p.source_id, c.step_id, c.name, c.start_ns, c.end_ns, track_id, mode
),
-- After tracing, TensorFlow optimises the graph. That is over when the function runs, which the call does last.
begun AS (
    SELECT s.node_id, arg_max(n.start_ns, n.start_ns + n.dur_ns) AS running_ns FROM spans s
    JOIN (FROM nodes WHERE name = 'KernelAndDeviceFunc::Run') n
        ON n.device_id = s.track_id AND n.start_ns BETWEEN s.end_ns AND call_end_ns
    WHERE phases = ['trace'] AND mode IS NOT NULL GROUP BY ALL
),
-- Ahead of time, no call holds a function's phases. Each joins the one before it, if that is an earlier phase and near.
loose AS (
    SELECT *, list_position(['trace', 'lower', 'optimise', 'compile'], if(only_optimises, 'optimise', phases[1])) AS stage,
           coalesce(stage > lag(stage) OVER thread AND start_ns - lag(end_ns) OVER thread < end_ns - start_ns, false) AS goes_on
    FROM spans WHERE name IS NULL WINDOW thread AS (PARTITION BY source_id, thread_id ORDER BY start_ns, node_id)
),
ahead AS MATERIALIZED (
    SELECT arg_min(node_id, start_ns) AS node_id, run, source_id, min(step_id) AS step_id, min(device) AS device, thread_id,
           arg_min_null(parent_id, start_ns) AS parent_id, arg_max(module, end_ns) AS module,
           list_sort(list_distinct(flatten(list(phases)))) AS phases, min(start_ns) AS start_ns, max(end_ns) AS end_ns
    FROM (SELECT *, count(nullif(goes_on, true)) OVER (PARTITION BY source_id, thread_id ORDER BY start_ns, node_id) AS chain FROM loose)
    GROUP BY run, source_id, thread_id, chain
),
untraced AS (
    FROM ahead ANTI JOIN (FROM placed WHERE event = 'trace_to_jaxpr_dynamic') USING (source_id)
    WHERE list_contains(phases, 'lower') AND NOT list_contains(phases, 'trace')
),
beside AS MATERIALIZED (
    SELECT node_id, parent_id, source_id, thread_id, name, n.start_ns, n.start_ns + n.dur_ns AS end_ns
    FROM nodes n JOIN steps USING (step_id) SEMI JOIN untraced USING (source_id, thread_id)
),
-- Tracing has no event of its own in newer releases of JAX. Python's tracer shows it. Without that, it is taken to begin
-- when the thread last did something else. The functions that it traces are called, but launch nothing.
traces AS (
    SELECT u.node_id, max(b.start_ns) AS start_ns FROM untraced u
    JOIN (FROM beside WHERE name LIKE '$pjit.py:% jit_trace') b USING (source_id, thread_id)
    WHERE b.end_ns <= u.start_ns AND u.start_ns - b.end_ns < u.end_ns - u.start_ns GROUP BY ALL
),
others AS (
    SELECT b.* FROM beside b
    ASOF LEFT JOIN (FROM beside WHERE name LIKE '%Executable::Execute%') e
        ON e.source_id = b.source_id AND e.thread_id = b.thread_id AND e.start_ns >= b.start_ns
    WHERE if(b.name LIKE 'PjitFunction(%', e.start_ns < b.end_ns, b.name NOT LIKE '%CollectGarbage')
),
pauses AS (
    SELECT u.node_id, max(if(o.node_id = u.parent_id, o.start_ns, o.end_ns)) AS start_ns
    FROM untraced u JOIN others o USING (source_id, thread_id)
    WHERE o.node_id = u.parent_id OR (o.parent_id IS NOT DISTINCT FROM u.parent_id AND o.end_ns <= u.start_ns) GROUP BY ALL
)
SELECT node_id, run, source_id, step_id, device, name, module, phases, start_ns, coalesce(running_ns, end_ns) AS end_ns
FROM spans LEFT JOIN begun USING (node_id) WHERE name IS NOT NULL
UNION ALL
SELECT node_id, run, source_id, step_id, device, module, module,
       if(coalesce(t.start_ns, p.start_ns) IS NULL, phases, list_append(phases, 'trace')),
       coalesce(t.start_ns, p.start_ns, a.start_ns), end_ns
FROM ahead a LEFT JOIN traces t USING (node_id) LEFT JOIN pauses p USING (node_id);
