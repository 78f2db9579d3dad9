"""The exit status of a diff, and how often it is wrong. Times are in microseconds."""

import pytest
from support import DATA, SHARED, needs_shared, write
from timed_steps import log_of, run_of

import tfstats_arrow as tfs
from benchmarks.gate import CASES, error_rate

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
def test_require_verdict(tfstats, tmp_path, steps, new_us, status):
    base, new = (write(tmp_path / side, log_of([{"a": us}] * steps)) for side, us in (("base", 100), ("new", new_us)))
    result = tfstats("diff", base, new, "--require-verdict")
    assert result.status == status
    assert ("--require-verdict" in result.err) == (status == 2)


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
        ("False alarms, spiky", 20, 0.02),
        ("Misses of 50% slower, quiet", 10, 0.01),
        ("Misses of 15 times as slow, spiky", 5, 0.05),
    ],
)
def test_the_rates_of_false_alarms_and_misses(case, steps, most):
    assert error_rate(CASES[case], steps, 200) <= most
