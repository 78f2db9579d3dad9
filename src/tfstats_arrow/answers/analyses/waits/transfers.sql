-- uses: graphs, intervals, shapes

-- The rows that may have read a tensor from another device, with the name of the Recv that they read.
-- The partitioner calls it `producer/_7`, or `producer_S7` between tasks.
CREATE VIEW _receivers AS
WITH labelled AS MATERIALIZED (
    SELECT step_id, device, start_ns, label FROM nodes
    WHERE kind IN ('op', 'launch') AND NOT is_duplicate AND regexp_matches(label, '(/_|_S)\d+[,)]')
),
named AS (
    SELECT label, unnest(regexp_extract_all(label, '([^ ,(^]+(?:/_|_S)\d+)[,)]', 1)) AS recv_name
    FROM (SELECT DISTINCT label FROM labelled)
)
SELECT step_id, device AS dst_device, recv_name, start_ns FROM labelled JOIN named USING (label);

-- The edges between devices in each step. They come from its partition graphs, or else are inferred from a table like
-- `_receivers`.
CREATE MACRO _crossings(receivers) AS TABLE
WITH drawn AS MATERIALIZED (
    SELECT DISTINCT step_id, tensor_name AS name, s.name AS send_name, r.name AS recv_name, src_name, src_slot,
           src_device, dst_device
    FROM (SELECT send_id, recv_id, tensor_name, src_name, src_device, dst_device FROM graph_transfers)
    JOIN graph_nodes s ON s.graph_node_id = send_id
    JOIN graph_nodes r ON r.graph_node_id = recv_id
    JOIN (SELECT dst_id AS send_id, src_slot FROM graph_edges WHERE dst_slot = 0) USING (send_id)
    JOIN graph_links l ON l.graph_id = s.graph_id AND role = 'partition'
    SEMI JOIN graph_links other ON other.graph_id = r.graph_id AND other.bundle_id = l.bundle_id
    WHERE step_id IS NOT NULL
),
guessed AS (
    SELECT DISTINCT step_id, recv_name, regexp_replace(recv_name, '(/_|_S)\d+$', '') AS src_name, dst_device
    FROM query_table(receivers) ANTI JOIN drawn USING (step_id)
)
FROM drawn
UNION ALL
-- A Send is numbered just before its Recv. An ordinary node can have such a name too, but then it has a row.
SELECT g.step_id, recv_name, src_name || '/_' || (try_cast(regexp_extract(recv_name, '\d+$') AS BIGINT) - 1),
       recv_name, src_name, NULL, min(device), dst_device
FROM nodes n JOIN (SELECT *, unnest([src_name, recv_name]) AS name FROM guessed) g
    ON n.step_id = g.step_id AND n.name = g.name AND kind IN ('op', 'launch') AND NOT is_duplicate
GROUP BY g.step_id, recv_name, src_name, dst_device HAVING NOT bool_or(device = dst_device OR n.name = recv_name);

-- `transfers` without the columns of `steps`. `device` is the one that recorded a measured transfer, and `launch_id`
-- the op that made it.
CREATE VIEW shared_transfers AS
WITH consumers AS MATERIALIZED (FROM _receivers),
edges AS MATERIALIZED (FROM _crossings(consumers)),
places AS MATERIALIZED (
    SELECT step_id, device, worker, min(device) FILTER (type = 'CPU') OVER (PARTITION BY step_id, worker) AS cpu
    FROM shared_device_steps
),
recorded AS MATERIALIZED (
    SELECT node_id, launch_id, step_id, device, if(kind = 'copy', 'copy', 'network') AS kind, name, start_ns, dur_ns,
           transfer_bytes AS size_bytes, regexp_extract(upper(kernel), '([HDP])(?:TO|2)([HDP])', ['src', 'dst']) AS way,
           regexp_extract(if(nodes.kind = 'transfer', label, ''), '(\S+) from (\S+) to \S+$', ['tensor', 'sender']) AS told
    FROM nodes WHERE nodes.kind IN ('copy', 'transfer') AND NOT is_duplicate
),
routes AS (
    SELECT step_id, known_as AS name, min(src_device) AS sender, min(dst_device) AS receiver
    FROM (SELECT *, unnest([send_name, recv_name, name]) AS known_as FROM edges)
    GROUP BY step_id, known_as HAVING count(DISTINCT dst_device) = 1
),
measured AS (
    SELECT step_id, node_id, launch_id, device, kind, coalesce(nullif(told.tensor, ''), name) AS name,
           CASE WHEN kind = 'network' THEN coalesce(tracked, nullif(told.sender, '')) WHEN sender IS NOT NULL THEN sender
                WHEN way.src = 'H' THEN cpu WHEN way.src <> '' THEN device END AS src_device,
           CASE WHEN kind = 'network' THEN device WHEN receiver IS NOT NULL THEN receiver
                WHEN way.dst = 'H' THEN cpu WHEN way.src = 'H' THEN device END AS dst_device,
           size_bytes, start_ns, dur_ns
    FROM recorded
    LEFT JOIN places USING (step_id, device)
    LEFT JOIN routes USING (step_id, name)
    LEFT JOIN (SELECT step_id AS in_step, track, min(device) AS tracked FROM devices GROUP BY ALL)
        ON in_step = step_id AND track = told.sender
),
-- A tracer records all of a device's copies, or of a task's transfers, even where it does not say which is which.
unrecorded AS (
    SELECT e.*, s.worker <> d.worker IS TRUE AS is_remote
    FROM edges e
    LEFT JOIN places s ON s.step_id = e.step_id AND s.device = src_device
    LEFT JOIN places d ON d.step_id = e.step_id AND d.device = dst_device
    ANTI JOIN (SELECT DISTINCT step_id, device, kind FROM recorded) r ON r.step_id = e.step_id AND if(s.worker <> d.worker,
        kind = 'network' AND r.device = dst_device, kind = 'copy' AND r.device IN (src_device, dst_device))
),
sent AS MATERIALIZED (
    SELECT u.*, node_id, start_ns + dur_ns AS end_ns
    FROM nodes n
    RIGHT JOIN unrecorded u ON n.step_id = u.step_id AND n.name = src_name AND device = src_device
        AND kind IN ('op', 'launch') AND NOT is_duplicate
),
-- A tensor that is a view reports the size of the buffer beneath it, so a size from its shape comes first.
sizes AS (
    SELECT node_id, slot, count(*) OVER (PARTITION BY node_id) AS slots,
           coalesce(try_cast(shared_elements(shared_known(shape)) * shared_element_bytes(dtype) AS BIGINT), requested_bytes)
           AS size_bytes
    FROM outputs SEMI JOIN sent USING (node_id)
)
FROM measured
UNION ALL BY NAME
SELECT s.step_id, if(is_remote, 'network', 'local') AS kind, name, src_device, s.dst_device, size_bytes, end_ns AS start_ns,
       CASE WHEN NOT is_remote THEN c.start_ns - end_ns END AS dur_ns
FROM sent s
ASOF LEFT JOIN consumers c
    ON c.step_id = s.step_id AND c.dst_device = s.dst_device AND c.recv_name = s.recv_name AND c.start_ns >= end_ns
LEFT JOIN sizes z ON z.node_id = s.node_id AND coalesce(slot = src_slot, slots = 1);

-- Each tensor that moved between devices or tasks, as measured, or else inferred from the partition graphs or labels.
-- FULL_TRACE measures copies and transfers between tasks; `output_partition_graphs` lists every edge.
-- @step_id: The row of `steps`.
-- @run: The run.
-- @step: The step number as recorded.
-- @tag: The tag that the step was logged under.
-- @node_id: The row of `nodes` that measured it. NULL if inferred.
-- @kind: `copy` (on an accelerator's stream), `network` (between tasks) or `local` (inferred, within a task).
-- @name: The name of the edge, or of the node that copied.
-- @src_device: The device that sent. NULL where the trace does not tell.
-- @dst_device: The device that received. NULL likewise.
-- @size_bytes: The size. A timeline has none for measured transfers.
-- @start_ns: When it began. If inferred, when its producer ended.
-- @dur_ns: Its time. If inferred, until its first consumer began, which is an upper bound; NULL between two clocks.
-- @bytes_per_second: `size_bytes` over `dur_ns`. If inferred, a lower bound.
-- @is_inferred: Whether the trace has no row for it.
CREATE VIEW transfers AS
SELECT step_id, run, step, tag, node_id, kind, name, src_device, dst_device, size_bytes, m.start_ns, m.dur_ns,
       1e9 * size_bytes / nullif(m.dur_ns, 0) AS bytes_per_second, node_id IS NULL AS is_inferred
FROM shared_transfers m JOIN steps USING (step_id);
