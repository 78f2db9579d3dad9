"""V1 and V2 checkpoints."""

from tfstats_arrow.formats.checkpoints.files import is_leader, leader_name, leader_of, sources_of, step_in
from tfstats_arrow.formats.checkpoints.reader import CheckpointReader
from tfstats_arrow.formats.format import Format, Kind
from tfstats_arrow.schema import checkpoints
from tfstats_arrow.schema.table import tables_in

FORMAT = Format(
    name="checkpoints",
    revision=2,
    kinds=(
        # The file that leads a checkpoint, or the bare message that a V1 checkpoint is made of.
        Kind(
            "checkpoint",
            "SavedTensorSlices",
            is_probably=lambda head: head.content is not None and is_leader(head.content),
            name_hint="ckpt|slices",
            tie_rank=2,
            telling_keys="tensor slice",
        ),
    ),
    tables=tables_in(checkpoints),
    reader=CheckpointReader,
    usual_names=r"\.(index|ckpt).*\.gz",
    leading_names=r"\.index$|-00000-of-[0-9]{5}$",
    leader_name=leader_name,
    step_in_name=step_in,
    files_for=sources_of,
    file_named=leader_of,
)
