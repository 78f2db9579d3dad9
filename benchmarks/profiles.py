"""XSpace to Parquet, beside XProf's events database: python -m benchmarks.profiles --xprof-python PATH"""

import argparse
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import tfstats_arrow as tfs
from benchmarks.harness import race, report

SEED = Path(__file__).resolve().parent.parent / "data/profiles/keras.xplane.pb"
# Each repetition needs its own, or it would be tied to the others.
IDS = {"_p", "_c", "id", "step_num", "group_id", "correlation_id"}
# XProf stays in one process, so that neither side is timed on its imports.
PEER = """
import sys
from xprof.convert.events_db.python.pywrap_events_db_c_api import xspace_to_parquet
print(flush=True)
for line in sys.stdin:
    xspace_to_parquet(input_path=sys.argv[1], output_path=line.strip())
    print(flush=True)
"""


def lengthen(seed: Path, events: int) -> tuple[bytes, int]:
    """A real profile, repeated in time until it has this many events."""
    space = tfs.messages.XSpace.FromString(seed.read_bytes())
    lines = [(plane, line) for plane in space.planes for line in plane.lines]
    count = sum(len(line.events) for _, line in lines)
    period = max(event.offset_ps + event.duration_ps for _, line in lines for event in line.events) + 10**6
    repeats = -(-events // count)
    for plane, line in lines:
        copy = tfs.messages.XLine(events=line.events)
        originals = list(copy.events)
        keys = {key for key, metadata in plane.stat_metadata.items() if metadata.name in IDS}
        ids = [(s, s.WhichOneof("value")) for event in originals for s in event.stats if s.metadata_id in keys]
        for _ in range(repeats - 1):
            for event in originals:
                event.offset_ps += period
            for stat, field in ids:
                setattr(stat, field, (getattr(stat, field) + 100_003) % 2**63)
            line.MergeFrom(copy)
    return space.SerializeToString(), repeats * count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only check that the benchmark runs")
    parser.add_argument("--xprof-python", help="a Python that has xprof; without it, XProf is skipped")
    parser.add_argument("--seed", type=Path, default=SEED, help="the profile to repeat")
    options = parser.parse_args()
    data, events = lengthen(options.seed, 2000 if options.tiny else 1_000_000)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        file = folder / "host.xplane.pb"
        file.write_bytes(data)
        contenders = {"tfstats": lambda: tfs.export(file, tempfile.mkdtemp(dir=folder))}
        if options.xprof_python:
            command = [options.xprof_python, "-c", PEER, str(file)]
            peer = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )

            def wait() -> None:
                if not peer.stdout.readline():
                    raise SystemExit("XProf failed")

            def convert() -> None:
                print(Path(tempfile.mkdtemp(dir=folder)) / "events.parquet", file=peer.stdin, flush=True)
                wait()

            wait()
            contenders["XProf"] = convert
        ((rows,),) = contenders["tfstats"]().sql("SELECT count(*) FROM nodes").fetchall()
        assert rows == events
        seconds = race(contenders, 1 if options.tiny else 3, clock=time.perf_counter)
        report(f"XSpace to Parquet, wall time: {events:,} events, {len(data) / 1e6:.0f} MB", seconds, {"XProf": 5})


if __name__ == "__main__":
    main()
