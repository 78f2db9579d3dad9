"""This module puts the rows of a diff into words and tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tfstats_arrow.answers.analyses.diff import program_wording
from tfstats_arrow.answers.analyses.diff.changes import PARTS
from tfstats_arrow.answers.analyses.diff.snippets import code_for
from tfstats_arrow.answers.blocks.model import Block, Heading, Notes, ShownTable, Verdict
from tfstats_arrow.answers.blocks.units import amount, at_most, counted, readable, sentence
from tfstats_arrow.engine.engine import Record

_NUMBERS = ("base", "new", "delta", "relative_delta", "max_delta", "p_value", "explained_share")
# The heading of each column, in each table.
_OF_ALL = {"verdict": "verdict", "subject": "subject", "name": "name", "base": "base", "new": "new", "delta": "change"}
_OF_TIMES = {"verdict": "verdict", "name": "part"} | {key: _OF_ALL[key] for key in ("base", "new", "delta")}
_OF_TIMES |= {"explained_share": "share", "detail": "detail"}
_OF_OTHERS = {"run": "run", "series": "series"} | _OF_ALL | {"detail": "detail"}
_OF_PROGRAMS = {"verdict": "verdict", "run": "run", "series": "program", "metric_name": "of"}
_OF_PROGRAMS |= {key: _OF_OTHERS[key] for key in ("base", "new", "delta", "detail")}
_OF_TENSORS = {"verdict": "verdict", "name": "tensor", "base": "base", "new": "new", "delta": "delta"}
_OF_TENSORS |= {"relative_delta": "relative", "max_delta": "largest", "detail": "detail"}
_MOST_PARTS, _CANDIDATES = 10, 3
_LEAST_SHOWN = 0.03  # of a step's change
_MOST_OPPOSED = 0.05  # of a step's change. If more than this went the other way, shares would mislead.


def tally(rows: Sequence[Record]) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in Counter(row["verdict"] for row in rows).items())


def doubts(rows: Sequence[Record]) -> list[str]:
    """Return the reasons why there is no verdict. If there is one, the list is empty, whatever is unknown of a part."""
    return list(
        dict.fromkeys(row["doubt"] for row in rows if row["subject"] in ("step", "tensor", "program") and row["doubt"])
    )


def is_step(row: Record) -> bool:
    return bool(row["subject"] == row["name"] == "step")


def wholes(rows: Sequence[Record]) -> list[Record]:
    """Return the row that the parts add up to, for each run and series. Without steps, it is that of all ops."""
    found: dict[str, Record] = {}
    for row in rows:
        if row["subject"] == "step" and row["metric"] == "dur_ns" and row["delta"] is not None:
            found[place_of(row)] = row if is_step(row) else found.get(place_of(row), row)
    return list(found.values())


def place_of(row: Record) -> str:
    """Return a prefix with the row's run and series. It is empty unless the diff tells several apart."""
    return "".join(f"{row[key]}: " for key in ("run", "series") if row[key])


def headline(whole: Record) -> str:
    """Return a few words on a step's change, such as `20% slower`."""
    if whole["verdict"] in ("same", "unknown") or not whole["base"]:
        return "no change beyond the noise" if whole["verdict"] == "same" else "not judged"
    if whole["relative_delta"] >= 1:
        return f"{whole['new'] / whole['base']:,.{0 if whole['relative_delta'] >= 9 else 1}f} times as slow"
    return f"{abs(whole['relative_delta']):,.0%} {'slower' if whole['delta'] > 0 else 'faster'}"


def described(whole: Record) -> str:
    subject = "A step takes" if is_step(whole) else "A round of the ops takes"
    return f"{place_of(whole)}{subject} {cell(whole, 'new')}, against {cell(whole, 'base')} in the baseline"


def verdicts(rows: Sequence[Record]) -> list[str]:
    """Return a paragraph on each step that was compared, and then the sentences of any other rows."""
    steps = wholes(rows)
    failed = {place_of(step) for step in steps if step["verdict"] == "worse"}
    # The reason for the exit status comes first, unless a step's own verdict gives it.
    others = [row for row in rows if row["verdict"] == "worse" and place_of(row) not in failed]
    names = [f"{'the peak of ' * (row['subject'] == 'memory')}{place_of(row)}{row['name']}" for row in others]
    said = [f"What is worse: {', '.join(at_most(_CANDIDATES, names))}."] if steps and names else []
    said += [f"{described(whole)}: {headline(whole)}. {whole['explanation'] or ''}".rstrip() for whole in steps]
    said += program_wording.verdicts(rows)
    return said + [
        place_of(row) + row["explanation"] for row in rows if row["explanation"] and row["subject"] != "step"
    ]


def on_screen(rows: Sequence[Record]) -> list[Block]:
    return [*map(Verdict, verdicts(rows)), *tables(rows)]


def as_comment(rows: Sequence[Record]) -> list[Block]:
    """Return the screen under a line that gives the gate's outcome, and with what was not judged."""
    unjudged = [sentence(doubt) for doubt in doubts(rows)]
    is_worse = any(row["verdict"] == "worse" for row in rows)
    outcome = "Worse than the baseline" if is_worse else "Not judged" if unjudged else "No regression"
    return [Heading(outcome), *on_screen(rows), Notes("What was not judged", unjudged)]


def tables(rows: Sequence[Record]) -> Iterator[ShownTable]:
    """Yield the parts of each step, the other rows that differ, and the tensors that do."""
    parts = defaultdict(list)
    for row in rows:
        if row["subject"] in PARTS and row["metric"] == "dur_ns":
            parts[place_of(row)].append(row)
    for whole in wholes(rows):
        if shown := _adding_up(whole, parts[place_of(whole)]):
            yield _table(
                f"{place_of(whole)}The mean wall clock of a {'step' if is_step(whole) else 'round'}", _OF_TIMES, shown
            )
    differing = [row for row in rows if row["verdict"] != "same" and row["subject"] not in (*PARTS, "cause")]
    totals = [row for row in differing if row["subject"] == "program"]
    yield _table(
        "One run of each program",
        _OF_PROGRAMS,
        [row | {"metric_name": program_wording.NOUNS[row["metric"]]} for row in totals],
    )
    yield from program_wording.tables(rows)
    others = [row for row in differing if row["subject"] not in ("tensor", "program") and not _is_time(row)]
    yield _table("Other changes", _OF_OTHERS, others)
    title = "Tensors: the norm of each side and of their difference"
    yield _table(title, _OF_TENSORS, [row for row in differing if row["subject"] == "tensor"])


def _is_time(row: Record) -> bool:
    return row["subject"] == "step" and row["metric"] == "dur_ns" and row["verdict"] not in ("added", "removed")


def _adding_up(whole: Record, parts: Sequence[Record]) -> list[Record]:
    """Return the parts that differ, one row for the rest, and the whole. Failing those, the largest stand in."""
    ranked = sorted(parts, key=lambda part: (part["verdict"] != "worse", -abs(part["delta"])))
    has_moved = whole["verdict"] in ("worse", "better")
    least = _LEAST_SHOWN * abs(whole["delta"]) * has_moved
    shown = [part for part in ranked if part["verdict"] != "same" and abs(part["delta"]) >= least][:_MOST_PARTS]
    if has_moved and 4 * sum(abs(part["delta"]) for part in shown) < abs(whole["delta"]):
        shown = [part for place, part in enumerate(ranked) if place < _CANDIDATES or part in shown]
    if not shown:
        return []
    if len(parts) > len(shown):
        rest = {key: whole[key] - sum(part[key] or 0 for part in shown) for key in ("base", "new", "delta")}
        name = f"({counted(len(parts) - len(shown), 'other part')})"
        shown.append(dict.fromkeys(whole) | rest | {"name": name, "metric": "dur_ns"})
    shown.append(whole | {"label": "(in all)", "detail": None})
    has_shares = has_moved and sum(min(row["delta"] / whole["delta"], 0) for row in shown) >= -_MOST_OPPOSED
    return [row | {"explained_share": row["delta"] / whole["delta"] if has_shares else None} for row in shown]


def _table(title: str, headings: dict[str, str], rows: Sequence[Record]) -> ShownTable:
    cells = [[_sortable(row, column) for column in headings] for row in rows]
    code = code_for(rows, [column for column in headings if column in _NUMBERS])
    return ShownTable(title, list(headings.values()), cells, code, "Python", limit=len(cells))


def _sortable(row: Record, column: str) -> str | None:
    text = cell(row, column)
    return amount(text, row[column]) if text and column in _NUMBERS else text


def cell(row: Record, column: str) -> str | None:
    value = row[column]
    if value is None:
        return None
    if column == "name":
        return str(row.get("label") or value)
    if column == "detail" and row["subject"] in PARTS and row["doubt"]:  # it is the same for every part
        return str(value).replace(row["doubt"], row["doubt"].partition(":")[0])
    if column == "relative_delta":
        return f"{100 * value:.3g}%" if abs(value) < 9 else f"{value:,.0%}"
    if column == "explained_share":
        return f"{round(100 * value):,}%"
    if column == "p_value":
        return f"{value:.1g}"
    if column not in _NUMBERS:
        return str(value)
    sign = "+" if column == "delta" and value > 0 and row["subject"] != "tensor" else ""
    if row["metric"].endswith(("_ns", "_bytes")):
        return sign + readable(row["metric"], round(value))[1]
    return (
        f"{sign}{value:,.0f}"
        if row["metric"] == "flops"
        else f"{sign}{value:.{4 if row['subject'] == 'tensor' else 6}g}"
    )
