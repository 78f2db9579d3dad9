"""Orbax's checkpoints. Each is a folder, and the file of its metadata stands for it."""

from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Format, Kind, OpenFile, Reader
from tfstats_arrow.formats.orbax import files
from tfstats_arrow.formats.orbax.listing import list_orbax
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.tensors.open_checkpoint import OpenCheckpoint
from tfstats_arrow.formats.tensors.rows import add_checkpoint
from tfstats_arrow.schema import checkpoints
from tfstats_arrow.schema.table import tables_in


class OrbaxReader(Reader):
    def read(self, file: OpenFile, origin: Origin) -> bool:
        if isinstance(file.content, bytes):
            return self._skip(origin, "unread", "Orbax's metadata holds no values; name its folder")
        if file.content.name == files.MANIFEST:
            return self._skip(
                origin, "unread", "this Orbax checkpoint has lost its _METADATA, or is too old to have one"
            )
        try:
            checkpoint, meanings = list_orbax(file.content)
        except ImportError as error:
            cause = f"Orbax needs tensorstore ({error}). Install it with: pip install 'tfstats-arrow[orbax]'"
            return self._skip(origin, "missing_extra", cause)
        except MalformedError as error:
            return self._skip(origin, "unread", error.cause)
        opened = OpenCheckpoint(checkpoint, meanings, self.context.strict)
        add_checkpoint(self.out, self.context.values, opened, files.step_in(origin.path), origin)
        return True

    def _skip(self, origin: Origin, kind: str, cause: str) -> bool:
        self.out.report(origin, Problem(kind, cause, severity="note"))
        return False


FORMAT = Format(
    name="orbax",
    revision=2,
    kinds=(Kind("orbax", encoding="json", is_surely=files.is_leader, is_probably=files.is_leader),),
    tables=tables_in(checkpoints),
    reader=OrbaxReader,
    leading_names=f"^({files.OF_CHECKPOINT}|{files.OF_ITEM})$",
    files_led_by=files.files_led_by,
    step_in_path=files.identifying_step,
    run_folder=files.run_folder,
    files_for=files.files_for,
)
