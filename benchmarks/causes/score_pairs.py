"""Prints how often `diff` is right on recorded pairs of runs.

A planted pair is a program's twin without the causes, against the program. It counts if the program's own clock says
that a step takes at least 20% longer, and that the causes took that much. It is caught if the gate fails with a row
that is `worse`. It is rightly placed if the largest part that is blamed has the place of `rules.py`. Where the profile
shows neither a line nor a function of the cause, that row has to give the cause's reason too.

An identical pair is one program run twice, with its lines moved, and is compared in both orders. It fails if `diff`
would not exit with 0. None is void, however busy the machine was.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import tfstats_arrow as tfs
from benchmarks.causes import rules
from benchmarks.causes.record import describe
from benchmarks.causes.score import rate
from tfstats_arrow.answers.analyses.diff import wording
from tfstats_arrow.answers.analyses.diff.changes import PARTS

LEAST_SLOWDOWN = 1.2


@dataclass
class Pair:
    name: str
    truth: dict
    rows: list[dict]

    @property
    def is_worse(self) -> bool:
        return any(row["verdict"] == "worse" for row in self.rows)

    @property
    def fails(self) -> bool:
        return self.is_worse or bool(wording.doubts(self.rows))

    @property
    def is_placed(self) -> bool:
        blamed = [
            row
            for row in self.rows
            if row["subject"] in (*PARTS, "background", "overlap") and row["verdict"] in ("worse", "added")
        ]
        if not self.is_worse or not blamed:
            return False
        first = max(blamed, key=lambda row: row["delta"])
        finding = first | {"text": first["name"], "reason": "slow_op" if first["reason"] == "op" else first["reason"]}
        return any(is_right(finding, cause, self.truth) for cause in rules.leading_causes(self.truth, least=0))


def is_right(finding: dict, cause: dict, truth: dict) -> bool:
    cause = cause if cause["line"] else cause | {"words": []}  # a diff does not list tf.data's stages
    has_place = cause["line"] or cause["traced"]
    return rules.right_place(finding, cause, truth) and bool(has_place or rules.right_reason(finding, cause, truth))


def is_slowdown(truth: dict) -> bool:
    """Return True if the causes made a step slow enough. With tiny steps, the twin's step is other work."""
    if not truth["causes"] or truth["causes"][0]["name"].startswith("tiny"):
        return False
    planted = sum(cause["share"] for cause in truth["causes"])
    measured = truth["clocks"]["new"]["wall_s"] / truth["clocks"]["base"]["wall_s"]
    return measured >= LEAST_SLOWDOWN and planted >= 1 - 1 / LEAST_SLOWDOWN


def compared(folder: Path, truth: dict, base: str, new: str) -> Pair:
    rows = tfs.diff(folder / base / "profile", folder / new / "profile").to_pylist()
    ratio = truth["clocks"][new]["wall_s"] / truth["clocks"][base]["wall_s"]
    return Pair(f"{folder.name}, {base} to {new}, {ratio:.2f} times by its clock", truth, rows)


def score_pairs(folder: Path, *, verbose: bool) -> None:
    planted, identical = [], []
    for file in sorted(folder.glob("*/truth.json")):
        truth = json.loads(file.read_text())
        planted += [compared(file.parent, truth, "base", "new")] if is_slowdown(truth) else []
        sides = truth["repeated"], "again"
        identical += [compared(file.parent, truth, *order) for order in (sides, sides[::-1])]
    print(f"Planted slowdowns caught: {rate([pair.is_worse for pair in planted])}; target at least 95%")
    print(f"Planted slowdowns rightly placed: {rate([pair.is_placed for pair in planted])}; target at least 90%")
    print(f"Identical pairs that fail: {rate([pair.fails for pair in identical])}; target at most 5%")
    if verbose:
        for pair in [pair for pair in planted if not pair.is_placed] + [pair for pair in identical if pair.fails]:
            print(
                f"\nMISS {pair.name}: {describe(pair.truth)}",
                *wording.verdicts(pair.rows),
                *wording.doubts(pair.rows),
                sep="\n  ",
            )
