import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfstats_arrow.formats.xspace.nesting import Nesting, best_nesting


def by_definition(intervals):
    """Nest intervals slowly: a holder is the latest earlier interval that ends no sooner, and is no instant."""
    parents, covered = [], [set() for _ in intervals]
    for row, (start, end) in enumerate(intervals):
        holders = [at for at, (begins, ends) in enumerate(intervals[:row]) if ends >= end and ends > begins]
        parents.append(max(holders, default=-1))
        if holders:
            covered[parents[-1]].update(range(start, end))
    return parents, [len(each) for each in covered]


@pytest.mark.parametrize("make", [Nesting, best_nesting])
@given(st.lists(st.tuples(st.integers(-5, 12), st.integers(0, 9)), min_size=1, max_size=12), st.integers(0, 12))
def test_holders_and_covered_time(make, spans, cut):
    intervals = sorted(((start, start + length) for start, length in spans), key=lambda each: (each[0], -each[1]))
    start_ps, end_ps = np.array(intervals).T * 1000
    rows = np.arange(len(intervals))
    nesting, parent, covered = make(), np.full(len(rows), -1, np.int32), np.zeros(len(rows), np.int64)
    for part in (slice(cut), slice(cut, None)):
        nesting.add(rows[part], start_ps[part], end_ps[part], parent, covered)
    assert (parent.tolist(), covered.tolist()) == by_definition(intervals)
