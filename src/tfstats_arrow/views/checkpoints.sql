-- A checkpoint's name: that of its file, with the folder if that has the step.
-- @path: Its `path` in `checkpoints`.
CREATE MACRO checkpoint_name(path) AS coalesce(
    nullif(regexp_extract(path, '[/\\]((checkpoint|ckpt|(global_)?step|epoch|iter)[-_]?[0-9]+([/\\][^/\\]*){1,2}\.safetensors)$', 1), ''),
    parse_filename(path));
