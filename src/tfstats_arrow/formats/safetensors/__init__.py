"""Files of safetensors, alone or as shards with an index."""

from tfstats_arrow.decode.files.ranges import File
from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Format, Kind, OpenFile, Reader
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.safetensors import files
from tfstats_arrow.formats.safetensors.listing import list_safetensors
from tfstats_arrow.formats.tensors.open_checkpoint import OpenCheckpoint
from tfstats_arrow.formats.tensors.rows import add_checkpoint
from tfstats_arrow.formats.tensors.trees import meanings_in_tree
from tfstats_arrow.schema import checkpoints
from tfstats_arrow.schema.table import tables_in


class SafetensorsReader(Reader):
    def read(self, file: OpenFile, origin: Origin) -> bool:
        if file.window.gzipped:
            self.out.report(origin, Problem("unread", "the file is gzipped; unpack it first", severity="note"))
            return False
        try:
            checkpoint = list_safetensors(File(origin.path, file.content), is_index=file.kind is _INDEX)
        except MalformedError as error:
            self.out.report(origin, Problem("corrupt", f"cannot be read as safetensors: {error.cause}", error.offset))
            return False
        paths = {name: name.replace("/", ".").split(".") for name in checkpoint.tensors}
        opened = OpenCheckpoint(checkpoint, meanings_in_tree(checkpoint.tensors, paths), self.context.strict)
        step = None if isinstance(file.content, bytes) else files.step_in(origin.path)
        add_checkpoint(self.out, self.context.values, opened, step, origin)
        return True


_INDEX = Kind("safetensors_index", encoding="json", is_surely=files.is_index)
FORMAT = Format(
    name="safetensors",
    revision=2,
    kinds=(Kind("safetensors", encoding="binary", is_surely=files.is_safetensors), _INDEX),
    tables=tables_in(checkpoints),
    reader=SafetensorsReader,
    leading_names=files.INDEX_NAME,
    files_led_by=files.shards_of,
    step_in_path=files.step_in,
    run_folder=files.run_folder,
    files_for=files.files_for,
)
