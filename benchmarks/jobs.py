"""Whole jobs: an event file to Parquet, a summary from the shell, and many small files."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import tfstats_arrow as tfs
from benchmarks.harness import race, report
from benchmarks.inputs import NODES_PER_STEP, resnet_steps, write_events
from benchmarks.peers import with_ptars
from benchmarks.processes import compile_bytecode
from benchmarks.traces import ours
from tfstats_arrow.store.parquet import ROW_GROUP_ROWS, SETTINGS

WITH_GRAPHS = Path(__file__).resolve().parent.parent / "data/traces/mlp_tf115.run_metadata.pb"
TIMELINE = """
import sys
import tensorflow as tf
from tensorflow.python.client import timeline
metadata = tf.compat.v1.RunMetadata.FromString(open(sys.argv[1], "rb").read())
print(timeline.Timeline(metadata.step_stats).generate_chrome_trace_format())
"""


def ptars_to_parquet(steps: list[bytes], folder: str) -> None:
    """With our settings: dictionaries for text, and deltas for times, ids and row numbers."""
    for name, table in with_ptars(steps).items():
        text = [field.name for field in table.schema if pa.types.is_string(field.type)]
        endings = ("parent", "_id", "_micros", "_nanos", "slot")
        deltas = {name: "DELTA_BINARY_PACKED" for name in table.column_names if name.endswith(endings)}
        options = {"use_dictionary": text, "column_encoding": deltas, "write_statistics": ["parent"], **SETTINGS}
        pq.write_table(table, Path(folder, f"{name}.parquet"), ROW_GROUP_ROWS, **options)


def to_parquet(folder: Path, nodes: int, rounds: int) -> None:
    steps = resnet_steps(nodes)
    file = write_events(folder / "events.out.tfevents.0", steps)
    contenders = {
        "tfstats, all cores": lambda: tfs.export(file, tempfile.mkdtemp(dir=folder)),
        "ptars": lambda: ptars_to_parquet(steps, tempfile.mkdtemp(dir=folder)),
    }
    seconds = race(contenders, rounds, time.perf_counter)
    report(f"{nodes:,} nodes to Parquet, wall time", seconds, {"ptars": 3.5})


def summary(folder: Path, tensorflow_python: str | None, rounds: int) -> None:
    file = folder / "step.run_metadata.pb"
    stats = tfs.messages.StepStats.FromString(resnet_steps(2 * NODES_PER_STEP)[-1])
    file.write_bytes(tfs.messages.RunMetadata(step_stats=stats).SerializeToString())
    commands = {"tfstats summary": [sys.executable, "-m", "tfstats_arrow", "summary"]}
    if tensorflow_python:
        commands["timeline.py"] = [tensorflow_python, "-c", TIMELINE]
    run = partial(subprocess.run, capture_output=True, check=True)
    seconds = race({name: partial(run, [*words, file]) for name, words in commands.items()}, rounds, time.perf_counter)
    report("One ResNet50 step, whole process, wall time", seconds, {"timeline.py": 7})


def many_files(folder: Path, count: int, nodes_per_step: int, rounds: int) -> None:
    stats = tfs.messages.StepStats.FromString(resnet_steps(2 * NODES_PER_STEP)[-1])
    for track in stats.dev_stats:
        del track.node_stats[nodes_per_step:]
    one = write_events(folder / "events.out.tfevents.0", [stats.SerializeToString()] * count)
    many, data = Path(tempfile.mkdtemp(dir=folder)), tfs.messages.RunMetadata(step_stats=stats).SerializeToString()
    for number in range(count):
        (many / f"step_{number}.pb").write_bytes(data)
    seconds = race({"one file": lambda: ours(one), f"{count:,} files": lambda: ours(many)}, rounds)
    report(f"Steps of {nodes_per_step:,} nodes to tables, CPU time; the target is at most 3x", seconds, {})


def many_graphs(folder: Path, count: int) -> None:
    many = Path(tempfile.mkdtemp(dir=folder))
    for number in range(count):
        shutil.copy(WITH_GRAPHS, many / f"step_{number}.run_metadata.pb")
    command = [sys.executable, "-m", "tfstats_arrow", "summary", many]
    run = partial(subprocess.run, command, capture_output=True, check=True)
    seconds = race({"tfstats summary": run}, 1, time.perf_counter)
    report(f"{count:,} small traces, each with its graphs, whole process, wall time; the target is 3 s", seconds, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    parser.add_argument("--tensorflow-python", help="a Python that has TensorFlow; without it, that peer is skipped")
    options = parser.parse_args()
    rounds = 1 if options.tiny else 5
    compile_bytecode()
    with tempfile.TemporaryDirectory() as name:
        to_parquet(Path(name), 4000 if options.tiny else 1_000_000, rounds)
        summary(Path(name), options.tensorflow_python, rounds)
        many_graphs(Path(name), 3 if options.tiny else 2000)
        for nodes_per_step in (200, NODES_PER_STEP):
            many_files(Path(name), 5 if options.tiny else 5000, nodes_per_step, min(rounds, 3))


if __name__ == "__main__":
    main()
