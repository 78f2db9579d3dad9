"""Finds which machine a profile is from, and the other hosts of its run. Only the top of each message is read."""

import mmap
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfstats_arrow.decode.files.remote import Place, children
from tfstats_arrow.decode.files.window import UnreadableError, open_window
from tfstats_arrow.errors import MalformedError
from tfstats_arrow.formats.xspace.batches import PLANES, spans

_HOSTNAMES = 4  # a field of XSpace
_NAME = 2  # a field of XPlane
_SUFFIX = ".xplane.pb"


class Host(NamedTuple):
    name: str | None
    planes: list[str]


class Naming(NamedTuple):
    """The facts that decide whether a profile's devices have their host in their names."""

    host: str | None
    has_peers: bool  # whether every device needs its host
    shared_types: set[str | None]  # the types of device that other hosts have too

    def qualified(self, device: str) -> str:
        return f"{self.host}/{device}" if self.has_peers or device.partition(":")[0] in self.shared_types else device


def host_of(data: memoryview, file_name: str) -> Host:
    """Return a profile's host and planes. If it names no host, use the file's name: the profiler puts it there."""
    name, planes = None, []
    with suppress(MalformedError):  # the decoder will say what is wrong
        name = _first_text(data, _HOSTNAMES)
        for start, end in spans(data, PLANES, 0, len(data)):
            planes.append(_first_text(data[start:end], _NAME) or "")
    if not name and _SUFFIX in file_name:
        name = file_name.partition(_SUFFIX)[0]
    return Host(name or None, planes)


def _first_text(message: memoryview, field: int) -> str | None:
    texts = (str(message[start:end], "utf-8", "replace") for start, end in spans(message, field, 0, len(message)))
    return next(texts, None)


def hosts_in(folder: Place) -> list[Host]:
    """Return the host of each profile in the run that this folder belongs to."""
    files: list[Place] = []
    with suppress(OSError):
        # Hosts that begin to record in different seconds write to different folders of plugins/profile.
        for each in children(folder.parent) if folder.parts[-3:-1] == ("plugins", "profile") else [folder]:
            if each.is_dir():
                files += (file for file in children(each) if file.name.endswith((_SUFFIX, f"{_SUFFIX}.gz")))
    if not isinstance(folder, Path):
        # Remote files have to be fetched, so take one of each name. A lone name is that of the file being read.
        files = list({file.name: file for file in files}.values())
        files = files if len(files) > 1 else []
    return [host for file in files if file.is_file() and (host := _stored_host(file))]


def _stored_host(file: Place) -> Host | None:
    try:
        if file.name.endswith(".gz") or not isinstance(file, Path):
            with open_window(file) as window:
                return host_of(window.rest(), file.name)
        with file.open("rb") as stored, mmap.mmap(stored.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return host_of(memoryview(mapped), file.name)
    except (OSError, ValueError, MalformedError, UnreadableError):  # reading it in its turn reports the cause
        return None
