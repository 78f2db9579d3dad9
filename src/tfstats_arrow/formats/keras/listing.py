"""Lists the tensors of any Keras file. No values are read, and the model's config is only ever taken as JSON."""

import json
import struct
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tfstats_arrow.decode.files.foreign import lfs_pointer
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.window import EXPANSION_LIMIT, expands_too_far
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.keras import hdf5
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.keras.files import SHARD_NAME, ZIP_START
from tfstats_arrow.formats.keras.span import Span, SpanFile
from tfstats_arrow.formats.tensors.checkpoint import Checkpoint, Fault

WEIGHTS, CONFIG = "model.weights.h5", "config.json"
# Before each member: the signature, the method, the size as stored, and the lengths of its name and extra fields.
_HEADER = struct.Struct("<4s4xH8xI4xHH")
_CHECKSUM_BYTES = 1 << 20
_MAX_JSON_BYTES = 1 << 26


class Member(NamedTuple):
    span: Span
    is_compressed: bool
    checksum: int | None  # None if the zip's directory is lost


def members_of(file: File, reader: RangeReader) -> dict[str, Member]:
    """The weights and the config, as far as they are there."""
    size, found = file.size(), {}
    try:
        with zipfile.ZipFile(SpanFile(Span(file, 0, size), reader)) as archive:
            listed = [info for info in archive.infolist() if info.filename in (WEIGHTS, CONFIG)]
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return _members_in_order(file, reader)
    for info in listed:
        if not 0 <= info.header_offset < size or not (header := _member_at(file, info.header_offset, reader)):
            return _members_in_order(file, reader)
        start = header[1].span.start
        span = Span(file, start, min(info.compress_size, size - start))
        found[info.filename] = Member(span, info.compress_type != zipfile.ZIP_STORED, info.CRC)
    return found


def checksum_fault(member: Member, reader: RangeReader) -> Fault | None:
    """HDF5 has no checksum for values. The zip has one for all of them together."""
    (file, start, size), checksum = member.span, 0
    buffer = memoryview(bytearray(min(size, _CHECKSUM_BYTES)))
    try:
        for at in range(0, size, _CHECKSUM_BYTES):
            checksum = zlib.crc32(reader.fill(buffer[: size - at], file, start + at), checksum)
    except MalformedError as error:
        return Fault("corrupt", error.cause, file.path, error.offset)
    cause = "its weights fail their checksum, which covers them all: any tensor may have a wrong value"
    return None if checksum == member.checksum else Fault("corrupt", cause, file.path, start)


def _members_in_order(file: File, reader: RangeReader) -> dict[str, Member]:
    """The directory comes last, so a file that is cut off has none. Keras writes the weights after the config."""
    found: dict[str, Member] = {}
    at = 0
    while WEIGHTS not in found and (header := _member_at(file, at, reader)):
        name, member = header
        if name == WEIGHTS:  # whose size is filled in only once they are written
            member = member._replace(span=member.span._replace(size=file.size() - member.span.start))
        found[name] = member
        at = member.span.start + member.span.size
    return found


def _member_at(file: File, offset: int, reader: RangeReader) -> tuple[str, Member] | None:
    header = reader.read(file, offset, _HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(ZIP_START):
        return None
    _, method, size, name_length, extra_length = _HEADER.unpack(header)
    name = reader.read(file, offset + _HEADER.size, name_length).decode(errors="replace")
    span = Span(file, offset + _HEADER.size + name_length + extra_length, size)
    return name, Member(span, method != zipfile.ZIP_STORED, None)


class Listing(NamedTuple):
    checkpoint: Checkpoint
    contents: Contents
    config: Any = None  # the model's, if it came with the weights


def list_weights(file: File, *, is_shard_list: bool) -> Listing:
    """List a model's tensors. Raises MalformedError if nothing can be listed, or if they expand past the limit."""
    listing = _list(file, is_shard_list)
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
        _list_whole(contents, file, reader)
        if contents.is_legacy:
            checkpoint.format = "legacy_h5"
        elif _is_stray_shard(contents, file):
            cause = "it is one shard of several, and the .weights.json that lists them is missing"
            contents.faults.append(Fault("missing", cause, file.path))
        return Listing(checkpoint, contents, _config_beside(file, reader))


def _list_whole(contents: Contents, file: File, reader: RangeReader, shard: int = 0) -> None:
    if what := lfs_pointer(reader.read(file, 0, 64)):
        raise MalformedError(f"the file is {what}")
    hdf5.list_file(contents, Span(file, 0, file.size()), reader, shard)


def _list_archive(checkpoint: Checkpoint, contents: Contents, file: File, reader: RangeReader) -> Listing:
    members = members_of(file, reader)
    weights, config = members.get(WEIGHTS), members.get(CONFIG)
    if not weights:
        raise MalformedError(f"no {WEIGHTS} is found in it")
    if weights.is_compressed:
        raise MalformedError(f"it was compressed after Keras wrote it; unzip it, and name its {WEIGHTS}")
    checkpoint.format = "keras"
    hdf5.list_file(contents, weights.span, reader)
    if weights.checksum is None:
        contents.faults.append(Fault("truncated", "the end of the zip is cut off or damaged", file.path))
    else:
        checkpoint.verify = partial(checksum_fault, weights)
    try:
        if config and not config.is_compressed:
            return Listing(checkpoint, contents, _json(config.span, reader))
    except MalformedError as error:
        contents.faults.append(Fault("malformed", f"its {CONFIG} is damaged: {error.cause}", file.path))
    return Listing(checkpoint, contents)


def _list_shards(checkpoint: Checkpoint, contents: Contents, file: File, reader: RangeReader) -> None:
    groups_in = _groups_by_shard(_json(Span(file, 0, checkpoint.size), reader))
    checkpoint.num_shards = len(groups_in)
    for number, name in enumerate(sorted(groups_in)):
        shard, faults_before = file.beside(name), len(contents.faults)
        try:
            checkpoint.size += shard.size()
            _list_whole(contents, shard, reader, number)
        except MalformedError as error:
            cause = f"{error.cause}; the tensors in this shard are not listed"
            contents.faults.append(Fault("missing", cause, shard.path))
        if len(contents.faults) > faults_before:
            contents.partly_listed |= groups_in[name]


def _groups_by_shard(listed: Any) -> dict[str, set[str]]:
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
    """The model's own group is in the first shard alone. That tells shards from checkpoints numbered alike."""
    if isinstance(file.content, bytes) or not (match := SHARD_NAME.fullmatch(file.content.name)):
        return False
    if int(match[2]) > 0:
        return "vars" not in contents.groups and not contents.faults
    try:
        return not hdf5.has_keras_layout(file.beside(f"{match[1]}_00001.weights.h5"))
    except MalformedError:
        return False


def _config_beside(file: File, reader: RangeReader) -> Any:
    """A model that is saved unzipped is a folder with the archive's members."""
    if not isinstance(file.content, bytes) and file.content.name == WEIGHTS:
        with suppress(MalformedError):
            config = file.beside(CONFIG)
            return _json(Span(config, 0, config.size()), reader)
    return None


def _json(span: Span, reader: RangeReader) -> Any:
    if not 0 <= span.size <= _MAX_JSON_BYTES:
        raise MalformedError(f"it has {span.size:,} bytes of JSON, and the limit is {_MAX_JSON_BYTES:,}")
    try:
        return json.loads(reader.read(*span))
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"it is not JSON ({error})") from None
