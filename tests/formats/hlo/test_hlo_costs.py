"""The rule of each opcode, against XLA's cost analysis or a worked example. Arrays are float32."""

import json
import re
import subprocess

import pytest
from hlos import JAXLIB_PYTHON, hlo, program
from support import rows, value

import tfstats_arrow as tfs
from tfstats_arrow.formats.hlo.opcodes import LEFT_UNKNOWN

X, TABLE, PICKED = (8, 16), (1000, 16), (4, 16)
ADD = [hlo("left", "parameter"), hlo("right", "parameter"), hlo("sum", "add", (), "left right")]
CONTRACTED = {"dot_dimension_numbers": {"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [0]}}


def read(**computations):
    return tfs.read(program(**computations).SerializeToString(), kind="hlo")


def parameters(shapes, prefix="p"):
    return [hlo(f"{prefix}{n}", "parameter", dims, parameter_number=n) for n, dims in enumerate(shapes)]


def names(shapes, prefix="p"):
    return " ".join(f"{prefix}{n}" for n in range(len(shapes)))


def costs(opcode, inputs, result, **fields):
    """Return the FLOPs, transcendentals and bytes of one instruction."""
    db = read(add=ADD, main=[*parameters(inputs), hlo("it", opcode, result, names(inputs), **fields)])
    return rows(db, "SELECT flops, transcendentals, accessed_bytes FROM hlo_instructions WHERE name = 'it'")[0]


def window(size, low, high):
    axes = [{"size": 1}, {"size": size, "padding_low": low, "padding_high": high}]
    return {"window": {"dimensions": axes}, "calls": "add"}


@pytest.mark.parametrize(
    ("opcode", "inputs", "result", "fields", "expected"),
    [
        ("fma", [X, X, X], X, {}, (256, 0, 2048)),
        ("exp2", [X], X, {}, (0, 128, 1024)),
        ("log2", [X], X, {}, (0, 128, 1024)),
        ("shuffle", [X], X, {}, (0, 0, 1024)),
        ("dot-general", [X, (16, 4)], (8, 4), CONTRACTED, (1024, 0, 896)),
        ("scaled-dot", [X, (16, 4), (8, 2), (2, 4)], (8, 4), CONTRACTED, (1024, 0, 992)),
        ("collective-reduce", [X], X, {"calls": "add"}, (0, 0, 1024)),
        ("reduce-scatter", [X, X], [PICKED, PICKED], {"calls": "add"}, (0, 0, 1536)),
        ("all-reduce", [X, X], [X, X], {"calls": "add"}, (256, 0, 2048)),
        ("all-gather-start", [X], [X, (16, 16)], {}, (0, 0, 2048)),
        ("all-to-all", [X, X], [X, X], {}, (0, 0, 2048)),
        ("sort", [X, X], [X, X], {}, (896, 0, 2048)),
        ("topk", [X], [(8, 3), (8, 3)], {}, (0, 0, 704)),
        ("reduce-window", [X, ()], X, window(31, 15, 15), (23, 0, 1028)),
        ("reduce-window", [X, ()], X, window(16, 15, 0), (1920, 0, 1028)),
        ("triangular-solve", [(8, 8), (8, 4)], (8, 4), {}, (512, 0, 384)),
        ("cholesky", [(8, 8)], (8, 8), {}, (170, 0, 256)),
    ],
)
def test_an_instruction_costs_what_jaxlib_0_12_says(opcode, inputs, result, fields, expected):
    assert costs(opcode, inputs, result, **fields) == expected


@pytest.mark.parametrize(
    ("left", "right", "result", "flops"),
    [
        (X, (3, 16, 4), (8, 4), 2 * 8 * 16 * 4),
        (X, (16, 4), (3, 8, 4), 2 * 8 * 16 * 4),
        ((5, *X), (5, 16, 4), (5, 8, 4), 5 * 2 * 8 * 16 * 4),
        ((5, *X), (5, 3, 16, 4), (5, 8, 4), 5 * 2 * 8 * 16 * 4),
        (X, (3, 16, 4, 2), (8, 4, 2), None),
    ],
    ids=["rows", "contracted axis", "batch", "rows in a batch", "two axes of columns"],
)
def test_the_groups_of_a_ragged_dot_share_one_product(left, right, result, flops):
    assert costs("ragged-dot", [left, right, (3,)], result)[0] == flops


@pytest.mark.parametrize(("axes", "flops"), [([0], 8), ([1], 16), ([2], None), ([], None)])
def test_a_scan_applies_its_function_at_each_step(axes, flops):
    assert costs("scan", [X, ()], [X, ()], calls="add", dimensions=axes)[0] == flops


def fusion_bytes(inputs, result, *members):
    """Return the bytes that a fusion touches, and those that `cost_analysis()` would report."""
    fusion = hlo("fusion", "fusion", result, names(inputs, "x"), calls="fused")
    db = read(add=ADD, fused=[*parameters(inputs), *members], main=[*parameters(inputs, "x"), fusion])
    return rows(db, "SELECT accessed_bytes, single_trip_bytes FROM hlo_programs")[0]


def test_a_fused_lookup_reads_only_its_rows():
    members = hlo("rows", "gather", PICKED, "p0 p1"), hlo("out", "negate", PICKED, "rows")
    assert fusion_bytes([TABLE, (4,)], PICKED, *members) == (256 + 16 + 256, 64_272)


def test_a_fused_scatter_touches_only_its_rows():
    scatter = hlo("out", "scatter", TABLE, "p0 p1 p2", calls="add")
    assert fusion_bytes([TABLE, (4,), PICKED], TABLE, scatter)[0] == 3 * 256 + 16


def test_a_slice_passes_back_through_a_bitcast():
    members = hlo("flat", "bitcast", (128,), "p0"), hlo("out", "slice", (16,), "flat")
    assert fusion_bytes([X], (16,), *members) == (64 + 64, 576)


def test_overlapping_slices_read_an_array_at_most_once():
    members = hlo("a", "slice", (7, 16), "p0"), hlo("b", "slice", (7, 16), "p0"), hlo("out", "add", (7, 16), "a b")
    assert fusion_bytes([X], (7, 16), *members) == (512 + 448, 1344)


@pytest.mark.parametrize(
    ("members", "rows_read"),
    [
        ([hlo("d", "add", X, "c p0"), hlo("out", "slice", (1, 16), "d")], 1),
        ([hlo("a", "slice", (1, 16), "c"), hlo("b", "slice", (1, 16), "p0"), hlo("out", "add", (1, 16), "a b")], 2),
        ([hlo("a", "slice", (1, 16), "c"), hlo("b", "reduce", (1, 16), "c"), hlo("out", "add", (1, 16), "a b")], 8),
    ],
    ids=["two paths to one slice", "two slices", "a slice and a reduction"],
)
def test_a_slice_passes_back_through_a_convert(members, rows_read):
    assert fusion_bytes([X], (1, 16), hlo("c", "convert", X, "p0"), *members)[0] == 64 * rows_read + 64


_LIST_OPCODES = """
import json
from jaxlib._hlo import HloOpcode
print(json.dumps({name: member.value for name, member in HloOpcode.__members__.items()}))"""
_SPELLINGS = {
    "kClz": "count-leading-zeros",
    "kCos": "cosine",
    "kExp": "exponential",
    "kExpm1": "exponential-minus-one",
    "kLog1p": "log-plus-one",
    "kOptimizationBarrier": "opt-barrier",
    "kPopulationCount": "popcnt",
    "kSin": "sine",
    "kTopK": "topk",
}


@pytest.mark.slow
@pytest.mark.skipif(not JAXLIB_PYTHON, reason="needs jaxlib, or JAXLIB_PYTHON set to an interpreter that has it")
def test_every_opcode_of_jaxlib_has_a_rule():
    """An opcode that this names needs a rule, a place in LEFT_UNKNOWN, or its spelling in HLO text above."""
    members = json.loads(subprocess.check_output([JAXLIB_PYTHON, "-c", _LIST_OPCODES]))
    assert sorted(members.values()) == list(range(len(members))), "jaxlib leaves out some of XLA's opcodes"
    opcodes = [_SPELLINGS.get(name) or re.sub(r"(?<=.)(?=[A-Z])", "-", name[1:]).lower() for name in members]

    square = (4, 4)
    axes = {"input_feature_dimension": 1, "output_feature_dimension": 1}
    fields = {"dimensions": [0], "convolution_dimension_numbers": axes, **CONTRACTED}
    fields["config"] = {"known_trip_count": {"n": "2"}}
    inputs = {"ragged-dot": "x cube x"}
    tried = [hlo(f"try.{op}", op, square, inputs.get(op, "x x x"), calls="add add", **fields) for op in opcodes]
    given = [hlo("x", "parameter", square), hlo("cube", "parameter", (4, 4, 4))]
    db = read(add=ADD, main=[*given, *tried])
    unknown = value(db, "SELECT list(opcode) FROM hlo_instructions WHERE flops IS NULL")
    assert sorted(set(unknown) - set(LEFT_UNKNOWN)) == []
