"""Parses a trace's device strings into the device, and the role of the rows on that track."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache

_TRACK = re.compile(
    r"/?(job:(?P<job>[^/]+)/?)?(replica:(?P<replica>\d{1,18})/?)?(task:(?P<task>\d{1,18})/?)?"
    r"((device:)?(?P<type>[a-z]\w*):(?P<index>\d+|\*|cpu))?( \(.*\)(?=/|$))?(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)


class Role(IntEnum):
    """The sort of row that a track holds. Where a GPU's tracks repeat a row, the one with the lowest role counts."""

    STREAM = 0
    MEMCPY = 1
    ALL_STREAMS = 2
    EXECUTOR = 3
    HOST = 4
    OTHER = 5


@dataclass(frozen=True)
class Track:
    role: Role
    local_name: str | None  # the device within its task
    type: str | None = None
    job: str | None = None
    replica: int | None = None
    task: int | None = None
    stream: int | None = None
    copies_only: bool = False

    @cached_property
    def device(self) -> str | None:
        if self.job in (None, "localhost") and not self.task and not self.replica:
            return self.local_name
        replica = f"[{self.replica}]" if self.replica else ""
        task = f"{self.job or 'task'}{replica}:{self.task or 0}"
        return f"{task}/{self.local_name}" if self.local_name else task


@lru_cache(maxsize=4096)
def parse_track(text: str) -> Track:
    match = _TRACK.fullmatch(text)
    assert match  # every part is optional
    device_type, index, rest = (match["type"] or "").upper(), match["index"], match["rest"].lower()
    if not device_type and not match["job"]:
        return Track(Role.EXECUTOR, text or None)
    stream = re.search(r"/stream[:#](\d{1,18})", rest, re.ASCII)
    if device_type == "HOST":
        role, device_type, index = Role.HOST, "CPU", "0"
    elif rest.endswith("/stream:all"):
        role = Role.ALL_STREAMS
    elif rest.endswith("/memcpy"):
        role = Role.MEMCPY
    elif stream or "null stream" in rest:
        role = Role.STREAM
    else:
        role = Role.OTHER if rest.strip("/ ") else Role.EXECUTOR
    return Track(
        role,
        local_name=(device_type if index == "*" else f"{device_type}:{index}") if device_type else None,
        type=device_type or None,
        job=match["job"],
        replica=int(match["replica"]) if match["replica"] else None,
        task=int(match["task"]) if match["task"] else None,
        stream=int(stream[1]) if stream else None,
        copies_only="memcpy" in rest,
    )


def parse_tracks(texts: Sequence[str], steps: Sequence[int]) -> list[Track]:
    """Parse device strings. Tracers leave the job out, so take it from the step's only device of that name, if any."""
    tracks = [parse_track(text) for text in texts]
    owners: dict[tuple[int, str | None], dict[str | None, Track]] = defaultdict(dict)
    for step, track in zip(steps, tracks, strict=True):
        if track.job:
            owners[step, track.local_name][track.device] = track
    for index, (step, track) in enumerate(zip(steps, tracks, strict=True)):
        if not track.job and len(candidates := owners[step, track.local_name]) == 1:
            (owner,) = candidates.values()
            tracks[index] = replace(track, job=owner.job, replica=owner.replica, task=owner.task)
    return tracks
