"""Tells a checkpoint's leading file from a bare message, and lists either."""

from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.files.ranges import File
from tfstats_arrow.formats.checkpoints.files import is_leader, step_in
from tfstats_arrow.formats.checkpoints.listing import list_checkpoint
from tfstats_arrow.formats.checkpoints.v1 import list_message
from tfstats_arrow.formats.format import OpenFile, Reader
from tfstats_arrow.rows.output import Origin
from tfstats_arrow.tensors.checkpoint import Checkpoint
from tfstats_arrow.tensors.names import meanings
from tfstats_arrow.tensors.open_checkpoint import OpenCheckpoint
from tfstats_arrow.tensors.rows import add_checkpoint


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
        self._add(list_message(File(origin.path, b""), bytes(data)), origin)

    def _add(self, checkpoint: Checkpoint, origin: Origin) -> None:
        opened = OpenCheckpoint(checkpoint, meanings(checkpoint), self.context.strict)
        add_checkpoint(self.out, self.context.values, opened, step_in(origin.path), origin)
