"""Finds an Orbax checkpoint's folder, its files and its step.

A checkpoint has items, each a tree of arrays. They are in its subfolders, or a lone one is in the folder itself.
"""

import re
from pathlib import PurePath
from typing import TypeVar

from tfstats_arrow.decode.files.listing import walk
from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.formats.format import Head

OF_CHECKPOINT, OF_ITEM = "_CHECKPOINT_METADATA", "_METADATA"
MANIFEST = "manifest.ocdbt"
SIGNS_OF_AN_ITEM = (MANIFEST, "_sharding")
TEMPORARY = re.compile(r"\.orbax-checkpoint-tmp(-[0-9]+)?$")
_STEP = re.compile(r"(?:.*[-_])?([0-9]{1,18})")
_OWN_NAMES = re.compile(
    r"_METADATA|_sharding|_strings\.json|commit_success\.txt|manifest\.ocdbt|process_[0-9]+|[0-9a-f]{32}"
    r"|\.zarray|zarr\.json|[0-9.]+|c"
)
_Path = TypeVar("_Path", bound=Place | PurePath)


def is_leader(head: Head) -> bool:
    """Return True for the metadata, which if ruined is known by the files beside it, or for arrays that have none."""
    file = head.content
    if isinstance(file, bytes | None) or head.name not in (OF_ITEM, MANIFEST):
        return head.name == OF_CHECKPOINT
    if head.name == MANIFEST:
        return not file.parent.name.startswith("ocdbt.process_")
    return b'"tree_metadata"' in bytes(head.data) or any(file.with_name(name).is_file() for name in SIGNS_OF_AN_ITEM)


def files_for(file: Place, named: bool) -> list[Place]:
    """Return the metadata of the whole checkpoint for that of an item. Early releases of Orbax wrote none."""
    leaders = (file.with_name(OF_CHECKPOINT), file.parent.parent / OF_CHECKPOINT) if file.name == OF_ITEM else ()
    if named and file.name == MANIFEST and file.with_name(OF_ITEM).is_file():
        return files_for(file.with_name(OF_ITEM), named)
    return [next((leader for leader in leaders if leader.is_file()), file)]


def files_led_by(leader: Place) -> list[Place]:
    return [file for file in walk(leader.parent) if _OWN_NAMES.fullmatch(file.name) and file != leader]


def folder_of(leader: _Path) -> _Path:
    """Return the checkpoint's folder. For an item `default` that leads itself, that is the folder of its step."""
    is_default = leader.name == OF_ITEM and TEMPORARY.sub("", leader.parent.name) == "default"
    return leader.parent.parent if is_default else leader.parent  # type: ignore[return-value]


def step_in(path: str) -> int | None:
    match = _STEP.fullmatch(TEMPORARY.sub("", folder_of(PurePath(path)).name))
    return int(match[1]) if match else None


def identifying_step(path: str) -> int | None:
    """Return the step, or -1 under a temporary name, so that the same files under their final name are read anew."""
    return -1 if TEMPORARY.search(folder_of(PurePath(path)).name) else step_in(path)


def run_folder(file: Place) -> Place | None:
    return folder_of(file).parent if file.name in (OF_CHECKPOINT, OF_ITEM) else None
