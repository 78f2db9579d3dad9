-- uses: profiles, stated

-- The operations that one of a GPU's multiprocessors does in a cycle: in float32 without its matrix units, and then in
-- products of 64, 32, 16, 8 and 4 bits. A product of 32 bits is taken to use TF32 where there is that, as frameworks do.
CREATE MACRO _per_cycle(part) AS CASE
    WHEN part = '6.0' THEN [128, 64, 128, 256, 256, 256]
    WHEN part LIKE '6._' THEN [256, 8, 256, 256, 1024, 1024]
    WHEN part = '7.5' THEN [128, 4, 128, 1024, 2048, 4096]
    WHEN part LIKE '7._' THEN [128, 64, 128, 1024, 1024, 1024]
    WHEN part = '8.0' THEN [128, 128, 1024, 2048, 4096, 8192]
    WHEN part LIKE '8._' OR part LIKE '12._' THEN [256, 4, 512, 1024, 2048, 4096]
    WHEN part LIKE '9._' THEN [256, 256, 2048, 4096, 8192, 8192]
    WHEN part = '10.3' THEN [256, 4, 4096, 8192, 16384, 49152]
    WHEN part LIKE '10._' OR part LIKE '11._' THEN [256, 128, 4096, 8192, 16384, 32768]
    WHEN part = 'gfx908' THEN [128, 64, 256, 1024, 1024, 1024]
    WHEN part = 'gfx90a' THEN [128, 256, 256, 1024, 1024, 1024]
    WHEN part LIKE 'gfx94%' THEN [256, 256, 1024, 2048, 4096, 4096]
    WHEN part LIKE 'gfx95%' THEN [256, 128, 256, 4096, 8192, 16384] END;

-- `device_peaks`, with `per_cycle` where the peak depends on the op.
CREATE VIEW _peaks AS
WITH stats AS (
    SELECT source_id, plane, min(text_value) FILTER (key = 'device_vendor') AS vendor,
           min(text_value) FILTER (key = 'gpu_device_name' AND text_value LIKE 'gfx%') AS gfx,
           max(number) FILTER (key = 'compute_cap_major') AS major, max(number) FILTER (key = 'compute_cap_minor') AS minor,
           max(number) FILTER (key = 'core_count') AS cores, max(number) FILTER (key = 'clock_rate') AS kilohertz,
           max(number) FILTER (key = 'peak_teraflops_per_second') AS teraflops,
           max(number) FILTER (key = 'peak_hbm_bw_gigabytes_per_second') AS gigabytes,
           max(number) FILTER (key = 'memory_bandwidth') AS bandwidth
    FROM (SELECT *, nullif(coalesce(float_value, int_value), 0) AS number FROM plane_stats WHERE event_type_id IS NULL)
    GROUP BY source_id, plane
),
-- AMD's older tracers give the architecture only as a compute capability: 9.4 is gfx942, the MI300.
parts AS (
    SELECT *, coalesce(split_part(gfx, ':', 1), printf(if(vendor = 'AMD', 'gfx%.0f%.0f', '%.0f.%.0f'), major, coalesce(minor, 0))) AS part,
           _per_cycle(part) AS per_cycle,
           -- They also take its memory to move two words a cycle, and it moves four. No MI300 has under 5 TB/s.
           if(part LIKE 'gfx94%' AND bandwidth < 4e12, 2, 1) AS bandwidth_factor
    FROM stats
),
-- A CPU that acts as several devices has tracks only for the first.
tracks AS (
    SELECT s.run, source_id, device, type, track FROM devices JOIN steps s USING (step_id)
    UNION
    SELECT c.run, source_id, device, 'CPU', NULL FROM nodes JOIN (FROM compiled_ops WHERE device_ordinal > 0) c USING (node_id)
    WHERE kind = 'op'
),
stated AS (
    SELECT run, device, bool_or(type <> 'CPU' AND NOT shared_is_assistant(type)) AS is_accelerator, max(per_cycle) AS per_cycle,
           max(coalesce(teraflops * 1e12, cores * kilohertz * 1e3 * parts.per_cycle[4])) AS flops,
           max(coalesce(gigabytes * 1e9, bandwidth * bandwidth_factor)) AS bytes
    FROM tracks d LEFT JOIN parts ON parts.source_id = d.source_id AND starts_with(track, plane || '/')
    GROUP BY run, device
),
labelled AS (
    SELECT run, max(try_cast(labels['peak_flops_per_second'] AS DOUBLE)) AS flops,
           max(try_cast(labels['peak_bytes_per_second'] AS DOUBLE)) AS bytes
    FROM sources GROUP BY run
)
SELECT run, device, coalesce(takes_labels AND l.flops > 0, false) AS is_labelled, per_cycle,
       if(is_labelled, l.flops, s.flops) AS peak_flops_per_second,
       if(takes_labels AND l.bytes > 0, l.bytes, s.bytes) AS peak_bytes_per_second
FROM (SELECT *, is_accelerator OR NOT bool_or(is_accelerator) OVER (PARTITION BY run) AS takes_labels FROM stated) s
JOIN labelled l USING (run);

-- The most that each device can do, as its profile states it. In a dataset, a run's labels `peak_flops_per_second`
-- and `peak_bytes_per_second` come first. They hold for each of its accelerators, or of its CPU devices if it has none.
-- @run: The run.
-- @device: The device.
-- @peak_flops_per_second: Its peak. A profile gives that of half precision, from which `roofline` and `mfu` get each op's. NULL if unknown.
-- @peak_bytes_per_second: The bandwidth of its main memory. NULL if unknown.
CREATE VIEW device_peaks AS
SELECT run, device, peak_flops_per_second, peak_bytes_per_second FROM _peaks ORDER BY run, device;

-- The peaks of each device for a product of each width, in `peak_bits`, and for other ops, which have 0 there.
-- A peak that is given, or labelled, holds for all.
CREATE MACRO shared_peaks_at(given_flops, given_bytes) AS TABLE
SELECT run, device, peak_bits, given_flops IS NULL AND NOT is_labelled AS is_stated,
       coalesce(given_flops::DOUBLE, peak_flops_per_second * coalesce(if(is_labelled, 1, per_cycle[place] / per_cycle[4]), 1)) AS flops_peak,
       coalesce(given_bytes::DOUBLE, peak_bytes_per_second) AS bytes_peak
FROM _peaks CROSS JOIN (VALUES (0, 1), (64, 2), (32, 3), (16, 4), (8, 5), (4, 6)) widths(peak_bits, place);

-- The width in `shared_peaks_at` for an op. A product whose type is not known is held against half precision.
CREATE MACRO shared_peak_bits(product_flops, bits) AS
CASE WHEN product_flops = 0 THEN 0 WHEN bits > 32 THEN 64 WHEN bits > 16 THEN 32 WHEN bits <= 4 THEN 4 WHEN bits <= 8 THEN 8 ELSE 16 END;

-- The ops for whose type a TPU's profile states another peak than the chip's own.
CREATE VIEW shared_peak_factors AS
SELECT node_id, peak_factor FROM nodes JOIN (FROM shared_stated WHERE peak_factor <> 1) USING (event_type_id);
