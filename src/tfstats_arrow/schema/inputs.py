"""The tables of the files that were read, and of what was wrong with them."""

from tfstats_arrow.schema.table import INT, NAME, TEXT, TEXT_MAP, key, owner, table

RUN = (NAME, "The run: the file's folder, relative to the folder that was named.")

SOURCES = table(
    "sources",
    "One row for each file or message that was read.",
    source_id=key(),
    path=(TEXT, "The absolute path, or a label such as `<bytes 1>`."),
    uri=(TEXT, "What identifies it: a file's URI with links resolved, or a random URN for a message."),
    format=(NAME, "Its kind, such as `events` or `run_metadata`."),
    encoding=(NAME, "`binary`, `text` or `json`."),
    run=RUN,
    size_bytes=(INT, "Its size as stored; for a checkpoint, that of its index or first shard."),
    labels=(TEXT_MAP, "In a dataset, the labels of its run. NULL without any."),
)

SOURCE_ID = owner(SOURCES, "The row of `sources` that it came from.")

PROBLEMS = table(
    "problems",
    "One row for each thing that was skipped, repaired or doubted.",
    source_id=SOURCE_ID,
    path=(TEXT, "The file at fault: that source, or a shard of it."),
    offset_bytes=(INT, "Where it begins; in a gzipped file, counted after decompression."),
    length_bytes=(INT, "How much was skipped."),
    severity=(NAME, "`damage` warns, and stops a strict read. A `note` does neither."),
    kind=(NAME, "A short code, such as `corrupt`, `truncated` or `clock_mismatch`."),
    message=(TEXT, "The cause, and what was done about it."),
)
