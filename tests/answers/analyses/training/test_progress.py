"""What a log of scalars tells, with planted causes: its speed, and a loss that goes wrong."""

import math
import random
import struct

import pytest
from summaries import logged, simple, tensor, tf2_scalar
from support import rows, write

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses.training import chart


def falling(step):
    return 0.5 + 3 * math.exp(-step / 60)


def log(folder, loss=falling, seconds=lambda step: 1, steps=range(300), began=0, seed=0, more=lambda step: {}):
    """Write a log with 3% of noise in the loss and in the time of each step."""
    noise, records, now = random.Random(seed), [], began
    for step in steps:
        now += seconds(step) * noise.uniform(0.97, 1.03)
        values = {"loss": loss(step) * noise.uniform(0.97, 1.03)} | more(step)
        records.append(logged(step, *(simple(*pair) for pair in values.items()), seconds=now))
    write(folder / f"events.out.tfevents.{began}", *records)
    return folder


def findings(folder):
    db = tfs.read(folder)
    found = db.findings().to_pylist()
    assert all(rows(db, each["query"]) for each in found)
    return {each["reason"]: each["text"] for each in found}


def words(text):
    return " ".join(text.split())


def test_a_healthy_log_has_a_speed_and_no_finding(tmp_path, tfstats):
    log(tmp_path, seconds=lambda step: 9 if step < 3 else 2)
    assert findings(tmp_path) == {}
    assert rows(tfs.read(tmp_path), "SELECT median_step_ns FROM log_speeds") == [(pytest.approx(2e9, rel=0.01),)]
    assert tfstats("summary", tmp_path).out.startswith("Nothing stands out in the log. loss went from 3.")


def test_a_slowdown_is_placed_and_weighed(tmp_path):
    """200 steps of 1 s and 100 of 2 s, so 100 of 400 s are lost."""
    log(tmp_path, seconds=lambda step: 2 if step >= 200 else 1)
    assert findings(tmp_path)["slowdown"].startswith("From step 200 on")
    assert rows(tfs.read(tmp_path), "SELECT useful_share FROM log_speeds") == [(pytest.approx(0.75, abs=0.01),)]


def test_stalls_are_counted_with_their_period_and_the_tag_that_comes_as_often(tmp_path):
    log(
        tmp_path,
        seconds=lambda step: 31 if step % 50 == 25 else 1,
        more=lambda step: {"eval/acc": 0.5} if step % 50 == 25 else {},
    )
    text = findings(tmp_path)["stalls"]
    assert "stalls 6 times, every 50 steps" in text
    assert "It logs eval/acc as often" in text
    assert rows(tfs.read(tmp_path), "SELECT stall_ns FROM log_speeds") == [(pytest.approx(180e9, rel=0.03),)]


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("perf/step_time_seconds", 0.25),
        ("step_time (s)", 0.25),
        ("sec/step", 0.25),
        ("step_time_ms", 250),
        ("StepTimeMs", 250),
        ("step_time_us", 250_000),
        ("global_step/sec", 4),
    ],
)
def test_values_that_were_written_at_once_go_by_the_logged_time_that_has_a_unit(tmp_path, tag, value):
    log(tmp_path, seconds=lambda step: 1e-5, more=lambda step: {tag: value, "steptime": 250})
    assert rows(tfs.read(tmp_path), "SELECT tag, median_step_ns FROM log_speeds") == [(tag, 250_000_000)]


def test_a_long_log_that_took_seconds_to_write_goes_by_its_step_time(tmp_path):
    log(tmp_path, seconds=lambda step: 5e-4, steps=range(3000), more=lambda step: {"step_time_ms": 250})
    assert rows(tfs.read(tmp_path), "SELECT median_step_ns FROM log_speeds") == [(250_000_000,)]


@pytest.mark.parametrize(("seconds", "value"), [(1e-5, 0.25), (1e-5, 250), (0.2, 20)])
def test_a_step_time_without_a_unit_gives_no_speed(tmp_path, tfstats, seconds, value):
    log(tmp_path, seconds=lambda step: seconds, more=lambda step: {"model_s/step_time": value})
    assert rows(tfs.read(tmp_path), "FROM log_speeds") == []
    assert "model_s/step_time names no unit" in words(tfstats("summary", tmp_path).out)
    status, _, err = tfstats("diff", tmp_path, tmp_path)
    assert (status, "unit" in err) == (2, True)


@pytest.mark.parametrize("value", [0.25, 250])
def test_wall_times_that_agree_with_a_step_time_need_no_unit(tmp_path, tfstats, value):
    log(tmp_path, seconds=lambda step: 0.25, more=lambda step: {"step_time": value})
    assert rows(tfs.read(tmp_path), "SELECT median_step_ns FROM log_speeds") == [(pytest.approx(25e7, rel=0.01),)]
    assert "unit" not in tfstats("summary", tmp_path).out.replace(tmp_path.name, "")


@pytest.mark.parametrize(
    ("loss", "reason", "told", "status"),
    [
        (lambda step: falling(step) * (9 if step == 170 else 1), "spike", "at step 170", 0),
        (lambda step: falling(step) * 1.5 ** min(max(step - 150, 0), 40), "divergence", "blows up from step 152", 1),
        (lambda step: falling(step) if step < 220 else 3, "divergence", "diverges from step 220", 0),
    ],
)
def test_a_finite_loss_that_goes_wrong(tmp_path, tfstats, loss, reason, told, status):
    found = findings(log(tmp_path, loss))
    assert list(found) == [reason]
    assert told in found[reason]
    assert tfstats("check", tmp_path).status == status


@pytest.mark.parametrize(
    "planted",
    [
        {"loss": lambda step: 3 * 10.0 ** min(max(step - 8, 0), 6)},
        {"more": lambda step: {"g_loss": 10.0 ** min(max(step - 200, 0), 8)}},
        {"loss": lambda step: falling(step) if step < 250 else -1e9},
    ],
    ids=["early", "another loss", "downwards"],
)
def test_any_blow_up_fails_the_check(tmp_path, tfstats, planted):
    assert tfstats("check", log(tmp_path / "test", **planted)).status == 1
    assert "blows up" in findings(tmp_path)["divergence"]


def test_a_job_that_began_again_is_not_joined_to_the_old_ones_end(tmp_path):
    log(tmp_path)
    assert "divergence" not in findings(log(tmp_path, steps=range(40), began=310))


@pytest.mark.parametrize("steps", [100, 300, 500])
def test_a_second_training_in_one_folder_is_no_restart(tmp_path, tfstats, steps):
    """It comes an hour later, takes twice as long for a step, and does not get as low as the first one's 0.52."""
    log(tmp_path)
    log(tmp_path, lambda step: falling(step) + 1, lambda step: 2, range(steps), began=3900, seed=1)
    db = tfs.read(tmp_path)
    assert findings(tmp_path) == {}
    assert rows(db, "FROM restarts") == []
    assert rows(db, "SELECT median_step_ns, useful_share FROM log_speeds") == [(pytest.approx(2e9, rel=0.01), 1)]
    assert rows(db, "SELECT best_value FROM trials") == [(pytest.approx(falling(steps) + 1, rel=0.05),)]
    assert "begins again from its first step" in words(tfstats("summary", tmp_path).out)
    assert "or of an earlier training" in " ".join(chart.scalars(db._engine, "loss", None).notes)


def test_a_job_that_repeats_the_old_ones_values_and_goes_further_is_a_restart(tmp_path):
    """The old job dies at second 100, after step 99. Step 0 comes again at second 161."""
    log(tmp_path, steps=range(100))
    db = tfs.read(log(tmp_path, began=160))
    assert rows(db, "SELECT count(*) FROM scalars WHERE is_superseded") == [(100,)]
    assert rows(db, "SELECT to_step, lost_ns FROM restarts") == [(0, pytest.approx(160e9, rel=0.01))]


def test_a_restart_is_told_by_the_training_before_it_and_not_by_the_folders_first(tmp_path):
    log(tmp_path, lambda step: falling(step) + 0.1)
    log(tmp_path, steps=range(100), began=400)
    db = tfs.read(log(tmp_path, began=560))
    assert rows(db, "SELECT to_step, lost_ns FROM restarts") == [(0, pytest.approx(160e9, rel=0.01))]


def test_a_restart_after_a_nan_replaces_the_other_tags_too(tmp_path):
    log(tmp_path, lambda step: falling(step) if step < 280 else math.nan, more=lambda step: {"val_acc": step / 300})
    log(tmp_path, began=400, seed=1, more=lambda step: {"val_acc": 0.01 + step / 600})
    assert rows(tfs.read(tmp_path), "SELECT best_value FROM trials") == [(pytest.approx(0.01 + 299 / 600),)]


def test_a_restart_counts_where_the_busiest_tag_does_not_begin_anew(tmp_path):
    for began, steps in ((0, 100), (160, 300)):
        events = [logged(step, simple("speed", 5), seconds=began + 1 + step) for step in range(steps)]
        events += [
            logged(step, simple("loss", falling(step)), seconds=began + 1 + step) for step in range(0, steps, 10)
        ]
        write(tmp_path / f"events.out.tfevents.{began}", *events)
    assert rows(tfs.read(tmp_path), "SELECT to_step, lost_ns FROM restarts") == [(0, 160e9)]


def test_a_validation_is_cut_where_its_training_is(tmp_path, tfstats):
    """The first training overfits, so its validation loss ends where the second one's begins."""
    for began, losses in ((0, [0.6, 0.3, 0.66]), (1000, [0.65, 0.6, 0.5])):
        for part, values in (("train", [1 + began / 1e4, 0.5, 0.2]), ("validation", losses)):
            (tmp_path / part).mkdir(exist_ok=True)
            events = [logged(n, simple("epoch_loss", v), seconds=began + 10 * n + 1) for n, v in enumerate(values)]
            write(tmp_path / part / f"events.out.tfevents.{began}", *events)
    assert rows(tfs.read(tmp_path), "SELECT best_value FROM trials") == [(0.5,)]
    (tmp_path / "validation/events.out.tfevents.1000").unlink()  # as before the second one's first epoch has ended
    assert "only the latest counts" in words(tfstats("diff", tmp_path, tmp_path).out)


def test_one_long_hang(tmp_path):
    assert "before step 150" in findings(log(tmp_path, seconds=lambda step: 900 if step == 150 else 1))["stalls"]


@pytest.mark.parametrize("tag", ["time/steps_per_sec", "items_per_step"])
def test_a_tag_that_only_looks_like_a_step_time(tmp_path, tag):
    log(tmp_path, seconds=lambda step: 0.2, more=lambda step: {tag: 5})
    assert rows(tfs.read(tmp_path), "SELECT median_step_ns FROM log_speeds") == [(pytest.approx(2e8, rel=0.01),)]


def test_a_growing_loss_beside_a_reward_is_no_fault(tmp_path):
    assert findings(log(tmp_path, lambda step: 0.01 * 1.02**step, more=lambda step: {"ep_rew_mean": step})) == {}


@pytest.mark.parametrize(
    ("start", "end", "reward", "is_blown"),
    [
        (3, 3 * 340_000, lambda step: step, True),
        (3, 3 * 1000, lambda step: 0.5, True),  # the agent learns nothing
        (3, 3 * 1000, lambda step: 10 * step if step < 200 else 5, True),  # it loses what it had learnt
        (0.1, 100, lambda step: step / 300, False),  # it learns, and logs the reward of one step
        (0.01, 3400, lambda step: -200, False),  # an error of 58, in a return of -200
        (1e-6, 0.01, lambda step: 0, False),  # it has yet to find a sparse reward
    ],
)
def test_a_reward_excuses_only_the_growth_that_it_explains(tmp_path, start, end, reward, is_blown):
    def loss(step):
        return start * (end / start) ** min(max(step - 200, 0) / 20, 1)

    found = findings(log(tmp_path, loss, more=lambda step: {"reward": 0.001, "episode_return": reward(step) + 0.002}))
    assert list(found) == ["divergence"] * is_blown


@pytest.mark.parametrize(("loss", "status"), [(0, 1), (1, 0)])
def test_a_gradient_that_is_nan_from_the_start_fails_with_a_loss_of_0(tmp_path, tfstats, loss, status):
    log(tmp_path, lambda step: loss, more=lambda step: {"train/grad_norm": math.nan})
    assert tfstats("check", tmp_path).status == status


@pytest.mark.parametrize("other", [{"steps": [0], "began": 400}, {"began": 1}], ids=["stray", "second writer"])
def test_other_values_do_not_hide_a_nan(tmp_path, tfstats, other):
    log(tmp_path, lambda step: math.nan if step >= 100 else 1)
    status, out, _ = tfstats("check", log(tmp_path, **other))
    assert status == 1
    assert "NaN" in out.split("Damage")[0]


def test_a_nan_that_a_restart_replaced_is_a_finding_that_passes_the_check(tmp_path, tfstats):
    log(tmp_path, lambda step: math.nan if step >= 100 else falling(step), steps=range(105))
    log(tmp_path, steps=range(95, 300), began=110)
    assert "went NaN at step 100" in findings(tmp_path)["abandoned_nan"]
    assert tfstats("check", tmp_path).status == 0


def test_tensors_are_kept_when_a_reopened_writer_does_not_name_their_plugin(tmp_path):
    note = tensor("note", None, tfs.messages.DT_STRING, string_val=[b"hello"])
    other = tensor("weights", None, shape=[2], tensor_content=struct.pack("<2f", 1, 2))
    write(tmp_path / "events.out.tfevents.1", logged(0, tf2_scalar("loss", 2)))
    write(tmp_path / "events.out.tfevents.2", logged(1, tf2_scalar("loss", 1, plugin=None), note, other, seconds=1))
    db = tfs.read(tmp_path)
    assert rows(db, "SELECT tag, step, value FROM scalars ORDER BY step") == [("loss", 0, 2), ("loss", 1, 1)]
    assert rows(db, "SELECT tag, text FROM texts") == [("note", "hello")]


@pytest.mark.parametrize(
    ("new", "status", "told"),
    [
        ({}, 0, "no change beyond the noise"),
        ({"loss": lambda step: 2 * falling(step)}, 0, "loss is 1.0"),
        ({"seconds": lambda step: 1.5}, 1, "50% slower"),
        ({"seconds": lambda step: 31 if step % 50 == 25 else 1}, 1, "stalls every 50 steps"),
        ({"loss": lambda step: 1.1**step}, 1, "it has blown up"),
    ],
)
def test_a_diff_of_logs(tmp_path, tfstats, new, status, told):
    result = tfstats("diff", log(tmp_path / "base"), log(tmp_path / "new", seed=1, **new))
    assert (result.status, told in words(result.out)) == (status, True), result


def test_a_diff_fails_on_the_trainers_nan(tmp_path, tfstats):
    base = log(tmp_path / "base", more=lambda step: {"grad_norm": 1})
    broken = {"loss": lambda step: step < 99, "more": lambda step: {"grad_norm": 1 if step < 99 else math.nan}}
    assert tfstats("diff", base, log(tmp_path / "new", **broken)).status == 1


def test_a_diff_times_both_sides_by_one_tag(tmp_path, tfstats):
    batches = [logged(batch, simple("batch_loss", 1), seconds=batch / 10) for batch in range(3000)]
    write(tmp_path / "base/events.out.tfevents.1", *batches)
    assert tfstats("diff", log(tmp_path / "base"), log(tmp_path / "new", seed=1)).status == 0


def test_a_trend_of_logs(tmp_path):
    for night in range(12):
        seconds = 1.5 if night >= 7 else 1
        log(tmp_path / f"n{night:02}", seconds=lambda _, s=seconds: s, steps=range(40), began=night * 86400, seed=night)
    assert [run["run"] for run in tfs.read(tmp_path).trend().to_pylist() if run["verdict"] != "same"] == ["n07"]
