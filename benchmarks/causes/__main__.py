"""Records programs with planted causes of slowness, and scores the findings on their profiles."""

import argparse
from pathlib import Path

from benchmarks.causes.record import record
from benchmarks.causes.score import score
from benchmarks.causes.score_pairs import score_pairs


def seeds(text: str) -> list[int]:
    """Expand a list such as `3,10-19`, in which a range includes both of its ends."""
    ranges = [part.split("-") for part in text.split(",")]
    return [seed for ends in ranges for seed in range(int(ends[0]), int(ends[-1]) + 1)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.causes", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record", help="write, run and profile a program for each new seed")
    recording.add_argument("folder", type=Path)
    recording.add_argument("--seeds", type=seeds, required=True, help="such as 0-59, or 3,10-19")
    recording.add_argument("--python", action="append", required=True, help="several interpreters take turns")
    recording.add_argument("--paired", action="store_true", help="record runs for `diff` to compare")
    scoring = commands.add_parser("score", help="print how often the first finding is right")
    scoring.add_argument("folder", type=Path)
    scoring.add_argument("--verbose", action="store_true", help="list each miss and each void run")
    scoring.add_argument("--paired", action="store_true", help="score `diff`, on runs that were recorded for it")
    arguments = parser.parse_args()
    if arguments.command == "record":
        record(arguments.folder, arguments.seeds, arguments.python, paired=arguments.paired)
    else:
        (score_pairs if arguments.paired else score)(arguments.folder, verbose=arguments.verbose)


if __name__ == "__main__":
    main()
