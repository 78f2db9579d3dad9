-- uses: aggregates, flops, intervals

-- The half-precision operations that one of a GPU's multiprocessors does in a cycle, with its matrix units.
-- AMD's tracer gives the architecture as a compute capability: 9.4 is the MI300.
CREATE MACRO _flops_per_cycle(vendor, major, minor) AS
CASE WHEN vendor = 'AMD' THEN if(major = 9 AND minor = 4, 2048, NULL)
     WHEN major = 8 THEN if(coalesce(minor, 0) = 0, 2048, 1024)
     ELSE CASE major WHEN 6 THEN 256 WHEN 7 THEN 1024 WHEN 9 THEN 4096 WHEN 10 THEN 8192 END END;

-- The most that each device can do, as its profile states it. In a dataset, a run's labels `peak_flops_per_second`
-- and `peak_bytes_per_second` come first. They hold for its accelerators, or for its CPU if it has none.
-- @run: The run.
-- @device: The device.
-- @peak_flops_per_second: Its peak. A profile gives that of half precision, whatever types ran. NULL if unknown.
-- @peak_bytes_per_second: The bandwidth of its main memory. NULL if unknown.
CREATE VIEW device_peaks AS
WITH stats AS (
    SELECT source_id, plane, min(text_value) FILTER (key = 'device_vendor') AS vendor,
           max(number) FILTER (key = 'compute_cap_major') AS major, max(number) FILTER (key = 'compute_cap_minor') AS minor,
           max(number) FILTER (key = 'core_count') AS cores, max(number) FILTER (key = 'clock_rate') AS kilohertz,
           max(number) FILTER (key = 'peak_teraflops_per_second') AS teraflops,
           max(number) FILTER (key = 'peak_hbm_bw_gigabytes_per_second') AS gigabytes,
           max(number) FILTER (key = 'memory_bandwidth') AS bandwidth
    FROM (SELECT *, nullif(coalesce(float_value, int_value), 0) AS number FROM plane_stats WHERE event_type_id IS NULL)
    GROUP BY source_id, plane
),
stated AS (
    SELECT d.run, device, bool_or(type <> 'CPU') AS is_accelerator,
           max(coalesce(teraflops * 1e12, cores * kilohertz * 1e3 * _flops_per_cycle(vendor, major, minor))) AS flops,
           max(coalesce(gigabytes * 1e9, bandwidth)) AS bytes
    FROM (SELECT DISTINCT s.run, source_id, device, type, track FROM devices JOIN steps s USING (step_id)) d
    LEFT JOIN stats ON stats.source_id = d.source_id AND starts_with(track, plane || '/')
    GROUP BY d.run, device
),
labelled AS (
    SELECT run, max(try_cast(labels['peak_flops_per_second'] AS DOUBLE)) AS flops,
           max(try_cast(labels['peak_bytes_per_second'] AS DOUBLE)) AS bytes
    FROM sources GROUP BY run
)
SELECT run, device, coalesce(if(takes_labels AND l.flops > 0, l.flops, NULL), s.flops) AS peak_flops_per_second,
       coalesce(if(takes_labels AND l.bytes > 0, l.bytes, NULL), s.bytes) AS peak_bytes_per_second
FROM (SELECT *, is_accelerator OR NOT bool_or(is_accelerator) OVER (PARTITION BY run) AS takes_labels FROM stated) s
JOIN labelled l USING (run) ORDER BY run, device;

-- `roofline`, against the peaks that are given, for every device: `FROM roofline_at(2e12, 100e9)`. NULL leaves a peak
-- as it is.
CREATE MACRO roofline_at(given_flops_per_second, given_bytes_per_second) AS TABLE
WITH rated AS (
    -- A transfer goes on in the background or waits for a peer, so its time says nothing of the device's memory.
    SELECT *, dur_ns - coalesce(late_ns, 0) AS own_ns, own_ns > 0 AND flops_per_second IS NOT NULL
              AND coalesce(op, '') NOT IN (SELECT op FROM (SELECT DISTINCT op FROM nodes)
                  WHERE shared_activity(op) <> 'compute' OR op LIKE '%-start')
              AS has_rate
    FROM flops LEFT JOIN (SELECT node_id, late_ns FROM compiled_ops WHERE late_ns > 0) USING (node_id)
),
summed AS (
    SELECT run, device, name, op, count(*) AS calls, sum(own_ns)::BIGINT AS total_ns, max(family) AS family,
           shared_total(flops) AS total_flops, shared_total(accessed_bytes) AS total_bytes,
           sum(flops) FILTER (has_rate) * 1e9 / sum(own_ns) FILTER (has_rate) AS flops_rate,
           sum(accessed_bytes) FILTER (has_rate) * 1e9 / sum(own_ns) FILTER (has_rate AND accessed_bytes IS NOT NULL) AS bytes_rate
    FROM rated GROUP BY run, device, name, op
),
compared AS (
    SELECT *, coalesce(given_flops_per_second::DOUBLE, peak_flops_per_second) AS flops_peak,
           coalesce(given_bytes_per_second::DOUBLE, peak_bytes_per_second) AS bytes_peak,
           flops_rate / nullif(flops_peak, 0) AS flops_share, bytes_rate / nullif(bytes_peak, 0) AS bytes_share
    FROM summed LEFT JOIN device_peaks USING (run, device)
)
SELECT run, device, name, op, family, calls, total_ns, total_flops AS flops, total_bytes AS accessed_bytes,
       flops_rate / nullif(bytes_rate, 0) AS flops_per_byte, flops_rate AS flops_per_second, bytes_rate AS bytes_per_second,
       flops_peak AS peak_flops_per_second, bytes_peak AS peak_bytes_per_second,
       greatest(flops_share, bytes_share) AS peak_share,
       CASE WHEN flops_share > bytes_share THEN 'compute' WHEN bytes_share >= flops_share THEN 'memory' END AS bound
FROM compared ORDER BY total_ns DESC, run, device, name, op;

-- Each node against the peaks of its device, longest first. Without peaks it still has the rates: give your own to
-- `roofline_at`.
-- @run: The run.
-- @device: The device that did the work.
-- @name: The node's name.
-- @op: The op type that ran.
-- @family: As in `flops`.
-- @calls: How often it ran.
-- @total_ns: The time of those executions, without their `late_ns` in `compiled_ops`.
-- @flops: The operations of those that have a count.
-- @accessed_bytes: The bytes that they read and wrote.
-- @flops_per_byte: Its arithmetic intensity.
-- @flops_per_second: What it achieved. NULL for a transfer or a collective, and where only a launch was timed.
-- @bytes_per_second: The same for its bytes.
-- @peak_flops_per_second: As in `device_peaks`.
-- @peak_bytes_per_second: As in `device_peaks`.
-- @peak_share: Its share of the known peak that it comes closest to. Above 1, caches served its bytes, or the peak is too low.
-- @bound: Which peak that is: `compute` or `memory`. NULL unless both are known.
CREATE VIEW roofline AS
FROM roofline_at(NULL, NULL);
