"""What a long history costs: one run among 300, `check`, and an overview of 1,000 runs. Needs 5 GB of disk."""

import argparse
import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import tfstats_arrow as tfs
from benchmarks.harness import PEAK_MB
from benchmarks.inputs import resnet_steps, write_events
from benchmarks.scale import verdict
from tfstats_arrow import cli
from tfstats_arrow.answers.analyses import VIEWS

MOST_TIMES_ALONE, MOST_CHECK_MB, MOST_OVERVIEW_SECONDS = 2, 700, 3
COMMAND = """
import atexit, json, time
from tfstats_arrow import cli
atexit.register(lambda: print(json.dumps([time.process_time(), peak_mb()])))
cli.main()
"""


class Histories:
    """Datasets of nightly runs, made when first asked for. From two thirds of the most nights on, a step is slower."""

    def __init__(self, folder: Path, nodes: int, most_nights: int) -> None:
        self.folder, self.nodes, self.first_slow = folder, nodes, most_nights * 2 // 3

    def of(self, nights: int, grown_from: int | None = None) -> Path:
        dataset = self.folder / f"{nights}_nights"
        if not dataset.exists():
            if grown_from:  # no file of a dataset is ever changed in place
                shutil.copytree(self.of(grown_from), dataset, copy_function=os.link)
            tfs.export([self._night(night) for night in range(grown_from or 0, nights)], dataset)
        return dataset

    def in_one_run(self, nights: int) -> Path:
        if not (dataset := self.folder / f"{nights}_in_one").exists():
            log = write_events(self.folder / "all/events.out.tfevents.0", resnet_steps(self.nodes) * nights)
            tfs.export(log, dataset)
            log.unlink()
        return dataset

    def compacted(self, dataset: Path) -> Path:
        if not (copy := dataset.with_name(f"{dataset.name}_compacted")).exists():
            tfs.compact(shutil.copytree(dataset, copy, copy_function=os.link))
        return copy

    def _night(self, night: int) -> Path:
        is_slow = night >= self.first_slow
        if not (original := self.folder / ("slow" if is_slow else "usual")).exists():
            steps = resnet_steps(self.nodes)
            write_events(original, list(map(slowed, steps)) if is_slow else steps)
        if not (folder := self.folder / f"logs/n{night}").exists():
            folder.mkdir(parents=True)
            os.link(original, folder / "events.out.tfevents.0")
        return folder


def slowed(serialised: bytes) -> bytes:
    """With a further node at its end, which takes a second."""
    stats = tfs.messages.StepStats.FromString(serialised)
    nodes = max(stats.dev_stats, key=lambda track: len(track.node_stats)).node_stats
    end = max(node.all_start_micros + node.all_end_rel_micros for node in nodes)
    nodes.add(node_name="planted", timeline_label="planted = NoOp()", all_start_micros=end, all_end_rel_micros=10**6)
    return stats.SerializeToString()


def here(*arguments: object) -> float:
    """The CPU seconds of a command, in this process."""
    began = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        assert cli.run(list(map(str, arguments))) == 0, errors.getvalue()
    return time.process_time() - began


def apart(*arguments: object) -> tuple[float, float, float, str]:
    """Wall seconds, CPU seconds, peak RSS in MB and the output of a command, in a new process."""
    began = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", PEAK_MB + COMMAND, *map(str, arguments)], text=True)
    cpu_seconds, peak = json.loads(output.splitlines()[-1])
    return time.perf_counter() - began, cpu_seconds, peak, output


def one_among_many(alone: Path, history: Path, views: list[str], rounds: int) -> None:
    print(f"One run of {history.name}, as a multiple of a dataset with just that run. CPU time, without the imports.")
    jobs = {}
    for view in views:
        query = f"SELECT max(COLUMNS(*)) FROM {view}"
        jobs[view] = {
            "alone": ("sql", query, alone),
            "--only": ("sql", query, history, "--only", "n0"),
            "WHERE run =": ("sql", f"{query} WHERE run = 'n0'", history),
        }
    for command, *options in (("summary",), ("critical-path",), ("report", "-o", alone.parent / "report.html")):
        jobs[command] = {"alone": (command, alone, *options), "--only": (command, history, "--only", "n0", *options)}
    diff = "diff", "--no-require-verdict"
    jobs["diff"] = {"alone": (*diff, alone, alone), "--only": (*diff, history / "n0", history / "n1")}
    here(*jobs["report"]["alone"])  # the first report of a process also bundles Vega
    for name, commands in jobs.items():
        turns = [{way: here(*command) for way, command in commands.items()} for _ in range(rounds)]
        own = [turn["alone"] for turn in turns]
        ratios = {way: median(turn[way] / turn["alone"] for turn in turns) for way in commands if way != "alone"}
        figures = "".join(f"  {way} {ratio:.1f}x" for way, ratio in ratios.items())
        print(
            f"  {name:<24}{median(own):7.2f} s{figures}  {verdict(max(ratios.values()) <= MOST_TIMES_ALONE)}",
            flush=True,
        )


def checks(datasets: list[Path]) -> None:
    for dataset in datasets:
        _, cpu_seconds, peak, _ = apart("check", dataset)
        print(f"check of {described(dataset)}: {cpu_seconds:.1f} s CPU, {peak:.0f} MB {verdict(peak <= MOST_CHECK_MB)}")


def overviews(history: Path, first_slow: int, rounds: int) -> None:
    print(f"Over {described(history)}, the whole process")
    for command in (("sql", "FROM runs"), ("trend",), ("summary",)):
        walls, cpus, peaks, outputs = zip(*(apart(*command, history) for _ in range(rounds)), strict=True)
        assert command[0] == "sql" or (f"From n{first_slow} on" in outputs[0] and "planted" in outputs[0])
        figures = f"{median(walls):.1f} s, {median(cpus):.1f} s CPU, {max(peaks):.0f} MB"
        print(f"  {' '.join(command):<24}{figures} {verdict(median(walls) <= MOST_OVERVIEW_SECONDS)}")


def storing(history: Path) -> None:
    shutil.rmtree(history / "_rollups", ignore_errors=True)
    _, cpu_seconds, peak, _ = apart("repair", history)
    size = sum(path.stat().st_size for path in history.glob("_rollups/*"))
    print(f"Storing the results of {described(history)}: {cpu_seconds:.1f} s CPU, {peak:.0f} MB; {size / 1e6:.1f} MB")


def described(dataset: Path) -> str:
    ((nodes, runs),) = tfs.read(dataset).sql("SELECT count(*), count(DISTINCT run) FROM nodes").fetchall()
    return f"{nodes:,} nodes in {runs:,} runs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="`one`, `compacted`, `check`, `storing` or `overview`; all by default")
    parser.add_argument("--folder", type=Path, help="keep the datasets here, for the next time")
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    few, some, many, most = (2, 3, 4, 12) if options.tiny else (20, 200, 300, 1000)
    views = [name for name, view in VIEWS.items() if "run" in view.columns][: 1 if options.tiny else None]
    rounds = 1 if options.tiny else 3
    with tempfile.TemporaryDirectory() as temporary:
        made = Histories(options.folder or Path(temporary), 2000 if options.tiny else 100_000, most)
        parts = {
            "check": lambda: checks([made.of(few), made.of(some, few), made.in_one_run(some)]),
            "storing": lambda: storing(made.of(few + 4, few)),
            "one": lambda: one_among_many(made.of(1), made.of(many, some), views, rounds),
            "compacted": lambda: one_among_many(made.of(1), made.compacted(made.of(many, some)), views, rounds),
            "overview": lambda: overviews(made.of(most, many), made.first_slow, rounds),
        }
        for name in options.parts or parts:
            parts[name]()


if __name__ == "__main__":
    main()
