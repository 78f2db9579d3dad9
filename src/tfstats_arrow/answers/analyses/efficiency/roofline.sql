-- uses: aggregates, flops, intervals, peaks

-- `roofline`, against the peaks that are given, for every device: `FROM roofline_at(2e12, 100e9)`. NULL leaves a peak
-- as it is.
CREATE MACRO roofline_at(given_flops_per_second, given_bytes_per_second) AS TABLE
WITH rated AS (
    -- A transfer goes on in the background or waits for a peer, so its time says nothing of the device's memory.
    SELECT *, dur_ns > 0 AND flops_per_second IS NOT NULL
              AND coalesce(op, '') NOT IN (SELECT op FROM (SELECT DISTINCT op FROM nodes)
                  WHERE shared_activity(op) <> 'compute' OR op LIKE '%-start')
              AS has_rate
    FROM flops LEFT JOIN shared_peak_factors USING (node_id)
),
summed AS (
    SELECT run, device, name, op, count(*) AS calls, sum(dur_ns)::BIGINT AS total_ns, max(family) AS family,
           shared_total(flops) AS total_flops, shared_total(accessed_bytes) AS total_bytes,
           sum(flops) FILTER (has_rate) * 1e9 / sum(dur_ns) FILTER (has_rate) AS flops_rate,
           sum(accessed_bytes) FILTER (has_rate) * 1e9 / sum(dur_ns) FILTER (has_rate AND accessed_bytes IS NOT NULL) AS bytes_rate,
           shared_peak_bits(max(product_flops), arg_max(operand_bits, (flops, operand_bits))) AS peak_bits, max(peak_factor) AS factor
    FROM rated GROUP BY run, device, name, op
),
compared AS (
    SELECT *, flops_peak * if(is_stated, coalesce(factor, 1), 1) AS own_peak, flops_rate / nullif(own_peak, 0) AS flops_share,
           bytes_rate / nullif(bytes_peak, 0) AS bytes_share
    FROM summed LEFT JOIN shared_peaks_at(given_flops_per_second, given_bytes_per_second) USING (run, device, peak_bits)
)
SELECT run, device, name, op, family, calls, total_ns, total_flops AS flops, total_bytes AS accessed_bytes,
       flops_rate / nullif(bytes_rate, 0) AS flops_per_byte, flops_rate AS flops_per_second, bytes_rate AS bytes_per_second,
       own_peak AS peak_flops_per_second, bytes_peak AS peak_bytes_per_second,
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
-- @total_ns: The time of those executions.
-- @flops: The operations of those that have a count.
-- @accessed_bytes: The bytes that they read and wrote.
-- @flops_per_byte: Its arithmetic intensity.
-- @flops_per_second: What it achieved. NULL for a transfer or a collective, and where only a launch was timed.
-- @bytes_per_second: The same for its bytes.
-- @peak_flops_per_second: The peak for its type of number, and for the units that it runs on. A peak that you give holds for every op.
-- @peak_bytes_per_second: As in `device_peaks`.
-- @peak_share: Its share of the known peak that it comes closest to. Above 1, caches served its bytes, or the peak is too low.
-- @bound: Which peak that is: `compute` or `memory`. NULL unless both are known.
CREATE VIEW roofline AS
FROM roofline_at(NULL, NULL);
