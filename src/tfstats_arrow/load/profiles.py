"""XSpace."""

from functools import cache, partial
from pathlib import Path

from tfstats_arrow.containers.hosts import host_of, hosts_in
from tfstats_arrow.flatten.output import Origin, Output
from tfstats_arrow.flatten.xspace.lines import device_of
from tfstats_arrow.flatten.xspace.tables import PLAN, flatten_profile
from tfstats_arrow.load.batch import Batch


class Profiles:
    def __init__(self, out: Output) -> None:
        self._out = out
        self._hosts_in = cache(hosts_in)

    def add_xspace(self, data: memoryview, origin: Origin) -> None:
        file = Path(origin.path)
        host = host_of(data, file.name).name
        # The files beside it count whether they are read or not, so that a device has one name however it is reached.
        others = self._hosts_in(file.parent) if host and file.is_absolute() else []
        shared = {device_of(plane)[1] for other in others if other.name != host for plane in other.planes}

        def qualified(device: str) -> str:
            return f"{host}/{device}" if device.partition(":")[0] in shared else device

        batch = Batch(PLAN, partial(flatten_profile, host=host, qualified=qualified), self._out)
        batch.append(data, origin)
        batch.flush()
