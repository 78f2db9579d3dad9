"""The blind benchmark of findings writes sound programs, and its rules tell a right finding from a wrong one."""

import pytest

from benchmarks.causes import rules
from benchmarks.causes.causes import CAUSES, DECK
from benchmarks.causes.draft import Cause
from benchmarks.causes.generate import Program, generate
from benchmarks.causes.truth import truth

LOGGER = Cause(["python"], ["upload"], key="a", host=True)
SAVE = Cause(["checkpoint"], ["save"], key="b", host=True)
SORT = Cause(["slow_op"], statement="best = sort(x)")
TINY = Cause(["dispatch"], related=["step"])
STAGE = Cause(["loader"], words=["Map"], host=True)


def recorded(*causes, spent=(0.6, 0.3), tracer=True, step_s=0.02):
    """Return the truth of a run of one second, in which a fix would halve the steps."""
    program = Program({"job.py": "x = 1\n    best = sort(x)\n"}, {}, "train", list(causes), [])
    clock = {"wall_s": 1, "steps": 30, "step_s": step_s, "fixed_step_s": step_s / 2, "jax": "0.10"}
    profile = b"Iterator::Map " + b"$job.py:7 upload $job.py:9 save" * tracer
    return truth(program, clock | {"spent_s": dict(zip("ab", spent, strict=True))}, profile)


def test_a_seed_always_gives_the_same_program():
    assert generate(7) == generate(7)
    assert generate(7).files != generate(8).files


def test_a_round_of_seeds_plants_every_cause_in_programs_that_compile():
    programs = [generate(seed) for seed in range(len(DECK))]
    assert {cause.name for program in programs for cause in program.causes} == set(CAUSES)
    for program in programs:
        for name, text in program.files.items():
            compile(text, name, "exec")


@pytest.mark.parametrize(
    ("known", "finding", "right"),
    [
        (recorded(LOGGER), {"reason": "python", "function": "upload"}, True),
        (recorded(LOGGER), {"reason": "python", "function": "train"}, False),
        (recorded(LOGGER), {"reason": "python"}, False),
        (recorded(LOGGER), {"reason": "gc", "function": "upload"}, False),
        (recorded(SAVE), {"reason": "python", "function": "save"}, False),
        (recorded(SAVE, tracer=False), {"reason": "python"}, True),
        (recorded(SAVE, tracer=False), {"reason": "python", "function": "upload"}, False),
        (recorded(SORT), {"reason": "slow_op", "source_file": "/home/job.py", "source_line": 2}, True),
        (recorded(SORT), {"reason": "slow_op", "source_file": "/home/job.py", "source_line": 1}, False),
        (recorded(SORT), {"reason": "slow_op", "source_file": "/lib/numpy.py", "source_line": 2}, False),
        (recorded(TINY), {"reason": "dispatch", "function": "step"}, True),
        (recorded(TINY), {"reason": "dispatch", "function": "upload"}, False),
        (recorded(TINY, tracer=False), {"reason": "python"}, False),
        (recorded(STAGE), {"reason": "loader", "text": "ParallelMapV2 is slow."}, True),
        (recorded(STAGE), {"reason": "loader", "text": "Prefetch is slow."}, False),
        (recorded(LOGGER, SAVE), {"reason": "checkpoint", "function": "save"}, False),
        (recorded(LOGGER, SAVE, spent=(0.4, 0.3)), {"reason": "checkpoint", "function": "save"}, True),
        (recorded(), {"reason": "python"}, False),
    ],
)
def test_the_first_finding_needs_the_cause_and_the_place(known, finding, right):
    assert rules.is_right([finding], known) is right


def test_only_a_healthy_run_may_have_no_finding():
    assert rules.is_right([], recorded())
    assert not rules.is_right([], recorded(LOGGER))


def test_a_cheap_cause_or_a_short_healthy_step_makes_the_run_void():
    assert rules.is_void(recorded(LOGGER, spent=(0.19, 0)))
    assert rules.is_void(recorded(step_s=0.009))
    assert not rules.is_void(recorded(LOGGER))
    assert not rules.is_void(recorded())
