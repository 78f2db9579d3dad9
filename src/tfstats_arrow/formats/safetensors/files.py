"""Recognises files of safetensors, and finds their shards, their step and their run."""

import re
from contextlib import suppress
from pathlib import PurePath

from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.decode.files.span import Span, read_json
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.format import Head
from tfstats_arrow.formats.tensors.steps import step_in_name

INDEX_NAME = r"\.safetensors\.index(\.\w+)?\.json$"
# Hugging Face's libraries put a variant, such as `fp16`, before a shard's number and after the word `index`.
SHARD_NAME = re.compile(
    r"(?P<stem>.*?)(\.safetensors|(?P<variant>\.\w+))?-[0-9]+-of-(?P<count>[0-9]{1,9})\.safetensors"
)
_START = re.compile(rb'.{4}\0{4}\{\s*".*"data_offsets"', re.DOTALL)
_STEP_FOLDER = re.compile(r"(?:checkpoint|ckpt|(?:global_)?step|epoch|iter)[-_]?([0-9]{1,18})")


def is_safetensors(head: Head) -> bool:
    return head.name.endswith(".safetensors") or bool(_START.match(head.data))


def is_index(head: Head) -> bool:
    return bool(re.search(INDEX_NAME, head.name))


def files_for(file: Place, named: bool) -> list[Place]:
    """Return the index that lists this shard, or else the file itself."""
    if match := SHARD_NAME.fullmatch(file.name):
        stem, variant = match["stem"], match["variant"] or ""
        for name in (f"{stem}.safetensors.index{variant}.json", f"{stem}{variant}.safetensors.index.json"):
            if file in shards_of(index := file.with_name(name)):
                return [index]
    return [file]


def weight_map(index: File, reader: RangeReader) -> dict[str, str]:
    """Return the name of each tensor's shard, by the tensor's name."""
    listed = read_json(Span(index, 0, index.size()), reader)
    shards = listed.get("weight_map") if isinstance(listed, dict) else None
    if not shards or not isinstance(shards, dict):
        raise MalformedError("it has no weight_map")
    for name in shards.values():
        if not (isinstance(name, str) and name.isprintable() and re.fullmatch(r"[^/\\]+\.safetensors", name)):
            raise MalformedError(f"it lists {name!r}, which is not the name of a shard beside it")
    return shards


def shards_of(index: Place) -> list[Place]:
    with suppress(MalformedError), RangeReader() as reader:  # reading it as a source reports the cause
        return [index.with_name(name) for name in sorted({*weight_map(File(str(index), index), reader).values()})]
    return []


def step_in(path: str) -> int | None:
    """Return the step in a file's folder, as in `checkpoint-500/model.safetensors`, or else that in its name."""
    *_, outer, folder, name = "", "", "", *PurePath(path).parts
    if match := _STEP_FOLDER.fullmatch(folder) or _STEP_FOLDER.fullmatch(outer):
        return int(match[1])
    return step_in_name(shard["stem"] if (shard := SHARD_NAME.fullmatch(name)) else name.partition(".safetensors")[0])


def run_folder(file: Place) -> Place | None:
    """Return the folder above that of a step, so that a training's checkpoints are one run."""
    folders = (file.parent, file.parent.parent) if ".safetensors" in file.name else ()
    return next((folder.parent for folder in folders if _STEP_FOLDER.fullmatch(folder.name)), None)
