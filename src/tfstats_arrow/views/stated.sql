-- uses: profiles

-- What a TPU's profile itself says of each type of event, which serves where it lacks the program. `peak_factor` is
-- how much faster than in bfloat16 the chip can do such an op.
CREATE VIEW shared_stated AS
WITH stats AS (
    SELECT event_type_id, min(text_value) FILTER (key = 'hlo_category') AS category,
           max(int_value) FILTER (key = 'model_flops' AND int_value > 0) AS model_flops,
           max(int_value) FILTER (key = 'flops' AND int_value > 0) AS chip_flops,
           max(int_value) FILTER (key = 'bytes_accessed' AND int_value > 0) AS accessed_bytes,
           string_split(min(text_value) FILTER (key = 'source_stack'), chr(10)) AS stack,
           min(text_value) FILTER (key = 'source') AS innermost
    FROM plane_stats
    WHERE event_type_id IS NOT NULL AND key IN ('hlo_category', 'model_flops', 'flops', 'bytes_accessed', 'source', 'source_stack')
    GROUP BY event_type_id
),
placed AS (
    SELECT *, regexp_extract(coalesce([frame FOR frame IN stack IF frame <> '' AND NOT shared_is_library_file(frame)][1], innermost),
                             '^(.+?):(\d{1,9})(?::\d+)?$', ['file', 'line']) AS place
    FROM stats
)
SELECT event_type_id, category, coalesce(model_flops, chip_flops) AS flops, accessed_bytes, model_flops / chip_flops AS peak_factor,
       -- A TPU runs every product as a convolution. A kernel has a count only if its author gave one.
       CASE WHEN category = 'custom-call' OR contains(category, 'convolution') THEN flops WHEN category IS NOT NULL THEN 0 END
           AS product_flops,
       nullif(place.file, '') AS source_file, try_cast(place.line AS BIGINT) AS source_line
FROM placed;
