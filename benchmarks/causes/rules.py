"""The rules by which a run is scored. They ask of a finding only what its profile can know.

The cause
    The finding's `reason` is the planted one. A hand-written NumPy loader may also be `python`, as a hand-written
    logger and a stall are. Without Python's tracer, any host work may be `python`: a loader, a callback, a save,
    garbage collection, and the jobs that a sync exposes. An evaluation or a callback inside a program may not, as the
    profile shows their programs.

The place
    A wasteful line needs its exact file and line. Under TensorFlow, whose ops have no lines, the text names the layer.

    If Python's tracer recorded the innermost function of the cause, `function` is that one. For an evaluation, its
    jitted function is as good. For a callback inside a program, so is the step that calls it.

    Otherwise the finding names no unrelated function. It names none, the cause's own, the loop's, or a function of the
    step if the cause lies in the step. This covers runs without the tracer, threads that the tracer misses, work that
    is all a library's, and causes that have no one place, such as tiny steps or recompiling. If the profile has
    tf.data's events, the text must also name the stage.

The run
    Of two causes the first finding gives the costlier, or either if they are within a factor of 1.5. A run is void if
    no cause cost 20% of the wall clock, or if something that was not planted cost more, as on a busy machine.

    A healthy run must have no finding at all. It is void if its steps took under 10 ms, its loading and logging took
    over 10% of the wall clock, or something that was not planted took over half.
"""

from pathlib import PurePath

LEAST_SHARE = 0.2
CLOSE_FACTOR = 1.5
LEAST_HEALTHY_STEP_S = 0.010
MOST_CHEAP_SHARE = 0.1
MOST_UNPLANNED_SHARE = 0.5


def is_void(truth: dict) -> bool:
    if truth["causes"]:
        return truth["causes"][0]["share"] < max(LEAST_SHARE, truth["unplanned_share"])
    disturbed = truth["cheap_share"] > MOST_CHEAP_SHARE or truth["unplanned_share"] > MOST_UNPLANNED_SHARE
    return disturbed or truth["clock"]["step_s"] < LEAST_HEALTHY_STEP_S


def right_reason(finding: dict, cause: dict, truth: dict) -> bool:
    unnamed_host_work = cause["host"] and not truth["tracer"]
    return finding.get("reason") in cause["reasons"] + ["python"] * unnamed_host_work


def right_place(finding: dict, cause: dict, truth: dict) -> bool:
    function, text = finding.get("function") or None, (finding.get("text") or "").lower()
    in_text = any(word.lower() in text for word in cause["words"])
    if cause["line"]:
        file = PurePath(finding.get("source_file") or "").name
        return in_text or (file, finding.get("source_line")) == (cause["file"], cause["line"])
    if cause["traced"]:
        return function in cause["functions"] or (in_text and function in (None, truth["loop"], *cause["related"]))
    related = function in (None, truth["loop"], *cause["functions"], *cause["related"])
    return related and (in_text or not cause["words"])


def names(finding: dict, cause: dict, truth: dict) -> bool:
    """Return True if the finding gives both the cause and its place."""
    return right_reason(finding, cause, truth) and right_place(finding, cause, truth)


def leading_causes(truth: dict, least: float = LEAST_SHARE) -> list[dict]:
    """Return the causes that the first finding may give."""
    least = max(truth["causes"][0]["share"] / CLOSE_FACTOR, least)
    return [cause for cause in truth["causes"] if cause["share"] >= least]


def is_right(findings: list[dict], truth: dict) -> bool:
    """Return True if a slow run's first finding is right, or a healthy run has no finding."""
    if not truth["causes"]:
        return not findings
    return bool(findings) and any(names(findings[0], cause, truth) for cause in leading_causes(truth))


def finds_all(findings: list[dict], truth: dict) -> bool:
    return all(any(names(finding, cause, truth) for finding in findings) for cause in truth["causes"])
