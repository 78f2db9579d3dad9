"""Lists the tensors of an Orbax checkpoint, and tells whether its save was finished. No values are read."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tfstats_arrow import messages
from tfstats_arrow.decode.files.listing import path_text, walk
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.remote import Place, Remote
from tfstats_arrow.decode.files.span import Span, read_json
from tfstats_arrow.decode.files.window import EXPANSION_LIMIT, expands_too_far
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.orbax.files import MANIFEST, OF_CHECKPOINT, OF_ITEM, SIGNS_OF_AN_ITEM, TEMPORARY, folder_of
from tfstats_arrow.formats.orbax.zarr import list_array
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Fault, Slice, Tensor
from tfstats_arrow.formats.tensors.names import Meaning
from tfstats_arrow.formats.tensors.trees import meanings_in_tree
from tfstats_arrow.formats.tensors.values import Array

_ARRAYS = ("jax.Array", "np.ndarray", "scalar")
_TREE_HANDLERS = ("PyTreeCheckpointHandler", "StandardCheckpointHandler", "PyTreeHandler")


class _Leaf(NamedTuple):
    path: list[str]
    kind: str
    is_skipped: bool


@dataclass
class _Folder:
    """The files in a folder and below it, by their paths from there."""

    place: Place
    files: dict[str, Span]
    reader: RangeReader
    _absent: dict[str, File] = field(default_factory=dict)

    def inner(self, name: str) -> "_Folder":
        start = f"{name}/" if name else ""
        own = {path.removeprefix(start): span for path, span in self.files.items() if path.startswith(start)}
        return _Folder(self.place / name, own, self.reader)

    def file_at(self, path: str) -> File:
        if path in self.files:
            return self.files[path].file
        if not path.isprintable() or path.startswith("/") or ".." in path.replace("\\", "/").split("/"):
            raise MalformedError(f"it points to {path!r}, outside its folder")
        return self._absent.setdefault(path, File(path_text(self.place / path), self.place / path))

    def json(self, name: str) -> dict[str, Any]:
        """Return the object in a file, which is empty if the file is missing."""
        try:
            found = read_json(self.files[name], self.reader) if name in self.files else {}
            if not isinstance(found, dict):
                raise MalformedError("it is not an object")
        except MalformedError as error:
            raise MalformedError(f"its {name} is damaged: {error.cause}") from None
        return found


def list_orbax(leader: Place) -> tuple[Checkpoint, dict[str, Meaning]]:
    """List a checkpoint. Raise MalformedError if it expands past the limit, and ImportError without tensorstore."""
    checkpoint = Checkpoint(path_text(folder_of(leader)), "orbax", 1, None, can_use_threads=True)
    checkpoint.is_leftover = bool(TEMPORARY.search(checkpoint.path))
    paths, counters = {}, set()
    with RangeReader() as reader:
        folder = _Folder(leader.parent, dict(_files_in(leader.parent)), reader)
        checkpoint.size = sum(span.size for span in folder.files.values())
        checkpoint.num_shards = sum(path.endswith(MANIFEST) and "ocdbt.process_" in path for path in folder.files)
        items = dict(_items(checkpoint, folder))
        for item, listed in items.items():
            for leaf, tensor in listed:
                path = [TEMPORARY.sub("", item), *leaf.path] if len(items) > 1 else leaf.path
                tensor.name = "/".join(path)
                checkpoint.tensors[tensor.name], paths[tensor.name] = tensor, path
                counters |= {tensor.name} if leaf.kind == "scalar" else set()
    checkpoint.num_shards = max(checkpoint.num_shards // max(len(items), 1), 1)
    unpacked = sum(
        (tensor.size or 0) + tensor.padding_bytes for tensor in checkpoint.tensors.values() if not tensor.fault
    )
    if expands_too_far(checkpoint.size, unpacked):
        raise MalformedError(f"it expands to {unpacked:,} bytes, past {EXPANSION_LIMIT}; restore it with Orbax instead")
    return checkpoint, meanings_in_tree(checkpoint.tensors, paths, counters)


def _files_in(folder: Place) -> Iterator[tuple[str, Span]]:
    for place in walk(folder):
        with suppress(MalformedError):  # whatever needs the file reports that it is missing
            file = File(path_text(place), place)
            yield "/".join(place.parts[len(folder.parts) :]), Span(file, 0, file.size())


def _items(checkpoint: Checkpoint, folder: _Folder) -> Iterator[tuple[str, list[tuple[_Leaf, Tensor]]]]:
    """Yield the tensors of each item that has arrays, by the name of its folder, and note what is missing."""
    places = [path.rpartition("/") for path in folder.files if path.count("/") <= 1]
    found = sorted({item for item, _, name in places if name in (OF_ITEM, *SIGNS_OF_AN_ITEM)})
    names = [""] if "" in found else found
    try:
        _check_commit(checkpoint, folder, names)
    except MalformedError as error:
        checkpoint.faults.append(Fault("malformed", error.cause, checkpoint.path))
    for name in names:
        item = folder.inner(name)
        try:
            if listed := _tensors_of(item):
                yield name, listed
        except MalformedError as error:
            checkpoint.faults.append(
                Fault("corrupt", f"{error.cause}; its tensors are not listed", path_text(item.place))
            )


def _check_commit(checkpoint: Checkpoint, folder: _Folder, items: list[str]) -> None:
    described = folder.json(OF_CHECKPOINT)
    # On GCS a folder cannot be renamed, so only this file tells. Elsewhere, early releases did not write it.
    needs_file = isinstance(folder.place, Remote) and folder.place.scheme == "gs" and bool(described)
    is_open = "commit_success.txt" not in folder.files and (
        needs_file or not described.get("commit_timestamp_nsecs", 1)
    )
    if is_open or checkpoint.is_leftover or any(map(TEMPORARY.search, items)):
        checkpoint.faults.append(
            Fault("incomplete", "this save was interrupted, or is still going on", checkpoint.path)
        )
        return
    handlers = described.get("item_handlers")
    for name, handler in (handlers if isinstance(handlers, dict) else {"": handlers}).items():
        if str(handler).endswith(_TREE_HANDLERS) and name not in items and "" not in items:
            cause = f"its item {name!r} is missing" if name else f"its {OF_ITEM} is missing"
            checkpoint.faults.append(Fault("missing", cause, checkpoint.path))


def _tensors_of(item: _Folder) -> list[tuple[_Leaf, Tensor]]:
    described = item.json(OF_ITEM)
    leaves = _leaves(described)
    if not any(leaf.kind in _ARRAYS for leaf in leaves):  # as Keras's config
        return []
    values = item.files
    if described.get("use_ocdbt", MANIFEST in item.files):
        from tfstats_arrow.formats.orbax.ocdbt import values_in

        values = values_in(item.file_at, item.reader)
    omits_zeros, path = not described.get("store_array_data_equal_to_fill_value"), path_text(item.place)
    shardings, strings, found = _shardings(item), cache(partial(item.json, "_strings.json")), []
    for leaf in leaves:
        key = ".".join(leaf.path)
        try:
            if leaf.is_skipped:
                raise MalformedError("it is in the file `checkpoint`, where early releases of Orbax put small arrays")
            if leaf.kind == "string":
                tensor = _string(strings().get(key), item.file_at("_strings.json"))
            else:
                tensor = list_array(key, key, values, item.reader, omits_zeros=omits_zeros)
        except MalformedError as error:
            fault = Fault("unread" if leaf.is_skipped else "missing", error.cause, path, None, not leaf.is_skipped)
            tensor = Tensor(key, 0, (), has_shape=False, fault=fault)
        tensor.sharding = shardings.get(key)
        found.append((leaf, tensor))
    return found


def _leaves(described: dict[str, Any]) -> list[_Leaf]:
    """Return the leaves of an item's tree, without those that hold nothing, such as None."""
    try:
        leaves = [
            _Leaf(
                [str(part["key"]).encode(errors="backslashreplace").decode() for part in entry["key_metadata"]],
                str(entry["value_metadata"]["value_type"]),
                bool(entry["value_metadata"].get("skip_deserialize")),
            )
            for entry in described["tree_metadata"].values()
        ]
    except (LookupError, TypeError, AttributeError):
        raise MalformedError(f"its {OF_ITEM} is missing, or does not describe a tree") from None
    return [leaf for leaf in leaves if leaf.kind in _ARRAYS or not leaf.is_skipped]


def _string(text: object, file: File) -> Tensor:
    if not isinstance(text, str):
        raise MalformedError("_strings.json lacks it")
    data = text.encode(errors="backslashreplace")

    def stream(reader: RangeReader, per_block: int) -> Iterator[Array]:
        yield np.array([data], object)

    return Tensor("", messages.DT_STRING, (), slices=[Slice((), (), file, size=len(data), stream=stream)])


def _shardings(item: _Folder) -> dict[str, str]:
    """Return how each array lay on the devices, by its key. The values can be read without that."""
    found = {}
    with suppress(MalformedError):
        for key, written in item.json("_sharding").items():
            with suppress(LookupError, TypeError, ValueError, RecursionError):
                text = _spelt(json.loads(written)).encode(errors="backslashreplace").decode()
                found[base64.urlsafe_b64decode(key).decode()] = text
    return found


def _spelt(sharding: Any) -> str:
    """Return a sharding as `P(data, None) on data=2, model=4`, or the name of its one device."""
    if "device_str" in sharding:
        return str(sharding["device_str"])
    spec = (f"({', '.join(axes)})" if isinstance(axes, list) else str(axes) for axes in sharding["partition_spec"])
    mesh = (f"{name}={size}" for name, size in zip(sharding["axis_names"], sharding["shape"], strict=True))
    return f"P({', '.join(spec)}) on {', '.join(mesh)}"
