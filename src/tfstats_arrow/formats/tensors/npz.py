"""Writes tensors as an .npz that loads without pickle, a block at a time."""

import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from tfstats_arrow.decode.files.ranges import RangeReader
from tfstats_arrow.decode.files.replacing import replacing
from tfstats_arrow.errors import Error, InputWarning
from tfstats_arrow.formats.tensors.blocks import ElementStream, as_numpy, blocks, read_array
from tfstats_arrow.formats.tensors.checkpoint import FaultError, Tensor
from tfstats_arrow.formats.tensors.values import Array, item_bytes

# Whatever could lead an unzip outside its folder, or make NumPy take one member for another.
_UNSAFE = re.compile(r"(^|/)\.{0,2}(/|$)|\\|^.:|\.npy$")
_MAX_PADDING_BYTES = 1 << 24


def undamaged(tensors: Iterable[Tensor], *, strict: bool) -> Iterator[Tensor]:
    """Yield the tensors that can be read, and warn of each other one, or raise if `strict`.

    They are tried before any is written, since a zip cannot drop a member.
    """
    with RangeReader() as reader:
        for tensor in tensors:
            try:
                ElementStream(blocks(tensor, reader)).finish()
                yield tensor
            except FaultError as error:
                if strict:
                    raise
                warnings.warn(str(error), InputWarning, stacklevel=2)


def write_npz(tensors: Sequence[Tensor], destination: str | os.PathLike[str]) -> list[str]:
    """Write the tensors whole or not at all, and return their keys. Only another .npz is replaced."""
    keys: dict[str, None] = {}
    with (
        replacing(destination, "is not an .npz", _is_npz) as staged,
        zipfile.ZipFile(staged, "w") as archive,
        RangeReader() as reader,
    ):
        for key, shape, pieces in (member for tensor in tensors for member in _members(tensor, reader)):
            if key in keys:
                raise Error(f"two tensors would have the key {key!r}; export them apart", os.fspath(destination))
            keys[key] = None
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                _write_npy(member, shape, pieces)
    return list(keys)


def _is_npz(path: Path) -> bool:
    """Return True if the file is a zip of .npy files alone. Keras models and PyTorch checkpoints are zips too."""
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


def _members(tensor: Tensor, reader: RangeReader) -> Iterator[tuple[str, tuple[int, ...], Iterable[Array]]]:
    """Yield the key, the shape and the blocks of values of each array that a tensor is saved as."""
    key = tensor.name
    if _UNSAFE.search(key) or not key.isprintable():
        key = quote(key, safe="").replace(".", "%2E")
    if item_bytes(tensor.dtype) and tensor.count:
        yield key, tensor.shape, (as_numpy(block, tensor) for block in blocks(tensor, reader))
        return
    values = read_array(tensor, reader).ravel()
    if not values.dtype.hasobject:
        yield key, tensor.shape, [values]
        return
    # NumPy's own bytes have one width, and lose the zeros at their end.
    lengths = np.fromiter(map(len, values), np.int64)
    padded = len(values) * int(lengths.max(initial=0))
    if padded <= 4 * lengths.sum() + _MAX_PADDING_BYTES and not any(value.endswith(b"\0") for value in values):
        yield key, tensor.shape, [values.astype(np.bytes_)]
    else:
        yield f"{key}.bytes", (int(lengths.sum()),), [np.frombuffer(b"".join(values), np.uint8)]
        yield f"{key}.lengths", tensor.shape, [lengths]


def _write_npy(member: Any, shape: tuple[int, ...], pieces: Iterable[Array]) -> None:
    for number, piece in enumerate(pieces):
        if not number:
            header = {"descr": piece.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(member, header)
        member.write(piece.view(np.uint8).data)
