"""Reads the `trace.json.gz` that the profiler of TensorFlow 2 and JAX exports, by turning it back into a profile."""

from pathlib import PurePath

from tfstats_arrow.errors import MalformedError, Problem
from tfstats_arrow.formats.format import Format, Kind, OpenFile, Reader
from tfstats_arrow.formats.rows.output import Origin
from tfstats_arrow.formats.trace_json import files
from tfstats_arrow.formats.trace_json.files import host_in, hosts_beside
from tfstats_arrow.formats.trace_json.space import SpaceBuilder

_PARTIAL = Problem(
    "partial_profile",
    "this JSON was drawn from a profile, and lacks its memory, its peaks, its steps that have no number, XLA's programs"
    " (so only a TPU's ops have lines and FLOPs, and a collective on a CPU can pass for computing) and the ties between"
    " threads (so work can count in a later step); put the .xplane.pb beside it to have those",
    severity="note",
)


class TraceJsonReader(Reader):
    def read(self, file: OpenFile, origin: Origin) -> bool:
        try:
            built = SpaceBuilder(file.window.rest())
        except MalformedError as error:
            self.out.report(origin, Problem("malformed", f"not a whole trace_json: {error.cause}", error.offset))
            return False
        self.out.report(origin, _PARTIAL)
        if built.num_skipped:
            message = f"skipped the events that are not as the profiler writes them: {built.num_skipped:,}"
            self.out.report(origin, Problem("malformed", message))
        if built.is_cut:
            message = f"the profiler writes only the first {built.num_events:,} events as JSON; the .xplane.pb has all"
            self.out.report(origin, Problem("events_dropped", message))
        if host := host_in(PurePath(origin.path).name):
            others = set() if isinstance(file.content, bytes) else hosts_beside(file.content) - {host}
            built.space.hostnames.append(host)
            built.space.hostnames.extend(name.encode(errors="backslashreplace") for name in sorted(others))
        return self.context.hand_on("xspace_among_hosts", memoryview(built.space.SerializeToString()), origin)


FORMAT = Format(
    name="trace_json",
    revision=2,
    kinds=(Kind("trace_json", encoding="json", is_surely=lambda head: files.is_trace_json(head.data)),),
    tables=(),
    reader=TraceJsonReader,
    hands_on=("xspace_among_hosts",),
    usual_names=files.USUAL_NAME,
    records_times=True,
    neighbour_names=files.USUAL_NAME,  # devices are named for their host once there are two
    files_for=files.best_copy,
    repeats=files.repeats,
)
