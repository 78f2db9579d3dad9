"""A TensorProto as a NumPy array."""

import numpy as np
import pytest
from support import DATA, parse

import tfstats_arrow as tfs
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.tensors.values import item_bytes, to_numpy

with np.load(DATA / "checkpoints" / "tensor_protos.npz") as file:
    RECORDED = dict(file)


def array(text, *shape, max_bytes=1000):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return to_numpy(parse("TensorProto", f"{text} tensor_shape {{ {dims} }}"), max_bytes=max_bytes)


@pytest.mark.parametrize("name", [name for name in RECORDED if not name.endswith("proto")])
def test_every_dtype_equals_make_ndarray(name):
    proto = tfs.messages.TensorProto.FromString(RECORDED[f"{name} proto"].tobytes())
    np.testing.assert_array_equal(to_numpy(proto, max_bytes=10_000), RECORDED[name], strict=True)


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("dtype: DT_INT32 int_val: [1, -2]", [2, 2], [[1, -2], [-2, -2]]),
        ("dtype: DT_INT32 int_val: [1, 2, 3]", [2], [1, 2]),
        ("dtype: DT_FLOAT", [2], [0, 0]),
        ("dtype: DT_HALF", [1], [0]),
        ("dtype: DT_FLOAT_REF float_val: 1.5", [], 1.5),
        ("dtype: DT_FLOAT float_val: 1.5", [0], []),
        ("dtype: DT_UINT64 uint64_val: [1, 18446744073709551615]", [2], [1, 2**64 - 1]),
        ("dtype: DT_STRING", [2], [b"", b""]),
        (r"dtype: DT_STRING string_val: ['a', 'b\0']", [3], [b"a", b"b\0", b"b\0"]),
        (r"dtype: DT_STRING tensor_content: '\001\000\202\001a" + "b" * 130 + "'", [3], [b"a", b"", b"b" * 130]),
        (r"dtype: DT_INT8 tensor_content: '\377' int_val: 3", [1], [-1]),
    ],
)
def test_worked_examples(text, shape, expected):
    assert array(text, *shape).tolist() == expected


@pytest.mark.parametrize(
    ("text", "shape", "cause"),
    [
        ("dtype: DT_FLOAT float_val: 1", [10**6, 10**6], "over the limit of 1,000"),
        ("dtype: DT_BFLOAT16", [251], "1,004 bytes"),
        ("dtype: DT_FLOAT", [-1], "no array can have the shape"),
        ("dtype: DT_FLOAT", [0, 2**62, 2**62], "no array can have the shape"),
        ("dtype: DT_FLOAT tensor_content: 'abc'", [1], "needs 4 bytes, and it holds 3"),
        (r"dtype: DT_STRING tensor_content: '\005a'", [1], "need 5 bytes, and it holds 1"),
        (r"dtype: DT_STRING tensor_content: '\000'", [2], "1 lengths for its 2 strings"),
        ("dtype: DT_COMPLEX64 scomplex_val: 1", [1], "imaginary"),
        ("dtype: DT_RESOURCE", [], "type resource has no values"),
    ],
)
def test_refusals(text, shape, cause):
    with pytest.raises(MalformedError, match=cause):
        array(text, *shape)


def test_item_bytes_is_the_stored_size():
    names = ["DT_BFLOAT16", "DT_COMPLEX128", "DT_QINT8", "DT_FLOAT_REF", "DT_STRING", "DT_VARIANT", "DT_INVALID"]
    assert [item_bytes(getattr(tfs.messages, name)) for name in names] == [2, 16, 1, 4, None, None, None]
