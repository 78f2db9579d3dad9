"""The findings that end a summary. Times are in microseconds."""

import json
from types import SimpleNamespace

import pytest
from support import CPU, DATA, EPOCH_US, GPU, SHARED, needs_shared, op, row, rows, step, write
from timed_steps import STREAM, log_of, run_of, three_workers

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

EVEN = {f"n{number}": 100 for number in range(10)}
KERNEL = row("k:MatMul", 800, 200)
GIB = [
    {
        "allocator_name": "cpu",
        "total_bytes": 2**30,
        "allocation_records": [{"alloc_micros": EPOCH_US, "alloc_bytes": 2**30}],
    }
]
# The steps, the microseconds at stake, the evidence, and what the first row of the query must show.
CASES = {
    "hot_node": ([EVEN | {"hot": 3000}], 3000, "hot (MatMul), takes 75%", "hot"),
    "input": (
        [step((CPU, [op("next", "IteratorGetNext", 0, 800)]), (STREAM, [KERNEL]))],
        800,
        "GPU:0 waits for input for 80%",
        "input",
    ),
    "transfers": (
        [step((STREAM, [row("MEMCPYHtoD", 0, 800), KERNEL]))],
        800,
        "overlap no computation for 80%",
        "transfer",
    ),
    "host": ([step((CPU, [op("a", "Add")]), (STREAM, [KERNEL]))], 800, "GPU:0 waits for Python", "host"),
    "launch": (
        [step((GPU, [op("k", "MatMul", 0, 800)]), (STREAM, [KERNEL]))],
        800,
        "100% is in the launch of k",
        "launch",
    ),
    "collectives": (
        [step((STREAM, [row("sum:NcclAllReduce", 0, 800), KERNEL]))],
        800,
        "100% is in NcclAllReduce",
        "collective",
    ),
    "slow_steps": (
        [EVEN] * 5 + [EVEN | {"n3": 700}],
        600,
        "Step 5 takes 1.60 ms against the usual 1.00 ms; n3 adds 600 us",
        "n3",
    ),
    "drift": ([EVEN | {"n3": 100 + 20 * n} for n in range(12)], 1320, "n3 gains 20.0 us a step", "n3"),
    "straggler": ([three_workers()], 400, "worker:2 lags: it works 1.40 ms a step, against 1.00 ms", "worker:2"),
    "memory": (
        [step((CPU, [op("big", "Fill", memory=GIB)]))],
        None,
        "big, holds 100% of a step's peak of 1.00 GiB",
        "big",
    ),
}


def findings(db):
    return [SimpleNamespace(**row) for row in db.findings().to_pylist()]


@pytest.mark.parametrize("kind", CASES)
def test_a_finding_has_its_stake_its_evidence_and_a_query_that_shows_it(kind):
    steps, us, evidence, shown = CASES[kind]
    db = run_of(steps)
    (finding,) = findings(db)
    assert (finding.kind, finding.stake_ns, finding.stake_bytes) == (
        (kind, 1000 * us, None) if us else (kind, None, 2**30)
    )
    assert evidence in finding.text
    assert shown in rows(db, finding.query)[0]


def test_a_hot_node_on_a_gpu_says_when_it_is_only_a_launch():
    launches = [op(name, "MatMul", 100 * n, us) for n, (name, us) in enumerate((EVEN | {"hot": 3000}).items())]
    (launched,) = findings(run_of([step((GPU, launches))]))
    assert "launch on the host" in launched.text
    timed = findings(run_of([step((GPU, launches), (STREAM, [row("hot:MatMul", 1000, 3000)]))]))
    assert [("launch" in finding.text) for finding in timed if finding.kind == "hot_node"] == [False]


def test_idling_in_a_warm_up_is_no_finding():
    steps = [step((STREAM, [row("a:Add", 0, 100), row("b:Add", gap_us + 100, 100)])) for gap_us in (90_000, 0, 0)]
    assert findings(run_of(steps)) == []


def test_waiting_for_a_copy_of_xla_is_not_computing():
    db = run_of([step((STREAM, [row("copy-done", 0, 800), KERNEL]))])
    assert rows(db, "SELECT busy_ns, transfer_ns FROM device_activity") == [(200_000, 800_000)]


@needs_shared
def test_a_profile_without_steps_that_mostly_waits():
    db = tfs.read(SHARED / "corpus/profiles/tpu.xplane.pb")
    (finding,) = findings(db)
    assert finding.kind == "transfers"
    assert "transfer" in rows(db, finding.query)[0]


def test_clock_skew_is_not_in_the_summarys_step_time(tfstats, tmp_path):
    out = tfstats("summary", write(tmp_path / "log", log_of([three_workers()]))).out
    assert out.partition("Runs\n")[2].splitlines()[2].split()[-6:] == ["1.40", "ms"] * 3


def test_silence_where_nothing_stands_out(tfstats):
    assert findings(run_of([dict.fromkeys(EVEN, 250)] + [EVEN] * 19)) == [], "a warm-up is no news"
    assert "Findings" not in tfstats("summary", DATA / "traces/mlp_tf2.run_metadata.pb").out


def test_the_summary_ends_with_them_ranked_and_names_stay_text(tfstats, tmp_path):
    odd = "it's {run}\x1b"
    for run, kind in (("a", "memory"), ("b", "slow_steps"), (odd, "hot_node")):
        write(tmp_path / run / "log", log_of(CASES[kind][0]))
    found = [row for row in json.loads(tfstats("summary", tmp_path, "--format", "json").out) if row["finding"]]
    assert [(row["run"], row["kind"]) for row in found] == [(odd, "hot_node"), ("b", "slow_steps"), ("a", "memory")]
    lines = tfstats("summary", tmp_path).out.splitlines()
    assert lines[-7] == "Findings, by what is at stake"
    assert "".join(lines).isprintable()
    assert {row[0] for row in rows(tfs.read(tmp_path), lines[-5])} == {odd}


def test_every_answer_is_the_same_on_a_dataset(tmp_path):
    for kind, (steps, *_) in CASES.items():
        write(tmp_path / "logs" / kind / "log", log_of(steps))
    inputs = [tmp_path / "logs", DATA / "profiles", DATA / "traces/two_cpu_tf115.run_metadata.pb"]
    in_memory = tfs.read(inputs)
    in_memory.to_parquet(tmp_path / "out")
    dataset = tfs.read(tmp_path / "out")
    assert findings(dataset) == findings(in_memory)
    assert {finding.kind for finding in findings(dataset)} == set(CASES)
    for view in ("time_by_kernel", "time_by_scope", "idle_gaps", "transfers", "worker_times", "node_drift"):
        assert rows(dataset, f"FROM {view} ORDER BY ALL") == rows(in_memory, f"FROM {view} ORDER BY ALL") != []
