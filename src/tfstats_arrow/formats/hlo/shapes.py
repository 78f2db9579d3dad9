"""Parses XLA's shapes. A program has few distinct ones, so each is parsed once."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, repeat
from typing import Any

import pyarrow as pa

from tfstats_arrow.decode.columns import Vector
from tfstats_arrow.decode.pool import public_names
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.rows.arrays import spread, to_arrow
from tfstats_arrow.schema.table import INTS, NAME

_POINTER_BYTES = 8
_MOST_DIMENSIONS = 64
_UNBOUNDED = -(2**63)  # a dynamic dimension without a limit
_FAMILIES = {"S": "int", "U": "uint", "F": "float", "BF": "bfloat", "C": "complex"}
_WITHOUT_WIDTH = {"PRED": ("bool", 8), "TUPLE": ("tuple", 0), "TOKEN": ("token", 0), "OPAQUE_TYPE": ("opaque", 64)}


@dataclass(frozen=True, eq=False)
class Shape:
    """The shape of an array or a tuple. Sizes are floats, in which NaN is unknown and nothing wraps around."""

    dtype: str | None
    dims: tuple[int, ...]
    members: tuple["Shape", ...]
    elements: float
    size: float  # as XLA counts it, for which a tuple is only its pointers
    order: tuple[int, ...]  # the dimensions in memory, from the innermost
    padding: float  # the bytes that a TPU adds to fill its tiles

    @cached_property
    def arrays(self) -> tuple["Shape", ...]:
        return tuple(array for member in self.members for array in member.arrays) if self.is_tuple else (self,)

    @property
    def is_tuple(self) -> bool:
        return self.dtype == "tuple"

    @property
    def first(self) -> "Shape":
        """Return a tuple's first member, or else the shape itself. A library's call gives its result before scratch."""
        return self.members[0] if self.members else self

    @property
    def bits(self) -> float:
        """Return the width of its type, or NaN if that is no number."""
        width = re.search(r"\d+", self.dtype or "")
        return float(width[0]) if width else math.nan

    @property
    def whole_size(self) -> float:
        return sum(array.size for array in self.arrays)

    def __str__(self) -> str:
        if self.is_tuple:
            return f"({', '.join(map(str, self.members))})"
        return f"{self.dtype or 'unknown'}[{','.join('?' if size < 0 else str(size) for size in self.dims)}]"


def shape_of(proto: Any) -> Shape:
    written = tuple(proto.dimensions)
    if len(written) > _MOST_DIMENSIONS:
        raise MalformedError(f"a shape has {len(written):,} dimensions")
    if any(size < 0 and size != _UNBOUNDED for size in written):
        raise MalformedError("a shape has a negative dimension")
    dims = tuple(max(size, -1) for size in written)
    dtype, bits = _element_type(proto.element_type)
    members = tuple(map(shape_of, proto.tuple_shapes))
    elements = math.nan if -1 in dims else math.prod(map(float, dims))
    size = elements * (proto.layout.element_size_in_bits or bits) / 8
    if dtype == "tuple":
        size = _POINTER_BYTES * len(members)
    order, tiles = tuple(proto.layout.minor_to_major), proto.layout.tiles
    padding = size * (_tiled_share(dims, order, tiles[0].dimensions) - 1) if tiles and size else 0
    padding += sum(member.padding for member in members)
    return Shape(dtype, dims, members, elements, -(-size // 1), order, round(padding, 0))


def _tiled_share(dims: tuple[int, ...], order: tuple[int, ...], tile: Sequence[int]) -> float:
    """Return by what factor an array grows when its innermost dimensions are rounded up to whole tiles."""
    innermost = chain((dims[axis] for axis in order if 0 <= axis < len(dims)), repeat(1))
    pairs = zip(reversed(tile), innermost, strict=False)
    return math.prod(-(-length // side) * side / length for side, length in pairs if side > 0 and length > 0)


@cache
def _element_type(number: int) -> tuple[str | None, float]:
    """Return a type's name as NumPy and TensorFlow spell it, and an element's bits unless a layout packs them."""
    found = public_names()["PrimitiveType"].DESCRIPTOR.values_by_number.get(number)
    name = found.name if found else ""
    if name in _WITHOUT_WIDTH:
        return _WITHOUT_WIDTH[name]
    sized, exponent, rest = name.partition("E")
    family = sized.rstrip("0123456789")
    if family == sized or family not in _FAMILIES:
        return None, math.nan
    bits = int(sized[len(family) :])
    return f"{_FAMILIES[family]}{bits}{f'_e{rest.lower()}' if exponent else ''}", max(bits, 8)


def shape_columns(shapes: list[Shape | None], codes: Vector) -> dict[str, pa.Array]:
    dims = [list(shape.dims) if shape and not shape.is_tuple else None for shape in shapes]
    return {
        "dtype": spread([shape and shape.dtype for shape in shapes], codes, NAME),
        "shape": pa.array(dims, INTS).take(to_arrow(codes)),
    }
