"""Whatever a command shows, a notebook can get."""

import json

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import CPU, DATA, op, step, trace_event, write, write_log
from timed_steps import in_us, log_of, three_workers
from xspaces import ev, host, space

import tfstats_arrow as tfs

HOSTILE = "</td><img src=x onerror=alert(1)>"


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "run/events.out.tfevents.1", range(4))


@pytest.mark.slow
def test_a_summary_is_what_the_command_prints(tfstats, log):
    assert f"{tfs.read(log).summary()}\n" == tfstats("summary", log).out


@pytest.mark.slow
def test_a_summary_shows_itself_in_a_notebook_and_names_stay_text():
    others = [op(f"n{n}", "Add", 900 + n) for n in range(10)]
    page = tfs.read(step((CPU, [op(HOSTILE, "TopKV2", 0, 900), *others])), run=HOSTILE).summary()._repr_html_()
    assert "<img" not in page
    assert "&lt;/td&gt;&lt;img" in page
    assert ">900 us</td>" in page


def test_no_findings_are_a_table_too(log):
    found = tfs.read(log).findings()
    assert (len(found), found.column_names[:7]) == (
        0,
        ["run", "kind", "text", "query", "stake_share", "stake_ns", "stake_bytes"],
    )


@pytest.mark.slow
def test_check_gives_the_commands_rows(tfstats):
    path = DATA / "checkpoints/training"
    found = tfs.read(path).check().to_pylist()
    assert [row["kind"] for row in found] == ["nan"]
    assert found == json.loads(tfstats("check", path, "--format", "json").out)


@pytest.mark.slow
def test_a_report_with_a_baseline(tmp_path, log):
    db = tfs.read(log)
    db.to_html(tmp_path / "report.html", baseline=db)
    assert "<h2>Against the baseline</h2>" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(tfs.Error, match="baseline takes a Database"):
        db.to_html(tmp_path / "report.html", baseline=str(log))


@pytest.mark.slow
@pytest.mark.parametrize(("asked", "drawn"), [(2, [2]), ((1, 2), [1, 2]), ((2, None), [2, 3]), (None, [0, 1, 2, 3])])
def test_a_chrome_trace_of_some_steps(tmp_path, log, asked, drawn):
    counts = tfs.read(log).to_chrome_trace(tmp_path / "trace.json", step=asked)
    assert (counts["step"].to_pylist(), counts["num_nodes"].to_pylist()) == (drawn, [1] * len(drawn))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events if event.get("args", {}).get("op") == "MatMul"] == [n + 1 for n in drawn]


@pytest.mark.parametrize("asked", ["2", (3, 1), (1, 2, 3), float("nan")])
def test_a_range_that_is_none_is_refused(tmp_path, log, asked):
    with pytest.raises(tfs.Error, match=r"step must be a number or a pair"):
        tfs.read(log).to_chrome_trace(tmp_path / "trace.json", step=asked)


@pytest.mark.slow
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_query_joins_a_users_frame(log, frame):
    db, owners = tfs.read(log), frame({"op": ["MatMul", "Add"], "owner": ["ana", "bo"]})
    query = "SELECT owner, sum(dur_ns) FROM ops JOIN owners USING (op) WHERE step < ? GROUP BY ALL"
    assert db.sql(query, [2], tables={"owners": owners}).fetchall() == [("ana", 3000)]
    with pytest.raises(duckdb.CatalogException):
        db.sql("FROM owners")


def test_frames_of_one_name_belong_each_to_its_own_result(log):
    db = tfs.read(log)
    first, second = (db.sql("FROM mine", tables={"mine": pa.table({"n": [n]})}) for n in (1, 2))
    assert (first.fetchall(), second.fetchall()) == ([(1,)], [(2,)])


@pytest.mark.slow
def test_a_frame_cannot_stand_in_for_one_of_our_tables(log):
    with pytest.raises(tfs.Error, match="already a table or view named 'Nodes'"):
        tfs.read(log).sql("FROM ops", tables={"Nodes": pa.table({"n": [1]})})
    with pytest.raises(tfs.Error, match="not a list"):
        tfs.read(log).sql("FROM mine", tables={"mine": [1]})


@pytest.mark.slow
def test_runs(tmp_path):
    write_log(tmp_path / "a/events", [0, 1, 8])
    write(tmp_path / "b/events", log_of([three_workers()]))
    write(tmp_path / "c/h.xplane.pb", space(host(main=[ev("a:Add", 0, 7)])).SerializeToString())
    write(tmp_path / "c/events", trace_event(2))
    query = "SELECT run, num_steps, median_step_ns, min_step_ns, max_step_ns, formats FROM runs"
    assert in_us(tfs.read(tmp_path), query) == [
        ("a", 3, 2, 1, 9, ["events"]),
        ("b", 1, 1400, 1400, 1400, ["events"]),
        ("c", 1, 3, 3, 3, ["events", "xspace"]),
    ]


def test_the_steps_that_count_are_the_marked_ones_or_else_the_whole_profile(tmp_path):
    ops = [ev("a:Add", 0, 7), ev("b:Add", 21, 2)]
    write(tmp_path / "1/h.xplane.pb", space(host(main=ops)).SerializeToString())
    write(
        tmp_path / "2/h.xplane.pb", space(host(main=[*ops, ev("train", 20, 5, step_num=4, _r=1)])).SerializeToString()
    )
    query = "SELECT step, is_marked, dur_ns FROM counted_steps ORDER BY source_id"
    assert in_us(tfs.read(tmp_path, run="r"), query) == [(None, False, 23), (4, True, 5)]
