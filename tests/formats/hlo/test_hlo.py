"""Small programs whose rows can be worked out, their join to ops, and damaged ones."""

import itertools
import json

import pytest
from hlos import hlo, holding, loop, program, ran, with_buffers
from support import DATA, rows, value, write
from xspaces import ev, gpu, host, read, space

import tfstats_arrow as tfs
from tfstats_arrow.formats import hlo as reader

JOINED = """
    SELECT p.label, i.name FROM ops LEFT JOIN op_instructions USING (node_id)
    LEFT JOIN hlo_instructions i USING (instruction_id) LEFT JOIN hlo_programs p ON p.program_id = i.program_id
    ORDER BY start_ns"""


def dump(proto):
    return tfs.read(proto.SerializeToString(), kind="hlo")


def doubling(length, name="jit_f"):
    return program(name, main=[hlo("x", "parameter", (length,)), hlo("sum", "add", (length,), "x x")])


def looping(trips):
    return program(
        body=[hlo("p", "parameter", (10,)), hlo("inner", "add", (10,), "p p")],
        test=[hlo("q", "parameter"), hlo("less", "compare", (), "q q")],
        main=[hlo("x", "parameter", (10,)), loop("scan", "x", "body", "test", trips)],
    )


def test_a_loop_counts_every_trip_and_one_more_test():
    db = dump(looping(5))
    assert rows(db, "SELECT flops, single_trip_flops FROM hlo_programs") == [(5 * 10 + 6, 11)]
    query = "SELECT name, role, executions FROM hlo_instructions WHERE opcode <> 'parameter'"
    assert rows(db, query) == [("inner", "body", 5), ("less", "condition", 6), ("scan", "entry", 1)]


def test_a_loop_of_unknown_length_has_no_total():
    db = dump(looping(None))
    assert rows(db, "SELECT flops, accessed_bytes, single_trip_flops FROM hlo_programs") == [(None, None, 11)]
    assert value(db, "SELECT flops FROM program_lines") is None


@pytest.mark.parametrize("axis", [0, "0"])
def test_a_call_of_cublas_is_a_product_without_its_scratch(axis):
    config = {"gemm_backend_config": {"dot_dimension_numbers": {"lhs_contracting_dimensions": [axis]}}}
    call = hlo("c", "custom-call", [(3, 5), (999,)], "a b", custom_call_target="__cublas$lt$matmul", config=config)
    db = dump(program(main=[hlo("a", "parameter", (7, 3)), hlo("b", "parameter", (7, 5)), call]))
    query = "SELECT family, flops, accessed_bytes FROM hlo_instructions WHERE name = 'c'"
    assert rows(db, query) == [("matmul", 2 * 3 * 5 * 7, 4 * (21 + 35 + 15))]


@pytest.mark.parametrize(
    ("kind", "inputs", "result"),
    [
        ("Forward", "image kernel", "output"),
        ("BackwardInput", "output kernel", "image"),
        ("BackwardFilter", "image output", "kernel"),
    ],
)
def test_each_pass_of_cudnn_costs_as_much_as_the_convolution(kind, inputs, result):
    shapes = {"image": (2, 3, 9), "kernel": (4, 3, 3), "output": (2, 4, 5)}
    axes = {f"{part}_spatial_dimensions": [2] for part in ("input", "kernel", "output")}
    axes |= {"input_feature_dimension": 1, "kernel_input_feature_dimension": 1, "output_feature_dimension": 1}
    window = {"dimensions": [{"size": 3, "stride": 2, "padding_low": 1, "padding_high": 1}]}
    described = {"window": window, "convolution_dimension_numbers": axes, "custom_call_target": f"__cudnn$conv{kind}"}
    given = [hlo(name, "parameter", dims) for name, dims in shapes.items()]
    db = dump(program(main=[*given, hlo("c", "custom-call", [shapes[result], (64,)], inputs, **described)]))
    pairs = sum(0 <= 2 * place + tap - 1 < 9 for place, tap in itertools.product(range(5), range(3)))
    assert value(db, "SELECT flops FROM hlo_programs") == 2 * 2 * 3 * 4 * pairs


def test_shared_memory_counts_once_and_until_its_last_user_goes():
    proto = program(main=[hlo("x", "parameter"), *(hlo(name, "negate", (), "x") for name in "abcd")])
    sizes = {"a": 100, "b": 100, "c": 30, "d": 120}
    db = dump(with_buffers(proto, {"x": 7}, sizes, "+a b=a -a +c -b -c +d -d"))
    assert value(db, "SELECT peak_bytes FROM hlo_programs") == 7 + 100 + 30
    assert rows(db, "SELECT name, held_bytes FROM program_holders") == [("a", 100), ("c", 30), ("x", 7)]


def test_a_line_is_the_innermost_that_is_no_library_s():
    proto = program(main=[hlo(f"i{frame}", "iota", metadata={"stack_frame_id": frame}) for frame in (3, 4, 99)])
    index = proto.hlo_module.stack_frame_index
    index.file_names.extend(["main.py", "model.py", "/env/lib/site-packages/optax/update.py"])
    for file, parent in ((1, 0), (2, 1), (3, 2), (3, 4)):  # the last frame is its own parent
        index.file_locations.add(file_name_id=file, line=10 * file)
        index.stack_frames.add(file_location_id=len(index.file_locations), parent_frame_id=parent)
    query = "SELECT source_line, innermost_line FROM hlo_instructions"
    assert rows(dump(proto), query) == [(20, 30), (30, 30), (None, None)]


def test_two_compilations_of_a_function_are_told_apart_by_id():
    db = read(holding(doubling(4), doubling(6)), host(main=[ran("sum", 0, 1, program_id=2), ran("sum", 2, 1)]))
    assert rows(db, "SELECT flops, basis FROM flops ORDER BY node_id") == [(6, "program"), (4, "program")]


def test_a_program_from_the_persistent_cache_is_found_by_name_and_not_by_its_old_id():
    db = read(holding(doubling(4, "jit_other"), doubling(6)), host(main=[ran("sum", 0, 1, program_id=1)]))
    assert rows(db, JOINED) == [("jit_f(2)", "sum")]


@pytest.mark.slow
def test_cached_programs_of_one_name_are_not_guessed_at():
    events = [ran("sum", 0, 1, program_id=2), ran("sum", 2, 3, program_id=40)]
    db = read(holding(doubling(4), doubling(6)), host(main=events))
    assert rows(db, JOINED) == [(None, None)] * 2
    assert rows(db, "SELECT calls, matched_calls, matched_share FROM instruction_matches") == [(2, 0, 0)]
    assert "2 of 2 compiled ops" in str(db.summary(full=True))


def test_a_kernel_finds_its_instruction_inside_a_loop():
    kernel = ev("add", 0, 1, hlo_op="scan::inner", hlo_module="jit_f", program_id=1)
    assert rows(read(holding(looping(1)), gpu(kernel)), JOINED) == [("jit_f(1)", "inner")]


def test_names_lose_tensorflow_s_trace_counter():
    names = [f"a_inference_step_{count}__XlaMustCompile_true_config_proto_77_.8" for count in (290, 539)]
    events = [ran("sum", number, 1, name, number) for number, name in enumerate(names, 1)]
    db = read(holding(*(doubling(4, name) for name in names)), host(main=events))
    assert rows(db, "SELECT DISTINCT name FROM hlo_programs") == [("a_inference_step",)]
    assert rows(db, "SELECT DISTINCT name FROM ops") == [("a_inference_step/sum",)]


def test_an_op_lasts_until_its_end_event_on_another_thread():
    launch, end = ran("sum", 10, 2, _p=5, _pt=0), ev("end: sum", 50, 1, _c=5, _ct=0)
    db = read(holding(doubling(4)), host(main=[launch], worker=[end]))
    assert value(db, "SELECT dur_ns FROM ops") == 40_000


@pytest.mark.slow
@pytest.mark.parametrize(("device", "late_us"), [(0, 70), (1, 0)])
def test_an_end_event_that_the_next_ops_held_up_prolongs_neither_a_step_nor_its_path(device, late_us):
    """The worker finishes `sum` at 20, and then runs the next step's op. For another device, it may finish it last."""
    steps = [
        ev("train", 0, 30, step_num=0, _r=1),
        ran("sum", 10, 2, _p=5, _pt=0),
        ev("train", 30, 70, step_num=1, _r=1),
    ]
    task = ev("ThreadpoolListener::StartRegion", 13, 0)
    later = [ran("x", 20, 5, device_ordinal=device), ran("x", 40, 49, device_ordinal=device)]
    db = read(holding(doubling(4)), host(main=steps, worker=[task, *later, ev("end: sum", 90, 0, _c=5, _ct=0)]))
    query = "SELECT dur_ns, late_ns FROM nodes JOIN compiled_ops USING (node_id) WHERE op = 'sum'"
    assert rows(db, query) == [(80_000, late_us * 1000)]
    assert value(db, "SELECT dur_ns FROM counted_steps WHERE step = 0") == max(30, 90 - late_us) * 1000
    for view in ("roofline", "time_by_op", "node_totals"):
        assert rows(db, f"SELECT total_ns FROM {view} WHERE op = 'sum'") == [((80 - late_us) * 1000,)]


def test_no_op_is_ready_only_after_one_that_uses_its_result_has_begun():
    """The program's edges play no part in `late_ns`, so they can check it."""
    db = tfs.read(DATA / "xla/transformer")
    query = """
        WITH timed AS (
            SELECT *, row_number() OVER (PARTITION BY instruction_id ORDER BY start_ns) AS trip
            FROM ops JOIN op_instructions USING (node_id) JOIN compiled_ops USING (node_id))
        SELECT count(*) FILTER (a.start_ns + a.dur_ns + a.late_ns > b.start_ns),
               count(*) FILTER (a.start_ns + a.dur_ns > b.start_ns)
        FROM hlo_edges JOIN timed a ON a.instruction_id = src_id
        JOIN timed b ON b.instruction_id = dst_id AND a.trip = b.trip"""
    ((by_end_events, when_ready),) = rows(db, query)
    assert (by_end_events > 10, when_ready) == (True, 0)


def test_programs_are_read_only_for_a_query_that_needs_them(monkeypatch):
    flattened, flatten = [], reader.flatten_program
    monkeypatch.setattr(reader, "flatten_program", lambda *given: flattened.append(flatten(*given)))
    db = tfs.read(DATA / "xla/transformer")
    assert (value(db, "SELECT count(*) FROM ops"), flattened) == (2686, [])
    for _ in range(2):
        assert (value(db, "SELECT count(*) FROM hlo_programs"), len(flattened)) == (3, 3)


def nested(depth):
    computations = {"c0": [hlo("i0", "iota")]}
    computations |= {f"c{n}": [hlo(f"i{n}", "call", calls=f"c{n - 1}")] for n in range(1, depth)}
    return program(**computations)


def without_operand():
    proto = doubling(4)
    proto.hlo_module.computations[0].instructions[1].operand_ids[0] = 77
    return proto


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (("jit_f", doubling(4).SerializeToString()[:-9]), ""),
        (("jit_f", b"\x12\x03new"), "no instructions"),
        (without_operand(), "an operand that the program does not have"),
        (program(a=[hlo("i", "call", calls="b")], b=[hlo("j", "call", calls="a")]), "in a circle"),
        (nested(500), "100 deep"),
        (doubling(-4), "negative dimension"),
    ],
)
def test_a_damaged_program_costs_only_itself(damaged, cause):
    events = [ran("sum", 0, 1), ran("sum", 2, 1, "jit_sound", 2)]
    db = read(holding(damaged, doubling(6, "jit_sound")), host(main=events))
    with pytest.warns(tfs.InputWarning, match=rf"jit_f\(1\) was skipped.*{cause}"):
        assert rows(db, "SELECT flops FROM flops ORDER BY node_id") == [(None,), (6,)]
    assert rows(db, "SELECT kind FROM problems") == [("malformed",)]


def test_damaged_buffers_cost_only_the_peak():
    with pytest.warns(tfs.InputWarning, match="freed before it is allocated"):
        db = dump(with_buffers(doubling(4), {"x": 16}, {"sum": 16}, "-sum +sum"))
    assert rows(db, "SELECT flops, peak_bytes FROM hlo_programs") == [(4, None)]


def test_a_size_that_no_column_can_hold_is_null():
    db = dump(program(main=[hlo("x", "parameter", (2**62,) * 20), hlo("y", "add", (2**62,) * 20, "x x")]))
    assert rows(db, "SELECT flops, accessed_bytes, result_bytes FROM hlo_instructions")[1] == (None, None, None)


def test_operands_in_a_circle_are_survived():
    circle = program(main=[hlo("a", "negate", (), "c"), hlo("b", "bitcast", (), "a"), hlo("c", "negate", (), "b")])
    db = read(holding(circle), host(main=[ran("a", 0, 10), ran("c", 10, 10)]))
    with pytest.warns(tfs.InputWarning, match="before their operands"):
        assert db.critical_path()["name"].to_pylist() == ["jit_f/a", "jit_f/c"]


def test_the_commands_take_a_dump(tmp_path, tfstats):
    proto = with_buffers(doubling(250), {"x": 1000}, {"sum": 1048}, "+sum -sum")
    path = write(tmp_path / "module_0001.jit_f.cpu_after_optimizations.hlo.pb", proto.SerializeToString())
    summary = tfstats("summary", tmp_path)
    assert summary.status == 0
    assert "What holds the peak of the program jit_f (2.00 KiB" in summary.out
    assert json.loads(tfstats("decode", path, "--format", "json").out)["hloModule"]["name"] == "jit_f"


@pytest.mark.slow
def test_a_dataset_keeps_each_run_s_programs_apart(tmp_path):
    for run, length in (("small", 4), ("large", 6)):
        profile = space(holding(doubling(length)), host(main=[ran("sum", 0, length)]))
        write(tmp_path / "logs" / run / "host.xplane.pb", profile.SerializeToString())
    tfs.export(tmp_path / "logs", tmp_path / "dataset")
    query = "SELECT run, flops FROM time_by_line ORDER BY run"
    assert rows(tfs.read(tmp_path / "dataset"), query) == [("large", 6), ("small", 4)]
    assert rows(tfs.read(tmp_path / "dataset", only="small"), query) == [("small", 4)]
