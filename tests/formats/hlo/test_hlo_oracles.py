"""Programs that JAX and TensorFlow compiled, against what XLA and XProf say of them."""

import json

import pytest
from support import DATA, SHARED, needs_shared, rows, value

import tfstats_arrow as tfs

EXPECTED = json.loads((DATA / "xla/expected.json").read_text())
_FLOAT32 = 1e-6  # XLA adds its costs up in single precision
_COSTS = "SELECT single_trip_flops, single_trip_transcendentals, single_trip_bytes FROM hlo_programs"
_RESERVED = """
    SELECT reserved_bytes - (SELECT coalesce(sum(held_bytes), 0) FROM hlo_buffers b
                             WHERE b.program_id = p.program_id AND role = 'constant')
    FROM hlo_programs p"""


@pytest.fixture(scope="module")
def programs():
    return tfs.read(DATA / "xla/programs")


@pytest.fixture(scope="module")
def transformer():
    return tfs.read(DATA / "xla/transformer")


def costs_of(facts):
    """Return XLA's counts of a program. It leaves out a count of zero, and writes -1 where all is unknown."""
    counts = [max(facts[key] or 0, 0) for key in ("flops", "transcendentals", "bytes accessed")]
    return pytest.approx(counts, rel=_FLOAT32)


def reserved_by(facts):
    return facts["argument"] + facts["output"] - facts["alias"] + facts["temp"]


@pytest.mark.parametrize("name", sorted(EXPECTED["programs"].keys() - {"factored"}))
def test_each_rule_gives_what_jax_says(programs, name):
    facts, chosen = EXPECTED["programs"][name], f"WHERE name = 'jit_{name}'"
    assert list(*rows(programs, f"{_COSTS} {chosen}")) == costs_of(facts)
    assert value(programs, f"{_RESERVED} {chosen}") == reserved_by(facts)


def test_a_call_of_an_unknown_library_has_bytes_and_no_flops(programs):
    """XLA adds -1 to both. LAPACK's Cholesky reads a matrix, and writes one and a status."""
    facts, chosen = EXPECTED["programs"]["factored"], "WHERE name = 'jit_factored'"
    called_bytes = 2 * 24 * 24 * 4 + 4
    assert rows(programs, f"{_COSTS} {chosen}") == [(facts["flops"] + 1, 0, facts["bytes accessed"] + 1 + called_bytes)]
    assert value(programs, f"SELECT flops FROM hlo_programs {chosen}") is None
    query = "SELECT flops, accessed_bytes FROM hlo_instructions WHERE detail LIKE 'lapack%'"
    assert rows(programs, query) == [(None, called_bytes)]


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("usual", "parameter_shapes[-1] = 'int32[4,64]'"),
        ("long", "parameter_shapes[-1] = 'int32[4,384]'"),
        ("update", "name = 'jit_update'"),
    ],
)
def test_a_transformer_costs_what_jax_says(transformer, name, chosen):
    facts = EXPECTED["transformer"][name]
    assert list(*rows(transformer, f"{_COSTS} WHERE {chosen}")) == costs_of(facts)
    assert value(transformer, f"{_RESERVED} WHERE {chosen}") == reserved_by(facts)


def test_a_line_s_products_count_every_trip_and_what_is_rematerialised(transformer):
    """`hidden = x @ weights["up"]` runs forward, again for the backward pass, and for two gradients, in 3 layers."""
    query = """
        SELECT sum(i.flops * executions) FROM hlo_instructions i JOIN hlo_programs USING (program_id)
        WHERE parameter_shapes[-1] = 'int32[4,64]'
            AND opcode = 'dot' AND source_file = 'train.py' AND source_line = 32"""
    assert value(transformer, query) == 4 * 3 * (2 * 4 * 64 * 64 * 256)


def test_the_buffers_at_the_peak_add_up_to_it(transformer):
    query = """
        SELECT peak_bytes, sum(held_bytes) FILTER (is_live_at_peak), reserved_bytes
        FROM hlo_programs JOIN hlo_buffers USING (program_id) GROUP BY program_id, peak_bytes, reserved_bytes"""
    found = rows(transformer, query)
    assert len(found) == 3
    assert all(peak == held <= reserved for peak, held, reserved in found)


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("case", ["jax", "keras_jit"])
def test_recorded_steps_cost_what_xla_says_and_peak_where_xprof_does(case):
    db = tfs.read(SHARED / "cases/xla" / case)
    oracles = json.loads((SHARED / "cases/oracles.json").read_text())
    peaks = oracles["xprof"][case]["headline"]["peak_bytes_by_program"]
    assert dict(rows(db, "SELECT label, peak_bytes FROM hlo_programs")) == peaks
    for label, facts in oracles["xla_costs"][case].items():
        assert list(*rows(db, f"{_COSTS} WHERE label = ?", label)) == costs_of(facts)
