"""A diff of what XLA compiled, without timings."""

import pytest
from support import DATA, write

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow
DUMPS = DATA / "dumps"


def test_other_names_and_lines_are_no_difference(tfstats):
    assert set(tfs.diff(DUMPS / "mlp", DUMPS / "mlp_renamed")["verdict"].to_pylist()) == {"same"}
    result = tfstats("diff", DUMPS / "mlp", DUMPS / "mlp_renamed", "--max-work-growth", "0")
    assert (result.status, result.out) == (0, "Both sides compile to the same ops, in 1 program.\n")


@pytest.mark.parametrize("base", ["mlp", "mlp_renamed"])
def test_the_lines_add_up_to_xlas_own_figures_and_the_gather_has_its_line(base):
    rows = tfs.diff(DUMPS / base, DUMPS / "mlp_gathered").to_pylist()
    totals = {row["metric"]: row for row in rows if row["subject"] == "program"}
    assert totals["flops"]["delta"] == pytest.approx(76_152_832, rel=1e-6)  # by cost_analysis()
    assert (totals["peak_bytes"]["verdict"], totals["peak_bytes"]["delta"]) == ("worse", 2_228_240)  # by XProf
    for metric, total in totals.items():
        assert (
            sum(row["delta"] for row in rows if (row["subject"], row["metric"]) == ("line", metric)) == total["delta"]
        )
    gather = max(
        (row for row in rows if (row["subject"], row["metric"]) == ("line", "collective_bytes")),
        key=lambda row: row["delta"],
    )
    assert (gather["source_line"], gather["delta"]) == (11, 4 * 1024 * 384 // 2)
    assert gather["detail"].startswith("adds all-gather")


def text(name="f", dtype="f32", depth=64, call="a"):
    return f"""HloModule {name}
        ENTRY e {{
          x = {dtype}[8,{depth}] parameter(0)
          y = {dtype}[8,8] dot(x, x), lhs_contracting_dims={{1}}, metadata={{source_file="m.py" source_line=3}}
          ROOT z = {dtype}[8,8] custom-call(y), custom_call_target="{call}" }}""".encode()


@pytest.mark.parametrize(
    ("new", "statuses"),
    [(text(name="g"), [0, 0]), (text(depth=80), [0, 1]), (text(depth=60), [0, 0]), (text(call="b"), [0, 2])],
    ids=["renamed", "more work", "less work", "uncounted work"],
)
def test_work_fails_the_gate_only_if_asked(tfstats, tmp_path, new, statuses):
    sides = write(tmp_path / "base", text()), write(tmp_path / "new", new)
    assert [tfstats("diff", *sides, *option).status for option in ([], ["--max-work-growth", "0.1"])] == statuses


def test_a_type_that_changed_is_named_at_its_line():
    (row,) = [row for row in tfs.diff(text(dtype="bf16"), text()).to_pylist() if row["source_line"] == 3]
    assert (row["metric"], row["delta"], row["detail"]) == (
        "accessed_bytes",
        2 * (2 * 8 * 64 + 64),
        "dot bfloat16[8,8] to float32[8,8]",
    )


def test_a_report_and_a_comment_show_it(tfstats, tmp_path):
    sides = DUMPS / "mlp", DUMPS / "mlp_gathered"
    assert "| loss_of (record.py:11) |" in tfstats("diff", *sides, "--format", "markdown").out
    assert max(map(len, tfstats("diff", *sides).out.splitlines())) <= 100
    tfs.read(sides[1]).to_html(tmp_path / "report.html", baseline=tfs.read(sides[0]))
    assert "The largest change is in loss_of (record.py:11)" in (tmp_path / "report.html").read_text()


def test_a_side_that_lost_its_buffers_does_not_pass(tfstats, tmp_path):
    (file,) = (DUMPS / "attention").glob("*optimizations.txt")
    assert tfstats("diff", DUMPS / "attention_chunked", DUMPS / "attention").status == 1
    assert tfstats("diff", DUMPS / "attention_chunked", write(tmp_path / "alone.txt", file.read_bytes())).status == 2


def test_a_loop_of_unknown_length_is_not_held_against_one_that_is_counted(tfstats, tmp_path):
    counted = next((DUMPS / "loops").glob("*after_optimizations.txt")).read_bytes()
    sides = write(tmp_path / "a", counted.replace(b"known_trip_count", b"other")), write(tmp_path / "b", counted)
    assert [tfstats("diff", *order, "--max-work-growth", "0.01").status for order in (sides, sides[::-1])] == [2, 2]
