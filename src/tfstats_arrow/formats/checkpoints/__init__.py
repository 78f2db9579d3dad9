"""TensorFlow's V1 and V2 checkpoints."""

from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.checkpoints import v1, v2
from tfstats_arrow.formats.checkpoints.files import (
    files_for,
    is_leader,
    leader_name,
    leader_of,
    prefix_of,
    shard_names,
    step_in,
)
from tfstats_arrow.formats.checkpoints.table_file import TableFile
from tfstats_arrow.formats.format import Format, Kind, OpenFile, Reader
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Fault, check_coverage
from tfstats_arrow.formats.tensors.names import meanings
from tfstats_arrow.formats.tensors.open_checkpoint import OpenCheckpoint
from tfstats_arrow.formats.tensors.rows import add_checkpoint
from tfstats_arrow.schema import checkpoints
from tfstats_arrow.schema.table import tables_in

_NUM_SHARDS_TAG = b"\x08"  # opens a BundleHeaderProto; a SavedTensorSlices opens with a message


def list_checkpoint(leader: File) -> Checkpoint:
    """List a checkpoint's tensors without reading their values. Raise MalformedError if none can be listed."""
    name = "" if isinstance(leader.content, bytes) else leader.content.name
    files = [leader if shard == name else leader.beside(shard) for shard in shard_names(name)]
    checkpoint = Checkpoint(prefix_of(leader.path), "v1", len(files))
    lost = []
    with RangeReader() as reader:
        for file in files:
            try:
                table = TableFile(file, reader)
                header = table.header(reader)
                if header.startswith(_NUM_SHARDS_TAG) and len(files) == 1:
                    v2.list_bundle(checkpoint, table, header, prefix_of(name), reader)
                else:
                    v1.list_shard(checkpoint, table, header)
            except MalformedError as error:
                lost.append((file, error))
                continue
            checkpoint.size += table.size
            checkpoint.faults += [Fault("corrupt", error.cause, file.path, error.offset) for error in table.damage]
    if len(lost) == len(files):
        raise next(error for file, error in lost if file is leader)
    for file, reason in lost:
        cause = f"{reason.cause}; tensors that only this shard holds are not listed"
        checkpoint.faults.append(Fault("missing", cause, file.path, reason.offset))
    for tensor in checkpoint.tensors.values():
        check_coverage(tensor, leader.path)
    return checkpoint


class CheckpointReader(Reader):
    def read(self, file: OpenFile, origin: Origin) -> bool:
        if not is_leader(file.content):
            return super().read(file, origin)
        try:
            checkpoint = list_checkpoint(File(origin.path, file.content))
        except MalformedError as error:
            self.out.report(origin, Problem("corrupt", f"not a whole checkpoint: {error.cause}", error.offset))
            return False
        self._add(checkpoint, origin)
        return bool(checkpoint.tensors or not checkpoint.faults)

    def add(self, kind: str, data: memoryview, origin: Origin) -> None:
        self._add(v1.list_message(File(origin.path, b""), bytes(data)), origin)

    def _add(self, checkpoint: Checkpoint, origin: Origin) -> None:
        opened = OpenCheckpoint(checkpoint, meanings(checkpoint), self.context.strict)
        add_checkpoint(self.out, self.context.values, opened, step_in(origin.path), origin)


FORMAT = Format(
    name="checkpoints",
    revision=4,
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
    step_in_path=step_in,
    files_for=files_for,
    file_named=leader_of,
)
