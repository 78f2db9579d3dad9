"""The hyperparameters that apply to a run, and where they are mentioned."""

import shutil

import pytest
from histories import write_history
from summaries import curve, hparams
from support import rows, trace_event, write

import tfstats_arrow as tfs

pytest.importorskip("tensorboard")
TRAINING, FINAL = curve("loss", range(3)), curve("final_loss", [0])


def logs(folder, contents):
    for run, data in contents.items():
        write(folder / run / "events.out.tfevents.1", data)
    return folder


def lr_of(db):
    return {run: found["lr"] for run, found in applying(db).items()}


def applying(db):
    return {run: found for run, found in rows(db, "SELECT run, hparams FROM runs") if found}


@pytest.mark.slow
def test_keras_has_them_above_and_pytorch_below(tmp_path):
    keras = {"k": hparams(lr=1), "k/train": TRAINING, "k/validation": TRAINING}
    logs(tmp_path, {".": FINAL, **keras, "p": TRAINING, "p/1700.5": hparams(lr=2) + FINAL, "none": TRAINING})
    found = lr_of(tfs.read(tmp_path, only=["k*", "p*", "none"]))
    assert found == dict.fromkeys(keras, "1") | dict.fromkeys(["p", "p/1700.5"], "2")
    assert lr_of(tfs.read(tmp_path)) == found  # the sweep's own folder has none
    assert lr_of(tfs.read(tmp_path / "k")) == dict.fromkeys(["k", "train", "validation"], "1")
    assert lr_of(tfs.read(tmp_path / "p")) == dict.fromkeys(["p", "1700.5"], "2")


def test_a_runs_own_win_and_of_those_the_latest(tmp_path):
    logs(tmp_path, {"a": hparams(lr=1, decay=5), "a/tuned": hparams(9, lr=3) + hparams(1, lr=2, units=8)})
    assert applying(tfs.read(tmp_path))["a/tuned"] == {"lr": "3", "units": "8"}


def test_what_cannot_be_told_is_left_out(tmp_path):
    trials = {"a": TRAINING, "a/1": hparams(lr=1, units=8), "a/2": hparams(lr=2, units=8)}
    found = applying(tfs.read(logs(tmp_path, trials | {"b": TRAINING, "b/tuned": hparams(lr=3) + TRAINING})))
    assert (found["a"], "b" in found) == ({"units": "8"}, False)


def test_one_run_of_a_dataset_still_has_them(tmp_path):
    db = tfs.export(logs(tmp_path / "logs", {"a": hparams(lr=1), "a/train": trace_event(0)}), tmp_path / "dataset")
    assert rows(db, "SELECT hparams FROM runs WHERE run = 'a/train'") == [({"lr": "1"},)]


@pytest.mark.slow
@pytest.mark.parametrize(("only", "lr"), [("k/train", "1"), ("p", "2"), ("t/eval", "3")])
def test_a_run_that_is_picked_alone_still_has_them(tmp_path, only, lr):
    runs = {"k": hparams(lr=1), "k/train": TRAINING, "p": TRAINING, "p/1700.5": hparams(lr=2) + FINAL}
    folder = logs(tmp_path / "logs", runs | {"t": hparams(lr=3) + TRAINING, "t/eval": TRAINING})
    tfs.export(folder, tmp_path / "all")
    for place in (folder, tmp_path / "all"):
        assert rows(tfs.read(place, only=only), "SELECT run, hparams FROM runs") == [(only, {"lr": lr})]
    assert lr_of(tfs.read(folder / "k", only="train")) == {"train": "1"}
    if only != "t/eval":  # a run that trained is not exported unasked
        assert lr_of(tfs.export(folder, tmp_path / "some", only=only))[only] == lr


def test_a_folder_that_is_used_again_gives_each_training_its_own(tmp_path):
    for lr in (1, 2):
        trial = {"k": hparams(lr, lr=lr), "k/train": curve("loss", range(3), seconds=lr)}
        trial |= {"p": curve("loss", range(3), seconds=lr), f"p/170{lr}": hparams(lr, lr=lr) + FINAL}
        shutil.rmtree(tmp_path / "logs", ignore_errors=True)
        for run, data in trial.items():
            write(tmp_path / "logs" / run / f"events.out.tfevents.{lr}", data)
        db = tfs.export(tmp_path / "logs", tmp_path / "dataset")
    assert lr_of(db) == dict.fromkeys(["k", "k/train", "p", "p/1701"], "1") | dict.fromkeys(
        ["k~2", "k/train~2", "p~2", "p/1702"], "2"
    )


@pytest.mark.slow
def test_a_diff_mentions_those_that_differ_and_does_not_fail_for_them(tfstats, tmp_path):
    steps = b"".join(map(trace_event, range(8)))
    base = logs(tmp_path / "base", {".": hparams(lr=0.1, units=8, seed=1), "train": steps})
    new = logs(tmp_path / "new", {".": hparams(lr=0.1, units=16), "train": steps})
    found = [(row["name"], row["detail"]) for row in tfs.diff(base, new).to_pylist() if row["subject"] == "hparam"]
    assert found == [("seed", "1 to (not logged)"), ("units", "8 to 16")]
    status, out, err = tfstats("diff", base, new)
    assert (status, "units from 8 to 16." in out + err) == (0, True)
    assert "hparam" not in tfs.diff(base, new / "train")["subject"].to_pylist()


def test_a_trend_mentions_the_one_that_changed_with_the_step_time(tfstats, tmp_path):
    write_history(tmp_path, 12, lambda night: {"dense": 5000} if night >= 6 else {})
    logs(tmp_path, {f"n{night}": hparams(lr=0.1, units=16 if night >= 6 else 8) for night in range(12)})
    out = " ".join(tfstats("trend", tmp_path).out.split())
    assert "The run to compare it with is n5 (units went from 8 to 16)." in out
    assert "lr" not in out
