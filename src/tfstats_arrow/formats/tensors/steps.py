"""Reads the step from the name of a file of weights, which users choose freely."""

import re

_FRACTION = re.compile(r"[0-9]+(\.[0-9]+)+(e-?[0-9]+)?|[0-9]+e-[0-9]+")
_NUMBER = r"([0-9]{1,18})(?![0-9])"
# The first of these that a name has exactly once gives its step.
_STEPS = (
    re.compile(rf"(?<![a-z])(?:step|iter|iteration)s?[-_=.]?{_NUMBER}"),
    re.compile(rf"(?<![a-z])(?:epochs?|ep|ckpt|checkpoint)[-_=.]?{_NUMBER}"),
    re.compile(rf"(?<![a-z0-9])(?:model|weights|cp|e|w)?{_NUMBER}(?![a-z])"),
)


def step_in_name(stem: str) -> int | None:
    """Return the step in a file's name without its suffix.

    That is 3 for `ep3` and for `weights.03-0.52`, whose other number is a loss, and None for `resnet50`.
    """
    words = _FRACTION.sub("", stem.lower())
    for pattern in _STEPS:
        if len(numbers := pattern.findall(words)) == 1:
            return int(numbers[0])
    return None
