"""A sweep's trials, in the layout of each writer, with planted winners."""

import itertools
import json
import math

import pytest
from summaries import curve, hparams, logged, tensor
from support import rows, write

import tfstats_arrow as tfs

FILE = "events.out.tfevents.1"


def values(tag, *numbers):
    return curve(tag, range(1, len(numbers) + 1), lambda step: numbers[step - 1])


def trials(folder, view="trials"):
    return rows(tfs.read(folder), f"SELECT run, tag, best_value, best_step FROM {view} ORDER BY rank")


def test_keras_is_judged_by_its_validation_folder(tmp_path):
    for trial, train, held_out in (("a", (9, 1, 0.5), (9, 4, 6)), ("b", (9, 5, 4), (9, 5, 3))):
        write(tmp_path / trial / FILE, hparams(name=trial))
        write(tmp_path / trial / "train" / FILE, values("epoch_loss", *train))
        write(tmp_path / trial / "validation" / FILE, values("epoch_loss", *held_out))
    assert trials(tmp_path) == [("b", "epoch_loss", 3, 3), ("a", "epoch_loss", 4, 2)]
    assert rows(tfs.read(tmp_path), "SELECT hparams['name'] FROM trials ORDER BY rank") == [("b",), ("a",)]


def test_the_executions_of_a_tuners_trial_are_averaged(tmp_path):
    for folder, loss in (("0/execution0", 1), ("0/execution1", 7), ("1/execution0", 3)):
        write(tmp_path / folder / "validation" / FILE, values("epoch_loss", 9, loss))
    assert trials(tmp_path) == [("1", "epoch_loss", 3, 2), ("0", "epoch_loss", 4, 2)]


def test_the_folders_of_add_scalars_belong_to_their_trial(tmp_path):
    for trial, best in (("a", 2), ("b", 1)):
        write(tmp_path / trial / "loss_train" / FILE, values("loss", 9, 1 / best))
        write(tmp_path / trial / "loss_val" / FILE, values("loss", 9, best))
    assert trials(tmp_path) == [("b", "loss", 1, 2), ("a", "loss", 2, 2)]


def test_a_reward_comes_before_a_loss_and_the_user_can_name_another(tmp_path):
    logs = tmp_path / "logs"
    write(logs / "a" / FILE, values("rollout/ep_rew_mean", 1, 8, 5), values("train/loss", 1, 2, 3))
    write(logs / "b" / FILE, values("rollout/ep_rew_mean", 1, 2, 6), values("train/loss", 1, 0.5, 4))
    assert trials(logs) == [("a", "rollout/ep_rew_mean", 8, 2), ("b", "rollout/ep_rew_mean", 6, 3)]
    assert trials(logs, "trials_by('train/loss', higher_is_better := true)")[0] == ("b", "train/loss", 4, 3)
    db = tfs.export(logs, tmp_path / "dataset", labels={"measure": "train/loss"})
    assert rows(db, "SELECT rank, best_value FROM trials WHERE run = 'a'") == [(2, 1)]


@pytest.mark.parametrize(
    ("wanted", "other"),
    [("val_loss_epoch", "val_loss_step"), ("eval/loss", "eval/rewards/chosen"), ("val_top1_err", "train_loss")],
)
def test_the_choice_of_a_measure(tmp_path, wanted, other):
    for trial in "ab":
        write(tmp_path / trial / FILE, values(wanted, 2, 1), values(other, 2, 1))
    assert {tag for _, tag, _, _ in trials(tmp_path)} == {wanted}


def test_a_trial_that_went_nan_does_not_win_by_it(tmp_path):
    write(tmp_path / "zero" / FILE, values("loss", 9, 0), values("grad_norm", 1, math.nan))
    write(tmp_path / "half/execution0" / FILE, values("loss", 9, 1))
    write(tmp_path / "half/execution1" / FILE, values("loss", math.nan, math.nan))
    write(tmp_path / "sound" / FILE, values("loss", 9, 5))
    assert trials(tmp_path) == [("sound", "loss", 5, 2), ("zero", "loss", 9, 1), ("half", "loss", None, None)]


def test_placeholders_are_no_results(tmp_path):
    write(
        tmp_path / "a" / FILE, curve("hp_metric", [0], lambda _: -1), curve("val_loss", [0, 1], lambda step: 5 * step)
    )
    write(tmp_path / "b" / FILE, curve("hp_metric", [0], lambda _: -1), values("val_loss", 4))
    assert trials(tmp_path) == [("b", "val_loss", 4, 1), ("a", "val_loss", 5, 1)]


def test_the_trainers_arguments_are_hyperparameters(tmp_path):
    text = json.dumps({"learning_rate": 5e-05, "optim": "adamw", "fp16": True}).encode()
    arguments = tensor("args/text_summary", "text", tfs.messages.DT_STRING, [1], string_val=[text])
    write(tmp_path / FILE, logged(0, arguments), values("train/loss", 2, 1))
    ((found,),) = rows(tfs.read(tmp_path), "SELECT hparams FROM runs")
    assert (float(found["learning_rate"]), found["optim"], found["fp16"]) == (5e-05, "adamw", "true")


@pytest.fixture
def grid(tmp_path):
    """The loss depends on `lr`, and not on `seed`. `width` goes with `depth`."""
    for number, (lr, depth, seed) in enumerate(itertools.product((0.1, 0.01), (2, 4), range(3))):
        loss = (1 if lr == 0.01 else 5) + (number * 7 % 5) / 16
        settings = hparams(lr=lr, depth=depth, width=64 * depth, seed=seed)
        write(tmp_path / f"t{number}" / FILE, settings, values("val_loss", 9, loss))
    return tmp_path


def test_the_summary_names_the_winner_and_what_each_hyperparameter_did(grid, tfstats):
    out = " ".join(tfstats("summary", grid).out.split())
    assert out.startswith("The best of 12 trials is t10 ")
    assert "lr: a median of 1.125 with 0.01, against 5.094 with 0.1." in out
    assert "depth, width were changed together, and cannot be told apart" in out
    assert "No effect beyond chance shows for seed." in out


def test_the_plot_has_the_best_trials(grid):
    (drawn,) = tfs.plot.trials(tfs.read(grid), limit=1).to_dict()["datasets"].values()
    assert {(row["label"][:3], row["value"]) for row in drawn} == {("t10", 1)}
