"""Which logged values count as superseded after a run went back to an earlier step."""

import math
import shutil
from itertools import pairwise

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from summaries import curve
from support import rows, trace_event, write

import tfstats_arrow as tfs
from tfstats_arrow.formats.summaries.tables import SCALARS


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
        ([[0, 1, 2, 3], [1]], [1, 2, 3]),
        ([[0, 5], [5, 10]], [5]),
        ([[0, 1], [2, 3]], []),
        ([[0, 1, 2, 1, 2]], [1, 2]),
        ([[0, 1, 2], [2, 3], [1]], [1, 2, 102, 103]),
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


def superseded_by_definition(values):
    """Return the ids of the superseded rows, by following the rule of the manual one value at a time."""
    found = set()
    for series in {(row["run"], row["tag"]) for row in values}:
        own = [row for row in values if (row["run"], row["tag"]) == series]
        began = {}
        for row in own:
            began[row["source_id"]] = min(began.get(row["source_id"], math.inf), row["wall_time_ns"] or math.inf)
        own.sort(key=lambda row: (began[row["source_id"]], row["source_id"], row["scalar_id"]))
        has_steps = len({row["step"] for row in own}) > 1
        for place, (before, row) in enumerate(pairwise(own), 1):
            repeats = has_steps and row["step"] == before["step"] and row["source_id"] != before["source_id"]
            if row["step"] < before["step"] or repeats:
                found |= {earlier["scalar_id"] for earlier in own[:place] if earlier["step"] >= row["step"]}
    return found


ROW = st.tuples(
    st.sampled_from("ab"), st.sampled_from(["x", None]), *[st.integers(0, 2)] * 2, st.sampled_from([None, 1, 2])
)


@pytest.mark.slow
@settings(max_examples=40, deadline=None)
@given(st.lists(ROW, max_size=40), st.randoms())
def test_sql_and_numpy_both_follow_the_definition(values, random):
    names = ("run", "tag", "source_id", "step", "wall_time_ns")
    listed = [{"scalar_id": number, **dict(zip(names, row, strict=True))} for number, row in enumerate(values)]
    random.shuffle(listed)
    stored = pa.Table.from_pylist(listed, SCALARS.schema)
    in_sql = duckdb.sql(f"SELECT scalar_id, is_superseded FROM ({SCALARS.computed.in_sql('FROM stored')})").fetchall()
    in_memory = SCALARS.as_queried(stored).to_pylist()
    expected = {number: number in superseded_by_definition(listed) for number in range(len(listed))}
    assert dict(in_sql) == expected
    assert {row["scalar_id"]: row["is_superseded"] for row in in_memory} == expected


@pytest.mark.parametrize(("later", "expected"), [([2, 3], []), ([1, 2], [1, 2])])
def test_going_back_between_two_batches_of_one_file(monkeypatch, later, expected):
    monkeypatch.setattr("tfstats_arrow.formats.summaries.log.BATCH_BYTES", 1)
    data = curve("loss", range(3)) + trace_event(0) + curve("loss", later, lambda step: 100 + step)
    assert superseded(tfs.read(data)) == expected
