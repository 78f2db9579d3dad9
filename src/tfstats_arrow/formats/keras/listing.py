"""Lists the tensors of any Keras file. No values are read, and the model's config is only ever taken as JSON."""

import struct
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tfstats_arrow.decode.files.foreign import lfs_pointer
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.span import Span, SpanFile, read_json
from tfstats_arrow.decode.files.window import EXPANSION_LIMIT, expands_too_far
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.keras import hdf5
from tfstats_arrow.formats.keras.config import layers_without_weights
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.keras.files import SHARD_NAME, ZIP_START
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Fault

_WEIGHTS, _CONFIG = "model.weights.h5", "config.json"
# Before each member: the signature, the method, the size as stored, and the lengths of its name and extra fields.
_HEADER = struct.Struct("<4s4xH8xI4xHH")
_CHECKSUM_BYTES = 1 << 20


class _Member(NamedTuple):
    """A file inside a `.keras` zip."""

    span: Span
    is_compressed: bool
    checksum: int | None  # None if the zip's directory is lost


def _members_of(file: File, reader: RangeReader) -> dict[str, _Member]:
    """Return the zip's members for the weights and the config, as far as they are there, by name."""
    size, found = file.size(), {}
    try:
        with zipfile.ZipFile(SpanFile(Span(file, 0, size), reader)) as archive:
            listed = [info for info in archive.infolist() if info.filename in (_WEIGHTS, _CONFIG)]
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return _members_in_order(file, reader)
    for info in listed:
        if not 0 <= info.header_offset < size or not (header := _member_at(file, info.header_offset, reader)):
            return _members_in_order(file, reader)
        start = header[1].span.start
        span = Span(file, start, min(info.compress_size, size - start))
        found[info.filename] = _Member(span, info.compress_type != zipfile.ZIP_STORED, info.CRC)
    return found


def _checksum_fault(member: _Member, reader: RangeReader) -> Fault | None:
    """Return a fault if the weights fail the zip's checksum, which covers them all. HDF5 has none for values."""
    (file, start, size), checksum = member.span, 0
    buffer = memoryview(bytearray(min(size, _CHECKSUM_BYTES)))
    try:
        for at in range(0, size, _CHECKSUM_BYTES):
            checksum = zlib.crc32(reader.fill(buffer[: size - at], file, start + at), checksum)
    except MalformedError as error:
        return Fault("corrupt", error.cause, file.path, error.offset)
    cause = "its weights fail their checksum, which covers them all: any tensor may have a wrong value"
    return None if checksum == member.checksum else Fault("corrupt", cause, file.path, start)


def _members_in_order(file: File, reader: RangeReader) -> dict[str, _Member]:
    """Find the members by their headers, in a zip that lacks its directory.

    The directory comes last, so a file that is cut off has none. Keras writes the weights after the config.
    """
    found: dict[str, _Member] = {}
    at = 0
    while _WEIGHTS not in found and (header := _member_at(file, at, reader)):
        name, member = header
        if name == _WEIGHTS:  # whose size is filled in only once they are written
            member = member._replace(span=member.span._replace(size=file.size() - member.span.start))
        found[name] = member
        at = member.span.start + member.span.size
    return found


def _member_at(file: File, offset: int, reader: RangeReader) -> tuple[str, _Member] | None:
    """Return the name and the member whose header is at `offset`, or None if there is no header."""
    header = reader.read(file, offset, _HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(ZIP_START):
        return None
    _, method, size, name_length, extra_length = _HEADER.unpack(header)
    name = reader.read(file, offset + _HEADER.size, name_length).decode(errors="replace")
    span = Span(file, offset + _HEADER.size + name_length + extra_length, size)
    return name, _Member(span, method != zipfile.ZIP_STORED, None)


class Listing(NamedTuple):
    checkpoint: Checkpoint
    contents: Contents
    config: Any = None  # the model's, if it came with the weights


def list_weights(file: File, *, is_shard_list: bool) -> Listing:
    """List a model's tensors. Raise MalformedError if nothing can be listed, or if they expand past the limit."""
    listing = _list(file, is_shard_list)
    for layer in [] if listing.contents.faults else layers_without_weights(listing.config, listing.contents):
        cause = f"its config has the layer {layer!r}, whose weights are missing"
        listing.contents.faults.append(Fault("missing", cause, file.path))
    # All shards count together, since one of them can hold nothing but fresh optimiser slots.
    stored, tensors = listing.checkpoint.size, listing.checkpoint.tensors.values()
    unpacked = sum((tensor.size or 0) + tensor.padding_bytes for tensor in tensors if not tensor.fault)
    if expands_too_far(stored, unpacked):
        raise MalformedError(f"it expands to {unpacked:,} bytes, past {EXPANSION_LIMIT} ({hdf5.HOW_TO_UNPACK})")
    return listing


def _list(file: File, is_shard_list: bool) -> Listing:
    contents = Contents()
    checkpoint = Checkpoint(file.path, "weights_h5", 1, None, file.size(), contents.tensors, contents.faults)
    with RangeReader() as reader:
        if is_shard_list:
            _list_shards(checkpoint, contents, file, reader)
            return Listing(checkpoint, contents)
        if reader.read(file, 0, len(ZIP_START)) == ZIP_START:
            return _list_archive(checkpoint, contents, file, reader)
        _list_hdf5(contents, file, reader)
        if contents.is_legacy:
            checkpoint.format = "legacy_h5"
        elif _is_stray_shard(contents, file):
            cause = "it is one shard of several, and the .weights.json that lists them is missing"
            contents.faults.append(Fault("missing", cause, file.path))
        return Listing(checkpoint, contents, _config_beside(file, reader))


def _list_hdf5(contents: Contents, file: File, reader: RangeReader) -> None:
    if what := lfs_pointer(reader.read(file, 0, 64)):
        raise MalformedError(f"the file is {what}")
    hdf5.list_file(contents, Span(file, 0, file.size()), reader)


def _list_archive(checkpoint: Checkpoint, contents: Contents, file: File, reader: RangeReader) -> Listing:
    members = _members_of(file, reader)
    weights, config = members.get(_WEIGHTS), members.get(_CONFIG)
    if not weights:
        raise MalformedError(f"no {_WEIGHTS} is found in it")
    if weights.is_compressed:
        raise MalformedError(f"it was compressed after Keras wrote it; unzip it, and name its {_WEIGHTS}")
    checkpoint.format = "keras"
    hdf5.list_file(contents, weights.span, reader)
    if weights.checksum is None:
        contents.faults.append(Fault("truncated", "the end of the zip is cut off or damaged", file.path))
    else:
        checkpoint.verify = partial(_checksum_fault, weights)
    try:
        if config and not config.is_compressed:
            return Listing(checkpoint, contents, read_json(config.span, reader))
    except MalformedError as error:
        contents.faults.append(Fault("malformed", f"its {_CONFIG} is damaged: {error.cause}", file.path))
    return Listing(checkpoint, contents)


def _list_shards(checkpoint: Checkpoint, contents: Contents, file: File, reader: RangeReader) -> None:
    groups_in = _groups_by_shard(read_json(Span(file, 0, checkpoint.size), reader))
    checkpoint.num_shards = len(groups_in)
    for name in sorted(groups_in):
        shard, faults_before = file.beside(name), len(contents.faults)
        try:
            checkpoint.size += shard.size()
            _list_hdf5(contents, shard, reader)
        except MalformedError as error:
            cause = f"{error.cause}; the tensors in this shard are not listed"
            contents.faults.append(Fault("missing", cause, shard.path))
        if len(contents.faults) > faults_before:
            contents.partly_listed |= groups_in[name]
    following = file.beside(f"{max(groups_in).rpartition('_')[0]}_{len(groups_in):05}.weights.h5")
    if _is_unlisted_shard(following, file, contents, reader):
        cause = "the save was broken off: this shard was begun, and the .weights.json does not list it"
        contents.faults.append(Fault("incomplete", cause, following.path))


def _is_unlisted_shard(shard: File, index: File, listed: Contents, reader: RangeReader) -> bool:
    """Return True if the shard exists, unless it is left from an earlier save: older, or of the same tensors."""
    if isinstance(shard.content, bytes) or isinstance(index.content, bytes) or not shard.content.is_file():
        return False
    own = Contents()
    with suppress(MalformedError):
        _list_hdf5(own, shard, reader)
    is_older = shard.content.stat().st_mtime_ns < index.content.stat().st_mtime_ns
    return bool(own.faults or not own.tensors or (not is_older and own.tensors.keys() - listed.tensors.keys()))


def _groups_by_shard(listed: Any) -> dict[str, set[str]]:
    """Return the groups that each shard holds, by the shard's name, from the JSON that lists the shards."""
    weight_map = listed.get("weight_map") if isinstance(listed, dict) else None
    if not weight_map or not isinstance(weight_map, dict):
        raise MalformedError("it has no weight_map")
    found: dict[str, set[str]] = {}
    for group, names in weight_map.items():
        for name in names if isinstance(names, list) else [names]:
            if not (isinstance(name, str) and name.isprintable() and SHARD_NAME.fullmatch(name)):
                raise MalformedError(f"it lists {name!r}, which is not the name of a shard beside it")
            found.setdefault(name, set()).add(group.removeprefix("/"))
    return found


def _is_stray_shard(contents: Contents, file: File) -> bool:
    """Return True if the file is one shard of several, and not a whole checkpoint that is numbered alike.

    Only the first shard has the model's own group, which tells the two apart.
    """
    if isinstance(file.content, bytes) or not (match := SHARD_NAME.fullmatch(file.content.name)):
        return False
    if int(match[2]) > 0:
        return "vars" not in contents.groups and not contents.faults
    try:
        return not hdf5.has_keras_layout(file.beside(f"{match[1]}_00001.weights.h5"))
    except MalformedError:
        return False


def _config_beside(file: File, reader: RangeReader) -> Any:
    """Return the config of a model that was saved unzipped, as a folder with the archive's members, or None."""
    if not isinstance(file.content, bytes) and file.content.name == _WEIGHTS:
        with suppress(MalformedError):
            config = file.beside(_CONFIG)
            return read_json(Span(config, 0, config.size()), reader)
    return None
