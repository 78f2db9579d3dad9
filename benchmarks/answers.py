"""Every public view, the diff and the findings, beside the time to read their nodes, at two sizes."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tfstats_arrow as tfs
from benchmarks.harness import race
from benchmarks.inputs import RESNET50, resnet_steps, write_events
from benchmarks.profiles import lengthen
from tfstats_arrow.answers.analyses import LIBRARY, VIEWS

MAX_READS, MAX_GROWTH = 4, 13
TWO_DEVICES = RESNET50.parent.parent / "traces/two_cpu_tf115.run_metadata.pb"
CAUSES = RESNET50.parent.parent / "causes"
PROFILES = {"keras": CAUSES / "keras_generator.xplane.pb.gz", "jax": CAUSES / "jax_ragged.xplane.pb.gz"}


def on_a_gpu(serialised: bytes, worker: int) -> bytes:
    """The step as a cluster's task would trace it on a GPU: launches, kernels, copies and waits for input."""
    ran = max(tfs.messages.StepStats.FromString(serialised).dev_stats, key=lambda track: len(track.node_stats))
    task = f"/job:worker/replica:0/task:{worker}/device"
    stats = tfs.messages.StepStats()
    host, launches, stream = (
        stats.dev_stats.add(device=f"{task}:{end}") for end in ("CPU:0", "GPU:0", "GPU:0/stream:7")
    )
    for number, node in enumerate(ran.node_stats):
        times = {"all_start_micros": node.all_start_micros + 1, "all_end_rel_micros": node.all_end_rel_micros // 2}
        if number % 500 == 0:
            host.node_stats.add(node_name="next", timeline_label="next = IteratorGetNext(it)", **times)
        elif number % 20 == 0:
            stream.node_stats.add(node_name="MEMCPYHtoD", timeline_label="4096 bytes", **times)
        elif number % 2:
            launches.node_stats.append(node)
            stream.node_stats.add(node_name=f"{node.node_name}:Op#id=1#@@kernel_{number % 97}", **times)
    return stats.SerializeToString()


def inputs(folder: Path, nodes: int, kind: str) -> Path:
    if kind in PROFILES:
        (folder / "host.xplane.pb").write_bytes(lengthen(PROFILES[kind], nodes)[0])
        return folder / "host.xplane.pb"
    if kind == "graphs":  # a small step on two devices, with its graphs; these take more room, so a tenth as many
        recorded = tfs.messages.RunMetadata.FromString(TWO_DEVICES.read_bytes())
        count = nodes // 10 // sum(len(track.node_stats) for track in recorded.step_stats.dev_stats)
        graphs = {"partition_graphs": recorded.partition_graphs, "cost_graph": recorded.cost_graph}
        return write_events(folder / "events", [recorded.step_stats.SerializeToString()] * count, **graphs)
    steps = resnet_steps(nodes)
    if kind == "gpu":
        converted = {step: on_a_gpu(step, number % 4) for number, step in enumerate(dict.fromkeys(steps))}
        steps = [converted[step] for step in steps]
    return write_events(folder / "events", steps)


def measure(path: Path, names: list[str], rounds: int) -> tuple[int, dict[str, list[float]]]:
    db = tfs.read(path)
    _ = db.connection, db.graph_nodes, db.cost_nodes  # the catalog, and the tables that are made on first use
    answers: dict[str, Callable[[], object]] = {name: partial(getattr, db, name) for name in VIEWS}
    # A database keeps its findings, so they are worked out anew here.
    answers |= {"findings": partial(LIBRARY.computed["findings"], db._engine), "diff": partial(tfs.diff, db, db)}
    chosen = {name: answer for name, answer in answers.items() if name in names or not names}
    return len(db.nodes), race({"read": lambda: tfs.read(path).nodes, **chosen}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="views, `findings` or `diff`; all by default")
    parser.add_argument("--input", choices=("cpu", "gpu", "graphs", *PROFILES), default="cpu")
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    sizes, rounds = ((2000, 4000), 1) if options.tiny else ((100_000, 1_000_000), 3)
    with tempfile.TemporaryDirectory() as folder:
        (few, small), (many, large) = (
            measure(inputs(Path(folder), n, options.input), options.names, rounds) for n in sizes
        )

    print(f"{many:,} nodes, CPU time. Targets: at most {MAX_READS} reads, and {MAX_GROWTH}x the time for {few:,}.")
    for name, seconds in large.items():
        sides = 2 if name == "diff" else 1
        reads = statistics.median(own / read / sides for own, read in zip(seconds, large["read"], strict=True))
        growth = statistics.median(seconds) / statistics.median(small[name])
        missed = not options.tiny and (reads > MAX_READS or growth > MAX_GROWTH)
        print(
            f"  {name:<22}{statistics.median(seconds):8.3f} s {reads:6.2f} reads {growth:6.1f}x",
            "MISSED" if missed else "",
        )


if __name__ == "__main__":
    main()
