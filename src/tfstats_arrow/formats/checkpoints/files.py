"""Finds the files of a checkpoint from any of its names. One file leads it: the index, or the first V1 shard."""

import re
from contextlib import suppress

from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.remote import Place, children
from tfstats_arrow.decode.pool import parse
from tfstats_arrow.decode.text import as_text, to_binary
from tfstats_arrow.errors import Error, MalformedError
from tfstats_arrow.formats.checkpoints.table_file import is_table_file

_DATA_SHARD = re.compile(r"(.*)\.data-[0-9]{5}-of-[0-9]{5}", re.DOTALL)
_V1_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})", re.DOTALL)
_SUFFIX = re.compile(r"(\.index(\.tempstate[0-9]+)?|-[0-9?]{5}-of-[0-9]{5})$")
_STATE_START = re.compile(r"(\s|#.*\n)*(all_)?model_checkpoint_paths?\s*:")
_STEP = re.compile(r"-([0-9]{1,18})(\.ckpt)?$")
_MAX_STATE_BYTES = 1 << 24


def files_for(file: Place, named: bool) -> list[Place]:
    """Return the files to read for this one. For most, that is the file itself, and for a shard it is its leader.

    If they are named outright, the state file stands for the latest checkpoint, and a SavedModel brings its variables.
    """
    if match := _DATA_SHARD.fullmatch(file.name):
        return [file.with_name(f"{match[1]}.index")]
    if _V1_SHARD.fullmatch(file.name) and is_table_file(file):
        shards: list[Place] = [file.with_name(name) for name in shard_names(file.name)]
        return [next((shard for shard in shards if shard.is_file() and is_table_file(shard)), file)]
    if named and file.name in ("saved_model.pb", "saved_model.pbtxt"):
        index = file.parent / "variables" / "variables.index"
        return [file, index] if index.is_file() else [file]
    return [(named and file.is_file() and _latest(file)) or file]


def leader_name(shard: str) -> str | None:
    """Return the name of the file that leads this shard, or None if the name is not that of a further shard."""
    if match := _DATA_SHARD.fullmatch(shard):
        return f"{match[1]}.index"
    match = _V1_SHARD.fullmatch(shard)
    return f"{match[1]}-00000-of-{match[3]}" if match and int(match[2]) else None


def step_in(name: str) -> int | None:
    """Return the number that ends a checkpoint's prefix, as in `model.ckpt-3000.index`."""
    match = _STEP.search(prefix_of(name))
    return int(match[1]) if match else None


def leader_of(prefix: Place) -> Place | None:
    """Return the file that leads the checkpoint with this prefix, or None. The prefix need not be a file itself."""
    with suppress(OSError, ValueError):
        stem = prefix_of(prefix.name)
        for name in (prefix.name, stem):  # a V2 prefix can end like a V1 shard
            if (index := prefix.with_name(f"{name}.index")).is_file():
                return index
        for file in children(prefix.parent):
            match = _V1_SHARD.fullmatch(file.name)
            if match and match[1] == stem and is_table_file(file):
                return file
    return None


def is_leader(content: Place | bytes) -> bool:
    """Return True if the file can lead a checkpoint. A ruined index is still known by the data beside it."""
    if is_table_file(content):
        return True
    if isinstance(content, bytes) or not content.name.endswith(".index"):
        return False
    with suppress(OSError):
        return any(file.name.startswith(f"{prefix_of(content.name)}.data-") for file in content.parent.iterdir())
    return False


def prefix_of(name: str) -> str:
    """Return the prefix by which TensorFlow knows a checkpoint, from the name of its leading file."""
    return _SUFFIX.sub("", name)


def shard_names(name: str) -> list[str]:
    """Return the names of all the V1 shards that go with this one, or just this name if it is not a shard's."""
    match = _V1_SHARD.fullmatch(name)
    if not match or match[2] >= match[3]:
        return [name]
    return [f"{match[1]}-{number:05}-of-{match[3]}" for number in range(int(match[3]))]


def _latest(state: Place) -> Place | None:
    """Return the leader of the checkpoint that a state file names, or None if this is not a state file."""
    file = File(str(state), state)
    try:
        with RangeReader() as reader:
            if not _STATE_START.match(as_text(reader.read(file, 0, 1024), "replace")):
                return None
            text = reader.read(file, 0, _MAX_STATE_BYTES)
    except MalformedError:
        return None  # reading it as a source reports the cause
    try:
        name = parse("CheckpointState", to_binary(text, "CheckpointState", "text")[0]).model_checkpoint_path
        if not name:
            raise MalformedError("it has no model_checkpoint_path")
    except MalformedError as error:
        cause = f"this checkpoint state file is damaged: {error.cause}; name a checkpoint or the folder"
        raise Error(cause, file.path, error.offset) from None
    if name == "." or name.endswith("/"):  # saving to "folder/" leaves files with nothing before their suffix
        name = f"{name.removesuffix('.')}.index"
    # An absolute path goes stale when the folder is copied, so the copy beside the state file comes first.
    written, beside = state.parent / name, state.parent / re.split(r"[/\\]", name)[-1]
    for prefix in (beside, written) if name.startswith("/") else (written, beside):
        with suppress(OSError, ValueError):
            if leader := files_for(prefix, named=False)[0] if prefix.is_file() else leader_of(prefix):
                return leader
    raise Error(f"it names the checkpoint {name!r}, which is not there", file.path)
