"""The story of a NaN: where it first shows in the scalars, and in the checkpoints."""

import json
import math

import numpy as np
import pytest
from summaries import curve, logged, simple
from support import SHARED, needs_shared, rows, write

import tfstats_arrow as tfs
from benchmarks.checkpoint_writer import write_v2
from tfstats_arrow.answers.analyses.training import nans

NAN, INF = math.nan, math.inf


def series(tag, *values, seconds=0):
    return curve(tag, range(len(values)), values.__getitem__, seconds)


def told(db):
    stories = [*nans.of_scalars(db._engine), *nans.of_checkpoints(db._engine)]
    assert all(rows(db, story.query) for story in stories)
    return [story.text for story in stories if story.is_harm]


def found_and_checked(db):
    """Return the findings of NaNs, after asserting that `check` gives them as damage."""
    found = [row for row in db.findings().to_pylist() if row["kind"] == "nan"]
    damage = [row["message"] for row in db.check().to_pylist() if row["kind"] == "nan" and row["severity"] == "damage"]
    assert damage == [row["text"] for row in found]
    return damage


def save(folder, name, **tensors):
    folder.mkdir(exist_ok=True)
    return write_v2(folder / name, {key.replace("__", "/"): np.array(each, "f") for key, each in tensors.items()})


@pytest.mark.parametrize(
    ("tag", "values", "text"),
    [
        ("loss", [3, 2, NAN, NAN], "loss is NaN from step 2 on; at step 1 it was 2."),
        ("loss", [INF, INF], "loss is infinite from step 0 on; it has no earlier value."),
        ("loss", [3, INF], "loss is infinite from step 1 on; at step 0 it was 3."),
        ("loss", [3, INF, NAN], "loss is infinite at step 1, and NaN at step 2; at step 0 it was 3."),
        ("Loss/train", [NAN, NAN], "Loss/train is NaN from step 0 on; it has no earlier value."),
        (
            "loss",
            [3, NAN, 1],
            "loss is NaN at step 1; at step 0 it was 3. Of its 3 values, 2 are finite, and the last is 1.",
        ),
        ("it's {elbo}", [3, NAN], "it's {elbo} is NaN from step 1 on; at step 0 it was 3."),
    ],
)
def test_a_scalar_that_shows_harm(tag, values, text):
    assert told(tfs.read(series(tag, *values))) == [text]


@pytest.mark.parametrize(
    ("tag", "values"),
    [
        ("precision", [NAN, 0.5]),
        ("precision_of_an_absent_class", [NAN, NAN]),
        ("episode_return", [1, NAN, 2, NAN]),
        ("grad_norm", [1, INF, 2]),
        ("best_loss", [INF, 2, 1]),
        ("best_loss", [INF, INF]),
        ("loss_scale", [1, INF]),
    ],
)
def test_a_scalar_that_is_not_finite_in_a_healthy_run(tag, values):
    assert told(tfs.read(series(tag, *values) + series("loss", 2, 1))) == []


def test_such_a_scalar_is_a_note():
    db = tfs.read(series("precision", NAN, 1))
    assert found_and_checked(db) == []
    assert [row["severity"] for row in db.check().to_pylist() if "precision is NaN" in row["message"]] == ["note"]


def test_the_first_is_the_earliest_in_time_whatever_it_counts_and_within_a_step_the_loss():
    epochs = curve("epoch_loss", [0]) + logged(1, simple("epoch_loss", NAN), seconds=9)
    batches = logged(6, simple("accuracy", 1), simple("batch_loss", 1))
    batches += logged(7, simple("accuracy", NAN), seconds=7) + logged(7, simple("batch_loss", NAN), seconds=8)
    assert told(tfs.read(epochs + batches)) == [
        "batch_loss is NaN from step 7 on; at step 6 it was 1. Also not finite: accuracy and epoch_loss."
    ]


def test_a_nan_that_a_restart_undid_is_no_finding(tmp_path):
    write(tmp_path / "events.out.tfevents.1", series("loss", 3, 2, NAN))
    write(tmp_path / "events.out.tfevents.2", curve("loss", [2, 3], seconds=5))
    assert told(tfs.read(tmp_path)) == []


def test_validation_that_follows_training_is_not_told_again(tmp_path):
    for run, last in {"a/train": NAN, "a/validation": NAN, "b/train": 1, "b/validation": NAN}.items():
        write(tmp_path / run / "events.out.tfevents.1", series("epoch_loss", 2, last))
    assert tfs.read(tmp_path).findings()["run"].to_pylist() == ["a/train", "b/validation"]


@pytest.mark.slow
def test_two_lines_in_logs_and_in_their_dataset(tfstats, tmp_path):
    logs = tmp_path / "run"
    write(logs / "events.out.tfevents.1", curve("loss", range(1, 101), lambda step: NAN if step > 10 else 1))
    for step, a, b in ((8, 1, 1), (9, 1, 1), (10, 1, NAN), (100, NAN, NAN)):
        save(logs, f"ckpt-{step}", a__kernel=[a, a], b__kernel=[b, 1], b__kernel__Adam=[b, b])
    for db in (tfs.read(logs), tfs.export(logs, tmp_path / "dataset")):
        assert found_and_checked(db) == [
            "loss is NaN from step 11 on; at step 10 it was 1.",
            "ckpt-10 is the first checkpoint with NaNs, in b/kernel (1 of 2 values)."
            " The last sound one before it is ckpt-9.",
        ]
    assert tfstats("check", logs).status == tfstats("check", logs / "events.out.tfevents.1").status == 1
    assert "run (nan): loss is NaN from step 11" in tfstats("summary", logs).out


def test_a_checkpoint_that_overflowed_or_is_damaged_is_not_sound(tmp_path):
    for step, value in enumerate([1, 2, 3, INF, NAN, 5]):
        save(tmp_path, f"c-{step}", w=[value], mask=[-INF])
    write(tmp_path / "c-2.data-00000-of-00001", bytes(8))
    with pytest.warns(tfs.InputWarning):
        (text,) = told(tfs.read(tmp_path))
    assert text.endswith("The last sound one before it is c-1. The later c-5 has none.")


def test_no_layer_is_blamed_once_the_nans_have_spread(tmp_path):
    save(tmp_path, "c-1", **{f"{layer}__kernel": [NAN] for layer in "abcde"}, f__kernel=[1])
    assert told(tfs.read(tmp_path)) == [
        "c-1 has NaNs, in 5 of its 6 weights, those of a, b, c and 2 more, so it cannot tell in which they began."
    ]


def test_two_models_in_one_folder_are_two_series(tmp_path):
    save(tmp_path, "critic-1", w=[1])
    save(tmp_path, "actor-2", w=[1], w__Adam=[NAN])
    save(tmp_path, "actor-3", w=[NAN], w__Adam=[NAN])
    assert told(tfs.read(tmp_path)) == [
        "actor-2 is the first checkpoint with NaNs, in w/Adam (1 of 1 value) but in no weight."
        " There is no sound one before it."
    ]


@pytest.mark.slow
def test_checkpoints_too_large_for_a_summary_are_still_checked_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("tfstats_arrow.views.checkpoints._SUMMARY_BYTES", 1)
    db = tfs.read(save(tmp_path, "c-1", w=[NAN]))
    assert "`tfstats check` verifies them" in str(db.summary())
    assert db.check()["kind"].to_pylist() == ["nan"]
    db.to_html(tmp_path / "report.html")
    assert "c-1 has NaNs, in w" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@needs_shared
def test_keras_files_that_have_the_loss_in_their_names(tmp_path):
    for epoch, loss in enumerate(["8.51", "8.13", "7.79", "nan"], 1):
        recorded = SHARED / f"cases/training/diverged/keras/ep{epoch}.keras"
        write(tmp_path / f"model.{epoch:02}-{loss}.keras", recorded.read_bytes())
    (text,) = told(tfs.read(tmp_path))
    assert text.startswith("model.03-7.79.keras is the first") and text.endswith("is model.02-8.13.keras.")


@pytest.mark.slow
@needs_shared
def test_the_planted_nan_in_every_format(tfstats):
    status, out, _ = tfstats("check", SHARED / "cases/training/diverged", "--format", "json")
    scalar, *stored = (row["message"] for row in json.loads(out) if row["severity"] == "damage")
    assert (status, scalar.partition(";")[0]) == (1, "batch_loss is NaN from step 13 on")
    names = [("ep3.weights.h5", "ep2.weights.h5"), ("ep3.keras", "ep2.keras"), ("ckpt-12", "ckpt-8")]
    for text, (first, sound) in zip(stored, names, strict=True):
        assert text.startswith(first) and "culprit/kernel (1 of 256" in text and text.endswith(f"{sound}.")
