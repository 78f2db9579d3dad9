"""This module puts a diff of programs into words and tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfstats_arrow.answers.analyses.diff.program_changes import METRICS, NO_LINE
from tfstats_arrow.answers.analyses.diff.snippets import code_for
from tfstats_arrow.answers.blocks.model import ShownTable
from tfstats_arrow.answers.blocks.units import amount, counted, signed_size
from tfstats_arrow.engine.engine import Record

NOUNS = dict(zip(METRICS, ("FLOPs", "bytes", "collectives", "peak"), strict=True))
_MOST_PROGRAMS, _MOST_LINES = 3, 10


def is_of_program(row: Record) -> bool:
    return bool(row["subject"] == "program" or (row["subject"] == "line" and row["metric"] != "dur_ns"))


def _differing(rows: Sequence[Record]) -> list[list[Record]]:
    """Return the rows that differ for each of the programs that changed most."""
    programs = defaultdict(list)
    for row in rows:
        if is_of_program(row) and row["verdict"] not in ("same", "added", "removed"):
            programs[row["run"], row["series"]].append(row)
    return list(programs.values())[:_MOST_PROGRAMS]


def verdicts(rows: Sequence[Record]) -> Iterator[str]:
    programs = {(row["run"], row["series"]) for row in rows if row["subject"] == "program"}
    if programs and all(row["verdict"] == "same" for row in rows if is_of_program(row)):
        yield f"Both sides compile to the same ops, in {counted(len(programs), 'program')}."
    for own in _differing(rows):
        totals = sorted(
            (row for row in own if row["subject"] == "program" and row["delta"] and row["verdict"] != "unknown"),
            key=lambda row: METRICS.index(row["metric"]),
        )
        moves = [
            f"{NOUNS[row['metric']]} {row['relative_delta']:+,.1%}" if row["base"] else f"new {NOUNS[row['metric']]}"
            for row in totals
        ]
        failed = [row["metric"] for row in totals if row["verdict"] == "worse"] or METRICS
        first = next((row["name"] for row in own if row["subject"] == "line" and row["metric"] in failed), None)
        where = f" The largest change is in {'ops without a line' if first == NO_LINE else first}." if first else ""
        yield f"{own[0]['series']}: {', '.join(moves) or 'no known figure has changed'}.{where}"


def _by_line(rows: Sequence[Record]) -> list[list[Record]]:
    """Return the rows of each line, in the order of the diff, which has the largest change first."""
    lines = defaultdict(list)
    for row in rows:
        if row["subject"] == "line":
            lines[row["name"]].append(row)
    return list(lines.values())


def tables(rows: Sequence[Record]) -> Iterator[ShownTable]:
    for own in _differing(rows):
        cells = []
        for line in _by_line(own):
            deltas = {row["metric"]: _delta(row) for row in line if row["delta"]}
            cells.append([line[0]["name"], *map(deltas.get, METRICS), line[0]["detail"]])
        title, headings = f"The change of {own[0]['series']}, by line", ["line", *NOUNS.values(), "detail"]
        code = code_for([row for row in own if row["subject"] == "line"])
        yield ShownTable(title, headings, cells, code, "Python", limit=_MOST_LINES)


def _delta(row: Record) -> str:
    return amount(f"{row['delta']:+,.0f}" if row["metric"] == "flops" else signed_size(row["delta"]), row["delta"])
