"""Which logged values count as superseded after a run went back to an earlier step."""

import shutil

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from summaries import SECONDS, curve, logged, simple, start_mark
from support import rows, trace_event, write

import tfstats_arrow as tfs
from tfstats_arrow.formats.summaries.tables import RESTART_MARKS, SCALARS

NAN = float("nan")


def superseded(db):
    """Return the superseded values, after checking that SQL and the Arrow table agree on them."""
    found = sorted(row["value"] for row in db.scalars.to_pylist() if row["is_superseded"])
    assert rows(db, "SELECT value FROM scalars WHERE is_superseded ORDER BY value") == [(each,) for each in found]
    return found


def lives(folder, *steps):
    """Write a file for each list of steps. A value is its step, plus 100 for each restart before it."""
    for life, each in enumerate(steps):
        data = curve("loss", each, lambda step, life=life: 100 * life + step, seconds=life)
        write(folder / f"events.out.tfevents.{life}", data)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([[0, 1, 2, 3], [2, 3, 4]], [2, 3]),
        ([[0, 1, 2, 3, 4], [1, 2]], [1, 2]),  # the new job has not come as far yet
        ([[0, 1, 2, 3], [1]], []),  # a stray value
        ([[0, 1, 2, 0, 3, 4]], []),
        ([[0, 1, 2, 0, 1, 2]], []),  # a counter that starts again
        ([[0, 5], [5, 10]], [5]),
        ([[0, 1], [2, 3]], []),
        ([[0, 1, 2, 1, 2]], [1, 2]),
        ([[0, 1, 2], [2, 3], [1, 2]], [1, 2, 102]),
        ([[0, 0, 0], [0, 0]], []),  # a tag that never had a step
        ([[0, 0, 1, 1], [2]], []),  # batches that are logged under their epoch
    ],
)
def test_going_back(tmp_path, steps, expected):
    logs = lives(tmp_path / "logs", *steps)
    assert superseded(tfs.read(logs)) == expected
    tfs.export(logs, tmp_path / "dataset")
    assert superseded(tfs.read(tmp_path / "dataset")) == expected


def test_files_count_in_order_of_time_and_other_runs_and_tags_not_at_all(tmp_path):
    write(tmp_path / "a/early_name.tfevents", curve("loss", [1, 2], lambda step: 100 + step, seconds=9))
    write(tmp_path / "a/late_name.tfevents", curve("loss", [0, 1, 2]), curve("accuracy", [7]))
    write(tmp_path / "b/events.tfevents", curve("loss", [0], seconds=20))
    assert superseded(tfs.read(tmp_path)) == [1, 2]


@pytest.mark.slow
def test_across_nightly_exports_merges_and_drops(tmp_path):
    logs, history = tmp_path / "logs", tmp_path / "history"
    lives(logs / "run", [0, 1, 2, 3])
    lives(logs / "other", [0])
    tfs.export(logs, history)
    assert superseded(tfs.read(history)) == []
    write(logs / "run/events.out.tfevents.1", curve("loss", [2, 3], lambda step: 100 + step, seconds=1))
    assert superseded(tfs.read(history, logs / "run", run="run", only="run")) == [2, 3]
    tfs.export(logs, history)
    shutil.rmtree(logs)
    tfs.export(history, tmp_path / "merged")
    tfs.drop(history, "other")
    for dataset in (history, tmp_path / "merged"):
        assert superseded(tfs.read(dataset)) == superseded(tfs.read(dataset, only="run")) == [2, 3]
    plain = duckdb.read_parquet(f"{history}/scalars/**/*.parquet").order("scalar_id").fetchall()
    assert plain == rows(tfs.read(history), "SELECT * EXCLUDE (is_superseded) FROM scalars ORDER BY scalar_id")


def timed(tag, steps, number, began):
    """A value each second."""
    return b"".join(logged(step, simple(tag, number(step)), seconds=began + place) for place, step in enumerate(steps))


@pytest.mark.parametrize(("began", "expected"), [(2, []), (10, [2, 3, 4])])
def test_writers_that_overlap_in_time_supersede_nothing(tmp_path, began, expected):
    write(tmp_path / "events.out.tfevents.1", timed("loss", range(5), float, 0))
    write(tmp_path / "events.out.tfevents.2", timed("loss", range(2, 6), lambda step: 100 + step, began))
    assert superseded(tfs.read(tmp_path)) == expected


@pytest.mark.parametrize(("first_value", "expected"), [(8.5, [7, 8, 9]), (6.5, [])])
def test_a_job_from_the_first_step_replaces_the_old_one_only_if_its_loss_begins_anew(tmp_path, first_value, expected):
    write(tmp_path / "events.out.tfevents.1", timed("loss", range(3), lambda step: 9 - step, 0))
    write(tmp_path / "events.out.tfevents.2", timed("loss", range(3), lambda step: first_value - step, 10))
    assert superseded(tfs.read(tmp_path)) == expected


def test_a_mark_discards_the_later_steps_of_every_tag(tmp_path):
    logs = tmp_path / "logs"
    write(logs / "events.out.tfevents.1", timed("loss", range(5), float, 0), timed("acc", [1, 4], lambda s: s + 50, 5))
    write(logs / "events.out.tfevents.2", start_mark(3, seconds=9), timed("loss", [3], lambda step: 100, 10))
    for db in (tfs.read(logs), tfs.export(logs, tmp_path / "dataset")):
        assert superseded(db) == [3, 4, 54]
        assert rows(db, "SELECT step, wall_time_ns FROM restart_marks") == [(3, (SECONDS + 10) * 10**9)]


def test_a_restart_loses_its_pause_and_the_steps_that_it_does_again(tmp_path):
    """The old job dies at second 9, after step 9. Step 6 comes again at second 30, and step 10 at 34 in place of 10."""
    write(tmp_path / "events.out.tfevents.1", timed("loss", range(10), float, 0))
    write(tmp_path / "events.out.tfevents.2", timed("loss", range(6, 12), float, 30))
    found = rows(tfs.read(tmp_path), "SELECT from_step, to_step, redone_ns, paused_ns, lost_ns FROM restarts")
    assert found == [(9, 6, 4e9, 20e9, 24e9)]


TIME = st.sampled_from([None, 1, 2, 3])
ROW = st.tuples(
    st.sampled_from("ab"), st.sampled_from(["x", None]), *[st.integers(0, 3)] * 2, TIME, st.sampled_from([1, 2, NAN])
)
MARK = st.tuples(st.integers(0, 3), st.sampled_from("ab"), st.integers(0, 3), TIME)


@pytest.mark.slow
@settings(max_examples=100)
@given(st.lists(ROW, max_size=40), st.lists(MARK, max_size=2), st.randoms())
def test_rows_in_memory_get_what_the_sql_gives_on_all_of_them(values, starts, random):
    names = ("run", "tag", "source_id", "step", "wall_time_ns", "value")
    listed = [{"scalar_id": number, **dict(zip(names, row, strict=True))} for number, row in enumerate(values)]
    random.shuffle(listed)
    stored = pa.Table.from_pylist(listed, SCALARS.schema)
    marks = [dict(zip(RESTART_MARKS.schema.names, mark, strict=True)) for mark in starts]
    marks = pa.Table.from_pylist(marks, RESTART_MARKS.schema)
    query = SCALARS.computed.in_sql("FROM stored", "marks")
    in_sql = dict(duckdb.sql(f"SELECT scalar_id, is_superseded FROM ({query})").fetchall())
    in_memory = SCALARS.computed.in_memory(stored, marks).to_pylist()
    assert dict(zip(stored["scalar_id"].to_pylist(), in_memory, strict=True)) == in_sql


@pytest.mark.parametrize(("later", "expected"), [([2, 3], []), ([1, 2], [1, 2])])
def test_going_back_between_two_batches_of_one_file(monkeypatch, later, expected):
    monkeypatch.setattr("tfstats_arrow.formats.summaries.log.BATCH_BYTES", 1)
    data = curve("loss", range(3)) + trace_event(0) + curve("loss", later, lambda step: 100 + step)
    assert superseded(tfs.read(data)) == expected
