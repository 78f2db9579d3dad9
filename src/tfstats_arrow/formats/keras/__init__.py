"""The weights that Keras saves: `.keras`, `.weights.h5` with its shards, and the legacy `.h5`."""

from tfstats_arrow.decode.files.ranges import File
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Format, Kind, OpenFile, Reader
from tfstats_arrow.formats.keras.files import files_for, is_keras_file, is_shard_list, leader_name, step_in
from tfstats_arrow.formats.keras.labels import meanings_by_position
from tfstats_arrow.formats.keras.legacy import legacy_meanings
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.tensors.names import with_unique_labels
from tfstats_arrow.formats.tensors.open_checkpoint import OpenCheckpoint
from tfstats_arrow.formats.tensors.rows import add_checkpoint
from tfstats_arrow.schema import checkpoints
from tfstats_arrow.schema.table import tables_in


class KerasReader(Reader):
    def read(self, file: OpenFile, origin: Origin) -> bool:
        if file.window.gzipped:
            return self._skip(origin, "unread", "the file is gzipped; if Keras wrote it, unpack it first")
        try:
            from tfstats_arrow.formats.keras.listing import list_weights
        except ImportError as error:
            cause = f"Keras files need h5py ({error}). Install it with: pip install 'tfstats-arrow[keras]'"
            return self._skip(origin, "missing_extra", cause)
        try:
            listed = list_weights(File(origin.path, file.content), is_shard_list=file.kind.name == "keras_shards")
        except MalformedError as error:
            self.out.report(origin, Problem("corrupt", f"cannot be read as a Keras file: {error.cause}", error.offset))
            return False
        checkpoint, contents, config = listed
        meanings = legacy_meanings(contents) if contents.is_legacy else meanings_by_position(contents, config)
        opened = OpenCheckpoint(checkpoint, with_unique_labels(meanings), self.context.strict)
        step = None if isinstance(file.content, bytes) else step_in(file.content.name)
        add_checkpoint(self.out, self.context.values, opened, step, origin)
        return bool(checkpoint.tensors or not checkpoint.faults)

    def _skip(self, origin: Origin, kind: str, cause: str) -> bool:
        """Note that a sound file is not read, which is not damage, and return False."""
        self.out.report(origin, Problem(kind, cause, severity="note"))
        return False


FORMAT = Format(
    name="keras",
    revision=4,
    kinds=(
        Kind("keras", encoding="binary", is_surely=is_keras_file),
        Kind("keras_shards", encoding="json", is_surely=is_shard_list),
    ),
    tables=tables_in(checkpoints),
    reader=KerasReader,
    leading_names=r"\.weights\.json$",
    leader_name=leader_name,
    step_in_path=step_in,
    files_for=files_for,
)
