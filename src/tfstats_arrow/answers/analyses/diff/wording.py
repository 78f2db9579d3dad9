"""This module puts the rows of a diff into words and cells."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from tfstats_arrow.answers.analyses.diff.changes import NOUNS, PARTS
from tfstats_arrow.answers.blocks.model import ShownTable
from tfstats_arrow.answers.blocks.units import readable
from tfstats_arrow.engine.engine import Record

_NUMBERS = ("base", "new", "delta", "relative_delta", "max_delta", "p_value", "explained_share")
_COLUMNS = ("verdict", "run", "series", "subject", "name", "metric", *_NUMBERS, "detail")
_MOST_PARTS = 10  # on the screen, of those added and of those removed


def tally(rows: Sequence[Record]) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(row["verdict"] for row in rows).items())


def doubts(rows: Sequence[Record]) -> list[str]:
    """Return why the steps were not judged. If they were, return why the nodes, which need more steps, were not."""
    of_steps = [row["doubt"] for row in rows if row["subject"] == "step" and row["doubt"]]
    of_nodes = [
        f"for {NOUNS[row['subject']]}s, {row['doubt']}" for row in rows if row["subject"] in PARTS and row["doubt"]
    ]
    return list(dict.fromkeys(of_steps)) or of_nodes[:1]


def is_step(row: Record) -> bool:
    return bool(row["subject"] == row["name"] == "step")


def lacks_verdict(rows: Sequence[Record]) -> bool:
    return any(is_step(row) and row["verdict"] == "unknown" for row in rows)


def explanations(rows: Sequence[Record]) -> list[str]:
    """Return the rows' explanations, ordered from the whole step down to its ops."""
    order = {"all ops": 1, "steps that compile": 2}
    explained = [row for row in rows if row["explanation"]]
    explained.sort(key=lambda row: (place_of(row), order.get(row["name"], 0)))
    return [place_of(row) + row["explanation"] for row in explained]


def place_of(row: Record) -> str:
    """Return a prefix with the row's run and series. It is empty unless the diff tells several apart."""
    return "".join(f"{row[key]}: " for key in ("run", "series") if row[key])


def without_noise_shares(rows: Sequence[Record]) -> list[Record]:
    """Return the rows without the nodes' `explained_share` wherever the time of all ops is the same.

    A node's share of a change that is only noise can be thousands of percent.
    """
    steady = {
        place_of(row) for row in rows if (row["subject"], row["name"], row["verdict"]) == ("step", "all ops", "same")
    }
    return [
        row | {"explained_share": None} if steady and row["subject"] in PARTS and place_of(row) in steady else row
        for row in rows
    ]


def on_screen(rows: Sequence[Record]) -> ShownTable:
    """Return a table of the rows that differ. Where many nodes were added or removed, the smaller share one row."""
    shown: list[Record] = []
    for verdict, group in groupby(without_noise_shares(rows), lambda row: row["verdict"]):
        if verdict in ("added", "removed"):
            shown += _without_lesser_parts(list(group))
        elif verdict != "same":
            shown += group
    cells = [[cell(row, column) for column in _COLUMNS] for row in shown]
    return ShownTable("", _COLUMNS, cells, limit=len(cells), figures=_NUMBERS)


def _without_lesser_parts(rows: list[Record]) -> list[Record]:
    parts = [row for row in rows if row["subject"] in PARTS]
    if len(parts) <= _MOST_PARTS + 1:
        return rows
    rest = parts[_MOST_PARTS:]
    in_all = dict.fromkeys(rows[0]) | {key: rest[0][key] for key in ("verdict", "subject", "metric")}
    in_all["name"] = f"({len(rest):,} more)"
    for column in ("base", "new", "explained_share"):
        if known := [row[column] for row in rest if row[column] is not None]:
            in_all[column] = sum(known)
    return [*(row for row in rows if row["subject"] not in PARTS), *parts[:_MOST_PARTS], in_all]


def cell(row: Record, column: str) -> str | None:
    value = row[column]
    if value is None:
        return None
    if column == "name":
        return str(row.get("label") or value)
    if column == "detail" and row["subject"] in PARTS and row["doubt"]:  # `doubts` says it once for all nodes
        return str(value).removesuffix(row["doubt"]).removesuffix("; ") or None
    if column == "relative_delta":
        return f"{100 * value:.3g}%" if abs(value) < 9 else f"{value:,.0%}"
    if column == "explained_share":
        return f"{round(100 * value):,}%"
    if column == "p_value":
        return f"{value:.1g}"
    if column in _NUMBERS and row["metric"].endswith(("_ns", "_bytes")):
        return readable(row["metric"], value)[1]
    if column in _NUMBERS and row["metric"] == "flops":
        return f"{value:,.0f}"
    return f"{value:.6g}" if column in _NUMBERS else str(value)
