"""Reads the profiler's XSpace files into the same tables as traces."""

from collections.abc import Callable
from functools import cache
from pathlib import PurePath

from tfstats_arrow.decode.files.remote import Place
from tfstats_arrow.errors import Problem
from tfstats_arrow.formats.format import Context, Format, Kind, OpenFile, Reader
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.xspace import tables
from tfstats_arrow.formats.xspace.batches import decode_outline, event_batches
from tfstats_arrow.formats.xspace.events import Events
from tfstats_arrow.formats.xspace.flatten import flatten_profile
from tfstats_arrow.formats.xspace.hosts import Naming, host_of, hosts_in
from tfstats_arrow.formats.xspace.lines import device_of
from tfstats_arrow.schema import executions
from tfstats_arrow.schema.table import tables_in


class ProfileReader(Reader):
    """Decodes a whole profile before it adds any row, and flattens it once the file's bytes have been released."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._hosts_in = cache(hosts_in)
        self._folders: dict[int, Place] = {}  # by source_id, for the profiles that are files
        self._flatten_decoded: Callable[[], None] | None = None

    def read(self, file: OpenFile, origin: Origin) -> bool:
        if not isinstance(file.content, bytes):
            self._folders[origin.source_id] = file.content.parent
        was_read = super().read(file, origin)
        file.window.release()
        self.flush()
        return was_read

    def add(self, kind: str, data: memoryview, origin: Origin) -> None:
        self.flush()
        problems: list[Problem] = []
        space = decode_outline(data, problems.append)
        events = Events(space.entries("planes"), event_batches(data, space, problems.append), problems.append)
        has_peers = kind == "xspace_among_hosts" and len(space.entries("hostnames")) > 1
        naming = self._naming(data, origin, has_peers)

        def flatten() -> None:
            flatten_profile(space, events, origin, self.context, naming)
            for problem in dict.fromkeys(problems):  # each batch can find the same
                self.out.report(origin, problem)

        self._flatten_decoded = flatten

    def flush(self) -> None:
        flatten, self._flatten_decoded = self._flatten_decoded, None
        if flatten:
            flatten()

    def _naming(self, data: memoryview, origin: Origin, has_peers: bool) -> Naming:
        folder = self._folders.get(origin.source_id)
        host = host_of(data, PurePath(origin.path).name).name
        # The files beside it count whether they are read or not, so that a device has one name however it is reached.
        others = self._hosts_in(folder) if host and folder else []
        shared = {device_of(plane)[1] for other in others if other.name != host for plane in other.planes}
        return Naming(host, has_peers, shared)


FORMAT = Format(
    name="xspace",
    revision=5,
    kinds=(Kind("xspace", "XSpace", name_hint="xplane|xspace", tie_rank=1, telling_keys="planes"),),
    tables=tables_in(executions, tables),
    reader=ProfileReader,
    payloads=("xspace_among_hosts",),  # an XSpace whose `hostnames` go on with the other hosts of its run
    hands_on=("profiled_hlo",),
    usual_names=r"\.xplane\.pb",
    records_times=True,
    neighbour_names=r"\.xplane\.pb",  # devices are named for their host once there are two
)
