"""The line or function that a diff blames, in recorded and in built profiles. Times are in microseconds."""

import pytest
from support import DATA, SHARED, needs_shared
from xspaces import ev, host, read

import tfstats_arrow as tfs
from tfstats_arrow.answers.analyses.diff.changes import PARTS
from tfstats_arrow.views.moved_lines import DEFINITION, Line, alike, moved

pytestmark = pytest.mark.slow
EDITS = DATA / "edits"


def recorded(edit, **options):
    return tfs.diff(EDITS / "base.xplane.pb.gz", EDITS / f"{edit}.xplane.pb.gz", **options).to_pylist()


def blamed(rows):
    worse = (row for row in rows if row["verdict"] == "worse" and row["subject"] not in ("step", "memory"))
    return [(row["subject"], row["function"], row["source_line"]) for row in worse]


@pytest.mark.parametrize("by", ["line", "node", "op", "layer"])
def test_lines_that_only_moved_are_the_same(by):
    assert {row["verdict"] for row in recorded("moved", by=by)} == {"same"}


@pytest.mark.parametrize(
    ("edit", "place"), [("sorting", ("line", "loss_of", 12)), ("saving", ("activity", "save", 20))]
)
def test_the_edit_is_blamed_and_the_parts_add_up_to_the_programs_own_clock(edit, place):
    rows = recorded(edit)
    assert blamed(rows) == [place]
    clock = {name: float(ms) * 1e6 for name, ms, _ in map(str.split, (EDITS / "clock.txt").read_text().splitlines())}
    assert (rows[0]["base"], rows[0]["new"]) == pytest.approx((clock["base"], clock[edit]), rel=0.03)
    parts = [row for row in rows if row["subject"] in PARTS]
    for column in ("base", "new", "delta"):
        assert sum(row[column] or 0 for row in parts) == pytest.approx(rows[0][column])


def test_the_other_lines_of_an_edited_function_are_found_again():
    lines = {row["source_line"]: row for row in recorded("sorting") if row["subject"] == "line"}
    for first_product_or_second in (11, 14):  # they were lines 9 and 10
        assert lines[first_product_or_second]["relative_delta"] == pytest.approx(0, abs=0.15)


def test_renumbered_instructions_are_neither_added_nor_removed():
    def profile(first):
        names = [f"fusion.{first}", f"fusion.{first + 1}", f"copy.{first}.clone"]
        marks = [ev("train", 1000 * n, 1000, step_num=n, _r=1) for n in range(10)]
        ops = [ev(name, 1000 * n + 200 * at, 100, hlo_op=name) for n in range(10) for at, name in enumerate(names)]
        return read(host(main=marks, pool=ops))

    nodes = [row for row in tfs.diff(profile(1), profile(7)).to_pylist() if row["subject"] == "node"]
    assert sorted((row["verdict"], row["new"]) for row in nodes) == [("same", 100_000), ("same", 200_000)]


def lines(function, *kinds, file="/a/model.py", first=10):
    return {Line(function, file, first + n): frozenset(kind.split()) for n, kind in enumerate(kinds) if kind}


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (lines("f", "dot", "tanh", "dot", file=r"C:\b\model.py", first=20), {10: 20, 11: 21, 12: 22}),
        (lines("f", "dot", "sort", "tanh", "", "dot"), {10: 10, 11: 12, 12: 14}),
        (lines("f", "dot", "erf", "dot"), {10: 10, 11: 11, 12: 12}),
        (lines("f", "dot", "sort", "tanh mul", "dot"), {10: 10, 11: 12, 12: 13}),
        (lines("f", "dot", "dot"), {10: 10, 12: 11}),
        (lines("f", "dot", "tanh", "dot", file="/a/layers.py", first=1), {10: 1, 11: 2, 12: 3}),
        (lines("renamed", "dot", "tanh", "dot", first=5), {10: 5, 11: 6, 12: 7}),
        (lines("other", "sort"), {}),
    ],
    ids=["shifted", "inserted", "edited", "both", "deleted", "another file", "renamed", "gone"],
)
def test_where_the_lines_of_a_function_went(new, expected):
    found = moved(lines("f", "dot", "tanh", "dot"), new)
    assert {old.source_line: line.source_line for old, line in found.items()} == expected


@pytest.mark.parametrize(("calls", "first", "is_renamed"), [("", 10, True), ("", 30, False), ("time.sleep", 30, True)])
def test_a_function_of_the_host_was_renamed_if_it_has_the_same_line_or_makes_the_same_calls(calls, first, is_renamed):
    runs = f"{DEFINITION} {calls}"
    assert bool(moved(lines("load", runs), lines("fetch", runs, first=first))) == is_renamed


def test_a_line_that_is_put_in_among_its_like_is_one_of_them():
    new = lines("f", "sum", "dot tanh", "dot tanh", "dot tanh", "mean")
    assert alike(Line("f", "/a/model.py", 13), new) == [11, 12, 13]


def loop(after=lambda number: [], *, work=1000, beside=0, first_line=1):
    """Return 16 steps of the function `train`. Each computes, and then makes the calls that `after` gives, in turn."""
    main, pool, other, now = [], [], [], 0
    for number in range(16):
        calls = after(number)
        length = 100 + work + sum(us for _, us in calls)
        main += [ev("train", now, length, step_num=number, _r=1), ev("PjitFunction(step)", now, 100)]
        main.append(ev("$api.py:9 block_until_ready", now + 100, work))
        pool += [ev(f"dense{n}/MatMul:MatMul", now + 100 + n * work / 4, work / 4) for n in range(4)]
        other += [ev("$data.py:5 decode", now + 100, beside)] if beside else []
        now += 100 + work
        for name, us in calls:
            main.append(ev(name, now, us))
            now += us
    return read(host(main=[ev(f"$job.py:{first_line} train", 0, now), *main], pool=pool, other=other))


def every(period, name, us):
    return lambda number: [(name, us)] * (number % period == period - 1)


def diff(base, new):
    return tfs.diff(base, new).to_pylist()


@pytest.mark.parametrize(
    ("base", "new"),
    [
        (lambda number: [], every(5, "$job.py:9 save", 90_000)),
        (every(5, "$job.py:7 save", 3000), every(5, "$job.py:9 save", 6000)),
        (every(12, "$job.py:7 save", 3000), every(4, "$job.py:9 save", 3000)),
        (every(1, "$job.py:7 save", 500), every(1, "$job.py:9 save", 700)),
    ],
    ids=["new", "longer", "more often", "in every step"],
)
def test_a_function_that_costs_more_is_blamed_though_it_moved(base, new):
    rows = diff(loop(base), loop(new, first_line=3))
    assert (rows[0]["name"], rows[0]["verdict"], blamed(rows)) == ("step", "worse", [("activity", "save", 9)])
    assert "worse" not in {row["verdict"] for row in diff(loop(new), loop(base))}


def test_a_loader_that_is_steady_is_judged_by_its_own_noise():
    def run(us):  # the machine is busy, so that other work on the host varies a lot
        return loop(lambda number: [("$job.py:7 load", us), ("$job.py:20 other", 1000 + 300 * (number * 7 % 11))])

    assert blamed(diff(run(4000), run(5200))) == [("activity", "load", 7)]


def test_one_more_of_the_same_stall_in_the_window_is_no_regression():
    def saves_in(*steps):
        return loop(lambda number: [("$job.py:7 save", 3000)] * (number in steps))

    assert {row["verdict"] for row in diff(saves_in(8), saves_in(3, 13))} == {"same"}


def compiling_in(*steps):
    return loop(lambda number: [("backend_compile", 20_000)] * (number in steps))


def test_a_run_that_has_begun_to_recompile_is_worse():
    rows = diff(compiling_in(0), compiling_in(0, 9))
    assert [(row["name"], row["verdict"]) for row in rows[:1]] == [("step", "worse")]
    assert (rows[1]["reason"], rows[1]["delta"]) == ("compile", pytest.approx(20e6 / 15))


def test_a_second_compilation_is_part_of_the_warm_up_only_if_both_sides_have_it():
    assert diff(compiling_in(0, 1), compiling_in(0, 1))[-1]["verdict"] == "same"
    assert next(row["new"] for row in diff(compiling_in(0, 1), compiling_in(0, 1)) if row["name"] == "step") == 1.1e6
    assert diff(compiling_in(0), compiling_in(0, 1))[0]["verdict"] == "worse"


def test_work_beside_the_ops_is_blamed_in_place_of_the_machine():
    rows = diff(loop(beside=10), loop(work=1600, beside=1500))
    assert blamed(rows) == [("background", "decode", 5)]
    assert "machine" not in rows[0]["explanation"]
    assert "machine" in diff(loop(beside=10), loop(work=1600, beside=16))[0]["explanation"]


def test_a_fetch_that_ends_an_overlap_is_blamed_and_not_the_work_that_it_exposes():
    def profile(fetches):
        main, pool, length = [], [], 4100 + 3000 * fetches
        for number in range(12):
            now = number * length
            main += [ev("train", now, length, step_num=number, _r=1), ev("PjitFunction(step)", now, 100)]
            main += [ev("$job.py:7 log", now + 100, 4000), ev("$array.py:3 __float__", now + 100, 4000)] * fetches
            main.append(ev("$job.py:12 load", now + 100 + 4000 * fetches, 3000))
            pool.append(ev("dense/MatMul:MatMul", now + 100, 4000))
        return read(host(main=[ev("$job.py:1 train", 0, 12 * length), *main], pool=pool))

    assert blamed(diff(profile(False), profile(True))) == [("overlap", "log", 7)]


@needs_shared
@pytest.mark.parametrize("case", ["periodic_stall", "added_op"])
def test_recorded_slowdowns_that_medians_and_missing_markers_hid(tfstats, case):
    base, new = (SHARED / "cases/causes" / case / side for side in ("base", "new"))
    assert [tfstats("diff", *sides).status for sides in ((base, new), (new, base))] == [1, 0]
