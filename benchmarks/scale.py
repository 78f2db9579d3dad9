"""Exports of 1, 10 and 100 million nodes: time, memory, workers, size, and a query. Needs 7 GB of disk."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

import tfstats_arrow as tfs
from benchmarks.harness import PEAK_MB, race, report
from benchmarks.inputs import NODES_PER_STEP, RESNET50, resnet_steps, write_events

TOP_OPS = "SELECT device, op, sum(dur_ns)::BIGINT AS ns FROM ops GROUP BY ALL ORDER BY ns DESC LIMIT 10"
MEASURED = """
import json, time
import pandas
from tfstats_arrow import export, read
began = time.perf_counter()
{statement}
print(json.dumps([time.perf_counter() - began, peak_mb()]))
"""


def apart(statement: str) -> tuple[float, float]:
    """Wall seconds and peak RSS in MB, in a new process."""
    return json.loads(subprocess.check_output([sys.executable, "-c", PEAK_MB + MEASURED.format(statement=statement)]))


def exported(source: Path, out: Path, workers: int) -> tuple[float, float]:
    shutil.rmtree(out, ignore_errors=True)
    return apart(f"export({str(source)!r}, {str(out)!r}, workers={workers})")


def verdict(met: bool) -> str:
    return "not judged" if "--tiny" in sys.argv else "met" if met else "MISSED"


def streaming(folder: Path, nodes: int, rounds: int) -> Path:
    seconds, peaks = [], []
    for count in (nodes, 10 * nodes):
        file = write_events(folder / "logs/0/events.out.tfevents.0", resnet_steps(count))
        results = [exported(file, folder / "out", workers) for workers in (1, 2) * rounds]
        one, two = results[::2], results[1::2]
        times = {"two workers": [each[0] for each in two], "one worker": [each[0] for each in one]}
        report(f"Export of {count:,} nodes in one file, wall time", times, {"one worker": 1.7})
        seconds.append(median(times["one worker"]))
        peaks.append(max(each[1] for each in one))
    print(f"Ten times the nodes take {seconds[1] / seconds[0]:.1f} times as long")
    met = verdict(max(peaks) < 700 and max(peaks) < 1.3 * min(peaks))
    print(f"Peak RSS of one worker: {peaks[0]:.0f} and {peaks[1]:.0f} MB; target under 700 and within 1.3x {met}")
    return file


def time_by_op(dataset: Path) -> None:
    setup = f"db = read({str(dataset)!r})"
    seconds, peak = apart(f"{setup}; assert db.sql('SELECT device, op, calls, total_ns FROM time_by_op').fetchall()")
    print(
        f"Totals from time_by_op over them: {seconds:.1f} s, peak RSS {peak:.0f} MB; target 2 s {verdict(seconds <= 2)}"
    )
    seconds, peak = apart(f"{setup}; assert db.time_by_op")
    print(f"All its columns: {seconds:.1f} s, peak RSS {peak:.0f} MB")


def fleet(folder: Path, file: Path) -> None:
    for run in range(1, 10):
        (folder / f"logs/{run}").mkdir()
        os.link(file, folder / f"logs/{run}" / file.name)
    seconds, _ = exported(folder / "logs", folder / "out", 2)
    ((nodes,),) = tfs.read(folder / "out").sql("SELECT count(*) FROM nodes").fetchall()
    print(f"Export of {nodes:,} nodes in ten files, two workers: {seconds:.1f} s, {stored(folder / 'out')}")
    setup = (
        f"c = read({str(folder / 'out')!r}).connection; c.execute(\"SET memory_limit='2GB'; SET temp_directory=''\")"
    )
    seconds, peak = apart(f"{setup}; assert c.sql({TOP_OPS!r}).fetchall()")
    print(f"Top ops over them: {seconds:.1f} s, peak RSS {peak:.0f} MB; target 2 GB {verdict(peak < 2000)}")


def stored(dataset: Path) -> str:
    sizes = [path.stat().st_size for path in dataset.rglob("*") if path.is_file()]
    return f"{sum(sizes) / 1e6:,.1f} MB in {len(sizes):,} files"


def size(folder: Path) -> None:
    db = tfs.export(RESNET50, folder / "resnet")
    sizes = {path: path.stat().st_size for path in (folder / "resnet").rglob("*") if path.is_file()}
    filled = sum(size for path, size in sizes.items() if path.suffix == ".parquet" and pq.read_metadata(path).num_rows)
    each, fixed = filled / len(db.nodes), sum(sizes.values()) - filled
    print(f"The recorded ResNet50 steps: {each:.1f} bytes a node; target 24 {verdict(each <= 24)}")
    print(f"  and {fixed / 1e3:.0f} kB for the empty tables and the dataset's records")


def repeat(folder: Path, files: int, rounds: int) -> None:
    for number, step in enumerate(resnet_steps(files * NODES_PER_STEP)):
        # Each has a time of its own, as an export passes over a copy.
        write_events(folder / f"small/{number % 20}/events.out.tfevents.{number}", [step], 1.7e9 + number)
    time.sleep(2)  # a file that has only just been written is looked at again

    def first() -> None:
        tfs.export(folder / "small", tempfile.mkdtemp(dir=folder))

    assert tfs.export(folder / "small", folder / "full").result.files["new"] == files
    contenders = {"nothing new": lambda: tfs.export(folder / "small", folder / "full"), "the first": first}
    report(f"Export of {files:,} files, wall time", race(contenders, rounds, time.perf_counter), {"the first": 20})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    tiny = parser.parse_args().tiny
    with tempfile.TemporaryDirectory() as name:
        size(Path(name))
        repeat(Path(name), 5 if tiny else 1000, 1 if tiny else 5)
        file = streaming(Path(name), 2000 if tiny else 1_000_000, 1 if tiny else 3)
        time_by_op(Path(name, "out"))
        fleet(Path(name), file)


if __name__ == "__main__":
    main()
