"""Converts the values of a tensor to a NumPy array.

NumPy lacks some of TensorFlow's types. Narrow floats are widened to float32, which is exact, and quantised and narrow
integers become plain ones.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.tensors.dtypes import dtype_name

Array: TypeAlias = NDArray[Any]
TensorProto: TypeAlias = Any

# Exponent bits, mantissa bits and bias.
_NARROW_FLOATS = {
    "float8_e5m2": (5, 2, 15),
    "float8_e4m3fn": (4, 3, 7),
    "float8_e4m3fnuz": (4, 3, 8),
    "float8_e4m3b11fnuz": (4, 3, 11),
    "float8_e5m2fnuz": (5, 2, 16),
    "float8_e4m3": (4, 3, 7),
    "float8_e3m4": (3, 4, 3),
    "float8_e8m0fnu": (8, 0, 127),
    "float4_e2m1fn": (2, 1, 1),
}
_NARROW_INTEGERS = ("int4", "uint4", "int2", "uint2")
_PLAIN_INTEGERS = ("int8", "int16", "int32", "uint8", "uint16")
# How an element is stored, and the field of TensorProto that lists it.
_LAYOUTS = {
    "float16": ("float16", "half_val"),
    "bfloat16": ("uint16", "half_val"),
    "float32": ("float32", "float_val"),
    "float64": ("float64", "double_val"),
    "complex64": ("complex64", "scomplex_val"),
    "complex128": ("complex128", "dcomplex_val"),
    **{name: (name, f"{name}_val") for name in ("bool", "int64", "uint32", "uint64")},
    **{prefix + name: (name, "int_val") for name in _PLAIN_INTEGERS for prefix in ("", "q")},
    **dict.fromkeys(_NARROW_INTEGERS, ("uint8", "int_val")),
    **dict.fromkeys(_NARROW_FLOATS, ("uint8", "float8_val")),
    "string": ("object", "string_val"),
}
_MAX_RANK = 64  # NumPy's


@cache
def layout(dtype: int) -> tuple[np.dtype[Any], str]:
    """Return the NumPy type that holds an element as stored, and the field of TensorProto that lists it."""
    name = dtype_name(dtype)
    if name not in _LAYOUTS:
        raise MalformedError(f"a tensor of type {name or 'invalid'} has no values that NumPy can hold")
    stored, field = _LAYOUTS[name]
    return np.dtype(stored).newbyteorder("<"), field


@cache
def item_bytes(dtype: int) -> int | None:
    """Return the size of an element as stored, or None for strings, resources, variants and unknown types."""
    return layout(dtype)[0].itemsize if dtype_name(dtype) in _LAYOUTS.keys() - {"string"} else None


def to_numpy(tensor: TensorProto, *, max_bytes: int) -> Array:
    """Return the array that `tf.make_ndarray` would, with strings as an object array of bytes.

    Raise MalformedError for bad data, for a type without values, or if the array would exceed `max_bytes`.
    """
    stored, _ = layout(tensor.dtype)
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_shape.unknown_rank:
        raise MalformedError("its rank is unknown")
    count = element_count(shape)
    size = count * widened(np.empty(0, stored), tensor.dtype).itemsize
    if size > max_bytes:
        raise MalformedError(f"its {count:,} elements would take {size:,} bytes, over the limit of {max_bytes:,}")
    values = stored_values(tensor, tensor.dtype, count)
    return widened(_filled(values, count), tensor.dtype).reshape(shape)


def stored_values(tensor: TensorProto, dtype: int, count: int) -> Array:
    """Return the elements that are written out: `count` in `tensor_content`, or any number in the typed field."""
    stored, field = layout(dtype)
    content = tensor.tensor_content
    if not content:
        return listed_values(getattr(tensor, field), dtype)
    if stored.hasobject:
        lengths, start = leading_varints(content, count)
        return split_strings(memoryview(content)[start:], lengths)
    if len(content) != count * stored.itemsize:
        raise MalformedError(f"its shape needs {count * stored.itemsize:,} bytes, and it holds {len(content):,}")
    return np.frombuffer(content, stored)


def element_count(shape: Sequence[int]) -> int:
    """Return the number of elements of a shape. Raise MalformedError if no array can have that shape."""
    # Even an empty array needs strides that fit in 64 bits, for elements of up to 16 bytes.
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 59:
        raise MalformedError(f"no array can have the shape {list(shape[:_MAX_RANK])}")
    return math.prod(shape)


def checked_shape(listed: Any) -> tuple[int, ...]:
    """Return a shape that was read from JSON. Raise MalformedError if it is none."""
    if not isinstance(listed, list) or not all(type(side) is int for side in listed):
        raise MalformedError("its shape is not a list of whole numbers")
    element_count(listed)
    return tuple(listed)


def listed_values(listed: Any, dtype: int) -> Array:
    """Convert the content of a typed field, such as `float_val`, to stored elements."""
    stored, field = layout(dtype)
    if field == "string_val":
        return np.fromiter(listed, object, len(listed))
    if field == "float8_val":
        return np.frombuffer(listed, stored)
    if stored.kind == "c":
        if len(listed) % 2:
            raise MalformedError("a complex number lacks its imaginary part")
        return np.array(listed, f"<f{stored.itemsize // 2}").view(stored)
    if field == "half_val":
        return np.asarray(listed).astype("<u2").view(stored)
    # Like TensorFlow's C++, keep the low bits of an integer that is too large.
    return np.asarray(listed).astype(stored) if field == "int_val" else np.array(listed, stored)


def widened(values: Array, dtype: int) -> Array:
    """Convert stored elements to a NumPy type that has the same values."""
    if (lookup := _value_of_each_byte(dtype)) is not None:
        return lookup.take(values)
    if layout(dtype)[1] == "half_val" and values.dtype.kind == "u":  # bfloat16 is the top half of a float32
        return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
    return values.view(np.uint8) != 0 if values.dtype.kind == "b" else values


def leading_varints(data: bytes | memoryview, count: int) -> tuple[Array, int]:
    """Return the first `count` varints as uint64, and the position after them."""
    octets = np.frombuffer(data, np.uint8)[: 10 * count]
    ends = np.flatnonzero(octets < 0x80)[:count]
    if len(ends) < count:
        raise MalformedError(f"it holds {len(ends):,} lengths for its {count:,} strings")
    extra = np.diff(ends, prepend=-1) - 1
    if (longest := int(extra.max(initial=0))) > 9:
        raise MalformedError("a number is too long")
    values = octets[ends].astype(np.uint64)
    for back in range(1, longest + 1):
        earlier = octets.take(ends - back, mode="clip") & 0x7F
        values = np.where(extra >= back, values << 7 | earlier, values)
    return values, int(ends[-1]) + 1 if len(ends) else 0


def split_strings(data: bytes | memoryview, lengths: Array) -> Array:
    """Cut `data` into an object array of bytes."""
    sizes = lengths.tolist()
    if sum(sizes) != len(data):
        raise MalformedError(f"its strings need {sum(sizes):,} bytes, and it holds {len(data):,}")
    ends = np.cumsum(lengths).tolist()
    return np.fromiter((bytes(data[end - size : end]) for size, end in zip(sizes, ends, strict=True)), object)


def _filled(values: Array, count: int) -> Array:
    """Pad the values to `count` elements by repeating the last one, or with zeros if there are none."""
    filled = np.empty(count, values.dtype)
    filled[: len(values)] = values[:count]
    zero = b"" if values.dtype.hasobject else 0
    filled[len(values) :] = values[-1:] if len(values) else zero
    return filled


@cache
def _value_of_each_byte(dtype: int) -> Array | None:
    """Return a table from each byte to its value, for a type of up to 8 bits that NumPy lacks, or else None."""
    name, codes = dtype_name(dtype) or "", np.arange(256)
    if name in _NARROW_INTEGERS:
        unused_bits = 8 - int(name[-1])
        return np.array((codes << unused_bits).astype(name[:-1] + "8") >> unused_bits)
    if name not in _NARROW_FLOATS:
        return None
    exponent_bits, mantissa_bits, bias = _NARROW_FLOATS[name]
    exponent, mantissa = codes >> mantissa_bits & (1 << exponent_bits) - 1, codes & (1 << mantissa_bits) - 1
    leading_digit = np.where(exponent > 0, 1, 0)  # 0 in a subnormal number
    values = (leading_digit + mantissa / 2**mantissa_bits) * 2.0 ** (np.maximum(exponent, 1) - bias)
    if name.endswith("fnuz"):
        values[0x80] = np.nan
    elif name == "float8_e4m3fn":
        values[codes & 0x7F == 0x7F] = np.nan
    elif name == "float8_e8m0fnu":  # a power of two, with no sign and no zero
        values = np.where(codes == 0xFF, np.nan, 2.0 ** (codes - bias))
    elif not name.endswith("fn"):
        is_top = exponent == 2**exponent_bits - 1
        values[is_top] = np.where(mantissa[is_top], np.nan, np.inf)
    return np.array(np.where(codes >> exponent_bits + mantissa_bits, -values, values), np.float32)
