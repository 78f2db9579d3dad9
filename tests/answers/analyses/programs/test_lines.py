"""Time, FLOPs and memory by line of the user's source."""

import pytest
from hlos import hlo, holding, loop, program, ran
from support import DATA, rows, value
from xspaces import host, read

import tfstats_arrow as tfs


@pytest.fixture(scope="module")
def transformer():
    return tfs.read(DATA / "xla/transformer")


def at(line, name=""):
    return {"source_file": "model.py", "source_line": line, "op_name": name}


def test_each_op_counts_for_its_line_and_a_loop_only_for_itself():
    scan = program(
        body=[hlo("p", "parameter", (10,)), hlo("inner", "add", (10,), "p p", metadata=at(7, "jvp(f)/add"))],
        test=[hlo("less", "compare")],
        main=[
            hlo("x", "parameter", (10,)),
            loop("scan", "x", "body", "test", 2),
            hlo("slope", "negate", (10,), "x", metadata=at(7, "transpose(jvp(f))/neg")),
            hlo("kernel", "custom-call", (10,), "x", metadata=at(9)),
        ],
    )
    events = [
        ran("scan", 0, 25),
        ran("inner", 1, 10),
        ran("inner", 12, 10),
        ran("slope", 30, 40),
        ran("kernel", 70, 35),
    ]
    db = read(holding(scan), host(main=events))
    query = "SELECT source_line, calls, total_ns, device_share, backward_ns, flops FROM time_by_line"
    assert rows(db, query) == [
        (7, 3, 60_000, 0.6, 40_000, 30),
        (9, 1, 35_000, 0.35, 0, None),
        (None, 1, 5000, 0.05, 0, 0),
    ]


@pytest.mark.parametrize(("elements", "line"), [(100, 6), (5000, 5)])
def test_a_fusion_counts_for_its_product_only_if_that_does_most_of_the_work(elements, line):
    """The product has 2,000 FLOPs."""
    contracted = {"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [0]}
    fused = program(
        members=[
            hlo("x", "parameter", (10, 10)),
            hlo("product", "dot", (10, 10), "x x", dot_dimension_numbers=contracted, metadata=at(6)),
            hlo("spread", "broadcast", (elements,), "product"),
            hlo("square", "multiply", (elements,), "spread spread", metadata=at(5)),
        ],
        main=[hlo("both", "fusion", (elements,), calls="members", metadata=at(5))],
    )
    assert value(read(holding(fused), host(main=[ran("both", 0, 1)])), "SELECT source_line FROM time_by_line") == line


def test_a_call_that_became_one_kernel_has_all_its_costs():
    small = program(inner=[hlo("sum", "add", (10,))], main=[hlo("whole", "call", calls="inner")])
    assert value(read(holding(small), host(main=[ran("whole", 0, 1)])), "SELECT flops FROM flops") == 10


@pytest.mark.slow
def test_lines_add_up_to_the_time_the_flops_and_the_peak(transformer):
    """The FLOPs of the events equal those of the programs, which come from trip counts and not from events.

    A CPU skips the condition of a loop of known length: in each of 8 steps, the 4 comparisons of 2 scans.
    """
    query = """
        SELECT (SELECT sum(dur_ns) FROM ops), sum(flops * steps), max(peak_bytes) FROM hlo_programs
        JOIN (SELECT program_id, count(DISTINCT step_id) AS steps
              FROM op_instructions JOIN ops USING (node_id) GROUP BY 1) USING (program_id)"""
    assert rows(transformer, "SELECT sum(total_ns), sum(flops) + 8 * 2 * 4, sum(held_bytes) FROM time_by_line") == rows(
        transformer, query
    )
    of_lines = (
        "SELECT program_id, sum(flops), sum(accessed_bytes), sum(held_bytes) FROM program_lines GROUP BY 1 ORDER BY 1"
    )
    assert rows(transformer, of_lines) == rows(
        transformer, "SELECT program_id, flops, accessed_bytes, peak_bytes FROM hlo_programs"
    )


def test_the_softmax_of_long_sequences_holds_the_peak(transformer):
    source = (DATA / "xla/train.py").read_text().splitlines()
    assert "softmax" in source[value(transformer, "SELECT arg_max(source_line, held_bytes) FROM time_by_line") - 1]
    assert rows(transformer, "SELECT shape, held_bytes FROM program_holders")[0] == (
        [4, 4, 384, 384],
        4 * 4 * 384 * 384 * 4,
    )


@pytest.mark.slow
def test_the_summary_shows_lines_holders_and_how_to_give_a_peak(transformer):
    text = str(transformer.summary(full=True))
    for part in ("Top source lines", "train.py:25", "float32[4,4,384,384]", "roofline_at", "queueing for a thread"):
        assert part in text


@pytest.mark.slow
def test_without_programs_the_summary_says_how_to_get_them():
    assert "enable_hlo_proto" in str(read(host(main=[ran("fusion.1", 0, 1)])).summary(full=True))
