"""The critical path through XLA's programs."""

import pytest
from hlos import hlo, holding, loop, program, ran
from support import DATA, rows, write
from xspaces import ev, gpu, host, read, space

import tfstats_arrow as tfs

FORK = program(
    main=[
        hlo("a", "iota"),
        hlo("renamed", "bitcast", (), "a"),
        hlo("slow", "tanh", (), "renamed"),
        hlo("quick", "negate", (), "a"),
        hlo("both", "add", (), "slow quick"),
    ]
)
SCAN = program(
    body=[hlo("p", "parameter"), hlo("b", "negate", (), "p"), hlo("c", "tanh", (), "b")],
    test=[hlo("less", "compare")],
    main=[
        hlo("a", "iota"),
        hlo("state", "tuple", (), "a"),
        loop("scan", "state", "body", "test", 2),
        hlo("result", "get-tuple-element", (), "scan"),
        hlo("z", "negate", (), "result"),
    ],
)


def names(path):
    return " ".join(name.partition("/")[2] for name in path["name"].to_pylist())


def in_turn(order, start_us=0, **more):
    return [ran(name, start_us + 10 * place, 10, **more) for place, name in enumerate(order.split())]


def test_it_follows_the_last_operand_through_instructions_without_events():
    threads = {"one": [ran("a", 0, 10), ran("slow", 12, 50), ran("both", 65, 5)], "two": [ran("quick", 11, 9)]}
    db = read(holding(FORK), host(**threads))
    path = db.critical_path()
    assert (names(path), path["wait_ns"].to_pylist()) == ("a slow both", [0, 2000, 3000])
    assert {row["op"]: row["slack_ns"] for row in db.slack().to_pylist()} == {
        "a": 0,
        "slow": 0,
        "both": 0,
        "quick": 42_000,
    }
    # The gain stops at the 42 us by which `quick` was earlier.
    assert db.what_if(op="slow", speedup=50)["replayed_ns"].to_pylist() == [28_000]


def test_a_control_edge_counts():
    ordered = program(main=[hlo("a", "iota"), hlo("other", "iota"), hlo("b", "iota", after="a")])
    threads = host(one=[ran("a", 0, 10)], two=[ran("other", 10, 10)], three=[ran("b", 20, 10)])
    assert names(read(holding(ordered), threads).critical_path()) == "a b"


def test_on_a_cpu_it_goes_through_every_trip_of_a_loop_that_moves_between_threads():
    first = [ran("a", 0, 10), ran("scan", 10, 2)]
    db = read(holding(SCAN), host(first=first, second=in_turn("less b c less b c less z", 12)))
    assert names(db.critical_path()) == "a less b c less b c less scan z"
    assert db.what_if(op="c", speedup=2)["replayed_ns"].to_pylist() == [82_000]


def test_on_a_gpu_a_loop_has_no_event_and_each_run_of_the_program_has_its_own_trips():
    once = "a b c b c z"
    assert names(read(holding(SCAN), gpu(*in_turn(f"{once} {once}"))).critical_path()) == f"{once} {once}"


def test_a_program_follows_the_one_before_it_on_its_own_device():
    update = program("jit_update", main=[hlo("u", "iota")])
    first = [*in_turn("a quick slow both", device_ordinal=0), ran("u", 50, 10, "jit_update", 2, device_ordinal=0)]
    second = [ran("u", 41, 5, "jit_update", 2, device_ordinal=1)]
    path = read(holding(FORK, update), host(first=first, second=second)).critical_path()
    assert (names(path), path["wait_ns"].to_pylist()[-1]) == ("a quick slow both u", 10_000)


def test_a_program_among_a_graph_s_ops_is_not_tied_to_them_in_silence(tmp_path):
    graph = tfs.messages.GraphDef(node=[{"name": "x", "op": "Neg"}, {"name": "y", "op": "Neg", "input": ["x"]}])
    threads = host(main=[ev("x:Neg", 0, 5), ev("y:Neg", 60, 5)], xla=in_turn("a quick slow both", 10))
    write(tmp_path / "graph.pb", graph.SerializeToString())
    write(tmp_path / "host.xplane.pb", space(holding(FORK), threads).SerializeToString())
    with pytest.warns(tfs.InputWarning, match="which of the graph's ops wait"):
        assert tfs.read(tmp_path).critical_path()["name"].to_pylist() == ["x", "y"]


def test_a_profile_that_begins_inside_a_program_says_so():
    db = read(holding(FORK), gpu(*in_turn("both a quick slow both")))
    with pytest.warns(tfs.InputWarning, match="in the middle of a program"):
        db.critical_path()


@pytest.mark.slow
def test_a_transformer_s_path_adds_up_and_has_each_layer_and_both_programs():
    db = tfs.read(DATA / "xla/transformer")
    db.connection.register("path", db.critical_path())
    query = """
        SELECT sum(path.dur_ns + wait_ns) = any_value(s.dur_ns), count(DISTINCT i.program_id),
               count(*) FILTER (family = 'matmul' AND source_line = 24 AND NOT contains(op_name, 'transpose('))
        FROM path JOIN steps s USING (step_id)
        LEFT JOIN op_instructions USING (node_id) LEFT JOIN hlo_instructions i USING (instruction_id)
        GROUP BY step_id"""
    assert db.connection.sql(query).fetchall() == [(True, 2, 3)] * 8
    assert rows(db, "SELECT matched_share FROM instruction_matches") == [(1,)]
