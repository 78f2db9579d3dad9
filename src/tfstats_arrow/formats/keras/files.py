"""Recognises Keras's files, and reads shards and steps from their names."""

import re
from contextlib import suppress
from pathlib import PurePath

from tfstats_arrow.decode.files.ranges import File
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.format import Head
from tfstats_arrow.formats.tensors.steps import step_in_name

ZIP_START = b"PK\x03\x04"
SHARD_NAME = re.compile(r"([^/\\\0]*)_([0-9]{5})\.weights\.h5")
_HDF5_START = b"\x89HDF\r\n\x1a\n"
_KERAS_ARCHIVE = re.compile(ZIP_START + rb".{26}(metadata\.json|config\.json|model\.weights\.h5)", re.DOTALL)
_SHARD_LIST = re.compile(rb'\s*\{.{0,1000}"weight_map"\s*:\s*\{[^}]{0,2000}\.weights\.h5"', re.DOTALL)
_SUFFIX = re.compile(r"(\.weights)?\.(keras|h5|hdf5|json)$")


def is_keras_file(head: Head) -> bool:
    if head.data[:4] == ZIP_START:
        return head.name.endswith(".keras") or bool(_KERAS_ARCHIVE.match(head.data))
    if head.data[:8] != _HDF5_START:
        return False
    if head.content is not None and not head.name.endswith(".weights.h5"):
        # Data sets come in HDF5 too. Where we cannot look inside, the name decides, and the reader tells the cause.
        with suppress(ImportError, MalformedError):
            from tfstats_arrow.formats.keras.hdf5 import has_keras_layout

            return has_keras_layout(File(head.name, head.content))
    return isinstance(head.content, bytes) or bool(_SUFFIX.search(head.name.removesuffix(".gz")))


def is_shard_list(head: Head) -> bool:
    """Return True if the file is the JSON that lists a model's shards. A ruined one is known by the shard beside it."""
    if _SHARD_LIST.match(head.data):
        return True
    if isinstance(head.content, bytes | None) or not head.name.endswith(".weights.json"):
        return False
    return head.content.with_name(head.name.removesuffix(".weights.json") + "_00000.weights.h5").is_file()


def files_for(file: Place, named: bool) -> list[Place]:
    """Return the file that lists this shard, or else the file itself, whose number may as well be a step."""
    if (name := leader_name(file.name)) and (listing := file.with_name(name)).is_file():
        return [listing]
    return [file]


def leader_name(shard: str) -> str | None:
    """Return the name of the file that would list this shard, or None if the name is not a shard's."""
    match = SHARD_NAME.fullmatch(shard)
    return f"{match[1]}.weights.json" if match else None


def step_in(path: str) -> int | None:
    return step_in_name(_SUFFIX.sub("", PurePath(path).name.lower()))
