"""The exit status of a diff, and how often it is wrong. Times are in microseconds."""

import random

import pytest
from support import DATA, SHARED, needs_shared, op, step, write
from timed_steps import log_of, run_of, task
from xspaces import ev, host, space

import tfstats_arrow as tfs
from benchmarks.gate import CASES, rates

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("base", "new", "verdict"),
    [
        ([100, 110, 120], [250, 900, 300], "worse"),
        ([250, 900, 300], [100, 110, 120], "better"),
        ([100, 110, 120], [190, 200, 210], "unknown"),  # not twice the slowest
        ([10, 110, 120], [250, 260, 270], "unknown"),  # not far beyond the spread
        ([100, 110], [1500, 1600], "worse"),
        ([100, 110], [900, 950], "unknown"),
        ([100], [90_000], "unknown"),
    ],
)
def test_a_change_far_beyond_the_spread_is_judged_from_few_steps(base, new, verdict):
    changes = tfs.diff(*(run_of([{"a": us} for us in side]) for side in (base, new)), warmup=0)
    assert changes["verdict"].to_pylist() == [verdict] * 3


def test_few_steps_do_not_judge_a_node_while_the_whole_is_steady():
    changes = tfs.diff(run_of([{"a": 10, "b": 1000}] * 4), run_of([{"a": 90, "b": 1000}] * 4))
    assert "worse" not in changes["verdict"].to_pylist()


@pytest.mark.parametrize(("steps", "new_us", "status"), [(3, 100, 2), (3, 150, 2), (5, 1500, 1), (7, 100, 0)])
def test_what_was_not_judged_fails_unless_that_is_allowed(tfstats, tmp_path, steps, new_us, status):
    base, new = (write(tmp_path / side, log_of([{"a": us}] * steps)) for side, us in (("base", 100), ("new", new_us)))
    result = tfstats("diff", base, new)
    assert result.status == tfstats("diff", base, new, "--require-verdict").status == status
    assert ("--no-require-verdict" in result.err) == (status == 2)
    assert tfstats("diff", base, new, "--no-require-verdict").status == status % 2


def test_a_run_that_the_new_side_lacks_is_not_judged(tfstats, tmp_path):
    for path in ("base/x", "base/y", "new/x"):
        write(tmp_path / path / "log", log_of([{"a": 100}] * 10))
    status, _, err = tfstats("diff", tmp_path / "base", tmp_path / "new")
    assert (status, "no timings of the run y" in err) == (2, True)
    assert tfstats("diff", tmp_path / "base", tmp_path / "new", "--only", "x").status == 0
    assert tfstats("diff", tmp_path / "new", tmp_path / "base").status == 0


def test_work_that_was_not_counted_cannot_pass_as_a_gate(tfstats, tmp_path):
    log = write(tmp_path / "log", log_of([{"a": 100}] * 10))
    assert [tfstats("diff", log, log, *option).status for option in ([], ["--max-work-growth", "0.1"])] == [0, 2]


def verdict_of(base, new):
    """Return the verdict on the step, from each side's steps."""
    return next(row["verdict"] for row in tfs.diff(run_of(base), run_of(new)).to_pylist() if row["name"] == "step")


def test_a_stall_that_recurs_is_worse_and_a_lone_one_is_not_judged():
    steady = [{"a": 1000}] * 21
    assert verdict_of(steady, [{"a": 30_000 if n % 5 == 4 else 1000} for n in range(21)]) == "worse"
    assert verdict_of(steady, [{"a": 30_000 if n == 9 else 1000} for n in range(21)]) == "unknown"
    assert verdict_of(steady, [{"a": 3000 if n == 9 else 1000} for n in range(21)]) == "same"


@pytest.mark.parametrize(
    ("base", "new", "verdict"),
    [
        ([1000] * 4 + [10_000], [1000] * 4 + [14_000], "worse"),  # every fifth step, by 40%
        ([500, 2000], [700, 2800], "worse"),
        ([1000] * 99 + [30_000], [1000] * 99 + [200_000], "unknown"),  # once, but that doubles the mean
    ],
)
def test_steps_that_come_in_a_cycle_are_compared_by_whole_cycles(base, new, verdict):
    steps = [[{"a": side[n % len(side)] + n % 3} for n in range(101)] for side in (base, new)]
    assert verdict_of(*steps) == verdict


def test_a_change_in_some_steps_shows_in_the_mean_of_many():
    dice = random.Random(0)
    assert (
        verdict_of([{"a": 1000}] * 200, [{"a": 1900 if dice.random() < 0.4 else 1000} for _ in range(200)]) == "worse"
    )


def test_steps_too_uneven_for_the_test_do_not_hide_a_large_slowdown():
    times = [1000, 1000, 3000, 1010, 1020, 3100, 1030, 1040, 3200, 1050]
    assert verdict_of([{"a": us} for us in times], [{"a": us * 3 // 2} for us in times]) == "unknown"


def test_a_baseline_without_timings_does_not_pass_on_its_checkpoint():
    weights = DATA / "checkpoints/keras3"
    changes = tfs.diff(weights, [weights, log_of([{"a": 1}] * 10)])
    assert changes["doubt"].drop_null().to_pylist() == ["the baseline has no timings"]


def test_one_slow_host_makes_the_step_slow(tmp_path):
    for side, times in (("base", [1000] * 4), ("new", [1000, 1000, 1800, 1000])):
        for number, us in enumerate(times):
            events = [
                e for n in range(12) for e in (ev("train", n * us, us, step_num=n, _r=1), ev("a:Add", n * us, us))
            ]
            profile = space(host(main=events), hostnames=[f"host{number}"])
            write(tmp_path / side / f"host{number}.xplane.pb", profile.SerializeToString())
    first = tfs.diff(tmp_path / "base", tmp_path / "new").to_pylist()[0]
    assert [first[key] for key in ("name", "verdict", "base", "new")] == ["step", "worse", 1e6, 1.8e6]


def test_a_stall_in_the_baseline_does_not_hide_slower_steps():
    assert verdict_of([{"a": 30_000 if n == 9 else 1000} for n in range(21)], [{"a": 1500}] * 21) == "unknown"


def test_a_step_that_got_faster_passes_though_a_part_got_slower():
    changes = tfs.diff(run_of([{"a": 10, "b": 2000}] * 12), run_of([{"a": 440, "b": 1000}] * 12)).to_pylist()
    assert {row["name"]: row["verdict"] for row in changes} == {
        "step": "better", "all ops": "better", "a": "changed", "b": "better"
    }  # fmt: skip


def test_a_cluster_is_as_slow_as_its_slowest_task():
    def steps(us):
        times = [(task(0), 1000), (task(1), 1000), (task(2), us)]
        return run_of([step(*((name, [op("m", "MatMul", 10**7 * n, us)]) for name, us in times)) for n in range(10)])

    first = tfs.diff(steps(1000), steps(1400)).to_pylist()[0]
    assert [first[key] for key in ("name", "verdict", "base", "new")] == ["step", "worse", 1e6, 1.4e6]


def test_require_verdict_passes_two_checkpoints(tfstats):
    assert tfstats("diff", DATA / "checkpoints/keras3", DATA / "checkpoints/keras3", "--require-verdict").status == 0


@needs_shared
def test_a_keras_model_that_became_15_times_slower_in_five_steps(tfstats):
    base, wider = (SHARED / "cases/gate" / name for name in ("base", "wider"))
    assert tfstats("diff", base, wider).status == 1
    assert tfstats("diff", wider, base, "--require-verdict").status == 0


@pytest.mark.parametrize(
    ("case", "steps", "most"),
    [
        ("False alarms, quiet", 5, 0),
        ("False alarms, quiet", 20, 0.02),
        ("False alarms, spiky", 4, 0.02),
        ("False alarms, spiky", 20, 0.03),
        ("False alarms, shifting", 50, 0.07),
        ("Misses of 10% more work, quiet", 50, 0),
        ("Misses of a 4% node that doubles, quiet", 10, 0),
        ("Misses of saves that add 20%, spiky", 20, 0.02),
        ("Misses of 50% slower, quiet", 10, 0.01),
        ("Misses of 15 times as slow, spiky", 5, 0.05),
    ],
)
def test_the_rates_of_false_alarms_and_misses(case, steps, most):
    wrong, unjudged = rates(CASES[case], steps, 200)
    has_too_few_steps = steps <= 5 and case.startswith("False")
    assert wrong + (0 if has_too_few_steps else unjudged) <= most


def test_a_slowdown_by_a_fifth_never_passes_and_an_ordinary_machine_mostly_does():
    assert rates(CASES["Misses of 20% slower, quiet, with shapes"], 20, 200).wrong == 0
    assert sum(rates(CASES["False alarms, shifting, with shapes"], 20, 200)) <= 0.07
