"""Works out what each planted cause cost by the program's own clock, and what the profile shows of its place."""

import re
from dataclasses import asdict

from benchmarks.causes.draft import Cause
from benchmarks.causes.generate import Program


def timed_share(cause: Cause, clock: dict) -> float:
    """Return a timed cause's share of the profiled wall clock, less any part of it that the steps hid."""
    seconds = clock["spent_s"].get(cause.key, 0.0)
    if cause.overlaps:
        seconds = min(seconds, clock["wall_s"] - clock["steps"] * clock["step_s"])
    return max(seconds, 0.0) / clock["wall_s"]


def share(cause: Cause, program: Program, clock: dict) -> float:
    """Return a cause's share. A fix saves the same part of the steps in the profile as it did unprofiled."""
    if cause.key:
        return timed_share(cause, clock)
    rest = 1 - sum(timed_share(other, clock) for other in program.causes if other.key)
    return rest * (1 - clock["fixed_step_s"] / clock["step_s"])


def traced(program: Program, profile: bytes, function: str = "") -> bool:
    """Return True if Python's tracer recorded this function of the program, or any of them.

    The option does not tell: the TensorBoard callback has none, and some builds of TensorFlow ignore theirs.
    """
    files = "|".join(map(re.escape, program.files))
    return bool(re.search(rf"\$({files}):\d+ {function}".encode(), profile))


def unplanned_share(program: Program, clock: dict) -> float:
    """Return the share of the wall clock that went neither to the steps as rehearsed, nor to a timed cause."""
    if any(not cause.key for cause in program.causes):
        return 0.0  # The profiler itself slows such steps down, by several times if they run op by op.
    timed = sum(timed_share(cause, clock) for cause in program.causes + program.cheap)
    return max(1 - timed - clock["steps"] * clock["step_s"] / clock["wall_s"], 0.0)


def place(cause: Cause, program: Program, profile: bytes) -> dict:
    """Find the wasteful line, and search the profile's raw bytes for the names that a finding should give."""
    script, text = next(iter(program.files.items()))
    lines = [line.strip() for line in text.splitlines()]
    return {
        "file": script if cause.statement else None,
        "line": lines.index(cause.statement) + 1 if cause.statement else None,
        "traced": bool(cause.functions) and traced(program, profile, cause.functions[0]),
        "words": [word for word in cause.words if word.encode() in profile] if shows_stages(cause, profile) else [],
    }


def shows_stages(cause: Cause, profile: bytes) -> bool:
    """Return False for a loader whose profile has no events of tf.data, as when JAX's profiler made it."""
    return "loader" not in cause.reasons or b"Iterator::" in profile


def truth(program: Program, clock: dict, profile: bytes) -> dict:
    """Return the contents of truth.json, with the costliest cause first."""
    causes = [
        asdict(cause) | place(cause, program, profile) | {"share": round(share(cause, program, clock), 3)}
        for cause in program.causes
    ]
    return {
        **program.traits,
        "tracer": traced(program, profile),
        "jax": clock["jax"],
        "script": next(iter(program.files)),
        "loop": program.loop,
        "causes": sorted(causes, key=lambda cause: -cause["share"]),
        "cheap_share": round(sum(timed_share(cause, clock) for cause in program.cheap), 3),
        "unplanned_share": round(unplanned_share(program, clock), 3),
        "clock": clock,
    }
