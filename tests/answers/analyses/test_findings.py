"""The findings that begin a summary. Times are in microseconds."""

import json
import re
from types import SimpleNamespace

import pytest
from support import CPU, DATA, EPOCH_US, GPU, SHARED, needs_shared, op, row, rows, step, write
from timed_steps import STREAM, figures_without_evidence, log_of, run_of, three_workers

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


def with_a_sort(us):
    """A step of ten products of 100 us, and then a sort."""
    products = [op(name, "MatMul", 100 * n, 100) for n, name in enumerate(EVEN)]
    return step((CPU, [*products, op("hot", "TopKV2", 1000, us)]))


# The steps, the microseconds at stake, and the evidence.
CASES = {
    "hot_node": ([with_a_sort(3000)], 3000, "hot takes 75% of the time, 3.00 ms, in TopKV2."),
    "input": (
        [step((CPU, [op("next", "IteratorGetNext", 0, 800)]), (STREAM, [KERNEL]))],
        800,
        "next keeps GPU:0 waiting for input for 80% of the time, 800 us.",
    ),
    "transfers": ([step((STREAM, [row("MEMCPYHtoD", 0, 800), KERNEL]))], 800, "overlap no computation for 80%"),
    "host": ([step((CPU, [op("a", "Add")]), (STREAM, [KERNEL]))], 800, "GPU:0 waits for the host for 80%"),
    "launch": ([step((GPU, [op("k", "MatMul", 0, 800)]), (STREAM, [KERNEL]))], 800, "The longest launch is in k."),
    "collectives": (
        [step((STREAM, [row("sum:NcclAllReduce", 0, 800), KERNEL]))],
        800,
        "80% of the time, led by a NcclAllReduce",
    ),
    "slow_steps": (
        [EVEN] * 5 + [EVEN | {"n3": 900}, EVEN | {"n3": 1000}],
        1700,
        "1.70 ms is lost in 2 slow steps. Step 6 takes 1.90 ms against the usual 1.00 ms. Most of that is in n3.",
    ),
    "drift": ([EVEN | {"n3": 100 + 50 * n} for n in range(12)], 3300, "The node that grows most is n3."),
    "straggler": ([three_workers()], 400, "worker:2 lags: it works 1.40 ms a step, against 1.00 ms"),
    "memory": ([step((CPU, [op("big", "Fill", memory=GIB)]))], None, "big, holds 100% of a step's peak of 1.00 GiB"),
}


def findings(db):
    return [SimpleNamespace(**row) for row in db.findings().to_pylist()]


@pytest.mark.parametrize("kind", CASES)
def test_a_finding_has_its_stake_its_evidence_a_remedy_and_a_query_for_its_figures(kind):
    steps, us, evidence = CASES[kind]
    db = run_of(steps)
    (finding,) = findings(db)
    assert (finding.kind, finding.stake_ns, finding.stake_bytes) == (
        (kind, 1000 * us, None) if us else (kind, None, 2**30)
    )
    assert evidence in finding.text
    assert finding.remedy
    assert figures_without_evidence(db, vars(finding)) == []


def test_a_large_product_is_healthy():
    db = run_of([EVEN | {"large": 3000}])
    assert findings(db) == []
    assert str(db.summary()).startswith("Healthy. 100% of the time goes to products and convolutions, led by large.")


def test_a_lone_costly_op_is_a_finding():
    assert [each.kind for each in findings(run_of([step((CPU, [op("rank", "TopKV2", 0, 900)]))]))] == ["hot_node"]


def test_numbered_copies_of_a_layer_are_one_place():
    sorts = [op(f"net/rank_{n}/TopKV2", "TopKV2", 1000 * n, 1000) for n in range(6)]
    (finding,) = findings(run_of([step((CPU, [*sorts, op("net/dense/MatMul", "MatMul", 6000, 4000)]))]))
    assert re.match(r"The layer net/rank_\d and its copies take 60% of the time", finding.text)


def test_an_op_that_may_hold_a_product_is_not_called_wasteful():
    assert findings(run_of([step((CPU, [op("a", "Add", 0, 100), op("cluster", "_XlaRun", 100, 900)]))])) == []


def test_slow_steps_with_no_cause_in_common_are_the_machines():
    assert findings(run_of([EVEN] * 5 + [EVEN | {"n3": 900}, EVEN | {"n4": 1000}])) == []


def test_a_slow_step_on_longer_sequences():
    (finding,) = findings(tfs.read(DATA / "xla/transformer"))
    assert re.search(r"Step 5 takes .* It runs jit_gradients on other shapes", finding.text)


def test_a_run_that_is_much_slower_than_its_like(tmp_path):
    for run, us in (("a", 100), ("b", 110), ("c", 300)):
        write(tmp_path / run / "log", log_of([dict.fromkeys(EVEN, us)] * 3))
    write(tmp_path / "another_model/log", log_of([{"large": 9000}] * 3))
    db = tfs.read(tmp_path)
    (finding,) = findings(db)
    assert finding.text.startswith("A step takes 3.00 ms in c, against 1.10 ms in b.")
    assert figures_without_evidence(db, vars(finding)) == []


def test_sql_has_the_same_findings_and_a_table_of_the_users_may_take_the_name():
    db = run_of(CASES["input"][0])
    assert rows(db, "SELECT kind, reason, stake_ns FROM findings") == [("input", "loader", 800_000)]
    assert db.connection.sql("SELECT count(*) FROM findings").fetchall() == [(1,)]
    assert db.sql("SELECT count(*) FROM findings", tables={"findings": db.findings()[:0]}).fetchall() == [(0,)]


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


def test_the_summary_begins_with_them_ranked_and_names_stay_text(tfstats, tmp_path):
    odd = "it's {run}\x1b"
    for run, kind in (("a", "memory"), ("b", "straggler"), (odd, "hot_node")):
        write(tmp_path / run / "log", log_of(CASES[kind][0]))
    found = [row for row in json.loads(tfstats("summary", tmp_path, "--format", "json").out) if row["finding"]]
    assert [(row["run"], row["kind"]) for row in found] == [(odd, "hot_node"), ("b", "straggler"), ("a", "memory")]
    lines = tfstats("summary", tmp_path).out.splitlines()
    assert lines[0].endswith(": hot takes 75% of the time, in TopKV2. Look for a cheaper way to compute it.")
    assert lines[2] == "Findings, by what is at stake"
    assert "".join(lines).isprintable()
    query = next(line for line in lines if "FROM bottlenecks" in line)
    assert {row[0] for row in rows(tfs.read(tmp_path), query)} == {odd}


@pytest.mark.parametrize("path", ["logs", "causes/jax_sort.xplane.pb.gz", "training/diverged", "resnet50"])
def test_the_summary_fits_one_screen_and_the_full_one_has_the_rest(tfstats, path):
    short, full = (tfstats("summary", DATA / path, *flags).out.splitlines() for flags in ([], ["--full"]))
    assert len(short) <= 42
    assert short[0] == full[0]
    assert ("--full" in short[-1]) == (len(full) > len(short))


def test_runs_are_not_pooled_into_one_list_of_ops(tfstats, tmp_path):
    write(tmp_path / "a/log", log_of([{"x": 100}]))
    write(tmp_path / "b/log", log_of([{"y": 700}]))
    listed = json.loads(tfstats("summary", tmp_path, "--format", "json").out)
    found = [(row["section"], row["total_ns"]) for row in listed if row["section"].startswith("Top ops")]
    assert found == [("Top ops in a", 100_000), ("Top ops in b", 700_000)]


def test_every_answer_is_the_same_on_a_dataset(tmp_path):
    for kind, (steps, *_) in CASES.items():
        write(tmp_path / "logs" / kind / "log", log_of(steps))
    inputs = [tmp_path / "logs", DATA / "profiles", DATA / "traces/two_cpu_tf115.run_metadata.pb"]
    in_memory = tfs.read(inputs)
    in_memory.to_parquet(tmp_path / "out")
    dataset = tfs.read(tmp_path / "out")
    assert findings(dataset) == findings(in_memory)
    assert {finding.kind for finding in findings(dataset)} >= set(CASES)
    for view in (
        "wall_clock",
        "time_by_kernel",
        "time_by_scope",
        "idle_gaps",
        "transfers",
        "worker_times",
        "node_drift",
    ):
        assert rows(dataset, f"FROM {view} ORDER BY ALL") == rows(in_memory, f"FROM {view} ORDER BY ALL") != []
