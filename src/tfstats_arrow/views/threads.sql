-- uses: profiles

-- This file finds the thread that runs a profile's loop, and which of the host's events are the user's own code.

-- The role of each name among the host's events, as `known_names.py` gives it, and the phase of a compilation that it shows.
-- `OFFSET 0`, here and elsewhere, keeps DuckDB from moving a filter below it, where it would run on every node.
CREATE VIEW shared_roles AS
SELECT name, shared_role(name) AS role, shared_compile_phase(name) AS phase
FROM (SELECT DISTINCT name FROM nodes SEMI JOIN shared_profile_steps USING (step_id) WHERE kind = 'runtime' OFFSET 0);

-- The events of a profile's host that are no ops, each with its role.
CREATE VIEW shared_host_events AS
SELECT node_id, parent_id, run, step_id, source_id, device, thread_id, name, role, start_ns, dur_ns, start_ns + dur_ns AS end_ns,
       CASE WHEN starts_with(name, tag) THEN name IN (tag, concat(tag, ' ', step), concat(tag, step)) ELSE false END AS is_marker
FROM nodes JOIN shared_roles USING (name)
JOIN (SELECT device_id, source_id FROM devices JOIN shared_profile_steps USING (step_id) WHERE role = 'host') USING (device_id)
WHERE kind = 'runtime' AND end_ns IS NOT NULL;

-- The markers among those, and the events whose role says more than that they are a library's. Most events are neither.
CREATE VIEW shared_known_events AS FROM shared_host_events WHERE role NOT IN ('library', 'common') OR is_marker;

-- The thread of each profile that runs the loop: the one that marks the most steps, or else that launches the most work.
CREATE VIEW shared_loop_threads AS
SELECT source_id, thread_id FROM shared_known_events WHERE is_marker OR role LIKE '%launch' GROUP BY source_id, thread_id
QUALIFY row_number() OVER (
    PARTITION BY source_id ORDER BY count_if(is_marker) DESC, count_if(role = 'function_launch') DESC, count(*) DESC, thread_id) = 1;

-- The file of a call that Python's tracer recorded. NULL for a function that is built in, and for any other event.
CREATE MACRO _file_of(name) AS nullif(regexp_extract(name, '^\$(.+):\d+ \S+$', 1), '');

-- The names that no library claims. Keras's `evaluate` lies below its other calls, so one that the user's code reaches
-- directly is their own.
CREATE VIEW _unclaimed_names AS
SELECT name, _file_of(name) AS file, regexp_matches(name, ' <(lambda|genexpr|\w+comp)>$') AS is_nameless,
       if(file IS NULL, NULL, regexp_extract(name, '\S+$')) AS function,
       try_cast(regexp_extract(name, ':(\d+) \S+$', 1) AS BIGINT) AS source_line
FROM shared_roles WHERE coalesce(role, 'common') IN ('common', 'evaluation');

CREATE VIEW _unclaimed AS FROM shared_host_events JOIN _unclaimed_names USING (name);

-- The calls of the user's own functions. Where Python was not traced, the user's annotations stand in for them.
-- Code is the user's until it enters a library, and again where that calls back or where the file is known to be theirs.
CREATE VIEW _own_calls AS
WITH RECURSIVE called_back AS MATERIALIZED (
    SELECT node_id, thread_id FROM _unclaimed
    WHERE parent_id IN (SELECT node_id FROM shared_known_events WHERE role IN ('caller', 'callback', 'loader') AND name LIKE '$%')
),
-- A call that began before the profile has no event, so another thread's outermost call can lie deep in a library.
roots AS MATERIALIZED (
    FROM called_back
    UNION
    SELECT node_id, thread_id FROM _unclaimed LEFT JOIN (SELECT *, true AS runs_loop FROM shared_loop_threads) USING (source_id, thread_id)
    WHERE parent_id IS NULL AND (runs_loop OR (role IS NULL AND name LIKE '$%.py:%'))
),
with_python AS MATERIALIZED (
    SELECT DISTINCT source_id FROM steps
    SEMI JOIN (SELECT DISTINCT step_id FROM nodes SEMI JOIN (FROM _unclaimed_names WHERE name LIKE '$%') USING (name)) USING (step_id)
),
-- Each turn of the recursion reads all of these, so they are kept few. Where Python was traced, any other event is needed
-- only if it holds further ones, which makes its `self_ns` less than its `dur_ns`.
nested AS MATERIALIZED (
    SELECT node_id, parent_id FROM nodes JOIN _unclaimed_names USING (name) SEMI JOIN roots USING (thread_id)
    WHERE kind = 'runtime' AND parent_id IS NOT NULL AND (file IS NOT NULL OR self_ns < dur_ns
        OR step_id NOT IN (SELECT step_id FROM steps SEMI JOIN with_python USING (source_id)))
),
reached AS (SELECT node_id FROM roots UNION SELECT n.node_id FROM nested n JOIN reached r ON n.parent_id = r.node_id),
reached_calls AS MATERIALIZED (FROM _unclaimed SEMI JOIN reached USING (node_id)),
own_files AS (
    SELECT run, file FROM reached_calls SEMI JOIN shared_loop_threads USING (source_id, thread_id)
    UNION
    SELECT run, parse_filename(source_file) FROM (SELECT DISTINCT run, source_file FROM hlo_instructions OFFSET 0)
    WHERE NOT regexp_matches(source_file, '-packages[/\\]')
)
SELECT node_id, run, source_id, thread_id, start_ns, end_ns, name, file AS source_file, function, source_line
FROM (FROM reached_calls WHERE CASE WHEN file IS NULL THEN NOT is_marker AND source_id NOT IN (FROM with_python)
          -- A lambda or a comprehension is part of the function around it.
          ELSE NOT is_nameless OR node_id IN (SELECT node_id FROM called_back) END
      UNION ALL
      FROM _unclaimed SEMI JOIN own_files USING (run, file) ANTI JOIN reached USING (node_id)
      WHERE role IS NULL AND file IS NOT NULL AND NOT is_nameless)
WHERE start_ns < end_ns;

-- The places at which the host's time can be spent: the user's calls, and each longer call that those make of a library or
-- of an annotation. Such a call has the user's function, and its own `name`.
CREATE VIEW shared_places AS
WITH own AS MATERIALIZED (FROM _own_calls),
callees AS (
    SELECT e.*, if(m.node_id IS NULL, e.parent_id, m.parent_id) AS caller_id
    FROM (FROM shared_host_events WHERE dur_ns >= 100_000 OFFSET 0) e
    LEFT JOIN (FROM shared_known_events WHERE is_marker) m ON m.node_id = e.parent_id
    WHERE NOT e.is_marker AND e.name NOT LIKE '% <%>' AND e.node_id NOT IN (SELECT node_id FROM own)
)
SELECT node_id, run, source_id, thread_id, start_ns, end_ns, function, source_file, source_line,
       if(function IS NULL, name, NULL) AS name
FROM own
UNION ALL
-- Python's tracer writes `$pyplot.py:12 savefig`, `$time sleep` or `$<unknown> tolist`.
SELECT e.node_id, e.run, e.source_id, e.thread_id, e.start_ns, e.end_ns, function, source_file, source_line,
       regexp_replace(regexp_replace(e.name, '^\$[_<]\S* ', ''), '^\$(\S+?)(\.py:\d+)? ', '\1.')
FROM callees e LEFT JOIN own c ON c.node_id = caller_id LEFT JOIN shared_loop_threads l ON l.source_id = e.source_id
WHERE function IS NOT NULL OR (caller_id IS NULL AND e.thread_id = l.thread_id AND e.name LIKE '$%');
