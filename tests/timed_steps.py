"""What the tests of the answers share. Times are in microseconds."""

import re
from decimal import Decimal

from hypothesis import strategies as st
from support import CPU, op, step, trace_event

import tfstats_arrow as tfs
from tfstats_arrow.answers.blocks.units import readable

STREAM = "/device:GPU:0/stream:7"
interval = st.tuples(st.integers(0, 60), st.integers(0, 20))  # a start and a length
intervals = st.lists(interval, min_size=1, max_size=8)


def in_us(db, query):
    result = db.sql(query)
    timed = [column.endswith("_ns") for column in result.columns]
    return [
        tuple(v / 1000 if ns and v is not None else v for ns, v in zip(timed, row, strict=True))
        for row in result.fetchall()
    ]


def figures_without_evidence(db, finding):
    """The times, sizes, shares and counts in a finding's text that its query does not return."""
    shown = set()
    for record in db.sql(finding["query"]).to_arrow_table().to_pylist():
        for column, value in record.items():
            if isinstance(value, int | float | Decimal):
                shown |= (
                    {f"{value:.0%}", f"{value:.1%}"} if column.endswith("_share") else {readable(column, int(value))[1]}
                )
    stated = re.findall(r"[\d.]+(?:%| [num]?s\b| \w?i?B\b)|\d+(?= (?:slow )?(?:steps|times))", finding["text"])
    assert stated
    return [figure for figure in stated if figure not in shown]


def covered(spans):
    """Each microsecond in which one of them runs."""
    return {us for start, length in spans for us in range(start, start + length)}


def union_us(spans):
    return len(covered(spans))


def in_turn(number, times, device=CPU):
    """The step of this number, in which nodes of these times run one after another."""
    start, ran = 10_000_000 * number, []
    for name, us in times.items():
        ran.append(op(name, "MatMul", start, us))
        start += us
    return step((device, ran))


def log_of(steps):
    """Each is a StepStats, or the times for `in_turn`."""
    traces = [in_turn(number, one) if isinstance(one, dict) else one for number, one in enumerate(steps)]
    return b"".join(trace_event(number, trace) for number, trace in enumerate(traces))


def run_of(steps):
    return tfs.read(log_of(steps), run="r")


def task(number, job="worker"):
    return f"/job:{job}/replica:0/task:{number}/device:CPU:0"


def three_workers(number=0):
    """Task 2 is 40% slower, and the clock of task 1 is 5 s ahead."""
    at = 10_000_000 * number
    return step(
        *(
            (task(n), [op("m", "MatMul", at + skew, us)])
            for n, (skew, us) in enumerate([(0, 1000), (5_000_000, 1000), (0, 1400)])
        )
    )
