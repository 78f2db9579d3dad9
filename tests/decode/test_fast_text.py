"""The fast path for text gives what the protobuf runtime gives, or leaves the text to it."""

import sys

import pytest
from fuzzing import canonical, check_text
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, SHARED, needs_shared
from wire_strategies import encodings

import tfstats_arrow as tfs
from tfstats_arrow.decode.text import grammar
from tfstats_arrow.formats.format import Head
from tfstats_arrow.formats.reading.detect import BARE_MESSAGES, detect

pytest.importorskip("tfstats_arrow.decode._text", exc_type=ImportError)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["StepStats", "CostGraphDef", "NodeDef", "XSpace", "TensorProto", "AttrValue"])
@settings(max_examples=25)
@given(data=st.data(), one_line=st.booleans(), utf8=st.booleans())
def test_whatever_the_runtime_prints_takes_the_fast_path(name, data, one_line, utf8):
    kind = getattr(tfs.messages, name)
    message = kind.FromString(data.draw(encodings(kind.DESCRIPTOR, 4)))
    assert check_text(name, text_format.MessageToString(message, as_one_line=one_line, as_utf8=utf8))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("TensorProto", "float_val: 3.40282347e+38 float_val: 3.5e38 float_val: -1E-50 float_val: -0 float_val: 1."),
        ("TensorProto", "float_val: nan float_val: -inf double_val: 1e999 double_val: 5e-324 double_val: 0.1"),
        ("TensorProto", "int_val: -2147483648 int64_val: -9223372036854775808 uint64_val: 18446744073709551615"),
        ("TensorProto", 'dtype: 77 tensor_content: "\\000\\3770\\n\\r\\t\\\\u0041\\"\\\' # é\\\\字" # "'),
        ("StructuredValue", "tuple_value { values { int64_value: -9223372036854775808 } values { int64_value: 1 } }"),
        ("GraphDebugInfo", "frames_by_id { key: 18446744073709551615 value { line: 0 } }"),
        ("NodeDef", 'attr { key: "a" value { i: 0 } } attr: { key:"a" value{b:false}} attr { key: "b" } attr {}'),
        ("NodeDef", ""),
    ],
)
def test_edges_of_the_usual(name, text):
    assert check_text(name, text)


@pytest.mark.parametrize(
    "text",
    [
        *(f"i: {value}" for value in ("010", "0x10", "+1", "1.0", "9223372036854775808", "-", "", "1 i: 1", "1 f: 1")),
        *(f"f: {value}" for value in ("01.5", "1f", ".5", "1e", "0x1p3", "infinity", "1_0", "-nan")),
        *(f's: "{value}"' for value in ("\\x41", "\\u0041", "\\7", "\\400", "\\018", "\\a", "\n", "\\", 'a" "b')),
        *("b: True", "b: 1", "type: DT_NOPE", "type: 2147483648", "i 1", "s: 'a'", 'placeholder: "\\377"', "nope: 1"),
        *("list { i: [1, 2] }", "list < >", "list {", "}", "list { } list { }", "i: 1;", "list: 1", "i: 1\0"),
    ],
)
def test_the_rest_is_left_to_the_runtime(text):
    assert not check_text("AttrValue", text)


def test_every_field_has_a_bit_and_a_type_that_it_knows():
    for kind in BARE_MESSAGES:
        messages, _ = grammar(getattr(tfs.messages, kind.message).DESCRIPTOR)
        for _, literal, once, _ in (field for fields in messages for field in fields.values()):
            assert literal not in (10, 15, 16, 17)  # groups, sfixed32, sfixed64 and sint32
            assert once < 2**64


def test_without_it_the_tables_are_the_same(monkeypatch):
    path = DATA / "traces/mlp_tf2.run_metadata.pbtxt"
    assert check_text("RunMetadata", path.read_text())
    fast = tfs.read(path)
    monkeypatch.setitem(sys.modules, "tfstats_arrow.decode._text", None)
    assert not check_text("RunMetadata", path.read_text())
    slow = tfs.read(path)
    for name in ("nodes", "outputs", "cost_nodes", "graph_attrs"):
        assert getattr(slow, name).to_pylist() == getattr(fast, name).to_pylist()


def test_the_comparison_tells_zeros_apart():
    assert canonical(tfs.messages.AttrValue(f=0.0)) != canonical(tfs.messages.AttrValue(f=-0.0))


@pytest.mark.slow
@needs_shared
def test_real_files_take_the_fast_path():
    paths = list(SHARED.rglob("*.pbtxt"))
    kinds = [detect(Head(memoryview(path.read_bytes()[: 1 << 16]), "")).kind for path in paths]
    slow = [p.name for p, kind in zip(paths, kinds, strict=True) if not check_text(kind.message, p.read_text())]
    assert len(paths) > 20
    assert slow == ["retired_fields.pbtxt"]  # until its fields are renamed
