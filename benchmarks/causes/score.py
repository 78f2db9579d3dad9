"""Prints how often the findings on the recorded profiles are right."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import tfstats_arrow as tfs
from benchmarks.causes import rules
from benchmarks.causes.record import describe


@dataclass
class Run:
    seed: str
    truth: dict
    findings: list[dict]

    @property
    def right(self) -> bool:
        return rules.is_right(self.findings, self.truth)

    def group(self, trait: str) -> str:
        if trait == "cause":
            causes = [cause["name"] for cause in self.truth["causes"]]
            return "two causes" if len(causes) == 2 else "".join(causes) or "healthy"
        return {True: "on", False: "off"}.get(self.truth[trait], self.truth[trait])


def findings(profile: Path) -> list[dict]:
    """Return a profile's findings. An error counts as one wrong finding, so that the other runs are still scored."""
    try:
        return tfs.read(profile).findings().to_pylist()
    except Exception as error:
        return [{"reason": "error", "text": repr(error)}]


def rate(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.0%})" if outcomes else "-"


def rates(runs: list[Run]) -> tuple[str, str]:
    """Return the rate of right first findings on slow runs, and of any finding on healthy runs."""
    slow = [run.right for run in runs if run.truth["causes"]]
    return rate(slow), rate([not run.right for run in runs if not run.truth["causes"]])


def print_rates(runs: list[Run]) -> None:
    right, alarms = rates(runs)
    slow = [run for run in runs if run.truth["causes"]]
    pairs = [run for run in slow if sum(cause["share"] >= rules.LEAST_SHARE for cause in run.truth["causes"]) == 2]
    print(f"First finding has the right place and cause: {right}; target at least 90%")
    print(f"  with Python's tracer: {rate([run.right for run in slow if run.truth['tracer']])}")
    print(f"  without it, where host work has no name: {rate([run.right for run in slow if not run.truth['tracer']])}")
    print(f"Healthy runs with a finding: {alarms}; target at most 5%")
    print(f"Both of two causes among the findings: {rate([rules.finds_all(run.findings, run.truth) for run in pairs])}")
    for trait in ("framework", "jax", "markers", "tracer", "cause"):
        groups = defaultdict(list)
        for run in runs:
            groups[run.group(trait)].append(run)
        print(f"\n{trait:<22}{'right':<20}healthy with a finding")
        for name, members in sorted(groups.items()):
            print("  {:<20}{:<20}{}".format(name, *rates(members)))


def print_miss(run: Run) -> None:
    print(f"\nMISS {run.seed}: {describe(run.truth)}")
    for cause in run.truth["causes"]:
        line = [f"{cause['file']}:{cause['line']}"] if cause["line"] else []
        places = line + cause["functions"] * cause["traced"] + [f"'{word}' in the text" for word in cause["words"]]
        print(f"  truth: {' or '.join(cause['reasons'])} at {' or '.join(places) or 'no unrelated function'}")
    for finding in run.findings[:3]:
        place = f"{finding.get('function')} ({finding.get('source_file')}:{finding.get('source_line')})"
        print(f"  found: {finding.get('reason')} at {place}: {finding.get('text')}")
    if not run.findings:
        print("  found: nothing")


def score(folder: Path, *, verbose: bool) -> None:
    seeds = sorted((path.name for path in folder.glob("*") if path.name.isdigit()), key=int)
    files = {seed: folder / seed / "truth.json" for seed in seeds}
    truths = {seed: json.loads(file.read_text()) for seed, file in files.items() if file.exists()}
    if not truths:
        raise SystemExit(f"{folder} has no recordings.")
    void = [seed for seed, truth in truths.items() if rules.is_void(truth)]
    runs = [Run(seed, truth, findings(folder / seed / "profile")) for seed, truth in truths.items() if seed not in void]
    print(f"{len(runs)} runs scored, {len(void)} void, {len(seeds) - len(truths)} unfinished")
    print_rates(runs)
    if verbose:
        for run in runs:
            if not run.right:
                print_miss(run)
        for seed in void:
            print(f"\nVOID {seed}: {describe(truths[seed])}")
