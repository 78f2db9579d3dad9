"""Main scalars, their chart, and steps that were traced twice."""

import math

import pytest
from summaries import curve, logged, simple
from support import rows, trace_event, write

import tfstats_arrow as tfs

EVENTS = "events.out.tfevents.1"


def lines(db):
    return [" ".join(line.split()) for line in str(db.summary()).splitlines()]


def points(chart):
    return [(row["run"], row["step"], row["y"]) for row in chart.data["values"] if row.get("is_abandoned") is False]


@pytest.mark.slow
def test_a_series_leaves_out_what_a_restart_superseded(tmp_path):
    write(tmp_path / "logs/a.tfevents", curve("loss", range(4), [9, 7, 99, -99].__getitem__))
    write(tmp_path / "logs/b.tfevents", curve("loss", [2, 3, 4], {2: 5, 3: math.inf, 4: math.nan}.get, seconds=1))
    for db in (tfs.read(tmp_path / "logs"), tfs.export(tmp_path / "logs", tmp_path / "dataset")):
        assert str(rows(db, "FROM scalar_series")) == "[('logs', 'loss', 5, 0, 4, 9.0, nan, 5.0, 9.0, 4, 2)]"
        assert "logs loss 4 9 NaN 5 9 4 2" in lines(db)
        chart = tfs.plot.scalars(db)
        assert [y for _, _, y in points(chart)] == [9, 7, 5, None, None]
        assert [row["step"] for row in chart.data["values"] if row.get("breaks")] == [3]
        assert [row["y"] for row in chart.data["values"] if row.get("is_abandoned")] == [99, -99]
        assert [row["step"] for row in chart.data["values"] if row.get("restart")] == [2]


def test_the_summary_has_each_runs_loss_before_its_other_tags(tmp_path):
    for run in range(4):
        tags = ["lr", "loss_scale", "grad_norm", "top1_acc", "train/loss", "val/loss"]
        write(tmp_path / f"run_{run}" / EVENTS, *(curve(tag, range(9 - number)) for number, tag in enumerate(tags)))
    found = lines(tfs.read(tmp_path))
    assert found[0].endswith("It is tied with 3 others.")
    found = found[found.index("Main scalars (8 of 24; see `scalar_series`)") :]
    assert [line.split()[:2] for line in found[3:11]] == [
        [f"run_{run}", tag] for run in range(4) for tag in ("train/loss", "top1_acc")
    ]


def test_the_chart_takes_a_name_or_a_glob(tmp_path):
    write(tmp_path / "a" / EVENTS, curve("loss[0]", [1]), curve("loss0", [2]), curve("val/loss", [3]))
    write(tmp_path / "b" / EVENTS, curve("loss0", [4]))
    db = tfs.read(tmp_path)
    assert points(tfs.plot.scalars(db, "loss[0]")) == [("a", 1, 1)]
    assert sorted(points(tfs.plot.scalars(db))) == [("a", 2, 2), ("b", 4, 4)]
    assert sorted(step for _, step, _ in points(tfs.plot.scalars(db, "*loss*", run="a"))) == [1, 2, 3]
    with pytest.raises(tfs.Error, match="no scalar's tag matches 'los'; the main ones are 'loss0'"):
        tfs.plot.scalars(db, "los")
    with pytest.raises(tfs.Error, match="no scalar was logged"):
        tfs.plot.scalars(tfs.read(trace_event(0)))


def test_a_long_curve_keeps_its_ends_its_spike_and_its_first_nan():
    odd = {1234: 1e6, 2345: -5, 3001: math.nan, 3002: math.nan}
    found = points(tfs.plot.scalars(tfs.read(curve("loss", range(5000), lambda step: odd.get(step, 1)))))
    assert len(found) < 510
    assert {(0, 1), (1234, 1e6), (2345, -5), (3001, None), (4999, 1)} <= {point[1:] for point in found}


def test_a_run_that_diverged_keeps_its_colour_among_many(tmp_path):
    for run in range(60):
        write(tmp_path / f"run_{run}" / EVENTS, logged(0, simple("loss", run or math.nan), seconds=run))
    labels = [row["label"].strip() for row in tfs.plot.scalars(tfs.read(tmp_path)).data["values"]]
    assert set(labels) == {"run_0", *(f"run_{run}" for run in range(54, 60)), "43 others"}


@pytest.mark.slow
@pytest.mark.parametrize(("later", "note"), [([2, 3, 4], "2 steps, from step 2 on"), ([4, 5], None)])
def test_traced_steps_that_repeat_get_a_note(tmp_path, later, note):
    write(tmp_path / "a.tfevents", *map(trace_event, range(4)))
    write(tmp_path / "b.tfevents", *map(trace_event, later))
    notes = [text for text in tfs.read(tmp_path).check()["message"].to_pylist() if "restart" in text]
    assert [note in text for text in notes] == ([True] if note else [])
