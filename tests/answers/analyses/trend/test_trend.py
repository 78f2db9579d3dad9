import gzip
import json

import numpy as np
import pytest
from histories import MODEL, write_history, write_night
from summaries import curve
from support import DATA, event, rows, write
from timed_steps import figures_without_evidence, in_turn

import tfstats_arrow as tfs
from benchmarks.trend import CASES, rates
from notebooks import nights
from tfstats_arrow.engine import engine
from tfstats_arrow.views.trend_levels import fit


def planted(night):
    """`dense` gains a fifth of a step on night 12 for good; `loss` stalls on night 5; `conv` is tuned on night 22."""
    return {"dense": 2000 * (night >= 12), "loss": 5000 * (night == 5), "conv": -1000 * (night >= 22)}


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    folder = tmp_path_factory.mktemp("month")
    tfs.export(write_history(folder / "logs", 30, planted), folder / "history", workers=1)
    tfs.label(folder / "history", "n11", {"commit": "4f2a"})
    tfs.label(folder / "history", "n12", {"commit": "9b1c"})
    return folder / "history"


def remarks(db):
    return [(row["run"], row["verdict"], row["name"]) for row in db.trend().to_pylist() if row["verdict"] != "same"]


@pytest.mark.slow
def test_it_finds_each_planted_cause(month):
    db = tfs.read(month)
    assert db.trend()["run"].to_pylist() == [f"n{night}" for night in range(30)]
    assert remarks(db) == [("n5", "outlier", "loss"), ("n12", "worse", "dense"), ("n22", "better", "conv")]
    change = db.trend().to_pylist()[12]
    assert change["change_ns"] == pytest.approx(2e6, rel=0.1)
    assert change["explained_share"] == pytest.approx(1, abs=0.1)
    assert change["noise_share"] == pytest.approx(0.01, rel=0.4)
    assert change["previous_run"] == "n11"


@pytest.mark.slow
def test_the_slowdown_is_the_first_finding_and_names_the_commit(month):
    db = tfs.read(month)
    first, *others = db.findings().to_pylist()
    assert (first["run"], first["kind"]) == ("n12", "trend")
    assert "dense explains" in first["text"]
    assert "n11 (commit went from 4f2a to 9b1c)" in first["text"]
    assert rows(db, f"SELECT run, previous_run, name FROM ({first['query']})") == [("n12", "n11", "dense")]
    assert figures_without_evidence(db, first) == []
    assert "trend" not in [other["kind"] for other in others]


def test_a_slowdown_that_was_undone_is_told_but_is_no_finding(tfstats, tmp_path):
    db = tfs.read(write_history(tmp_path, 14, lambda night: {"new": 3000} if 5 <= night < 9 else {}))
    assert remarks(db) == [("n5", "worse", "new"), ("n9", "better", "new")]
    assert rows(db, "SELECT run, undone_run FROM run_changes ORDER BY run") == [("n5", "n9"), ("n9", None)]
    assert "From n9 on, it was as fast as before." in " ".join(tfstats("trend", tmp_path).out.split())
    assert "trend" not in db.findings()["kind"].to_pylist()


@pytest.mark.slow
def test_the_latest_run_alone_cannot_be_told(tmp_path):
    write_history(tmp_path, 10, lambda night: {"conv": 3000 * (night >= 8)})
    db = tfs.read(tmp_path, only="n[0-8]")
    assert remarks(db) == [("n8", "unknown", "conv")]
    assert "Only later runs can tell" in db.findings()["text"][0].as_py()
    assert remarks(tfs.read(tmp_path)) == [("n8", "worse", "conv")]


def test_noise_between_runs_is_no_change_however_steady_the_steps(tmp_path):
    db = tfs.read(write_history(tmp_path, 30, noise=0.08))
    assert remarks(db) == []
    assert "trend" not in db.findings()["kind"].to_pylist()


def test_no_node_is_blamed_for_a_slower_machine(tmp_path):
    db = tfs.read(write_history(tmp_path, 12, lambda night: {name: us * (night >= 6) for name, us in MODEL.items()}))
    assert remarks(db) == [("n6", "worse", None)]
    assert "Most ops take about 100% more time. With no shapes" in db.findings()["text"][0].as_py()


def test_a_node_that_is_always_noisy_is_only_a_candidate(tmp_path):
    # Two nodes trade time from night to night, so neither stands out when together they gain 2 ms.
    def extra(night):
        swing = 1800 * (-1) ** night
        return {"conv": swing + 1000 * (night >= 8), "dense": 1000 * (night >= 8) - swing}

    (change,) = [row for row in tfs.read(write_history(tmp_path, 16, extra)).trend().to_pylist() if row["change_ns"]]
    assert (change["run"], change["name"], sorted(change["candidates"])) == ("n8", None, ["conv", "dense"])


@pytest.mark.slow
@pytest.mark.parametrize("night", [18, 21, 30])
def test_it_names_the_planted_node_and_its_attribute_whichever_night_is_the_first(tmp_path, monkeypatch, night):
    monkeypatch.setattr(nights, "FIRST_SLOW_DAY", night)
    list(nights.month(tmp_path))
    change = tfs.read(tmp_path).trend().to_pylist()[night - 1]
    assert (change["name"], change["detail"]) == ("pool1/MaxPool", "ksize [1, 2, 2, 1] to [1, 13, 13, 1]")


@pytest.mark.slow
@pytest.mark.parametrize(("edit", "function", "line"), [("saving", "save", 20), ("sorting", "loss_of", 12)])
def test_it_names_the_line_or_function_in_a_history_of_profiles(tmp_path, edit, function, line):
    for night, name in enumerate(["base"] * 6 + [edit] * 4):
        recorded = gzip.decompress((DATA / f"edits/{name}.xplane.pb.gz").read_bytes())
        profile = tfs.messages.XSpace.FromString(recorded)
        profile.hostnames[:] = [f"night{night}"]  # no two nights are the same file
        write(tmp_path / f"n{night}/host.xplane.pb", profile.SerializeToString())
    (change,) = [row for row in tfs.read(tmp_path).trend().to_pylist() if row["change_ns"]]
    assert [change[key] for key in ("run", "verdict", "function", "source_line")] == ["n6", "worse", function, line]


def test_an_evaluation_counts_as_a_cost_of_each_training_step(tmp_path):
    for night in range(10):
        tagged = [("train", 1000 + night % 2)] * 11 + [("eval", 200)] * (11 if night < 6 else 31)
        traces = [
            tfs.messages.RunMetadata(step_stats=in_turn(100 * night + n, {"a": us})) for n, (_, us) in enumerate(tagged)
        ]
        metadata = [
            {"tag": f"{tag}{n}", "run_metadata": traces[n].SerializeToString()} for n, (tag, _) in enumerate(tagged)
        ]
        write(tmp_path / f"n{night}/log", *(event(step=n, tagged_run_metadata=each) for n, each in enumerate(metadata)))
    change = tfs.read(tmp_path).trend().to_pylist()[6]
    assert (change["verdict"], change["wall_ns"]) == ("worse", 1_600_000)


def test_a_change_needs_less_evidence_where_the_program_was_edited():
    times = np.log([11.1, 11.8, 11.6, 12.3, 15.8, 15.0, 15.1, 12.9, 11.8, 11.9, 12.5])
    levels = [len(set(fit(times, 0 * times, np.isin(range(11), edited)).levels)) for edited in ([], [4, 7])]
    assert levels == [1, 3]


def test_small_changes_add_up(tmp_path):
    db = tfs.read(write_history(tmp_path, 30, lambda night: {"conv": 200 * (night // 10)}, noise=0))
    assert remarks(db) == [("n20", "worse", "conv")]


@pytest.mark.slow
def test_unrelated_models_have_no_trend(tmp_path):
    for number in range(10):
        model = {"_SOURCE": 1, f"model{number}/a": 1000 if number < 5 else 9000, f"model{number}/b": 1000}
        write_night(tmp_path / f"m{number}", number, model)
    for db in (tfs.read(tmp_path), tfs.read(DATA / "logs", DATA / "traces", DATA / "checkpoints/v1_dtypes")):
        assert set(db.trend()["verdict"].to_pylist()) == {"unknown"}
        assert "Changes between runs" not in str(db.summary())


def test_models_and_jobs_that_share_a_folder_are_judged_apart(tmp_path):
    write_history(tmp_path / "small", 10, lambda night: {"loss": 2000 * (night >= 6)})
    write_history(tmp_path / "large", 10, model={name: 4 * us for name, us in MODEL.items()}, seed=1)
    write_history(tmp_path / "other", 10, model={"lstm": 500, "embed": 200}, seed=2)
    db = tfs.read(tmp_path)
    assert remarks(db) == [("small/n6", "worse", "loss")]
    assert set(db.trend()["series"].to_pylist()) == {"small/n0", "large/n0", "other/n0"}


@pytest.mark.slow
def test_runs_go_by_their_time_and_not_their_names(tmp_path):
    names = ["f", "c", "h", "a", "e", "b", "g", "d"]
    for night, name in enumerate(names):
        write_night(tmp_path / name, night, MODEL | {"conv": 4000 if night < 4 else 6000})
    assert tfs.read(tmp_path).trend()["run"].to_pylist() == names
    assert remarks(tfs.read(tmp_path)) == [("e", "worse", "conv")]


@pytest.mark.slow
def test_the_command_only_counts_the_runs_without_steps(tfstats, tmp_path):
    write_night(tmp_path / "train", 0, MODEL)
    write(tmp_path / "validation/events.out.tfevents.1", curve("loss", range(3)))
    shown = tfstats("trend", tmp_path).out
    assert "validation" not in shown
    assert "1 run cannot be judged" in shown and "Not listed: 1 run without steps." in shown


@pytest.mark.slow
def test_the_command_says_when_the_noise_hides_changes(month, tfstats, tmp_path):
    for night, factor in enumerate([1, 2, 1, 2, 1, 2]):  # each is ln(2) / 2 from the middle, with 5 degrees of freedom
        write_night(tmp_path / f"n{night}", night, {name: factor * us for name, us in MODEL.items()})
    assert "The runs vary by 38%, so even a large change can pass" in tfstats("trend", tmp_path).out
    assert "can pass" not in tfstats("trend", month).out


@pytest.mark.slow
def test_the_command_prints_what_the_method_gives(month, tfstats):
    listed = json.loads(tfstats("trend", month, "--format", "json").out)
    assert listed == tfs.read(month).trend().to_pylist(maps_as_pydicts="strict")
    assert "2 lasting changes and 1 outlier in 30 runs." in tfstats("trend", month).out
    assert "3 runs cannot be judged" in tfstats("trend", month, "--only", "n[1-3]").out


@pytest.mark.slow
def test_pages_and_charts_show_the_latest_and_the_remarkable_runs(month, tmp_path):
    db = tfs.read(month)
    expected = ["n5", "n12", "n22", "n25", "n26", "n27", "n28", "n29"]
    listed = str(db.summary()).partition("\nRuns")[2].splitlines()[3:11]
    assert [line.split()[0] for line in listed] == expected
    assert [run for run in db.trend()["run"].to_pylist() if f">{run}<" in db._repr_html_()] == expected
    assert {row["run"].strip() for row in tfs.plot.step_times(db).data["values"]} == set(expected)
    assert {row["label"].split(":")[0] for row in tfs.plot.utilisation(db).data["values"]} == set(expected)
    assert [row["run"] for row in tfs.plot.trend(db).data["values"] if row["is_change"]] == ["n12", "n22"]
    db.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert [run for run in expected if f">{run}</option>" in page] == ["n12", "n22", "n29"]


@pytest.mark.slow
def test_the_pages_of_a_long_history_look_into_three_runs_and_say_so(month, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "LONG_HISTORY_NODES", 0)
    db = tfs.read(month)
    summary = " ".join(str(db.summary(full=True)).split())
    assert "of 3, the latest and the remarkable ones: n12, n22, n29." in summary
    assert summary.count("CPU:0 MatMul 20 ") == 3  # 4 nodes in 5 steps
    assert "From n12 on" in summary
    db.to_html(tmp_path / "report.html")
    assert "the latest and the remarkable ones: n12, n22, n29." in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_false_alarms_and_misses_are_rare():
    assert rates(CASES["30 runs, flat"], 300).false_changes <= 0.01
    assert rates(CASES["30 runs, 20% slower from the 20th"], 300).misses <= 0.03


@pytest.mark.slow
def test_the_outliers_of_heavy_tails_really_are_a_tenth_off():
    found = rates(CASES["30 runs, flat, heavy tails"], 300)
    assert found.false_outliers <= 0.02 < found.any_outliers
