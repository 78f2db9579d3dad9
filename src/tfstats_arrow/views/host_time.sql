-- uses: launches, threads

-- What a thread can be busy with, by precedence: where one lies inside another, the time goes to the later in this list.
CREATE MACRO _reasons() AS
['wait', 'execution', 'dispatch', 'device_put', 'sync', 'callback', 'nnx', 'eager', 'loader', 'evaluation', 'checkpoint', 'gc'];

-- The spans in which a thread is busy with one of `_reasons`.
CREATE VIEW _reason_spans AS
SELECT source_id, thread_id, start_ns, end_ns, if(role LIKE '%launch', 'dispatch', role) AS reason
FROM shared_known_events WHERE list_contains(_reasons(), reason) AND reason <> 'execution'
UNION ALL
SELECT source_id, thread_id, start_ns, end_ns, 'sync' FROM shared_known_events
WHERE role = 'conversion' AND node_id IN (SELECT parent_id FROM shared_known_events WHERE role = 'await')
UNION ALL
-- A tf.function's call is named after the user's function.
SELECT source_id, thread_id, start_ns, end_ns, 'dispatch'
FROM shared_host_events JOIN (SELECT DISTINCT node_id FROM node_stats WHERE key = 'tf_function_call') USING (node_id)
UNION ALL
SELECT source_id, thread_id, min(start_ns), max(end_ns), reason FROM shared_launches WHERE reason IS NOT NULL
GROUP BY source_id, thread_id, reason, step_id, if(reason = 'eager', burst, 0)
UNION ALL
-- While a program runs on a CPU, the gaps between its ops are the runtime's, whatever the loop has gone on to.
SELECT source_id, l.thread_id, start_ns, end_ns, 'execution'
FROM shared_known_events JOIN shared_loop_threads l USING (source_id) WHERE role = 'execution'
UNION ALL
-- The collector stops every thread, whichever one it runs on.
SELECT source_id, l.thread_id, start_ns, collected_ns, 'gc'
FROM (SELECT source_id, start_ns, lead(end_ns) OVER in_turn AS collected_ns FROM shared_known_events WHERE role = 'gc_edge'
      WINDOW in_turn AS (PARTITION BY source_id, thread_id, parent_id ORDER BY start_ns) QUALIFY row_number() OVER in_turn % 2 = 1)
JOIN shared_loop_threads l USING (source_id);

-- The time of each thread that runs the user's code, cut wherever its reason or its innermost row of `shared_places`
-- changes. `waits` tells whether it is blocked on another thread.
CREATE VIEW _thread_states AS
WITH calls AS MATERIALIZED (FROM shared_places),
threads AS (SELECT source_id, thread_id FROM calls UNION FROM shared_loop_threads),
-- Each reason counts its open spans in a byte of one number, so that a single running sum follows them all.
spans AS (
    SELECT source_id, thread_id, start_ns, end_ns, node_id AS call_id, 0::HUGEINT AS unit FROM calls
    UNION ALL
    SELECT source_id, thread_id, start_ns, end_ns, NULL, 1::HUGEINT << 8 * (list_position(_reasons(), reason) - 1)
    FROM _reason_spans SEMI JOIN threads USING (source_id, thread_id) WHERE start_ns < end_ns
),
moments AS (
    SELECT source_id, thread_id, if(sign > 0, start_ns, end_ns) AS time_ns, if(sign > 0, call_id, NULL) AS call_id,
           row_number() OVER so_far AS position, lead(time_ns) OVER so_far AS next_ns, sum(sign * unit) OVER so_far AS counts,
           sum(if(unit = 0, sign, 0)) OVER so_far AS depth
    FROM spans CROSS JOIN (VALUES (1), (-1)) signs(sign)
    WINDOW so_far AS (PARTITION BY source_id, thread_id ORDER BY time_ns, sign, end_ns DESC, spans.call_id ROWS UNBOUNDED PRECEDING)
)
-- When a call returns, the thread is back in the call that last began at its new depth.
SELECT source_id, thread_id, time_ns AS start_ns, next_ns AS end_ns,
       last_value(call_id IGNORE NULLS) OVER (PARTITION BY source_id, thread_id, depth ORDER BY position) AS call_id,
       CASE WHEN counts > 0 THEN _reasons()[floor(log2(counts::DOUBLE * 1.001) / 8)::INT + 1] END AS reason,
       counts % 256 > 0 AS waits
FROM moments QUALIFY time_ns < next_ns;

-- What each profile's loop is doing at each instant. In a wait, `call_id` is the user's call that is at work on the thread
-- that it waits for: the one that was last to finish something before the wait ended.
CREATE VIEW shared_loop_states AS
WITH states AS MATERIALIZED (
    SELECT *, row_number() OVER (ORDER BY source_id, thread_id, start_ns) AS position
    FROM _thread_states LEFT JOIN (SELECT *, true AS runs_loop FROM shared_loop_threads) USING (source_id, thread_id)
),
others AS MATERIALIZED (SELECT * REPLACE (if(waits, NULL, call_id) AS call_id) FROM states WHERE runs_loop IS NULL),
followed AS MATERIALIZED (
    SELECT w.position, w.start_ns, w.end_ns, first.position AS first_position, last.position AS last_position
    FROM (FROM states WHERE runs_loop AND waits AND reason IN ('wait', 'loader', 'callback')) w
    ASOF JOIN (FROM others WHERE call_id IS NOT NULL) last ON last.source_id = w.source_id AND last.end_ns <= w.end_ns
    ASOF JOIN others first ON first.source_id = w.source_id AND first.thread_id = last.thread_id AND first.end_ns > w.start_ns
    WHERE last.end_ns > w.start_ns
),
pieces AS (
    SELECT f.position, call_id, if(o.position = first_position, f.start_ns, o.start_ns) AS start_ns,
           if(o.position = last_position, f.end_ns, o.end_ns) AS end_ns
    FROM (SELECT *, unnest(range(first_position, last_position + 1)) AS other FROM followed) f LEFT JOIN others o ON o.position = other
)
SELECT source_id, coalesce(p.start_ns, s.start_ns) AS start_ns, coalesce(p.end_ns, s.end_ns) AS end_ns,
       coalesce(p.call_id, s.call_id) AS call_id, if(reason = 'execution', 'dispatch', reason) AS reason
FROM states s LEFT JOIN pieces p USING (position) WHERE runs_loop;

-- The spans in which a function of the user's is itself at work, on any thread.
CREATE VIEW shared_own_work AS
SELECT s.source_id, s.start_ns, coalesce(nullif(reason, 'execution'), 'python') AS reason, function, source_file, source_line, name,
       s.end_ns - s.start_ns AS ns
FROM _thread_states s JOIN shared_places p ON p.node_id = call_id
WHERE function IS NOT NULL AND NOT waits AND coalesce(reason, 'python') IN ('python', 'execution', 'callback', 'loader');
