"""Lists an HDF5 file with h5py, which only this module imports.

HDF5 can name other files and code in four ways: links, external storage, virtual datasets and filter plugins. All four
are refused before h5py is asked for anything that would follow them.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5l, h5o, h5t, h5z

from tfstats_arrow import messages
from tfstats_arrow.decode.files.ranges import File, RangeReader
from tfstats_arrow.decode.files.span import Span, SpanFile
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.keras.contents import Contents
from tfstats_arrow.formats.tensors.blocks import BLOCK_ELEMENTS, ElementStream, bands
from tfstats_arrow.formats.tensors.checkpoint import Fault, Slice, Tensor
from tfstats_arrow.formats.tensors.dtypes import dtype_name
from tfstats_arrow.formats.tensors.values import Array, element_count, layout

_STRINGS_START, _NAMES_START, _TREE_START = b"GCOL\x01", b"HEAP\x00", b"TREE\x00"
# A heap of strings and each entry in it open with 16 bytes. They end in its size, and an entry's begin with its number.
_HEADER = struct.Struct("<H6xQ")
# A heap of names gives its size, the offset of its first gap, and its address. Each gap gives the offset of the next.
_NAMES_HEADER, _GAP = struct.Struct("<8xQQQ"), struct.Struct("<Q")
_NO_GAP = 1
# A node in a group's tree gives its level and its number of children. Each child is a key and an address.
_NODE, _CHILD = struct.Struct("<5xBH16x"), struct.Struct("<8xQ")
HOW_TO_UNPACK = "if you trust it, unpack it with `h5repack -l CONTI` first"
# The exceptions into which h5py turns the library's errors.
_FAILURES = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError)
_BUILT_IN_FILTERS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF}
_MAX_CHUNK_ROW_BYTES = 1 << 29
_CHECKSUM_BYTES = 4
_MAX_DEPTH = 100
# By NumPy's name for the type. Keras writes bfloat16 as two opaque bytes.
_DTYPES = {dtype_name(number): number for number in range(1, messages.DT_UINT64 + 1)} | {"void16": messages.DT_BFLOAT16}


class LoopRefusingFile(SpanFile):
    """A file that fails any read of a damaged heap or tree, on which the HDF5 library could loop forever.

    The library then reports the failed read like any other damage.
    """

    def readinto(self, buffer: Any) -> int:
        start, count = self.tell(), super().readinto(buffer)
        signature = bytes(memoryview(buffer).cast("B")[: min(count, len(_STRINGS_START))])
        if signature == _STRINGS_START:
            self._check_strings(start)
        elif signature == _NAMES_START:
            self._check_names(start)
        elif signature == _TREE_START:
            self._check_tree(start)
        self.seek(start + count)
        return count

    def _check_strings(self, start: int) -> None:
        """Raise OSError if an entry in a heap of strings has no length, or reaches past the heap."""
        at, end = start + _HEADER.size, start + self._unpack(_HEADER, start)[1]
        while at + _HEADER.size <= end:
            number, size = self._unpack(_HEADER, at)
            # Entry 0 is the free space, whose size includes its header. The others are padded to 8 bytes.
            length = _HEADER.size + (size + 7) // 8 * 8 if number else size
            if not 0 < length <= end - at:
                raise OSError("a heap of strings is damaged")
            at += length

    def _check_names(self, start: int) -> None:
        """Raise OSError if the chain of gaps in a heap of names never ends."""
        size, gap, address = self._unpack(_NAMES_HEADER, start)
        seen = set()
        while gap != _NO_GAP and gap < size:
            if gap in seen:
                raise OSError("a heap of names is damaged")
            seen.add(gap)
            (gap,) = self._unpack(_GAP, address + gap)

    def _check_tree(self, start: int) -> None:
        """Raise OSError unless the children of a tree's node are one level below it."""
        level, count = self._unpack(_NODE, start)
        for index in range(count if level else 0):
            (child,) = self._unpack(_CHILD, start + _NODE.size + index * _CHILD.size)
            if self._unpack(_NODE, child)[0] != level - 1:
                raise OSError("the tree of its members is damaged")

    def _unpack(self, layout: struct.Struct, at: int) -> tuple[int, ...]:
        data = bytearray(layout.size)
        self.seek(at)
        super().readinto(data)
        return layout.unpack(data)


def has_keras_layout(file: File) -> bool:
    """Return True if an HDF5 file has the groups or attributes that Keras writes at its root."""
    with RangeReader() as reader, _opened(Span(file, 0, file.size()), reader) as root:
        return _is_legacy(root) or root.id.links.exists(b"vars")


def list_file(contents: Contents, span: Span, reader: RangeReader) -> None:
    """Add the file's tensors to `contents`. Raise MalformedError if it does not open."""
    with _opened(span, reader) as root:
        contents.is_legacy = _is_legacy(root)
        _Walk(contents, span).visit_root(root["/"])


@contextmanager
def _opened(span: Span, reader: RangeReader) -> Iterator[Any]:
    # The library refuses the whole of a file that is cut off, unless the file claims to be long enough.
    stream = LoopRefusingFile(span, reader, claimed_size=1 << 62)
    with _as_malformed(), h5py.File(stream, "r") as root:
        yield root


@contextmanager
def _as_malformed() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise MalformedError(str(error).strip("'\"") or type(error).__name__) from None


def _is_legacy(root: Any) -> bool:
    if root.id.links.exists(b"vars"):
        return False
    return root.id.links.exists(b"model_weights") or "layer_names" in root.attrs or "layer_names0" in root.attrs


class _Walk:
    """Lists the groups of one file. Damage to an object loses only that object and what is inside it."""

    def __init__(self, contents: Contents, span: Span) -> None:
        self._contents, self._span, self._path = contents, span, span.file.path
        self._visited: set[int] = set()  # the addresses of groups, since a group can contain itself
        self._written_at = _written_at(span.file)
        self._nameless: list[tuple[str, str]] = []  # the groups whose layer's name cannot be read, and why

    def visit_root(self, root: Any) -> None:
        self._visited.add(h5o.get_info(root.id).addr)
        self._visit_group(root, "")
        if self._nameless:  # names are stored together, so they are lost together
            (path, why), more = self._nameless[0], len(self._nameless) - 1
            which = f"{path!r} and {more:,} more" if more else repr(path)
            cause = f"the name of the layer in {which} cannot be read: {why}"
            self._contents.faults.append(Fault("corrupt", cause, self._path))

    def _visit_group(self, group: Any, path: str) -> None:
        self._contents.groups.add(path)
        keys: list[bytes] = []
        try:
            with _as_malformed():
                group.id.links.iterate(keys.append)
        except MalformedError as error:
            self._record_loss(path, "corrupt", error.cause)
        for key in keys:
            # Early releases on Windows wrote backslashes.
            name = key.decode(errors="backslashreplace").replace("\\", "/")
            inner = f"{path}/{name}" if path else name
            try:
                with _as_malformed():
                    self._visit_member(group, key, inner)
            except MalformedError as error:
                self._record_loss(inner, "corrupt", error.cause)
        try:
            with _as_malformed():
                self._note_layer(group, path)
        except MalformedError as error:
            self._nameless.append((path, error.cause))

    def _visit_member(self, group: Any, key: bytes, path: str) -> None:
        if b"/" in key:  # it would be taken as a path, which could lead through a link
            raise MalformedError("its name has a slash")
        link = group.id.links.get_info(key)
        if link.type != h5l.TYPE_HARD:
            self._record_loss(path, "unsupported", "it is a link, and links are not followed")
            return
        member, address = h5o.open(group.id, key), link.u
        if isinstance(member, h5d.DatasetID):
            self._contents.tensors[path] = self._tensor(member, path)
        elif not isinstance(member, h5py.h5g.GroupID):
            raise MalformedError("it is neither a group nor a tensor")
        elif path.count("/") > _MAX_DEPTH:
            raise MalformedError(f"it is over {_MAX_DEPTH} groups deep")
        elif address not in self._visited:
            self._visited.add(address)
            self._visit_group(h5py.Group(member), path)

    def _note_layer(self, group: Any, path: str) -> None:
        """Record the name of the group's layer, or in a legacy file that the group is a layer."""
        if self._contents.is_legacy:
            if "weight_names" in group.attrs or "weight_names0" in group.attrs:
                self._contents.legacy_layers.add(path)
        elif path.endswith("/vars") and "name" in group.attrs:
            if not h5py.check_string_dtype((attribute := group.attrs.get_id("name")).dtype) or attribute.shape:
                raise MalformedError("it is not text")
            name = group.attrs["name"]
            stored = name.encode(errors="surrogateescape") if isinstance(name, str) else name
            self._contents.layer_names[path] = stored.decode(errors="backslashreplace")

    def _record_loss(self, path: str, kind: str, cause: str) -> None:
        """Record that an object cannot be read. A group `vars` holds only tensors, so one there is still listed."""
        if path.split("/")[-2:-1] == ["vars"]:
            self._contents.tensors[path] = Tensor(path, 0, (), has_shape=False, fault=Fault(kind, cause, self._path))
        else:
            self._contents.partly_listed.add(path)
            cause = f"what is under {path or '/'!r} may not be listed: {cause}"
            self._contents.faults.append(Fault(kind, cause, self._path))

    def _tensor(self, dataset: Any, path: str) -> Tensor:
        storage = dataset.get_create_plist()
        if storage.get_layout() == h5d.VIRTUAL or storage.get_external_count():  # even its shape can be elsewhere
            fault = Fault("unsupported", "its values are in another file, which is not opened", self._path)
            return Tensor(path, 0, (), has_shape=False, fault=fault)
        element_count(dataset.shape)
        tensor = Tensor(path, _DTYPES.get(dataset.dtype.name, 0), dataset.shape)
        tensor.slices.append(Slice((0,) * len(tensor.shape), tensor.shape, self._span.file, size=tensor.size))
        if not tensor.dtype:
            tensor.dtype = messages.DT_STRING if h5py.check_string_dtype(dataset.dtype) else 0
            cause = f"values of type {dtype_name(tensor.dtype) or dataset.dtype} are not read from HDF5"
            tensor.fail(Fault("unsupported", cause, self._path, is_damage=False))
        elif tensor.dtype != messages.DT_BFLOAT16 and dataset.get_type() != h5t.py_create(dataset.dtype, logical=True):
            tensor.fail(Fault("malformed", f"its type is not quite {dataset.dtype}", self._path))
        elif storage.get_layout() == h5d.CONTIGUOUS or not tensor.count:
            self._locate_plain(tensor, dataset)
        else:
            self._locate_packed(tensor, dataset, storage)
        return tensor

    def _locate_plain(self, tensor: Tensor, dataset: Any) -> None:
        """Find the values of a tensor that is stored as Keras writes it: plain bytes, read without h5py."""
        (part,), (file, start, size) = tensor.slices, self._span
        offset = dataset.get_offset() if tensor.count else 0
        if offset is None:
            tensor.fail(Fault("missing", "its values were never written", self._path))
        elif tensor.count and dataset.get_storage_size() != part.size:
            tensor.fail(Fault("malformed", "its size contradicts its dtype or shape", self._path))
        elif (end := offset + (part.size or 0)) > size:
            cause = f"the file is cut off: it has {start + size:,} bytes, and needs {start + end:,}"
            tensor.fail(Fault("truncated", cause, self._path))
        else:
            part.offset = start + offset
            stored = layout(tensor.dtype)[0].newbyteorder(dataset.dtype.byteorder)
            part.stream = partial(_plain_values, file, self._written_at, part.offset, stored, tensor.count)

    def _locate_packed(self, tensor: Tensor, dataset: Any, storage: Any) -> None:
        """Find the values of a tensor that is chunked or compressed, as other tools leave it."""
        filters = {storage.get_filter(index)[0] for index in range(storage.get_nfilters())}
        is_chunked, item = storage.get_layout() == h5d.CHUNKED, dataset.dtype.itemsize
        chunk = storage.get_chunk() if is_chunked else tensor.shape
        chunks = element_count([(size + side - 1) // side for size, side in zip(tensor.shape, chunk, strict=True)])
        row = _chunk_row(tensor.shape, chunk)
        if plugins := filters - _BUILT_IN_FILTERS:
            cause = f"it needs the filter {min(plugins)}, and plugins are not loaded"
            tensor.fail(Fault("unsupported", cause, self._path))
        elif is_chunked and dataset.get_num_chunks() != chunks:
            tensor.fail(Fault("missing", "some of its values were never written", self._path))
        elif row * item > _MAX_CHUNK_ROW_BYTES:
            cause = f"a row of its chunks has {row * item:,} bytes, over the limit of {_MAX_CHUNK_ROW_BYTES:,}"
            tensor.fail(Fault("unsupported", f"{cause} ({HOW_TO_UNPACK})", self._path))
        else:
            tensor.padding_bytes = (chunks * math.prod(chunk) - tensor.count) * item
            path = h5py.h5i.get_name(dataset)
            tensor.slices[0].stream = partial(_packed_values, self._span, self._written_at, path, tensor, row)


def _chunk_row(shape: tuple[int, ...], chunk: tuple[int, ...]) -> int:
    """Return how many elements must be unpacked at once to go through a tensor in row-major order."""
    rows = (side * math.prod(shape[axis + 1 :]) for axis, side in enumerate(chunk) if side > 1)
    return max(next(rows, 1), math.prod(chunk))


def _written_at(file: File) -> int | None:
    """Return when a local file was last written. Return None for any other, where asking would take a request."""
    with _as_malformed():
        return file.content.stat().st_mtime_ns if isinstance(file.content, Path) else None


def _refuse_if_rewritten(file: File, written_at: int | None) -> None:
    """Raise MalformedError if the file has been written since it was opened.

    Training saves over `best.h5` again and again, and no checksum would show that a tensor has moved.
    """
    if _written_at(file) != written_at:
        raise MalformedError("the file has changed since it was opened")


def _plain_values(
    file: File,
    written_at: int | None,
    offset: int,
    stored: np.dtype[Any],
    count: int,
    reader: RangeReader,
    per_block: int,
) -> Iterator[Array]:
    buffer = np.empty(min(per_block, count), stored)
    for at in range(0, count, per_block):
        block = buffer[: count - at]
        reader.fill(block.view(np.uint8).data, file, offset + at * stored.itemsize)
        yield block.astype(stored.newbyteorder("<"), copy=False)
    _refuse_if_rewritten(file, written_at)


def _packed_values(
    span: Span, written_at: int | None, path: bytes, tensor: Tensor, row: int, reader: RangeReader, _: int
) -> Iterator[Array]:
    _refuse_if_rewritten(span.file, written_at)
    with _opened(span, reader) as root:
        dataset, stored = root[path], layout(tensor.dtype)[0]
        if dataset.compression == "gzip":
            _refuse_overfull_chunks(dataset)
        for block in _blocks(dataset, row):
            yield block.view(stored) if tensor.dtype == messages.DT_BFLOAT16 else block.astype(stored, copy=False)


def _blocks(dataset: Any, row: int) -> Iterator[Array]:
    """Yield the values in blocks. Whole rows of chunks are read, so that no chunk is unpacked for every block."""
    if not dataset.shape:
        yield np.ravel(dataset[()])
        return
    boxes = (tuple(map(slice, low, high)) for low, high in bands(dataset.shape, max(row, BLOCK_ELEMENTS)))
    values = ElementStream(np.ravel(dataset[box]) for box in boxes)
    for low, high in bands(dataset.shape):
        yield values.take(math.prod((high - low).tolist()))


def _refuse_overfull_chunks(dataset: Any) -> None:
    """Raise MalformedError if a chunk holds more than its shape allows. The library would unpack it to any size."""
    limit = math.prod(dataset.chunks) * dataset.dtype.itemsize + _CHECKSUM_BYTES
    for corner in product(*(range(0, size, side) for size, side in zip(dataset.shape, dataset.chunks, strict=True))):
        _, packed = dataset.id.read_direct_chunk(corner)
        with suppress(zlib.error):  # the library reports damage, and knows which chunks were left unpacked
            if len(zlib.decompressobj().decompress(packed, limit + 1)) > limit:
                raise MalformedError("a chunk expands past the size of its shape")
