"""A million scalars into a table, beside a Python loop, TensorBoard's EventAccumulator and, if installed, tbparse."""

import argparse
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pyarrow.compute as pc
import tensorboard_data_server

import tfstats_arrow as tfs
from benchmarks.harness import PEAK_MB, race, report
from benchmarks.inputs import framed
from benchmarks.processes import TFSTATS, compile_bytecode
from tfstats_arrow import messages
from tfstats_arrow.decode.framing import masked_crc

TAGS = [f"train/metric_{number}" for number in range(10)]
EXPORT = f"""{PEAK_MB}
import sys, tfstats_arrow as tfs
tfs.export(sys.argv[1], sys.argv[2], workers=1)
print(peak_mb())
"""
# Both read records through TensorFlow if it is installed, and otherwise with a much slower checksum in Python.
_PEER = """
import contextlib, struct, sys, time
{imports}
with contextlib.suppress(ImportError):
    import tensorflow
path, form = sys.argv[1:]
began = time.process_time()
{reading}
print(time.process_time() - began, total)
"""
PEERS = {
    "EventAccumulator": _PEER.format(
        imports="from tensorboard.backend.event_processing.event_accumulator import EventAccumulator",
        reading="""
reader = EventAccumulator(path, size_guidance={"scalars": 0, "tensors": 0}).Reload()
tensors = (each.tensor_proto for tag in reader.Tags()["tensors"] for each in reader.Tensors(tag))
total = sum(struct.unpack("<f", tensor.tensor_content)[0] for tensor in tensors)
total += sum(each.value for tag in reader.Tags()["scalars"] for each in reader.Scalars(tag))""",
    ),
    "tbparse": _PEER.format(
        imports="from tbparse import SummaryReader",
        reading='total = getattr(SummaryReader(path, event_types={form}), form)["value"].astype(float).sum()',
    ),
}


def write_scalars(path: Path, count: int, *, as_tensors: bool) -> Path:
    """One value in each record: as TensorFlow 2 writes it, or else as TensorFlow 1 and PyTorch do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    event = messages.Event(summary={"value": [{}]})
    value = event.summary.value[0]
    if as_tensors:
        value.metadata.plugin_data.plugin_name, value.tensor.dtype = "scalars", messages.DT_FLOAT
        value.tensor.tensor_shape.SetInParent()
    with path.open("wb") as file:
        for number in range(count):
            event.wall_time, event.step, value.tag = 1.7e9 + number / 1e3, number // len(TAGS), TAGS[number % len(TAGS)]
            if as_tensors:
                value.tensor.tensor_content = struct.pack("<f", number / 8)
            else:
                value.simple_value = number / 8
            file.write(framed(event.SerializeToString()))
    return path


def ours(path: Path) -> float:
    return pc.sum(tfs.read(path).scalars["value"]).as_py()


def with_a_loop(path: Path) -> float:
    """Verifies both checksums of each record, parses it, and keeps its values."""
    data, at, rows, parse = path.read_bytes(), 0, [], messages.Event.FromString
    while at < len(data):
        length, checksum = struct.unpack_from("<QI", data, at)
        payload = data[at + 12 : at + 12 + length]
        (footer,) = struct.unpack_from("<I", data, at + 12 + length)
        if (masked_crc(data[at : at + 8]), masked_crc(payload)) != (checksum, footer):
            raise SystemExit("a record is damaged")
        event = parse(payload)
        for value in event.summary.value:
            number = (
                struct.unpack("<f", value.tensor.tensor_content)[0] if value.HasField("tensor") else value.simple_value
            )
            rows.append((value.tag, event.step, event.wall_time, number))
        at += 16 + length
    return sum(row[-1] for row in rows)


def in_a_peer(name: str, python: str, path: Path, *, as_tensors: bool) -> tuple[float, float] | None:
    """Its CPU seconds, without the imports, and the sum of its values. None if it is not installed."""
    command = [python, "-c", PEERS[name], str(path), "tensors" if as_tensors else "scalars"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if "ModuleNotFoundError" in done.stderr:
        return None
    done.check_returncode()
    seconds, total = map(float, done.stdout.split())
    return seconds, total


def compare(path: Path, count: int, options: argparse.Namespace, *, as_tensors: bool) -> None:
    write_scalars(path, count, as_tensors=as_tensors)

    def check(name: str, total: float) -> None:
        if total != count * (count - 1) / 16:
            raise SystemExit(f"{name} does not give the values that were written")

    ours(path)  # so that no import is timed
    contenders = {
        "tfstats": lambda: check("tfstats", ours(path)),
        "Python loop": lambda: check("the loop", with_a_loop(path)),
        "tfstats, only `nodes`": lambda: tfs.read(path).nodes,
    }
    seconds = race(contenders, options.rounds)
    for name in () if options.no_peers else PEERS:
        if measured := in_a_peer(name, options.tensorflow_python, path, as_tensors=as_tensors):
            check(name, measured[1])
            seconds[name] = [measured[0]] * options.rounds  # one round of these takes minutes
        else:
            print(f"{name} is not installed")
    writer = "TensorFlow 2" if as_tensors else "TensorFlow 1 and PyTorch"
    title = f"{count:,} scalars in the form of {writer}, {path.stat().st_size / 1e6:.0f} MB, CPU time"
    report(title, seconds, targets={"Python loop": 10, "EventAccumulator": 50})


def beside_the_data_server(path: Path, rounds: int) -> None:
    """TensorBoard's server listens on 127.0.0.1 and gets no request. It is timed until it has loaded the log."""
    flags = "--host 127.0.0.1 --port 0 --reload once --checksum --samples-per-plugin scalars=all --die-after-stdin -v"
    serve = [tensorboard_data_server.server_binary(), "--logdir", path.parent, *flags.split()]
    query = [*TFSTATS, "sql", "SELECT count(*), sum(value) FROM scalars", path]

    def server() -> None:
        with subprocess.Popen(serve, stdin=PIPE, stdout=DEVNULL, stderr=PIPE, text=True) as process:
            has_loaded = any("Finished load cycle" in line for line in process.stderr)
            process.kill()
        if not has_loaded:
            raise SystemExit("TensorBoard's data server stopped before it had loaded the log")

    contenders = {"tfstats sql": lambda: subprocess.run(query, check=True, stdout=DEVNULL), "its data server": server}
    report(
        "The same beside TensorBoard, whole process, wall time",
        race(contenders, rounds, time.perf_counter, warm=False),
        {},
    )


def export_memory(path: Path) -> None:
    """Records do not depend on their place, so a longer file is the same one over and over."""
    for copies in (1, 4, 16):
        longer = path.with_name(f"{copies}.tfevents")
        with longer.open("wb") as file:
            file.writelines([path.read_bytes()] * copies)
        command = [sys.executable, "-c", EXPORT, str(longer), str(path.with_name(f"dataset_{copies}"))]
        peak = float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
        print(f"  an export of {longer.stat().st_size / 1e6:,.0f} MB peaks at {peak:.0f} MB", flush=True)
        longer.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="leave out TensorBoard and tbparse, which take minutes")
    parser.add_argument(
        "--tensorflow-python", default=sys.executable, help="one with TensorFlow, TensorBoard and tbparse"
    )
    options = parser.parse_args()
    count, options.rounds = (2000, 1) if options.tiny else (1_000_000, options.rounds)
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events.out.tfevents.0")
        for as_tensors in (False, True):
            compare(path, count, options, as_tensors=as_tensors)
            beside_the_data_server(path, options.rounds)
        export_memory(path)


if __name__ == "__main__":
    main()
