"""A diff's explanation of a whole change: shares, causes, work and the machine. Times are in microseconds."""

import re
from itertools import accumulate
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from summaries import curve
from support import CPU, DATA, op, rows, step, write
from timed_steps import log_of, run_of
from xspaces import ev, host, read

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow
LOGS = DATA / "logs"


def by_name(base, new, **options):
    return {row["name"]: row for row in tfs.diff(base, new, **options).to_pylist()}


def shares(found, subject="node"):
    return {name: row["explained_share"] for name, row in found.items() if row["subject"] == subject}


def test_each_node_has_its_share_and_the_rest_is_told():
    rest = {f"n{n}": 1000 for n in range(20)}
    base = run_of([{"a": 1000, "gone": 100, **rest}] * 12)
    new = run_of([{"a": 1600, "fresh": 300, **dict.fromkeys(rest, 1010)}] * 12)
    found = by_name(base, new)
    assert shares(found) == pytest.approx({"a": 0.6, "fresh": 0.3, "gone": -0.1, **dict.fromkeys(rest, 0.01)})
    said = "On average, a takes 600 us more, fresh 300 us more, and all the rest 100 us more."
    assert found["step"]["explanation"] == said


def test_the_planted_op_has_its_attribute_and_only_part_of_its_regression():
    sides = [tfs.read(LOGS / name) for name in ("cnn_baseline", "cnn_regressed")]
    # Nothing runs beside that node, so its own time is its part of the wall clock.
    query = """SELECT (SELECT avg(dur_ns) FROM steps WHERE step > 0), avg(dur_ns) FROM ops
               WHERE step > 0 AND name = 'pool1/MaxPool'"""
    ((all_before, own_before),), ((all_after, own_after),) = (rows(side, query) for side in sides)
    found = by_name(*sides)
    assert (found["step"]["base"], found["step"]["new"]) == pytest.approx((all_before, all_after))
    share = (own_after - own_before) / (all_after - all_before)
    assert found["pool1/MaxPool"]["explained_share"] == pytest.approx(share, rel=0.001)
    assert found["pool1/MaxPool"]["detail"] == "ksize [1, 2, 2, 1] to [1, 13, 13, 1]"
    assert found["FLOPs"]["verdict"] == "same"


NAMES = ["a/MatMul", "gradients/a/MatMul_grad/MatMul", "b/Relu", "top"]
STEPS = st.lists(st.dictionaries(st.sampled_from(NAMES), st.integers(1, 1000), min_size=1), min_size=1, max_size=4)


@settings(max_examples=10, deadline=None)
@given(STEPS, STEPS, st.sampled_from(["node", "op", "layer"]))
def test_shares_add_up(base, new, by):
    def moved(names):
        before, after = (mean(sum(times.get(name, 0) for name in names) for times in side) for side in (base, new))
        return after - before

    found = shares(by_name(run_of(base), run_of(new), warmup=0, by=by), by)
    if moved(NAMES) == 0:
        assert set(found.values()) == {None}
        return
    assert sum(found.values()) == pytest.approx(1)
    part, names = {"node": ("top", ["top"]), "op": ("MatMul", NAMES), "layer": ("a", NAMES[:2])}[by]
    assert found.get(part, 0) == pytest.approx(moved(names) / moved(NAMES))


def test_renamed_nodes_compare_by_layer_and_by_op():
    def run(*ran):
        starts = accumulate((us for _, _, us in ran), initial=0)
        return run_of(
            [step((CPU, [op(name, kind, at, us) for at, (name, kind, us) in zip(starts, ran, strict=False)]))] * 10
        )

    base = run(
        ("fc/MatMul", "MatMul", 100), ("gradients/fc/MatMul_grad/MatMul", "MatMul", 200), ("out/Relu", "Relu", 50)
    )
    new = run(("fc/dot", "MatMul", 100), ("gradient_tape/fc/dot_1", "MatMul", 500), ("out/max", "Relu", 50))
    assert "try --by layer or --by op" in by_name(base, new)["step"]["explanation"]
    for by, slower, same in (("layer", "fc", "out"), ("op", "MatMul", "Relu")):
        changes = tfs.diff(base, new, by=by)
        found = {row["name"]: (row["verdict"], row["delta"]) for row in changes.to_pylist() if row["subject"] == by}
        assert found == {slower: ("worse", 300_000), same: ("same", 0)}
        assert tfs.plot.diff(changes).to_dict()["title"]["text"].startswith(f"Change in time, by {by}")
    with pytest.raises(tfs.Error, match="by must be 'line', 'node', 'op' or 'layer', not 'scope'"):
        tfs.diff(base, new, by="scope")


def test_layers_of_profiles_that_mark_no_steps_and_differ_in_length():
    def profile(rounds, us):
        ran = [("fc/a:Add", 0, us), ("fc/b:Add", 500, 10), ("fc/b:Add", 600, 10), ("out/c:Add", 700, 40)]
        return read(host(main=[ev(name, 1000 * n + at, dur) for n in range(rounds) for name, at, dur in ran]))

    found = by_name(profile(10, 100), profile(15, 150), by="layer")
    assert [found["fc"][key] for key in ("verdict", "base", "new", "explained_share")] == ["worse", 120e3, 170e3, 1]
    assert found["out"]["verdict"] == "same"
    assert shares(by_name(profile(10, 100), profile(15, 150))) == {"fc/a": 1, "fc/b": 0, "out/c": 0}


def profile(*, work=100, waiting=10, between=10):
    """Return a profile in which each step waits for input and then works."""
    events, length = [], waiting + work
    for number in range(10):
        at = number * (length + between)
        events += [
            ev("train", at, length, step_num=number, _r=1),
            ev("next:IteratorGetNext", at, waiting),
            ev("a:Add", at + waiting, work),
        ]
    return read(host(main=events))


def test_the_change_by_cause():
    found = by_name(profile(), profile(work=150, waiting=160))
    assert shares(found, "cause") == pytest.approx({"input": 0.75, "compute": 0.25, "host": 0})
    assert [found["input"][key] for key in ("verdict", "base", "new")] == ["changed", 10e3, 160e3]
    assert found["step"]["explanation"].endswith("By cause: waiting for input +150 us, computing +50.0 us.")


def test_time_lost_between_the_steps_is_a_regression():
    found = by_name(profile(), profile(between=500))
    assert {name: row["verdict"] for name, row in found.items() if row["verdict"] != "same"} == {
        "step": "worse",
        "the host": "worse",
        "host": "changed",
    }
    assert (found["step"]["base"], found["step"]["new"]) == (120e3, 610e3)


def products(times, batches=(8,) * 10, more=()):
    """Return a run in which each node multiplies a matrix of `batch` x 16 by one of 16 x 4."""

    def shaped(name, kind, shape, *timing):
        described = {"dtype": 1, "shape": {"dim": [{"size": size} for size in shape]}}
        return op(name, kind, *timing, output=[{"tensor_description": described}])

    def one(batch):
        ran, at = [shaped("x", "Const", (batch, 16)), shaped("w", "Const", (16, 4))], 1
        for number, us in enumerate(times):
            ran.append(shaped(f"m{number}", "MatMul", (batch, 4), at, us, "x, w"))
            at += us
        return step((CPU, [*ran, *more]))

    return log_of(map(one, batches))


def test_more_work_is_a_change_and_fails_only_if_asked(tfstats, tmp_path):
    base, new = (write(tmp_path / str(batch), products([100], [batch] * 8)) for batch in (8, 10))
    found = by_name(base, new)
    assert [found["FLOPs"][key] for key in ("verdict", "base", "new")] == ["changed", 2 * 8 * 16 * 4, 2 * 10 * 16 * 4]
    assert found["bytes accessed"]["delta"] == 4 * 2 * (16 + 4)
    assert tfstats("diff", base, new).status == 0
    assert tfstats("diff", base, new, "--max-work-growth", "0.2").status == 1
    assert tfstats("diff", base, new, "--max-work-growth", "0.3").status == 0
    assert tfstats("diff", new, base, "--max-work-growth", "0").status == 0


def test_the_work_of_long_runs_in_a_dataset(tmp_path):
    for name, batch in (("base", 8), ("new", 10)):
        write(tmp_path / "logs" / name / "log", products([100], [batch] * 20))
    tfs.export(tmp_path / "logs", tmp_path / "out")
    base, new = (tfs.read(tmp_path / "out", only=name) for name in ("base", "new"))
    assert by_name(base, new)["FLOPs"]["delta"] == 2 * (10 - 8) * 16 * 4
    assert rows(new, "SELECT count(*) FROM nodes") == [(20 * 3,)]


def test_the_work_of_a_compiled_step_is_that_of_its_program():
    small, large = (DATA / f"causes/{name}.xplane.pb.gz" for name in ("jax_logging", "jax_sort"))
    query = "SELECT median(n) FROM (SELECT sum(accessed_bytes) AS n FROM flops WHERE step IS NOT NULL GROUP BY step)"
    found = by_name(small, large)["bytes accessed"]
    assert [[(found[side],)] for side in ("base", "new")] == [rows(tfs.read(path), query) for path in (small, large)]
    assert found["verdict"] == "changed"


def test_work_is_not_compared_where_one_side_lacks_the_count_of_a_product():
    found = by_name(products([100]), products([100], more=[op("shapeless", "MatMul", 101, 100)]))["FLOPs"]
    assert (found["verdict"], found["detail"]) == ("unknown", "one side has products or convolutions without a count")


def test_a_faster_run_whose_loss_went_nan_is_worse(tfstats, tmp_path):
    def log(name, us, loss):
        return write(tmp_path / name, log_of([{"a": us}] * 12) + curve("loss", range(12), loss))

    sound, broken = log("sound", 1000, float), log("broken", 500, lambda at: float("nan") if at >= 7 else 1.0)
    first = tfs.diff(sound, broken).to_pylist()[0]
    assert [first[key] for key in ("verdict", "subject", "name")] == ["worse", "scalar", "loss"]
    assert first["detail"].startswith("NaN at step 7")
    assert [tfstats("diff", *sides).status for sides in ((sound, broken), (broken, broken))] == [1, 0]


def test_the_screen_of_a_step_that_was_rewritten_adds_up_and_fits(tfstats, tmp_path):
    sides = [
        write(tmp_path / side, log_of([{f"{'scope/' * 20}{side}{n}": 2 * n for n in range(1, 31)}] * 12))
        for side in ("old", "new")
    ]
    lines = tfstats("diff", *sides).out.splitlines()
    assert max(map(len, lines)) <= 100
    shown = [
        int(us)
        for line in lines
        for us in re.findall(r"^  (?:added|removed|-) .* ([-+]?\d+)(?:\.0)? [un]s(?:  |$)", line)
    ]
    assert (len(shown), sum(shown)) == (10 + 1, 0)


def test_batches_that_vary_are_no_change_in_work():
    assert "FLOPs" not in by_name(products([100], [8, 3, 9, 5, 12, 7]), products([100], [8, 4, 11, 6, 9, 10]))


@pytest.mark.parametrize(
    ("times", "batch", "said"),
    [
        (
            [150, 300, 450, 600],
            8,
            "The programs are the same, and most ops take about 50% more time. So the machine changed",
        ),
        ([150, 300, 450, 600], 12, "m3 takes 200 us more (output 0 [8, 4] to [12, 4])"),
        ([100, 200, 300, 900], 8, "m3 takes 500 us more."),
        ([900, 240, 360, 480], 8, "m0 takes 800 us more, and all the rest 180 us more."),
    ],
)
def test_the_machine_is_blamed_only_if_all_slowed_alike_with_the_same_work(times, batch, said):
    found = by_name(products([100, 200, 300, 400]), products(times, [batch] * 10))["step"]
    assert found["verdict"] == "worse"
    assert said in found["explanation"]
    assert ("machine" in found["explanation"]) == ("machine" in said)


def noisy(factor, batch):
    """Return a log whose steps vary by about 5%."""
    steps = ([round(factor * (1 + n % 5 / 30) * us) for us in (1000, 2000, 3000)] for n in range(20))
    return b"".join(products(times, [batch]) for times in steps)


@pytest.mark.parametrize(
    ("factor", "batch", "verdict"),
    [(1.07, 8, "changed"), (1.2, 8, "unknown"), (0.8, 8, "changed"), (1.2, 9, "worse"), (1.6, 8, "worse")],
)
def test_a_noisy_machine_may_drift_only_where_the_work_is_the_same(factor, batch, verdict):
    assert by_name(noisy(1, 8), noisy(factor, batch))["step"]["verdict"] == verdict


def test_a_slowdown_that_the_machine_could_explain_does_not_pass(tfstats, tmp_path):
    base, new = (write(tmp_path / str(factor), noisy(factor, 8)) for factor in (1, 1.3))
    status, _, err = tfstats("diff", base, new)
    assert (status, "30% slower" in err, "on a quiet one" in err) == (2, True, True)
    assert tfstats("diff", base, new, "--min-change", "0.3").status == tfstats("diff", new, base).status == 0


def test_a_recorded_run_on_a_machine_of_half_the_speed():
    recorded = tfs.messages.RunMetadata.FromString((DATA / "flops/plain.run_metadata.pb").read_bytes()).step_stats
    nodes = [node for track in recorded.dev_stats for node in track.node_stats]
    base, began = run_of([recorded] * 8), min(node.all_start_micros for node in nodes)
    for node in nodes:
        node.all_start_micros += node.all_start_micros - began
        node.all_start_nanos += node.all_start_nanos - 1000 * began
        node.all_end_rel_micros *= 2
        node.all_end_rel_nanos *= 2
    assert "So the machine changed" in by_name(base, run_of([recorded] * 8))["step"]["explanation"]


def test_work_that_moved_to_another_node_is_not_the_machine():
    base = run_of([{"a": 1000, "b": 1000, "c": 1000, "fused": 10}] * 12)
    new = run_of([{"a": 300, "b": 300, "c": 300, "fused": 1110}] * 12)
    explanation = by_name(base, new)["step"]["explanation"]
    assert ("fused takes 1.10 ms more" in explanation, "machine" in explanation) == (True, False)
