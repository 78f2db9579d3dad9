"""Names tensors' dtypes, and turns dtypes and shapes into columns."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from tfstats_arrow import messages
from tfstats_arrow.decode.columns import Rows, Vector
from tfstats_arrow.formats.rows.arrays import Maybe, Vocabulary, lists, to_arrow
from tfstats_arrow.formats.rows.output import Values
from tfstats_arrow.schema.table import TEXT

_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16"}
_REF_OFFSET = 100
# JAX's types that TensorFlow lacks get numbers that no DataType can have.
_OTHERS = dict(enumerate(("float8_e8m0fnu", "float8_e4m3", "float8_e3m4", "float6_e2m3fn", "float6_e3m2fn"), 2**31))


def is_ref(number: Any) -> Any:
    """Return True if a DataType is a `_REF` one. Given a column of them, return a mask."""
    return (number > _REF_OFFSET) & (number <= 2 * _REF_OFFSET)


def shape_of(proto: Any) -> list[int] | None:
    return None if proto.unknown_rank else [dim.size for dim in proto.dim]


def dtype_name(number: int) -> str | None:
    """Return a DataType's name as in TensorFlow's Python, or None for DT_INVALID.

    A `_REF` type has the name of its base, and a type that is newer than tfstats is `dtype_<number>`.
    """
    if is_ref(number):
        number -= _REF_OFFSET
    value = messages.DataType.DESCRIPTOR.values_by_number.get(number)
    name = value.name.removeprefix("DT_").lower() if value else f"dtype_{number}"
    return _OTHERS.get(number) or (_SPELLINGS.get(name, name) if number else None)


@cache
def dtype_number(name: str) -> int:
    """Return the number of the type with this name, or DT_INVALID."""
    return next((number for number in (*range(_REF_OFFSET), *_OTHERS) if dtype_name(number) == name), 0)


def tensor_columns(rows: Rows, prefix: str = "") -> dict[str, Values]:
    """Return the columns for a tensor's dtype and shape, from the fields `dtype` and `shape` under `prefix`."""
    dtypes = rows[f"{prefix}dtype"]
    dims = rows.entries(f"{prefix}shape.dim")
    ranked = rows[f"{prefix}shape"] & ~rows[f"{prefix}shape.unknown_rank"]
    columns: dict[str, Values] = {
        "dtype": _dtype_column(dtypes),
        "is_ref": Maybe(is_ref(dtypes), dtypes != 0),
        "shape": lists(dims.offsets, to_arrow(dims["size"]), ranked),
    }
    if len(dims.text("name").dictionary) > 1:
        named = np.bincount(dims.parent[dims["name"] != 0], minlength=len(rows)) > 0
        columns["dim_names"] = lists(dims.offsets, dims.text("name").cast(TEXT), named)
    return columns


def _dtype_column(numbers: Vector) -> pa.Array:
    names = Vocabulary()
    if numbers.view(np.uint32).max(initial=0) <= 2 * _REF_OFFSET:  # then counting is quicker than sorting
        counts = np.bincount(numbers).tolist()
        codes = names.encode(dtype_name(number) if count else None for number, count in enumerate(counts))
        return names.column(codes.take(numbers))
    distinct, places = np.unique(numbers, return_inverse=True)
    return names.column(names.encode(map(dtype_name, distinct.tolist())).take(places))
