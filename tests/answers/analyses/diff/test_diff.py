"""The regressions that a diff finds between two runs. Times are in microseconds."""

import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CPU, DATA, EPOCH_US, event, op, step, write
from timed_steps import in_turn, log_of, run_of
from xspaces import ev, host, read

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses.diff import judging as rank_test

pytestmark = pytest.mark.slow

LOGS = DATA / "logs"


def noisy(seed, times, steps=15):
    noise = random.Random(seed)
    return [{name: round(us * noise.uniform(0.98, 1.02)) for name, us in times.items()} for _ in range(steps)]


def verdicts(base, new, **options):
    """Return a diff's verdicts, without the rows that are the same."""
    return {
        row["name"]: row["verdict"] for row in tfs.diff(base, new, **options).to_pylist() if row["verdict"] != "same"
    }


def by_name(base, new):
    return {row["name"]: row for row in tfs.diff(base, new).to_pylist()}


def test_the_planted_slowdown_is_the_only_node_that_is_worse(tfstats):
    status, out, _ = tfstats("diff", LOGS / "cnn_baseline", LOGS / "cnn_regressed", "--format", "json")
    assert status == 1
    changed = [(row["subject"], row["name"], row["verdict"]) for row in json.loads(out) if row["verdict"] != "same"]
    assert changed == [("step", "step", "worse"), ("step", "all ops", "worse"), ("node", "pool1/MaxPool", "worse")]


def test_two_runs_of_one_program_are_the_same(tfstats, tmp_path):
    status, out, err = tfstats("diff", LOGS / "cnn_baseline", LOGS / "cnn_baseline2")
    assert (status, out.endswith(": no change beyond the noise.\n"), err) == (0, True, "55 same.\n")
    assert verdicts(tfs.export(LOGS / "cnn_baseline2", tmp_path / "out"), LOGS / "cnn_baseline") == {}


def test_a_worked_example_and_its_screen(tfstats, tmp_path):
    base = write(tmp_path / "base", log_of([{"a": 1000, "b": 1000, "tiny": 2}] * 10))
    new = write(tmp_path / "new", log_of([{"a": 1500, "b": 600, "tiny": 8}] * 10))
    found = by_name(base, new)
    assert {name: row["verdict"] for name, row in found.items()} == {
        "a": "worse", "all ops": "worse", "step": "worse", "b": "better", "tiny": "same"
    }  # fmt: skip
    assert list(found)[:2] == ["step", "a"], "the verdict is first, and then the largest regression"
    assert [found["a"][key] for key in ("base", "new", "delta", "relative_delta")] == [1e6, 1.5e6, 5e5, 0.5]
    assert found["a"]["p_value"] == pytest.approx(2 / 48620), "2 of the ways to choose 9 from 18"
    screen = " ".join(tfstats("diff", base, new).out.split())
    assert screen.startswith("A step takes 2.11 ms, against 2.00 ms in the baseline: 5% slower.")
    assert "a takes 500 us more, and b 400 us less" in screen
    assert screen.count("%") == 1, "parts that move both ways get no shares"
    assert "worse a 1.00 ms 1.50 ms +500 us better b 1.00 ms 600 us -400 us" in screen
    assert verdicts(base, new, min_effect=0.001)["tiny"] == "worse"
    assert tfstats("diff", base, new, "--min-change", "0.6").status == 0
    assert tfstats("diff", base, new, "--alpha", "1e-6").status == 2


def test_a_slowdown_spread_thinly_shows_in_the_totals():
    base, new = (run_of(noisy(us, {f"n{n}": us for n in range(50)})) for us in (1000, 1060))
    assert verdicts(base, new) == {"step": "worse", "all ops": "worse"}


def test_the_warm_up_is_left_out():
    base, new = run_of([{"a": 100}] * 20), run_of([{"a": 900, "compile": 5000}] * 2 + [{"a": 100}] * 18)
    assert verdicts(base, new) == {"step": "worse", "all ops": "worse", "compile": "added"}
    assert verdicts(base, new, warmup=2) == {}


def test_too_few_steps_are_not_judged(tfstats, tmp_path):
    base, new = (write(tmp_path / str(us), log_of([{"a": us}] * 3)) for us in (100, 900))
    assert verdicts(base, new) == {"a": "unknown", "step": "unknown", "all ops": "unknown"}
    status, _, err = tfstats("diff", base, new)
    assert status == 2
    assert "too few steps: 2 and 2 after the warm-up, and each side needs 5" in err


def test_nodes_added_removed_moved_reshaped_and_replaced():
    def shaped(name, size):
        return op(name, "Neg", output=[{"tensor_description": {"dtype": 1, "shape": {"dim": [{"size": size}]}}}])

    base = step(
        (CPU, [op("gone", "Add"), op("moves", "Add"), op("fused", "Relu"), shaped("grows", 8), shaped("varies", 3)])
    )
    kept = [op("fresh", "Add"), op("fused", "_FusedMatMul"), shaped("grows", 16)]
    new = [step((CPU, [*kept, shaped("varies", size)]), (CPU[:-1] + "1", [op("moves", "Add")])) for size in (2, 3, 4)]
    found = {row["name"]: row for row in tfs.diff(base, run_of(new), min_effect=1).to_pylist()}
    assert {
        name: (r["verdict"], r["moved"], r["reshaped"], r["detail"])
        for name, r in found.items()
        if r["subject"] == "node"
    } == {
        "gone": ("removed", False, False, "Add"),
        "fresh": ("added", False, False, "Add"),
        "moves": ("changed", True, False, "CPU:0 to CPU:1"),
        "grows": ("changed", False, True, "output 0 [8] to [16]"),
        "fused": ("changed", False, False, "Relu to _FusedMatMul"),
        "varies": ("same", False, False, None),
    }


def allocating(mebibytes, steps):
    records = [{"alloc_micros": EPOCH_US, "alloc_bytes": mebibytes << 20}]
    memory = [{"allocator_name": "cpu", "total_bytes": mebibytes << 20, "allocation_records": records}]
    return run_of([step((CPU, [op("a", "Fill", memory=memory)]))] * steps)


@pytest.mark.parametrize(
    ("mebibytes", "steps", "verdict"),
    [
        (110, 10, "worse"),
        (90, 10, "better"),
        (101, 10, "same"),
        (110, 1, "unknown"),
        (200, 1, "worse"),
        (50, 1, "better"),
    ],
)
def test_peak_memory(mebibytes, steps, verdict):
    row = by_name(allocating(100, steps), allocating(mebibytes, steps))["CPU:0 cpu"]
    assert (row["subject"], row["base"], row["new"], row["verdict"]) == ("memory", 100 << 20, mebibytes << 20, verdict)


def test_memory_that_one_side_did_not_record_is_unknown():
    row = by_name(allocating(100, 1), run_of([{"a": 1}]))["CPU:0 cpu"]
    assert (row["new"], row["verdict"]) == (None, "unknown")
    assert "FULL_TRACE" in row["detail"]


def test_runs_of_the_same_name_are_paired(tmp_path):
    for path, us in (("base/x", 100), ("base/y", 900), ("base/z", 5), ("new/x", 900), ("new/y", 100)):
        write(tmp_path / path / "log", log_of([{"a": us}] * 10))
    found = [(r["run"], r["name"], r["verdict"]) for r in tfs.diff(tmp_path / "base", tmp_path / "new").to_pylist()]
    assert [row for row in found if row[1] == "a" or row[0] == "z"] == [
        ("x", "a", "worse"),
        ("z", "step", "removed"),
        ("y", "a", "better"),
    ]


def test_training_and_evaluation_are_compared_apart():
    def log(**series):
        steps = [(tag, us + n) for n in range(10) for tag, us in series.items()]
        traces = [tfs.messages.RunMetadata(step_stats=in_turn(n, {"a": us})) for n, (_, us) in enumerate(steps)]
        return b"".join(
            event(step=n, tagged_run_metadata={"tag": f"{steps[n][0]}{n}", "run_metadata": trace.SerializeToString()})
            for n, trace in enumerate(traces)
        )

    def changed(base, new):
        found = tfs.diff(base, new).to_pylist()
        return {(r["series"], r["name"], r["verdict"], r["delta"]) for r in found if r["verdict"] != "same"}

    slower = {("train", name, "worse", 500_000) for name in ("a", "step", "all ops")}
    assert changed(log(train=1000, eval=100), log(train=1500, eval=100)) == slower
    assert changed(log(train=1000, eval=100), log(train=1000)) == {("eval", "step", "removed", None)}
    assert changed(log(old=1000, eval=100), log(train=1500, eval=100)) == slower, "a renamed series is compared"
    assert (
        tfs.diff(log(train=1000), log(train=1000, eval=100))["doubt"]
        .drop_null()[0]
        .as_py()
        .startswith("the baseline has no")
    )
    assert changed(log(old=1000), log(new=1500)) == {(None, *row[1:]) for row in slower}


def test_profiles_from_two_machines():
    def profile(us, machine):
        events = [
            e for n in range(10) for e in (ev("train", 1000 * n, 900, step_num=n, _r=1), ev("a:Add", 1000 * n, us))
        ]
        return read(host(main=[*events, ev("outside:Add", 20_000, us)]), hostnames=[machine])

    found = by_name(profile(100, "one"), profile(200, "other"))
    assert {name: row["verdict"] for name, row in found.items()} == {
        "a": "changed", "the host": "changed", "all ops": "same", "step": "same"
    }, "the step is as long as before"  # fmt: skip
    assert not found["a"]["moved"]
    row = by_name(profile(100, "one"), read(host(main=[ev("a:Add", 0, 1)])))["step"]
    assert row["verdict"] == "unknown"
    assert "step_num" in row["detail"]


def test_many_checkpoints_beside_the_traces_do_not_stop_it():
    side = tfs.read([in_turn(0, {"a": 1}), DATA / "checkpoints/training"])
    assert by_name(side, side)["all tensors"]["verdict"] == "unknown"


@pytest.mark.parametrize(
    "option", [("--warmup", "-1"), ("--alpha", "0"), ("--min-effect", "nan"), ("--min-change", "-1")]
)
def test_a_threshold_out_of_range_is_refused(tfstats, tmp_path, option):
    log = write(tmp_path / "log", log_of([{"a": 1}]))
    status, _, err = tfstats("diff", log, log, *option)
    assert status == 2
    assert f"{option[0][2:].replace('-', '_')} must" in err


@given(st.permutations(range(9)), st.integers(1, 8))
def test_the_rank_test_counts_the_splits_that_are_as_extreme(values, n):
    def distance(chosen):
        return abs(sum(chosen) - 4 * n)

    splits = [distance(chosen) >= distance(values[:n]) for chosen in itertools.combinations(range(9), n)]
    assert rank_test.p_value(values[:n], values[n:]) == pytest.approx(sum(splits) / len(splits))


def test_the_rank_test_on_long_samples_with_ties():
    scipy = 0.00039515768  # scipy.stats.mannwhitneyu
    assert rank_test.p_value([n % 10 for n in range(60)], [n % 10 + 2 for n in range(70)]) == pytest.approx(
        scipy, rel=1e-6
    )
    assert rank_test.p_value([5] * 60, [5] * 60) == 1
