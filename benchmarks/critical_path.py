"""The critical path and the memory, FLOP and cost views, beside the time to read the same nodes."""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import tfstats_arrow as tfs
from benchmarks.harness import race
from benchmarks.inputs import resnet_steps, write_events
from tfstats_arrow.formats.executions.labels import executor_inputs

MOST_TIMES_READING = 5
PATHS = ("critical_path", "slack", "what_if")
VIEWS = ("memory_curve", "memory_peaks", "memory_holders", "flops", "efficiency", "cost_times", "cost_summary")


def one_step(nodes: int, *, looped: bool) -> bytes:
    """ResNet50 steps end to end, each waiting for the last: under new names, or as the iterations of a loop."""
    whole, now = tfs.messages.StepStats(), 1_700_000_000 * 10**9
    track, last = whole.dev_stats.add(), []
    for number, data in enumerate(resnet_steps(nodes)):
        (recorded,) = tfs.messages.StepStats.FromString(data).dev_stats
        track.device, prefix = recorded.device, "" if looped else f"tower_{number}/"
        rows = [row for row in recorded.node_stats if row.node_name != "_SOURCE"]
        shift = now - min(row.all_start_nanos for row in rows)
        last = ["^train"] if looped else last
        for row in rows:
            inputs = [prefix + name for name in executor_inputs(row.timeline_label)] or last
            op = row.timeline_label.partition(" = ")[2].partition("(")[0]
            row.node_name = prefix + row.node_name
            row.timeline_label = f"{row.node_name} = {op}({', '.join(inputs)})"
            row.all_start_nanos += shift
            row.all_start_micros, row.scheduled_nanos, row.scheduled_micros = row.all_start_nanos // 1000, 0, 0
            now = max(now, row.all_start_nanos + row.all_end_rel_nanos)
        track.node_stats.extend(rows)
        last = [f"^{prefix}train"]
    return whole.SerializeToString()


def write_log(folder: Path, nodes: int) -> Path:
    """Many steps, and a cost graph of their nodes."""
    steps = resnet_steps(nodes)
    rows = tfs.messages.StepStats.FromString(steps[0]).dev_stats[0].node_stats
    costs = [{"id": at, "name": row.node_name, "compute_cost": row.all_end_rel_micros} for at, row in enumerate(rows)]
    write_events(folder / "events.out.tfevents.0", steps)
    (folder / "cost_graph.pb").write_bytes(tfs.messages.CostGraphDef(node=costs).SerializeToString())
    return folder


def measure(path: Path, questions: tuple[str, ...], rounds: int) -> dict[str, list[float]]:
    """The database is open and has answered once, so this leaves out the fixed cost of creating views."""
    db = tfs.read(path)
    asks = {name: getattr(db, name) if name in PATHS else partial(getattr, db, name) for name in questions}
    if [name for name, ask in asks.items() if not len(ask()) and name != "missing_facts"]:
        raise SystemExit("a question has no answer")
    if "slack" in asks and len(db.steps) == 1 and len(db.critical_path()) < len(db.nodes) / 10:
        raise SystemExit("the path does not run through the whole step")
    return race({"reading": lambda: tfs.read(path).nodes, **asks}, rounds)


def report(title: str, small: dict[str, list[float]], large: dict[str, list[float]], tiny: bool) -> None:
    print(f"{title}, CPU time")
    for name, times in large.items():
        ratio = statistics.median(own / reading for own, reading in zip(times, large["reading"], strict=True))
        growth = statistics.median(times) / statistics.median(small[name])
        line = (
            f"  {name:<16}{statistics.median(times):7.3f} s  {ratio:5.2f}x reading  {growth:5.1f}x a tenth of the rows"
        )
        judged = name != "reading" and not tiny
        print(line + judged * f"; {'met' if ratio <= MOST_TIMES_READING else 'MISSED'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    tiny = parser.parse_args().tiny
    nodes, rounds = (4000, 1) if tiny else (100_000, 3)
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), (nodes // 10, nodes)
        for looped, form in ((False, "distinct nodes"), (True, "executions in a loop")):
            files = [write_events(folder / f"{form} {n}/events", [one_step(n, looped=looped)]) for n in sizes]
            report(f"One step of {nodes:,} {form}", *(measure(file, PATHS, rounds) for file in files), tiny)
        logs = [write_log(folder / str(n), n * (1 if tiny else 10)) for n in sizes]
        questions = (*VIEWS, "missing_facts", "critical_path", "slack")
        report(
            f"{nodes * (1 if tiny else 10):,} nodes in many steps",
            *(measure(log, questions, rounds) for log in logs),
            tiny,
        )


if __name__ == "__main__":
    main()
