"""The wall clock by cause. Times are in microseconds."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CPU, GPU, op, row, rows, step
from timed_steps import STREAM, covered, in_us, interval, run_of
from xspaces import ev, gpu, host, plane, read

import tfstats_arrow as tfs

pytestmark = pytest.mark.slow

spans = st.lists(interval, max_size=4)


def causes(db, device):
    found = in_us(db, f"SELECT step, cause, dur_ns FROM step_breakdown WHERE device = '{device}'")
    return {(number, cause): us for number, cause, us in found}


def first_cause(us, by_precedence):
    return next((cause for cause, held in by_precedence.items() if us in covered(held)), "host")


def texts(db):
    return db.findings()["text"].to_pylist()


@settings(max_examples=25)
@given(spans, spans, spans, spans, spans)
def test_causes_tile_a_trace(kernels, collectives, inputs, copies, launches):
    kernels = [*kernels, (99, 1)]
    stream = [row(f"k{n}:MatMul", *span) for n, span in enumerate(kernels)]
    stream += [row(f"r{n}:NcclAllReduce", *span) for n, span in enumerate(collectives)]
    stream += [row(f"edge_{n}_x:MEMCPYHtoD", *span) for n, span in enumerate(copies)]
    on_host = [op("first", "Add", 0, 1), *(op(f"i{n}", "IteratorGetNext", *span) for n, span in enumerate(inputs))]
    on_gpu = [op(f"l{n}", "Add", *span) for n, span in enumerate(launches)]
    db = tfs.read(step((CPU, on_host), (GPU, on_gpu), (STREAM, stream)))
    held = {"compute": kernels, "collective": collectives, "input": inputs, "transfer": copies, "launch": launches}
    assert causes(db, "GPU:0") == Counter((None, first_cause(us, held)) for us in range(100))


@settings(max_examples=25)
@given(st.lists(st.integers(1, 89), min_size=4, max_size=8, unique=True), spans, spans, spans)
def test_causes_tile_a_profile_with_the_time_between_its_steps(cuts, ops, inputs, piped):
    cuts = sorted(cuts)
    marked = list(zip(cuts[::2], cuts[1::2], strict=False))
    # An op that outlasts its step would prolong it, so each is cut at the marks.
    pieces = [
        (us, 1, kind) for kind, some in (("Add", ops), ("IteratorGetNext", inputs)) for us in sorted(covered(some))
    ]
    pieces.append((marked[0][0], 1, "Mul"))
    lines = {kind: [ev(f"n:{kind}", us, 1) for us, _, its in pieces if its == kind] for _, _, kind in pieces}
    for number, (start, length) in enumerate(piped):
        lines[f"pipe{number}"] = [ev("Iterator::Root::Map", start, length + 2), ev("f:MatMul", start + 1, length)]
    db = read(host(main=[ev("train", a, b - a, step_num=n) for n, (a, b) in enumerate(marked)], **lines))
    held = {"compute": [*ops, (marked[0][0], 1)], "input": inputs}
    ends = [marked[0][0], *(end for _, end in marked)]
    assert causes(db, "CPU:0") == Counter(
        (number, first_cause(us, held)) for number in range(len(marked)) for us in range(*ends[number : number + 2])
    )


def test_overlapping_steps_count_no_time_twice():
    """The host runs ahead: it has marked both steps before the first one's kernel ends."""
    calls = [ev("cudaLaunchKernel", 10 * n + 1, 2, correlation_id=n + 1) for n in range(2)]
    marks = [ev("train", 10 * n, 5, step_num=n) for n in range(2)]
    kernels = [ev("k", 4 + 100 * n, 100, correlation_id=n + 1) for n in range(2)]
    db = read(host(main=marks + calls), gpu(*kernels))
    assert causes(db, "GPU:0") == {(0, "host"): 2, (0, "launch"): 2, (0, "compute"): 100, (1, "compute"): 100}


def test_a_pipelines_op_is_not_the_steps_work_even_if_the_profile_cut_off_its_call():
    call = [ev("Iterator::Root::Map", 50, 40), ev("InstantiatedCapturedFunction::Run", 51, 38, id=7)]
    worker = [ev("slow:MatMul", 0, 45), ev("ExecutorState::Process", 52, 36, id=7), ev("slow:MatMul", 53, 34)]
    main = [ev("train", 0, 100, step_num=0), ev("next:IteratorGetNext", 0, 90), ev("net:MatMul", 90, 10)]
    db = read(host(main=main, prefetch=call, worker=worker))
    assert causes(db, "CPU:0") == {(0, "input"): 90, (0, "compute"): 10}
    assert in_us(db, "SELECT busy_ns, input_ns FROM device_activity") == [(10, 90)]
    assert in_us(db, "SELECT dur_ns, ended_by FROM idle_gaps") == [(90, "input")]


def test_a_gpu_without_kernels_is_unknown():
    db = tfs.read(step((GPU, [op("a", "MatMul", 0, 10)])))
    assert causes(db, "GPU:0") == {(None, "unknown"): 10}
    assert "unknown share" in str(db.summary())


def test_several_devices_share_a_finding_for_their_mean_wait():
    def device(number, copy_us):
        stream = [ev("copy-done", 0, copy_us), ev("k", copy_us, 100 - copy_us)]
        return plane(f"/device:GPU:{number}", {"Stream #7": stream})

    (text,) = texts(read(device(0, 80), device(1, 70), device(2, 5)))
    assert text.startswith("The average device waits for transfers that overlap no computation for 52% of the time")


def python_between_steps(*calls, **threads):
    main = [ev("train", 0, 10, step_num=0), ev("a:Add", 0, 10), *calls]
    main += [ev("train", 110, 10, step_num=1), ev("a:Add", 110, 10)]
    return read(host(main=main, **threads))


def test_the_host_finding_names_the_innermost_function():
    calls = [ev("$t.py:1 on_end", 10, 100), ev("$t.py:9 save", 15, 90), ev("$io write", 20, 60), ev("$io sync", 80, 20)]
    (finding,) = python_between_steps(*calls, other=[ev("$threading.py:1 wait", 11, 55)]).findings().to_pylist()
    assert (finding["kind"], finding["stake_ns"], finding["stake_share"]) == ("host", 90_000, 90 / 120)
    assert finding["text"] == "save (t.py:9) keeps CPU:0 waiting for 75% of the time, 90.0 us."


@pytest.mark.parametrize(("apart_us", "is_told"), [(100, True), (3000, False)])
def test_a_step_that_is_not_compiled_whole_is_told_so_if_its_calls_are_the_wait(apart_us, is_told):
    calls = [ev("PjitFunction(add)", 10 + apart_us * n, 50) for n in range(60)]
    main = [ev("train", 0, 60 * apart_us, step_num=0), ev("a:Add", 0, 10), *calls]
    (remedy,) = read(host(main=main)).findings()["remedy"].to_pylist()
    assert remedy.startswith("Wrap that code in jax.jit") == is_told


def test_without_pythons_calls_it_says_how_to_record_them():
    (finding,) = python_between_steps(ev("tf.constant", 20, 5)).findings().to_pylist()
    assert 'Trace("name")' in finding["remedy"]
    assert "tf.constant" not in finding["text"]


def test_a_slow_step_is_blamed_on_its_wait_and_not_on_a_hidden_op():
    def waiting(input_us):
        return step((CPU, [op("next", "IteratorGetNext", 0, input_us), op("m", "MatMul", input_us, 1000)]))

    (text,) = texts(run_of([waiting(10)] * 9 + [waiting(9910)]))
    assert text == "next keeps CPU:0 waiting for input for 50% of the time, 9.91 ms."


def test_a_node_that_runs_beside_other_work_is_no_finding():
    others = [ev(f"n{n}:Add", 100 * n, 100) for n in range(10)]
    assert texts(read(host(main=others, beside=[ev("hot:MatMul", 0, 1000)]))) == []


def test_a_warm_up_has_a_row_of_its_own_in_the_summary():
    lines = str(run_of([{"a": 900}, {"a": 100}, {"a": 100}]).summary()).splitlines()
    title = lines.index("Where the wall clock went")
    assert [" ".join(line.split()) for line in lines[title + 3 : title + 5]] == [
        "CPU:0 2 steady 200 us 100.0%",
        "CPU:0 1 warming up or compiling 900 us 100.0%",
    ]


def test_the_chart_stacks_the_causes_and_shortens_a_bar_that_dwarfs_the_others():
    steps = [step((CPU, [op("i", "IteratorGetNext", 0, us), op("m", "MatMul", us, 10)])) for us in (10, 10, 790)]
    chart = tfs.plot.step_breakdown(run_of(steps))
    assert [(bar["step"], bar["cause"], bar["y"], bar["y2"], bar.get("text")) for bar in chart.data["values"][2:]] == [
        (1, "compute", 0, 10, None),
        (1, "input", 10, 20, None),
        (2, "compute", 0, 10, None),
        (2, "input", 10, 80, "800 us"),
    ]


def test_a_bar_of_a_long_run_is_the_mean_of_some_steps():
    db = run_of([{"a": 10 + 10 * (number % 2)} for number in range(240)])
    assert [bar["y2"] for bar in tfs.plot.step_breakdown(db).data["values"]] == [15] * 120
    assert rows(db, "SELECT count(*) FROM step_breakdown") == [(240,)]
