"""The labels that users give to runs. Each records when it was set, so that a merge can keep the later value."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from tfstats_arrow.decode.files.listing import path_text
from tfstats_arrow.errors import Error


class Label(NamedTuple):
    value: str | None  # None once it has been removed
    set_ns: int


Labels = dict[str, dict[str, Label]]  # by run, then by key
GivenLabels = Mapping[str, object]


def as_text(given: GivenLabels) -> dict[str, str | None]:
    if not isinstance(given, Mapping) or not all(isinstance(key, str) and key for key in given):
        raise Error("labels are a dict whose keys are text and not empty, such as {'commit': '4f2a'}")
    return {path_text(key): None if value is None else path_text(str(value)) for key, value in given.items()}


def set_labels(labels: Labels, run: str, values: Mapping[str, str | None]) -> None:
    own = labels.setdefault(run, {})
    for key, value in values.items():
        # The new value must win a merge against the old, even if that was set on a machine whose clock was ahead.
        earliest = own[key].set_ns + 1 if key in own else 0
        own[key] = Label(value, max(time.time_ns(), earliest))


def merge_labels(labels: Labels, run: str, theirs: Mapping[str, Label]) -> bool:
    """Give a run each of their labels that is new or was set later. Return True if there was any."""
    own = labels.get(run, {})
    later = {key: label for key, label in theirs.items() if key not in own or label.set_ns > own[key].set_ns}
    if later:
        labels[run] = own | later
    return bool(later)


def labels_of(labels: Labels, run: str) -> dict[str, str]:
    return {key: label.value for key, label in sorted(labels.get(run, {}).items()) if label.value is not None}
