"""`tfstats check`."""

import json
import shutil

import numpy as np
import pytest
from histories import write_history
from support import CPU, DATA, GPU, event, op, step, trace_event, write
from xspaces import PROFILES, ev, host, space

import tfstats_arrow as tfs
from benchmarks.checkpoint_writer import write_v2

TRAINING = DATA / "checkpoints" / "training"


def findings(tfstats, path):
    status, out, err = tfstats("check", path, "--format", "json")
    assert err == ""
    return status, json.loads(out)


def test_a_sound_checkpoint(tfstats):
    assert findings(tfstats, TRAINING / "ckpt-100") == (0, [])
    out = tfstats("check", TRAINING / "ckpt-100").out
    assert "None was found" in out
    assert "16 tensors" in out


def test_a_nan_is_damage_and_an_infinity_a_note(tfstats, tmp_path):
    status, (found,) = findings(tfstats, TRAINING)
    assert (status, found["kind"], found["path"]) == (1, "nan", str(TRAINING / "ckpt-300"))
    assert "model/layers/1/kernel" in found["message"]
    status, (found,) = findings(tfstats, write_v2(tmp_path / "c", {"mask": np.array([-np.inf])}))
    assert (status, found["severity"], found["kind"]) == (0, "note", "infinity")


@pytest.mark.slow
def test_checksums_and_coverage_in_files_and_in_their_dataset(tfstats, tmp_path):
    index = write_v2(tmp_path / "c", {"a": np.ones(4), "b\x1b[2J": np.ones(4)}, {"a": [(slice(0, 2),)]})
    data = tmp_path / "c.data-00000-of-00001"
    write(data, data.read_bytes()[:-1], b"x")
    assert tfstats("export", index, "-o", tmp_path / "out").status == 0
    for path in (index, tmp_path / "out"):
        status, found = findings(tfstats, path)
        assert status == 1
        assert [(row["kind"], row["path"], row["offset_bytes"]) for row in found] == [
            ("corrupt", str(data), 16),
            ("missing", str(index), None),
        ]
    assert "\x1b" not in tfstats("check", index).out


@pytest.mark.slow
def test_a_damaged_event_file(tfstats, tmp_path):
    head = event(file_version="brain.Event:2") + trace_event(0)
    status, found = findings(tfstats, write(tmp_path / "events", head, trace_event(1)[:-9]))
    assert (status, found[0]["kind"], found[0]["offset_bytes"]) == (1, "truncated", len(head))


@pytest.mark.slow
def test_what_a_trace_can_and_cannot_answer(tfstats, tmp_path):
    trace = tfs.messages.RunMetadata(step_stats=step((GPU, [op("a", "MatMul")])))
    status, out, _ = tfstats("check", write(tmp_path / "trace.pb", trace.SerializeToString()))
    assert status == 0
    assert "Where the time went: 1 step." in out
    assert "No kernels were traced on GPU:0" in out
    assert "How long the kernels took" not in out


@pytest.mark.slow
def test_a_profile_has_its_caveats_and_answers_for_the_event_file_beside_it(tfstats, tmp_path):
    untimed = tfs.messages.RunMetadata(function_graphs=[{"pre_optimization_graph": {"node": [{"name": "a"}]}}])
    write(tmp_path / "events", event(tagged_run_metadata={"tag": "t", "run_metadata": untimed.SerializeToString()}))
    assert "no timings" in tfstats("check", tmp_path).out
    write(tmp_path / "plugins/profile/1/a.xplane.pb", space(host(main=[ev("a:Add", 0, 1)])).SerializeToString())
    status, out, _ = tfstats("check", tmp_path)
    assert status == 0
    assert "marks no steps" in out
    assert "no timings" not in out


@pytest.mark.slow
def test_what_is_outside_the_steps_is_no_step(tfstats):
    assert "Where the time went: 3 steps." in tfstats("check", PROFILES / "function").out


@pytest.mark.slow
def test_missing_facts_come_with_their_capture_options(tfstats, tmp_path):
    status, found = findings(tfstats, write(tmp_path / "r/events", trace_event(0), trace_event(1)))
    assert status == 0
    assert [(row["kind"], row["message"].partition(":")[0]) for row in found] == [
        ("missing_fact", f"{question}, in 2 steps of r") for question in ("cost graph", "flops", "memory")
    ] + [("missing_fact", "What feeds what")]
    assert "build_cost_model=1" in tfstats("check", tmp_path).out


def test_a_run_without_timings_is_told_only_that(tfstats, tmp_path):
    _, found = findings(tfstats, write(tmp_path / "events", trace_event(0, step((GPU, [])))))
    assert [row["kind"] for row in found] == ["no_timings"]


@pytest.mark.parametrize("is_exported", [False, True])
def test_steps_that_differ_only_in_what_they_record_are_each_counted(tmp_path, is_exported):
    """Of seven steps with the same nodes, two have allocations, and three others have shapes."""
    memory = [
        {"allocator_name": "cpu", "total_bytes": 8, "allocation_records": [{"alloc_micros": 1, "alloc_bytes": 8}]}
    ]
    shape = [{"tensor_description": {"dtype": 1, "shape": {"dim": [{"size": 2}, {"size": 2}]}}}]
    facts = [{}, {"memory": memory}, {"output": shape}, {}, {"output": shape}, {"memory": memory}, {"output": shape}]
    steps = (step((CPU, [op("a", "Const", 0, 1, **own), op("b", "MatMul", 1, 5, "a, a", **own)])) for own in facts)
    log = write(tmp_path / "run/events.out.tfevents.1", *(trace_event(n, each) for n, each in enumerate(steps)))
    db = tfs.export(log, tmp_path / "dataset") if is_exported else tfs.read(log)
    notes = {message.partition(" of run")[0] for message in db.check()["message"].to_pylist()}
    assert {"memory, in 5 steps", "flops, in 4 steps", "cost graph, in 7 steps"} <= notes


def test_a_trend_reads_no_tensor(tmp_path, monkeypatch):
    logs = write_history(tmp_path / "logs", 6)
    shutil.copytree(DATA / "checkpoints/training", logs / "n0/saved")
    monkeypatch.setattr("tfstats_arrow.formats.tensors.rows._scan", lambda *_: pytest.fail("tensors were read"))
    db = tfs.read(logs)
    assert "n5" in db.trend()["run"].to_pylist() and len(db.tensors)


def test_a_damaged_table_takes_only_its_own_answers_away(tfstats, tmp_path):
    tfs.export(DATA / "traces/mlp_tf2.run_metadata.pb", tmp_path / "dataset")
    file = max((tmp_path / "dataset/outputs").iterdir(), key=lambda path: path.stat().st_size)
    write(file, file.read_bytes()[:20], bytes(380), file.read_bytes()[400:])
    status, out, _ = tfstats("check", tmp_path / "dataset")
    assert status == 1 and "Where the time went: 1 step." in out
