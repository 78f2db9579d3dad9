"""Many steps are replayed at once, and a few one edge at a time. Both ways must agree with the worked answer."""

import pytest
from support import CPU, op, step, trace_event, write

import tfstats_arrow as tfs


@pytest.mark.parametrize("count", [2, 60])
def test_each_step_has_its_own_slack_and_replay(tmp_path, count):
    """In step n, `a` feeds a product of 100 + 2n us and a sort of 70 us, which both feed `d`."""

    def diamond(n):
        ops = [op("a", "Const", 0, 10), op("b", "MatMul", 10, 100 + 2 * n, "a"), op("c", "Sort", 10, 70, "a")]
        return step((CPU, [*ops, op("d", "Add", 110 + 2 * n, 5, "b, c")]))

    db = tfs.read(write(tmp_path / "events.out.tfevents.1", *(trace_event(n, diamond(n)) for n in range(count))))
    assert db.what_if("MatMul")["best_ns"].to_pylist() == [1000 * (15 + max(50 + n, 70)) for n in range(count)]
    slack = [row["slack_ns"] for row in db.slack().to_pylist() if row["name"] == "c"]
    assert slack == [1000 * (30 + 2 * n) for n in range(count)]
