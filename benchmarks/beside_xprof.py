"""The first answers on a profile, beside XProf and xprof-rs, as whole processes.

Each PROFILE is repeated to a million events, and to about 3 MB. One that has 500,000 events is taken as it is.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from benchmarks.answers import PROFILES
from benchmarks.processes import TFSTATS, compile_bytecode, described, in_turns
from benchmarks.profiles import lengthen

_TOOL = """
import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
sys.exit(not xspace_to_tool_data([sys.argv[2]], sys.argv[1], {"use_saved_result": False})[0])"""
_PARQUET = """
import sys
from xprof.convert.events_db.python.pywrap_events_db_c_api import xspace_to_parquet
xspace_to_parquet(input_path=sys.argv[1], output_path=sys.argv[2])"""
_START_UP = "import click, duckdb, google.protobuf.descriptor_pool, numpy, pyarrow; duckdb.sql('SELECT 1').fetchall()"
# For each job: our arguments, those of XProf's Python, those of xprof-rs, and the target against XProf.
JOBS = {
    "summary": (["summary", "{in}"], ["-c", _TOOL, "overview_page", "{in}"], ["get_overview", "{in}"], 1.5),
    "time_by_op": (
        ["sql", "FROM time_by_op", "{in}"],
        ["-c", _TOOL, "framework_op_stats", "{in}"],
        ["aggregate_xplane_events", "{in}"],
        2,
    ),
    "export": (["export", "{in}", "-o", "{out}"], ["-c", _PARQUET, "{in}", "{out}"], None, 2.5),
}
MOST_START_UPS = 4


def compare(file: Path, job: str, options: argparse.Namespace, more: dict[str, list[str]]) -> dict[str, float]:
    """Print what a job costs each contender, and return each one's wall time over ours."""
    ours, of_xprof, of_rust, _ = JOBS[job]
    commands = {"tfstats": [*TFSTATS, *ours], **more}
    if options.xprof_python:
        commands["XProf"] = [options.xprof_python, *of_xprof]
    if options.xprof_rs and of_rust:
        commands["xprof-rs"] = [options.xprof_rs, *of_rust]
    costs = in_turns({name: (command, file) for name, command in commands.items()}, options.rounds)
    if not (own := costs["tfstats"]):
        raise SystemExit(f"tfstats {job} failed")
    ratios = {name: cost.wall / own.wall for name, cost in costs.items() if cost and cost is not own}
    for name, cost in costs.items():
        print(f"  {job:<12}{name:<10}{described(cost)}", f"ours is {ratios[name]:.2f}x" if name in ratios else "")
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiles", nargs="*", type=Path, default=[PROFILES["jax"]], metavar="PROFILE")
    parser.add_argument("--xprof-python", help="a Python that has xprof; without it, XProf is skipped")
    parser.add_argument("--xprof-rs", help="the xprof-rs command; without it, that is skipped")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    options.rounds = 1 if options.tiny else options.rounds
    compile_bytecode()
    against_xprof, start_ups = defaultdict(list), []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "host.xplane.pb")
        for seed in options.profiles:
            once, events = lengthen(seed, 1)
            data, count = (once, events) if options.tiny or events >= 500_000 else lengthen(seed, 1_000_000)
            print(f"{seed.name}: {count:,} events, {file.write_bytes(data) / 1e6:.0f} MB", flush=True)
            for job in JOBS:
                if ratio := compare(file, job, options, {}).get("XProf"):
                    against_xprof[job].append(ratio)
            if count > events:
                repeats = 1 + round(max(3e6 - len(once), 0) * (count - events) / events / (len(data) - len(once)))
                data, count = lengthen(seed, repeats * events)
                print(f"{seed.name}: {count:,} events, {file.write_bytes(data) / 1e6:.1f} MB", flush=True)
                ratios = compare(file, "summary", options, {"start-up": [sys.executable, "-c", _START_UP]})
                start_ups.append(1 / ratios["start-up"])
    for job, ratios in against_xprof.items():
        mean, target = geometric_mean(ratios), JOBS[job][-1]
        print(f"{job}: {mean:.2f}x XProf as a geometric mean; target {target}x {'met' if mean >= target else 'MISSED'}")
    if start_ups:
        verdict = "met" if max(start_ups) <= MOST_START_UPS else "MISSED"
        print(f"A small summary takes up to {max(start_ups):.1f} start-ups; target {MOST_START_UPS} {verdict}")


if __name__ == "__main__":
    main()
