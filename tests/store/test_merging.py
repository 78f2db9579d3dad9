"""Datasets that are merged night after night."""

import json
import shutil

import pytest
from datasets import append, assert_holds, content, move, steps_by_run
from support import DATA, trace_event, write_log

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

EVENTS = "events.out.tfevents.1"


def test_merging_both_ways_takes_two_slots_a_night(two_runs, tmp_path):
    for night in range(12):
        for run, other in ("ab", "ba"):
            append(two_runs / run / EVENTS, trace_event(100 + night))
            tfs.export(two_runs / run, tmp_path / run)
            tfs.export(tmp_path / run, tmp_path / other)
    for run in "ab":
        assert json.loads((tmp_path / run / "_tfstats.json").read_text())["slots"] == 2 * 12
        assert_holds(tmp_path / run, two_runs)


def test_ids_of_many_slots_keep_their_meaning_and_their_order(tmp_path, history):
    for family in ("traces", "graphs", "checkpoints", "profiles"):
        tfs.export(shutil.copytree(DATA / family, tmp_path / "logs" / family), tmp_path / "theirs")
    expected = tfs.compact(tmp_path / "theirs")
    db = tfs.export(tmp_path / "theirs", history)
    assert json.loads((history / "_tfstats.json").read_text())["slots"] == 1
    assert db.nodes.sort_by("node_id")["start_ns"] == expected.nodes.sort_by("node_id")["start_ns"]
    assert content(db) == content(expected)


@pytest.mark.parametrize("mover", ["history", "theirs"])
def test_a_move_that_one_side_has_seen_doubles_nothing(two_runs, history, tmp_path, mover):
    for dataset in (history, tmp_path / "theirs"):
        tfs.export(two_runs, dataset)
    append(move(two_runs / "a", two_runs / "old") / EVENTS, trace_event(3))
    tfs.export(two_runs, tmp_path / mover)
    assert steps_by_run(tfs.export(tmp_path / "theirs", history)) == {"a": [0, 1, 2, 3], "b": [10, 11]}


def test_a_later_state_that_was_cut_is_not_taken(two_runs, history, tmp_path):
    tfs.export(two_runs, history)
    write_log(two_runs / "a" / EVENTS, [0])
    tfs.export(two_runs, tmp_path / "theirs")
    assert steps_by_run(tfs.export(tmp_path / "theirs", history))["a"] == [0, 1, 2]
    assert steps_by_run(tfs.export(history, tmp_path / "theirs"))["a"] == [0, 1, 2]
