"""The advice on a program's memory, on dumps whose fixed twins show what can be saved."""

import pytest
from hlos import hlo, loop, program, with_buffers
from support import DATA, rows
from timed_steps import figures_without_evidence

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow
DUMPS = DATA / "dumps"
PEAKS = {  # by XProf
    "undonated": 2_416_967_752,
    "donated": 1_481_637_956,
    "replicated": 1_091_715_072,
    "sharded": 273_825_792,
    "attention": 2_198_880_264,
    "attention_chunked": 270_549_036,
}


@pytest.mark.parametrize(
    ("wasteful", "fixed", "reason", "said"),
    [
        ("undonated", "donated", "donation", "does not donate params, opt_state"),
        ("replicated", "sharded", "replication", "repeats vocabulary, float32[1024,262144], on 4 devices"),
        ("attention", "attention_chunked", "attention", "attend (record.py:247) materialises"),
    ],
)
def test_the_finding_names_the_waste_and_its_fix_has_none(wasteful, fixed, reason, said):
    before, after = (tfs.read(DUMPS / name) for name in (wasteful, fixed))
    assert [rows(db, "SELECT peak_bytes FROM hlo_programs") for db in (before, after)] == [
        [(PEAKS[name],)] for name in (wasteful, fixed)
    ]
    (finding,) = before.findings().to_pylist()
    assert (finding["reason"], said in finding["text"], "up to" in finding["text"]) == (reason, True, True)
    assert finding["stake_bytes"] == pytest.approx(PEAKS[wasteful] - PEAKS[fixed], rel=0.3)
    assert figures_without_evidence(before, finding) == []
    assert len(after.findings()) == 0
    assert "no large saving stands out" in str(after.summary()).splitlines()[0]


def test_without_buffers_the_arguments_are_still_advised_on():
    (text,) = (DUMPS / "undonated").glob("*optimizations.txt")
    (finding,) = tfs.read(text.read_bytes()).findings().to_pylist()
    assert finding["stake_bytes"] == 3 * 4 * (4096 * 16384 + 16384 * 2048) + 4


def test_only_as_many_arguments_can_be_donated_as_there_are_results():
    text = """HloModule m, input_output_alias={ {0}: (1, {}, may-alias) }
        ENTRY e {
          a = f32[100] parameter(0)
          b = f32[100] parameter(1)
          c = f32[100] parameter(2)
          d = s32[100] parameter(3)
          ROOT r = (f32[100], f32[100]) tuple(a, b) }"""
    assert rows(tfs.read(text.encode()), "SELECT reason, arguments, saved_bytes FROM program_savings") == [
        ("donation", ["a"], 400)
    ]


def test_only_an_argument_whose_new_value_is_returned_is_to_be_donated():
    def donatable(result):
        text = f"""HloModule m
            ENTRY e {{
              frozen = f32[8,8] parameter(0)
              w = f32[8,8] parameter(1)
              gradient = f32[8,8] dot(frozen, w), lhs_contracting_dims={{1}}
              ROOT r = f32[8,8] {result} }}"""
        return rows(tfs.read(text.encode()), "SELECT name FROM program_savings")

    assert (donatable("subtract(w, gradient)"), donatable("negate(gradient)")) == ([("w",)], [])


@pytest.mark.parametrize(("layer", "reason"), [((2**13, 2**10), "activations"), ((2, 4, 2**9, 2**11), "attention")])
def test_what_a_scan_stacks_for_its_backward_pass(layer, reason):
    back = loop("back", "x", "body", "test", trips=6)
    back[0]["metadata"] = {"op_name": "jit(f)/transpose(jvp())/while"}
    stacks = [hlo(name, "copy", (6, *layer), "x") for name in "ab"]
    proto = program(
        body=[
            hlo("p", "parameter"),
            hlo("s", "subtract", layer, "p"),
            hlo("e", "exponential", layer, "s"),
            hlo("v", "dot", (), "e e"),
        ],
        test=[hlo("q", "parameter")],
        main=[hlo("x", "parameter"), *stacks, back],
    )
    with_buffers(proto, {"x": 4}, dict.fromkeys("ab", 6 * 2**25), "+a +b")
    assert tfs.read(proto).findings().select(["reason", "stake_bytes"]).to_pylist() == [
        {"reason": reason, "stake_bytes": 12 * 2**25}
    ]


def test_the_activations_of_many_layers_add_up():
    forward = [hlo(f"h{n}", "tanh", (2**13, 2**10), "x", metadata={"op_name": "jit(f)/jvp()/tanh"}) for n in range(8)]
    proto = program(
        main=[
            hlo("x", "parameter", (2**13, 2**10)),
            *forward,
            hlo("grad", "negate", (), "h7", metadata={"op_name": "jit(f)/transpose(jvp())/neg"}),
        ]
    )
    with_buffers(proto, {"x": 2**25}, {f"h{n}": 2**25 for n in range(8)}, " ".join(f"+h{n}" for n in range(8)))
    (finding,) = tfs.read(proto).findings().to_pylist()
    assert (finding["reason"], finding["stake_bytes"], "jax.checkpoint" in finding["remedy"]) == (
        "activations",
        2**28,
        True,
    )


def test_padding_on_a_tpu_with_buffers_and_from_the_tiles_alone():
    elements, padded = 2**20 * 3, 2**20 * 128
    proto = with_buffers(
        program(main=[hlo("x", "parameter", (2**20, 3)), hlo("y", "negate", (), "x")]), {"x": 4 * padded}, {}, ""
    )
    text = b"HloModule m\nENTRY e {\n x = f32[1048576,3]{1,0:T(8,128)} parameter(0)\n ROOT y = f32[] negate(x) }"
    for source in (proto, text):
        (finding,) = tfs.read(source).findings().to_pylist()
        assert (finding["reason"], finding["stake_bytes"]) == ("padding", 4 * (padded - elements))
