"""Each command on a small and a large input, as a whole process, beside an earlier release if one is named."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from benchmarks.answers import inputs
from benchmarks.inputs import resnet_steps, write_events
from benchmarks.processes import TFSTATS, compile_bytecode, described, in_turns

OF_ONE_RUN = {
    "summary": ["summary", "{in}"],
    "check": ["check", "{in}"],
    "report": ["report", "{in}", "-o", "{out}"],
    "diff": ["diff", "{in}", "{in}"],
    "what-if": ["critical-path", "{in}", "--show", "what-if", "--format", "csv"],
    "timeline": ["timeline", "{in}", "-o", "{out}"],
    "export": ["export", "{in}", "-o", "{out}"],
}
OF_A_HISTORY = {"check": ["check", "{in}"], "trend": ["trend", "{in}"], "summary": ["summary", "{in}"]}


def compare(name: str, arguments: list[str], sources: dict[str, tuple[list[str], Path]], rounds: int) -> None:
    costs = in_turns({who: ([*command, *arguments], source) for who, (command, source) in sources.items()}, rounds)
    own, other = costs["ours"], costs.get("released")
    beside = f"  released {described(other)}" if "released" in costs else ""
    ratio = f"  ours is {other.wall / own.wall:.2f}x" if own and other else ""
    print(f"  {name:<10}{described(own)}{beside}{ratio}", flush=True)


def history(folder: Path, programs: dict[str, list[str]], nights: int, nodes: int, rounds: int) -> None:
    steps = resnet_steps(nodes)
    for night in range(nights):
        write_events(folder / f"logs/n{night}/events.out.tfevents.0", steps, 1.7e9 + 86_400 * night)
    print(f"A history of {nights} runs, each of {nodes:,} nodes")
    compare("export", OF_ONE_RUN["export"], {who: (each, folder / "logs") for who, each in programs.items()}, rounds)
    for who, command in programs.items():  # each gets a dataset of its own, with its own stored results
        subprocess.run([*command, "export", folder / "logs", "-o", folder / who], check=True, capture_output=True)
    for name, arguments in OF_A_HISTORY.items():
        compare(name, arguments, {who: (each, folder / who) for who, each in programs.items()}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", default=["cpu", "jax", "history"], help="as for `answers`, or paths")
    parser.add_argument("--released", help="the tfstats command of an earlier release")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    programs = {"ours": TFSTATS} | ({"released": [options.released]} if options.released else {})
    rounds, sizes = (1, [20_000]) if options.tiny else (options.rounds, [66_000, 1_000_000])
    compile_bytecode()
    for kind in ["cpu", "history"] if options.tiny else options.inputs:
        for nodes in [None] if kind == "history" or Path(kind).exists() else sizes:
            with tempfile.TemporaryDirectory() as folder:
                if kind == "history":
                    history(Path(folder), programs, *((3, 4000) if options.tiny else (24, 100_000)), rounds)
                    continue
                source = inputs(Path(folder), nodes, kind) if nodes else Path(kind)
                print(f"{kind}, {nodes:,} nodes" if nodes else kind)
                for name, arguments in OF_ONE_RUN.items():
                    compare(name, arguments, {who: (each, source) for who, each in programs.items()}, rounds)


if __name__ == "__main__":
    main()
